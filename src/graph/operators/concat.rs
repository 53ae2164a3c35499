//! Concatenation. Where it can, each part is computed in its place, so that nothing is left to do here.

use super::{Listed, Operator};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::Tensor;
use crate::graph::{Graph, Node, Result, Side, Sides, Value, ensure};

#[derive(Clone, Copy, Hash)]
pub struct Concat {
    pub axis: usize,
}

pub fn concat(graph: &mut Graph, parts: &[Value], axis: usize) -> Result<Value> {
    ensure!(!parts.is_empty(), Invalid, "there is nothing to join");
    graph.require_axis(parts[0], axis)?;
    let element = graph.element(parts[0]);
    let mut shape = graph.shape(parts[0]);
    let mut len = Side::ZERO;
    for &part in parts {
        let own = graph.shape(part);
        let mut others = (0..own.len()).filter(|&other| other != axis);
        let fits = own.len() == shape.len()
            && others.all(|other| graph.sides.may_be_equal(own[other], shape[other]));
        ensure!(
            fits && graph.element(part) == element,
            Invalid,
            "{} does not continue {} along axis {axis}",
            graph.show(part),
            graph.show(parts[0])
        );
        len = graph.sides.add(len, own[axis]);
        // A survey learns a side from any part that has it fixed.
        shape
            .iter_mut()
            .zip(own)
            .filter(|(_, own)| own.fixed().is_some())
            .for_each(|(side, own)| *side = own);
    }
    shape[axis] = len;
    let parts: Vec<Value> =
        parts.iter().copied().filter(|&part| graph.shape(part)[axis] != Side::ZERO).collect();
    if let [only] = parts[..] { Ok(only) } else { graph.add(Concat { axis }, &parts, element, shape) }
}

impl Operator for Concat {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let mut largest: Option<Tensor> = None;
        for &part in &node.inputs {
            let part = planner.tensor(part)?;
            largest = largest.filter(|largest| largest.distinct() >= part.distinct()).or(Some(part));
        }
        let whole = planner.whole(node.value, &largest.expect("it has elements").order())?;
        let mut start = 0;
        for &part in &node.inputs {
            let part = planner.tensor(part)?;
            planner.copy(&part, &whole.sliced(self.axis, start, part.shape[self.axis], 1));
            start += part.shape[self.axis];
        }
        Ok(())
    }

    fn list(&self, _sides: &mut Sides, operands: &[Listed], shape: &[usize]) -> Option<Vec<Side>> {
        let runs: usize = shape[..self.axis].iter().product();
        let mut words = Vec::new();
        for run in 0..runs {
            for operand in operands {
                let len = operand.words.len() / runs;
                words.extend_from_slice(&operand.words[run * len..][..len]);
            }
        }
        Some(words)
    }
}
