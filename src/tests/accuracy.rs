//! The contract's limits on long sums. `--nocapture` prints the errors that `docs/algorithms.md` lists.

use super::convolution::{NAMED, auto, limit, same};
use super::reference::Case;
use super::*;
use crate::layers::convolution::internals::{all_candidates, methods_used};
use crate::{Activation, Algorithm, Conv2d, Convolution, Padding, Pass, Size};

/// The named algorithms that can run `pass`, and everything that `auto` could pick.
fn methods(layer: &Conv2d, pass: Pass) -> Vec<(String, Convolution)> {
    let named = NAMED.into_iter().filter_map(|algorithm| {
        let convolution = Convolution::new(layer, algorithm, Activation::Identity).ok()?;
        convolution
            .workspace_len(&Context::default(), pass)
            .ok()
            .map(|_| (format!("{algorithm:?}"), convolution))
    });
    let candidates = all_candidates(&auto(layer), &Context::default(), pass).into_iter();
    named.chain(candidates.map(|candidate| (candidate.name, candidate.convolution))).collect()
}

const PASSES: [Pass; 3] = [Pass::Output, Pass::InputGradient, Pass::KernelGradient];

/// The contract allows Winograd more where fewer channels than this are summed.
const FEW_CHANNELS: usize = 16;

fn check(layers: &[Conv2d]) {
    let mut failures = Vec::new();
    for (layer, low) in layers.iter().flat_map(|layer| [(layer, -1.0), (layer, 0.0)]) {
        let case = Case::new(*layer, low);
        for pass in PASSES {
            let summed =
                if pass == Pass::InputGradient { layer.output_channels } else { layer.input_channels };
            let exact = case.exact(pass);
            for (name, convolution) in methods(layer, pass) {
                let got = case.run(&convolution, &Context::default(), pass);
                let (error, limit) = if low < 0.0 {
                    (error_above(0.0, &got, &exact), limit(&name))
                } else {
                    let each =
                        got.iter().zip(&exact).map(|(&got, &exact)| error_above(1e-30, &[got], &[exact]));
                    let strict = name == format!("{:?}", Algorithm::Fourier8x8)
                        && pass == Pass::KernelGradient
                        && layer.input_channels >= 128;
                    (
                        each.fold(0.0, f64::max),
                        if strict {
                            1e-6
                        } else if summed < FEW_CHANNELS {
                            limit(&name).max(1e-5)
                        } else {
                            1e-5
                        },
                    )
                };
                let Conv2d { batch_size, input_channels, output_channels, input_size, kernel_size, .. } =
                    layer;
                let line = format!(
                    "{batch_size}x{input_channels}->{output_channels} {input_size} {kernel_size} ({low}, 1) {pass:?} {name} {error:.1e}"
                );
                println!("{line}");
                failures.extend((error > limit).then_some(line));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn long_sums_keep_the_limits() {
    let layers = [
        same(1, [128, 8], 7, 3),
        same(2, [512, 32], 14, 3),
        same(8, [64, 24], 27, 5),
        same(32, [3, 16], 56, 3),
        Conv2d { stride: Size::square(2), ..same(4, [256, 32], 28, 3) },
    ];
    check(&layers[..if is_emulated() { 1 } else { layers.len() }]);
}

#[test]
#[ignore = "takes minutes"]
fn alexnet_and_vgg_keep_the_limits() {
    let first =
        Conv2d { stride: Size::square(4), input_padding: Padding::uniform(2), ..same(2, [3, 64], 224, 11) };
    let down = Conv2d { stride: Size::square(2), ..same(2, [256, 256], 56, 3) };
    let alexnet = [first, same(2, [64, 192], 27, 5), same(2, [192, 384], 13, 3), same(2, [384, 256], 13, 3)];
    let vgg = [([3, 64], 224), ([64, 128], 112), ([256, 256], 56), ([512, 512], 28), ([512, 512], 14)];
    // Fewer channels keep the reference affordable, and average out less error.
    let batches = [
        same(128, [3, 8], 224, 3),
        same(128, [128, 4], 56, 3),
        same(128, [128, 16], 14, 3),
        same(128, [16, 16], 27, 5),
    ];
    let vgg = vgg.map(|(channels, side)| same(1, channels, side, 3));
    check(&[&alexnet[..], &[down], &vgg, &batches].concat());
}

/// Prints each method's largest error over `seeds` draws, and returns those that pass their limit.
fn sweep(layer: &Conv2d, seeds: u64) -> Vec<String> {
    let context = Context::default();
    let mut largest = std::collections::BTreeMap::<String, f64>::new();
    for case in (0..seeds).map(|seed| Case::seeded(*layer, -1.0, seed)) {
        for pass in PASSES {
            let exact = case.exact(pass);
            for candidate in all_candidates(&auto(layer), &context, pass) {
                let error = error_above(0.0, &case.run(&candidate.convolution, &context, pass), &exact);
                let name = methods_used(&candidate.convolution, &context, pass).replace("-up-front", "");
                let entry = largest.entry(format!("{pass:?} {name}")).or_default();
                *entry = entry.max(error);
            }
        }
    }
    let line = |(name, error): (&String, &f64)| {
        format!("{} stride {} {name} {error:.1e}", layer.kernel_size, layer.stride)
    };
    largest.iter().for_each(|entry| println!("{}", line(entry)));
    largest.iter().filter(|(name, error)| **error > limit(name)).map(line).collect()
}

#[test]
#[ignore = "takes minutes"]
fn every_tap_count_keeps_the_limits_on_every_tile() {
    let seeds = std::env::var("SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let mut layers = vec![Conv2d {
        stride: Size::square(2),
        input_padding: Padding::uniform(0),
        ..same(8, [32, 128], 28, 3)
    }];
    for (width, height) in (1..=8).flat_map(|width| (1..=width).map(move |height| (width, height))) {
        layers.push(Conv2d::new(128, 32, Size::square(20 + width), Size { width, height }));
    }
    layers.extend((3..=15).map(|taps| Conv2d { stride: Size::square(2), ..same(1, [32, 32], 42, taps) }));
    let failures: Vec<String> = layers.iter().flat_map(|layer| sweep(layer, seeds)).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}
