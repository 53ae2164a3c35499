//! A model for inputs of any shape.

use super::{Model, in_standard_mode};
use crate::graph::run::{Control, Fork, Machine};
use crate::graph::{Array, ElementType, Input, Result, ensure, refusal};
use crate::runtime::Context;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Runs a [`Model`] on inputs of any shape. Its working memory is that of its largest recent run.
pub struct Runner {
    model: Model,
    root: Arc<Fork>,
    machine: Machine,
    canceller: Canceller,
}

/// Lets any thread cancel the run that a [`Runner`] has in progress.
#[derive(Clone, Debug, Default)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    /// The run ends after its current step, with [`Cancelled`](crate::ModelErrorKind::Cancelled). Later runs are not affected.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }
}

impl Runner {
    pub(super) fn new(model: Model, root: Arc<Fork>) -> Self {
        Self { model, root, machine: Machine::default(), canceller: Canceller::default() }
    }

    /// The inputs are in the model's order. The bits of the outputs depend neither on the threads nor on earlier runs.
    pub fn run(&mut self, context: &Context, inputs: &[Input]) -> Result<Vec<Array>> {
        self.run_until(context, inputs, &|| false, None)
    }

    /// Runs it once, and tells what each step is and how many seconds it took.
    pub fn profile(&mut self, context: &Context, inputs: &[Input]) -> Result<Vec<(String, f64)>> {
        let mut steps = Vec::new();
        self.run_until(context, inputs, &|| false, Some(&mut steps)).map(|_| steps)
    }

    /// For another thread.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// `is_interrupted` is asked after each step, on any of the threads.
    #[doc(hidden)]
    pub fn run_until(
        &mut self,
        context: &Context,
        inputs: &[Input],
        is_interrupted: &(dyn Fn() -> bool + Sync),
        profile: Option<&mut Vec<(String, f64)>>,
    ) -> Result<Vec<Array>> {
        let Canceller(flag) = &self.canceller;
        flag.store(false, Relaxed);
        let numbers = self.numbers_of(inputs)?;
        let is_cancelled = || flag.load(Relaxed) || is_interrupted();
        let control = Control { context, store: &self.model.0.store, is_cancelled: &is_cancelled, profile };
        let outputs = in_standard_mode(|| self.machine.run(&self.root, control, inputs, numbers))
            .map_err(|error| self.model.blame(error))?;
        ensure!(
            outputs.iter().all(|output| output.element() != ElementType::F64),
            Unsupported,
            "an output is float64"
        );
        Ok(outputs)
    }

    /// Checks the inputs, and gives their free sides.
    fn numbers_of(&self, inputs: &[Input]) -> Result<Vec<i64>> {
        self.model.require_input_count(inputs.len())?;
        let mut numbers = Vec::new();
        for (info, input) in self.model.inputs().iter().zip(inputs) {
            ensure!(
                input.element.serves_as(info.element),
                Argument,
                "the input {info} is given {}",
                input.element
            );
            let count = if let Some(shape) = input.shape {
                info.accept(shape, &mut numbers)?;
                shape.iter().product()
            } else {
                let own = info.shape.iter().try_fold(1, |count: usize, side| count.checked_mul((*side)?));
                own.ok_or_else(|| refusal!(Argument, "the input {info} needs a size for each free side"))?
            };
            let given = input.bytes.len() / info.element.size();
            ensure!(given == count, Argument, "the input {info} has {given} elements, and not {count}");
        }
        Ok(numbers)
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Runner").field("model", &self.model).finish_non_exhaustive()
    }
}
