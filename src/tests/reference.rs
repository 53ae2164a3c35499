//! Convolution by its definition, in f64.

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
    output_size: [usize; 2],
}

impl Case {
    /// With values uniform in `(low, 1)`.
    pub fn new(layer: Conv2d, low: f32) -> Self {
        Self::seeded(layer, low, 0)
    }

    pub fn seeded(layer: Conv2d, low: f32, seed: u64) -> Self {
        let Conv2d {
            input_size: image, input_padding: padding, kernel_size: kernel, stride, dilation, ..
        } = layer;
        let height =
            (padding.top + image.height + padding.bottom - (kernel.height - 1) * dilation.height - 1)
                / stride.height
                + 1;
        let width = (padding.left + image.width + padding.right - (kernel.width - 1) * dilation.width - 1)
            / stride.width
            + 1;
        let values = |len, tensor: u64| super::uniform_from(low, len, 4 * seed + tensor);
        Self {
            layer,
            input: values(layer.batch_size * layer.input_channels * image.height * image.width, 1),
            kernel: values(
                layer.output_channels * layer.input_channels / layer.groups * kernel.height * kernel.width,
                2,
            ),
            bias: values(layer.output_channels, 3),
            grad_output: values(layer.batch_size * layer.output_channels * height * width, 4),
            output_size: [height, width],
        }
    }

    /// Calls `visit` with the input, kernel and output index of every product.
    fn for_each_product(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let Conv2d {
            input_size: image, input_padding: padding, kernel_size: kernel, stride, dilation, ..
        } = self.layer;
        let Conv2d { batch_size, input_channels, output_channels, groups, .. } = self.layer;
        let [height, width] = self.output_size;
        let inputs = input_channels / groups;
        let taps = kernel.height * kernel.width;
        for plane in 0..batch_size * output_channels {
            let (sample, channel) = (plane / output_channels, plane % output_channels);
            for weight in 0..inputs * taps {
                let source =
                    sample * input_channels + channel / (output_channels / groups) * inputs + weight / taps;
                let (tap_y, tap_x) = (weight % taps / kernel.width, weight % kernel.width);
                for y in 0..height {
                    let row = (y * stride.height + tap_y * dilation.height).wrapping_sub(padding.top);
                    for x in 0..if row < image.height { width } else { 0 } {
                        let column = (x * stride.width + tap_x * dilation.width).wrapping_sub(padding.left);
                        if column < image.width {
                            let input = (source * image.height + row) * image.width + column;
                            visit(input, channel * inputs * taps + weight, (plane * height + y) * width + x);
                        }
                    }
                }
            }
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
        let mut sums = vec![0.0; self.result_len(pass)];
        let product = |a: f32, b: f32| f64::from(a) * f64::from(b);
        let Self { input, kernel, grad_output, .. } = self;
        match pass {
            Pass::InputGradient => {
                self.for_each_product(|i, k, o| sums[i] += product(grad_output[o], kernel[k]))
            }
            Pass::KernelGradient => {
                self.for_each_product(|i, k, o| sums[k] += product(input[i], grad_output[o]))
            }
            _ => {
                self.for_each_product(|i, k, o| sums[o] += product(input[i], kernel[k]));
                for (plane, bias) in sums.chunks_mut(self.pixels()).zip(self.bias.iter().cycle()) {
                    plane.iter_mut().for_each(|sum| *sum += f64::from(*bias));
                }
            }
        }
        sums
    }

    pub fn pixels(&self) -> usize {
        self.output_size[0] * self.output_size[1]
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
