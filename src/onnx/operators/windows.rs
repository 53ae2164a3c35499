//! Convolutions and pooling, and their ways to say a padding.

use crate::graph::{Filter, Result, Value, ensure};
use crate::layers::pooling::PoolWindow;
use crate::onnx::translate::{Call, size_of, sizes_of};

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Given,
    None,
    /// An odd element goes to the end, or to the start.
    SameUpper,
    SameLower,
}

/// What the operators share. Each list has a number for each spatial axis.
struct Windows {
    input: Vec<usize>,
    taps: Vec<usize>,
    auto_pad: AutoPad,
    filter: Filter,
}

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
    fn read(call: &Call, kernel: Option<Value>) -> Result<Self> {
        let (_, shape) = call.first()?;
        ensure!(
            shape.len() > 2 && kernel.is_none_or(|kernel| call.graph.rank(kernel) == shape.len()),
            Invalid,
            "its input has the shape {shape:?}"
        );
        let rank = shape.len() - 2;
        let (given, pads) = (list(call, "kernel_shape", rank, 1)?, list(call, "pads", 2 * rank, 0)?);
        let taps = kernel.map_or(given.clone(), |kernel| call.graph.shape(kernel)[2..].to_vec());
        ensure!(
            if call.has("kernel_shape") { taps == given } else { kernel.is_some() },
            Invalid,
            "its kernel_shape is wrong or missing"
        );
        let modes = [
            ("NOTSET", AutoPad::Given),
            ("", AutoPad::Given),
            ("VALID", AutoPad::None),
            ("SAME_UPPER", AutoPad::SameUpper),
            ("SAME_LOWER", AutoPad::SameLower),
        ];
        let auto_pad = call.choice("auto_pad", &modes)?;
        ensure!(
            auto_pad == AutoPad::Given || pads.iter().all(|&pad| pad == 0),
            Invalid,
            "it has both auto_pad and pads"
        );
        let filter = Filter {
            groups: size_of(call.integer("group", 1)?)?,
            stride: list(call, "strides", rank, 1)?,
            dilation: list(call, "dilations", rank, 1)?,
            padding: [pads[..rank].to_vec(), pads[rank..].to_vec()],
            output_padding: None,
        };
        Ok(Self { input: shape[2..].to_vec(), taps, auto_pad, filter })
    }

    fn is_same(&self) -> bool {
        matches!(self.auto_pad, AutoPad::SameUpper | AutoPad::SameLower)
    }

    /// The inputs under this many windows.
    fn span(&self, axis: usize, windows: usize) -> usize {
        let reach =
            self.taps[axis].saturating_sub(1).saturating_mul(self.filter.dilation[axis]).saturating_add(1);
        windows.saturating_sub(1).saturating_mul(self.filter.stride[axis]).saturating_add(reach)
    }

    fn share_padding(&mut self, axis: usize, total: usize) {
        let before = if self.auto_pad == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
        (self.filter.padding[0][axis], self.filter.padding[1][axis]) = (before, total - before);
    }

    /// For an operator that is not transposed.
    fn padded(mut self) -> Self {
        for axis in 0..if self.is_same() { self.input.len() } else { 0 } {
            let side = self.input[axis];
            self.share_padding(
                axis,
                self.span(axis, side.div_ceil(self.filter.stride[axis])).saturating_sub(side),
            );
        }
        self
    }
}

pub fn convolution(call: &mut Call) -> Result<Value> {
    let windows = Windows::read(call, Some(call.input(1)?))?.padded();
    call.graph.convolve(call.input(0)?, call.input(1)?, call.optional(2), &windows.filter)
}

pub fn transposed_convolution(call: &mut Call) -> Result<Value> {
    let mut windows = Windows::read(call, Some(call.input(1)?))?;
    let rank = windows.input.len();
    let mut extra = list(call, "output_padding", rank, 0)?;
    let same =
        || (0..rank).map(|axis| windows.input[axis].saturating_mul(windows.filter.stride[axis])).collect();
    let wanted = call.integers("output_shape")?.map(sizes_of).transpose()?.or(windows.is_same().then(same));
    ensure!(
        wanted.as_ref().is_none_or(|wanted| [rank, rank + 2].contains(&wanted.len())),
        Invalid,
        "its output_shape does not suit its input"
    );
    for (axis, &side) in wanted.iter().flat_map(|wanted| &wanted[wanted.len() - rank..]).enumerate() {
        let whole = windows.span(axis, windows.input[axis]).saturating_add(extra[axis]);
        windows.share_padding(axis, whole.saturating_sub(side));
        extra[axis] += side.saturating_sub(whole);
    }
    let filter = Filter { output_padding: Some(extra), ..windows.filter };
    call.graph.convolve(call.input(0)?, call.input(1)?, call.optional(2), &filter)
}

fn pool_windows(call: &Call) -> Result<Vec<PoolWindow>> {
    let Windows { taps, filter, auto_pad, .. } = Windows::read(call, None)?.padded();
    let (rounds_up, counts_padding) =
        (call.flag("ceil_mode")? && auto_pad == AutoPad::Given, call.flag("count_include_pad")?);
    let window = |axis: usize| PoolWindow {
        taps: taps[axis],
        stride: filter.stride[axis],
        dilation: filter.dilation[axis],
        padding: filter.padding.each_ref().map(|padding| padding[axis]),
        rounds_up,
        counts_padding,
    };
    Ok((0..taps.len()).map(window).collect())
}

/// `storage_order` only concerns the indices, which are refused where they are used.
pub fn max_pool(call: &mut Call) -> Result<Value> {
    call.graph.max_pool(call.input(0)?, &pool_windows(call)?)
}

pub fn average_pool(call: &mut Call) -> Result<Value> {
    let windows = pool_windows(call)?;
    // Readers disagree on whether such a window counts what hangs over the end.
    let is_disputed =
        windows.iter().any(|window| window.rounds_up && window.counts_padding && window.dilation > 1);
    ensure!(
        !is_disputed,
        Unsupported,
        "dilations are not supported with both ceil_mode and count_include_pad"
    );
    call.graph.average_pool(call.input(0)?, &windows)
}
