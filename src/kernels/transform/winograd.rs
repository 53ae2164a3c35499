//! Winograd transforms on the points 0, ±a, ±b, … and, when their number is even, ∞.
//!
//! `Expand` evaluates a polynomial at the points, in that order. Row `p` of `Patch` holds the coefficients
//! of the Lagrange polynomial of `p`. Opposite points share their even and their odd part.

use super::{Grids, Step, Values, map_fetched_lines, map_lines};
use crate::simd::Simd;

/// The positive points. They are short binary fractions, so their products are exact in f32.
const fn positive_points(points: usize) -> &'static [f32] {
    match points {
        4 => &[1.0],
        5 | 6 => &[0.625, 1.5],
        7 => &[1.125, 2.5, 0.625],
        _ => &[1.0, 2.0, 0.5],
    }
}

/// `Π (t − a²)` over the positive points other than number `skip`: its coefficients, and its value at `t`.
const fn vanishing(points: usize, skip: usize, t: f32) -> ([f32; 4], f32) {
    let roots = positive_points(points);
    let mut c = [1.0, 0.0, 0.0, 0.0];
    let mut value = 1.0;
    let mut index = 0;
    while index < roots.len() {
        if index != skip {
            let root = roots[index] * roots[index];
            c = [-root * c[0], c[0] - root * c[1], c[1] - root * c[2], c[2] - root * c[3]];
            value *= t - root;
        }
        index += 1;
    }
    (c, value)
}

/// What the transforms need to know of one pair of points ±a.
#[derive(Clone, Copy)]
struct Pair {
    powers: [f32; 8],
    /// The Lagrange polynomials of ±a are `scale · x (x ± a) · others(x²)`.
    others: [f32; 4],
    scale: f32,
}

const fn pairs(points: usize) -> [Pair; 3] {
    let mut pairs = [Pair { powers: [1.0; 8], others: [0.0; 4], scale: 0.0 }; 3];
    let mut index = 0;
    while index < positive_points(points).len() {
        let a = positive_points(points)[index];
        let (others, value) = vanishing(points, index, a * a);
        (pairs[index].others, pairs[index].scale) = (others, 1.0 / (2.0 * a * a * value));
        let mut power = 1;
        while power < 8 {
            pairs[index].powers[power] = pairs[index].powers[power - 1] * a;
            power += 1;
        }
        index += 1;
    }
    pairs
}

#[inline(always)]
pub fn transform<S: Simd, const POINTS: usize>(simd: S, step: Step, lines: &Grids) {
    let values = match step {
        Step::Expand(values) | Step::Collapse(values) => values,
        Step::Patch { ahead } => {
            return map_fetched_lines(
                simd,
                lines,
                [POINTS; 2],
                ahead,
                #[inline(always)]
                |line| patch::<S, POINTS>(simd, line),
            );
        }
    };
    let expands = matches!(step, Step::Expand(_));
    match values.len {
        1 => of_length::<S, POINTS, 1>(simd, expands, values, lines),
        2 => of_length::<S, POINTS, 2>(simd, expands, values, lines),
        3 => of_length::<S, POINTS, 3>(simd, expands, values, lines),
        4 => of_length::<S, POINTS, 4>(simd, expands, values, lines),
        5 => of_length::<S, POINTS, 5>(simd, expands, values, lines),
        6 => of_length::<S, POINTS, 6>(simd, expands, values, lines),
        _ => of_length::<S, POINTS, 7>(simd, expands, values, lines),
    }
}

#[inline(always)]
fn of_length<S: Simd, const POINTS: usize, const LEN: usize>(
    simd: S,
    expands: bool,
    values: Values,
    lines: &Grids,
) {
    assert!(values.len == LEN && LEN < POINTS);
    if const { LEN < POINTS } {
        // The value at ∞ is the leading coefficient.
        let leading = simd.splat(if values.padded { 0.0 } else { 1.0 });
        if expands {
            map_lines(
                simd,
                lines,
                [LEN, POINTS],
                #[inline(always)]
                |line| expand::<S, POINTS, LEN>(simd, line, leading),
            );
        } else {
            map_lines(
                simd,
                lines,
                [POINTS, LEN],
                #[inline(always)]
                |line| collapse::<S, POINTS, LEN>(simd, line, leading),
            );
        }
    }
}

