//! Computes what does not depend on a run's data, by planning and running that part of the graph on its own.
//!
//! It is done on demand, so that a kernel that has been prepared already is not folded again.

use super::{Compiled, Key, Request, Store};
use crate::graph::operators::Constant;
use crate::graph::{
    Fingerprint, Graph, Input, ModelError, ModelErrorKind, Node, Origin, Output, Result, Value,
};
use crate::runtime::{Bytes, Context};
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Hash)]
struct Folded(Fingerprint);

impl Key for Folded {
    type Made = Bytes;
}

/// The elements of a value, dense and row-major.
pub fn fold(graph: &Graph, value: Value, request: &Request) -> Result<Arc<Bytes>> {
    request.store.get_or_make(&Folded(graph.fingerprint(value)), || {
        let program = part_for(graph, value, request).plan(request)?;
        let port = program.outputs[0];
        let mut bytes = Bytes::zeroed(port.len * port.element.size())?;
        let outputs = &mut [Output::from_bytes(port.element, &mut bytes)];
        program.run(request.context, request.steady_inputs, outputs).map_err(blame_the_model)?;
        Ok(bytes)
    })
}

/// The same for a steady value outside any plan, on the calling thread.
pub fn fold_alone(graph: &Graph, value: Value, store: &Store, steady_inputs: &[Input]) -> Result<Arc<Bytes>> {
    let context = &Context::default();
    fold(graph, value, &Request { context, store, sizes: &[], steady_inputs, names_steps: false })
}

/// A graph that computes the value in its run. It starts from what has been folded already.
fn part_for(graph: &Graph, value: Value, request: &Request) -> Compiled {
    let mut known = HashMap::new();
    let order = graph.ancestors(&[value], |value| {
        let is_computed = !graph.node(value).inputs.is_empty() && graph.node(value).results.len() == 1;
        let bytes = is_computed.then(|| request.store.get(&Folded(graph.fingerprint(value)))).flatten();
        bytes.map(|bytes| known.insert(value, bytes)).is_some()
    });
    Compiled::extract(graph, &order, &[value], |node| {
        let mut node = Node { origin: Origin::Data, ..node.clone() };
        if let Some(bytes) = known.remove(&node.value) {
            node.operator = Arc::new(Constant::known_as(node.fingerprint, bytes));
            node.inputs.clear();
        }
        node
    })
}

/// No caller's input is at fault.
fn blame_the_model(error: ModelError) -> ModelError {
    match error.kind {
        ModelErrorKind::Argument => ModelError { kind: ModelErrorKind::Invalid, ..error },
        _ => error,
    }
}
