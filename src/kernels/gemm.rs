//! The matrix multiplication under every convolution: `C (+)= A · B`.
//!
//! Elements of A are broadcast from wherever they lie. Rows of B and C go in the vector lanes, and are cut
//! into panels of [`PANEL`] columns; a plain row-major matrix has a panel stride of `PANEL`.

use super::{Epilogue, relu::leaky};
use crate::simd::{Dst, Grid, Isa, PANEL, Shape, Simd, Src, dispatch};

/// Rows of the register tile.
pub const TILE_ROWS: usize = 6;

/// Where an operand's elements lie.
#[derive(Clone, Copy)]
pub struct Operand<Data> {
    pub data: Data,
    pub row: usize,
    /// Between columns of A, and between panels of B and C.
    pub across: usize,
    /// Between the matrices that a [`Term`] picks from.
    pub matrix: usize,
}

impl<Data> Operand<Data> {
    pub fn single(data: Data, row: usize, across: usize) -> Self {
        Self { data, row, across, matrix: 0 }
    }
}

/// One product of a batch: `C[c] += ± A[a] · B[b]`.
#[derive(Clone, Copy, Default)]
pub struct Term {
    pub a: u8,
    pub b: u8,
    pub c: u8,
    /// An earlier term of the batch has written `C[c]`.
    pub continues: bool,
    /// Only where `continues`.
    pub subtracts: bool,
}

impl Term {
    pub const SINGLE: &[Term] = &[Term { a: 0, b: 0, c: 0, continues: false, subtracts: false }];
}

pub struct Gemm<'a> {
    pub rows: usize,
    pub columns: usize,
    /// The sum over the depth starts from zero, so a caller that slices the depth gets blocked sums.
    pub depth: usize,
    /// One of its two strides is 1.
    pub a: Operand<Src<'a>>,
    /// Its rows must be readable up to the next whole vector.
    pub b: Operand<Src<'a>>,
    pub c: Operand<Dst<'a>>,
    pub terms: &'a [Term],
    pub accumulate: bool,
    /// The bias is indexed by row.
    pub epilogue: Epilogue<'a>,
    /// If B is not in cache: how far beyond each of its matrices lies one to fetch meanwhile.
    pub b_ahead: Option<usize>,
}

/// Register tiles of one size, side by side along the rows or the columns.
#[derive(Clone, Copy)]
struct Tiles {
    start: usize,
    count: usize,
    size: usize,
}

pub fn gemm(isa: Isa, gemm: &Gemm) {
    // Even heights, because a tile of one or two rows cannot hide the latency of its own sums.
    let row_tiles = gemm.rows.div_ceil(TILE_ROWS).max(1);
    let (height, taller) = (gemm.rows / row_tiles, gemm.rows % row_tiles);
    let rows = [
        Tiles { start: 0, count: taller, size: height + 1 },
        Tiles { start: taller * (height + 1), count: row_tiles - taller, size: height },
    ];
    let (whole, rest) = (gemm.columns / isa.tile_columns(), gemm.columns % isa.tile_columns());
    let columns = [
        Tiles { start: 0, count: whole, size: isa.tile_columns() },
        Tiles { start: gemm.columns - rest, count: usize::from(rest > 0), size: rest },
    ];
    // As many terms at once as keep their B in the level-1 cache from one height to the next.
    let batch = if taller == 0 { gemm.terms.len() } else { (128 / gemm.depth).max(1) };
    for terms in gemm.terms.chunks(batch) {
        for rows in rows.into_iter().filter(|tiles| tiles.count > 0) {
            for columns in columns.into_iter().filter(|tiles| tiles.count > 0) {
                let block = &Block {
                    gemm,
                    terms,
                    rows,
                    columns,
                    row_tiles,
                    b_ahead: gemm.b_ahead.map_or(0, |ahead| ahead * if taller == 0 { 1 } else { batch }),
                };
                dispatch!(isa, simd => match rows.size {
                    6 => of_height::<_, 6>(simd, block),
                    5 => of_height::<_, 5>(simd, block),
                    4 => of_height::<_, 4>(simd, block),
                    3 => of_height::<_, 3>(simd, block),
                    2 => of_height::<_, 2>(simd, block),
                    _ => of_height::<_, 1>(simd, block),
                });
            }
        }
    }
}

/// The part of a multiplication that one shape of register tile covers.
struct Block<'a> {
    gemm: &'a Gemm<'a>,
    terms: &'a [Term],
    rows: Tiles,
    columns: Tiles,
    /// In the whole multiplication.
    row_tiles: usize,
    b_ahead: usize,
}

