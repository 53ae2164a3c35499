//! ONNX Runtime's own operators on floats, which its optimiser and its model builder write.

use super::arithmetic::{plus, scaled_product};
use super::{Definition, activations, define, fused_attention, reductions};
use crate::Function::Gelu;
use crate::graph::operators::{self as ops, Affine, Negative, Norm, Real, apply};
use crate::graph::{ElementType, Result, Side, Value};
use crate::layers::elementwise::Operation::{self, Add, Equal, Function, GeluByTanh};
use crate::layers::reduce::Reduction;
use crate::onnx::call::Call;

const EPSILON: f32 = 1e-12;

pub static DEFINITIONS: &[Definition] = &[
    define("SimplifiedLayerNormalization", 2, "axis epsilon stash_type", reductions::rms_norm),
    define(
        "com.microsoft.Attention",
        7,
        "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim \
         scale unidirectional",
        fused_attention::projecting,
    ),
    define("com.microsoft.BiasGelu", 2, "", |call| after_bias(call, Function(Gelu))),
    define("com.microsoft.EmbedLayerNormalization", 9, "epsilon mask_index_type", embedding_norm),
    define("com.microsoft.FastGelu", 2, "", |call| after_bias(call, GeluByTanh)),
    define("com.microsoft.FusedMatMul", 2, "alpha transA transB transBatchA transBatchB", product),
    define("com.microsoft.Gelu", 1, "", |call| after_bias(call, Function(Gelu))),
    define(
        "com.microsoft.GroupQueryAttention",
        17,
        "causal do_rotary kv_num_heads local_window_size num_heads qk_output rotary_interleaved scale \
         smooth_softmax softcap",
        fused_attention::group_query,
    ),
    define(
        "com.microsoft.MultiHeadAttention",
        10,
        "mask_filter_value num_heads scale unidirectional",
        fused_attention::multi_head,
    ),
    define("com.microsoft.QuickGelu", 1, "alpha", |call| activations::swish(call, 1.702)),
    define(
        "com.microsoft.RotaryEmbedding",
        4,
        "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
        fused_attention::rotary_embedding,
    ),
    define("com.microsoft.SkipLayerNormalization", 5, "epsilon", |call| skip_norm(call, true)),
    define("com.microsoft.SkipSimplifiedLayerNormalization", 4, "epsilon", |call| skip_norm(call, false)),
];

fn after_bias(call: &mut Call, function: Operation) -> Result<Value> {
    let biased = plus(call.graph, call.input(0)?, call.optional(1))?;
    apply(call.graph, function, &[biased])
}

fn product(call: &mut Call) -> Result<Value> {
    for (index, name) in ["transBatchA", "transBatchB"].into_iter().enumerate() {
        let x = call.input(index)?;
        let rank = call.graph.rank(x);
        if call.flag(name)? && rank > 2 {
            let order: Vec<usize> = (1..rank - 1).chain([0, rank - 1]).collect();
            call.inputs[index] = Some(ops::permute(call.graph, x, &order)?);
        }
    }
    scaled_product(call)
}

fn norm_of_rows(call: &mut Call, x: Value, affine: Affine, is_centred: bool) -> Result<Value> {
    call.graph.require_axis(x, 0)?;
    let norm = Norm { epsilon: Real(call.float("epsilon", EPSILON)?), is_centred };
    ops::normalise(call.graph, norm, x, call.graph.rank(x) - 1, affine)
}

/// A norm of a sum. Its other outputs are the statistics, and that sum.
fn skip_norm(call: &mut Call, is_centred: bool) -> Result<Value> {
    let shift = call.optional(3).filter(|_| is_centred);
    let biased = plus(call.graph, call.input(0)?, call.optional(3 + usize::from(is_centred)))?;
    let sum = apply(call.graph, Add, &[biased, call.input(1)?])?;
    let result = norm_of_rows(call, sum, Affine { scale: Some(call.input(2)?), shift }, is_centred)?;
    let epsilon = call.float("epsilon", EPSILON)?;
    let graph = &mut *call.graph;
    let last = [graph.rank(sum) - 1];
    let mut mean = ops::reduce(graph, Reduction::Mean, sum, &last)?;
    if !is_centred {
        mean = ops::filled(graph, ElementType::F32, &graph.shape(mean), 0)?;
    }
    let variance = ops::variance(graph, sum, mean, &last)?;
    let one = ops::scalar(graph, 1.0)?;
    let factor = ops::norm_factor(graph, one, variance, epsilon)?;
    call.outputs(&[result, mean, factor, sum])
}

/// The norm of the embeddings of words, positions and segments. Its other outputs are each sequence's length, and the sum.
fn embedding_norm(call: &mut Call) -> Result<Value> {
    let (words, [batch, len]) = call.of_rank(0)?;
    let positions = call.optional(8).map_or_else(|| ops::positions(call.graph, len), Ok)?;
    let mut sum = ops::gather(call.graph, call.input(2)?, 0, words, Negative::IsRefused)?;
    for (table, indices) in [(3, Some(positions)), (4, call.optional(1))] {
        let Some(indices) = indices else { continue };
        let embeddings = ops::gather(call.graph, call.input(table)?, 0, indices, Negative::IsRefused)?;
        sum = apply(call.graph, Add, &[sum, embeddings])?;
    }
    let result =
        norm_of_rows(call, sum, Affine { scale: Some(call.input(5)?), shift: Some(call.input(6)?) }, true)?;
    let mask =
        call.optional(7).map_or_else(|| ops::filled(call.graph, ElementType::I32, &[batch, len], 0), Ok)?;
    let is_token = ops::apply_to_side(call.graph, Equal, mask, Side::ONE)?;
    let ones = ops::cast(call.graph, is_token, ElementType::I32)?;
    let lengths = ops::reduce(call.graph, Reduction::Sum, ones, &[1])?;
    let lengths = ops::reshape(call.graph, lengths, &[batch])?;
    call.outputs(&[result, lengths, sum])
}
