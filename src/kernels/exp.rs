//! The exponential function.

use crate::simd::Simd;
use std::f32::consts::LOG2_E;

/// `eˣ` for `x ≤ 89`: within 3 ULP from −87 to 88, exactly 0 from −88 down, infinite at 89, and NaN for NaN.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // Adding this rounds to an integer, and leaves that integer plus the exponent bias in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    // ln 2 in two parts. The first is short enough for its product with an exponent to be exact.
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    // A minimax fit of `(eʳ − 1) / r` for `|r| ≤ ln 2 / 2`, highest power first.
    const FIT: [f32; 5] = [0.008_290_297, 0.041_898_023, 0.166_676_37, 0.499_991_48, 0.999_999_7];
    let x = simd.max(simd.splat(-88.0), x);
    let biased = simd.scale_add(x, LOG2_E, simd.splat(ROUNDER));
    let exponent = simd.sub(biased, simd.splat(ROUNDER));
    let r = simd.scale_add(exponent, -LN_2[1], simd.scale_add(exponent, -LN_2[0], x));
    let mut series = simd.splat(FIT[0]);
    for power in 1..FIT.len() {
        series = simd.mul_add(series, r, simd.splat(FIT[power]));
    }
    let scale = simd.shift_into_exponent(biased);
    simd.mul(simd.mul_add(series, r, simd.splat(1.0)), scale)
}

#[test]
fn exp_is_within_three_ulp() {
    use crate::simd::{Isa, dispatch};
    for isa in Isa::testable() {
        for x in (-88_000..=87_000).map(|step| step as f32 * -1e-3) {
            let got = dispatch!(isa, simd => simd.to_array(exp(simd, simd.splat(x)))[0]);
            let exact = f64::from(x).exp();
            let ulp = f64::from((exact as f32).next_up() - exact as f32);
            assert!((f64::from(got) - exact).abs() <= 3.0 * ulp, "{isa:?}: exp({x}) = {got}");
        }
    }
}
