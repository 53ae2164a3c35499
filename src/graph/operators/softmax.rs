//! Softmax and its logarithm, along any axis.

use super::Operator;
use crate::graph::lowering::Lowering;
use crate::graph::tensor::Tensor;
use crate::graph::{ElementType, Graph, Result, Value};
use crate::layers::elementwise::Operation::{Exp, Log, Sub};
use crate::layers::softmax::softmax_of_spans;

impl Graph {
    pub fn softmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.require_axis(x, axis)?;
        self.require_floats(&[x])?;
        self.push(Operator::Softmax { axis }, &[x], &self.nodes[x].shape.clone(), ElementType::F32)
    }

    pub fn log_softmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        let largest = self.largest(x, &[axis])?;
        let shifted = self.apply(Sub, &[x, largest])?;
        let powers = self.apply(Exp, &[shifted])?;
        let total = self.sum(powers, &[axis])?;
        let logarithm = self.apply(Log, &[total])?;
        self.apply(Sub, &[shifted, logarithm])
    }
}

impl Lowering<'_> {
    pub(super) fn softmax(&mut self, value: Value, axis: usize) -> Result<Tensor> {
        let (input, order, [_, len, inner]) = self.around(self.graph.nodes[value].inputs[0], &[axis])?;
        let result = self.dense_result(value, &order);
        let step = self.step(
            format!("softmax axis={axis}"),
            &[&input],
            &result,
            self.threads_for(result.volume()),
            move |run| softmax_of_spans(run.context, [len, inner], run.input(0), run.result),
        );
        step.may_replace.push(0);
        Ok(result)
    }
}
