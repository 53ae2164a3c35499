//! Whole models from ONNX files.

use super::call::enter;
use super::conv_types::{NNP_CONV_PLAIN_SUMS, NNP_CONV_REDUCED_PRECISION};
use super::memory::{Array, Extent, check, check_each};
use super::status::{Refusal, nnp_status, text};
use super::types::{DatatypeValue, PoolHandle, nnp_datatype};
use crate::error::require;
use crate::graph::{Elements, ensure, refusal};
use crate::simd::{Dst, Span};
use crate::{Context, ElementType, Error, Model, ModelError, Plan, Precision, TensorInfo};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// The most axes of a model's tensor.
pub const NNP_MAX_RANK: usize = 8;
/// The bytes in a buffer for a message, which is one line and ends in a zero.
pub const NNP_MESSAGE_SIZE: usize = 256;
/// `NNP_ANY_SIDE` in the header.
const ANY_SIDE: usize = usize::MAX;

/// Extension: an input or an output of a model. Its elements are dense and row-major.
#[repr(C)]
pub struct nnp_tensor {
    /// As the file has it.
    pub name: *const c_char,
    /// `f32`, `s64`, `s32` or `bool`.
    pub datatype: DatatypeValue,
    /// How many of `shape` count.
    pub rank: usize,
    /// Outermost first. A side that the file leaves free is `NNP_ANY_SIDE`.
    pub shape: [usize; NNP_MAX_RANK],
}

/// Extension: an ONNX model with its weights. Any number of threads may plan from it.
pub struct nnp_model {
    model: Model,
    /// Of the inputs, and then of the outputs.
    names: Arc<[CString]>,
    inputs: Vec<nnp_tensor>,
    outputs: Vec<nnp_tensor>,
}

/// Extension: a model for inputs of fixed shapes, with its working memory. One thread runs it at a time.
pub struct nnp_plan {
    plan: Plan,
    _names: Arc<[CString]>,
    outputs: Vec<nnp_tensor>,
    /// The type and the elements of each input, and of each output.
    ports: [Vec<(ElementType, usize)>; 2],
}

fn datatype_of(element: ElementType) -> c_int {
    (match element {
        ElementType::F32 => nnp_datatype::nnp_datatype_f32,
        ElementType::I64 => nnp_datatype::nnp_datatype_s64,
        ElementType::I32 => nnp_datatype::nnp_datatype_s32,
        ElementType::Bool => nnp_datatype::nnp_datatype_bool,
    }) as c_int
}

fn describe(
    name: *const c_char,
    element: ElementType,
    sides: impl ExactSizeIterator<Item = usize>,
) -> nnp_tensor {
    let mut tensor =
        nnp_tensor { name, datatype: DatatypeValue(datatype_of(element)), rank: sides.len(), shape: [0; _] };
    tensor.shape.iter_mut().zip(sides).for_each(|(slot, side)| *slot = side);
    tensor
}

