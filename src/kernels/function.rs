//! The functions that can follow a convolution.

use super::exp::{HIGHEST_EXPONENT, LOWEST_EXPONENT, exp_factors};
use super::relu::leaky;
use crate::simd::{Dst, Isa, Simd, Src, dispatch};
use std::hash::{Hash, Hasher};

/// A function of one value. Each gives NaN for NaN and its limits at ±∞, and is within 1e-6 of the exact result,
/// relative to the larger of that and 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Function {
    /// `x`.
    #[default]
    Identity,
    /// `x` times this finite slope where `x < 0`. With a slope of 0 that is 0, for −∞ too.
    Relu(f32),
    /// `min(max(x, low), high)`, for `low ≤ high`.
    Clamp(f32, f32),
    /// `1 / (1 + e⁻ˣ)`.
    Sigmoid,
    /// `x · sigmoid(x)`.
    Silu,
    /// `x · min(max(x + 3, 0), 6) / 6`.
    Hardswish,
    /// `x · Φ(x)`, the exact form.
    Gelu,
}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let parameters = match *self {
            Self::Relu(slope) => [slope, 0.0],
            Self::Clamp(low, high) => [low, high],
            _ => [0.0; 2],
        };
        // Adding zero makes the two zeros one.
        (std::mem::discriminant(self), parameters.map(|parameter| (parameter + 0.0).to_bits())).hash(state);
    }
}

impl Function {
    /// Whether it is cheap enough to apply while the sums are in registers.
    pub(crate) fn is_cheap(self) -> bool {
        matches!(self, Function::Identity | Function::Relu(_) | Function::Clamp(..))
    }

    /// Leaves the sums as they are, unless it [is cheap](Self::is_cheap). In kernels a slope multiplies whatever has
    /// its sign bit set, as NNPACK's does.
    #[inline(always)]
    pub(crate) fn apply_if_cheap<S: Simd>(self, simd: S, sums: &mut [S::Vector]) {
        if let Function::Clamp(low, high) = self {
            for index in 0..sums.len() {
                sums[index] = clamp(simd, sums[index], low, high);
            }
        } else if let Function::Relu(slope) = self {
            for index in 0..sums.len() {
                sums[index] = leaky(simd, sums[index], sums[index], simd.splat(slope));
            }
        }
    }

    #[inline(always)]
    pub(crate) fn if_cheap<S: Simd>(self, simd: S, sum: S::Vector) -> S::Vector {
        let mut sums = [sum];
        self.apply_if_cheap(simd, &mut sums);
        sums[0]
    }

    /// Applies it to a line, which may be its own result.
    pub(crate) fn apply(self, isa: Isa, from: Src, to: Dst) {
        match self {
            Function::Identity if from.starts_at(to) => {}
            Function::Identity => to.copy_from(from.part(0, to.len())),
            Function::Relu(slope) => map!(isa, from, to, |simd, x| Function::Relu(slope).of_cheap(simd, x)),
            Function::Clamp(low, high) => {
                map!(isa, from, to, |simd, x| Function::Clamp(low, high).of_cheap(simd, x))
            }
            Function::Sigmoid => map!(isa, from, to, |simd, x| sigmoid(simd, x)),
            Function::Silu => map!(isa, from, to, |simd, x| silu(simd, x)),
            Function::Hardswish => map!(isa, from, to, |simd, x| hardswish(simd, x)),
            Function::Gelu => map!(isa, from, to, |simd, x| gelu(simd, x)),
        }
    }

    /// For a loop that holds the code of every function.
    #[inline(always)]
    pub(crate) fn of_vectors<S: Simd>(self, simd: S, x: [S::Vector; VECTORS]) -> [S::Vector; VECTORS] {
        match self {
            Function::Identity | Function::Relu(_) | Function::Clamp(..) => self.of_cheap(simd, x),
            Function::Sigmoid => sigmoid(simd, x),
            Function::Silu => silu(simd, x),
            Function::Hardswish => hardswish(simd, x),
            Function::Gelu => gelu(simd, x),
        }
    }

    #[inline(always)]
    fn of_cheap<S: Simd, const N: usize>(self, simd: S, mut x: [S::Vector; N]) -> [S::Vector; N] {
        self.apply_if_cheap(simd, &mut x);
        x
    }
}

/// A function takes several at a time, because it is a long chain of dependent operations.
pub const VECTORS: usize = 4;

/// See [`map!`].
#[inline(always)]
pub fn map_line<S: Simd>(
    simd: S,
    from: Src,
    to: Dst,
    of_several: impl Fn([S::Vector; VECTORS]) -> [S::Vector; VECTORS],
    of_one: impl Fn([S::Vector; 1]) -> [S::Vector; 1],
) {
    let block = VECTORS * S::LANES;
    let from = from.part(0, to.len());
    let blocks = [(to.len() / block, block)];
    let sources = from.rows(blocks, block);
    let targets = to.rows(blocks, block);
    for index in 0..to.len() / block {
        targets.at([index]).store_vectors(simd, 0, of_several(sources.at([index]).load_vectors(simd, 0)));
    }
    for at in (to.len() - to.len() % block..to.len()).step_by(S::LANES) {
        to.store_clipped(simd, at, of_one([from.load_or(simd, at as isize, simd.zero())])[0]);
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
