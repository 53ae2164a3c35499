//! The functions that can follow a convolution.

use super::exp::{HIGHEST_EXPONENT, LOWEST_EXPONENT, exp_factors};
use super::relu::leaky;
use crate::simd::{Dst, Simd};

/// A function that is cheap enough to apply while the sums are in registers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Rectifier {
    #[default]
    Identity,
    /// Multiplies what has its sign bit set by this slope.
    Leaky(f32),
    Clamp(f32, f32),
}

impl Rectifier {
    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, sums: &mut [S::Vector]) {
        match self {
            Rectifier::Identity => {}
            Rectifier::Leaky(slope) => {
                for index in 0..sums.len() {
                    sums[index] = leaky(simd, sums[index], sums[index], simd.splat(slope));
                }
            }
            Rectifier::Clamp(low, high) => {
                for index in 0..sums.len() {
                    sums[index] = clamp(simd, sums[index], low, high);
                }
            }
        }
    }

    #[inline(always)]
    pub fn of_vectors<S: Simd, const N: usize>(self, simd: S, mut sums: [S::Vector; N]) -> [S::Vector; N] {
        self.apply(simd, &mut sums);
        sums
    }

    #[inline(always)]
    pub fn of_vector<S: Simd>(self, simd: S, sum: S::Vector) -> S::Vector {
        self.of_vectors(simd, [sum])[0]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Curve {
    Rectifier(Rectifier),
    Sigmoid,
    Silu,
    Hardswish,
    Gelu,
}

impl Default for Curve {
    fn default() -> Self {
        Curve::Rectifier(Rectifier::Identity)
    }
}

impl Curve {
    /// For a kernel that has just written `line`.
    #[inline(always)]
    pub fn apply_in_place<S: Simd>(self, simd: S, line: Dst) {
        macro_rules! sweep {
            ($($function:ident).+) => {
                simd.enter(
                    #[inline(always)]
                    move || {
                        map_in_place(
                            simd,
                            line,
                            #[inline(always)]
                            |x| $($function).+(simd, x),
                            #[inline(always)]
                            |x| $($function).+(simd, x),
                        )
                    },
                )
            };
        }
        match self {
            Curve::Rectifier(rectifier) => sweep!(rectifier.of_vectors),
            Curve::Sigmoid => sweep!(sigmoid),
            Curve::Silu => sweep!(silu),
            Curve::Hardswish => sweep!(hardswish),
            Curve::Gelu => sweep!(gelu),
        }
    }
}

/// A function takes several at a time, because it is a long chain of dependent operations.
const VECTORS: usize = 4;

#[inline(always)]
fn map_in_place<S: Simd>(
    simd: S,
    line: Dst,
    of_several: impl Fn([S::Vector; VECTORS]) -> [S::Vector; VECTORS],
    of_one: impl Fn([S::Vector; 1]) -> [S::Vector; 1],
) {
    let block = VECTORS * S::LANES;
    let blocks = line.rows([(line.len() / block, block)], block);
    for index in 0..line.len() / block {
        let block = blocks.at([index]);
        block.store_vectors(simd, 0, of_several(block.load_vectors(simd, 0)));
    }
    for at in (line.len() - line.len() % block..line.len()).step_by(S::LANES) {
        line.store_clipped(simd, at, of_one([line.load_or(simd, at as isize, simd.zero())])[0]);
    }
}

#[inline(always)]
fn clamp<S: Simd>(simd: S, x: S::Vector, low: f32, high: f32) -> S::Vector {
    simd.min(simd.splat(high), simd.max(simd.splat(low), x))
}

/// Keeps −∞ out of a product. Here the sigmoid is exactly 0 already.
#[inline(always)]
fn floored<S: Simd, const N: usize>(simd: S, x: [S::Vector; N]) -> [S::Vector; N] {
    each!(simd, i < N => simd.max(simd.splat(-HIGHEST_EXPONENT), x[i]))
}

#[inline(always)]
fn reciprocal_sigmoid<S: Simd, const N: usize>(simd: S, floored: [S::Vector; N]) -> [S::Vector; N] {
    let x = each!(simd, i < N => simd.min(simd.splat(-LOWEST_EXPONENT), floored[i]));
    let (fraction, power) = exp_factors(simd, x, -1.0);
    each!(simd, i < N => simd.mul_add(fraction[i], power[i], simd.splat(1.0)))
}

#[inline(always)]
pub fn sigmoid<S: Simd, const N: usize>(simd: S, x: [S::Vector; N]) -> [S::Vector; N] {
    let reciprocal = reciprocal_sigmoid(simd, floored(simd, x));
    each!(simd, i < N => simd.div(simd.splat(1.0), reciprocal[i]))
}

#[inline(always)]
pub fn silu<S: Simd, const N: usize>(simd: S, x: [S::Vector; N]) -> [S::Vector; N] {
    let x = floored(simd, x);
    let reciprocal = reciprocal_sigmoid(simd, x);
    each!(simd, i < N => simd.div(x[i], reciprocal[i]))
}

#[inline(always)]
pub fn hardswish<S: Simd, const N: usize>(simd: S, x: [S::Vector; N]) -> [S::Vector; N] {
    let x = each!(simd, i < N => simd.max(simd.splat(-3.0), x[i]));
    let gate = each!(simd, i < N => simd.mul(simd.add(x[i], simd.splat(3.0)), simd.splat(1.0 / 6.0)));
    each!(simd, i < N => simd.mul(x[i], simd.min(simd.splat(1.0), gate[i])))
}

/// `max(x, 0) − |x| · Φ(−|x|)`.
#[inline(always)]
pub fn gelu<S: Simd, const N: usize>(simd: S, x: [S::Vector; N]) -> [S::Vector; N] {
    // A fit of `ln Φ(−t)`, highest power first, which leaves the product within 5e-8.
    const FIT: [f32; 7] = [
        2.294_693e-5,
        -5.332_627e-4,
        5.601_404e-3,
        -3.702_290_7e-2,
        -0.317_995_43,
        -0.797_952_35,
        -0.693_142_35,
    ];
    /// The fit holds up to here, where the product is below 1e-30.
    const NEGLIGIBLE: f32 = 14.0;
    let zero = simd.zero();
    let distance =
        each!(simd, i < N => simd.min(simd.splat(NEGLIGIBLE), simd.max(simd.sub(zero, x[i]), x[i])));
    let mut logarithm = [simd.splat(FIT[0]); N];
    for power in 1..FIT.len() {
        logarithm = each!(simd, i < N => simd.mul_add(logarithm[i], distance[i], simd.splat(FIT[power])));
    }
    logarithm = each!(simd, i < N => simd.max(simd.splat(LOWEST_EXPONENT), logarithm[i]));
    let (fraction, power) = exp_factors(simd, logarithm, 1.0);
    each!(simd, i < N => {
        let tail = simd.mul(distance[i], simd.mul(fraction[i], power[i]));
        let matters = simd.greater(simd.splat(NEGLIGIBLE), distance[i]);
        simd.sub(simd.max(zero, x[i]), simd.select(matters, tail, zero))
    })
}
