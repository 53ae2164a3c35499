//! Whole models from ONNX files. This folder only translates a file to a graph.
#![forbid(unsafe_code)]

mod file;
mod operators;
mod proto;
mod translate;
mod weights;

use crate::graph::{
    ElementType, Input, ModelErrorKind, Output, Precision, Program, Result, Store, ensure, refusal,
};
use crate::runtime::{Context, FloatMode, Floats};
use crate::simd::Dst;
use file::{File, MAX_FILE_BYTES, declared_shape};
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

/// An input or an output of a [`Model`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// As the file has it.
    pub name: String,
    /// The type of its elements.
    pub element: ElementType,
    /// `None` for a side that the file leaves free.
    pub shape: Vec<Option<usize>>,
}

/// An ONNX model with its weights. Clones share them, and any number of threads may plan from it.
#[derive(Clone)]
pub struct Model(Arc<Shared>);

struct Shared {
    file: File,
    precision: Precision,
    store: Store,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
}

/// A model for inputs of fixed shapes, with its working memory.
pub struct Plan {
    pub(crate) program: Program,
    pub(crate) arena: Floats,
    output_shapes: Vec<Vec<usize>>,
}

/// Shape arithmetic and estimates are kept from the host's rounding and traps.
fn in_standard_mode<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (mut work, mut outcome) = (Some(work), None);
    FloatMode::STANDARD.run(&mut || outcome = work.take().map(|work| work()));
    outcome.expect("it has run")
}

fn room_for_file(len: u64) -> Result<Vec<u8>> {
    ensure!(
        len <= MAX_FILE_BYTES,
        Unsupported,
        "the model has more than 2 GiB, so keep its weights in files beside it"
    );
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len as usize).map_err(|_| crate::Error::OutOfMemory)?;
    Ok(bytes)
}

impl Model {
    /// Reads a file, and the files of weights that it names beside it.
    pub fn load(path: impl AsRef<Path>, precision: Precision) -> Result<Self> {
        let path = path.as_ref();
        let (file, len) = weights::open_file(path)?;
        let mut bytes = room_for_file(len)?;
        file.take(len)
            .read_to_end(&mut bytes)
            .map_err(|error| refusal!(Unreadable, "{} cannot be read: {error}", path.display()))?;
        in_standard_mode(|| Self::new(File::read(bytes.into(), Some(path))?, precision))
    }

    /// Reads a file's contents, which must hold all the weights.
    pub fn parse(bytes: &[u8], precision: Precision) -> Result<Self> {
        let mut copy = room_for_file(bytes.len() as u64)?;
        copy.extend_from_slice(bytes);
        in_standard_mode(|| Self::new(File::read(copy.into(), None)?, precision))
    }

    /// A trial translation refuses now what no plan could run, and tells what the file does not declare.
    fn new(file: File, precision: Precision) -> Result<Self> {
        const TRIAL_SIDE: usize = 64;
        let inputs: Vec<TensorInfo> = file.inputs.iter().map(|(_, info)| info.clone()).collect();
        let is_fixed = are_fixed(&inputs);
        let trial_shape = |info: &TensorInfo| {
            info.shape
                .iter()
                .enumerate()
                .map(|(axis, side)| side.unwrap_or(if axis == 0 { 1 } else { TRIAL_SIDE }))
                .collect()
        };
        let shapes: Vec<Vec<usize>> = inputs.iter().map(trial_shape).collect();
        let trial = file.translate(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>(), precision);
        let describe = |(number, (_, info)): (usize, &(usize, proto::ValueInfo))| {
            let declared = declared_shape(info);
            let declared_type = info
                .kind
                .as_ref()
                .and_then(|kind| kind.tensor.as_ref())
                .map(|tensor| weights::element_type(tensor.data_type.into()));
            let (element, shape) = match (&trial, declared_type, declared) {
                (Ok((graph, values)), _, declared) => {
                    let found = graph.shape(values[number]);
                    let declared = declared.filter(|declared| declared.len() == found.len());
                    let side = |axis: usize| {
                        Some(found[axis]).filter(|&side| {
                            is_fixed || declared.as_ref().is_some_and(|declared| declared[axis] == Some(side))
                        })
                    };
                    (graph.element(values[number]), (0..found.len()).map(side).collect())
                }
                // The trial's sides may be to blame.
                (Err(error), Some(Ok(element)), Some(shape))
                    if !is_fixed
                        && error.kind != ModelErrorKind::Unsupported
                        && shape.len() <= crate::graph::MAX_RANK =>
                {
                    (element, shape)
                }
                (Err(error), ..) => return Err(error.clone()),
            };
            Ok(TensorInfo { name: proto::text(&info.name), element, shape })
        };
        let outputs = file.outputs.iter().enumerate().map(describe).collect::<Result<_>>()?;
        Ok(Self(Arc::new(Shared { file, precision, store: Store::default(), inputs, outputs })))
    }

