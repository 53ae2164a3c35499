//! The loops over the register tiles of C, and what happens to their sums.

use super::depth::products;
use super::rows::{RowsOfB, Walks, panels};
use super::{Gemm, TileRun, column_offset};
use crate::kernels::function::Function;
use crate::simd::{Dst, Grid, GridShape, PANEL, Simd};

/// `rows_of_b` is given where a tile starts in B, and its column.
#[inline(always)]
pub fn multiply<S: Simd, const ROWS: usize, const VECTORS: usize, const TRANSPOSED: bool, B: RowsOfB>(
    simd: S,
    run: &TileRun,
    rows_of_b: impl Fn(usize, usize) -> B,
) {
    let TileRun {
        gemm: &Gemm { a, b, c, depth, accumulate, epilogue, .. },
        rows,
        columns,
        ref terms,
        first_tile,
        fetcher,
        ..
    } = *run;
    let (panels, width) = panels::<S, VECTORS>();
    assert!(depth > 0);
    let a_shape = if TRANSPOSED {
        GridShape::new([(1, 0), (depth, a.across)], ROWS)
    } else {
        GridShape::new([(ROWS, a.row), (depth, 1)], 1)
    };
    let c_shape = GridShape::new([(panels, c.across), (ROWS, c.row)], width);
    let is_deep = depth > 2 * PANEL && B::MAY_BE_DEEP;
    // A deep tile has time to fetch its own C. A shallow one fetches for a later tile of a row-major C.
    let c_fetch = if is_deep {
        width - 1
    } else if c.across == PANEL {
        (4 * panels + 1) * PANEL - 1
    } else {
        0
    };
    for number in terms.clone() {
        let term = run.gemm.terms[number];
        let onto = (accumulate || term.continues).then_some(if term.subtracts { -1.0 } else { 1.0 });
        let mut cursor = fetcher.cursor(number, term, first_tile);
        for row_tile in 0..rows.count {
            let row = rows.start + row_tile * ROWS;
            let a_tile = a.data.shaped(usize::from(term.a) * a.matrix + row * a.row, &a_shape);
            let mut a_fetch = if TRANSPOSED {
                a.matrix
            } else if is_deep && columns.start == 0 {
                // A little behind, or rows a power of two apart would evict the lines that are in use.
                (ROWS * a.row).wrapping_sub(2 * PANEL)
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
                let a_rows = Walks::new(&a_tile, if TRANSPOSED { 1 } else { ROWS });
                let fetch = (a_fetch, fetcher, &mut cursor);
                let mut sums = products::<S, ROWS, VECTORS, TRANSPOSED, B>(
                    simd,
                    a_rows,
                    rows_of_b(b_start, column),
                    fetch,
                );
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
                        function: epilogue.function,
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
                epilogue.function.apply_if_cheap(simd, sums.as_flattened_mut());
                visit::<S, ROWS, VECTORS>(
                    &c_rows,
                    #[inline(always)]
                    |row, vector, target| target.store(simd, 0, sums[row][vector]),
                );
            }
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
    function: Function,
}

impl Ragged<'_> {
    #[inline(always)]
    fn store<S: Simd, const VECTORS: usize>(&self, simd: S, sums: &[[S::Vector; VECTORS]]) {
        // The compiler would otherwise unroll this rare path for every height.
        for (row, sums) in std::hint::black_box(sums).iter().enumerate() {
            for vector in 0..VECTORS {
                let len = if vector + 1 < VECTORS { S::LANES } else { self.columns - vector * S::LANES };
                let target = self.data.part(row * self.strides[0] + vector * self.strides[1], len);
                let mut value = sums[vector];
                if let Some(sign) = self.onto {
                    value = simd.scale_add(value, sign, target.load_or(simd, 0, simd.zero()));
                }
                target.store_clipped(simd, 0, self.function.if_cheap(simd, value));
            }
        }
    }
}
