//! The jobs of one call, and the scratch memory that they share.
//!
//! A call is one job, except that an input gradient may be one for each phase of its stride.

use super::form::Form;
use super::geometry::places::Channels;
use super::job::{Choice, Goal, Job, Tensors};
use super::kernel::Prepared;
use super::methods::Kind;
use super::planner::PlannedJob;
use crate::error::{Error, require};
use crate::kernels::rearrange::clear;
use crate::layers::cuboid::{Cuboid, Cuboids};
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, PANEL};
use std::fmt;

/// Threads stay idle rather than take the workspace to 64 MiB.
const MAX_BYTES: usize = 63 << 20;

/// A size query plans each phase, and must be quick.
const MAX_PLANNED_PHASES: usize = 64;

/// The forms of the kernel that the jobs can have.
#[derive(Clone, Copy)]
pub enum Forms<'a> {
    /// The job's own.
    Given,
    /// Any, because the kernel is yet to be prepared.
    Any,
    /// Raw, or as these were prepared for another image.
    Prepared(&'a [Prepared]),
}

#[expect(clippy::large_enum_variant, reason = "a call with a workspace allocates nothing")]
enum Jobs<'a> {
    Whole(PlannedJob),
    /// They would take too much room on the stack, so they are planned as needed.
    Phases,
    /// The same, but too many to weigh, so each runs by a GEMM.
    ManyPhases,
    /// From an earlier schedule of the same job.
    Kept(&'a [PlannedJob]),
}

/// What [`Schedule::keep`] gives, so that later calls need not plan again.
pub struct Kept {
    /// `None` if there are too many.
    jobs: Option<Vec<PlannedJob>>,
    need: Need,
    threads: usize,
}

impl Kept {
    pub fn jobs(&self) -> impl Iterator<Item = &PlannedJob> {
        self.jobs.iter().flatten()
    }

    pub fn reads_raw_kernel(&self) -> bool {
        self.jobs.is_none()
            || self
                .jobs()
                .any(|planned| matches!(planned.job.form, Form::Raw | Form::Tiles(_) | Form::PairedTiles(_)))
    }
}

