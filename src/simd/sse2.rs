//! SSE2, which every x86-64 CPU has: 16 registers of 4 floats, and no fused multiply-add.

use super::Simd;
use std::arch::x86_64::*;

#[derive(Clone, Copy, Debug)]
pub struct Sse2;

// SAFETY: every CPU of the architecture has it, and each access is of one vector or of the lanes named.
unsafe impl Simd for Sse2 {
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 2;
    type Vector = __m128;
    type Mask = __m128;
    type Square = [__m128; 4];

    enter_with!();

    pin_in!(xmm_reg, __m128, "sse2", "/* {0} */");

    intrinsics! {
        fn splat(value: f32) -> __m128 { _mm_set1_ps(value) }
        fn add(a: __m128, b: __m128) -> __m128 { _mm_add_ps(a, b) }
        fn sub(a: __m128, b: __m128) -> __m128 { _mm_sub_ps(a, b) }
        fn mul(a: __m128, b: __m128) -> __m128 { _mm_mul_ps(a, b) }
        fn sqrt(a: __m128) -> __m128 { _mm_sqrt_ps(a) }
        fn add_integers(a: __m128, b: __m128) -> __m128 {
            _mm_castsi128_ps(_mm_add_epi32(_mm_castps_si128(a), _mm_castps_si128(b)))
        }
        fn add_pairs(a: __m128, b: __m128) -> __m128 {
            _mm_castsi128_ps(_mm_add_epi16(_mm_castps_si128(a), _mm_castps_si128(b)))
        }
        fn shift_right(a: __m128, bits: u32) -> __m128 {
            _mm_castsi128_ps(_mm_srl_epi32(_mm_castps_si128(a), _mm_cvtsi32_si128(bits as i32)))
        }
        fn splat_two(lanes: u64) -> __m128 { _mm_castpd_ps(_mm_set1_pd(f64::from_bits(lanes))) }
        fn sub_integers(a: __m128, b: __m128) -> __m128 {
            _mm_castsi128_ps(_mm_sub_epi32(_mm_castps_si128(a), _mm_castps_si128(b)))
        }
        fn sub_pairs(a: __m128, b: __m128) -> __m128 {
            _mm_castsi128_ps(_mm_sub_epi16(_mm_castps_si128(a), _mm_castps_si128(b)))
        }
        fn xor_bits(a: __m128, mask: u32) -> __m128 { _mm_xor_ps(a, _mm_set1_ps(f32::from_bits(mask))) }
        fn shift_right_signed(a: __m128, bits: u32) -> __m128 {
            _mm_castsi128_ps(_mm_sra_epi32(_mm_castps_si128(a), _mm_cvtsi32_si128(bits as i32)))
        }
        fn narrow_to_bytes(integers: [__m128; 4]) -> __m128 {
            let low = _mm_packs_epi32(_mm_castps_si128(integers[0]), _mm_castps_si128(integers[1]));
            let high = _mm_packs_epi32(_mm_castps_si128(integers[2]), _mm_castps_si128(integers[3]));
            _mm_castsi128_ps(_mm_packus_epi16(low, high))
        }
        fn and_bits(a: __m128, mask: u32) -> __m128 { _mm_and_ps(a, _mm_set1_ps(f32::from_bits(mask))) }
        fn round_to_pairs(low: __m128, high: __m128) -> __m128 {
            let low = _mm_and_si128(_mm_cvtps_epi32(low), _mm_set1_epi32(0xFFFF));
            _mm_castsi128_ps(_mm_or_si128(low, _mm_slli_epi32::<16>(_mm_cvtps_epi32(high))))
        }
        fn mul_add_pairs(a: __m128, b: __m128, sums: __m128) -> __m128 {
            let products = _mm_madd_epi16(_mm_castps_si128(a), _mm_castps_si128(b));
            _mm_castsi128_ps(_mm_add_epi32(_mm_castps_si128(sums), products))
        }
        fn integers_to_floats(a: __m128) -> __m128 { _mm_cvtepi32_ps(_mm_castps_si128(a)) }
        fn div(a: __m128, b: __m128) -> __m128 { _mm_div_ps(a, b) }
        fn mul_add(a: __m128, b: __m128, c: __m128) -> __m128 { _mm_add_ps(_mm_mul_ps(a, b), c) }
        fn max(a: __m128, b: __m128) -> __m128 { _mm_max_ps(a, b) }
        fn min(a: __m128, b: __m128) -> __m128 { _mm_min_ps(a, b) }
        fn max_or_nan(a: __m128, b: __m128) -> __m128 { _mm_or_ps(_mm_max_ps(a, b), _mm_cmpunord_ps(a, b)) }
        fn shift_into_exponent(a: __m128) -> __m128 { _mm_castsi128_ps(_mm_slli_epi32::<23>(_mm_castps_si128(a))) }
        fn greater(a: __m128, b: __m128) -> __m128 { _mm_cmpgt_ps(a, b) }
        fn equal(a: __m128, b: __m128) -> __m128 { _mm_cmpeq_ps(a, b) }
        fn sign_bit(a: __m128) -> __m128 { _mm_castsi128_ps(_mm_srai_epi32::<31>(_mm_castps_si128(a))) }
        fn select(mask: __m128, set: __m128, clear: __m128) -> __m128 {
            _mm_or_ps(_mm_and_ps(mask, set), _mm_andnot_ps(mask, clear))
        }
        fn evens(a: __m128, b: __m128) -> __m128 { _mm_shuffle_ps::<0b10_00_10_00>(a, b) }
        fn odds(a: __m128, b: __m128) -> __m128 { _mm_shuffle_ps::<0b11_01_11_01>(a, b) }
        fn sum(a: __m128) -> f32 {
            let two = _mm_add_ps(a, _mm_movehl_ps(a, a));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_shuffle_ps::<1>(two, two)))
        }
        fn transpose(rows: [__m128; 4]) -> [__m128; 4] {
            let [mut a, mut b, mut c, mut d] = rows;
            _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
            [a, b, c, d]
        }
    }

    #[inline(always)]
    fn square(self, fill: __m128) -> [__m128; 4] {
        [fill; 4]
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> __m128 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm_loadu_ps(from) }
    }

    /// Integer arithmetic, because the usual multiplication would meet flush-to-zero on subnormals.
    #[inline(always)]
    unsafe fn read_halves(self, from: *const u16) -> __m128 {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let halves = _mm_unpacklo_epi16(_mm_loadl_epi64(from.cast()), _mm_setzero_si128());
            let magnitude = _mm_and_si128(halves, _mm_set1_epi32(0x7FFF));
            let sign = _mm_slli_epi32::<16>(_mm_xor_si128(halves, magnitude));
            let normal = _mm_add_epi32(_mm_slli_epi32::<13>(magnitude), _mm_set1_epi32((127 - 15) << 23));
            let subnormal = _mm_mul_ps(_mm_cvtepi32_ps(magnitude), _mm_set1_ps(1.0 / (1 << 24) as f32));
            let is_subnormal = _mm_castsi128_ps(_mm_cmplt_epi32(magnitude, _mm_set1_epi32(0x400)));
            let not_finite = _mm_cmpgt_epi32(magnitude, _mm_set1_epi32(0x7BFF));
            let not_finite = _mm_and_si128(not_finite, _mm_castps_si128(_mm_set1_ps(f32::INFINITY)));
            let value = self.select(is_subnormal, subnormal, _mm_castsi128_ps(normal));
            _mm_or_ps(value, _mm_castsi128_ps(_mm_or_si128(sign, not_finite)))
        }
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const u8) -> __m128 {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let pairs = _mm_unpacklo_epi8(_mm_loadu_si32(from), _mm_setzero_si128());
            _mm_castsi128_ps(_mm_unpacklo_epi16(pairs, _mm_setzero_si128()))
        }
    }

    #[inline(always)]
    unsafe fn read_bytes_as_pairs(self, from: *const i8) -> __m128 {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let bytes = _mm_loadl_epi64(from.cast());
            _mm_castsi128_ps(_mm_srai_epi16::<8>(_mm_unpacklo_epi8(bytes, bytes)))
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: __m128) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm_storeu_ps(to, value) }
    }
}
