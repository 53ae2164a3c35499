//! Asks each method for its plans, and takes the cheapest. Estimates depend only on the shape and the CPU.

use super::form::Form;
use super::job::{Choice, Job, Label, Tensors};
use super::methods::{Kind, Method, Outcome, Plan, with_method};
use crate::runtime::{Context, Costs, Need, Scratch, Subnormals};

/// Below this, weighing the tile methods would cost more than they could save.
const MULTIPLY_ADDS_WORTH_TILES: f64 = 400_000.0;

/// A job with the plan that was chosen for it.
#[derive(Clone, Copy)]
pub struct PlannedJob {
    pub job: Job,
    pub plan: Plan,
    pub cycles: f64,
    workers: usize,
}

impl Plan {
    pub fn label(&self) -> Label {
        with_method!(self, method => method.label())
    }

    pub fn cycles(&self, costs: &Costs) -> f64 {
        with_method!(self, method => method.cycles(costs))
    }

    pub fn tasks(&self) -> usize {
        with_method!(self, method => method.tasks())
    }

    fn need(&self, workers: usize) -> Need {
        let workers = workers.min(self.tasks());
        with_method!(self, method => Need { shared: method.shared_floats(), slot: method.slot_floats(), workers })
    }
}

impl PlannedJob {
    /// Plans for one worker. `None` if no method that may be chosen can run the job.
    pub fn new(job: &Job) -> Option<Self> {
        #[cfg(any(test, feature = "internals"))]
        if let Choice::Prefer(label) = job.choice {
            return Self::cheapest(job, |_| true, |plan| plan.label() == label)
                .or_else(|| Self::new(&Job { choice: Choice::Any, ..*job }));
        }
        let is_worth_tiles =
            job.form != Form::Raw || job.geometry.multiply_adds() >= MULTIPLY_ADDS_WORTH_TILES;
        let admits = |kind| match job.choice {
            Choice::Gemm => kind == Kind::Gemm,
            Choice::Tiles(_) => kind == Kind::Tiles,
            Choice::PlainSums => kind != Kind::Tiles,
            _ => kind != Kind::Tiles || is_worth_tiles,
        };
        Self::cheapest(job, admits, |_| true)
    }

    fn cheapest(job: &Job, admits: impl Fn(Kind) -> bool, wanted: impl Fn(&Plan) -> bool) -> Option<Self> {
        let mut best: Option<Self> = None;
        // Only the tile methods read a transformed kernel.
        let admits = |kind| admits(kind) && (job.form == Form::Raw || kind == Kind::Tiles);
        Plan::for_each(job, 1, admits, |plan| {
            let cycles = plan.cycles(job.machine.costs());
            if wanted(&plan) && best.as_ref().is_none_or(|best| cycles < best.cycles) {
                best = Some(Self { job: *job, plan, cycles, workers: 1 });
            }
        });
        best
    }

    /// Cuts the tasks for as many threads of `context` as the job is worth.
    pub fn fit(&mut self, context: &Context) {
        let workers = context.workers_for(self.cycles);
        if workers != self.workers {
            self.plan = self.plan.for_workers(&self.job, workers);
            self.workers = workers;
        }
    }

    /// What does the job again, if this plan may spread a NaN and `auto` has promised to confine it.
    fn fallback(&self) -> Option<Plan> {
        let must_confine_nan = self.job.form == Form::Raw && !matches!(self.job.choice, Choice::Tiles(_));
        if !must_confine_nan || !with_method!(&self.plan, method => method.may_spread_nan()) {
            return None;
        }
        let mut fallback = None;
        Plan::for_each(&self.job, self.workers, |kind| kind == Kind::Gemm, |plan| fallback = Some(plan));
        fallback
    }

    pub fn need(&self) -> Need {
        let need = self.plan.need(self.workers);
        self.fallback().map_or(need, |fallback| need.max(fallback.need(0)))
    }

    /// `scratch` has at least [`Self::need`].
    pub fn run(&self, context: &Context, scratch: &Scratch, tensors: &Tensors) {
        let crew = context.crew(self.workers, Subnormals::Flush).with_scratch(scratch);
        let run = |plan: &Plan| with_method!(plan, method => method.run(&crew, scratch.shared(), tensors));
        if run(&self.plan) == Outcome::MayHaveSpreadNan
            && let Some(fallback) = self.fallback()
        {
            run(&fallback);
        }
    }
}
