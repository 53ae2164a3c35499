//! Rows of floats as pairs of 16-bit integers.
//!
//! Each row is scaled to a fixed Euclidean norm. By Cauchy and Schwarz no dot product of two then overflows 32 bits.

use super::Word;
use crate::kernels::reduce::largest_lane;
use crate::kernels::special::abs;
use crate::runtime::blocks::MAX_DEPTH;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

/// A row is padded with zeros to a multiple of at most this.
pub const PAIRED_FLOATS: usize = 2 * PANEL;

/// Rounding adds at most half the root of [`MAX_DEPTH`] to it.
const NORM: f32 = 32750.0;
/// In a sum of squares outside this range, some may have overflowed or been flushed.
const TRUSTED_SQUARES: [f32; 2] = [1e-24, 1e36];
/// A row whose sum is outside it is multiplied by this or by its reciprocal, which brings every float inside.
const RESCUE: f32 = (1u128 << 76) as f32;

/// Which operand of the product some rows belong to.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Inputs,
    /// A sum has room for twice [`NORM`] in one operand. Weights get that, because their errors repeat in every row.
    Weights,
}

/// A row, and the factor of each of its floats.
#[derive(Clone, Copy)]
struct Row<'a> {
    floats: Src<'a>,
    factors: Src<'a>,
}

/// Converts `rows` rows, each with a float for each of `channel_factors`. Each source and target comes with the stride
/// of its rows.
pub fn convert_to_pairs(
    isa: Isa,
    role: Role,
    rows: usize,
    channel_factors: Src,
    from: (Src, usize),
    to: (Dst, usize),
) {
    let depth = channel_factors.len();
    assert!(depth <= MAX_DEPTH);
    let steps = Word::Pair.steps(isa, depth);
    let (sources, targets) = (from.0.rows([(rows, from.1)], depth), to.0.rows([(rows, to.1)], steps + 1));
    dispatch!(isa, simd => for first in (0..rows).step_by(simd.lanes()) {
        // A row in each lane, so that they share the root and the divisions.
        let count = simd.lanes().min(rows - first);
        let mut partial = simd.square(simd.zero());
        for lane in 0..count {
            let row = sources.at([first + lane]);
            row.prefetch_lines(simd.lanes() * from.1, depth.div_ceil(PANEL));
            partial[lane] = squares(simd, Row { floats: row, factors: channel_factors }, None);
        }
        let partial = simd.transpose(partial);
        let mut totals = partial[0];
        for lane in 1..simd.lanes() {
            totals = simd.add(totals, partial[lane]);
        }
        let norms = simd.sqrt(totals);
        let factors = simd.to_array(simd.div(simd.splat(NORM), norms));
        let (scales, totals) = (simd.to_array(simd.mul(norms, simd.splat(1.0 / NORM))), simd.to_array(totals));
        for lane in 0..count {
            let row = Row { floats: sources.at([first + lane]), factors: channel_factors };
            let words = targets.at([first + lane]);
            if (TRUSTED_SQUARES[0]..TRUSTED_SQUARES[1]).contains(&totals[lane]) {
                let gain = role.gain(simd, row, None, factors[lane]);
                round(simd, row, None, factors[lane] * gain, words);
                words.set(steps, if role == Role::Inputs { scales[lane] } else { scales[lane] / gain });
            } else {
                let rescue = if totals[lane] < 1.0 { RESCUE } else { 1.0 / RESCUE };
                let norm = simd.sum(squares(simd, row, Some(rescue))).sqrt();
                let factor = if norm > 0.0 { NORM / norm } else { 0.0 };
                let gain = role.gain(simd, row, Some(rescue), factor);
                round(simd, row, Some(rescue), factor * gain, words);
                words.set(steps, if norm.is_finite() { norm / NORM / gain / rescue } else { f32::NAN });
            }
        }
    });
}

impl Role {
    /// How much more than `factor` the row may be multiplied by, with each float still fitting 16 bits.
    #[inline(always)]
    fn gain<S: Simd>(self, simd: S, row: Row, rescue: Option<f32>, factor: f32) -> f32 {
        if self == Self::Inputs {
            return 1.0;
        }
        let mut peaks = simd.zero();
        for_each_pair(
            simd,
            row,
            rescue,
            #[inline(always)]
            |_, [low, high]| {
                peaks = simd.max(peaks, simd.max(abs(simd, low), abs(simd, high)));
            },
        );
        (NORM / (factor * largest_lane(simd, peaks))).min(2.0)
    }
}

/// Calls `visit` with the number and the two vectors of each step through `row`.
#[inline(always)]
fn for_each_pair<S: Simd>(
    simd: S,
    row: Row,
    rescue: Option<f32>,
    mut visit: impl FnMut(usize, [S::Vector; 2]),
) {
    let whole = row.floats.len() / (2 * S::LANES);
    let pairs = row.floats.rows([(whole, 2 * S::LANES)], 2 * S::LANES);
    let factors = row.factors.rows([(whole, 2 * S::LANES)], 2 * S::LANES);
    for index in 0..whole {
        let pair = pairs.at([index]).load_vectors(simd, 0);
        visit(index, scaled(simd, pair, factors.at([index]).load_vectors(simd, 0), rescue));
    }
    let done = whole * 2 * S::LANES;
    if done < row.floats.len() {
        let pair = last_pair(simd, row.floats.skip(done));
        visit(whole, scaled(simd, pair, last_pair(simd, row.factors.skip(done)), rescue));
    }
}

#[inline(always)]
fn last_pair<S: Simd>(simd: S, rest: Src) -> [S::Vector; 2] {
    [rest.load_clipped(simd, 0, simd.zero()), rest.load_clipped(simd, S::LANES as isize, simd.zero())]
}

#[inline(always)]
fn scaled<S: Simd>(
    simd: S,
    pair: [S::Vector; 2],
    factors: [S::Vector; 2],
    rescue: Option<f32>,
) -> [S::Vector; 2] {
    let pair = [simd.mul(pair[0], factors[0]), simd.mul(pair[1], factors[1])];
    let Some(factor) = rescue else { return pair };
    [simd.mul(pair[0], simd.splat(factor)), simd.mul(pair[1], simd.splat(factor))]
}

#[inline(always)]
fn squares<S: Simd>(simd: S, row: Row, rescue: Option<f32>) -> S::Vector {
    let mut sums = [simd.zero(); 2];
    for_each_pair(
        simd,
        row,
        rescue,
        #[inline(always)]
        |_, [low, high]| {
            sums = [sums[1], simd.add(sums[0], simd.mul_add(low, low, simd.mul(high, high)))];
        },
    );
    simd.add(sums[0], sums[1])
}

#[inline(always)]
fn round<S: Simd>(simd: S, row: Row, rescue: Option<f32>, factor: f32, words: Dst) {
    let factor = simd.splat(factor);
    for_each_pair(
        simd,
        row,
        rescue,
        #[inline(always)]
        |index, [low, high]| {
            words.store(
                simd,
                index * S::LANES,
                simd.round_to_pairs(simd.mul(low, factor), simd.mul(high, factor)),
            );
        },
    );
}
