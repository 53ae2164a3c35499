//! A matrix multiplication whose left operand is a convolution's windows, read where they lie:
//! `C[row] (+)= Σ A[rows[row] + depth[step]] · B[step]`.
//!
//! Two lists of offsets describe any rank, stride, dilation and layout, and no window is ever copied.

use super::epilogue::Epilogue;
use super::function::Function;
use crate::runtime::blocks::L1_FLOATS;
use crate::simd::{
    Dst, Grid, Isa, LINE_FLOATS, Listed, ListedTogether, Offsets, Simd, Src, TILE_ROWS, Walk, dispatch,
};
use std::ops::Range;

/// Tiles of this height and of [`TILE_ROWS`] add up to any even number of rows.
pub const SHORT_ROWS: usize = 4;
/// Steps in depth for each turn of the innermost loop.
pub const RUN: usize = 4;
/// A tile of this depth takes as long as a line from memory.
const MIN_STEPS_TO_FETCH: usize = 64;

/// What an entry of the depth's list leads to in A.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Float,
    /// The floats of [`RUN`] steps, side by side.
    Run,
    /// A row like those of B, in whole vectors, which multiplies lane by lane.
    Row,
}

// A constant parameter cannot be an enum.
const FLOAT: u8 = Entry::Float as u8;
const RUNS: u8 = Entry::Run as u8;
const ROW: u8 = Entry::Row as u8;

pub struct Product<'a> {
    pub a: Src<'a>,
    pub rows: Offsets<'a>,
    pub depth: Offsets<'a>,
    pub entry: Entry,
    /// `[tile][step][column]`: see [`column_tiles`].
    pub b: Src<'a>,
    pub columns: usize,
    pub c: Dst<'a>,
    pub c_rows: Offsets<'a>,
    pub accumulate: bool,
    /// The scale and the bias are indexed by column.
    pub epilogue: Epilogue<'a>,
    /// Whether A comes from beyond the level-2 cache.
    pub fetches_a: bool,
    /// What to bring into cache meanwhile. Even if it is empty its address is fetched, so that should be mapped.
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

impl Product<'_> {
    fn steps(&self) -> usize {
        self.depth.len() * if self.entry == Entry::Run { RUN } else { 1 }
    }
}

pub fn multiply(isa: Isa, product: &Product) {
    match product.entry {
        Entry::Float => dispatch!(isa, simd => all_tiles::<_, FLOAT>(simd, isa, product)),
        Entry::Run => dispatch!(isa, simd => all_tiles::<_, RUNS>(simd, isa, product)),
        Entry::Row => dispatch!(isa, simd => all_tiles::<_, ROW>(simd, isa, product)),
    }
}

/// Register tiles of one shape, and their share of the fetching.
struct Band {
    rows: Range<usize>,
    columns: Range<usize>,
    upcoming: usize,
    /// How far that moves on in each step.
    pace: usize,
}

#[inline(always)]
fn all_tiles<S: Simd, const ENTRY: u8>(simd: S, isa: Isa, product: &Product) {
    let Product { rows, columns, epilogue, .. } = *product;
    let [tall, short] = row_tiles(rows.len());
    let width = S::TILE_VECTORS * S::LANES;
    let steps = (tall + short) * columns.div_ceil(width) * product.steps();
    let pace = product.upcoming.len().div_ceil(steps).min(width.div_ceil(LINE_FLOATS) * LINE_FLOATS / RUN);
    let whole = columns - columns % width;
    let tall_rows = rows.len().min(tall * TILE_ROWS);
    let band_rows = (L1_FLOATS / (TILE_ROWS * (product.steps() + columns))).max(1) * TILE_ROWS;
    let mut band = Band { rows: 0..0, columns: 0..0, upcoming: 0, pace };
    while band.rows.end < rows.len() {
        let start = band.rows.end;
        let is_tall = start < tall_rows;
        band.rows = start..if is_tall { tall_rows.min(start + band_rows) } else { rows.len() };
        for part in [0..whole, whole..columns] {
            band.columns = part;
            if band.columns.is_empty() {
                continue;
            }
            band.upcoming = if is_tall {
                of_height::<S, TILE_ROWS, ENTRY>(simd, product, &band)
            } else {
                of_height::<S, SHORT_ROWS, ENTRY>(simd, product, &band)
            };
        }
        if !epilogue.function.is_cheap() {
            // A costly function follows while the rows are in the level-1 cache.
            let c_rows = &product.c_rows.as_slice()[band.rows.clone()];
            for run in c_rows.chunk_by(|&row, &next| row as usize + columns == next as usize) {
                let sums = product.c.part(run[0] as usize, run.len() * columns);
                epilogue.function.apply(isa, sums.src(), sums);
            }
        }
    }
}

/// Each variant is a function of its own, or the register allocator spills in all of them.
#[inline(always)]
fn of_height<S: Simd, const ROWS: usize, const ENTRY: u8>(simd: S, product: &Product, band: &Band) -> usize {
    with_tile_vectors!(S, band.columns.len(), VECTORS => simd.enter(
        #[inline(always)]
        || one_band::<S, ROWS, VECTORS, ENTRY>(simd, product, band),
    ))
}

