//! Reads a [`File`]: resolves names, expands functions, checks attributes, and puts the nodes in order.

use super::census::{self, Functions, decode, decode_graph, definition_of, is_standard, label_of};
use super::file::{Attribute, Body, Declared, File, Node, Slot};
use super::operators;
use super::proto::{self, Name, text};
use super::storage::Storage;
use super::weights::Stored;
use crate::graph::{Result, ensure, refusal};
use prost::bytes::Bytes;
use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

/// A later set may change what an operator means.
const OPERATOR_SETS: RangeInclusive<i64> = 7..=29;

/// The names of one graph, or of one call of a function.
struct Scope<'a> {
    /// A function's input that the call leaves out has no slot.
    names: HashMap<Name, Option<Slot>>,
    outer: Option<&'a Scope<'a>>,
    /// The attributes of the call that it lies in.
    given: &'a [Attribute],
    version: i64,
}

impl Scope<'_> {
    fn find(&self, name: &[u8]) -> Result<Option<Slot>> {
        let found =
            std::iter::successors(Some(self), |scope| scope.outer).find_map(|scope| scope.names.get(name));
        found
            .copied()
            .or(name.is_empty().then_some(None))
            .ok_or_else(|| refusal!(Invalid, "nothing defines \"{}\"", text(name)))
    }

    fn find_output(&self, name: &[u8]) -> Result<Slot> {
        self.find(name)?.ok_or_else(|| refusal!(Invalid, "an output is missing"))
    }

    fn find_all(&self, names: &[Name]) -> Result<Vec<Option<Slot>>> {
        names.iter().map(|name| self.find(name)).collect()
    }
}

struct Reader<'a, 's> {
    file: File,
    storage: &'a mut Storage<'s>,
    functions: &'a Functions<'a>,
    /// For each sequence, the number of the node that splits a tensor into it.
    sequences: HashMap<Slot, usize>,
}

/// Of two imports the higher counts. Without any, all standard operators are unknown.
fn version_among(sets: &[proto::OperatorSet], default: i64) -> Result<i64> {
    let version =
        sets.iter().filter(|set| is_standard(&set.domain)).map(|set| set.version).max().unwrap_or(default);
    ensure!(
        OPERATOR_SETS.contains(&version),
        Unsupported,
        "the model has operator set {version}, and only {OPERATOR_SETS:?} are supported"
    );
    Ok(version)
}

pub fn read(mut storage: Storage) -> Result<File> {
    let skeleton = Bytes::from(storage.skeleton()?);
    let model = decode::<proto::Model>(&skeleton).ok().filter(|model| model.graph.is_some());
    let model = model.ok_or_else(|| storage.broken("this is not a whole ONNX model"))?;
    if model.operator_sets.is_empty() {
        return Err(storage.broken("the model names no operator set"));
    }
    let version = version_among(&model.operator_sets, *OPERATOR_SETS.end())?;
    let graph = decode_graph(&model.graph.unwrap_or_default())?;
    let functions = Functions::new(&model.functions);
    census::check(&graph, &functions)?;
    ensure!(!graph.outputs.is_empty(), Invalid, "the model has no output");
    let file = File {
        main: Body::default(),
        nodes: Vec::new(),
        tensors: Vec::new(),
        constants: Vec::new(),
        inputs: Vec::new(),
        names: HashMap::new(),
        metadata: model.metadata.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect(),
        skeleton,
    };
    let mut reader = Reader { file, storage: &mut storage, functions: &functions, sequences: HashMap::new() };
    let mut scope = Scope { names: HashMap::new(), outer: None, given: &[], version };
    let main = reader.graph(graph, &mut scope)?;
    let names = scope.names.iter().filter_map(|(name, &slot)| Some((text(name), slot?))).collect();
    Ok(File { main, names, ..reader.file })
}

impl Reader<'_, '_> {
    fn define(&mut self, name: &[u8], scope: &mut Scope) -> Result<Slot> {
        let slot = self.file.constants.len();
        self.file.constants.push(None);
        ensure!(
            scope.names.insert(name.into(), Some(slot)).is_none(),
            Invalid,
            "\"{}\" is defined twice",
            text(name)
        );
        Ok(slot)
    }

    /// Gives its place among the file's.
    fn tensor(&mut self, tensor: &proto::Tensor) -> Result<usize> {
        let number = self.file.tensors.len();
        self.file.tensors.push(Stored::read(tensor, number, self.storage)?);
        Ok(number)
    }

