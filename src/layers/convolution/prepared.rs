//! Layers that own their weights, in the form that their plan reads.

use super::engine::Operands;
use super::job::{Choice, Goal};
use super::methods::is_hand_made;
use super::schedule::{Forms, Schedule};
use super::weights::{Floats, KeptJob};
use super::{ConvLayer, Engine};
use crate::error::Error;
use crate::runtime::Context;
use crate::simd::Src;
use std::fmt;

/// A layer with its weights, made by [`ConvLayer::prepare`]. Any number of threads may run it at once.
pub struct PreparedConv {
    layer: ConvLayer,
    /// For other sizes, and for the outputs that a transform cannot be trusted with.
    kernel: Floats,
    bias: Option<Floats>,
    jobs: Option<Vec<KeptJob>>,
}

impl PreparedConv {
    pub(super) fn new(
        context: &Context,
        layer: &ConvLayer,
        kernel: &[f32],
        bias: Option<&[f32]>,
    ) -> Result<Self, Error> {
        let mut layer = ConvLayer { plans: Default::default(), ..*layer };
        if layer.engine.choice == Choice::Any && is_hand_made(&layer.engine.geometry, Src::new(kernel)) {
            layer.engine.choice = Choice::PlainSums;
        }
        let schedule = Schedule::new(context, &layer.engine.job(context, Goal::Output), Forms::Any);
        Ok(Self {
            layer,
            kernel: Floats::copy_of(kernel)?,
            bias: bias.map(Floats::copy_of).transpose()?,
            jobs: schedule.keep(Src::new(kernel))?,
        })
    }

    /// The layer that it was made for.
    pub fn layer(&self) -> &ConvLayer {
        &self.layer
    }

    /// The same layer for another batch and input size. It tells the lengths for [`output_for`](Self::output_for).
    pub fn resized(&self, batch_size: usize, input_size: &[usize]) -> Result<ConvLayer, Error> {
        let mut layer = self.layer.conv.batch_size(batch_size).input_size(input_size).build()?;
        layer.engine.choice = self.layer.engine.choice;
        Ok(layer)
    }

    /// Computes `function(sum + bias + residual)`. It neither plans nor, after the first call, allocates.
    pub fn output(
        &self,
        context: &Context,
        input: &[f32],
        residual: Option<&[f32]>,
        output: &mut [f32],
    ) -> Result<(), Error> {
        self.layer.require_data(input, residual, output)?;
        self.run(&self.schedule(context, &self.layer.engine), &self.layer.engine, input, residual, output)
    }

    /// As [`output`](Self::output) for any batch and input size. It is fastest near those that it was made for.
    pub fn output_for(
        &self,
        context: &Context,
        (batch_size, input_size): (usize, &[usize]),
        input: &[f32],
        residual: Option<&[f32]>,
        output: &mut [f32],
    ) -> Result<(), Error> {
        let layer = self.resized(batch_size, input_size)?;
        layer.require_data(input, residual, output)?;
        self.run(&self.schedule(context, &layer.engine), &layer.engine, input, residual, output)
    }

    pub(crate) fn conv(&self) -> &super::Conv {
        &self.layer.conv
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.layer.engine
    }

    pub(crate) fn schedule<'a>(&'a self, context: &'a Context, engine: &Engine) -> Schedule<'a> {
        let job = engine.job(context, Goal::Output);
        match &self.jobs {
            Some(jobs) if engine.geometry == self.layer.engine.geometry => {
                Schedule::from_kept(context, &job, jobs)
            }
            jobs => Schedule::new(context, &job, Forms::Prepared(jobs.as_deref().unwrap_or_default())),
        }
    }

    pub(crate) fn run(
        &self,
        schedule: &Schedule,
        engine: &Engine,
        input: &[f32],
        residual: Option<&[f32]>,
        output: &mut [f32],
    ) -> Result<(), Error> {
        let (kernel, bias) = (self.kernel.as_slice(), self.bias.as_ref().map(Floats::as_slice));
        engine.run(schedule, Operands::Output { input, kernel, bias, residual, output }, None)
    }
}

impl fmt::Debug for PreparedConv {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("PreparedConv").field(&self.layer.conv).finish()
    }
}
