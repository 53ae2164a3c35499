//! Sums and maxima of floats, along rows and down columns. The error of a sum barely grows with its length.

use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// The most lines that lie side by side in one call.
pub const MAX_COLUMNS: usize = 256;
/// Independent running sums.
const VECTORS: usize = 4;
/// The terms that each takes before it joins the total.
const RUN: usize = 32;

/// What the elements along some axes become.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Reduction {
    /// Integers wrap.
    Sum,
    /// Of floats.
    Mean,
    /// The mean of the squared distances from a centre.
    Variance,
    /// NaN wins.
    Max,
    /// The same.
    Min,
    /// Integers wrap.
    Product,
}

/// What a float adds to its line's sum.
#[derive(Clone, Copy)]
pub enum Term<'a> {
    Value,
    /// Its squared distance from this.
    Deviation(f32),
    /// Its product with the distance of its partner in that line from this.
    Product(Src<'a>, f32),
}

/// For a term whose kind the compiler knows.
#[inline(always)]
pub fn reduce_line<S: Simd>(simd: S, line: Src, term: Term) -> f64 {
    let (partners, centre, nothing) = match term {
        Term::Value => (line, 0.0, 0.0),
        Term::Deviation(centre) => (line, centre, centre),
        Term::Product(partners, centre) => (partners.part(0, line.len()), centre, 0.0),
    };
    let centre = simd.splat(centre);
    let nothing = simd.splat(nothing);
    let step = VECTORS * S::LANES;
    let mut total = 0.0;
    for start in (0..line.len()).step_by(RUN * step) {
        let len = (RUN * step).min(line.len() - start);
        let line = line.part(start, len);
        let partners = partners.part(start, len);
        let steps = [(len / step, step)];
        let values = line.rows(steps, step);
        let others = partners.rows(steps, step);
        let mut sums = [simd.zero(); VECTORS];
        for index in 0..len / step {
            for vector in 0..VECTORS {
                let pair = [
                    values.at([index]).load(simd, vector * S::LANES),
                    others.at([index]).load(simd, vector * S::LANES),
                ];
                sums[vector] = add_term(simd, term, pair, centre, sums[vector]);
            }
        }
        for at in (len - len % step..len).step_by(S::LANES) {
            let pair =
                [line.load_or(simd, at as isize, nothing), partners.load_or(simd, at as isize, centre)];
            sums[0] = add_term(simd, term, pair, centre, sums[0]);
        }
        total += f64::from(simd.sum(simd.add(simd.add(sums[0], sums[1]), simd.add(sums[2], sums[3]))));
    }
    total
}

#[inline(always)]
fn add_term<S: Simd>(
    simd: S,
    term: Term,
    [value, partner]: [S::Vector; 2],
    centre: S::Vector,
    sum: S::Vector,
) -> S::Vector {
    match term {
        Term::Value => simd.add(sum, value),
        Term::Deviation(_) => simd.mul_add(simd.sub(value, centre), simd.sub(value, centre), sum),
        Term::Product(..) => simd.mul_add(value, simd.sub(partner, centre), sum),
    }
}

#[inline(always)]
pub fn largest<S: Simd>(simd: S, line: Src) -> f32 {
    let nothing = simd.splat(f32::NEG_INFINITY);
    let mut lanes = [nothing; 2];
    for at in (0..line.len()).step_by(S::LANES) {
        lanes = [lanes[1], simd.max_or_nan(lanes[0], line.load_or(simd, at as isize, nothing))];
    }
    largest_lane(simd, simd.max_or_nan(lanes[0], lanes[1]))
}

#[inline(always)]
pub fn largest_lane<S: Simd>(simd: S, mut lanes: S::Vector) -> f32 {
    for _ in 0..S::LANES.ilog2() {
        lanes = simd.max_or_nan(simd.evens(lanes, lanes), simd.odds(lanes, lanes));
    }
    simd.to_array(lanes)[0]
}

/// Some results, each of `len` floats. Only a variance has centres, one for each result.
#[derive(Clone, Copy)]
pub struct Sums<'a> {
    pub reduction: Reduction,
    pub len: usize,
    pub data: Src<'a>,
    pub centres: Src<'a>,
    pub results: Dst<'a>,
}

