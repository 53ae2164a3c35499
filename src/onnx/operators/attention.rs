//! What all spellings of attention share, and the standard ones. Heads are `[batch][head][position][width]`.

use super::arithmetic::{plus, scaled};
use super::generators::positions;
use crate::graph::operators::{
    self as ops, Attention, Margins, Negative, PadMode, Real, apply, apply_to_scalar, apply_to_side,
};
use crate::graph::{ElementType, Graph, Result, Side, Value, ensure, refusal};
use crate::layers::attention::ZeroRows;
use crate::layers::elementwise::Operation::*;
use crate::layers::reduce::Reduction;
use crate::onnx::call::Call;

const SWAP_HEADS_AND_POSITIONS: [usize; 4] = [0, 2, 1, 3];

pub fn sides_of(graph: &Graph, heads: Value) -> Result<[Side; 4]> {
    graph
        .shape(heads)
        .try_into()
        .map_err(|_| refusal!(Invalid, "{} is not a batch of heads", graph.show(heads)))
}

/// From `[batch][position][head · width]`.
pub fn split_heads(graph: &mut Graph, x: Value, count: Side) -> Result<Value> {
    let [batch, len, all] = graph
        .shape(x)
        .try_into()
        .map_err(|_| refusal!(Invalid, "{} cannot be split into heads", graph.show(x)))?;
    let width = graph.sides.div(all, count);
    let split = ops::reshape(graph, x, &[batch, len, count, width])?;
    ops::permute(graph, split, &SWAP_HEADS_AND_POSITIONS)
}

pub fn join_heads(graph: &mut Graph, heads: Value) -> Result<Value> {
    let moved = ops::permute(graph, heads, &SWAP_HEADS_AND_POSITIONS)?;
    ops::flatten_from(graph, moved, 2)
}

/// The heads of a cache, if there is one, and then the new ones.
pub fn after_past(graph: &mut Graph, past: Option<Value>, new: Value) -> Result<Value> {
    past.map_or(Ok(new), |past| ops::concat(graph, &[past, new], 2))
}

/// What is added to the scores: 0 where a key is seen, and `hidden` elsewhere.
pub fn as_bias(graph: &mut Graph, is_seen: Value, hidden: f32) -> Result<Value> {
    let [zero, hidden] = [ops::scalar(graph, 0.0)?, ops::scalar(graph, hidden)?];
    apply(graph, Where, &[is_seen, zero, hidden])
}

/// One attention, in the making.
pub struct Attending {
    pub queries: Value,
    pub keys: Value,
    pub values: Value,
    /// Without one, it is the reciprocal of the root of the width.
    pub scale: Option<f32>,
    /// Scores are squeezed between this and its negative, unless it is 0.
    pub soft_cap: f32,
    pub bias: Option<Value>,
    /// Query `i` sees the keys up to `i`. Other masks are part of the bias.
    pub is_causal: bool,
}

/// The keys that a query sees, around its own position among them.
pub struct Window {
    /// The position of the first query: a scalar, or one for each sequence with three more axes.
    pub offset: Value,
    pub before: Option<i64>,
    pub after: Option<i64>,
}

impl Attending {
    pub fn new([queries, keys, values]: [Value; 3], scale: Option<f32>) -> Self {
        Self { queries, keys, values, scale, soft_cap: 0.0, bias: None, is_causal: false }
    }

    pub fn add_bias(&mut self, graph: &mut Graph, bias: Value) -> Result<()> {
        self.bias = Some(plus(graph, bias, self.bias)?);
        Ok(())
    }

    pub fn restrict(&mut self, graph: &mut Graph, is_seen: Value) -> Result<()> {
        as_bias(graph, is_seen, f32::NEG_INFINITY).and_then(|bias| self.add_bias(graph, bias))
    }

    pub fn key_positions(&self, graph: &mut Graph) -> Result<Value> {
        positions(graph, sides_of(graph, self.keys)?[2], 0)
    }

    pub fn restrict_to(&mut self, graph: &mut Graph, window: Window) -> Result<()> {
        let starts_at_zero =
            ops::listed(graph, window.offset).is_some_and(|listed| listed.words == [Side::ZERO]);
        if starts_at_zero && window.before.is_none() && window.after == Some(0) {
            self.is_causal = true;
            return Ok(());
        }
        let queries = positions(graph, sides_of(graph, self.queries)?[2], 1)?;
        let own = apply(graph, Add, &[queries, window.offset])?;
        let keys = self.key_positions(graph)?;
        for (reach, [low, high]) in [(window.before, [own, keys]), (window.after, [keys, own])] {
            let Some(reach) = reach else { continue };
            let limit = apply_to_side(graph, Add, high, Side::Fixed(reach.min(i32::MAX.into())))?;
            let is_seen = apply(graph, GreaterOrEqual, &[limit, low])?;
            self.restrict(graph, is_seen)?;
        }
        Ok(())
    }

