//! `Einsum`, as sums, views, and matrix products from left to right.

use crate::graph::operators::{self as ops, apply};
use crate::graph::{ElementType, Graph, MAX_RANK, Result, Shape, Side, Value, ensure, refusal};
use crate::layers::elementwise::Operation::Mul;
use crate::layers::reduce::Reduction;
use crate::onnx::call::Call;

/// A letter, or for an axis of the ellipsis its distance from that one's end.
type Label = u8;

/// A tensor with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

/// The labels of an ellipsis, outermost first.
fn ellipsis(len: usize) -> impl Iterator<Item = Label> {
    (0..len as Label).rev()
}

/// `ellipsis_len` gives the length of the ellipsis from the number of letters.
fn parse(text: &str, ellipsis_len: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) =
        text.split_once("...").map_or((text, None), |(before, after)| (before, Some(after)));
    let letters = [before, after.unwrap_or_default()].concat();
    let is_plain = letters.len() <= MAX_RANK && letters.bytes().all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_plain, Invalid, "its equation has the term \"{text}\"");
    let rest = after.map(|after| ellipsis(ellipsis_len(letters.len())).chain(after.bytes()));
    Ok(before.bytes().chain(rest.into_iter().flatten()).collect())
}

pub fn einsum(call: &mut Call) -> Result<Value> {
    const MAX_OPERANDS: usize = 64;
    let equation = String::from_utf8_lossy(call.text("equation")?.unwrap_or_default()).replace(' ', "");
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let inputs = call.all_inputs()?;
    ensure!(inputs.len() <= MAX_OPERANDS, Unsupported, "it has more than {MAX_OPERANDS} inputs");
    ensure!(left.split(',').count() == inputs.len(), Invalid, "its equation does not suit its inputs");
    let graph = &mut *call.graph;
    let mut terms = Vec::new();
    for (text, value) in left.split(',').zip(inputs) {
        let labels = parse(text, |letters| graph.rank(value).saturating_sub(letters))?;
        ensure!(labels.len() == graph.rank(value), Invalid, "\"{text}\" does not suit {}", graph.show(value));
        terms.push(Term { value, labels });
    }
    let all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    let broadcast_axes = ellipsis(MAX_RANK).filter(|label| all.contains(label)).count();
    let single_letters =
        (b'A'..=b'z').filter(|letter| all.iter().filter(|&label| label == letter).count() == 1);
    let wanted = match right {
        Some(text) => parse(text, |_| broadcast_axes)?,
        None => ellipsis(broadcast_axes).chain(single_letters).collect(),
    };
    let mut total: Option<Term> = None;
    while !terms.is_empty() {
        let term = terms.remove(0).without_repeats(graph)?;
        let needed: Vec<Label> =
            terms.iter().flat_map(|later| &later.labels).chain(&wanted).copied().collect();
        total = Some(match total {
            Some(total) => total.times(graph, term, &needed)?,
            None => term.summed(graph, |label| needed.contains(&label))?,
        });
    }
    let total = total.expect("it has an input");
    ops::permute(graph, total.value, &total.axes(&wanted)?)
}

impl Term {
    fn axes(&self, labels: &[Label]) -> Result<Vec<usize>> {
        let axis = |label: &Label| self.labels.iter().position(|own| own == label);
        labels
            .iter()
            .map(axis)
            .collect::<Option<_>>()
            .ok_or_else(|| refusal!(Invalid, "its output has an unknown letter"))
    }

    fn sides(&self, graph: &Graph, labels: &[Label]) -> Result<Shape> {
        let shape = graph.shape(self.value);
        Ok(self.axes(labels)?.into_iter().map(|axis| shape[axis]).collect())
    }

    /// Takes the diagonal of each two axes with one label.
    fn without_repeats(mut self, graph: &mut Graph) -> Result<Self> {
        while let Some(second) =
            (0..self.labels.len()).find(|&axis| self.labels[..axis].contains(&self.labels[axis]))
        {
            let label = self.labels[second];
            let first = self.axes(&[label])?[0];
            let shape = graph.shape(self.value);
            ensure!(
                graph.sides.may_be_equal(shape[first], shape[second]),
                Invalid,
                "{} has no such diagonal",
                graph.show(self.value)
            );
            let others: Vec<usize> =
                (0..shape.len()).filter(|axis| ![first, second].contains(axis)).collect();
            let moved = ops::permute(graph, self.value, &[&others[..], &[first, second]].concat())?;
            let joined = ops::flatten_from(graph, moved, others.len())?;
            let step = graph.sides.pin(shape[first])? as usize + 1;
            self.value = ops::strided_slice(graph, joined, others.len(), Side::ZERO, shape[first], step)?;
            self.labels = others.iter().map(|&axis| self.labels[axis]).chain([label]).collect();
        }
        Ok(self)
    }

    fn summed(mut self, graph: &mut Graph, is_kept: impl Fn(Label) -> bool) -> Result<Self> {
        let axes: Vec<usize> = (0..self.labels.len()).filter(|&axis| !is_kept(self.labels[axis])).collect();
        if !axes.is_empty() {
            let sums = ops::reduce(graph, Reduction::Sum, self.value, &axes)?;
            self.value = ops::squeeze(graph, sums, &axes)?;
            self.labels.retain(|&label| is_kept(label));
        }
        Ok(self)
    }

    /// As a batch of matrices, whose three axes join these labels. It is broadcast to their sides.
    fn as_matrices(&self, graph: &mut Graph, groups: [&[Label]; 3], sides: [&Shape; 3]) -> Result<Value> {
        let moved = ops::permute(graph, self.value, &self.axes(&groups.concat())?)?;
        let whole: Shape = sides.into_iter().flatten().copied().collect();
        let expanded = ops::expand(graph, moved, &whole)?;
        let joined = sides.map(|group| graph.sides.product(group));
        ops::reshape(graph, expanded, &joined)
    }

    fn times(self, graph: &mut Graph, other: Self, needed: &[Label]) -> Result<Self> {
        let left = self.summed(graph, |label| needed.contains(&label) || other.labels.contains(&label))?;
        let right = other.summed(graph, |label| needed.contains(&label) || left.labels.contains(&label))?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, depth): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<Label> =
            right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let mut common = |labels: &[Label]| {
            let both = [left.sides(graph, labels)?, right.sides(graph, labels)?];
            ops::broadcast(&mut graph.sides, &both)
        };
        let [batch_sides, depth_sides] = [common(&batch)?, common(&depth)?];
        let [row_sides, column_sides] = [left.sides(graph, &rows)?, right.sides(graph, &columns)?];
        let a = left.as_matrices(graph, [&batch, &rows, &depth], [&batch_sides, &row_sides, &depth_sides])?;
        let b = right.as_matrices(
            graph,
            [&batch, &depth, &columns],
            [&batch_sides, &depth_sides, &column_sides],
        )?;
        let product = if graph.element(a) == ElementType::F32 && !depth.is_empty() {
            let b = if batch.is_empty() { ops::squeeze(graph, b, &[0])? } else { b };
            ops::matmul(graph, a, b)?
        } else {
            let factors = [ops::unsqueeze(graph, a, 3)?, ops::unsqueeze(graph, b, 1)?];
            let products = apply(graph, Mul, &factors)?;
            ops::reduce(graph, Reduction::Sum, products, &[2])?
        };
        let value = ops::reshape(graph, product, &[batch_sides, row_sides, column_sides].concat())?;
        Ok(Self { value, labels: [batch, rows, columns].concat() })
    }
}
