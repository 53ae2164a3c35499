//! Moves the scales, shifts, residuals and functions that follow a convolution or a matrix product into its epilogue.
//!
//! An epilogue does what the separate operators do, in their order. Only learned weights allow more: there nobody
//! counts on an exact sum, so a moderate factor may move into the kernel and across the bias.

use crate::graph::operators::{Fused, Operator, View};
use crate::graph::tensor::inverse;
use crate::graph::{ElementType, Graph, Input, Result, Settled, Value};
use crate::layers::convolution::is_hand_made_weight;
use crate::layers::elementwise::Operation::{self, Add, Div, Mul, Sub};
use crate::runtime::Context;
use crate::{Conv, Function};

/// A weight or a bias that is multiplied by such a factor stays far from the ends of a float's range.
const MODERATE: std::ops::Range<f32> = 1e-20..1e6;

/// A product that nothing sees but one operator, through some views.
struct Sole {
    product: Value,
    fused: Fused,
    /// From the operator back to the product.
    views: Vec<Value>,
    /// That of the product's channels, as the operator sees it.
    axis: usize,
}

impl Graph {
    pub(super) fn fuse_into_product(
        &mut self,
        value: Value,
        users: &[usize],
        inputs: &[Input],
    ) -> Result<Option<Value>> {
        let Some((operation, operands)) = self.as_operation(value) else { return Ok(None) };
        let operands = operands.to_vec();
        let candidates = if matches!(operation, Add | Mul) { 2 } else { 1 };
        for (index, &operand) in operands.iter().enumerate().take(candidates) {
            let is_alike = self.shape(operand) == self.shape(value)
                && self.nodes[operand].settled == self.nodes[value].settled;
            let other = operands[operands.len() - 1 - index];
            if let Some(sole) = self.sole_product(operand, users).filter(|_| is_alike)
                && let Some(fused) = self.absorb(&sole, operation, other, value, inputs)?
            {
                let (Operator::Convolution(_, own) | Operator::Matmul(own)) =
                    &mut self.nodes[sole.product].operator
                else {
                    continue;
                };
                *own = fused;
                return Ok(Some(operand));
            }
        }
        Ok(None)
    }

    fn sole_product(&self, mut value: Value, users: &[usize]) -> Option<Sole> {
        const MAX_VIEWS: usize = 4;
        let mut views = Vec::new();
        let (fused, mut axis) = loop {
            match self.operator(value) {
                _ if users[value] != 1 || views.len() > MAX_VIEWS => return None,
                Operator::Convolution(_, fused) => break (*fused, 1),
                Operator::Matmul(fused) => break (*fused, self.rank(value) - 1),
                Operator::View(View::Reshape | View::Permute(_)) => views.push(value),
                _ => return None,
            }
            value = self.nodes[value].inputs[0];
        };
        for &view in views.iter().rev() {
            let (old, new) = (self.shape(self.nodes[view].inputs[0]), self.shape(view));
            let inner = |shape: &[usize], axis: usize| crate::graph::volume(&shape[axis + 1..]);
            axis = match self.operator(view) {
                Operator::View(View::Permute(order)) => inverse(order)[axis],
                _ => (0..new.len())
                    .find(|&own| new[own] == old[axis] && inner(new, own) == inner(old, axis))?,
            };
        }
        (fused.function == Function::Identity).then_some(Sole { product: value, fused, views, axis })
    }