    /// The keys or the values, with each head repeated for its group of queries.
    fn for_each_query_head(&self, graph: &mut Graph, x: Value) -> Result<Value> {
        let heads = sides_of(graph, self.queries)?[1];
        let [batch, own, len, width] = sides_of(graph, x)?;
        let group = graph.sides.div(heads, own);
        let once = ops::unsqueeze(graph, x, 2)?;
        let repeated = ops::expand(graph, once, &[batch, own, group, len, width])?;
        ops::reshape(graph, repeated, &[batch, heads, len, width])
    }

    fn scale(&self, graph: &mut Graph) -> Result<f32> {
        let width = sides_of(graph, self.queries)?[3];
        match self.scale {
            Some(scale) => Ok(scale),
            None if graph.sides.is_survey() => Ok(1.0),
            None => Ok(1.0 / (graph.sides.pin(width)? as f32).sqrt()),
        }
    }

    /// A query that sees no key gives zeros.
    pub fn finish(&self, graph: &mut Graph) -> Result<Value> {
        let scale = self.scale(graph)?;
        let keys = self.for_each_query_head(graph, self.keys)?;
        let values = self.for_each_query_head(graph, self.values)?;
        let is_empty = sides_of(graph, keys)?[2..].iter().any(|&side| graph.sides.is_zero(side));
        if self.soft_cap > 0.0 || is_empty || !(scale.is_normal() && scale > 0.0) {
            let [.., weights] = self.stages(graph)?;
            return ops::matmul(graph, weights, values);
        }
        let options =
            Attention { scale: Real(scale), is_causal: self.is_causal, zero_rows: ZeroRows::Masked };
        ops::attention(graph, [self.queries, keys, values], self.bias, options)
    }

    /// In small operators: the scores, those after the cap, those with the bias, and the weights.
    pub fn stages(&self, graph: &mut Graph) -> Result<[Value; 4]> {
        let keys = self.for_each_query_head(graph, self.keys)?;
        let columns = ops::transpose(graph, keys)?;
        let products = ops::matmul(graph, self.queries, columns)?;
        let scores = self.scale(graph).and_then(|scale| scaled(graph, products, scale))?;
        let mut capped = scores;
        if self.soft_cap > 0.0 {
            let ratios = apply_to_scalar(graph, Div, scores, self.soft_cap)?;
            capped =
                apply(graph, Tanh, &[ratios]).and_then(|squeezed| scaled(graph, squeezed, self.soft_cap))?;
        }
        let mut biased = plus(graph, capped, self.bias)?;
        if self.is_causal {
            let operands =
                [positions(graph, sides_of(graph, self.queries)?[2], 1)?, self.key_positions(graph)?];
            let is_seen = apply(graph, GreaterOrEqual, &operands)?;
            biased = as_bias(graph, is_seen, f32::NEG_INFINITY)
                .and_then(|bias| plus(graph, biased, Some(bias)))?;
        }
        let largest = ops::reduce(graph, Reduction::Max, biased, &[3])?;
        let sees_nothing = apply_to_scalar(graph, Equal, largest, f32::NEG_INFINITY)?;
        let operands = [sees_nothing, ops::scalar(graph, 0.0)?, ops::softmax(graph, biased, 3)?];
        Ok([scores, capped, biased, apply(graph, Where, &operands)?])
    }
}

/// A mask may be of truth values, and shorter than the keys.
fn standard_bias(graph: &mut Graph, mask: Value, keys: Side) -> Result<Value> {
    graph.require_axis(mask, 0)?;
    let bias = if graph.element(mask) == ElementType::Bool {
        as_bias(graph, mask, f32::NEG_INFINITY)
    } else {
        ops::cast(graph, mask, ElementType::F32)
    }?;
    let shape = graph.shape(bias);
    let mut margins = vec![Margins { before: Side::ZERO, after: Side::ZERO }; shape.len()];
    margins[shape.len() - 1].after = graph.sides.sub(keys, shape[shape.len() - 1]);
    let hidden = ops::scalar(graph, f32::NEG_INFINITY)?;
    ops::pad(graph, bias, &margins, PadMode::Constant(hidden))
}

