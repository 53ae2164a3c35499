//! Whole models from ONNX files.

use super::conv_types::{NNP_CONV_PLAIN_SUMS, NNP_CONV_REDUCED_PRECISION};
use super::memory::{Array, check};
use super::status::{Refusal, nnp_status};
use super::tensors::{ANY_SIDE, answer, c_text, create, destroy, nnp_tensor};
use super::types::PoolHandle;
use crate::{Error, Model, ModelError, Precision, TensorInfo};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};

/// Extension: an ONNX model with its weights. Any number of threads may use it.
pub struct nnp_model {
    pub(super) model: Model,
    pub(super) inputs: Vec<nnp_tensor>,
    outputs: Vec<nnp_tensor>,
    /// The name of each input and output, and those of its sides.
    names: Vec<(CString, Vec<Option<CString>>)>,
    metadata: HashMap<CString, CString>,
}

fn open(flags: u32, read: impl FnOnce(Precision) -> Result<Model, ModelError>) -> Result<nnp_model, Refusal> {
    let model = read(match flags {
        0 => Precision::Full,
        NNP_CONV_PLAIN_SUMS => Precision::PlainSums,
        NNP_CONV_REDUCED_PRECISION => Precision::Reduced,
        _ => {
            return Err(
                Error::Argument("a model takes plain sums or reduced precision, and no other flag").into()
            );
        }
    })?;
    let infos = || model.inputs().iter().chain(model.outputs());
    let names_of = |info: &TensorInfo| {
        (c_text(&info.name), info.side_names.iter().map(|name| name.as_deref().map(c_text)).collect())
    };
    let names: Vec<(CString, _)> = infos().map(names_of).collect();
    let describe = |(info, (name, _)): (&TensorInfo, &(CString, _))| {
        nnp_tensor::new(
            name.as_ptr(),
            info.element,
            &info.shape.iter().map(|side| side.unwrap_or(ANY_SIDE)).collect::<Vec<_>>(),
        )
    };
    let mut inputs: Vec<nnp_tensor> = infos().zip(&names).map(describe).collect();
    let outputs = inputs.split_off(model.inputs().len());
    let metadata = model.metadata().iter().map(|(key, value)| (c_text(key), c_text(value))).collect();
    Ok(nnp_model { model, inputs, outputs, names, metadata })
}

/// Extension: reads an ONNX file, and the files of weights that it names beside it. `flags` is 0, `NNP_CONV_PLAIN_SUMS`
/// or `NNP_CONV_REDUCED_PRECISION`.
///
/// # Safety
/// `path` is UTF-8. `model` is writable. `message` is NULL, or has `NNP_MESSAGE_SIZE` bytes for the cause of a refusal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_model_load(
    path: *const c_char,
    flags: u32,
    model: *mut *mut nnp_model,
    message: *mut c_char,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        create("nnp_model_load", model, message, PoolHandle(null_mut()), |_| {
            check(&[Array::read(path, 1).extent()])?;
            let path = CStr::from_ptr(path).to_str().map_err(|_| Error::Argument("the path is not UTF-8"))?;
            open(flags, |precision| Model::load(path, precision))
        })
    }
}

/// Extension: as `nnp_model_load`, from a file's contents, which must hold all the weights. The caller may then free them.
///
/// # Safety
/// `bytes` has `size` of them. The rest is as for `nnp_model_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_model_parse(
    bytes: *const c_void,
    size: usize,
    flags: u32,
    model: *mut *mut nnp_model,
    message: *mut c_char,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        create("nnp_model_parse", model, message, PoolHandle(null_mut()), |_| {
            let bytes = Array::read(bytes.cast::<u8>(), size.min(isize::MAX as usize));
            check(&[bytes.extent()])?;
            open(flags, |precision| Model::parse(bytes.slice(), precision))
        })
    }
}

/// Extension: lists the inputs in the file's order, and stores their number. Initialisers are not among them.
///
/// # Safety
/// The list lives as long as `model`. `count` is NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_model_inputs(model: *const nnp_model, count: *mut usize) -> *const nnp_tensor {
    // SAFETY: the caller vouches for the memory.
    unsafe { answer(model.as_ref().map(|model| &model.inputs), count) }
}

/// Extension: lists the outputs in the file's order, and stores their number.
///
/// # Safety
/// As for `nnp_model_inputs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_model_outputs(model: *const nnp_model, count: *mut usize) -> *const nnp_tensor {
    // SAFETY: the caller vouches for the memory.
    unsafe { answer(model.as_ref().map(|model| &model.outputs), count) }
}

/// Extension: the value of one of the file's own keys, or NULL if it has none.
///
/// # Safety
/// `key` is NULL or ends in a zero. The text lives as long as `model`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_model_metadata(model: *const nnp_model, key: *const c_char) -> *const c_char {
    // SAFETY: the caller vouches for the memory.
    let found = unsafe {
        model.as_ref().filter(|_| !key.is_null()).and_then(|model| model.metadata.get(CStr::from_ptr(key)))
    };
    found.map_or(null(), |value| value.as_ptr())
}

/// Extension: what the file calls a free side of the input or the output with this name, or NULL if it has no name.
///
/// # Safety
/// As for `nnp_model_metadata`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_model_side_name(
    model: *const nnp_model,
    tensor: *const c_char,
    axis: usize,
) -> *const c_char {
    // SAFETY: the caller vouches for the memory.
    let found = unsafe {
        model
            .as_ref()
            .filter(|_| !tensor.is_null())
            .and_then(|model| model.names.iter().find(|(name, _)| **name == *CStr::from_ptr(tensor)))
    };
    found.and_then(|(_, sides)| sides.get(axis)?.as_ref()).map_or(null(), |name| name.as_ptr())
}

/// Extension: frees a model. Its runners and plans keep working.
///
/// # Safety
/// `model` is NULL, or one that no call is using and that is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_model_destroy(model: *mut nnp_model) {
    // SAFETY: the caller's promise is the same.
    unsafe { destroy(model) }
}
