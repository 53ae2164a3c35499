//! The validation order and the workspace protocol that all seven convolution functions share.

use super::call::{Notes, enter};
use super::memory::{Array, check, read_value};
use super::status::{Refusal, nnp_status};
use super::types::{ActivationValue, AlgorithmValue, PoolHandle, Strategy, StrategyValue, nnp_profile};
use crate::error::require;
use crate::layers::convolution::Tensors;
use crate::{Activation, Context, Conv2d, Convolution, Error, Pass};
use std::ffi::c_void;

pub(super) enum Layer {
    /// One of NNPACK's own functions, whose padding must be smaller than the kernel.
    Classic(AlgorithmValue, Conv2d),
    General(*const Conv2d),
}

#[derive(Clone, Copy)]
pub(super) enum Operands {
    Output {
        strategy: StrategyValue,
        input: *const f32,
        kernel: *const f32,
        bias: *const f32,
        output: *mut f32,
    },
    InputGradient {
        grad_output: *const f32,
        kernel: *const f32,
        grad_input: *mut f32,
    },
    KernelGradient {
        input: *const f32,
        grad_output: *const f32,
        grad_kernel: *mut f32,
        grad_bias: *mut f32,
    },
}

pub(super) struct Call {
    pub layer: Layer,
    pub operands: Operands,
    pub workspace: (*mut c_void, *mut usize),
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
                let pass = match self.operands {
                    Operands::Output { .. } if strategy == Strategy::Reuse => Pass::PrecomputedOutput,
                    Operands::Output { .. } => Pass::Output,
                    Operands::InputGradient { .. } => Pass::InputGradient,
                    Operands::KernelGradient { .. } => Pass::KernelGradient,
                };
                let (buffer, size) = self.workspace;
                if !buffer.is_null() || size.is_null() {
                    return self.compute(context, notes, &convolution, strategy, pass);
                }
                check(&[Array::written(size, 1).extent()])?;
                let floats = if strategy == Strategy::Precompute {
                    convolution.precomputed_len(context)
                } else {
                    convolution.workspace_len(context, pass)
                }?;
                notes.add(format_args!("query={}", 4 * floats));
                size.write(4 * floats);
                Ok(())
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
        layer.check()?;
        // SAFETY: the caller's promise is the same.
        let activation = unsafe { self.activation() }?;
        let strategy =
            if let Operands::Output { strategy, .. } = self.operands { Some(strategy) } else { None };
        require(strategy.is_some() || activation == Activation::Identity, Error::UnsupportedActivation)?;
        let algorithm = algorithm.decode()?;
        algorithm.choice(&layer)?;
        Ok(match strategy.map_or(Ok(Strategy::Compute), StrategyValue::decode)? {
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
        activation.rectifier()?;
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
        let (buffer, size) = self.workspace;
        let [inputs, weights, outputs] = convolution.lens();
        // SAFETY: the caller vouches for the memory, and `check` for the rest.
        unsafe {
            let offered = if buffer.is_null() { 0 } else { read_value(size)? / 4 };
            // Only the part that will be used has to be clear of the tensors.
            let workspace = |used: usize| {
                Array::written(buffer.cast::<f32>(), offered.min(used).min(isize::MAX as usize / 4))
            };
            let (schedule, weights) = match (strategy, self.operands) {
                (Strategy::Precompute, Operands::Output { kernel, .. }) => {
                    notes.add(format_args!("precompute"));
                    let kernel = Array::read(kernel, weights);
                    let result = workspace(convolution.precomputed_len(context)?);
                    check(&[kernel.extent(), result.extent()])?;
                    return Ok(convolution.precompute(context, kernel.slice(), result.slice_mut())?);
                }
                (Strategy::Reuse, Operands::Output { kernel, .. }) => {
                    read_value(kernel)?;
                    convolution
                        .precomputed(context)
                        .schedule(!buffer.is_null(), |index| Some(kernel.add(index).read()))?
                }
                _ => (convolution.schedule(context, pass)?, 0..weights),
            };
            notes.add(format_args!("algorithm={schedule}"));
            let workspace = workspace(if buffer.is_null() { 0 } else { schedule.workspace_len() }).or_null();
            let channels = convolution.output_channels();
            let tensors = match self.operands {
                Operands::Output { input, kernel, bias, output, .. } => {
                    let input = Array::read(input, inputs);
                    let kernel = Array::read(kernel, weights.end);
                    let bias = Array::read(bias, channels).or_null();
                    let output = Array::written(output, outputs);
                    check(&[
                        input.extent(),
                        kernel.extent(),
                        bias.extent(),
                        output.extent(),
                        workspace.extent(),
                    ])?;
                    let epilogue = convolution.epilogue(bias.optional());
                    Tensors::for_output(input.slice(), &kernel.slice()[weights], output.slice_mut(), epilogue)
                }
                Operands::InputGradient { grad_output, kernel, grad_input } => {
                    let grads = Array::read(grad_output, outputs);
                    let kernel = Array::read(kernel, weights.end);
                    let result = Array::written(grad_input, inputs);
                    check(&[grads.extent(), kernel.extent(), result.extent(), workspace.extent()])?;
                    Tensors::for_input_gradient(grads.slice(), kernel.slice(), result.slice_mut())
                }
                Operands::KernelGradient { input, grad_output, grad_kernel, grad_bias } => {
                    let (input, grads) = (Array::read(input, inputs), Array::read(grad_output, outputs));
                    let result = Array::written(grad_kernel, weights.end);
                    let bias = Array::written(grad_bias, channels).or_null();
                    check(&[
                        input.extent(),
                        grads.extent(),
                        result.extent(),
                        bias.extent(),
                        workspace.extent(),
                    ])?;
                    Tensors::for_kernel_gradient(
                        input.slice(),
                        grads.slice(),
                        result.slice_mut(),
                        bias.optional_mut(),
                    )
                }
            };
            Ok(schedule.run(&tensors, workspace.optional_mut())?)
        }
    }
}