    fn graph(&mut self, graph: proto::Graph, scope: &mut Scope) -> Result<Body> {
        for tensor in graph.initialisers {
            let slot = self.define(&tensor.name, scope)?;
            let number = self
                .tensor(&tensor)
                .map_err(|error| error.within(format_args!("the tensor \"{}\"", text(&tensor.name))))?;
            self.file.constants[slot] = Some(number);
        }
        let mut body = Body::default();
        for input in graph.inputs {
            let is_initialiser = scope
                .names
                .get(&input.name)
                .is_some_and(|slot| slot.is_some_and(|slot| self.file.constants[slot].is_some()));
            if is_initialiser {
                continue;
            }
            body.inputs.push(self.define(&input.name, scope)?);
            if scope.outer.is_none() {
                let declared = Declared::new(input);
                self.file.inputs.push(
                    declared
                        .as_input()
                        .map_err(|error| error.within(format_args!("the input \"{}\"", declared.name)))?,
                );
            }
        }
        self.nodes(&graph.nodes, scope, &mut body.nodes)?;
        body.nodes = in_order(&self.file.nodes, &body.nodes)?;
        body.outputs =
            graph.outputs.iter().map(|output| scope.find_output(&output.name)).collect::<Result<_>>()?;
        body.declared = graph.outputs.into_iter().map(Declared::new).collect();
        Ok(body)
    }

    /// Appends their numbers to `list`. A node may read what a later one writes.
    fn nodes(&mut self, nodes: &[proto::Node], scope: &mut Scope, list: &mut Vec<usize>) -> Result<()> {
        for name in nodes.iter().flat_map(|node| &node.outputs).filter(|name| !name.is_empty()) {
            self.define(name, scope)?;
        }
        nodes
            .iter()
            .try_for_each(|node| self.node(node, scope, list).map_err(|error| error.within(label_of(node))))
    }

    fn node(&mut self, node: &proto::Node, scope: &Scope, list: &mut Vec<usize>) -> Result<()> {
        let first_inner_slot = self.file.constants.len();
        let mut inputs = scope.find_all(&node.inputs)?;
        let outputs = scope.find_all(&node.outputs)?;
        let mut attributes = self.attributes(&node.attributes, scope)?;
        if let Some(function) = self.functions.called_by(node) {
            return self.expand(function, &inputs, &outputs, attributes, scope.version, list);
        }
        let definition =
            definition_of(node).ok_or_else(|| refusal!(Unsupported, "its operator is not supported"))?;
        ensure!(inputs.len() <= definition.most_inputs, Invalid, "it has {} inputs", inputs.len());
        for Attribute { name, .. } in &attributes {
            ensure!(
                definition.attributes.split_whitespace().any(|known| known == name),
                Unsupported,
                "the attribute \"{name}\" is not supported"
            );
        }
        if let ("Constant", [Attribute { tensor: Some(number), .. }], [Some(slot)]) =
            (definition.name, &attributes[..], &outputs[..])
        {
            self.file.constants[*slot] = Some(*number);
            return Ok(());
        }
        // The graph has no sequences. A node that takes a part of one gets the operands of the node that split it.
        match (definition.name, &inputs[..], &outputs[..]) {
            ("SplitToSequence", _, &[Some(sequence)]) => {
                _ = self.sequences.insert(sequence, self.file.nodes.len())
            }
            ("SequenceAt", &[Some(sequence), position], _) if self.sequences.contains_key(&sequence) => {
                let split = &self.file.nodes[self.sequences[&sequence]];
                inputs = [&[position], &split.inputs[..]].concat();
                attributes = split.attributes.clone();
            }
            ("SequenceAt", ..) => {
                return Err(refusal!(Unsupported, "its sequence is not from SplitToSequence"));
            }
            _ => {}
        }
        let bodies = attributes.iter().filter_map(|attribute| attribute.body.as_deref());
        let reads = bodies.flat_map(|body| {
            body.nodes
                .iter()
                .flat_map(|&inner| self.file.nodes[inner].reads())
                .chain(body.outputs.iter().copied())
        });
        let captured =
            reads.filter(|&slot| slot < first_inner_slot).collect::<BTreeSet<_>>().into_iter().collect();
        self.push(
            Node {
                label: label_of(node),
                definition,
                version: scope.version,
                inputs,
                outputs,
                attributes,
                captured,
            },
            list,
        );
        Ok(())
    }

