//! Finds attention that is spelled as two products around a softmax.

use crate::graph::operators::{AttentionOptions, Operator};
use crate::graph::{Graph, Result, Value};
use crate::layers::attention::ZeroRows;
use crate::layers::elementwise::Operation::{Add, Equal, Where};

/// A product's operands, and the positive factor that it is multiplied by.
struct Scores {
    operands: [Value; 2],
    scale: f32,
}

impl Graph {
    pub(super) fn match_attention(&mut self, value: Value, _users: &[usize]) -> Result<Option<Value>> {
        let Some([weights, values]) = self.as_batched_product(value) else { return Ok(None) };
        let weights = self.same_matrices(weights);
        let (softmax, zero_rows) = self
            .without_nan(weights)
            .map_or((weights, ZeroRows::Never), |softmax| (softmax, ZeroRows::Undefined));
        let rank = self.rank(softmax);
        if !matches!(self.operator(softmax), Operator::Softmax { axis } if axis + 1 == rank) {
            return Ok(None);
        }
        let scores = self.same_matrices(self.nodes[softmax].inputs[0]);
        let masked = || {
            self.in_either_order(scores, Add, |own, mask| {
                Some((self.as_scores(own).filter(|_| self.shape(own) == self.shape(scores))?, Some(mask)))
            })
        };
        let Some((Scores { operands: [queries, keys], scale }, mask)) =
            self.as_scores(scores).map(|found| (found, None)).or_else(masked)
        else {
            return Ok(None);
        };
        let batch = self.shape(scores)[..self.rank(scores) - 2].to_vec();
        let mut operands = [queries, keys, values];
        if operands.iter().any(|&operand| self.volume(operand) == 0) {
            return Ok(None);
        }
        for operand in &mut operands {
            *operand =
                self.reshape(*operand, &[&batch, &self.shape(*operand)[self.rank(*operand) - 2..]].concat())?;
        }
        operands[1] = self.transpose(operands[1])?;
        let result =
            self.attention(operands, mask, AttentionOptions { scale, is_causal: false, zero_rows })?;
        self.reshape(result, &self.nodes[value].shape.clone()).map(Some)
    }

    fn as_batched_product(&self, value: Value) -> Option<[Value; 2]> {
        matches!(self.operator(value), Operator::Matmul(_))
            .then(|| self.nodes[value].inputs[..].try_into().ok())?
    }

    /// Looks through a reshape that only regroups the batch.
    fn same_matrices(&self, value: Value) -> Value {
        let before = self.before_reshape(value);
        let sides = |value: Value| self.shape(value).last_chunk::<2>();
        if sides(before) == sides(value) { before } else { value }
    }

    /// `where(isnan(x), 0, x)`, in which a front end has said `isnan` as `(x == x) == 0`.
    fn without_nan(&self, value: Value) -> Option<Value> {
        let [is_nan, zero, x] = self.operands_of(value, Where)?;
        let [is_number, falsehood] = self.operands_of(is_nan, Equal)?;
        let are_zeros = [zero, falsehood].iter().all(|&constant| self.as_scalar(constant) == Some(0.0));
        (are_zeros && self.operands_of(is_number, Equal)? == [x, x] && self.shape(x) == self.shape(value))
            .then_some(x)
    }

    fn as_scores(&self, value: Value) -> Option<Scores> {
        /// Far from the ends of a float's range, so that moving it changes only the rounding.
        const MODERATE: std::ops::Range<f32> = 1e-4..1e4;
        let unscaled = |value: Value| {
            self.as_multiple(value).filter(|(_, factor)| MODERATE.contains(factor)).unwrap_or((value, 1.0))
        };
        let (product, scale) = unscaled(self.same_matrices(value));
        let [(queries, first), (keys, second)] =
            self.as_batched_product(self.same_matrices(product))?.map(unscaled);
        Some(Scores { operands: [queries, keys], scale: scale * first * second })
    }
}
