//! Under `auto`, a transform changes the rounding and never the meaning.

use super::any_case::{AnyCase, in_both_layouts, layer};
use super::definition::Definition;
use super::*;
use crate::layers::convolution::internals::{all_candidates, methods_used};
use crate::{Activation, Algorithm, Conv2d, Convolution, Kernel, Padding, Pass, Size};

const OUTPUTS: [Pass; 2] = [Pass::Output, Pass::PrecomputedOutput];

fn without_epilogue(layer: Definition) -> AnyCase {
    AnyCase { bias: None, ..AnyCase::new(layer, 0) }
}

/// Between them, they are offered every basis and every way to cut a kernel.
fn tiled_layers() -> impl Iterator<Item = Definition> {
    let transposed = |layer| Definition { is_transposed: true, ..layer };
    let layers = [
        layer([2, 1, 9, 7], &[[17, 3, 1, 1, 1], [38, 3, 1, 1, 1]]),
        layer([1, 2, 3, 5], &[[20, 3, 2, 1, 0], [34, 3, 2, 1, 1]]),
        layer([1, 1, 4, 3], &[[21, 5, 1, 1, 6], [23, 5, 1, 1, 2]]),
        layer([1, 1, 3, 4], &[[30, 7, 2, 1, 3], [26, 7, 3, 1, 0]]),
        layer([1, 1, 5, 4], &[[19, 3, 1, 2, 2], [70, 3, 1, 11, 11]]),
        layer([2, 1, 18, 4], &[[150, 11, 1, 1, 5]]),
        layer([1, 1, 3, 4], &[[4, 3, 1, 1, 1], [9, 3, 1, 1, 1], [15, 3, 1, 1, 1]]),
        transposed(layer([1, 1, 6, 5], &[[9, 4, 2, 1, 1], [16, 5, 2, 1, 1]])),
    ];
    layers.into_iter().flat_map(in_both_layouts).take(if is_emulated() { 2 } else { usize::MAX })
}

/// Calls `check` with what each transform gives, and with its name.
fn for_each_transform(case: &AnyCase, pass: Pass, mut check: impl FnMut(&[f32], &str)) {
    let mut count = 0;
    for context in contexts() {
        for candidate in all_candidates(&case.build(pass), &context, pass) {
            if candidate.name.starts_with("winograd") || candidate.name.starts_with("fourier") {
                let name = format!("{pass:?} by {} on {:?} in {:?}", candidate.name, context.isa, case.layer);
                check(&case.run(&candidate.convolution, &context, pass), &name);
                count += 1;
            }
        }
    }
    assert!(count > 0, "no transform runs {pass:?} of {:?}", case.layer);
}

/// Changes each value of a tensor with this many channels, given how far along its pixel lies, from 0 to 1, in
/// reading order and in its row.
fn paint(values: &mut [f32], layer: &Definition, sides: &[usize], brush: impl Fn([f32; 2], f32) -> f32) {
    let (pixels, width) = (sides.iter().product::<usize>(), sides[sides.len() - 1]);
    let channels = values.len() / layer.batch / pixels;
    for (index, value) in values.iter_mut().enumerate() {
        let pixel = if layer.is_last { index / channels } else { index } % pixels;
        *value = brush([pixel as f32 / pixels as f32, (pixel % width) as f32 / width as f32], *value);
    }
}

fn paint_input(case: &mut AnyCase, brush: impl Fn([f32; 2], f32) -> f32) {
    let sides: Vec<_> = case.layer.sides.iter().map(|side| side.input).collect();
    paint(&mut case.input, &case.layer, &sides, brush);
}

fn paint_gradient(case: &mut AnyCase, brush: impl Fn([f32; 2], f32) -> f32) {
    let sides: Vec<_> = case.layer.sides.iter().map(|side| case.layer.output_side(side) as usize).collect();
    paint(&mut case.grad_output, &case.layer, &sides, brush);
}

/// Checks the contract's bound: 2e-3 of the largest input in an output's own window, times its filter's norm.
fn assert_local_errors(case: &AnyCase, pass: Pass) {
    let (exact, _) = case.exact(pass);
    let data = if pass == Pass::InputGradient { &case.grad_output } else { &case.input };
    let sums = |data: &[f32], kernel: &[f32]| match pass {
        Pass::InputGradient => case.layer.sums([None, Some(kernel), Some(data)]),
        _ => case.layer.sums([Some(data), Some(kernel), None]),
    };
    let squares: Vec<f32> = case.kernel.iter().map(|weight| weight * weight).collect();
    let squared_norms = sums(&vec![1.0; data.len()], &squares);
    // A window's peak is at least each of these levels that it holds an input at or above.
    let mut peaks = vec![0.0; exact.len()];
    for level in [5e-31, 5e-3, 2.5e-2, 0.5, 5e8, 5e29] {
        let reaching: Vec<f32> = data.iter().map(|value| f32::from(value.abs() >= level)).collect();
        let counts = sums(&reaching, &vec![1.0; case.kernel.len()]);
        peaks
            .iter_mut()
            .zip(counts)
            .filter(|(_, count)| *count > 0.0)
            .for_each(|(peak, _)| *peak = f64::from(level));
    }
    for_each_transform(case, pass, |got, name| {
        for (index, (&got, &exact)) in got.iter().zip(&exact).enumerate() {
            let limit = 2e-3 * peaks[index] * squared_norms[index].sqrt();
            let is_right =
                if exact.is_finite() { (f64::from(got) - exact).abs() <= limit } else { !got.is_finite() };
            assert!(is_right, "element {index} is {got} and not {exact}: {name}");
        }
    });
}

