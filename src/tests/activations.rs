use super::*;
use crate::{Source, relu, relu_gradient, softmax, softmax_axis, softmax_axis_gradient, softmax_gradient};

/// Runs `layer` on a copy of `values`, for calls in place.
fn in_place(values: &[f32], layer: impl FnOnce(&mut [f32]) -> Result<(), crate::Error>) -> Vec<f32> {
    filled(values.len(), |result| {
        result.copy_from_slice(values);
        layer(result)
    })
}

#[test]
fn relu_and_its_gradient_are_exact() {
    let special = [0.0, -0.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -1e-42, 1e-42];
    for (len, slope) in (0..140)
        .chain([100_003, if is_emulated() { 7 } else { (1 << 23) + 5 }])
        .flat_map(|len| [(len, 0.0), (len, 0.3)])
    {
        let input: Vec<f32> = special.into_iter().chain(uniform(len, 1)).skip(len % 3).take(len).collect();
        let grads = uniform(len, 2);
        let scaled = |values: &[f32]| -> Vec<f32> {
            input
                .iter()
                .zip(values)
                .map(|(x, &value)| if x.is_sign_negative() { value * slope } else { value })
                .collect()
        };
        for context in contexts() {
            let output = on_any_threads(&context, |context| {
                filled(len, |result| relu(context, &input, result, slope))
            });
            assert!(same_bits(&output, &scaled(&input)));
            assert!(same_bits(
                &in_place(&input, |result| relu(&context, Source::InPlace, result, slope)),
                &output
            ));
            for gradient in [
                filled(len, |result| relu_gradient(&context, &grads, &input, result, slope)),
                in_place(&grads, |result| relu_gradient(&context, Source::InPlace, &input, result, slope)),
                in_place(&input, |result| relu_gradient(&context, &grads, Source::InPlace, result, slope)),
            ] {
                assert!(same_bits(&gradient, &scaled(&grads)));
            }
        }
    }
}

fn check_softmax(channels: usize, input: &[f32]) {
    let exact = input.chunks(channels).flat_map(|row| {
        let largest = row.iter().fold(f64::NEG_INFINITY, |largest, &x| largest.max(x.into()));
        let total: f64 = row.iter().map(|&x| (f64::from(x) - largest).exp()).sum();
        row.iter().map(move |&x| (f64::from(x) - largest).exp() / total)
    });
    let exact: Vec<f64> = exact.collect();
    for context in contexts() {
        let output = on_any_threads(&context, |context| {
            filled(input.len(), |result| softmax(context, channels, input, result))
        });
        assert!(same_bits(
            &in_place(input, |result| softmax(&context, channels, Source::InPlace, result)),
            &output
        ));
        for ((&got, &exact), &x) in output.iter().zip(&exact).zip(input) {
            assert!(
                error_above(1e-30, &[got], &[exact]) <= 1e-5,
                "{:?}, {channels} channels: {got} for {exact}",
                context.isa
            );
            assert!(got.is_nan() == exact.is_nan() && (x != f32::NEG_INFINITY || got.is_nan() || got == 0.0));
        }
    }
}

#[test]
fn softmax_matches_the_reference() {
    let channels = prop_oneof![1..70usize, 1..70usize, 2000..2100usize, 4000..30_000usize];
    for_random(
        100,
        (1..20usize, channels, prop_oneof![Just(1.0f32), Just(40.0), Just(1e30)]),
        |(rows, channels, spread)| {
            check_softmax(
                channels,
                &uniform(rows * channels, 1).iter().map(|x| x * spread).collect::<Vec<_>>(),
            );
        },
    );
    proving_splits(|| check_softmax(1_200_000, &uniform(1_200_000, 1)));
}

#[test]
fn softmax_of_extreme_rows() {
    let (infinity, nan) = (f32::INFINITY, f32::NAN);
    let pairs = [
        [0.0, 100.0],
        [0.0, 1000.0],
        [0.0, -infinity],
        [-200.0; 2],
        [-1e30; 2],
        [f32::MIN, f32::MAX],
        [f32::MIN; 2],
    ];
    let undefined = [[0.0, nan], [-infinity, nan], [0.0, infinity], [-infinity; 2]];
    for ([one, rest], channels) in
        pairs.into_iter().chain(undefined).flat_map(|pair| [2, 9, 77, 5000].map(|channels| (pair, channels)))
    {
        for (one, rest, place) in
            [(one, rest, 0), (rest, one, 0), (one, rest, channels - 1), (rest, one, channels - 1)]
        {
            // The row after it must not be affected.
            let mut rows = [vec![rest; channels], uniform(channels, 1)].concat();
            rows[place] = one;
            check_softmax(channels, &rows);
            check_softmax_axis([1, channels, 2], &swap_axes(&rows, 2, channels));
        }
    }
    let output = filled(6, |result| {
        softmax(&Context::default(), 6, &[9.34623, 8.43469, 7.19462, 6.59385, 5.89481, 5.67304], result)
    });
    assert!(error_above(1.0, &output, &[0.610101, 0.245202, 0.070953, 0.038910, 0.019341, 0.015494]) < 1e-6);
}

