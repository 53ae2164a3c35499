//! Constants, and operators that read or change shapes.

use crate::graph::operators::{self as ops, apply};
use crate::graph::{ElementType, Graph, MAX_RANK, Result, Shape, Side, Sides, Value, ensure, refusal};
use crate::layers::elementwise::Formula;
use crate::layers::elementwise::Operation::{Add, Div, Floor, Mul, Sub};
use crate::onnx::call::{Call, axes_of, axis_of, sizes_of};

/// The reader has taken those whose value is a tensor.
pub fn constant(call: &mut Call) -> Result<Value> {
    ensure!(call.node.attributes.len() == 1, Invalid, "it needs exactly one value");
    if let Some(list) = call.floats("value_floats")? {
        ops::floats(call.graph, &[list.len()], list)
    } else if let Some(list) = call.integers("value_ints")? {
        ops::list(
            call.graph,
            ElementType::I64,
            &[list.len()],
            list.iter().copied().map(Side::Fixed).collect(),
        )
    } else if call.has("value_float") {
        ops::scalar(call.graph, call.float("value_float", 0.0)?)
    } else {
        call.require("value_int")?;
        ops::number(call.graph, ElementType::I64, Side::Fixed(call.integer("value_int", 0)?))
    }
}

pub fn constant_of_shape(call: &mut Call) -> Result<Value> {
    let shape = call.needed_setting("shape", 0)?;
    let value = call.tensor()?.map_or_else(|| ops::scalar(call.graph, 0.0), Ok)?;
    let value = ops::reshape(call.graph, value, &[])?;
    ops::expand(call.graph, value, &shape)
}

/// `stash_type` only concerns floats of 16 bits.
pub fn range(call: &mut Call) -> Result<Value> {
    let inputs = [call.input(0)?, call.input(1)?, call.input(2)?];
    let element = call.graph.element(inputs[0]);
    ensure!(
        inputs.iter().all(|&input| call.graph.element(input) == element),
        Invalid,
        "the types of its operands do not match"
    );
    let [start, limit, step] = [call.word(inputs[0])?, call.word(inputs[1])?, call.word(inputs[2])?];
    let graph = &mut *call.graph;
    ensure!(!graph.sides.is_zero(step), Invalid, "its step is zero");
    let numbers = if element.is_float() {
        range_of_floats(graph, element, [start, limit, step])
    } else {
        range_of_integers(graph, start, limit, step)
    }?;
    ops::cast(graph, numbers, element)
}

fn range_of_integers(graph: &mut Graph, start: Side, limit: Side, step: Side) -> Result<Value> {
    let sides = &mut graph.sides;
    let rises = sides.is_at_most(Side::ZERO, step);
    let high = sides.choose(rises, limit, start);
    let low = sides.choose(rises, start, limit);
    let high = sides.max(high, low);
    let distance = sides.sub(high, low);
    let negated = sides.sub(Side::ZERO, step);
    let stride = sides.choose(rises, step, negated);
    let len = sides.div_ceil(distance, stride);
    ops::range(graph, start, step, len)
}

/// In doubles, as NumPy counts it.
fn range_of_floats(graph: &mut Graph, element: ElementType, words: [Side; 3]) -> Result<Value> {
    use ElementType::{F64, I64};
    let sides = &mut graph.sides;
    let [start, limit, step] =
        words.map(|word| sides.formula(Formula::Cast { from: element, to: F64 }, [word; 3]));
    let mut in_doubles =
        |operation, a: Side, b: Side| sides.formula(Formula::Apply(operation, F64), [a, b, b]);
    // Rounding a negated length down rounds the length up.
    let negated = in_doubles(Sub, start, limit);
    let negated = in_doubles(Div, negated, step);
    let negated = in_doubles(Floor, negated, negated);
    let negated = sides.formula(Formula::Cast { from: F64, to: I64 }, [negated; 3]);
    let negated = sides.min(negated, Side::ZERO);
    let len = sides.sub(Side::ZERO, negated);
    let positions = ops::positions(graph, len)?;
    let positions = ops::cast(graph, positions, F64)?;
    [(Mul, step), (Add, start)].into_iter().try_fold(positions, |x, (operation, word)| {
        let term = ops::list(graph, F64, &[], vec![word])?;
        apply(graph, operation, &[x, term])
    })
}

pub fn shape(call: &mut Call) -> Result<Value> {
    let (_, shape) = call.first()?;
    let rank = shape.len() as i64;
    let [start, end] = [call.integer("start", 0)?, call.integer("end", rank)?]
        .map(|end| if end < 0 { end + rank } else { end }.clamp(0, rank) as usize);
    let sides = shape.get(start..end).unwrap_or_default();
    ops::list(call.graph, ElementType::I64, &[sides.len()], sides.to_vec())
}

