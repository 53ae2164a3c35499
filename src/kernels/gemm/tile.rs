//! The inner loops: one register tile of C after another.

use super::ahead::{Cursor, Fetcher};
use super::{Block, Gemm, column_offset};
use crate::kernels::relu::leaky;
use crate::simd::{Dst, Grid, PANEL, Shape, Simd, Walk};

/// Steps in depth for each turn of the inner loop.
pub const UNROLL: usize = 8;
/// Steps that are addressed from one pointer. x86 reaches this many rows without an addition.
const STRIDES: usize = 4;
const MIN_UNROLLED_ROWS: usize = 4;

#[inline(always)]
pub fn multiply<S: Simd, const ROWS: usize, const VECTORS: usize, const TRANSPOSED: bool>(
    simd: S,
    block: &Block,
) {
    let Block {
        gemm: &Gemm { a, b, c, depth, accumulate, epilogue, .. },
        rows,
        columns,
        ref terms,
        first_tile,
        fetcher,
    } = *block;
    // A tile lies inside one panel, unless each of its vectors is a whole panel.
    let (panels, width) = ((VECTORS * S::LANES).div_ceil(PANEL), PANEL.min(VECTORS * S::LANES));
    assert!(depth > 0);
    let a_shape = if TRANSPOSED {
        Shape::new([(1, 0), (depth, a.across)], ROWS)
    } else {
        Shape::new([(ROWS, a.row), (depth, 1)], 1)
    };
    let b_shape = Shape::new([(panels, b.across), (depth, b.row)], width);
    let c_shape = Shape::new([(panels, c.across), (ROWS, c.row)], width);
    let is_deep = depth > 2 * PANEL;
    // A deep tile has time to fetch its own C. A shallow one fetches for a later tile of a row-major C.
    let c_fetch = if is_deep {
        width - 1
    } else if c.across == PANEL {
        (4 * panels + 1) * PANEL - 1
    } else {
        0
    };
    for number in terms.clone() {
        let term = block.gemm.terms[number];
        let onto = (accumulate || term.continues).then_some(if term.subtracts { -1.0 } else { 1.0 });
        let mut cursor = fetcher.cursor(number, term, first_tile);
        for row_tile in 0..rows.count {
            let row = rows.start + row_tile * ROWS;
            let a_tile = a.data.shaped(usize::from(term.a) * a.matrix + row * a.row, &a_shape);
            let mut a_fetch = if TRANSPOSED {
                a.matrix
            } else if is_deep && columns.start == 0 {
                ROWS * a.row
            } else {
                0
            };
            for column_tile in 0..columns.count {
                let column = columns.start + column_tile * S::TILE_VECTORS * S::LANES;
                let b_start = usize::from(term.b) * b.matrix + column_offset(column, b.across);
                let c_start = usize::from(term.c) * c.matrix + row * c.row + column_offset(column, c.across);
                if c_fetch != 0 {
                    for index in 0..ROWS * panels {
                        c.data
                            .prefetch(c_start + index / panels * c.row + index % panels * c.across + c_fetch);
                    }
                }
                let operands = [a_tile, b.data.shaped(b_start, &b_shape)];
                let mut sums =
                    products::<S, ROWS, VECTORS, TRANSPOSED>(simd, operands, a_fetch, fetcher, &mut cursor);
                // The first tile of a row has fetched the next rows of A.
                a_fetch = if TRANSPOSED { a_fetch } else { 0 };
                if let Some(bias) = epilogue.bias {
                    let bias = bias.part(row, ROWS);
                    update(
                        &mut sums,
                        #[inline(always)]
                        |sum, row, _| simd.add(sum, simd.splat(bias.get(row))),
                    );
                }
                if columns.size < VECTORS * S::LANES {
                    let strides = [c.row, if panels > 1 { c.across } else { S::LANES }];
                    let ragged = Ragged {
                        data: c.data.skip(c_start),
                        strides,
                        columns: columns.size,
                        onto,
                        slope: epilogue.slope,
                    };
                    simd.enter(
                        #[inline(always)]
                        move || ragged.store(simd, &sums),
                    );
                    continue;
                }
                let c_rows = c.data.shaped(c_start, &c_shape);
                if let Some(sign) = onto {
                    visit::<S, ROWS, VECTORS>(
                        &c_rows,
                        #[inline(always)]
                        |row, vector, target| {
                            sums[row][vector] = simd.scale_add(sums[row][vector], sign, target.load(simd, 0));
                        },
                    );
                }
                if let Some(slope) = epilogue.slope {
                    update(
                        &mut sums,
                        #[inline(always)]
                        |sum, _, _| leaky(simd, sum, sum, simd.splat(slope)),
                    );
                }
                visit::<S, ROWS, VECTORS>(
                    &c_rows,
                    #[inline(always)]
                    |row, vector, target| target.store(simd, 0, sums[row][vector]),
                );
            }
        }
    }
}

