//! A first look at a file, before any weight is read or any function expanded: are its operators known, and is it
//! within the limits?

use super::operators::{self, Definition};
use super::proto::{self, text};
use crate::graph::{Result, ensure, refusal};
use prost::Message;
use prost::bytes::Bytes;
use std::collections::{BTreeSet, HashMap};

const MAX_NODES: u64 = 1_000_000;
/// For subgraphs and calls of functions together.
const MAX_DEPTH: usize = 16;
/// Expanding a function copies its attributes, so this many of their bytes count as a node.
const BYTES_OF_A_NODE: u64 = 256;

/// A file's own functions, by their domain, name and overload.
pub struct Functions<'a>(HashMap<[&'a str; 3], &'a proto::Function>);

impl<'a> Functions<'a> {
    pub fn new(functions: &'a [proto::Function]) -> Self {
        Self(
            functions
                .iter()
                .map(|function| ([&*function.domain, &function.name, &function.overload], function))
                .collect(),
        )
    }

    /// An operator that is known goes before a function of its name.
    pub fn called_by(&self, node: &proto::Node) -> Option<&'a proto::Function> {
        self.0
            .get(&[&*node.domain, &node.operator, &node.overload])
            .copied()
            .filter(|_| definition_of(node).is_none())
    }
}

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn full_name(node: &proto::Node) -> String {
    if is_standard(&node.domain) {
        node.operator.clone()
    } else {
        format!("{}.{}", node.domain, node.operator)
    }
}

pub fn definition_of(node: &proto::Node) -> Option<&'static Definition> {
    operators::find(&full_name(node))
}

/// How messages name it.
pub fn label_of(node: &proto::Node) -> String {
    let name = [&node.name].into_iter().chain(&node.outputs).find(|name| !name.is_empty());
    format!("{} \"{}\"", node.operator, text(name.map_or(&[], |name| name)))
}

pub fn decode<M: Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone())
        .map_err(|_| refusal!(Invalid, "this is not a whole ONNX model: a part of it is broken"))
}

/// Its lists are counted first, because an empty entry takes far more memory than it takes in the file.
pub fn decode_graph(bytes: &Bytes) -> Result<proto::Graph> {
    let counts: proto::Counts = decode(bytes)?;
    for list in [counts.nodes, counts.initialisers, counts.inputs, counts.outputs] {
        require_few(list.len() as u64)?;
    }
    ensure!(counts.sparse_initialisers.is_empty(), Unsupported, "sparse initialisers are not supported");
    decode(bytes)
}

fn require_few(nodes: u64) -> Result<u64> {
    ensure!(nodes <= MAX_NODES, Unsupported, "the model has more than a million nodes or tensors");
    Ok(nodes)
}

/// What something comes to with its functions expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    nodes: u64,
    depth: usize,
}

impl Size {
    fn include(&mut self, other: Self) -> Result<()> {
        self.nodes = require_few(self.nodes + other.nodes)?;
        self.depth = self.depth.max(other.depth);
        Ok(())
    }

    fn nested(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

struct Census<'a> {
    functions: &'a Functions<'a>,
    /// By the function's address. `None` while it is being counted.
    sizes: HashMap<*const proto::Function, Option<Size>>,
    unknown: BTreeSet<String>,
    first_unknown: Option<String>,
}

pub fn check(graph: &proto::Graph, functions: &Functions) -> Result<()> {
    let mut census =
        Census { functions, sizes: HashMap::new(), unknown: BTreeSet::new(), first_unknown: None };
    census.of_graph(graph, 0)?;
    let Some(first) = census.first_unknown else { return Ok(()) };
    let names = Vec::from_iter(census.unknown).join(", ");
    Err(refusal!(Unsupported, "these operators are not supported: {names}; the first is the node {first}"))
}

fn require_shallow(depth: usize) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, Unsupported, "subgraphs and functions are nested more than {MAX_DEPTH} deep");
    Ok(())
}

impl Census<'_> {
    fn of_graph(&mut self, graph: &proto::Graph, depth: usize) -> Result<Size> {
        require_shallow(depth)?;
        let mut size = Size::default();
        for node in &graph.nodes {
            size.include(self.of_node(node, depth)?)?;
        }
        Ok(size)
    }

    fn of_node(&mut self, node: &proto::Node, depth: usize) -> Result<Size> {
        let mut size = Size { nodes: 1, depth: 0 };
        let called = self.functions.called_by(node);
        if let Some(function) = called {
            size.include(self.of_function(function, depth + 1)?.nested())?;
        } else if definition_of(node).is_none() {
            self.unknown.insert(full_name(node));
            self.first_unknown.get_or_insert_with(|| label_of(node));
        }
        for attribute in &node.attributes {
            if let Some(graph) = decode::<proto::Attribute>(attribute)?.graph {
                ensure!(
                    called.is_none(),
                    Unsupported,
                    "{}: a function cannot be given a graph",
                    label_of(node)
                );
                size.include(self.of_graph(&decode_graph(&graph)?, depth + 1)?.nested())?;
            }
        }
        require_shallow(depth + size.depth)?;
        Ok(size)
    }

    fn of_function(&mut self, function: &proto::Function, depth: usize) -> Result<Size> {
        if let Some(&known) = self.sizes.get(&std::ptr::from_ref(function)) {
            return known.ok_or_else(|| refusal!(Invalid, "the function \"{}\" calls itself", function.name));
        }
        require_shallow(depth)?;
        self.sizes.insert(function, None);
        let mut size = Size { nodes: (function.inputs.len() + function.outputs.len()) as u64, depth: 0 };
        for node in &function.nodes {
            size.nodes += node.len() as u64 / BYTES_OF_A_NODE;
            size.include(self.of_node(&decode(node)?, depth)?)?;
        }
        self.sizes.insert(function, Some(size));
        Ok(size)
    }
}
