//! `C (+)= A · B` with evenly spaced rows of A, for planar layers and for tiles. [`listed`](super::listed) is the
//! multiplication whose epilogue goes by column.
//!
//! Elements of A are broadcast from wherever they lie. Rows of B and C go in the vector lanes, and are cut
//! into panels of [`PANEL`] columns; a plain row-major matrix has a panel stride of `PANEL`.

mod depth;
mod prefetch;
mod rows;
mod tile;

pub use prefetch::Prefetch;

use super::epilogue::InRegisters;
use crate::simd::{Dst, Isa, Offsets, PANEL, Simd, Src, TILE_ROWS, dispatch};
use prefetch::Fetcher;
use rows::{copying, listed, ready};
use tile::multiply;

/// Steps in depth for each turn of the innermost loop.
const UNROLL: usize = 8;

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

    /// `C[i] = A[i] · B[i]`.
    pub const MATCHING: &[Term; 64] = &{
        let mut terms = [Term::SINGLE[0]; 64];
        let mut index = 0;
        while index < 64 {
            terms[index as usize] = Term { a: index, b: index, c: index, ..terms[0] };
            index += 1;
        }
        terms
    };
}

/// Where the rows of B come from. A can only be transposed if they are `Ready`.
#[derive(Clone, Copy)]
pub enum Supply<'a> {
    Ready,
    /// They are contiguous, but not evenly spaced.
    Listed(Offsets<'a>),
    /// The columns that fill whole register tiles are still in a matrix with `row` floats from row to row.
    /// The first [`TILE_ROWS`] rows of a single term copy them `to` B on their way, which hides the wait.
    Unpacked {
        from: Src<'a>,
        row: usize,
        to: Dst<'a>,
    },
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
    pub supply: Supply<'a>,
    pub c: Operand<Dst<'a>>,
    pub terms: &'a [Term],
    pub accumulate: bool,
    /// The bias is indexed by row.
    pub epilogue: InRegisters<'a>,
    pub prefetch: Prefetch<'a>,
}

/// Register tiles of one size, side by side along the rows or the columns.
#[derive(Clone, Copy)]
struct Tiles {
    start: usize,
    count: usize,
    size: usize,
}

impl<'a> Gemm<'a> {
    /// One plain product, which overwrites C. The sides are rows, columns and depth.
    pub fn new(
        [rows, columns, depth]: [usize; 3],
        a: Operand<Src<'a>>,
        b: Operand<Src<'a>>,
        c: Operand<Dst<'a>>,
    ) -> Self {
        Self {
            rows,
            columns,
            depth,
            a,
            b,
            supply: Supply::Ready,
            c,
            terms: Term::SINGLE,
            accumulate: false,
            epilogue: InRegisters::default(),
            prefetch: Prefetch::Nothing,
        }
    }
}

