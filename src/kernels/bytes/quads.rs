//! Bytes that are multiplied four at a time, by VNNI or by Arm's dot product.

use super::{Band, Fetching, OCTET, QUAD, stage_rows};
use crate::simd::{Grid, ListedTogether, MAX_TILE_COLUMNS, PANEL, QuadMultiplier, Simd, Src, TILE_ROWS};
use std::ops::Range;

const SHORT_ROWS: usize = TILE_ROWS / 3;
/// Few rows need so many, to hide the latency of their sums.
const WIDE_VECTORS: usize = 4;
/// In each turn of the loop.
const QUADS: usize = OCTET / QUAD;
/// What makes an unsigned byte signed.
const SHIFT: u8 = 128;

/// The quads of a tile's columns, as `[panel][octet][quad]`.
#[derive(Clone, Copy)]
struct Columns<'a>(Grid<'a, f32, false, 3>);

impl<'a> Columns<'a> {
    /// They lie in one panel, or are whole panels.
    #[inline(always)]
    fn new(band: &Band<'a>, first: usize, len: usize) -> Self {
        let panel = band.octets() * QUADS * PANEL;
        let quads = band.b.cast().skip(first / PANEL * panel + first % PANEL);
        Self(quads.rows(
            [(len.div_ceil(PANEL), panel), (band.octets(), QUADS * PANEL), (QUADS, PANEL)],
            len.min(PANEL),
        ))
    }

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, vector: usize, octet: usize, quad: usize) -> S::Vector {
        self.0.at([vector * S::LANES / PANEL, octet, quad]).load(simd, vector * S::LANES % PANEL)
    }
}

#[inline(always)]
pub fn multiply<S: Simd, M: QuadMultiplier<S>>(multiplier: M, band: &Band) {
    if const { M::IS_SIGNED } {
        multiplier.enter(
            #[inline(always)]
            || {
                stage_rows(
                    &band.a,
                    band.staged,
                    #[inline(always)]
                    |byte| byte ^ SHIFT,
                )
            },
        );
    }
    let fetching = &mut Fetching::new(band, TILE_ROWS, S::TILE_VECTORS * S::LANES);
    let [tall, short, all] = [TILE_ROWS, SHORT_ROWS, 1].map(|height| band.rows() - band.rows() % height);
    of_height::<S, M, TILE_ROWS>(multiplier, band, 0..tall, fetching);
    of_height::<S, M, SHORT_ROWS>(multiplier, band, tall..short, fetching);
    of_height::<S, M, 1>(multiplier, band, short..all, fetching);
}

#[inline(always)]
fn of_height<S: Simd, M: QuadMultiplier<S>, const ROWS: usize>(
    multiplier: M,
    band: &Band,
    rows: Range<usize>,
    fetching: &mut Fetching,
) {
    macro_rules! of_width {
        ($vectors:expr, $columns:expr) => {
            multiplier.enter(
                #[inline(always)]
                || tiles::<S, M, ROWS, { $vectors }>(multiplier, band, rows.clone(), $columns, fetching),
            )
        };
    }
    let width = if ROWS < TILE_ROWS { WIDE_VECTORS } else { S::TILE_VECTORS } * S::LANES;
    let whole = band.columns - band.columns % width;
    for columns in [0..whole, whole..band.columns] {
        if rows.is_empty() || columns.is_empty() {
            continue;
        }
        if const { ROWS == TILE_ROWS } {
            with_tile_vectors!(S, columns.len(), VECTORS => of_width!(VECTORS, columns));
        } else if columns.len() >= width {
            of_width!(WIDE_VECTORS, columns);
        } else {
            of_width!(1, columns);
        }
    }
}