/// Scales a value so that its magnitude is between a half of `level` and all of it.
fn near(level: f32, value: f32) -> f32 {
    level * (0.5 + 0.5 * value.abs()).copysign(value)
}

#[test]
fn nothing_outside_a_window_reaches_its_output() {
    let levels = [[0.0, 1.0], [1.0, -1e9], [5e-2, 1.0], [1e-30, 1.0], [1.0, 1e30], [1.0, f32::NAN]];
    for (layer, [low, high]) in tiled_layers().flat_map(|layer| levels.map(|pair| (layer.clone(), pair))) {
        let mut case = without_epilogue(layer);
        let brush = |[along, across]: [f32; 2], value| {
            near(if across > 0.52 && along > 0.2 { high } else { low }, value)
        };
        paint_input(&mut case, brush);
        paint_gradient(&mut case, brush);
        OUTPUTS.into_iter().for_each(|pass| assert_local_errors(&case, pass));
        if case.layer.inputs > 2 {
            assert_local_errors(&case, Pass::InputGradient);
        }
    }
}

#[test]
fn one_wild_input_hides_no_huge_one_beside_it() {
    for layer in tiled_layers() {
        let mut case = without_epilogue(layer);
        paint_input(&mut case, |_, value| near(1.0, value));
        // The same pixel of two channels.
        let middle = case.input.len() / case.layer.batch / case.layer.groups / case.layer.inputs / 2;
        let [first, next] = if case.layer.is_last {
            [middle * case.layer.groups * case.layer.inputs, 1]
        } else {
            [middle, 2 * middle]
        };
        (case.input[first], case.input[first + next]) = (f32::INFINITY, 1e9);
        assert_local_errors(&case, Pass::Output);
    }
}

/// Rounding is largest where all terms have one sign, and the contrast is just too low for the guard.
#[test]
fn a_mild_step_in_many_positive_channels_keeps_the_bound() {
    for (channels, contrast) in
        [(64, 31.0), (512, 11.0), (1024, 7.9)].into_iter().take(if is_emulated() { 1 } else { 3 })
    {
        let mut case = without_epilogue(layer([1, 1, channels, 4], &[[12, 3, 1, 1, 1], [24, 3, 1, 1, 1]]));
        case.kernel = uniform_from(0.0, case.kernel.len(), 7);
        paint_input(&mut case, |[_, across], _| if across > 0.45 { 0.5 * contrast } else { 0.5 });
        assert_local_errors(&case, Pass::Output);
    }
}

#[test]
fn mended_outputs_get_the_whole_epilogue_on_any_threads() {
    for layer in tiled_layers().take(4).chain([layer([1, 1, 20, 130], &[[6, 3, 1, 1, 1]; 2])]) {
        // A bias, a residual and SiLU.
        let mut case = AnyCase::new(layer, 25);
        paint_input(&mut case, |[along, across], value| {
            value * [0.0, 1e-3, 1.0][usize::from(along > 0.5) + usize::from(across > 0.7)]
        });
        case.input[3] = f32::NAN;
        let context = contexts().next().unwrap();
        case.check_with(&OUTPUTS, |layer, each, pass| {
            let is_widest = each.isa.lanes() == context.isa.lanes() && !is_emulated();
            let run = |context: &Context| case.run(layer, context, pass);
            if is_widest { on_any_threads(each, run) } else { run(each) }
        });
    }
}

#[test]
fn hand_made_kernels_give_exact_results() {
    for layer in tiled_layers() {
        let mut case = without_epilogue(layer);
        for values in [&mut case.input, &mut case.grad_output] {
            values.iter_mut().for_each(|value| *value = (*value * 20.0).round());
        }
        case.kernel.iter_mut().for_each(|weight| *weight = (*weight * 8.0).round() / 256.0);
        for pass in [Pass::Output, Pass::PrecomputedOutput, Pass::InputGradient] {
            let (exact, _) = case.exact(pass);
            for_each_transform(&case, pass, |got, name| assert_eq!(error(got, &exact), 0.0, "{name}"));
        }
    }
}