#[test]
fn softmax_gradient_matches_the_reference_and_is_adjoint() {
    for_random(60, (1..30usize, prop_oneof![1..70usize, 500..3000usize]), |(rows, channels)| {
        let len = rows * channels;
        let plain = Context::default();
        let (grads, step) = (uniform(len, 2), uniform(len, 3));
        let output = filled(len, |result| softmax(&plain, channels, &uniform(len, 1), result));
        // The Jacobian is symmetric, so this is both the gradient and the derivative along a step.
        let jacobian_times = |vector: &[f32]| -> Vec<f64> {
            let row = |(y, g): (&[f32], &[f32])| {
                let mean = dot(y, g);
                y.iter().zip(g).map(|(&y, &g)| f64::from(y) * (f64::from(g) - mean)).collect::<Vec<_>>()
            };
            output.chunks(channels).zip(vector.chunks(channels)).flat_map(row).collect()
        };
        for context in contexts() {
            let got = on_any_threads(&context, |context| {
                filled(len, |result| softmax_gradient(context, channels, &grads, &output, result))
            });
            assert!(error_above(0.5 / channels as f64, &got, &jacobian_times(&grads)) <= 3e-6);
            assert!(same_bits(
                &in_place(&grads, |result| softmax_gradient(
                    &context,
                    channels,
                    Source::InPlace,
                    &output,
                    result
                )),
                &got
            ));
            assert!(same_bits(
                &in_place(&output, |result| softmax_gradient(
                    &context,
                    channels,
                    &grads,
                    Source::InPlace,
                    result
                )),
                &got
            ));
            assert_adjoint(
                &jacobian_times(&step).iter().map(|&value| value as f32).collect::<Vec<_>>(),
                &grads,
                &step,
                &got,
            );
        }
    });
}

#[test]
fn elementwise_layers_and_rows_are_split_over_threads() {
    let values = uniform(4000, 1);
    let context = Context::default();
    proving_splits(|| {
        on_any_threads(&context, |context| filled(4000, |result| relu(context, &values, result, 0.5)));
        on_any_threads(&context, |context| {
            filled(4000, |result| softmax_gradient(context, 100, &values, &values, result))
        });
        check_softmax(100, &values);
    });
}

/// Transposes each matrix of a batch.
fn swap_axes(values: &[f32], rows: usize, columns: usize) -> Vec<f32> {
    let matrices = values.chunks(rows * columns);
    matrices
        .flat_map(|matrix| (0..matrix.len()).map(move |at| matrix[at % rows * columns + at / rows]))
        .collect()
}

fn check_softmax_axis([batch, channels, positions]: [usize; 3], input: &[f32]) {
    let len = batch * channels * positions;
    let grads = uniform(len, 2);
    let as_rows = |values: &[f32]| swap_axes(values, channels, positions);
    for context in contexts() {
        let output = on_any_threads(&context, |context| {
            filled(len, |result| softmax_axis(context, channels, positions, input, result))
        });
        let gradient = on_any_threads(&context, |context| {
            filled(len, |result| softmax_axis_gradient(context, channels, positions, &grads, &output, result))
        });
        assert!(same_bits(
            &in_place(input, |result| softmax_axis(&context, channels, positions, Source::InPlace, result)),
            &output
        ));
        let both = Source::InPlace;
        assert!(same_bits(
            &in_place(&grads, |result| softmax_axis_gradient(
                &context, channels, positions, both, &output, result
            )),
            &gradient
        ));
        let [x, y, dy, dx] = [input, &output, &grads, &gradient].map(as_rows);
        for row in (0..len).step_by(channels).map(|start| start..start + channels) {
            let largest = x[row.clone()].iter().fold(f64::NEG_INFINITY, |largest, &x| largest.max(x.into()));
            let power = |at: usize| (f64::from(x[at]) - largest).exp();
            let total: f64 = row.clone().map(power).sum();
            let mean = dot(&y[row.clone()], &dy[row.clone()]);
            for at in row {
                assert!(error_above(1e-30, &[y[at]], &[power(at) / total]) <= 1e-5, "{:?}", context.isa);
                let exact = f64::from(y[at]) * (f64::from(dy[at]) - mean);
                assert!(error_above(f64::from(y[at]).max(1e-30), &[dx[at]], &[exact]) <= 3e-6);
            }
        }
    }
}

#[test]
fn softmax_along_an_axis_matches_the_reference() {
    let shapes = prop_oneof![[1..4usize, 1..30, 1..600], [1..4usize, 1..400, 1..40]];
    for_random(40, (shapes, prop_oneof![Just(1.0f32), Just(40.0), Just(1e30)]), |(shape, spread)| {
        let values: Vec<f32> = uniform(shape.iter().product(), 1).iter().map(|x| x * spread).collect();
        check_softmax_axis(shape, &values);
    });
    proving_splits(|| check_softmax_axis([2, 20_000, 3], &uniform(120_000, 1)));
}
