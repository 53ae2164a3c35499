//! The input gradient of a depthwise layer with stride 2, in one pass, with channels in the lanes.

use super::Slide;
use super::channels::Across;
use crate::kernels::epilogue::InRegisters;
use crate::simd::{Isa, Simd, dispatch};
use std::ops::Range;

/// Without a stride the adjoint is a correlation itself.
const STRIDE: usize = 2;
/// Inputs of one row whose gradients stay in registers.
const BLOCK: usize = 8;
/// The outputs whose windows meet a block, with the largest kernel.
const MAX_OUTPUTS: usize = BLOCK / STRIDE + 2;

/// Writes some `rows` of the input's gradient, given all of the output's. The result starts at the first of them.
pub fn depthwise_across_backwards(
    isa: Isa,
    slide: &Slide,
    rows: &Range<usize>,
    across: &Across,
    epilogue: &InRegisters,
) {
    match (slide.side, slide.stride) {
        (3, STRIDE) => dispatch!(isa, simd => gather::<_, 3>(simd, slide, rows, across, epilogue)),
        (5, STRIDE) => dispatch!(isa, simd => gather::<_, 5>(simd, slide, rows, across, epilogue)),
        _ => unreachable!("no other strided shape is supported"),
    }
}

#[inline(always)]
fn gather<S: Simd, const SIDE: usize>(
    simd: S,
    slide: &Slide,
    rows: &Range<usize>,
    across: &Across,
    epilogue: &InRegisters,
) {
    let Slide { input_size: [_, width], start, output_size: [output_rows, output_columns], .. } = *slide;
    let Across { channels, source, source_pitch: pitch, result, result_pitch, .. } = *across;
    let InRegisters { bias, function } = *epilogue;
    let weights = across.weights::<S, SIDE>();
    let starts = channels + 1 - S::LANES;
    let inputs =
        result.rows([(rows.len(), width * result_pitch), (starts, 1), (width, result_pitch)], S::LANES);
    let outputs =
        source.rows([(output_rows, output_columns * pitch), (starts, 1), (output_columns, pitch)], S::LANES);
    let [top, left] = start.map(isize::unsigned_abs);
    // A block starts where a window does, and this many earlier windows reach into it.
    let earlier = (SIDE - 1) / STRIDE;
    for y in rows.clone() {
        let meeting =
            (y + top + STRIDE).saturating_sub(SIDE) / STRIDE..output_rows.min((y + top) / STRIDE + 1);
        for padded_x in (left - left % STRIDE..left + width).step_by(BLOCK) {
            for first in (0..channels).step_by(S::LANES) {
                // The last vector overlaps its neighbour.
                let first = first.min(starts - 1);
                let mut block =
                    [if let Some(bias) = bias { bias.load(simd, first) } else { simd.zero() }; BLOCK];
                for row in meeting.clone() {
                    let mut taps = [simd.zero(); SIDE];
                    let mut walk = weights.walk([y + top - row * STRIDE, first, 0]);
                    for tap in 0..SIDE {
                        taps[tap] = walk.step().load(simd, 0);
                    }
                    let mut pixels =
                        outputs.padded_walk([row, first, 0], (padded_x / STRIDE) as isize - earlier as isize);
                    unrolled!(output in 0..MAX_OUTPUTS, {
                        if output < earlier + BLOCK / STRIDE
                            && let Some(pixel) = pixels.step()
                        {
                            let value = simd.pin(pixel.load(simd, 0));
                            for tap in 0..SIDE {
                                let input = (output * STRIDE + tap).wrapping_sub(earlier * STRIDE);
                                if input < BLOCK {
                                    block[input] = simd.mul_add(value, taps[tap], block[input]);
                                }
                            }
                        }
                    });
                }
                function.apply_if_cheap(simd, &mut block);
                let mut pixels =
                    inputs.padded_walk([y - rows.start, first, 0], padded_x as isize - left as isize);
                for index in 0..BLOCK {
                    if let Some(pixel) = pixels.step() {
                        pixel.store(simd, 0, block[index]);
                    }
                }
            }
        }
    }
}
