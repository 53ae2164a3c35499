//! PReLU and its gradients.

use super::call::{Notes, enter};
use super::memory::{Array, check};
use super::status::{Refusal, nnp_status};
use super::types::{DatatypeValue, PoolHandle, nnp_datatype};
use crate::layers::prelu::check_rank;
use crate::layers::shape::tensor_len;
use crate::{Context, Element, Prelu};
use half::{bf16, f16};
use std::ffi::c_void;
use std::ptr::null_mut;

/// The arguments of either pass. Only the gradient has `grads`.
struct Call {
    datatype: DatatypeValue,
    rank: usize,
    shapes: [*const usize; 2],
    input: *const c_void,
    slope: *const f32,
    result: *mut c_void,
    grads: Option<(*const c_void, *mut f32)>,
}

impl Call {
    /// # Safety
    /// Each pointer is NULL or has the length of its tensor.
    unsafe fn run(&self, context: &Context, notes: &mut Notes) -> Result<(), Refusal> {
        let datatype = self.datatype.decode()?;
        check_rank(self.rank)?;
        let [shape, slope_shape] = self.shapes.map(|shape| Array::read(shape, self.rank));
        check(&[shape.extent(), slope_shape.extent()])?;
        // SAFETY: the caller vouches for the memory, and `check` for the rest.
        unsafe {
            notes.add(format_args!("{datatype:?} shape={:?} slope={:?}", shape.slice(), slope_shape.slice()));
            let layer = Prelu::new(shape.slice(), slope_shape.slice())?;
            match datatype {
                nnp_datatype::nnp_datatype_s64 | nnp_datatype::nnp_datatype_bool => {
                    unreachable!("they are not decoded")
                }
                nnp_datatype::nnp_datatype_f32 => self.run_as::<f32>(context, &layer),
                nnp_datatype::nnp_datatype_f16 => self.run_as::<f16>(context, &layer),
                nnp_datatype::nnp_datatype_bf16 => self.run_as::<bf16>(context, &layer),
                nnp_datatype::nnp_datatype_s32 => self.run_as::<i32>(context, &layer),
                nnp_datatype::nnp_datatype_s8 => self.run_as::<i8>(context, &layer),
                nnp_datatype::nnp_datatype_u8 => self.run_as::<u8>(context, &layer),
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`].
    unsafe fn run_as<T: Element>(&self, context: &Context, layer: &Prelu) -> Result<(), Refusal> {
        let len = tensor_len::<T>(&[layer.lens()[0]])?;
        let slope_len = layer.lens()[1];
        let result = Array::written(self.result.cast::<T>(), len);
        let result = if self.grads.is_some() { result.or_null() } else { result };
        let input = Array::read(self.input.cast(), len).or_in_place(&result);
        let slope = Array::read(self.slope, slope_len);
        // SAFETY: the caller vouches for the memory, and `check` for the rest.
        unsafe {
            let Some((grads, grad_slope)) = self.grads else {
                check(&[input.extent(), slope.extent(), result.extent()])?;
                return Ok(layer.output(context, input.source(), slope.slice(), result.slice_mut())?);
            };
            let grads = Array::read(grads.cast(), len).or_in_place(&result);
            let grad_slope = Array::written(grad_slope, slope_len).or_null();
            check(&[grads.extent(), input.extent(), slope.extent(), result.extent(), grad_slope.extent()])?;
            Ok(layer.gradient(
                context,
                grads.source(),
                input.source(),
                slope.slice(),
                result.optional_mut(),
                grad_slope.optional_mut(),
            )?)
        }
    }
}

/// Computes `x > 0 ? x : x * slope`, with the slope broadcast. An extension.
///
/// `rank` is 1 to 8, and each `slope_shape[i]` is 1 or `shape[i]`. The product is taken in single precision,
/// or in double for `s32`, and rounded to nearest even. Integers saturate, and NaN becomes 0 in them.
///
/// # Safety
/// Both shapes have `rank` sides, and the tensors have those shapes. `output` may be `input`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_prelu_output(
    datatype: DatatypeValue,
    rank: usize,
    shape: *const usize,
    slope_shape: *const usize,
    input: *const c_void,
    slope: *const f32,
    output: *mut c_void,
    threadpool: PoolHandle,
) -> nnp_status {
    let call =
        Call { datatype, rank, shapes: [shape, slope_shape], input, slope, result: output, grads: None };
    // SAFETY: the caller vouches for the memory.
    unsafe { enter("nnp_prelu_output", threadpool, null_mut(), |context, notes| call.run(context, notes)) }
}

/// Computes both gradients of `nnp_prelu_output` in one pass: `x > 0 ? g : g * slope` for the input, and for
/// the slope the sum of `min(x, 0) * g` over the axes that it is broadcast along. An extension.
///
/// # Safety
/// Each gradient has the shape of its tensor. Either result may be NULL to skip it. `grad_input` may be
/// `grad_output`, `input`, or both.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_prelu_gradient(
    datatype: DatatypeValue,
    rank: usize,
    shape: *const usize,
    slope_shape: *const usize,
    grad_output: *const c_void,
    input: *const c_void,
    slope: *const f32,
    grad_input: *mut c_void,
    grad_slope: *mut f32,
    threadpool: PoolHandle,
) -> nnp_status {
    let grads = Some((grad_output, grad_slope));
    let call = Call { datatype, rank, shapes: [shape, slope_shape], input, slope, result: grad_input, grads };
    // SAFETY: the caller vouches for the memory.
    unsafe { enter("nnp_prelu_gradient", threadpool, null_mut(), |context, notes| call.run(context, notes)) }
}
