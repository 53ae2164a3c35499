//! The rewrites, and the choices that are made while lowering. A pass leaves alone what it cannot prove.

mod attention;
mod chains;
mod epilogues;
mod fold;
mod layout;
mod memory;
mod patterns;

pub use fold::Keys;
pub use layout::Homes;

use super::operators::Operator;
use super::{Graph, Input, Node, Result, Value};
use crate::layers::elementwise::Operation;
use std::collections::HashMap;

/// Gives a value that can take the place of this one. The list counts the users that each older value has.
type Rewrite<'a> = &'a dyn Fn(&mut Graph, Value, &[usize]) -> Result<Option<Value>>;

impl Graph {
    pub(super) fn rewrite(&mut self, inputs: &[Input]) -> Result<()> {
        let passes: [Rewrite; 4] = [
            &Self::match_pattern,
            &Self::match_attention,
            &|graph, value, users| graph.fuse_into_product(value, users, inputs),
            &Self::fuse_chain,
        ];
        self.sort();
        for pass in passes {
            let mut users = vec![0; self.nodes.len()];
            let outputs = self.outputs.iter().map(|(value, _)| value);
            self.nodes
                .iter()
                .flat_map(|node| &node.inputs)
                .chain(outputs)
                .for_each(|&value| users[value] += 1);
            let mut successors: Vec<Value> = (0..self.nodes.len()).collect();
            for value in 0..successors.len() {
                self.nodes[value].inputs.iter_mut().for_each(|input| *input = successors[*input]);
                if let Some(successor) = pass(self, value, &users)? {
                    users.resize(self.nodes.len(), 1);
                    // It loses this user, and gains that one's.
                    users[successor] += users[value] - 1;
                    successors[value] = successor;
                }
            }
            self.outputs.iter_mut().for_each(|(value, _)| *value = successors[*value]);
            self.sort();
        }
        Ok(())
    }

    /// The values that these need, each after its inputs and otherwise as late as can be.
    fn ancestors(
        &self,
        roots: impl DoubleEndedIterator<Item = Value>,
    ) -> (Vec<Value>, HashMap<Value, Value>) {
        let (mut order, mut places) = (Vec::new(), HashMap::new());
        let mut stack: Vec<(Value, usize)> = roots.rev().map(|root| (root, 0)).collect();
        while let Some((value, next)) = stack.pop() {
            match self.nodes[value].inputs.get(next) {
                _ if next == 0 && places.contains_key(&value) => {}
                Some(&input) => stack.extend([(value, next + 1), (input, 0)]),
                None => {
                    places.insert(value, order.len());
                    order.push(value);
                }
            }
        }
        (order, places)
    }

    /// Drops the nodes that no output needs, and restores their order.
    fn sort(&mut self) {
        let (order, places) = self.ancestors(self.outputs.iter().map(|&(value, _)| value));
        let mut old: Vec<Option<Node>> = self.nodes.drain(..).map(Some).collect();
        for mut node in order.into_iter().filter_map(|value| old[value].take()) {
            node.inputs.iter_mut().for_each(|input| *input = places[input]);
            self.nodes.push(node);
        }
        self.outputs.iter_mut().for_each(|(value, _)| *value = places[value]);
    }

    /// The operands of a single operation, if it is this one.
    fn operands_of<const N: usize>(&self, value: Value, wanted: Operation) -> Option<[Value; N]> {
        self.as_operation(value).filter(|(operation, _)| *operation == wanted)?.1.try_into().ok()
    }

    /// For an operation whose operands commute, what `find` makes of them in either order.
    fn in_either_order<T>(
        &self,
        value: Value,
        operation: Operation,
        find: impl Fn(Value, Value) -> Option<T>,
    ) -> Option<T> {
        let [a, b] = self.operands_of(value, operation)?;
        find(a, b).or_else(|| find(b, a))
    }

    /// What it is a constant multiple of, and the factor.
    fn as_multiple(&self, value: Value) -> Option<(Value, f32)> {
        use Operation::{Div, Mul};
        let quotient = || {
            self.operands_of(value, Div).and_then(|[x, divisor]| Some((x, 1.0 / self.as_scalar(divisor)?)))
        };
        let found = self
            .in_either_order(value, Mul, |x, factor| Some((x, self.as_scalar(factor)?)))
            .or_else(quotient);
        found.filter(|&(x, _)| self.shape(x) == self.shape(value))
    }

    fn operator(&self, value: Value) -> &Operator {
        &self.nodes[value].operator
    }
}
