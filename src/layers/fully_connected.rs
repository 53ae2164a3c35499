//! Fully connected layers. With a batch, each pass is a 1×1 convolution in disguise.

use super::convolution::{Activation, Algorithm, Conv2d, Convolution, Kernel};
use super::shape::{Size, require_lens, tensor_len};
use crate::error::{Error, require};
use crate::kernels::dot::{Dots, ROW_UNIT, dots, dots_with_halves};
use crate::kernels::sum::sum_rows;
use crate::runtime::{Context, Phase, Subnormals};
use crate::simd::{Dst, Isa, PANEL, Src};

/// A smaller batch would leave too many of the GEMM's lanes empty.
const MIN_BATCH_FOR_GEMM: usize = 13;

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

    /// The convolution whose input is our kernel, whose kernel is our output, and whose output is our input.
    fn as_convolution(&self) -> Result<Convolution, Error> {
        let row = Size { width: self.input_channels, height: 1 };
        let layer = Conv2d::new(self.output_channels, self.batch_size, row, Size::square(1));
        Convolution::new(&layer, Algorithm::Direct, Activation::Identity)
    }

    /// Computes the output.
    pub fn output(
        &self,
        context: &Context,
        input: &[f32],
        kernel: &[f32],
        output: &mut [f32],
    ) -> Result<(), Error> {
        if self.batch_size < MIN_BATCH_FOR_GEMM {
            return self.by_dot_products(context, input, kernel, output, dots);
        }
        self.lens::<f32>()?;
        self.as_convolution()?.kernel_gradient(context, kernel, input, output, None, None)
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
        self.by_dot_products(context, input, kernel, output, dots_with_halves)
    }

    fn by_dot_products<W: Sync + Send>(
        &self,
        context: &Context,
        input: &[f32],
        kernel: &[W],
        output: &mut [f32],
        multiply: fn(Isa, &Dots<W>),
    ) -> Result<(), Error> {
        require_lens([input.len(), kernel.len(), output.len()], self.lens::<W>()?)?;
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
                worker.timed(Phase::Multiply, || multiply(context.isa, &job));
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
        self.lens::<f32>()?;
        self.as_convolution()?.output(context, kernel, Kernel::Raw(grad_output), None, grad_input, None)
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
        self.lens::<f32>()?;
        require_lens([grad_bias.as_ref().map_or(channels, |bias| bias.len())], [channels])?;
        self.as_convolution()?.input_gradient(context, input, grad_output, grad_kernel, None)?;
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
