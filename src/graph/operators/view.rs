//! Operators that only look at their input another way.

use super::{Listed, Operator};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{Axes, Tensor, matching_axes};
use crate::graph::{Graph, MAX_RANK, Node, Origin, Result, Shape, Side, Sides, Value, checked_side, ensure};
use std::cmp::Reverse;

#[derive(Clone, Hash)]
pub enum View {
    /// It copies if the strides do not allow it.
    Reshape,
    Permute(Vec<usize>),
    Slice {
        axis: usize,
        start: Side,
        step: usize,
    },
    Expand,
}

impl View {
    /// `None` if it needs a copy. The shape has elements, and `sizes` has the value of each expression.
    pub fn of(&self, tensor: &Tensor, shape: Axes, sizes: &[i64]) -> Result<Option<Tensor>> {
        Ok(match *self {
            Self::Reshape => {
                ensure!(
                    tensor.volume() == shape.iter().product(),
                    Invalid,
                    "{:?} cannot be reshaped to {shape:?}",
                    tensor.shape
                );
                tensor.reshaped(shape)
            }
            Self::Permute(ref order) => Some(tensor.permuted(order)),
            Self::Slice { axis, start, step } => {
                let start = checked_side(start.among(sizes))?;
                let last = (shape[axis] - 1).saturating_mul(step).saturating_add(start);
                ensure!(
                    last < tensor.shape[axis],
                    Invalid,
                    "a slice of axis {axis} lies outside {:?}",
                    tensor.shape
                );
                Some(tensor.sliced(axis, start, shape[axis], step))
            }
            Self::Expand => Some(tensor.expanded(shape)),
        })
    }
}

impl Operator for View {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let from = planner.tensor(node.inputs[0])?;
        let shape = planner.shape(node.value)?;
        if let Some(tensor) = self.of(&from, shape, planner.request.sizes)? {
            planner.set(node.value, tensor);
            return Ok(());
        }
        let result = planner
            .result(node.value, &order_of_copy(&from, &shape), |home| home.reshaped(from.shape).is_some())?;
        planner.copy(&from, &result.reshaped(from.shape).expect("each run of axes is dense"));
        Ok(())
    }

    fn origin(&self) -> Origin {
        if let Self::Slice { start, .. } = self { Side::origin_of([start]) } else { Origin::Constants }
    }

    fn list(&self, _sides: &mut Sides, operands: &[Listed], shape: &[usize]) -> Option<Vec<Side>> {
        (self.origin() == Origin::Constants).then_some(())?;
        Some(operands[0].through(&self.of(&operands[0].tensor, shape.iter().copied().collect(), &[]).ok()??))
    }
}

/// A reshaped copy keeps its input's order as far as it can, so that a channel shuffle stays channels-last.
fn order_of_copy(from: &Tensor, shape: &[usize]) -> Axes {
    let mut runs: Vec<_> = matching_axes(&from.shape, shape).collect();
    runs.reverse();
    runs.sort_by_key(|run| {
        let strides = run.old.clone().filter(|&axis| from.shape[axis] > 1).map(|axis| from.strides[axis]);
        let least = strides.filter(|&stride| stride > 0).min();
        Reverse((least.is_none(), least))
    });
    runs.into_iter().flat_map(|run| run.new).collect()
}

fn view(graph: &mut Graph, view: View, x: Value, shape: &[Side]) -> Result<Value> {
    let shape: Shape = shape.iter().map(|&side| graph.sides.resolve(side)).collect();
    let moves_axes = matches!(&view, View::Permute(order) if !order.is_sorted());
    if shape == graph.shape(x) && !moves_axes {
        Ok(x)
    } else {
        graph.add(view, &[x], graph.element(x), shape)
    }
}

/// What it is a reshaped view of, or else itself.
pub fn before_reshape(graph: &Graph, x: Value) -> Value {
    if let Some(View::Reshape) = graph.operator(x) { graph.node(x).inputs[0] } else { x }
}

/// What it is a broadcast view of, or else itself.
pub fn before_expand(graph: &Graph, x: Value) -> Value {
    if let Some(View::Expand) = graph.operator(x) { graph.node(x).inputs[0] } else { x }
}

pub fn reshape(graph: &mut Graph, x: Value, shape: &[Side]) -> Result<Value> {
    ensure!(
        shape.len() <= MAX_RANK,
        Unsupported,
        "a tensor has {} axes, and the limit is {MAX_RANK}",
        shape.len()
    );
    let old = graph.volume(x);
    let new = graph.sides.product(shape);
    ensure!(
        graph.sides.may_be_equal(old, new),
        Invalid,
        "{} cannot be reshaped to {}",
        graph.show(x),
        graph.sides.show(shape)
    );
    if shape == graph.shape(x) { Ok(x) } else { view(graph, View::Reshape, before_reshape(graph, x), shape) }
}

/// All its elements as one list.
pub fn flatten(graph: &mut Graph, x: Value) -> Result<Value> {
    let volume = graph.volume(x);
    reshape(graph, x, &[volume])
}

/// Joins the axes from `axis` on into one.
pub fn flatten_from(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let shape = graph.shape(x);
    let inner = graph.sides.product(&shape[axis..]);
    reshape(graph, x, &[&shape[..axis], &[inner]].concat())
}

/// Inserts an axis of one element.
pub fn unsqueeze(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let mut shape = graph.shape(x);
    shape.insert(axis, Side::ONE);
    reshape(graph, x, &shape)
}

