//! Multiplies staged rows with codes, which are unpacked in registers.

use super::staging::{QUADS_FOR_A_WORD, RUN_TERMS};
use super::{Coded, Staging, shifted_codes};
#[cfg(target_arch = "x86_64")]
use crate::simd::SmallQuads;
use crate::simd::{Dst, Isa, PANEL, QuadMultiplier, Simd, Src, dispatch, return_with_fused_quads};
use std::ops::Range;

const TALL_ROWS: usize = 4;
/// For one row. Memory delivers most when several streams are read at once.
const WIDE_VECTORS: usize = 8;
/// In words. The weights are read once, from memory.
const FETCH_DISTANCE: usize = 256;

/// `c = staged · weights`.
pub struct Product<'a> {
    pub rows: usize,
    pub columns: usize,
    pub staging: Staging,
    /// Dense.
    pub staged: Src<'a>,
    pub weights: Coded<'a>,
    pub c: Dst<'a>,
    pub c_row: usize,
    /// The weights would leave the caches before they are read again, so they should push nothing else out.
    pub is_streamed: bool,
}

/// How the codes of a word meet their inputs.
trait Arithmetic<S: Simd>: Copy {
    /// The staged floats for each word.
    const INPUTS: usize;
    /// Whether a tile of several rows is worth its code.
    const HAS_TALL_TILE: bool;

    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn simd(self) -> S;

    fn add_word<const ROWS: usize, const VECTORS: usize>(
        self,
        words: impl Fn(usize) -> S::Vector,
        inputs: [Src; ROWS],
        sums: &mut [[S::Vector; VECTORS]; ROWS],
    );

    /// The value of a run's sum, plus `start`.
    fn finish_run(self, sum: S::Vector, scale: f32, start: S::Vector) -> S::Vector;
}

#[derive(Clone, Copy)]
struct InFloats<S, const PLACES: usize>(S);

impl<S: Simd, const PLACES: usize> Arithmetic<S> for InFloats<S, PLACES> {
    const INPUTS: usize = PLACES;
    const HAS_TALL_TILE: bool = false;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.enter(kernel)
    }

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn add_word<const ROWS: usize, const VECTORS: usize>(
        self,
        words: impl Fn(usize) -> S::Vector,
        inputs: [Src; ROWS],
        sums: &mut [[S::Vector; VECTORS]; ROWS],
    ) {
        let simd = self.0;
        unrolled!(vector in 0..VECTORS, {
            let words = words(vector);
            for place in 0..PLACES {
                sums[0][vector] = simd.scale_add(shifted_codes::<S, PLACES>(simd, words, place), inputs[0].get(place), sums[0][vector]);
            }
        });
    }

    #[inline(always)]
    fn finish_run(self, sum: S::Vector, _scale: f32, start: S::Vector) -> S::Vector {
        self.0.add(sum, start)
    }
}

#[derive(Clone, Copy)]
struct InBytes<M>(M);

