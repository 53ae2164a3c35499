//! What every method provides.

use crate::layers::convolution::form::Form;
pub use crate::layers::convolution::job::Label;
use crate::layers::convolution::job::{Job, Tensors};
use crate::runtime::{Costs, Crew, Need};
use crate::simd::Dst;

/// A way to compute some jobs. A value of the type is a plan: the block sizes for one job.
///
/// They follow from the job and the number of workers, but the order of each sum from the job alone.
pub trait Method: Copy {
    const KIND: Kind;
    /// Whether it can make a channels-last output of a planar input.
    const CHANGES_LAYOUT: bool = false;

    /// Whether it can be given a kernel in this form.
    fn reads(form: Form) -> bool {
        form.is_raw()
    }

    /// Calls `offer` with each plan that it has for `job`.
    fn plan(job: &Job, workers: usize, offer: impl FnMut(Self));

    fn label(&self) -> Label;

    /// An estimate of the time on one thread.
    fn cycles(&self, costs: &Costs) -> f64;

    /// The independent tasks of the main stage.
    fn tasks(&self) -> usize;

    /// Scratch memory for each worker.
    fn slot_floats(&self) -> usize;

    /// Scratch memory that all workers see.
    fn shared_floats(&self) -> usize {
        0
    }

    /// Whether [`Self::run`] can answer [`Outcome::Untrusted`].
    fn may_be_untrusted(&self) -> bool {
        Self::KIND == Kind::Tiles
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome;
}

/// Which choices admit a method.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Plain sums by a matrix multiplication. Some such method runs every output and every kernel gradient.
    Gemm,
    /// Other plain sums.
    Direct,
    /// It transforms tiles.
    Tiles,
}

impl Kind {
    /// No output's plan of the kind [`Kind::Gemm`] needs more, whatever its geometry.
    pub const MAX_GEMM_NEED: Need = Need { shared: 9 << 19, slot: 11 << 19, workers: 1 };
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Done,
    /// A value may have reached results that do not depend on it, so plain sums must do the job again.
    Untrusted,
}

impl Outcome {
    pub fn trusted_if(is_trusted: bool) -> Self {
        if is_trusted { Self::Done } else { Self::Untrusted }
    }
}
