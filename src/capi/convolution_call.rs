//! The validation order and the strategies that the seven 2-D convolution functions share.

use super::call::{Notes, enter};
use super::memory::{Array, check, read_value};
use super::operands::{Pointers, Workspace};
use super::status::{Refusal, nnp_status};
use super::types::{ActivationValue, AlgorithmValue, PoolHandle, Strategy, StrategyValue, nnp_profile};
use crate::error::require;
use crate::layers::convolution::Goal;
use crate::{Activation, Context, Conv2d, Convolution, Error, Pass};
use std::ffi::c_void;

pub(super) enum Layer {
    /// One of NNPACK's own functions, whose padding must be smaller than the kernel.
    Classic(AlgorithmValue, Conv2d),
    General(*const Conv2d),
}

pub(super) struct Call {
    pub layer: Layer,
    pub strategy: StrategyValue,
    pub operands: Pointers,
    pub workspace: Workspace,
    pub activation: Option<(ActivationValue, *const c_void)>,
}

impl Call {
    /// # Safety
    /// Each pointer is NULL or has what the header promises.
    pub unsafe fn run(self, name: &str, pool: PoolHandle, profile: *mut nnp_profile) -> nnp_status {
        // SAFETY: the caller's promise is the same.
        unsafe {
            enter(name, pool, profile, |context, notes| {
                let (convolution, strategy) = self.validate(notes)?;
                let pass = match self.operands.goal() {
                    Goal::Output if strategy == Strategy::Reuse => Pass::PrecomputedOutput,
                    Goal::Output => Pass::Output,
                    Goal::InputGradient => Pass::InputGradient,
                    Goal::KernelGradient => Pass::KernelGradient,
                };
                if !self.workspace.is_query() {
                    return self.compute(context, notes, &convolution, strategy, pass);
                }
                self.workspace.answer(notes, || match strategy {
                    Strategy::Precompute => convolution.precomputed_len(context),
                    _ => convolution.workspace_len(context, pass),
                })
            })
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn validate(&self, notes: &mut Notes) -> Result<(Convolution, Strategy), Refusal> {
        let (algorithm, layer) = match self.layer {
            Layer::Classic(algorithm, layer) => (algorithm, layer),
            // SAFETY: the caller vouches for the memory.
            Layer::General(layer) => (AlgorithmValue::AUTO, unsafe { read_value(layer) }?),
        };
        let Conv2d {
            batch_size,
            input_channels,
            output_channels,
            groups,
            input_size,
            input_padding,
            kernel_size,
            stride,
            dilation,
        } = layer;
        notes.add(format_args!(
            "batch={batch_size} channels={input_channels}->{output_channels} groups={groups} input={input_size} \
             padding={input_padding} kernel={kernel_size} stride={stride} dilation={dilation}"
        ));
        if matches!(self.layer, Layer::Classic(..)) {
            layer.check_counts()?;
            require(input_padding.is_within(kernel_size), Error::InputPadding)?;
        }
        layer.as_conv().check()?;
        // SAFETY: the caller's promise is the same.
        let activation = unsafe { self.activation() }?;
        let is_output = self.operands.goal() == Goal::Output;
        require(is_output || activation == Activation::Identity, Error::UnsupportedActivation)?;
        let algorithm = algorithm.decode()?;
        algorithm.choice(&layer)?;
        Ok(match self.strategy.decode()? {
            Strategy::Precompute => {
                // Precomputing ignores an image that does not suit the kernel.
                let new = |layer: Conv2d| Convolution::new(&layer, algorithm, Activation::Identity);
                let convolution = new(layer).or_else(|_| new(layer.with_typical_image()));
                (convolution.map_err(|_| Error::TooLarge)?, Strategy::Precompute)
            }
            strategy => (Convolution::new(&layer, algorithm, activation)?, strategy),
        })
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn activation(&self) -> Result<Activation, Refusal> {
        let Some((activation, parameter)) = self.activation else { return Ok(Activation::Identity) };
        let activation = match (activation.is_relu()?, parameter.is_null()) {
            (false, true) => Activation::Identity,
            (false, false) => {
                return Err(Refusal::Abi(
                    nnp_status::nnp_status_invalid_pooling_stride,
                    "the identity takes no parameter",
                ));
            }
            (true, true) => Activation::Relu(0.0),
            // SAFETY: the caller vouches for the memory.
            (true, false) => Activation::Relu(unsafe { read_value(parameter.cast()) }?),
        };
        activation.function()?;
        Ok(activation)
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn compute(
        &self,
        context: &Context,
        notes: &mut Notes,
        convolution: &Convolution,
        strategy: Strategy,
        pass: Pass,
    ) -> Result<(), Refusal> {
        let weights = convolution.engine.lens()[1];
        // SAFETY: the caller vouches for the memory, and `check` for the rest.
        unsafe {
            // A buffer without a size is refused before the kernel is read.
            self.workspace.array(|| 0)?;
            let (call, weights) = match (strategy, self.operands) {
                (Strategy::Precompute, Pointers::Output { kernel, .. }) => {
                    notes.add(format_args!("precompute"));
                    let kernel = Array::read(kernel, weights);
                    let len = convolution.precomputed_len(context)?;
                    let result = self.workspace.array(|| len)?;
                    check(&[kernel.extent(), result.extent()])?;
                    return Ok(convolution.precompute(context, kernel.slice(), result.slice_mut())?);
                }
                (Strategy::Reuse, Pointers::Output { kernel, .. }) => {
                    read_value(kernel)?;
                    let has_workspace = !self.workspace.buffer.is_null();
                    convolution
                        .precomputed(context)
                        .call(has_workspace, |index| Some(kernel.add(index).read()))?
                }
                _ => (convolution.call(context, pass)?, 0..weights),
            };
            self.operands.run(&call, weights, self.workspace, notes)
        }
    }
}
