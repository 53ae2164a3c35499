use super::reference::{Case, PASSES};
use super::*;
use crate::layers::convolution::internals::{all_candidates, methods_used};
use crate::{Activation, Algorithm, Conv2d, Convolution, Error, Kernel, Padding, Pass, Size};
use std::ops::RangeInclusive;

pub const NAMED: [Algorithm; 5] = [
    Algorithm::ImplicitGemm,
    Algorithm::Direct,
    Algorithm::Winograd8x8,
    Algorithm::Fourier8x8,
    Algorithm::Fourier16x16,
];

pub fn limit(name: &str) -> f64 {
    if name.to_lowercase().contains("winograd") { 3e-5 } else { 3e-6 }
}

/// A square layer that keeps the size of its image.
pub fn same(batch_size: usize, channels: [usize; 2], side: usize, kernel: usize) -> Conv2d {
    let plain = Conv2d::new(channels[0], channels[1], Size::square(side), Size::square(kernel));
    Conv2d { batch_size, input_padding: Padding::uniform(kernel / 2), ..plain }
}

fn depthwise(batch_size: usize, groups: usize, side: usize, kernel: usize) -> Conv2d {
    Conv2d { groups, ..same(batch_size, [groups; 2], side, kernel) }
}

pub fn auto(layer: &Conv2d) -> Convolution {
    Convolution::new(layer, Algorithm::Auto, Activation::Identity).unwrap()
}

fn sizes(sides: RangeInclusive<usize>) -> impl Strategy<Value = Size> + Clone {
    (sides.clone(), sides).prop_map(|(width, height)| Size { width, height })
}

/// Mostly ones.
fn steps(largest: usize) -> impl Strategy<Value = Size> {
    prop_oneof![Just(Size::square(1)), sizes(1..=largest)]
}

fn layers(
    channels: usize,
    kernels: impl Strategy<Value = Size>,
    step: usize,
) -> impl Strategy<Value = Conv2d> {
    let counts = (1..=3usize, 1..=step.min(3), 1..=channels, 1..=channels);
    (counts, sizes(1..=26), [0..4usize, 0..4, 0..4, 0..4], kernels, steps(step), steps(step.min(3))).prop_map(
        |(
            (batch_size, groups, inputs, outputs),
            image,
            [top, right, bottom, left],
            kernel_size,
            stride,
            dilation,
        )| {
            let side = |image: usize, padding: usize, taps: usize, dilation: usize| {
                image.max(((taps - 1) * dilation + 1).saturating_sub(padding))
            };
            let input_size = Size {
                width: side(image.width, left + right, kernel_size.width, dilation.width),
                height: side(image.height, top + bottom, kernel_size.height, dilation.height),
            };
            let input_channels = groups * inputs;
            let output_channels = groups * outputs;
            let input_padding = Padding { top, right, bottom, left };
            Conv2d {
                batch_size,
                input_channels,
                output_channels,
                groups,
                input_size,
                input_padding,
                kernel_size,
                stride,
                dilation,
            }
        },
    )
}

/// Checks every method that `auto` could pick.
fn check_candidates(layer: Conv2d, run: impl Fn(&Case, &Convolution, &Context, Pass) -> Vec<f32>) {
    let case = Case::new(layer, -1.0);
    for pass in PASSES {
        let exact = case.exact(pass);
        for context in contexts() {
            for candidate in all_candidates(&auto(&layer), &context, pass) {
                let error = error(&run(&case, &candidate.convolution, &context, pass), &exact);
                // The other phases of a stride may go to another method.
                let limit = limit(&methods_used(&candidate.convolution, &context, pass));
                assert!(
                    error <= limit,
                    "{pass:?} by {} on {:?}: error {error:e}",
                    candidate.name,
                    context.isa
                );
            }
        }
    }
}

#[test]
fn every_method_matches_the_reference_on_general_layers() {
    for_random(60, layers(9, sizes(1..=7), 5), |layer| check_candidates(layer, Case::run));
}

