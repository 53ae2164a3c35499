//! Pooling and its gradient.

use super::call::{Notes, enter};
use super::memory::{Array, check, read_value};
use super::status::{Refusal, nnp_status};
use super::types::{PoolHandle, nnp_pooling2d};
use crate::{Context, Padding, Pooling, Pooling2d, PoolingKind, Size};
use std::ptr::null_mut;

fn describe(notes: &mut Notes, layer: &Pooling2d) {
    let Pooling2d { batch_size, channels, input_size, input_padding, pooling_size, stride, kind } = layer;
    notes.add(format_args!(
        "batch={batch_size} channels={channels} input={input_size} padding={input_padding} window={pooling_size} \
         stride={stride} kind={kind:?}"
    ));
}

/// # Safety
/// `layer` is NULL or readable.
unsafe fn read_layer(
    notes: &mut Notes,
    layer: *const nnp_pooling2d,
) -> Result<(Pooling, PoolingKind), Refusal> {
    // SAFETY: the caller's promise is the same.
    let nnp_pooling2d { batch_size, channels, input_size, input_padding, pooling_size, stride, kind } =
        unsafe { read_value(layer) }?;
    // An unknown kind is reported after the faults of the shape, but before its size.
    let kind = kind.decode();
    let layer = Pooling2d {
        batch_size,
        channels,
        input_size,
        input_padding,
        pooling_size,
        stride,
        kind: kind.unwrap_or(PoolingKind::Max),
    };
    describe(notes, &layer);
    layer.check()?;
    let kind = kind?;
    Ok((Pooling::new(&layer)?, kind))
}

/// # Safety
/// Each pointer is NULL or has the length of its tensor.
unsafe fn pool(
    context: &Context,
    pooling: &Pooling,
    input: *const f32,
    output: *mut f32,
) -> Result<(), Refusal> {
    let input = Array::read(input, pooling.lens()[0]);
    let output = Array::written(output, pooling.lens()[1]);
    check(&[input.extent(), output.extent()])?;
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    Ok(unsafe { pooling.output(context, input.slice(), output.slice_mut()) }?)
}

/// Takes the maximum of each window. An output side is `ceil(max(padded input - window, 0) / stride) + 1`.
///
/// Padding takes no part. A window that holds NaN gives NaN, and one that holds nothing gives -infinity.
/// The stride may not exceed the window, and each padding must be smaller than it.
///
/// # Safety
/// Both tensors are `[batch_size][channels][y][x]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_max_pooling_output(
    batch_size: usize,
    channels: usize,
    input_size: Size,
    input_padding: Padding,
    pooling_size: Size,
    pooling_stride: Size,
    input: *const f32,
    output: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    let layer = Pooling2d {
        batch_size,
        channels,
        input_size,
        input_padding,
        pooling_size,
        stride: pooling_stride,
        kind: PoolingKind::Max,
    };
    // SAFETY: the caller vouches for the memory.
    unsafe {
        enter("nnp_max_pooling_output", threadpool, null_mut(), |context, notes| {
            describe(notes, &layer);
            layer.check_for_rounding_up()?;
            if batch_size == 0 || channels == 0 {
                Ok(())
            } else {
                pool(context, &Pooling::rounding_up(&layer)?, input, output)
            }
        })
    }
}

/// Takes the maximum or the average of each window. One of padding alone gives -infinity or 0. An extension.
///
/// # Safety
/// Both tensors are `[batch_size][channels][y][x]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_pooling2d_output(
    layer: *const nnp_pooling2d,
    input: *const f32,
    output: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        enter("nnp_pooling2d_output", threadpool, null_mut(), |context, notes| {
            pool(context, &read_layer(notes, layer)?.0, input, output)
        })
    }
}

/// Computes the gradient of `nnp_pooling2d_output`'s input. That of a maximum goes to the first element that
/// holds it, or to the first NaN. An extension.
///
/// # Safety
/// Each gradient has the shape of its tensor. An average does not read `input`, which may then be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_pooling2d_input_gradient(
    layer: *const nnp_pooling2d,
    grad_output: *const f32,
    input: *const f32,
    grad_input: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        enter("nnp_pooling2d_input_gradient", threadpool, null_mut(), |context, notes| {
            let (pooling, kind) = read_layer(notes, layer)?;
            let [inputs, outputs] = pooling.lens();
            let input = if kind.is_max() {
                Array::read(input, inputs)
            } else {
                Array::read(std::ptr::null(), 0).or_null()
            };
            let grads = Array::read(grad_output, outputs);
            let result = Array::written(grad_input, inputs);
            check(&[grads.extent(), input.extent(), result.extent()])?;
            Ok(pooling.input_gradient(context, grads.slice(), input.optional(), result.slice_mut())?)
        })
    }
}
