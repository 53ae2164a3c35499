//! A file that has been read and checked, as far as that does not depend on shapes. Its functions have been expanded.

use super::operators::Definition;
use super::proto;
use super::weights::{Stored, element_type};
use crate::graph::{ElementType, MAX_RANK, Result, ensure, refusal};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

/// The number of a named tensor, in any graph of the file.
pub type Slot = usize;

pub struct File {
    pub main: Body,
    /// Of all graphs.
    pub nodes: Vec<Node>,
    pub tensors: Vec<Stored>,
    /// For each slot, its place among the tensors if it is a constant.
    pub constants: Vec<Option<usize>>,
    pub inputs: Vec<TensorInfo>,
    /// Of the main graph's values.
    pub names: HashMap<String, Slot>,
    pub metadata: BTreeMap<String, String>,
    /// The file without its large tensors.
    pub skeleton: prost::bytes::Bytes,
}

/// The main graph, a branch, or the body of a loop.
#[derive(Default)]
pub struct Body {
    pub inputs: Vec<Slot>,
    /// Their places among the file's. Each comes after those whose outputs it reads.
    pub nodes: Vec<usize>,
    pub outputs: Vec<Slot>,
    /// What the file says of each output. That is often stale.
    pub declared: Vec<Declared>,
}

pub struct Node {
    /// How messages name it.
    pub label: String,
    pub definition: &'static Definition,
    /// Of the standard operator set.
    pub version: i64,
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    pub attributes: Vec<Attribute>,
    /// What its bodies read from outside.
    pub captured: Vec<Slot>,
}

#[derive(Clone)]
pub struct Attribute {
    pub name: String,
    /// The calls of a function share it.
    pub plain: Arc<proto::Attribute>,
    /// Its place among the file's.
    pub tensor: Option<usize>,
    pub body: Option<Arc<Body>>,
}

impl Node {
    pub fn reads(&self) -> impl Iterator<Item = Slot> {
        self.inputs.iter().flatten().chain(&self.captured).copied()
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn body(&self, name: &str) -> Result<&Body> {
        let body = self.attribute(name).and_then(|attribute| attribute.body.as_deref());
        body.ok_or_else(|| refusal!(Invalid, "its graph \"{name}\" is missing"))
    }
}

impl File {
    /// The nodes of a body that these slots need, from the last to the first.
    pub fn needed_nodes(&self, body: &Body, outputs: &[Slot]) -> Vec<usize> {
        let mut needed: HashSet<Slot> = outputs.iter().copied().collect();
        let mut nodes = Vec::new();
        for &number in body.nodes.iter().rev() {
            if self.nodes[number].outputs.iter().flatten().any(|slot| needed.contains(slot)) {
                needed.extend(self.nodes[number].reads());
                nodes.push(number);
            }
        }
        nodes
    }
}

/// An input or an output of a [`Model`](super::Model).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// As the file has it.
    pub name: String,
    /// The type of its elements.
    pub element: ElementType,
    /// `None` for a side that is not the same for every input.
    pub shape: Vec<Option<usize>>,
    /// What the file calls each free side, if anything.
    pub side_names: Vec<Option<String>>,
}

/// As in `"image" float32[?, 3, 224, 224]`.
impl fmt::Display for TensorInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let sides: Vec<String> =
            self.shape.iter().map(|side| side.map_or("?".into(), |side| side.to_string())).collect();
        write!(formatter, "\"{}\" {}[{}]", self.name, self.element, sides.join(", "))
    }
}

/// What a file says of an input or an output.
pub struct Declared {
    pub name: String,
    pub element: Result<ElementType>,
    pub sides: Option<Vec<proto::Side>>,
}

impl Declared {
    pub fn new(info: proto::ValueInfo) -> Self {
        let tensor = info.kind.and_then(|kind| kind.tensor);
        let element = tensor.as_ref().map_or(Err(refusal!(Unsupported, "it is not a tensor")), |tensor| {
            element_type(tensor.data_type.into())
        });
        Self {
            name: proto::text(&info.name),
            element,
            sides: tensor.and_then(|tensor| tensor.shape).map(|shape| shape.sides),
        }
    }

    /// A name or a negative number leaves a side free.
    pub fn shape(&self) -> Option<Vec<Option<usize>>> {
        Some(self.sides.as_ref()?.iter().map(|side| usize::try_from(side.value?).ok()).collect())
    }

    /// With this type and shape, and the declared names for its free sides.
    pub fn describe(&self, element: ElementType, shape: Vec<Option<usize>>) -> Result<TensorInfo> {
        ensure!(element != ElementType::F64, Unsupported, "{element} is not supported");
        ensure!(
            shape.len() <= MAX_RANK,
            Unsupported,
            "it has {} axes, and the limit is {MAX_RANK}",
            shape.len()
        );
        let sides = self.sides.as_ref().filter(|sides| sides.len() == shape.len());
        let name_of = |axis: usize| {
            Some(proto::text(&sides?[axis].name)).filter(|name| !name.is_empty() && shape[axis].is_none())
        };
        Ok(TensorInfo {
            name: self.name.clone(),
            element,
            side_names: (0..shape.len()).map(name_of).collect(),
            shape,
        })
    }

    /// Some exporters write 0 for a free side.
    pub fn as_input(&self) -> Result<TensorInfo> {
        let element = self.element.clone()?;
        let shape = self.shape().ok_or_else(|| refusal!(Unsupported, "its rank is not declared"))?;
        self.describe(element, shape.into_iter().map(|side| side.filter(|&side| side > 0)).collect())
    }
}
