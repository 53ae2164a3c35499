//! Turns a transposed convolution between conversions into an ordinary one, which has a layer of bytes.
//!
//! Along an axis, the outputs of one *phase* lie a stride apart, and meet the same taps. So each phase of each filter
//! becomes a filter of its own, and their results are interleaved once they are bytes.

use super::Uses;
use super::integers::{Dequantised, as_dequantised};
use crate::graph::operators::{self as ops, Convolution, Elementwise, Filter, Negative, Quantisation};
use crate::graph::plan::tensor::{channels_last, inverse};
use crate::graph::{ElementType, Graph, Result, Shape, Side, Value};
use crate::layers::elementwise::Formula;

/// Along one axis. They are put in order by a list.
const MAX_TAPS: usize = 1 << 10;

pub fn fuse(graph: &mut Graph, value: Value, uses: &Uses) -> Result<Option<Value>> {
    let formula = graph.operator::<Elementwise>(value).and_then(Elementwise::only_formula);
    let (Some(Formula::Quantise(_)), &[sums, scale, zero]) = (formula, &graph.node(value).inputs[..]) else {
        return Ok(None);
    };
    let Some(Convolution { filter, .. }) = graph.operator(sums).cloned() else { return Ok(None) };
    let inputs = graph.node(sums).inputs.clone();
    let Some(sides) = graph.fixed_shape(inputs[1]).filter(|sides| has_equal_phases(&filter, sides)) else {
        return Ok(None);
    };
    let (Some(x), Some(kernel)) =
        (as_dequantised(graph, inputs[0], 0)?, as_dequantised(graph, inputs[1], 0)?)
    else {
        return Ok(None);
    };
    let suits = uses.is_private(sums)
        && [scale, zero].iter().all(|&term| graph.rank(term) == 0)
        && x.varies_only_along(graph, None)
        && kernel.varies_only_along(graph, Some(1));
    if !suits {
        return Ok(None);
    }
    let phases = Side::from(filter.stride.iter().product::<usize>());
    let bias = inputs.get(2).map(|&bias| ops::tile(graph, bias, 0, phases)).transpose()?;
    let kernel = by_phase(graph, kernel, &sides, &filter.stride)?;
    let padding: Shape =
        sides[2..].iter().zip(&filter.stride).map(|(taps, stride)| (taps / stride - 1).into()).collect();
    let ordinary = Filter {
        stride: vec![1; padding.len()],
        padding_before: padding.clone(),
        padding_after: padding,
        output_padding: None,
        ..filter.clone()
    };
    let floats = ops::convolve(graph, inputs[0], kernel, bias, ordinary)?;
    let bytes = ops::quantise(graph, floats, Quantisation { scale, zero })?;
    let mut result = interleave(graph, bytes, sides[1], &filter.stride)?;
    for (axis, &before) in (2..).zip(&filter.padding_before) {
        result = ops::slice(graph, result, axis, before, graph.shape(value)[axis])?;
    }
    Ok(Some(result))
}

/// Whether it is transposed, all its phases have as many taps, and its result is a part of theirs.
fn has_equal_phases(filter: &Filter, kernel: &[usize]) -> bool {
    let is_size = |side: &Side| side.as_size().is_some();
    filter.output_padding.as_ref().is_some_and(|padding| padding.iter().all(|&side| side == Side::ZERO))
        && filter.padding_before.iter().chain(&filter.padding_after).all(is_size)
        && filter.groups == 1
        && filter.dilation.iter().all(|&dilation| dilation == 1)
        && !kernel.contains(&0)
        && kernel[2..]
            .iter()
            .zip(&filter.stride)
            .all(|(&taps, &stride)| taps <= MAX_TAPS && taps.is_multiple_of(stride))
}

/// Of `[channel][filter][tap…]` it makes `[phase… and filter][channel][tap…]`.
fn by_phase(graph: &mut Graph, kernel: Dequantised, sides: &[usize], strides: &[usize]) -> Result<Value> {
    let phases: usize = strides.iter().product();
    let mut bytes = kernel.centred.bytes;
    let mut split = sides[..2].to_vec();
    let mut joined = vec![phases * sides[1], sides[0]];
    for (axis, &stride) in (2..).zip(strides) {
        let taps = sides[axis] / stride;
        // A phase meets its taps backwards.
        let places =
            (0..stride).flat_map(|phase| (0..taps).rev().map(move |tap| Side::from(tap * stride + phase)));
        let places = ops::list(graph, ElementType::I64, &[sides[axis]], places.collect())?;
        bytes = ops::gather(graph, bytes, axis, places, Negative::IsRefused)?;
        split.extend([stride, taps]);
        joined.push(taps);
    }
    let phase_axes = (2..split.len()).step_by(2);
    let order: Vec<usize> = phase_axes.clone().chain([1, 0]).chain(phase_axes.map(|axis| axis + 1)).collect();
    bytes = ops::reshape(graph, bytes, &Side::of_sizes(&split))?;
    bytes = ops::permute(graph, bytes, &order)?;
    bytes = ops::reshape(graph, bytes, &Side::of_sizes(&joined))?;
    let [scale, zero] = [kernel.scale, kernel.centred.zero].map(|term| {
        let list = ops::flatten(graph, term)?;
        let repeats = if graph.volume(term) == Side::ONE { 1 } else { phases };
        let tiled = ops::tile(graph, list, 0, repeats.into())?;
        ops::with_trailing_axes(graph, tiled, sides.len() - 1)
    });
    ops::dequantise(graph, bytes, Quantisation { scale: scale?, zero: zero? })
}

/// Moves the phases from the channels into the positions, and keeps the channels last in memory.
fn interleave(graph: &mut Graph, x: Value, filters: usize, strides: &[usize]) -> Result<Value> {
    let shape = graph.shape(x);
    let rank = strides.len();
    let split = [&shape[..1], &Side::of_sizes(strides), &[filters.into()], &shape[2..]].concat();
    let mut order = vec![0];
    let mut joined = vec![shape[0]];
    for axis in 0..rank {
        order.extend([rank + 2 + axis, 1 + axis]);
        joined.push(graph.sides.mul(shape[2 + axis], strides[axis].into()));
    }
    order.push(rank + 1);
    joined.push(filters.into());
    let mut result = ops::reshape(graph, x, &split)?;
    result = ops::permute(graph, result, &order)?;
    result = ops::reshape(graph, result, &joined)?;
    ops::permute(graph, result, &inverse(&channels_last(shape.len())))
}
