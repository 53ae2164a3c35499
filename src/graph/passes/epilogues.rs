//! Moves the scales, shifts, residuals and functions that follow a convolution or a matrix product into its epilogue.

use crate::graph::operators::{Fused, Operator, View};
use crate::graph::tensor::inverse;
use crate::graph::{ElementType, Graph, Result, Settled, Value};
use crate::layers::elementwise::Operation::{self, Add, Div, Mul, Sub};
use crate::{Conv, Function};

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
    pub(super) fn fuse_into_product(&mut self, value: Value, users: &[usize]) -> Result<Option<Value>> {
        let Some((operation, operands)) = self.as_operation(value) else { return Ok(None) };
        let operands = operands.to_vec();
        let candidates = if matches!(operation, Add | Mul) { 2 } else { 1 };
        for (index, &operand) in operands.iter().enumerate().take(candidates) {
            let is_alike = self.shape(operand) == self.shape(value)
                && self.nodes[operand].settled == self.nodes[value].settled;
            let other = operands[operands.len() - 1 - index];
            if let Some(sole) = self.sole_product(operand, users).filter(|_| is_alike)
                && let Some(fused) = self.absorb(&sole, operation, other, value)?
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
                if matches!(operation, Mul | Div) {
                    let ones = self.filled(ElementType::F32, &[shape[axis]], 1)?;
                    let factors = if operation == Mul { list } else { self.apply(Div, &[ones, list])? };
                    if !self.scale_kernel(product, factors)? {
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

    /// Scales a convolution's filters instead of its output, if that is done only once or is less work.
    fn scale_kernel(&mut self, product: Value, factors: Value) -> Result<bool> {
        let Operator::Convolution(conv @ Conv { groups, .. }, _) = *self.operator(product) else {
            return Ok(false);
        };
        let kernel = self.nodes[product].inputs[1];
        let [is_steady, stays_steady] =
            [kernel, factors].map(|value| self.nodes[value].settled != Settled::InEachRun);
        // The matrix product's kernel scales its sums for free.
        let is_less_work = conv.kernel_size != [1; _] && 4 * self.volume(kernel) < self.volume(product);
        if if is_steady { !stays_steady } else { !is_less_work } {
            return Ok(false);
        }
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
