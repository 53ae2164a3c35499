//! Times every candidate of `auto` beside the planner's choice.
//!
//! `cargo bench --features internals --bench planner -- [LABEL] [METHOD]` keeps the layers and the methods
//! whose names contain those words. `LAYERS=file` reads other layers, in the format of either race. At the end it
//! refits the machine's costs to all these times, and prints the new table for `src/runtime/machine.rs`.

mod timing;
mod workload;

use nnpack::internals::{Costs, all_candidates, costs, estimate, methods_used, phases, plan_summary};
use nnpack::{Context, Conv, Layout, Pass, ThreadPool};
use std::collections::BTreeMap;
use timing::compare;
use workload::{Tensors, runner};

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

/// The words after a line's name and passes.
fn parse_layer(words: &[&str]) -> Option<Conv> {
    let list =
        |word: &&str| word.split('x').map(|number| number.parse().ok()).collect::<Option<Vec<usize>>>();
    let mut lists: Vec<Vec<usize>> = words.iter().map_while(list).collect();
    // The C race has a word for each side, and leaves out groups and dilation or puts them in that order.
    if lists.len().is_multiple_of(2) {
        lists.resize(10, vec![1]);
        let width = lists.remove(4);
        lists[3].extend(width);
        lists.swap(7, 8);
    }
    let [batch, inputs, outputs, size, kernel, stride, padding, dilation, groups] = &lists[..] else {
        return None;
    };
    let layout = if words.contains(&"last") { Layout::ChannelsLast } else { Layout::ChannelsFirst };
    let conv = Conv::new(inputs[0], outputs[0], size, kernel).batch_size(batch[0]).groups(groups[0]);
    let conv = conv.stride(stride).padding(padding).dilation(dilation).layout(layout).kernel_layout(layout);
    Some(if words.contains(&"transposed") { conv.transposed(&[0]) } else { conv })
}

type Estimate = Box<dyn Fn(&Costs) -> f64>;

struct Outcome {
    seconds: f64,
    /// The choice's time over the best candidate's.
    regret: f64,
    /// The share of sixteen threads' turns that have a task.
    evenness: f64,
    /// The time of all those tasks, over that of the plan for one thread.
    repeated: f64,
    /// Each candidate with its seconds.
    timed: Vec<(Estimate, f64)>,
    /// For each method of the choice, how many times as long the choice among the others takes.
    losses: Vec<(String, f64)>,
    suite: String,
}

/// Some others would take seconds.
const MAX_ESTIMATE_OVER_CHOICE: f64 = 4.0;

/// The methods in a plan's name, without their variants.
fn methods(name: &str, pass: Pass) -> Vec<String> {
    let method = |name: &str| {
        let plain = ["-packed", "-by-tap", "-up-front", "-precomputed"]
            .iter()
            .fold(name, |name, end| name.trim_end_matches(end));
        // The strided tiles stand in for one another, so they count as one method.
        let plain = if plain.starts_with("winograd-strided") { "winograd-strided" } else { plain };
        format!("{plain}{}", if pass == Pass::KernelGradient { " (kernel gradient)" } else { "" })
    };
    name.split('+').map(method).collect()
}

