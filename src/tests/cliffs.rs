//! No layer is far slower than its size warrants. The plans' own counts of their work show that without a clock.

use super::any_case::{describe, layer};
use super::definition::Definition;
use super::reference::PASSES;
use super::*;
use crate::kernels::window::within;
use crate::layers::convolution::internals::{estimate, methods_used};
use crate::runtime::Machine;

/// A plan may cost this many times the layer's own multiply-adds at the CPU's peak and its floats at the speed of the
/// cache. Volumes with one or two channels in a group come nearest, because their floats are moved one by one.
const MAX_FACTOR: f64 = 40.0;
/// For layers with a vector of channels or more, and for the kinds that one method or another would make slow.
const MAX_USUAL_FACTOR: f64 = 16.0;

/// Those that meet no padding.
fn multiply_adds(layer: &Definition) -> f64 {
    let along = |side: &definition::Side| {
        let (sliding, under) = match layer.output_side(side) as usize {
            outputs if layer.is_transposed => (side.input, outputs),
            outputs => (outputs, side.input),
        };
        let live = |tap: usize| {
            within((tap * side.dilation) as isize - side.padding[0] as isize, side.stride, under, sliding)
        };
        (0..side.taps).map(|tap| live(tap).len() as f64).sum::<f64>()
    };
    (layer.batch * layer.groups * layer.inputs * layer.outputs) as f64
        * layer.sides.iter().map(along).product::<f64>()
}

fn assert_within(factor: f64, layer: &Definition) {
    let built = describe(layer).build().unwrap();
    for context in contexts() {
        let costs = Machine::new(context.isa).costs();
        let own = costs.multiply_add * multiply_adds(layer) / context.isa.lanes() as f64
            + costs.fetch * layer.lens().iter().sum::<usize>() as f64;
        for pass in PASSES {
            let ratio = estimate(&built, &context, pass)(costs) / own;
            let methods = || methods_used(&built, &context, pass);
            assert!(
                ratio <= factor,
                "{pass:?} by {} on {:?} costs {ratio:.1} times {layer:?}",
                methods(),
                context.isa
            );
        }
    }
}

#[test]
fn kinds_that_are_hard_for_one_method_have_another() {
    let transposed = |layer| Definition { is_transposed: true, ..layer };
    for hard in [
        // A kernel about as large as the image.
        layer([1, 1, 1, 100], &[[60, 4, 1, 1, 0], [300, 300, 1, 1, 0]]),
        layer([1, 1, 25, 25], &[[44, 44, 1, 1, 0], [500, 1, 1, 1, 0]]),
        // One channel, or a large stride.
        layer([1, 1, 1, 80], &[[16_000, 251, 1, 1, 0]]),
        transposed(layer([1, 1, 1026, 1], &[[224, 1024, 256, 1, 0]])),
        // Large depthwise kernels.
        layer([1, 3, 1, 1], &[[320, 65, 1, 1, 0]; 2]),
        layer([1, 1, 1, 1], &[[18_047, 2048, 1, 1, 0]]),
        // Depthwise with a stride or a dilation.
        layer([8, 256, 1, 1], &[[1024, 2, 1, 1, 0]]),
        layer([16, 512, 1, 1], &[[96, 6, 3, 1, 2]]),
        layer([2, 64, 1, 1], &[[56, 5, 2, 2, 4]; 2]),
        // Taps that mostly meet padding.
        layer([1, 1, 960, 256], &[[33, 3, 1, 24, 24]; 2]),
    ] {
        assert_within(MAX_USUAL_FACTOR, &hard);
    }
}

#[test]
fn random_layers_have_no_cliff() {
    use prop::sample::select;
    let channels = || select(vec![1usize, 3, 8, 24, 64, 256, 1024]);
    let counts =
        (select(vec![1usize, 2, 32]), select(vec![1usize, 1, 2, 8, 96, 512]), channels(), channels());
    let sides = (1..=3usize).prop_flat_map(|rank| {
        let input = select([&[50, 1000, 16_000][..], &[4, 14, 65, 256], &[4, 16, 32]][rank - 1]);
        let taps = select([&[1, 2, 3, 7, 31, 128][..], &[1, 2, 3, 5, 11], &[1, 2, 3, 5]][rank - 1]);
        let side = (input, taps, 0..4usize, select(vec![1, 1, 1, 2, 12]), 0..2usize);
        side.prop_map(move |(input, taps, stride, dilation, pads)| {
            let reach = (taps - 1) * dilation;
            vec![[input.max(reach + 1), taps, [1, 1, 2, taps][stride], dilation, pads * reach / 2]; rank]
        })
    });
    for_random(
        1500,
        (counts, sides, any::<[bool; 2]>()),
        |((batch, groups, inputs, outputs), sides, flags)| {
            let [is_transposed, is_last] = flags;
            let [inputs, outputs] = if groups > 8 { [1, outputs.min(2)] } else { [inputs, outputs] };
            let plain = layer([batch, groups, inputs, outputs], &sides);
            let layer = Definition { is_transposed, is_last, has_last_kernel: is_last, ..plain };
            // Smaller layers are mostly overhead, and larger ones have no address in 32 bits.
            let volume = layer
                .sides
                .iter()
                .map(|side| side.input.max(layer.output_side(side) as usize) as f64)
                .product::<f64>();
            if (1e6..1e9).contains(&multiply_adds(&layer))
                && volume * ((batch * groups * inputs.max(outputs)) as f64) < 1e8
            {
                assert_within(if inputs.min(outputs) >= 16 { MAX_USUAL_FACTOR } else { MAX_FACTOR }, &layer);
            }
        },
    );
}