/// The softmax is always in `float32`, whatever `softmax_precision` asks for.
pub fn standard(call: &mut Call) -> Result<Value> {
    let is_joined = call.graph.rank(call.input(0)?) == 3;
    let mut heads = |index: usize, name: &str| {
        let x = call.input(index)?;
        if is_joined { split_heads(call.graph, x, call.count(name)?) } else { Ok(x) }
    };
    let [queries, new_keys, new_values] =
        [heads(0, "q_num_heads")?, heads(1, "kv_num_heads")?, heads(2, "kv_num_heads")?];
    let keys = after_past(call.graph, call.optional(4), new_keys)?;
    let values = after_past(call.graph, call.optional(5), new_values)?;
    let scale = call.has("scale").then_some(call.float("scale", 0.0)?);
    let mut attending =
        Attending { soft_cap: call.float("softcap", 0.0)?, ..Attending::new([queries, keys, values], scale) };
    let reach = |name: &str| call.integer(name, -1).map(|size| (size >= 0).then_some(size));
    let before = reach("left_window_size")?;
    let after = if call.flag("is_causal")? { Some(0) } else { reach("right_window_size")? };
    let stage = call.integer("qk_matmul_output_mode", 0)?;
    let [mask, past, lengths] = [3, 4, 6].map(|index| call.optional(index));
    let wants_stage = call.wants_output(3);
    let graph = &mut *call.graph;
    if let Some(mask) = mask {
        attending.bias = Some(standard_bias(graph, mask, sides_of(graph, keys)?[2])?);
    }
    let remembered = past.map_or(Ok(Side::ZERO), |past| sides_of(graph, past).map(|sides| sides[2]))?;
    let mut offset = ops::number(graph, ElementType::I64, remembered)?;
    if let Some(lengths) = lengths {
        let lengths = ops::with_trailing_axes(graph, lengths, 3)?;
        let operands = [lengths, attending.key_positions(graph)?];
        apply(graph, Greater, &operands).and_then(|is_real| attending.restrict(graph, is_real))?;
        offset = apply_to_side(graph, Sub, lengths, sides_of(graph, queries)?[2])?;
    }
    attending.restrict_to(graph, Window { offset, before, after })?;
    let result = attending.finish(graph)?;
    let mut outputs = vec![if is_joined { join_heads(graph, result)? } else { result }, keys, values];
    if wants_stage {
        let stages = attending.stages(graph)?;
        outputs.push(
            *stages
                .get(stage as usize)
                .ok_or_else(|| refusal!(Invalid, "its qk_matmul_output_mode is {stage}"))?,
        );
    }
    call.outputs(&outputs)
}

/// Turns pairs of a head's first floats by angles that follow from the position.
#[derive(Clone, Copy)]
pub struct Rotation {
    /// `[batch][position][pair]`.
    pub cosines: Value,
    pub sines: Value,
    /// The floats of a pair are neighbours. Otherwise one lies in each half.
    pub is_interleaved: bool,
}

impl Rotation {
    /// From tables with a row for each position.
    pub fn at(self, graph: &mut Graph, positions: Value) -> Result<Self> {
        let [cosines, sines] = [self.cosines, self.sines]
            .map(|table| ops::gather(graph, table, 0, positions, Negative::IsRefused));
        Ok(Self { cosines: cosines?, sines: sines?, ..self })
    }

    /// `turned` floats are rotated, or all if that is 0.
    pub fn apply(self, graph: &mut Graph, heads: Value, turned: Side) -> Result<Value> {
        let [batch, count, len, width] = sides_of(graph, heads)?;
        let turned = if turned == Side::ZERO { width } else { turned };
        let two = Side::Fixed(2);
        let pairs = graph.sides.div(turned, two);
        let [cosines, sines] = [self.cosines, self.sines].map(|table| {
            ensure!(graph.rank(table) == 3, Invalid, "its angles have the shape {}", graph.show(table));
            let needed = ops::slice(graph, table, 2, Side::ZERO, pairs)?;
            let for_heads = ops::unsqueeze(graph, needed, 1)?;
            ops::unsqueeze(graph, for_heads, 3 + usize::from(self.is_interleaved))
        });
        let [cosines, sines] = [cosines?, sines?];
        let (axis, inner) = if self.is_interleaved { (4, [pairs, two]) } else { (3, [two, pairs]) };
        let front = ops::slice(graph, heads, 3, Side::ZERO, turned)?;
        let split = ops::reshape(graph, front, &[batch, count, len, inner[0], inner[1]])?;
        // Each result is the first of its pair times one factor, plus the second times another.
        let negated = ops::negate(graph, sines)?;
        let mut total = None;
        for (member, factors) in [[cosines, sines], [negated, cosines]].into_iter().enumerate() {
            let operands = [
                ops::slice(graph, split, axis, member.into(), Side::ONE)?,
                ops::concat(graph, &factors, axis)?,
            ];
            let term = apply(graph, Mul, &operands)?;
            total = Some(plus(graph, term, total)?);
        }
        let front = ops::reshape(graph, total.expect("a pair has members"), &[batch, count, len, turned])?;
        let others = graph.sides.sub(width, turned);
        let back = ops::slice(graph, heads, 3, turned, others)?;
        ops::concat(graph, &[front, back], 3)
    }
}

/// Rotates the first input, whose heads may be joined.
pub fn rotate_input(
    call: &mut Call,
    rotation: Rotation,
    heads: impl FnOnce(&mut Call) -> Result<Side>,
) -> Result<Value> {
    let x = call.input(0)?;
    let turned = Side::Fixed(call.integer("rotary_embedding_dim", 0)?);
    if call.graph.rank(x) != 3 {
        return rotation.apply(call.graph, x, turned);
    }
    let count = heads(call)?;
    let split = split_heads(call.graph, x, count)?;
    let rotated = rotation.apply(call.graph, split, turned)?;
    join_heads(call.graph, rotated)
}

pub fn rotary_embedding(call: &mut Call) -> Result<Value> {
    let given = Rotation {
        cosines: call.input(1)?,
        sines: call.input(2)?,
        is_interleaved: call.flag("interleaved")?,
    };
    let rotation = call.optional(3).map_or(Ok(given), |positions| given.at(call.graph, positions))?;
    rotate_input(call, rotation, |call| call.count("num_heads"))
}
