//! ReLU, softmax and their gradients.

use super::call::enter;
use super::memory::{Array, check};
use super::status::nnp_status;
use super::types::PoolHandle;
use crate::error::require;
use crate::layers::shape::tensor_len;
use crate::{
    Context, Error, Source, relu, relu_gradient, softmax, softmax_axis, softmax_axis_gradient,
    softmax_gradient,
};
use std::ptr::null_mut;

/// Runs a layer whose operands and result all have `[batch_size, channels, positions]` floats.
///
/// # Safety
/// Each pointer is NULL or has that many, and `pool` is NULL or a live pool.
unsafe fn over_rows<const N: usize>(
    name: &str,
    [batch_size, channels, positions]: [usize; 3],
    operands: [*const f32; N],
    result: *mut f32,
    pool: PoolHandle,
    layer: impl FnOnce(&Context, [Source; N], &mut [f32]) -> Result<(), Error>,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        enter(name, pool, null_mut(), |context, notes| {
            notes.add(format_args!("batch={batch_size} channels={channels}"));
            if positions != 1 {
                notes.add(format_args!("positions={positions}"));
            }
            require(batch_size > 0, Error::BatchSize)?;
            require(channels > 0, Error::Channels)?;
            require(positions > 0, Error::InputSize)?;
            let len = tensor_len::<f32>(&[batch_size, channels, positions])?;
            let result = Array::written(result, len);
            let operands = operands.map(|operand| Array::read(operand, len).or_in_place(&result));
            check(&[result.extent(), operands[0].extent(), operands[N - 1].extent()])?;
            Ok(layer(context, operands.map(|operand| operand.source()), result.slice_mut())?)
        })
    }
}

/// Computes `signbit(x) ? x * negative_slope : x` for each element.
///
/// # Safety
/// Both tensors hold `batch_size * channels` floats. `output` may be `input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_relu_output(
    batch_size: usize,
    channels: usize,
    input: *const f32,
    output: *mut f32,
    negative_slope: f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller's promise is the same.
    unsafe {
        over_rows(
            "nnp_relu_output",
            [batch_size, channels, 1],
            [input],
            output,
            threadpool,
            |context, [input], output| relu(context, input, output, negative_slope),
        )
    }
}

/// Computes `signbit(x) ? g * negative_slope : g` for each input `x` and output gradient `g`.
///
/// # Safety
/// All tensors hold `batch_size * channels` floats. `grad_input` may be either of the others, or both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_relu_input_gradient(
    batch_size: usize,
    channels: usize,
    grad_output: *const f32,
    input: *const f32,
    grad_input: *mut f32,
    negative_slope: f32,
    threadpool: PoolHandle,
) -> nnp_status {
    let name = "nnp_relu_input_gradient";
    let shape = [batch_size, channels, 1];
    // SAFETY: the caller's promise is the same.
    unsafe {
        over_rows(
            name,
            shape,
            [grad_output, input],
            grad_input,
            threadpool,
            |context, [grads, input], result| relu_gradient(context, grads, input, result, negative_slope),
        )
    }
}

/// Turns each row of `channels` values into probabilities.
///
/// Any finite row is right, whatever its spread, and -infinity gives 0. A row with NaN, +infinity, or only
/// -infinity gives NaN throughout.
///
/// # Safety
/// Both tensors hold `batch_size * channels` floats. `output` may be `input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_softmax_output(
    batch_size: usize,
    channels: usize,
    input: *const f32,
    output: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller's promise is the same.
    unsafe {
        over_rows(
            "nnp_softmax_output",
            [batch_size, channels, 1],
            [input],
            output,
            threadpool,
            |context, [input], output| softmax(context, channels, input, output),
        )
    }
}

/// Computes the gradient of a softmax's input from its output and the gradient of that. An extension.
///
/// # Safety
/// All tensors hold `batch_size * channels` floats. `grad_input` may be either of the others, or both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_softmax_input_gradient(
    batch_size: usize,
    channels: usize,
    grad_output: *const f32,
    output: *const f32,
    grad_input: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    let name = "nnp_softmax_input_gradient";
    let shape = [batch_size, channels, 1];
    // SAFETY: the caller's promise is the same.
    unsafe {
        over_rows(
            name,
            shape,
            [grad_output, output],
            grad_input,
            threadpool,
            |context, [grads, output], result| softmax_gradient(context, channels, grads, output, result),
        )
    }
}

/// As `nnp_softmax_output`, along the middle axis of `[batch_size][channels][positions]`. An extension.
///
/// # Safety
/// Both tensors have that shape. `output` may be `input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_softmax_axis_output(
    batch_size: usize,
    channels: usize,
    positions: usize,
    input: *const f32,
    output: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    let shape = [batch_size, channels, positions];
    // SAFETY: the caller's promise is the same.
    unsafe {
        over_rows(
            "nnp_softmax_axis_output",
            shape,
            [input],
            output,
            threadpool,
            |context, [input], output| softmax_axis(context, channels, positions, input, output),
        )
    }
}

/// Computes the gradient of `nnp_softmax_axis_output`'s input from its output and the gradient of that.
/// An extension.
///
/// # Safety
/// All tensors are `[batch_size][channels][positions]`. `grad_input` may be either of the others, or both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_softmax_axis_input_gradient(
    batch_size: usize,
    channels: usize,
    positions: usize,
    grad_output: *const f32,
    output: *const f32,
    grad_input: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    let name = "nnp_softmax_axis_input_gradient";
    let shape = [batch_size, channels, positions];
    // SAFETY: the caller's promise is the same.
    unsafe {
        over_rows(
            name,
            shape,
            [grad_output, output],
            grad_input,
            threadpool,
            |context, [grads, output], result| {
                softmax_axis_gradient(context, channels, positions, grads, output, result)
            },
        )
    }
}