    fn push(&mut self, node: Node, list: &mut Vec<usize>) {
        list.push(self.file.nodes.len());
        self.file.nodes.push(node);
    }

    fn attributes(&mut self, encoded: &[Bytes], scope: &Scope) -> Result<Vec<Attribute>> {
        const MAX_ATTRIBUTES: usize = 256;
        ensure!(encoded.len() <= MAX_ATTRIBUTES, Unsupported, "it has {} attributes", encoded.len());
        let mut attributes = Vec::<Attribute>::new();
        for bytes in encoded {
            let mut plain: proto::Attribute = decode(bytes)?;
            let name = std::mem::take(&mut plain.name);
            ensure!(
                attributes.iter().all(|other| other.name != name),
                Invalid,
                "it has the attribute \"{name}\" twice"
            );
            if !plain.reference.is_empty() {
                let given = scope.given.iter().find(|given| given.name == plain.reference);
                attributes.extend(given.map(|given| Attribute { name, ..given.clone() }));
                continue;
            }
            let tensor = plain.tensor.take().map(|tensor| self.tensor(&tensor)).transpose()?;
            let inner = &mut Scope { names: HashMap::new(), outer: Some(scope), ..*scope };
            let body = plain
                .graph
                .take()
                .map(|graph| self.graph(decode_graph(&graph)?, inner).map(Arc::new))
                .transpose()?;
            attributes.push(Attribute { name, plain: Arc::new(plain), tensor, body });
        }
        Ok(attributes)
    }

    fn expand(
        &mut self,
        function: &proto::Function,
        inputs: &[Option<Slot>],
        outputs: &[Option<Slot>],
        mut given: Vec<Attribute>,
        version: i64,
        list: &mut Vec<usize>,
    ) -> Result<()> {
        ensure!(
            inputs.len() <= function.inputs.len() && outputs.len() <= function.outputs.len(),
            Invalid,
            "it does not suit its function"
        );
        let version = version_among(&function.operator_sets, version)?;
        let empty = Scope { names: HashMap::new(), outer: None, given: &[], version };
        for default in &function.defaults {
            ensure!(
                decode::<proto::Attribute>(default)?.graph.is_none(),
                Unsupported,
                "a function cannot be given a graph"
            );
        }
        given.extend(self.attributes(&function.defaults, &empty)?);
        let names = function
            .inputs
            .iter()
            .cloned()
            .zip(inputs.iter().copied().chain(std::iter::repeat(None)))
            .collect();
        let mut scope = Scope { names, given: &given, ..empty };
        self.nodes(&function.nodes.iter().map(decode).collect::<Result<Vec<_>>>()?, &mut scope, list)?;
        for (name, &output) in function.outputs.iter().zip(outputs) {
            let copy = Node {
                label: format!("{} \"{}\"", function.name, text(name)),
                definition: operators::find("Identity").expect("it is defined"),
                version,
                inputs: vec![Some(scope.find_output(name)?)],
                outputs: vec![output],
                attributes: Vec::new(),
                captured: Vec::new(),
            };
            self.push(copy, list);
        }
        Ok(())
    }
}

/// Files should have their nodes in order, but some tools leave them otherwise.
fn in_order(nodes: &[Node], list: &[usize]) -> Result<Vec<usize>> {
    let written = |number: usize| nodes[number].outputs.iter().flatten().copied();
    let mut readers: HashMap<Slot, Vec<usize>> =
        list.iter().flat_map(|&number| written(number)).map(|slot| (slot, Vec::new())).collect();
    // For each place in the list, the inputs that are still to be computed.
    let mut missing = vec![0; list.len()];
    for (place, &number) in list.iter().enumerate() {
        for slot in nodes[number].reads() {
            if let Some(readers) = readers.get_mut(&slot) {
                readers.push(place);
                missing[place] += 1;
            }
        }
    }
    let mut ready: BTreeSet<usize> = (0..list.len()).filter(|&place| missing[place] == 0).collect();
    let mut sorted = Vec::new();
    while let Some(place) = ready.pop_first() {
        for &reader in written(list[place]).flat_map(|slot| &readers[&slot]) {
            missing[reader] -= 1;
            ready.extend((missing[reader] == 0).then_some(reader));
        }
        sorted.push(list[place]);
    }
    let stuck = missing.iter().position(|&count| count > 0);
    stuck
        .map_or(Ok(sorted), |place| Err(refusal!(Invalid, "{} depends on a cycle", nodes[list[place]].label)))
}
