//! A checked layer, with a raw kernel.

use super::conv::{Conv, MAX_RANK};
use super::engine::{Engine, Operands};
use super::job::Goal;
use super::prepared::PreparedConv;
use super::schedule::{Forms, Kept, Schedule};
use crate::error::{Error, require};
use crate::runtime::Context;
use std::fmt;
use std::sync::OnceLock;

/// The floats in each tensor of a layer. A gradient has as many as its tensor, and a residual as the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names say it")]
pub struct Lens {
    pub input: usize,
    pub kernel: usize,
    pub bias: usize,
    pub output: usize,
}

/// Refuses a tensor, or its absence, by name unless it has this length.
macro_rules! require_len {
    ($len:expr, $($tensor:ident),+) => {$(
        let reason = concat!("`", stringify!($tensor), "` has the wrong length for the layer");
        let given = Option::<&[f32]>::from($tensor).map(<[f32]>::len);
        require(given.is_none_or(|given| given == $len), Error::Argument(reason))?;
    )+};
}

/// A checked [`Conv`]. It plans each pass on first use, and keeps the plan.
pub struct ConvLayer {
    pub(super) conv: Conv,
    pub(super) engine: Engine,
    output_size: [usize; MAX_RANK],
    plans: [OnceLock<Kept>; 3],
}

impl Conv {
    /// Checks the description.
    pub fn build(self) -> Result<ConvLayer, Error> {
        let engine = self.engine()?;
        Ok(ConvLayer {
            conv: self,
            engine,
            output_size: self.output_size(&engine),
            plans: Default::default(),
        })
    }
}

impl ConvLayer {
    /// The sides of each output, outermost first.
    pub fn output_size(&self) -> &[usize] {
        &self.output_size[..self.conv.rank]
    }

    /// The length that each slice must have.
    pub fn lens(&self) -> Lens {
        let [input, kernel, output] = self.engine.lens();
        Lens { input, kernel, bias: self.conv.output_channels, output }
    }

    /// Computes `function(sum + bias + residual)`.
    pub fn output(
        &self,
        context: &Context,
        input: &[f32],
        kernel: &[f32],
        bias: Option<&[f32]>,
        residual: Option<&[f32]>,
        output: &mut [f32],
    ) -> Result<(), Error> {
        self.require_weights(kernel, bias)?;
        self.require_data(input, residual, output)?;
        self.run(context, Goal::Output, Operands::Output { input, kernel, bias, residual, output })
    }

    /// Computes the gradient of the input from that of the sum. The function must be the identity.
    pub fn input_gradient(
        &self,
        context: &Context,
        grad_output: &[f32],
        kernel: &[f32],
        grad_input: &mut [f32],
    ) -> Result<(), Error> {
        self.require_weights(kernel, None)?;
        self.require_gradients(grad_output, Some(grad_input), None, None)?;
        self.run(context, Goal::InputGradient, Operands::InputGradient { grad_output, kernel, grad_input })
    }

    /// Computes the gradient of the kernel, and of the bias if asked, summed over the batch. The function must be
    /// the identity.
    pub fn kernel_gradient(
        &self,
        context: &Context,
        input: &[f32],
        grad_output: &[f32],
        grad_kernel: &mut [f32],
        grad_bias: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        require_len!(self.lens().input, input);
        self.require_gradients(grad_output, None, Some(grad_kernel), grad_bias.as_deref())?;
        self.run(
            context,
            Goal::KernelGradient,
            Operands::KernelGradient { input, grad_output, grad_kernel, grad_bias },
        )
    }

    /// Does once all that depends only on the weights. The result is fastest on as many threads as `context` has.
    pub fn prepare(
        &self,
        context: &Context,
        kernel: &[f32],
        bias: Option<&[f32]>,
    ) -> Result<PreparedConv, Error> {
        self.require_weights(kernel, bias)?;
        PreparedConv::new(context, self, kernel, bias)
    }

    /// The same layer on another engine, with no plans yet.
    pub(super) fn with_engine(&self, engine: Engine) -> Self {
        Self { engine, plans: Default::default(), ..*self }
    }

    fn require_weights(&self, kernel: &[f32], bias: Option<&[f32]>) -> Result<(), Error> {
        require_len!(self.lens().kernel, kernel);
        require_len!(self.lens().bias, bias);
        Ok(())
    }

    pub(super) fn require_data(
        &self,
        input: &[f32],
        residual: Option<&[f32]>,
        output: &[f32],
    ) -> Result<(), Error> {
        let lens = self.lens();
        require_len!(lens.input, input);
        require_len!(lens.output, residual, output);
        Ok(())
    }

    fn require_gradients(
        &self,
        grad_output: &[f32],
        grad_input: Option<&[f32]>,
        grad_kernel: Option<&[f32]>,
        grad_bias: Option<&[f32]>,
    ) -> Result<(), Error> {
        let lens = self.lens();
        require_len!(lens.output, grad_output);
        require_len!(lens.input, grad_input);
        require_len!(lens.kernel, grad_kernel);
        require_len!(lens.bias, grad_bias);
        Ok(())
    }

    fn run(&self, context: &Context, goal: Goal, operands: Operands) -> Result<(), Error> {
        let plan = &self.plans[goal as usize];
        let kept = match plan.get() {
            Some(kept) => kept,
            None => {
                let kept = self.engine.schedule(context, goal)?.keep()?;
                plan.get_or_init(|| kept)
            }
        };
        let schedule = Schedule::from_kept(context, &self.engine.job(context, goal), Forms::Given, kept);
        self.engine.run(&schedule, operands, None)
    }
}

impl fmt::Debug for ConvLayer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("ConvLayer").field(&self.conv).finish()
    }
}
