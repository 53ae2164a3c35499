//! Exact products of unsigned bytes with signed ones, as sums of 32 bits that wrap.
//!
//! A *quad* is four bytes that follow one another in depth, and an *octet* is two quads. B is `[panel][quad][column]` on
//! every CPU. `quads.rs` multiplies where the CPU has an instruction for that, and `pairs.rs` elsewhere.

pub mod depthwise;
mod pairs;
pub mod quads;
pub mod target;
pub mod winograd;

use super::typed::{LONG_GROUP, map, zip};
use crate::simd::{Dst, Isa, PANEL, Src, dispatch, return_with_fused_quads};
use bytemuck::Pod;

pub const QUAD: usize = 4;
pub const OCTET: usize = 2 * QUAD;
/// The bytes of one quad of a panel.
const PANEL_QUAD: usize = PANEL * QUAD;
/// It is a multiple of the height of each kernel's tile.
pub const ROW_UNIT: usize = 12;
pub const MAX_BAND_ROWS: usize = 8 * ROW_UNIT;

/// What a kernel must know of each column of B, beside its bytes.
#[derive(Clone, Copy)]
pub struct ColumnTerms<Data> {
    pub sums: Data,
    /// The sum of the products of each octet's first quad with its second.
    pub crossed: Data,
}

/// `sums = (a − zero) · b`, for at most [`MAX_BAND_ROWS`] rows.
#[derive(Clone, Copy)]
pub struct Band<'a> {
    pub rows: usize,
    /// Whole vectors.
    pub columns: usize,
    pub octets: usize,
    pub a: Src<'a, u8>,
    pub a_row: usize,
    pub zero: u8,
    pub b: Src<'a, i8>,
    pub terms: ColumnTerms<Src<'a, i32>>,
    /// Dense.
    pub sums: Dst<'a>,
    /// Of [`staged_bytes`].
    pub staged: Dst<'a, u8>,
    /// What to bring into cache meanwhile.
    pub upcoming: Src<'a, i8>,
}

/// Room for a band in 16 bits, and for the vectors that reach past it.
pub fn staged_bytes(rows: usize, octets: usize) -> usize {
    rows * octets * OCTET * size_of::<i16>() + 2 * PANEL_QUAD
}

/// Whether the CPU multiplies quads in one instruction.
pub fn has_fused_quads(isa: Isa) -> bool {
    return_with_fused_quads!(isa, _multiplier => true);
    let _ = isa;
    false
}

pub fn multiply_bytes(isa: Isa, band: &Band) {
    return_with_fused_quads!(isa, multiplier => quads::multiply(multiplier, band));
    dispatch!(isa, simd => pairs::multiply(simd, band));
}

/// Of one panel.
pub fn find_column_terms(isa: Isa, panel: Src<i8>, terms: ColumnTerms<Dst<i32>>) {
    dispatch!(isa, simd => {
        let mut sums = [0i32; PANEL_QUAD];
        let mut crossed = [0i32; PANEL_QUAD];
        for start in (0..panel.len()).step_by(2 * PANEL_QUAD) {
            let first = panel.array::<PANEL_QUAD>(start);
            let second = panel.array::<PANEL_QUAD>(start + PANEL_QUAD);
            for at in 0..PANEL_QUAD {
                sums[at] = sums[at].wrapping_add(i32::from(first[at]) + i32::from(second[at]));
                crossed[at] = crossed[at].wrapping_add(i32::from(first[at]) * i32::from(second[at]));
            }
        }
        for (parts, totals) in [(sums, terms.sums), (crossed, terms.crossed)] {
            for (column, quad) in parts.chunks(QUAD).enumerate() {
                totals.set(column, quad.iter().copied().fold(0, i32::wrapping_add));
            }
        }
    });
}

/// Takes from one row's sums the share of B's zero points. `row` has just the true depth.
pub fn subtract_weight_zeros(isa: Isa, row: Src<u8>, zero: u8, weight_zeros: Src<i32>, sums: Dst<i32>) {
    dispatch!(isa, simd => {
        let all = (0..row.len()).fold(0i32, |sum, at| sum.wrapping_add(row.get(at).into()));
        let centred = all.wrapping_sub((row.len() as i32).wrapping_mul(zero.into()));
        zip(sums.src(), weight_zeros, sums, #[inline(always)] |sum, own| sum.wrapping_sub(own.wrapping_mul(centred)));
    });
}

/// Writes `value` of each byte of a band's rows, densely.
#[inline(always)]
fn stage_rows<T: Pod>(band: &Band, staged: Dst<T>, value: impl Fn(u8) -> T + Copy) {
    let depth = band.octets * OCTET;
    let joined = if band.a_row == depth { band.rows } else { 1 };
    for row in (0..band.rows).step_by(joined) {
        let bytes = band.a.part(row * band.a_row, joined * depth);
        let to = staged.part(row * depth, joined * depth);
        let long = to.len() - to.len() % LONG_GROUP;
        map(bytes, to.part(0, long), value);
        for first in (long..to.len()).step_by(OCTET) {
            to.set_array(first, bytes.array::<OCTET>(first).map(value));
        }
    }
}

/// A band's progress through what it fetches, a little in each turn of its loops.
struct Fetching<'a> {
    data: Src<'a, i8>,
    position: usize,
    pace: usize,
}

impl<'a> Fetching<'a> {
    /// For tiles of this many rows and columns.
    #[inline(always)]
    fn new(band: &Band<'a>, rows: usize, columns: usize) -> Self {
        let turns = band.rows.div_ceil(rows) * band.columns.div_ceil(columns) * band.octets;
        Self { data: band.upcoming, position: 0, pace: band.upcoming.len().div_ceil(turns) }
    }

    #[inline(always)]
    fn turn(&mut self) {
        self.data.prefetch(self.position);
        self.position += self.pace;
    }
}
