//! What a convolution or a matrix product has taken over from the operators after it.

use crate::Function;
use crate::graph::lowering::Lowering;
use crate::graph::program::Operands;
use crate::graph::tensor::Tensor;
use crate::graph::{Result, Value};
use crate::kernels::epilogue::Epilogue;
use crate::layers::elementwise::{Instruction, Operation};

/// `function(sum · scale + bias + residual)`. Each term is given by its place among the inputs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fused {
    pub scale: Option<usize>,
    pub bias: Option<usize>,
    pub residual: Option<usize>,
    pub function: Function,
}

impl Fused {
    pub fn epilogue<'a>(&self, operands: &Operands<'_, 'a>) -> Epilogue<'a> {
        let [scale, bias, residual] =
            [self.scale, self.bias, self.residual].map(|term| term.map(|index| operands.input(index)));
        Epilogue { scale, bias, residual, function: self.function }
    }
}

impl Lowering<'_> {
    /// Has `product` plan its step with the epilogue's tensors after its own `reads`. A residual can only join sums that
    /// have its strides, so otherwise it is added by a step of its own.
    pub(super) fn with_epilogue(
        &mut self,
        value: Value,
        fused: &Fused,
        mut reads: Vec<Tensor>,
        result: &Tensor,
        product: impl FnOnce(&mut Self, &[&Tensor], Fused) -> Result<()>,
    ) -> Result<()> {
        let inputs = &self.graph.nodes[value].inputs;
        let mut add = |tensor: Tensor| {
            reads.push(tensor);
            reads.len() - 1
        };
        let scale = fused.scale.map(|index| self.dense(inputs[index], &[0])).transpose()?.map(&mut add);
        let bias = fused.bias.map(|index| self.dense(inputs[index], &[0])).transpose()?.map(&mut add);
        let residual = fused.residual.map(|index| self.tensor(inputs[index])).transpose()?;
        let late = residual.clone().filter(|residual| !residual.has_strides(&result.strides));
        let residual = residual.filter(|_| late.is_none()).map(add);
        let function = if late.is_some() { Function::Identity } else { fused.function };
        product(self, &reads.iter().collect::<Vec<_>>(), Fused { scale, bias, residual, function })?;
        if let Some(residual) = late {
            let mut program =
                vec![Instruction::Load(0), Instruction::Load(1), Instruction::Apply(Operation::Add)];
            program.extend(
                (fused.function != Function::Identity)
                    .then_some(Instruction::Apply(Operation::Function(fused.function))),
            );
            self.chain(program, &[result.clone(), residual], result);
        }
        Ok(())
    }
}
