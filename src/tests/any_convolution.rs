//! Signals, images and volumes, ordinary and transposed, in each layout, fused and prepared.

use super::any_case::*;
use super::definition::Definition;
use super::reference::PASSES;
use super::*;
use crate::layers::convolution::internals::{all_candidates, methods_used};
use crate::{Conv, Error, Function, Pass, PreparedConv};
use std::collections::BTreeSet;

const VARIANTS: usize = 28;

#[test]
fn every_method_matches_the_reference_on_any_layer() {
    for_random(120, (any_layers(1..=2, 7, 150), 0..VARIANTS), |(layer, variant)| {
        drop(AnyCase::new(layer, variant).check())
    });
}

#[test]
fn every_method_matches_the_reference_with_many_channels() {
    for_random(24, (any_layers(1..=1, 70, 30), 0..VARIANTS), |(layer, variant)| {
        drop(AnyCase::new(layer, variant).check())
    });
}

#[test]
fn every_method_matches_the_reference_with_many_groups() {
    let layers = prop_oneof![any_layers(3..=70, 2, 64), any_layers(30..=80, 1, 120)];
    for_random(72, (layers, 0..VARIANTS), |(layer, variant)| drop(AnyCase::new(layer, variant).check()));
}

#[test]
fn every_method_matches_the_reference_with_groups_as_wide_as_part_of_a_vector() {
    let layers = [
        layer([1, 4, 4, 4], &[[40, 3, 1, 1, 1], [29, 3, 1, 1, 2]]),
        layer([2, 3, 8, 8], &[[6, 3, 1, 1, 0], [13, 3, 1, 1, 0]]),
        layer([1, 2, 16, 16], &[[21, 3, 1, 1, 4]]),
    ];
    for (layer, variant) in layers.into_iter().flat_map(in_both_layouts).zip([9, 25, 2].iter().cycle()) {
        AnyCase::new(layer, *variant).check();
    }
}

#[test]
fn a_first_layer_makes_pixels_of_planes() {
    for_random(24, (any_layers(1..=1, 4, 400), 1..40usize, 0..VARIANTS), |(layer, outputs, variant)| {
        let mut layer = Definition { outputs, is_last: true, is_transposed: false, ..layer };
        for side in &mut layer.sides {
            side.output_padding = 0;
            side.input = side.input.max((side.taps - 1) * side.dilation + 1);
        }
        let case = AnyCase { changes_layout: true, ..AnyCase::new(layer, variant) };
        case.check_with(&PASSES[..2], |layer, context, pass| case.run(layer, context, pass));
    });
}

/// They have whole vectors of channels, and tiles that meet no padding.
#[test]
fn tiles_read_pixels_where_they_lie() {
    let layers = [
        layer([1, 1, 16, 3], &[[21, 3, 1, 1, 1], [60, 3, 1, 1, 1]]),
        layer([1, 1, 16, 3], &[[35, 3, 2, 1, 1], [18, 3, 2, 1, 4]]),
        layer([1, 2, 16, 3], &[[34, 3, 1, 2, 2], [9, 3, 1, 3, 3]]),
        layer([1, 1, 32, 3], &[[1300, 7, 1, 1, 3]]),
        layer([1, 1, 16, 3], &[[2, 3, 1, 1, 1], [16, 3, 1, 1, 0], [7, 3, 1, 1, 1]]),
    ];
    for (variant, layer) in layers.into_iter().enumerate().take(if is_emulated() { 1 } else { usize::MAX }) {
        let case = AnyCase::new(Definition { is_last: true, ..layer }, 2 + variant);
        case.check_with(&PASSES[..1], |layer, context, pass| case.run(layer, context, pass));
    }
}

