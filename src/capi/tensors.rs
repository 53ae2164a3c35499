//! What models, runners and plans share: descriptions of tensors, and calls that leave a message.

use super::call::enter;
use super::memory::{Array, Extent, check};
use super::status::{Refusal, nnp_status, text};
use super::types::{DatatypeValue, PoolHandle, nnp_datatype};
use crate::graph::{ensure, refusal};
use crate::{Context, ElementType, ModelError, TensorInfo};
use std::ffi::{CString, c_char, c_int};
use std::ptr::{null, null_mut};

/// The most axes of a model's tensor.
pub const NNP_MAX_RANK: usize = 8;
/// The bytes in a buffer for a message, which is one line and ends in a zero.
pub const NNP_MESSAGE_SIZE: usize = 256;
/// `NNP_ANY_SIDE` in the header.
pub(super) const ANY_SIDE: usize = usize::MAX;

/// Extension: an input or an output of a model. Its elements are dense and row-major.
#[repr(C)]
pub struct nnp_tensor {
    /// As the file has it.
    pub name: *const c_char,
    /// Any but `bf16`.
    pub datatype: DatatypeValue,
    /// How many of `shape` count.
    pub rank: usize,
    /// Outermost first. A side that is not the same for every input is `NNP_ANY_SIDE`.
    pub shape: [usize; NNP_MAX_RANK],
}

fn datatype_of(element: ElementType) -> c_int {
    (match element {
        ElementType::F32 => nnp_datatype::nnp_datatype_f32,
        ElementType::F16 => nnp_datatype::nnp_datatype_f16,
        ElementType::I64 => nnp_datatype::nnp_datatype_s64,
        ElementType::I32 => nnp_datatype::nnp_datatype_s32,
        ElementType::I8 => nnp_datatype::nnp_datatype_s8,
        ElementType::U8 => nnp_datatype::nnp_datatype_u8,
        ElementType::Bool => nnp_datatype::nnp_datatype_bool,
        ElementType::F64 => unreachable!("it is no input or output"),
    }) as c_int
}

impl nnp_tensor {
    pub(super) fn new(name: *const c_char, element: ElementType, sides: &[usize]) -> Self {
        let mut shape = [0; _];
        shape[..sides.len()].copy_from_slice(sides);
        Self { name, datatype: DatatypeValue(datatype_of(element)), rank: sides.len(), shape }
    }

    /// The shape that a caller gives an input.
    pub(super) fn shape_for(&self, info: &TensorInfo) -> Result<&[usize], ModelError> {
        ensure!(
            self.datatype.0 == datatype_of(info.element),
            Argument,
            "the input {info} is given another type"
        );
        let shape = self
            .shape
            .get(..self.rank)
            .ok_or_else(|| refusal!(Argument, "the input {info} is given {} axes", self.rank))?;
        ensure!(!shape.contains(&ANY_SIDE), Argument, "the input {info} needs a size for each free side");
        Ok(shape)
    }
}

/// A name from a file may hold anything.
pub(super) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// The elements of one of the caller's tensors.
#[derive(Clone, Copy)]
pub(super) struct Given {
    pub address: usize,
    pub element: ElementType,
    pub len: usize,
}

impl Given {
    /// One without elements may be NULL.
    pub fn start(self) -> *mut u8 {
        if self.len == 0 {
            std::ptr::dangling_mut::<i64>().cast()
        } else {
            std::ptr::with_exposed_provenance_mut(self.address)
        }
    }

    pub fn bytes(self) -> usize {
        self.len * self.element.size()
    }

    pub fn read(self) -> Option<Extent> {
        Array::read(self.start(), self.bytes()).extent_of_elements(self.element.size())
    }

    pub fn written(self) -> Option<Extent> {
        Array::written(self.start(), self.bytes()).extent_of_elements(self.element.size())
    }
}

/// Runs an entry point, and tells in `message` why it was refused.
///
/// # Safety
/// `message` is NULL or writable, and `pool` is NULL or live.
pub(super) unsafe fn explain(
    name: &str,
    message: *mut c_char,
    pool: PoolHandle,
    body: impl FnOnce(&Context) -> Result<(), Refusal>,
) -> nnp_status {
    let mut reason = None;
    // SAFETY: the caller vouches for the memory.
    unsafe {
        let status = enter(name, pool, null_mut(), |context, _| {
            body(context).inspect_err(|refusal| reason = Some(refusal.to_string()))
        });
        if !message.is_null() {
            let usual = if status == nnp_status::nnp_status_success {
                "".into()
            } else {
                text(status as c_int).to_string_lossy()
            };
            let line = reason.as_deref().unwrap_or(&usual);
            let len = line.floor_char_boundary(NNP_MESSAGE_SIZE - 1);
            message.copy_from_nonoverlapping(line.as_ptr().cast(), len);
            message.add(len).write(0);
        }
        status
    }
}

/// The same for one that makes an object.
///
/// # Safety
/// `result` is NULL or writable too.
pub(super) unsafe fn create<T>(
    name: &str,
    result: *mut *mut T,
    message: *mut c_char,
    pool: PoolHandle,
    make: impl FnOnce(&Context) -> Result<T, Refusal>,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        explain(name, message, pool, |context| {
            check(&[Array::written(result, 1).extent()])?;
            make(context).map(|made| result.write(Box::into_raw(Box::new(made))))
        })
    }
}

/// # Safety
/// `object` is NULL, or one from [`create`] that no call is using and that is not used again.
pub(super) unsafe fn destroy<T>(object: *mut T) {
    if !object.is_null() {
        // SAFETY: `create` boxed it.
        drop(unsafe { Box::from_raw(object) });
    }
}

/// # Safety
/// `count` is NULL or writable.
pub(super) unsafe fn answer(tensors: Option<&Vec<nnp_tensor>>, count: *mut usize) -> *const nnp_tensor {
    if !count.is_null() {
        // SAFETY: the caller vouches for the memory.
        unsafe { count.write_unaligned(tensors.map_or(0, Vec::len)) };
    }
    tensors.map_or(null(), Vec::as_ptr)
}
