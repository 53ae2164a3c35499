//! ONNX Runtime's own spellings of attention.

use super::arithmetic::plus;
use super::attention::{
    Attending, Rotation, Window, after_past, as_bias, join_heads, rotate_input, sides_of, split_heads,
};
use super::generators::positions;
use crate::graph::operators::{self as ops, apply, apply_to_side};
use crate::graph::{ElementType, Graph, Result, Side, Value, ensure, refusal};
use crate::layers::elementwise::Operation::*;
use crate::onnx::call::Call;

/// Zero stands for none.
fn scale(call: &Call) -> Result<Option<f32>> {
    Ok(Some(call.float("scale", 0.0)?).filter(|&scale| scale != 0.0))
}

/// Cuts it along its last axis.
fn three_parts(graph: &mut Graph, x: Value, lens: [Side; 3]) -> Result<[Value; 3]> {
    graph.require_axis(x, 0)?;
    let axis = graph.rank(x) - 1;
    let mut parts = [x; 3];
    let mut start = Side::ZERO;
    for (part, len) in parts.iter_mut().zip(lens) {
        *part = ops::slice(graph, x, axis, start, len)?;
        start = graph.sides.add(start, len);
    }
    let whole = graph.shape(x)[axis];
    ensure!(
        graph.sides.may_be_equal(start, whole),
        Invalid,
        "{} does not hold its queries, keys and values",
        graph.show(x)
    );
    Ok(parts)
}

/// A mask of integers: each sequence's end, or the ends and then the starts, or a number for each key or score.
fn seen_keys(graph: &mut Graph, attending: &Attending, mask: Value) -> Result<Value> {
    let batch = sides_of(graph, attending.queries)?[0];
    let mask = ops::cast(graph, mask, ElementType::I64)?;
    let shape = graph.shape(mask);
    if let [rows, .., keys] = shape[..]
        && shape.len() <= 3
    {
        let queries = if shape.len() == 3 { shape[1] } else { Side::ONE };
        let spread = ops::reshape(graph, mask, &[rows, Side::ONE, queries, keys])?;
        return apply_to_side(graph, Greater, spread, Side::ZERO);
    }
    let [len] = shape[..] else {
        return Err(refusal!(Unsupported, "a mask of shape {} is not supported", graph.show(mask)));
    };
    let keys = attending.key_positions(graph)?;
    let limits = ops::with_trailing_axes(graph, mask, 3)?;
    let ends = ops::slice(graph, limits, 0, Side::ZERO, batch)?;
    let is_before_end = apply(graph, Greater, &[ends, keys])?;
    if graph.sides.may_be_equal(len, batch) {
        return Ok(is_before_end);
    }
    let doubled = graph.sides.add(batch, batch);
    ensure!(
        graph.sides.may_be_equal(len, doubled),
        Unsupported,
        "a mask of shape {} is not supported",
        graph.show(mask)
    );
    let starts = ops::slice(graph, limits, 0, batch, batch)?;
    let has_started = apply(graph, GreaterOrEqual, &[keys, starts])?;
    apply(graph, Min, &[is_before_end, has_started])
}

/// What `Attention` and `MultiHeadAttention` do once they have their heads. `remembered` keys precede the queries.
fn attend(
    call: &mut Call,
    heads: [Value; 3],
    mask: Option<Value>,
    bias: Option<Value>,
    remembered: Side,
) -> Result<Value> {
    let mut attending = Attending { bias, ..Attending::new(heads, scale(call)?) };
    let hidden = call.float("mask_filter_value", -1e4)?;
    let is_causal = call.flag("unidirectional")?;
    let graph = &mut *call.graph;
    if let Some(mask) = mask {
        let is_seen = seen_keys(graph, &attending, mask)?;
        as_bias(graph, is_seen, hidden).and_then(|bias| attending.add_bias(graph, bias))?;
    }
    let len = sides_of(graph, heads[0])?[2];
    if is_causal && graph.sides.are_equal(len, Side::ONE) != Some(true) {
        let offset = ops::number(graph, ElementType::I64, remembered)?;
        attending.restrict_to(graph, Window { offset, before: None, after: Some(0) })?;
    }
    attending.finish(graph).and_then(|result| join_heads(graph, result))
}

