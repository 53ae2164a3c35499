//! A kernel in the forms that a layer's plans read, and those plans as values.

use super::engine::Engine;
use super::form::{Form, candidate_bases};
use super::geometry::KernelShape;
use super::job::{Choice, Goal, Job};
use super::methods::{ListedOutput, MatrixOutput, is_hand_made, pack_by_tap};
use super::methods::{Tiling, transform_whole_kernel, transformed_kernel_floats};
use super::schedule::{Forms, Kept, Schedule};
use crate::error::Error;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::matmul::Word;
use crate::runtime::{Bytes, Context, Floats, Subnormals};
use crate::simd::{Dst, Src};
use once_cell::race::OnceBox;
use std::sync::Arc;

impl Job {
    /// What a prepared layer may make of the kernel.
    pub fn prepared_forms(&self) -> impl Iterator<Item = Form> + use<> {
        let count = if self.goal == Goal::Output { usize::MAX } else { 1 };
        let exact =
            Form::candidates(&self.geometry).chain([Form::Matrix(Word::Float), Form::Packed, Form::ByTap]);
        let reduced =
            candidate_bases(&self.geometry).map(Form::PairedTiles).chain([Form::Matrix(Word::Pair)]);
        exact.chain(reduced.take(if self.may_reduce { usize::MAX } else { 0 })).take(count)
    }

    /// Floats in the kernel, in the job's form.
    pub fn kernel_floats(&self) -> usize {
        match self.form {
            Form::Raw | Form::ByTap => self.geometry.lens()[1],
            Form::Tiles(basis) => transformed_kernel_floats(&self.geometry, basis),
            Form::PairedTiles(basis) => Tiling::new(&self.geometry, basis, self.machine.isa).paired_floats(),
            Form::Packed => ListedOutput::packed_floats(self),
            Form::Matrix(_) => MatrixOutput::packed_floats(self),
        }
    }

    /// Brings a raw kernel into the job's form.
    pub fn write_kernel(&self, context: &Context, kernel: Src, to: Dst) {
        const FLOATS_PER_CYCLE: f64 = 2.0;
        let crew = context
            .crew(context.workers_for(self.kernel_floats() as f64 / FLOATS_PER_CYCLE), Subnormals::Flush);
        match self.form {
            Form::Raw => to.copy_from(kernel),
            Form::Tiles(basis) => {
                transform_whole_kernel(&crew, &self.geometry, basis, context.isa, kernel, to)
            }
            Form::PairedTiles(basis) => {
                Tiling::new(&self.geometry, basis, context.isa).write_pairs(&crew, kernel, to)
            }
            Form::Packed => ListedOutput::pack_whole_kernel(&crew, self, kernel, to),
            Form::Matrix(_) => MatrixOutput::pack_whole_kernel(&crew, self, kernel, to),
            Form::ByTap => pack_by_tap(context.isa, &self.geometry, kernel, to),
        }
    }
}

/// A kernel in the form of one job.
pub struct Prepared {
    pub job: Job,
    pub floats: Floats,
}

impl Prepared {
    /// The one that serves `job`, whatever its image.
    pub fn serving<'a>(all: &'a [Self], job: &Job) -> Option<&'a Self> {
        all.iter().find(|prepared| prepared.job.geometry.has_kernel_of(&job.geometry))
    }

    /// Whether it holds every weight of a raw kernel as it was, and numbers of 32 bits can tell them apart.
    fn is_only_rearranged(&self) -> bool {
        let geometry = &self.job.geometry;
        matches!(self.job.form, Form::Packed | Form::ByTap | Form::Matrix(Word::Float))
            && geometry.taps() == geometry.kernel_area()
            && geometry.lens()[1] < i32::MAX as usize
    }

    /// Undoes that. Packing the weights' numbers shows where each went.
    fn unpack(&self, context: &Context) -> Result<Bytes, Error> {
        let mut bytes = Bytes::zeroed(self.job.geometry.lens()[1] * size_of::<f32>())?;
        let raw: &mut [f32] = bytemuck::cast_slice_mut(&mut bytes);
        raw.iter_mut().zip(1..).for_each(|(slot, number)| *slot = f32::from_bits(number));
        let numbers = Floats::new(self.floats.len(), |to| self.job.write_kernel(context, Src::new(raw), to))?;
        for (number, &weight) in
            numbers.iter().zip(self.floats.iter()).filter(|(number, _)| number.to_bits() > 0)
        {
            raw[number.to_bits() as usize - 1] = weight;
        }
        Ok(bytes)
    }
}

