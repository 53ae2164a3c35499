use super::any_case::{FUNCTIONS, PARAMETERS};
use super::definition::function;
use super::*;
use crate::{Error, Function, Source};

#[test]
fn functions_are_within_a_millionth() {
    let steps = if is_emulated() { 4000 } else { 100_000 };
    let mut input: Vec<f32> = uniform(steps, 1).iter().map(|x| 100.0 * x * x * x).collect();
    input.extend([0.0, -0.0, 1e-30, 88.5, -88.5, -89.5, 1e30, -1e30, f32::MAX, f32::MIN]);
    for (number, ours) in FUNCTIONS.into_iter().enumerate() {
        let exact: Vec<f64> = input.iter().map(|&x| function(number, PARAMETERS, x.into())).collect();
        for context in contexts() {
            let got = filled(input.len(), |output| ours.output(&context, &input, output));
            for ((x, &got), exact) in input.iter().zip(&got).zip(&exact) {
                assert!(
                    (f64::from(got) - exact).abs() <= 1e-6 * exact.abs().max(1.0),
                    "{ours:?}({x}) = {got} on {:?}",
                    context.isa
                );
            }
        }
    }
}

#[test]
fn functions_have_their_limits_and_keep_a_nan() {
    let infinity = f32::INFINITY;
    for (ours, low, high) in [
        (Function::Identity, -infinity, infinity),
        (Function::Relu(0.0), 0.0, infinity),
        (Function::Relu(-2.0), infinity, infinity),
        (Function::Clamp(-1.0, 6.0), -1.0, 6.0),
        (Function::Sigmoid, 0.0, 1.0),
        (Function::Silu, 0.0, infinity),
        (Function::Hardswish, 0.0, infinity),
        (Function::Gelu, 0.0, infinity),
    ] {
        for context in contexts() {
            let mut values = [-infinity, infinity, f32::NAN, -f32::NAN];
            ours.output(&context, Source::InPlace, &mut values).unwrap();
            assert!(
                values[..2] == [low, high] && values[2..].iter().all(|value| value.is_nan()),
                "{ours:?}: {values:?}"
            );
        }
    }
    for invalid in [Function::Relu(infinity), Function::Clamp(1.0, 0.0), Function::Clamp(f32::NAN, 0.0)] {
        assert_eq!(
            invalid.output(&Context::default(), Source::InPlace, &mut []),
            Err(Error::ActivationParameters)
        );
    }
}

#[test]
fn functions_are_split_over_threads() {
    let input = uniform(1000, 1);
    let silu =
        |context: &Context| filled(input.len(), |output| Function::Silu.output(context, &input, output));
    proving_splits(|| drop(on_any_threads(&Context::default(), silu)));
}
