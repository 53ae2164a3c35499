//! The gradients of a planar batch norm in training.

use crate::memory::{operand, result};
use crate::threads::{by_rows, rows_each, share_out};
use pyo3::prelude::*;

const LANES: usize = 16;
/// The longest sum in single precision.
const BLOCK: usize = 64 * LANES;

/// The input's gradient in one channel is `factor · grad + scale · (x − mean) + shift`.
struct Affine {
    mean: f32,
    factor: f32,
    scale: f32,
    shift: f32,
}

vectorised! {
    /// `Σ grad` and `Σ grad · (x − mean)`.
    fn sum_plane(grads: &[f32], x: &[f32], mean: f32) -> [f64; 2] {
        let mut totals = [0.0; 2];
        for (grads, x) in grads.chunks(BLOCK).zip(x.chunks(BLOCK)) {
            let ((grads, rest_of_grads), (x, rest_of_x)) = (grads.as_chunks::<LANES>(), x.as_chunks::<LANES>());
            let (mut sums, mut products) = ([0.0f32; LANES], [0.0f32; LANES]);
            for (grads, x) in grads.iter().zip(x) {
                for lane in 0..LANES {
                    sums[lane] += grads[lane];
                    products[lane] += grads[lane] * (x[lane] - mean);
                }
            }
            // Hidden, or the compiler gives the loop above the shape of these sums.
            let [mut sum, mut product] = std::hint::black_box([sums, products]).map(|lanes| lanes.iter().sum::<f32>());
            for (grad, x) in rest_of_grads.iter().zip(rest_of_x) {
                (sum, product) = (sum + grad, product + grad * (x - mean));
            }
            totals = [totals[0] + f64::from(sum), totals[1] + f64::from(product)];
        }
        totals
    }

    fn map_plane(affine: &Affine, grads: &[f32], x: &[f32], output: &mut [f32]) {
        let Affine { mean, factor, scale, shift } = *affine;
        for ((y, x), grad) in output.iter_mut().zip(x).zip(grads) {
            *y = (x - mean) * scale + shift + grad * factor;
        }
    }
}

/// The sides are the batch, the channels and the pixels. The operands are the output's gradient, the input, and the
/// saved mean and inverse deviation. The gradients are the input's, the weight's and the bias's.
#[pyfunction]
pub fn normalise_backward(
    python: Python,
    sides: [usize; 3],
    operands: [usize; 4],
    weight: Option<usize>,
    gradients: [Option<usize>; 3],
) -> PyResult<()> {
    let [batch, channels, pixels] = sides;
    let len = batch * channels * pixels;
    // SAFETY: Python has checked each tensor against these sides, and has just made the gradients.
    let ([grads, x, means, inverses], weight, [grad_input, grad_weight, grad_bias]) = unsafe {
        let written =
            |index: usize, len| gradients[index].map(|address| result::<f32>(address, len)).transpose();
        let [grads, x, means, inverses] = operands;
        (
            [operand(grads, len)?, operand(x, len)?, operand(means, channels)?, operand(inverses, channels)?],
            weight.map(|address| operand(address, channels)).transpose()?,
            [written(0, len)?, written(1, channels)?, written(2, channels)?],
        )
    };
    let plane = |index: usize| index * pixels..(index + 1) * pixels;
    python.detach(|| {
        let mut sums = vec![[0.0; 2]; channels];
        let each = rows_each(channels, len);
        share_out(sums.chunks_mut(each), |number, sums| {
            for (channel, total) in (number * each..).zip(sums) {
                for index in (channel..batch * channels).step_by(channels) {
                    let [sum, product] = sum_plane(&grads[plane(index)], &x[plane(index)], means[channel]);
                    *total = [total[0] + sum, total[1] + product * f64::from(inverses[channel])];
                }
            }
        });
        let affine = |channel: usize| {
            let factor = inverses[channel] * weight.map_or(1.0, |weight| weight[channel]);
            let [shift, scale] = sums[channel].map(|sum| -factor * (sum / (batch * pixels) as f64) as f32);
            Affine { mean: means[channel], factor, scale: scale * inverses[channel], shift }
        };
        if let Some(grad_input) = grad_input {
            by_rows(grad_input, pixels, len, |first, planes| {
                for (index, output) in (first..).zip(planes.chunks_mut(pixels)) {
                    map_plane(&affine(index % channels), &grads[plane(index)], &x[plane(index)], output);
                }
            });
        }
        for (gradient, which) in [(grad_bias, 0), (grad_weight, 1)] {
            gradient.into_iter().flatten().zip(&sums).for_each(|(value, sums)| *value = sums[which] as f32);
        }
    });
    Ok(())
}
