//! Convolution: its three passes, by any algorithm, on one engine.

mod depthwise;
mod depthwise_across;
mod gemm_gradient;
mod gemm_output;
mod geometry;
mod indirect;
#[cfg(any(test, feature = "internals"))]
pub mod internals;
mod job;
mod padded;
mod patches;
mod planner;
mod precomputed;
mod schedule;
mod stencil;
mod tiles;

pub use geometry::Conv2d;
pub(crate) use schedule::Schedule;

use super::shape::{Padding, Size, require_lens, tensor_len};
use crate::error::{Error, require};
use crate::kernels::transform::Basis;
use crate::kernels::{Epilogue, sum::sum_runs};
use crate::runtime::{Context, Subnormals, settings};
use crate::simd::{Dst, Src};
use geometry::Geometry;
use job::Tensors;
use planner::{Choice, Job, Target};
use precomputed::{Form, HEADER_FLOATS};
use tiles::Scheme;

/// How a convolution is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// Whatever is fastest for the shape and the CPU. It runs every layer.
    #[default]
    Auto,
    /// Fourier tiles of 8×8, for kernels that fit one, with no stride or dilation.
    Fourier8x8,
    /// Fourier tiles of 16×16, for kernels that fit one, with no stride or dilation.
    Fourier16x16,
    /// Winograd's F(6×6, 3×3), with no dilation. The output may have a stride of 2×2.
    Winograd8x8,
    /// A matrix multiplication with patches of the input. It runs every layer.
    ImplicitGemm,
    /// A matrix multiplication with the input itself, for 1×1 kernels with no stride.
    Direct,
}

/// What is applied to a convolution's output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// Nothing.
    #[default]
    Identity,
    /// [`relu`](crate::relu()) with this slope, which is finite and not negative.
    Relu(f32),
}

impl Activation {
    pub(crate) fn slope(self) -> Result<Option<f32>, Error> {
        let Activation::Relu(slope) = self else { return Ok(None) };
        require(slope.is_finite() && slope >= 0.0, Error::ActivationParameters).map(|()| Some(slope))
    }
}

/// The weights of a convolution.
#[derive(Clone, Copy, Debug)]
pub enum Kernel<'a> {
    /// Laid out as [`Conv2d`] describes.
    Raw(&'a [f32]),
    /// What [`Convolution::precompute`] wrote, with the same algorithm.
    Precomputed(&'a [f32]),
}

/// A call whose workspace is asked about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pass {
    /// [`Convolution::output`] with a raw kernel.
    Output,
    /// [`Convolution::output`] with a precomputed kernel.
    PrecomputedOutput,
    /// [`Convolution::input_gradient`].
    InputGradient,
    /// [`Convolution::kernel_gradient`].
    KernelGradient,
}

/// A checked layer with its algorithm and activation.
///
/// Each pass takes an optional workspace. With [`workspace_len`](Self::workspace_len) floats it allocates
/// nothing, and with `None` it borrows scratch memory from a cache inside the library.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    layer: Conv2d,
    geometry: Geometry,
    choice: Choice,
    slope: Option<f32>,
}

impl Algorithm {
    pub(crate) fn choice(self, layer: &Conv2d) -> Result<Choice, Error> {
        let (Conv2d { kernel_size, stride, dilation, .. }, one) = (*layer, Size::square(1));
        let tiles = |basis| Choice::Tiles(Scheme { basis, drops_outputs: true });
        let fourier = |points| {
            (
                tiles(Basis::Fourier(points)),
                kernel_size.width.max(kernel_size.height) <= points && stride == one && dilation == one,
            )
        };
        let (choice, runs) = match self {
            Algorithm::Auto => (if settings().plain_sums { Choice::PlainSums } else { Choice::Any }, true),
            Algorithm::ImplicitGemm => (Choice::Gemm, true),
            Algorithm::Direct => (Choice::Gemm, kernel_size == one && stride == one),
            Algorithm::Winograd8x8 => (
                tiles(Basis::Winograd(8)),
                kernel_size == Size::square(3) && dilation == one && [one, Size::square(2)].contains(&stride),
            ),
            Algorithm::Fourier8x8 => fourier(8),
            Algorithm::Fourier16x16 => fourier(16),
        };
        require(runs, Error::UnsupportedAlgorithm).map(|()| choice)
    }
}

impl Convolution {
    /// Checks that the layer is valid and that the algorithm can run it.
    pub fn new(layer: &Conv2d, algorithm: Algorithm, activation: Activation) -> Result<Self, Error> {
        layer.check()?;
        let (slope, choice) = (activation.slope()?, algorithm.choice(layer)?);
        Ok(Self { layer: *layer, geometry: Geometry::new(layer)?, choice, slope })
    }

