//! A matrix multiplication whose left operand is a convolution's windows, read where they lie:
//! `C[row] (+)= Σ A[rows[row] + depth[step]] · B[step]`.
//!
//! Two lists of offsets describe any rank, stride, dilation and layout, and no window is ever copied.

use super::epilogue::{Curve, Epilogue, Rectifier};
use crate::simd::{Dst, Grid, Isa, Listed, Offsets, PANEL, Simd, Src, TILE_ROWS, dispatch};
use std::ops::Range;

/// Tiles of this height and of [`TILE_ROWS`] add up to any even number of rows.
const SHORT_ROWS: usize = 4;
/// Steps in depth for each turn of the innermost loop.
const UNROLL: usize = 4;

pub struct Product<'a> {
    pub a: Src<'a>,
    pub rows: &'a [u32],
    pub depth: Offsets<'a>,
    /// An element of A is a row like those of B, in whole vectors, which multiplies lane by lane. Otherwise it
    /// is one float.
    pub is_lanewise: bool,
    /// `[tile][step][column]`: see [`column_tiles`].
    pub b: Src<'a>,
    pub columns: usize,
    pub c: Dst<'a>,
    pub c_rows: &'a [u32],
    pub accumulate: bool,
    /// The bias is indexed by column.
    pub epilogue: Epilogue<'a>,
    /// Whether A comes from beyond the level-2 cache.
    pub fetches_a: bool,
    /// What to bring into cache meanwhile.
    pub upcoming: Src<'a>,
}

/// The columns of each tile of B, and its width in memory.
pub fn column_tiles(isa: Isa, columns: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    (0..columns).step_by(isa.tile_columns()).map(move |first| {
        let tile = first..columns.min(first + isa.tile_columns());
        let width = tile.len().next_multiple_of(isa.lanes());
        (tile, width)
    })
}

/// How many tall and how many short tiles cover this many rows.
pub fn row_tiles(rows: usize) -> [usize; 2] {
    let pairs = rows.div_ceil(2).max(SHORT_ROWS / 2);
    let short = [0, 2, 1][pairs % 3];
    [(2 * pairs - short * SHORT_ROWS) / TILE_ROWS, short]
}

pub fn multiply(isa: Isa, product: &Product) {
    if product.is_lanewise {
        dispatch!(isa, simd => all_tiles::<_, true>(simd, isa, product))
    } else {
        dispatch!(isa, simd => all_tiles::<_, false>(simd, isa, product))
    }
}

/// Where a register tile lies, and its share of the fetching.
struct Tile {
    row: usize,
    column: usize,
    /// The wrapping distance to the rows of A that the next tile reads, or 0.
    a_ahead: usize,
    upcoming: usize,
    /// How far that moves on in each step.
    pace: usize,
}

#[inline(always)]
fn all_tiles<S: Simd, const LANEWISE: bool>(simd: S, isa: Isa, product: &Product) {
    let Product { rows, columns, depth, epilogue, .. } = *product;
    let [tall, short] = row_tiles(rows.len());
    let width = S::TILE_VECTORS * S::LANES;
    let steps = (tall + short) * columns.div_ceil(width) * depth.len();
    let pace = product.upcoming.len().div_ceil(steps).min(width.div_ceil(PANEL) * PANEL / UNROLL);
    let mut tile = Tile { row: 0, column: 0, a_ahead: 0, upcoming: 0, pace };
    for number in 0..tall + short {
        let height = if number < tall { TILE_ROWS } else { SHORT_ROWS };
        let next = rows.get(tile.row + height).filter(|_| product.fetches_a);
        tile.a_ahead = next.map_or(0, |&next| (next as usize).wrapping_sub(rows[tile.row] as usize));
        for column in (0..columns).step_by(width) {
            tile.column = column;
            if number < tall {
                of_height::<S, TILE_ROWS, LANEWISE>(simd, product, &tile);
            } else {
                of_height::<S, SHORT_ROWS, LANEWISE>(simd, product, &tile);
            }
            tile.upcoming += pace * depth.len();
            tile.a_ahead = if LANEWISE { tile.a_ahead } else { 0 };
        }
        let end = rows.len().min(tile.row + height);
        if !matches!(epilogue.curve, Curve::Rectifier(_)) {
            apply_curve(isa, product, &product.c_rows[tile.row..end]);
        }
        tile.row = end;
    }
}

/// A costly function follows while the rows are in the level-1 cache.
#[inline(never)]
fn apply_curve(isa: Isa, product: &Product, rows: &[u32]) {
    let curve = Epilogue { curve: product.epilogue.curve, ..Epilogue::default() };
    for run in rows.chunk_by(|&row, &next| row as usize + product.columns == next as usize) {
        let line = product.c.part(run[0] as usize, run.len() * product.columns);
        curve.apply_to_line(isa, line.src(), line);
    }
}

/// Each variant is a function of its own, or the register allocator spills in all of them.
#[inline(always)]
fn of_height<S: Simd, const ROWS: usize, const LANEWISE: bool>(simd: S, product: &Product, tile: &Tile) {
    macro_rules! of_width {
        ($vectors:literal) => {
            simd.enter(
                #[inline(always)]
                || one_tile::<S, ROWS, $vectors, LANEWISE>(simd, product, tile),
            )
        };
    }
    let vectors = (product.columns - tile.column).div_ceil(S::LANES);
    if const { S::TILE_VECTORS == 4 } {
        match vectors {
            4.. => return of_width!(4),
            3 => return of_width!(3),
            _ => {}
        }
    }
    if vectors >= 2 { of_width!(2) } else { of_width!(1) }
}