#[test]
fn a_masked_tap_passes_nothing_on() {
    for layer in in_both_layouts(layer([1, 1, 6, 5], &[[16, 7, 1, 1, 3]; 2])) {
        let mut case = without_epilogue(layer);
        let kernel = Definition { batch: case.layer.outputs, ..case.layer.clone() };
        paint(
            &mut case.kernel,
            &kernel,
            &[7, 7],
            |[along, _], weight| if along > 0.49 { 0.0 } else { weight },
        );
        paint_gradient(&mut case, |[along, _], value| if along == 136.0 / 256.0 { value } else { 0.0 });
        let (exact, _) = case.exact(Pass::InputGradient);
        for_each_transform(&case, Pass::InputGradient, |got, name| {
            assert!(got.iter().zip(&exact).all(|(&got, &exact)| (got == 0.0) == (exact == 0.0)), "{name}");
        });
    }
}

#[test]
fn masked_inputs_do_not_swamp_a_kernel_gradient() {
    for (layer, huge) in tiled_layers().flat_map(|layer| [30.0, 1e3, 1e9].map(|huge| (layer.clone(), huge))) {
        let mut case = without_epilogue(layer);
        paint_gradient(&mut case, |[_, across], value| if across > 0.4 { 0.0 } else { value });
        let magnitudes: Vec<f32> = case.grad_output.iter().map(|value| value.abs()).collect();
        let met = case.layer.sums([None, Some(&vec![1.0; case.kernel.len()]), Some(&magnitudes)]);
        case.input.iter_mut().zip(met).filter(|(_, met)| *met == 0.0).for_each(|(value, _)| *value = huge);
        let (exact, _) = case.exact(Pass::KernelGradient);
        for_each_transform(&case, Pass::KernelGradient, |got, name| {
            assert!(error(got, &exact) <= 1e-3, "{name}")
        });
    }
}

#[test]
fn an_input_past_the_last_window_does_not_swamp_a_kernel_gradient() {
    let mut case = without_epilogue(layer([2, 1, 5, 4], &[[18, 5, 2, 1, 0]; 2]));
    paint_input(&mut case, |[_, across], value| if across > 0.9 { 1e9 } else { value });
    let (exact, _) = case.exact(Pass::KernelGradient);
    for_each_transform(&case, Pass::KernelGradient, |got, name| {
        assert!(error(got, &exact) <= 1e-3, "{name}")
    });
}

/// The guard must leave ordinary data to the transform, whose bits a named algorithm shows.
#[test]
fn ordinary_data_keeps_the_transforms_own_bits() {
    let shape = Conv2d::new(32, 32, Size::square(24), Size::square(3));
    let shape = Conv2d { batch_size: 2, input_padding: Padding::uniform(1), ..shape };
    let mut case = super::reference::Case::new(shape, -1.0);
    for values in [&mut case.input, &mut case.grad_output] {
        values.iter_mut().for_each(|value| *value = value.max(0.0));
    }
    // As after max pooling, some pixels have no gradient at all.
    case.grad_output.iter_mut().step_by(24 * 24).for_each(|value| *value = 0.0);
    let (context, build) =
        (Context::default(), |algorithm| Convolution::new(&shape, algorithm, Activation::Identity).unwrap());
    for pass in [Pass::Output, Pass::InputGradient, Pass::KernelGradient] {
        let named = build(Algorithm::Winograd8x8);
        let candidates = all_candidates(&build(Algorithm::Auto), &context, pass);
        let guarded =
            candidates.iter().find(|each| each.name == methods_used(&named, &context, pass)).unwrap();
        assert!(
            same_bits(&case.run(&guarded.convolution, &context, pass), &case.run(&named, &context, pass)),
            "{pass:?}"
        );
    }
}

#[test]
fn a_precomputed_kernel_is_guarded_too() {
    let shape = Conv2d::new(16, 16, Size::square(40), Size::square(3));
    let convolution = Convolution::new(&shape, Algorithm::Auto, Activation::Identity).unwrap();
    let context = Context::default();
    assert!(methods_used(&convolution, &context, Pass::PrecomputedOutput).ends_with("precomputed"));
    let mut case = without_epilogue(layer([1, 1, 16, 16], &[[40, 3, 1, 1, 0]; 2]));
    paint_input(&mut case, |[_, across], value| if across > 0.52 { f32::NAN } else { (value * 9.0).round() });
    for (kernel, limit) in [(case.kernel.clone(), 3e-5), (vec![1.0; case.kernel.len()], 0.0)] {
        case.kernel = kernel;
        let len = convolution.precomputed_len(&context).unwrap();
        let kernel = filled(len, |to| convolution.precompute(&context, &case.kernel, to));
        let got = filled(case.grad_output.len(), |output| {
            convolution.output(&context, &case.input, Kernel::Precomputed(&kernel), None, output, None)
        });
        assert!(error(&got, &case.exact(Pass::Output).0) <= limit);
    }
}
