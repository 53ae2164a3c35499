//! Weights, and the constants that a front end or a composite operator makes up.

use super::{Operator, PackedMatrix, View, WayBack, cast, expand, list, listed};
use crate::graph::plan::Planner;
use crate::graph::{ElementType, Fingerprint, Graph, Node, Result, Side, Value};
use crate::runtime::Bytes;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// Clones share the elements.
#[derive(Clone)]
pub struct Constant {
    /// Constants with the same one are equal.
    pub key: Fingerprint,
    pub contents: Contents,
}

#[derive(Clone)]
pub enum Contents {
    /// Dense and row-major.
    Plain(Arc<Bytes>),
    /// As products read it, which are its only users. So no second copy is kept.
    Packed(Arc<PackedMatrix>),
    /// The same for a layer of bytes or of codes.
    Rearranged(Arc<Bytes>, Arc<WayBack>),
}

impl Contents {
    /// Dense and row-major.
    pub fn elements(&self) -> Result<Arc<Bytes>> {
        match self {
            Self::Plain(bytes) => Ok(bytes.clone()),
            Self::Packed(matrix) => matrix.unpack().map(Arc::new),
            Self::Rearranged(packed, way_back) => way_back.follow(packed),
        }
    }
}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl Constant {
    pub fn known_as(key: Fingerprint, bytes: Arc<Bytes>) -> Self {
        Self { key, contents: Contents::Plain(bytes) }
    }

    pub fn known_by_contents(bytes: Bytes) -> Self {
        Self::known_as(Fingerprint::of(&bytes[..]), Arc::new(bytes))
    }

    pub fn plain_bytes(&self) -> Option<&Arc<Bytes>> {
        if let Contents::Plain(bytes) = &self.contents { Some(bytes) } else { None }
    }
}

impl Operator for Constant {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        planner.constant(node.value, self.contents.elements()?).map(drop)
    }
}

pub fn constant(
    graph: &mut Graph,
    constant: Constant,
    element: ElementType,
    shape: &[usize],
) -> Result<Value> {
    graph.add(constant, &[], element, Side::of_sizes(shape))
}

pub fn floats(graph: &mut Graph, shape: &[usize], values: &[f32]) -> Result<Value> {
    let bytes = Bytes::copy_of(bytemuck::cast_slice(values))?;
    constant(graph, Constant::known_by_contents(bytes), ElementType::F32, shape)
}

pub fn scalar(graph: &mut Graph, value: f32) -> Result<Value> {
    floats(graph, &[], &[value])
}

/// A scalar of any type, from an integer that may be free.
pub fn number(graph: &mut Graph, element: ElementType, value: Side) -> Result<Value> {
    let integer = list(graph, ElementType::I64, &[], vec![value])?;
    cast(graph, integer, element)
}

pub fn filled(graph: &mut Graph, element: ElementType, shape: &[Side], value: i64) -> Result<Value> {
    let scalar = number(graph, element, Side::Fixed(value))?;
    expand(graph, scalar, shape)
}

/// The float that all its elements are, if it is plainly a constant of one.
pub fn as_scalar(graph: &Graph, mut value: Value) -> Option<f32> {
    const MAX_VIEWS: usize = 4;
    for _ in 0..MAX_VIEWS {
        if let Some(View::Reshape | View::Expand) = graph.operator(value) {
            value = graph.node(value).inputs[0];
        }
    }
    let words = listed(graph, value).filter(|_| graph.element(value) == ElementType::F32)?.words;
    let bits = words.first().filter(|&first| words.iter().all(|word| word == first))?.fixed()?;
    Some(f32::from_bits(bits as u32))
}
