//! ONNX's operators in terms of the graph's.

mod activations;
mod arithmetic;
mod attention;
mod einsum;
mod fused;
mod fused_attention;
mod generators;
mod grid_sample;
mod movement;
mod quantised;
mod quantised_blocks;
mod recurrent;
mod reductions;
mod resize;
mod selection;
mod shapes;
mod table;
mod windows;

use super::call::Call;
use crate::graph::{Result, Value};

type Translate = fn(&mut Call) -> Result<Value>;

pub struct Definition {
    pub name: &'static str,
    pub most_inputs: usize,
    /// A node with any other is refused.
    pub attributes: &'static str,
    /// Gives the first output.
    pub translate: Translate,
}

const ANY: usize = usize::MAX;

const fn define(
    name: &'static str,
    most_inputs: usize,
    attributes: &'static str,
    translate: Translate,
) -> Definition {
    Definition { name, most_inputs, attributes, translate }
}

pub fn find(name: &str) -> Option<&'static Definition> {
    table::STANDARD
        .iter()
        .chain(fused::DEFINITIONS)
        .chain(quantised::DEFINITIONS)
        .find(|definition| definition.name == name)
}
