//! Any layer with values for its operands, and seeded random ones.

use super::convolution::limit;
use super::definition::{Definition, Side, function};
use super::reference::PASSES;
use super::*;
use crate::layers::convolution::internals::{all_candidates, methods_used};
use crate::{Conv, ConvLayer, Function, Layout, Pass};
use std::ops::RangeInclusive;

pub const PARAMETERS: [f32; 2] = [-0.25, 0.5];
/// In the order of their numbers.
pub const FUNCTIONS: [Function; 7] = [
    Function::Identity,
    Function::Relu(PARAMETERS[0]),
    Function::Clamp(PARAMETERS[0], PARAMETERS[1]),
    Function::Sigmoid,
    Function::Silu,
    Function::Hardswish,
    Function::Gelu,
];

/// `[batch, groups, inputs, outputs]`, and for each axis `[input, taps, stride, dilation, padding]`.
pub fn layer([batch, groups, inputs, outputs]: [usize; 4], sides: &[[usize; 5]]) -> Definition {
    let side = |&[input, taps, stride, dilation, padding]: &[usize; 5]| Side {
        input,
        taps,
        stride,
        dilation,
        padding: [padding; 2],
        output_padding: 0,
    };
    Definition {
        batch,
        groups,
        inputs,
        outputs,
        sides: sides.iter().map(side).collect(),
        is_transposed: false,
        is_last: false,
        has_last_kernel: false,
    }
}

/// The layer planar and channels-last.
pub fn in_both_layouts(layer: Definition) -> [Definition; 2] {
    [layer.clone(), Definition { is_last: true, has_last_kernel: true, ..layer }]
}

pub fn describe(layer: &Definition) -> Conv {
    let each = |value: fn(&Side) -> usize| layer.sides.iter().map(value).collect::<Vec<_>>();
    let layout = |is_last| if is_last { Layout::ChannelsLast } else { Layout::ChannelsFirst };
    let conv = Conv::new(
        layer.groups * layer.inputs,
        layer.groups * layer.outputs,
        &each(|side| side.input),
        &each(|side| side.taps),
    )
    .batch_size(layer.batch)
    .groups(layer.groups)
    .stride(&each(|side| side.stride))
    .dilation(&each(|side| side.dilation))
    .padding(&each(|side| side.padding[0]))
    .padding_after(&each(|side| side.padding[1]))
    .layout(layout(layer.is_last))
    .kernel_layout(layout(layer.has_last_kernel));
    if layer.is_transposed { conv.transposed(&each(|side| side.output_padding)) } else { conv }
}

/// Of every rank and kind, with up to about `pixels` inputs in each channel.
pub fn any_layers(
    groups: RangeInclusive<usize>,
    channels: usize,
    pixels: usize,
) -> impl Strategy<Value = Definition> {
    let step = || prop_oneof![3 => Just(1usize), 1 => Just(2), 1 => 1..=5usize];
    let sides = (1..=3u32).prop_flat_map(move |rank| {
        let longest = (pixels as f64).powf(1.0 / f64::from(rank)) as usize;
        let taps = prop_oneof![Just(1), Just(3), 1..=[18usize, 7, 4][rank as usize - 1]];
        let padding = prop_oneof![Just([0; 2]), Just([1; 2]), [0..6usize, 0..6]];
        let side = (1..=longest, taps, step(), step(), padding, 0..3usize).prop_map(
            |(input, taps, stride, dilation, padding, output_padding)| Side {
                input,
                taps,
                stride,
                dilation,
                padding,
                output_padding,
            },
        );
        prop::collection::vec(side, rank as usize)
    });
    let counts = (1..=3usize, groups, 1..=channels, 1..=channels);
    (counts, sides, any::<[bool; 3]>()).prop_map(|((batch, groups, inputs, outputs), sides, flags)| {
        let [is_transposed, is_last, has_last_kernel] = flags;
        let mut layer =
            Definition { batch, groups, inputs, outputs, sides, is_transposed, is_last, has_last_kernel };
        for axis in 0..layer.sides.len() {
            layer.sides[axis].output_padding *= usize::from(is_transposed);
            while layer.output_side(&layer.sides[axis]) < 1 {
                layer.sides[axis].input += 1;
            }
        }
        layer
    })
}

pub struct AnyCase {
    pub layer: Definition,
    pub input: Vec<f32>,
    pub kernel: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub residual: Option<Vec<f32>>,
    pub grad_output: Vec<f32>,
    pub function: usize,
    /// A channels-last layer is handed its input as planes.
    pub changes_layout: bool,
}

