//! `GridSample`, as weighted sums of pixels. The places and the weights are found once for all channels.

use crate::graph::operators::{self as ops, apply, apply_to_scalar, apply_to_side};
use crate::graph::{ElementType, Graph, Result, Side, Value, ensure};
use crate::layers::elementwise::Operation::*;
use crate::onnx::call::Call;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Linear,
    Nearest,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

/// One neighbour of each point.
#[derive(Clone, Copy)]
struct Tap {
    /// Among the pixels of an image.
    place: Value,
    weight: Value,
    is_inside: Value,
}

struct Axis {
    side: Side,
    mode: Mode,
    outside: Outside,
    aligns_corners: bool,
}

/// `factor · x + term`.
fn line(graph: &mut Graph, factor: f32, x: Value, term: f32) -> Result<Value> {
    let product = apply_to_scalar(graph, Mul, x, factor)?;
    apply_to_scalar(graph, Add, product, term)
}

/// Of the neighbour that lies `offset` beyond the one before a point, by Keys's kernel.
fn cubic_weight(graph: &mut Graph, fraction: Value, offset: i8) -> Result<Value> {
    const A: f32 = -0.75;
    let sign = if offset > 0 { -1.0 } else { 1.0 };
    let distance = line(graph, sign, fraction, f32::from(offset.abs()))?;
    let coefficients =
        if let 0 | 1 = offset { [A + 2.0, -A - 3.0, 0.0, 1.0] } else { [A, -5.0 * A, 8.0 * A, -4.0 * A] };
    let highest = ops::scalar(graph, coefficients[0])?;
    coefficients[1..].iter().try_fold(highest, |sum, &coefficient| {
        let product = apply(graph, Mul, &[sum, distance])?;
        apply_to_scalar(graph, Add, product, coefficient)
    })
}

impl Axis {
    /// The pixels that the coordinates from −1 to 1 span, and where that starts.
    fn span(&self, graph: &mut Graph) -> (Side, f32) {
        if self.aligns_corners { (graph.sides.sub(self.side, Side::ONE), 0.0) } else { (self.side, -0.5) }
    }

    /// Brings a position, in pixels, into the image.
    fn brought_inside(&self, graph: &mut Graph, mut position: Value) -> Result<Value> {
        let (span, start) = self.span(graph);
        if self.outside == Outside::Reflection && !graph.sides.is_zero(span) {
            let period = graph.sides.add(span, span);
            let from_start = apply_to_scalar(graph, Sub, position, start)?;
            let phase = apply_to_side(graph, Modulo, from_start, period)?;
            let past_end = apply_to_side(graph, Sub, phase, span)?;
            let to_end = apply(graph, Abs, &[past_end])?;
            let from_end = line(graph, -1.0, to_end, start)?;
            position = apply_to_side(graph, Add, from_end, span)?;
        }
        let last = graph.sides.sub(self.side, Side::ONE);
        let position = apply_to_scalar(graph, Max, position, 0.0)?;
        apply_to_side(graph, Min, position, last)
    }

    fn taps(&self, graph: &mut Graph, coordinate: Value) -> Result<Vec<Tap>> {
        let (span, start) = self.span(graph);
        let share = line(graph, 0.5, coordinate, 0.5)?;
        let position = apply_to_side(graph, Mul, share, span)?;
        let mut position = apply_to_scalar(graph, Add, position, start)?;
        if self.outside != Outside::Zeros && self.mode != Mode::Cubic {
            position = self.brought_inside(graph, position)?;
        }
        let before = apply(graph, if self.mode == Mode::Nearest { Round } else { Floor }, &[position])?;
        let fraction = apply(graph, Sub, &[position, before])?;
        let offsets = match self.mode {
            Mode::Nearest => 0..=0,
            Mode::Linear => 0..=1,
            Mode::Cubic => -1..=2,
        };
        let tap = |offset: i8| {
            let weight = match (self.mode, offset) {
                (Mode::Nearest, _) => ops::scalar(graph, 1.0)?,
                (Mode::Linear, 0) => line(graph, -1.0, fraction, 1.0)?,
                (Mode::Linear, _) => fraction,
                (Mode::Cubic, _) => cubic_weight(graph, fraction, offset)?,
            };
            let pixel = apply_to_scalar(graph, Add, before, offset.into())?;
            let inside = self.brought_inside(graph, pixel)?;
            Ok(Tap {
                place: ops::cast(graph, inside, ElementType::I64)?,
                weight,
                is_inside: apply(graph, Equal, &[pixel, inside])?,
            })
        };
        offsets.map(tap).collect()
    }
}

impl Tap {
    /// With a tap along the next axis, which has this side.
    fn and(self, graph: &mut Graph, inner: Self, side: Side) -> Result<Self> {
        let row = apply_to_side(graph, Mul, self.place, side)?;
        Ok(Self {
            place: apply(graph, Add, &[row, inner.place])?,
            weight: apply(graph, Mul, &[self.weight, inner.weight])?,
            is_inside: apply(graph, Min, &[self.is_inside, inner.is_inside])?,
        })
    }
}

