//! The register tiles of a [`Block`].

use super::Block;
use crate::kernels::listed::{RUN, SHORT_ROWS, row_tiles};
use crate::simd::{Dst, Isa, LINE_FLOATS, MAX_TILE_COLUMNS, Multiplier, Simd, Src, TILE_ROWS};
use std::ops::Range;

/// Where a tile starts to fetch, and how far that moves on in each turn of its loop.
#[derive(Clone, Copy)]
struct Fetch {
    position: usize,
    pace: usize,
}

/// What one tile fetches.
struct Fetches<'a> {
    a: Src<'a>,
    /// Two places in A, which take turns.
    in_turn: [usize; 2],
    pace: usize,
    upcoming: Src<'a>,
    piece: Fetch,
}

impl Fetches<'_> {
    #[inline(always)]
    fn turn(&mut self) {
        self.a.prefetch(self.in_turn[0]);
        self.in_turn = [self.in_turn[1], self.in_turn[0] + self.pace];
        self.upcoming.prefetch(self.piece.position);
        self.piece.position += self.piece.pace;
    }
}

/// Deals out the upcoming runs to the tiles, a piece to each.
struct Pieces {
    next: Fetch,
    len: usize,
    in_run: usize,
    left_in_run: usize,
    runs_left: usize,
    to_next_run: usize,
}

impl Pieces {
    #[inline(always)]
    fn new(block: &Block, tiles: usize) -> Self {
        let (upcoming, turns) = (&block.upcoming, (block.steps / RUN).max(1));
        let pace = upcoming.len.div_ceil((tiles / upcoming.runs).max(1) * turns).min(LINE_FLOATS);
        let len = pace * turns;
        let in_run = upcoming.len.div_ceil(len.max(1)).max(1);
        let to_next_run = upcoming.stride.wrapping_sub(in_run * len);
        let next = Fetch { position: 0, pace };
        Self { next, len, in_run, left_in_run: in_run, runs_left: upcoming.runs, to_next_run }
    }

    #[inline(always)]
    fn take(&mut self) -> Fetch {
        if self.runs_left == 0 {
            return Fetch { position: 0, pace: 0 };
        }
        let piece = self.next;
        (self.next.position, self.left_in_run) = (piece.position + self.len, self.left_in_run - 1);
        if self.left_in_run == 0 {
            self.next.position = self.next.position.wrapping_add(self.to_next_run);
            (self.left_in_run, self.runs_left) = (self.in_run, self.runs_left - 1);
        }
        piece
    }
}

#[inline(always)]
pub fn all_bands<S: Simd, M: Multiplier<S>>(multiplier: M, isa: Isa, block: &Block) {
    /// Shallow bands go together, until they have this many steps, so that setting them up does not count.
    const STEPS_TOGETHER: usize = 4096;
    let Block { rows, columns, epilogue, .. } = *block;
    let width = S::TILE_VECTORS * S::LANES;
    let (whole, [tall, short]) = (columns - columns % width, row_tiles(rows));
    let mut pieces = Pieces::new(block, (tall + short) * columns.div_ceil(width));
    let together = (STEPS_TOGETHER / (columns.div_ceil(width) * (block.steps + width * TILE_ROWS))).max(1);
    let tall_rows = rows.min(tall * TILE_ROWS);
    let mut start = 0;
    while start < rows {
        let is_tall = start < tall_rows;
        let band = start..if is_tall { tall_rows.min(start + together * TILE_ROWS) } else { rows };
        for part in [0..whole, whole..columns].into_iter().filter(|part| !part.is_empty()) {
            if is_tall {
                of_height::<S, M, TILE_ROWS>(multiplier, block, [&band, &part], &mut pieces);
            } else {
                of_height::<S, M, SHORT_ROWS>(multiplier, block, [&band, &part], &mut pieces);
            }
        }
        if !epilogue.function.is_cheap() {
            // A costly function follows while the rows are in the level-1 cache.
            let joined = if block.c_row == columns { band.len() } else { 1 };
            for row in band.clone().step_by(joined) {
                let sums = block.c.part(row * block.c_row, joined * columns);
                epilogue.function.apply(isa, sums.src(), sums);
            }
        }
        start = band.end;
    }
}

