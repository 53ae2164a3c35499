//! A whole model as one call. It knows neither front end.
//!
//! A model passes through three stages, and each is paid for once:
//!
//! 1. A front end says it to a [`Graph`] with the functions of [`operators`], and `rewrite/` fuses that. Free sides
//!    stay [expressions](side).
//! 2. For each new size `plan/` turns the graph into a [`Program`]: layouts, methods, weights and addresses.
//! 3. `run/` runs programs, and owns their memory.
#![forbid(unsafe_code)]

mod error;
pub mod operators;
mod plan;
mod repack;
mod rewrite;
pub mod run;
pub mod side;

pub use crate::kernels::element::ElementType;
pub use crate::layers::nest::MAX_RANK;
pub use error::{ModelError, ModelErrorKind};
pub(crate) use error::{ensure, refusal};
pub use plan::{Compiled, Request, Store};
pub use repack::Repacking;
pub use run::{Array, Input, Output, Program};
pub use side::{Shape, Side, Sides};

use crate::runtime::Context;
use operators::Operator;
use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// No value is larger, even if it is only a view. The fuzzer's are small, so that each run is quick.
const MAX_ELEMENTS: u64 = if cfg!(fuzzing) {
    1 << 14
} else if usize::BITS < 64 {
    1 << 27
} else {
    1 << 37
};

pub type Result<T> = std::result::Result<T, ModelError>;

/// The number of a node's result.
pub type Value = usize;

/// How convolutions and matrix products may round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// In `f32`, with transforms where they are faster.
    #[default]
    Full,
    /// In `f32`, adding up just the products of each window.
    PlainSums,
    /// With 16-bit products where they are faster. That errs about as much as a GPU's TF32.
    Reduced,
}

/// What a value follows from. The first two are *steady*: such a value is computed once.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord, Hash)]
pub enum Origin {
    Constants,
    /// Inputs that never change, such as frozen weights.
    SteadyInputs,
    FreeSides,
    /// What a run is given, or chance.
    Data,
}

impl Origin {
    pub fn is_steady(self) -> bool {
        self <= Self::SteadyInputs
    }
}

/// A hash of how a value is made. That of a steady value is the same in each graph of a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(recipe: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        recipe.hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// What is known of a value before it is computed.
#[derive(Clone, Debug, Hash)]
pub struct Type {
    pub element: ElementType,
    pub shape: Shape,
}

/// One use of an operator.
#[derive(Clone)]
pub struct Node {
    operator: Arc<dyn Operator>,
    pub inputs: Vec<Value>,
    pub results: Vec<Type>,
    /// Its first result. Any others have the following numbers.
    pub value: Value,
    origin: Origin,
    fingerprint: Fingerprint,
}

/// Nodes are only ever added, each after its inputs. Adding one that is there already gives that one.
#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    /// For each value, the number of its node.
    makers: Vec<usize>,
    by_fingerprint: HashMap<Fingerprint, Value>,
    input_count: usize,
    pub sides: Sides,
    pub precision: Precision,
}

/// The elements of a tensor, unless there are too many.
pub fn checked_volume(shape: &[usize]) -> Result<usize> {
    ensure!(
        shape.len() <= MAX_RANK,
        Unsupported,
        "a tensor has {} axes, and the limit is {MAX_RANK}",
        shape.len()
    );
    let bound = shape.iter().fold(1u64, |bound, &side| bound.saturating_mul(side.max(1) as u64));
    ensure!(bound <= MAX_ELEMENTS, OutOfMemory, "a tensor of shape {shape:?} is too large");
    Ok(shape.iter().product())
}

/// A side that has been evaluated.
pub fn checked_side(side: i64) -> Result<usize> {
    ensure!(side >= 0, Invalid, "a size is {side}");
    Ok(usize::try_from(side).unwrap_or(usize::MAX))
}

impl Graph {
    pub fn new(precision: Precision) -> Self {
        Self { precision, ..Self::default() }
    }

