//! Models for inputs of fixed shapes.

use super::call::enter;
use super::memory::{Array, check, check_each};
use super::model::nnp_model;
use super::status::nnp_status;
use super::tensors::{Given, answer, c_text, create, destroy, nnp_tensor};
use super::types::PoolHandle;
use crate::error::require;
use crate::graph::run::Watch;
use crate::simd::{Dst, Span};
use crate::{Context, Error, Model, ModelError, Plan};
use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;

/// Extension: a model for inputs of fixed shapes, with its working memory. One thread runs it at a time.
pub struct nnp_plan {
    plan: Plan,
    /// Without their addresses.
    inputs: Vec<Given>,
    outputs: Vec<nnp_tensor>,
    _names: Vec<CString>,
}

impl nnp_plan {
    fn new(model: &Model, context: &Context, given: &[nnp_tensor]) -> Result<Self, ModelError> {
        let shapes = given
            .iter()
            .zip(model.inputs())
            .map(|(tensor, info)| tensor.shape_for(info))
            .collect::<Result<Vec<_>, _>>()?;
        let plan = model.plan(context, &shapes)?;
        let inputs = model.inputs().iter().zip(shapes);
        let inputs = inputs
            .map(|(info, shape)| Given { address: 0, element: info.element, len: shape.iter().product() })
            .collect();
        let names: Vec<CString> = model.outputs().iter().map(|info| c_text(&info.name)).collect();
        let outputs = plan.program.outputs.iter().zip(&names);
        let outputs =
            outputs.map(|(port, name)| nnp_tensor::new(name.as_ptr(), port.element, &port.shape)).collect();
        Ok(Self { plan, inputs, outputs, _names: names })
    }
}

/// Extension: plans for inputs of these shapes. Plans share their model's prepared weights. A plan is fastest on as
/// many threads as `threadpool` has. A model whose shapes or branches depend on its inputs' values needs a runner.
///
/// # Safety
/// `inputs` is NULL for the file's own shapes, or lists each input in the model's order; the names are ignored. `plan` is
/// writable. `message` is as for `nnp_model_load`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_plan_create(
    model: *const nnp_model,
    inputs: *const nnp_tensor,
    plan: *mut *mut nnp_plan,
    threadpool: PoolHandle,
    message: *mut c_char,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        create("nnp_plan_create", plan, message, threadpool, |context| {
            check(&[Array::read(model, 1).extent()])?;
            let model = &*model;
            let given = Array::read(inputs, model.inputs.len()).or_null();
            check(&[given.extent()])?;
            Ok(nnp_plan::new(&model.model, context, given.optional().unwrap_or(&model.inputs))?)
        })
    }
}

/// Extension: lists the outputs with the shapes that they have in this plan, and stores their number.
///
/// # Safety
/// The list lives as long as `plan`. `count` is NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_plan_outputs(plan: *const nnp_plan, count: *mut usize) -> *const nnp_tensor {
    // SAFETY: the caller vouches for the memory.
    unsafe { answer(plan.as_ref().map(|plan| &plan.outputs), count) }
}

/// Extension: runs the model. It allocates nothing, leaves the inputs untouched, and gives the same bits on any number
/// of threads. An index that is out of range is `invalid_argument`, and the outputs may then be partly written.
///
/// # Safety
/// Both lists are in the model's order, and each tensor has the type and the shape that the plan gives it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_plan_run(
    plan: *mut nnp_plan,
    inputs: *const *const c_void,
    outputs: *const *mut c_void,
    threadpool: PoolHandle,
) -> nnp_status {
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        enter("nnp_plan_run", threadpool, null_mut(), |context, _| {
            check(&[Array::written(plan, 1).extent()])?;
            let nnp_plan { plan: Plan { program, arena, .. }, inputs: given, .. } = &mut *plan;
            require(!inputs.is_null() || given.is_empty(), Error::Argument("the list of inputs is NULL"))?;
            let lists = [
                Array::read(inputs.cast::<usize>(), given.len()).or_null(),
                Array::read(outputs.cast(), program.outputs.len()),
            ];
            check(&lists.each_ref().map(Array::extent))?;
            let [inputs, outputs] = lists.each_ref().map(|list| list.slice());
            let input = |number: usize| Given { address: inputs[number], ..given[number] };
            let output = |number: usize| Given {
                address: outputs[number],
                element: program.outputs[number].element,
                len: program.outputs[number].len,
            };
            let read = || (0..inputs.len()).filter_map(|number| input(number).read());
            check_each(|| read().chain((0..outputs.len()).filter_map(|number| output(number).written())))?;
            let source = |number: usize| Span::from_raw_parts(input(number).start(), input(number).bytes());
            let target = |number: usize| Span::from_raw_parts(output(number).start(), output(number).bytes());
            Ok(program.run_on(context, Dst::new(arena), &source, &target, Watch::default())?)
        })
    }
}

/// Extension: frees a plan.
///
/// # Safety
/// `plan` is NULL, or one that no call is using and that is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_plan_destroy(plan: *mut nnp_plan) {
    // SAFETY: the caller's promise is the same.
    unsafe { destroy(plan) }
}
