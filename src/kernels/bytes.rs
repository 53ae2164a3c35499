//! Exact products of unsigned bytes with signed ones, as sums of 32 bits that wrap.
//!
//! A *quad* is four bytes that follow one another in depth. B is `[panel][quad][column]` on every CPU. A is staged band
//! by band, in the form that the CPU multiplies.

use super::typed::map;
#[cfg(target_arch = "aarch64")]
use crate::simd::NeonBytes;
#[cfg(target_arch = "x86_64")]
use crate::simd::{Avx512Bytes, AvxVnniBytes};
use crate::simd::{Dst, Isa, Multiplier, PANEL, Plain, Simd, Src, TILE_ROWS, dispatch};

pub const QUAD: usize = 4;
/// The most words that a quad of A is staged as.
pub const MAX_PARTS: usize = 2;

/// `c = (a − zero) · b`.
#[derive(Clone, Copy)]
pub struct ByteBlock<'a> {
    pub rows: usize,
    pub columns: usize,
    pub quads: usize,
    /// Dense.
    pub a: Src<'a, u32>,
    pub zero: i32,
    /// Whole panels, and the sum of each of their columns.
    pub b: Src<'a>,
    pub column_sums: Src<'a, i32>,
    pub c: Dst<'a>,
    pub c_row: usize,
    /// Room for a band of A.
    pub staged: Dst<'a, u32>,
}

/// How a CPU multiplies quads.
trait Form {
    /// The words that a quad becomes.
    const PARTS: usize = 1;
    /// What staging takes from each byte of A.
    const SHIFT: i32 = 0;

    fn part_of_a(quad: u32, part: usize) -> u32;

    #[inline(always)]
    fn part_of_b<S: Simd>(_simd: S, quads: S::Vector, _part: usize) -> S::Vector {
        quads
    }
}

/// As they are, if `SHIFT` is 0. With 128 those of A become signed too.
#[cfg(any(test, target_arch = "x86_64", target_arch = "aarch64"))]
struct Quads<const SHIFT: u8>;

#[cfg(any(test, target_arch = "x86_64", target_arch = "aarch64"))]
impl<const SHIFT: u8> Form for Quads<SHIFT> {
    const SHIFT: i32 = SHIFT as i32;

    #[inline(always)]
    fn part_of_a(quad: u32, _part: usize) -> u32 {
        quad ^ u32::from_ne_bytes([SHIFT; QUAD])
    }
}

/// As two pairs of 16 bits, which no product saturates.
struct Pairs;

impl Form for Pairs {
    const PARTS: usize = 2;

    #[inline(always)]
    fn part_of_a(quad: u32, part: usize) -> u32 {
        quad >> (8 * part) & 0x00FF_00FF
    }

    #[inline(always)]
    fn part_of_b<S: Simd>(simd: S, quads: S::Vector, part: usize) -> S::Vector {
        if part == 0 { simd.even_bytes(quads) } else { simd.odd_bytes(quads) }
    }
}

pub fn multiply_bytes(isa: Isa, block: &ByteBlock) {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512(simd) => {
            if let Some(fused) = Avx512Bytes::detect(simd) {
                return all_bands::<_, _, Quads<0>>(fused, block);
            }
        }
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(simd) => {
            if let Some(fused) = AvxVnniBytes::detect(simd) {
                return all_bands::<_, _, Quads<0>>(fused, block);
            }
        }
        #[cfg(target_arch = "aarch64")]
        Isa::Neon(simd) => {
            if let Some(fused) = NeonBytes::detect(simd) {
                return all_bands::<_, _, Quads<128>>(fused, block);
            }
        }
        _ => {}
    }
    dispatch!(isa, simd => all_bands::<_, _, Pairs>(Plain::<_, true>(simd), block));
}

/// For a test's model of an instruction that takes unsigned bytes of A, or signed ones.
#[cfg(test)]
pub fn multiply_quads_by<S: Simd>(multiplier: impl Multiplier<S>, is_signed: bool, block: &ByteBlock) {
    if is_signed {
        all_bands::<_, _, Quads<128>>(multiplier, block)
    } else {
        all_bands::<_, _, Quads<0>>(multiplier, block)
    }
}

