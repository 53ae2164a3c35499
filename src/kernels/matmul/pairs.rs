//! Products whose words are pairs of 16-bit integers. One more word follows each row of a block, and scales it.
//!
//! Each row is scaled to a fixed Euclidean norm. By Cauchy and Schwarz no dot product of two then overflows 32 bits.

use super::Block;
use super::tile::{Words, all_bands};
use crate::kernels::reduce::largest_lane;
use crate::kernels::special::abs;
use crate::runtime::blocks::MAX_DEPTH;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx512Vnni, AvxVnni};
use crate::simd::{Dst, Isa, PANEL, Plain, Simd, Src, dispatch};

/// A row is padded with zeros to a multiple of at most this.
pub const PAIRED_FLOATS: usize = 2 * PANEL;

/// Rounding adds at most half the root of [`MAX_DEPTH`] to it.
const NORM: f32 = 32750.0;
/// In a sum of squares outside this range, some may have overflowed or been flushed.
const TRUSTED_SQUARES: [f32; 2] = [1e-24, 1e36];
/// A row whose sum is outside it is multiplied by this or by its reciprocal, which brings every float inside.
const RESCUE: f32 = (1u128 << 76) as f32;

struct Pairs;

impl Words for Pairs {
    const TRAILING: usize = 1;
    const MAY_GO_BY_LANE: bool = false;

    /// With 16 registers the sums spill unless it is pinned.
    #[inline(always)]
    fn factor<S: Simd>(simd: S, word: f32) -> S::Vector {
        simd.pin(simd.splat(word))
    }

    #[inline(always)]
    fn to_float<S: Simd>(simd: S, sum: S::Vector, after_a: Src, after_b: Src) -> S::Vector {
        let scaled = simd.mul(simd.integers_to_floats(sum), after_b.load(simd, 0));
        simd.mul(scaled, simd.splat(after_a.get(0)))
    }
}

/// The words that hold this many terms, without the scale.
pub fn steps(isa: Isa, depth: usize) -> usize {
    depth.next_multiple_of(2 * isa.lanes()) / 2
}

/// The same, with the scale.
pub fn stored_steps(isa: Isa, depth: usize) -> usize {
    steps(isa, depth) + Pairs::TRAILING
}

/// How many times as fast as floats they are multiplied.
pub fn gain(isa: Isa) -> f64 {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512(simd) => Avx512Vnni::detect(simd).map_or(1.0, |_| 2.0),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(simd) if simd.has_one_integer_multiplier() => 1.0,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(simd) => AvxVnni::detect(simd).map_or(1.6, |_| 2.0),
        // Without a fused multiply-add, floats take two instructions too.
        #[cfg(target_arch = "x86_64")]
        Isa::Sse2(_) => 2.0,
        #[cfg(target_feature = "simd128")]
        Isa::Simd128(_) => 2.0,
        #[cfg(any(test, not(target_arch = "x86_64")))]
        _ => 1.0,
    }
}

pub fn multiply(isa: Isa, block: &Block) {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512(simd) => {
            if let Some(fused) = Avx512Vnni::detect(simd) {
                return all_bands::<_, _, Pairs>(fused, isa, block);
            }
        }
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(simd) => {
            if let Some(fused) = AvxVnni::detect(simd) {
                return all_bands::<_, _, Pairs>(fused, isa, block);
            }
        }
        _ => {}
    }
    dispatch!(isa, simd => all_bands::<_, _, Pairs>(Plain::<_, true>(simd), isa, block));
}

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
    let steps = steps(isa, depth);
    let sources = from.0.rows([(rows, from.1)], depth);
    let targets = to.0.rows([(rows, to.1)], steps + 1);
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
        let scales = simd.to_array(simd.mul(norms, simd.splat(1.0 / NORM)));
        let totals = simd.to_array(totals);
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