pub fn grid_sample(call: &mut Call) -> Result<Value> {
    let modes = [
        ("linear", Mode::Linear),
        ("bilinear", Mode::Linear),
        ("nearest", Mode::Nearest),
        ("cubic", Mode::Cubic),
        ("bicubic", Mode::Cubic),
    ];
    let mode = call.choice("mode", &modes)?;
    let outside = call.choice(
        "padding_mode",
        &[("zeros", Outside::Zeros), ("border", Outside::Border), ("reflection", Outside::Reflection)],
    )?;
    let aligns_corners = call.flag("align_corners")?;
    let (x, shape) = call.first()?;
    let grid = call.input(1)?;
    let graph = &mut *call.graph;
    graph.require_floats(&[x, grid])?;
    let points = graph.shape(grid);
    let rank = shape.len().saturating_sub(2);
    ensure!(
        (1..=3).contains(&rank),
        Unsupported,
        "it takes signals, images and volumes, and not {}",
        graph.show(x)
    );
    let fits = points.len() == shape.len()
        && graph.sides.may_match(&[points[0], points[rank + 1]], &[shape[0], rank.into()]);
    ensure!(fits, Invalid, "the grid {} does not suit {}", graph.show(grid), graph.show(x));
    ensure!(!shape[2..].iter().any(|&side| graph.sides.is_zero(side)), Invalid, "its images are empty");
    let count = graph.sides.product(&points[1..=rank]);
    let grid = ops::reshape(graph, grid, &[shape[0], count, rank.into()])?;
    let mut taps: Vec<Tap> = Vec::new();
    for (axis, &side) in shape[2..].iter().enumerate() {
        // A point has its innermost coordinate first.
        let coordinate = ops::select(graph, grid, 2, (rank - 1 - axis).into())?;
        let own = Axis { side, mode, outside, aligns_corners }.taps(graph, coordinate)?;
        let pairs = taps.iter().flat_map(|&outer| own.iter().map(move |&inner| (outer, inner)));
        taps = if axis == 0 {
            own
        } else {
            pairs.map(|(outer, inner)| outer.and(graph, inner, side)).collect::<Result<_>>()?
        };
    }
    let sums = sum_taps(graph, x, &taps, count, outside)?;
    let pixels = ops::reshape(graph, sums, &[shape[0], count, shape[1]])?;
    let planes = ops::transpose(graph, pixels)?;
    ops::reshape(graph, planes, &[&shape[..2], &points[1..=rank]].concat())
}

/// Gives `[image · point][channel]`.
fn sum_taps(graph: &mut Graph, x: Value, taps: &[Tap], points: Side, outside: Outside) -> Result<Value> {
    let shape = graph.shape(x);
    let pixels = graph.sides.product(&shape[2..]);
    let black = ops::number(graph, ElementType::I64, pixels)?;
    let pitch = graph.sides.add(pixels, Side::ONE);
    let starts = ops::range(graph, Side::ZERO, pitch, shape[0])?;
    let starts = ops::with_trailing_axes(graph, starts, 1)?;
    let outputs = graph.sides.mul(shape[0], points);
    let mut columns = [Vec::new(), Vec::new()];
    for &Tap { mut place, weight, is_inside } in taps {
        if outside == Outside::Zeros {
            place = apply(graph, Where, &[is_inside, place, black])?;
        }
        // A float may round up beyond a very long side.
        let place = apply(graph, Min, &[place, black])?;
        for (list, value) in columns.iter_mut().zip([apply(graph, Add, &[place, starts])?, weight]) {
            let each = ops::expand(graph, value, &[shape[0], points])?;
            list.push(ops::reshape(graph, each, &[outputs, Side::ONE])?);
        }
    }
    let [rows, weights] = columns.map(|list| ops::concat(graph, &list, 1));
    let table = with_black_pixel(graph, x)?;
    ops::mix_rows(graph, table, rows?, weights?)
}

/// As `[image · pixel][channel]`, so that a tap is one run of memory, and with a pixel of zeros after each image.
fn with_black_pixel(graph: &mut Graph, x: Value) -> Result<Value> {
    let planes = ops::flatten_from(graph, x, 2)?;
    let pixels = ops::transpose(graph, planes)?;
    let shape = graph.shape(pixels);
    let parts = [
        ops::flatten_from(graph, pixels, 1)?,
        ops::filled(graph, ElementType::F32, &[shape[0], shape[2]], 0)?,
    ];
    let joined = ops::concat(graph, &parts, 1)?;
    let pitch = graph.sides.add(shape[1], Side::ONE);
    let rows = graph.sides.mul(shape[0], pitch);
    ops::reshape(graph, joined, &[rows, shape[2]])
}
