//! Moves the scales, shifts, residuals and functions that follow a convolution or a matrix product into its epilogue.
//! A layer of bytes also takes the conversion of its sums to floats, and that of those to bytes.
//!
//! An epilogue does what the separate operators do, in their order. Only learned weights allow more: there nobody
//! counts on an exact sum, so a moderate factor may move into the kernel and across the bias.

use super::Uses;
use super::matching::as_operation;
use crate::Function;
use crate::graph::operators::{
    self as ops, ByteLayer, Convolution, Elementwise, Filter, Fused, Product, View, is_moderate,
};
use crate::graph::plan::fold::fold_alone;
use crate::graph::plan::tensor::inverse;
use crate::graph::{ElementType, Graph, Result, Side, Store, Value};
use crate::layers::convolution::is_hand_made_weight;
use crate::layers::elementwise::Formula;
use crate::layers::elementwise::Operation::{self, Add, Div, Mul, Sub};
use crate::simd::Src;

const MAX_VIEWS: usize = 4;
/// The place of the weights among a product's operands.
const WEIGHTS: usize = 1;

enum Kind {
    Matrix,
    Convolution(Filter),
    Bytes(ByteLayer),
}

/// A product that nothing sees but one operator, through some views. It is changed here, and then added anew.
struct Candidate {
    product: Value,
    kind: Kind,
    element: ElementType,
    fused: Fused,
    operands: Vec<Value>,
    /// From the operator back to the product.
    views: Vec<Value>,
    /// That of the product's channels, as the operator sees it.
    axis: usize,
}

pub fn fuse(graph: &mut Graph, value: Value, uses: &Uses) -> Result<Option<Value>> {
    let Some((operation, operands)) = as_operation(graph, value) else {
        return fuse_conversion(graph, value, uses);
    };
    let orders = match *operands {
        [a, b] if matches!(operation, Add | Mul) => vec![[a, b], [b, a]],
        [first, .., last] | [first @ last] => vec![[first, last]],
        [] => Vec::new(),
    };
    for [operand, other] in orders {
        if let Some(mut candidate) = Candidate::behind(graph, operand, value, uses)
            && candidate.element == ElementType::F32
            && candidate.fused.function == Function::Identity
            && candidate.absorb(graph, operation, other, value, uses)?
        {
            return candidate.add(graph).map(Some);
        }
    }
    Ok(None)
}

fn fuse_conversion(graph: &mut Graph, value: Value, uses: &Uses) -> Result<Option<Value>> {
    let formula = graph.operator::<Elementwise>(value).and_then(Elementwise::only_formula);
    let operands = graph.node(value).inputs.clone();
    let quantisation = match formula {
        Some(Formula::Cast { from: ElementType::I32, to: ElementType::F32 }) => None,
        Some(Formula::Quantise(_)) if operands[1..].iter().all(|&term| graph.volume(term) == Side::ONE) => {
            Some([operands[1], operands[2]])
        }
        _ => return Ok(None),
    };
    let Some(mut candidate) = Candidate::behind(graph, operands[0], value, uses) else { return Ok(None) };
    let places = quantisation.map(|terms| terms.map(|term| candidate.push(term)));
    let Kind::Bytes(layer) = &mut candidate.kind else { return Ok(None) };
    layer.quantisation = places;
    candidate.element = graph.element(value);
    candidate.add(graph).map(Some)
}

impl Candidate {
    /// For an operand of `user`.
    fn behind(graph: &mut Graph, mut value: Value, user: Value, uses: &Uses) -> Option<Self> {
        let is_alike = graph.shape(value) == graph.shape(user)
            && graph.origin(value).is_steady() == graph.origin(user).is_steady();
        is_alike.then_some(())?;
        let mut views = Vec::new();
        while let Some(View::Reshape | View::Permute(_)) = graph.operator(value) {
            (uses.is_private(value) && views.len() < MAX_VIEWS).then_some(())?;
            views.push(value);
            value = graph.node(value).inputs[0];
        }
        let (kind, fused) = match (graph.operator(value), graph.operator::<ByteLayer>(value)) {
            (Some(Convolution { filter, fused }), _) => (Kind::Convolution(filter.clone()), *fused),
            (_, Some(layer)) => (Kind::Bytes(layer.clone()), layer.fused),
            _ => (Kind::Matrix, graph.operator::<Product>(value)?.fused),
        };
        uses.is_private(value).then_some(())?;
        let channels = if let Kind::Convolution(_) = kind { 1 } else { graph.rank(value) - 1 };
        let axis = views.iter().try_rfold(channels, |axis, &view| axis_in_view(graph, view, axis))?;
        let operands = graph.node(value).inputs.clone();
        Some(Self { product: value, kind, element: graph.element(value), fused, operands, views, axis })
    }

