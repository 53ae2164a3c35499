//! Softmax over rows of any length.

use super::elementwise::zip_lines;
use super::exp::{exp, exp_of_several};
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// What the first pass over part of a row found.
#[derive(Clone, Copy, Default)]
pub struct Part {
    /// Finite unless the part holds +∞.
    pub largest: f32,
    /// The sum of `exp(x − largest)`.
    pub sum: f32,
}

/// Stores `exp(x − largest)`, and fetches the memory after both spans meanwhile.
pub fn exponentiate(isa: Isa, input: Src, output: Dst) -> Part {
    dispatch!(isa, simd => exponentiate_part(simd, input, output, f32::MIN, 1.0))
}

pub fn scale(isa: Isa, values: Dst, factor: f32) {
    dispatch!(isa, simd => scale_part(simd, values, factor));
}

/// Whole rows that each fit the level-1 cache.
pub fn softmax_rows(isa: Isa, input: Src, output: Dst, len: usize) {
    dispatch!(isa, simd => if len <= MAX_SHORT_ROW {
        short_rows(simd, input, output, len);
    } else {
        for start in (0..input.len()).step_by(len) {
            let part = exponentiate_part(simd, input.part(start, len), output.part(start, len), f32::MIN, 1.0);
            scale_part(simd, output.part(start, len), 1.0 / part.sum);
        }
    });
}

