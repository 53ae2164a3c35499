//! The jobs of one call, and the scratch memory that they share.

use super::gemm_output::GemmOutput;
use super::geometry::Geometry;
use super::job::Tensors;
use super::planner::{Choice, Job, Target};
use crate::error::{Error, require};
use crate::runtime::{Context, Need, Scratch};
use std::fmt;

/// Threads stay idle rather than take the workspace to 64 MiB.
const MAX_FLOATS: usize = (63 << 20) / 4;

/// A size query plans each phase, and must be quick. More phases than this all run by GEMM.
const MAX_PLANNED_PHASES: usize = 64;

#[derive(Clone, Copy)]
enum Work {
    One(Job),
    /// A job for each phase of the stride. There may be too many to store, so they are planned as needed.
    StridedInputGradient(Geometry, Choice),
}

pub struct Schedule<'a> {
    pub(super) context: &'a Context<'a>,
    work: Work,
    need: Need,
    /// A workspace shorter than this is refused, even if this call would fit.
    floor: usize,
}

impl<'a> Schedule<'a> {
    pub(super) fn of_job(context: &'a Context, job: Job) -> Self {
        Self::new(context, Work::One(job))
    }

    pub(super) fn of_input_gradient(context: &'a Context, geometry: Geometry, choice: Choice) -> Self {
        let choice =
            if geometry.input_gradient_part_count() > MAX_PLANNED_PHASES { Choice::Gemm } else { choice };
        let whole =
            (geometry.each(|axis| axis.stride) == [1, 1]).then(|| geometry.input_gradient_parts().next());
        Self::new(
            context,
            match whole.flatten() {
                Some(whole) => Work::One(Job::choose(&whole, Target::Output, context.isa, choice)),
                _ => Job::whole_input_gradient(&geometry, context.isa, choice)
                    .map_or(Work::StridedInputGradient(geometry, choice), Work::One),
            },
        )
    }

    fn new(context: &'a Context, work: Work) -> Self {
        let mut schedule = Self { context, work, need: Need::default(), floor: 0 };
        schedule.need = schedule.need_in(context);
        schedule
    }

    pub(super) fn with_floor(self, floor: usize) -> Self {
        Self { floor, ..self }
    }

    fn for_each_job(&self, mut visit: impl FnMut(&Job)) {
        match &self.work {
            Work::One(job) => visit(job),
            Work::StridedInputGradient(geometry, choice) => {
                for part in geometry.input_gradient_parts() {
                    visit(&Job::choose(&part, Target::Output, self.context.isa, *choice));
                }
            }
        }
    }

    fn need_in(&self, context: &Context) -> Need {
        let mut need = Need::default();
        match self.work {
            Work::StridedInputGradient(geometry, _)
                if geometry.input_gradient_part_count() > MAX_PLANNED_PHASES =>
            {
                need = GemmOutput::largest_need(context.threads);
            }
            _ => self.for_each_job(|job| need = need.max(job.need(context))),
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

    pub(super) fn run(&self, tensors: &Tensors, workspace: Option<&mut [f32]>) -> Result<(), Error> {
        require(
            workspace.as_ref().is_none_or(|workspace| workspace.len() >= self.minimum()),
            Error::InsufficientBuffer,
        )?;
        let scratch = Scratch::new(self.need, workspace)?;
        if let Work::StridedInputGradient(geometry, _) = self.work
            && geometry.skips_inputs()
        {
            tensors.result.fill(0.0);
        }
        self.for_each_job(|job| job.run(self.context, &scratch, tensors));
        Ok(())
    }

    /// The first job.
    #[cfg(any(test, feature = "internals"))]
    pub(super) fn job(&self) -> Option<Job> {
        let mut first = None;
        self.for_each_job(|job| first = first.or(Some(*job)));
        first
    }
}

/// The method of each job, for the log.
impl fmt::Display for Schedule<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut methods = Vec::new();
        self.for_each_job(|job| methods.push(job.method.to_string()));
        methods.dedup();
        write!(formatter, "{}", methods.join("+"))
    }
}
