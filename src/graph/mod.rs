//! A whole model as one call. It knows neither front end.
//!
//! A front end says its model to a [`Graph`], for inputs of fixed shapes, with the methods in `operators/`. Compiling
//! rewrites it with `passes/`, and lowers each node to the steps of a [`Program`]. A new input size takes a new graph,
//! and finds its prepared weights in the model's [`Store`].
#![forbid(unsafe_code)]

mod elements;
mod error;
mod lowering;
mod operators;
mod passes;
mod program;
mod store;
mod tensor;

pub use elements::{ElementType, Elements, Input, Output, set_integer};
pub use error::{ModelError, ModelErrorKind};
pub(crate) use error::{ensure, refusal};
pub use operators::{AttentionOptions, Filter, PadMode};
pub use program::Program;
pub use store::Store;

use crate::runtime::{Context, Floats};
use operators::Operator;
use std::sync::Arc;

pub const MAX_RANK: usize = 8;

/// No value is larger, even if it is only a view. The fuzzer's are small, so that each run is quick.
const MAX_ELEMENTS: u64 = if cfg!(fuzzing) {
    1 << 14
} else if usize::BITS < 64 {
    1 << 28
} else {
    1 << 37
};

pub type Result<T> = std::result::Result<T, ModelError>;

/// The number of the node that computes it.
pub type Value = usize;

/// How convolutions and matrix products may round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// In `f32`, with transforms where they are faster.
    #[default]
    Full,
    /// In `f32`, adding up just the products of each window.
    PlainSums,
    /// With 16-bit products where they are faster. That errs about as much as a GPU's TF32.
    Reduced,
}

/// When a value is settled.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
enum Settled {
    /// It follows from constants, so a front end may ask for it.
    Always,
    /// It follows from inputs that never change.
    WhenCompiled,
    InEachRun,
}

#[derive(Clone, Debug)]
struct Node {
    operator: Operator,
    inputs: Vec<Value>,
    shape: Vec<usize>,
    element: ElementType,
    settled: Settled,
}

/// Values and the operators that make them. Each method checks its operands, and gives the result's value.
#[derive(Clone, Default)]
pub struct Graph {
    /// Each comes after its inputs, except during a pass.
    nodes: Vec<Node>,
    /// With the strides that they are to have.
    outputs: Vec<(Value, Vec<usize>)>,
    input_count: usize,
    precision: Precision,
}

fn volume(shape: &[usize]) -> usize {
    if shape.contains(&0) { 0 } else { shape.iter().product() }
}

/// The elements of a tensor, unless there are too many.
pub fn checked_volume(shape: &[usize]) -> Result<usize> {
    ensure!(
        shape.len() <= MAX_RANK,
        Unsupported,
        "a tensor has {} axes, and the limit is {MAX_RANK}",
        shape.len()
    );
    let bound = shape.iter().fold(1u64, |bound, &side| bound.saturating_mul(side.max(1) as u64));
    ensure!(bound <= MAX_ELEMENTS, OutOfMemory, "a tensor of shape {shape:?} is too large");
    Ok(volume(shape))
}

impl Graph {
    pub fn new(precision: Precision) -> Self {
        Self { precision, ..Self::default() }
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        &self.nodes[value].shape
    }

    pub fn rank(&self, value: Value) -> usize {
        self.shape(value).len()
    }

    pub fn volume(&self, value: Value) -> usize {
        volume(self.shape(value))
    }

    pub fn element(&self, value: Value) -> ElementType {
        self.nodes[value].element
    }

    /// The next input, dense unless it has `strides`. One that `is_steady` is the same in every run, and is given to
    /// [`Self::compile`] too.
    pub fn input(
        &mut self,
        element: ElementType,
        shape: &[usize],
        strides: Option<Vec<usize>>,
        is_steady: bool,
    ) -> Result<Value> {
        checked_volume(shape)?;
        let strides = strides.unwrap_or_else(|| tensor::row_major_strides(shape));
        ensure!(strides.len() == shape.len(), Invalid, "an input's strides do not match its shape");
        let value = self.push(Operator::Input { number: self.input_count, strides }, &[], shape, element)?;
        self.nodes[value].settled = if is_steady { Settled::WhenCompiled } else { Settled::InEachRun };
        self.input_count += 1;
        Ok(value)
    }

    /// Makes it the next output, which is dense unless it has `strides`.
    pub fn output(&mut self, value: Value, strides: Option<Vec<usize>>) {
        self.outputs.push((value, strides.unwrap_or_else(|| tensor::row_major_strides(self.shape(value)))));
    }

    /// `words` are dense, in the form of [`ElementType::words`]. Constants with one `key` are equal.
    pub(crate) fn constant(
        &mut self,
        element: ElementType,
        shape: &[usize],
        words: Arc<Floats>,
        key: u64,
    ) -> Result<Value> {
        self.push(Operator::Constant(operators::Constant { words, key }), &[], shape, element)
    }

    fn push(
        &mut self,
        operator: Operator,
        inputs: &[Value],
        shape: &[usize],
        element: ElementType,
    ) -> Result<Value> {
        checked_volume(shape)?;
        let settled = inputs.iter().map(|&input| self.nodes[input].settled).max().unwrap_or(Settled::Always);
        self.nodes.push(Node { operator, inputs: inputs.to_vec(), shape: shape.to_vec(), element, settled });
        Ok(self.nodes.len() - 1)
    }

    fn require_floats(&self, values: &[Value]) -> Result<()> {
        let other =
            values.iter().map(|&value| self.element(value)).find(|&element| element != ElementType::F32);
        other.map_or(Ok(()), |element| Err(refusal!(Unsupported, "it takes float32, and not {element}")))
    }

    fn require_axis(&self, value: Value, axis: usize) -> Result<()> {
        ensure!(
            axis < self.rank(value),
            Invalid,
            "a tensor of shape {:?} has no axis {axis}",
            self.shape(value)
        );
        Ok(())
    }

    /// `inputs` gives those that are steady. The program is fastest on as many threads as `context` has.
    pub fn compile(mut self, context: &Context, store: &Store, inputs: &[Input]) -> Result<Program> {
        self.rewrite(inputs)?;
        let program = lowering::lower(&self, context, store, inputs)?;
        store.retain_for(&program);
        Ok(program)
    }
}