pub fn gemm(isa: Isa, gemm: &Gemm) {
    let copying = if matches!(gemm.supply, Supply::Unpacked { .. }) { TILE_ROWS } else { 0 };
    assert!(gemm.rows > copying);
    // Even heights, because a tile of one or two rows cannot hide the latency of its own sums.
    let row_tiles = (gemm.rows - copying).div_ceil(TILE_ROWS);
    let height = (gemm.rows - copying) / row_tiles;
    let taller = (gemm.rows - copying) % row_tiles;
    let rows = [
        Tiles { start: 0, count: copying / TILE_ROWS, size: TILE_ROWS },
        Tiles { start: copying, count: taller, size: height + 1 },
        Tiles { start: copying + taller * (height + 1), count: row_tiles - taller, size: height },
    ];
    let whole = gemm.columns / isa.tile_columns();
    let rest = gemm.columns % isa.tile_columns();
    // Computing a few columns twice is faster than storing part of a vector.
    let overlaps = !gemm.accumulate
        && [gemm.b.across, gemm.c.across] == [PANEL; 2]
        && gemm.terms.iter().all(|term| !term.continues);
    let rest = Some(rest.next_multiple_of(isa.lanes()))
        .filter(|&rest| overlaps && rest <= gemm.columns)
        .unwrap_or(rest);
    let columns = [
        Tiles { start: 0, count: whole, size: isa.tile_columns() },
        Tiles { start: gemm.columns - rest, count: usize::from(rest > 0), size: rest },
    ];
    // As many terms at once as keep their B in the level-1 cache from one height to the next.
    let batch = if taller == 0 { gemm.terms.len() } else { (128 / gemm.depth).max(1) };
    let fetcher = &Fetcher::new(
        gemm,
        (copying / TILE_ROWS + row_tiles) * (whole + columns[1].count),
        if taller == 0 { 1 } else { batch },
    );
    for first_term in (0..gemm.terms.len()).step_by(batch) {
        let mut first_tile = 0;
        for rows in rows.into_iter().filter(|tiles| tiles.count > 0) {
            for (part, columns) in columns.into_iter().enumerate().filter(|(_, tiles)| tiles.count > 0) {
                let run = &TileRun {
                    gemm,
                    terms: first_term..gemm.terms.len().min(first_term + batch),
                    rows,
                    columns,
                    first_tile,
                    copies: rows.start < copying && part == 0,
                    fetcher,
                };
                first_tile += rows.count * columns.count;
                dispatch!(isa, simd => match rows.size {
                    6 => of_height::<_, 6>(simd, run),
                    5 => of_height::<_, 5>(simd, run),
                    4 => of_height::<_, 4>(simd, run),
                    3 => of_height::<_, 3>(simd, run),
                    2 => of_height::<_, 2>(simd, run),
                    _ => of_height::<_, 1>(simd, run),
                });
            }
        }
    }
}

/// The part of a multiplication that one shape of register tile covers.
struct TileRun<'a> {
    gemm: &'a Gemm<'a>,
    terms: std::ops::Range<usize>,
    rows: Tiles,
    columns: Tiles,
    /// The tiles of each term that earlier blocks have covered.
    first_tile: usize,
    /// It fills B from [`Supply::Unpacked`].
    copies: bool,
    fetcher: &'a Fetcher<'a>,
}

#[inline(always)]
fn of_height<S: Simd, const ROWS: usize>(simd: S, run: &TileRun) {
    let vectors = run.columns.size.div_ceil(S::LANES);
    if const { S::TILE_VECTORS == 4 } {
        match vectors {
            4 => return of_shape::<S, ROWS, 4>(simd, run),
            3 => return of_shape::<S, ROWS, 3>(simd, run),
            _ => {}
        }
    }
    if vectors == 2 { of_shape::<S, ROWS, 2>(simd, run) } else { of_shape::<S, ROWS, 1>(simd, run) }
}

/// Each variant is a function of its own, or the register allocator spills in all of them.
#[inline(always)]
fn of_shape<S: Simd, const ROWS: usize, const VECTORS: usize>(simd: S, run: &TileRun) {
    let Gemm { a, supply, .. } = *run.gemm;
    macro_rules! multiply {
        ($transposed:literal, $rows_of_b:expr) => {
            simd.enter(
                #[inline(always)]
                || multiply::<S, ROWS, VECTORS, $transposed, _>(simd, run, $rows_of_b),
            )
        };
    }
    assert!(a.across == 1 || (a.row == 1 && matches!(supply, Supply::Ready)));
    match supply {
        Supply::Listed(offsets) => multiply!(false, listed::<S, VECTORS>(run.gemm, offsets)),
        _ if a.across != 1 => multiply!(true, ready::<S, VECTORS>(run.gemm)),
        Supply::Unpacked { from, row, to } if run.copies => {
            assert!(ROWS == TILE_ROWS && VECTORS == S::TILE_VECTORS);
            if const { ROWS == TILE_ROWS && VECTORS == S::TILE_VECTORS } {
                multiply!(false, copying::<S, VECTORS>(run.gemm, from, row, to));
            }
        }
        _ => multiply!(false, ready::<S, VECTORS>(run.gemm)),
    }
}

/// Where column `column` of a packed operand lies within its row.
#[inline(always)]
pub fn column_offset(column: usize, panel_stride: usize) -> usize {
    column / PANEL * panel_stride + column % PANEL
}
