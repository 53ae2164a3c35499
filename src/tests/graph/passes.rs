//! Each pass: what it takes, and what it leaves alone.

use super::Arrangement::{Dense, LastAndSteady};
use super::*;
use crate::Function;
use crate::graph::operators::Filter;
use crate::layers::elementwise::Operation::{self, Add, Div, Equal, Erf, Mul, Sqrt, Sub};
use std::sync::atomic::AtomicUsize;

const SIGNALS: &[usize] = &[2, 8, 10];
const KERNEL: &[usize] = &[8, 8, 3];
const RELU: Function = Function::Relu(0.0);

fn filter(groups: usize, padding: usize) -> Filter {
    Filter {
        groups,
        stride: vec![1],
        dilation: vec![1],
        padding_before: vec![padding.into()],
        padding_after: vec![padding.into()],
        output_padding: None,
    }
}

fn convolve(graph: &mut Graph, x: Value, kernel: Value) -> Result<Value> {
    ops::convolve(graph, x, kernel, None, filter(1, 1))
}

/// Of the first input with the second.
fn convolution(x: &[Exact], at: &[usize]) -> f64 {
    let product = |tap: Vec<usize>| {
        let position = (at[2] + tap[1]).checked_sub(1).filter(|&position| position < x[0].shape[2])?;
        Some(x[0].at(&[at[0], tap[0], position]) * x[1].at(&[at[1] % 8, tap[0], tap[1]]))
    };
    indices(&KERNEL[1..]).filter_map(product).sum()
}

/// As the graph ends channels-last, a last copy may follow.
fn assert_steps(case: &Case, arrangement: Arrangement, wanted: &str) {
    assert_eq!(case.steps(arrangement).trim_end_matches(" copy"), wanted);
}

#[test]
fn epilogues_take_scales_shifts_residuals_and_functions() {
    let build: Build = &|graph, x| {
        let y = convolve(graph, x[0], x[1])?;
        let y = ops::apply(graph, Sub, &[y, x[2]])?;
        let y = ops::apply(graph, Mul, &[x[3], y])?;
        let y = ops::apply(graph, Add, &[x[0], y])?;
        ops::function(graph, RELU, y)
    };
    let case = Case::new(&[SIGNALS, KERNEL, &[8, 1], &[8, 1]], build);
    case.check(|x, at| ((convolution(x, at) - x[2].at(at)) * x[3].at(at) + x[0].at(at)).max(0.0));
    assert_steps(&case, LastAndSteady, "convolution");

    // Through views, as after a linear layer.
    let build: Build = &|graph, x| {
        let y = ops::matmul(graph, x[0], x[1])?;
        let y = ops::transpose(graph, y)?;
        let y = ops::apply(graph, Mul, &[y, x[2]])?;
        let y = ops::apply(graph, Add, &[y, x[3]])?;
        ops::transpose(graph, y)
    };
    let case = Case::new(&[SIGNALS, &[10, 6], &[6, 1], &[2, 6, 8]], build);
    case.check(|x, at| {
        let sum: f64 = (0..10).map(|k| x[0].at(&[at[0], at[1], k]) * x[1].at(&[k, at[2]])).sum();
        sum * x[2].values[at[2]] + x[3].at(&[at[0], at[2], at[1]])
    });
    assert!(
        case.steps(Dense).ends_with("matmul elementwise"),
        "a residual with other strides is added afterwards"
    );
}

#[test]
fn epilogues_leave_what_is_shared_or_out_of_order() {
    let shared: Build = &|graph, x| {
        let y = convolve(graph, x[0], x[1])?;
        let positive = ops::function(graph, RELU, y)?;
        ops::apply(graph, Add, &[y, positive])
    };
    let late: Build = &|graph, x| {
        let y = convolve(graph, x[0], x[1]).and_then(|y| ops::function(graph, RELU, y))?;
        ops::apply_to_scalar(graph, Mul, y, -1.0)
    };
    let along_positions: Build =
        &|graph, x| convolve(graph, x[0], x[1]).and_then(|y| ops::apply(graph, Mul, &[y, x[2]]));
    type Exactly = fn(f64, f64) -> f64;
    let cases: [(Build, Exactly); 3] = [
        (shared, |y, _| y + y.max(0.0)),
        (late, |y, _| -y.max(0.0)),
        (along_positions, |y, factor| y * factor),
    ];
    for (build, exact) in cases {
        let case = Case::new(&[SIGNALS, KERNEL, &[10]], build);
        case.check(|x, at| exact(convolution(x, at), x[2].at(at)));
        assert_steps(&case, Dense, "convolution elementwise");
    }
}

