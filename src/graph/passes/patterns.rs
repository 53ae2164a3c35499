//! Finds the functions and the layer norms that a model spells in small operators.

use crate::Function;
use crate::graph::operators::Operator;
use crate::graph::{ElementType, Graph, Result, Value};
use crate::layers::elementwise::Operation::{self, Add, Div, Erf, Mul, Sqrt, Sub};
use crate::layers::reduce::Reduction;
use std::f32::consts::FRAC_1_SQRT_2;

/// Files round their constants to a float, or nearly.
fn is_near(found: f32, wanted: f32) -> bool {
    (found - wanted).abs() <= 1e-6 * wanted.abs()
}

impl Graph {
    pub(super) fn match_pattern(&mut self, value: Value, users: &[usize]) -> Result<Option<Value>> {
        if let Some((function, x)) = self
            .as_gated(value)
            .or_else(|| self.as_gelu(value))
            .filter(|&(_, x)| self.shape(x) == self.shape(value))
        {
            return self.function(function, x).map(Some);
        }
        let norm = self.as_layer_norm(value).or_else(|| self.as_norm_with_term(value, users));
        norm.map(|(x, terms, epsilon)| self.layer_norm(x, self.rank(x) - 1, terms, epsilon)).transpose()
    }

    /// What it is, without a constant that is added to it.
    fn without_term(&self, value: Value, term: f32) -> Option<Value> {
        self.in_either_order(value, Add, |x, constant| is_near(self.as_scalar(constant)?, term).then_some(x))
    }

    fn is_multiple_of(&self, value: Value, x: Value, factor: f32) -> bool {
        self.as_multiple(value).is_some_and(|(own, found)| own == x && is_near(found, factor))
    }

    /// `x · sigmoid(x)`, or the same with the hard sigmoid.
    fn as_gated(&self, value: Value) -> Option<(Function, Value)> {
        self.in_either_order(value, Mul, |x, gate| match self.as_operation(gate)? {
            (Operation::Function(Function::Sigmoid), &[own]) if own == x => Some((Function::Silu, x)),
            (Operation::Function(Function::Clamp(0.0, 1.0)), &[line]) => self
                .is_multiple_of(self.without_term(line, 0.5)?, x, 1.0 / 6.0)
                .then_some((Function::Hardswish, x)),
            _ => None,
        })
    }

    /// The product of `x`, a half and `1 + erf(x / √2)`, in any order.
    fn as_gelu(&self, value: Value) -> Option<(Function, Value)> {
        let is_gate = |gate: Value, x: Value| {
            let erf = self.without_term(gate, 1.0).and_then(|erf| self.operands_of(erf, Erf));
            erf.is_some_and(|[scaled]| self.is_multiple_of(scaled, x, FRAC_1_SQRT_2))
        };
        self.in_either_order(value, Mul, |pair, single| {
            let [a, b] = self.operands_of(pair, Mul)?;
            let orders = [
                [single, a, b],
                [single, b, a],
                [a, single, b],
                [a, b, single],
                [b, single, a],
                [b, a, single],
            ];
            let found = orders
                .into_iter()
                .find(|&[x, half, gate]| self.as_scalar(half) == Some(0.5) && is_gate(gate, x));
            found.map(|[x, ..]| (Function::Gelu, x))
        })
    }

    /// What it is the mean of, along the last axis.
    fn as_row_mean(&self, value: Value) -> Option<Value> {
        let Operator::Reduce { reduction: Reduction::Sum, axes, factor } = self.operator(value) else {
            return None;
        };
        let x = self.nodes[value].inputs[0];
        let last = self.rank(x).checked_sub(1)?;
        (axes[..] == [last]
            && *factor == 1.0 / self.shape(x)[last] as f64
            && self.element(x) == ElementType::F32)
            .then_some(x)
    }

    /// `(x − mean) / √(mean((x − mean)²) + epsilon)`.
    fn as_layer_norm(&self, value: Value) -> Option<(Value, [Option<Value>; 2], f32)> {
        let centred_of = |centred: Value| {
            self.operands_of(centred, Sub)
                .filter(|&[x, mean]| self.as_row_mean(mean) == Some(x))
                .map(|[x, _]| x)
        };
        let [centred, deviation] = self.operands_of(value, Div)?;
        let (x, [variance]) = (centred_of(centred)?, self.operands_of(deviation, Sqrt)?);
        self.in_either_order(variance, Add, |mean, epsilon| {
            let [a, b] = self.operands_of(self.as_row_mean(mean)?, Mul)?;
            let is_norm = a == b && centred_of(a)? == x && self.shape(x) == self.shape(value);
            is_norm.then_some((x, [None; 2], self.as_scalar(epsilon)?))
        })
    }

    /// A layer norm without a shift, and the scale or the shift that follows it.
    fn as_norm_with_term(&self, value: Value, users: &[usize]) -> Option<(Value, [Option<Value>; 2], f32)> {
        [Mul, Add].into_iter().find_map(|operation| {
            self.in_either_order(value, operation, |norm, term| {
                let (&Operator::LayerNorm { epsilon }, &[x, scale, shift]) =
                    (self.operator(norm), &self.nodes[norm].inputs[..])
                else {
                    return None;
                };
                let is_free = users[norm] == 1
                    && self.shape(term) == self.shape(scale)
                    && self.as_scalar(shift) == Some(0.0);
                match operation {
                    Mul if is_free && self.as_scalar(scale) == Some(1.0) => {
                        Some((x, [Some(term), None], epsilon))
                    }
                    Add if is_free => Some((x, [Some(scale), Some(term)], epsilon)),
                    _ => None,
                }
            })
        })
    }
}