#[test]
fn every_method_matches_the_reference_around_the_channel_edges() {
    for_random(12, layers(70, sizes(1..=3), 1), |layer| check_candidates(layer, Case::run));
}

#[test]
fn pointwise_layers_match_the_reference() {
    for_random(20, layers(40, Just(Size::square(1)), 1), |layer| {
        check_candidates(Conv2d { input_padding: Padding::uniform(0), ..layer }, Case::run)
    });
}

#[test]
fn three_taps_with_stride_two_match_the_reference() {
    for_random(12, (layers(20, Just(Size::square(3)), 1), 0..3usize), |(layer, widening)| {
        let input_size = Size { width: layer.input_size.width + 45 * widening, ..layer.input_size };
        check_candidates(Conv2d { input_size, stride: Size::square(2), ..layer }, Case::run)
    });
}

#[test]
fn depthwise_layers_match_the_reference() {
    for_random(40, (layers(1, sizes(1..=9), 3), 1..20usize, 1..3usize), |(layer, groups, multiplier)| {
        check_candidates(
            Conv2d { groups, input_channels: groups, output_channels: groups * multiplier, ..layer },
            Case::run,
        );
    });
}

#[test]
fn the_usual_depthwise_kernels_match_the_reference() {
    let kernels = prop_oneof![Just(3), Just(5), Just(7)].prop_map(Size::square);
    for_random(30, (layers(1, kernels, 1), 2..40usize, 1..3usize), |(layer, groups, stride)| {
        let layer = Conv2d {
            groups,
            input_channels: groups,
            output_channels: groups,
            stride: Size::square(stride),
            ..layer
        };
        check_candidates(layer, Case::run);
    });
}

#[test]
fn results_do_not_depend_on_the_threads() {
    let strided = Conv2d { stride: Size::square(2), groups: 2, ..same(3, [12, 36], 21, 3) };
    let layers = [
        strided,
        same(2, [20, 40], 20, 3),
        same(9, [3, 5], 33, 3),
        same(3, [40, 70], 7, 1),
        depthwise(2, 35, 14, 5),
        // Few tiles, so the tasks share their transformed input.
        Conv2d { groups: 2, ..same(1, [2 * 65, 2 * 130], 6, 3) },
    ];
    for layer in layers.into_iter().take(if is_emulated() { 1 } else { usize::MAX }) {
        check_candidates(layer, |case, convolution, context, pass| {
            on_any_threads(context, |context| case.run(convolution, context, pass))
        });
    }
    let large_enough_for_every_method = same(9, [8, 8], 33, 3);
    proving_splits(|| {
        check_candidates(large_enough_for_every_method, |case, convolution, context, pass| {
            on_any_threads(context, |context| case.run(convolution, context, pass))
        })
    });
}

#[test]
fn shapes_that_cross_every_block_match_the_reference() {
    let row = |width| Size { width, height: 1 };
    let layers = [
        // Kernel gradient 3×5 on 9×13, and a kernel above 16×16: the original gets these wrong or refuses.
        Conv2d::new(2, 3, Size { width: 13, height: 9 }, Size { width: 5, height: 3 }),
        Conv2d { batch_size: 20, ..Conv2d::new(4, 2, Size { width: 260, height: 18 }, Size::square(18)) },
        // More phases than are planned one by one.
        Conv2d { stride: Size::square(9), ..same(2, [3, 20], 40, 11) },
        same(1, [270, 20], 5, 3),
        same(2, [300, 60], 13, 1),
        same(1, [2, 3], 280, 3),
        // Large enough for the GEMM to fetch its next input.
        same(3, [40, 7], 190, 1),
        Conv2d { batch_size: 300, ..Conv2d::new(4, 5, row(30), row(5)) },
        Conv2d { batch_size: 40, ..Conv2d::new(1, 3, row(6000), row(2)) },
    ];
    layers
        .into_iter()
        .take(if is_emulated() { 1 } else { usize::MAX })
        .for_each(|layer| check_candidates(layer, Case::run));
}

