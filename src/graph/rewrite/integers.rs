//! Turns a product or a convolution of two dequantised tensors into an exact one of their bytes, and one scale.
//! Where only a product's weights are dequantised, they stay bytes too.

use super::Uses;
use super::matching::operands_of;
use crate::graph::operators::{
    Centred, CodedWeights, Convolution, Elementwise, Product, View, apply, cast, coded_matmul, expand,
    integer_convolve, integer_matmul, listed, permute, range_of_bytes, reshape, transpose,
    with_trailing_axes,
};
use crate::graph::{ElementType, Graph, Result, Shape, Side, Value};
use crate::layers::elementwise::Formula;
use crate::layers::elementwise::Operation::{Add, Mul, Sub};

/// No sum of so many products of distances between bytes overflows.
const MAX_DEPTH: usize = i32::MAX as usize / (255 * 255);
/// Smaller groups waste most of a tile, and are faster in floats.
const MIN_FILTERS_OF_A_GROUP: usize = 16;
const MAX_TAPS_ALONG_AN_AXIS: usize = 16;

/// `(bytes − zero) · scale`. The zero and the scale have the rank of the bytes.
#[derive(Clone, Copy)]
struct Dequantised {
    centred: Centred,
    scale: Value,
}

pub fn fuse(graph: &mut Graph, value: Value, _uses: &Uses) -> Result<Option<Value>> {
    let filter = graph.operator::<Convolution>(value).map(|convolution| convolution.filter.clone());
    if filter.is_none() && graph.operator::<Product>(value).is_none() {
        return Ok(None);
    }
    let inputs = graph.node(value).inputs.clone();
    let Some(weights) = as_dequantised(graph, inputs[1], 0)? else { return Ok(None) };
    let Some(x) = as_dequantised(graph, inputs[0], 0)? else {
        return if filter.is_none() { with_floats(graph, inputs[0], weights) } else { Ok(None) };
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
        None => (integer_matmul(graph, x.centred, weights.centred)?, 0),
        Some(filter) => {
            let is_wide = filter.groups == 1 || shape[0] / filter.groups >= MIN_FILTERS_OF_A_GROUP;
            if filter.is_transposed()
                || !is_wide
                || shape[2..].iter().any(|&taps| taps > MAX_TAPS_ALONG_AN_AXIS)
            {
                return Ok(None);
            }
            (integer_convolve(graph, x.centred, weights.centred, &filter)?, shape.len() - 2)
        }
    };
    let scale = apply(graph, Mul, &[x.scale, weights.scale])?;
    let mut result = cast(graph, sums, ElementType::F32)?;
    for (operation, list) in [(Mul, scale)].into_iter().chain(inputs.get(2).map(|&bias| (Add, bias))) {
        let len = graph.volume(list);
        let term =
            reshape(graph, list, &[len]).and_then(|list| with_trailing_axes(graph, list, trailing_axes))?;
        result = apply(graph, operation, &[result, term])?;
    }
    Ok(Some(result))
}

/// A product of floats with steady bytes, which folding would make four times as large.
fn with_floats(graph: &mut Graph, x: Value, weights: Dequantised) -> Result<Option<Value>> {
    const BLOCKS: std::ops::RangeInclusive<usize> = 16..=1024;
    let Some(&[depth, columns]) = graph.fixed_shape(weights.centred.bytes).as_deref() else {
        return Ok(None);
    };
    let block = (depth & depth.wrapping_neg()).min(*BLOCKS.end());
    let is_steady = [weights.centred.bytes, weights.centred.zero, weights.scale]
        .iter()
        .all(|&own| graph.origin(own).is_steady());
    if !is_steady || !BLOCKS.contains(&block) || !weights.varies_only_along(graph, Some(1)) {
        return Ok(None);
    }
    let shape = Side::of_sizes(&[columns, depth / block, block]);
    let Centred { bytes, zero } = weights.centred.in_bytes_of(graph, ElementType::U8)?;
    let zero = cast(graph, zero, ElementType::F32)?;
    let [scales, zeros] = [weights.scale, zero].map(|term| {
        let len = graph.volume(term);
        reshape(graph, term, &[len, Side::ONE]).and_then(|column| expand(graph, column, &shape[..2]))
    });
    let codes = transpose(graph, bytes).and_then(|rows| reshape(graph, rows, &shape))?;
    coded_matmul(
        graph,
        x,
        CodedWeights { bits: 8, may_round: false, codes, scales: scales?, zeros: Some(zeros?) },
    )
    .map(Some)
}

impl Dequantised {
    fn varies_only_along(&self, graph: &Graph, axis: Option<usize>) -> bool {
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
fn as_dequantised(graph: &mut Graph, value: Value, views: usize) -> Result<Option<Dequantised>> {
    const MAX_VIEWS: usize = 4;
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
        _ => Ok(None),
    }
}

/// The bytes that it is the floats of.
fn as_bytes(graph: &Graph, value: Value) -> Option<Value> {
    let formula = graph.operator::<Elementwise>(value)?.only_formula()?;
    matches!(formula, Formula::Cast { from: ElementType::I8 | ElementType::U8, to: ElementType::F32 })
        .then(|| graph.node(value).inputs[0])
}

/// A file may spell a normalisation of pixels the same way, so the zero must be one that a byte can hold.
fn as_conversion(graph: &Graph, value: Value) -> Option<Dequantised> {
    let [centred, scale] = operands_of(graph, value, Mul)?;
    let [floats, zero] = operands_of(graph, centred, Sub)?;
    let bytes = as_bytes(graph, floats).filter(|&bytes| graph.shape(bytes) == graph.shape(value))?;
    let (lowest, highest) = range_of_bytes(graph.element(bytes))?;
    let is_byte = |word: &Side| {
        word.fixed()
            .map(|bits| f32::from_bits(bits as u32))
            .is_some_and(|zero| zero.fract() == 0.0 && (lowest..=highest).contains(&zero))
    };
    let fits = match as_bytes(graph, zero) {
        Some(own) => graph.element(own) == graph.element(bytes),
        None => listed(graph, zero)?.words.iter().all(is_byte),
    };
    fits.then_some(Dequantised { centred: Centred { bytes, zero }, scale })
}
