//! Each operation over the whole range of floats, and chains of them with broadcasting.

use super::*;
use crate::Function;
use crate::layers::elementwise::Operation::{self, *};
use crate::simd::{Dst, Src};
use crate::tests::definition::function;

/// From the reference of the GELU, which is `x · (1 + erf(x / √2)) / 2`, or near zero from its series.
fn erf(x: f64) -> f64 {
    const GELU: usize = 6;
    let size = x.abs().min(10.0) * 2f64.sqrt();
    if x.abs() < 1e-3 || x.is_nan() {
        x * (1.0 - x * x / 3.0) * std::f64::consts::FRAC_2_SQRT_PI
    } else {
        (2.0 * function(GELU, [0.0; 2], size) / size - 1.0).copysign(x)
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

#[test]
fn each_function_is_accurate_for_any_float() {
    /// With the size below which only its absolute error is small.
    type Reference = (Operation, fn(f64) -> f64, f64);
    let references: [Reference; 12] = [
        (Abs, f64::abs, 0.0),
        (Cos, f64::cos, 0.2),
        (Erf, erf, 1e-30),
        (Exp, f64::exp, 1e-30),
        (ExpMinusOne, f64::exp_m1, 1e-30),
        (Floor, f64::floor, 0.0),
        (
            GeluByTanh,
            |x| {
                if x < -1e3 {
                    0.0
                } else {
                    x * sigmoid((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3)))
                }
            },
            0.2,
        ),
        (Log, f64::ln, 1e-30),
        (Sin, f64::sin, 0.2),
        (Softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p(), 1e-30),
        (Sqrt, f64::sqrt, 0.0),
        (Tanh, f64::tanh, 1e-30),
    ];
    let moderate: Vec<f32> =
        (-2000..2000).map(|step| step as f32 * 0.0447).chain([1.0001, 0.5, 88.6, 8000.3]).collect();
    let extreme: Vec<f32> = (0..=u32::MAX)
        .step_by(1_234_567)
        .map(f32::from_bits)
        .chain([f32::INFINITY, f32::NEG_INFINITY, f32::MAX, -0.0])
        .collect();
    for (context, inputs) in contexts().flat_map(|context| [(context, &moderate), (context, &extreme)]) {
        for (operation, reference, floor) in references {
            let mut results = vec![0.0; inputs.len()];
            operation.apply_to_floats(context.isa, [Src::new(inputs); 2], Dst::new(&mut results));
            for (&x, &got) in inputs.iter().zip(&results) {
                let exact = reference(x.into());
                let is_right = got == exact as f32
                    || (got.is_nan() && exact.is_nan())
                    || (f64::from(got) - exact).abs() <= 2e-6 * exact.abs().max(floor);
                assert!(is_right, "{:?}: {operation:?}({x:e}) = {got:e}, and not {exact:e}", context.isa);
            }
        }
    }
}

#[test]
fn operations_on_two_operands_broadcast() {
    type Reference = (Operation, fn(f64, f64) -> f64);
    let references: [Reference; 12] = [
        (Add, |a, b| a + b),
        (Sub, |a, b| a - b),
        (Mul, |a, b| a * b),
        (Div, |a, b| a / b),
        (Max, f64::max),
        (Min, f64::min),
        (Remainder, |a, b| a % b),
        (Equal, |a, b| f64::from(a == b)),
        (Greater, |a, b| f64::from(a > b)),
        (GreaterOrEqual, |a, b| f64::from(a >= b)),
        (Prelu, |a, b| if a < 0.0 { a * b } else { a }),
        (SiluGradient, |a, b| a * sigmoid(b) * (1.0 + b * (1.0 - sigmoid(b)))),
    ];
    let others: [&[usize]; 4] = [&[2, 19, 7, 11], &[19, 1, 1], &[2, 1, 7, 1], &[]];
    for ((operation, reference), other) in references.into_iter().zip(others.into_iter().cycle()) {
        Case::new(&[others[0], other], &|graph, x| ops::apply(graph, operation, x))
            .check(|x, at| reference(x[0].at(at), x[1].at(at)));
    }
}

#[test]
fn a_chain_is_right_across_many_blocks() {
    let build: Build = &|graph, x| {
        let (sum, size) = (ops::apply(graph, Add, &x[..2])?, ops::apply(graph, Abs, &x[..1])?);
        let (is_above, power) = (ops::apply(graph, Greater, &[x[0], x[2]])?, ops::power(graph, size, x[2])?);
        let (gated, curve) = (ops::function(graph, Function::Silu, sum)?, ops::elu(graph, x[0], 0.5)?);
        let picked = ops::apply(graph, Where, &[is_above, gated, curve])?;
        let power = ops::function(graph, Function::Clamp(0.0, 2.0), power)?;
        ops::apply(graph, Sub, &[picked, power])
    };
    Case::new(&[&[2, 5, 3, 900], &[5, 1, 1], &[900]], build).check(|x, at| {
        let [a, b, c] = [0, 1, 2].map(|index| x[index].at(at));
        let curve = if a > 0.0 { a } else { 0.5 * a.exp_m1() };
        (if a > c { (a + b) * sigmoid(a + b) } else { curve }) - a.abs().powf(c).min(2.0)
    });
}

#[test]
fn maxima_and_minima_keep_nan() {
    for (context, operation) in contexts().flat_map(|context| [(context, Max), (context, Min)]) {
        let (a, b, mut results) = ([f32::NAN, 1.0], [1.0, f32::NAN], [0.0; 2]);
        operation.apply_to_floats(context.isa, [&a, &b].map(|line| Src::new(line)), Dst::new(&mut results));
        assert!(results.iter().all(|result| result.is_nan()), "{:?}: {operation:?}", context.isa);
    }
}

/// The operands are whole numbers of each type, and the reference wraps as that type does.
#[test]
fn integers_of_each_type_wrap_and_compare() {
    type Reference = (Operation, fn(i64, i64) -> i64);
    let references: [Reference; 7] = [
        (Add, |a, b| a + b),
        (Sub, |a, b| a - b),
        (Mul, |a, b| a * b),
        (Max, i64::max),
        (Div, |a, b| a / b),
        (Modulo, i64::rem_euclid),
        (Greater, |a, b| i64::from(a > b)),
    ];
    for element in [ElementType::I64, ElementType::I32, ElementType::I8, ElementType::U8] {
        let wrap = |number: i64| element.word_of(&number.to_le_bytes()[..element.size()]);
        for (operation, reference) in references {
            let build: Build = &|graph, x| {
                let operands = [ops::cast(graph, x[0], element)?, ops::cast(graph, x[1], element)?];
                ops::apply(graph, operation, &operands)
            };
            let mut case = Case { limit: 0.0, ..Case::new(&[&[3, 5, 67], &[5, 1]], build) };
            let lowest = if element == ElementType::U8 { 0.0 } else { -127.0 };
            case.inputs[0].values.iter_mut().for_each(|value| *value = (*value * 127.0).trunc().max(lowest));
            case.inputs[1].values = vec![1.0, 2.0, 7.0, 100.0, 127.0];
            case.check(|x, at| wrap(reference(x[0].at(at) as i64, x[1].at(at) as i64)) as f64);
        }
    }
}