#[test]
fn named_algorithms_match_the_reference() {
    let kernels = prop_oneof![
        Just(Size::square(1)),
        Just(Size::square(3)),
        Just(Size::square(3)),
        sizes(1..=8),
        sizes(1..=16)
    ];
    for_random(40, (layers(20, kernels, 1), any::<bool>()), |(layer, strided)| {
        let layer = Conv2d {
            stride: Size::square(if strided && layer.kernel_size == Size::square(3) { 2 } else { 1 }),
            ..layer
        };
        let case = Case::new(layer, -1.0);
        let Size { width, height } = layer.kernel_size;
        let plain = layer.stride.width == 1;
        let runs =
            [true, width * height == 1, [width, height] == [3, 3], plain && width.max(height) <= 8, plain];
        for (algorithm, runs) in NAMED.into_iter().zip(runs) {
            let convolution = Convolution::new(&layer, algorithm, Activation::Identity);
            assert_eq!(convolution.err(), (!runs).then_some(Error::UnsupportedAlgorithm));
            let Ok(convolution) = convolution else { continue };
            for &pass in &PASSES[..if plain { 4 } else { 2 }] {
                let exact = case.exact(pass);
                for context in contexts() {
                    let error = error(&case.run(&convolution, &context, pass), &exact);
                    assert!(
                        error <= limit(&format!("{algorithm:?}")),
                        "{pass:?} by {algorithm:?} on {:?}: error {error:e}",
                        context.isa
                    );
                }
            }
        }
    });
}

#[test]
fn relu_is_fused_into_every_method() {
    [same(2, [5, 19], 11, 3), depthwise(2, 19, 11, 3)].into_iter().for_each(check_fused_relu);
}

fn check_fused_relu(layer: Conv2d) {
    let case = Case::new(layer, -1.0);
    let exact: Vec<f64> =
        case.exact(Pass::Output).iter().map(|&sum| if sum < 0.0 { 0.25 * sum } else { sum }).collect();
    let convolution = Convolution::new(&layer, Algorithm::Auto, Activation::Relu(0.25)).unwrap();
    for context in contexts() {
        for candidate in all_candidates(&convolution, &context, Pass::PrecomputedOutput) {
            let got = case.run(&candidate.convolution, &context, Pass::PrecomputedOutput);
            assert!(error(&got, &exact) <= 3e-5, "{}", candidate.name);
        }
    }
}

#[test]
fn auto_keeps_what_is_not_finite_in_its_windows() {
    let row = |width| Size { width, height: 1 };
    let reported = Conv2d { batch_size: 16, ..Conv2d::new(1, 1, row(14), row(3)) };
    let strided = Conv2d { stride: Size::square(2), ..same(2, [5, 6], 16, 3) };
    for (layer, poison) in [
        (reported, f32::NAN),
        (same(2, [9, 10], 14, 3), f32::INFINITY),
        (strided, f32::NAN),
        (depthwise(2, 9, 14, 3), f32::NAN),
        (Conv2d { stride: Size::square(2), ..depthwise(2, 9, 16, 3) }, f32::NAN),
    ] {
        let mut case = Case::new(layer, -1.0);
        let image = case.input.len() / layer.batch_size;
        case.input
            .chunks_mut(image)
            .for_each(|image| image.iter_mut().rev().take(4).for_each(|value| *value = poison));
        // Away from the border, where a plain convolution may or may not multiply the padding by it.
        let middle = case.pixels() / 2 + 3;
        case.grad_output[middle] = poison;
        for pass in [Pass::Output, Pass::InputGradient, Pass::KernelGradient] {
            let exact = case.exact(pass);
            for context in contexts() {
                for candidate in all_candidates(&auto(&layer), &context, pass) {
                    let got = case.run(&candidate.convolution, &context, pass);
                    assert!(error(&got, &exact) <= 3e-5, "{pass:?} by {}", candidate.name);
                    assert!(
                        layer != reported
                            || pass != Pass::Output
                            || got.iter().filter(|value| value.is_nan()).count() == 4 * 16
                    );
                }
            }
        }
    }
}

