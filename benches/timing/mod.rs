//! What the benchmarks share.

use std::ops::{Deref, DerefMut};
use std::time::Instant;

/// The best time of one call in a short burst. Short calls are timed in groups, above the clock's grain.
fn burst(mut call: impl FnMut()) -> f64 {
    let (start, mut best, mut calls) = (Instant::now(), f64::INFINITY, 0);
    // A second call has warm caches. A long one does not need them.
    while start.elapsed().as_secs_f64() < if calls < 2 { 0.015 } else { 0.002 } {
        let (group, before) = (((20e-6 / best) as u32).max(1), Instant::now());
        (0..group).for_each(|_| call());
        (best, calls) = (best.min(before.elapsed().as_secs_f64() / f64::from(group)), calls + 1);
    }
    best
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The seconds that each of `count` contenders takes.
///
/// A shared machine changes speed from moment to moment. So they take turns, and each gets its median share
/// of a round, times the length of the fastest round.
pub fn compare(count: usize, mut call: impl FnMut(usize)) -> Vec<f64> {
    let (start, mut rounds) = (Instant::now(), Vec::<Vec<f64>>::new());
    while rounds.len() < 5 || start.elapsed().as_secs_f64() < 0.1 * count as f64 {
        rounds.push((0..count).map(|index| burst(|| call(index))).collect());
    }
    let total = |round: &Vec<f64>| round.iter().sum::<f64>();
    let fastest = rounds.iter().map(total).fold(f64::INFINITY, f64::min);
    (0..count).map(|index| fastest * median(rounds.iter().map(|round| round[index] / total(round)))).collect()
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
