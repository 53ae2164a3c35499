//! Layers that own their weights, in the form that their plan reads.

use super::weights::{OutputPlan, Weights};
use super::{ConvLayer, Engine};
use crate::error::Error;
use crate::kernels::epilogue::Epilogue;
use crate::runtime::{Bytes, Context};
use crate::simd::{Dst, Src};
use bytemuck::cast_slice;
use std::fmt;
use std::sync::{Arc, OnceLock};

/// The sizes and thread counts whose plans are kept, besides those that the layer was made for.
const OTHER_PLANS: usize = 7;

/// A layer with its weights, made by [`ConvLayer::prepare`]. Any number of threads may run it at once.
///
/// It keeps the plans for the first eight pairs of a size and a thread count that it meets. Further ones are planned
/// on each call.
pub struct PreparedConv {
    layer: ConvLayer,
    weights: Weights,
    bias: Option<Bytes>,
    plans: [OnceLock<(usize, OutputPlan)>; 1 + OTHER_PLANS],
}

impl PreparedConv {
    pub(super) fn new(
        context: &Context,
        layer: &ConvLayer,
        kernel: &[f32],
        bias: Option<&[f32]>,
    ) -> Result<Self, Error> {
        let copy = || Bytes::copy_of(cast_slice(kernel)).map(Arc::new);
        let (weights, plan) = Weights::new(context, &layer.engine, Src::new(kernel), copy)?;
        let mut plans: [OnceLock<_>; _] = Default::default();
        plans[0] = (context.threads, plan).into();
        Ok(Self {
            layer: layer.with_engine(layer.engine),
            weights,
            bias: bias.map(cast_slice).map(Bytes::copy_of).transpose()?,
            plans,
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

    /// Computes `function(sum + bias + residual)`. A repeated call neither plans nor allocates.
    pub fn output(
        &self,
        context: &Context,
        input: &[f32],
        residual: Option<&[f32]>,
        output: &mut [f32],
    ) -> Result<(), Error> {
        self.layer.require_data(input, residual, output)?;
        self.run(context, &self.layer.engine, input, residual, output, |_| ())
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
        self.run(context, &layer.engine, input, residual, output, |_| ())
    }

    pub(crate) fn conv(&self) -> &super::Conv {
        &self.layer.conv
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.layer.engine
    }

    /// `engine` is this layer's, for any size. `note` is told the methods.
    pub(crate) fn run(
        &self,
        context: &Context,
        engine: &Engine,
        input: &[f32],
        residual: Option<&[f32]>,
        output: &mut [f32],
        note: impl FnOnce(&dyn fmt::Display),
    ) -> Result<(), Error> {
        let serves = |(threads, plan): &&(usize, OutputPlan)| {
            *threads == context.threads && plan.engine.geometry == engine.geometry
        };
        let kept = self.plans.iter().map_while(OnceLock::get).find(serves);
        let fresh =
            if kept.is_none() { Some((context.threads, self.weights.plan(context, engine)?)) } else { None };
        let (_, plan) = kept.or(fresh.as_ref()).expect("one of them is there");
        let schedule = plan.schedule(context, Some(&self.weights));
        note(&schedule);
        let bias = self.bias.as_ref().map(Bytes::src);
        let epilogue =
            Epilogue { scale: None, bias, residual: residual.map(Src::new), function: engine.function };
        plan.run(
            &schedule,
            [Src::new(input), self.weights.raw()],
            epilogue,
            Dst::new(output),
            Dst::new(&mut []),
        )?;
        if let Some((fresh, free)) = fresh.zip(self.plans.iter().find(|slot| slot.get().is_none())) {
            free.get_or_init(|| fresh);
        }
        Ok(())
    }
}

impl fmt::Debug for PreparedConv {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("PreparedConv").field(&self.layer.conv).finish()
    }
}
