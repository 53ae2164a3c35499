//! Fully connected layers. Each pass is a matrix product.

use super::matmul::{Matmul, Matrices, Storage};
use super::shape::{require_lens, tensor_len};
use crate::error::{Error, require};
use crate::kernels::dot::{Dots, ROW_UNIT, dots_with_halves};
use crate::kernels::reduce::sum_rows;
use crate::runtime::{Context, Phase, Subnormals};
use crate::simd::{Dst, PANEL, Src};

/// A fully connected layer without a bias. Inputs are `[batch][input channel]`, outputs
/// `[batch][output channel]`, and the kernel is `[output channel][input channel]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FullyConnected {
    /// Vectors in the batch.
    pub batch_size: usize,
    /// Values in each input vector.
    pub input_channels: usize,
    /// Values in each output vector.
    pub output_channels: usize,
}

impl FullyConnected {
    /// Elements in the input, a kernel of `Weight`, and the output.
    pub(crate) fn lens<Weight>(&self) -> Result<[usize; 3], Error> {
        let Self { batch_size, input_channels, output_channels } = *self;
        require(batch_size > 0, Error::BatchSize)?;
        require(input_channels > 0, Error::InputChannels)?;
        require(output_channels > 0, Error::OutputChannels)?;
        Ok([
            tensor_len::<f32>(&[batch_size, input_channels])?,
            tensor_len::<Weight>(&[output_channels, input_channels])?,
            tensor_len::<f32>(&[batch_size, output_channels])?,
        ])
    }

    /// Computes the output.
    pub fn output(
        &self,
        context: &Context,
        input: &[f32],
        kernel: &[f32],
        output: &mut [f32],
    ) -> Result<(), Error> {
        require_lens([input.len(), kernel.len(), output.len()], self.lens::<f32>()?)?;
        let Self { batch_size, input_channels, output_channels } = *self;
        let sides = [batch_size, input_channels, output_channels];
        multiply(
            context,
            Matmul::new(context.isa, sides, Storage::Strided([1, input_channels])),
            [input, kernel],
            output,
        )
    }

    /// Computes the output from 16-bit weights in Arm's alternative format. That is IEEE half precision,
    /// except that the largest exponent is an ordinary one: `0x7C00` is 65536, not infinity.
    pub fn output_with_halves(
        &self,
        context: &Context,
        input: &[f32],
        kernel: &[u16],
        output: &mut [f32],
    ) -> Result<(), Error> {
        require_lens([input.len(), kernel.len(), output.len()], self.lens::<u16>()?)?;
        let len = self.input_channels;
        let output = Dst::new(output);
        // A thread pays sooner than the time alone suggests, because its weights stay in its own cache.
        let workers =
            context.workers_for((kernel.len() / context.isa.lanes()) as f64 * (4 + self.batch_size) as f64);
        context.crew(workers, Subnormals::Flush).run_ranges(
            self.output_channels,
            ROW_UNIT,
            &|worker, rows| {
                let job = Dots {
                    len,
                    rows: rows.len(),
                    vectors: self.batch_size,
                    weights: Src::new(&kernel[rows.start * len..]),
                    weight_stride: len,
                    inputs: Src::new(input),
                    input_stride: len,
                    output: output.skip(rows.start),
                    output_stride: self.output_channels,
                };
                worker.timed(Phase::Multiply, || dots_with_halves(context.isa, &job));
            },
        );
        Ok(())
    }

    /// Computes the gradient of the input from that of the output.
    pub fn input_gradient(
        &self,
        context: &Context,
        grad_output: &[f32],
        kernel: &[f32],
        grad_input: &mut [f32],
    ) -> Result<(), Error> {
        require_lens([grad_input.len(), kernel.len(), grad_output.len()], self.lens::<f32>()?)?;
        let sides = [self.batch_size, self.output_channels, self.input_channels];
        let product = Matmul::new(context.isa, sides, Storage::Strided([self.input_channels, 1]));
        multiply(context, product, [grad_output, kernel], grad_input)
    }

    /// Computes the gradient of the kernel, and if asked that of a bias, summed over the batch.
    pub fn kernel_gradient(
        &self,
        context: &Context,
        input: &[f32],
        grad_output: &[f32],
        grad_kernel: &mut [f32],
        grad_bias: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        let channels = self.output_channels;
        require_lens([input.len(), grad_kernel.len(), grad_output.len()], self.lens::<f32>()?)?;
        require_lens([grad_bias.as_ref().map_or(channels, |bias| bias.len())], [channels])?;
        let sides = [channels, self.batch_size, self.input_channels];
        let product = Matmul::new(context.isa, sides, Storage::Strided([self.input_channels, 1]));
        multiply(context, Matmul { a_strides: [1, channels], ..product }, [grad_output, input], grad_kernel)?;
        if let Some(grad_bias) = grad_bias.map(Dst::new) {
            let crew = context.crew(context.workers_for(grad_output.len() as f64 / 4.0), Subnormals::Flush);
            crew.run_ranges(channels, PANEL, &|_, range| {
                let columns = Src::new(&grad_output[range.start..]);
                sum_rows(
                    context.isa,
                    columns,
                    self.batch_size,
                    channels,
                    grad_bias.part(range.start, range.len()),
                );
            });
        }
        Ok(())
    }
}

fn multiply(context: &Context, product: Matmul, [a, b]: [&[f32]; 2], c: &mut [f32]) -> Result<(), Error> {
    let operands = Matrices::new(Src::new(a), Src::new(b), Dst::new(c), product.columns);
    product.run(context, Dst::new(&mut []), 1, &|_| operands)
}
