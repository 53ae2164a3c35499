//! AVX-512F: 32 registers of 16 floats.

use super::{Simd, avx2::Avx2};
use std::arch::x86_64::*;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Avx512(Avx2);

impl Avx512 {
    pub fn detect() -> Option<Self> {
        cpufeatures::new!(features, "avx512f", "avx512vl", "avx512bw", "avx512dq");
        Avx2::detect().filter(|_| features::get()).map(Self)
    }

    pub fn narrow(self) -> Avx2 {
        self.0
    }
}

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as __mmask16
}

// SAFETY: only detection makes the token, and each access is of one vector or of the lanes named.
unsafe impl Simd for Avx512 {
    const LANES: usize = 16;
    const TILE_VECTORS: usize = 4;
    type Vector = __m512;
    type Mask = __mmask16;
    type Square = [__m512; 16];

    enter_with!("avx512f,avx512vl,avx512bw,avx512dq");

    pin_in!(zmm_reg, __m512, "avx512f", "/* {0} */");

    intrinsics! {
        fn finish_streaming() -> () { _mm_sfence() }
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn sqrt(a: __m512) -> __m512 { _mm512_sqrt_ps(a) }
        fn add_integers(a: __m512, b: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
        fn add_pairs(a: __m512, b: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_add_epi16(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
        fn shift_right(a: __m512, bits: u32) -> __m512 {
            _mm512_castsi512_ps(_mm512_srl_epi32(_mm512_castps_si512(a), _mm_cvtsi32_si128(bits as i32)))
        }
        fn splat_two(lanes: u64) -> __m512 { _mm512_castpd_ps(_mm512_set1_pd(f64::from_bits(lanes))) }
        fn sub_integers(a: __m512, b: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_sub_epi32(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
        fn sub_pairs(a: __m512, b: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_sub_epi16(_mm512_castps_si512(a), _mm512_castps_si512(b)))
        }
        fn xor_bits(a: __m512, mask: u32) -> __m512 { _mm512_xor_ps(a, _mm512_set1_ps(f32::from_bits(mask))) }
        fn shift_right_signed(a: __m512, bits: u32) -> __m512 {
            _mm512_castsi512_ps(_mm512_sra_epi32(_mm512_castps_si512(a), _mm_cvtsi32_si128(bits as i32)))
        }
        fn narrow_to_bytes(integers: [__m512; 4]) -> __m512 {
            let low = _mm512_packs_epi32(_mm512_castps_si512(integers[0]), _mm512_castps_si512(integers[1]));
            let high = _mm512_packs_epi32(_mm512_castps_si512(integers[2]), _mm512_castps_si512(integers[3]));
            // Packing works within each 128 bits.
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            _mm512_castsi512_ps(_mm512_permutexvar_epi32(order, _mm512_packus_epi16(low, high)))
        }
        fn and_bits(a: __m512, mask: u32) -> __m512 { _mm512_and_ps(a, _mm512_set1_ps(f32::from_bits(mask))) }
        fn round_to_pairs(low: __m512, high: __m512) -> __m512 {
            let low = _mm512_and_si512(_mm512_cvtps_epi32(low), _mm512_set1_epi32(0xFFFF));
            _mm512_castsi512_ps(_mm512_or_si512(low, _mm512_slli_epi32::<16>(_mm512_cvtps_epi32(high))))
        }
        fn mul_add_pairs(a: __m512, b: __m512, sums: __m512) -> __m512 {
            let products = _mm512_madd_epi16(_mm512_castps_si512(a), _mm512_castps_si512(b));
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(sums), products))
        }
        fn integers_to_floats(a: __m512) -> __m512 { _mm512_cvtepi32_ps(_mm512_castps_si512(a)) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn max_or_nan(a: __m512, b: __m512) -> __m512 {
            _mm512_mask_max_ps(a, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(a, a), a, b)
        }
        fn raise_peak(peak: __m512, a: __m512) -> __m512 {
            let magnitude = _mm512_castps_si512(_mm512_abs_ps(a));
            _mm512_castsi512_ps(_mm512_max_epu32(_mm512_castps_si512(peak), magnitude))
        }
        fn shift_into_exponent(a: __m512) -> __m512 {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)))
        }
        fn greater(a: __m512, b: __m512) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b) }
        fn equal(a: __m512, b: __m512) -> __mmask16 { _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b) }
        fn sign_bit(a: __m512) -> __mmask16 { _mm512_movepi32_mask(_mm512_castps_si512(a)) }
        fn select(mask: __mmask16, set: __m512, clear: __m512) -> __m512 { _mm512_mask_blend_ps(mask, clear, set) }
        fn evens(a: __m512, b: __m512) -> __m512 {
            let lanes = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            _mm512_permutex2var_ps(a, lanes, b)
        }
        fn odds(a: __m512, b: __m512) -> __m512 {
            let lanes = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
            _mm512_permutex2var_ps(a, lanes, b)
        }
        fn sum(a: __m512) -> f32 { _mm512_reduce_add_ps(a) }
        fn transpose(rows: [__m512; 16]) -> [__m512; 16] {
            // Transpose the 4×4 blocks, then the 4×4 arrangement of blocks.
            let mut blocks = rows;
            for i in [0, 4, 8, 12] {
                let low = [_mm512_unpacklo_ps(rows[i], rows[i + 1]), _mm512_unpacklo_ps(rows[i + 2], rows[i + 3])];
                let high = [_mm512_unpackhi_ps(rows[i], rows[i + 1]), _mm512_unpackhi_ps(rows[i + 2], rows[i + 3])];
                blocks[i] = _mm512_shuffle_ps::<0x44>(low[0], low[1]);
                blocks[i + 1] = _mm512_shuffle_ps::<0xEE>(low[0], low[1]);
                blocks[i + 2] = _mm512_shuffle_ps::<0x44>(high[0], high[1]);
                blocks[i + 3] = _mm512_shuffle_ps::<0xEE>(high[0], high[1]);
            }
            let mut columns = blocks;
            for i in 0..4 {
                let (a, b, c, d) = (blocks[i], blocks[i + 4], blocks[i + 8], blocks[i + 12]);
                let even = [_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0x88>(c, d)];
                let odd = [_mm512_shuffle_f32x4::<0xDD>(a, b), _mm512_shuffle_f32x4::<0xDD>(c, d)];
                columns[i] = _mm512_shuffle_f32x4::<0x88>(even[0], even[1]);
                columns[i + 4] = _mm512_shuffle_f32x4::<0x88>(odd[0], odd[1]);
                columns[i + 8] = _mm512_shuffle_f32x4::<0xDD>(even[0], even[1]);
                columns[i + 12] = _mm512_shuffle_f32x4::<0xDD>(odd[0], odd[1]);
            }
            columns
        }
    }

    #[inline(always)]
    fn square(self, fill: __m512) -> [__m512; 16] {
        [fill; 16]
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn read_halves(self, from: *const u16) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const u8) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_castsi512_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn read_bytes_as_pairs(self, from: *const i8) -> __m512 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_castsi512_ps(_mm512_cvtepi8_epi16(_mm256_loadu_si256(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: __m512) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut f32, value: __m512) {
        // SAFETY: the caller vouches for the memory and its alignment.
        unsafe { _mm512_stream_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn read_lanes(self, from: *const f32, lanes: Range<usize>, fill: __m512) -> __m512 {
        // SAFETY: masked lanes are not read.
        unsafe { _mm512_mask_loadu_ps(fill, first_lanes(lanes.end) & !first_lanes(lanes.start), from) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize, value: __m512) {
        // SAFETY: masked lanes are not written.
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), value) }
    }
}
