//! SiLU and its gradient, which take PyTorch a quarter of the time of the networks that use them.

use crate::memory::{operand, result};
use crate::raised;
use crate::threads::{by_rows, context};
use nnpack::{Context, Function, Source};
use pyo3::prelude::*;

/// A piece stays in the level-1 cache from one pass over it to the next.
const PIECE_FLOATS: usize = 2048;

/// Without an input it works in place.
#[pyfunction]
pub fn silu(python: Python, len: usize, input: Option<usize>, output: usize) -> PyResult<()> {
    // SAFETY: Python has checked that both are dense tensors of this length, and are not the same.
    let (input, output) =
        unsafe { (input.map(|input| operand(input, len)).transpose()?, result(output, len)?) };
    python
        .detach(|| Function::Silu.output(&context(), input.map_or(Source::InPlace, Source::Slice), output))
        .map_err(raised)
}

#[pyfunction]
pub fn silu_backward(
    python: Python,
    len: usize,
    grad_output: usize,
    input: usize,
    grad_input: usize,
) -> PyResult<()> {
    // SAFETY: Python has checked that the operands are dense tensors of this length, and has just made the result.
    let (grads, input, output) =
        unsafe { (operand(grad_output, len)?, operand(input, len)?, result(grad_input, len)?) };
    python.detach(|| {
        by_rows(output, 1, len, |first, part| {
            for (start, piece) in (first..).step_by(PIECE_FLOATS).zip(part.chunks_mut(PIECE_FLOATS)) {
                let input = &input[start..][..piece.len()];
                Function::Sigmoid
                    .output(&Context::default(), Source::Slice(input), piece)
                    .expect("the lengths match");
                finish_gradient(piece, input, &grads[start..]);
            }
        });
    });
    Ok(())
}

vectorised! {
    fn finish_gradient(sigmoids: &mut [f32], input: &[f32], grads: &[f32]) {
        for ((value, x), grad) in sigmoids.iter_mut().zip(input).zip(grads) {
            *value = grad * *value * (1.0 + x * (1.0 - *value));
        }
    }
}
