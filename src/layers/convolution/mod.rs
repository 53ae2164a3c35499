//! Convolution: its three passes, by any algorithm, on one engine.

mod blocks;
mod form;
mod geometry;
#[cfg(any(test, feature = "internals"))]
pub mod internals;
mod job;
mod layer;
mod methods;
mod planner;
mod schedule;
mod weights;

pub(crate) use job::Tensors;
pub use layer::{Activation, Algorithm, Conv2d};

use super::shape::{Size, require_lens, tensor_len};
use crate::error::{Error, require};
use crate::kernels::epilogue::{Epilogue, Rectifier};
use crate::runtime::{Context, Machine};
use crate::simd::Src;
use form::Form;
use geometry::Geometry;
use job::{Choice, Goal, Job};
use schedule::Schedule;
use weights::Precomputed;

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
    rectifier: Rectifier,
}

impl Convolution {
    /// Checks that the layer is valid and that the algorithm can run it.
    pub fn new(layer: &Conv2d, algorithm: Algorithm, activation: Activation) -> Result<Self, Error> {
        layer.check()?;
        let rectifier = activation.rectifier()?;
        let choice = algorithm.choice(layer)?;
        Ok(Self { layer: *layer, geometry: layer.geometry()?, choice, rectifier })
    }

    /// The size of each output image.
    pub fn output_size(&self) -> Size {
        let [height, width] = self.geometry.each(|axis| axis.outputs);
        Size { width, height }
    }

    /// The floats of workspace with which `pass` allocates nothing. A workspace shorter than the answer for
    /// the default context is refused; in between, threads that find no room use the library's cache.
    pub fn workspace_len(&self, context: &Context, pass: Pass) -> Result<usize, Error> {
        let len = match pass {
            Pass::PrecomputedOutput => self.precomputed(context).workspace_len(context),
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
                let (schedule, weights) = self
                    .precomputed(context)
                    .schedule(workspace.is_some(), |index| kernel.get(index).copied())?;
                (schedule, kernel.get(weights).ok_or(Error::Argument("the precomputed kernel is cut short"))?)
            }
        };
        let [input_len, _, output_len] = self.lens();
        require_lens([input.len(), output.len()], [input_len, output_len])?;
        self.require_bias_len(bias)?;
        schedule.run(&Tensors::for_output(input, weights, output, self.epilogue(bias)), workspace)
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
        let schedule = self.schedule(context, Pass::InputGradient)?;
        require_lens([grad_input.len(), kernel.len(), grad_output.len()], self.lens())?;
        schedule.run(&Tensors::for_input_gradient(grad_output, kernel, grad_input), workspace)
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
        let schedule = self.schedule(context, Pass::KernelGradient)?;
        require_lens([input.len(), grad_kernel.len(), grad_output.len()], self.lens())?;
        self.require_bias_len(grad_bias.as_deref())?;
        schedule.run(&Tensors::for_kernel_gradient(input, grad_output, grad_kernel, grad_bias), workspace)
    }

    /// The floats that [`precompute`](Self::precompute) writes.
    pub fn precomputed_len(&self, context: &Context) -> Result<usize, Error> {
        self.precomputed(context).len()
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
        self.precomputed(context).write(kernel, precomputed)
    }
}

/// The steps of the calls above. The C layer takes them one by one, to check its pointers against the plan.
impl Convolution {
    /// Floats in the input, the raw kernel and the output.
    pub(crate) fn lens(&self) -> [usize; 3] {
        self.geometry.lens()
    }

    pub(crate) fn output_channels(&self) -> usize {
        self.layer.output_channels
    }

    fn require_bias_len(&self, bias: Option<&[f32]>) -> Result<(), Error> {
        bias.map_or(Ok(()), |bias| require_lens([bias.len()], [self.output_channels()]))
    }

    pub(crate) fn epilogue<'a>(&self, bias: Option<&'a [f32]>) -> Epilogue<'a> {
        Epilogue { bias: bias.map(Src::new), rectifier: self.rectifier }
    }

    fn job(&self, context: &Context, pass: Pass) -> Job {
        let goal = match pass {
            Pass::Output | Pass::PrecomputedOutput => Goal::Output,
            Pass::InputGradient => Goal::InputGradient,
            Pass::KernelGradient => Goal::KernelGradient,
        };
        Job {
            geometry: self.geometry,
            goal,
            form: Form::Raw,
            choice: self.choice,
            machine: Machine::new(context.isa),
        }
    }

    /// For a raw kernel.
    pub(crate) fn schedule<'a>(&self, context: &'a Context, pass: Pass) -> Result<Schedule<'a>, Error> {
        let job = self.job(context, pass);
        if job.goal != Goal::Output {
            require(self.rectifier == Rectifier::Identity, Error::UnsupportedActivation)?;
            let drops_outputs =
                matches!(self.choice, Choice::Tiles(_)) && self.layer.stride != Size::square(1);
            require(!drops_outputs, Error::UnsupportedAlgorithm)?;
        }
        Ok(Schedule::new(context, &job))
    }

    pub(crate) fn precomputed<'a>(&'a self, context: &'a Context) -> Precomputed<'a> {
        Precomputed { context, layer: &self.layer, job: self.job(context, Pass::Output) }
    }
}
