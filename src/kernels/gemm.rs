//! The matrix multiplication under every convolution: `C (+)= A · B`.
//!
//! Elements of A are broadcast from wherever they lie. Rows of B and C go in the vector lanes, and are cut
//! into panels of [`PANEL`] columns; a plain row-major matrix has a panel stride of `PANEL`.

use super::{Epilogue, relu::leaky};
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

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

pub fn gemm(isa: Isa, gemm: &Gemm) {
    dispatch!(isa, simd => multiply(simd, gemm));
}

/// One register tile's place in the operands.
struct Tile {
    row: usize,
    columns: usize,
    a: usize,
    b: usize,
    c: usize,
    /// The factor of the product when it is added to C.
    onto: Option<f32>,
    fetches_a: bool,
    b_fetch: usize,
    /// Cache lines of each panel to fetch for every `PANEL` steps in depth.
    b_fetch_lines: usize,
}

#[inline(always)]
fn multiply<S: Simd>(simd: S, gemm: &Gemm) {
    let Gemm { a, b, c, .. } = gemm;
    // Even heights, because a tile of one or two rows cannot hide the latency of its own sums.
    let row_tiles = gemm.rows.div_ceil(TILE_ROWS).max(1);
    let (height, taller_tiles) = (gemm.rows / row_tiles, gemm.rows % row_tiles);
    let fetch_lines = PANEL.div_ceil(row_tiles);
    let fetch_floats = fetch_lines * gemm.depth.next_multiple_of(PANEL);
    let width = S::TILE_VECTORS * S::LANES;
    for term in gemm.terms {
        let onto = (gemm.accumulate || term.continues).then_some(if term.subtracts { -1.0 } else { 1.0 });
        let mut row = 0;
        for row_tile in 0..row_tiles {
            let rows = height + usize::from(row_tile < taller_tiles);
            let fetched = row_tile * fetch_floats;
            let fetches_b = gemm.b_ahead.is_some() && fetched < gemm.depth * PANEL;
            let mut column = 0;
            while column < gemm.columns {
                let (panel, lane) = (column / PANEL, column % PANEL);
                let b_start = term.b as usize * b.matrix + panel * b.across + lane;
                let tile = Tile {
                    row,
                    columns: width.min(gemm.columns - column),
                    a: term.a as usize * a.matrix + row * a.row,
                    b: b_start,
                    c: term.c as usize * c.matrix + row * c.row + panel * c.across + lane,
                    onto,
                    fetches_a: column == 0 && a.across == 1,
                    b_fetch: b_start + gemm.b_ahead.unwrap_or(0) + fetched,
                    b_fetch_lines: if fetches_b { fetch_lines } else { 0 },
                };
                match rows {
                    6 => tile_of_height::<S, 6>(simd, gemm, &tile),
                    5 => tile_of_height::<S, 5>(simd, gemm, &tile),
                    4 => tile_of_height::<S, 4>(simd, gemm, &tile),
                    3 => tile_of_height::<S, 3>(simd, gemm, &tile),
                    2 => tile_of_height::<S, 2>(simd, gemm, &tile),
                    _ => tile_of_height::<S, 1>(simd, gemm, &tile),
                }
                column += width;
            }
            row += rows;
        }
    }
}

#[inline(always)]
fn tile_of_height<S: Simd, const ROWS: usize>(simd: S, gemm: &Gemm, tile: &Tile) {
    let vectors = tile.columns.div_ceil(S::LANES);
    if const { S::TILE_VECTORS == 4 } {
        match vectors {
            4 => return multiply_tile::<S, ROWS, 4>(simd, gemm, tile),
            3 => return multiply_tile::<S, ROWS, 3>(simd, gemm, tile),
            _ => {}
        }
    }
    if vectors == 2 {
        multiply_tile::<S, ROWS, 2>(simd, gemm, tile);
    } else {
        multiply_tile::<S, ROWS, 1>(simd, gemm, tile);
    }
}

