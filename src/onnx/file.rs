//! Decodes a file, and checks all that does not depend on shapes: names, order, operators and attributes.

use super::operators::{self, Definition};
use super::proto::{Name, text};
use super::weights::{Stored, element_type};
use super::{TensorInfo, proto};
use crate::graph::{MAX_RANK, ModelError, Result, ensure, refusal};
use prost::Message;
use prost::bytes::Bytes;
use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::Path;

pub const MAX_FILE_BYTES: u64 = 1 << 31;
const MAX_NODES: usize = 1_000_000;
/// A later set may change what an operator means.
const OPERATOR_SETS: RangeInclusive<i64> = 9..=29;
/// Enough of a file's start for [`looks_like`].
pub const TELLING_BYTES: u64 = 64;

/// The number of a named tensor.
pub type Slot = usize;

pub struct Node {
    /// How messages name it.
    pub label: String,
    pub definition: &'static Definition,
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    pub attributes: Vec<proto::Attribute>,
    /// The attribute that is a tensor.
    pub tensor: Option<Stored>,
}

pub struct File {
    pub version: i64,
    pub slots: usize,
    pub initialisers: Vec<(Slot, Stored)>,
    pub inputs: Vec<(Slot, TensorInfo)>,
    /// Each comes after those whose outputs it reads.
    pub nodes: Vec<Node>,
    pub outputs: Vec<(Slot, proto::ValueInfo)>,
}

/// What else than a model a file with this start is.
pub fn looks_like(start: &[u8]) -> Option<&'static str> {
    const SAFETENSORS_HEADER: usize = 8;
    let text = start.trim_ascii_start();
    Some(match start {
        [] => "an empty file",
        _ if start.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer, so fetch the real file with `git lfs pull`"
        }
        [b'P', b'K', 3, 4, ..] => "a zip archive, such as a PyTorch checkpoint, so export that to ONNX",
        [0x80, 2..=5, ..] => "a Python pickle, such as a PyTorch checkpoint, so export that to ONNX",
        [0x1f, 0x8b, ..] => "a gzip archive, so unpack it",
        _ if text.starts_with(b"<") => "a web page",
        _ if text.starts_with(b"{") => "JSON",
        _ if start.get(SAFETENSORS_HEADER..).is_some_and(|rest| rest.starts_with(b"{\"")) => {
            "a safetensors file, which has weights but no graph"
        }
        _ => return None,
    })
}

impl ModelError {
    pub(super) fn within(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn decode(bytes: Bytes) -> Result<(i64, proto::Graph)> {
    let looks = looks_like(&bytes[..bytes.len().min(TELLING_BYTES as usize)])
        .unwrap_or("a cut-off download, or a file of another kind");
    let broken = || refusal!(Invalid, "this is not a whole ONNX model: it looks like {looks}");
    let model = proto::Model::decode(bytes).map_err(|_| broken())?;
    let graph = model.graph.ok_or_else(broken)?;
    ensure!(
        !model.operator_sets.is_empty(),
        Invalid,
        "the model names no operator set: it looks like {looks}"
    );
    // Without the standard set, all operators are unknown, and the message lists them.
    let version = model
        .operator_sets
        .iter()
        .filter(|set| is_standard(&set.domain))
        .map(|set| set.version)
        .max()
        .unwrap_or(*OPERATOR_SETS.end());
    ensure!(
        OPERATOR_SETS.contains(&version),
        Unsupported,
        "the model has operator set {version}, and only {OPERATOR_SETS:?} are supported"
    );
    let counts = proto::Counts::decode(graph.clone()).map_err(|_| broken())?;
    let most = [counts.nodes, counts.initialisers, counts.inputs, counts.outputs]
        .map(|list| list.len())
        .into_iter()
        .max();
    ensure!(most <= Some(MAX_NODES), Unsupported, "the model has more than a million nodes or tensors");
    ensure!(counts.sparse_initialisers.is_empty(), Unsupported, "sparse initialisers are not supported");
    Ok((version, proto::Graph::decode(graph).map_err(|_| broken())?))
}

fn definition_of(node: &proto::Node) -> Option<&'static Definition> {
    operators::find(&node.operator).filter(|_| is_standard(&node.domain))
}

fn label_of(node: &proto::Node) -> String {
    let name = [&node.name].into_iter().chain(&node.outputs).find(|name| !name.is_empty());
    format!("{} \"{}\"", node.operator, text(name.map_or(&[], |name| name)))
}

fn require_known_operators(nodes: &[proto::Node]) -> Result<()> {
    let mut unknown = nodes.iter().filter(|node| definition_of(node).is_none()).peekable();
    let Some(first) = unknown.peek().map(|node| label_of(node)) else { return Ok(()) };
    let full_name = |node: &proto::Node| {
        if is_standard(&node.domain) {
            node.operator.clone()
        } else {
            format!("{}.{}", node.domain, node.operator)
        }
    };
    let names: Vec<String> = unknown.map(full_name).collect::<BTreeSet<_>>().into_iter().collect();
    Err(refusal!(
        Unsupported,
        "these operators are not supported: {}; the first is the node {first}",
        names.join(", ")
    ))
}

/// The sides that are declared. A name or a negative number leaves one free.
pub fn declared_shape(info: &proto::ValueInfo) -> Option<Vec<Option<usize>>> {
    let sides = &info.kind.as_ref()?.tensor.as_ref()?.shape.as_ref()?.sides;
    Some(sides.iter().map(|side| usize::try_from(side.value?).ok()).collect())
}

fn describe_input(info: &proto::ValueInfo) -> Result<TensorInfo> {
    let tensor = info
        .kind
        .as_ref()
        .and_then(|kind| kind.tensor.as_ref())
        .ok_or_else(|| refusal!(Unsupported, "it is not a tensor"))?;
    let shape = declared_shape(info).ok_or_else(|| refusal!(Unsupported, "its rank is not declared"))?;
    ensure!(shape.len() <= MAX_RANK, Unsupported, "it has {} axes, and the limit is {MAX_RANK}", shape.len());
    Ok(TensorInfo { name: text(&info.name), element: element_type(tensor.data_type.into())?, shape })
}

#[derive(Default)]
struct Names(HashMap<Name, Slot>);

impl Names {
    fn define(&mut self, name: &[u8]) -> Result<Slot> {
        let slot = self.0.len();
        ensure!(self.0.insert(name.into(), slot).is_none(), Invalid, "\"{}\" is defined twice", text(name));
        Ok(slot)
    }

