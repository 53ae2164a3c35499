//! The ways in which the innermost loop comes by the rows of B.

use super::Gemm;
use crate::simd::{Dst, Grid, GridShape, Listed, Offsets, PANEL, Simd, Src, Walk};

/// A tile's panels, and its width in each. It lies inside one, unless each of its vectors is a whole panel.
#[inline(always)]
pub fn panels<S: Simd, const VECTORS: usize>() -> (usize, usize) {
    ((VECTORS * S::LANES).div_ceil(PANEL), PANEL.min(VECTORS * S::LANES))
}

#[inline(always)]
pub fn ready<'a, S: Simd, const VECTORS: usize>(
    &Gemm { b, depth, .. }: &Gemm<'a>,
) -> impl Fn(usize, usize) -> Walks<'a, VECTORS> {
    let (panels, width) = panels::<S, VECTORS>();
    let shape = GridShape::new([(panels, b.across), (depth, b.row)], width);
    #[inline(always)]
    move |start, _| Walks::new(&b.data.shaped(start, &shape), panels)
}

#[inline(always)]
pub fn listed<'a, S: Simd, const VECTORS: usize>(
    &Gemm { b, depth, .. }: &Gemm<'a>,
    offsets: Offsets<'a>,
) -> impl Fn(usize, usize) -> Listed<'a> {
    assert!(b.across == PANEL);
    #[inline(always)]
    move |start, _| offsets.rows(b.data, start, depth, VECTORS * S::LANES)
}

#[inline(always)]
pub fn copying<'a, S: Simd, const VECTORS: usize>(
    &Gemm { b, depth, .. }: &Gemm,
    from: Src<'a>,
    row: usize,
    to: Dst<'a>,
) -> impl Fn(usize, usize) -> Copying<'a, VECTORS> {
    assert!(b.row == PANEL);
    let (panels, width) = panels::<S, VECTORS>();
    let source = GridShape::new([(depth, row)], VECTORS * S::LANES);
    let target = GridShape::new([(panels, b.across), (depth, PANEL)], width);
    #[inline(always)]
    move |start, column| Copying {
        from: from.walk(column, &source),
        to: Walks::new(&to.shaped(start, &target), panels),
    }
}

/// The rows of B, from which a few steps at a time are taken.
pub trait RowsOfB {
    /// Whether the multiplication is deep enough to fetch A, and its own C, on the way.
    const MAY_BE_DEEP: bool = true;
    type Steps;
    fn left(&self) -> usize;
    fn take(&mut self, steps: usize) -> Self::Steps;
    /// A row from one of its panels on.
    fn panel(steps: &Self::Steps, step: usize, panel: usize) -> Src<'_>;

    #[inline(always)]
    fn load<S: Simd>(simd: S, steps: &Self::Steps, step: usize, vector: usize) -> S::Vector {
        Self::panel(steps, step, vector * S::LANES / PANEL).load(simd, vector * S::LANES % PANEL)
    }
}

/// Pointers that move through the depth together: one for each row of A, or for each panel of B.
pub struct Walks<'a, const N: usize, const WRITABLE: bool = false> {
    walks: [Walk<'a, f32, WRITABLE>; N],
    count: usize,
}

impl<'a, const N: usize, const W: bool> Walks<'a, N, W> {
    #[inline(always)]
    pub fn new(grid: &Grid<'a, f32, W, 2>, count: usize) -> Self {
        let mut walks = [grid.walk([0, 0]); N];
        for index in 1..count {
            walks[index] = grid.walk([index, 0]);
        }
        Self { walks, count }
    }

    #[inline(always)]
    pub fn take(&mut self, steps: usize) -> [Grid<'a, f32, W, 1>; N] {
        let mut taken = [self.walks[0].take(steps); N];
        for index in 1..self.count {
            taken[index] = self.walks[index].take(steps);
        }
        taken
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
        Walks::take(self, steps)
    }

    #[inline(always)]
    fn panel(steps: &Self::Steps, step: usize, panel: usize) -> Src<'_> {
        steps[panel].at([step])
    }
}

impl RowsOfB for Listed<'_> {
    const MAY_BE_DEEP: bool = false;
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

/// Rows of `N` vectors that are copied into panels as they are read.
pub struct Copying<'a, const N: usize> {
    from: Walk<'a, f32, false>,
    to: Walks<'a, N, true>,
}

impl<'a, const N: usize> RowsOfB for Copying<'a, N> {
    type Steps = (Grid<'a, f32, false, 1>, [Grid<'a, f32, true, 1>; N]);

    #[inline(always)]
    fn left(&self) -> usize {
        self.from.left()
    }

    #[inline(always)]
    fn take(&mut self, steps: usize) -> Self::Steps {
        (self.from.take(steps), self.to.take(steps))
    }

    #[inline(always)]
    fn panel(steps: &Self::Steps, step: usize, panel: usize) -> Src<'_> {
        steps.0.at([step]).skip(panel * PANEL)
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, (from, to): &Self::Steps, step: usize, vector: usize) -> S::Vector {
        let from = from.at([step]);
        let column = vector * S::LANES;
        if column.is_multiple_of(PANEL) {
            from.prefetch(column + N * S::LANES);
        }
        let value = from.load(simd, column);
        to[column / PANEL].at([step]).store(simd, column % PANEL, value);
        value
    }
}