#[test]
fn gradients_are_adjoint_to_the_output() {
    for_random(60, layers(12, sizes(1..=5), 3), |layer| {
        let mut case = Case::new(layer, -1.0);
        let convolution = auto(&layer);
        let context = Context::default();
        case.bias.fill(0.0);
        let output = case.run(&convolution, &context, Pass::Output);
        assert_adjoint(
            &output,
            &case.grad_output,
            &case.input,
            &case.run(&convolution, &context, Pass::InputGradient),
        );
        let mut grad_bias = vec![f32::NAN; layer.output_channels];
        let grad_kernel = filled(case.kernel.len(), |result| {
            convolution.kernel_gradient(
                &context,
                &case.input,
                &case.grad_output,
                result,
                Some(&mut grad_bias),
                None,
            )
        });
        assert_adjoint(&output, &case.grad_output, &case.kernel, &grad_kernel);
        let mut exact = vec![0.0; layer.output_channels];
        for (index, &grad) in case.grad_output.iter().enumerate() {
            exact[index / case.pixels() % layer.output_channels] += f64::from(grad);
        }
        assert!(error(&grad_bias, &exact) <= 3e-6);
    });
}

#[test]
fn a_named_precomputed_kernel_serves_any_image_stride_and_cpu() {
    let dummy = same(1, [19, 21], 100, 3);
    let real = Conv2d { stride: Size::square(2), ..same(1, [19, 21], 9, 3) };
    for (algorithm, real) in
        [(Algorithm::Winograd8x8, real), (Algorithm::Fourier8x8, same(2, [19, 21], 5, 3))]
    {
        let case = Case::new(real, -1.0);
        let build = |layer| Convolution::new(layer, algorithm, Activation::Identity).unwrap();
        for maker in contexts() {
            let kernel = case.precompute(&build(&dummy), &maker);
            assert_eq!(kernel.len(), 19 * 21 * 64);
            for user in contexts() {
                let got = filled(case.grad_output.len(), |output| {
                    build(&real).output(
                        &user,
                        &case.input,
                        Kernel::Precomputed(&kernel),
                        Some(&case.bias),
                        output,
                        None,
                    )
                });
                assert!(error(&got, &case.exact(Pass::Output)) <= 3e-5);
            }
        }
    }
}

#[test]
fn an_auto_precomputed_kernel_serves_any_image_but_no_other_layer() {
    let context = Context::default();
    let real = Conv2d { input_padding: Padding::uniform(0), ..same(3, [16, 16], 4, 3) };
    let case = Case::new(real, -1.0);
    let reuse = |layer: &Conv2d, kernel: &[f32], output: &mut [f32]| {
        let mut workspace = vec![f32::NAN; auto(layer).workspace_len(&context, Pass::PrecomputedOutput)?];
        auto(layer).output(
            &context,
            &case.input,
            Kernel::Precomputed(kernel),
            Some(&case.bias),
            output,
            Some(&mut workspace),
        )
    };
    for side in [1, 12, 100] {
        let kernel = case.precompute(&auto(&same(1, [16, 16], side, 3)), &context);
        assert!(
            error(
                &filled(case.grad_output.len(), |output| reuse(&real, &kernel, output)),
                &case.exact(Pass::Output)
            ) <= 3e-5
        );
        let two = Size::square(2);
        let input_padding = Padding::uniform(1);
        for other in [
            Conv2d { stride: two, ..real },
            Conv2d { dilation: two, input_padding, ..real },
            Conv2d { groups: 2, ..real },
        ] {
            assert!(
                matches!(reuse(&other, &kernel, &mut []), Err(Error::Argument(reason)) if reason.contains("not precomputed"))
            );
        }
    }
    assert!(
        matches!(reuse(&real, &case.kernel, &mut []), Err(Error::Argument(reason)) if reason.contains("not precomputed"))
    );
}
