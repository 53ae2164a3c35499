//! One row of A times B. Each float of B is used once, so B is streamed from where it lies, several panels at a time.

use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// Enough sums to hide the latency of a multiply-add.
const WIDE: usize = 8;
const NARROW: usize = 2;

/// `c = a · b`. The columns of B lie in panels of [`Isa::tile_columns`].
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub a: Src<'a>,
    pub b: Src<'a>,
    /// From one panel to the next, and from one step in depth to the next.
    pub panel_stride: usize,
    pub step_stride: usize,
    pub c: Dst<'a>,
    pub accumulate: bool,
}

pub fn multiply_row(isa: Isa, row: &Row) {
    dispatch!(isa, simd => {
        let vectors = row.c.len() / simd.lanes();
        let done = vectors_from::<_, WIDE>(simd, row, 0, vectors);
        let done = vectors_from::<_, NARROW>(simd, row, done, vectors);
        for vector in done..row.c.len().div_ceil(simd.lanes()) {
            last_vector(simd, row, vector);
        }
    });
}

impl<'a> Row<'a> {
    /// B from one vector of its columns on.
    #[inline(always)]
    fn columns<S: Simd>(&self, vector: usize) -> Src<'a> {
        self.b.skip(vector / S::TILE_VECTORS * self.panel_stride + vector % S::TILE_VECTORS * S::LANES)
    }
}

/// Computes `VECTORS` vectors of C at a time, and gives the first that is left.
#[inline(always)]
fn vectors_from<S: Simd, const VECTORS: usize>(simd: S, row: &Row, mut first: usize, end: usize) -> usize {
    let steps = [(row.a.len(), row.step_stride)];
    while first + VECTORS <= end {
        let mut columns = [row.columns::<S>(first).rows(steps, S::LANES); VECTORS];
        for vector in 1..VECTORS {
            columns[vector] = row.columns::<S>(first + vector).rows(steps, S::LANES);
        }
        let mut sums = [simd.zero(); VECTORS];
        for step in 0..row.a.len() {
            let factor = simd.splat(row.a.get(step));
            for vector in 0..VECTORS {
                sums[vector] = simd.mul_add(columns[vector].at([step]).load(simd, 0), factor, sums[vector]);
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

/// C may end in it.
#[inline(always)]
fn last_vector<S: Simd>(simd: S, row: &Row, vector: usize) {
    let c = row.c.skip(vector * S::LANES);
    let columns = row.columns::<S>(vector);
    let mut sum = simd.zero();
    for step in 0..row.a.len() {
        let values =
            columns.part(step * row.step_stride, c.len().min(S::LANES)).load_or(simd, 0, simd.zero());
        sum = simd.scale_add(values, row.a.get(step), sum);
    }
    if row.accumulate {
        sum = simd.add(sum, c.load_or(simd, 0, sum));
    }
    c.store_clipped(simd, 0, sum);
}
