//! What a convolution or a matrix product has taken over from the operators after it.

use super::Elementwise;
use crate::Function;
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::Tensor;
use crate::graph::run::Frame;
use crate::graph::{ElementType, Node, Result};
use crate::kernels::epilogue::Epilogue;
use crate::layers::elementwise::{Formula, Instruction, Operation};

/// `function((sum + offset) · scale + bias + residual)`. Each term is given by its place among the operands.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Fused {
    /// Only a convolution with a live kernel has it, and only together with a scale.
    pub offset: Option<usize>,
    pub scale: Option<usize>,
    pub bias: Option<usize>,
    pub residual: Option<usize>,
    pub function: Function,
}

/// A residual can only join sums that have its strides. Another one takes a step of its own.
pub struct LateResidual {
    residual: Tensor,
    function: Function,
}

impl Fused {
    /// Appends the terms to the tensors that a product's step reads, and gives their places among those.
    pub fn plan(
        &self,
        planner: &mut Planner,
        node: &Node,
        result: &Tensor,
        reads: &mut Vec<Tensor>,
    ) -> Result<(Self, Option<LateResidual>)> {
        let mut planned = *self;
        for term in [&mut planned.offset, &mut planned.scale, &mut planned.bias].into_iter().flatten() {
            reads.push(planner.dense(node.inputs[*term], &[0])?);
            *term = reads.len() - 1;
        }
        let Some(term) = self.residual else { return Ok((planned, None)) };
        let residual = planner.tensor(node.inputs[term])?;
        if residual.has_strides(&result.strides) {
            reads.push(residual);
            return Ok((Self { residual: Some(reads.len() - 1), ..planned }, None));
        }
        let late = LateResidual { residual, function: self.function };
        Ok((Self { residual: None, function: Function::Identity, ..planned }, Some(late)))
    }

    /// Of what [`Self::plan`] has given, without the offset.
    pub fn epilogue<'a>(&self, frame: &Frame<'_, 'a>) -> Epilogue<'a> {
        let [scale, bias, residual] =
            [self.scale, self.bias, self.residual].map(|term| term.map(|index| frame.input(index)));
        Epilogue { scale, bias, residual, function: self.function }
    }
}

impl LateResidual {
    pub fn add_to(self, planner: &mut Planner, result: &Tensor) {
        let compute = |operation| Instruction::Compute(Formula::Apply(operation, ElementType::F32));
        let mut instructions = vec![Instruction::Load(0), Instruction::Load(1), compute(Operation::Add)];
        if self.function != Function::Identity {
            instructions.push(compute(Operation::Function(self.function)));
        }
        Elementwise::new(instructions).add_step(planner, &[*result, self.residual], result);
    }
}