#[inline(always)]
fn one_tile<S: Simd, const ROWS: usize, const VECTORS: usize, const LANEWISE: bool>(
    simd: S,
    product: &Product,
    tile: &Tile,
) {
    let Product { rows, depth, upcoming, epilogue, .. } = *product;
    let width = VECTORS * S::LANES;
    let (a_column, a_width) = if LANEWISE { (tile.column, width) } else { (0, 1) };
    let height = ROWS.min(rows.len() - tile.row);
    let c_rows = &product.c_rows[tile.row..tile.row + height];
    // Spare rows repeat the last.
    let mut a = [depth.rows(product.a, rows[tile.row] as usize + a_column, depth.len(), a_width); ROWS];
    for row in 1..ROWS {
        let start = rows[tile.row + row.min(height - 1)] as usize + a_column;
        a[row] = depth.rows(product.a, start, depth.len(), a_width);
    }
    for &start in c_rows {
        for line in 0..width.div_ceil(PANEL) {
            let at = start as usize + tile.column + line * PANEL;
            product.c.prefetch(at);
            epilogue.residual.inspect(|residual| residual.prefetch(at));
        }
    }
    let mut b = product.b.skip(tile.column * depth.len()).rows([(depth.len(), width)], width).walk([0]);
    let mut sums = [[simd.zero(); VECTORS]; ROWS];
    let mut fetched = tile.upcoming;
    while S::UNROLLS && a[0].left() >= UNROLL {
        let (a_steps, b_steps) = (take(&mut a, UNROLL), b.take(UNROLL));
        for line in 0..width.div_ceil(PANEL) {
            upcoming.prefetch(fetched + line * PANEL);
        }
        fetched += UNROLL * tile.pace;
        if tile.a_ahead != 0 {
            for row in 0..ROWS {
                a_steps[row].at(0).prefetch(tile.a_ahead);
            }
        }
        unrolled!(step in 0..UNROLL, { add_step::<S, ROWS, VECTORS, LANEWISE>(simd, &a_steps, &b_steps, step, &mut sums) });
    }
    let b_steps = b.take(a[0].left());
    for step in 0..a[0].left() {
        add_step::<S, ROWS, VECTORS, LANEWISE>(simd, &a, &b_steps, step, &mut sums);
    }
    store(simd, product, c_rows, tile.column, sums);
}

#[inline(always)]
fn take<'a, const ROWS: usize>(rows: &mut [Listed<'a>; ROWS], steps: usize) -> [Listed<'a>; ROWS] {
    let mut taken = *rows;
    for row in 0..ROWS {
        taken[row] = rows[row].take(steps);
    }
    taken
}

#[inline(always)]
fn add_step<S: Simd, const ROWS: usize, const VECTORS: usize, const LANEWISE: bool>(
    simd: S,
    a: &[Listed; ROWS],
    b: &Grid<f32, false, 1>,
    step: usize,
    sums: &mut [[S::Vector; VECTORS]; ROWS],
) {
    let mut b_row = [simd.zero(); VECTORS];
    for vector in 0..VECTORS {
        b_row[vector] = b.at([step]).load(simd, vector * S::LANES);
    }
    for row in 0..ROWS {
        let element = a[row].at(step);
        for vector in 0..VECTORS {
            sums[row][vector] = simd.pin(if LANEWISE {
                simd.mul_add(b_row[vector], element.load(simd, vector * S::LANES), sums[row][vector])
            } else {
                simd.scale_add(b_row[vector], element.get(0), sums[row][vector])
            });
        }
    }
}

#[inline(always)]
fn store<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    product: &Product,
    c_rows: &[u32],
    column: usize,
    sums: [[S::Vector; VECTORS]; ROWS],
) {
    let Epilogue { bias, residual, curve } = product.epilogue;
    let rectifier = if let Curve::Rectifier(rectifier) = curve { rectifier } else { Rectifier::Identity };
    let len = (product.columns - column).min(VECTORS * S::LANES);
    assert!(len > (VECTORS - 1) * S::LANES);
    let mut biases = [simd.splat(-0.0); VECTORS];
    if let Some(bias) = bias {
        add_row(simd, bias.part(column, len), &mut biases);
    }
    unrolled!(row in 0..ROWS, {
        if let Some(&start) = c_rows.get(row) {
            let mut values = sums[row];
            let target = product.c.part(start as usize + column, len);
            if product.accumulate {
                add_row(simd, target.src(), &mut values);
            }
            for vector in 0..VECTORS {
                values[vector] = simd.add(values[vector], biases[vector]);
            }
            if let Some(residual) = residual {
                add_row(simd, residual.part(start as usize + column, len), &mut values);
            }
            rectifier.apply(simd, &mut values);
            for vector in 0..VECTORS - 1 {
                target.store(simd, vector * S::LANES, values[vector]);
            }
            target.store_clipped(simd, (VECTORS - 1) * S::LANES, values[VECTORS - 1]);
        }
    });
}

/// The row may end inside the last vector.
#[inline(always)]
fn add_row<S: Simd, const VECTORS: usize>(simd: S, row: Src, values: &mut [S::Vector; VECTORS]) {
    let last = VECTORS - 1;
    for vector in 0..last {
        values[vector] = simd.add(values[vector], row.load(simd, vector * S::LANES));
    }
    values[last] = simd.add(values[last], row.load_or(simd, (last * S::LANES) as isize, simd.zero()));
}
