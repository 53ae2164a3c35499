//! Exact depthwise sums of bytes, with a pixel's channels in the lanes.

use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// A tap that meets no padding: where its input lies in the first window, and where its weights do.
#[derive(Clone, Copy, Default)]
pub struct Tap {
    pub input: usize,
    pub weights: usize,
}

/// Some windows that follow one another, and have the same live taps.
pub struct Windows<'a> {
    pub count: usize,
    /// At least a panel.
    pub channels: usize,
    pub taps: &'a [Tap],
    pub input: Src<'a, u8>,
    pub zero: u8,
    /// From one window to the next.
    pub input_step: usize,
    /// 32-bit integers that fit 16 bits.
    pub weights: Src<'a>,
    pub sums: Dst<'a>,
    pub pitch: usize,
}

pub fn sum_windows(isa: Isa, windows: &Windows) {
    dispatch!(isa, simd => {
        let done = channels_from::<_, 8>(simd, windows, 0);
        let done = channels_from::<_, 4>(simd, windows, done);
        let done = channels_from::<_, 1>(simd, windows, done);
        if done < windows.channels {
            channels_from::<_, 1>(simd, windows, windows.channels - simd.lanes());
        }
    });
}

/// Takes `VECTORS` vectors of channels at a time, and gives the first channel that is left.
#[inline(always)]
fn channels_from<S: Simd, const VECTORS: usize>(simd: S, windows: &Windows, mut first: usize) -> usize {
    let width = VECTORS * S::LANES;
    // The upper half of each lane stays zero, so a pair's second product is too.
    let negated_zero = simd.splat_integer(u16::from(windows.zero).wrapping_neg().into());
    while first + width <= windows.channels {
        for window in 0..windows.count {
            let mut sums = [simd.zero(); VECTORS];
            for tap in windows.taps {
                let bytes = windows.input.part(window * windows.input_step + first + tap.input, width);
                let weights = windows.weights.part(first + tap.weights, width);
                for vector in 0..VECTORS {
                    let centred = simd.add_pairs(bytes.load_bytes(simd, vector * S::LANES), negated_zero);
                    sums[vector] =
                        simd.mul_add_pairs(centred, weights.load(simd, vector * S::LANES), sums[vector]);
                }
            }
            windows.sums.store_vectors(simd, window * windows.pitch + first, sums);
        }
        first += width;
    }
    first
}
