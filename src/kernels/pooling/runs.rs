//! Reduces runs of evenly spaced floats in a flat block, whatever its shape, in a few passes for any length.
//!
//! Each pass joins up to four runs of the pass before, so its runs are about four times as long.

use super::{Reduction, WindowAxis, combine};
use crate::simd::{Dst, Grid, Isa, PANEL, Simd, Src, dispatch};

const RADIX: usize = 4;
/// Vectors that go through a pass together.
const UNROLL: usize = 4;
/// The floats after its last that a block must have room for.
pub const SLACK: usize = UNROLL * PANEL;

/// Some floats, and for a maximum's gradient the number of the input that each came from.
#[derive(Clone, Copy)]
pub struct Numbered<Data> {
    pub values: Data,
    pub numbers: Option<Data>,
}

impl<'a> Numbered<Dst<'a>> {
    pub fn skip(self, floats: usize) -> Self {
        Self { values: self.values.skip(floats), numbers: self.numbers.map(|numbers| numbers.skip(floats)) }
    }
}

pub struct Runs<'a> {
    pub kind: Reduction,
    pub block: Numbered<Dst<'a>>,
    pub floats: usize,
    /// Between the floats of a run.
    pub step: usize,
    /// Receives each run where it starts.
    pub results: Numbered<Dst<'a>>,
}

pub fn reduce_runs(isa: Isa, runs: &Runs, len: usize) {
    let is_max = runs.kind == Reduction::Max;
    // A maximum may meet a float twice. A sum takes what is left over from the block itself.
    let part = if is_max { len.div_ceil(RADIX) } else { (len / RADIX).max(1) };
    let parts = if part > 1 { runs.results } else { runs.block };
    if part > 1 {
        reduce_runs(isa, runs, part);
    }
    let joined = if is_max { len.div_ceil(part) } else { len.min(RADIX) };
    let starts = (0..joined).map(|index| parts.skip((index * part).min(len - part) * runs.step));
    let rest = (joined * part..len).map(|index| runs.block.skip(index * runs.step));
    let mut list = [parts; 2 * RADIX];
    let count = list.iter_mut().zip(starts.chain(rest)).map(|(slot, term)| *slot = term).count();
    let terms = &list[..count];
    let floats = runs.floats - (len - 1) * runs.step;
    let results = runs.results;
    match (is_max, results.numbers) {
        (_, Some(numbers)) => {
            dispatch!(isa, simd => find_winners(simd, terms, floats, results.values, numbers))
        }
        (true, _) => dispatch!(isa, simd => join::<_, true>(simd, terms, floats, results.values)),
        (false, _) => dispatch!(isa, simd => join::<_, false>(simd, terms, floats, results.values)),
    }
}

#[inline(always)]
fn join<S: Simd, const MAX: bool>(simd: S, terms: &[Numbered<Dst>], floats: usize, results: Dst) {
    for start in (0..floats).step_by(UNROLL * S::LANES) {
        let mut totals = terms[0].values.load_vectors::<S, UNROLL>(simd, start);
        for term in &terms[1..] {
            let values = term.values.load_vectors::<S, UNROLL>(simd, start);
            for index in 0..UNROLL {
                totals[index] = combine::<S, MAX>(simd, totals[index], values[index]);
            }
        }
        results.store_vectors(simd, start, totals);
    }
}

/// The first of equals wins, or the first NaN.
#[inline(always)]
fn find_winners<S: Simd>(simd: S, terms: &[Numbered<Dst>], floats: usize, values: Dst, numbers: Dst) {
    for start in (0..floats).step_by(UNROLL * S::LANES) {
        let mut best = terms[0].values.load_vectors::<S, UNROLL>(simd, start);
        let mut winners = terms[0].numbers.unwrap_or(numbers).load_vectors::<S, UNROLL>(simd, start);
        for term in &terms[1..] {
            let rivals = term.values.load_vectors::<S, UNROLL>(simd, start);
            let their_numbers = term.numbers.unwrap_or(numbers).load_vectors::<S, UNROLL>(simd, start);
            for index in 0..UNROLL {
                let old = best[index];
                best[index] = simd.max_or_nan(old, rivals[index]);
                let winner = simd.select(simd.equal(best[index], old), winners[index], their_numbers[index]);
                winners[index] = simd.select(simd.equal(old, old), winner, winners[index]);
            }
        }
        values.store_vectors(simd, start, best);
        numbers.store_vectors(simd, start, winners);
    }
}

/// Divides each row of some planes by its windows' areas, given the `widths` of those. The rows are the outputs of
/// `vertical` from `first_row` on.
pub fn divide_by_areas(
    isa: Isa,
    (vertical, first_row): (&WindowAxis, usize),
    widths: Src,
    [planes, rows]: [(usize, usize); 2],
    data: Dst,
) {
    let lines = data.rows([planes, rows], widths.len());
    dispatch!(isa, simd => divide(simd, (vertical, first_row), widths, [planes.0, rows.0], &lines));
}

#[inline(always)]
fn divide<S: Simd>(
    simd: S,
    (vertical, first_row): (&WindowAxis, usize),
    widths: Src,
    [planes, rows]: [usize; 2],
    lines: &Grid<f32, true, 2>,
) {
    for row in 0..rows {
        let height = simd.splat(vertical.divisor(first_row + row));
        for plane in 0..planes {
            let line = lines.at([plane, row]);
            for x in (0..widths.len()).step_by(S::LANES) {
                let areas = simd.mul(widths.load_or(simd, x as isize, height), height);
                line.store_clipped(simd, x, simd.div(line.load_or(simd, x as isize, height), areas));
            }
        }
    }
}
