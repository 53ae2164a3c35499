//! Any convolution with a raw kernel, and its functions on their own.

use super::call::enter;
use super::conv_types::{FunctionValue, nnp_conv};
use super::memory::{Array, check, read_value};
use super::operands::{Pointers, Workspace};
use super::status::nnp_status;
use super::types::PoolHandle;
use crate::layers::convolution::Call;
use crate::layers::shape::tensor_len;
use std::ffi::c_void;
use std::ptr::null_mut;

/// # Safety
/// Each pointer is NULL or has what the header promises.
unsafe fn run(
    name: &str,
    layer: *const nnp_conv,
    pointers: Pointers,
    workspace: Workspace,
    pool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller's promise is the same.
    unsafe {
        enter(name, pool, null_mut(), |context, notes| {
            let conv = nnp_conv::decode(layer)?;
            notes.add(format_args!("{conv}"));
            let engine = conv.engine_for(pointers.goal())?;
            let call = Call::new(&engine, engine.schedule(context, pointers.goal())?);
            if workspace.is_query() {
                return workspace.answer(notes, || Ok(call.workspace_len()));
            }
            pointers.run(&call, 0..engine.lens()[1], workspace, notes)
        })
    }
}

/// Extension: stores the sides of each output, outermost first.
///
/// # Safety
/// `output_size` has room for `rank` of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_conv_output_size(layer: *const nnp_conv, output_size: *mut usize) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        enter("nnp_conv_output_size", PoolHandle(null_mut()), null_mut(), |_, notes| {
            let conv = nnp_conv::decode(layer)?;
            notes.add(format_args!("{conv}"));
            let sides = conv.output_size(&conv.engine()?);
            let result = Array::written(output_size, conv.rank);
            check(&[result.extent()])?;
            result.slice_mut().copy_from_slice(&sides[..conv.rank]);
            Ok(())
        })
    }
}

/// Extension: computes `function(sum + bias + residual)`. The workspace is as for `nnp_convolution_output`.
///
/// # Safety
/// Each tensor has the shape that `layer` gives it. `bias` may be NULL. `residual` is NULL or has the output's
/// shape and layout; it may be the input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_conv_output(
    layer: *const nnp_conv,
    input: *const f32,
    kernel: *const f32,
    bias: *const f32,
    residual: *const f32,
    output: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    threadpool: PoolHandle,
) -> nnp_status {
    let pointers = Pointers::Output { input, kernel, bias, residual, output };
    let workspace = Workspace { buffer: workspace_buffer, size: workspace_size };
    // SAFETY: the caller's promise is the same.
    unsafe { run("nnp_conv_output", layer, pointers, workspace, threadpool) }
}

/// Extension: computes the gradient of the input from that of the sum. The function must be the identity.
///
/// # Safety
/// Each tensor has the shape that `layer` gives it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_conv_input_gradient(
    layer: *const nnp_conv,
    grad_output: *const f32,
    kernel: *const f32,
    grad_input: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    threadpool: PoolHandle,
) -> nnp_status {
    let pointers = Pointers::InputGradient { grad_output, kernel, grad_input };
    let workspace = Workspace { buffer: workspace_buffer, size: workspace_size };
    // SAFETY: the caller's promise is the same.
    unsafe { run("nnp_conv_input_gradient", layer, pointers, workspace, threadpool) }
}

/// Extension: computes the gradients of the kernel and the bias, summed over the batch. The function must be the
/// identity.
///
/// # Safety
/// Each tensor has the shape that `layer` gives it. `grad_bias` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_conv_kernel_gradient(
    layer: *const nnp_conv,
    input: *const f32,
    grad_output: *const f32,
    grad_kernel: *mut f32,
    grad_bias: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    threadpool: PoolHandle,
) -> nnp_status {
    let pointers = Pointers::KernelGradient { input, grad_output, grad_kernel, grad_bias };
    let workspace = Workspace { buffer: workspace_buffer, size: workspace_size };
    // SAFETY: the caller's promise is the same.
    unsafe { run("nnp_conv_kernel_gradient", layer, pointers, workspace, threadpool) }
}

/// Extension: applies a function to each of `count` elements.
///
/// # Safety
/// `parameters` holds `a` and `b`, or is NULL for two zeros. Both tensors hold `count` floats. `output` may be `input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_function_output(
    function: FunctionValue,
    parameters: *const f32,
    count: usize,
    input: *const f32,
    output: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        enter("nnp_function_output", threadpool, null_mut(), |context, notes| {
            function.decode([0.0; 2])?;
            let function = function.decode(if parameters.is_null() {
                [0.0; 2]
            } else {
                read_value(parameters.cast())?
            })?;
            notes.add(format_args!("function={function:?} count={count}"));
            function.checked()?;
            if tensor_len::<f32>(&[count])? == 0 {
                return Ok(());
            }
            let output = Array::written(output, count);
            let input = Array::read(input, count).or_in_place(&output);
            check(&[input.extent(), output.extent()])?;
            Ok(function.output(context, input.source(), output.slice_mut())?)
        })
    }
}