/// Each variant is a function of its own, or the register allocator spills in all of them.
#[inline(always)]
fn of_height<S: Simd, M: Multiplier<S>, const ROWS: usize>(
    multiplier: M,
    block: &Block,
    [rows, columns]: [&Range<usize>; 2],
    pieces: &mut Pieces,
) {
    macro_rules! of_width {
        ($vectors:literal) => {
            multiplier.enter(
                #[inline(always)]
                || tiles::<S, M, ROWS, $vectors>(multiplier, block, [rows, columns], pieces),
            )
        };
    }
    let vectors = columns.len().div_ceil(S::LANES);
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
fn tiles<S: Simd, M: Multiplier<S>, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    block: &Block,
    [rows, columns]: [&Range<usize>; 2],
    pieces: &mut Pieces,
) {
    let Block { steps, a_row, b_steps, c_row, epilogue, .. } = *block;
    let (simd, width, stored) = (multiplier.simd(), VECTORS * S::LANES, steps + usize::from(M::IS_SCALED));
    let count = columns.len().div_ceil(width);
    let a_rows = block.a.rows([(block.rows, a_row)], stored);
    let b_tiles = block.b.skip(columns.start * b_steps + block.first_step * width);
    let b_tiles = b_tiles.rows([(count, b_steps * width)], stored * width);
    // Each tile fetches a share of the next band: a row or two, or more where they follow one another.
    let rows_each = ROWS.div_ceil(count).min(if a_row == stored { LINE_FLOATS / RUN } else { 2 });
    let second = if a_row == stored || rows_each == 1 { RUN * rows_each } else { a_row };
    let pace = if second == a_row { 2 * RUN } else { 2 * second };
    for first in rows.clone().step_by(ROWS) {
        // Spare rows repeat the last.
        let mut a = [block.a; ROWS];
        unrolled!(row in 0..ROWS, { a[row] = a_rows.at([(first + row).min(block.rows - 1)]) });
        let height = ROWS.min(block.rows - first);
        let next_band = if first + ROWS < block.rows { first + ROWS } else { 0 };
        for tile in 0..count {
            let (column, b) = (columns.start + tile * width, b_tiles.at([tile]));
            let corner = first * c_row + column;
            for line in (0..width).step_by(LINE_FLOATS) {
                unrolled!(row in 0..ROWS, { block.c.prefetch(corner + (ROWS + row) * c_row + line) });
                if let Some(residual) = epilogue.residual {
                    unrolled!(row in 0..ROWS, { residual.prefetch(corner + (ROWS + row) * c_row + line) });
                }
            }
            let next_rows = (next_band + (tile * rows_each).min(ROWS - 1)) * a_row;
            let fetches = Fetches {
                a: block.a,
                in_turn: [next_rows, next_rows + second],
                pace,
                upcoming: block.upcoming.data,
                piece: pieces.take(),
            };
            let mut sums = products::<S, M, ROWS, VECTORS>(multiplier, &a, b, steps, fetches);
            if M::IS_SCALED {
                let scales = b.load_vectors::<S, VECTORS>(simd, steps * width);
                unrolled!(row in 0..ROWS, {
                    for vector in 0..VECTORS {
                        let sum = simd.mul(simd.integers_to_floats(sums[row][vector]), scales[vector]);
                        sums[row][vector] = simd.mul(sum, simd.splat(a[row].get(steps)));
                    }
                });
            }
            if column + width <= block.columns && height == ROWS {
                store(simd, block, &mut sums, corner, column);
            } else {
                let mut spilled = [[0.0; MAX_TILE_COLUMNS]; ROWS];
                unrolled!(row in 0..ROWS, { Dst::new(&mut spilled[row]).store_vectors(simd, 0, sums[row]) });
                store_edge(
                    simd,
                    block,
                    &spilled[..height],
                    corner,
                    column..block.columns.min(column + width),
                );
            }
        }
    }
}

