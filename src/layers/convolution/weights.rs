//! Brings a kernel into the form that a job reads, and keeps it with the job's plan.

use super::form::Form;
use super::job::{Goal, Job};
use super::methods::{DepthwiseLast, ListedOutput, transform_whole_kernel, transformed_kernel_floats};
use super::planner::PlannedJob;
use crate::error::Error;
use crate::runtime::{Context, Need, Subnormals};
use crate::simd::{Dst, PANEL, Src};

/// What a prepared layer may make of the kernel of this job.
pub fn prepared_forms(job: &Job) -> impl Iterator<Item = Form> + use<> {
    let count = if job.goal == Goal::Output { usize::MAX } else { 1 };
    Form::candidates(&job.geometry).chain([Form::Packed, Form::ByTap]).take(count)
}

impl Job {
    /// Floats in the kernel, in the job's form.
    pub fn kernel_floats(&self) -> usize {
        match self.form {
            Form::Raw | Form::ByTap => self.geometry.lens()[1],
            Form::Tiles(scheme, layout) => transformed_kernel_floats(&self.geometry, scheme, layout),
            Form::Packed => ListedOutput::packed_floats(self),
        }
    }

    /// Brings a raw kernel into the job's form.
    pub fn write_kernel(&self, context: &Context, kernel: Src, to: Dst) {
        const FLOATS_PER_CYCLE: f64 = 2.0;
        let crew = context
            .crew(context.workers_for(self.kernel_floats() as f64 / FLOATS_PER_CYCLE), Subnormals::Flush);
        match self.form {
            Form::Raw => to.copy_from(kernel),
            Form::Tiles(scheme, layout) => {
                transform_whole_kernel(&crew, &self.geometry, scheme, context.isa, kernel, layout, to);
            }
            Form::Packed => ListedOutput::pack_whole_kernel(&crew, self, kernel, to),
            Form::ByTap => DepthwiseLast::pack_whole_kernel(context.isa, &self.geometry, kernel, to),
        }
    }
}

/// Floats of our own, which start on a cache line.
#[derive(Default)]
pub struct Floats {
    values: Vec<f32>,
    start: usize,
}

impl Floats {
    pub fn new(len: usize, fill: impl FnOnce(Dst)) -> Result<Self, Error> {
        let mut values = Vec::<f32>::new();
        values.try_reserve_exact(len.saturating_add(PANEL)).map_err(|_| Error::OutOfMemory)?;
        let start = values.as_ptr().align_offset(PANEL * size_of::<f32>());
        values.resize(start + len, 0.0);
        fill(Dst::new(&mut values[start..]));
        Ok(Self { values, start })
    }

    pub fn copy_of(values: &[f32]) -> Result<Self, Error> {
        Self::new(values.len(), |to| to.copy_from(Src::new(values)))
    }

    pub fn as_slice(&self) -> &[f32] {
        &self.values[self.start..]
    }
}

/// A job that later calls need not plan again.
pub struct KeptJob {
    pub planned: PlannedJob,
    pub need: Need,
    /// Empty if the job reads the raw kernel.
    weights: Floats,
}

impl KeptJob {
    pub fn new(context: &Context, planned: &PlannedJob, kernel: Src) -> Result<Self, Error> {
        let job = &planned.job;
        let weights = if job.form.is_raw() {
            Floats::default()
        } else {
            Floats::new(job.kernel_floats(), |to| job.write_kernel(context, kernel, to))?
        };
        Ok(Self { planned: *planned, need: planned.need(), weights })
    }

    /// The one whose weights serve `job`, whatever its image.
    pub fn serving<'a>(kept: &'a [Self], job: &Job) -> Option<&'a Self> {
        kept.iter().find(|kept| kept.planned.job.geometry.has_kernel_of(&job.geometry))
    }

    pub fn weights(&self) -> Src<'_> {
        Src::new(self.weights.as_slice())
    }
}
