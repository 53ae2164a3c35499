//! What a run is given.

use super::Operator;
use crate::graph::plan::Planner;
use crate::graph::{ElementType, Graph, Node, Origin, Result, Shape, Side, Value, ensure};

#[derive(Hash)]
pub struct Input {
    number: usize,
    /// Unless it is dense and row-major.
    strides: Option<Vec<usize>>,
    origin: Origin,
}

/// The next input.
pub fn input(graph: &mut Graph, element: ElementType, shape: Shape) -> Result<Value> {
    graph.input_count += 1;
    graph.add(
        Input { number: graph.input_count - 1, strides: None, origin: Origin::Data },
        &[],
        element,
        shape,
    )
}

/// The same with any strides. One whose origin is steady is the same in every run, and is given for compiling too.
pub fn strided_input(
    graph: &mut Graph,
    element: ElementType,
    shape: &[usize],
    strides: Vec<usize>,
    origin: Origin,
) -> Result<Value> {
    ensure!(strides.len() == shape.len(), Invalid, "an input's strides do not match its shape");
    graph.input_count += 1;
    graph.add(
        Input { number: graph.input_count - 1, strides: Some(strides), origin },
        &[],
        element,
        Side::of_sizes(shape),
    )
}

impl Operator for Input {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        planner.input(node.value, self.number, self.strides.as_deref())
    }

    fn origin(&self) -> Origin {
        self.origin
    }
}
