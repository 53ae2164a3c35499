//! Fully connected layers and their gradients.

use super::call::{Notes, enter};
use super::memory::{Array, check};
use super::status::{Refusal, nnp_status};
use super::types::{PoolHandle, nnp_profile};
use crate::FullyConnected;
use std::ffi::c_void;
use std::ptr::null_mut;

/// Logs and checks the shape. Returns the lengths of the input, the kernel and the output too.
fn layer<Weight>(
    notes: &mut Notes,
    batch_size: usize,
    input_channels: usize,
    output_channels: usize,
) -> Result<(FullyConnected, [usize; 3]), Refusal> {
    notes.add(format_args!("batch={batch_size} channels={input_channels}->{output_channels}"));
    let layer = FullyConnected { batch_size, input_channels, output_channels };
    Ok((layer, layer.lens::<Weight>()?))
}

/// # Safety
/// Each pointer is NULL or has its length.
unsafe fn operands<'a, Weight>(
    lens: [usize; 3],
    input: *const f32,
    kernel: *const Weight,
    output: *mut f32,
) -> Result<Operands<'a, Weight>, Refusal> {
    let input = Array::read(input, lens[0]);
    let kernel = Array::read(kernel, lens[1]);
    let output = Array::written(output, lens[2]);
    check(&[input.extent(), kernel.extent(), output.extent()])?;
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    Ok(unsafe { (input.slice(), kernel.slice(), output.slice_mut()) })
}

type Operands<'a, Weight> = (&'a [f32], &'a [Weight], &'a mut [f32]);

/// Multiplies a batch of vectors by a kernel. There is no bias.
///
/// # Safety
/// `input` is `[batch_size][input_channels]`, `kernel` is `[output_channels][input_channels]`, and `output`
/// is `[batch_size][output_channels]`. `profile` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_fully_connected_output(
    batch_size: usize,
    input_channels: usize,
    output_channels: usize,
    input: *const f32,
    kernel: *const f32,
    output: *mut f32,
    threadpool: PoolHandle,
    profile: *mut nnp_profile,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        enter("nnp_fully_connected_output", threadpool, profile, |context, notes| {
            let (layer, lens) = layer::<f32>(notes, batch_size, input_channels, output_channels)?;
            let (input, kernel, output) = operands(lens, input, kernel, output)?;
            Ok(layer.output(context, input, kernel, output)?)
        })
    }
}

/// Multiplies one vector by a kernel. There is no bias.
///
/// # Safety
/// `input` is `[input_channels]`, `kernel` is `[output_channels][input_channels]`, and `output` is
/// `[output_channels]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_fully_connected_inference(
    input_channels: usize,
    output_channels: usize,
    input: *const f32,
    kernel: *const f32,
    output: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        enter("nnp_fully_connected_inference", threadpool, null_mut(), |context, notes| {
            let (layer, lens) = layer::<f32>(notes, 1, input_channels, output_channels)?;
            let (input, kernel, output) = operands(lens, input, kernel, output)?;
            Ok(layer.output(context, input, kernel, output)?)
        })
    }
}

/// Multiplies one vector by a kernel of 16-bit floats in Arm's alternative format. That is IEEE half
/// precision, except that the largest exponent is an ordinary one: 0x7C00 is 65536, not infinity.
///
/// # Safety
/// The shapes are those of `nnp_fully_connected_inference`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_fully_connected_inference_f16f32(
    input_channels: usize,
    output_channels: usize,
    input: *const f32,
    kernel: *const c_void,
    output: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        enter("nnp_fully_connected_inference_f16f32", threadpool, null_mut(), |context, notes| {
            let (layer, lens) = layer::<u16>(notes, 1, input_channels, output_channels)?;
            let (input, kernel, output) = operands(lens, input, kernel.cast(), output)?;
            Ok(layer.output_with_halves(context, input, kernel, output)?)
        })
    }
}

/// Computes the gradient of a fully connected layer's input. An extension.
///
/// # Safety
/// Each gradient has the shape of its tensor in `nnp_fully_connected_output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_fully_connected_input_gradient(
    batch_size: usize,
    input_channels: usize,
    output_channels: usize,
    grad_output: *const f32,
    kernel: *const f32,
    grad_input: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        enter("nnp_fully_connected_input_gradient", threadpool, null_mut(), |context, notes| {
            let (layer, [inputs, weights, outputs]) =
                layer::<f32>(notes, batch_size, input_channels, output_channels)?;
            let (grad_output, kernel, grad_input) =
                operands([outputs, weights, inputs], grad_output, kernel, grad_input)?;
            Ok(layer.input_gradient(context, grad_output, kernel, grad_input)?)
        })
    }
}

/// Computes the gradients of a fully connected layer's kernel and bias, summed over the batch. An extension.
///
/// # Safety
/// Each gradient has the shape of its tensor in `nnp_fully_connected_output`. `grad_bias` is
/// `[output_channels]`, or NULL to skip it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_fully_connected_kernel_gradient(
    batch_size: usize,
    input_channels: usize,
    output_channels: usize,
    input: *const f32,
    grad_output: *const f32,
    grad_kernel: *mut f32,
    grad_bias: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        enter("nnp_fully_connected_kernel_gradient", threadpool, null_mut(), |context, notes| {
            let (layer, [inputs, weights, outputs]) =
                layer::<f32>(notes, batch_size, input_channels, output_channels)?;
            let input = Array::read(input, inputs);
            let grads = Array::read(grad_output, outputs);
            let kernel = Array::written(grad_kernel, weights);
            let bias = Array::written(grad_bias, output_channels).or_null();
            check(&[input.extent(), grads.extent(), kernel.extent(), bias.extent()])?;
            Ok(layer.kernel_gradient(
                context,
                input.slice(),
                grads.slice(),
                kernel.slice_mut(),
                bias.optional_mut(),
            )?)
        })
    }
}