    /// The epilogue that also does `operation`, if there is one. Only then has the product changed.
    fn absorb(
        &mut self,
        sole: &Sole,
        operation: Operation,
        other: Value,
        user: Value,
        inputs: &[Input],
    ) -> Result<Option<Fused>> {
        let Sole { product, mut fused, axis, .. } = *sole;
        let (shape, own) = (self.shape(user).to_vec(), self.shape(other));
        let is_for_channels =
            own.iter().rev().zip((0..shape.len()).rev()).all(|(&side, at)| side == 1 || at == axis);
        match operation {
            Operation::Function(function) => fused.function = function,
            _ if fused.residual.is_some() => return Ok(None),
            Add | Sub | Mul | Div if is_for_channels => {
                let list = self.reshape(other, &[self.volume(other)])?;
                let list = self.expand(list, &[shape[axis]])?;
                let is_scale = matches!(operation, Mul | Div);
                let keeps_order =
                    operation != Div && fused.bias.is_none() && !(is_scale && fused.scale.is_some());
                let may_reorder = (is_scale || !keeps_order)
                    && self.has_learned_weights(product, inputs)?
                    && (!is_scale || self.are_moderate(list, inputs)?);
                if !keeps_order && !may_reorder {
                    return Ok(None);
                }
                if is_scale {
                    let ones = self.filled(ElementType::F32, &[shape[axis]], 1)?;
                    let factors = if operation == Mul { list } else { self.apply(Div, &[ones, list])? };
                    if !(may_reorder && self.scale_kernel(product, factors)?) {
                        self.combine(product, &mut fused.scale, Mul, factors)?;
                    }
                }
                if fused.bias.is_some() || operation == Add {
                    self.combine(product, &mut fused.bias, operation, list)?;
                } else if operation == Sub {
                    let negated = self.apply_to_scalar(Mul, list, -1.0)?;
                    self.combine(product, &mut fused.bias, Add, negated)?;
                }
            }
            Add if own == shape => {
                let mut residual = other;
                for &view in &sole.views {
                    residual = match self.operator(view).clone() {
                        Operator::View(View::Permute(order)) => self.permute(residual, &inverse(&order))?,
                        _ => self.reshape(residual, &self.nodes[self.nodes[view].inputs[0]].shape.clone())?,
                    };
                }
                self.combine(product, &mut fused.residual, Add, residual)?;
            }
            _ => return Ok(None),
        }
        Ok(Some(fused))
    }

    /// Makes `value` a term of the product's epilogue, or combines it with the one that is there.
    fn combine(
        &mut self,
        product: Value,
        term: &mut Option<usize>,
        operation: Operation,
        value: Value,
    ) -> Result<()> {
        if let Some(index) = *term {
            self.nodes[product].inputs[index] =
                self.apply(operation, &[self.nodes[product].inputs[index], value])?;
        } else {
            *term = Some(self.nodes[product].inputs.len());
            self.nodes[product].inputs.push(value);
        }
        Ok(())
    }

    /// Whether they are steady, and their first slice is not hand-made.
    fn has_learned_weights(&mut self, product: Value, inputs: &[Input]) -> Result<bool> {
        let weights = self.nodes[product].inputs[1];
        if self.nodes[weights].settled == Settled::InEachRun || self.volume(weights) == 0 {
            return Ok(false);
        }
        let first = self.slice(weights, 0, 0, 1, 1)?;
        Ok(!self.evaluate(first, &Context::default(), inputs)?.iter().copied().all(is_hand_made_weight))
    }

    fn are_moderate(&self, factors: Value, inputs: &[Input]) -> Result<bool> {
        if self.nodes[factors].settled == Settled::InEachRun {
            return Ok(false);
        }
        let factors = self.evaluate(factors, &Context::default(), inputs)?;
        Ok(factors.iter().all(|factor| MODERATE.contains(&factor.abs())))
    }

    /// Scales a convolution's filters instead of its output.
    fn scale_kernel(&mut self, product: Value, factors: Value) -> Result<bool> {
        let Operator::Convolution(conv @ Conv { groups, .. }, _) = *self.operator(product) else {
            return Ok(false);
        };
        let kernel = self.nodes[product].inputs[1];
        let shape = self.shape(kernel).to_vec();
        let (grouped, mut along) =
            ([&[groups, shape[0] / groups], &shape[1..]].concat(), vec![1; shape.len() + 1]);
        (along[0], along[1 + usize::from(conv.is_transposed)]) = (groups, conv.output_channels / groups);
        let operands = [self.reshape(kernel, &grouped)?, self.reshape(factors, &along)?];
        let scaled = self.apply(Mul, &operands)?;
        self.nodes[product].inputs[1] = self.reshape(scaled, &shape)?;
        Ok(true)
    }
}
