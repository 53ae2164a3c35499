//! Three taps with stride 2. The outer taps meet the even inputs, which is Winograd's algorithm for two taps.
//! The middle tap meets the odd inputs as they are. So `M` outputs take `2 M + 1` products and not `3 M`.
//!
//! A transformed line holds Winograd's `POINTS = M + 1` values, and then the plain ones. A kernel has one.

use super::winograd::{collapse, expand, patch};
use super::{Grids, Step, map_fetched_lines, map_lines};
use crate::kernels::gemm::Term;
use crate::simd::Simd;

/// The products of a tile, with those that share a value of the kernel next to each other.
const fn list_terms<const TERMS: usize>(outputs: usize) -> [Term; TERMS] {
    let side = 2 * outputs + 1;
    let plain = outputs + 1;
    let mut terms = [Term::SINGLE[0]; TERMS];
    let mut b = 0;
    let mut count = 0;
    while count < TERMS {
        let row = b / (plain + 1);
        let column = b % (plain + 1);
        let rows = if row == plain { outputs } else { 1 };
        let columns = if column == plain { outputs } else { 1 };
        let mut index = 0;
        while index < rows * columns {
            let position = ((row + index / columns) * side + column + index % columns) as u8;
            terms[count] = Term { a: position, b: b as u8, c: position, ..terms[0] };
            (index, count) = (index + 1, count + 1);
        }
        b += 1;
    }
    terms
}

pub fn terms(outputs: usize) -> &'static [Term] {
    match outputs {
        4 => &const { list_terms::<81>(4) },
        5 => &const { list_terms::<121>(5) },
        _ => &const { list_terms::<225>(7) },
    }
}

#[inline(always)]
fn joined<V: Copy, const LEN: usize>(front: &[V], back: &[V]) -> [V; LEN] {
    let mut line = [front[0]; LEN];
    for index in 0..LEN {
        line[index] = if index < front.len() { front[index] } else { back[index - front.len()] };
    }
    line
}

/// Values `first`, `first + step`, … of a line.
#[inline(always)]
fn picked<V: Copy, const LEN: usize>(line: &[V], first: usize, step: usize) -> [V; LEN] {
    let mut values = [line[0]; LEN];
    for index in 0..LEN {
        values[index] = line[first + index * step];
    }
    values
}

/// The steps of an image, whose transformed lines have `LEN = M + POINTS` values.
#[inline(always)]
pub fn transform<S: Simd, const M: usize, const POINTS: usize, const LEN: usize>(
    simd: S,
    step: Step,
    lines: &Grids,
) {
    let one = simd.splat(1.0);
    match step {
        Step::Patch { ahead } => map_fetched_lines(
            simd,
            lines,
            [LEN; 2],
            ahead,
            #[inline(always)]
            |line: [_; LEN]| {
                joined::<_, LEN>(&patch::<S, POINTS>(simd, picked(&line, 0, 2)), &picked::<_, M>(&line, 1, 2))
            },
        ),
        Step::Expand(_) => map_lines(
            simd,
            lines,
            [M, LEN],
            #[inline(always)]
            |line| joined::<_, LEN>(&expand::<S, POINTS, M>(simd, line, one), &line),
        ),
        Step::Collapse(_) => map_lines(
            simd,
            lines,
            [LEN, M],
            #[inline(always)]
            |line: [_; LEN]| {
                let mut sums = collapse::<S, POINTS, M>(simd, picked(&line, 0, 1), one);
                for index in 0..M {
                    sums[index] = simd.add(sums[index], line[POINTS + index]);
                }
                sums
            },
        ),
    }
}

/// The steps of a kernel, whose transformed lines have `LEN = POINTS + 1` values.
#[inline(always)]
pub fn transform_taps<S: Simd, const POINTS: usize, const LEN: usize>(simd: S, step: Step, lines: &Grids) {
    let one = simd.splat(1.0);
    if let Step::Expand(_) = step {
        map_lines(
            simd,
            lines,
            [3, LEN],
            #[inline(always)]
            |[first, middle, last]| {
                joined::<_, LEN>(&expand::<S, POINTS, 2>(simd, [first, last], one), &[middle])
            },
        );
    } else {
        map_lines(
            simd,
            lines,
            [LEN, 3],
            #[inline(always)]
            |line: [_; LEN]| {
                let [first, last] = collapse::<S, POINTS, 2>(simd, picked(&line, 0, 1), one);
                [first, line[POINTS], last]
            },
        );
    }
}
