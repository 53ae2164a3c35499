//! A kernel in the forms that a layer's plans read, and those plans as values.

use super::engine::Engine;
use super::form::Form;
use super::geometry::KernelShape;
use super::job::{Choice, Goal};
use super::kernel::Prepared;
use super::methods::is_hand_made;
use super::schedule::{Forms, Kept, Schedule};
use crate::error::Error;
use crate::kernels::epilogue::Epilogue;
use crate::runtime::{Bytes, Context, Floats};
use crate::simd::{Dst, Src};
use once_cell::race::OnceBox;
use std::sync::Arc;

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
