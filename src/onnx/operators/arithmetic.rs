//! Elementwise operators, and `Gemm`.

use crate::Function;
use crate::graph::operators::{self as ops, apply, apply_to_scalar};
use crate::graph::{ElementType, Graph, Result, Side, Value, ensure};
use crate::layers::elementwise::Operation::{self, *};
use crate::onnx::call::Call;
use crate::onnx::weights::element_type;

pub fn unary(call: &mut Call, operation: Operation) -> Result<Value> {
    apply(call.graph, operation, &[call.input(0)?])
}

/// Joins all inputs from left to right.
pub fn fold(call: &mut Call, operation: Operation) -> Result<Value> {
    let inputs = call.all_inputs()?;
    ensure!(
        inputs.len() == 2 || call.node.definition.most_inputs == super::ANY,
        Invalid,
        "it has {} inputs",
        inputs.len()
    );
    inputs[1..].iter().try_fold(inputs[0], |total, &next| apply(call.graph, operation, &[total, next]))
}

pub fn logical(call: &mut Call, operation: Operation) -> Result<Value> {
    ensure!(call.graph.element(call.input(0)?) == ElementType::Bool, Invalid, "its operands are not bool");
    fold(call, operation)
}

pub fn ceil(call: &mut Call) -> Result<Value> {
    let negative = ops::negate(call.graph, call.input(0)?)?;
    let floor = apply(call.graph, Floor, &[negative])?;
    ops::negate(call.graph, floor)
}

pub fn reciprocal(call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let one = ops::number(call.graph, call.graph.element(x), Side::ONE)?;
    apply(call.graph, Div, &[one, x])
}

pub fn is_nan(call: &mut Call) -> Result<Value> {
    let is_number = apply(call.graph, Equal, &[call.input(0)?; 2])?;
    ops::not(call.graph, is_number)
}

pub fn gelu(call: &mut Call) -> Result<Value> {
    unary(call, call.choice("approximate", &[("none", Function(Function::Gelu)), ("tanh", GeluByTanh)])?)
}

/// `saturate` and `round_mode` only concern floats of 8 bits.
pub fn cast(call: &mut Call) -> Result<Value> {
    call.require("to")?;
    call.as_type(call.input(0)?, element_type(call.integer("to", 0)?)?)
}

pub fn clip(call: &mut Call) -> Result<Value> {
    let mut x = call.input(0)?;
    let mut bound = |name: &str, index: usize| match call.optional(index) {
        Some(value) => ops::reshape(call.graph, value, &[]).map(Some),
        None if call.has(name) => {
            let value = ops::scalar(call.graph, call.float(name, 0.0)?)?;
            ops::cast(call.graph, value, call.graph.element(x)).map(Some)
        }
        None => Ok(None),
    };
    let bounds = [bound("min", 1)?, bound("max", 2)?];
    let known =
        |bound: Option<Value>, open: f32| bound.map_or(Some(open), |bound| ops::as_scalar(call.graph, bound));
    if let Some((low, high)) = known(bounds[0], f32::NEG_INFINITY).zip(known(bounds[1], f32::INFINITY))
        && low <= high
        && call.graph.element(x) == ElementType::F32
    {
        return ops::function(call.graph, Function::Clamp(low, high), x);
    }
    for (bound, operation) in bounds.into_iter().zip([Max, Min]) {
        x = bound.map_or(Ok(x), |bound| apply(call.graph, operation, &[x, bound]))?;
    }
    Ok(x)
}

/// The result has the base's type.
pub fn power(call: &mut Call) -> Result<Value> {
    let [base, exponent] = [call.input(0)?, call.input(1)?];
    let element = call.graph.element(base);
    let common = if element.is_integer() && call.graph.element(exponent).is_float() {
        ElementType::F64
    } else {
        element
    };
    let base = ops::cast(call.graph, base, common)?;
    let exponent = ops::cast(call.graph, exponent, common)?;
    let power = ops::power(call.graph, base, exponent)?;
    ops::cast(call.graph, power, element)
}

pub fn modulo(call: &mut Call) -> Result<Value> {
    fold(call, if call.flag("fmod")? { Remainder } else { Modulo })
}

pub fn dropout(call: &mut Call) -> Result<Value> {
    const FIRST_SET_WITH_BOOL_MASK: i64 = 10;
    let (x, shape) = call.first()?;
    if let Some(mode) = call.optional(2) {
        let is_training = call.word(mode)?;
        ensure!(
            call.graph.sides.may_be_equal(is_training, Side::ZERO),
            Unsupported,
            "training_mode is not supported"
        );
    }
    let element =
        if call.node.version < FIRST_SET_WITH_BOOL_MASK { ElementType::F32 } else { ElementType::Bool };
    call.more_outputs.push(ops::filled(call.graph, element, &shape, 1)?);
    Ok(x)
}

pub fn scaled(graph: &mut Graph, x: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 { Ok(x) } else { apply_to_scalar(graph, Mul, x, factor) }
}

/// `alpha` times the product of its first two inputs, either of which may be transposed.
pub fn scaled_product(call: &mut Call) -> Result<Value> {
    let mut operand = |index: usize, name: &str| {
        let x = call.input(index)?;
        if call.flag(name)? && call.graph.rank(x) > 1 { ops::transpose(call.graph, x) } else { Ok(x) }
    };
    let [a, b] = [operand(0, "transA")?, operand(1, "transB")?];
    let product = ops::matmul(call.graph, a, b)?;
    scaled(call.graph, product, call.float("alpha", 1.0)?)
}

pub fn gemm(call: &mut Call) -> Result<Value> {
    ensure!(call.graph.rank(call.input(1)?) == 2, Invalid, "its second input is not a matrix");
    let product = scaled_product(call)?;
    let beta = call.float("beta", 1.0)?;
    let Some(term) = call.optional(2).filter(|_| beta != 0.0) else { return Ok(product) };
    let term = scaled(call.graph, term, beta)?;
    let term = ops::expand(call.graph, term, &call.graph.shape(product))?;
    apply(call.graph, Add, &[product, term])
}

pub fn cast_like(call: &mut Call) -> Result<Value> {
    let element = if call.are_halves.get(1) == Some(&true) {
        ElementType::F16
    } else {
        call.graph.element(call.input(1)?)
    };
    call.as_type(call.input(0)?, element)
}

pub fn mean(call: &mut Call) -> Result<Value> {
    let total = fold(call, Add)?;
    apply_to_scalar(call.graph, Div, total, call.inputs.len() as f32)
}

pub fn exclusive_or(call: &mut Call) -> Result<Value> {
    let are_equal = logical(call, Equal)?;
    ops::not(call.graph, are_equal)
}

/// `x`, plus a term if there is one.
pub fn plus(graph: &mut Graph, x: Value, term: Option<Value>) -> Result<Value> {
    term.map_or(Ok(x), |term| apply(graph, Add, &[x, term]))
}
