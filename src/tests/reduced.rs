//! Prepared layers in 16 bits, and what only the graph asks of a layer.

use super::any_case::*;
use super::any_convolution::small_layers;
use super::definition::Definition;
use super::*;
use crate::kernels::epilogue::Epilogue;
use crate::layers::convolution::internals::{Plannable, all_candidates, methods_used};
use crate::layers::convolution::{Gaps, Weights};
use crate::runtime::Bytes;
use crate::simd::{Dst, Src};
use crate::{Conv, Error, Pass};
use std::collections::BTreeSet;
use std::sync::Arc;

const PASS: Pass = Pass::PrecomputedOutput;

fn layers() -> impl Iterator<Item = Definition> {
    let layers = [
        layer([2, 1, 40, 19], &[[9, 3, 1, 1, 1]; 2]),
        layer([2, 2, 33, 20], &[[5, 1, 1, 1, 0]; 2]),
        layer([2, 1, 140, 5], &[[9, 3, 2, 1, 1]; 2]),
        layer([2, 1, 34, 70], &[[40, 7, 1, 2, 3]]),
        Definition { is_transposed: true, ..layer([2, 1, 32, 9], &[[4, 3, 1, 1, 1]; 3]) },
    ];
    layers.into_iter().flat_map(in_both_layouts).take(if is_emulated() { 4 } else { usize::MAX })
}

/// Calls `check` with a way to run each method in 16 bits, and returns their names.
fn for_each_method(
    case: &AnyCase,
    check: impl Fn(&Context, &dyn Fn(&Context) -> Vec<f32>, &str),
) -> Vec<String> {
    let layer =
        describe(&case.layer).function(FUNCTIONS[case.function]).reduced_precision(true).build().unwrap();
    let mut names = Vec::new();
    for context in contexts() {
        for candidate in
            all_candidates(&layer, &context, PASS).into_iter().filter(|each| each.name.ends_with("-pairs"))
        {
            assert_eq!(methods_used(&candidate.convolution, &context, PASS), candidate.name);
            check(&context, &|context| case.run(&candidate.convolution, context, PASS), &candidate.name);
            names.push(candidate.name);
        }
    }
    names
}

#[test]
fn every_method_in_pairs_keeps_the_limit_on_any_threads() {
    let mut names = BTreeSet::new();
    for case in layers().map(|layer| AnyCase::new(layer, 25)) {
        let (exact, scale) = case.exact(PASS);
        names.extend(for_each_method(&case, |context, run, name| {
            let error = error_above(scale, &on_any_threads(context, run), &exact);
            assert!(
                (1e-5..=2e-3).contains(&error),
                "{name} on {:?}: error {error:e} in {:?}",
                context.isa,
                case.layer
            );
        }));
    }
    for method in
        ["matmul-pairs", "winograd4-pairs", "winograd6-pairs", "winograd8-pairs", "winograd-strided5-pairs"]
    {
        assert!(names.contains(method) || is_emulated(), "{method} is not among {names:?}");
    }
}

#[test]
fn in_pairs_images_do_not_disturb_one_another() {
    for (layer, factor) in layers().zip([1e20, 1e-20, 0.0].into_iter().cycle()) {
        let mut case = AnyCase { bias: None, ..AnyCase::new(layer, 0) };
        let (inputs, outputs) = (case.input.len() / 2, case.grad_output.len() / 2);
        case.input[..inputs].iter_mut().for_each(|value| *value *= factor);
        case.input[inputs + inputs / 3] = f32::NAN;
        let (exact, _) = case.exact(PASS);
        for_each_method(&case, |context, run, name| {
            for (got, exact) in run(context).chunks(outputs).zip(exact.chunks(outputs)) {
                assert!(
                    error_above(1e-60, got, exact) <= 2e-3,
                    "{name} on {:?}, with a factor of {factor:e}",
                    context.isa
                );
            }
        });
    }
}

