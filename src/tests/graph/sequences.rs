//! Operators that go through an axis in order, and attention for a decoder's single query.

use super::*;
use crate::Function;
use crate::graph::operators::{Attention, Best, Join, RecurrentOperands, Selection};
use crate::layers::attention::ZeroRows;
use crate::layers::elementwise::Operation;
use crate::layers::recurrent::{Cell, Settings};
use crate::layers::running_sum::RunningSum;

const SHAPE: &[usize] = &[3, 50, 21];

#[test]
fn running_sums_and_the_best_few_are_right_along_any_axis() {
    for (axis, flag) in [(0, false), (1, true), (2, false), (2, true)] {
        let kind = RunningSum { is_exclusive: flag, is_reversed: flag };
        Case::new(&[SHAPE], &|graph, x| ops::running_sum(graph, x[0], axis, kind)).check(|x, at| {
            let line = x[0].along(at, &[axis]);
            if flag { &line[at[axis] + 1..] } else { &line[..=at[axis]] }.iter().sum()
        });
        let best = |graph: &mut Graph, x: Value| {
            ops::best(graph, Best { axis, wants_largest: flag }, x, Side::Fixed(3))
        };
        Case::new(&[SHAPE], &|graph, x| Ok(best(graph, x[0])?[1])).check(|x, at| {
            let line = x[0].along(at, &[axis]);
            let mut order: Vec<usize> = (0..line.len()).collect();
            order.sort_by(
                |&a, &b| if flag { line[b].total_cmp(&line[a]) } else { line[a].total_cmp(&line[b]) },
            );
            order[at[axis]] as f64
        });
    }
}

#[test]
fn a_scatter_adds_each_update() {
    let build: Build = &|graph, x| {
        let indices = ops::apply_to_scalar(graph, Operation::Mul, x[1], 7.0)?;
        let indices = ops::cast(graph, indices, ElementType::I64)?;
        let selection = Selection::by_elements(graph, x[0], 1, indices, Negative::CountsBack)?;
        ops::scatter(graph, x[0], selection, x[1], Join::Add)
    };
    Case::new(&[&[9, 7], &[9, 20]], build).check(|x, at| {
        let lands_here = |update: &f64| ((update * 7.0) as i64).rem_euclid(7) == at[1] as i64;
        x[0].at(at) + x[1].along(at, &[1]).into_iter().filter(lands_here).sum::<f64>()
    });
}

#[test]
fn a_recurrent_layer_is_right_in_both_directions() {
    const STEPS: usize = 4;
    const WIDTH: usize = 19;
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    for (sequences, is_reversed) in [(1, false), (5, true)] {
        let functions = [Operation::Function(Function::Sigmoid), Operation::Tanh, Operation::Tanh];
        let settings = Settings {
            cell: Cell::Lstm { couples: false },
            is_reversed,
            functions,
            clip: Function::Identity,
            has_peepholes: false,
        };
        let build: Build = &|graph, x| {
            let lengths = ops::number(graph, ElementType::I64, STEPS.into())?;
            let operands = RecurrentOperands {
                inputs: x[0],
                weights: x[1],
                extra: ops::scalar(graph, 0.0)?,
                lengths,
                states: x[2],
                memories: x[2],
            };
            Ok(ops::recur(graph, settings, operands)?[0])
        };
        Case::new(&[&[STEPS, sequences, 4 * WIDTH], &[WIDTH, 4 * WIDTH], &[sequences, WIDTH]], build).check(
            |x, at| {
                let mut state = x[2].along(&at[1..], &[1]);
                let mut memory = state.clone();
                let steps: Vec<usize> =
                    if is_reversed { (at[0]..STEPS).rev().collect() } else { (0..=at[0]).collect() };
                for step in steps {
                    let sum = |column: usize| {
                        x[0].at(&[step, at[1], column])
                            + (0..WIDTH).map(|k| state[k] * x[1].at(&[k, column])).sum::<f64>()
                    };
                    let sums: Vec<f64> = (0..4 * WIDTH).map(sum).collect();
                    for unit in 0..WIDTH {
                        let [input, output, forget, candidate] =
                            [0, 1, 2, 3].map(|gate| sums[gate * WIDTH + unit]);
                        memory[unit] = sigmoid(forget) * memory[unit] + sigmoid(input) * candidate.tanh();
                        state[unit] = sigmoid(output) * memory[unit].tanh();
                    }
                }
                state[at[2]]
            },
        );
    }
}

#[test]
fn grouped_heads_read_a_cache_where_it_lies() {
    const WIDTH: usize = 20;
    let keys = if is_emulated() { 40 } else { 530 };
    for group in [3, 5] {
        let build: Build = &|graph, x| {
            let shared = ops::expand(graph, x[1], &Side::of_sizes(&[2, group, keys, WIDTH]))?;
            let repeated = ops::reshape(graph, shared, &Side::of_sizes(&[1, 2 * group, keys, WIDTH]))?;
            let options = Attention { scale: Real(0.5), is_causal: false, zero_rows: ZeroRows::Never };
            ops::attention(graph, [x[0], repeated, repeated], Some(x[2]), options)
        };
        let case =
            Case::new(&[&[1, 2 * group, 1, WIDTH], &[2, 1, keys, WIDTH], &[2 * group, 1, keys]], build);
        assert_eq!(case.steps(Arrangement::Dense), "attention");
        case.check(|x, at| {
            let cache = |key: usize, k: usize| x[1].at(&[at[1] / group, 0, key, k]);
            let score = |key: usize| {
                0.5 * (0..WIDTH).map(|k| x[0].at(&[0, at[1], 0, k]) * cache(key, k)).sum::<f64>()
                    + x[2].at(&[at[1], 0, key])
            };
            softmax(&(0..keys).map(score).collect::<Vec<_>>())
                .into_iter()
                .enumerate()
                .map(|(key, weight)| weight * cache(key, at[3]))
                .sum()
        });
    }
}

#[test]
fn a_few_rows_stream_past_a_matrix_of_any_width() {
    for [rows, depth, columns] in [[1, 600, 83], [1, 19, 300], [3, 21, 300], [1, 5, 3]] {
        Case::new(&[&[rows, depth], &[depth, columns]], &|graph, x| ops::matmul(graph, x[0], x[1]))
            .check(|x, at| (0..depth).map(|k| x[0].at(&[at[0], k]) * x[1].at(&[k, at[1]])).sum());
    }
}