    fn find(&self, name: &[u8]) -> Result<Slot> {
        self.0.get(name).copied().ok_or_else(|| refusal!(Invalid, "nothing defines \"{}\"", text(name)))
    }
}

fn read_node(
    node: &proto::Node,
    outputs: Vec<Option<Slot>>,
    names: &Names,
    model: Option<&Path>,
) -> Result<Node> {
    let definition = definition_of(node).expect("unknown operators have been refused");
    let inputs = node
        .inputs
        .iter()
        .map(|name| (!name.is_empty()).then(|| names.find(name)).transpose())
        .collect::<Result<Vec<_>>>()?;
    ensure!(inputs.len() <= definition.most_inputs, Invalid, "it has {} inputs", inputs.len());
    let (mut attributes, mut tensor) = (Vec::<proto::Attribute>::new(), None);
    for bytes in &node.attributes {
        let mut attribute = proto::Attribute::decode(bytes.clone())
            .map_err(|_| refusal!(Invalid, "an attribute is broken"))?;
        let name = &attribute.name;
        ensure!(
            definition.attributes.split_whitespace().any(|known| known == name),
            Unsupported,
            "the attribute \"{name}\" is not supported"
        );
        ensure!(
            attributes.iter().all(|other| other.name != *name),
            Invalid,
            "it has the attribute \"{name}\" twice"
        );
        if let Some(stored) = attribute.tensor.take() {
            tensor = Some(Stored::read(&stored, model)?);
        }
        attributes.push(attribute);
    }
    Ok(Node { label: label_of(node), definition, inputs, outputs, attributes, tensor })
}

/// Files should have their nodes in order, but some tools leave them otherwise.
fn in_order(nodes: Vec<Node>, slots: usize) -> Result<Vec<Node>> {
    let (mut readers, mut is_computed) = (vec![Vec::new(); slots], vec![false; slots]);
    nodes.iter().flat_map(|node| node.outputs.iter().flatten()).for_each(|&slot| is_computed[slot] = true);
    let mut missing = vec![0; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for &slot in node.inputs.iter().flatten().filter(|&&slot| is_computed[slot]) {
            readers[slot].push(index);
            missing[index] += 1;
        }
    }
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&index| missing[index] == 0).collect();
    let (mut waiting, mut sorted): (Vec<_>, _) = (nodes.into_iter().map(Some).collect(), Vec::new());
    while let Some(node) = ready.pop_first().and_then(|index| waiting[index].take()) {
        for &reader in node.outputs.iter().flatten().flat_map(|&slot| &readers[slot]) {
            missing[reader] -= 1;
            ready.extend((missing[reader] == 0).then_some(reader));
        }
        sorted.push(node);
    }
    waiting
        .iter()
        .flatten()
        .next()
        .map_or(Ok(sorted), |node| Err(refusal!(Invalid, "{} depends on a cycle", node.label)))
}

impl File {
    pub fn read(bytes: Bytes, model: Option<&Path>) -> Result<Self> {
        let (version, graph) = decode(bytes)?;
        require_known_operators(&graph.nodes)?;
        ensure!(!graph.outputs.is_empty(), Invalid, "the model has no output");
        let (mut names, mut initialisers, mut inputs) = (Names::default(), Vec::new(), Vec::new());
        for tensor in graph.initialisers {
            let stored = Stored::read(&tensor, model)
                .map_err(|error| error.within(format_args!("the tensor \"{}\"", text(&tensor.name))))?;
            initialisers.push((names.define(&tensor.name)?, stored));
        }
        for input in &graph.inputs {
            if !names.find(&input.name).is_ok_and(|slot| slot < initialisers.len()) {
                let info = describe_input(input)
                    .map_err(|error| error.within(format_args!("the input \"{}\"", text(&input.name))))?;
                inputs.push((names.define(&input.name)?, info));
            }
        }
        let mut define = |node: &proto::Node| {
            node.outputs
                .iter()
                .map(|name| (!name.is_empty()).then(|| names.define(name)).transpose())
                .collect()
        };
        let results = graph.nodes.iter().map(&mut define).collect::<Result<Vec<_>>>()?;
        let read = |(node, outputs)| {
            read_node(node, outputs, &names, model).map_err(|error| error.within(label_of(node)))
        };
        let nodes =
            in_order(graph.nodes.iter().zip(results).map(read).collect::<Result<_>>()?, names.0.len())?;
        let outputs = graph
            .outputs
            .into_iter()
            .map(|info| Ok((names.find(&info.name)?, info)))
            .collect::<Result<_>>()?;
        Ok(Self { version, slots: names.0.len(), initialisers, inputs, nodes, outputs })
    }
}