/// Drops axes that have one element.
pub fn squeeze(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let shape = graph.shape(x);
    let are_single = axes.iter().all(|&axis| graph.sides.may_be_equal(shape[axis], Side::ONE));
    ensure!(are_single, Invalid, "the axes {axes:?} of {} cannot be dropped", graph.show(x));
    let kept: Shape = (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
    reshape(graph, x, &kept)
}

/// Appends axes of one element, so that it broadcasts from the start of a shape that has this many more.
pub fn with_trailing_axes(graph: &mut Graph, x: Value, count: usize) -> Result<Value> {
    reshape(graph, x, &[graph.shape(x), vec![Side::ONE; count]].concat())
}

/// Axis `i` of the result is axis `order[i]` of `x`.
pub fn permute(graph: &mut Graph, x: Value, order: &[usize]) -> Result<Value> {
    let old = graph.shape(x);
    let is_permutation = order.len() == old.len() && (0..order.len()).all(|axis| order.contains(&axis));
    ensure!(is_permutation, Invalid, "{order:?} is no order of the axes of {}", graph.show(x));
    if let Some(View::Permute(earlier)) = graph.operator(x) {
        let both: Vec<usize> = order.iter().map(|&axis| earlier[axis]).collect();
        return permute(graph, graph.node(x).inputs[0], &both);
    }
    let shape: Shape = order.iter().map(|&axis| old[axis]).collect();
    view(graph, View::Permute(order.to_vec()), x, &shape)
}

/// Exchanges the last two axes.
pub fn transpose(graph: &mut Graph, x: Value) -> Result<Value> {
    graph.require_axis(x, 1)?;
    let mut order: Vec<usize> = (0..graph.rank(x)).collect();
    order[graph.rank(x) - 2..].reverse();
    permute(graph, x, &order)
}

/// `len` elements along an axis, which lie `step` apart.
pub fn strided_slice(
    graph: &mut Graph,
    x: Value,
    axis: usize,
    start: Side,
    len: Side,
    step: usize,
) -> Result<Value> {
    graph.require_axis(x, axis)?;
    let mut shape = graph.shape(x);
    let reach = graph.sides.sub(len, Side::ONE);
    let reach = graph.sides.mul(reach, step.into());
    let last = graph.sides.add(start, reach);
    let end = graph.sides.add(last, Side::ONE);
    let is_inside = step > 0
        && graph.sides.may_be_at_most(Side::ZERO, start)
        && graph.sides.may_be_at_most(end, shape[axis]);
    ensure!(
        is_inside || graph.sides.is_zero(len),
        Invalid,
        "a slice of axis {axis} lies outside {}",
        graph.show(x)
    );
    shape[axis] = len;
    view(graph, View::Slice { axis, start: graph.sides.resolve(start), step }, x, &shape)
}

pub fn slice(graph: &mut Graph, x: Value, axis: usize, start: Side, len: Side) -> Result<Value> {
    strided_slice(graph, x, axis, start, len, 1)
}

/// One slice along an axis, without that axis.
pub fn select(graph: &mut Graph, x: Value, axis: usize, index: Side) -> Result<Value> {
    let slice = slice(graph, x, axis, index, Side::ONE)?;
    squeeze(graph, slice, &[axis])
}

pub fn expand(graph: &mut Graph, x: Value, shape: &[Side]) -> Result<Value> {
    let old = graph.shape(x);
    let mut fits = |(&own, &wanted): (&Side, &Side)| {
        own == Side::ONE || graph.sides.may_be_equal(own, wanted) || graph.sides.may_be_equal(own, Side::ONE)
    };
    let fits = old.len() <= shape.len() && old.iter().rev().zip(shape.iter().rev()).all(&mut fits);
    ensure!(fits, Invalid, "{} does not broadcast to {}", graph.show(x), graph.sides.show(shape));
    if shape == graph.shape(x) { Ok(x) } else { view(graph, View::Expand, before_expand(graph, x), shape) }
}

/// The shape that all of these broadcast to.
pub fn broadcast(sides: &mut Sides, shapes: &[Shape]) -> Result<Shape> {
    let mut result = vec![Side::ONE; shapes.iter().map(Vec::len).max().unwrap_or(0)];
    for shape in shapes {
        for (side, &own) in result.iter_mut().rev().zip(shape.iter().rev()) {
            *side = broadcast_side(sides, *side, own).ok_or_else(|| {
                let shown: Vec<String> = shapes.iter().map(|shape| sides.show(shape)).collect();
                crate::graph::refusal!(Invalid, "the shapes [{}] do not broadcast", shown.join(", "))
            })?;
        }
    }
    Ok(result.into_iter().map(|side| sides.resolve(side)).collect())
}

fn broadcast_side(sides: &mut Sides, a: Side, b: Side) -> Option<Side> {
    let [a, b] = [a, b].map(|side| sides.resolve(side));
    match (a, b) {
        (Side::ONE, other) | (other, Side::ONE) => Some(other),
        _ if sides.are_equal(a, b) == Some(true) => Some(a),
        (Side::Fixed(_), Side::Fixed(_)) => None,
        (fixed @ Side::Fixed(_), _) | (_, fixed @ Side::Fixed(_)) if sides.is_survey() => Some(fixed),
        _ if sides.is_survey() => Some(sides.unknown()),
        _ if sides.may_be_equal(a, Side::ONE) => Some(b),
        _ => sides.may_be_equal(b, Side::ONE).then_some(a),
    }
}

/// Repeats it along an axis, as a whole.
pub fn tile(graph: &mut Graph, x: Value, axis: usize, count: Side) -> Result<Value> {
    let mut shape = graph.shape(x);
    let outer = graph.sides.product(&shape[..axis]);
    let inner = graph.sides.product(&shape[axis..]);
    shape[axis] = graph.sides.mul(shape[axis], count);
    if count == Side::ONE {
        return Ok(x);
    }
    let once = reshape(graph, x, &[outer, Side::ONE, inner])?;
    let repeated = expand(graph, once, &[outer, count, inner])?;
    reshape(graph, repeated, &shape)
}