/// Each channel of a product of ones is a count, which the operators after it must see exactly.
#[test]
fn epilogues_give_what_the_separate_operators_give() {
    type Terms<'a> = &'a [(Operation, f32)];
    let sequences: [Terms; 8] = [
        &[(Div, 41.0)],
        &[(Mul, 1.0 / 41.0), (Sub, 1.0)],
        &[(Sub, 41.0), (Mul, 3.3e8)],
        &[(Sub, 41.0), (Add, 1e-10)],
        &[(Sub, 40.0), (Div, 0.0)],
        &[(Sub, 40.0), (Mul, 3e38)],
        &[(Mul, 3e38), (Mul, 1e-38)],
        &[(Sub, 40.0), (Mul, f32::INFINITY)],
    ];
    let products: [[&[usize]; 2]; 4] = [
        [&[3, 41], &[41, 20]],
        [&[1, 41, 30], &[20, 41, 1]],
        [&[1, 20, 60], &[20, 1, 41]],
        [&[1, 1, 60], &[20, 1, 41]],
    ];
    for (terms, [input, weights]) in
        sequences.into_iter().flat_map(|terms| products.map(|each| (terms, each)))
    {
        let apply = |x: f32, &(operation, term): &(Operation, f32)| match operation {
            Add => x + term,
            Sub => x - term,
            Mul => x * term,
            _ => x / term,
        };
        let build: Build = &|graph, x| {
            let y = match *weights {
                [_, channels, _] => ops::convolve(graph, x[0], x[1], None, filter(input[1] / channels, 0))?,
                _ => ops::matmul(graph, x[0], x[1])?,
            };
            let y = terms
                .iter()
                .try_fold(y, |y, &(operation, term)| ops::apply_to_scalar(graph, operation, y, term))?;
            ops::apply_to_scalar(graph, Equal, y, terms.iter().fold(41.0, apply))
        };
        let mut case = Case::new(&[input, weights], build);
        case.inputs.iter_mut().for_each(|input| input.values.fill(1.0));
        case.check(|_, _| 1.0);
    }
}

#[test]
fn a_wild_factor_stays_out_of_a_learned_kernel() {
    for (operation, term) in [(Mul, 3e38), (Mul, f32::INFINITY), (Div, 0.0)] {
        let build: Build = &|graph, x| {
            let y = convolve(graph, x[0], x[1]).and_then(|y| ops::apply(graph, Add, &[y, x[2]]))?;
            ops::apply_to_scalar(graph, operation, y, term)
                .and_then(|y| ops::function(graph, Function::Sigmoid, y))
        };
        Case::new(&[SIGNALS, KERNEL, &[8, 1]], build)
            .check(|x, at| f64::from(convolution(x, at) + x[2].at(at) > 0.0));
    }
}

#[test]
fn steady_values_are_folded_and_their_weights_shared() {
    let build: Build = &|graph, x| {
        let kernel = ops::apply(graph, Add, &[x[1], x[1]])
            .and_then(|doubled| ops::apply_to_scalar(graph, Mul, doubled, 0.5))?;
        convolve(graph, x[0], kernel)
    };
    let case = Case::new(&[SIGNALS, KERNEL], build);
    case.check(convolution);
    assert_steps(&case, Dense, "elementwise convolution");
    assert_steps(&case, LastAndSteady, "convolution");

    // Another size never reads the kernel, which here has become NaN.
    let (store, context, mut longer) =
        (Store::default(), Context::default(), Case::new(&[&[1, 8, 30], KERNEL], build));
    case.compile(&context, LastAndSteady, &store);
    let wanted: Vec<f64> = indices(&[1, 8, 30]).map(|at| convolution(&longer.inputs, &at)).collect();
    longer.inputs[1].values.fill(f64::NAN);
    let ((program, memory, _), mut output) =
        (longer.compile(&context, LastAndSteady, &store), vec![0.0; wanted.len()]);
    program.run(&context, &as_inputs(&memory), &mut [(&mut output[..]).into()]).unwrap();
    assert!(error(&output, &wanted) <= 3e-5);
}

#[test]
fn patterns_become_norms_and_functions() {
    let norm: Build = &|graph, x| {
        let centred = ops::reduce(graph, Reduction::Mean, x[0], &[2])
            .and_then(|mean| ops::apply(graph, Sub, &[x[0], mean]))?;
        let variance = ops::apply(graph, Mul, &[centred; 2])
            .and_then(|squares| ops::reduce(graph, Reduction::Mean, squares, &[2]))?;
        let deviation = ops::apply_to_scalar(graph, Add, variance, 0.125)
            .and_then(|sum| ops::apply(graph, Sqrt, &[sum]))?;
        let y =
            ops::apply(graph, Div, &[centred, deviation]).and_then(|y| ops::apply(graph, Mul, &[y, x[1]]))?;
        ops::apply(graph, Add, &[y, x[2]])
    };
    let case = Case::new(&[SIGNALS, &[10], &[10]], norm);
    case.check(|x, at| normalised(x[0].at(at), &x[0].along(at, &[2]), 0.125) * x[1].at(at) + x[2].at(at));
    assert_steps(&case, Dense, "layer");

    for (divisor, wanted) in [(std::f32::consts::SQRT_2, "convolution"), (1.5, "convolution elementwise")] {
        let gelu: Build = &|graph, x| {
            let y = convolve(graph, x[0], x[1])?;
            let erf = ops::apply_to_scalar(graph, Div, y, divisor)
                .and_then(|scaled| ops::apply(graph, Erf, &[scaled]))?;
            let doubled = ops::apply_to_scalar(graph, Add, erf, 1.0)
                .and_then(|gate| ops::apply(graph, Mul, &[y, gate]))?;
            ops::apply_to_scalar(graph, Mul, doubled, 0.5)
        };
        let (case, stretch) = (Case::new(&[SIGNALS, KERNEL], gelu), f64::from(divisor) / 2f64.sqrt());
        case.check(|x, at| {
            stretch * crate::tests::definition::function(6, [0.0; 2], convolution(x, at) / stretch)
        });
        assert_steps(&case, Dense, wanted);
    }
}

