//! Recognises kernels whose users count on exact results.

use crate::layers::convolution::geometry::{Geometry, Layout};
use crate::simd::Src;

/// Counts, identities and binomial filters are multiples of one over this.
const DENOMINATOR: f32 = 256.0;

/// Whether it is such a multiple.
pub fn is_hand_made_weight(weight: f32) -> bool {
    let multiple = weight * DENOMINATOR;
    multiple.abs() >= 1.0 / f32::EPSILON || multiple as i32 as f32 == multiple
}

/// Whether all weights are such multiples, or some tap is masked in every channel. A learned kernel fails both
/// tests within its first few weights.
pub fn is_hand_made(geometry: &Geometry, kernel: Src) -> bool {
    let len = geometry.lens()[1];
    let area = geometry.kernel_area();
    // The channels that lie between one tap and the next.
    let run = if geometry.kernel_layout == Layout::ChannelsFirst { 1 } else { geometry.tap_stride() };
    let is_masked = |tap: usize| {
        (tap * run..len).step_by(area * run).all(|first| (first..first + run).all(|at| kernel.get(at) == 0.0))
    };
    (0..len).all(|at| is_hand_made_weight(kernel.get(at))) || (0..area).any(is_masked)
}
