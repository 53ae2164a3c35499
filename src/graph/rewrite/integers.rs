//! Turns a product or a convolution of two dequantised tensors into an exact one of their bytes, and one scale.
//! Where only a product's weights are dequantised, they stay bytes too.

use crate::graph::operators::{self as ops, Centred, CodedWeights, Convolution, Elementwise, Product, View};
use crate::graph::operators::{apply, cast, expand, permute, reshape};
use crate::graph::{ElementType, Graph, Result, Shape, Side, Value};
use crate::layers::elementwise::Formula;
use crate::layers::elementwise::Operation::{Add, Mul};

/// No sum of so many products of distances between bytes overflows.
const MAX_DEPTH: usize = i32::MAX as usize / (255 * 255);
/// Smaller groups waste most of a tile, and are faster in floats.
const MIN_FILTERS_OF_A_GROUP: usize = 16;

/// `(bytes − zero) · scale`. The zero and the scale have the rank of the bytes.
#[derive(Clone, Copy)]
pub(super) struct Dequantised {
    pub centred: Centred,
    pub scale: Value,
}

pub fn fuse(graph: &mut Graph, value: Value) -> Result<Option<Value>> {
    if let Some(weights) = ops::state_weights(graph, value) {
        let Some(weights) = as_dequantised(graph, weights, 0)? else { return Ok(None) };
        return as_codes(graph, weights)?
            .map(|codes| ops::with_coded_state_weights(graph, value, &codes))
            .transpose();
    }
    let filter = graph.operator::<Convolution>(value).map(|convolution| convolution.filter.clone());
    if filter.is_none() && graph.operator::<Product>(value).is_none() {
        return Ok(None);
    }
    let inputs = graph.node(value).inputs.clone();
    let Some(weights) = as_dequantised(graph, inputs[1], 0)? else { return Ok(None) };
    let Some(x) = as_dequantised(graph, inputs[0], 0)? else {
        let codes = if filter.is_none() { as_codes(graph, weights)? } else { None };
        return codes.map(|codes| ops::coded_matmul(graph, inputs[0], codes)).transpose();
    };
    let Some(shape) = graph.fixed_shape(inputs[1]).filter(|_| x.varies_only_along(graph, None)) else {
        return Ok(None);
    };
    let filter_axis = if filter.is_some() { 0 } else { shape.len() - 1 };
    let depth = if filter.is_some() { shape[1..].iter().product() } else { shape[shape.len() - 2] };
    if depth > MAX_DEPTH || !weights.varies_only_along(graph, Some(filter_axis)) {
        return Ok(None);
    }
    let (sums, trailing_axes) = match filter {
        None => (ops::integer_matmul(graph, x.centred, weights.centred)?, 0),
        Some(filter) => {
            let is_wide = filter.groups == 1 || shape[0] / filter.groups >= MIN_FILTERS_OF_A_GROUP;
            if filter.is_transposed() || !(is_wide || ops::is_depthwise_in_bytes(&shape, filter.groups)) {
                return Ok(None);
            }
            (ops::integer_convolve(graph, x.centred, weights.centred, &filter)?, shape.len() - 2)
        }
    };
    let scale = apply(graph, Mul, &[x.scale, weights.scale])?;
    let mut result = cast(graph, sums, ElementType::F32)?;
    for (operation, list) in [(Mul, scale)].into_iter().chain(inputs.get(2).map(|&bias| (Add, bias))) {
        let len = graph.volume(list);
        let term = reshape(graph, list, &[len])
            .and_then(|list| ops::with_trailing_axes(graph, list, trailing_axes))?;
        result = apply(graph, operation, &[result, term])?;
    }
    Ok(Some(result))
}