#[test]
fn attention_is_found_between_its_products() {
    for (scale, wanted) in [(0.5, "attention"), (-0.5, "matmul softmax matmul")] {
        let build: Build = &|graph, x| {
            let scores = ops::transpose(graph, x[1]).and_then(|keys| ops::matmul(graph, x[0], keys))?;
            let scores = ops::apply_to_scalar(graph, Mul, scores, scale)
                .and_then(|scaled| ops::apply(graph, Add, &[scaled, x[3]]))?;
            ops::softmax(graph, scores, 3).and_then(|weights| ops::matmul(graph, weights, x[2]))
        };
        let case = Case::new(&[&[2, 3, 5, 8], &[2, 3, 7, 8], &[2, 3, 7, 4], &[7]], build);
        case.check(attention(scale.into(), |x, _, key| x[3].values[key]));
        assert_steps(&case, Dense, wanted);
    }
}

#[test]
fn chains_join_up_to_their_limit() {
    for (len, steps) in [(10, 1), (40, 3)] {
        let build: Build = &|graph, x| (0..len).try_fold(x[0], |sum, _| ops::apply(graph, Add, &[sum, x[1]]));
        let case = Case::new(&[SIGNALS, &[10]], build);
        case.check(|x, at| x[0].at(at) + f64::from(len) * x[1].at(at));
        assert_steps(&case, Dense, &vec!["elementwise"; steps].join(" "));
    }
}

#[test]
fn parts_are_computed_inside_their_concatenation() {
    let build: Build = &|graph, x| {
        let parts = [convolve(graph, x[0], x[1])?, ops::function(graph, RELU, x[0])?];
        let joined = ops::concat(graph, &parts, 1)?;
        ops::softmax(graph, joined, 1)
    };
    let case = Case::new(&[SIGNALS, KERNEL], build);
    case.check(|x, at| {
        let part = |channel: usize| {
            if channel < 8 {
                convolution(x, &[at[0], channel, at[2]])
            } else {
                x[0].at(&[at[0], channel - 8, at[2]]).max(0.0)
            }
        };
        softmax(&(0..16).map(part).collect::<Vec<_>>())[at[1]]
    });
    assert_steps(&case, LastAndSteady, "convolution elementwise softmax");
}

#[test]
fn a_run_split_over_threads_takes_one_dispatch() {
    struct Counted(AtomicUsize);
    impl ThreadPool for Counted {
        fn threads(&self) -> usize {
            3
        }

        fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
            self.0.fetch_add(1, Relaxed);
            Threads(count).run(count, job);
        }
    }
    let build: Build = &|graph, x| {
        let parts = [convolve(graph, x[0], x[1])?, ops::function(graph, RELU, x[0])?];
        let joined = ops::concat(graph, &parts, 1)?;
        let normed = layer_norm(graph, joined, 2, Affine::default(), 1e-3)?;
        let backwards = ops::range(graph, Side::Fixed(15), Side::Fixed(-1), Side::Fixed(16))?;
        ops::gather(graph, normed, 1, backwards, Negative::IsRefused)
    };
    let pool = Counted(AtomicUsize::new(0));
    let mut context = Context::with_pool(&pool);
    context.cycles_worth_a_thread = 1.0;
    let case = Case::new(&[SIGNALS, KERNEL], build);
    let run = |context: &Context| {
        let (program, memory, shape) = case.compile(context, Dense, &Store::default());
        let mut output = vec![f32::NAN; shape.iter().product()];
        program.run(context, &as_inputs(&memory), &mut [(&mut output[..]).into()]).unwrap();
        output
    };
    assert!(same_bits(&run(&context), &run(&Context::default())));
    assert_eq!(pool.0.into_inner(), 1);
}

#[test]
fn values_share_their_memory() {
    let floats = |len: usize| {
        let build: Build = &|graph, x| {
            (0..len).try_fold(x[0], |y, _| convolve(graph, y, x[1]).and_then(|y| ops::softmax(graph, y, 1)))
        };
        Case::new(&[SIGNALS, KERNEL], build)
            .compile(&Context::default(), LastAndSteady, &Store::default())
            .0
            .arena_len
    };
    assert_eq!(floats(20), floats(3));
}
