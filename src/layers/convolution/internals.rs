//! The planner laid open, for this project's tests and benchmarks. Not part of the API.

use super::planner::{Choice, Job, Method, Target, candidates};
use super::precomputed::Form;
use super::{Convolution, Pass};
use crate::runtime::Context;

/// A convolution that is held to one method.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// As the verbose log spells it.
    pub name: String,
    /// Runs that method.
    pub convolution: Convolution,
    /// The planner's estimate.
    #[cfg_attr(not(feature = "internals"), expect(dead_code))]
    pub cycles: f64,
}

fn first_job(convolution: &Convolution, context: &Context, pass: Pass) -> Option<Job> {
    let Convolution { geometry, choice, .. } = convolution;
    match pass {
        Pass::PrecomputedOutput => {
            Some(Form::choose(geometry, context.isa, *choice).job(geometry, context.isa, *choice))
        }
        _ => convolution.schedule(context, pass).ok()?.job(),
    }
}

/// Every method that `auto` weighs for this pass.
pub fn all_candidates(convolution: &Convolution, context: &Context, pass: Pass) -> Vec<Candidate> {
    let geometry = &convolution.geometry;
    let mut methods: Vec<Method> = match pass {
        Pass::InputGradient => (geometry.input_gradient_parts().take(1))
            .flat_map(|part| candidates(&part, Target::Output).collect::<Vec<_>>())
            .chain(Job::whole_input_gradient(geometry, context.isa, Choice::Any).map(|job| job.method))
            .collect(),
        Pass::KernelGradient => candidates(geometry, Target::KernelGradient).collect(),
        _ => candidates(geometry, Target::Output).collect(),
    };
    if pass == Pass::PrecomputedOutput {
        methods.extend(
            Form::candidates(geometry)
                .skip(1)
                .map(|form| form.job(geometry, context.isa, Choice::Any).method),
        );
    }
    let candidate = |method: Method| {
        let convolution = Convolution { choice: Choice::Prefer(method), ..*convolution };
        Some(Candidate {
            name: method.to_string(),
            convolution,
            cycles: first_job(&convolution, context, pass)?.cycles,
        })
    };
    methods.into_iter().filter_map(candidate).collect()
}

/// The methods of all the jobs of a pass, as the verbose log spells them.
#[cfg(test)]
pub fn methods_used(convolution: &Convolution, context: &Context, pass: Pass) -> String {
    match pass {
        Pass::PrecomputedOutput => plan_summary(convolution, context, pass).unwrap().0,
        _ => convolution.schedule(context, pass).unwrap().to_string(),
    }
}

/// The name of the method that runs, its tasks, and the threads that share them.
pub fn plan_summary(
    convolution: &Convolution,
    context: &Context,
    pass: Pass,
) -> Option<(String, usize, usize)> {
    let job = first_job(convolution, context, pass)?;
    let (tasks, workers) = job.tasks(context);
    Some((job.method.to_string(), tasks, workers))
}

/// The seconds that `call` spends on the input, the kernel, the output and the multiplication.
#[cfg(feature = "internals")]
pub fn phases(context: &Context, call: impl FnOnce(&Context)) -> [f64; 4] {
    use crate::runtime::{Phase, PhaseClock};
    let (clock, mut context) = (PhaseClock::default(), *context);
    context.clock = Some(&clock);
    call(&context);
    [Phase::Input, Phase::Kernel, Phase::Output, Phase::Multiply].map(|phase| clock.seconds(phase))
}