/// Sums one tile over the depth, and meanwhile fetches from `cursor` on, and whatever lies `a_fetch` ahead in A.
#[inline(always)]
fn products<S: Simd, const ROWS: usize, const VECTORS: usize, const TRANSPOSED: bool>(
    simd: S,
    [a, b]: [Grid<f32, false, 2>; 2],
    a_fetch: usize,
    fetcher: &Fetcher,
    cursor: &mut Cursor,
) -> [[S::Vector; VECTORS]; ROWS] {
    let mut a = Walks::<ROWS>::new(&a, if TRANSPOSED { 1 } else { ROWS });
    let mut b = Walks::<VECTORS>::new(&b, (VECTORS * S::LANES).div_ceil(PANEL));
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
                add_step::<S, ROWS, VECTORS, TRANSPOSED>(simd, &a_steps, &b_steps, at, &mut sums);
            });
        }
    }
    let rest = b.left();
    let (a_steps, b_steps) = (a.take(rest), b.take(rest));
    for step in 0..rest {
        // A tile of few rows gets through B faster than memory delivers it unasked.
        for panel in 0..if ROWS < MIN_UNROLLED_ROWS { b.count } else { 0 } {
            b_steps[panel].at([step]).prefetch(fetcher.distance);
        }
        add_step::<S, ROWS, VECTORS, TRANSPOSED>(simd, &a_steps, &b_steps, [step; 2], &mut sums);
    }
    sums
}

/// Pointers that move through the depth together: one for each row of A, or for each panel of B.
struct Walks<'a, const N: usize> {
    walks: [Walk<'a, f32, false>; N],
    count: usize,
}

impl<'a, const N: usize> Walks<'a, N> {
    #[inline(always)]
    fn new(grid: &Grid<'a, f32, false, 2>, count: usize) -> Self {
        let mut walks = [grid.walk([0, 0]); N];
        for index in 1..count {
            walks[index] = grid.walk([index, 0]);
        }
        Self { walks, count }
    }

    #[inline(always)]
    fn left(&self) -> usize {
        self.walks[0].left()
    }

    #[inline(always)]
    fn take(&mut self, steps: usize) -> [Grid<'a, f32, false, 1>; N] {
        let mut taken = [self.walks[0].take(steps); N];
        for index in 1..self.count {
            taken[index] = self.walks[index].take(steps);
        }
        taken
    }
}

#[inline(always)]
fn add_step<S: Simd, const ROWS: usize, const VECTORS: usize, const TRANSPOSED: bool>(
    simd: S,
    a: &[Grid<f32, false, 1>; ROWS],
    b: &[Grid<f32, false, 1>; VECTORS],
    [a_step, b_step]: [usize; 2],
    sums: &mut [[S::Vector; VECTORS]; ROWS],
) {
    let mut b_row = [simd.zero(); VECTORS];
    for vector in 0..VECTORS {
        b_row[vector] = b[vector * S::LANES / PANEL].at([b_step]).load(simd, vector * S::LANES % PANEL);
    }
    for row in 0..ROWS {
        let factor = if TRANSPOSED { a[0].at([a_step]).get(row) } else { a[row].at([a_step]).get(0) };
        for vector in 0..VECTORS {
            sums[row][vector] = simd.pin(simd.scale_add(b_row[vector], factor, sums[row][vector]));
        }
    }
}

/// Calls `action` with the row, the number and the memory of each vector in a tile of C.
#[inline(always)]
fn visit<S: Simd, const ROWS: usize, const VECTORS: usize>(
    tile: &Grid<f32, true, 2>,
    mut action: impl FnMut(usize, usize, Dst),
) {
    let panels = (VECTORS * S::LANES).div_ceil(PANEL);
    for panel in 0..panels {
        let mut rows = tile.walk([panel, 0]);
        for row in 0..ROWS {
            let part = rows.step();
            for vector in 0..VECTORS / panels {
                action(row, panel + vector, part.skip(vector * S::LANES));
            }
        }
    }
}

#[inline(always)]
fn update<V: Copy, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    change: impl Fn(V, usize, usize) -> V,
) {
    for row in 0..ROWS {
        for vector in 0..VECTORS {
            sums[row][vector] = change(sums[row][vector], row, vector);
        }
    }
}

/// A tile of C whose last vector is cut short.
struct Ragged<'a> {
    data: Dst<'a>,
    strides: [usize; 2],
    columns: usize,
    onto: Option<f32>,
    slope: Option<f32>,
}

impl Ragged<'_> {
    #[inline(always)]
    fn store<S: Simd, const VECTORS: usize>(&self, simd: S, sums: &[[S::Vector; VECTORS]]) {
        // The compiler would otherwise unroll this rare path for every height.
        for (row, sums) in std::hint::black_box(sums).iter().enumerate() {
            for vector in 0..VECTORS {
                let len = if vector + 1 < VECTORS { S::LANES } else { self.columns - vector * S::LANES };
                let (target, mut value) =
                    (self.data.part(row * self.strides[0] + vector * self.strides[1], len), sums[vector]);
                if let Some(sign) = self.onto {
                    value = simd.scale_add(value, sign, target.load_or(simd, 0, simd.zero()));
                }
                if let Some(slope) = self.slope {
                    value = leaky(simd, value, value, simd.splat(slope));
                }
                target.store_clipped(simd, 0, value);
            }
        }
    }
}