/// `Σ coefficients[j] · line[first + 2j]` for a polynomial whose leading coefficient is 1.
#[inline(always)]
fn monic<S: Simd>(
    simd: S,
    coefficients: [f32; 4],
    degree: usize,
    line: &[S::Vector],
    first: usize,
) -> S::Vector {
    let mut sum = line[first + 2 * degree];
    for j in 0..degree {
        sum = simd.scale_add(line[first + 2 * j], coefficients[j], sum);
    }
    sum
}

#[inline(always)]
pub fn patch<S: Simd, const POINTS: usize>(simd: S, line: [S::Vector; POINTS]) -> [S::Vector; POINTS] {
    let pair_count = (POINTS - 1) / 2;
    let (all, at_zero) = const { vanishing(POINTS, usize::MAX, 0.0) };
    let mut result = line;
    result[0] = simd.mul(monic(simd, all, pair_count, &line, 0), simd.splat(1.0 / at_zero));
    for index in 0..pair_count {
        let Pair { powers, others, scale } = const { pairs(POINTS) }[index];
        let even = simd.mul(monic(simd, others, pair_count - 1, &line, 2), simd.splat(scale));
        let odd = monic(simd, others, pair_count - 1, &line, 1);
        result[2 * index + 1] = simd.scale_add(odd, scale * powers[1], even);
        result[2 * index + 2] = simd.scale_add(odd, -scale * powers[1], even);
    }
    if POINTS.is_multiple_of(2) {
        result[POINTS - 1] = monic(simd, all, pair_count, &line, 1);
    }
    result
}

#[inline(always)]
pub fn expand<S: Simd, const POINTS: usize, const LEN: usize>(
    simd: S,
    line: [S::Vector; LEN],
    leading: S::Vector,
) -> [S::Vector; POINTS] {
    let mut result = [line[0]; POINTS];
    for index in 0..if LEN > 1 { (POINTS - 1) / 2 } else { 0 } {
        let powers = const { pairs(POINTS) }[index].powers;
        let mut parts = [line[0], line[1 % LEN]];
        for j in 2..LEN {
            parts[j % 2] = simd.scale_add(line[j], powers[j - j % 2], parts[j % 2]);
        }
        result[2 * index + 1] = simd.scale_add(parts[1], powers[1], parts[0]);
        result[2 * index + 2] = simd.scale_add(parts[1], -powers[1], parts[0]);
    }
    if POINTS.is_multiple_of(2) {
        result[POINTS - 1] = simd.mul(line[LEN - 1], leading);
    }
    result
}

#[inline(always)]
pub fn collapse<S: Simd, const POINTS: usize, const LEN: usize>(
    simd: S,
    line: [S::Vector; POINTS],
    leading: S::Vector,
) -> [S::Vector; LEN] {
    // Adding to −0 is exact, so the compiler drops those additions.
    let mut result = [simd.splat(-0.0); LEN];
    for index in 0..(POINTS - 1) / 2 {
        let powers = const { pairs(POINTS) }[index].powers;
        let plus = line[2 * index + 1];
        let minus = line[2 * index + 2];
        let parts = [simd.add(plus, minus), simd.sub(plus, minus)];
        for j in 0..LEN {
            result[j] = simd.scale_add(parts[j % 2], powers[j], result[j]);
        }
    }
    result[0] = simd.add(result[0], line[0]);
    if POINTS.is_multiple_of(2) {
        result[LEN - 1] = simd.mul_add(line[POINTS - 1], leading, result[LEN - 1]);
    }
    result
}
