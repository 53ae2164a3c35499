//! Operators that only look at their input another way.

use super::Operator;
use crate::graph::lowering::Lowering;
use crate::graph::tensor::{Tensor, matching_axes, row_major};
use crate::graph::{Graph, Result, Value, checked_volume, ensure};
use std::cmp::Reverse;

#[derive(Clone, Debug)]
pub enum View {
    /// It copies if the strides do not allow it.
    Reshape,
    Permute(Vec<usize>),
    Slice {
        axis: usize,
        start: usize,
        step: usize,
    },
    Expand,
}

impl View {
    pub fn of(&self, tensor: &Tensor, shape: &[usize]) -> Option<Tensor> {
        Some(match *self {
            View::Reshape => tensor.reshaped(shape)?,
            View::Permute(ref order) => tensor.permuted(order),
            View::Slice { axis, start, step } => tensor.clone().sliced(axis, start, shape[axis], step),
            View::Expand => tensor.expanded(shape),
        })
    }
}

impl Graph {
    fn view(&mut self, view: View, x: Value, shape: &[usize]) -> Result<Value> {
        let changes_nothing =
            shape == self.shape(x) && !matches!(&view, View::Permute(order) if !order.is_sorted());
        if changes_nothing { Ok(x) } else { self.push(Operator::View(view), &[x], shape, self.element(x)) }
    }

    /// What it is a reshaped view of, or else itself.
    pub fn before_reshape(&self, x: Value) -> Value {
        let node = &self.nodes[x];
        let is_reshape = matches!(node.operator, Operator::View(View::Reshape))
            && self.element(node.inputs[0]) == node.element;
        if is_reshape { node.inputs[0] } else { x }
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        ensure!(
            checked_volume(shape)? == self.volume(x),
            Invalid,
            "{:?} cannot be reshaped to {shape:?}",
            self.shape(x)
        );
        if shape == self.shape(x) { Ok(x) } else { self.view(View::Reshape, self.before_reshape(x), shape) }
    }

    /// Axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let is_permutation =
            order.len() == self.rank(x) && (0..order.len()).all(|axis| order.contains(&axis));
        ensure!(is_permutation, Invalid, "{order:?} is no order of the axes of {:?}", self.shape(x));
        let shape: Vec<usize> = order.iter().map(|&axis| self.shape(x)[axis]).collect();
        self.view(View::Permute(order.to_vec()), x, &shape)
    }

    /// Exchanges the last two axes.
    pub fn transpose(&mut self, x: Value) -> Result<Value> {
        self.require_axis(x, 1)?;
        let mut order = row_major(self.rank(x));
        order[self.rank(x) - 2..].reverse();
        self.permute(x, &order)
    }

    pub fn slice(&mut self, x: Value, axis: usize, start: usize, len: usize, step: usize) -> Result<Value> {
        self.require_axis(x, axis)?;
        let mut shape = self.shape(x).to_vec();
        let is_inside =
            len == 0 || (step > 0 && (len - 1).saturating_mul(step).saturating_add(start) < shape[axis]);
        ensure!(is_inside, Invalid, "a slice of axis {axis} lies outside {shape:?}");
        shape[axis] = len;
        self.view(
            View::Slice {
                axis,
                start: if len > 0 { start } else { 0 },
                step: if len > 1 { step } else { 1 },
            },
            x,
            &shape,
        )
    }

    pub fn expand(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        ensure!(
            Self::broadcast(&[self.shape(x), shape])? == shape,
            Invalid,
            "{:?} does not broadcast to {shape:?}",
            self.shape(x)
        );
        self.view(View::Expand, x, shape)
    }

    /// The shape that all of these broadcast to.
    pub fn broadcast(shapes: &[&[usize]]) -> Result<Vec<usize>> {
        let mut result = vec![1; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
        for shape in shapes {
            for (side, &own) in result.iter_mut().rev().zip(shape.iter().rev()) {
                ensure!(
                    own == 1 || *side == 1 || own == *side,
                    Invalid,
                    "the shapes {shapes:?} do not broadcast"
                );
                *side = if own == 1 { *side } else { own };
            }
        }
        Ok(result)
    }

    /// A list of one value for each channel, shaped to broadcast over `[batch][channel][axes…]` of this rank.
    pub fn along_channels(&mut self, values: Value, rank: usize) -> Result<Value> {
        let mut shape = vec![1; rank.max(2) - 1];
        shape[0] = self.volume(values);
        self.reshape(values, &shape)
    }
}

impl Lowering<'_> {
    pub(super) fn view(&mut self, value: Value, view: &View) -> Result<Tensor> {
        let (from, shape) = (self.operand(value, 0)?, self.graph.shape(value));
        if let Some(tensor) = view.of(&from, shape) {
            return Ok(Tensor { element: self.graph.element(value), ..tensor });
        }
        // The copy keeps the input's order as far as it can, so that a channel shuffle stays channels-last.
        let mut groups = matching_axes(&from.shape, shape);
        groups.sort_by_key(|[old, _]| {
            let strides = old.clone().filter(|&axis| from.shape[axis] > 1).map(|axis| from.strides[axis]);
            Reverse(strides.filter(|&stride| stride > 0).min().unwrap_or(usize::MAX))
        });
        let order: Vec<usize> = groups.into_iter().flat_map(|[_, new]| new).collect();
        let result = self.result(value, &order, |home| home.reshaped(&from.shape).is_some());
        self.copy(&from, &result.reshaped(&from.shape).expect("each group of axes is dense"));
        Ok(result)
    }
}