fn report(suite: &str, label: &str, conv: Conv, pass: Pass, method: &str) -> Outcome {
    let (context, sixteen) = (Context::default(), Context::with_pool(&SixteenThreads));
    let layer = conv.build().unwrap();
    let mut tensors = Tensors::new(&layer);
    let limit = MAX_ESTIMATE_OVER_CHOICE * estimate(&layer, &context, pass)(&costs());
    let (_, tasks, workers) = plan_summary(&layer, &sixteen, pass).unwrap();
    let mut layers = vec![(methods_used(&layer, &context, pass), layer)];
    for candidate in all_candidates(&layers[0].1, &context, pass) {
        let name = methods_used(&candidate.convolution, &context, pass);
        let is_new = layers.iter().all(|(other, _)| *other != name);
        if is_new
            && candidate.name.contains(method)
            && estimate(&candidate.convolution, &context, pass)(&costs()) < limit
        {
            layers.push((name, candidate.convolution));
        }
    }
    let calls: Vec<_> = layers.iter().map(|(_, layer)| runner(layer, pass, &tensors)).collect();
    let mut times = compare(calls.len() + 1, |index| match calls.get(index) {
        Some(call) => call(&context, &mut tensors),
        None => calls[0](&sixteen, &mut tensors),
    });
    let repeated = times.pop().unwrap() / times[0];
    let regret = times[0] / times.iter().copied().fold(f64::INFINITY, f64::min);
    println!(
        "{label}: regret {regret:.2}; {tasks} tasks for {workers} of 16 threads, with {repeated:.2} times the work"
    );
    let mut timed = Vec::new();
    for (((name, layer), call), &seconds) in layers.iter().zip(&calls).zip(&times) {
        let shares = phases(&context, |context| call(context, &mut tensors));
        let [input, kernel, output, multiply] =
            shares.map(|share| 100.0 * share / shares.iter().sum::<f64>());
        let cycles: Estimate = Box::new(estimate(layer, &context, pass));
        print!("    {name:24} {:9.1} us {:9.0} kcycles estimated", seconds * 1e6, cycles(&costs()) / 1e3);
        println!(" | input {input:2.0}% kernel {kernel:2.0}% output {output:2.0}% multiply {multiply:2.0}%");
        timed.push((cycles, seconds));
    }
    let loss_without = |method: String| {
        let others =
            layers.iter().zip(&timed).filter(|((name, _), _)| !methods(name, pass).contains(&method));
        let next = others
            .map(|(_, (cycles, seconds))| (cycles(&costs()), seconds))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        let loss = next.map_or(MAX_ESTIMATE_OVER_CHOICE, |(_, seconds)| seconds / times[0]);
        println!("    without {method}: {loss:.2} times as long");
        (method, loss)
    };
    let losses = methods(&layers[0].0, pass).into_iter().map(loss_without).collect();
    let evenness = tasks as f64 / (16 * tasks.div_ceil(workers)) as f64;
    Outcome { seconds: times[0], regret, timed, evenness, repeated, losses, suite: suite.into() }
}

fn main() {
    let mut filters = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let (wanted, method) = (filters.next().unwrap_or_default(), filters.next().unwrap_or_default());
    let text = match std::env::var("LAYERS") {
        Ok(path) => std::fs::read_to_string(path).unwrap(),
        Err(_) => [include_str!("race/layers.txt"), include_str!("pytorch/layers.txt")].concat(),
    };
    let mut outcomes = Vec::new();
    let mut section = None;
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        section = line.strip_prefix('[').map(|name| name.trim_end_matches(']')).or(section);
        let words: Vec<&str> = line.split_whitespace().collect();
        let operations =
            words.get(1).map_or("", |&list| if list == "all" { "forward,dgrad,wgrad" } else { list });
        for operation in operations.split(',') {
            let pass = match operation {
                "compute" | "forward" => Pass::Output,
                "reuse" => Pass::PrecomputedOutput,
                "dgrad" => Pass::InputGradient,
                "wgrad" => Pass::KernelGradient,
                _ => continue,
            };
            let label =
                format!("{operation}/{}{}", words[0], if words.contains(&"last") { "/last" } else { "" });
            if wanted.split('|').any(|part| label.contains(part)) {
                outcomes.push(report(
                    section.unwrap_or(operation),
                    &label,
                    parse_layer(&words[2..]).expect("a line is malformed"),
                    pass,
                    &method,
                ));
            }
        }
    }
    refit(&outcomes);
    report_losses(&outcomes);
    summarise(outcomes);
}

/// The mean square of the estimates' logarithmic errors. Only their ratios within a layer count.
fn misfit(outcomes: &[Outcome], costs: &Costs) -> f64 {
    let of_layer = |outcome: &Outcome| {
        let errors = outcome.timed.iter().map(|(cycles, seconds)| (cycles(costs) / seconds).ln());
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

/// A method earns its code if its absence costs some suite 2%, or some layer a third.
fn report_losses(outcomes: &[Outcome]) {
    let mut by_method = BTreeMap::<_, Vec<_>>::new();
    for outcome in outcomes {
        outcome
            .losses
            .iter()
            .for_each(|(method, loss)| by_method.entry(method).or_default().push((&outcome.suite, *loss)));
    }
    println!("{:40} chosen  without it: worst suite  worst layer", "method");
    for (method, losses) in by_method {
        let of_suite = |suite: &String| {
            let layers = outcomes.iter().filter(|outcome| outcome.suite == *suite).count();
            losses
                .iter()
                .filter(|(own, _)| *own == suite)
                .map(|(_, loss)| loss)
                .product::<f64>()
                .powf(1.0 / layers as f64)
        };
        let suite = losses.iter().map(|(suite, _)| of_suite(suite)).fold(0.0, f64::max);
        let layer = losses.iter().map(|(_, loss)| *loss).fold(0.0, f64::max);
        println!("{method:40} {:6} {suite:24.3} {layer:12.2}", losses.len());
    }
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
