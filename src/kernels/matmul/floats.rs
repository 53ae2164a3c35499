//! Products whose words are floats.

use super::Block;
use super::tile::{Words, all_bands};
use crate::simd::{Isa, Plain, Simd, Src, dispatch};

struct Floats;

impl Words for Floats {
    const TRAILING: usize = 0;
    const MAY_GO_BY_LANE: bool = true;

    #[inline(always)]
    fn factor<S: Simd>(simd: S, word: f32) -> S::Vector {
        simd.splat(word)
    }

    #[inline(always)]
    fn to_float<S: Simd>(_simd: S, sum: S::Vector, _after_a: Src, _after_b: Src) -> S::Vector {
        sum
    }
}

pub fn multiply(isa: Isa, block: &Block) {
    dispatch!(isa, simd => all_bands::<_, _, Floats>(Plain::<_, false>(simd), isa, block));
}
