//! Brings what is needed next into cache a little at a time, while the multiplication keeps the core busy.

use super::UNROLL;
use super::{Gemm, Term};
use crate::simd::{LINE_FLOATS, PANEL, Src};

/// What to fetch during a multiplication.
#[derive(Clone, Copy)]
pub enum Prefetch<'a> {
    Nothing,
    /// The matrix that follows each term's, in a B whose rows are [`PANEL`] apart.
    NextB,
    /// `count` runs of `len` floats.
    Runs {
        data: Src<'a>,
        count: usize,
        stride: usize,
        len: usize,
    },
}

/// Floats that are fetched together.
const BURST: usize = 2 * LINE_FLOATS;

/// Paces the bursts over the turns of the inner loops. Many at once would hold up the loop's own loads.
pub struct Fetcher<'a> {
    data: Src<'a>,
    /// From a term's B to the one that is fetched meanwhile, or 0 if the terms share the runs out.
    pub distance: usize,
    matrix: usize,
    stride: usize,
    per_run: usize,
    per_turn: usize,
    per_tile: usize,
    per_term: usize,
    bursts: usize,
}

/// How far the fetching has got.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    next: usize,
    run_end: usize,
    bursts_left: isize,
}

impl<'a> Fetcher<'a> {
    /// `lead` is the number of terms that are worked on together.
    pub fn new(gemm: &Gemm<'a>, tiles: usize, lead: usize) -> Self {
        let b = gemm.b;
        let (data, matrix, runs, stride, len) = match gemm.prefetch {
            Prefetch::Nothing => (b.data, 0, 0, 0, 0),
            Prefetch::NextB => (b.data, b.matrix, gemm.columns.div_ceil(PANEL), b.across, gemm.depth * PANEL),
            Prefetch::Runs { data, count, stride, len } => (data, 0, count, stride, len),
        };
        let per_run = len.div_ceil(BURST);
        let turns = gemm.depth / UNROLL;
        let bursts = runs * per_run;
        let per_term = if matrix == 0 { bursts.div_ceil(gemm.terms.len()) } else { bursts };
        let per_turn = per_term.div_ceil((tiles * turns).max(1));
        Self {
            data,
            distance: lead * matrix,
            matrix,
            stride,
            per_run,
            per_turn,
            per_tile: turns * per_turn,
            per_term,
            bursts,
        }
    }

    /// Where the term with this number stands after `tiles` of its register tiles.
    #[inline(always)]
    pub fn cursor(&self, number: usize, term: Term, tiles: usize) -> Cursor {
        let start = if self.matrix == 0 { number * self.per_term } else { 0 };
        let first = start + tiles * self.per_tile;
        let end = self.bursts.min(start + self.per_term);
        if first >= end {
            return Cursor::default();
        }
        let run = if first < self.per_run { 0 } else { first / self.per_run };
        let run_start = usize::from(term.b) * self.matrix + self.distance + run * self.stride;
        Cursor {
            next: run_start + (first - run * self.per_run) * BURST,
            run_end: run_start + self.per_run * BURST,
            bursts_left: (end - first) as isize,
        }
    }

    /// Fetches what is due in one turn of the inner loop.
    #[inline(always)]
    pub fn turn(&self, cursor: &mut Cursor) {
        if cursor.bursts_left > 0 {
            let end = cursor.bursts_left - self.per_turn as isize;
            loop {
                for line in (0..BURST).step_by(LINE_FLOATS) {
                    self.data.prefetch(cursor.next + line);
                }
                (cursor.next, cursor.bursts_left) = (cursor.next + BURST, cursor.bursts_left - 1);
                if cursor.next == cursor.run_end {
                    cursor.run_end += self.stride;
                    cursor.next = cursor.run_end - self.per_run * BURST;
                }
                if cursor.bursts_left <= end {
                    break;
                }
            }
        }
    }
}
