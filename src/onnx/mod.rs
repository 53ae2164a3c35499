//! Whole models from ONNX files. This folder only translates a file to graphs.
//!
//! `reader.rs` turns the bytes into a `File`, `survey.rs` checks that and describes its outputs, and `translate.rs` says
//! it to a graph when a run needs one, with a function of `operators/` for each node.
#![forbid(unsafe_code)]

mod call;
mod census;
mod file;
mod operators;
mod packing;
mod plan;
mod proto;
mod reader;
mod runner;
mod skeleton;
mod storage;
mod survey;
mod translate;
mod weights;

pub use file::TensorInfo;
pub use plan::Plan;
pub use runner::{Canceller, Runner};

use crate::graph::run::Fork;
use crate::graph::{ModelError, ModelErrorKind, Precision, Result, Store, ensure, refusal};
use crate::runtime::{Context, FloatMode};
use file::{File, Slot};
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use storage::{Place, Storage};
use survey::Survey;
use translate::Translator;

/// An ONNX model with its weights. Clones share them, and any number of threads may use it.
#[derive(Clone)]
pub struct Model(Arc<Shared>);

struct Shared {
    file: Arc<File>,
    precision: Precision,
    store: Store,
    outputs: Vec<TensorInfo>,
    /// For the file's own outputs.
    root: Arc<Fork>,
    /// No shape depends on the inputs.
    is_fixed: bool,
}

/// Shape arithmetic and estimates are kept from the host's rounding and traps.
fn in_standard_mode<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut work = Some(work);
    let mut outcome = None;
    FloatMode::STANDARD.run(&mut || outcome = work.take().map(|work| work()));
    outcome.expect("it has run")
}

impl Model {
    /// Reads a file, and the files of weights that it names beside it.
    pub fn load(path: impl AsRef<Path>, precision: Precision) -> Result<Self> {
        Self::new(Storage::of_file(path.as_ref())?, precision)
    }

    /// Reads a file's contents, which must hold all the weights.
    pub fn parse(bytes: &[u8], precision: Precision) -> Result<Self> {
        Self::new(Storage::of_bytes(bytes)?, precision)
    }

    fn new(storage: Storage, precision: Precision) -> Result<Self> {
        in_standard_mode(|| {
            let mut file = Arc::new(reader::read(storage)?);
            let slots = file.main.outputs.clone();
            let mut survey = Survey::new(&Translator::new(file.clone(), precision, slots.clone()), &slots)?;
            let describe = |(&slot, declared): (&Slot, &file::Declared)| {
                survey
                    .describe(slot, declared)
                    .map_err(|error| error.within(format_args!("the output \"{}\"", declared.name)))
            };
            let outputs = slots.iter().zip(&file.main.declared).map(describe).collect::<Result<_>>()?;
            let is_fixed = survey.graph().sides.are_all_fixed();
            let store = Store::default();
            let graph = survey.into_graph();
            packing::pack_weights(
                &mut Arc::get_mut(&mut file).expect("the survey is over").tensors,
                graph,
                &store,
            )?;
            let root = Fork::new(Translator::new(file.clone(), precision, slots));
            Ok(Self(Arc::new(Shared { file, precision, store, outputs, root, is_fixed })))
        })
    }

    /// In the file's order. Initialisers are not among them.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.file.inputs
    }

    /// In the file's order.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs
    }

    /// The file's own keys and values.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.0.file.metadata
    }

    /// Runs the model on inputs of any shape.
    pub fn runner(&self) -> Runner {
        Runner::new(self.clone(), self.0.root.clone())
    }

    /// A runner that computes only the values with these names, which may be any of the main graph's.
    pub fn runner_for(&self, outputs: &[&str]) -> Result<Runner> {
        let Shared { file, precision, .. } = &*self.0;
        let slot_of = |&name: &&str| {
            file.names
                .get(name)
                .copied()
                .ok_or_else(|| refusal!(Argument, "the model has no value \"{name}\""))
        };
        let slots = outputs.iter().map(slot_of).collect::<Result<Vec<Slot>>>()?;
        if slots == file.main.outputs {
            return Ok(self.runner());
        }
        let start = Translator::new(file.clone(), *precision, slots.clone());
        in_standard_mode(|| Survey::new(&start, &slots).map(drop))?;
        Ok(Runner::new(self.clone(), Fork::new(start)))
    }

    /// For inputs of these shapes. The plan is fastest on as many threads as `context` has.
    pub fn plan(&self, context: &Context, shapes: &[&[usize]]) -> Result<Plan> {
        in_standard_mode(|| Plan::new(self, context, shapes)).map_err(|error| self.blame(error))
    }

    fn require_input_count(&self, count: usize) -> Result<()> {
        ensure!(
            count == self.inputs().len(),
            Argument,
            "the model has {} inputs, and not {count}",
            self.inputs().len()
        );
        Ok(())
    }

    /// The file has passed its survey, so what does not fit later is due to the inputs, if they have any say.
    fn blame(&self, error: ModelError) -> ModelError {
        match error.kind {
            ModelErrorKind::Invalid if !self.0.is_fixed => {
                ModelError { kind: ModelErrorKind::Argument, ..error }
            }
            _ => error,
        }
    }

    /// All that [`Self::restore`] needs: the file without its large tensors, and those by their places.
    #[cfg(feature = "binding")]
    #[doc(hidden)]
    pub fn snapshot(&self) -> (&[u8], impl Iterator<Item = Result<(Place, Vec<u8>)>>) {
        let tensors = self.0.file.tensors.iter();
        (
            &self.0.file.skeleton,
            tensors
                .filter_map(|stored| stored.place.clone().map(|place| Ok((place, stored.original_bytes()?)))),
        )
    }

    #[cfg(feature = "binding")]
    #[doc(hidden)]
    pub fn restore(skeleton: &[u8], tensors: Vec<(Place, &[u8])>, precision: Precision) -> Result<Self> {
        Self::new(Storage::of_bytes(skeleton)?.with_restored(tensors.into_iter().collect()), precision)
    }
}

impl TensorInfo {
    /// Appends the free sides of an input's shape to a run's numbers.
    fn accept(&self, shape: &[usize], numbers: &mut Vec<i64>) -> Result<()> {
        let sides = || self.shape.iter().zip(shape);
        let fits = shape.len() == self.shape.len()
            && sides().all(|(own, given)| own.is_none_or(|own| own == *given));
        ensure!(fits, Argument, "the input {self} cannot have the shape {shape:?}");
        crate::graph::checked_volume(shape)?;
        numbers.extend(sides().filter(|(own, _)| own.is_none()).map(|(_, &given)| given as i64));
        Ok(())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish()
    }
}