/// The side that stands for −1. Where both shapes are empty anyway, it is what their other sides leave.
fn inferred_side(sides: &mut Sides, old: &[Side], others: &[Side]) -> Side {
    let [mut old, mut others] = [old.to_vec(), others.to_vec()];
    let volume = sides.product(&others);
    if sides.is_zero(volume) {
        old.retain(|&side| !sides.is_zero(side));
        others.retain(|&side| !sides.is_zero(side));
    }
    let [dividend, divisor] = [old, others].map(|shape| sides.product(&shape));
    sides.div(dividend, divisor)
}

pub fn reshape(call: &mut Call) -> Result<Value> {
    const INFERRED: Side = Side::Fixed(-1);
    let (x, old) = call.first()?;
    let mut shape = call.needed_setting("shape", 1)?;
    ensure!(shape.len() <= MAX_RANK, Unsupported, "its result has more axes than the limit of {MAX_RANK}");
    let keeps_zero = call.flag("allowzero")?;
    let sides = &mut call.graph.sides;
    for (axis, side) in shape.iter_mut().enumerate().filter(|(axis, side)| old.get(*axis) != Some(side)) {
        let is_plain = sides.is_at_most(if keeps_zero { Side::ZERO } else { Side::ONE }, *side);
        *side = match is_plain {
            Some(true) => *side,
            None => sides.unknown(),
            Some(false) if sides.is_zero(*side) => *old
                .get(axis)
                .ok_or_else(|| refusal!(Invalid, "{} has no axis {axis} to keep", sides.show(&old)))?,
            Some(false) => Side::Fixed(sides.pin(*side)?),
        };
    }
    if let Some(free) = shape.iter().position(|&side| side == INFERRED) {
        shape.remove(free);
        ensure!(!shape.contains(&INFERRED), Invalid, "it has two sides of −1");
        shape.insert(free, inferred_side(sides, &old, &shape));
    }
    ops::reshape(call.graph, x, &shape)
}

pub fn flatten(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let axis = call.integer("axis", 1)?;
    let (outer, inner) =
        shape.split_at(if axis == shape.len() as i64 { shape.len() } else { axis_of(axis, shape.len())? });
    let matrix = [outer, inner].map(|axes| call.graph.sides.product(axes));
    ops::reshape(call.graph, x, &matrix)
}

pub fn squeeze(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    if let Some(axes) = call.pinned_setting("axes", 1)?.filter(|axes| !axes.is_empty()) {
        return ops::squeeze(call.graph, x, &axes_of(Some(&axes), shape.len())?);
    }
    let are_single: Vec<Option<bool>> =
        shape.iter().map(|&side| call.graph.sides.are_equal(side, Side::ONE)).collect();
    call.has_assumed_rank = are_single.contains(&None);
    let axes: Vec<usize> = (0..shape.len()).filter(|&axis| are_single[axis] == Some(true)).collect();
    ops::squeeze(call.graph, x, &axes)
}

pub fn unsqueeze(call: &mut Call) -> Result<Value> {
    let (x, mut shape) = call.first()?;
    let axes = call.pinned_setting("axes", 1)?.ok_or_else(|| refusal!(Invalid, "its \"axes\" is missing"))?;
    ensure!(
        shape.len() + axes.len() <= MAX_RANK,
        Unsupported,
        "its result has more axes than the limit of {MAX_RANK}"
    );
    let mut axes = axes_of(Some(&axes), shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Side::ONE));
    ops::reshape(call.graph, x, &shape)
}

pub fn transpose(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let order = call.integers("perm")?.map_or_else(|| Ok((0..shape.len()).rev().collect()), sizes_of)?;
    ops::permute(call.graph, x, &order)
}

pub fn expand(call: &mut Call) -> Result<Value> {
    let (x, own) = call.first()?;
    let shapes: [Shape; 2] = [own, call.needed_setting("shape", 1)?];
    let shape = ops::broadcast(&mut call.graph.sides, &shapes)?;
    ops::expand(call.graph, x, &shape)
}

pub fn concat(call: &mut Call) -> Result<Value> {
    call.require("axis")?;
    ops::concat(call.graph, &call.all_inputs()?, call.axis(0)?)
}

pub fn size(call: &mut Call) -> Result<Value> {
    let volume = call.graph.volume(call.input(0)?);
    ops::number(call.graph, ElementType::I64, volume)
}
