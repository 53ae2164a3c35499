//! Reductions. Each keeps its axes, with one element in each.

use super::Operator;
use crate::graph::elements::{integer_at, set_integer};
use crate::graph::lowering::Lowering;
use crate::graph::tensor::Tensor;
use crate::graph::{ElementType, Graph, Result, Value, ensure};
use crate::layers::reduce::{Reduce, Reduction};
use crate::runtime::Need;

impl Graph {
    pub fn sum(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        ensure!(self.element(x) != ElementType::Bool, Unsupported, "it does not take bool");
        self.reduce(Reduction::Sum, &[x], axes, false)
    }

    pub fn mean(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.require_floats(&[x])?;
        self.reduce(Reduction::Sum, &[x], axes, true)
    }

    /// `mean` has the result's shape.
    pub fn variance(&mut self, x: Value, mean: Value, axes: &[usize]) -> Result<Value> {
        self.reduce(Reduction::Deviation, &[x, mean], axes, true)
    }

    pub fn largest(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.reduce(Reduction::Max, &[x], axes, false)
    }

    fn reduce(
        &mut self,
        reduction: Reduction,
        inputs: &[Value],
        axes: &[usize],
        divides: bool,
    ) -> Result<Value> {
        let (mut shape, element, mut count) = (self.shape(inputs[0]).to_vec(), self.element(inputs[0]), 1);
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        axes.dedup();
        for &axis in &axes {
            self.require_axis(inputs[0], axis)?;
            count *= std::mem::replace(&mut shape[axis], 1);
        }
        if count > 0 {
            let factor = if divides { 1.0 / count as f64 } else { 1.0 };
            return self.push(Operator::Reduce { reduction, axes, factor }, inputs, &shape, element);
        }
        let nothing = match (reduction, element) {
            _ if divides => self.scalar(f32::NAN),
            (Reduction::Max, ElementType::F32) => self.scalar(f32::NEG_INFINITY),
            (Reduction::Max, ElementType::I64) => self.filled(element, &[], i64::MIN),
            (Reduction::Max, ElementType::I32) => self.filled(element, &[], i32::MIN.into()),
            _ => self.filled(element, &[], 0),
        }?;
        self.expand(nothing, &shape)
    }

    /// The first of equals wins, unless it `takes_last`. NaN is the largest.
    pub fn arg_max(&mut self, x: Value, axis: usize, takes_last: bool) -> Result<Value> {
        self.require_axis(x, axis)?;
        let mut shape = self.shape(x).to_vec();
        ensure!(std::mem::replace(&mut shape[axis], 1) > 0, Invalid, "its axis is empty");
        self.push(Operator::ArgMax { axis, takes_last }, &[x], &shape, ElementType::I64)
    }
}

/// For each result, its number and the indices of its elements.
fn lines([outer, len, inner]: [usize; 3]) -> impl Iterator<Item = (usize, impl Iterator<Item = usize>)> {
    (0..outer * inner).map(move |result| {
        (result, (0..len).map(move |index| (result / inner * len + index) * inner + result % inner))
    })
}

impl Lowering<'_> {
    pub(super) fn reduce(
        &mut self,
        value: Value,
        reduction: Reduction,
        axes: &[usize],
        factor: f64,
    ) -> Result<Tensor> {
        let node = &self.graph.nodes[value];
        let (input, order, sides) = self.around(node.inputs[0], axes)?;
        let centres = node.inputs.get(1).map_or(Ok(input.clone()), |&centres| self.dense(centres, &order))?;
        let (result, element) = (self.dense_result(value, &order), node.element);
        let name = format!("reduce {reduction:?} axes={axes:?}");
        self.step(name, &[&input, &centres], &result, self.threads_for(input.volume() / 4), move |run| {
            let data = run.input(0);
            if !element.is_integer() {
                Reduce { reduction, sides, factor }.run(run.context, data, run.input(1), run.result);
                return Ok(());
            }
            for (result, indices) in lines(sides) {
                let terms = indices.map(|index| integer_at(data, index));
                let total = terms
                    .reduce(if reduction == Reduction::Max { i64::max } else { i64::wrapping_add })
                    .unwrap_or(0);
                set_integer(
                    run.result,
                    result,
                    if element == ElementType::I32 { (total as i32).into() } else { total },
                );
            }
            Ok(())
        });
        Ok(result)
    }

    pub(super) fn arg_max(&mut self, value: Value, axis: usize, takes_last: bool) -> Result<Tensor> {
        let (input, order, sides) = self.around(self.graph.nodes[value].inputs[0], &[axis])?;
        let (result, is_integer) = (self.dense_result(value, &order), input.element.is_integer());
        self.step(format!("arg max axis={axis}"), &[&input], &result, Need::default(), move |run| {
            let data = run.input(0);
            // Floats are ordered as their signed magnitudes are.
            let rank_of = |float: f32| {
                if float.is_nan() {
                    i64::MAX
                } else {
                    i64::from(float.abs().to_bits()) * float.signum() as i64
                }
            };
            for (result, indices) in lines(sides) {
                let ranks = indices
                    .map(|index| if is_integer { integer_at(data, index) } else { rank_of(data.get(index)) });
                let best = ranks
                    .zip(0i64..)
                    .max_by_key(|&(rank, place)| (rank, if takes_last { place } else { -place }));
                set_integer(run.result, result, best.map_or(0, |(_, place)| place));
            }
            Ok(())
        });
        Ok(result)
    }
}
