//! Times every candidate of `auto` beside the planner's choice, on the convolutions of the race.
//!
//! `cargo bench --features internals --bench planner -- [LABEL] [METHOD]` keeps the layers and the methods
//! whose names contain those words. `LAYERS=file` reads other layers. At the end it refits the machine's
//! costs to all these times, and prints the new table for `src/runtime/machine.rs`.

mod timing;

use nnpack::internals::{Candidate, Costs, all_candidates, costs, phases, plan_summary};
use nnpack::{Activation, Algorithm, Context, Conv2d, Convolution, Kernel, Padding, Pass, Size, ThreadPool};
use timing::{Aligned, compare};

/// Runs the plan for sixteen threads on one.
struct SixteenThreads;

impl ThreadPool for SixteenThreads {
    fn threads(&self) -> usize {
        16
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(job);
    }
}

/// A number, or `HEIGHTxWIDTH`.
fn size(word: &str) -> Option<Size> {
    let (height, width) = word.split_once('x').unwrap_or((word, word));
    Some(Size { width: width.parse().ok()?, height: height.parse().ok()? })
}

fn parse_layer(words: &[&str]) -> Option<Conv2d> {
    let number = |index: usize| words.get(index).map_or(Some(1), |word| word.parse().ok());
    let padding = size(words.get(7)?)?;
    Some(Conv2d {
        batch_size: number(0)?,
        input_channels: number(1)?,
        output_channels: number(2)?,
        groups: number(8)?,
        input_size: Size { height: number(3)?, width: number(4)? },
        input_padding: Padding {
            top: padding.height,
            bottom: padding.height,
            left: padding.width,
            right: padding.width,
        },
        kernel_size: size(words[5])?,
        stride: size(words[6])?,
        dilation: Size::square(number(9)?),
    })
}

struct Tensors {
    input: Aligned,
    kernel: Aligned,
    output: Aligned,
}

/// Prepares a pass. The result runs it.
fn prepare(
    convolution: Convolution,
    pass: Pass,
    kernel: &[f32],
) -> impl FnMut(&Context, &mut Tensors) + use<> {
    let context = Context::default();
    let mut workspace = Aligned::random(convolution.workspace_len(&context, pass).unwrap());
    let mut precomputed = Aligned::random(convolution.precomputed_len(&context).unwrap());
    convolution.precompute(&context, kernel, &mut precomputed).unwrap();
    move |context, Tensors { input, kernel, output }| {
        let workspace = Some(&mut workspace[..]);
        match pass {
            Pass::InputGradient => convolution.input_gradient(context, output, kernel, input, workspace),
            Pass::KernelGradient => {
                convolution.kernel_gradient(context, input, output, kernel, None, workspace)
            }
            Pass::PrecomputedOutput => {
                convolution.output(context, input, Kernel::Precomputed(&precomputed), None, output, workspace)
            }
            _ => convolution.output(context, input, Kernel::Raw(kernel), None, output, workspace),
        }
        .unwrap();
    }
}

struct Outcome {
    seconds: f64,
    /// The choice's time over the best candidate's.
    regret: f64,
    /// The share of sixteen threads' turns that have a task.
    evenness: f64,
    /// The time of all those tasks, over that of the plan for one thread.
    repeated: f64,
    /// Each candidate with its seconds, if the pass is one job.
    timed: Vec<(Candidate, f64)>,
}

fn report(label: &str, layer: &Conv2d, pass: Pass, method: &str) -> Outcome {
    let (context, convolution) =
        (Context::default(), Convolution::new(layer, Algorithm::Auto, Activation::Identity).unwrap());
    let (chosen, ..) = plan_summary(&convolution, &context, pass).unwrap();
    let area = |size: Size| size.width * size.height;
    let mut tensors = Tensors {
        input: Aligned::random(layer.batch_size * layer.input_channels * area(layer.input_size)),
        kernel: Aligned::random(
            layer.output_channels * layer.input_channels / layer.groups * area(layer.kernel_size),
        ),
        output: Aligned::random(layer.batch_size * layer.output_channels * area(convolution.output_size())),
    };
    let (contexts, mut call) =
        ([context, Context::with_pool(&SixteenThreads)], prepare(convolution, pass, &tensors.kernel));
    let (_, tasks, workers) = plan_summary(&convolution, &contexts[1], pass).unwrap();
    let times = compare(2, |index| call(&contexts[index], &mut tensors));
    let (evenness, repeated) = (tasks as f64 / (16 * tasks.div_ceil(workers)) as f64, times[1] / times[0]);
    println!("{label}: {tasks} tasks for {workers} of 16 threads, with {repeated:.2} times the work");
    let mut candidates = all_candidates(&convolution, &context, pass);
    let lowest = candidates.iter().map(|candidate| candidate.cycles(&costs())).fold(f64::INFINITY, f64::min);
    // Some would take seconds.
    candidates.retain(|candidate| {
        candidate.name == chosen
            || (candidate.name.contains(method) && candidate.cycles(&costs()) < 4.0 * lowest)
    });
    let mut calls: Vec<_> =
        candidates.iter().map(|candidate| prepare(candidate.convolution, pass, &tensors.kernel)).collect();
    let times = compare(calls.len(), |index| calls[index](&context, &mut tensors));
    let mut ours = f64::NAN;
    for ((candidate, call), &seconds) in candidates.iter().zip(&mut calls).zip(&times) {
        let shares = phases(&context, |context| call(context, &mut tensors));
        let [input, kernel, output, multiply] =
            shares.map(|share| 100.0 * share / shares.iter().sum::<f64>());
        let (name, mark) = (&candidate.name, if candidate.name == chosen { '*' } else { ' ' });
        print!(
            "  {mark} {name:22} {:9.1} us {:9.0} kcycles estimated",
            seconds * 1e6,
            candidate.cycles(&costs()) / 1e3
        );
        println!(" | input {input:2.0}% kernel {kernel:2.0}% output {output:2.0}% multiply {multiply:2.0}%");
        ours = if mark == '*' { seconds } else { ours };
    }
    Outcome {
        seconds: ours,
        regret: ours / times.iter().copied().fold(f64::INFINITY, f64::min),
        timed: candidates
            .into_iter()
            .zip(times)
            .filter(|_| pass != Pass::InputGradient || layer.stride == Size::square(1))
            .collect(),
        evenness,
        repeated,
    }
}

