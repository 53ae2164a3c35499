//! One block of a matrix product: rows of A, read where they lie, times packed tiles of B.
//!
//! A band of rows stays in the level-1 cache while the tiles stream past it from the level-2 cache.

pub mod balance;
mod pairs;
pub mod row;
mod tile;

pub use pairs::{PAIRED_FLOATS, Role, convert_to_pairs};

use super::epilogue::Epilogue;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx512Vnni, AvxVnni};
use crate::simd::{Dst, Isa, Plain, Src, dispatch};
use tile::all_bands;

/// What one 32-bit step in depth holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    Float,
    /// Two 16-bit integers. One more word follows each row of a block, and scales it.
    Pair,
}

impl Word {
    /// The words that hold this many terms, without the scale.
    pub fn steps(self, isa: Isa, depth: usize) -> usize {
        if self == Word::Float { depth } else { depth.next_multiple_of(2 * isa.lanes()) / 2 }
    }

    /// The same, with the scale.
    pub fn stored_steps(self, isa: Isa, depth: usize) -> usize {
        self.steps(isa, depth) + usize::from(self == Word::Pair)
    }

    /// How many times as fast as floats it is multiplied.
    pub fn gain(self, isa: Isa) -> f64 {
        match isa {
            _ if self == Word::Float => 1.0,
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => Avx512Vnni::detect(simd).map_or(1.0, |_| 2.0),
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
}

/// Evenly spaced runs of memory that the next block reads.
#[derive(Clone, Copy)]
pub struct Upcoming<'a> {
    pub data: Src<'a>,
    pub runs: usize,
    pub stride: usize,
    pub len: usize,
}

impl<'a> Upcoming<'a> {
    /// Its address is fetched all the same, so it should be in cache.
    pub fn nothing(data: Src<'a>) -> Self {
        Self { data, runs: 1, stride: 0, len: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub rows: usize,
    pub columns: usize,
    pub steps: usize,
    pub a: Src<'a>,
    pub a_row: usize,
    /// `[tile][step][column]`. The last tile is only as wide as its whole vectors.
    pub b: Src<'a>,
    /// The steps that each tile holds, and the first of them that this block reads.
    pub b_steps: usize,
    pub first_step: usize,
    pub c: Dst<'a>,
    pub c_row: usize,
    pub accumulate: bool,
    /// The scale and the bias are indexed by column.
    pub epilogue: Epilogue<'a>,
    pub upcoming: Upcoming<'a>,
}

pub fn multiply(isa: Isa, word: Word, block: &Block) {
    if word == Word::Float {
        return dispatch!(isa, simd => all_bands(Plain::<_, false>(simd), isa, block));
    }
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512(simd) => {
            if let Some(fused) = Avx512Vnni::detect(simd) {
                return all_bands(fused, isa, block);
            }
        }
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(simd) => {
            if let Some(fused) = AvxVnni::detect(simd) {
                return all_bands(fused, isa, block);
            }
        }
        _ => {}
    }
    dispatch!(isa, simd => all_bands(Plain::<_, true>(simd), isa, block));
}