    /// As `new`, for precomputing only: an image that does not suit the kernel is replaced by one that does.
    pub(crate) fn for_kernel(layer: &Conv2d, algorithm: Algorithm) -> Result<Self, Error> {
        Self::new(layer, algorithm, Activation::Identity).or_else(|_| {
            let ([height, width], dilation) = (layer.kernel_size.pair(), layer.dilation);
            let side = |taps: usize, dilation: usize| taps.saturating_mul(dilation).saturating_add(27);
            let input_size =
                Size { width: side(width, dilation.width), height: side(height, dilation.height) };
            let typical = Conv2d { batch_size: 1, input_size, input_padding: Padding::uniform(0), ..*layer };
            Self::new(&typical, algorithm, Activation::Identity).map_err(|_| Error::TooLarge)
        })
    }

    /// The size of each output image.
    pub fn output_size(&self) -> Size {
        let [height, width] = self.geometry.each(|axis| axis.outputs);
        Size { width, height }
    }

    pub(crate) fn output_channels(&self) -> usize {
        self.layer.output_channels
    }

    /// Floats in the input, the raw kernel and the output.
    pub(crate) fn lens(&self) -> [usize; 3] {
        self.geometry.lens()
    }

    /// The floats of workspace with which `pass` allocates nothing. A workspace shorter than the answer for
    /// the default context is refused; in between, threads that find no room use the library's cache.
    pub fn workspace_len(&self, context: &Context, pass: Pass) -> Result<usize, Error> {
        let len = match pass {
            Pass::PrecomputedOutput => self.largest_precomputed_workspace(context),
            _ => self.schedule(context, pass)?.workspace_len(),
        };
        tensor_len::<f32>(&[len])
    }

    /// Computes the output. A missing bias is zero.
    pub fn output(
        &self,
        context: &Context,
        input: &[f32],
        kernel: Kernel,
        bias: Option<&[f32]>,
        output: &mut [f32],
        workspace: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        let (schedule, weights) = match kernel {
            Kernel::Raw(kernel) => (
                self.schedule(context, Pass::Output)?,
                require_lens([kernel.len()], [self.lens()[1]]).map(|()| kernel)?,
            ),
            Kernel::Precomputed(kernel) => {
                let (schedule, weights) =
                    self.schedule_reuse(context, workspace.is_some(), |index| kernel.get(index).copied())?;
                (schedule, kernel.get(weights).ok_or(Error::Argument("the precomputed kernel is cut short"))?)
            }
        };
        self.run_output(&schedule, input, weights, bias, output, workspace)
    }

    /// Computes the gradient of the input from that of the output.
    pub fn input_gradient(
        &self,
        context: &Context,
        grad_output: &[f32],
        kernel: &[f32],
        grad_input: &mut [f32],
        workspace: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        self.run_input_gradient(
            &self.schedule(context, Pass::InputGradient)?,
            grad_output,
            kernel,
            grad_input,
            workspace,
        )
    }

    /// Computes the gradient of the kernel, and of the bias if asked, summed over the batch.
    pub fn kernel_gradient(
        &self,
        context: &Context,
        input: &[f32],
        grad_output: &[f32],
        grad_kernel: &mut [f32],
        grad_bias: Option<&mut [f32]>,
        workspace: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        self.run_kernel_gradient(
            &self.schedule(context, Pass::KernelGradient)?,
            input,
            grad_output,
            grad_kernel,
            grad_bias,
            workspace,
        )
    }

    /// The floats that [`precompute`](Self::precompute) writes.
    pub fn precomputed_len(&self, context: &Context) -> Result<usize, Error> {
        let form = Form::choose(&self.geometry, context.isa, self.choice);
        tensor_len::<f32>(&[form.floats(&self.geometry).saturating_add(self.header_len())])
    }

    /// Transforms a kernel ahead of time. The result may be copied, and serves any image size, padding and
    /// batch. It is a cache for one version of the library, not a file format.
    pub fn precompute(
        &self,
        context: &Context,
        kernel: &[f32],
        precomputed: &mut [f32],
    ) -> Result<(), Error> {
        require_lens([kernel.len()], [self.lens()[1]])?;
        require(precomputed.len() >= self.precomputed_len(context)?, Error::InsufficientBuffer)?;
        let form = Form::choose(&self.geometry, context.isa, self.choice);
        let (header, weights) = precomputed.split_at_mut(self.header_len());
        header.copy_from_slice(&form.header(&self.layer, &self.geometry)[..header.len()]);
        form.write(context, &self.geometry, Src::new(kernel), Dst::new(weights));
        Ok(())
    }
}