#[inline(always)]
fn all_bands<S: Simd, M: Multiplier<S>, F: Form>(multiplier: M, block: &ByteBlock) {
    const SHORT_ROWS: usize = TILE_ROWS / 2;
    let mut first = 0;
    while first < block.rows {
        first += match block.rows - first {
            TILE_ROWS.. => band::<S, M, F, TILE_ROWS>(multiplier, block, first),
            SHORT_ROWS.. => band::<S, M, F, SHORT_ROWS>(multiplier, block, first),
            _ => band::<S, M, F, 1>(multiplier, block, first),
        };
    }
}

/// Gives its number of rows.
#[inline(always)]
fn band<S: Simd, M: Multiplier<S>, F: Form, const ROWS: usize>(
    multiplier: M,
    block: &ByteBlock,
    first: usize,
) -> usize {
    multiplier.enter(
        #[inline(always)]
        || {
            let len = ROWS * block.quads;
            for part in 0..F::PARTS {
                map(
                    block.a.skip(first * block.quads),
                    block.staged.part(part * len, len),
                    #[inline(always)]
                    |quad| F::part_of_a(quad, part),
                );
            }
        },
    );
    // One row needs more vectors, to hide the latency of its sums.
    if const { S::TILE_VECTORS == 4 || ROWS == 1 } {
        multiplier.enter(
            #[inline(always)]
            || tiles::<S, M, F, ROWS, 4>(multiplier, block, first),
        );
    } else {
        multiplier.enter(
            #[inline(always)]
            || tiles::<S, M, F, ROWS, 2>(multiplier, block, first),
        );
    }
    ROWS
}

#[inline(always)]
fn tiles<S: Simd, M: Multiplier<S>, F: Form, const ROWS: usize, const VECTORS: usize>(
    multiplier: M,
    block: &ByteBlock,
    first_row: usize,
) {
    let simd = multiplier.simd();
    let quads = block.quads;
    let a = block.staged.src().cast::<f32>().rows([(F::PARTS, ROWS * quads), (ROWS, quads), (quads, 1)], 1);
    let last_column = block.columns.next_multiple_of(S::LANES) - S::LANES;
    for first in (0..block.columns).step_by(VECTORS * S::LANES) {
        let mut b = [block.b.rows([(quads, PANEL)], S::LANES); VECTORS];
        let mut sums = [[simd.zero(); VECTORS]; ROWS];
        for vector in 0..VECTORS {
            // Spare vectors repeat the last.
            let column = (first + vector * S::LANES).min(last_column);
            b[vector] = block
                .b
                .skip(column / PANEL * PANEL * quads + column % PANEL)
                .rows([(quads, PANEL)], S::LANES);
            let column_sums = block.column_sums.part(column, S::LANES);
            let mut start = [0.0; PANEL];
            for lane in 0..S::LANES {
                start[lane] = bytemuck::cast(column_sums.get(lane).wrapping_mul(F::SHIFT - block.zero));
            }
            unrolled!(row in 0..ROWS, { sums[row][vector] = simd.vector_of(&start) });
        }
        for quad in 0..quads {
            for part in 0..F::PARTS {
                let columns = each!(simd, vector < VECTORS => F::part_of_b(simd, b[vector].at([quad]).load(simd, 0), part));
                unrolled!(row in 0..ROWS, {
                    let factor = simd.pin(simd.splat(a.at([part, row, quad]).get(0)));
                    for vector in 0..VECTORS {
                        sums[row][vector] = simd.pin(multiplier.mul_add(factor, columns[vector], sums[row][vector]));
                    }
                });
            }
        }
        unrolled!(row in 0..ROWS, {
            let c = block.c.part((first_row + row) * block.c_row, block.columns).skip(first);
            if c.len() >= VECTORS * S::LANES {
                c.store_vectors(simd, 0, sums[row]);
            } else {
                let mut spilled = [[0.0; PANEL]; VECTORS];
                Dst::new(spilled.as_flattened_mut()).store_vectors(simd, 0, sums[row]);
                c.copy_from(Src::new(&spilled.as_flattened()[..c.len()]));
            }
        });
    }
}