#[inline(always)]
fn of_height<S: Simd, const ROWS: usize>(simd: S, block: &Block) {
    let vectors = block.columns.size.div_ceil(S::LANES);
    if const { S::TILE_VECTORS == 4 } {
        match vectors {
            4 => return of_shape::<S, ROWS, 4>(simd, block),
            3 => return of_shape::<S, ROWS, 3>(simd, block),
            _ => {}
        }
    }
    if vectors == 2 { of_shape::<S, ROWS, 2>(simd, block) } else { of_shape::<S, ROWS, 1>(simd, block) }
}

/// Each variant is a function of its own, or the register allocator spills in all of them.
#[inline(always)]
fn of_shape<S: Simd, const ROWS: usize, const VECTORS: usize>(simd: S, block: &Block) {
    if block.gemm.a.across == 1 {
        simd.enter(
            #[inline(always)]
            || multiply::<S, ROWS, VECTORS, false>(simd, block),
        );
    } else {
        assert!(block.gemm.a.row == 1);
        simd.enter(
            #[inline(always)]
            || multiply::<S, ROWS, VECTORS, true>(simd, block),
        );
    }
}

/// Steps in depth for each turn of the inner loop.
const UNROLL: usize = 8;
const MIN_UNROLLED_ROWS: usize = 4;

/// Where column `column` of a packed operand lies within its row.
#[inline(always)]
pub fn column_offset(column: usize, panel_stride: usize) -> usize {
    column / PANEL * panel_stride + column % PANEL
}

