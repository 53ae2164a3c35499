//! The register tiles of a [`Block`].

use super::Block;
use super::fetch::{Fetches, Pieces};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::listed::{RUN, SHORT_ROWS, row_tiles};
use crate::simd::{Dst, Isa, LINE_FLOATS, MAX_TILE_COLUMNS, Multiplier, Simd, Src, TILE_ROWS};
use std::ops::Range;

/// What a tile must know of the words that it multiplies.
pub trait Words {
    /// How many more words follow each row of A and each column of B.
    const TRAILING: usize;
    /// Whether [`Simd::scale_add_by_lane`] multiplies them.
    const MAY_GO_BY_LANE: bool;

    /// A word of A in every lane.
    fn factor<S: Simd>(simd: S, word: f32) -> S::Vector;

    /// The value of a finished sum, given the trailing words of its row and of its columns.
    fn to_float<S: Simd>(simd: S, sum: S::Vector, after_a: Src, after_b: Src) -> S::Vector;
}

#[inline(always)]
pub fn all_bands<S: Simd, M: Multiplier<S>, W: Words>(multiplier: M, isa: Isa, block: &Block) {
    /// Shallow bands go together, until they have this many steps, so that setting them up does not count.
    const STEPS_TOGETHER: usize = 4096;
    let Block { rows, columns, epilogue, .. } = *block;
    let width = S::TILE_VECTORS * S::LANES;
    let whole = columns - columns % width;
    let [tall, short] = row_tiles(rows);
    let mut pieces = Pieces::new(block, (tall + short) * columns.div_ceil(width));
    let together = (STEPS_TOGETHER / (columns.div_ceil(width) * (block.steps + width * TILE_ROWS))).max(1);
    let tall_rows = rows.min(tall * TILE_ROWS);
    let mut start = 0;
    while start < rows {
        let is_tall = start < tall_rows;
        let band = start..if is_tall { tall_rows.min(start + together * TILE_ROWS) } else { rows };
        for part in [0..whole, whole..columns].into_iter().filter(|part| !part.is_empty()) {
            if is_tall {
                of_height::<S, M, W, TILE_ROWS>(multiplier, block, [&band, &part], &mut pieces);
            } else {
                of_height::<S, M, W, SHORT_ROWS>(multiplier, block, [&band, &part], &mut pieces);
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
fn of_height<S: Simd, M: Multiplier<S>, W: Words, const ROWS: usize>(
    multiplier: M,
    block: &Block,
    [rows, columns]: [&Range<usize>; 2],
    pieces: &mut Pieces,
) {
    with_tile_vectors!(S, columns.len(), VECTORS => multiplier.enter(
        #[inline(always)]
        || tiles::<S, M, W, ROWS, VECTORS>(multiplier, block, [rows, columns], pieces),
    ))
}

#[inline(always)]
fn tiles<S: Simd, M: Multiplier<S>, W: Words, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    block: &Block,
    [rows, columns]: [&Range<usize>; 2],
    pieces: &mut Pieces,
) {
    let Block { steps, a_row, b_steps, c_row, epilogue, .. } = *block;
    let simd = multiplier.simd();
    let width = VECTORS * S::LANES;
    let stored = steps + W::TRAILING;
    let is_narrow =
        c_row == block.columns && c_row < S::LANES && !block.accumulate && epilogue.residual.is_none();
    let count = columns.len().div_ceil(width);
    let mut a_rows = block.a.rows([(block.rows, a_row)], stored).walk([rows.start]);
    let b_tiles = block.b.skip(columns.start * b_steps + block.first_step * width);
    let b_tiles = b_tiles.rows([(count, b_steps * width)], stored * width);
    // Each tile fetches a share of the next band: a row or two, or more where they follow one another.
    let rows_each = ROWS.div_ceil(count).min(if a_row == stored { LINE_FLOATS / RUN } else { 2 });
    let second = if a_row == stored || rows_each == 1 { RUN * rows_each } else { a_row };
    let pace = if second == a_row { 2 * RUN } else { 2 * second };
    for first in rows.clone().step_by(ROWS) {
        let height = ROWS.min(a_rows.left());
        let own_rows = a_rows.take(height);
        let mut a = [block.a; ROWS];
        if height == ROWS {
            unrolled!(row in 0..ROWS, { a[row] = own_rows.at([row]) });
        } else {
            // Spare rows repeat the last.
            unrolled!(row in 0..ROWS, { a[row] = own_rows.at([row.min(height - 1)]) });
        }
        let next_band = if first + ROWS < block.rows { first + ROWS } else { 0 };
        for tile in 0..count {
            let column = columns.start + tile * width;
            let b = b_tiles.at([tile]);
            let corner = first * c_row + column;
            fetch_tile::<ROWS>(block.c.src(), corner + ROWS * c_row, c_row, width);
            if let Some(residual) = epilogue.residual {
                fetch_tile::<ROWS>(residual, corner + ROWS * c_row, c_row, width);
            }
            let next_rows = (next_band + (tile * rows_each).min(ROWS - 1)) * a_row;
            let fetches = Fetches {
                a: block.a,
                in_turn: [next_rows, next_rows + second],
                pace,
                upcoming: block.upcoming.data,
                piece: pieces.take(),
            };
            let mut sums = products::<S, M, W, ROWS, VECTORS>(multiplier, &a, b, steps, fetches);
            if const { W::TRAILING > 0 } {
                unrolled!(row in 0..ROWS, {
                    for vector in 0..VECTORS {
                        let after_b = b.skip(steps * width + vector * S::LANES);
                        sums[row][vector] = W::to_float(simd, sums[row][vector], a[row].skip(steps), after_b);
                    }
                });
            }
            if column + width <= block.columns && height == ROWS {
                store(simd, block, &mut sums, corner, column);
            } else if VECTORS == 1 && is_narrow && (first + ROWS - 1) * c_row + width <= block.rows * c_row {
                store_overlapping(simd, block, &sums, corner);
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
fn fetch_tile<const ROWS: usize>(matrix: Src, corner: usize, stride: usize, width: usize) {
    let mut matrix = matrix.hidden();
    for row in 0..ROWS {
        matrix = matrix.hidden();
        for line in 0..width.div_ceil(LINE_FLOATS) {
            matrix.prefetch(corner + row * stride + line * LINE_FLOATS);
        }
    }
}

#[inline(always)]
fn products<S: Simd, M: Multiplier<S>, W: Words, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    a: &[Src; ROWS],
    b: Src,
    steps: usize,
    mut fetches: Fetches,
) -> [[S::Vector; VECTORS]; ROWS] {
    let simd = multiplier.simd();
    let width = VECTORS * S::LANES;
    let turns = steps / RUN;
    let mut sums = [[simd.zero(); VECTORS]; ROWS];
    let mut a_runs = [a[0].rows([(turns, RUN)], RUN); ROWS];
    unrolled!(row in 0..ROWS, { a_runs[row] = a[row].rows([(turns, RUN)], RUN) });
    let b_runs = b.rows([(turns, RUN * width)], RUN * width);
    for turn in 0..turns {
        fetches.turn();
        let b = b_runs.at([turn]);
        if const { S::MULTIPLIES_BY_LANE && W::MAY_GO_BY_LANE } {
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
            unrolled!(row in 0..ROWS, { add_row::<S, M, W, VECTORS>(multiplier, a_runs[row].at([turn]).get(step), &b_row, &mut sums[row]) });
        });
    }
    for step in turns * RUN..steps {
        let b_row = b.load_vectors(simd, step * width);
        unrolled!(row in 0..ROWS, { add_row::<S, M, W, VECTORS>(multiplier, a[row].get(step), &b_row, &mut sums[row]) });
    }
    sums
}

#[inline(always)]
fn add_row<S: Simd, M: Multiplier<S>, W: Words, const VECTORS: usize>(
    multiplier: M,
    word: f32,
    b_row: &[S::Vector; VECTORS],
    sums: &mut [S::Vector; VECTORS],
) {
    let simd = multiplier.simd();
    let factor = W::factor(simd, word);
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
    let epilogue = &block.epilogue;
    let rows = [(ROWS, block.c_row)];
    let width = VECTORS * S::LANES;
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

/// As [`store`], for dense rows that are shorter than a vector. Each one's spare lanes fall on rows that are yet to come.
#[inline(always)]
fn store_overlapping<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    block: &Block,
    sums: &[[S::Vector; VECTORS]; ROWS],
    corner: usize,
) {
    let Epilogue { scale, bias, function, .. } = block.epilogue;
    let mut rows = each!(simd, row < ROWS => sums[row][0]);
    if let Some(scale) = scale {
        let scale = scale.load_or(simd, 0, simd.zero());
        rows = each!(simd, row < ROWS => simd.mul(rows[row], scale));
    }
    if let Some(bias) = bias {
        let bias = bias.load_or(simd, 0, simd.zero());
        rows = each!(simd, row < ROWS => simd.add(rows[row], bias));
    }
    function.apply_if_cheap(simd, &mut rows);
    let c = block.c.skip(corner).rows([(ROWS, block.c_row)], S::LANES);
    unrolled!(row in 0..ROWS, { c.at([row]).store(simd, 0, rows[row]) });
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
            let Epilogue { scale, bias, residual, function } = block.epilogue;
            let zero = simd.zero();
            // Spare rows repeat the last. All are read before any is written.
            let last = sums.len() - 1;
            let rows = [(sums.len(), block.c_row)];
            let c = block.c.skip(corner).rows(rows, columns.len());
            let residual = residual.map(|residual| residual.skip(corner).rows(rows, columns.len()));
            for at in (0..columns.len()).step_by(S::LANES) {
                let mut values =
                    each!(simd, row < TILE_ROWS => Src::new(&sums[row.min(last)]).load(simd, at));
                macro_rules! update {
                    ($operation:ident, |$row:ident| $operand:expr) => {
                        values = each!(simd, $row < TILE_ROWS => simd.$operation(values[$row], $operand))
                    };
                }
                if block.accumulate {
                    update!(add, |row| c.at([row.min(last)]).load_or(simd, at as isize, zero));
                }
                if let Some(scale) = scale {
                    let scale = scale.load_or(simd, (columns.start + at) as isize, zero);
                    update!(mul, |row| scale);
                }
                if let Some(bias) = bias {
                    let bias = bias.load_or(simd, (columns.start + at) as isize, zero);
                    update!(add, |row| bias);
                }
                if let Some(residual) = residual {
                    update!(add, |row| residual.at([row.min(last)]).load_or(simd, at as isize, zero));
                }
                function.apply_if_cheap(simd, &mut values);
                for row in 0..TILE_ROWS {
                    c.at([row.min(last)]).store_clipped(simd, at, values[row]);
                }
            }
        },
    );
}