impl AnyCase {
    /// `variant` picks the function, and whether there is a bias and a residual.
    pub fn new(layer: Definition, variant: usize) -> Self {
        let [input, kernel, output] = layer.lens();
        Self {
            input: uniform(input, 1),
            kernel: uniform(kernel, 2),
            bias: (variant % 4 < 3).then(|| uniform(layer.groups * layer.outputs, 3)),
            residual: (variant % 2 == 1).then(|| uniform(output, 5)),
            grad_output: uniform(output, 4),
            function: variant % FUNCTIONS.len(),
            changes_layout: false,
            layer,
        }
    }

    fn input_as_planes(&self) -> Vec<f32> {
        let channels = self.layer.groups * self.layer.inputs;
        let images = self.input.chunks(self.input.len() / self.layer.batch);
        let planes =
            images.flat_map(|image| (0..channels).map(|channel| image[channel..].iter().step_by(channels)));
        planes.flatten().copied().collect()
    }

    pub fn build(&self, pass: Pass) -> ConvLayer {
        let is_output = matches!(pass, Pass::Output | Pass::PrecomputedOutput);
        let conv = Conv { changes_layout: self.changes_layout, ..describe(&self.layer) };
        conv.function(FUNCTIONS[if is_output { self.function } else { 0 }]).build().unwrap()
    }

    /// The result, and the magnitude that its error is relative to: that of the sums, whatever the function.
    pub fn exact(&self, pass: Pass) -> (Vec<f64>, f64) {
        let [input, kernel, grad_output] =
            [&self.input, &self.kernel, &self.grad_output].map(|values| Some(&values[..]));
        let mut sums = self.layer.sums(match pass {
            Pass::InputGradient => [None, kernel, grad_output],
            Pass::KernelGradient => [input, None, grad_output],
            _ => [input, kernel, None],
        });
        let scale = sums.iter().filter(|sum| sum.is_finite()).fold(1.0, |scale, sum| sum.abs().max(scale));
        if matches!(pass, Pass::Output | Pass::PrecomputedOutput) {
            let term = |values: &Option<Vec<f32>>, index: usize| {
                values.as_ref().map_or(0.0, |values| f64::from(values[index]))
            };
            for (index, sum) in sums.iter_mut().enumerate() {
                let total =
                    *sum + term(&self.bias, self.layer.channel_of(index)) + term(&self.residual, index);
                *sum = function(self.function, PARAMETERS, total);
            }
        }
        (sums, scale)
    }

    pub fn run(&self, layer: &ConvLayer, context: &Context, pass: Pass) -> Vec<f32> {
        let Self { kernel, grad_output, .. } = self;
        let input = &if self.changes_layout { self.input_as_planes() } else { self.input.clone() };
        let (bias, residual) = (self.bias.as_deref(), self.residual.as_deref());
        match pass {
            Pass::InputGradient => {
                filled(input.len(), |result| layer.input_gradient(context, grad_output, kernel, result))
            }
            Pass::KernelGradient => filled(kernel.len(), |result| {
                layer.kernel_gradient(context, input, grad_output, result, None)
            }),
            Pass::Output => filled(grad_output.len(), |result| {
                layer.output(context, input, kernel, bias, residual, result)
            }),
            _ => filled(grad_output.len(), |result| {
                layer.prepare(context, kernel, bias)?.output(context, input, residual, result)
            }),
        }
    }

    /// Checks what `run` gives with every method that `auto` could pick. Returns their names.
    pub fn check_with(
        &self,
        passes: &[Pass],
        run: impl Fn(&ConvLayer, &Context, Pass) -> Vec<f32>,
    ) -> Vec<String> {
        let mut names = Vec::new();
        for &pass in passes {
            let (exact, scale) = self.exact(pass);
            for context in contexts() {
                for candidate in all_candidates(&self.build(pass), &context, pass) {
                    let error = error_above(scale, &run(&candidate.convolution, &context, pass), &exact);
                    let used = methods_used(&candidate.convolution, &context, pass);
                    assert!(
                        error <= limit(&used),
                        "{pass:?} by {used} on {:?}: error {error:e} in {:?}",
                        context.isa,
                        self.layer
                    );
                    names.extend(used.split('+').map(String::from));
                }
            }
        }
        names
    }

    pub fn check(&self) -> Vec<String> {
        self.check_with(&PASSES, |layer, context, pass| self.run(layer, context, pass))
    }
}