/// A tile lies inside one panel, unless each of its vectors is a whole panel.
#[inline(always)]
fn vector_stride<S: Simd>(panel_stride: usize) -> usize {
    if S::LANES == PANEL { panel_stride } else { S::LANES }
}

#[inline(always)]
fn multiply_tile<S: Simd, const ROWS: usize, const VECTORS: usize>(simd: S, gemm: &Gemm, tile: &Tile) {
    let Gemm { a, b, c, depth, .. } = *gemm;
    let a_values = a.data.skip(tile.a).rows([(depth, a.across), (ROWS, a.row)], 1);
    let b_vectors =
        b.data.skip(tile.b).rows([(depth, b.row), (VECTORS, vector_stride::<S>(b.across))], S::LANES);
    let panels = (VECTORS * S::LANES).div_ceil(PANEL);
    let mut sums = [[simd.zero(); VECTORS]; ROWS];
    let (mut step, mut b_fetch) = (0, tile.b_fetch);
    while step < depth {
        if tile.fetches_a {
            for row in ROWS..2 * ROWS {
                a.data.prefetch(tile.a + row * a.row + step);
            }
        }
        for _ in 0..tile.b_fetch_lines {
            for panel in 0..panels {
                b.data.prefetch(b_fetch + panel * b.across);
            }
            b_fetch += PANEL;
        }
        let end = depth.min(step + PANEL);
        for k in step..end {
            let mut b_row = [simd.zero(); VECTORS];
            for vector in 0..VECTORS {
                b_row[vector] = b_vectors.at([k, vector]).load(simd, 0);
            }
            for row in 0..ROWS {
                let a_value = a_values.at([k, row]).get(0);
                for vector in 0..VECTORS {
                    sums[row][vector] = simd.scale_add(b_row[vector], a_value, sums[row][vector]);
                }
            }
        }
        step = end;
    }
    let Epilogue { bias, slope } = gemm.epilogue;
    if let Some(bias) = bias {
        let bias = bias.part(tile.row, ROWS);
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                sums[row][vector] = simd.add(sums[row][vector], simd.splat(bias.get(row)));
            }
        }
    }
    if tile.columns < VECTORS * S::LANES {
        return store_ragged(simd, gemm, tile, &{ sums });
    }
    let c_vectors =
        c.data.skip(tile.c).rows([(ROWS, c.row), (VECTORS, vector_stride::<S>(c.across))], S::LANES);
    if let Some(sign) = tile.onto {
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                sums[row][vector] =
                    simd.scale_add(sums[row][vector], sign, c_vectors.at([row, vector]).load(simd, 0));
            }
        }
    }
    for row in 0..ROWS {
        for vector in 0..VECTORS {
            let sum = sums[row][vector];
            let value = if let Some(slope) = slope { leaky(simd, sum, sum, simd.splat(slope)) } else { sum };
            c_vectors.at([row, vector]).store(simd, 0, value);
        }
    }
}

#[inline(always)]
fn store_ragged<S: Simd, const VECTORS: usize>(
    simd: S,
    gemm: &Gemm,
    tile: &Tile,
    sums: &[[S::Vector; VECTORS]],
) {
    // The compiler would otherwise unroll this rare path into every tile shape.
    for (row, sums) in std::hint::black_box(sums).iter().enumerate() {
        for vector in 0..VECTORS {
            let start = tile.c + row * gemm.c.row + vector * vector_stride::<S>(gemm.c.across);
            let len = if vector + 1 < VECTORS { S::LANES } else { tile.columns - vector * S::LANES };
            let (target, mut value) = (gemm.c.data.part(start, len), sums[vector]);
            if let Some(sign) = tile.onto {
                value = simd.scale_add(value, sign, target.load_or(simd, 0, simd.zero()));
            }
            if let Some(slope) = gemm.epilogue.slope {
                value = leaky(simd, value, value, simd.splat(slope));
            }
            target.store_clipped(simd, 0, value);
        }
    }
}
