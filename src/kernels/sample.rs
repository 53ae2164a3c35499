//! Weighted sums of rows, for resizing.

use super::elementwise::zip_lines;
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// `to = weight · from`, or `to += weight · from`.
pub fn weigh(isa: Isa, weight: f32, from: Src, to: Dst, adds: bool) {
    dispatch!(isa, simd => if adds {
        zip_lines(simd, [from, to.src()], to, #[inline(always)] |[x, sum]| simd.scale_add(x, weight, sum));
    } else {
        zip_lines(simd, [from], to, #[inline(always)] |[x]| simd.mul(x, simd.splat(weight)));
    });
}

/// As [`weigh`] for two rows, which are read together.
pub fn blend(isa: Isa, weights: [f32; 2], from: [Src; 2], to: Dst) {
    dispatch!(isa, simd => zip_lines(simd, from, to, #[inline(always)] |[first, second]| {
        simd.scale_add(second, weights[1], simd.mul(first, simd.splat(weights[0])))
    }));
}
