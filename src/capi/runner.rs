//! Models for inputs of any shape.

use super::memory::{Array, check};
use super::model::nnp_model;
use super::status::{Refusal, nnp_status};
use super::tensors::{ANY_SIDE, Given, answer, c_text, create, destroy, explain, nnp_tensor};
use super::types::PoolHandle;
use crate::error::require;
use crate::graph::checked_volume;
use crate::{Canceller, Context, Error, Input, Model, Runner};
use std::cell::UnsafeCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};

/// Extension: runs a model on inputs of any shape, and owns the outputs. One thread runs it at a time.
pub struct nnp_runner {
    canceller: Canceller,
    /// Other threads may cancel while one changes this.
    state: UnsafeCell<RunnerState>,
}

struct RunnerState {
    model: Model,
    runner: Runner,
    /// The file's own shapes.
    declared: Vec<nnp_tensor>,
    names: Vec<CString>,
    latest: Option<Results>,
}

struct Results {
    tensors: Vec<nnp_tensor>,
    arrays: Vec<crate::Array>,
}

impl RunnerState {
    fn new(model: &Model, chosen: Option<Vec<&str>>) -> Result<Self, Refusal> {
        let runner = chosen.as_ref().map_or_else(|| Ok(model.runner()), |names| model.runner_for(names))?;
        let names = chosen.unwrap_or_else(|| model.outputs().iter().map(|info| &*info.name).collect());
        let declare = |info: &crate::TensorInfo| {
            nnp_tensor::new(
                null(),
                info.element,
                &info.shape.iter().map(|side| side.unwrap_or(ANY_SIDE)).collect::<Vec<_>>(),
            )
        };
        let declared = model.inputs().iter().map(declare).collect();
        Ok(Self {
            model: model.clone(),
            runner,
            declared,
            names: names.into_iter().map(c_text).collect(),
            latest: None,
        })
    }

    /// # Safety
    /// As for [`nnp_runner_run`].
    unsafe fn run(
        &mut self,
        context: &Context,
        tensors: *const nnp_tensor,
        data: *const *const c_void,
    ) -> Result<Results, Refusal> {
        let infos = self.model.inputs();
        require(!data.is_null() || infos.is_empty(), Error::Argument("the list of data is NULL"))?;
        let tensors = Array::read(tensors, infos.len()).or_null();
        let addresses = Array::read(data.cast::<usize>(), infos.len()).or_null();
        check(&[tensors.extent(), addresses.extent()])?;
        // SAFETY: the caller vouches for the memory, and `check` for the rest.
        let (tensors, addresses) =
            unsafe { (tensors.optional().unwrap_or(&self.declared), addresses.slice()) };
        let mut inputs = Vec::new();
        for ((info, tensor), &address) in infos.iter().zip(tensors).zip(addresses) {
            let shape = tensor.shape_for(info)?;
            let given = Given { address, element: info.element, len: checked_volume(shape)? };
            check(&[given.read()])?;
            // SAFETY: the same.
            let bytes = unsafe { std::slice::from_raw_parts(given.start(), given.bytes()) };
            inputs.push(Input::from_bytes(info.element, bytes).with_shape(shape));
        }
        let arrays = self.runner.run(context, &inputs)?;
        let tensors = arrays
            .iter()
            .zip(&self.names)
            .map(|(array, name)| nnp_tensor::new(name.as_ptr(), array.element(), array.shape()));
        Ok(Results { tensors: tensors.collect(), arrays })
    }
}

/// # Safety
/// `names` has `count` texts that end in a zero.
unsafe fn texts<'a>(names: *const *const c_char, count: usize) -> Result<Vec<&'a str>, Refusal> {
    let list = Array::read(names, count.min(isize::MAX as usize / size_of::<usize>()));
    check(&[list.extent()])?;
    let text = |&name: &*const c_char| {
        check(&[Array::read(name, 1).extent()])?;
        // SAFETY: the caller vouches for the memory.
        Ok(unsafe { CStr::from_ptr(name) }.to_str().map_err(|_| Error::Argument("a name is not UTF-8"))?)
    };
    // SAFETY: the same.
    unsafe { list.slice() }.iter().map(text).collect()
}

/// Extension: makes a runner that computes only the values with these names, which may be any of the main graph's.
///
/// # Safety
/// `outputs` is NULL for the file's own, or has `output_count` names. `runner` is writable. `message` is as for
/// `nnp_model_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_runner_create(
    model: *const nnp_model,
    outputs: *const *const c_char,
    output_count: usize,
    runner: *mut *mut nnp_runner,
    message: *mut c_char,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        create("nnp_runner_create", runner, message, PoolHandle(null_mut()), |_| {
            check(&[Array::read(model, 1).extent()])?;
            let chosen = (!outputs.is_null()).then(|| texts(outputs, output_count)).transpose()?;
            let state = RunnerState::new(&(*model).model, chosen)?;
            Ok(nnp_runner { canceller: state.runner.canceller(), state: UnsafeCell::new(state) })
        })
    }
}

/// Extension: runs the model, and leaves the inputs untouched. The outputs of the previous run last until this one ends,
/// so they may be its inputs. The bits depend neither on the threads nor on earlier runs.
///
/// # Safety
/// `inputs` is NULL for the file's own shapes, or lists each input in the model's order; the names are ignored. `data`
/// has the elements of each. `message` is as for `nnp_model_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_runner_run(
    runner: *mut nnp_runner,
    inputs: *const nnp_tensor,
    data: *const *const c_void,
    threadpool: PoolHandle,
    message: *mut c_char,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and that no other thread runs it.
    unsafe {
        explain("nnp_runner_run", message, threadpool, |context| {
            check(&[Array::read(runner, 1).extent()])?;
            let state = &mut *(*runner).state.get();
            let _previous = state.latest.take();
            state.latest = Some(state.run(context, inputs, data)?);
            Ok(())
        })
    }
}

/// # Safety
/// `runner` is NULL, or one that is not running.
unsafe fn latest<'a>(runner: *const nnp_runner) -> Option<&'a Results> {
    // SAFETY: the caller vouches for the memory.
    unsafe { (*runner.as_ref()?.state.get()).latest.as_ref() }
}

/// Extension: lists the outputs of the latest run, and stores their number. There are none before it, or if it failed.
///
/// # Safety
/// The list lives until the next run ends. `count` is NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_runner_outputs(
    runner: *const nnp_runner,
    count: *mut usize,
) -> *const nnp_tensor {
    // SAFETY: the caller vouches for the memory.
    unsafe { answer(latest(runner).map(|results| &results.tensors), count) }
}

/// Extension: the elements of one of those outputs, or NULL if there is none with this index.
///
/// # Safety
/// They live until the next run ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_runner_data(runner: *const nnp_runner, index: usize) -> *const c_void {
    // SAFETY: the caller vouches for the memory.
    let array = unsafe { latest(runner) }.and_then(|results| results.arrays.get(index));
    array.map_or(null(), |array| array.bytes().as_ptr().cast())
}

/// Extension: ends the run in progress after its current step, with `cancelled`. Any thread may call it, and the runner
/// stays usable.
///
/// # Safety
/// `runner` is NULL or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_runner_cancel(runner: *mut nnp_runner) {
    // SAFETY: the caller vouches for the memory.
    unsafe { runner.as_ref() }.inspect(|runner| runner.canceller.cancel());
}

/// Extension: frees a runner and its outputs.
///
/// # Safety
/// `runner` is NULL, or one that no call is using and that is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_runner_destroy(runner: *mut nnp_runner) {
    // SAFETY: the caller's promise is the same.
    unsafe { destroy(runner) }
}
