//! A model for inputs of fixed shapes.

use super::Model;
use crate::graph::run::{Next, Watch};
use crate::graph::{Input, Output, Program, Request, Result, ensure};
use crate::runtime::{Bytes, Context};
use crate::simd::Dst;
use std::fmt;

/// A model for inputs of fixed shapes, with its working memory. It writes into the caller's memory, and never allocates.
pub struct Plan {
    pub(crate) program: Program,
    pub(crate) arena: Bytes,
    output_shapes: Vec<Vec<usize>>,
}

impl Plan {
    pub(super) fn new(model: &Model, context: &Context, shapes: &[&[usize]]) -> Result<Self> {
        model.require_input_count(shapes.len())?;
        let mut numbers = Vec::new();
        model.inputs().iter().zip(shapes).try_for_each(|(info, shape)| info.accept(shape, &mut numbers))?;
        let (stage, sizes) = model.0.root.select(&numbers)?;
        ensure!(
            matches!(stage.next, Next::Finish),
            Unsupported,
            "the model has a loop, or a shape or a branch that depends on the values of an input, so it needs a runner"
        );
        let request =
            Request { context, store: &model.0.store, sizes: &sizes, steady_inputs: &[], names_steps: true };
        let program = stage.compiled.plan(&request)?;
        let are_declared =
            program.outputs.iter().zip(model.outputs()).all(|(port, info)| port.element == info.element);
        ensure!(are_declared, Invalid, "an output does not have the type that the file declares");
        let output_shapes = program.outputs.iter().map(|port| port.shape.to_vec()).collect();
        Ok(Self { arena: Bytes::zeroed(program.arena_len)?, program, output_shapes })
    }

    /// In the model's order.
    pub fn output_shapes(&self) -> &[Vec<usize>] {
        &self.output_shapes
    }

    /// Tensors are dense and row-major, in the model's order. It allocates nothing, and gives the same bits on any
    /// number of threads. If an index in an input is out of range, the outputs may be partly written.
    pub fn run(&mut self, context: &Context, inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        self.run_watched(context, inputs, outputs, Watch::default())
    }

    /// As [`run`](Self::run), and tells what each step is and how many seconds it took.
    pub fn profile(
        &mut self,
        context: &Context,
        inputs: &[Input],
        outputs: &mut [Output],
    ) -> Result<Vec<(String, f64)>> {
        let mut seconds = vec![0.0; self.program.step_names().len()];
        self.run_watched(
            context,
            inputs,
            outputs,
            Watch { seconds: Some(Dst::new(&mut seconds)), is_cancelled: None },
        )?;
        Ok(self.program.step_names().zip(seconds).collect())
    }

    fn run_watched(
        &mut self,
        context: &Context,
        inputs: &[Input],
        outputs: &mut [Output],
        watch: Watch,
    ) -> Result<()> {
        ensure!(
            inputs.len() == self.program.inputs.len(),
            Argument,
            "it has {} inputs",
            self.program.inputs.len()
        );
        self.program.run_in(context, Dst::new(&mut self.arena), inputs, outputs, watch)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Plan").field("output_shapes", &self.output_shapes).finish_non_exhaustive()
    }
}
