//! A planar 2-D layer with values for its operands, and their exact results.

use super::definition::{Definition, Side};
use crate::{Context, Conv2d, Convolution, Kernel, Pass};

pub const PASSES: [Pass; 4] =
    [Pass::Output, Pass::PrecomputedOutput, Pass::InputGradient, Pass::KernelGradient];

/// A layer with values for all its operands.
pub struct Case {
    pub layer: Conv2d,
    pub input: Vec<f32>,
    pub kernel: Vec<f32>,
    pub bias: Vec<f32>,
    pub grad_output: Vec<f32>,
    definition: Definition,
}

impl Case {
    /// With values uniform in `(low, 1)`.
    pub fn new(layer: Conv2d, low: f32) -> Self {
        Self::seeded(layer, low, 0)
    }

    pub fn seeded(layer: Conv2d, low: f32, seed: u64) -> Self {
        let padding = layer.input_padding;
        let side = |i: usize| Side {
            input: layer.input_size.pair()[i],
            taps: layer.kernel_size.pair()[i],
            stride: layer.stride.pair()[i],
            dilation: layer.dilation.pair()[i],
            padding: [[padding.top, padding.bottom], [padding.left, padding.right]][i],
            output_padding: 0,
        };
        let definition = Definition {
            batch: layer.batch_size,
            groups: layer.groups,
            inputs: layer.input_channels / layer.groups,
            outputs: layer.output_channels / layer.groups,
            sides: vec![side(0), side(1)],
            is_transposed: false,
            is_last: false,
            has_last_kernel: false,
        };
        let [input, kernel, output] = definition.lens();
        let values = |len, tensor: u64| super::uniform_from(low, len, 4 * seed + tensor);
        Self {
            layer,
            input: values(input, 1),
            kernel: values(kernel, 2),
            bias: values(layer.output_channels, 3),
            grad_output: values(output, 4),
            definition,
        }
    }

    fn result_len(&self, pass: Pass) -> usize {
        match pass {
            Pass::InputGradient => self.input.len(),
            Pass::KernelGradient => self.kernel.len(),
            _ => self.grad_output.len(),
        }
    }

    pub fn exact(&self, pass: Pass) -> Vec<f64> {
        let [input, kernel, grad_output] =
            [&self.input, &self.kernel, &self.grad_output].map(|values| Some(&values[..]));
        match pass {
            Pass::InputGradient => self.definition.sums([None, kernel, grad_output]),
            Pass::KernelGradient => self.definition.sums([input, None, grad_output]),
            _ => {
                let mut sums = self.definition.sums([input, kernel, None]);
                for (plane, bias) in sums.chunks_mut(self.pixels()).zip(self.bias.iter().cycle()) {
                    plane.iter_mut().for_each(|sum| *sum += f64::from(*bias));
                }
                sums
            }
        }
    }

    pub fn pixels(&self) -> usize {
        self.grad_output.len() / (self.layer.batch_size * self.layer.output_channels)
    }

    pub fn precompute(&self, convolution: &Convolution, context: &Context) -> Vec<f32> {
        super::filled(convolution.precomputed_len(context).unwrap(), |to| {
            convolution.precompute(context, &self.kernel, to)
        })
    }

    /// Runs a pass in a workspace of NaNs that has just the length asked for.
    pub fn run(&self, convolution: &Convolution, context: &Context, pass: Pass) -> Vec<f32> {
        let mut workspace = vec![f32::NAN; convolution.workspace_len(context, pass).unwrap()];
        let workspace = Some(&mut workspace[..]);
        let bias = Some(&self.bias[..]);
        super::filled(self.result_len(pass), |result| match pass {
            Pass::Output => {
                convolution.output(context, &self.input, Kernel::Raw(&self.kernel), bias, result, workspace)
            }
            Pass::PrecomputedOutput => {
                let kernel = self.precompute(convolution, context);
                convolution.output(
                    context,
                    &self.input,
                    Kernel::Precomputed(&kernel),
                    bias,
                    result,
                    workspace,
                )
            }
            Pass::InputGradient => {
                convolution.input_gradient(context, &self.grad_output, &self.kernel, result, workspace)
            }
            Pass::KernelGradient => {
                convolution.kernel_gradient(context, &self.input, &self.grad_output, result, None, workspace)
            }
        })
    }
}
