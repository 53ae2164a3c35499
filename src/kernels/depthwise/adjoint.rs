//! The input gradient of a strided depthwise layer in one pass, with channels in the lanes.

use super::Slide;
use super::channels::{Across, BLOCK, REACH};
use crate::simd::{Isa, Simd, dispatch};

/// Overwrites the result with the input's gradient, given that of the output. The channels are whole vectors.
pub fn depthwise_across_backwards(isa: Isa, slide: &Slide, across: &Across) {
    across.result.fill(0.0);
    with_shape!(isa, slide, spread(simd, slide, across), simd);
}

#[inline(always)]
fn spread<S: Simd, const SIDE: usize, const STRIDE: usize>(simd: S, slide: &Slide, across: &Across) {
    // Without a stride the adjoint is a correlation itself.
    assert!(STRIDE > 1);
    let Slide { input_size: [height, width], start, output_size: [rows, columns], .. } = *slide;
    let Across { channels, pitch, source, result, .. } = *across;
    let weights = across.weights::<S, SIDE>();
    let starts = channels + 1 - S::LANES;
    let inputs = result.rows([(height, width * pitch), (starts, 1), (width, pitch)], S::LANES);
    let outputs = source.rows([(rows, columns * pitch), (starts, 1), (columns, pitch)], S::LANES);
    for row in 0..rows {
        let top = start[0] + (row * STRIDE) as isize;
        for column in (0..columns).step_by(BLOCK) {
            for first in (0..channels).step_by(S::LANES) {
                let mut block = [simd.zero(); BLOCK];
                let mut pixels = outputs.padded_walk([row, first, 0], column as isize);
                for index in 0..BLOCK {
                    if let Some(pixel) = pixels.step() {
                        block[index] = pixel.load(simd, 0);
                    }
                }
                for y in top.max(0)..(top + SIDE as isize).min(height as isize) {
                    let mut taps = [simd.zero(); SIDE];
                    let mut walk = weights.walk([(y - top) as usize, first, 0]);
                    for tap in 0..SIDE {
                        taps[tap] = walk.step().load(simd, 0);
                    }
                    let mut pixels =
                        inputs.padded_walk([y as usize, first, 0], start[1] + (column * STRIDE) as isize);
                    unrolled!(part in 0..REACH, {
                        unrolled!(index in 0..BLOCK, {
                            let step = part * BLOCK + index;
                            if step < (BLOCK - 1) * STRIDE + SIDE
                                && let Some(pixel) = pixels.step()
                            {
                                let mut value = simd.pin(pixel.load(simd, 0));
                                for output in 0..BLOCK {
                                    if let Some(&tap) = taps.get(step.wrapping_sub(output * STRIDE)) {
                                        value = simd.mul_add(block[output], tap, value);
                                    }
                                }
                                pixel.store(simd, 0, value);
                            }
                        });
                    });
                }
            }
        }
    }
}
