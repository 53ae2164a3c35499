//! Bytes that are widened to pairs of 16 bits, which no product saturates.
//!
//! Winograd's identity halves the multiplications: `a₀b₀ + a₁b₁ = (a₀ + b₁)(a₁ + b₀) − a₀a₁ − b₀b₁`, where 0 and 1 are the
//! quads of an octet. The last two terms belong to a row and to a column. That takes as many instructions as the plain
//! sum, and CPUs have more adders than multipliers.

use super::{Band, Fetching, MAX_BAND_ROWS, PANEL_QUAD, QUAD, stage_rows};
use crate::simd::{PANEL, Simd};

const TILE_ROWS: usize = 4;
/// A column takes two lanes, so these have a vector of columns.
const VECTORS: usize = 2;

#[inline(always)]
pub fn multiply<S: Simd>(simd: S, band: &Band) {
    let zero = i16::from(band.zero);
    stage_rows(
        &band.a,
        band.staged.cast(),
        #[inline(always)]
        |byte| i16::from(byte) - zero,
    );
    let starts = negated_crossed(simd, band);
    let fetching = &mut Fetching::new(band, TILE_ROWS, S::LANES);
    let mut first = 0;
    while first < band.rows() {
        let starts = &starts[first..];
        first += match band.rows() - first {
            TILE_ROWS.. => simd.enter(
                #[inline(always)]
                || tiles::<S, TILE_ROWS>(simd, band, first, starts, fetching),
            ),
            2.. => simd.enter(
                #[inline(always)]
                || tiles::<S, 2>(simd, band, first, starts, fetching),
            ),
            _ => simd.enter(
                #[inline(always)]
                || tiles::<S, 1>(simd, band, first, starts, fetching),
            ),
        };
    }
}

/// For each staged row, minus the sum of `a₀a₁`.
#[inline(always)]
fn negated_crossed<S: Simd>(simd: S, band: &Band) -> [i32; MAX_BAND_ROWS] {
    const QUAD_LANES: usize = 2;
    const OCTET_LANES: usize = 2 * QUAD_LANES;
    let len = band.octets() * OCTET_LANES;
    let count = len.div_ceil(S::LANES);
    let rows =
        band.staged.src().cast::<f32>().rows([(band.rows(), len), (count, S::LANES)], S::LANES + QUAD_LANES);
    // The last vector may reach into the next row.
    let is_inside = simd.greater(simd.splat((len - (count - 1) * S::LANES) as f32), simd.lane_numbers());
    let mut terms = [0; MAX_BAND_ROWS];
    for row in 0..band.rows() {
        let last = rows.at([row, count - 1]);
        let firsts = simd.select(is_inside, last.load(simd, 0), simd.zero());
        let mut sums = simd.mul_add_pairs(firsts, last.load(simd, QUAD_LANES), simd.zero());
        for step in 0..count - 1 {
            let lanes = rows.at([row, step]);
            sums = simd.mul_add_pairs(lanes.load(simd, 0), lanes.load(simd, QUAD_LANES), sums);
        }
        // The other lanes pair a second quad with the next octet's first.
        let lanes: [i32; PANEL] = bytemuck::cast(simd.to_array(sums));
        let counted = (0..S::LANES).filter(|lane| lane % OCTET_LANES < QUAD_LANES);
        terms[row] = counted.map(|lane| lanes[lane]).fold(0, i32::wrapping_sub);
    }
    terms
}

/// Gives its number of rows.
#[inline(always)]
fn tiles<S: Simd, const ROWS: usize>(
    simd: S,
    band: &Band,
    first: usize,
    starts: &[i32],
    fetching: &mut Fetching,
) -> usize {
    let octets = band.octets();
    let columns = band.columns;
    let a =
        band.staged.src().cast::<u64>().skip(first * 2 * octets).rows([(ROWS, 2 * octets), (octets, 2)], 2);
    let panel_tiles = PANEL / S::LANES;
    let b_axes = [
        (columns.div_ceil(PANEL), 2 * octets * PANEL_QUAD),
        (panel_tiles, S::LANES * QUAD),
        (octets, 2 * PANEL_QUAD),
    ];
    let b = band.b.rows(b_axes, PANEL_QUAD + S::LANES * QUAD);
    let tile_count = columns / S::LANES;
    let crossed = band.terms.crossed.rows([(tile_count, S::LANES)], S::LANES);
    let c = band.sums.skip(first * columns).rows([(ROWS, columns), (tile_count, S::LANES)], S::LANES);
    let starts = &starts[..ROWS];
    let mut own = Fetching { ..*fetching };
    for tile in 0..tile_count {
        let mut sums = [[simd.zero(); VECTORS]; ROWS];
        for octet in 0..octets {
            own.turn();
            let bytes = b.at([tile / panel_tiles, tile % panel_tiles, octet]);
            let b0 = each!(simd, vector < VECTORS => bytes.load_as_pairs(simd, vector * 2 * S::LANES));
            let b1 = each!(simd, vector < VECTORS => bytes.load_as_pairs(simd, PANEL_QUAD + vector * 2 * S::LANES));
            unrolled!(row in 0..ROWS, {
                let a0 = simd.pin(simd.splat_two(a.at([row, octet]).get(0)));
                let a1 = simd.pin(simd.splat_two(a.at([row, octet]).get(1)));
                for vector in 0..VECTORS {
                    let left = simd.add_pairs(a0, b1[vector]);
                    let right = simd.add_pairs(a1, b0[vector]);
                    sums[row][vector] = simd.pin(simd.mul_add_pairs(left, right, sums[row][vector]));
                }
            });
        }
        let of_columns = crossed.at([tile]).cast::<f32>().load(simd, 0);
        unrolled!(row in 0..ROWS, {
            let [low, high] = sums[row];
            let products = simd.add_integers(simd.evens(low, high), simd.odds(low, high));
            let terms = simd.sub_integers(simd.splat_integer(starts[row]), of_columns);
            c.at([row, tile]).store(simd, 0, simd.add_integers(products, terms));
        });
    }
    *fetching = own;
    ROWS
}
