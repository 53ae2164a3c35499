//! Arithmetic on quantised tensors that leaves no floats in memory.

use super::element::ElementType;
use super::elementwise::{Operation, prelu};
use super::quantise::{Rounding, VECTORS, in_groups};
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// An operation of two operands, together with the conversions around it. It gives the bits of those separate steps.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct BetweenBytes {
    /// One of [`Self::OPERATIONS`].
    pub operation: Operation,
    pub first: Rounding,
    /// Without it, the second operand is floats.
    pub second: Option<Rounding>,
    pub result: Rounding,
}

impl BetweenBytes {
    pub const OPERATIONS: [Operation; 4] = [Operation::Add, Operation::Sub, Operation::Mul, Operation::Prelu];

    pub fn operand_types(self) -> [ElementType; 2] {
        [self.first.sign.element(), self.second.map_or(ElementType::F32, |second| second.sign.element())]
    }

    /// An operand may start where the result does.
    pub fn apply(self, isa: Isa, first: Src<u8>, second: Src<u8>, to: Dst<u8>) {
        in_groups(isa, [(first, 1), (second, self.operand_types()[1].size())], to, &|[first, second], to| {
            dispatch!(isa, simd => for at in (0..to.len()).step_by(VECTORS * simd.lanes()) {
                let a = self.first.floats_of(simd, first, at);
                let b = match self.second {
                    Some(rounding) => rounding.floats_of(simd, second, at),
                    None => second.cast::<f32>().load_vectors(simd, at),
                };
                let values = match self.operation {
                    Operation::Add => each!(simd, i < VECTORS => simd.add(a[i], b[i])),
                    Operation::Sub => each!(simd, i < VECTORS => simd.sub(a[i], b[i])),
                    Operation::Mul => each!(simd, i < VECTORS => simd.mul(a[i], b[i])),
                    _ => each!(simd, i < VECTORS => prelu(simd, a[i], b[i])),
                };
                to.store_bytes(simd, at, self.result.bytes_of(simd, values));
            });
        });
    }
}
