//! Functions of one value that are made of others.

use super::arithmetic::scaled;
use crate::Function::{Sigmoid, Silu};
use crate::graph::operators::{self as ops, apply, apply_to_scalar};
use crate::graph::{ElementType, Result, Side, Value};
use crate::layers::elementwise::Operation::*;
use crate::onnx::call::Call;

pub fn celu(call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let alpha = call.float("alpha", 1.0)?;
    let graph = &mut *call.graph;
    let ratio = apply_to_scalar(graph, Div, x, alpha)?;
    let curve = apply(graph, ExpMinusOne, &[ratio])?;
    let curve = scaled(graph, curve, alpha)?;
    let is_positive = apply_to_scalar(graph, Greater, x, 0.0)?;
    apply(graph, Where, &[is_positive, x, curve])
}

pub fn selu(call: &mut Call) -> Result<Value> {
    let curve = ops::elu(call.graph, call.input(0)?, call.float("alpha", 1.673_263_2)?)?;
    scaled(call.graph, curve, call.float("gamma", 1.050_701)?)
}

pub fn mish(call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let soft = apply(call.graph, Softplus, &[x])?;
    let gate = apply(call.graph, Tanh, &[soft])?;
    apply(call.graph, Mul, &[x, gate])
}

pub fn softsign(call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let magnitude = apply(call.graph, Abs, &[x])?;
    let divisor = apply_to_scalar(call.graph, Add, magnitude, 1.0)?;
    apply(call.graph, Div, &[x, divisor])
}

/// `x · sigmoid(alpha · x)`.
pub fn swish(call: &mut Call, default_alpha: f32) -> Result<Value> {
    let x = call.input(0)?;
    let steeper = scaled(call.graph, x, call.float("alpha", default_alpha)?)?;
    if steeper == x {
        return ops::function(call.graph, Silu, x);
    }
    let gate = ops::function(call.graph, Sigmoid, steeper)?;
    apply(call.graph, Mul, &[x, gate])
}

/// Zero and NaN stay as they are.
pub fn sign(call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let graph = &mut *call.graph;
    let [minus_one, zero, one] =
        [-1, 0, 1].map(|number| ops::number(graph, graph.element(x), Side::Fixed(number)));
    let zero = zero?;
    let is_negative = apply(graph, Greater, &[zero, x])?;
    let rest = apply(graph, Where, &[is_negative, minus_one?, x])?;
    let is_positive = apply(graph, Greater, &[x, zero])?;
    apply(graph, Where, &[is_positive, one?, rest])
}

pub fn is_infinite(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    call.graph.require_floats(&[x])?;
    let mut found = ops::filled(call.graph, ElementType::Bool, &shape, 0)?;
    for (name, infinity) in [("detect_negative", f32::NEG_INFINITY), ("detect_positive", f32::INFINITY)] {
        if call.integer(name, 1)? != 0 {
            let is_it = apply_to_scalar(call.graph, Equal, x, infinity)?;
            found = apply(call.graph, Max, &[found, is_it])?;
        }
    }
    Ok(found)
}
