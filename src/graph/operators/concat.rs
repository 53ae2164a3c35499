//! Concatenation. Where it can, each part is computed in its place, so that nothing is left to do here.

use super::Operator;
use crate::graph::lowering::Lowering;
use crate::graph::tensor::Tensor;
use crate::graph::{Graph, Result, Value, ensure};

impl Graph {
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        ensure!(!parts.is_empty(), Invalid, "there is nothing to join");
        self.require_axis(parts[0], axis)?;
        let (mut shape, element) = (self.shape(parts[0]).to_vec(), self.element(parts[0]));
        shape[axis] = 0;
        for &part in parts {
            let own = self.shape(part);
            let fits = own.len() == shape.len()
                && (0..own.len()).all(|other| other == axis || own[other] == shape[other]);
            ensure!(
                fits && self.element(part) == element,
                Invalid,
                "{own:?} does not continue {:?} along axis {axis}",
                self.shape(parts[0])
            );
            shape[axis] = shape[axis].saturating_add(own[axis]);
        }
        let parts: Vec<Value> = parts.iter().copied().filter(|&part| self.shape(part)[axis] > 0).collect();
        if let [only] = parts[..] {
            Ok(only)
        } else {
            self.push(Operator::Concat { axis }, &parts, &shape, element)
        }
    }
}

impl Lowering<'_> {
    pub(super) fn concat(&mut self, value: Value, axis: usize) -> Result<Tensor> {
        let parts = self.graph.nodes[value]
            .inputs
            .iter()
            .map(|&part| self.tensor(part))
            .collect::<Result<Vec<_>>>()?;
        let largest = parts.iter().rev().max_by_key(|part| part.distinct()).expect("it has elements");
        let whole = self.whole(value, &largest.order(), 0);
        parts.iter().fold(0, |start, part| {
            self.copy(part, &whole.clone().sliced(axis, start, part.shape[axis], 1));
            start + part.shape[axis]
        });
        Ok(whole)
    }
}