#[test]
fn in_pairs_channels_may_differ_in_scale() {
    for layer in layers() {
        let mut case = AnyCase::new(layer.clone(), 0);
        let (exact, scale) = case.exact(PASS);
        // Powers of two, so that the exact answer stays.
        let factor = |channel: usize| 2f32.powi([20, 0, -20, 10, 0][channel % 5]);
        let pixels: usize = layer.sides.iter().map(|side| side.input).product();
        let taps: usize = layer.sides.iter().map(|side| side.taps).product();
        let input_run = if layer.is_last { 1 } else { pixels };
        let weight_run = match (layer.is_transposed, layer.has_last_kernel) {
            (true, _) => layer.outputs * taps,
            (_, true) => 1,
            _ => taps,
        };
        for (index, value) in case.input.iter_mut().enumerate() {
            *value *= factor(index / input_run % layer.inputs);
        }
        for (index, weight) in case.kernel.iter_mut().enumerate() {
            *weight /= factor(index / weight_run % layer.inputs);
        }
        for_each_method(&case, |context, run, name| {
            let error = error_above(scale, &run(context), &exact);
            assert!(error <= 2e-3, "{name} on {:?}: error {error:e} in {layer:?}", context.isa);
        });
    }
}

#[test]
fn pairs_are_chosen_only_when_asked_for_and_faster() {
    let conv = Conv::new(256, 256, &[14, 14], &[1]).layout(crate::Layout::ChannelsLast);
    for context in contexts() {
        let uses_pairs =
            |conv: Conv, pass| methods_used(&conv.build().unwrap(), &context, pass).contains("pairs");
        let is_faster = crate::layers::matmul::Word::Pair.format().gain(context.isa) > 1.0;
        assert_eq!(uses_pairs(conv.reduced_precision(true), PASS), is_faster, "{:?}", context.isa);
        assert!(!uses_pairs(conv, PASS) && !uses_pairs(conv.reduced_precision(true), Pass::Output));
    }
    assert!(matches!(conv.reduced_precision(true).plain_sums(true).build(), Err(Error::Argument(_))));
}

#[test]
fn every_method_scales_its_channels_and_keeps_out_of_gaps() {
    const UNTOUCHED: f32 = 7.0;
    for layer in small_layers().take(if is_emulated() { 4 } else { usize::MAX }) {
        let case = AnyCase { bias: None, ..AnyCase::new(layer.clone(), 0) };
        let (channels, (sums, size)) =
            ([layer.inputs, layer.outputs].map(|count| count * layer.groups), case.exact(PASS));
        let (gaps, scale) = (
            if layer.is_last { Gaps { input: 3, output: 5 } } else { Gaps::default() },
            uniform(channels[1], 9),
        );
        let spread = |values: &[f32], channels: usize, gap: usize, fill: f32| {
            values.chunks(channels).collect::<Vec<_>>().join(&vec![fill; gap][..])
        };
        let scaled: Vec<f32> = sums
            .iter()
            .enumerate()
            .map(|(index, sum)| *sum as f32 * scale[layer.channel_of(index)])
            .collect();
        let exact: Vec<f64> =
            spread(&scaled, channels[1], gaps.output, UNTOUCHED).into_iter().map(f64::from).collect();
        let (input, built) = (
            spread(&case.input, channels[0], gaps.input, f32::NAN),
            Conv { gaps, ..describe(&layer) }.build().unwrap(),
        );
        for (context, candidate) in contexts().flat_map(|context| {
            all_candidates(&built, &context, PASS).into_iter().map(move |each| (context, each))
        }) {
            let keep = || Bytes::copy_of(bytemuck::cast_slice(&case.kernel)).map(Arc::new);
            let (weights, plan) =
                Weights::new(&context, candidate.convolution.engine(), Src::new(&case.kernel), keep).unwrap();
            let (mut output, epilogue) = (
                vec![UNTOUCHED; exact.len()],
                Epilogue { scale: Some(Src::new(&scale)), ..Epilogue::default() },
            );
            let schedule = plan.schedule(&context, Some(&weights));
            plan.run(
                &schedule,
                [Src::new(&input), weights.raw()],
                epilogue,
                Dst::new(&mut output),
                Dst::new(&mut []),
            )
            .unwrap();
            assert!(
                error_above(size, &output, &exact) <= 3e-5,
                "{} on {:?}: {layer:?}",
                candidate.name,
                context.isa
            );
            // Plain sums keep no second copy, and get it back when asked.
            assert!(weights.raw().len() == 0 || layer.is_transposed || !candidate.name.ends_with("-packed"));
            assert_eq!(
                weights.recover_raw(&context).unwrap()[..],
                *bytemuck::cast_slice::<f32, u8>(&case.kernel)
            );
        }
    }
}
