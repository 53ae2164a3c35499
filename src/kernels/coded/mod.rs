//! Weights that are *codes* of 4 or 8 bits, with a scale and a zero point for each block of a column.
//!
//! The codes lie in 32-bit words, as `[panel][word][column]`, and the others as `[panel][block][column]`. So each lane has a
//! column. Few rows are *staged* and multiplied with the codes in registers. For many, the codes are decoded to floats.

mod staging;
pub mod tile;

pub use staging::Staging;

use super::listed::column_tiles;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

const WORD_BITS: usize = u32::BITS as usize;

/// How a column is coded.
#[derive(Clone, Copy, Debug)]
pub struct Coding {
    pub bits: usize,
    pub blocks: usize,
    pub block_words: usize,
}

impl Coding {
    pub fn words(&self) -> usize {
        self.blocks * self.block_words
    }

    /// The codes in a word.
    pub fn places(&self) -> usize {
        WORD_BITS / self.bits
    }

    #[inline(always)]
    fn middle(&self) -> f32 {
        (1 << (self.bits - 1)) as f32
    }
}

/// Some panels of weights.
#[derive(Clone, Copy)]
pub struct Coded<'a> {
    pub coding: Coding,
    pub words: Src<'a>,
    pub scales: Src<'a>,
    /// Without them each is in the middle of the codes.
    pub zeros: Option<Src<'a>>,
}

impl Coded<'_> {
    /// From the start of a panel on.
    pub fn skip_columns(&self, columns: usize) -> Self {
        let terms = columns * self.coding.blocks;
        Self {
            words: self.words.skip(columns * self.coding.words()),
            scales: self.scales.skip(terms),
            zeros: self.zeros.map(|zeros| zeros.skip(terms)),
            ..*self
        }
    }

    /// Writes the first `depth` weights of some columns as the packed B of a product of floats.
    pub fn decode(&self, isa: Isa, depth: usize, columns: usize, mut to: Dst) {
        let isa = isa.fitting(columns);
        for (tile, width) in column_tiles(isa, columns) {
            let steps = to.take(depth * width);
            for column in tile.clone().step_by(isa.lanes()) {
                let own = steps.skip(column - tile.start);
                match self.coding.bits {
                    4 => dispatch!(isa, simd => self.decode_vector::<_, 8>(simd, column, depth, own, width)),
                    _ => dispatch!(isa, simd => self.decode_vector::<_, 4>(simd, column, depth, own, width)),
                }
            }
        }
    }

    #[inline(always)]
    fn decode_vector<S: Simd, const PLACES: usize>(
        &self,
        simd: S,
        column: usize,
        depth: usize,
        to: Dst,
        pitch: usize,
    ) {
        let Coding { blocks, block_words, .. } = self.coding;
        let lane = column % PANEL;
        let panel = self.skip_columns(column - lane);
        let steps = to.rows([(depth, pitch)], S::LANES);
        for block in 0..blocks {
            let scales = panel.scales.load(simd, block * PANEL + lane);
            let mut zeros = simd.splat(self.coding.middle());
            if let Some(given) = panel.zeros {
                zeros = given.load(simd, block * PANEL + lane);
            }
            for word in block * block_words..(block + 1) * block_words {
                let words = panel.words.load(simd, word * PANEL + lane);
                unrolled!(place in 0..PLACES, {
                    if word * PLACES + place < depth {
                        let codes = shifted_codes::<S, PLACES>(simd, words, place);
                        let centred = simd.scale_add(codes, 1.0 / weight_of_place(PLACES, place), simd.sub(simd.zero(), zeros));
                        steps.at([word * PLACES + place]).store(simd, 0, simd.mul(centred, scales));
                    }
                });
            }
        }
    }
}

/// Where the code with this place starts in its half of a word.
#[inline(always)]
fn shift_of_place(places: usize, place: usize) -> usize {
    WORD_BITS / places * place % (WORD_BITS / 2)
}

/// The power of two that [`shifted_codes`] leaves a code multiplied by.
#[inline(always)]
fn weight_of_place(places: usize, place: usize) -> f32 {
    (1 << shift_of_place(places, place)) as f32
}

/// The codes with this place in their words, as floats. Masking them where they lie saves most shifts.
#[inline(always)]
fn shifted_codes<S: Simd, const PLACES: usize>(simd: S, words: S::Vector, place: usize) -> S::Vector {
    let halves = if place < PLACES / 2 { words } else { simd.shift_right(words, u16::BITS) };
    let mask = ((1 << (WORD_BITS / PLACES)) - 1) << shift_of_place(PLACES, place);
    simd.integers_to_floats(simd.and_bits(halves, mask))
}