#[inline(always)]
fn products<S: Simd, M: Multiplier<S>, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    a: &[Src; ROWS],
    b: Src,
    steps: usize,
    mut fetches: Fetches,
) -> [[S::Vector; VECTORS]; ROWS] {
    let (simd, width, turns) = (multiplier.simd(), VECTORS * S::LANES, steps / RUN);
    let mut sums = [[simd.zero(); VECTORS]; ROWS];
    let mut a_runs = [a[0].rows([(turns, RUN)], RUN); ROWS];
    unrolled!(row in 0..ROWS, { a_runs[row] = a[row].rows([(turns, RUN)], RUN) });
    let b_runs = b.rows([(turns, RUN * width)], RUN * width);
    for turn in 0..turns {
        fetches.turn();
        let b = b_runs.at([turn]);
        if const { S::MULTIPLIES_BY_LANE && !M::IS_SCALED } {
            let factors = each!(simd, row < ROWS => a_runs[row].at([turn]).load(simd, 0));
            unrolled!(step in 0..RUN, {
                for vector in 0..VECTORS {
                    let column = simd.pin(b.load(simd, step * width + vector * S::LANES));
                    for row in 0..ROWS {
                        let sum = simd.scale_add_by_lane(column, factors[row], step, sums[row][vector]);
                        sums[row][vector] = simd.pin(sum);
                    }
                }
            });
            continue;
        }
        unrolled!(step in 0..RUN, {
            let b_row = b.load_vectors(simd, step * width);
            unrolled!(row in 0..ROWS, { add_row(multiplier, a_runs[row].at([turn]).get(step), &b_row, &mut sums[row]) });
        });
    }
    for step in turns * RUN..steps {
        let b_row = b.load_vectors(simd, step * width);
        unrolled!(row in 0..ROWS, { add_row(multiplier, a[row].get(step), &b_row, &mut sums[row]) });
    }
    sums
}

#[inline(always)]
fn add_row<S: Simd, M: Multiplier<S>, const VECTORS: usize>(
    multiplier: M,
    word: f32,
    b_row: &[S::Vector; VECTORS],
    sums: &mut [S::Vector; VECTORS],
) {
    let simd = multiplier.simd();
    // With 16 registers, pairs spill unless the factor is pinned, and floats spill if it is.
    let factor = if M::IS_SCALED { simd.pin(simd.splat(word)) } else { simd.splat(word) };
    for vector in 0..VECTORS {
        sums[vector] = simd.pin(multiplier.mul_add(b_row[vector], factor, sums[vector]));
    }
}

#[inline(always)]
fn store<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    block: &Block,
    sums: &mut [[S::Vector; VECTORS]; ROWS],
    corner: usize,
    column: usize,
) {
    let (epilogue, rows, width) = (&block.epilogue, [(ROWS, block.c_row)], VECTORS * S::LANES);
    let c = block.c.skip(corner).rows(rows, width);
    macro_rules! each_sum {
        ($operation:ident, |$row:ident| $operands:expr) => {
            unrolled!($row in 0..ROWS, {
                let operands: [S::Vector; VECTORS] = $operands;
                for vector in 0..VECTORS {
                    sums[$row][vector] = simd.$operation(sums[$row][vector], operands[vector]);
                }
            })
        };
    }
    if block.accumulate {
        each_sum!(add, |row| c.at([row]).load_vectors(simd, 0));
    }
    if let Some(scale) = epilogue.scale {
        each_sum!(mul, |row| scale.load_vectors(simd, column));
    }
    if let Some(bias) = epilogue.bias {
        each_sum!(add, |row| bias.load_vectors(simd, column));
    }
    if let Some(residual) = epilogue.residual {
        let residual = residual.skip(corner).rows(rows, width);
        each_sum!(add, |row| residual.at([row]).load_vectors(simd, 0));
    }
    epilogue.function.apply_if_cheap(simd, sums.as_flattened_mut());
    unrolled!(row in 0..ROWS, { c.at([row]).store_vectors(simd, 0, sums[row]) });
}

/// As [`store`], with the same bits, for a tile that C ends in.
#[inline(always)]
fn store_edge<S: Simd>(
    simd: S,
    block: &Block,
    sums: &[[f32; MAX_TILE_COLUMNS]],
    corner: usize,
    columns: Range<usize>,
) {
    simd.enter(
        #[inline(always)]
        move || {
            let (epilogue, len) = (&block.epilogue, columns.len());
            for (row, sums) in sums.iter().enumerate() {
                let start = corner + row * block.c_row;
                let c = block.c.part(start, len);
                for at in (0..len).step_by(S::LANES) {
                    let mut sum = Src::new(sums).load(simd, at);
                    if block.accumulate {
                        sum = simd.add(sum, c.load_or(simd, at as isize, sum));
                    }
                    if let Some(scale) = epilogue.scale {
                        sum = simd.mul(sum, scale.part(columns.start, len).load_or(simd, at as isize, sum));
                    }
                    if let Some(bias) = epilogue.bias {
                        sum = simd.add(sum, bias.part(columns.start, len).load_or(simd, at as isize, sum));
                    }
                    if let Some(residual) = epilogue.residual {
                        sum = simd.add(sum, residual.part(start, len).load_or(simd, at as isize, sum));
                    }
                    c.store_clipped(simd, at, epilogue.function.if_cheap(simd, sum));
                }
            }
        },
    );
}