    /// Adds the changed product, and the views of it.
    fn add(self, graph: &mut Graph) -> Result<Value> {
        let Self { element, fused, ref operands, .. } = self;
        let shape = graph.shape(self.product);
        let product = match self.kind {
            Kind::Matrix => graph.add(Product { fused }, operands, element, shape),
            Kind::Convolution(filter) => graph.add(Convolution { filter, fused }, operands, element, shape),
            Kind::Bytes(layer) => graph.add(ByteLayer { fused, ..layer }, operands, element, shape),
        }?;
        self.views.into_iter().try_rfold(product, |value, view| {
            let operator: &View = graph.operator(view).expect("it is a view");
            graph.add(operator.clone(), &[value], element, graph.shape(view))
        })
    }

    fn filter(&self) -> Option<&Filter> {
        if let Kind::Convolution(filter) = &self.kind { Some(filter) } else { None }
    }

    /// Whether they are floats that are steady, and some of their first slice are not hand-made.
    fn has_learned_weights(&self, graph: &mut Graph, uses: &Uses) -> Result<bool> {
        if let Kind::Bytes(_) = self.kind {
            Ok(false)
        } else {
            are_learned(graph, self.operands[WEIGHTS], uses)
        }
    }

    /// Whether the epilogue now also does the operation of `user`.
    fn absorb(
        &mut self,
        graph: &mut Graph,
        operation: Operation,
        other: Value,
        user: Value,
        uses: &Uses,
    ) -> Result<bool> {
        let shape = graph.shape(user);
        let own = graph.shape(other);
        let is_for_channels = own
            .iter()
            .rev()
            .zip((0..shape.len()).rev())
            .all(|(&side, axis)| side == Side::ONE || axis == self.axis);
        match operation {
            Operation::Function(function) => self.fused.function = function,
            _ if self.fused.residual.is_some() => return Ok(false),
            Add | Sub | Mul | Div if is_for_channels => {
                let list = ops::flatten(graph, other)?;
                let list = ops::expand(graph, list, &[shape[self.axis]])?;
                return match operation {
                    Add => self.shift(graph, list, uses),
                    Sub => ops::negate(graph, list).and_then(|negated| self.shift(graph, negated, uses)),
                    _ => self.scale(graph, operation, list, uses),
                };
            }
            Add if own == shape => {
                let residual =
                    self.views.iter().try_fold(other, |residual, &view| undo_view(graph, view, residual))?;
                self.fused.residual = Some(self.push(residual));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Gives the new operand's place.
    fn push(&mut self, operand: Value) -> usize {
        self.operands.push(operand);
        self.operands.len() - 1
    }

    /// Combines a term of the epilogue with a list. Gives its place, which for a new term is that of the list.
    fn combine(
        &mut self,
        graph: &mut Graph,
        term: Option<usize>,
        operation: Operation,
        list: Value,
    ) -> Result<Option<usize>> {
        let Some(place) = term else { return Ok(Some(self.push(list))) };
        self.operands[place] = ops::apply(graph, operation, &[self.operands[place], list])?;
        Ok(term)
    }

    fn shift(&mut self, graph: &mut Graph, terms: Value, uses: &Uses) -> Result<bool> {
        if self.fused.bias.is_some() && !self.has_learned_weights(graph, uses)? {
            return Ok(false);
        }
        self.fused.bias = self.combine(graph, self.fused.bias, Add, terms)?;
        Ok(true)
    }

    fn scale(&mut self, graph: &mut Graph, operation: Operation, list: Value, uses: &Uses) -> Result<bool> {
        let weights = self.operands[WEIGHTS];
        let are_moderate = |graph: &Graph| {
            check_steady(graph, list, uses, |factors| {
                (0..factors.len()).all(|at| is_moderate(factors.get(at)))
            })
        };
        if self.has_learned_weights(graph, uses)? && are_moderate(graph)? {
            let one = ops::scalar(graph, 1.0)?;
            let factors = if operation == Mul { list } else { ops::apply(graph, Div, &[one, list])? };
            match self.filter().filter(|_| self.fused.scale.is_none()) {
                Some(filter) => self.operands[WEIGHTS] = scaled_kernel(graph, filter, weights, factors)?,
                None => self.fused.scale = self.combine(graph, self.fused.scale, Mul, factors)?,
            }
            if self.fused.bias.is_some() {
                self.combine(graph, self.fused.bias, Mul, factors)?;
            }
            return Ok(true);
        }
        let takes_offset = self.filter().is_some() && !graph.origin(weights).is_steady();
        let keeps_order =
            operation == Mul && self.fused.scale.is_none() && (self.fused.bias.is_none() || takes_offset);
        if keeps_order {
            self.fused.offset = self.fused.bias.take();
            self.fused.scale = Some(self.push(list));
        }
        Ok(keeps_order)
    }
}

/// Where an axis of a view's input lies in the view, if it stays whole.
fn axis_in_view(graph: &mut Graph, view: Value, axis: usize) -> Option<usize> {
    if let Some(View::Permute(order)) = graph.operator(view) {
        return Some(inverse(order)[axis]);
    }
    let old = graph.shape(graph.node(view).inputs[0]);
    let new = graph.shape(view);
    let inner = graph.sides.product(&old[axis + 1..]);
    (0..new.len()).find(|&own| new[own] == old[axis] && graph.sides.product(&new[own + 1..]) == inner)
}

/// Takes a value with the view's shape to that of the view's input.
fn undo_view(graph: &mut Graph, view: Value, value: Value) -> Result<Value> {
    match graph.operator(view) {
        Some(View::Permute(order)) => {
            let back = inverse(order);
            ops::permute(graph, value, &back)
        }
        _ => ops::reshape(graph, value, &graph.shape(graph.node(view).inputs[0])),
    }
}

/// Whether a value is steady, and its elements pass a test.
fn check_steady(graph: &Graph, value: Value, uses: &Uses, test: impl Fn(Src) -> bool) -> Result<bool> {
    if !graph.origin(value).is_steady() {
        return Ok(false);
    }
    if let Some(bytes) = graph.operator::<ops::Constant>(value).and_then(ops::Constant::plain_bytes) {
        return Ok(test(bytes.src()));
    }
    Ok(test(fold_alone(graph, value, &Store::default(), uses.steady_inputs)?.src()))
}

fn are_learned(graph: &mut Graph, weights: Value, uses: &Uses) -> Result<bool> {
    let has_learned = |weights: Src| !(0..weights.len()).all(|at| is_hand_made_weight(weights.get(at)));
    if let Some(packed) = ops::packed_matrix(graph, weights) {
        return Ok(packed.has_weight(|weight| !is_hand_made_weight(weight)));
    }
    if !graph.origin(weights).is_steady() || graph.shape(weights).contains(&Side::ZERO) {
        return Ok(false);
    }
    let is_stored = graph.operator::<ops::Constant>(weights).is_some();
    let sample = if is_stored { weights } else { ops::slice(graph, weights, 0, Side::ZERO, Side::ONE)? };
    check_steady(graph, sample, uses, has_learned)
}

/// Multiplies each filter by its channel's factor.
fn scaled_kernel(graph: &mut Graph, filter: &Filter, kernel: Value, factors: Value) -> Result<Value> {
    let shape = graph.shape(kernel);
    let groups = Side::from(filter.groups);
    let grouped = [&[groups, graph.sides.div(shape[0], groups)], &shape[1..]].concat();
    let output_axis = if filter.is_transposed() { 2 } else { 1 };
    let along: Vec<Side> = (0..grouped.len())
        .map(|axis| if axis == 0 || axis == output_axis { grouped[axis] } else { Side::ONE })
        .collect();
    let operands = [ops::reshape(graph, kernel, &grouped)?, ops::reshape(graph, factors, &along)?];
    let scaled = ops::apply(graph, Mul, &operands)?;
    ops::reshape(graph, scaled, &shape)
}
