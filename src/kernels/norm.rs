//! Norms, and the gradients of a batch norm.

use super::elementwise::zip_lines;
use super::reduce::{Reduction, Sums, Term, reduce_line};
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// A layer norm's scale and shift have a value for each float of a row.
#[derive(Clone, Copy)]
pub struct RowNorm<'a> {
    pub len: usize,
    pub epsilon: f32,
    /// Otherwise the mean is taken to be zero, as in an RMS norm.
    pub is_centred: bool,
    pub scale: Src<'a>,
    pub shift: Src<'a>,
}

/// Gives each row a mean of 0 and a variance of 1, and then scales and shifts it.
pub fn normalise_rows(isa: Isa, norm: &RowNorm, input: Src, output: Dst) {
    /// Rows go through each stage together, so that none waits for its own sums, roots and divisions.
    const TOGETHER: usize = 4;
    let RowNorm { len, epsilon, is_centred, scale, shift } = *norm;
    dispatch!(isa, simd => for first in (0..output.len()).step_by(TOGETHER * len) {
        let count = TOGETHER.min((output.len() - first) / len);
        let mut means = [0.0; TOGETHER];
        let mut factors = [0.0; TOGETHER];
        let sums = Sums {
            reduction: Reduction::Mean,
            len,
            data: input.skip(first),
            centres: input,
            results: output,
        };
        for row in (0..count).filter(|_| is_centred) {
            means[row] = sums.of_row(simd, row);
        }
        let squares = Sums { reduction: Reduction::Variance, centres: Src::new(&means), ..sums };
        for row in 0..count {
            factors[row] = 1.0 / (squares.of_row(simd, row) + epsilon).sqrt();
        }
        for row in 0..count {
            let mean = simd.splat(means[row]);
            let factor = simd.splat(factors[row]);
            let start = first + row * len;
            zip_lines(simd, [input.skip(start), scale, shift], output.part(start, len), #[inline(always)] |[x, scale, shift]| {
                simd.mul_add(simd.mul(simd.sub(x, mean), factor), scale, shift)
            });
        }
    });
}

/// `Σ grad` and `Σ grad · (x − mean)`.
pub fn gradient_sums(isa: Isa, grads: Src, x: Src, mean: f32) -> [f64; 2] {
    dispatch!(isa, simd => [reduce_line(simd, grads, Term::Value), reduce_line(simd, grads, Term::Product(x, mean))])
}

/// The input's gradient in one channel is `factor · grad + scale · (x − mean) + shift`.
#[derive(Clone, Copy)]
pub struct GradientTerms {
    pub mean: f32,
    pub factor: f32,
    pub scale: f32,
    pub shift: f32,
}

pub fn input_gradient(isa: Isa, terms: GradientTerms, grads: Src, x: Src, result: Dst) {
    dispatch!(isa, simd => zip_lines(simd, [grads, x], result, #[inline(always)] |[grad, x]| {
        let centred = simd.scale_add(simd.sub(x, simd.splat(terms.mean)), terms.scale, simd.splat(terms.shift));
        simd.scale_add(grad, terms.factor, centred)
    }));
}
