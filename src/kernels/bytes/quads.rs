//! Bytes that are multiplied four at a time, by VNNI or by Arm's dot product.

use super::{Band, Fetching, OCTET, QUAD, stage_rows};
use crate::simd::{PANEL, QuadMultiplier, Simd, TILE_ROWS};
use std::ops::Range;

const SHORT_ROWS: usize = TILE_ROWS / 3;
/// Few rows need so many, to hide the latency of their sums.
const WIDE_VECTORS: usize = 4;
/// In each turn of the loop.
const QUADS: usize = OCTET / QUAD;
/// What makes an unsigned byte signed.
const SHIFT: u8 = 128;

#[inline(always)]
pub fn multiply<S: Simd, M: QuadMultiplier<S>>(multiplier: M, band: &Band) {
    let band = &if M::IS_SIGNED {
        multiplier.enter(
            #[inline(always)]
            || with_signed_rows(band),
        )
    } else {
        *band
    };
    let fetching = &mut Fetching::new(band, TILE_ROWS, S::TILE_VECTORS * S::LANES);
    let mut first = 0;
    while first < band.rows {
        first += match band.rows - first {
            TILE_ROWS.. => of_height::<S, M, TILE_ROWS>(multiplier, band, first, fetching),
            SHORT_ROWS.. => of_height::<S, M, SHORT_ROWS>(multiplier, band, first, fetching),
            _ => of_height::<S, M, 1>(multiplier, band, first, fetching),
        };
    }
}

#[inline(always)]
fn with_signed_rows<'a>(band: &Band<'a>) -> Band<'a> {
    stage_rows(
        band,
        band.staged,
        #[inline(always)]
        |byte| byte ^ SHIFT,
    );
    Band { a: band.staged.src(), a_row: band.octets * OCTET, ..*band }
}

/// Gives its number of rows.
#[inline(always)]
fn of_height<S: Simd, M: QuadMultiplier<S>, const ROWS: usize>(
    multiplier: M,
    band: &Band,
    first: usize,
    fetching: &mut Fetching,
) -> usize {
    macro_rules! of_width {
        ($vectors:ident, $columns:expr) => {
            multiplier.enter(
                #[inline(always)]
                || tiles::<S, M, ROWS, $vectors>(multiplier, band, first, $columns, fetching),
            )
        };
    }
    if const { ROWS < TILE_ROWS } {
        of_width!(WIDE_VECTORS, 0..band.columns);
        return ROWS;
    }
    let whole = band.columns - band.columns % (S::TILE_VECTORS * S::LANES);
    for columns in [0..whole, whole..band.columns].into_iter().filter(|columns| !columns.is_empty()) {
        with_tile_vectors!(S, columns.len(), VECTORS => of_width!(VECTORS, columns));
    }
    ROWS
}

#[inline(always)]
fn tiles<S: Simd, M: QuadMultiplier<S>, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    band: &Band,
    first_row: usize,
    own_columns: Range<usize>,
    fetching: &mut Fetching,
) {
    let simd = multiplier.simd();
    let Band { octets, columns, a_row, .. } = *band;
    // Signed rows are staged, so a vector may be loaded from any of their octets.
    let goes_by_lane = S::MULTIPLIES_BY_LANE && M::IS_SIGNED;
    let a_width = if goes_by_lane { S::LANES * QUAD } else { OCTET };
    let a = band.a.skip(first_row * a_row).rows([(ROWS, a_row), (octets, OCTET)], a_width);
    let c = band.sums.skip(first_row * columns).rows([(ROWS, columns)], columns);
    let b_axes = [(octets, QUADS * PANEL), (QUADS, PANEL)];
    let taken = i32::from(if M::IS_SIGNED { SHIFT } else { 0 });
    let mut own = Fetching { ..*fetching };
    for first in own_columns.step_by(VECTORS * S::LANES) {
        // Spare vectors repeat the last.
        let column_of = |vector: usize| (first + vector * S::LANES).min(columns - S::LANES);
        let mut b = [band.b.cast::<f32>().rows(b_axes, S::LANES); VECTORS];
        let mut sums = [[simd.zero(); VECTORS]; ROWS];
        for vector in 0..VECTORS {
            let column = column_of(vector);
            let start = column / PANEL * PANEL * QUADS * octets + column % PANEL;
            b[vector] = band.b.cast().skip(start).rows(b_axes, S::LANES);
            let column_sums = band.terms.sums.part(column, S::LANES);
            let mut shares = [0i32; PANEL];
            for lane in 0..S::LANES {
                shares[lane] = column_sums.get(lane).wrapping_mul(taken - i32::from(band.zero));
            }
            unrolled!(row in 0..ROWS, { sums[row][vector] = simd.vector_of(&bytemuck::cast(shares)) });
        }
        for octet in 0..octets {
            own.turn();
            if goes_by_lane {
                let factors = each!(simd, row < ROWS => a.at([row, octet]).cast::<f32>().load(simd, 0));
                unrolled!(quad in 0..QUADS, {
                    unrolled!(vector in 0..VECTORS, {
                        let quads = simd.pin(b[vector].at([octet, quad]).load(simd, 0));
                        unrolled!(row in 0..ROWS, {
                            sums[row][vector] = multiplier.mul_add_by_lane(factors[row], quad, quads, sums[row][vector]);
                        });
                    });
                });
                continue;
            }
            unrolled!(quad in 0..QUADS, {
                let quads = each!(simd, vector < VECTORS => b[vector].at([octet, quad]).load(simd, 0));
                unrolled!(row in 0..ROWS, {
                    let factor = simd.pin(simd.splat(a.at([row, octet]).cast::<f32>().get(quad)));
                    for vector in 0..VECTORS {
                        sums[row][vector] = simd.pin(multiplier.mul_add(factor, quads[vector], sums[row][vector]));
                    }
                });
            });
        }
        unrolled!(row in 0..ROWS, {
            for vector in 0..VECTORS {
                c.at([row]).store(simd, column_of(vector), sums[row][vector]);
            }
        });
    }
    *fetching = own;
}
