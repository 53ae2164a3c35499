//! NNPACK's own convolution: planar 2-D layers with a named algorithm, a workspace and precomputed kernels.

mod call;
mod conv2d;
mod precomputed;

pub use call::Call;
pub use conv2d::{Activation, Algorithm, Conv2d};

use crate::error::{Error, require};
use crate::kernels::function::Function;
use crate::layers::convolution::engine::{Engine, Operands};
use crate::layers::convolution::job::{Choice, Goal};
use crate::layers::shape::{Size, require_lens, tensor_len};
use crate::runtime::Context;
use precomputed::Precomputed;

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

/// A checked layer with its algorithm and activation. [`Conv`](crate::Conv) describes more kinds of layer.
///
/// Each pass takes an optional workspace. With [`workspace_len`](Self::workspace_len) floats it allocates
/// nothing, and with `None` it borrows scratch memory from a cache inside the library.
#[derive(Clone, Copy, Debug)]
pub struct Convolution {
    layer: Conv2d,
    pub(crate) engine: Engine,
}

impl Convolution {
    /// Checks that the layer is valid and that the algorithm can run it.
    pub fn new(layer: &Conv2d, algorithm: Algorithm, activation: Activation) -> Result<Self, Error> {
        let conv = layer.as_conv();
        conv.check()?;
        let function = activation.function()?;
        let choice = algorithm.choice(layer)?;
        Ok(Self {
            layer: *layer,
            engine: Engine {
                geometry: conv.geometry()?,
                is_mirrored: false,
                choice,
                function,
                may_reduce: false,
            },
        })
    }

    /// The size of each output image.
    pub fn output_size(&self) -> Size {
        let [height, width] = self.engine.geometry.each(|axis| axis.outputs);
        Size { width, height }
    }

    /// The floats of workspace with which `pass` allocates nothing. A workspace shorter than the answer for
    /// the default context is refused; in between, threads that find no room use the library's cache.
    pub fn workspace_len(&self, context: &Context, pass: Pass) -> Result<usize, Error> {
        let len = match pass {
            Pass::PrecomputedOutput => self.precomputed(context).workspace_len(context),
            _ => self.call(context, pass)?.workspace_len(),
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
        let (call, weights) = match kernel {
            Kernel::Raw(kernel) => (
                self.call(context, Pass::Output)?,
                require_lens([kernel.len()], [self.engine.lens()[1]]).map(|()| kernel)?,
            ),
            Kernel::Precomputed(kernel) => {
                let (call, weights) = self
                    .precomputed(context)
                    .call(workspace.is_some(), |index| kernel.get(index).copied())?;
                (call, kernel.get(weights).ok_or(Error::Argument("the precomputed kernel is cut short"))?)
            }
        };
        let [input_len, _, output_len] = self.engine.lens();
        require_lens([input.len(), output.len()], [input_len, output_len])?;
        self.require_bias_len(bias)?;
        call.run(Operands::Output { input, kernel: weights, bias, residual: None, output }, workspace)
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
        let call = self.call(context, Pass::InputGradient)?;
        require_lens([grad_input.len(), kernel.len(), grad_output.len()], self.engine.lens())?;
        call.run(Operands::InputGradient { grad_output, kernel, grad_input }, workspace)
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
        let call = self.call(context, Pass::KernelGradient)?;
        require_lens([input.len(), grad_kernel.len(), grad_output.len()], self.engine.lens())?;
        self.require_bias_len(grad_bias.as_deref())?;
        call.run(Operands::KernelGradient { input, grad_output, grad_kernel, grad_bias }, workspace)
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
        require_lens([kernel.len()], [self.engine.lens()[1]])?;
        self.precomputed(context).write(kernel, precomputed)
    }
}

/// The steps of the calls above. The C layer takes them one by one, to check its pointers against the plan.
impl Convolution {
    fn require_bias_len(&self, bias: Option<&[f32]>) -> Result<(), Error> {
        bias.map_or(Ok(()), |bias| require_lens([bias.len()], [self.layer.output_channels]))
    }

    /// For a raw kernel.
    pub(crate) fn call<'a>(&'a self, context: &'a Context, pass: Pass) -> Result<Call<'a>, Error> {
        if pass.goal() == Goal::Output {
            return Ok(Call::of_job(context, &self.engine, &self.engine.job(context, Goal::Output), 0));
        }
        let drops_outputs =
            matches!(self.engine.choice, Choice::Tiles(_)) && self.layer.stride != Size::square(1);
        if self.engine.function == Function::Identity {
            require(!drops_outputs, Error::UnsupportedAlgorithm)?;
        }
        Ok(Call::new(&self.engine, self.engine.schedule(context, pass.goal())?))
    }

    pub(crate) fn precomputed<'a>(&'a self, context: &'a Context) -> Precomputed<'a> {
        Precomputed {
            context,
            layer: &self.layer,
            engine: &self.engine,
            job: self.engine.job(context, Goal::Output),
        }
    }
}

impl Pass {
    pub(crate) fn goal(self) -> Goal {
        match self {
            Pass::Output | Pass::PrecomputedOutput => Goal::Output,
            Pass::InputGradient => Goal::InputGradient,
            Pass::KernelGradient => Goal::KernelGradient,
        }
    }
}
