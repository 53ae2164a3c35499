//! The graph's operators and passes, with inputs in several layouts, live and steady.

mod elementwise;
mod operators;
mod passes;
mod quantised;
mod sequences;

use super::*;
use crate::graph::operators::{self as ops, Affine, Negative, Norm, Real};
use crate::graph::{ElementType, Graph, Input, Origin, Precision, Program, Result, Side, Store, Value};
use crate::layers::reduce::Reduction;

/// A dense tensor in f64.
struct Exact {
    shape: Vec<usize>,
    values: Vec<f64>,
}

impl Exact {
    /// It broadcasts.
    fn at(&self, index: &[usize]) -> f64 {
        let own = index[index.len() - self.shape.len()..].iter().zip(&self.shape);
        self.values[own.fold(0, |flat, (&at, &side)| flat * side + if side == 1 { 0 } else { at })]
    }

    /// The elements whose indices differ from this one only along these axes.
    fn along(&self, index: &[usize], axes: &[usize]) -> Vec<f64> {
        let sides: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        let mut index = index.to_vec();
        let value = |own: Vec<usize>| {
            axes.iter().zip(own).for_each(|(&axis, at)| index[axis] = at);
            self.at(&index)
        };
        indices(&sides).map(value).collect()
    }
}

fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut index = vec![0; shape.len()];
        for axis in (0..shape.len()).rev() {
            (index[axis], flat) = (flat % shape[axis], flat / shape[axis]);
        }
        index
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Arrangement {
    Dense,
    /// The first input is channels-last, and the others are steady.
    LastAndSteady,
    /// The axes are in reverse order, with a gap after each element.
    Scattered,
}

impl Arrangement {
    fn strides(self, shape: &[usize], number: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        match self {
            Self::LastAndSteady if number == 0 && shape.len() > 2 => order[1..].rotate_left(1),
            Self::Scattered => order.reverse(),
            _ => {}
        }
        let mut strides = vec![0; shape.len()];
        order.iter().rev().fold(1 + usize::from(self == Self::Scattered), |stride, &axis| {
            strides[axis] = stride;
            stride * shape[axis]
        });
        strides
    }
}

type Build<'a> = &'a dyn Fn(&mut Graph, &[Value]) -> Result<Value>;

struct Case<'a> {
    inputs: Vec<Exact>,
    build: Build<'a>,
    precision: Precision,
    limit: f64,
}

impl<'a> Case<'a> {
    fn new(shapes: &[&[usize]], build: Build<'a>) -> Self {
        let input = |(shape, seed): (&&[usize], u64)| Exact {
            shape: shape.to_vec(),
            values: uniform(shape.iter().product(), seed).into_iter().map(f64::from).collect(),
        };
        Self {
            inputs: shapes.iter().zip(1..).map(input).collect(),
            build,
            precision: Precision::Full,
            limit: 3e-6,
        }
    }

    /// The program, the memory of its inputs, and the shape of its output.
    fn compile(
        &self,
        context: &Context,
        arrangement: Arrangement,
        store: &Store,
    ) -> (Program, Vec<Vec<f32>>, Vec<usize>) {
        let (mut graph, mut values, mut memory) = (Graph::new(self.precision), Vec::new(), Vec::new());
        for (number, Exact { shape, values: elements }) in self.inputs.iter().enumerate() {
            let strides = arrangement.strides(shape, number);
            let offset =
                |index: Vec<usize>| index.iter().zip(&strides).map(|(at, stride)| at * stride).sum::<usize>();
            let mut floats = vec![f32::NAN; indices(shape).last().map_or(0, offset) + 1];
            indices(shape).zip(elements).for_each(|(index, &element)| floats[offset(index)] = element as f32);
            memory.push(floats);
            let is_steady = number > 0 && arrangement == Arrangement::LastAndSteady;
            let origin = if is_steady { Origin::SteadyInputs } else { Origin::Data };
            values.push(ops::strided_input(&mut graph, ElementType::F32, shape, strides, origin).unwrap());
        }
        let result = (self.build)(&mut graph, &values).unwrap();
        let result = ops::cast(&mut graph, result, ElementType::F32).unwrap();
        let shape = graph.fixed_shape(result).unwrap();
        let outputs = [(result, Arrangement::Dense.strides(&shape, 0))];
        (graph.compile(&outputs, context, store, &as_inputs(&memory)).unwrap(), memory, shape)
    }