#[inline(always)]
fn tiles<S: Simd, M: QuadMultiplier<S>, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    band: &Band,
    rows: Range<usize>,
    columns: Range<usize>,
    fetching: &mut Fetching,
) {
    let simd = multiplier.simd();
    // Copies, which no store can change.
    let band = &Band { ..*band };
    let mut own = Fetching { ..*fetching };
    let width = VECTORS * S::LANES;
    let tiles = rows.len() / ROWS;
    let taken = i32::from(if M::IS_SIGNED { SHIFT } else { 0 });
    for first in columns.step_by(width) {
        let b = Columns::new(band, first, width);
        let c = band.sums.skip(rows.start * band.columns + first);
        let c = c.rows([(tiles, ROWS * band.columns), (ROWS, band.columns)], width);
        let column_sums = band.terms.sums.part(first, width);
        let mut shares_of_zero = [0i32; MAX_TILE_COLUMNS];
        for column in 0..width {
            shares_of_zero[column] = column_sums.get(column).wrapping_mul(taken - i32::from(band.zero));
        }
        for tile in 0..tiles {
            // Hidden, so that they take no registers.
            let shares = Src::new(&shares_of_zero).cast::<f32>().hidden();
            let mut sums = [shares.load_vectors::<S, VECTORS>(simd, 0); ROWS];
            if const { M::IS_SIGNED } {
                add_staged(multiplier, band, rows.start + tile * ROWS, b, &mut sums, &mut own);
            } else {
                add_in_place(multiplier, band, rows.start + tile * ROWS, b, &mut sums, &mut own);
            }
            let mut targets = c.walk([tile, 0]);
            unrolled!(row in 0..ROWS, { targets.step().store_vectors(simd, 0, sums[row]) });
        }
    }
    *fetching = own;
}

#[inline(always)]
fn add_in_place<S: Simd, M: QuadMultiplier<S>, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    band: &Band,
    first_row: usize,
    b: Columns,
    sums: &mut [[S::Vector; VECTORS]; ROWS],
    fetching: &mut Fetching,
) {
    let simd = multiplier.simd();
    let starts = &band.a.starts[first_row..][..ROWS];
    let reach = band.a.octets.reach(QUADS) * QUAD;
    let mut rows = [Src::new(&[]); ROWS];
    unrolled!(row in 0..ROWS, { rows[row] = band.a.bytes.part(starts[row], reach).cast() });
    let mut a = ListedTogether::new(band.a.octets, rows, QUADS);
    for octet in 0..band.octets() {
        fetching.turn();
        let (factors, _) = a.step();
        unrolled!(quad in 0..QUADS, {
            let quads = each!(simd, vector < VECTORS => b.load(simd, vector, octet, quad));
            unrolled!(row in 0..ROWS, {
                let factor = simd.pin(simd.splat(factors[row].get(quad)));
                for vector in 0..VECTORS {
                    sums[row][vector] = simd.pin(multiplier.mul_add(factor, quads[vector], sums[row][vector]));
                }
            });
        });
    }
}

/// A whole vector may be loaded from any staged octet, so the factors are taken by lane.
#[inline(always)]
fn add_staged<S: Simd, M: QuadMultiplier<S>, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    band: &Band,
    first_row: usize,
    b: Columns,
    sums: &mut [[S::Vector; VECTORS]; ROWS],
    fetching: &mut Fetching,
) {
    let simd = multiplier.simd();
    let octets = band.octets();
    let staged = band.staged.src().cast::<f32>().skip(first_row * octets * QUADS);
    let a = staged.rows([(ROWS, octets * QUADS), (octets, QUADS)], S::LANES);
    for octet in 0..octets {
        fetching.turn();
        let factors = each!(simd, row < ROWS => a.at([row, octet]).load(simd, 0));
        unrolled!(quad in 0..QUADS, {
            unrolled!(vector in 0..VECTORS, {
                let quads = simd.pin(b.load(simd, vector, octet, quad));
                unrolled!(row in 0..ROWS, {
                    sums[row][vector] = multiplier.mul_add_by_lane(factors[row], quad, quads, sums[row][vector]);
                });
            });
        });
    }
}
