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
use crate::simd::{Dst, Isa, Offsets, PANEL, QuadMultiplier, Simd, Src, dispatch, return_with_fused_quads};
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

/// Rows of bytes that may have gaps and may overlap, as the windows of an image do.
#[derive(Clone, Copy)]
pub struct ByteRows<'a> {
    pub bytes: Src<'a, u8>,
    /// Of each row.
    pub starts: &'a [usize],
    /// Where each octet lies in its row, counted in quads.
    pub octets: Offsets<'a>,
    /// So many octets at a time lie side by side.
    pub line_octets: usize,
}

impl<'a> ByteRows<'a> {
    /// The line of a row that starts with this octet.
    #[inline(always)]
    fn line(&self, row: usize, octet: usize) -> Src<'a, u8> {
        let start = self.starts[row] + self.octets.as_slice()[octet] as usize * QUAD;
        self.bytes.part(start, self.line_octets * OCTET)
    }

    /// All of them, if they have no gaps.
    fn joined(&self) -> Option<Src<'a, u8>> {
        let depth = self.octets.len() * OCTET;
        let are_dense = self.line_octets == self.octets.len()
            && self.starts.windows(2).all(|pair| pair[1] == pair[0] + depth);
        are_dense.then(|| self.bytes.part(self.starts[0], self.starts.len() * depth))
    }
}

/// `sums = (a − zero) · b`, for at most [`MAX_BAND_ROWS`] rows.
#[derive(Clone, Copy)]
pub struct Band<'a> {
    /// Whole vectors.
    pub columns: usize,
    pub a: ByteRows<'a>,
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

impl Band<'_> {
    #[inline(always)]
    fn rows(&self) -> usize {
        self.a.starts.len()
    }

    #[inline(always)]
    fn octets(&self) -> usize {
        self.a.octets.len()
    }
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

/// Whether the kernel first copies its rows into another form.
pub fn stages_rows(isa: Isa) -> bool {
    #[cfg_attr(target_family = "wasm", expect(dead_code))]
    fn is_signed<S: Simd, M: QuadMultiplier<S>>(_: M) -> bool {
        M::IS_SIGNED
    }
    return_with_fused_quads!(isa, multiplier => is_signed(multiplier));
    let _ = isa;
    true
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

/// Takes from a band's sums the share of B's zero points. Only the first `depth` bytes of a row count.
pub fn subtract_weight_zeros(isa: Isa, band: &Band, depth: usize, weight_zeros: Src<i32>) {
    dispatch!(isa, simd => for row in 0..band.rows() {
        let mut centred = (depth as i32).wrapping_mul(-i32::from(band.zero));
        for octet in (0..band.octets()).step_by(band.a.line_octets) {
            let line = band.a.line(row, octet);
            for at in 0..line.len().min(depth - octet * OCTET) {
                centred = centred.wrapping_add(line.get(at).into());
            }
        }
        let sums = band.sums.cast::<i32>().part(row * band.columns, weight_zeros.len());
        zip(sums.src(), weight_zeros, sums, #[inline(always)] |sum, own| sum.wrapping_sub(own.wrapping_mul(centred)));
    });
}

/// Writes `value` of each byte of some rows, densely.
#[inline(always)]
fn stage_rows<T: Pod>(rows: &ByteRows, staged: Dst<T>, value: impl Fn(u8) -> T + Copy) {
    let joined = rows.joined();
    let mut written = 0;
    for row in 0..if joined.is_some() { 1 } else { rows.starts.len() } {
        for octet in (0..rows.octets.len()).step_by(rows.line_octets) {
            let bytes = joined.unwrap_or(rows.line(row, octet));
            let to = staged.part(written, bytes.len());
            let long = to.len() - to.len() % LONG_GROUP;
            map(bytes, to.part(0, long), value);
            for first in (long..to.len()).step_by(OCTET) {
                to.set_array(first, bytes.array::<OCTET>(first).map(value));
            }
            written += bytes.len();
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
        let turns = band.rows().div_ceil(rows) * band.columns.div_ceil(columns) * band.octets();
        Self { data: band.upcoming, position: 0, pace: band.upcoming.len().div_ceil(turns) }
    }

    #[inline(always)]
    fn turn(&mut self) {
        self.data.prefetch(self.position);
        self.position += self.pace;
    }
}
