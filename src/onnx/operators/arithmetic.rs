//! Elementwise operators, and `Gemm`.

use crate::Function;
use crate::graph::{ElementType, Graph, Result, Value, ensure};
use crate::layers::elementwise::Operation::{self, *};
use crate::onnx::translate::Call;
use crate::onnx::weights::element_type;

pub fn unary(call: &mut Call, operation: Operation) -> Result<Value> {
    call.graph.apply(operation, &[call.input(0)?])
}

/// Joins all inputs from left to right.
pub fn fold(call: &mut Call, operation: Operation) -> Result<Value> {
    let inputs = call.all_inputs()?;
    ensure!(
        inputs.len() == 2 || call.node.definition.most_inputs > 2,
        Invalid,
        "it has {} inputs",
        inputs.len()
    );
    inputs[1..].iter().try_fold(inputs[0], |total, &next| call.graph.apply(operation, &[total, next]))
}

pub fn logical(call: &mut Call, operation: Operation) -> Result<Value> {
    ensure!(call.graph.element(call.input(0)?) == ElementType::Bool, Invalid, "its operands are not bool");
    fold(call, operation)
}

pub fn negated(graph: &mut Graph, x: Value) -> Result<Value> {
    let minus_one = graph.filled(graph.element(x), &[], -1)?;
    graph.apply(Mul, &[x, minus_one])
}

pub fn ceil(call: &mut Call) -> Result<Value> {
    let negative = negated(call.graph, call.input(0)?)?;
    let floor = call.graph.apply(Floor, &[negative])?;
    negated(call.graph, floor)
}

pub fn reciprocal(call: &mut Call) -> Result<Value> {
    let one = call.graph.scalar(1.0)?;
    call.graph.apply(Div, &[one, call.input(0)?])
}

pub fn is_nan(call: &mut Call) -> Result<Value> {
    let is_number = call.graph.apply(Equal, &[call.input(0)?; 2])?;
    call.graph.not(is_number)
}

pub fn gelu(call: &mut Call) -> Result<Value> {
    unary(call, call.choice("approximate", &[("none", Function(Function::Gelu)), ("tanh", GeluByTanh)])?)
}

/// `saturate` and `round_mode` only concern floats of 8 bits.
pub fn cast(call: &mut Call) -> Result<Value> {
    call.require("to")?;
    call.graph.cast(call.input(0)?, element_type(call.integer("to", 0)?)?)
}

pub fn clip(call: &mut Call) -> Result<Value> {
    let (mut x, mut bounds) = (call.input(0)?, [call.optional(1), call.optional(2)]);
    for (bound, name) in bounds.iter_mut().zip(["min", "max"]) {
        if call.has(name) {
            *bound = Some(call.graph.scalar(call.float(name, 0.0)?)?);
        }
    }
    let mut limits = [Some(f32::NEG_INFINITY), Some(f32::INFINITY)];
    for (limit, bound) in limits.iter_mut().zip(&mut bounds) {
        if let Some(bound) = bound {
            *bound = call.graph.reshape(*bound, &[])?;
            *limit = call
                .graph
                .is_known(*bound)
                .then(|| call.graph.known_floats(*bound))
                .transpose()?
                .map(|list| list[0]);
        }
    }
    if let [Some(low), Some(high)] = limits
        && low <= high
        && call.graph.element(x) == ElementType::F32
    {
        return call.graph.function(Function::Clamp(low, high), x);
    }
    for (bound, operation) in bounds.into_iter().zip([Max, Min]) {
        x = bound.map_or(Ok(x), |bound| call.graph.apply(operation, &[x, bound]))?;
    }
    Ok(x)
}

pub fn power(call: &mut Call) -> Result<Value> {
    let (base, exponent) = (call.input(0)?, call.input(1)?);
    let element = call.graph.element(base);
    ensure!(
        element == ElementType::F32 || call.graph.element(exponent).is_integer(),
        Unsupported,
        "an integer's exponent must be an integer"
    );
    let exponent = call.graph.cast(exponent, element)?;
    call.graph.power(base, exponent)
}

/// Unless `fmod` is set, the result has the divisor's sign.
pub fn modulo(call: &mut Call) -> Result<Value> {
    let (rest, divisor) = (fold(call, Remainder)?, call.input(1)?);
    if call.flag("fmod")? {
        return Ok(rest);
    }
    let graph = &mut *call.graph;
    let zero = graph.filled(graph.element(rest), &[], 0)?;
    let [is_positive, is_above, is_below] =
        [[divisor, zero], [rest, zero], [zero, rest]].map(|pair| graph.apply(Greater, &pair));
    let (is_opposite, moved) =
        (graph.apply(Where, &[is_positive?, is_below?, is_above?])?, graph.apply(Add, &[rest, divisor])?);
    graph.apply(Where, &[is_opposite, moved, rest])
}

pub fn dropout(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let is_training = call.optional(2).map(|mode| call.graph.known_floats(mode)).transpose()?;
    ensure!(is_training.is_none_or(|mode| mode == [0.0]), Unsupported, "training_mode is not supported");
    let mask =
        call.graph.filled(if call.version < 10 { ElementType::F32 } else { ElementType::Bool }, &shape, 1)?;
    call.more_outputs.push(mask);
    Ok(x)
}

pub fn gemm(call: &mut Call) -> Result<Value> {
    let mut operands = [call.input(0)?, call.input(1)?];
    ensure!(call.graph.rank(operands[1]) == 2, Invalid, "its second input is not a matrix");
    for (operand, name) in operands.iter_mut().zip(["transA", "transB"]) {
        *operand = if call.flag(name)? && call.graph.rank(*operand) > 1 {
            call.graph.transpose(*operand)?
        } else {
            *operand
        };
    }
    let (alpha, beta, term) = (call.float("alpha", 1.0)?, call.float("beta", 1.0)?, call.optional(2));
    let scaled = |graph: &mut Graph, x: Value, factor: f32| {
        if factor == 1.0 { Ok(x) } else { graph.apply_to_scalar(Mul, x, factor) }
    };
    let graph = &mut *call.graph;
    let product = graph.matmul(operands[0], operands[1]).and_then(|product| scaled(graph, product, alpha))?;
    let Some(term) = term.filter(|_| beta != 0.0) else { return Ok(product) };
    let sum = scaled(graph, term, beta).and_then(|term| graph.apply(Add, &[product, term]))?;
    ensure!(graph.shape(sum) == graph.shape(product), Invalid, "its third input is larger than the product");
    Ok(sum)
}
