//! Asks each method for its plans, and takes the cheapest. Estimates depend only on the shape and the CPU.

use super::form::Form;
use super::job::{Choice, Job, Label, Tensors};
use super::methods::{Kind, Method, Outcome, Plan, is_hand_made, with_method};
use crate::runtime::{Context, Costs, Need, Scratch, Subnormals};

use std::cell::Cell;

/// Below this, weighing the tile methods would cost more than they could save.
const MULTIPLY_ADDS_WORTH_TILES: f64 = 400_000.0;

/// Nor is a plan this quick worth the time that the remaining methods take to make theirs.
const CYCLES_WORTH_MORE_PLANS: f64 = 8_000.0;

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
        with_method!(self, method => Need::slots::<f32>(method.slot_floats(), workers).sharing::<f32>(method.shared_floats()))
    }
}

impl PlannedJob {
    /// Plans for one worker. `None` if no method that may be chosen can run the job.
    pub fn new(job: &Job) -> Option<Self> {
        let job = &job.simplified();
        #[cfg(any(test, feature = "internals"))]
        if let Choice::Prefer(label) = job.choice {
            let preferred = Self::cheapest(job, |_| true, |plan| plan.label() == label);
            return preferred.or_else(|| Self::cheapest(job, |_| true, |_| true));
        }
        let is_worth_tiles = !job.form.is_raw() || job.geometry.multiply_adds() >= MULTIPLY_ADDS_WORTH_TILES;
        let admits = |kind| match job.choice {
            Choice::Gemm => kind == Kind::Gemm,
            Choice::Tiles(_) => kind == Kind::Tiles,
            Choice::PlainSums => kind != Kind::Tiles,
            _ => kind != Kind::Tiles || is_worth_tiles,
        };
        Self::cheapest(job, admits, |_| true)
    }

    /// The best plan with a kernel in any of these forms.
    pub fn in_best_form(job: &Job, forms: impl Iterator<Item = Form>) -> Option<Self> {
        forms.filter_map(|form| Self::new(&Job { form, ..*job })).min_by(|a, b| a.rank().total_cmp(&b.rank()))
    }

    /// The lower, the better.
    pub fn rank(&self) -> f64 {
        #[cfg(any(test, feature = "internals"))]
        if self.job.choice == Choice::Prefer(self.plan.label()) {
            return -1e300;
        }
        self.cycles
    }

    fn cheapest(job: &Job, admits: impl Fn(Kind) -> bool, wanted: impl Fn(&Plan) -> bool) -> Option<Self> {
        let mut best: Option<(Plan, f64)> = None;
        let is_settled = Cell::new(false);
        Plan::for_each(
            job,
            1,
            |kind| !is_settled.get() && admits(kind),
            |plan| {
                let cycles = plan.cycles(job.machine.costs());
                if wanted(&plan) && best.as_ref().is_none_or(|(_, lowest)| cycles < *lowest) {
                    best = Some((plan, cycles));
                    is_settled.set(cycles < CYCLES_WORTH_MORE_PLANS);
                }
            },
        );
        best.map(|(plan, cycles)| Self { job: *job, plan, cycles, workers: 1 })
    }

    /// Whether its tasks are cut for as many threads of `context` as the job is worth.
    pub fn fits(&self, context: &Context) -> bool {
        context.workers_for(self.cycles) == self.workers
    }

    pub fn fit(&mut self, context: &Context) {
        if !self.fits(context) {
            self.workers = context.workers_for(self.cycles);
            self.plan = self.plan.for_workers(&self.job, self.workers);
        }
    }

    /// What does the job again, if this plan cannot be trusted with its operands. That is rare, so it is the
    /// first plan that can, and not the fastest.
    fn fallback(&self) -> Option<Plan> {
        if !self.job.is_guarded || !with_method!(&self.plan, method => method.may_be_untrusted()) {
            return None;
        }
        let mut first = None;
        let job = Job { form: Form::Raw, ..self.job };
        let is_wanted = Cell::new(true);
        Plan::for_each(
            &job,
            self.workers,
            |kind| kind == Kind::Gemm && is_wanted.get(),
            |plan| {
                first.get_or_insert(plan);
                is_wanted.set(false);
            },
        );
        first
    }

    pub fn need(&self) -> Need {
        let need = self.plan.need(self.workers);
        self.fallback().map_or(need, |fallback| need.max(fallback.need(0)))
    }

    /// `scratch` has at least [`Self::need`].
    pub fn run(&self, context: &Context, scratch: &Scratch, tensors: &Tensors) {
        let crew = context.crew(self.workers, Subnormals::Flush).with_scratch(scratch);
        let run = |plan: &Plan, tensors: &Tensors| with_method!(plan, method => method.run(&crew, scratch.shared(), tensors));
        let must_be_exact = matches!(self.plan, Plan::TileOutput(_))
            && self.job.is_guarded
            && is_hand_made(&self.job.geometry, tensors.raw_kernel);
        if (must_be_exact || run(&self.plan, tensors) == Outcome::Untrusted)
            && let Some(fallback) = self.fallback()
        {
            run(&fallback, &Tensors { kernel: tensors.raw_kernel, ..*tensors });
        }
    }
}