pub struct Schedule<'a> {
    context: &'a Context<'a>,
    job: Job,
    forms: Forms<'a>,
    jobs: Jobs<'a>,
    need: Need,
    /// A workspace shorter than this is refused, even if this call would fit.
    floor: usize,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(context: &'a Context, job: &Job, forms: Forms<'a>) -> Self {
        let job = job.simplified();
        let mut schedule = Self { context, job, forms, jobs: Jobs::Phases, need: Need::default(), floor: 0 };
        let mut whole = schedule.plan(&job);
        if job.goal == Goal::InputGradient {
            if job.geometry.input_gradient_part_count() > MAX_PLANNED_PHASES {
                schedule.jobs = Jobs::ManyPhases;
            } else if let Some(first) = schedule.phases_if_better(whole.as_ref()) {
                whole = first.filter(|_| job.geometry.input_gradient_part_count() == 1);
            }
        }
        if let Some(mut whole) = whole {
            whole.fit(context);
            schedule.jobs = Jobs::Whole(whole);
        }
        if !matches!(schedule.jobs, Jobs::Phases) {
            schedule.need = schedule.need_in(context);
        }
        schedule
    }

    /// `kept` is what [`Self::keep`] gave for this job.
    pub(super) fn from_kept(context: &'a Context, job: &Job, forms: Forms<'a>, kept: &'a Kept) -> Self {
        let jobs = kept.jobs.as_deref().map_or(Jobs::ManyPhases, Jobs::Kept);
        let mut schedule = Self { context, job: *job, forms, jobs, need: kept.need, floor: 0 };
        if kept.threads != context.threads || kept.jobs().any(|planned| !planned.fits(context)) {
            schedule.need = schedule.need_in(context);
        }
        schedule
    }

    pub(super) fn keep(&self) -> Result<Kept, Error> {
        let mut kept = Kept { jobs: None, need: self.need, threads: self.context.threads };
        let count = match self.jobs {
            Jobs::ManyPhases => return Ok(kept),
            Jobs::Phases => self.job.geometry.input_gradient_part_count(),
            _ => 1,
        };
        let jobs = kept.jobs.insert(Vec::new());
        jobs.try_reserve_exact(count).map_err(|_| Error::OutOfMemory)?;
        self.for_each_job(self.context, |planned| jobs.push(*planned));
        Ok(kept)
    }

    pub(super) fn with_floor(self, floor: usize) -> Self {
        Self { floor, ..self }
    }

    fn plan(&self, job: &Job) -> Option<PlannedJob> {
        let job = &job.simplified();
        match self.forms {
            Forms::Given => PlannedJob::new(job),
            Forms::Any => PlannedJob::in_best_form(job, job.prepared_forms()),
            Forms::Prepared(kept) => {
                let prepared = Prepared::serving(kept, job).map(|prepared| prepared.job.form);
                PlannedJob::in_best_form(job, prepared.into_iter().chain([job.form]))
            }
        }
    }

    fn phases(&self) -> impl Iterator<Item = PlannedJob> {
        self.job.geometry.input_gradient_parts().filter_map(|geometry| {
            let job = Job { geometry, goal: Goal::Output, ..self.job };
            if let Jobs::ManyPhases = self.jobs {
                PlannedJob::new(&Job { choice: Choice::Gemm, ..job })
            } else {
                self.plan(&job)
            }
        })
    }

    /// If the phases beat `whole`, notes their need, and gives the first of them.
    fn phases_if_better(&mut self, whole: Option<&PlannedJob>) -> Option<Option<PlannedJob>> {
        let geometry = &self.job.geometry;
        let mut total = if geometry.skips_inputs() {
            self.job.machine.costs().fetch * geometry.lens()[0] as f64
        } else {
            0.0
        };
        let mut need = Need::default();
        let mut first = None;
        for mut phase in self.phases() {
            total += phase.rank();
            if whole.is_some_and(|whole| total >= whole.rank()) {
                return None;
            }
            phase.fit(self.context);
            need = need.max(phase.need());
            first.get_or_insert(phase);
        }
        self.need = affordable(need);
        Some(first)
    }

    /// Each job, with its tasks cut for `context`.
    pub(super) fn for_each_job(&self, context: &Context, mut visit: impl FnMut(&PlannedJob)) {
        let mut fitted = |planned: &PlannedJob| {
            if planned.fits(context) {
                return visit(planned);
            }
            let mut planned = *planned;
            planned.fit(context);
            visit(&planned);
        };
        match &self.jobs {
            Jobs::Whole(whole) => fitted(whole),
            Jobs::Phases | Jobs::ManyPhases => self.phases().for_each(|phase| fitted(&phase)),
            Jobs::Kept(kept) => kept.iter().for_each(fitted),
        }
    }

    fn need_in(&self, context: &Context) -> Need {
        let mut need = Need::default();
        match self.jobs {
            Jobs::ManyPhases => need = Need { workers: context.threads, ..Kind::MAX_GEMM_NEED },

            _ => self.for_each_job(context, |planned| need = need.max(planned.need())),
        }
        affordable(need)
    }

    /// The shortest workspace that is accepted: what one thread needs.
    pub(super) fn minimum(&self) -> usize {
        let need =
            if self.context.threads == 1 { self.need } else { self.need_in(&self.context.on_one_thread()) };
        need.workspace_len().max(self.floor)
    }

    /// The workspace with which nothing is allocated.
    pub fn workspace_len(&self) -> usize {
        self.need.workspace_len().max(self.minimum())
    }

    /// The scratch memory with this context.
    pub fn need(&self) -> Need {
        self.need
    }

    pub(super) fn context(&self) -> &Context<'a> {
        self.context
    }

    /// The tensors have the lengths that the geometry gives.
    pub(super) fn run(&self, tensors: &Tensors, workspace: Option<&mut [f32]>) -> Result<(), Error> {
        let is_enough = workspace.as_ref().is_none_or(|workspace| workspace.len() >= self.minimum());
        require(is_enough, Error::InsufficientBuffer)?;
        self.run_within(tensors, Dst::new(workspace.unwrap_or_default()))
    }

    /// As [`Self::run`], but it takes from the library's cache whatever `workspace` has no room for.
    pub(super) fn run_within(&self, tensors: &Tensors, workspace: Dst) -> Result<(), Error> {
        let scratch = Scratch::within(self.need, workspace)?;
        if self.job.goal == Goal::InputGradient && self.job.geometry.skips_inputs() && self.runs_by_phases() {
            self.finish_empty_sums(tensors);
        }
        self.for_each_job(self.context, |planned| {
            // The input of a phase is the output's gradient.
            let is_phase = planned.job.goal != self.job.goal;
            let input = if is_phase { tensors.grad_output } else { tensors.input };
            let mut kernel = tensors.kernel;
            let mut raw_kernel = tensors.kernel;
            match self.forms {
                _ if planned.job.form.is_raw() => {}
                Forms::Prepared(kept) => {
                    kernel =
                        Prepared::serving(kept, &planned.job).map_or(kernel, |prepared| prepared.floats.src())
                }
                // A precomputed kernel ends in the raw one, if it is guarded.
                _ => kernel = raw_kernel.take(planned.job.kernel_floats()),
            }
            planned.run(self.context, &scratch, &Tensors { input, kernel, raw_kernel, ..*tensors });
        });
        Ok(())
    }

    fn runs_by_phases(&self) -> bool {
        match &self.jobs {
            Jobs::Whole(planned) | Jobs::Kept([planned, ..]) => planned.job.goal != self.job.goal,
            _ => true,
        }
    }

    /// For the inputs that no tap reaches. The phases then overwrite the others.
    fn finish_empty_sums(&self, tensors: &Tensors) {
        const CACHED_FLOATS: usize = 1 << 14;
        let geometry = &self.job.geometry;
        let inputs = Cuboid::whole(geometry.sides(geometry.batch, |axis| axis.input));
        let inputs = Cuboids::at_most(inputs, CACHED_FLOATS / (geometry.groups * geometry.inputs).min(PANEL));
        let channels = Channels { groups: 0..geometry.groups, members: 0..geometry.inputs };
        let workers = self.context.workers_for(self.job.machine.costs().fetch * tensors.result.len() as f64);
        self.context.crew(workers, Subnormals::Flush).run(inputs.count(), &|_, task| {
            let place = geometry.input_place(&inputs.get(task), [1; 3], &channels);
            clear(place.sides, &place.view(tensors.result));
            place.finish(self.context.isa, &tensors.epilogue, tensors.result);
        });
    }
}

fn affordable(need: Need) -> Need {
    let workers = MAX_BYTES.saturating_sub(need.shared) / need.slot.max(1);
    Need { workers: need.workers.min(workers).max(1), ..need }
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