/// Between them, they are offered every method.
pub fn small_layers() -> impl Iterator<Item = Definition> {
    let transposed = |layer| Definition { is_transposed: true, ..layer };
    let layers = [
        layer([2, 1, 5, 18], &[[3, 3, 1, 1, 1], [7, 3, 1, 1, 1], [6, 3, 1, 1, 1]]),
        layer([2, 19, 1, 1], &[[9, 3, 1, 1, 1], [16, 3, 1, 1, 1]]),
        layer([2, 17, 1, 1], &[[9, 5, 2, 1, 2], [18, 5, 2, 1, 2]]),
        transposed(layer([2, 17, 1, 1], &[[5, 3, 2, 1, 1]; 2])),
        transposed(layer([2, 1, 9, 6], &[[5, 4, 2, 1, 1]; 2])),
        layer([2, 1, 18, 2], &[[6, 3, 1, 4, 4]; 2]),
        layer([2, 1, 4, 5], &[[70, 11, 1, 1, 5]]),
        layer([2, 1, 2, 3], &[[6, 5, 1, 1, 2]; 2]),
        layer([2, 1, 3, 4], &[[9, 3, 2, 1, 1]; 2]),
        layer([2, 1, 20, 19], &[[7, 1, 1, 1, 0]; 2]),
        layer([2, 70, 1, 1], &[[4, 2, 1, 2, 1], [11, 4, 2, 1, 2]]),
        layer([2, 1, 3, 5], &[[4, 4, 1, 1, 0], [9, 2, 1, 1, 0]]),
        layer([2, 2, 3, 14], &[[70, 1, 1, 1, 0]]),
        layer([1, 21, 1, 2], &[[5, 3, 1, 1, 1]]),
        layer([2, 5, 4, 4], &[[5, 2, 1, 2, 3], [7, 3, 1, 1, 1]]),
    ];
    layers.into_iter().flat_map(in_both_layouts)
}

#[test]
fn every_method_fuses_every_kind_of_epilogue() {
    // A clamp alone, a clamp after a residual, and SiLU after a residual.
    let mut names = BTreeSet::new();
    for (layer, variant) in
        small_layers().flat_map(|layer| [2, 9, 25].map(|variant| (layer.clone(), variant)))
    {
        let case = AnyCase::new(layer, variant);
        let passes = if variant == 2 { &PASSES[..] } else { &PASSES[..usize::from(!is_emulated()) * 2] };
        names.extend(case.check_with(passes, |layer, context, pass| case.run(layer, context, pass)));
    }
    for method in [
        "gemm",
        "indirect",
        "stencil",
        "dots",
        "scatter",
        "scatter-planes",
        "listed",
        "listed-by-tap",
        "listed-packed",
        "listed-groups",
        "listed-inputs",
        "depthwise",
        "depthwise-across",
        "depthwise-last",
        "depthwise-last-packed",
        "depthwise-lines",
        "depthwise-lines-packed",
        "depthwise-turned",
        "thin-groups",
        "unfolded",
        "plane-dots",
        "winograd8",
        "winograd6-precomputed",
        "fourier8",
        "winograd-strided5",
        "matmul",
        "matmul-packed",
    ] {
        assert!(names.contains(method), "{method} is not among {names:?}");
    }
}

/// Each has more of something than one block or one list holds.
#[test]
fn layers_that_cross_every_block_match_the_reference() {
    let layers = [
        layer([1, 1, 70, 3], &[[40, 9, 1, 1, 2]]),
        layer([1, 1, 600, 5], &[[3, 1, 1, 1, 0]; 2]),
        layer([1, 1, 3, 600], &[[4, 2, 1, 1, 0]; 2]),
        layer([1, 1, 1, 2], &[[5300, 1100, 1, 1, 0]]),
        layer([1, 2, 1, 1], &[[50, 35, 1, 1, 3]; 2]),
        layer([1, 1, 2, 3], &[[75_000, 3, 1, 1, 1]]),
        layer([3, 5, 1, 1], &[[30, 5, 2, 2, 4]; 2]),
        layer([1, 1, 2, 2], &[[20, 5, 5, 1, 0]; 3]),
        layer([1, 1, 2, 2], &[[2, 3, 1, 12, 12], [40, 3, 1, 12, 12]]),
        layer([1, 1, 200, 2], &[[70, 1, 1, 1, 0]]),
        layer([2, 1, 2, 3], &[[20_000, 1, 1, 1, 0]]),
    ];
    for (variant, layer) in layers.into_iter().flat_map(in_both_layouts).enumerate().take(if is_emulated() {
        2
    } else {
        usize::MAX
    }) {
        AnyCase::new(layer, variant).check();
    }
}

