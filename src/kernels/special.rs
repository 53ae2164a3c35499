//! The functions that only whole models use. Each is within a few units of 1e-7 of the larger of its result and its
//! argument's rounding, keeps small results accurate, and gives NaN for NaN.

use super::exp::{HIGHEST_EXPONENT, exp as limited_exp};
use super::function::sigmoid;
use crate::simd::Simd;
use std::f32::consts::{FRAC_1_PI, FRAC_2_SQRT_PI, LN_2};

/// Adding and subtracting this rounds to an integer.
const ROUNDER: f32 = (3 << 22) as f32;

/// The coefficients have the highest power first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::Vector, coefficients: [f32; N]) -> S::Vector {
    let mut sum = simd.splat(coefficients[0]);
    for index in 1..N {
        sum = simd.mul_add(sum, x, simd.splat(coefficients[index]));
    }
    sum
}

#[inline(always)]
pub fn abs<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    with_sign_of(simd, x, x)
}

/// Negates `value` where `sign` is negative.
#[inline(always)]
fn with_sign_of<S: Simd>(simd: S, value: S::Vector, sign: S::Vector) -> S::Vector {
    simd.mul(value, simd.select(simd.sign_bit(sign), simd.splat(-1.0), simd.splat(1.0)))
}

#[inline(always)]
fn is_below<S: Simd>(simd: S, x: S::Vector, limit: f32) -> S::Mask {
    simd.greater(simd.splat(limit), x)
}

#[inline(always)]
pub fn round<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    /// From here on every float is an integer.
    const WHOLE: f32 = (1 << 23) as f32;
    let rounder = with_sign_of(simd, simd.splat(WHOLE), x);
    simd.select(is_below(simd, abs(simd, x), WHOLE), simd.sub(simd.add(x, rounder), rounder), x)
}

#[inline(always)]
pub fn floor<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let nearest = round(simd, x);
    simd.select(simd.greater(nearest, x), simd.sub(nearest, simd.splat(1.0)), nearest)
}

#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // The largest results have a power of two that is itself too large.
    let is_usual = is_below(simd, x, HIGHEST_EXPONENT - 2.0);
    let lowered =
        simd.min(simd.splat(HIGHEST_EXPONENT), simd.select(is_usual, x, simd.sub(x, simd.splat(1.0))));
    simd.mul(
        limited_exp(simd, lowered),
        simd.select(is_usual, simd.splat(1.0), simd.splat(std::f32::consts::E)),
    )
}

/// `eˣ − 1`.
#[inline(always)]
pub fn exp_minus_one<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let series =
        simd.mul(x, polynomial(simd, x, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0]));
    simd.select(is_below(simd, abs(simd, x), 0.25), series, simd.sub(exp(simd, x), simd.splat(1.0)))
}

/// `ln((1 + t) / (1 − t))`, for `|t| ≤ 1/3`.
#[inline(always)]
fn twice_atanh<S: Simd>(simd: S, t: S::Vector) -> S::Vector {
    simd.mul(
        t,
        polynomial(simd, simd.mul(t, t), [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 0.4, 2.0 / 3.0, 2.0]),
    )
}

#[inline(always)]
pub fn log<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    const SHIFT: f32 = 32.0;
    const FACTOR: f32 = (1u64 << 32) as f32;
    // Subnormal and huge arguments first move towards 1.
    let is_small = is_below(simd, x, 1.0);
    let one = simd.splat(1.0);
    let moved = simd.mul(x, simd.select(is_small, simd.splat(FACTOR), simd.splat(1.0 / FACTOR)));
    // A float's bits are nearly its binary logarithm.
    let rough = simd.scale_add(simd.integers_to_floats(moved), 1.0 / (1 << 23) as f32, simd.splat(-127.0));
    let exponent = simd.sub(simd.add(rough, simd.splat(ROUNDER)), simd.splat(ROUNDER));
    let rest = simd.mul(moved, simd.shift_into_exponent(simd.sub(simd.splat(ROUNDER + 127.0), exponent)));
    let exponent = simd.add(exponent, simd.select(is_small, simd.splat(-SHIFT), simd.splat(SHIFT)));
    let value =
        simd.scale_add(exponent, LN_2, twice_atanh(simd, simd.div(simd.sub(rest, one), simd.add(rest, one))));
    let at_zero =
        simd.select(simd.equal(x, simd.zero()), simd.splat(f32::NEG_INFINITY), simd.splat(f32::NAN));
    simd.select(
        simd.greater(x, simd.zero()),
        simd.select(is_below(simd, x, f32::INFINITY), value, x),
        at_zero,
    )
}