    /// The node that computes it.
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[self.makers[value]]
    }

    /// Its node's operator, if that is of this kind.
    pub fn operator<Kind: Operator>(&self, value: Value) -> Option<&Kind> {
        (&*self.node(value).operator as &dyn Any).downcast_ref()
    }

    fn type_of(&self, value: Value) -> &Type {
        let node = self.node(value);
        &node.results[value - node.value]
    }

    pub fn element(&self, value: Value) -> ElementType {
        self.type_of(value).element
    }

    /// Sides that have been found equal are the same here.
    pub fn shape(&self, value: Value) -> Shape {
        self.type_of(value).shape.iter().map(|&side| self.sides.resolve(side)).collect()
    }

    pub fn rank(&self, value: Value) -> usize {
        self.type_of(value).shape.len()
    }

    pub fn volume(&mut self, value: Value) -> Side {
        self.sides.product(&self.shape(value))
    }

    /// Unless a side is free.
    pub fn fixed_shape(&self, value: Value) -> Option<Vec<usize>> {
        self.shape(value).into_iter().map(Side::as_size).collect()
    }

    /// Its shape, for a message.
    pub fn show(&self, value: Value) -> String {
        self.sides.show(&self.shape(value))
    }

    pub fn origin(&self, value: Value) -> Origin {
        self.node(value).origin
    }

    fn fingerprint(&self, value: Value) -> Fingerprint {
        let node = self.node(value);
        Fingerprint(node.fingerprint.0.wrapping_add((value - node.value) as u64))
    }

    /// Adds a node with one result. Arithmetic on short lists, such as shapes, is done at once.
    pub(crate) fn add(
        &mut self,
        operator: impl Operator,
        inputs: &[Value],
        element: ElementType,
        shape: Shape,
    ) -> Result<Value> {
        let result = Type { element, shape };
        match operators::fold_lists(self, &operator, inputs, &result)? {
            Some(list) => Ok(list),
            None => self.add_node(Arc::new(operator), inputs.to_vec(), vec![result]),
        }
    }

    /// Gives its first result.
    pub(crate) fn add_node(
        &mut self,
        operator: Arc<dyn Operator>,
        inputs: Vec<Value>,
        mut results: Vec<Type>,
    ) -> Result<Value> {
        let mut origin = inputs.iter().map(|&input| self.origin(input)).fold(operator.origin(), Origin::max);
        for Type { shape, .. } in &mut results {
            shape.iter_mut().for_each(|side| *side = self.sides.resolve(*side));
            let least = shape.iter().map(|side| checked_side(side.fixed().unwrap_or(0)));
            checked_volume(&least.collect::<Result<Vec<_>>>()?)?;
            origin = origin.max(Side::origin_of(&*shape));
        }
        let operands: Vec<Fingerprint> = inputs.iter().map(|&input| self.fingerprint(input)).collect();
        let fingerprint = Fingerprint::of((operator.fingerprint(), operands, &results));
        if let Some(&value) = self.by_fingerprint.get(&fingerprint) {
            return Ok(value);
        }
        let value = self.push(Node { operator, inputs, results, value: 0, origin, fingerprint });
        self.by_fingerprint.insert(fingerprint, value);
        Ok(value)
    }

    fn push(&mut self, node: Node) -> Value {
        let value = self.makers.len();
        self.makers.extend(node.results.iter().map(|_| self.nodes.len()));
        self.nodes.push(Node { value, ..node });
        value
    }

    /// Adds a node like that of `value`, with other inputs of the same types.
    fn with_inputs(&mut self, value: Value, inputs: Vec<Value>) -> Result<Value> {
        let node = self.node(value);
        if inputs == node.inputs {
            return Ok(node.value);
        }
        self.add_node(node.operator.clone(), inputs, node.results.clone())
    }

    /// The first results of the nodes that `roots` need, each after its inputs and otherwise as late as can be.
    /// A value that `is_given` needs nothing.
    fn ancestors(&self, roots: &[Value], mut is_given: impl FnMut(Value) -> bool) -> Vec<Value> {
        enum Visit {
            Enter(Value),
            Leave(Value),
        }
        let mut order = Vec::new();
        let mut seen = HashSet::new();
        let mut stack: Vec<Visit> = roots.iter().rev().map(|&root| Visit::Enter(root)).collect();
        while let Some(visit) = stack.pop() {
            match visit {
                Visit::Leave(value) => order.push(value),
                Visit::Enter(value) if seen.insert(self.node(value).value) => {
                    let node = self.node(value);
                    stack.push(Visit::Leave(node.value));
                    if !is_given(node.value) {
                        stack.extend(node.inputs.iter().rev().map(|&input| Visit::Enter(input)));
                    }
                }
                Visit::Enter(_) => {}
            }
        }
        order
    }

    /// A graph of `copy` of each node in `order`, without the sides' expressions, and what `roots` are in that.
    fn extract(
        &self,
        order: &[Value],
        roots: &[Value],
        mut copy: impl FnMut(&Node) -> Node,
    ) -> (Self, Vec<Value>) {
        let mut part = Self { input_count: self.input_count, ..Self::new(self.precision) };
        let mut places = HashMap::new();
        for &value in order {
            let mut node = copy(self.node(value));
            node.inputs.iter_mut().for_each(|input| *input = places[input]);
            for (result, own) in node.results.iter_mut().zip(value..) {
                result.shape = self.shape(own);
                places.insert(own, part.makers.len() + own - value);
            }
            part.push(node);
        }
        (part, roots.iter().map(|root| places[root]).collect())
    }

    /// Drops the nodes that `roots` do not need, and gives their new numbers.
    pub fn prune(&mut self, roots: &[Value]) -> Vec<Value> {
        let (part, roots) = self.extract(&self.ancestors(roots, |_| false), roots, Node::clone);
        self.by_fingerprint = part.nodes.iter().map(|node| (node.fingerprint, node.value)).collect();
        self.nodes = part.nodes;
        self.makers = part.makers;
        roots
    }

    pub(crate) fn require_floats(&self, values: &[Value]) -> Result<()> {
        let other =
            values.iter().map(|&value| self.element(value)).find(|&element| element != ElementType::F32);
        other.map_or(Ok(()), |element| Err(refusal!(Unsupported, "it takes float32, and not {element}")))
    }

    pub(crate) fn require_axis(&self, value: Value, axis: usize) -> Result<()> {
        ensure!(
            axis < self.rank(value),
            Invalid,
            "a tensor of shape {} has no axis {axis}",
            self.show(value)
        );
        Ok(())
    }

    /// Rewrites and plans a graph without free sides. `inputs` gives those that are steady.
    pub fn compile(
        self,
        outputs: &[(Value, Vec<usize>)],
        context: &Context,
        store: &Store,
        inputs: &[Input],
    ) -> Result<Program> {
        let (values, strides): (Vec<_>, _) = outputs.iter().cloned().unzip();
        let compiled = Compiled::new(self, &values, inputs)?.with_output_strides(strides);
        let program = compiled.plan(&Request {
            context,
            store,
            sizes: &[],
            steady_inputs: inputs,
            names_steps: true,
        })?;
        store.keep_weights_of(&compiled);
        Ok(program)
    }
}