/// Few outputs stream their planes, a 1×1 kernel gradient copies nothing, and windows are copied only at the rim.
#[test]
fn layers_that_are_read_in_place_match_the_reference() {
    let layers = [
        layer([2, 2, 40, 3], &[[259, 1, 1, 1, 0]]),
        layer([1, 1, 19, 1], &[[4500, 1, 1, 1, 0]]),
        layer([2, 2, 7, 16], &[[19, 1, 1, 1, 0]; 2]),
        layer([1, 1, 64, 5], &[[49, 3, 3, 1, 1], [61, 3, 3, 1, 2]]),
        layer([1, 2, 70, 3], &[[40, 3, 2, 2, 2], [45, 4, 2, 1, 1]]),
    ];
    let count = if is_emulated() { 2 } else { usize::MAX };
    for (layer, variant) in
        layers.into_iter().flat_map(in_both_layouts).take(count).zip([9, 25, 2].iter().cycle())
    {
        AnyCase::new(layer, *variant).check();
    }
}

#[test]
fn any_layer_gives_the_same_bits_on_any_threads() {
    let check = |layer, variant| {
        let case = AnyCase::new(layer, variant);
        for (pass, context) in PASSES.into_iter().zip(std::iter::repeat(Context::default())) {
            for candidate in all_candidates(&case.build(pass), &context, pass) {
                on_any_threads(&context, |context| case.run(&candidate.convolution, context, pass));
            }
        }
    };
    for_random(24, (any_layers(1..=4, 20, 200), 0..VARIANTS), |(layer, variant)| check(layer, variant));
    let [_, large_enough_for_every_method] =
        in_both_layouts(layer([5, 3, 4, 3], &[[4, 3, 1, 1, 1], [18, 3, 1, 1, 1], [18, 3, 1, 1, 1]]));
    proving_splits(|| check(large_enough_for_every_method, 25));
}

#[test]
fn any_gradient_is_adjoint_to_the_output() {
    for_random(100, any_layers(1..=3, 9, 150), |layer| {
        let case = AnyCase { bias: None, ..AnyCase::new(layer, 0) };
        let (layer, context) = (case.build(Pass::Output), Context::default());
        let output = case.run(&layer, &context, Pass::Output);
        assert_adjoint(
            &output,
            &case.grad_output,
            &case.input,
            &case.run(&layer, &context, Pass::InputGradient),
        );
        let mut grad_bias = vec![f32::NAN; layer.lens().bias];
        let grad_kernel = filled(case.kernel.len(), |result| {
            layer.kernel_gradient(&context, &case.input, &case.grad_output, result, Some(&mut grad_bias))
        });
        assert_adjoint(&output, &case.grad_output, &case.kernel, &grad_kernel);
        let mut exact = vec![0.0; grad_bias.len()];
        case.grad_output
            .iter()
            .enumerate()
            .for_each(|(index, &grad)| exact[case.layer.channel_of(index)] += f64::from(grad));
        assert!(error_above(1.0, &grad_bias, &exact) <= 3e-6);
    });
}

#[test]
fn a_nan_stays_in_its_windows_with_a_prepared_kernel_too() {
    for layer in small_layers().take(if is_emulated() { 2 } else { usize::MAX }) {
        let mut case = AnyCase::new(layer, 0);
        let middle = case.input.len() / 3;
        case.input[middle] = f32::NAN;
        case.check_with(&PASSES[..2], |layer, context, pass| case.run(layer, context, pass));
    }
}