/// The C layer plans and runs in two steps, because it must check its pointers against the plan.
impl Convolution {
    /// For a raw kernel.
    pub(crate) fn schedule<'a>(&self, context: &'a Context, pass: Pass) -> Result<Schedule<'a>, Error> {
        if matches!(pass, Pass::InputGradient | Pass::KernelGradient) {
            require(self.slope.is_none(), Error::UnsupportedActivation)?;
            require(
                !matches!(self.choice, Choice::Tiles(_)) || self.layer.stride == Size::square(1),
                Error::UnsupportedAlgorithm,
            )?;
        }
        let job =
            |target| Schedule::of_job(context, Job::choose(&self.geometry, target, context.isa, self.choice));
        Ok(match pass {
            Pass::Output | Pass::PrecomputedOutput => job(Target::Output),
            Pass::InputGradient => Schedule::of_input_gradient(context, self.geometry, self.choice),
            Pass::KernelGradient => job(Target::KernelGradient),
        })
    }

    /// For the precomputed kernel whose floats `word` reads. Also tells where its weights lie.
    pub(crate) fn schedule_reuse<'a>(
        &self,
        context: &'a Context,
        has_workspace: bool,
        word: impl Fn(usize) -> Option<f32>,
    ) -> Result<(Schedule<'a>, std::ops::Range<usize>), Error> {
        let form = match self.header_len() {
            0 => Form::choose(&self.geometry, context.isa, self.choice),
            _ => Form::recognise(&self.layer, &self.geometry, word)?,
        };
        require(
            form == Form::Raw || !matches!(self.choice, Choice::PlainSums),
            Error::Argument("the kernel was precomputed without plain sums"),
        )?;
        let end = tensor_len::<f32>(&[form.floats(&self.geometry).saturating_add(self.header_len())])?;
        let floor =
            if has_workspace { self.largest_precomputed_workspace(&context.on_one_thread()) } else { 0 };
        let schedule = Schedule::of_job(context, form.job(&self.geometry, context.isa, self.choice));
        Ok((schedule.with_floor(floor), self.header_len()..end))
    }

    /// A query cannot read the kernel, so it allows for each form that the kernel could have.
    fn largest_precomputed_workspace(&self, context: &Context) -> usize {
        let len = |form: Form| {
            Schedule::of_job(context, form.job(&self.geometry, context.isa, self.choice)).workspace_len()
        };
        match self.header_len() {
            0 => len(Form::choose(&self.geometry, context.isa, self.choice)),
            _ => Form::candidates(&self.geometry).map(len).fold(0, usize::max),
        }
    }

    /// A named algorithm has one form, and no room for a header within the size that clients allot.
    fn header_len(&self) -> usize {
        if matches!(self.choice, Choice::Gemm | Choice::Tiles(_)) { 0 } else { HEADER_FLOATS }
    }

    pub(crate) fn run_output(
        &self,
        schedule: &Schedule,
        input: &[f32],
        weights: &[f32],
        bias: Option<&[f32]>,
        output: &mut [f32],
        workspace: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        let ([input_len, _, output_len], channels) = (self.lens(), self.layer.output_channels);
        require_lens(
            [input.len(), bias.map_or(channels, <[f32]>::len), output.len()],
            [input_len, channels, output_len],
        )?;
        let epilogue = Epilogue { bias: bias.map(Src::new), slope: self.slope };
        schedule.run(&Tensors { epilogue, ..Tensors::new(input, weights, output) }, workspace)
    }

    pub(crate) fn run_input_gradient(
        &self,
        schedule: &Schedule,
        grad_output: &[f32],
        kernel: &[f32],
        grad_input: &mut [f32],
        workspace: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        require_lens([grad_input.len(), kernel.len(), grad_output.len()], self.lens())?;
        schedule.run(&Tensors::new(grad_output, kernel, grad_input), workspace)
    }

    pub(crate) fn run_kernel_gradient(
        &self,
        schedule: &Schedule,
        input: &[f32],
        grad_output: &[f32],
        grad_kernel: &mut [f32],
        grad_bias: Option<&mut [f32]>,
        workspace: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        let (channels, pixels, context) =
            (self.layer.output_channels, self.geometry.pixels(), schedule.context);
        require_lens([input.len(), grad_kernel.len(), grad_output.len()], self.lens())?;
        require_lens([grad_bias.as_ref().map_or(channels, |bias| bias.len())], [channels])?;
        schedule.run(&Tensors::new(input, grad_output, grad_kernel), workspace)?;
        if let Some(grad_bias) = grad_bias.map(Dst::new) {
            let crew = context.crew(context.workers_for(grad_output.len() as f64 / 8.0), Subnormals::Flush);
            crew.run_ranges(channels, 1, &|_, range| {
                for channel in range {
                    let planes = Src::new(&grad_output[channel * pixels..]);
                    grad_bias.set(
                        channel,
                        sum_runs(context.isa, planes, self.layer.batch_size, channels * pixels, pixels)
                            as f32,
                    );
                }
            });
        }
        Ok(())
    }
}
