//! The planner laid open, for this project's tests and benchmarks. Not part of the API.

use super::form::Form;
use super::job::{Choice, Goal, Job};
use super::methods::Plan;
use super::schedule::{Forms, Schedule};
use super::{ConvLayer, Convolution, Engine, Pass};
use crate::runtime::Context;
#[cfg(feature = "internals")]
pub use crate::runtime::Costs;

/// Either kind of checked layer. For a [`ConvLayer`], [`Pass::PrecomputedOutput`] means the prepared layer.
pub trait Plannable: Sized {
    #[doc(hidden)]
    const PREPARES: bool;
    #[doc(hidden)]
    fn engine(&self) -> &Engine;
    #[doc(hidden)]
    fn with(&self, engine: Engine) -> Self;
}

impl Plannable for Convolution {
    const PREPARES: bool = false;

    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn with(&self, engine: Engine) -> Self {
        let mut copy = *self;
        copy.engine = engine;
        copy
    }
}

impl Plannable for ConvLayer {
    const PREPARES: bool = true;

    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn with(&self, engine: Engine) -> Self {
        self.with_engine(engine)
    }
}

/// A convolution that is held to one method.
pub struct Candidate<Layer> {
    /// As the verbose log spells it.
    pub name: String,
    /// Runs that method wherever it is offered.
    pub convolution: Layer,
}

/// The costs that the planner uses on this CPU.
#[cfg(feature = "internals")]
pub fn costs() -> Costs {
    *crate::runtime::Machine::new(Context::default().isa).costs()
}

fn schedule<'a, Layer: Plannable>(layer: &Layer, context: &'a Context, pass: Pass) -> Schedule<'a> {
    let job = layer.engine().job(context, pass.goal());
    match pass {
        Pass::PrecomputedOutput if Layer::PREPARES => Schedule::new(context, &job, Forms::Any),
        Pass::PrecomputedOutput => Schedule::new(context, &job.with_best_form(), Forms::Given),
        _ => Schedule::new(context, &job, Forms::Given),
    }
}

/// Every method that `auto` weighs for this pass.
pub fn all_candidates<Layer: Plannable>(
    layer: &Layer,
    context: &Context,
    pass: Pass,
) -> Vec<Candidate<Layer>> {
    let given = layer.engine().job(context, pass.goal());
    let mut jobs = vec![given.simplified()];
    if given.goal == Goal::InputGradient {
        let first_phase = jobs[0].geometry.input_gradient_parts().next();
        jobs.extend(first_phase.map(|geometry| Job { geometry, goal: Goal::Output, ..given }.simplified()));
    }
    if pass == Pass::PrecomputedOutput {
        let job = if Layer::PREPARES { jobs[jobs.len() - 1] } else { given };
        let forms =
            job.prepared_forms().skip(1).filter(|form| Layer::PREPARES || matches!(form, Form::Tiles(..)));
        jobs.extend(forms.map(|form| Job { form, ..job }));
    }
    let mut candidates = Vec::new();
    for job in jobs {
        Plan::for_each(
            &job,
            1,
            |_| true,
            |plan| {
                let convolution =
                    layer.with(Engine { choice: Choice::Prefer(plan.label()), ..*layer.engine() });
                candidates.push(Candidate { name: plan.label().to_string(), convolution });
            },
        );
    }
    candidates
}

/// The methods of all the jobs of a pass, as the verbose log spells them.
pub fn methods_used(layer: &impl Plannable, context: &Context, pass: Pass) -> String {
    schedule(layer, context, pass).to_string()
}

/// The first job's method, its tasks, and the threads that share them.
pub fn plan_summary(layer: &impl Plannable, context: &Context, pass: Pass) -> Option<(String, usize, usize)> {
    let mut summary = None;
    schedule(layer, context, pass).for_each_job(context, |planned| {
        summary.get_or_insert((
            planned.plan.label().to_string(),
            planned.plan.tasks(),
            planned.need().workers,
        ));
    });
    summary
}

/// The planner's estimate of a pass, as a function of the costs.
pub fn estimate<Layer: Plannable>(
    layer: &Layer,
    context: &Context,
    pass: Pass,
) -> impl Fn(&crate::runtime::Costs) -> f64 + use<Layer> {
    let mut plans = Vec::new();
    schedule(layer, context, pass).for_each_job(context, |planned| plans.push(planned.plan));
    move |costs| plans.iter().map(|plan| plan.cycles(costs)).sum()
}

/// The seconds that `call` spends on the input, the kernel, the output and the multiplication.
#[cfg(feature = "internals")]
pub fn phases(context: &Context, call: impl FnOnce(&Context)) -> [f64; 4] {
    use crate::runtime::{Phase, PhaseClock};
    let clock = PhaseClock::default();
    let mut context = *context;
    context.clock = Some(&clock);
    call(&context);
    [Phase::Input, Phase::Kernel, Phase::Output, Phase::Multiply].map(|phase| clock.seconds(phase))
}
