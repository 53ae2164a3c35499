//! Channels in the lanes. No lane is wasted on a narrow plane, and no tap on the padding.

use super::Slide;
use crate::simd::{Dst, Isa, PaddedWalk, Simd, Src, dispatch};

/// Outputs of one row that stay in registers. Networks halve their planes down to 7×7.
pub const BLOCK: usize = 7;

/// A block reads at most this many times its own width.
const REACH: usize = 3;

/// Whole planes and their kernel, each with `channels` floats for a pixel. That is whole vectors.
pub struct Across<'a> {
    pub channels: usize,
    pub input: Src<'a>,
    pub kernel: Src<'a>,
    /// The kernel is stored back to front.
    pub reversed: bool,
    pub output: Dst<'a>,
}

pub fn depthwise_across(isa: Isa, slide: &Slide, across: &Across) {
    with_shape!(isa, slide, correlate(simd, slide, across), simd);
}

#[inline(always)]
fn correlate<S: Simd, const SIDE: usize, const STRIDE: usize>(simd: S, slide: &Slide, across: &Across) {
    let Slide { input_size: [height, width], start, output_size: [rows, columns], .. } = *slide;
    let Across { channels, input, kernel, reversed, output } = *across;
    let (origin, tap) =
        if reversed { ((SIDE * SIDE - 1) * channels, -(channels as isize)) } else { (0, channels as isize) };
    for first in (0..channels).step_by(S::LANES) {
        let weights = kernel.grid(origin + first, [(SIDE, SIDE as isize * tap), (SIDE, tap)], S::LANES);
        let inputs = input.skip(first).rows([(height, width * channels), (width, channels)], S::LANES);
        let outputs = output.skip(first).rows([(rows, columns * channels), (columns, channels)], S::LANES);
        for column in (0..columns).step_by(BLOCK) {
            let left = start[1] + (column * STRIDE) as isize;
            for row in 0..rows {
                let (top, mut sums) = (start[0] + (row * STRIDE) as isize, [simd.zero(); BLOCK]);
                for y in top.max(0)..(top + SIDE as isize).min(height as isize) {
                    let (mut taps, mut walk) = ([simd.zero(); SIDE], weights.walk([(y - top) as usize, 0]));
                    for tap in 0..SIDE {
                        taps[tap] = walk.step().load(simd, 0);
                    }
                    let mut pixels = inputs.padded_walk(y as usize, left);
                    unrolled!(part in 0..REACH, {
                        unrolled!(index in 0..BLOCK, {
                            add_pixel::<S, SIDE, STRIDE>(simd, part * BLOCK + index, &mut pixels, &taps, &mut sums);
                        });
                    });
                }
                let mut pixels = outputs.padded_walk(row, column as isize);
                for index in 0..BLOCK {
                    if let Some(pixel) = pixels.step() {
                        pixel.store(simd, 0, sums[index]);
                    }
                }
            }
        }
    }
}

/// Adds input number `step` of a block to the outputs whose windows hold it.
#[inline(always)]
fn add_pixel<S: Simd, const SIDE: usize, const STRIDE: usize>(
    simd: S,
    step: usize,
    pixels: &mut PaddedWalk<f32, false>,
    taps: &[S::Vector; SIDE],
    sums: &mut [S::Vector; BLOCK],
) {
    if step < (BLOCK - 1) * STRIDE + SIDE
        && let Some(pixel) = pixels.step()
    {
        let value = simd.pin(pixel.load(simd, 0));
        for index in 0..BLOCK {
            let tap = step.wrapping_sub(index * STRIDE);
            if tap < SIDE {
                sums[index] = simd.mul_add(value, taps[tap], sums[index]);
            }
        }
    }
}
