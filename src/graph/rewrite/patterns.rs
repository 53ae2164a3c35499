//! Finds the functions and the norms that a model spells in small operators.

use super::Uses;
use super::matching::{as_multiple, as_operation, in_either_order, operands_of};
use crate::Function;
use crate::graph::operators::{Affine, Norm, Real, Reduce, as_scalar, function, normalise};
use crate::graph::{Graph, Result, Value};
use crate::layers::elementwise::Operation::{self, Add, Div, Erf, Mul, Sqrt, Sub};
use crate::layers::reduce::Reduction;
use std::f32::consts::FRAC_1_SQRT_2;

pub fn fuse(graph: &mut Graph, value: Value, uses: &Uses) -> Result<Option<Value>> {
    let keeps_shape = |x: Value| graph.shape(x) == graph.shape(value);
    let found =
        as_gated(graph, value).or_else(|| as_hardswish(graph, value)).or_else(|| as_gelu(graph, value));
    if let Some((found, x)) = found.filter(|&(_, x)| keeps_shape(x)) {
        return function(graph, found, x).map(Some);
    }
    let found = as_norm(graph, value).or_else(|| as_norm_with_term(graph, value, uses));
    let Some(FoundNorm { norm, x, affine }) = found.filter(|found| keeps_shape(found.x)) else {
        return Ok(None);
    };
    normalise(graph, norm, x, graph.rank(x) - 1, affine).map(Some)
}

/// Files round their constants to a float, or nearly.
fn is_near(found: f32, wanted: f32) -> bool {
    (found - wanted).abs() <= 1e-6 * wanted.abs()
}

/// What it is, without a constant that is added to it.
fn without_term(graph: &Graph, value: Value, term: f32) -> Option<Value> {
    in_either_order(graph, value, Add, |x, constant| is_near(as_scalar(graph, constant)?, term).then_some(x))
}

/// What it is, without a constant that it is multiplied by.
fn without_factor(graph: &Graph, value: Value, factor: f32) -> Option<Value> {
    as_multiple(graph, value).filter(|&(_, found)| is_near(found, factor)).map(|(x, _)| x)
}

/// `x · sigmoid(x)`, or the same with the hard sigmoid.
fn as_gated(graph: &Graph, value: Value) -> Option<(Function, Value)> {
    in_either_order(graph, value, Mul, |x, gate| match as_operation(graph, gate)? {
        (Operation::Function(Function::Sigmoid), &[own]) if own == x => Some((Function::Silu, x)),
        (Operation::Function(Function::Clamp(0.0, 1.0)), &[line]) => {
            (without_factor(graph, without_term(graph, line, 0.5)?, 1.0 / 6.0)? == x)
                .then_some((Function::Hardswish, x))
        }
        _ => None,
    })
}

/// `x · clamp(x + 3, 0, 6) / 6`.
fn as_hardswish(graph: &Graph, value: Value) -> Option<(Function, Value)> {
    in_either_order(graph, without_factor(graph, value, 1.0 / 6.0)?, Mul, |x, gate| {
        let [shifted] = operands_of(graph, gate, Operation::Function(Function::Clamp(0.0, 6.0)))?;
        (without_term(graph, shifted, 3.0)? == x).then_some((Function::Hardswish, x))
    })
}

/// The product of `x`, a half and `1 + erf(x / √2)`, in any order.
fn as_gelu(graph: &Graph, value: Value) -> Option<(Function, Value)> {
    let gated = |gate: Value| {
        let [scaled] = operands_of(graph, without_term(graph, gate, 1.0)?, Erf)?;
        without_factor(graph, scaled, FRAC_1_SQRT_2)
    };
    in_either_order(graph, value, Mul, |pair, single| {
        let [a, b] = operands_of(graph, pair, Mul)?;
        let factors = [single, a, b];
        let x = factors.into_iter().find_map(gated)?;
        let has_half = factors.into_iter().any(|factor| factor != x && as_scalar(graph, factor) == Some(0.5));
        (has_half && factors.contains(&x)).then_some((Function::Gelu, x))
    })
}

struct FoundNorm {
    norm: Norm,
    x: Value,
    affine: Affine,
}

/// What it is the mean of, along the last axis.
fn as_row_mean(graph: &Graph, value: Value) -> Option<Value> {
    let Reduce { reduction: Reduction::Mean, axes } = graph.operator(value)? else { return None };
    let x = graph.node(value).inputs[0];
    (axes[..] == [graph.rank(x).checked_sub(1)?]).then_some(x)
}

/// A quotient, or a product with a reciprocal.
fn as_quotient(graph: &Graph, value: Value) -> Option<[Value; 2]> {
    operands_of(graph, value, Div).or_else(|| {
        in_either_order(graph, value, Mul, |dividend, reciprocal| {
            let [one, divisor] = operands_of(graph, reciprocal, Div)?;
            (as_scalar(graph, one) == Some(1.0)).then_some([dividend, divisor])
        })
    })
}

/// `y / √(mean(y²) + epsilon)`, where `y` is `x` or `x − mean(x)`.
fn as_norm(graph: &Graph, value: Value) -> Option<FoundNorm> {
    let [y, deviation] = as_quotient(graph, value)?;
    let [variance] = operands_of(graph, deviation, Sqrt)?;
    let epsilon = in_either_order(graph, variance, Add, |mean, epsilon| {
        as_scalar(graph, epsilon).filter(|_| {
            as_row_mean(graph, mean).and_then(|squares| operands_of(graph, squares, Mul)) == Some([y, y])
        })
    })?;
    let uncentred =
        operands_of(graph, y, Sub).filter(|&[x, mean]| as_row_mean(graph, mean) == Some(x)).map(|[x, _]| x);
    let norm = Norm { epsilon: Real(epsilon), is_centred: uncentred.is_some() };
    Some(FoundNorm { norm, x: uncentred.unwrap_or(y), affine: Affine::default() })
}

/// A norm without a shift, and the scale or the shift that follows it.
fn as_norm_with_term(graph: &Graph, value: Value, uses: &Uses) -> Option<FoundNorm> {
    let operation = as_operation(graph, value)?.0;
    in_either_order(graph, value, operation, |normed, term| {
        let norm = *graph.operator::<Norm>(normed)?;
        let [x, scale, shift] = graph.node(normed).inputs[..].try_into().ok()?;
        let has_room = uses.is_private(normed)
            && graph.shape(term) == graph.shape(scale)
            && as_scalar(graph, shift) == Some(0.0);
        let affine = match operation {
            Mul if as_scalar(graph, scale) == Some(1.0) => Affine { scale: Some(term), shift: None },
            Add => Affine { scale: Some(scale), shift: Some(term) },
            _ => return None,
        };
        has_room.then_some(FoundNorm { norm, x, affine })
    })
}
