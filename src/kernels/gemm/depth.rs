//! The innermost loop: one register tile, summed over the depth.

use super::ahead::{Cursor, Fetcher};
use crate::simd::{Grid, Listed, PANEL, Simd, Src, Walk};

/// Steps in depth for each turn of the loop.
pub const UNROLL: usize = 8;
/// Steps that are addressed from one pointer. x86 reaches this many rows without an addition.
const STRIDES: usize = 4;
const MIN_UNROLLED_ROWS: usize = 4;

/// The rows of B, from which a few steps at a time are taken.
pub trait RowsOfB {
    type Steps;
    fn left(&self) -> usize;
    fn take(&mut self, steps: usize) -> Self::Steps;
    /// A row from one of its panels on.
    fn panel(steps: &Self::Steps, step: usize, panel: usize) -> Src<'_>;
}

/// Pointers that move through the depth together: one for each row of A, or for each panel of B.
pub struct Walks<'a, const N: usize> {
    walks: [Walk<'a, f32, false>; N],
    count: usize,
}

impl<'a, const N: usize> Walks<'a, N> {
    #[inline(always)]
    pub fn new(grid: &Grid<'a, f32, false, 2>, count: usize) -> Self {
        let mut walks = [grid.walk([0, 0]); N];
        for index in 1..count {
            walks[index] = grid.walk([index, 0]);
        }
        Self { walks, count }
    }
}

impl<'a, const N: usize> RowsOfB for Walks<'a, N> {
    type Steps = [Grid<'a, f32, false, 1>; N];

    #[inline(always)]
    fn left(&self) -> usize {
        self.walks[0].left()
    }

    #[inline(always)]
    fn take(&mut self, steps: usize) -> Self::Steps {
        let mut taken = [self.walks[0].take(steps); N];
        for index in 1..self.count {
            taken[index] = self.walks[index].take(steps);
        }
        taken
    }

    #[inline(always)]
    fn panel(steps: &Self::Steps, step: usize, panel: usize) -> Src<'_> {
        steps[panel].at([step])
    }
}

impl RowsOfB for Listed<'_> {
    type Steps = Self;

    #[inline(always)]
    fn left(&self) -> usize {
        Listed::left(self)
    }

    #[inline(always)]
    fn take(&mut self, steps: usize) -> Self {
        Listed::take(self, steps)
    }

    #[inline(always)]
    fn panel(steps: &Self, step: usize, panel: usize) -> Src<'_> {
        steps.at(step).skip(panel * PANEL)
    }
}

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
                add_step::<S, ROWS, VECTORS, TRANSPOSED, B>(simd, &a_steps, &b_steps, at, &mut sums);
            });
        }
    }
    let rest = b.left();
    let (a_steps, b_steps) = (a.take(rest), b.take(rest));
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
        b_row[vector] = B::panel(b, b_step, vector * S::LANES / PANEL).load(simd, vector * S::LANES % PANEL);
    }
    for row in 0..ROWS {
        let factor = if TRANSPOSED { a[0].at([a_step]).get(row) } else { a[row].at([a_step]).get(0) };
        for vector in 0..VECTORS {
            sums[row][vector] = simd.pin(simd.scale_add(b_row[vector], factor, sums[row][vector]));
        }
    }
}