fn main() {
    let mut filters = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let (wanted, method) = (filters.next().unwrap_or_default(), filters.next().unwrap_or_default());
    let path = std::env::var("LAYERS")
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/race/layers.txt").into());
    let mut outcomes = Vec::new();
    for line in std::fs::read_to_string(path).unwrap().lines().filter(|line| !line.starts_with('#')) {
        let words: Vec<&str> = line.split_whitespace().collect();
        for operation in words.get(1).into_iter().flat_map(|list| list.split(',')) {
            let pass = match operation {
                "compute" | "forward" => Pass::Output,
                "reuse" => Pass::PrecomputedOutput,
                "dgrad" => Pass::InputGradient,
                "wgrad" => Pass::KernelGradient,
                _ => continue,
            };
            let label = format!("{operation}/{}", words[0]);
            if wanted.split('|').any(|part| label.contains(part)) {
                outcomes.push(report(
                    &label,
                    &parse_layer(&words[2..]).expect("a line is malformed"),
                    pass,
                    &method,
                ));
            }
        }
    }
    refit(&outcomes);
    summarise(outcomes);
}

/// The mean square of the estimates' logarithmic errors. Only their ratios within a layer count.
fn misfit(outcomes: &[Outcome], costs: &Costs) -> f64 {
    let of_layer = |outcome: &Outcome| {
        let errors =
            outcome.timed.iter().map(|(candidate, seconds)| (candidate.cycles(costs) / seconds).ln());
        let count = outcome.timed.len().max(1) as f64;
        let mean = errors.clone().sum::<f64>() / count;
        errors.map(|error| (error - mean).powi(2)).sum::<f64>() / count
    };
    outcomes.iter().map(of_layer).sum::<f64>() / outcomes.len() as f64
}

/// Scales one cost at a time for as long as that clearly helps. The multiply-add is the unit, and stays.
fn refit(outcomes: &[Outcome]) {
    const WORTHWHILE_GAIN: f64 = 0.999;
    let mut best = costs();
    let count = best.entries().len();
    for factor in [1.3, 1.1, 1.03].into_iter().flat_map(|factor| [factor, 1.0 / factor].repeat(6)) {
        for index in 1..count {
            let mut trial = best;
            *trial.entries()[index].1 *= factor;
            if misfit(outcomes, &trial) < WORTHWHILE_GAIN * misfit(outcomes, &best) {
                best = trial;
            }
        }
    }
    let [before, after] = [costs(), best].map(|costs| 100.0 * misfit(outcomes, &costs).sqrt());
    println!("estimates are typically {before:.0}% off, and would be {after:.0}% off with these costs:");
    best.entries().iter().for_each(|(name, cycles)| println!("    {name}: {cycles:.3},"));
}

fn summarise(mut outcomes: Vec<Outcome>) {
    let close = outcomes.iter().filter(|outcome| outcome.regret <= 1.1).count();
    let worst = outcomes.iter().map(|outcome| outcome.regret).fold(1.0, f64::max);
    println!(
        "the choice is within 10% of the best on {close} of {} layers, and at worst takes {worst:.2} times as long",
        outcomes.len()
    );
    outcomes.retain(|outcome| outcome.seconds > 1e-3);
    let evenness = outcomes.iter().map(|outcome| outcome.evenness).fold(1.0, f64::min);
    let repeated = outcomes.iter().map(|outcome| outcome.repeated);
    let mean = repeated.clone().product::<f64>().powf(1.0 / outcomes.len() as f64);
    println!(
        "the {} layers above 1 ms fill at least {:.0}% of 16 threads' turns, with {mean:.2} times the work, at worst {:.2}",
        outcomes.len(),
        100.0 * evenness,
        repeated.fold(1.0, f64::max)
    );
}
