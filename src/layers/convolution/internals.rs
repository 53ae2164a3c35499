//! The planner laid open, for this project's tests and benchmarks. Not part of the API.

use super::form::Form;
use super::job::{Choice, Goal, Job};
use super::methods::{Kind, Plan};
use super::schedule::Schedule;
use super::{Convolution, Pass};
use crate::runtime::Context;
#[cfg(feature = "internals")]
pub use crate::runtime::Costs;

/// A convolution that is held to one method.
#[derive(Clone)]
pub struct Candidate {
    /// As the verbose log spells it.
    pub name: String,
    /// Runs that method.
    pub convolution: Convolution,
    #[cfg_attr(not(feature = "internals"), expect(dead_code))]
    plan: Plan,
}

#[cfg(feature = "internals")]
impl Candidate {
    /// The planner's estimate under these costs.
    pub fn cycles(&self, costs: &Costs) -> f64 {
        self.plan.cycles(costs)
    }
}

/// The costs that the planner uses on this CPU.
#[cfg(feature = "internals")]
pub fn costs() -> Costs {
    *crate::runtime::Machine::new(Context::default().isa).costs()
}

fn schedule<'a>(convolution: &Convolution, context: &'a Context, pass: Pass) -> Schedule<'a> {
    let job = convolution.job(context, pass);
    Schedule::new(context, &if pass == Pass::PrecomputedOutput { job.with_best_form() } else { job })
}

/// Every method that `auto` weighs for this pass.
pub fn all_candidates(convolution: &Convolution, context: &Context, pass: Pass) -> Vec<Candidate> {
    let job = convolution.job(context, pass);
    let mut jobs = vec![job];
    if pass == Pass::InputGradient {
        let first_phase = job.geometry.input_gradient_parts().take(1);
        jobs.extend(first_phase.map(|geometry| Job { geometry, goal: Goal::Output, ..job }));
    } else if pass == Pass::PrecomputedOutput {
        jobs.extend(Form::candidates(&job.geometry).skip(1).map(|form| Job { form, ..job }));
    }
    let mut candidates = Vec::new();
    for job in jobs {
        Plan::for_each(
            &job,
            1,
            |kind| job.form == Form::Raw || kind == Kind::Tiles,
            |plan| {
                let convolution = Convolution { choice: Choice::Prefer(plan.label()), ..*convolution };
                candidates.push(Candidate { name: plan.label().to_string(), convolution, plan });
            },
        );
    }
    candidates
}

/// The methods of all the jobs of a pass, as the verbose log spells them.
pub fn methods_used(convolution: &Convolution, context: &Context, pass: Pass) -> String {
    schedule(convolution, context, pass).to_string()
}

/// The first job's method, its tasks, and the threads that share them.
pub fn plan_summary(
    convolution: &Convolution,
    context: &Context,
    pass: Pass,
) -> Option<(String, usize, usize)> {
    let mut summary = None;
    schedule(convolution, context, pass).for_each_job(context, |planned| {
        summary.get_or_insert((
            planned.plan.label().to_string(),
            planned.plan.tasks(),
            planned.need().workers,
        ));
    });
    summary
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
