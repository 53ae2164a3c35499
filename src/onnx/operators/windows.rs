//! Convolutions and pooling, and their ways to say a padding.

use crate::graph::operators::{self as ops, Filter, Margins, PoolKind, Pooling};
use crate::graph::{Result, Shape, Side, Sides, Value, checked_side, ensure};
use crate::layers::pooling::PoolWindow;
use crate::onnx::call::{Call, sizes_of};

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Given,
    None,
    /// An odd element goes to the end, or to the start.
    SameUpper,
    SameLower,
}

const AUTO_PADS: [(&str, AutoPad); 5] = [
    ("NOTSET", AutoPad::Given),
    ("", AutoPad::Given),
    ("VALID", AutoPad::None),
    ("SAME_UPPER", AutoPad::SameUpper),
    ("SAME_LOWER", AutoPad::SameLower),
];

/// What the operators share. Each list has a number for each spatial axis.
struct Windows {
    input: Shape,
    taps: Shape,
    auto_pad: AutoPad,
    filter: Filter,
}

/// No number is below the default.
fn list(call: &Call, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let list = call.integers(name)?.map_or_else(|| Ok(vec![default; len]), sizes_of)?;
    ensure!(
        list.len() == len && list.iter().all(|&number| number >= default),
        Invalid,
        "its {name} are {list:?}"
    );
    Ok(list)
}

impl Windows {
    fn read(call: &mut Call, x: Value, kernel: Option<Value>) -> Result<Self> {
        let shape = call.graph.shape(x);
        let has_rank = shape.len() > 2 && kernel.is_none_or(|kernel| call.graph.rank(kernel) == shape.len());
        ensure!(has_rank, Invalid, "its input has the shape {}", call.graph.show(x));
        let rank = shape.len() - 2;
        let given = Side::of_sizes(&list(call, "kernel_shape", rank, 1)?);
        let taps = kernel.map_or(given.clone(), |kernel| call.graph.shape(kernel).split_off(2));
        let has_taps = if call.has("kernel_shape") {
            call.graph.sides.may_match(&taps, &given)
        } else {
            kernel.is_some()
        };
        ensure!(has_taps, Invalid, "its kernel_shape is wrong or missing");
        let pads = list(call, "pads", 2 * rank, 0)?;
        let auto_pad = call.choice("auto_pad", &AUTO_PADS)?;
        ensure!(
            auto_pad == AutoPad::Given || pads.iter().all(|&pad| pad == 0),
            Invalid,
            "it has both auto_pad and pads"
        );
        let filter = Filter {
            groups: checked_side(call.integer("group", 1)?)?,
            stride: list(call, "strides", rank, 1)?,
            dilation: list(call, "dilations", rank, 1)?,
            padding_before: Side::of_sizes(&pads[..rank]),
            padding_after: Side::of_sizes(&pads[rank..]),
            output_padding: None,
        };
        Ok(Self { input: shape[2..].to_vec(), taps, auto_pad, filter })
    }

    fn is_same(&self) -> bool {
        matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
    }

    /// Shares out how much `whole` exceeds `side` by, if it does.
    fn share_excess(&mut self, sides: &mut Sides, axis: usize, whole: Side, side: Side) {
        let excess = sides.sub(whole, side);
        let total = sides.max(excess, Side::ZERO);
        let half = if self.auto_pad == AutoPad::SameUpper { Sides::div } else { Sides::div_ceil };
        let before = half(sides, total, Side::Fixed(2));
        self.filter.padding_before[axis] = before;
        self.filter.padding_after[axis] = sides.sub(total, before);
    }

    /// For an operator that is not transposed.
    fn padded(mut self, sides: &mut Sides) -> Self {
        for axis in 0..if self.is_same() { self.input.len() } else { 0 } {
            let windows = sides.div_ceil(self.input[axis], self.filter.stride[axis].into());
            let span = self.filter.span(sides, axis, self.taps[axis], windows);
            self.share_excess(sides, axis, span, self.input[axis]);
        }
        self
    }
}

pub fn filter_of(call: &mut Call, x: Value, kernel: Value) -> Result<Filter> {
    Ok(Windows::read(call, x, Some(kernel))?.padded(&mut call.graph.sides).filter)
}

pub fn convolution(call: &mut Call) -> Result<Value> {
    let [x, kernel] = [call.input(0)?, call.input(1)?];
    let filter = filter_of(call, x, kernel)?;
    ops::convolve(call.graph, x, kernel, call.optional(2), filter)
}

pub fn transposed_convolution(call: &mut Call) -> Result<Value> {
    let [x, kernel] = [call.input(0)?, call.input(1)?];
    let mut windows = Windows::read(call, x, Some(kernel))?;
    let rank = windows.input.len();
    let mut extra = Side::of_sizes(&list(call, "output_padding", rank, 0)?);
    let given = call.integers("output_shape")?.map(sizes_of).transpose()?;
    ensure!(
        given.as_ref().is_none_or(|given| [rank, rank + 2].contains(&given.len())),
        Invalid,
        "its output_shape does not suit its input"
    );
    let sides = &mut call.graph.sides;
    for axis in 0..rank {
        let wanted = match &given {
            Some(given) => given[given.len() - rank + axis].into(),
            None if windows.is_same() => sides.mul(windows.input[axis], windows.filter.stride[axis].into()),
            None => continue,
        };
        let span = windows.filter.span(sides, axis, windows.taps[axis], windows.input[axis]);
        let whole = sides.add(span, extra[axis]);
        windows.share_excess(sides, axis, whole, wanted);
        let beyond_span = sides.sub(wanted, span);
        extra[axis] = sides.max(extra[axis], beyond_span);
    }
    ops::convolve(
        call.graph,
        x,
        kernel,
        call.optional(2),
        Filter { output_padding: Some(extra), ..windows.filter },
    )
}

pub fn pool(call: &mut Call, kind: PoolKind, x: Value) -> Result<Value> {
    let Windows { taps, filter, auto_pad, .. } = Windows::read(call, x, None)?.padded(&mut call.graph.sides);
    let rounds_up = call.flag("ceil_mode")? && auto_pad == AutoPad::Given;
    let counts_padding = call.flag("count_include_pad")?;
    // Readers disagree on whether such a window counts what hangs over the end.
    let is_disputed = rounds_up && counts_padding && filter.dilation.iter().any(|&dilation| dilation > 1);
    ensure!(
        !is_disputed,
        Unsupported,
        "dilations are not supported with both ceil_mode and count_include_pad"
    );
    let window = |axis: usize| PoolWindow {
        taps: taps[axis].as_size().unwrap_or(0),
        stride: filter.stride[axis],
        dilation: filter.dilation[axis],
        padding: [0; 2],
        rounds_up,
        counts_padding,
    };
    let padding = filter
        .padding_before
        .iter()
        .zip(&filter.padding_after)
        .map(|(&before, &after)| Margins { before, after });
    ops::pool(
        call.graph,
        x,
        Pooling { kind, windows: (0..taps.len()).map(window).collect(), padding: padding.collect() },
    )
}

/// `storage_order` only concerns the indices, which are refused where they are used.
pub fn max_pool(call: &mut Call) -> Result<Value> {
    pool(call, PoolKind::Max, call.input(0)?)
}

pub fn average_pool(call: &mut Call) -> Result<Value> {
    pool(call, PoolKind::Average, call.input(0)?)
}
