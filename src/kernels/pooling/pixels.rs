//! Windows of any rank and dilation, with a pixel's channels in the lanes.

use super::{Reduction, combine, identity};
use crate::kernels::window_axis::WindowAxis;
use crate::simd::{Dst, Isa, Simd, Src, dispatch};
use std::ops::Range;

/// Vectors of channels that stay in registers.
const VECTORS: usize = 4;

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
        let [stack, vertical, horizontal] = self.sides;
        let slices = stack.live_taps(self.z);
        let lines = vertical.live_taps(self.y);
        let area = stack.divisor(self.z) * vertical.divisor(self.y);
        for x in 0..horizontal.outputs {
            let taps = [slices.clone(), lines.clone(), horizontal.live_taps(x)];
            let divisor = if MAX { 1.0 } else { area * horizontal.divisor(x) };
            let mut first = 0;
            while first < self.channels {
                let left = self.channels - first;
                let width = left.min(VECTORS * S::LANES);
                let channels = first..first + width;
                match width.div_ceil(S::LANES) {
                    1 => self.reduce::<S, MAX, 1>(simd, x, &taps, channels, divisor),
                    2 => self.reduce::<S, MAX, 2>(simd, x, &taps, channels, divisor),
                    3 => self.reduce::<S, MAX, 3>(simd, x, &taps, channels, divisor),
                    _ => self.reduce::<S, MAX, VECTORS>(simd, x, &taps, channels, divisor),
                }
                first += width;
            }
        }
    }

    /// The last of several vectors may overlap the one before.
    #[inline(always)]
    fn reduce<S: Simd, const MAX: bool, const N: usize>(
        &self,
        simd: S,
        x: usize,
        taps: &[Range<usize>; 3],
        channels: Range<usize>,
        divisor: f32,
    ) {
        let [stack, vertical, horizontal] = self.sides;
        let nothing = simd.splat(identity(MAX));
        assert!(channels.len() >= (N - 1) * S::LANES);
        let start_of = |vector: usize| {
            if vector + 1 == N { channels.len().saturating_sub(S::LANES) } else { vector * S::LANES }
        };
        let mut totals = [nothing; N];
        for slice in taps[0].clone() {
            for line in taps[1].clone() {
                let row = stack.position(self.z, slice) as usize * vertical.input
                    + vertical.position(self.y, line) as usize;
                // A sum for each line bounds the error of a large window.
                let mut own = [nothing; N];
                for tap in taps[2].clone() {
                    let pixel = row * horizontal.input + horizontal.position(x, tap) as usize;
                    let values = self.input.0.part(pixel * self.input.1 + channels.start, channels.len());
                    for vector in 0..N {
                        let value = if N == 1 {
                            values.load_or(simd, 0, nothing)
                        } else {
                            values.load(simd, start_of(vector))
                        };
                        own[vector] = combine::<S, MAX>(simd, own[vector], value);
                    }
                }
                totals = each!(simd, vector < N => combine::<S, MAX>(simd, totals[vector], own[vector]));
            }
        }
        let target = self.output.0.part(x * self.output.1 + channels.start, channels.len());
        for vector in 0..N {
            let value = if MAX { totals[vector] } else { simd.div(totals[vector], simd.splat(divisor)) };
            target.store_clipped(simd, start_of(vector), value);
        }
    }
}