impl Sums<'_> {
    /// One result, from the sum of its terms in floats. Its line starts at `start`, with floats `stride` apart.
    ///
    /// It is summed again in f64 where floats may have overflowed, and where a mean may be that of equal terms: a norm
    /// would magnify the least error in that.
    #[inline(always)]
    fn finish(&self, sum: f64, result: usize, start: usize, stride: usize) -> f32 {
        const ROUNDING: f32 = 1e-5;
        let estimate = self.result_of(sum);
        let first = self.data.get(start);
        let is_mean = self.reduction == Reduction::Mean;
        let may_be_equal = is_mean && estimate != first && (estimate - first).abs() <= ROUNDING * first.abs();
        if sum.is_finite() && !may_be_equal { estimate } else { self.in_doubles(result, start, stride) }
    }

    #[inline(always)]
    fn result_of(&self, sum: f64) -> f32 {
        (if self.reduction == Reduction::Sum { sum } else { sum / self.len as f64 }) as f32
    }

    fn in_doubles(&self, result: usize, start: usize, stride: usize) -> f32 {
        let term = |index: usize| {
            let value = f64::from(self.data.get(start + index * stride));
            match self.reduction {
                Reduction::Variance => (value - f64::from(self.centres.get(result))).powi(2),
                _ => value,
            }
        };
        self.result_of((0..self.len).map(term).sum())
    }

    /// The result of a line whose floats lie side by side.
    #[inline(always)]
    pub fn of_row<S: Simd>(&self, simd: S, row: usize) -> f32 {
        let line = self.data.part(row * self.len, self.len);
        let sum = match self.reduction {
            Reduction::Variance => reduce_line(simd, line, Term::Deviation(self.centres.get(row))),
            Reduction::Max => return largest(simd, line),
            _ => reduce_line(simd, line, Term::Value),
        };
        self.finish(sum, row, row * self.len, 1)
    }
}

/// The lines follow one another.
pub fn reduce_rows(isa: Isa, lines: &Sums) {
    const MIN_VECTORISED_LEN: usize = 8;
    if lines.len < MIN_VECTORISED_LEN && lines.reduction != Reduction::Max {
        return (0..lines.results.len())
            .for_each(|row| lines.results.set(row, lines.in_doubles(row, row * lines.len, 1)));
    }
    dispatch!(isa, simd => for row in 0..lines.results.len() {
        lines.results.set(row, lines.of_row(simd, row));
    });
}

/// The lines lie side by side, and their floats `stride` apart.
pub fn reduce_columns(isa: Isa, lines: &Sums, stride: usize) {
    let width = lines.results.len();
    let is_max = lines.reduction == Reduction::Max;
    let mut totals = [0.0; MAX_COLUMNS];
    let mut partial = [if is_max { f32::NEG_INFINITY } else { 0.0 }; MAX_COLUMNS];
    let totals = &mut totals[..width];
    let partial = Dst::new(&mut partial);
    dispatch!(isa, simd => {
        for first in (0..lines.len).step_by(RUN) {
            let count = RUN.min(lines.len - first);
            let rows = lines.data.skip(first * stride).rows([(count, stride)], width);
            for column in (0..width).step_by(simd.lanes()) {
                let zero = simd.zero();
                let at = column as isize;
                let centre = lines.centres.load_or(simd, at, zero);
                let mut sums = [if is_max { partial.load(simd, column) } else { zero }; 2];
                for row in 0..count {
                    rows.at([row]).prefetch(column + RUN * stride);
                    let value = rows.at([row]).load_or(simd, at, zero);
                    sums = [sums[1], match lines.reduction {
                        Reduction::Max => simd.max_or_nan(sums[0], value),
                        Reduction::Variance => simd.mul_add(simd.sub(value, centre), simd.sub(value, centre), sums[0]),
                        _ => simd.add(sums[0], value),
                    }];
                }
                partial.store(simd, column, if is_max { simd.max_or_nan(sums[0], sums[1]) } else { simd.add(sums[0], sums[1]) });
            }
            let partial = partial.part(0, totals.len());
            for column in 0..totals.len() {
                totals[column] += f64::from(partial.get(column));
            }
        }
        for column in 0..width {
            lines.results.set(column, if is_max { partial.get(column) } else { lines.finish(totals[column], column, column, stride) });
        }
    });
}

/// The sum of `rows` runs of `len` floats, `stride` apart.
pub fn sum_runs(isa: Isa, data: Src, rows: usize, stride: usize, len: usize) -> f64 {
    dispatch!(isa, simd => {
        let mut total = 0.0;
        for row in 0..rows {
            total += sum(simd, data.part(row * stride, len));
        }
        total
    })
}

#[inline(always)]
pub fn sum<S: Simd>(simd: S, line: Src) -> f64 {
    reduce_line(simd, line, Term::Value)
}

/// `output[i] = Σ data[row · stride + i]`, added in f64 and in the order of the rows.
pub fn sum_rows(isa: Isa, data: Src, rows: usize, stride: usize, output: Dst) {
    const BLOCK: usize = 256;
    dispatch!(isa, _simd => for start in (0..output.len()).step_by(BLOCK) {
        let len = BLOCK.min(output.len() - start);
        let mut totals = [0.0; BLOCK];
        for row in 0..rows {
            let row = data.part(row * stride + start, len);
            for index in 0..len {
                totals[index] += f64::from(row.get(index));
            }
        }
        let output = output.part(start, len);
        for index in 0..len {
            output.set(index, totals[index] as f32);
        }
    });
}