#[inline(always)]
fn multiply<S: Simd, const ROWS: usize, const VECTORS: usize, const TRANSPOSED: bool>(
    simd: S,
    block: &Block,
) {
    let Block {
        gemm: &Gemm { a, b, c, depth, accumulate, epilogue, .. },
        rows,
        columns,
        row_tiles,
        terms,
        b_ahead,
    } = *block;
    // A tile lies inside one panel, unless each of its vectors is a whole panel.
    let (panels, width) = ((VECTORS * S::LANES).div_ceil(PANEL), PANEL.min(VECTORS * S::LANES));
    let main = Turns::<UNROLL>::new::<S, ROWS, VECTORS, TRANSPOSED>(block.gemm, 0);
    let rest = Turns::<1>::new::<S, ROWS, VECTORS, TRANSPOSED>(
        block.gemm,
        if const { S::UNROLLS && ROWS >= MIN_UNROLLED_ROWS } { depth / UNROLL * UNROLL } else { 0 },
    );
    let c_shape = Shape::new([(panels, c.across), (ROWS, c.row)], width);
    let fetch_lines = if b_ahead == 0 { 0 } else { UNROLL.div_ceil(row_tiles) };
    let first_tile = if rows.start == 0 { 0 } else { row_tiles - rows.count };
    for term in terms {
        let onto = (accumulate || term.continues).then_some(if term.subtracts { -1.0 } else { 1.0 });
        for row_tile in 0..rows.count {
            let row = rows.start + row_tile * ROWS;
            let a_start = usize::from(term.a) * a.matrix + row * a.row;
            // Between them the row tiles fetch the next B, front to back, as memory likes it.
            let fetched = (first_tile + row_tile) * main.count * fetch_lines;
            let b_fetch = Fetch {
                distance: b_ahead + fetched * PANEL,
                lines: if fetched < depth { fetch_lines } else { 0 },
            };
            for column_tile in 0..columns.count {
                let column = columns.start + column_tile * S::TILE_VECTORS * S::LANES;
                let b_start = usize::from(term.b) * b.matrix + column_offset(column, b.across);
                let c_start = usize::from(term.c) * c.matrix + row * c.row + column_offset(column, c.across);
                if depth > 2 * PANEL {
                    for index in 0..ROWS * panels {
                        c.data.prefetch(
                            c_start + index / panels * c.row + index % panels * c.across + width - 1,
                        );
                    }
                }
                let mut sums = [[simd.zero(); VECTORS]; ROWS];
                let a_fetch = if TRANSPOSED {
                    a.matrix
                } else if column == 0 && depth > 2 * PANEL {
                    ROWS * a.row
                } else {
                    0
                };
                let operands = [(a.data, a_start), (b.data, b_start)];
                if const { S::UNROLLS && ROWS >= MIN_UNROLLED_ROWS } {
                    main.add_products::<S, ROWS, VECTORS, TRANSPOSED>(
                        simd,
                        operands,
                        (a_fetch, b_fetch),
                        &mut sums,
                    );
                }
                rest.add_products::<S, ROWS, VECTORS, TRANSPOSED>(
                    simd,
                    operands,
                    (a_fetch, b_fetch),
                    &mut sums,
                );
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

/// Where to prefetch, from the start of a tile's B, and how many cache lines of each panel in each turn.
#[derive(Clone, Copy)]
struct Fetch {
    distance: usize,
    lines: usize,
}

/// What the turns of one inner loop, of `STEPS` steps in depth each, read of A and B.
struct Turns<const STEPS: usize> {
    count: usize,
    /// Of the first step, in A and in B.
    offsets: [usize; 2],
    a: Shape<2>,
    b: Shape<3>,
    b_panel: usize,
}

impl<const STEPS: usize> Turns<STEPS> {
    #[inline(always)]
    fn new<S: Simd, const ROWS: usize, const VECTORS: usize, const TRANSPOSED: bool>(
        gemm: &Gemm,
        first: usize,
    ) -> Self {
        let (Gemm { a, b, .. }, count) = (gemm, (gemm.depth - first) / STEPS);
        let panels = ((VECTORS * S::LANES).div_ceil(PANEL), b.across);
        Self {
            count,
            offsets: [first * a.across, first * b.row],
            a: if TRANSPOSED {
                Shape::new([(count, STEPS * a.across), (STEPS, a.across)], ROWS)
            } else {
                Shape::new([(count, STEPS), (ROWS, a.row)], STEPS)
            },
            b: Shape::new([(count, STEPS * b.row), panels, (STEPS, b.row)], PANEL.min(VECTORS * S::LANES)),
            b_panel: b.across,
        }
    }

    /// The fully unrolled loop also prefetches: `a_fetch` ahead in A, and as `b_fetch` says in B.
    #[inline(always)]
    fn add_products<S: Simd, const ROWS: usize, const VECTORS: usize, const TRANSPOSED: bool>(
        &self,
        simd: S,
        [a, b]: [(Src, usize); 2],
        (a_fetch, mut b_fetch): (usize, Fetch),
        sums: &mut [[S::Vector; VECTORS]; ROWS],
    ) {
        if self.count == 0 {
            return;
        }
        let (a_values, b_vectors) =
            (a.0.shaped(a.1 + self.offsets[0], &self.a), b.0.shaped(b.1 + self.offsets[1], &self.b));
        let (panels, mut a_rows) = ((VECTORS * S::LANES).div_ceil(PANEL), [a_values; ROWS]);
        for row in 0..if TRANSPOSED { 0 } else { ROWS } {
            a_rows[row] = a_values.slice_at(row);
        }
        for turn in 0..self.count {
            let (mut a_parts, mut a_columns) = ([a.0; ROWS], a_values.walk([turn, 0]));
            for row in 0..if TRANSPOSED { 0 } else { ROWS } {
                a_parts[row] = a_rows[row].at([turn, 0]);
            }
            if STEPS == UNROLL && !TRANSPOSED && a_fetch != 0 {
                for row in 0..ROWS {
                    a_parts[row].prefetch(a_fetch);
                }
            }
            if STEPS == UNROLL && b_fetch.lines > 0 {
                for _ in 0..b_fetch.lines {
                    for panel in 0..panels {
                        b.0.prefetch(b.1 + b_fetch.distance + panel * self.b_panel);
                    }
                    b_fetch.distance += PANEL;
                }
            }
            let mut b_walks = [b_vectors.walk([turn, 0, 0]); VECTORS];
            for panel in 1..panels {
                b_walks[panel] = b_vectors.walk([turn, panel, 0]);
            }
            unrolled!(step in 0..STEPS, {
                let mut b_row = [simd.zero(); VECTORS];
                for panel in 0..panels {
                    let part = b_walks[panel].step();
                    // A tile of few rows gets through B faster than memory delivers it unasked.
                    if ROWS < MIN_UNROLLED_ROWS {
                        part.prefetch(b_fetch.distance);
                    }
                    for vector in 0..VECTORS / panels {
                        b_row[panel + vector] = part.load(simd, vector * S::LANES);
                    }
                }
                let a_column = if TRANSPOSED { a_columns.step() } else { a.0 };
                if STEPS == UNROLL && TRANSPOSED {
                    a_column.prefetch(a_fetch);
                }
                for row in 0..ROWS {
                    let factor = if TRANSPOSED { a_column.get(row) } else { a_parts[row].get(step) };
                    for vector in 0..VECTORS {
                        sums[row][vector] = simd.pin(simd.scale_add(b_row[vector], factor, sums[row][vector]));
                    }
                }
            });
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
