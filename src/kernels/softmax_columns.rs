//! Softmax down the columns of a matrix, with neighbouring columns in the lanes.

use super::exp::exp;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

/// The columns that are worked on together.
pub const MAX_WIDTH: usize = 16 * PANEL;

/// Rows that one running sum takes, which bounds its error.
const SUMMED_ROWS: usize = 64;

/// One value for each column.
type Line = [f32; MAX_WIDTH];

/// Some columns of a span that ends with their last element.
#[derive(Clone, Copy)]
pub struct Columns {
    width: usize,
    stride: usize,
    /// Columns this far apart belong to one softmax.
    period: usize,
}

impl Columns {
    /// `width` of the columns of a matrix with `rows` rows of `stride` floats.
    pub fn new(rows: usize, stride: usize, width: usize) -> Self {
        /// Fewer rows would not pay for merging the columns afterwards.
        const MIN_FOLDED_ROWS: usize = 8;
        // Narrow rows that follow one another are read several at a time, to fill the lanes.
        let is_narrow = width == stride && width < 2 * PANEL;
        let fold = if is_narrow { (4 * PANEL / width).min(rows / MIN_FOLDED_ROWS).max(1) } else { 1 };
        Self { width: fold * width, stride: fold * stride, period: width }
    }

    /// Calls `visit` with each vector's row, its place in the span, its column, and the floats left in its row.
    #[inline(always)]
    fn for_each<S: Simd>(&self, len: usize, mut visit: impl FnMut(usize, usize, usize, usize)) {
        for (row, start) in (0..len).step_by(self.stride).enumerate() {
            let width = self.width.min(len - start);
            let whole = width / S::LANES * S::LANES;
            for column in (0..whole).step_by(S::LANES) {
                visit(row, start + column, column, S::LANES);
            }
            if whole < width {
                visit(row, start + whole, whole, width - whole);
            }
        }
    }

    /// Gives each column the combination of all that belong to its softmax.
    #[inline(always)]
    fn merge(&self, line: &mut Line, combine: impl Fn(f32, f32) -> f32) {
        for column in (self.period..self.width).rev() {
            line[column - self.period] = combine(line[column - self.period], line[column]);
        }
        for column in self.period..self.width {
            line[column] = line[column - self.period];
        }
    }

    /// The sum of `term(place, column, count)` down each column.
    #[inline(always)]
    fn sum<S: Simd>(&self, simd: S, len: usize, term: impl Fn(usize, usize, usize) -> S::Vector) -> Line {
        let mut line = [0.0; MAX_WIDTH];
        // Each block's sum starts from what rounding dropped when the last was added.
        let mut block = [0.0; MAX_WIDTH];
        let totals = Dst::new(&mut line);
        let sums = Dst::new(&mut block);
        self.for_each::<S>(
            len,
            #[inline(always)]
            |row, place, column, count| {
                let mut sum = simd.add(sums.load(simd, column), term(place, column, count));
                if row % SUMMED_ROWS == SUMMED_ROWS - 1 {
                    let old = totals.load(simd, column);
                    let new = simd.add(old, sum);
                    totals.store(simd, column, new);
                    sum = simd.sub(sum, simd.sub(new, old));
                }
                sums.store(simd, column, sum);
            },
        );
        for column in (0..self.width).step_by(S::LANES) {
            totals.store(simd, column, simd.add(totals.load(simd, column), sums.load(simd, column)));
        }
        self.merge(&mut line, |a, b| a + b);
        line
    }
}

pub fn softmax_columns(isa: Isa, columns: &Columns, input: Src, output: Dst) {
    dispatch!(isa, simd => normalise(simd, columns, input, output));
}

#[inline(always)]
fn normalise<S: Simd>(simd: S, columns: &Columns, input: Src, output: Dst) {
    let nothing = simd.splat(f32::NEG_INFINITY);
    let mut largest = [f32::NEG_INFINITY; MAX_WIDTH];
    let line = Dst::new(&mut largest);
    columns.for_each::<S>(
        input.len(),
        #[inline(always)]
        |_, place, column, count| {
            let value = input.part(place, count).load_or(simd, 0, nothing);
            line.store(simd, column, simd.max(line.load(simd, column), value));
        },
    );
    columns.merge(&mut largest, f32::max);
    let largest = Src::new(&largest);
    let mut sums = columns.sum(
        simd,
        input.len(),
        #[inline(always)]
        |place, column, count| {
            input.prefetch(place + columns.width);
            output.prefetch(place + columns.width);
            let value = input.part(place, count).load_or(simd, 0, nothing);
            let power = exp(simd, simd.sub(value, largest.load(simd, column)));
            output.part(place, count).store_clipped(simd, 0, power);
            power
        },
    );
    let factors = Dst::new(&mut sums);
    for column in (0..columns.width).step_by(S::LANES) {
        factors.store(simd, column, simd.div(simd.splat(1.0), factors.load(simd, column)));
    }
    columns.for_each::<S>(
        input.len(),
        #[inline(always)]
        |_, place, column, count| {
            let powers = output.part(place, count);
            powers.store_clipped(
                simd,
                0,
                simd.mul(powers.load_or(simd, 0, nothing), factors.load(simd, column)),
            );
        },
    );
}

/// `result = output · (grad − Σ grad · output)` down each column.
pub fn softmax_gradient_columns(isa: Isa, columns: &Columns, grads: Src, outputs: Src, result: Dst) {
    dispatch!(isa, simd => differentiate(simd, columns, grads, outputs, result));
}

#[inline(always)]
fn differentiate<S: Simd>(simd: S, columns: &Columns, grads: Src, outputs: Src, result: Dst) {
    let zero = simd.zero();
    let means = columns.sum(
        simd,
        result.len(),
        #[inline(always)]
        |place, _, count| {
            let grad = grads.part(place, count).load_or(simd, 0, zero);
            simd.mul(grad, outputs.part(place, count).load_or(simd, 0, zero))
        },
    );
    columns.for_each::<S>(
        result.len(),
        #[inline(always)]
        |_, place, column, count| {
            let centred = simd
                .sub(grads.part(place, count).load_or(simd, 0, zero), Src::new(&means).load(simd, column));
            let output = outputs.part(place, count).load_or(simd, 0, zero);
            result.part(place, count).store_clipped(simd, 0, simd.mul(output, centred));
        },
    );
}