#[test]
fn a_prepared_layer_serves_any_batch_and_size() {
    fn is_shareable(_: &(impl Send + Sync)) {}
    for_random(
        60,
        (any_layers(1..=3, 9, 100), 0..VARIANTS, [1..40usize, 1..9, 1..5]),
        |(layer, variant, sizes)| {
            let made_for = AnyCase::new(layer.clone(), variant);
            let mut other = Definition { batch: layer.batch % 3 + 1, ..layer };
            for axis in 0..other.sides.len() {
                other.sides[axis].input = sizes[axis];
                while other.output_side(&other.sides[axis]) < 1 {
                    other.sides[axis].input += 1;
                }
            }
            let size: Vec<usize> = other.sides.iter().map(|side| side.input).collect();
            let case = AnyCase::new(other, variant);
            let ((exact, scale), context) = (case.exact(Pass::Output), Context::default());
            for candidate in all_candidates(&made_for.build(Pass::Output), &context, Pass::PrecomputedOutput)
            {
                let prepared: PreparedConv =
                    candidate.convolution.prepare(&context, &case.kernel, case.bias.as_deref()).unwrap();
                is_shareable(&prepared);
                let got = filled(exact.len(), |output| {
                    prepared.output_for(
                        &context,
                        (case.layer.batch, &size),
                        &case.input,
                        case.residual.as_deref(),
                        output,
                    )
                });
                assert!(error_above(scale, &got, &exact) <= 3e-5, "{}", candidate.name);
            }
        },
    );
}

#[test]
fn plain_sums_use_no_transform() {
    for layer in in_both_layouts(layer([1, 1, 32, 32], &[[28, 3, 1, 1, 1]; 2])) {
        for (pass, is_plain) in PASSES.into_iter().flat_map(|pass| [(pass, false), (pass, true)]) {
            let used = methods_used(
                &describe(&layer).plain_sums(is_plain).build().unwrap(),
                &Context::default(),
                pass,
            );
            assert_eq!(
                used.contains("winograd") || used.contains("fourier"),
                !is_plain,
                "{pass:?} by {used}"
            );
        }
    }
}

#[test]
fn a_wrong_length_names_its_tensor() {
    let (layer, context) = (Conv::new(1, 2, &[4], &[3]).build().unwrap(), Context::default());
    assert_eq!(layer.output_size(), [2]);
    let named =
        |result: Result<(), Error>| result.unwrap_err().to_string().split('`').nth(1).unwrap().to_owned();
    let (input, kernel, wrong) = (&[0.0; 4][..], &[0.0; 6][..], &[0.0; 5][..]);
    assert_eq!(named(layer.output(&context, wrong, kernel, None, None, &mut [0.0; 4])), "input");
    assert_eq!(named(layer.output(&context, input, wrong, None, None, &mut [0.0; 4])), "kernel");
    assert_eq!(named(layer.output(&context, input, kernel, Some(wrong), None, &mut [0.0; 4])), "bias");
    assert_eq!(named(layer.output(&context, input, kernel, None, Some(wrong), &mut [0.0; 4])), "residual");
    assert_eq!(named(layer.output(&context, input, kernel, None, None, &mut [0.0; 5])), "output");
    assert_eq!(named(layer.input_gradient(&context, wrong, kernel, &mut [0.0; 4])), "grad_output");
    assert_eq!(named(layer.input_gradient(&context, input, kernel, &mut [0.0; 5])), "grad_input");
    assert_eq!(named(layer.kernel_gradient(&context, input, input, &mut [0.0; 5], None)), "grad_kernel");
    assert_eq!(
        named(layer.kernel_gradient(&context, input, input, &mut [0.0; 6], Some(&mut [0.0]))),
        "grad_bias"
    );
    let fused = Conv::new(1, 2, &[4], &[3]).function(Function::Silu).build().unwrap();
    assert_eq!(
        fused.input_gradient(&context, input, kernel, &mut [0.0; 4]),
        Err(Error::UnsupportedActivation)
    );
    for odd in
        [Conv::new(1, 1, &[4, 4, 4], &[3, 3]), Conv::new(1, 1, &[4; 4], &[1]), Conv::new(1, 1, &[], &[])]
    {
        assert!(matches!(odd.build(), Err(Error::Argument(_))));
    }
}
