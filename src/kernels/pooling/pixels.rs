//! Windows of any rank and dilation, with a pixel's channels in the lanes.

use super::{Reduction, combine, identity};
use crate::kernels::window_axis::WindowAxis;
use crate::simd::{Dst, Isa, Simd, Src, dispatch};
use std::ops::Range;

/// Outputs that share one pass over the taps.
const PIXELS: usize = 4;
/// The CPU does not foresee their scattered reads, so each fetches at least this far ahead.
const MIN_FLOATS_AHEAD: usize = 1024;

/// Writes the row `[z, y]` of one image. Input and output come with the strides of their pixels.
pub fn pool_pixels(
    isa: Isa,
    kind: Reduction,
    sides: &[WindowAxis; 3],
    [z, y, channels]: [usize; 3],
    input: (Src, usize),
    output: (Dst, usize),
) {
    let row = Row { sides, z, y, channels, input, output };
    match kind {
        Reduction::Max => dispatch!(isa, simd => row.pool::<_, true>(simd)),
        Reduction::Average => dispatch!(isa, simd => row.pool::<_, false>(simd)),
    }
}

struct Row<'a> {
    sides: &'a [WindowAxis; 3],
    z: usize,
    y: usize,
    channels: usize,
    input: (Src<'a>, usize),
    output: (Dst<'a>, usize),
}

impl Row<'_> {
    #[inline(always)]
    fn pool<S: Simd, const MAX: bool>(&self, simd: S) {
        let horizontal = &self.sides[2];
        let inside = horizontal.outputs_inside();
        let mut x = 0;
        while x < horizontal.outputs {
            let end = if inside.contains(&x) { inside.end } else { x + 1 };
            self.pool_alike::<S, MAX>(simd, x..end);
            x = end;
        }
    }

    /// For outputs whose windows have the same taps on the input.
    #[inline(always)]
    fn pool_alike<S: Simd, const MAX: bool>(&self, simd: S, outputs: Range<usize>) {
        let [stack, vertical, horizontal] = self.sides;
        let [slices, lines, taps] =
            [stack.live_taps(self.z), vertical.live_taps(self.y), horizontal.live_taps(outputs.start)];
        let divisor = stack.divisor(self.z) * vertical.divisor(self.y) * horizontal.divisor(outputs.start);
        let (input, pitch) = self.input;
        let line_stride = horizontal.input * pitch;
        let slice_stride = vertical.input * line_stride;
        let corner = if slices.is_empty() || lines.is_empty() || taps.is_empty() {
            0
        } else {
            stack.position(self.z, slices.start) as usize * slice_stride
                + vertical.position(self.y, lines.start) as usize * line_stride
                + horizontal.position(outputs.start, taps.start) as usize * pitch
        };
        let axes = [
            (slices.len(), stack.dilation.saturating_mul(slice_stride)),
            (lines.len(), vertical.dilation.saturating_mul(line_stride)),
            (taps.len(), horizontal.dilation.saturating_mul(pitch)),
            (outputs.len(), horizontal.stride.saturating_mul(pitch)),
        ];
        let windows = input.skip(corner).rows(axes, self.channels);
        let (output, output_pitch) = self.output;
        let targets =
            output.skip(outputs.start * output_pitch).rows([(outputs.len(), output_pitch)], self.channels);
        let nothing = simd.splat(identity(MAX));
        let ahead = axes[3].1.saturating_mul(PIXELS).max(MIN_FLOATS_AHEAD);
        for first in (0..outputs.len()).step_by(PIXELS) {
            // Spare ones repeat the last.
            let pixel = |index: usize| (first + index).min(outputs.len() - 1);
            for channel in (0..self.channels).step_by(S::LANES) {
                let mut totals = [nothing; PIXELS];
                for slice in 0..slices.len() {
                    for line in 0..lines.len() {
                        // A sum for each line bounds the error of a large window.
                        let mut own = if MAX { totals } else { [nothing; PIXELS] };
                        for tap in 0..taps.len() {
                            own = each!(simd, i < PIXELS => {
                                let values = windows.at([slice, line, tap, pixel(i)]);
                                values.prefetch(channel.wrapping_add(ahead));
                                combine::<S, MAX>(simd, own[i], values.load_or(simd, channel as isize, nothing))
                            });
                        }
                        totals =
                            if MAX { own } else { each!(simd, i < PIXELS => simd.add(totals[i], own[i])) };
                    }
                }
                for index in 0..PIXELS {
                    let value =
                        if MAX { totals[index] } else { simd.div(totals[index], simd.splat(divisor)) };
                    targets.at([pixel(index)]).store_clipped(simd, channel, value);
                }
            }
        }
    }
}