    /// In the file's order. Initialisers are not among them.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs
    }

    /// In the file's order.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs
    }

    /// For inputs of these shapes. The plan is fastest on as many threads as `context` has.
    pub fn plan(&self, context: &Context, shapes: &[&[usize]]) -> Result<Plan> {
        let Shared { file, precision, store, inputs, outputs } = &*self.0;
        ensure!(
            shapes.len() == inputs.len(),
            Argument,
            "the model has {} inputs, and not {}",
            inputs.len(),
            shapes.len()
        );
        for (info, shape) in inputs.iter().zip(shapes) {
            let fits = shape.len() == info.shape.len()
                && info.shape.iter().zip(*shape).all(|(own, given)| own.is_none_or(|own| own == *given));
            ensure!(fits, Argument, "the input {info} cannot have the shape {shape:?}");
        }
        let plan = in_standard_mode(|| {
            let (graph, values) = file.translate(shapes, *precision)?;
            let are_declared =
                values.iter().zip(outputs).all(|(&value, info)| graph.element(value) == info.element);
            ensure!(are_declared, Invalid, "an output does not have the type that the file declares");
            let output_shapes = values.into_iter().map(|value| graph.shape(value).to_vec()).collect();
            let program = graph.compile(context, store, &[])?;
            Ok(Plan { arena: Floats::zeroed(program.arena_len())?, program, output_shapes })
        });
        plan.map_err(|mut error| {
            if error.kind == ModelErrorKind::Invalid && !are_fixed(inputs) {
                error.kind = ModelErrorKind::Argument;
            }
            error
        })
    }
}

fn are_fixed(inputs: &[TensorInfo]) -> bool {
    inputs.iter().all(|info| info.shape.iter().all(Option::is_some))
}

impl Plan {
    /// In the model's order.
    pub fn output_shapes(&self) -> &[Vec<usize>] {
        &self.output_shapes
    }

    /// Tensors are dense and row-major, in the model's order. It allocates nothing, and gives the same bits on any
    /// number of threads. If an index in an input is out of range, the outputs may be partly written.
    pub fn run(&mut self, context: &Context, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        self.program.run_in(context, Dst::new(&mut self.arena), inputs, outputs, &mut [])
    }

    /// As [`run`](Self::run), and tells what each step is and how many seconds it took.
    pub fn profile(
        &mut self,
        context: &Context,
        inputs: &[Input],
        outputs: &mut [Output],
    ) -> Result<Vec<(String, f64)>> {
        let mut seconds = vec![0.0; self.program.step_names().count()];
        self.program.run_in(context, Dst::new(&mut self.arena), inputs, outputs, &mut seconds)?;
        Ok(self.program.step_names().map(String::from).zip(seconds).collect())
    }
}

/// As in `"image" float32[?, 3, 224, 224]`.
impl fmt::Display for TensorInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let sides: Vec<String> =
            self.shape.iter().map(|side| side.map_or("?".into(), |side| side.to_string())).collect();
        write!(formatter, "\"{}\" {}[{}]", self.name, self.element, sides.join(", "))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Model")
            .field("inputs", &self.0.inputs)
            .field("outputs", &self.0.outputs)
            .finish()
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Plan").field("output_shapes", &self.output_shapes).finish_non_exhaustive()
    }
}
