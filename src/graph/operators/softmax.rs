//! Softmax and its logarithm, along any axis.

use super::{Operator, apply, reduce};
use crate::graph::plan::{Grouped, Planner};
use crate::graph::{ElementType, Graph, Node, Result, Value};
use crate::layers::elementwise::Operation::{Exp, Log, Sub};
use crate::layers::reduce::Reduction::{Max, Sum};
use crate::layers::softmax::softmax_of_spans;

#[derive(Hash)]
pub struct Softmax {
    pub axis: usize,
}

pub fn softmax(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    graph.require_axis(x, axis)?;
    graph.require_floats(&[x])?;
    graph.add(Softmax { axis }, &[x], ElementType::F32, graph.shape(x))
}

pub fn log_softmax(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let largest = reduce(graph, Max, x, &[axis])?;
    let shifted = apply(graph, Sub, &[x, largest])?;
    let powers = apply(graph, Exp, &[shifted])?;
    let total = reduce(graph, Sum, powers, &[axis])?;
    let logarithm = apply(graph, Log, &[total])?;
    apply(graph, Sub, &[shifted, logarithm])
}

impl Operator for Softmax {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let Grouped { tensor, order, around } = planner.around(node.inputs[0], &[self.axis])?;
        let result = planner.dense_result(node.value, &order)?;
        planner
            .step(
                "softmax",
                [&tensor],
                &[result],
                planner.threads_for(result.volume() as f64),
                move |frame| {
                    softmax_of_spans(
                        frame.context,
                        [around.len, around.inner],
                        frame.input(0),
                        frame.output(0),
                    )
                },
            )
            .detail(format_args!("axis={}", self.axis))
            .may_replace(0);
        Ok(())
    }
}