/// `ln(1 + eˣ)`.
#[inline(always)]
pub fn softplus<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let small = limited_exp(simd, simd.mul(abs(simd, x), simd.splat(-1.0)));
    simd.add(simd.max(simd.zero(), x), twice_atanh(simd, simd.div(small, simd.add(small, simd.splat(2.0)))))
}

#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let power = exp_minus_one(simd, simd.mul(abs(simd, x), simd.splat(-2.0)));
    with_sign_of(simd, simd.div(power, simd.sub(simd.splat(-2.0), power)), x)
}

#[inline(always)]
pub fn erf<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // Formula 7.1.26 of Abramowitz and Stegun, and near zero the Taylor series.
    const FIT: [f32; 6] = [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0];
    let one = simd.splat(1.0);
    let size = abs(simd, x);
    let square = simd.mul(x, x);
    let tail = polynomial(simd, simd.div(one, simd.scale_add(size, 0.327_591_1, one)), FIT);
    let far = simd.sub(one, simd.mul(tail, limited_exp(simd, simd.mul(square, simd.splat(-1.0)))));
    let series = polynomial(simd, square, [-1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0]);
    simd.select(
        is_below(simd, size, 0.5),
        simd.mul(simd.mul(x, simd.splat(FRAC_2_SQRT_PI)), series),
        with_sign_of(simd, far, x),
    )
}

/// The GELU that is defined by a hyperbolic tangent.
#[inline(always)]
pub fn gelu_by_tanh<S: Simd, const N: usize>(simd: S, x: [S::Vector; N]) -> [S::Vector; N] {
    /// Twice the root of 2 / π.
    const SLOPE: f32 = 1.595_769_2;
    let x = each!(simd, i < N => simd.max(simd.splat(-HIGHEST_EXPONENT), x[i]));
    let gates = sigmoid(
        simd,
        each!(simd, i < N => simd.mul(x[i], polynomial(simd, simd.mul(x[i], x[i]), [0.044_715 * SLOPE, SLOPE]))),
    );
    each!(simd, i < N => simd.mul(x[i], gates[i]))
}

/// Beyond this, [`sine`] cannot reduce its argument exactly.
pub const MAX_ANGLE: f32 = 8192.0;

/// `sin(x + turns · π)`, for 0 or half a turn.
#[inline(always)]
pub fn sine<S: Simd>(simd: S, x: S::Vector, turns: f32) -> S::Vector {
    /// The first two are short enough for their products to be exact.
    const PI: [f32; 3] = [3.140_625, 9.675_026e-4, 1.509_958e-7];
    const SERIES: [f32; 7] =
        [1.605_904_4e-10, -2.505_210_8e-8, 2.755_732e-6, -1.984_127e-4, 8.333_334e-3, -1.0 / 6.0, 1.0];
    let rounder = simd.splat(ROUNDER);
    let nearest = simd.sub(simd.add(simd.scale_add(x, FRAC_1_PI, simd.splat(turns)), rounder), rounder);
    let mut rest = x;
    for part in PI {
        rest = simd.scale_add(simd.sub(nearest, simd.splat(turns)), -part, rest);
    }
    let value = simd.mul(rest, polynomial(simd, simd.mul(rest, rest), SERIES));
    let half = simd.mul(nearest, simd.splat(0.5));
    simd.select(
        simd.equal(half, simd.sub(simd.add(half, rounder), rounder)),
        value,
        simd.sub(simd.zero(), value),
    )
}
