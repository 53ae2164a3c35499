//! One row of A times B. Each float of B is used once, so B is streamed from where it lies, several panels at a time.

use crate::kernels::dot::Weight;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

/// Enough sums to hide the latency of a multiply-add.
const WIDE: usize = 8;
/// A whole panel of the widest vectors.
const MIDDLING: usize = 4;
const NARROW: usize = 2;

/// `c = a · b`. The columns of B lie in panels of [`Isa::tile_columns`].
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub a: Src<'a>,
    /// Where its part of B starts.
    pub start: usize,
    /// From one panel to the next, and from one step in depth to the next.
    pub panel_stride: usize,
    pub step_stride: usize,
    pub c: Dst<'a>,
    pub accumulate: bool,
}

pub fn multiply_row(isa: Isa, row: &Row, b: Src) {
    dispatch!(isa, simd => {
        let done = whole_vectors(simd, row, b);
        for vector in done..row.c.len().div_ceil(simd.lanes()) {
            last_vector(simd, row, b, vector, #[inline(always)] |line, len| line.part(0, len).load_or(simd, 0, simd.zero()));
        }
    });
}

/// B is packed, so it has whole vectors.
pub fn multiply_row_with_halves(isa: Isa, row: &Row, b: Src<u16>) {
    dispatch!(isa, simd => {
        let done = whole_vectors(simd, row, b);
        for vector in done..row.c.len().div_ceil(simd.lanes()) {
            last_vector(simd, row, b, vector, #[inline(always)] |line, _| line.load_halves(simd, 0));
        }
    });
}

/// For whole vectors.
pub fn widen_halves(isa: Isa, halves: Src<u16>, floats: Dst) {
    dispatch!(isa, simd => {
        let count = floats.len() / simd.lanes();
        let from = halves.rows([(count, simd.lanes())], simd.lanes());
        let to = floats.rows([(count, simd.lanes())], simd.lanes());
        for index in 0..count {
            to.at([index]).store(simd, 0, from.at([index]).load_halves(simd, 0));
        }
    });
}

impl Row<'_> {
    /// Where one vector of its columns starts in B.
    #[inline(always)]
    fn start_of<S: Simd>(&self, vector: usize) -> usize {
        self.start + vector / S::TILE_VECTORS * self.panel_stride + vector % S::TILE_VECTORS * S::LANES
    }
}

/// Gives the first vector that is left.
#[inline(always)]
fn whole_vectors<S: Simd, W: Weight>(simd: S, row: &Row, b: Src<W>) -> usize {
    let mut done = vectors_from::<S, W, WIDE>(simd, row, b, 0);
    if const { S::LANES == PANEL } {
        done = vectors_from::<S, W, MIDDLING>(simd, row, b, done);
    }
    vectors_from::<S, W, NARROW>(simd, row, b, done)
}

/// Computes `VECTORS` vectors of C at a time, and gives the first that is left.
#[inline(always)]
fn vectors_from<S: Simd, W: Weight, const VECTORS: usize>(
    simd: S,
    row: &Row,
    b: Src<W>,
    mut first: usize,
) -> usize {
    let end = row.c.len() / S::LANES;
    let steps = [(row.a.len(), row.step_stride)];
    while first + VECTORS <= end {
        let mut columns = [b.skip(row.start_of::<S>(first)).rows(steps, S::LANES); VECTORS];
        for vector in 1..VECTORS {
            columns[vector] = b.skip(row.start_of::<S>(first + vector)).rows(steps, S::LANES);
        }
        let mut sums = [simd.zero(); VECTORS];
        for step in 0..row.a.len() {
            let factor = simd.splat(row.a.get(step));
            for vector in 0..VECTORS {
                sums[vector] = simd.mul_add(W::load(simd, columns[vector].at([step])), factor, sums[vector]);
            }
        }
        for vector in 0..VECTORS {
            let at = (first + vector) * S::LANES;
            let sum =
                if row.accumulate { simd.add(sums[vector], row.c.load(simd, at)) } else { sums[vector] };
            row.c.store(simd, at, sum);
        }
        first += VECTORS;
    }
    first
}

/// C may end in it. `load` is told how many lanes count.
#[inline(always)]
fn last_vector<S: Simd, W: Copy>(
    simd: S,
    row: &Row,
    b: Src<W>,
    vector: usize,
    load: impl Fn(Src<W>, usize) -> S::Vector,
) {
    let c = row.c.skip(vector * S::LANES);
    let columns = b.skip(row.start_of::<S>(vector));
    let mut sum = simd.zero();
    for step in 0..row.a.len() {
        let values = load(columns.skip(step * row.step_stride), c.len().min(S::LANES));
        sum = simd.scale_add(values, row.a.get(step), sum);
    }
    if row.accumulate {
        sum = simd.add(sum, c.load_or(simd, 0, sum));
    }
    c.store_clipped(simd, 0, sum);
}
