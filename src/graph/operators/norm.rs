//! The norm of rows is a step of its own. The others are statistics and elementwise arithmetic, which then get fused.

use super::{
    Operator, Real, apply, apply_to_scalar, expand, filled, flatten, flatten_from, reduce, reshape, variance,
    with_trailing_axes,
};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::with_innermost;
use crate::graph::{ElementType, Graph, Node, Result, Side, Value, ensure};
use crate::kernels::norm::RowNorm;
use crate::layers::elementwise::Operation::{Add, Div, Mul, Sqrt, Sub};
use crate::layers::norm::layer_norm;
use crate::layers::reduce::Reduction::Mean;

/// Along the last axis. Its operands are the input, a scale and a shift.
#[derive(Clone, Copy, Hash)]
pub struct Norm {
    pub epsilon: Real,
    /// A layer norm subtracts the mean, and an RMS norm does not.
    pub is_centred: bool,
}

/// What follows a norm.
#[derive(Clone, Copy, Default)]
pub struct Affine {
    pub scale: Option<Value>,
    pub shift: Option<Value>,
}

impl Affine {
    /// The scale and the shift, broadcast to a shape.
    fn terms(self, graph: &mut Graph, shape: &[Side]) -> Result<[Value; 2]> {
        let mut term = |given: Option<Value>, neutral: i64| match given {
            Some(value) => expand(graph, value, shape),
            None => filled(graph, ElementType::F32, shape, neutral),
        };
        Ok([term(self.scale, 1)?, term(self.shift, 0)?])
    }
}

/// Over the axes from `axis` on, to whose shape the scale and the shift broadcast.
pub fn normalise(graph: &mut Graph, norm: Norm, x: Value, axis: usize, affine: Affine) -> Result<Value> {
    graph.require_axis(x, axis)?;
    let shape = graph.shape(x);
    let [scale, shift] = affine.terms(graph, &shape[axis..])?;
    let inputs = [flatten_from(graph, x, axis)?, flatten(graph, scale)?, flatten(graph, shift)?];
    graph.require_floats(&inputs)?;
    let result = graph.add(norm, &inputs, ElementType::F32, graph.shape(inputs[0]))?;
    reshape(graph, result, &shape)
}

impl Operator for Norm {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let last = planner.graph.rank(node.value) - 1;
        let order = with_innermost(planner.tensor(node.inputs[0])?.order(), last);
        let input = planner.dense(node.inputs[0], &order)?;
        let scale = planner.dense(node.inputs[1], &[0])?;
        let shift = planner.dense(node.inputs[2], &[0])?;
        let result = planner.dense_result(node.value, &order)?;
        let Self { epsilon: Real(epsilon), is_centred } = *self;
        let len = input.shape[last];
        let kind = if is_centred { "layer norm" } else { "rms norm" };
        let need = planner.threads_for(result.volume() as f64);
        let mut step = planner.step(kind, [&input, &scale, &shift], &[result], need, move |frame| {
            let norm = RowNorm { len, epsilon, is_centred, scale: frame.input(1), shift: frame.input(2) };
            layer_norm(frame.context, &norm, frame.input(0), frame.output(0));
            Ok(())
        });
        if ![scale.buffer, shift.buffer].contains(&input.buffer) {
            step.may_replace(0);
        }
        Ok(())
    }
}

/// `scale / √(variance + epsilon)`.
pub fn norm_factor(graph: &mut Graph, scale: Value, variance: Value, epsilon: f32) -> Result<Value> {
    let variance = apply_to_scalar(graph, Add, variance, epsilon)?;
    let deviation = apply(graph, Sqrt, &[variance])?;
    apply(graph, Div, &[scale, deviation])
}

/// With given statistics. Each list has a value for each channel.
pub fn batch_norm(
    graph: &mut Graph,
    x: Value,
    affine: Affine,
    mean: Value,
    variance: Value,
    epsilon: f32,
) -> Result<Value> {
    graph.require_axis(x, 1)?;
    let channels = [graph.shape(x)[1]];
    for list in [affine.scale, affine.shift, Some(mean), Some(variance)].into_iter().flatten() {
        let own = graph.shape(list);
        ensure!(
            graph.sides.may_match(&own, &channels),
            Invalid,
            "its statistics do not suit {}",
            graph.show(x)
        );
    }
    let [scale, shift] = affine.terms(graph, &channels)?;
    let factor = norm_factor(graph, scale, variance, epsilon)?;
    let offset = apply(graph, Mul, &[mean, factor])?;
    let shift = apply(graph, Sub, &[shift, offset])?;
    [(Mul, factor), (Add, shift)].into_iter().try_fold(x, |x, (operation, list)| {
        let term = with_trailing_axes(graph, list, graph.rank(x) - 2)?;
        apply(graph, operation, &[x, term])
    })
}

/// The scale and the shift have a value for each channel, or for each group.
pub fn group_norm(graph: &mut Graph, x: Value, groups: Side, affine: Affine, epsilon: f32) -> Result<Value> {
    graph.require_axis(x, 1)?;
    ensure!(graph.sides.may_be_at_most(Side::ONE, groups), Invalid, "it has no groups");
    let shape = graph.shape(x);
    let grouped = [shape[0], groups, graph.sides.div(shape[1], groups)];
    // Statistics of each channel first, because that suits either layout.
    let spatial: Vec<usize> = (2..shape.len()).collect();
    let means = reduce(graph, Mean, x, &spatial)?;
    let variances = variance(graph, x, means, &spatial)?;
    let each_channel = graph.shape(means);
    let means = reshape(graph, means, &grouped)?;
    let variances = reshape(graph, variances, &grouped)?;
    let mean = reduce(graph, Mean, means, &[2])?;
    let within = reduce(graph, Mean, variances, &[2])?;
    let between = variance(graph, means, mean, &[2])?;
    let variance = apply(graph, Add, &[within, between])?;
    let mut by_group = |list: Value| {
        let len = graph.volume(list);
        let members = graph.sides.div(len, groups);
        reshape(graph, list, &[groups, members])
    };
    let affine = Affine {
        scale: affine.scale.map(&mut by_group).transpose()?,
        shift: affine.shift.map(by_group).transpose()?,
    };
    let [scale, shift] = affine.terms(graph, &grouped)?;
    let factor = norm_factor(graph, scale, variance, epsilon)?;
    [(Sub, mean), (Mul, factor), (Add, shift)].into_iter().try_fold(x, |x, (operation, term)| {
        let term = expand(graph, term, &grouped)?;
        let term = reshape(graph, term, &each_channel)?;
        apply(graph, operation, &[x, term])
    })
}