/// Runs an entry point that makes an object, and tells in `message` why it could not.
///
/// # Safety
/// `result` and `message` are NULL or writable, and `pool` is NULL or live.
unsafe fn create<T>(
    name: &str,
    result: *mut *mut T,
    message: *mut c_char,
    pool: PoolHandle,
    make: impl FnOnce(&Context) -> Result<T, Refusal>,
) -> nnp_status {
    let mut reason = None;
    // SAFETY: the caller vouches for the memory, and `check` for the rest.
    unsafe {
        let status = enter(name, pool, null_mut(), |context, _| {
            let made = check(&[Array::written(result, 1).extent()]).and_then(|()| make(context));
            made.map(|made| result.write(Box::into_raw(Box::new(made))))
                .inspect_err(|refusal| reason = Some(refusal.to_string()))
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
    let name_of = |info: &TensorInfo| CString::new(info.name.replace('\0', "\\0")).unwrap_or_default();
    let names: Arc<[CString]> = model.inputs().iter().chain(model.outputs()).map(name_of).collect();
    let list = |infos: &[TensorInfo], names: &[CString]| {
        let each = |(info, name): (&TensorInfo, &CString)| {
            describe(name.as_ptr(), info.element, info.shape.iter().map(|side| side.unwrap_or(ANY_SIDE)))
        };
        infos.iter().zip(names).map(each).collect()
    };
    let (inputs, outputs) =
        (list(model.inputs(), &names), list(model.outputs(), &names[model.inputs().len()..]));
    Ok(nnp_model { model, names, inputs, outputs })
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

/// # Safety
/// `count` is NULL or writable.
unsafe fn answer(tensors: Option<&Vec<nnp_tensor>>, count: *mut usize) -> *const nnp_tensor {
    if !count.is_null() {
        // SAFETY: the caller vouches for the memory.
        unsafe { count.write_unaligned(tensors.map_or(0, Vec::len)) };
    }
    tensors.map_or(null(), Vec::as_ptr)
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

/// Extension: frees a model. Its plans keep working.
///
/// # Safety
/// `model` is NULL, or one that no call is using and that is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_model_destroy(model: *mut nnp_model) {
    if !model.is_null() {
        // SAFETY: `create` boxed it.
        drop(unsafe { Box::from_raw(model) });
    }
}

impl nnp_model {
    fn plan(&self, context: &Context, given: &[nnp_tensor]) -> Result<nnp_plan, ModelError> {
        let mut shapes = Vec::new();
        for (tensor, info) in given.iter().zip(self.model.inputs()) {
            ensure!(
                tensor.datatype.0 == datatype_of(info.element),
                Argument,
                "the input {info} is given another type"
            );
            let shape = tensor
                .shape
                .get(..tensor.rank)
                .ok_or_else(|| refusal!(Argument, "the input {info} is given {} axes", tensor.rank))?;
            ensure!(!shape.contains(&ANY_SIDE), Argument, "the input {info} needs a size for each free side");
            shapes.push(shape);
        }
        let plan = self.model.plan(context, &shapes)?;
        let results = || self.model.outputs().iter().zip(plan.output_shapes());
        let outputs = results()
            .zip(&self.outputs)
            .map(|((info, shape), own)| describe(own.name, info.element, shape.iter().copied()))
            .collect();
        let port = |info: &TensorInfo, shape: &[usize]| (info.element, shape.iter().product());
        let inputs = self.model.inputs().iter().zip(shapes).map(|(info, shape)| port(info, shape)).collect();
        let ports = [inputs, results().map(|(info, shape)| port(info, shape)).collect()];
        Ok(nnp_plan { plan, _names: self.names.clone(), outputs, ports })
    }
}

/// Extension: plans for inputs of these shapes. Plans share their model's prepared weights. A plan is fastest on as
/// many threads as `threadpool` has.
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
            Ok(model.plan(context, given.optional().unwrap_or(&model.inputs))?)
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

/// One tensor of a run.
#[derive(Clone, Copy)]
struct Given {
    address: usize,
    element: ElementType,
    len: usize,
}

impl Given {
    /// One without elements may be NULL.
    fn start<T>(self) -> *mut T {
        if self.len == 0 {
            std::ptr::dangling_mut()
        } else {
            std::ptr::with_exposed_provenance_mut(self.address)
        }
    }

    fn extent(self, is_written: bool) -> Option<Extent> {
        fn of<T>(given: Given, is_written: bool) -> Option<Extent> {
            if is_written {
                Array::<T>::written(given.start(), given.len)
            } else {
                Array::read(given.start(), given.len)
            }
            .extent()
        }
        match self.element {
            ElementType::F32 | ElementType::I32 => of::<u32>(self, is_written),
            ElementType::I64 => of::<i64>(self, is_written),
            ElementType::Bool => of::<u8>(self, is_written),
        }
    }

    /// # Safety
    /// Its extent has passed the check with every other of its call, and the C caller's memory is valid.
    unsafe fn elements<'a, const WRITABLE: bool>(self) -> Elements<'a, WRITABLE> {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match self.element {
                ElementType::F32 => Elements::F32(Span::from_raw_parts(self.start(), self.len)),
                ElementType::I64 => Elements::I64(Span::from_raw_parts(self.start(), self.len)),
                ElementType::I32 => Elements::I32(Span::from_raw_parts(self.start(), self.len)),
                ElementType::Bool => Elements::Bool(Span::from_raw_parts(self.start(), self.len)),
            }
        }
    }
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
            let nnp_plan { plan, ports: [input_ports, output_ports], .. } = &mut *plan;
            require(
                !inputs.is_null() || input_ports.is_empty(),
                Error::Argument("the list of inputs is NULL"),
            )?;
            let lists = [
                Array::read(inputs.cast::<usize>(), input_ports.len()).or_null(),
                Array::read(outputs.cast(), output_ports.len()),
            ];
            check(&lists.each_ref().map(Array::extent))?;
            let [inputs, outputs] = lists.each_ref().map(|list| list.slice());
            let given =
                |address: usize, (element, len): (ElementType, usize)| Given { address, element, len };
            let (input, output) = (
                |number: usize| given(inputs[number], input_ports[number]),
                |number: usize| given(outputs[number], output_ports[number]),
            );
            let read = || (0..inputs.len()).filter_map(|number| input(number).extent(false));
            check_each(|| read().chain((0..outputs.len()).filter_map(|number| output(number).extent(true))))?;
            let arena = Dst::new(&mut plan.arena);
            Ok(plan.program.run_on(
                context,
                arena,
                &|number| input(number).elements(),
                &|number| output(number).elements(),
                &mut [],
            )?)
        })
    }
}

/// Extension: frees a plan.
///
/// # Safety
/// `plan` is NULL, or one that no call is using and that is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_plan_destroy(plan: *mut nnp_plan) {
    if !plan.is_null() {
        // SAFETY: `create` boxed it.
        drop(unsafe { Box::from_raw(plan) });
    }
}
