//! What the benchmarks share.

use std::ops::{Deref, DerefMut};
use std::time::Instant;

/// The best time of one call over about 60 ms. Short calls are timed in groups, above the clock's grain.
pub fn best_seconds(mut call: impl FnMut()) -> f64 {
    let (start, mut best, mut rounds) = (Instant::now(), f64::INFINITY, 0);
    while rounds < 3 || start.elapsed().as_secs_f64() < 0.06 {
        let (group, before) = (((20e-6 / best) as u32).max(1), Instant::now());
        (0..group).for_each(|_| call());
        (best, rounds) = (best.min(before.elapsed().as_secs_f64() / f64::from(group)), rounds + 1);
    }
    best
}

/// Floats that start on a cache line, as a framework's tensors do.
pub struct Aligned(Vec<f32>, usize);

impl Aligned {
    pub fn random(len: usize) -> Self {
        let value = |index: usize| (index as u32).wrapping_mul(0x9E37_79B9) as i32 as f32 / i32::MAX as f32;
        let mut values: Vec<f32> = (0..len + 16).map(value).collect();
        let start = values.as_ptr().align_offset(64);
        values.truncate(start + len);
        Self(values, start)
    }
}

impl Deref for Aligned {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.0[self.1..]
    }
}

impl DerefMut for Aligned {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.0[self.1..]
    }
}
