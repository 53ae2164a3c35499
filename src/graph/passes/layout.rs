//! Decides where values lie. Only convolutions and pooling prefer a layout, and the other operators follow their input.
//!
//! A value that ends up in a concatenation or an output has a home there, which its step writes to if it can.

use crate::graph::lowering::Lowering;
use crate::graph::operators::{Operator, View};
use crate::graph::tensor::{Tensor, dense_strides, inverse};
use crate::graph::{Graph, Result, Settled, Value};

/// From this many convolutions on, channels-last gains more than the transposes at both ends cost.
const CONVOLUTIONS_WORTH_TRANSPOSING: usize = 3;
/// How many concatenations and views a home may lie behind.
const MAX_NESTING: usize = 6;

#[derive(Clone, Copy)]
enum Home {
    Output(usize),
    Part {
        whole: Value,
        axis: usize,
        start: usize,
    },
    /// That of this view of it.
    Viewed(Value),
}

pub struct Homes {
    homes: Vec<Option<Home>>,
    /// The concatenations that have got their memory.
    wholes: Vec<Option<Tensor>>,
    pub outputs: Vec<Tensor>,
    has_many_convolutions: bool,
}

impl Homes {
    pub fn new(graph: &Graph) -> Self {
        let mut homes = vec![None; graph.nodes.len()];
        graph
            .outputs
            .iter()
            .enumerate()
            .for_each(|(number, &(value, _))| homes[value] = Some(Home::Output(number)));
        for (value, node) in
            graph.nodes.iter().enumerate().rev().filter(|(_, node)| node.settled == Settled::InEachRun)
        {
            match node.operator {
                Operator::Concat { axis } => drop(node.inputs.iter().fold(0, |start, &part| {
                    homes[part].get_or_insert(Home::Part { whole: value, axis, start });
                    start + graph.shape(part)[axis]
                })),
                Operator::View(View::Reshape | View::Permute(_)) if homes[value].is_some() => {
                    homes[node.inputs[0]].get_or_insert(Home::Viewed(value));
                }
                _ => {}
            }
        }
        let convolutions =
            graph.nodes.iter().filter(|node| matches!(node.operator, Operator::Convolution(..))).count();
        let wholes = vec![None; homes.len()];
        Self {
            homes,
            wholes,
            outputs: Vec::new(),
            has_many_convolutions: convolutions >= CONVOLUTIONS_WORTH_TRANSPOSING,
        }
    }
}

impl Lowering<'_> {
    pub(in crate::graph) fn is_channels_last(&mut self, value: Value) -> Result<bool> {
        let tensor = self.tensor(value)?;
        Ok(tensor.shape[1] > 1 && tensor.strides[1] == 1)
    }

    /// For a convolution of this input.
    pub(in crate::graph) fn wants_channels_last(&mut self, input: Value) -> Result<bool> {
        Ok(self.homes.has_many_convolutions || self.is_channels_last(input)?)
    }

    /// A concatenation that has no memory yet gets it in the order of the first part that asks.
    pub(in crate::graph) fn home(&mut self, value: Value, order: &[usize]) -> Option<Tensor> {
        self.nested_home(value, order, 0)
    }

    fn nested_home(&mut self, value: Value, order: &[usize], nesting: usize) -> Option<Tensor> {
        let (shape, element) = (self.graph.shape(value), self.graph.element(value));
        let home = match self.homes.homes[value].filter(|_| nesting < MAX_NESTING)? {
            Home::Output(number) => self.homes.outputs[number].clone(),
            Home::Part { whole, axis, start } => {
                self.whole(whole, order, nesting + 1).sliced(axis, start, shape[axis], 1)
            }
            Home::Viewed(user) => {
                let Operator::View(view) = self.graph.operator(user) else { return None };
                let own = Tensor {
                    buffer: 0,
                    offset: 0,
                    shape: shape.to_vec(),
                    strides: dense_strides(shape, order),
                    element,
                };
                let theirs =
                    self.nested_home(user, &view.of(&own, self.graph.shape(user))?.order(), nesting + 1)?;
                if let View::Permute(order) = view {
                    theirs.permuted(&inverse(order))
                } else {
                    theirs.reshaped(shape)?
                }
            }
        };
        Some(Tensor { element, ..home })
    }

    /// The memory of a concatenation. Its own home only serves if the parts can keep their innermost axis there.
    pub(in crate::graph) fn whole(&mut self, value: Value, order: &[usize], nesting: usize) -> Tensor {
        if self.homes.wholes[value].is_none() {
            let innermost = order.iter().rfind(|&&axis| self.graph.shape(value)[axis] > 1);
            let home = self
                .nested_home(value, order, nesting)
                .filter(|home| innermost.is_none_or(|&axis| home.strides[axis] == 1));
            self.homes.wholes[value] = Some(home.unwrap_or_else(|| self.allocate(value, order)));
        }
        self.homes.wholes[value].clone().expect("it has just been set")
    }
}