/// Returns how far it has fetched.
#[inline(always)]
fn one_band<S: Simd, const ROWS: usize, const VECTORS: usize, const ENTRY: u8>(
    simd: S,
    product: &Product,
    band: &Band,
) -> usize {
    let Product { rows, c_rows, depth, upcoming, epilogue, accumulate, columns, .. } = *product;
    let width = VECTORS * S::LANES;
    let a_width = match ENTRY {
        ROW => columns.next_multiple_of(S::LANES),
        RUNS => RUN,
        _ => 1,
    };
    let count = rows.len();
    assert!(count > 0);
    let a_rows = rows.rows(product.a, 0, count, depth.reach(a_width));
    let target = Target {
        c: c_rows.rows(product.c, 0, count, columns),
        residual: epilogue.residual.map(|residual| c_rows.rows(residual, 0, count, columns)),
        scale: epilogue.scale,
        bias: epilogue.bias,
        accumulate,
        function: epilogue.function,
    };
    let tiles = band.columns.len().div_ceil(width);
    let steps = depth.len() * if ENTRY == RUNS { RUN } else { 1 };
    let b = product.b.skip(band.columns.start * steps).rows([(tiles, steps * width), (steps, width)], width);
    // A shallow tile is over before its own lines could arrive, so it fetches those of the tile below.
    let rows_ahead = if steps < MIN_STEPS_TO_FETCH { ROWS } else { 0 };
    let fetches_a = ENTRY == RUNS && product.fetches_a && band.columns.start == 0;
    let mut position = band.upcoming;
    for first in band.rows.clone().step_by(ROWS) {
        // Spare rows repeat the last, and store the same sums again.
        let number = |row: usize| (first + row).min(count - 1);
        let mut origins = [product.a; ROWS];
        unrolled!(row in 0..ROWS, { origins[row] = a_rows.at(number(row)) });
        let a = ListedTogether::new(depth, origins, a_width);
        let next_rows =
            rows.as_slice().get(first + ROWS..).and_then(<[u32]>::first_chunk).filter(|_| fetches_a);
        let mut fetching = Fetching { a: product.a, next_rows, upcoming, position, pace: band.pace };
        for tile in 0..tiles {
            let column = band.columns.start + tile * width;
            target.fetch::<ROWS>(first + rows_ahead, column, width);
            let a = if ENTRY == ROW { a.columns(column, width) } else { a };
            let mut sums = products::<S, ROWS, VECTORS, ENTRY>(simd, a, b.walk([tile, 0]), &mut fetching);
            fetching.next_rows = None;
            if column + width <= columns && first + ROWS <= count {
                target.store(simd, &mut sums, [first, column], [ROWS, width]);
            } else {
                let size = [count - first, width.min(columns - column)];
                simd.enter(
                    #[inline(always)]
                    move || target.store(simd, &mut { sums }, [first, column], size),
                );
            }
        }
        position = fetching.position;
    }
    position
}

struct Fetching<'a> {
    a: Src<'a>,
    /// Each turn fetches for two of these, so all get a line in the time that it takes to use one.
    next_rows: Option<&'a [u32; 2 * RUN]>,
    upcoming: Src<'a>,
    position: usize,
    pace: usize,
}

#[inline(always)]
fn products<S: Simd, const ROWS: usize, const VECTORS: usize, const ENTRY: u8>(
    simd: S,
    mut a: ListedTogether<ROWS>,
    mut b: Walk<f32, false>,
    fetching: &mut Fetching,
) -> [[S::Vector; VECTORS]; ROWS] {
    let mut sums = [[simd.zero(); VECTORS]; ROWS];
    while if ENTRY == RUNS { a.left() > 0 } else { S::UNROLLS && a.left() >= RUN } {
        let b_steps = b.take(RUN);
        for line in 0..(VECTORS * S::LANES).div_ceil(LINE_FLOATS) {
            fetching.upcoming.prefetch(fetching.position + line * LINE_FLOATS);
        }
        fetching.position += RUN * fetching.pace;
        let (mut elements, offset) = a.step();
        if ENTRY == RUNS
            && let Some(next_rows) = fetching.next_rows
        {
            for row in [a.left() % RUN, a.left() % RUN + RUN] {
                fetching.a.prefetch(next_rows[row] as usize + offset);
            }
        }
        if const { ENTRY == RUNS && S::MULTIPLIES_BY_LANE } {
            add_run_by_lane::<S, ROWS, VECTORS>(simd, &elements, &b_steps, &mut sums);
            continue;
        }
        unrolled!(step in 0..RUN, {
            if ENTRY != RUNS && step > 0 {
                elements = a.step().0;
            }
            add_step::<S, ROWS, VECTORS, ENTRY>(simd, &elements, step, b_steps.at([step]), &mut sums)
        });
    }
    while a.left() > 0 {
        add_step::<S, ROWS, VECTORS, ENTRY>(simd, &a.step().0, 0, b.step(), &mut sums);
    }
    sums
}

