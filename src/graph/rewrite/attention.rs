//! Finds attention that is spelled as two products around a softmax.

use super::Uses;
use super::matching::{as_multiple, in_either_order, operands_of};
use crate::graph::operators::{
    Attention, Product, Real, Softmax, as_scalar, attention, before_reshape, listed, reshape, transpose,
};
use crate::graph::{Graph, Result, Side, Value};
use crate::layers::attention::ZeroRows;
use crate::layers::elementwise::Operation::{Add, Equal, Where};

/// `scale · queries · keys + mask`.
struct Scores {
    queries: Value,
    /// One in each column.
    keys: Value,
    scale: f32,
    mask: Option<Value>,
}

pub fn fuse(graph: &mut Graph, value: Value, uses: &Uses) -> Result<Option<Value>> {
    let Some([weights, values]) = as_product(graph, value) else { return Ok(None) };
    // Weights that are wanted for something else would be computed twice.
    if !uses.is_private(weights) || !uses.is_private(same_matrices(graph, weights)) {
        return Ok(None);
    }
    let weights = same_matrices(graph, weights);
    let (softmax, zero_rows) = without_nan(graph, weights)
        .map_or((weights, ZeroRows::Never), |softmax| (softmax, ZeroRows::Undefined));
    if graph.operator(softmax).is_none_or(|&Softmax { axis }| axis + 1 != graph.rank(softmax)) {
        return Ok(None);
    }
    let scores = same_matrices(graph, graph.node(softmax).inputs[0]);
    let Some(Scores { queries, keys, scale, mask }) = as_masked_scores(graph, scores) else {
        return Ok(None);
    };
    let batch = graph.shape(scores)[..graph.rank(scores) - 2].to_vec();
    let mut operands = [queries, keys, values];
    for operand in &mut operands {
        let matrix = graph.shape(*operand).split_off(graph.rank(*operand) - 2);
        *operand = reshape(graph, *operand, &[&batch[..], &matrix].concat())?;
    }
    operands[1] = transpose(graph, operands[1])?;
    let result =
        attention(graph, operands, mask, Attention { scale: Real(scale), is_causal: false, zero_rows })?;
    reshape(graph, result, &graph.shape(value)).map(Some)
}

/// Its two operands. A product with steady weights is better off packed.
fn as_product(graph: &Graph, value: Value) -> Option<[Value; 2]> {
    let operands: [Value; 2] =
        graph.operator::<Product>(value).and(graph.node(value).inputs[..].try_into().ok())?;
    (graph.rank(value) > 2 || !graph.origin(operands[1]).is_steady()).then_some(operands)
}

/// Looks through a reshape that only regroups the batch.
fn same_matrices(graph: &Graph, value: Value) -> Value {
    let before = before_reshape(graph, value);
    if graph.shape(before).last_chunk::<2>() == graph.shape(value).last_chunk::<2>() { before } else { value }
}

/// `where(isnan(x), 0, x)`, in which a front end has said `isnan` as `(x == x) == false`.
fn without_nan(graph: &Graph, value: Value) -> Option<Value> {
    let [is_nan, zero, x] = operands_of(graph, value, Where)?;
    let [is_number, falsehood] = operands_of(graph, is_nan, Equal)?;
    let are_zeros = as_scalar(graph, zero) == Some(0.0) && listed(graph, falsehood)?.words == [Side::ZERO];
    (are_zeros && operands_of(graph, is_number, Equal)? == [x, x] && graph.shape(x) == graph.shape(value))
        .then_some(x)
}

fn as_masked_scores(graph: &Graph, value: Value) -> Option<Scores> {
    as_scores(graph, value).or_else(|| {
        in_either_order(graph, value, Add, |own, mask| {
            let scores = as_scores(graph, own).filter(|_| graph.shape(own) == graph.shape(value))?;
            Some(Scores { mask: Some(mask), ..scores })
        })
    })
}

fn as_scores(graph: &Graph, value: Value) -> Option<Scores> {
    /// Far from the ends of a float's range, so that moving it changes only the rounding.
    const MODERATE: std::ops::Range<f32> = 1e-4..1e4;
    let unscaled = |value: Value| {
        as_multiple(graph, value).filter(|(_, factor)| MODERATE.contains(factor)).unwrap_or((value, 1.0))
    };
    let (product, scale) = unscaled(same_matrices(graph, value));
    let [(queries, first), (keys, second)] = as_product(graph, same_matrices(graph, product))?.map(unscaled);
    Some(Scores { queries, keys, scale: scale * first * second, mask: None })
}
