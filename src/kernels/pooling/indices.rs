//! Maxima with their places, and a row's windows in the lanes.

use crate::kernels::window::load_stepped;
use crate::kernels::window_axis::WindowAxis;
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// Writes the row `[z, y]` of one plane, which has fewer than 2³² inputs, and some in each window. The first of equals
/// wins, or the last NaN.
pub fn find_maxima(
    isa: Isa,
    sides: &[WindowAxis; 3],
    row: [usize; 2],
    plane: Src,
    values: Dst,
    indices: Dst<i64>,
) {
    dispatch!(isa.fitting(values.len()), simd => match sides[2].stride {
        1 => find::<_, 1>(simd, sides, row, plane, values, indices),
        2 => find::<_, 2>(simd, sides, row, plane, values, indices),
        _ => find::<_, 0>(simd, sides, row, plane, values, indices),
    });
}

#[inline(always)]
fn find<S: Simd, const STEP: usize>(
    simd: S,
    [stack, vertical, horizontal]: &[WindowAxis; 3],
    [z, y]: [usize; 2],
    plane: Src,
    values: Dst,
    indices: Dst<i64>,
) {
    let slices = stack.live_taps(z);
    let lines = vertical.live_taps(y);
    let width = horizontal.input;
    let stride = horizontal.stride;
    let start_of = |slice, line| {
        (stack.position(z, slice) as usize * vertical.input + vertical.position(y, line) as usize) * width
    };
    for first in (0..values.len()).step_by(S::LANES) {
        // A winner is the bits of the index that the first lane would have, which wraps in the padding.
        let mut best = simd.splat(f32::NEG_INFINITY);
        let mut winners = simd.zero();
        for slice in slices.clone() {
            for line in lines.clone() {
                let start = start_of(slice, line);
                for tap in 0..horizontal.window {
                    let x = horizontal.position(first, tap);
                    let rivals = load_stepped::<S, STEP, false>(
                        simd,
                        plane.part(start, width),
                        x,
                        stride,
                        f32::NEG_INFINITY,
                    );
                    let index = simd.splat(f32::from_bits(start.wrapping_add_signed(x) as u32));
                    // Selecting keeps the winner's own bits, which a maximum does not for zeros and NaN.
                    let is_larger = simd.greater(rivals, best);
                    let is_number = simd.equal(rivals, rivals);
                    winners = simd.select(is_number, simd.select(is_larger, index, winners), index);
                    best = simd.select(is_number, simd.select(is_larger, rivals, best), rivals);
                }
            }
        }
        values.store_clipped(simd, first, best);
        let best = simd.to_array(best);
        let winners = simd.to_array(winners);
        for lane in 0..S::LANES.min(values.len() - first) {
            let mut index = winners[lane].to_bits().wrapping_add((lane * stride) as u32) as usize;
            if best[lane] == f32::NEG_INFINITY {
                index = start_of(slices.start, lines.start)
                    + horizontal.position(first + lane, horizontal.live_taps(first + lane).start) as usize;
            }
            indices.set(first + lane, index as i64);
        }
    }
}
