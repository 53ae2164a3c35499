//! A matrix multiplication whose left operand is a convolution's windows, read where they lie:
//! `C[row] (+)= Σ A[rows[row] + depth[step]] · B[step]`.
//!
//! Two lists of offsets describe any rank, stride, dilation and layout, and no window is ever copied.

use super::epilogue::{Curve, Epilogue, Rectifier};
use crate::simd::{Dst, Grid, Isa, ListedTogether, Offsets, PANEL, Simd, Src, TILE_ROWS, Walk, dispatch};
use std::ops::Range;

/// Tiles of this height and of [`TILE_ROWS`] add up to any even number of rows.
const SHORT_ROWS: usize = 4;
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
    pub rows: &'a [u32],
    pub depth: Offsets<'a>,
    pub entry: Entry,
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
        Entry::Float => dispatch!(isa, simd => all_tiles::<_, FLOAT>(simd, product)),
        Entry::Run => dispatch!(isa, simd => all_tiles::<_, RUNS>(simd, product)),
        Entry::Row => dispatch!(isa, simd => all_tiles::<_, ROW>(simd, product)),
    }
}

/// Register tiles of one shape, side by side, and their share of the fetching.
struct Strip {
    row: usize,
    columns: Range<usize>,
    upcoming: usize,
    /// How far that moves on in each step.
    pace: usize,
}

#[inline(always)]
fn all_tiles<S: Simd, const ENTRY: u8>(simd: S, product: &Product) {
    let Product { rows, columns, epilogue, .. } = *product;
    let [tall, short] = row_tiles(rows.len());
    let width = S::TILE_VECTORS * S::LANES;
    let steps = (tall + short) * columns.div_ceil(width) * product.steps();
    let pace = product.upcoming.len().div_ceil(steps).min(width.div_ceil(PANEL) * PANEL / RUN);
    let whole = columns - columns % width;
    let mut strip = Strip { row: 0, columns: 0..0, upcoming: 0, pace };
    for number in 0..tall + short {
        let height = if number < tall { TILE_ROWS } else { SHORT_ROWS };

        for part in [0..whole, whole..columns] {
            strip.columns = part;
            if strip.columns.is_empty() {
                continue;
            } else if number < tall {
                of_height::<S, TILE_ROWS, ENTRY>(simd, product, &strip);
            } else {
                of_height::<S, SHORT_ROWS, ENTRY>(simd, product, &strip);
            }
            strip.upcoming += pace * product.steps() * strip.columns.len().div_ceil(width);
        }
        let end = rows.len().min(strip.row + height);
        if !matches!(epilogue.curve, Curve::Rectifier(_)) {
            // A costly function follows while the rows are in the level-1 cache.
            let c_rows = &product.c_rows[strip.row..end];
            for run in c_rows.chunk_by(|&row, &next| row as usize + columns == next as usize) {
                epilogue.curve.apply_in_place(simd, product.c.part(run[0] as usize, run.len() * columns));
            }
        }
        strip.row = end;
    }
}

