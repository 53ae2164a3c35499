//! The innermost loop: one register tile, summed over the depth.

use super::UNROLL;
use super::prefetch::{Cursor, Fetcher};
use super::rows::{RowsOfB, Walks};
use crate::simd::{Grid, PANEL, Simd};

/// Steps that are addressed from one pointer. x86 reaches this many rows without an addition.
const STRIDES: usize = 4;
const MIN_UNROLLED_ROWS: usize = 4;

/// Meanwhile it moves `cursor` on, and fetches whatever lies `a_fetch` ahead in A.
#[inline(always)]
pub fn products<S: Simd, const ROWS: usize, const VECTORS: usize, const TRANSPOSED: bool, B: RowsOfB>(
    simd: S,
    mut a: Walks<ROWS>,
    mut b: B,
    (a_fetch, fetcher, cursor): (usize, &Fetcher, &mut Cursor),
) -> [[S::Vector; VECTORS]; ROWS] {
    let mut sums = [[simd.zero(); VECTORS]; ROWS];
    if const { S::UNROLLS && ROWS >= MIN_UNROLLED_ROWS } {
        while b.left() >= UNROLL {
            fetcher.turn(cursor);
            let mut a_steps = a.take(if TRANSPOSED { STRIDES } else { UNROLL });
            if !TRANSPOSED && a_fetch != 0 {
                for row in 0..ROWS {
                    a_steps[row].at([0]).prefetch(a_fetch);
                }
            }
            let mut b_steps = b.take(STRIDES);
            let mut factors = [simd.zero(); ROWS];
            unrolled!(step in 0..UNROLL, {
                if step == STRIDES {
                    b_steps = b.take(STRIDES);
                    if TRANSPOSED {
                        a_steps = a.take(STRIDES);
                    }
                }
                if TRANSPOSED {
                    a_steps[0].at([step % STRIDES]).prefetch(a_fetch);
                }
                let at = [if TRANSPOSED { step % STRIDES } else { step }, step % STRIDES];
                if const { S::MULTIPLIES_BY_LANE && !TRANSPOSED } {
                    add_step_by_lane::<S, ROWS, VECTORS, B>(simd, (&a_steps, &mut factors), &b_steps, at, &mut sums);
                } else {
                    add_step::<S, ROWS, VECTORS, TRANSPOSED, B>(simd, &a_steps, &b_steps, at, &mut sums);
                }
            });
        }
    }
    let rest = b.left();
    let a_steps = a.take(rest);
    let b_steps = b.take(rest);
    for step in 0..rest {
        // A tile of few rows gets through B faster than memory delivers it unasked.
        for panel in 0..if ROWS < MIN_UNROLLED_ROWS { (VECTORS * S::LANES).div_ceil(PANEL) } else { 0 } {
            B::panel(&b_steps, step, panel).prefetch(fetcher.distance);
        }
        add_step::<S, ROWS, VECTORS, TRANSPOSED, B>(simd, &a_steps, &b_steps, [step; 2], &mut sums);
    }
    sums
}

#[inline(always)]
fn add_step<S: Simd, const ROWS: usize, const VECTORS: usize, const TRANSPOSED: bool, B: RowsOfB>(
    simd: S,
    a: &[Grid<f32, false, 1>; ROWS],
    b: &B::Steps,
    [a_step, b_step]: [usize; 2],
    sums: &mut [[S::Vector; VECTORS]; ROWS],
) {
    let mut b_row = [simd.zero(); VECTORS];
    for vector in 0..VECTORS {
        b_row[vector] = B::load(simd, b, b_step, vector);
    }
    unrolled!(row in 0..ROWS, {
        let factor = if TRANSPOSED { a[0].at([a_step]).get(row) } else { a[row].at([a_step]).get(0) };
        for vector in 0..VECTORS {
            sums[row][vector] = simd.pin(simd.scale_add(b_row[vector], factor, sums[row][vector]));
        }
    });
}

/// A vector of `factors` serves a row for several steps. With NEON's tile, the sums, the factors and two vectors of
/// B fill all 32 registers.
#[inline(always)]
fn add_step_by_lane<S: Simd, const ROWS: usize, const VECTORS: usize, B: RowsOfB>(
    simd: S,
    (a, factors): (&[Grid<f32, false, 1>; ROWS], &mut [S::Vector; ROWS]),
    b: &B::Steps,
    [a_step, b_step]: [usize; 2],
    sums: &mut [[S::Vector; VECTORS]; ROWS],
) {
    let lane = a_step % S::LANES;
    for row in 0..if lane == 0 { ROWS } else { 0 } {
        factors[row] = simd.pin(a[row].joined().load(simd, a_step));
    }
    for vector in 0..VECTORS {
        let column = simd.pin(B::load(simd, b, b_step, vector));
        for row in 0..ROWS {
            sums[row][vector] =
                simd.pin(simd.scale_add_by_lane(column, factors[row], lane, sums[row][vector]));
        }
    }
}
