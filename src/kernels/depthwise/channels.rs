//! Channels in the lanes. No lane is wasted on a narrow plane, and no tap on the padding.

use super::Slide;
use crate::kernels::epilogue::InRegisters;
use crate::simd::{Dst, Grid, Isa, LINE_FLOATS, Simd, Src, dispatch};

/// Outputs of one row that stay in registers. Networks halve their planes down to 7×7.
pub const BLOCK: usize = 7;

/// A block reads at most this many times its own width.
const REACH: usize = 3;

/// Planes and their kernel, each with the channels of a pixel side by side.
pub struct Across<'a> {
    /// A vector or more.
    pub channels: usize,
    pub source: Src<'a>,
    /// From pixel to pixel.
    pub source_pitch: usize,
    pub kernel: Src<'a>,
    /// The kernel is stored back to front.
    pub reversed: bool,
    pub result: Dst<'a>,
    pub result_pitch: usize,
    /// The planes lie beyond the level-2 cache, so each block fetches what the next one is the first to touch.
    pub fetches: bool,
}

impl<'a> Across<'a> {
    /// The weights by row, channel and column.
    #[inline(always)]
    pub(super) fn weights<S: Simd, const SIDE: usize>(&self) -> Grid<'a, f32, false, 3> {
        let pitch = self.channels as isize;
        let (origin, tap) =
            if self.reversed { ((SIDE * SIDE - 1) * self.channels, -pitch) } else { (0, pitch) };
        let axes = [(SIDE, SIDE as isize * tap), (self.channels + 1 - S::LANES, 1), (SIDE, tap)];
        self.kernel.grid(origin, axes, S::LANES)
    }
}

pub fn depthwise_across(isa: Isa, slide: &Slide, across: &Across, epilogue: &InRegisters) {
    with_shape!(isa, slide, gather(simd, slide, across, epilogue), simd);
}

#[inline(always)]
fn gather<S: Simd, const SIDE: usize, const STRIDE: usize>(
    simd: S,
    slide: &Slide,
    across: &Across,
    epilogue: &InRegisters,
) {
    let Slide { input_size: [height, width], start, output_size: [rows, columns], .. } = *slide;
    let Across { channels, source, source_pitch: pitch, result, result_pitch, .. } = *across;
    let InRegisters { bias, function } = *epilogue;
    let weights = across.weights::<S, SIDE>();
    let starts = channels + 1 - S::LANES;
    let inputs = source.rows([(height, width * pitch), (starts, 1), (width, pitch)], S::LANES);
    let outputs =
        result.rows([(rows, columns * result_pitch), (starts, 1), (columns, result_pitch)], S::LANES);
    let reach = (BLOCK - 1) * STRIDE + SIDE;
    for row in 0..rows {
        let top = start[0] + (row * STRIDE) as isize;
        let bottom = (top + SIDE as isize).min(height as isize);
        for column in (0..columns).step_by(BLOCK) {
            let left = start[1] + (column * STRIDE) as isize;
            let is_inside = left >= 0 && left as usize + reach <= width;
            let next_outputs = (row * columns + column + BLOCK) * result_pitch;
            let next_inputs = (bottom - STRIDE as isize) * width as isize
                + left
                + (BLOCK * STRIDE + SIDE - STRIDE) as isize;
            let next_inputs = (next_inputs as usize).wrapping_mul(pitch);
            for first in (0..channels).step_by(S::LANES) {
                if across.fetches && first % LINE_FLOATS == 0 {
                    result.prefetch_lines(next_outputs + first * BLOCK, BLOCK);
                    for new_row in 0..STRIDE {
                        let share = new_row * width * pitch + first * BLOCK * STRIDE;
                        source.prefetch_lines(next_inputs.wrapping_add(share), BLOCK * STRIDE);
                    }
                }
                // The last vector overlaps its neighbour.
                let first = first.min(starts - 1);
                let mut block =
                    [if let Some(bias) = bias { bias.load(simd, first) } else { simd.zero() }; BLOCK];
                for y in top.max(0)..bottom {
                    let mut taps = [simd.zero(); SIDE];
                    let mut walk = weights.walk([(y - top) as usize, first, 0]);
                    for tap in 0..SIDE {
                        taps[tap] = walk.step().load(simd, 0);
                    }
                    if is_inside {
                        let mut pixels = inputs.walk([y as usize, first, left as usize]);
                        assert!(pixels.left() >= reach);
                        add_row::<S, SIDE, STRIDE>(
                            simd,
                            #[inline(always)]
                            || Some(pixels.step()),
                            &taps,
                            &mut block,
                        );
                    } else {
                        let mut pixels = inputs.padded_walk([y as usize, first, 0], left);
                        add_row::<S, SIDE, STRIDE>(
                            simd,
                            #[inline(always)]
                            || pixels.step(),
                            &taps,
                            &mut block,
                        );
                    }
                }
                function.apply_if_cheap(simd, &mut block);
                let mut pixels = outputs.padded_walk([row, first, 0], column as isize);
                for index in 0..BLOCK {
                    if let Some(pixel) = pixels.step() {
                        pixel.store(simd, 0, block[index]);
                    }
                }
            }
        }
    }
}

/// Adds each input of a row, unless it is padding, to the outputs of the block whose windows hold it.
#[inline(always)]
fn add_row<'a, S: Simd, const SIDE: usize, const STRIDE: usize>(
    simd: S,
    mut next_pixel: impl FnMut() -> Option<Src<'a>>,
    taps: &[S::Vector; SIDE],
    block: &mut [S::Vector; BLOCK],
) {
    unrolled!(part in 0..REACH, {
        unrolled!(index in 0..BLOCK, {
            let step = part * BLOCK + index;
            if step < (BLOCK - 1) * STRIDE + SIDE
                && let Some(pixel) = next_pixel()
            {
                let value = simd.pin(pixel.load(simd, 0));
                for output in 0..BLOCK {
                    if let Some(&tap) = taps.get(step.wrapping_sub(output * STRIDE)) {
                        block[output] = simd.mul_add(value, tap, block[output]);
                    }
                }
            }
        });
    });
}