impl<S: Simd, M: QuadMultiplier<S>> Arithmetic<S> for InBytes<M> {
    const INPUTS: usize = QUADS_FOR_A_WORD;
    const HAS_TALL_TILE: bool = true;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.enter(kernel)
    }

    #[inline(always)]
    fn simd(self) -> S {
        self.0.simd()
    }

    #[inline(always)]
    fn add_word<const ROWS: usize, const VECTORS: usize>(
        self,
        words: impl Fn(usize) -> S::Vector,
        inputs: [Src; ROWS],
        sums: &mut [[S::Vector; VECTORS]; ROWS],
    ) {
        const LOWER_HALVES: u32 = 0x0F0F_0F0F;
        let simd = self.0.simd();
        if const { ROWS == 1 } {
            let quads = each!(simd, half < QUADS_FOR_A_WORD => simd.splat(inputs[0].get(half)));
            unrolled!(vector in 0..VECTORS, {
                let words = simd.pin(words(vector));
                let lower = self.0.mul_add(simd.and_bits(words, LOWER_HALVES), quads[0], sums[0][vector]);
                let upper_codes = simd.and_bits(simd.shift_right(words, 4), LOWER_HALVES);
                sums[0][vector] = simd.pin(self.0.mul_add(upper_codes, quads[1], lower));
            });
            return;
        }
        unrolled!(half in 0..QUADS_FOR_A_WORD, {
            let codes = each!(simd, vector < VECTORS => simd.and_bits(simd.shift_right(words(vector), 4 * half as u32), LOWER_HALVES));
            unrolled!(row in 0..ROWS, {
                let quad = simd.pin(simd.splat(inputs[row].get(half)));
                sums[row] = each!(simd, vector < VECTORS => self.0.mul_add(codes[vector], quad, sums[row][vector]));
            });
        });
    }

    #[inline(always)]
    fn finish_run(self, sum: S::Vector, scale: f32, start: S::Vector) -> S::Vector {
        let simd = self.0.simd();
        simd.scale_add(simd.integers_to_floats(self.0.total(sum)), scale, start)
    }
}

/// Bytes need a CPU that [has them fast](Staging::has_fast_bytes).
pub fn multiply(isa: Isa, product: &Product) {
    if product.staging == Staging::Floats {
        return match product.weights.coding.bits {
            4 => dispatch!(isa, simd => all_tiles(InFloats::<_, 8>(simd), product)),
            _ => dispatch!(isa, simd => all_tiles(InFloats::<_, 4>(simd), product)),
        };
    }
    return_with_fused_quads!(isa, multiplier => multiply_bytes_by(multiplier, product));
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512(simd) => multiply_bytes_by(SmallQuads(simd), product),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(simd) => multiply_bytes_by(SmallQuads(simd), product),
        _ => unreachable!("this CPU gets floats"),
    }
}

#[inline(always)]
pub fn multiply_bytes_by<S: Simd>(multiplier: impl QuadMultiplier<S>, product: &Product) {
    all_tiles(InBytes(multiplier), product);
}

#[inline(always)]
fn all_tiles<S: Simd, A: Arithmetic<S>>(arithmetic: A, product: &Product) {
    let mut tall_rows = 0;
    if const { A::HAS_TALL_TILE } {
        tall_rows = product.rows - product.rows % TALL_ROWS;
        if const { S::TILE_VECTORS * S::LANES == PANEL && S::TILE_VECTORS == 2 } {
            sweep::<S, A, TALL_ROWS, 2>(arithmetic, product, 0..tall_rows);
        } else {
            sweep::<S, A, TALL_ROWS, 4>(arithmetic, product, 0..tall_rows);
        }
    }
    sweep::<S, A, 1, WIDE_VECTORS>(arithmetic, product, tall_rows..product.rows);
}

/// A tile has whole panels. They lie far apart, so that each is part of a long stream.
#[inline(always)]
fn sweep<S: Simd, A: Arithmetic<S>, const ROWS: usize, const VECTORS: usize>(
    arithmetic: A,
    product: &Product,
    rows: Range<usize>,
) {
    let panels = product.columns.div_ceil(PANEL);
    let together = VECTORS * S::LANES / PANEL;
    let apart = panels / together;
    for panel in 0..apart {
        for row in rows.clone().step_by(ROWS) {
            arithmetic.enter(
                #[inline(always)]
                || tile::<S, A, ROWS, VECTORS>(arithmetic, product, row, panel, apart),
            );
        }
    }
    for panel in apart * together..panels {
        rows.clone().for_each(|row| one_panel(arithmetic, product, row, panel));
    }
}

#[inline(always)]
fn one_panel<S: Simd, A: Arithmetic<S>>(arithmetic: A, product: &Product, row: usize, panel: usize) {
    arithmetic.enter(
        #[inline(always)]
        || {
            if const { S::LANES == PANEL } {
                tile::<S, A, 1, 1>(arithmetic, product, row, panel, 1)
            } else if const { 2 * S::LANES == PANEL } {
                tile::<S, A, 1, 2>(arithmetic, product, row, panel, 1)
            } else {
                tile::<S, A, 1, 4>(arithmetic, product, row, panel, 1)
            }
        },
    );
}

