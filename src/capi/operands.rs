//! A convolution's tensors and workspace as C passes them.

use super::call::Notes;
use super::memory::{Array, check, read_value};
use super::status::Refusal;
use crate::Error;
use crate::layers::convolution::{Call, Goal, Operands};
use crate::layers::shape::tensor_len;
use std::ffi::c_void;
use std::ops::Range;

#[derive(Clone, Copy)]
pub(super) enum Pointers {
    Output { input: *const f32, kernel: *const f32, bias: *const f32, residual: *const f32, output: *mut f32 },
    InputGradient { grad_output: *const f32, kernel: *const f32, grad_input: *mut f32 },
    KernelGradient { input: *const f32, grad_output: *const f32, grad_kernel: *mut f32, grad_bias: *mut f32 },
}

#[derive(Clone, Copy)]
pub(super) struct Workspace {
    pub buffer: *mut c_void,
    pub size: *mut usize,
}

impl Workspace {
    pub fn is_query(self) -> bool {
        self.buffer.is_null() && !self.size.is_null()
    }

    /// # Safety
    /// `size` is misaligned or writable.
    pub unsafe fn answer(
        self,
        notes: &mut Notes,
        floats: impl FnOnce() -> Result<usize, Error>,
    ) -> Result<(), Refusal> {
        check(&[Array::written(self.size, 1).extent()])?;
        let bytes = size_of::<f32>() * tensor_len::<f32>(&[floats()?])?;
        notes.add(format_args!("query={bytes}"));
        // SAFETY: the caller vouches for the memory.
        unsafe { self.size.write(bytes) };
        Ok(())
    }

    /// As much of the buffer as will be `used`. Only that part has to be clear of the tensors.
    ///
    /// # Safety
    /// `size` is NULL, misaligned or readable.
    pub unsafe fn array(self, used: impl FnOnce() -> usize) -> Result<Array<f32>, Refusal> {
        if self.buffer.is_null() {
            return Ok(Array::written(self.buffer.cast(), 0));
        }
        // SAFETY: the caller vouches for the memory.
        let offered = unsafe { read_value(self.size) }?.min(isize::MAX as usize) / size_of::<f32>();
        Ok(Array::written(self.buffer.cast(), offered.min(used())))
    }
}

impl Pointers {
    pub fn goal(&self) -> Goal {
        match self {
            Self::Output { .. } => Goal::Output,
            Self::InputGradient { .. } => Goal::InputGradient,
            Self::KernelGradient { .. } => Goal::KernelGradient,
        }
    }

    /// Checks the pointers against one another, and runs the pass. `weights` are the floats of the kernel that it uses.
    ///
    /// # Safety
    /// Each pointer is NULL or has what the header promises.
    pub unsafe fn run(
        self,
        call: &Call,
        weights: Range<usize>,
        workspace: Workspace,
        notes: &mut Notes,
    ) -> Result<(), Refusal> {
        let [inputs, _, outputs] = call.engine.lens();
        let channels = call.engine.output_channels();
        notes.add(format_args!("algorithm={call}"));
        // SAFETY: the caller vouches for the memory, and `check` for the rest.
        unsafe {
            let workspace = workspace.array(|| call.workspace_len())?.or_null();
            let operands = match self {
                Self::Output { input, kernel, bias, residual, output } => {
                    let input = Array::read(input, inputs);
                    let kernel = Array::read(kernel, weights.end);
                    let bias = Array::read(bias, channels).or_null();
                    let residual = Array::read(residual, outputs).or_null();
                    let output = Array::written(output, outputs);
                    check(&[
                        input.extent(),
                        kernel.extent(),
                        bias.extent(),
                        residual.extent(),
                        output.extent(),
                        workspace.extent(),
                    ])?;
                    Operands::Output {
                        input: input.slice(),
                        kernel: &kernel.slice()[weights],
                        bias: bias.optional(),
                        residual: residual.optional(),
                        output: output.slice_mut(),
                    }
                }
                Self::InputGradient { grad_output, kernel, grad_input } => {
                    let grads = Array::read(grad_output, outputs);
                    let kernel = Array::read(kernel, weights.end);
                    let result = Array::written(grad_input, inputs);
                    check(&[grads.extent(), kernel.extent(), result.extent(), workspace.extent()])?;
                    Operands::InputGradient {
                        grad_output: grads.slice(),
                        kernel: kernel.slice(),
                        grad_input: result.slice_mut(),
                    }
                }
                Self::KernelGradient { input, grad_output, grad_kernel, grad_bias } => {
                    let input = Array::read(input, inputs);
                    let grads = Array::read(grad_output, outputs);
                    let result = Array::written(grad_kernel, weights.end);
                    let bias = Array::written(grad_bias, channels).or_null();
                    check(&[
                        input.extent(),
                        grads.extent(),
                        result.extent(),
                        bias.extent(),
                        workspace.extent(),
                    ])?;
                    Operands::KernelGradient {
                        input: input.slice(),
                        grad_output: grads.slice(),
                        grad_kernel: result.slice_mut(),
                        grad_bias: bias.optional_mut(),
                    }
                }
            };
            Ok(call.run(operands, workspace.optional_mut())?)
        }
    }
}