/// A layer's kernel, prepared for one input size, and fit for any.
pub struct Weights {
    prepared: Vec<Prepared>,
    /// Empty until some plan reads it, if it can be had back from what is prepared.
    raw: OnceBox<Arc<Bytes>>,
    is_hand_made: bool,
}

/// How the output is computed for one size and one number of threads.
pub struct OutputPlan {
    pub engine: Engine,
    kept: Kept,
}

impl OutputPlan {
    /// For a raw kernel that may change from run to run.
    pub fn for_raw_kernel(context: &Context, engine: &Engine) -> Result<Self, Error> {
        Ok(Self { engine: *engine, kept: engine.schedule(context, Goal::Output)?.keep()? })
    }

    pub fn schedule<'a>(&'a self, context: &'a Context, weights: Option<&'a Weights>) -> Schedule<'a> {
        let forms = weights.map_or(Forms::Given, |weights| Forms::Prepared(&weights.prepared));
        Schedule::from_kept(context, &self.engine.job(context, Goal::Output), forms, &self.kept)
    }

    /// The kernel is the raw one. The epilogue has the layer's function.
    pub fn run(
        &self,
        schedule: &Schedule,
        [input, kernel]: [Src; 2],
        epilogue: Epilogue,
        output: Dst,
        workspace: Dst,
    ) -> Result<(), Error> {
        schedule.run_within(&self.engine.tensors([input, kernel, Src::new(&[])], output, epilogue), workspace)
    }
}

/// Tells apart the ways in which one kernel may be prepared.
#[derive(Hash)]
pub struct FormsKey(Vec<(Form, KernelShape)>);

impl Weights {
    /// What [`Self::new`] would make of a kernel, learned or hand-made.
    pub fn forms(context: &Context, engine: &Engine) -> FormsKey {
        let mut forms = Vec::new();
        for choice in [engine.choice, Choice::PlainSums] {
            let job = Engine { choice, ..*engine }.job(context, Goal::Output);
            Schedule::new(context, &job, Forms::Any).for_each_job(context, |planned| {
                forms.push((planned.job.form, planned.job.geometry.kernel_shape()))
            });
        }
        FormsKey(forms)
    }

    /// Calls `keep` for the raw kernel only if that is still needed afterwards.
    pub fn new(
        context: &Context,
        engine: &Engine,
        kernel: Src,
        keep: impl FnOnce() -> Result<Arc<Bytes>, Error>,
    ) -> Result<(Self, OutputPlan), Error> {
        let is_hand_made = engine.choice == Choice::Any && is_hand_made(&engine.geometry, kernel);
        let mut weights = Self { prepared: Vec::new(), raw: OnceBox::new(), is_hand_made };
        let plan = weights.plan_in(context, engine, Forms::Any)?;
        for job in plan.kept.jobs().map(|planned| planned.job).filter(|job| !job.form.is_raw()) {
            weights.prepared.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
            let floats = Floats::new(job.kernel_floats(), |to| job.write_kernel(context, kernel, to))?;
            weights.prepared.push(Prepared { job, floats });
        }
        if plan.kept.reads_raw_kernel() || !weights.prepared.iter().any(Prepared::is_only_rearranged) {
            weights.raw = OnceBox::with_value(Box::new(keep()?));
        }
        Ok((weights, plan))
    }

    fn plan_in(&self, context: &Context, engine: &Engine, forms: Forms) -> Result<OutputPlan, Error> {
        let engine =
            Engine { choice: if self.is_hand_made { Choice::PlainSums } else { engine.choice }, ..*engine };
        Ok(OutputPlan {
            engine,
            kept: Schedule::new(context, &engine.job(context, Goal::Output), forms).keep()?,
        })
    }

    /// For the same layer with another batch, input size or number of threads. It prepares nothing again.
    pub fn plan(&self, context: &Context, engine: &Engine) -> Result<OutputPlan, Error> {
        let plan = self.plan_in(context, engine, Forms::Prepared(&self.prepared))?;
        if plan.kept.reads_raw_kernel() {
            self.recover_raw(context)?;
        }
        Ok(plan)
    }

    /// The raw kernel, which it keeps from now on.
    pub fn recover_raw(&self, context: &Context) -> Result<&Arc<Bytes>, Error> {
        if let Some(raw) = self.raw.get() {
            return Ok(raw);
        }
        let source = self.prepared.iter().find(|prepared| prepared.is_only_rearranged());
        let raw = Arc::new(source.expect("otherwise the raw kernel is kept").unpack(context)?);
        Ok(self.raw.get_or_init(|| Box::new(raw)))
    }

    /// Empty unless a plan needs it.
    pub fn raw(&self) -> Src<'_> {
        self.raw.get().map_or(Src::new(&[]), |raw| raw.src())
    }
}
