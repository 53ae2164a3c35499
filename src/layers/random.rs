//! Random floats. Each follows from the seed and its own place, by the SplitMix64 formula.

use crate::simd::Dst;

const GOLDEN_STEP: u64 = 0x9E37_79B9_7F4A_7C15;

fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

/// From 0 up to 1, which is left out.
pub fn fill_uniformly(seed: u64, floats: Dst) {
    const DIGITS: u32 = f32::MANTISSA_DIGITS;
    let mut state = mix(seed);
    for index in 0..floats.len() {
        state = state.wrapping_add(GOLDEN_STEP);
        floats.set(index, (mix(state) >> (u64::BITS - DIGITS)) as f32 / (1 << DIGITS) as f32);
    }
}
