//! One operation on lines of floats. `typed.rs` has the other types, and the comparisons.

use super::function::{Function, sigmoid};
use super::peaks::peak;
use super::special;
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// What is done to each element of up to three operands.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Operation {
    Function(Function),
    Abs,
    Atan,
    Cos,
    Erf,
    Exp,
    ExpMinusOne,
    Floor,
    GeluByTanh,
    Log,
    /// To the nearest integer, or the even one of two.
    Round,
    Sin,
    Softplus,
    Sqrt,
    Tanh,
    Add,
    Div,
    Equal,
    Greater,
    GreaterOrEqual,
    /// NaN where either is.
    Max,
    Min,
    /// It has the sign of the divisor.
    Modulo,
    Mul,
    Pow,
    /// The first, times the second where it is negative.
    Prelu,
    /// It has the sign of the dividend.
    Remainder,
    /// The gradient of SiLU's input, from that of its output and the input.
    SiluGradient,
    Sub,
    /// The second where the first is true, and else the third.
    Where,
}

impl Operation {
    /// How many operands it takes.
    pub fn arity(self) -> usize {
        use Operation::*;
        match self {
            Where => 3,
            Add | Div | Equal | Greater | GreaterOrEqual | Max | Min | Modulo | Mul | Pow | Prelu
            | Remainder | SiluGradient | Sub => 2,
            _ => 1,
        }
    }

    pub(crate) fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Greater | Self::GreaterOrEqual)
    }

    /// Any operand may be the result itself.
    pub(crate) fn apply_to_floats(self, isa: Isa, [a, b]: [Src; 2], to: Dst) {
        macro_rules! zip {
            (|$simd:ident, $($x:ident),+| $value:expr) => {
                dispatch!(isa, $simd => zip_lines($simd, [$($x),+], to, #[inline(always)] |[$($x),+]| $value))
            };
        }
        let by_floats = |b: Src, value: fn(f32, f32) -> f32| {
            (0..to.len()).for_each(|at| to.set(at, value(a.get(at), b.get(at))))
        };
        let has_small_angles = || peak(isa, a.part(0, to.len())) < special::MAX_ANGLE;
        match self {
            Self::Function(function) => function.apply(isa, a, to),
            Self::Abs => zip!(|simd, a| special::abs(simd, a)),
            Self::Sin | Self::Cos if has_small_angles() => {
                let turns = if self == Self::Cos { 0.5 } else { 0.0 };
                zip!(|simd, a| special::sine(simd, a, turns));
            }
            Self::Sin => by_floats(a, |a, _| a.sin()),
            Self::Cos => by_floats(a, |a, _| a.cos()),
            Self::Atan => by_floats(a, |a, _| a.atan()),
            Self::Erf => zip!(|simd, a| special::erf(simd, a)),
            Self::Exp => zip!(|simd, a| special::exp(simd, a)),
            Self::ExpMinusOne => zip!(|simd, a| special::exp_minus_one(simd, a)),
            Self::Floor => zip!(|simd, a| special::floor(simd, a)),
            Self::GeluByTanh => map!(isa, a, to, |simd, x| special::gelu_by_tanh(simd, x)),
            Self::Log => zip!(|simd, a| special::log(simd, a)),
            Self::Round => zip!(|simd, a| special::round(simd, a)),
            Self::Softplus => zip!(|simd, a| special::softplus(simd, a)),
            Self::Sqrt => zip!(|simd, a| simd.sqrt(a)),
            Self::Tanh => zip!(|simd, a| special::tanh(simd, a)),
            Self::Add => zip!(|simd, a, b| simd.add(a, b)),
            Self::Div => zip!(|simd, a, b| simd.div(a, b)),
            Self::Max => zip!(|simd, a, b| simd.select(simd.equal(a, a), simd.max(a, b), a)),
            Self::Min => zip!(|simd, a, b| simd.select(simd.equal(a, a), simd.min(a, b), a)),
            Self::Mul => zip!(|simd, a, b| simd.mul(a, b)),
            Self::Pow => by_floats(b, f32::powf),
            Self::Prelu => zip!(|simd, a, b| prelu(simd, a, b)),
            Self::Remainder => by_floats(b, |a, b| a % b),
            Self::SiluGradient => zip!(|simd, a, b| {
                let [gate] = sigmoid(simd, [b]);
                let one = simd.splat(1.0);
                simd.mul(simd.mul(a, gate), simd.mul_add(b, simd.sub(one, gate), one))
            }),
            Self::Sub => zip!(|simd, a, b| simd.sub(a, b)),
            Self::Equal | Self::Greater | Self::GreaterOrEqual | Self::Modulo | Self::Where => {
                unreachable!("they are generic")
            }
        }
    }
}

#[inline(always)]
pub fn prelu<S: Simd>(simd: S, x: S::Vector, slope: S::Vector) -> S::Vector {
    simd.select(simd.greater(simd.zero(), x), simd.mul(x, slope), x)
}

/// Writes `value` of each set of vectors in some lines.
#[inline(always)]
pub fn zip_lines<S: Simd, const N: usize>(
    simd: S,
    from: [Src; N],
    to: Dst,
    value: impl Fn([S::Vector; N]) -> S::Vector,
) {
    let whole = to.len() / S::LANES;
    let mut vectors = [simd.zero(); N];
    let steps = [(whole, S::LANES)];
    let mut sources = [from[0].rows(steps, S::LANES); N];
    let targets = to.rows(steps, S::LANES);
    for line in 1..N {
        sources[line] = from[line].rows(steps, S::LANES);
    }
    for index in 0..whole {
        for line in 0..N {
            vectors[line] = sources[line].at([index]).load(simd, 0);
        }
        targets.at([index]).store(simd, 0, value(vectors));
    }
    let rest = whole * S::LANES;
    if rest < to.len() {
        for line in 0..N {
            vectors[line] = from[line].part(rest, to.len() - rest).load_clipped(simd, 0, simd.zero());
        }
        to.store_clipped(simd, rest, value(vectors));
    }
}