/// `scores = scale · scores + mask`.
pub fn add_mask(isa: Isa, scale: f32, mask: Src, scores: Dst) {
    dispatch!(isa, simd => zip_lines(simd, [scores.src(), mask], scores, #[inline(always)] |[x, mask]| simd.scale_add(x, scale, mask)));
}

/// One block of attention's scores, whose rows are parts of longer ones.
pub struct Scores<'a> {
    pub values: Dst<'a>,
    pub len: usize,
    pub pitch: usize,
    /// It is positive, and multiplies the scores.
    pub factor: f32,
    /// What each row's earlier parts have given, with its stride and its length.
    pub outputs: (Dst<'a>, usize, usize),
}

/// Exponentiates each row against its largest score so far, and brings what it has summed to the same scale.
pub fn continue_rows(isa: Isa, scores: &Scores, so_far: &mut [Part]) {
    let (outputs, stride, width) = scores.outputs;
    dispatch!(isa, simd => for (row, old) in so_far.iter_mut().enumerate() {
        let line = scores.values.part(row * scores.pitch, scores.len);
        let mut new = exponentiate_part(simd, line.src(), line, old.largest, scores.factor);
        if new.largest > old.largest && old.sum != 0.0 {
            let weight = simd.to_array(exp(simd, simd.splat((old.largest - new.largest) * scores.factor)))[0];
            scale_part(simd, outputs.part(row * stride, width), weight);
            old.sum *= weight;
        }
        new.sum += old.sum;
        *old = new;
    });
}

const UNROLL: usize = 4;

/// As [`exponentiate`] for the input times a positive `factor`. The largest value is at least `floor`.
#[inline(always)]
fn exponentiate_part<S: Simd>(simd: S, input: Src, output: Dst, floor: f32, factor: f32) -> Part {
    let len = input.len();
    let step = UNROLL * S::LANES;
    let nothing = simd.splat(f32::NEG_INFINITY);
    let steps = [(len / step, step)];
    let inputs = input.rows(steps, step);
    let outputs = output.rows(steps, step);
    let mut largest = [nothing; UNROLL];
    for index in 0..len / step {
        for vector in 0..UNROLL {
            largest[vector] = simd.max(largest[vector], inputs.at([index]).load(simd, vector * S::LANES));
        }
    }
    let mut lanes = simd.max(simd.max(largest[0], largest[1]), simd.max(largest[2], largest[3]));
    for at in (len / step * step..len).step_by(S::LANES) {
        lanes = simd.max(lanes, input.load_or(simd, at as isize, nothing));
    }
    for _ in 0..S::LANES.ilog2() {
        lanes = simd.max(simd.evens(lanes, lanes), simd.odds(lanes, lanes));
    }
    // A finite stand-in, so that a part with only −∞ adds nothing to its row instead of NaN.
    let largest = simd.to_array(lanes)[0].max(floor);
    let shift = simd.splat(largest);
    let factor = simd.splat(factor);
    let mut total = simd.zero();
    for index in 0..len / step {
        for line in (0..step).step_by(crate::simd::LINE_FLOATS) {
            input.prefetch(len + index * step + line);
            output.prefetch(len + index * step + line);
        }
        let x = inputs.at([index]).load_vectors::<S, UNROLL>(simd, 0);
        let values = exp_of_several(simd, each!(simd, i < UNROLL => simd.mul(simd.sub(x[i], shift), factor)));
        outputs.at([index]).store_vectors(simd, 0, values);
        let [a, b, c, d] = values;
        total = simd.add(total, simd.add(simd.add(a, b), simd.add(c, d)));
    }
    for at in (len / step * step..len).step_by(S::LANES) {
        let value = exp(simd, simd.mul(simd.sub(input.load_or(simd, at as isize, nothing), shift), factor));
        output.store_clipped(simd, at, value);
        total = simd.add(total, value);
    }
    Part { largest, sum: simd.sum(total) }
}

#[inline(always)]
fn scale_part<S: Simd>(simd: S, values: Dst, factor: f32) {
    let factor = simd.splat(factor);
    let whole = values.len() / S::LANES;
    let vectors = values.rows([(whole, S::LANES)], S::LANES);
    for index in 0..whole {
        vectors.at([index]).store(simd, 0, simd.mul(vectors.at([index]).load(simd, 0), factor));
    }
    let rest = values.skip(whole * S::LANES);
    rest.store_clipped(simd, 0, simd.mul(rest.load_clipped(simd, 0, simd.zero()), factor));
}

const MAX_SHORT_ROW: usize = 48;

/// One row in each lane, so that no sum or maximum crosses lanes.
#[inline(always)]
fn short_rows<S: Simd>(simd: S, input: Src, output: Dst, len: usize) {
    let mut columns = [simd.zero(); MAX_SHORT_ROW];
    for start in (0..input.len()).step_by(len * S::LANES) {
        let size = (len * S::LANES).min(input.len() - start);
        let input = input.skip(start);
        let output = output.part(start, size);
        for first in (0..len).step_by(S::LANES) {
            let mut square = simd.square(simd.zero());
            for row in 0..S::LANES {
                square[row] = input.part(0, size).load_or(simd, (row * len + first) as isize, simd.zero());
            }
            let square = simd.transpose(square);
            for column in 0..S::LANES {
                columns[first + column] = square[column];
            }
        }
        let mut largest = columns[0];
        let mut sum = simd.zero();
        for column in &columns[1..len] {
            largest = simd.max(largest, *column);
        }
        for column in &mut columns[..len] {
            *column = exp(simd, simd.sub(*column, largest));
            sum = simd.add(sum, *column);
        }
        let factor = simd.div(simd.splat(1.0), sum);
        // Last columns first: what spills past the end of a row is overwritten afterwards.
        for first in (0..len.div_ceil(S::LANES)).rev().map(|square| square * S::LANES) {
            let mut square = simd.square(simd.zero());
            for column in 0..S::LANES {
                square[column] = simd.mul(columns[first + column], factor);
            }
            let square = simd.transpose(square);
            for row in 0..S::LANES {
                output.store_clipped(simd, size.min(row * len + first), square[row]);
            }
        }
    }
}

/// `result = output · (grad − Σ grad · output)` for each row of `len`.
pub fn softmax_gradient_rows(isa: Isa, grads: Src, outputs: Src, result: Dst, len: usize) {
    dispatch!(isa, simd => for start in (0..result.len()).step_by(len) {
        gradient_row(simd, grads.part(start, len), outputs.part(start, len), result.part(start, len));
    });
}

#[inline(always)]
fn gradient_row<S: Simd>(simd: S, grads: Src, outputs: Src, result: Dst) {
    let len = result.len() as isize;
    let block = 32 * S::LANES;
    let zero = simd.zero();
    let mut total = 0.0;
    for start in (0..len).step_by(block) {
        let mut sums = [zero; 2];
        for at in (start..len.min(start + block as isize)).step_by(S::LANES) {
            sums = [
                sums[1],
                simd.mul_add(grads.load_or(simd, at, zero), outputs.load_or(simd, at, zero), sums[0]),
            ];
        }
        total += f64::from(simd.sum(simd.add(sums[0], sums[1])));
    }
    for at in (0..len).step_by(S::LANES) {
        let centred = simd.sub(grads.load_or(simd, at, zero), simd.splat(total as f32));
        result.store_clipped(simd, at as usize, simd.mul(outputs.load_or(simd, at, zero), centred));
    }
}