#[inline(always)]
fn add_step<S: Simd, const ROWS: usize, const VECTORS: usize, const ENTRY: u8>(
    simd: S,
    a: &[Src; ROWS],
    step: usize,
    b: Src,
    sums: &mut [[S::Vector; VECTORS]; ROWS],
) {
    let mut b_row = [simd.zero(); VECTORS];
    for vector in 0..VECTORS {
        b_row[vector] = b.load(simd, vector * S::LANES);
    }
    for row in 0..ROWS {
        let factor = if ENTRY == ROW {
            simd.zero()
        } else {
            simd.splat(a[row].get(if ENTRY == RUNS { step } else { 0 }))
        };
        for vector in 0..VECTORS {
            let factor = if ENTRY == ROW { a[row].load(simd, vector * S::LANES) } else { factor };
            sums[row][vector] = simd.pin(simd.mul_add(b_row[vector], factor, sums[row][vector]));
        }
    }
}

/// A run is one vector of factors.
#[inline(always)]
fn add_run_by_lane<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    a: &[Src; ROWS],
    b: &Grid<f32, false, 1>,
    sums: &mut [[S::Vector; VECTORS]; ROWS],
) {
    let mut factors = [simd.zero(); ROWS];
    for row in 0..ROWS {
        factors[row] = simd.pin(a[row].load(simd, 0));
    }
    unrolled!(step in 0..RUN, {
        for vector in 0..VECTORS {
            let column = simd.pin(b.at([step]).load(simd, vector * S::LANES));
            for row in 0..ROWS {
                sums[row][vector] = simd.pin(simd.scale_add_by_lane(column, factors[row], step, sums[row][vector]));
            }
        }
    });
}

/// Where register tiles go, and what they meet on their way.
#[derive(Clone, Copy)]
struct Target<'a> {
    c: Listed<'a, true>,
    residual: Option<Listed<'a>>,
    scale: Option<Src<'a>>,
    bias: Option<Src<'a>>,
    accumulate: bool,
    function: Function,
}

impl Target<'_> {
    #[inline(always)]
    fn fetch<const ROWS: usize>(&self, first: usize, column: usize, width: usize) {
        if first < self.c.left() && ROWS <= self.c.left() - first {
            for line in 0..width.div_ceil(LINE_FLOATS) {
                let at = column + line * LINE_FLOATS;
                unrolled!(row in 0..ROWS, { self.c.at(first + row).prefetch(at) });
                if let Some(residual) = self.residual {
                    unrolled!(row in 0..ROWS, { residual.at(first + row).prefetch(at) });
                }
            }
        }
    }

    /// The tile may end before its last rows, and inside its last vector. All rows are read before any is written.
    #[inline(always)]
    fn store<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; VECTORS]; ROWS],
        [first, column]: [usize; 2],
        [height, len]: [usize; 2],
    ) {
        assert!(len > (VECTORS - 1) * S::LANES);
        let number = |row: usize| first + row.min(height - 1);
        if self.accumulate {
            unrolled!(row in 0..ROWS, { add_row(simd, self.c.at(number(row)).src().part(column, len), &mut sums[row]) });
        }
        if let Some(scale) = self.scale {
            let mut scales = [simd.splat(-0.0); VECTORS];
            add_row(simd, scale.part(column, len), &mut scales);
            for (row, vector) in (0..ROWS * VECTORS).map(|index| (index / VECTORS, index % VECTORS)) {
                sums[row][vector] = simd.mul(sums[row][vector], scales[vector]);
            }
        }
        if let Some(bias) = self.bias {
            let mut biases = [simd.splat(-0.0); VECTORS];
            add_row(simd, bias.part(column, len), &mut biases);
            for (row, vector) in (0..ROWS * VECTORS).map(|index| (index / VECTORS, index % VECTORS)) {
                sums[row][vector] = simd.add(sums[row][vector], biases[vector]);
            }
        }
        if let Some(residual) = self.residual {
            unrolled!(row in 0..ROWS, { add_row(simd, residual.at(number(row)).part(column, len), &mut sums[row]) });
        }
        self.function.apply_if_cheap(simd, sums.as_flattened_mut());
        unrolled!(row in 0..ROWS, {
            let target = self.c.at(number(row)).part(column, len);
            for vector in 0..VECTORS - 1 {
                target.store(simd, vector * S::LANES, sums[row][vector]);
            }
            target.store_clipped(simd, (VECTORS - 1) * S::LANES, sums[row][VECTORS - 1]);
        });
    }
}

#[inline(always)]
fn add_row<S: Simd, const VECTORS: usize>(simd: S, row: Src, values: &mut [S::Vector; VECTORS]) {
    let last = VECTORS - 1;
    for vector in 0..last {
        values[vector] = simd.add(values[vector], row.load(simd, vector * S::LANES));
    }
    values[last] = simd.add(values[last], row.load_or(simd, (last * S::LANES) as isize, simd.zero()));
}
