//! Keeps the tensors between the layers of a statically quantised model in bytes. No result changes.
//!
//! What only moves or picks elements is done before their conversion to floats, a function of one byte becomes a table,
//! and an operation of two takes in its conversions.

use super::Uses;
use crate::graph::operators::{
    self as ops, Concat, Constant, Elementwise, Interpolation, Pooling, Quantisation,
};
use crate::graph::operators::{Resize, Tabulated, View, as_scalar};
use crate::graph::{Graph, Node, Result, Side, Type, Value};
use crate::kernels::between_bytes::BetweenBytes;
use crate::kernels::quantise::{Rounding, Sign};
use crate::layers::elementwise::Formula;
use crate::runtime::Bytes;
use std::collections::HashMap;

/// A table's function has no more operators.
const MAX_NODES: usize = 24;
const ALL_BYTES: usize = 1 << u8::BITS;

/// A conversion with one steady scale and zero point, of something that is not steady.
struct Conversion {
    x: Value,
    quantisation: Quantisation,
}

pub fn fuse(graph: &mut Graph, value: Value, uses: &Uses) -> Result<Option<Value>> {
    match as_conversion(graph, value) {
        Some((Formula::Quantise(_), conversion)) => quantise_early(graph, conversion, uses).map(Some),
        _ => dequantise_late(graph, value),
    }
}

fn is_steady_scalar(graph: &mut Graph, value: Value) -> bool {
    graph.origin(value).is_steady() && graph.volume(value) == Side::ONE
}

fn as_conversion(graph: &mut Graph, value: Value) -> Option<(Formula, Conversion)> {
    let formula = graph.operator::<Elementwise>(value)?.only_formula()?;
    let [x, scale, zero] = graph.node(value).inputs[..].try_into().ok()?;
    let is_plain = matches!(formula, Formula::Quantise(_) | Formula::Dequantise(_))
        && !graph.origin(x).is_steady()
        && [scale, zero].iter().all(|&term| graph.rank(term) == 0 && graph.origin(term).is_steady());
    is_plain.then_some((formula, Conversion { x, quantisation: Quantisation { scale, zero } }))
}

/// Its scale keeps different bytes apart, and in order.
fn as_dequantised(graph: &mut Graph, value: Value) -> Option<Conversion> {
    const MODERATE: std::ops::Range<f32> = 1e-30..1e30;
    let (Formula::Dequantise(_), conversion) = as_conversion(graph, value)? else { return None };
    MODERATE.contains(&as_scalar(graph, conversion.quantisation.scale)?).then_some(conversion)
}

fn dequantise_late(graph: &mut Graph, value: Value) -> Result<Option<Value>> {
    let only_picks =
        matches!(graph.operator(value), Some(View::Reshape | View::Permute(_) | View::Slice { .. }))
            || matches!(graph.operator(value), Some(Resize { interpolation: Interpolation::Nearest(_), .. }))
            || graph.operator(value).is_some_and(Pooling::only_picks);
    if !only_picks {
        return Ok(None);
    }
    let Node { operator, mut inputs, .. } = graph.node(value).clone();
    let Some(Conversion { x, quantisation }) = as_dequantised(graph, inputs[0]) else { return Ok(None) };
    inputs[0] = x;
    let picked = graph.add_node(
        operator,
        inputs,
        vec![Type { element: graph.element(x), shape: graph.shape(value) }],
    )?;
    ops::dequantise(graph, picked, quantisation).map(Some)
}

fn quantise_early(
    graph: &mut Graph,
    Conversion { x, quantisation }: Conversion,
    uses: &Uses,
) -> Result<Value> {
    let Some(&Concat { axis }) = graph.operator(x).filter(|_| uses.is_private(x)) else {
        return quantise(graph, x, quantisation);
    };
    let parts = graph.node(x).inputs.clone().into_iter().map(|part| quantise(graph, part, quantisation));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    ops::concat(graph, &parts, axis)
}

