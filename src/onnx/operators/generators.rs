//! Operators that are made of positions, or of chance.

use super::arithmetic::scaled;
use crate::graph::operators::{self as ops, Negative, Random, apply, apply_to_scalar, apply_to_side};
use crate::graph::{ElementType, Graph, Result, Shape, Side, Value, ensure, refusal};
use crate::layers::elementwise::Operation::{self, *};
use crate::onnx::call::{Call, axis_of};
use crate::onnx::weights::element_type;

/// 0, 1, 2, … along one axis, which this many more follow.
pub fn positions(graph: &mut Graph, len: Side, trailing_axes: usize) -> Result<Value> {
    let list = ops::positions(graph, len)?;
    ops::with_trailing_axes(graph, list, trailing_axes)
}

/// For each element of a matrix, how its column compares with its row plus `shift`.
fn compare_with_diagonal(
    graph: &mut Graph,
    comparison: Operation,
    [rows, columns]: [Side; 2],
    shift: Value,
) -> Result<Value> {
    /// No matrix that fits into memory has a longer side, and narrow integers are compared faster.
    const FAR: f32 = (1 << 30) as f32;
    let shift = apply_to_scalar(graph, Min, shift, FAR)?;
    let shift = apply_to_scalar(graph, Max, shift, -FAR)?;
    let rows = positions(graph, rows, 1)?;
    let diagonal = apply(graph, Add, &[rows, shift])?;
    let columns = positions(graph, columns, 0)?;
    let operands =
        [ops::cast(graph, columns, ElementType::I32)?, ops::cast(graph, diagonal, ElementType::I32)?];
    apply(graph, comparison, &operands)
}

pub fn triangle(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let is_upper = call.integer("upper", 1)? != 0;
    let &matrix = shape.last_chunk().ok_or_else(|| refusal!(Invalid, "its input is not a matrix"))?;
    let shift = call.optional(1).map_or_else(|| ops::number(call.graph, ElementType::I64, Side::ZERO), Ok)?;
    let graph = &mut *call.graph;
    let shift = ops::reshape(graph, shift, &[])?;
    let is_above =
        compare_with_diagonal(graph, if is_upper { GreaterOrEqual } else { Greater }, matrix, shift)?;
    let zero = ops::number(graph, graph.element(x), Side::ZERO)?;
    apply(graph, Where, &if is_upper { [is_above, x, zero] } else { [is_above, zero, x] })
}

/// In the type that the attribute `dtype` names, or else in that of the input, or else in floats.
fn as_declared(call: &mut Call, x: Value) -> Result<Value> {
    match call.optional(0) {
        _ if call.has("dtype") => call.as_type(x, element_type(call.integer("dtype", 0)?)?),
        Some(like) => ops::cast(call.graph, x, call.graph.element(like)),
        None => Ok(x),
    }
}

pub fn eye(call: &mut Call) -> Result<Value> {
    let (_, matrix) = call.of_rank(0)?;
    let shift = ops::number(call.graph, ElementType::I64, Side::Fixed(call.integer("k", 0)?))?;
    let is_diagonal = compare_with_diagonal(call.graph, Equal, matrix, shift)?;
    as_declared(call, is_diagonal)
}

pub fn one_hot(call: &mut Call) -> Result<Value> {
    let (indices, shape) = call.first()?;
    let axis = axis_of(call.integer("axis", -1)?, shape.len() + 1)?;
    let depth = call.input(1)?;
    let word = call.word(depth)?;
    let values = call.input(2)?;
    let graph = &mut *call.graph;
    let depth = ops::list(graph, graph.element(depth), &[], vec![word])?;
    let depth = ops::cast(graph, depth, ElementType::I64)?;
    let len = call.word(depth)?;
    let graph = &mut *call.graph;
    let indices = ops::cast(graph, indices, ElementType::I64)?;
    let indices = ops::unsqueeze(graph, indices, axis)?;
    let is_forward = apply_to_side(graph, GreaterOrEqual, indices, Side::ZERO)?;
    let from_end = apply(graph, Add, &[indices, depth])?;
    let indices = apply(graph, Where, &[is_forward, indices, from_end])?;
    let classes = positions(graph, len, shape.len() - axis)?;
    let is_hot = apply(graph, Equal, &[indices, classes])?;
    let [cold, hot] = [ops::select(graph, values, 0, Side::ZERO)?, ops::select(graph, values, 0, Side::ONE)?];
    apply(graph, Where, &[is_hot, hot, cold])
}

/// `offset + factor · draw`.
fn random(
    call: &mut Call,
    draw: fn(&mut Graph, Random, Shape) -> Result<Value>,
    factor: f32,
    offset: f32,
) -> Result<Value> {
    let shape = if call.inputs.is_empty() { call.needed_setting("shape", 0)? } else { call.first()?.1 };
    let seed = call.has("seed").then_some(call.float("seed", 0.0)?.to_bits());
    let stream = call.node.outputs.first().copied().flatten().unwrap_or(0);
    let drawn = draw(call.graph, Random { seed, stream }, shape)?;
    let spread = scaled(call.graph, drawn, factor)?;
    let moved = apply_to_scalar(call.graph, Add, spread, offset)?;
    as_declared(call, moved)
}

