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
    pub input: Dst<'a>,
    pub kernel: Src<'a>,
    /// The kernel is stored back to front.
    pub reversed: bool,
    pub output: Dst<'a>,
}

/// Overwrites the output.
pub fn depthwise_across(isa: Isa, slide: &Slide, across: &Across) {
    with_shape!(isa, slide, gather(simd, slide, across), simd);
}

/// The adjoint: overwrites the input with its gradient, given that of the output.
pub fn depthwise_across_backwards(isa: Isa, slide: &Slide, across: &Across) {
    across.input.fill(0.0);
    with_shape!(isa, slide, spread(simd, slide, across), simd);
}

#[inline(always)]
fn gather<S: Simd, const SIDE: usize, const STRIDE: usize>(simd: S, slide: &Slide, across: &Across) {
    sweep::<S, SIDE, STRIDE, false>(simd, slide, across);
}

#[inline(always)]
fn spread<S: Simd, const SIDE: usize, const STRIDE: usize>(simd: S, slide: &Slide, across: &Across) {
    // Without a stride the adjoint is a correlation itself.
    assert!(STRIDE > 1);
    sweep::<S, SIDE, STRIDE, true>(simd, slide, across);
}

#[inline(always)]
fn sweep<S: Simd, const SIDE: usize, const STRIDE: usize, const BACKWARDS: bool>(
    simd: S,
    slide: &Slide,
    across: &Across,
) {
    let Slide { input_size: [height, width], start, output_size: [rows, columns], .. } = *slide;
    let Across { channels, input, kernel, reversed, output } = *across;
    let (origin, tap) =
        if reversed { ((SIDE * SIDE - 1) * channels, -(channels as isize)) } else { (0, channels as isize) };
    for first in (0..channels).step_by(S::LANES) {
        let weights = kernel.grid(origin + first, [(SIDE, SIDE as isize * tap), (SIDE, tap)], S::LANES);
        let inputs = input.skip(first).rows([(height, width * channels), (width, channels)], S::LANES);
        let outputs = output.skip(first).rows([(rows, columns * channels), (columns, channels)], S::LANES);
        for row in 0..rows {
            let top = start[0] + (row * STRIDE) as isize;
            for column in (0..columns).step_by(BLOCK) {
                let mut block = [simd.zero(); BLOCK];
                let mut pixels = outputs.padded_walk(row, column as isize);
                for index in 0..if BACKWARDS { BLOCK } else { 0 } {
                    if let Some(pixel) = pixels.step() {
                        block[index] = pixel.load(simd, 0);
                    }
                }
                for y in top.max(0)..(top + SIDE as isize).min(height as isize) {
                    let mut taps = [simd.zero(); SIDE];
                    let mut walk = weights.walk([(y - top) as usize, 0]);
                    for tap in 0..SIDE {
                        taps[tap] = walk.step().load(simd, 0);
                    }
                    let mut pixels = inputs.padded_walk(y as usize, start[1] + (column * STRIDE) as isize);
                    unrolled!(part in 0..REACH, {
                        unrolled!(index in 0..BLOCK, {
                            let step = part * BLOCK + index;
                            meet::<S, SIDE, STRIDE, BACKWARDS>(simd, step, &mut pixels, &taps, &mut block);
                        });
                    });
                }
                for index in 0..if BACKWARDS { 0 } else { BLOCK } {
                    if let Some(pixel) = pixels.step() {
                        pixel.store(simd, 0, block[index]);
                    }
                }
            }
        }
    }
}

/// Adds input number `step` to the outputs of the block whose windows hold it, or those outputs to it.
#[inline(always)]
fn meet<S: Simd, const SIDE: usize, const STRIDE: usize, const BACKWARDS: bool>(
    simd: S,
    step: usize,
    pixels: &mut PaddedWalk<f32, true>,
    taps: &[S::Vector; SIDE],
    block: &mut [S::Vector; BLOCK],
) {
    if step < (BLOCK - 1) * STRIDE + SIDE
        && let Some(pixel) = pixels.step()
    {
        let mut value = simd.pin(pixel.load(simd, 0));
        for index in 0..BLOCK {
            match step.wrapping_sub(index * STRIDE) {
                tap if tap >= SIDE => {}
                tap if BACKWARDS => value = simd.mul_add(block[index], taps[tap], value),
                tap => block[index] = simd.mul_add(value, taps[tap], block[index]),
            }
        }
        if BACKWARDS {
            pixel.store(simd, 0, value);
        }
    }
}
