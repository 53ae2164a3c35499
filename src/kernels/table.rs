//! Any function of one byte.

use crate::simd::{Dst, Isa, Src};
#[cfg(target_arch = "x86_64")]
use crate::simd::{ShufflesBytes, Simd};

/// The entries that one shuffle picks from.
#[cfg(target_arch = "x86_64")]
const ROW: usize = 16;
const ENTRIES: usize = 1 << u8::BITS;

pub struct ByteTable {
    entries: [u8; ENTRIES],
    /// Each row less the one before, by exclusive or. Each half of the table starts afresh.
    #[cfg(target_arch = "x86_64")]
    differences: [[u8; ROW]; ENTRIES / ROW],
}

impl ByteTable {
    pub fn new(entries: [u8; ENTRIES]) -> Self {
        Self {
            entries,
            #[cfg(target_arch = "x86_64")]
            differences: bytemuck::cast::<[u8; ENTRIES], _>(std::array::from_fn(|at| {
                if at % (ENTRIES / 2) < ROW { entries[at] } else { entries[at] ^ entries[at - ROW] }
            })),
        }
    }

    /// The bytes may be the result itself.
    pub fn look_up(&self, isa: Isa, bytes: Src<u8>, to: Dst<u8>) {
        let done = match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => simd.enter(
                #[inline(always)]
                || self.by_shuffles(simd, bytes, to),
            ),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => simd.enter(
                #[inline(always)]
                || self.by_shuffles(simd, bytes, to),
            ),
            _ => 0,
        };
        let bytes = bytes.part(0, to.len());
        (done..to.len()).for_each(|at| to.set(at, self.entries[usize::from(bytes.get(at))]));
    }

    /// An index gets a difference from each row up to its own, after which it is negative. Gives how many it has done.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn by_shuffles<S: ShufflesBytes>(&self, simd: S, bytes: Src<u8>, to: Dst<u8>) -> usize {
        const TOP_BITS: u32 = 0x8080_8080;
        let width = S::LANES * size_of::<f32>();
        if to.len() < width {
            return 0;
        }
        let bytes = bytes.part(0, to.len());
        // The last vector may overlap the one before, so it is read before that is written.
        let last = bytes.skip(to.len() - width).cast::<f32>().load(simd, 0);
        for first in (0..to.len()).step_by(width) {
            let is_last = first + width >= to.len();
            let given = if is_last { last } else { bytes.skip(first).cast::<f32>().load(simd, 0) };
            let mut indices = [given, simd.xor_bits(given, TOP_BITS)];
            let mut results = simd.zero();
            for row in 0..ENTRIES / ROW / 2 {
                for half in 0..2 {
                    results = simd.xor_with_picked(
                        results,
                        &self.differences[half * ENTRIES / ROW / 2 + row],
                        indices[half],
                    );
                    indices[half] = simd.lower_bytes(indices[half], ROW as i8);
                }
            }
            to.store_bytes(simd, first.min(to.len() - width), results);
        }
        to.len()
    }
}
