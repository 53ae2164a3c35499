//! Operators that go through an axis in order: the best few, running sums, and the places of truths.

use super::Operator;
use crate::graph::plan::tensor::{row_major, with_innermost};
use crate::graph::plan::{Grouped, Planner};
use crate::graph::{ElementType, Graph, Node, Result, Side, Type, Value, ensure};
use crate::kernels::element::with_number;
use crate::layers::lookup::places_of_truths;
use crate::layers::ranking::Ranking;
use crate::layers::running_sum::RunningSum;
use crate::runtime::Need;
use std::sync::Arc;

#[derive(Hash)]
pub struct Best {
    pub axis: usize,
    pub wants_largest: bool,
}

/// The best `count` elements along an axis, in order, and their places.
pub fn best(graph: &mut Graph, best: Best, x: Value, count: Side) -> Result<[Value; 2]> {
    graph.require_axis(x, best.axis)?;
    let mut shape = graph.shape(x);
    let fits =
        graph.sides.may_be_at_most(Side::ZERO, count) && graph.sides.may_be_at_most(count, shape[best.axis]);
    ensure!(fits, Invalid, "it cannot take {} from {}", graph.sides.show(&[count]), graph.show(x));
    shape[best.axis] = count;
    let results = [graph.element(x), ElementType::I64].map(|element| Type { element, shape: shape.clone() });
    let values = graph.add_node(Arc::new(best), vec![x], results.into())?;
    Ok([values, values + 1])
}

impl Operator for Best {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let order = with_innermost(planner.tensor(node.inputs[0])?.order(), self.axis);
        let rows = planner.dense(node.inputs[0], &order)?;
        let results =
            [planner.dense_result(node.value, &order)?, planner.dense_result(node.value + 1, &order)?];
        let layer = Ranking {
            len: rows.shape[self.axis],
            kept: results[0].shape[self.axis],
            wants_largest: self.wants_largest,
        };
        planner.step("best", [&rows], &results, planner.threads_for(rows.volume() as f64), move |frame| {
            with_number!(rows.element, T => layer.run::<T>(frame.context, frame.input(0), frame.output(0), frame.output(1)));
            Ok(())
        });
        Ok(())
    }
}

#[derive(Hash)]
struct SumAlong(usize, RunningSum);

pub fn running_sum(graph: &mut Graph, x: Value, axis: usize, kind: RunningSum) -> Result<Value> {
    graph.require_axis(x, axis)?;
    ensure!(graph.element(x) != ElementType::Bool, Invalid, "it does not take bool");
    graph.add(SumAlong(axis, kind), &[x], graph.element(x), graph.shape(x))
}

impl Operator for SumAlong {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let Self(axis, layer) = *self;
        let Grouped { tensor, order, around } = planner.around(node.inputs[0], &[axis])?;
        let result = planner.dense_result(node.value, &order)?;
        planner.step("running sum", [&tensor], &[result], planner.threads_for(around.cycles()), move |frame| {
            with_number!(result.element, T => layer.run::<T>(frame.context, around, frame.input(0), frame.output(0)));
            Ok(())
        });
        Ok(())
    }
}

#[derive(Hash)]
struct Places;

/// The indices of the `count` true elements, as `[axis][element]`.
pub fn places(graph: &mut Graph, truths: Value, count: Side) -> Result<Value> {
    graph.require_axis(truths, 0)?;
    graph.add(Places, &[truths], ElementType::I64, vec![graph.rank(truths).into(), count])
}

impl Operator for Places {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let truths = planner.row_major(node.inputs[0])?;
        let result = planner.dense_result(node.value, &row_major(2))?;
        planner.step("places", [&truths], &[result], Need::default(), move |frame| {
            places_of_truths(&truths.shape, frame.input(0), frame.output(0));
            Ok(())
        });
        Ok(())
    }
}
