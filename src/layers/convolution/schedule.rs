//! The jobs of one call, and the scratch memory that they share.

use super::job::{Choice, Goal, Job, Tensors};
use super::methods::GemmOutput;
use super::planner::PlannedJob;
use crate::error::{Error, require};
use crate::kernels::sum::sum_runs;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use std::fmt;

/// Threads stay idle rather than take the workspace to 64 MiB.
const MAX_FLOATS: usize = (63 << 20) / 4;

/// A size query plans each phase, and must be quick. More phases than this all run by GEMM.
const MAX_PLANNED_PHASES: usize = 64;

pub struct Schedule<'a> {
    context: &'a Context<'a>,
    job: Job,
    /// The only job. Without it there is one for each phase of an input gradient's stride. Those may be too
    /// many to store, so they are planned as needed.
    whole: Option<PlannedJob>,
    need: Need,
    /// A workspace shorter than this is refused, even if this call would fit.
    floor: usize,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(context: &'a Context, job: &Job) -> Self {
        let mut schedule =
            Self { context, job: *job, whole: PlannedJob::new(job), need: Need::default(), floor: 0 };
        if schedule.has_too_many_phases() {
            schedule.job.choice = Choice::Gemm;
        } else if schedule.whole.is_none() && job.geometry.each(|axis| axis.stride) == [1, 1] {
            let only_phase = schedule.phases().next();
            schedule.whole = only_phase;
        }
        if let Some(whole) = &mut schedule.whole {
            whole.fit(context);
        }
        schedule.need = schedule.need_in(context);
        schedule
    }

    pub(super) fn with_floor(self, floor: usize) -> Self {
        Self { floor, ..self }
    }

    fn has_too_many_phases(&self) -> bool {
        self.whole.is_none() && self.job.geometry.input_gradient_part_count() > MAX_PLANNED_PHASES
    }

    fn phases(&self) -> impl Iterator<Item = PlannedJob> {
        let parts = self.job.geometry.input_gradient_parts();
        parts.filter_map(|geometry| PlannedJob::new(&Job { geometry, goal: Goal::Output, ..self.job }))
    }

    /// Each job, with its tasks cut for `context`.
    pub(super) fn for_each_job(&self, context: &Context, mut visit: impl FnMut(&PlannedJob)) {
        let mut fitted = |mut planned: PlannedJob| {
            planned.fit(context);
            visit(&planned);
        };
        match self.whole {
            Some(whole) => fitted(whole),
            None => self.phases().for_each(fitted),
        }
    }

    fn need_in(&self, context: &Context) -> Need {
        let mut need = Need::default();
        if self.has_too_many_phases() {
            need = GemmOutput::largest_need(context.threads);
        } else {
            self.for_each_job(context, |planned| need = need.max(planned.need()));
        }
        let affordable = MAX_FLOATS.saturating_sub(need.shared) / need.slot.max(1);
        Need { workers: need.workers.min(affordable).max(1), ..need }
    }

    /// The shortest workspace that is accepted: what one thread needs.
    fn minimum(&self) -> usize {
        let need =
            if self.context.threads == 1 { self.need } else { self.need_in(&self.context.on_one_thread()) };
        need.floats().max(self.floor)
    }

    /// The workspace with which nothing is allocated.
    pub fn workspace_len(&self) -> usize {
        self.need.floats().max(self.minimum())
    }

    /// The tensors have the lengths that the geometry gives.
    pub fn run(&self, tensors: &Tensors, workspace: Option<&mut [f32]>) -> Result<(), Error> {
        let is_enough = workspace.as_ref().is_none_or(|workspace| workspace.len() >= self.minimum());
        require(is_enough, Error::InsufficientBuffer)?;
        let scratch = Scratch::new(self.need, workspace)?;
        if self.whole.is_none() && self.job.geometry.skips_inputs() {
            tensors.result.fill(0.0);
        }
        self.for_each_job(self.context, |planned| {
            // The input of a phase is the output's gradient.
            let is_phase = planned.job.goal != self.job.goal;
            let input = if is_phase { tensors.grad_output } else { tensors.input };
            planned.run(self.context, &scratch, &Tensors { input, ..*tensors });
        });
        self.sum_bias_gradient(tensors);
        Ok(())
    }

    fn sum_bias_gradient(&self, &Tensors { grad_output, grad_bias, .. }: &Tensors) {
        const FLOATS_PER_CYCLE: f64 = 8.0;
        let Some(grad_bias) = grad_bias else { return };
        let Self { context, job: Job { geometry, .. }, .. } = self;
        let workers = context.workers_for(grad_output.len() as f64 / FLOATS_PER_CYCLE);
        let pixels = geometry.pixels();
        context.crew(workers, Subnormals::Flush).run_ranges(grad_bias.len(), 1, &|_, channels| {
            for channel in channels {
                let planes = grad_output.skip(channel * pixels);
                let sum = sum_runs(context.isa, planes, geometry.batch, grad_bias.len() * pixels, pixels);
                grad_bias.set(channel, sum as f32);
            }
        });
    }
}

/// The method of each job, for the log.
impl fmt::Display for Schedule<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut methods = Vec::new();
        self.for_each_job(self.context, |planned| methods.push(planned.plan.label().to_string()));
        methods.dedup();
        write!(formatter, "{}", methods.join("+"))
    }
}
