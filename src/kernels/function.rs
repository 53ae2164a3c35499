//! The functions that can follow a convolution.

use super::exp::exp;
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
    pub fn of_vector<S: Simd>(self, simd: S, sum: S::Vector) -> S::Vector {
        let mut sums = [sum];
        self.apply(simd, &mut sums);
        sums[0]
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
                        )
                    },
                )
            };
        }
        match self {
            Curve::Rectifier(rectifier) => sweep!(rectifier.of_vector),
            Curve::Sigmoid => sweep!(sigmoid),
            Curve::Silu => sweep!(silu),
            Curve::Hardswish => sweep!(hardswish),
            Curve::Gelu => sweep!(gelu),
        }
    }
}

/// Several vectors at a time, because each is a long chain of dependent operations.
#[inline(always)]
fn map_in_place<S: Simd>(simd: S, line: Dst, function: impl Fn(S::Vector) -> S::Vector) {
    const VECTORS: usize = 4;
    let block = VECTORS * S::LANES;
    let blocks = line.rows([(line.len() / block, block)], block);
    for index in 0..line.len() / block {
        let block = blocks.at([index]);
        let mut values = block.load_vectors::<S, VECTORS>(simd, 0);
        for vector in 0..VECTORS {
            values[vector] = function(values[vector]);
        }
        block.store_vectors(simd, 0, values);
    }
    for at in (line.len() - line.len() % block..line.len()).step_by(S::LANES) {
        line.store_clipped(simd, at, function(line.load_or(simd, at as isize, simd.zero())));
    }
}

#[inline(always)]
fn clamp<S: Simd>(simd: S, x: S::Vector, low: f32, high: f32) -> S::Vector {
    simd.min(simd.splat(high), simd.max(simd.splat(low), x))
}

/// From here on `exp` gives infinity, and so the sigmoid exactly 0.
const OVERFLOWING_EXPONENT: f32 = 89.0;

#[inline(always)]
fn reciprocal_sigmoid<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let exponent = simd.min(simd.splat(OVERFLOWING_EXPONENT), simd.sub(simd.zero(), x));
    simd.add(simd.splat(1.0), exp(simd, exponent))
}

#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    simd.div(simd.splat(1.0), reciprocal_sigmoid(simd, x))
}

#[inline(always)]
pub fn silu<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    simd.div(simd.max(simd.splat(-OVERFLOWING_EXPONENT), x), reciprocal_sigmoid(simd, x))
}

#[inline(always)]
pub fn hardswish<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let x = simd.max(simd.splat(-3.0), x);
    let gate = simd.mul(simd.add(x, simd.splat(3.0)), simd.splat(1.0 / 6.0));
    simd.mul(x, simd.min(simd.splat(1.0), gate))
}

/// `max(x, 0) − |x| · Φ(−|x|)`.
#[inline(always)]
pub fn gelu<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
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
    let distance = simd.min(simd.splat(NEGLIGIBLE), simd.max(simd.sub(zero, x), x));
    let mut logarithm = simd.splat(FIT[0]);
    for power in 1..FIT.len() {
        logarithm = simd.mul_add(logarithm, distance, simd.splat(FIT[power]));
    }
    let tail = simd.mul(distance, exp(simd, logarithm));
    simd.sub(simd.max(zero, x), simd.select(simd.greater(simd.splat(NEGLIGIBLE), distance), tail, zero))
}
