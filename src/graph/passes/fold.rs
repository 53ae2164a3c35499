//! Computes once what depends only on constants and steady inputs, by running that part of the graph.
//!
//! It is done on demand, so that a kernel that the store has prepared already is not folded again.

use crate::graph::elements::integer_at;
use crate::graph::lowering::{Lowering, lower};
use crate::graph::operators::{Constant, Operator};
use crate::graph::program::Buffer;
use crate::graph::store::{Store, key_of};
use crate::graph::tensor::{Tensor, row_major_strides};
use crate::graph::{ElementType, Graph, Input, ModelErrorKind, Node, Output, Result, Settled, Value, ensure};
use crate::runtime::{Context, Floats};
use crate::simd::Dst;
use std::sync::Arc;

/// For each value that is steady, a hash of how it is made. That is the same in each graph of a model.
pub struct Keys(Vec<Option<u64>>);

impl Keys {
    pub fn new(graph: &Graph) -> Self {
        let mut keys = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            let key = (node.settled != Settled::InEachRun).then(|| {
                let inputs: Vec<Option<u64>> = node.inputs.iter().map(|&input| keys[input]).collect();
                key_of(&(&node.operator, inputs, &node.shape, node.element))
            });
            keys.push(key);
        }
        Self(keys)
    }

    pub fn of(&self, value: Value) -> Option<u64> {
        self.0[value]
    }
}

impl Graph {
    /// The words of a value that is not live, dense and row-major.
    pub(super) fn evaluate(&self, value: Value, context: &Context, inputs: &[Input]) -> Result<Floats> {
        let (order, places) = self.ancestors([value].into_iter());
        let copy = |value: Value| {
            let node = &self.nodes[value];
            let settled =
                if let Operator::Constant(_) = node.operator { Settled::Always } else { Settled::InEachRun };
            Node { inputs: node.inputs.iter().map(|input| places[input]).collect(), settled, ..node.clone() }
        };
        let mut part = Graph {
            nodes: order.into_iter().map(copy).collect(),
            input_count: inputs.len(),
            ..Graph::default()
        };
        part.output(places[&value], None);
        let mut program = lower(&part, context, &Store::default(), inputs)?;
        // The result stays in words, whatever its type.
        let mut words = Floats::zeroed(self.volume(value) * self.element(value).words())?;
        let port = &mut program.outputs[0];
        (port.element, port.len) = (ElementType::F32, words.len());
        let mut arena = Floats::zeroed(program.arena_len())?;
        let outcome = program.run_in(
            context,
            Dst::new(&mut arena),
            inputs,
            &mut [Output::from(&mut words[..])],
            &mut [],
        );
        outcome.map(|()| words).map_err(|mut error| {
            // No caller's input is at fault.
            error.kind =
                if error.kind == ModelErrorKind::Argument { ModelErrorKind::Invalid } else { error.kind };
            error
        })
    }

    pub fn is_known(&self, value: Value) -> bool {
        self.nodes[value].settled == Settled::Always
    }

    /// For a shape or a setting, so it is short.
    fn known(&mut self, value: Value) -> Result<Arc<Floats>> {
        const MAX_LEN: usize = 1 << 20;
        ensure!(self.is_known(value), Unsupported, "a shape or a setting depends on the values of an input");
        ensure!(
            self.volume(value) <= MAX_LEN,
            Invalid,
            "a shape or a setting has {} numbers",
            self.volume(value)
        );
        if let Operator::Constant(constant) = self.operator(value) {
            return Ok(constant.words.clone());
        }
        let constant = Constant::known_by_content(self.evaluate(value, &Context::default(), &[])?);
        (self.nodes[value].operator, self.nodes[value].inputs) =
            (Operator::Constant(constant.clone()), Vec::new());
        Ok(constant.words)
    }

    pub fn known_integers(&mut self, value: Value) -> Result<Vec<i64>> {
        ensure!(
            self.element(value).is_integer(),
            Invalid,
            "a shape or a setting is {} and not an integer",
            self.element(value)
        );
        let words = self.known(value)?;
        Ok((0..self.volume(value)).map(|index| integer_at(words.src(), index)).collect())
    }

    pub fn known_floats(&mut self, value: Value) -> Result<Vec<f32>> {
        let value = self.cast(value, ElementType::F32)?;
        Ok(self.known(value)?.to_vec())
    }
}

impl Lowering<'_> {
    pub(in crate::graph) fn folded(&mut self, value: Value) -> Result<Arc<Floats>> {
        if let Operator::Constant(constant) = self.graph.operator(self.graph.before_reshape(value)) {
            return Ok(constant.words.clone());
        }
        let key = self.keys.of(value).expect("only steady values are folded");
        self.store
            .get_or_make(key, || self.graph.evaluate(value, self.context, self.steady_inputs).map(Arc::new))
    }

    pub(in crate::graph) fn folded_tensor(&mut self, value: Value) -> Result<Tensor> {
        let (words, shape) = (self.folded(value)?, self.graph.shape(value));
        self.program.shared.push(words.clone());
        Ok(self.in_buffer(
            Buffer::Constant(words),
            shape,
            row_major_strides(shape),
            self.graph.element(value),
        ))
    }

    /// Views stay views, so that nothing is copied for them.
    pub(in crate::graph) fn steady_tensor(&mut self, value: Value) -> Result<Tensor> {
        let (graph, mut views, mut root) = (self.graph, Vec::new(), value);
        while let (Operator::View(view), None) = (graph.operator(root), &self.tensors[root]) {
            views.push((root, view));
            root = graph.nodes[root].inputs[0];
        }
        let mut tensor = match (self.tensors[root].clone(), graph.operator(root)) {
            (Some(tensor), _) => tensor,
            (_, Operator::Input { number, strides }) => self.input(root, *number, strides),
            _ => self.folded_tensor(root)?,
        };
        self.tensors[root] = Some(tensor.clone());
        for (value, view) in views.into_iter().rev() {
            tensor = view.of(&tensor, graph.shape(value)).map_or_else(|| self.folded_tensor(value), Ok)?;
            tensor.element = graph.element(value);
            self.tensors[value] = Some(tensor.clone());
        }
        Ok(tensor)
    }
}
