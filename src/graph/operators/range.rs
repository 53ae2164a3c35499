//! Evenly spaced numbers.

use super::{Listed, Operator};
use crate::graph::plan::Planner;
use crate::graph::{ElementType, Graph, Node, Origin, Result, Side, Sides, Value};
use crate::runtime::Need;

#[derive(Hash)]
pub struct Progression {
    start: Side,
    step: Side,
}

/// Of `int64`.
pub fn range(graph: &mut Graph, start: Side, step: Side, len: Side) -> Result<Value> {
    graph.add(Progression { start, step }, &[], ElementType::I64, vec![len])
}

/// 0, 1, 2, …
pub fn positions(graph: &mut Graph, len: Side) -> Result<Value> {
    range(graph, Side::ZERO, Side::ONE, len)
}

impl Operator for Progression {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let start = planner.number(self.start);
        let step = planner.number(self.step);
        let result = planner.dense_result(node.value, &[0])?;
        planner.step("range", [], &[result], Need::default(), move |frame| {
            let numbers = frame.output(0);
            (0..numbers.len())
                .for_each(|index| numbers.set(index, start.wrapping_add(step.wrapping_mul(index as i64))));
            Ok(())
        });
        Ok(())
    }

    fn origin(&self) -> Origin {
        Side::origin_of([&self.start, &self.step])
    }

    fn list(&self, sides: &mut Sides, _operands: &[Listed], shape: &[usize]) -> Option<Vec<Side>> {
        Some(
            std::iter::successors(Some(self.start), |&number| Some(sides.add(number, self.step)))
                .take(shape[0])
                .collect(),
        )
    }
}