#[inline(always)]
fn tile<S: Simd, A: Arithmetic<S>, const ROWS: usize, const VECTORS: usize>(
    arithmetic: A,
    product: &Product,
    first_row: usize,
    first_panel: usize,
    apart: usize,
) {
    let simd = arithmetic.simd();
    let Coded { coding, words, scales, zeros } = product.weights.skip_columns(first_panel * PANEL);
    let panel_vectors = PANEL / S::LANES;
    let panels = VECTORS / panel_vectors;
    let run_words = product.staging.run_words(&coding);
    let block_runs = coding.block_words / run_words;
    let runs = coding.blocks * block_runs;
    let run_floats = run_words * A::INPUTS + RUN_TERMS;
    let staged = product.staged.skip(first_row * runs * run_floats);
    let inputs =
        staged.rows([(ROWS, runs * run_floats), (runs, run_floats), (run_words, A::INPUTS)], A::INPUTS);
    let run_terms =
        staged.skip(run_floats - RUN_TERMS).rows([(ROWS, runs * run_floats), (runs, run_floats)], RUN_TERMS);
    let words = words.rows(
        [(panels, apart * coding.words() * PANEL), (runs, run_words * PANEL), (run_words, PANEL)],
        PANEL,
    );
    let term_axes = [(panels, apart * coding.blocks * PANEL), (coding.blocks, PANEL)];
    let scales = scales.rows(term_axes, PANEL);
    let zeros = zeros.map(|zeros| zeros.rows(term_axes, PANEL));
    let is_streamed = ROWS == 1 && product.is_streamed;
    let fetch = |data: Src, distance| {
        if is_streamed { data.prefetch_once(distance) } else { data.prefetch(distance) }
    };
    let mut totals = [[simd.zero(); VECTORS]; ROWS];
    for block in 0..coding.blocks {
        for run in block * block_runs..(block + 1) * block_runs {
            let mut sums = [[simd.zero(); VECTORS]; ROWS];
            for word in 0..run_words {
                let mut own = [staged; ROWS];
                unrolled!(row in 0..ROWS, { own[row] = inputs.at([row, run, word]) });
                for panel in 0..panels {
                    fetch(words.at([panel, run, word]), FETCH_DISTANCE);
                }
                arithmetic.add_word(
                    #[inline(always)]
                    |vector| {
                        words
                            .at([vector / panel_vectors, run, word])
                            .load(simd, vector % panel_vectors * S::LANES)
                    },
                    own,
                    &mut sums,
                );
            }
            unrolled!(vector in 0..VECTORS, {
                let place = [vector / panel_vectors, block];
                let lane = vector % panel_vectors * S::LANES;
                fetch(scales.at(place), FETCH_DISTANCE / 2);
                let scale = scales.at(place).load(simd, lane);
                let zero = if let Some(zeros) = zeros { zeros.at(place).load(simd, lane) } else { simd.splat(coding.middle()) };
                unrolled!(row in 0..ROWS, {
                    let [input_scale, negated_sum] = run_terms.at([row, run]).array(0);
                    let start = simd.mul(zero, simd.splat(negated_sum));
                    let value = arithmetic.finish_run(sums[row][vector], input_scale, start);
                    totals[row][vector] = simd.mul_add(value, scale, totals[row][vector]);
                });
            });
        }
    }
    for row in 0..ROWS {
        let c = product.c.part((first_row + row) * product.c_row, product.columns);
        for vector in 0..VECTORS {
            let column =
                (first_panel + vector / panel_vectors * apart) * PANEL + vector % panel_vectors * S::LANES;
            c.store_clipped(simd, column.min(c.len()), totals[row][vector]);
        }
    }
}