/// Each variant is a function of its own, or the register allocator spills in all of them.
#[inline(always)]
fn of_height<S: Simd, const ROWS: usize, const ENTRY: u8>(simd: S, product: &Product, strip: &Strip) {
    macro_rules! of_width {
        ($vectors:literal) => {
            simd.enter(
                #[inline(always)]
                || one_strip::<S, ROWS, $vectors, ENTRY>(simd, product, strip),
            )
        };
    }
    let vectors = strip.columns.len().div_ceil(S::LANES);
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
fn one_strip<S: Simd, const ROWS: usize, const VECTORS: usize, const ENTRY: u8>(
    simd: S,
    product: &Product,
    strip: &Strip,
) {
    let Product { rows, depth, upcoming, epilogue, accumulate, columns, .. } = *product;
    let width = VECTORS * S::LANES;
    let height = ROWS.min(rows.len() - strip.row);
    // Spare rows repeat the last, and store the same sums again.
    let row_number = |row: usize| strip.row + row.min(height - 1);
    let a_width = match ENTRY {
        ROW => columns.next_multiple_of(S::LANES),
        RUNS => RUN,
        _ => 1,
    };
    let mut origins = [0; ROWS];
    let mut c = [product.c; ROWS];
    let mut residual = [product.c.src(); ROWS];
    unrolled!(row in 0..ROWS, {
        origins[row] = rows[row_number(row)] as usize;
        let start = product.c_rows[row_number(row)] as usize;
        c[row] = product.c.part(start, columns);
        residual[row] = epilogue.residual.unwrap_or(product.c.src()).part(start, columns);
    });
    let rectifier =
        if let Curve::Rectifier(rectifier) = epilogue.curve { rectifier } else { Rectifier::Identity };
    let a = ListedTogether::new(depth, product.a, origins, a_width);
    let (tiles, steps) =
        (strip.columns.len().div_ceil(width), depth.len() * if ENTRY == RUNS { RUN } else { 1 });
    let b = product.b.skip(strip.columns.start * steps).rows([(tiles, steps * width), (steps, width)], width);
    // A shallow tile is over before its own lines could arrive, so it fetches those of the next strip.
    let next_row = product.c_rows.get(strip.row + ROWS).filter(|_| steps < MIN_STEPS_TO_FETCH);
    let c_ahead =
        next_row.map_or(0, |&next| (next as usize).wrapping_sub(product.c_rows[strip.row] as usize));
    let mut next_rows = [0; 2 * RUN];
    let fetches_a = ENTRY == RUNS && product.fetches_a && strip.columns.start == 0;
    for row in 0..if fetches_a { next_rows.len() } else { 0 } {
        next_rows[row] = rows[(strip.row + ROWS + row.min(TILE_ROWS - 1)).min(rows.len() - 1)];
    }
    let mut fetching = Fetching {
        a: product.a,
        next_rows: fetches_a.then_some(&next_rows),
        upcoming,
        position: strip.upcoming,
        pace: strip.pace,
    };
    for tile in 0..tiles {
        let column = strip.columns.start + tile * width;
        for line in 0..width.div_ceil(PANEL) {
            let ahead = c_ahead.wrapping_add(column + line * PANEL);
            unrolled!(row in 0..ROWS, { c[row].prefetch(ahead) });
            if epilogue.residual.is_some() {
                unrolled!(row in 0..ROWS, { residual[row].prefetch(ahead) });
            }
        }
        let a = if ENTRY == ROW { a.columns(column, width) } else { a };
        let mut sums = products::<S, ROWS, VECTORS, ENTRY>(simd, a, b.walk([tile, 0]), &mut fetching);
        fetching.next_rows = None;
        let tile = Target {
            c,
            residual: epilogue.residual.and(Some(residual)),
            bias: epilogue.bias,
            column,
            accumulate,
            rectifier,
        };
        if column + width <= columns {
            tile.store::<S, VECTORS>(simd, &mut sums, width);
        } else {
            simd.enter(
                #[inline(always)]
                move || tile.store::<S, VECTORS>(simd, &mut { sums }, columns - column),
            );
        }
    }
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
        for line in 0..(VECTORS * S::LANES).div_ceil(PANEL) {
            fetching.upcoming.prefetch(fetching.position + line * PANEL);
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

/// Where a register tile goes, and what it meets on its way.
#[derive(Clone, Copy)]
struct Target<'a, const ROWS: usize> {
    c: [Dst<'a>; ROWS],
    residual: Option<[Src<'a>; ROWS]>,
    bias: Option<Src<'a>>,
    column: usize,
    accumulate: bool,
    rectifier: Rectifier,
}

impl<const ROWS: usize> Target<'_, ROWS> {
    /// The rows have `len` columns, and may end inside the last vector. All are read before any is written.
    #[inline(always)]
    fn store<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        sums: &mut [[S::Vector; VECTORS]; ROWS],
        len: usize,
    ) {
        assert!(len > (VECTORS - 1) * S::LANES);
        if self.accumulate {
            unrolled!(row in 0..ROWS, { add_row(simd, self.c[row].src().part(self.column, len), &mut sums[row]) });
        }
        if let Some(bias) = self.bias {
            let mut biases = [simd.splat(-0.0); VECTORS];
            add_row(simd, bias.part(self.column, len), &mut biases);
            for (row, vector) in (0..ROWS * VECTORS).map(|index| (index / VECTORS, index % VECTORS)) {
                sums[row][vector] = simd.add(sums[row][vector], biases[vector]);
            }
        }
        if let Some(residual) = self.residual {
            unrolled!(row in 0..ROWS, { add_row(simd, residual[row].part(self.column, len), &mut sums[row]) });
        }
        self.rectifier.apply(simd, sums.as_flattened_mut());
        unrolled!(row in 0..ROWS, {
            let target = self.c[row].part(self.column, len);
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