/// By the cheapest way.
fn quantise(graph: &mut Graph, x: Value, quantisation: Quantisation) -> Result<Value> {
    if let Some(earlier) = as_dequantised(graph, x)
        && earlier.quantisation == quantisation
    {
        return Ok(earlier.x);
    }
    let plain = ops::quantise(graph, x, quantisation)?;
    let mut function = Tabulation::default();
    match (function.results_of(graph, plain)?, function.source) {
        (Some(table), Some(source)) if graph.shape(source) == graph.shape(plain) => {
            graph.add(Tabulated, &[source, table], graph.element(plain), graph.shape(plain))
        }
        _ => Ok(between_bytes(graph, x, quantisation)?.unwrap_or(plain)),
    }
}

/// If its scale and its zero point are plain numbers.
fn as_rounding(graph: &Graph, Quantisation { scale, zero }: Quantisation) -> Option<Rounding> {
    let byte = ops::listed(graph, zero)?.words[0].fixed()?;
    Some(Rounding { sign: Sign::of(graph.element(zero)), scale: as_scalar(graph, scale)?, zero: byte as u8 })
}

/// The bytes that it has been dequantised from.
fn as_bytes(graph: &mut Graph, value: Value) -> Option<(Value, Rounding)> {
    let Conversion { x, quantisation } = as_dequantised(graph, value)?;
    Some((x, as_rounding(graph, quantisation)?))
}

/// Quantises `x` in the pass that computes it, if its first operand is dequantised, and its second is too or is steady.
fn between_bytes(graph: &mut Graph, x: Value, quantisation: Quantisation) -> Result<Option<Value>> {
    let formula = graph.operator::<Elementwise>(x).and_then(Elementwise::only_formula);
    let (Some(Formula::Apply(operation, _)), &[a, b]) = (formula, &graph.node(x).inputs[..]) else {
        return Ok(None);
    };
    let (Some((bytes, first)), Some(result)) = (as_bytes(graph, a), as_rounding(graph, quantisation)) else {
        return Ok(None);
    };
    let (other, second) = as_bytes(graph, b).map_or((b, None), |(bytes, rounding)| (bytes, Some(rounding)));
    if !BetweenBytes::OPERATIONS.contains(&operation) || (second.is_none() && !graph.origin(b).is_steady()) {
        return Ok(None);
    }
    let formula = Formula::BetweenBytes(BetweenBytes { operation, first, second, result });
    let joined = ops::compute(graph, formula, &[bytes, other])?;
    ops::expand(graph, joined, &graph.shape(x)).map(Some)
}

/// Applies some operators to all bytes, in the place of the one tensor of bytes that they start from.
#[derive(Default)]
struct Tabulation {
    source: Option<Value>,
    known: HashMap<Value, Value>,
    visits: usize,
}

impl Tabulation {
    /// Unless it depends on anything else.
    fn results_of(&mut self, graph: &mut Graph, value: Value) -> Result<Option<Value>> {
        if let Some(&known) = self.known.get(&value) {
            return Ok(Some(known));
        }
        if is_steady_scalar(graph, value) {
            return ops::reshape(graph, value, &[]).map(Some);
        }
        self.visits += 1;
        let results = if self.visits > MAX_NODES { None } else { self.compute(graph, value)? };
        self.known.extend(results.map(|results| (value, results)));
        Ok(results)
    }

    fn compute(&mut self, graph: &mut Graph, value: Value) -> Result<Option<Value>> {
        let Node { operator, mut inputs, .. } = graph.node(value).clone();
        let element = graph.element(value);
        let varying = match graph.operator::<Elementwise>(value) {
            _ if graph.operator::<Tabulated>(value).is_some() => 1,
            _ if ops::range_of_bytes(element).is_some() && self.visits > 1 => {
                return self.start_at(graph, value);
            }
            Some(_) => inputs.len(),
            None => return Ok(None),
        };
        for input in &mut inputs[..varying] {
            let Some(results) = self.results_of(graph, *input)? else { return Ok(None) };
            *input = results;
        }
        graph.add_node(operator, inputs, vec![Type { element, shape: vec![ALL_BYTES.into()] }]).map(Some)
    }

    fn start_at(&mut self, graph: &mut Graph, bytes: Value) -> Result<Option<Value>> {
        if self.source.replace(bytes).is_some() {
            return Ok(None);
        }
        let all: [u8; ALL_BYTES] = std::array::from_fn(|bits| bits as u8);
        let constant = Constant::known_by_contents(Bytes::copy_of(&all)?);
        ops::constant(graph, constant, graph.element(bytes), &[ALL_BYTES]).map(Some)
    }
}