pub fn normal(call: &mut Call) -> Result<Value> {
    random(call, ops::normal, call.float("scale", 1.0)?, call.float("mean", 0.0)?)
}

pub fn uniform(call: &mut Call) -> Result<Value> {
    let low = call.float("low", 0.0)?;
    random(call, ops::uniform, call.float("high", 1.0)? - low, low)
}

/// The matrix that takes `[sample][part]` to `[bin][2]`, where a part is real or imaginary.
fn fourier_matrix(graph: &mut Graph, len: Side, parts: Side, bins: Side) -> Result<Value> {
    const ROUNDING: f32 = 1e-14;
    // All its entries are cosines: an imaginary part moves the angle by a quarter of a turn.
    let samples = positions(graph, len, 3)?;
    let frequencies = positions(graph, bins, 1)?;
    let turns = apply(graph, Mul, &[samples, frequencies])?;
    let turns = apply_to_side(graph, Modulo, turns, len)?;
    let turns = ops::cast(graph, turns, ElementType::F64)?;
    let turns = apply_to_side(graph, Div, turns, len)?;
    let [leads, lags] = [positions(graph, parts, 2)?, positions(graph, Side::Fixed(2), 0)?];
    let quarters = apply(graph, Sub, &[lags, leads])?;
    let quarters = ops::cast(graph, quarters, ElementType::F64)?;
    let quarters = apply_to_scalar(graph, Mul, quarters, 0.25)?;
    let turns = apply(graph, Add, &[turns, quarters])?;
    let whole_turn =
        ops::list(graph, ElementType::F64, &[], vec![Side::Fixed(std::f64::consts::TAU.to_bits() as i64)])?;
    let angles = apply(graph, Mul, &[turns, whole_turn])?;
    let cosines = apply(graph, Cos, &[angles])?;
    let cosines = ops::cast(graph, cosines, ElementType::F32)?;
    // A quarter turn must give exactly zero: a model may take the phase of a bin that is real.
    let magnitudes = apply(graph, Abs, &[cosines])?;
    let operands =
        [apply_to_scalar(graph, Greater, magnitudes, ROUNDING)?, cosines, ops::scalar(graph, 0.0)?];
    let cosines = apply(graph, Where, &operands)?;
    let matrix = [graph.sides.mul(len, parts), graph.sides.add(bins, bins)];
    ops::reshape(graph, cosines, &matrix)
}

/// `STFT`, as a product of the frames with a matrix.
pub fn short_time_fourier(call: &mut Call) -> Result<Value> {
    let mut signal = call.input(0)?;
    if call.graph.rank(signal) == 2 {
        signal = ops::unsqueeze(call.graph, signal, 2)?;
        call.inputs[0] = Some(signal);
    }
    let (_, [batch, samples, parts]) = call.of_rank(0)?;
    let step = call.word(call.input(1)?)?;
    let window = call.optional(2);
    let len = match call.optional(3) {
        Some(len) => call.word(len)?,
        None => window.map_or(samples, |window| call.graph.volume(window)),
    };
    let is_one_sided = call.integer("onesided", 1)? != 0;
    let graph = &mut *call.graph;
    let orders = [(Side::ONE, step), (Side::ONE, len), (len, samples), (parts, Side::Fixed(2))];
    ensure!(
        orders.into_iter().all(|(low, high)| graph.sides.may_be_at_most(low, high)),
        Invalid,
        "its frames do not suit {}",
        graph.show(signal)
    );
    let room = graph.sides.sub(samples, len);
    let later_frames = graph.sides.div(room, step);
    let count = graph.sides.add(later_frames, Side::ONE);
    let starts = ops::range(graph, Side::ZERO, step, count)?;
    let operands = [ops::with_trailing_axes(graph, starts, 1)?, positions(graph, len, 0)?];
    let indices = apply(graph, Add, &operands)?;
    let mut frames = ops::gather(graph, signal, 1, indices, Negative::IsRefused)?;
    if let Some(window) = window {
        let window = ops::reshape(graph, window, &[len, Side::ONE])?;
        frames = apply(graph, Mul, &[frames, window])?;
    }
    let half = graph.sides.div(len, Side::Fixed(2));
    let bins = if is_one_sided { graph.sides.add(half, Side::ONE) } else { len };
    let rows = ops::flatten_from(graph, frames, 2)?;
    let matrix = fourier_matrix(graph, len, parts, bins)?;
    let spectra = ops::matmul(graph, rows, matrix)?;
    ops::reshape(graph, spectra, &[batch, count, bins, Side::Fixed(2)])
}
