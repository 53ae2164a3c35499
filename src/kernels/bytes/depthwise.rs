//! Exact depthwise sums of bytes, with a pixel's channels in the lanes.
//!
//! They are so short that floats hold them without rounding, and a multiply-add of floats is one instruction.

use crate::kernels::quantise::ROUNDER;
use crate::simd::{Dst, GridShape, Isa, PANEL, Simd, Src, dispatch};

/// With so many products of 255 and 255, a sum that starts at [`ROUNDER`] keeps its exponent.
pub const MAX_TAPS: usize = 64;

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
    /// Whole numbers up to 255.
    pub weights: Src<'a>,
    /// They get 32-bit integers.
    pub sums: Dst<'a>,
    pub pitch: usize,
}

pub fn sum_windows(isa: Isa, windows: &Windows) {
    dispatch!(isa, simd => {
        let done = channels_from::<_, 4>(simd, windows, 0);
        let done = channels_from::<_, 2>(simd, windows, done);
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
    while first + width <= windows.channels {
        let mut starts = [simd.splat(ROUNDER); VECTORS];
        for tap in windows.taps {
            let weights: [S::Vector; VECTORS] = windows.weights.load_vectors(simd, first + tap.weights);
            starts = each!(simd, vector < VECTORS => simd.scale_add(weights[vector], -f32::from(windows.zero), starts[vector]));
        }
        let mut done = 0;
        if const { S::LANES == PANEL || VECTORS < 4 } {
            done = windows_from::<S, 4, VECTORS>(simd, windows, first, starts, done);
        }
        done = windows_from::<S, 2, VECTORS>(simd, windows, first, starts, done);
        windows_from::<S, 1, VECTORS>(simd, windows, first, starts, done);
        first += width;
    }
    first
}

/// Takes `COUNT` windows at a time, which share the loads of their weights, and gives the first window that is left.
#[inline(always)]
fn windows_from<S: Simd, const COUNT: usize, const VECTORS: usize>(
    simd: S,
    windows: &Windows,
    channel: usize,
    starts: [S::Vector; VECTORS],
    mut first: usize,
) -> usize {
    let Windows { count, taps, input, input_step, weights, pitch, .. } = *windows;
    let shape = GridShape::new([(COUNT, input_step)], VECTORS * S::LANES);
    while first + COUNT <= count {
        let mut sums = [starts; COUNT];
        for tap in taps {
            let mut pixels = input.walk(first * input_step + channel + tap.input, &shape);
            let factors: [S::Vector; VECTORS] = weights.load_vectors(simd, channel + tap.weights);
            unrolled!(window in 0..COUNT, {
                let bytes = pixels.step();
                for vector in 0..VECTORS {
                    let inputs = simd.integers_to_floats(bytes.load_bytes(simd, vector * S::LANES));
                    sums[window][vector] = simd.pin(simd.mul_add(inputs, factors[vector], sums[window][vector]));
                }
            });
        }
        unrolled!(window in 0..COUNT, {
            let integers = each!(simd, vector < VECTORS => simd.sub_integers(sums[window][vector], simd.splat(ROUNDER)));
            windows.sums.store_vectors(simd, (first + window) * pitch + channel, integers);
        });
        first += COUNT;
    }
    first
}
