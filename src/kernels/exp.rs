//! The exponential function.

use crate::simd::Simd;
use std::f32::consts::LOG2_E;

/// `eˣ` for `x ≤ 89`: within 3 ULP from −87 to 88, exactly 0 from −88 down, infinite at 89, and NaN for NaN.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    exp_of_several(simd, [x])[0]
}

/// The same, step by step for all, so that each hides the others' latency.
#[inline(always)]
pub fn exp_of_several<S: Simd, const N: usize>(simd: S, x: [S::Vector; N]) -> [S::Vector; N] {
    let clamped = each!(simd, i < N => simd.max(simd.splat(LOWEST_EXPONENT), x[i]));
    let (fractions, powers) = exp_factors(simd, clamped, 1.0);
    each!(simd, i < N => simd.mul(fractions[i], powers[i]))
}

/// From here on the power of two is exactly 0.
pub const LOWEST_EXPONENT: f32 = -88.0;
/// From here on it is infinite.
pub const HIGHEST_EXPONENT: f32 = 89.0;

/// A number near 1 and a power of two, whose product is `e` to the `sign · x`. That lies between the two limits.
#[inline(always)]
pub fn exp_factors<S: Simd, const N: usize>(
    simd: S,
    x: [S::Vector; N],
    sign: f32,
) -> ([S::Vector; N], [S::Vector; N]) {
    // Adding this rounds to an integer, and leaves that integer plus the exponent bias in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    // ln 2 in two parts. The first is short enough for its product with an exponent to be exact.
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    // A minimax fit of `(eʳ − 1) / r` for `|r| ≤ ln 2 / 2`, highest power first.
    const FIT: [f32; 5] = [0.008_290_297, 0.041_898_023, 0.166_676_37, 0.499_991_48, 0.999_999_7];
    let biased = each!(simd, i < N => simd.scale_add(x[i], sign * LOG2_E, simd.splat(ROUNDER)));
    let exponent = each!(simd, i < N => simd.sub(biased[i], simd.splat(ROUNDER)));
    // `r` times the sign, which the odd coefficients take out again.
    let mut r = x;
    for part in LN_2 {
        r = each!(simd, i < N => simd.scale_add(exponent[i], -sign * part, r[i]));
    }
    let mut series = [simd.splat(sign * FIT[0]); N];
    for index in 1..FIT.len() {
        let coefficient = if index % 2 == 0 { sign * FIT[index] } else { FIT[index] };
        series = each!(simd, i < N => simd.mul_add(series[i], r[i], simd.splat(coefficient)));
    }
    (
        each!(simd, i < N => simd.mul_add(series[i], r[i], simd.splat(1.0))),
        each!(simd, i < N => simd.shift_into_exponent(biased[i])),
    )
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
