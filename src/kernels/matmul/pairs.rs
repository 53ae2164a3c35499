//! Rows of floats as pairs of 16-bit integers.
//!
//! Each row is scaled to the same Euclidean norm. By Cauchy and Schwarz no dot product of two then overflows 32 bits.

use super::Word;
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

/// Converts `rows` rows of `depth` floats. Each source and target comes with the stride of its rows.
pub fn convert_to_pairs(isa: Isa, [rows, depth]: [usize; 2], from: (Src, usize), to: (Dst, usize)) {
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
            partial[lane] = squares(simd, row, None);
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
            let (row, words) = (sources.at([first + lane]), targets.at([first + lane]));
            if (TRUSTED_SQUARES[0]..TRUSTED_SQUARES[1]).contains(&totals[lane]) {
                round(simd, row, None, factors[lane], words);
                words.set(steps, scales[lane]);
            } else {
                let rescue = if totals[lane] < 1.0 { RESCUE } else { 1.0 / RESCUE };
                let norm = simd.sum(squares(simd, row, Some(rescue))).sqrt();
                round(simd, row, Some(rescue), if norm > 0.0 { NORM / norm } else { 0.0 }, words);
                words.set(steps, if norm.is_finite() { norm / NORM / rescue } else { f32::NAN });
            }
        }
    });
}

/// Calls `visit` with the number and the two vectors of each step through `row`.
#[inline(always)]
fn for_each_pair<S: Simd>(
    simd: S,
    row: Src,
    rescue: Option<f32>,
    mut visit: impl FnMut(usize, [S::Vector; 2]),
) {
    let whole = row.len() / (2 * S::LANES);
    let pairs = row.rows([(whole, 2 * S::LANES)], 2 * S::LANES);
    for index in 0..whole {
        visit(index, rescued(simd, pairs.at([index]).load_vectors(simd, 0), rescue));
    }
    let rest = row.skip(whole * 2 * S::LANES);
    if rest.len() > 0 {
        let pair = [
            rest.load_clipped(simd, 0, simd.zero()),
            rest.load_clipped(simd, S::LANES as isize, simd.zero()),
        ];
        visit(whole, rescued(simd, pair, rescue));
    }
}

#[inline(always)]
fn rescued<S: Simd>(simd: S, pair: [S::Vector; 2], rescue: Option<f32>) -> [S::Vector; 2] {
    let Some(factor) = rescue else { return pair };
    [simd.mul(pair[0], simd.splat(factor)), simd.mul(pair[1], simd.splat(factor))]
}

#[inline(always)]
fn squares<S: Simd>(simd: S, row: Src, rescue: Option<f32>) -> S::Vector {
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
fn round<S: Simd>(simd: S, row: Src, rescue: Option<f32>, factor: f32, words: Dst) {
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
