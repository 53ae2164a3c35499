//! A row of inputs in the form that multiplies codes. It is cut into *runs* of a few words, each within one block.
//!
//! A staged run has what its words need, and then two floats: their scale, and the negated sum of the inputs, which the zero
//! point multiplies.

use super::{Coding, weight_of_place};
use crate::kernels::bytes::has_fused_quads;
use crate::kernels::quantise::ROUNDER;
use crate::simd::{Dst, Isa, Src, dispatch};

pub(super) const RUN_TERMS: usize = 2;
/// The codes of 4 bits in a word, and the quads that their inputs are.
const HALF_BYTES: usize = 8;
pub(super) const QUADS_FOR_A_WORD: usize = 2;
/// No more inputs share a scale, and sums of 16 bits hold no more products.
const MAX_RUN_OF_BYTES: usize = 32;
/// Longer runs would lose bits when the zero point's share is taken off.
const MAX_RUN_OF_FLOATS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Staging {
    /// Each input divided by the weight of its place. Nothing is rounded.
    Floats,
    /// For codes of 4 bits: a quad of signed bytes for the lower halves of a word's bytes, and one for the upper halves.
    Bytes,
}

impl Staging {
    /// Whether the CPU multiplies bytes faster than floats.
    pub fn has_fast_bytes(isa: Isa) -> bool {
        #[cfg(target_arch = "x86_64")]
        if let Isa::Avx2(_) | Isa::Avx512(_) = isa {
            return true;
        }
        has_fused_quads(isa)
    }

    pub(super) fn run_words(self, coding: &Coding) -> usize {
        let most = if self == Self::Bytes { MAX_RUN_OF_BYTES } else { MAX_RUN_OF_FLOATS } / coding.places();
        most.min(1 << coding.block_words.trailing_zeros())
    }

    pub(super) fn run_floats(self, coding: &Coding) -> usize {
        let for_a_word = if self == Self::Bytes { QUADS_FOR_A_WORD } else { coding.places() };
        self.run_words(coding) * for_a_word + RUN_TERMS
    }

    pub fn row_floats(self, coding: &Coding) -> usize {
        coding.words() / self.run_words(coding) * self.run_floats(coding)
    }

    /// The row may be shorter than a column of codes.
    pub fn stage(self, isa: Isa, coding: &Coding, row: Src, to: Dst) {
        let len = self.run_words(coding) * coding.places();
        let floats = self.run_floats(coding);
        let weights: [f32; HALF_BYTES] =
            std::array::from_fn(|place| 1.0 / weight_of_place(coding.places(), place % coding.places()));
        dispatch!(isa, simd => for run in 0..to.len() / floats {
            let inputs = row.skip(row.len().min(run * len));
            let staged = to.part(run * floats, floats);
            match self {
                Self::Bytes => stage_bytes(padded(inputs, len), staged),
                Self::Floats => stage_floats(padded(inputs, len), &weights, staged),
            }
        });
    }
}

/// At most `len` inputs, followed by zeros.
#[inline(always)]
fn padded<const N: usize>(inputs: Src, len: usize) -> [f32; N] {
    if len == N && inputs.len() >= N {
        return inputs.array(0);
    }
    let mut run = [0.0; N];
    Dst::new(&mut run).copy_from(inputs.part(0, len.min(inputs.len())));
    run
}

#[inline(always)]
fn write_run<const N: usize>(words: [f32; N], terms: [f32; RUN_TERMS], to: Dst) {
    let len = to.len() - RUN_TERMS;
    if len == N {
        to.set_array(0, words)
    } else {
        to.copy_from(Src::new(&words[..len]))
    }
    to.set_array(len, terms);
}

#[inline(always)]
fn stage_floats(mut inputs: [f32; MAX_RUN_OF_FLOATS], weights: &[f32; HALF_BYTES], to: Dst) {
    let mut sums = [0.0; HALF_BYTES];
    for at in 0..MAX_RUN_OF_FLOATS {
        sums[at % HALF_BYTES] += inputs[at];
        inputs[at] *= weights[at % HALF_BYTES];
    }
    write_run(inputs, [1.0, -sums.iter().sum::<f32>()], to);
}

/// An input that is not finite makes the scale so.
#[inline(always)]
fn stage_bytes(inputs: [f32; MAX_RUN_OF_BYTES], to: Dst) {
    const LARGEST: f32 = i8::MAX as f32;
    // Without their signs, floats are ordered as their bits are, and NaN comes last.
    let mut peak = (f32::MIN_POSITIVE * LARGEST).to_bits();
    for input in inputs {
        peak = peak.max(input.abs().to_bits());
    }
    let scale = f32::from_bits(peak) / LARGEST;
    let factor = 1.0 / scale;
    let mut bytes = [0i8; MAX_RUN_OF_BYTES];
    let mut sum = 0i32;
    for at in 0..MAX_RUN_OF_BYTES {
        bytes[at] = (inputs[at] * factor + ROUNDER).to_bits() as i8;
        sum += i32::from(bytes[at]);
    }
    let mut quads = bytes;
    for at in 0..MAX_RUN_OF_BYTES {
        let place = at % HALF_BYTES;
        quads[at - place + place % 2 * (HALF_BYTES / 2) + place / 2] = bytes[at];
    }
    write_run::<{ MAX_RUN_OF_BYTES / size_of::<f32>() }>(
        bytemuck::cast(quads),
        [scale, -scale * sum as f32],
        to,
    );
}