/// A steady matrix, which folding would make four times as large, with each column as one block.
fn as_codes(graph: &mut Graph, weights: Dequantised) -> Result<Option<CodedWeights>> {
    const DEPTH_UNIT: usize = 16;
    let Some(&[depth, columns]) = graph.fixed_shape(weights.centred.bytes).as_deref() else {
        return Ok(None);
    };
    let is_steady = [weights.centred.bytes, weights.centred.zero, weights.scale]
        .iter()
        .all(|&own| graph.origin(own).is_steady());
    if !is_steady || depth < DEPTH_UNIT || !weights.varies_only_along(graph, Some(1)) {
        return Ok(None);
    }
    let Centred { bytes, zero } = weights.centred.in_bytes_of(graph, ElementType::U8)?;
    let zero = cast(graph, zero, ElementType::F32)?;
    let [scales, zeros] = [weights.scale, zero].map(|term| {
        let len = graph.volume(term);
        reshape(graph, term, &[len, Side::ONE])
            .and_then(|column| expand(graph, column, &[columns.into(), Side::ONE]))
    });
    let by_column = ops::transpose(graph, bytes)?;
    let padded = ops::in_whole_units(graph, by_column, 1, DEPTH_UNIT)?;
    let codes = ops::unsqueeze(graph, padded, 1)?;
    Ok(Some(CodedWeights { bits: 8, may_round: false, codes, scales: scales?, zeros: Some(zeros?) }))
}

impl Dequantised {
    pub fn varies_only_along(&self, graph: &Graph, axis: Option<usize>) -> bool {
        let is_flat = |term: Value| {
            graph
                .shape(term)
                .into_iter()
                .enumerate()
                .all(|(own, side)| side == Side::ONE || Some(own) == axis)
        };
        is_flat(self.scale) && is_flat(self.centred.zero)
    }

    /// With `of_terms` applied to the zero and the scale.
    fn with(
        self,
        graph: &mut Graph,
        bytes: Value,
        of_terms: impl Fn(&mut Graph, Value) -> Result<Value>,
    ) -> Result<Self> {
        Ok(Self {
            centred: Centred { bytes, zero: of_terms(graph, self.centred.zero)? },
            scale: of_terms(graph, self.scale)?,
        })
    }
}

/// It looks through a few views.
pub(super) fn as_dequantised(graph: &mut Graph, value: Value, views: usize) -> Result<Option<Dequantised>> {
    const MAX_VIEWS: usize = 6;
    let shape = graph.shape(value);
    let Some(view) = graph.operator::<View>(value).filter(|_| views < MAX_VIEWS).cloned() else {
        let with_rank = |graph: &mut Graph, term: Value| {
            let own: Shape = [vec![Side::ONE; shape.len() - graph.rank(term)], graph.shape(term)].concat();
            reshape(graph, term, &own)
        };
        return as_conversion(graph, value)
            .map(|found| found.with(graph, found.centred.bytes, with_rank))
            .transpose();
    };
    let Some(found) = as_dequantised(graph, graph.node(value).inputs[0], views + 1)? else { return Ok(None) };
    match view {
        View::Permute(order) => {
            let bytes = permute(graph, found.centred.bytes, &order)?;
            found.with(graph, bytes, |graph, term| permute(graph, term, &order)).map(Some)
        }
        View::Reshape if found.varies_only_along(graph, None) => {
            let bytes = reshape(graph, found.centred.bytes, &shape)?;
            found
                .with(graph, bytes, |graph, term| reshape(graph, term, &vec![Side::ONE; shape.len()]))
                .map(Some)
        }
        View::Reshape if graph.shape(found.centred.bytes) == [&[Side::ONE], &shape[..]].concat() => {
            let bytes = ops::squeeze(graph, found.centred.bytes, &[0])?;
            found.with(graph, bytes, |graph, term| ops::squeeze(graph, term, &[0])).map(Some)
        }
        View::Slice { axis, start, step } => {
            let slice = |graph: &mut Graph, x: Value| match graph.shape(x)[axis] {
                Side::ONE => Ok(x),
                _ => ops::strided_slice(graph, x, axis, start, shape[axis], step),
            };
            let bytes = ops::strided_slice(graph, found.centred.bytes, axis, start, shape[axis], step)?;
            found.with(graph, bytes, slice).map(Some)
        }
        _ => Ok(None),
    }
}

fn as_conversion(graph: &Graph, value: Value) -> Option<Dequantised> {
    let Formula::Dequantise(_) = graph.operator::<Elementwise>(value)?.only_formula()? else { return None };
    let [bytes, scale, zero] = graph.node(value).inputs[..].try_into().ok()?;
    (graph.shape(bytes) == graph.shape(value))
        .then_some(Dequantised { centred: Centred { bytes, zero }, scale })
}
