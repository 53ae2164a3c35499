//! Convolutions that own their weights.

use super::call::enter;
use super::conv_types::nnp_conv;
use super::memory::{Array, check};
use super::status::nnp_status;
use super::types::PoolHandle;
use crate::{Error, PreparedConv};
use std::ptr::null_mut;

/// Extension: a layer with its weights and its plan. It never changes, so any number of threads may run it at once.
pub struct nnp_prepared_conv(PreparedConv);

/// Extension: does once all that depends only on the weights. The caller may then free them.
///
/// # Safety
/// `kernel` and `bias` have the shapes that `layer` gives them. `bias` may be NULL. `prepared` is writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_prepared_conv_create(
    layer: *const nnp_conv,
    kernel: *const f32,
    bias: *const f32,
    prepared: *mut *mut nnp_prepared_conv,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        enter("nnp_prepared_conv_create", threadpool, null_mut(), |context, notes| {
            let conv = nnp_conv::decode(layer)?;
            notes.add(format_args!("{conv}"));
            let layer = conv.build()?;
            let kernel = Array::read(kernel, layer.lens().kernel);
            let bias = Array::read(bias, layer.lens().bias).or_null();
            check(&[kernel.extent(), bias.extent(), Array::written(prepared, 1).extent()])?;
            // Unlike a `Box`, a vector can report that memory is short.
            let mut home = Vec::new();
            home.try_reserve_exact(1).map_err(|_| Error::OutOfMemory)?;
            home.push(nnp_prepared_conv(layer.prepare(context, kernel.slice(), bias.optional())?));
            prepared.write(Box::into_raw(home.into_boxed_slice()).cast());
            Ok(())
        })
    }
}

/// Extension: computes `function(sum + bias + residual)` for any batch and input size. It is fastest near those that
/// the layer was made for; a repeated call neither plans nor allocates, for up to eight pairs of a size and a thread count.
///
/// # Safety
/// `input_size` holds the layer's `rank` sides, and each tensor has the shape that follows. `residual` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_prepared_conv_output(
    prepared: *const nnp_prepared_conv,
    batch_size: usize,
    input_size: *const usize,
    input: *const f32,
    residual: *const f32,
    output: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        enter("nnp_prepared_conv_output", threadpool, null_mut(), |context, notes| {
            check(&[Array::read(prepared, 1).extent()])?;
            let prepared = &(*prepared).0;
            let sides = Array::read(input_size, prepared.conv().rank);
            check(&[sides.extent()])?;
            let conv = prepared.conv().batch_size(batch_size).input_size(sides.slice());
            notes.add(format_args!("{conv}"));
            let is_resized = (conv.batch_size, conv.input_size)
                != (prepared.conv().batch_size, prepared.conv().input_size);
            let engine = if is_resized { &conv.engine()? } else { prepared.engine() };
            let [inputs, _, outputs] = engine.lens();
            let input = Array::read(input, inputs);
            let residual = Array::read(residual, outputs).or_null();
            let output = Array::written(output, outputs);
            check(&[input.extent(), residual.extent(), output.extent()])?;
            let note = |methods: &dyn std::fmt::Display| notes.add(format_args!("algorithm={methods}"));
            Ok(prepared.run(context, engine, input.slice(), residual.optional(), output.slice_mut(), note)?)
        })
    }
}

/// Extension: frees a prepared layer. It works before `nnp_initialize` and after `nnp_deinitialize`.
///
/// # Safety
/// `prepared` is NULL, or a layer that no call is using and that is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_prepared_conv_destroy(prepared: *mut nnp_prepared_conv) {
    if !prepared.is_null() {
        // SAFETY: `create` boxed a slice of one, which has the layout of its element.
        drop(unsafe { Box::from_raw(prepared) });
    }
}