fn len_of_past(graph: &Graph, past: Option<Value>) -> Result<Side> {
    past.map_or(Ok(Side::ZERO), |past| Ok(sides_of(graph, past)?[2]))
}

/// `Attention`, which has the product with the weights inside it.
pub fn projecting(call: &mut Call) -> Result<Value> {
    call.require_default("do_rotary", 0)?;
    call.require_default("past_present_share_buffer", 0)?;
    call.refuse_inputs(6, &["past_sequence_length"])?;
    let (weights, [_, all]) = call.of_rank(1)?;
    let count = call.count("num_heads")?;
    let lens = match call.integers("qkv_hidden_sizes")? {
        Some(&[queries, keys, values]) => [queries, keys, values].map(Side::Fixed),
        _ => [call.graph.sides.div(all, Side::Fixed(3)); 3],
    };
    let product = ops::matmul(call.graph, call.input(0)?, weights)?;
    let projected = plus(call.graph, product, call.optional(2))?;
    let past = call.optional(4);
    let graph = &mut *call.graph;
    let mut heads = three_parts(graph, projected, lens)?;
    for part in &mut heads {
        *part = split_heads(graph, *part, count)?;
    }
    let mut remembered = Side::ZERO;
    for (index, part) in heads[1..].iter_mut().enumerate() {
        let own = past.map(|past| ops::select(graph, past, 0, index.into())).transpose()?;
        remembered = len_of_past(graph, own)?;
        *part = after_past(graph, own, *part)?;
    }
    if call.wants_output(1) {
        let parts = [ops::unsqueeze(call.graph, heads[1], 0)?, ops::unsqueeze(call.graph, heads[2], 0)?];
        call.more_outputs.push(ops::concat(call.graph, &parts, 0)?);
    }
    attend(call, heads, call.optional(3), call.optional(5), remembered)
}

pub fn multi_head(call: &mut Call) -> Result<Value> {
    call.refuse_inputs(8, &["past_sequence_length", "cache_indirection"])?;
    ensure!(call.optional(2).is_some(), Unsupported, "a packed \"query\" or \"key\" is not supported");
    let count = call.count("num_heads")?;
    let mut heads = [call.input(0)?, call.input(1)?, call.input(2)?];
    let [bias, past_keys, past_values] = [3, 6, 7].map(|index| call.optional(index));
    let graph = &mut *call.graph;
    let mut start = Side::ZERO;
    // Keys and values that come as heads have their bias already.
    for part in &mut heads {
        let [_, _, len] = graph.shape(*part)[..] else { continue };
        let own = bias.map(|bias| ops::slice(graph, bias, 0, start, len)).transpose()?;
        start = graph.sides.add(start, len);
        *part = plus(graph, *part, own).and_then(|biased| split_heads(graph, biased, count))?;
    }
    heads[1] = after_past(graph, past_keys, heads[1])?;
    heads[2] = after_past(graph, past_values, heads[2])?;
    let remembered = len_of_past(graph, past_keys)?;
    call.more_outputs.extend(&heads[1..]);
    attend(call, heads, call.optional(4), call.optional(5), remembered)
}

/// The queries, the keys and the values of a `GroupQueryAttention`, which may be packed into its first input.
fn grouped_heads(call: &mut Call) -> Result<[Value; 3]> {
    let counts = [call.count("num_heads")?, call.count("kv_num_heads")?, call.count("kv_num_heads")?];
    let (x, [.., all]) = call.of_rank::<3>(0)?;
    let mut parts = if call.optional(1).is_some() {
        [x, call.input(1)?, call.input(2)?]
    } else {
        let sides = &mut call.graph.sides;
        let heads = counts.into_iter().fold(Side::ZERO, |total, count| sides.add(total, count));
        let width = sides.div(all, heads);
        let lens = counts.map(|count| sides.mul(count, width));
        three_parts(call.graph, x, lens)?
    };
    for (part, count) in parts.iter_mut().zip(counts) {
        *part = split_heads(call.graph, *part, count)?;
    }
    Ok(parts)
}