    /// `exact` gives each element of the output from the inputs and its index.
    #[track_caller]
    fn check(&self, exact: impl Fn(&[Exact], &[usize]) -> f64) {
        let mut wanted = None;
        for (context, arrangement) in contexts().flat_map(|context| {
            [Arrangement::Dense, Arrangement::LastAndSteady, Arrangement::Scattered]
                .map(|each| (context, each))
        }) {
            let (program, memory, shape) = self.compile(&context, arrangement, &Store::default());
            let wanted: &Vec<f64> = wanted
                .get_or_insert_with(|| indices(&shape).map(|index| exact(&self.inputs, &index)).collect());
            // A program is compiled for its threads, and only then do they form a team.
            let run = |context: &Context| {
                let (program, ..) = self.compile(context, arrangement, &Store::default());
                let mut output = vec![f32::NAN; wanted.len()];
                program.run(context, &as_inputs(&memory), &mut [(&mut output[..]).into()]).unwrap();
                output
            };
            let is_first = arrangement == Arrangement::LastAndSteady
                && context.isa.lanes() == Context::default().isa.lanes();
            let error = error(&if is_first { on_any_threads(&context, run) } else { run(&context) }, wanted);
            let steps: Vec<String> = program.step_names().collect();
            assert!(error <= self.limit, "{:?}, {arrangement:?}: error {error:e} by {steps:?}", context.isa);
        }
    }

    /// The first word of each step.
    fn steps(&self, arrangement: Arrangement) -> String {
        let (program, ..) = self.compile(&Context::default(), arrangement, &Store::default());
        let first_word = |name: String| name.split(' ').take(1).collect::<String>();
        program.step_names().map(first_word).collect::<Vec<_>>().join(" ")
    }
}

fn as_inputs(memory: &[Vec<f32>]) -> Vec<Input<'_>> {
    memory.iter().map(|floats| floats[..].into()).collect()
}

fn layer_norm(graph: &mut Graph, x: Value, axis: usize, affine: Affine, epsilon: f32) -> Result<Value> {
    ops::normalise(graph, Norm { epsilon: Real(epsilon), is_centred: true }, x, axis, affine)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// `value` among `all`, with their mean 0 and their variance 1.
fn normalised(value: f64, all: &[f64], epsilon: f64) -> f64 {
    let centre = mean(all);
    (value - centre)
        / (mean(&all.iter().map(|each| (each - centre).powi(2)).collect::<Vec<_>>()) + epsilon).sqrt()
}

fn softmax(scores: &[f64]) -> Vec<f64> {
    let largest = scores.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = scores.iter().map(|score| (score - largest).exp()).sum();
    scores.iter().map(|score| (score - largest).exp() / total).collect()
}

/// For queries, keys and values of four axes. `mask` is added to the score of each key.
fn attention_weights(inputs: &[Exact], at: &[usize], scale: f64, mask: impl Fn(usize) -> f64) -> Vec<f64> {
    let query = inputs[0].along(at, &[3]);
    let score = |key: usize| {
        scale
            * query
                .iter()
                .zip(inputs[1].along(&[at[0], at[1], key, 0], &[3]))
                .map(|(a, b)| a * b)
                .sum::<f64>()
            + mask(key)
    };
    softmax(&(0..inputs[1].shape[2]).map(score).collect::<Vec<_>>())
}

/// The reference for each output, which keeps the weights of its latest query.
fn attention(
    scale: f64,
    mask: impl Fn(&[Exact], &[usize], usize) -> f64,
) -> impl Fn(&[Exact], &[usize]) -> f64 {
    let weights = std::cell::RefCell::new(Vec::new());
    move |x, at| {
        if at[3] == 0 {
            weights.replace(attention_weights(x, at, scale, |key| mask(x, at, key)));
        }
        weights.borrow().iter().zip(x[2].along(at, &[2])).map(|(weight, value)| weight * value).sum()
    }
}
