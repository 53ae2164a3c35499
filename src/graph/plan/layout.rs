//! Decides where values lie. Only convolutions and pooling prefer a layout, and the other operators follow their input.
//!
//! A value that ends up in a concatenation or an output has a *home* there, which its step writes to if it can.

use super::Planner;
use super::tensor::{Tensor, inverse};
use crate::graph::operators::{Concat, Convolution, View};
use crate::graph::{Graph, Result, Value};

/// From this many convolutions on, channels-last gains more than the transposes at both ends cost.
const CONVOLUTIONS_WORTH_TRANSPOSING: usize = 3;
/// How many concatenations and views a home may lie behind.
const MAX_NESTING: usize = 6;
/// Finding a part's start takes a look at each part before it.
const MAX_PARTS: usize = 256;

#[derive(Clone, Copy)]
enum Home {
    Output(usize),
    /// The input with this number of a concatenation.
    Part {
        whole: Value,
        number: usize,
    },
    /// That of this view of it.
    Viewed(Value),
}

/// What does not depend on the sides.
pub struct Homes {
    homes: Vec<Option<Home>>,
    pub has_many_convolutions: bool,
}

impl Homes {
    pub fn new(graph: &Graph, outputs: &[Value]) -> Self {
        let mut homes = vec![None; graph.makers.len()];
        for (number, &value) in outputs.iter().enumerate() {
            homes[value] = Some(Home::Output(number));
        }
        for node in graph.nodes.iter().rev().filter(|node| !node.origin.is_steady()) {
            if graph.operator::<Concat>(node.value).is_some() {
                for (number, &part) in node.inputs.iter().enumerate().take(MAX_PARTS) {
                    homes[part].get_or_insert(Home::Part { whole: node.value, number });
                }
            } else if let Some(View::Reshape | View::Permute(_)) = graph.operator(node.value)
                && homes[node.value].is_some()
            {
                homes[node.inputs[0]].get_or_insert(Home::Viewed(node.value));
            }
        }
        let convolutions =
            graph.nodes.iter().filter_map(|node| graph.operator::<Convolution>(node.value)).count();
        Self { homes, has_many_convolutions: convolutions >= CONVOLUTIONS_WORTH_TRANSPOSING }
    }
}

/// A concatenation that has no memory yet gets it in the order of the first part that asks.
pub fn home(planner: &mut Planner, value: Value, order: &[usize]) -> Result<Option<Tensor>> {
    nested_home(planner, value, order, 0)
}

fn nested_home(
    planner: &mut Planner,
    value: Value,
    order: &[usize],
    nesting: usize,
) -> Result<Option<Tensor>> {
    let graph = planner.graph;
    match planner.compiled.homes.homes[value].filter(|_| nesting < MAX_NESTING) {
        None => Ok(None),
        Some(Home::Output(number)) => Ok(Some(planner.outputs[number])),
        Some(Home::Part { whole: joined, number }) => {
            let Concat { axis } = *graph.operator(joined).expect("only a concatenation has parts");
            let side_of = |part: Value| planner.shape(part).map(|shape| shape[axis]);
            let start = graph.node(joined).inputs[..number]
                .iter()
                .map(|&part| side_of(part))
                .sum::<Result<usize>>()?;
            let len = side_of(value)?;
            Ok(Some(whole(planner, joined, order, nesting + 1)?.sliced(axis, start, len, 1)))
        }
        Some(Home::Viewed(user)) => {
            let view: &View = graph.operator(user).expect("it is a view");
            let own = Tensor::dense(0, planner.element(value), planner.shape(value)?, order);
            if own.volume() == 0 {
                return Ok(None);
            }
            let viewed = view.of(&own, planner.shape(user)?, planner.request.sizes)?;
            let Some(viewed) = viewed else { return Ok(None) };
            let theirs = nested_home(planner, user, &viewed.order(), nesting + 1)?;
            Ok(theirs.and_then(|theirs| match view {
                View::Permute(order) => Some(theirs.permuted(&inverse(order))),
                _ => theirs.reshaped(own.shape),
            }))
        }
    }
}

/// The memory of a concatenation. Its own home only serves if the parts can keep their innermost axis there.
pub fn whole(planner: &mut Planner, value: Value, order: &[usize], nesting: usize) -> Result<Tensor> {
    if let Some(tensor) = planner.tensors.get(value) {
        return Ok(tensor);
    }
    let shape = planner.shape(value)?;
    let innermost = order.iter().rfind(|&&axis| shape[axis] > 1);
    let home = nested_home(planner, value, order, nesting)?
        .filter(|home| innermost.is_none_or(|&axis| home.strides[axis] == 1));
    let tensor = home.map_or_else(|| planner.allocate(value, order), Ok)?;
    planner.set(value, tensor);
    Ok(tensor)
}
