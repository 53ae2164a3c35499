//! What a method is asked to compute, and the tensors that it does so on.

use super::form::Form;
use super::geometry::Geometry;
use super::geometry::places::Place;
use crate::kernels::epilogue::{Epilogue, InRegisters};
use crate::kernels::transform::Basis;
use crate::runtime::Machine;
use crate::simd::{Dst, Isa, Src};

/// The tensor of its geometry that a job writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    Output,
    InputGradient,
    KernelGradient,
}

/// What the planner may choose from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Any,
    /// Any method that adds up just the products of each window.
    PlainSums,
    Gemm,
    Tiles(Basis),
    /// As `Any`, but the plan with this label wherever it is offered.
    #[cfg(any(test, feature = "internals"))]
    Prefer(Label),
}

/// Tells a job's plans apart, and names them in the verbose log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Label {
    pub method: &'static str,
    /// A tile's side, or 0.
    pub size: usize,
    pub suffix: &'static str,
}

impl Label {
    pub const fn new(method: &'static str) -> Self {
        Self { method, size: 0, suffix: "" }
    }
}

impl std::fmt::Display for Label {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self { method, size: 0, suffix } => write!(formatter, "{method}{suffix}"),
            Self { method, size, suffix } => write!(formatter, "{method}{size}{suffix}"),
        }
    }
}

/// All that a plan follows from, besides the number of workers.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub geometry: Geometry,
    pub goal: Goal,
    pub form: Form,
    pub choice: Choice,
    /// A prepared kernel may be one of 16-bit integers.
    pub may_reduce: bool,
    pub machine: Machine,
    /// A transform may change the rounding, but not the meaning. Only a named algorithm has no guard.
    pub is_guarded: bool,
}

impl Job {
    /// A transformed kernel is tied to its geometry's axes, and so is a named algorithm.
    pub fn simplified(&self) -> Job {
        if self.form.is_raw() && !matches!(self.choice, Choice::Tiles(_)) {
            Job { geometry: self.geometry.simplified(), ..*self }
        } else {
            *self
        }
    }
}

/// The operands of a job. The one that its goal does not read is empty.
#[derive(Clone, Copy)]
pub struct Tensors<'a> {
    pub input: Src<'a>,
    /// In the job's form.
    pub kernel: Src<'a>,
    /// As the caller stores it, if the job is guarded.
    pub raw_kernel: Src<'a>,
    pub grad_output: Src<'a>,
    pub result: Dst<'a>,
    pub epilogue: Epilogue<'a>,
}

impl Tensors<'_> {
    /// Has `write` store the sums of some blocks of the result, whose channels start at `first_channel`, and gives
    /// them the whole epilogue. `write` passes on to its kernel what it is handed.
    pub fn finish<R, Blocks: IntoIterator<Item = Place>>(
        &self,
        isa: Isa,
        first_channel: usize,
        blocks: impl FnOnce() -> Blocks,
        write: impl FnOnce(&InRegisters) -> R,
    ) -> R {
        let (in_registers, rest) = self.epilogue.split(first_channel);
        let outcome = write(&in_registers);
        if !rest.is_nothing() {
            blocks().into_iter().for_each(|place| place.finish(isa, &rest, self.result));
        }
        outcome
    }
}