/// For each sequence, how many of its keys are in the cache. `last` has the position of its last token.
fn starts(graph: &mut Graph, last: Value, new: Side, total: Side) -> Result<Value> {
    let last = ops::cast(graph, last, ElementType::I64).and_then(|last| ops::flatten(graph, last))?;
    // A first prompt may be padded at its end.
    if graph.sides.are_equal(new, total) == Some(true) {
        return ops::filled(graph, ElementType::I64, &graph.shape(last), 0);
    }
    let others = graph.sides.sub(new, Side::ONE);
    apply_to_side(graph, Sub, last, others)
}

pub fn group_query(call: &mut Call) -> Result<Value> {
    call.refuse_inputs(
        11,
        &["head_sink", "k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"],
    )?;
    ensure!(call.integer("smooth_softmax", 0)? != 1, Unsupported, "smooth_softmax=1 is not supported");
    call.require_default("qk_output", 0)?;
    call.require_default("causal", 1)?;
    let total = call.word(call.input(6)?)?;
    let mut heads = grouped_heads(call)?;
    let new = sides_of(call.graph, heads[0])?[2];
    let starts = starts(call.graph, call.input(5)?, new, total)?;
    if call.flag("do_rotary")? {
        let (cosines, [_, pairs]) = call.of_rank(7)?;
        let tables =
            Rotation { cosines, sines: call.input(8)?, is_interleaved: call.flag("rotary_interleaved")? };
        let positions = call.optional(9).map_or_else(|| positions_from(call.graph, starts, new), Ok)?;
        let rotation = tables.at(call.graph, positions)?;
        let turned = call.graph.sides.add(pairs, pairs);
        for part in &mut heads[..2] {
            *part = rotation.apply(call.graph, *part, turned)?;
        }
    }
    for (part, past) in heads[1..].iter_mut().zip([call.optional(3), call.optional(4)]) {
        let graph = &mut *call.graph;
        let past = past.map_or_else(|| ops::slice(graph, *part, 2, Side::ZERO, Side::ZERO), Ok)?;
        let room = sides_of(graph, past)?[2];
        let len = graph.sides.max(total, room);
        let present = ops::append(graph, past, *part, starts, len)?;
        call.more_outputs.push(present);
        *part = ops::slice(graph, present, 2, Side::ZERO, total)?;
    }
    let mut attending = Attending {
        soft_cap: call.float("softcap", 0.0)?,
        bias: call.optional(10),
        ..Attending::new(heads, scale(call)?)
    };
    let window_len = call.integer("local_window_size", -1)?;
    let graph = &mut *call.graph;
    let is_first = graph.sides.are_equal(new, total) == Some(true);
    let offset = if is_first {
        ops::number(graph, ElementType::I64, Side::ZERO)
    } else {
        ops::with_trailing_axes(graph, starts, 3)
    }?;
    attending.restrict_to(
        graph,
        Window { offset, before: (window_len > 0).then(|| window_len - 1), after: Some(0) },
    )?;
    attending.finish(graph).and_then(|result| join_heads(graph, result))
}

/// For each of some starts, `len` positions from there on.
fn positions_from(graph: &mut Graph, starts: Value, len: Side) -> Result<Value> {
    let operands = [ops::with_trailing_axes(graph, starts, 1)?, positions(graph, len, 0)?];
    apply(graph, Add, &operands)
}

/// A list of positions only has the first.
pub fn rotary_embedding(call: &mut Call) -> Result<Value> {
    call.require_default("is_packed_batching", 0)?;
    ensure!(call.float("scale", 1.0)? == 1.0, Unsupported, "its scale is not supported");
    let (x, shape) = call.first()?;
    call.graph.require_axis(x, 2)?;
    let (cosines, [_, pairs]) = call.of_rank(2)?;
    let mut positions = call.input(1)?;
    if call.graph.rank(positions) < 2 {
        let start = ops::flatten(call.graph, positions)?;
        positions = positions_from(call.graph, start, shape[shape.len() - 2])?;
    }
    let rotation = Rotation { cosines, sines: call.input(3)?, is_interleaved: call.flag("interleaved")? }
        .at(call.graph, positions)?;
    rotate_input(call, rotation, |call| {
        let width = call.graph.sides.add(pairs, pairs);
        if call.flag("num_heads")? {
            call.count("num_heads")
        } else {
            Ok(call.graph.sides.div(shape[2], width))
        }
    })
}
