//! AVX2 with FMA and F16C: 16 registers of 8 floats.

use super::Simd;
use std::arch::x86_64::*;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        cpufeatures::new!(features, "avx2", "fma", "f16c");
        features::get().then_some(Self(()))
    }

    /// AMD's Zen 1 and 2 multiply one vector of integers in a cycle, where they multiply two of floats.
    pub fn has_one_integer_multiplier(self) -> bool {
        /// Family 0x17, as the base and the extended family of CPUID's first leaf.
        const FIRST_ZENS: u32 = 0x0080_0F00;
        const FAMILY_BITS: u32 = 0x0FF0_0F00;
        static ANSWER: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
        ANSWER.get_or_init(|| __cpuid(1).eax & FAMILY_BITS == FIRST_ZENS)
    }
}

// SAFETY: only detection makes the token, and each access is of one vector or of the lanes named.
unsafe impl Simd for Avx2 {
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 2;
    type Vector = __m256;
    type Mask = __m256;
    type Square = [__m256; 8];

    enter_with!("avx2,fma,f16c");

    pin_in!(ymm_reg, __m256, "avx", "/* {0} */");

    intrinsics! {
        fn finish_streaming() -> () { _mm_sfence() }
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn sqrt(a: __m256) -> __m256 { _mm256_sqrt_ps(a) }
        fn add_integers(a: __m256, b: __m256) -> __m256 {
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
        fn add_pairs(a: __m256, b: __m256) -> __m256 {
            _mm256_castsi256_ps(_mm256_add_epi16(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
        fn shift_right(a: __m256, bits: u32) -> __m256 {
            _mm256_castsi256_ps(_mm256_srl_epi32(_mm256_castps_si256(a), _mm_cvtsi32_si128(bits as i32)))
        }
        fn splat_two(lanes: u64) -> __m256 { _mm256_castpd_ps(_mm256_set1_pd(f64::from_bits(lanes))) }
        fn sub_integers(a: __m256, b: __m256) -> __m256 {
            _mm256_castsi256_ps(_mm256_sub_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
        fn sub_pairs(a: __m256, b: __m256) -> __m256 {
            _mm256_castsi256_ps(_mm256_sub_epi16(_mm256_castps_si256(a), _mm256_castps_si256(b)))
        }
        fn xor_bits(a: __m256, mask: u32) -> __m256 { _mm256_xor_ps(a, _mm256_set1_ps(f32::from_bits(mask))) }
        fn shift_right_signed(a: __m256, bits: u32) -> __m256 {
            _mm256_castsi256_ps(_mm256_sra_epi32(_mm256_castps_si256(a), _mm_cvtsi32_si128(bits as i32)))
        }
        fn narrow_to_bytes(integers: [__m256; 4]) -> __m256 {
            let low = _mm256_packs_epi32(_mm256_castps_si256(integers[0]), _mm256_castps_si256(integers[1]));
            let high = _mm256_packs_epi32(_mm256_castps_si256(integers[2]), _mm256_castps_si256(integers[3]));
            // Packing works within each 128 bits.
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high), order))
        }
        fn and_bits(a: __m256, mask: u32) -> __m256 { _mm256_and_ps(a, _mm256_set1_ps(f32::from_bits(mask))) }
        fn round_to_pairs(low: __m256, high: __m256) -> __m256 {
            let low = _mm256_and_si256(_mm256_cvtps_epi32(low), _mm256_set1_epi32(0xFFFF));
            _mm256_castsi256_ps(_mm256_or_si256(low, _mm256_slli_epi32::<16>(_mm256_cvtps_epi32(high))))
        }
        fn integers_to_floats(a: __m256) -> __m256 { _mm256_cvtepi32_ps(_mm256_castps_si256(a)) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn max(a: __m256, b: __m256) -> __m256 { _mm256_max_ps(a, b) }
        fn min(a: __m256, b: __m256) -> __m256 { _mm256_min_ps(a, b) }
        fn max_or_nan(a: __m256, b: __m256) -> __m256 {
            _mm256_or_ps(_mm256_max_ps(a, b), _mm256_cmp_ps::<_CMP_UNORD_Q>(a, b))
        }
        fn raise_peak(peak: __m256, a: __m256) -> __m256 {
            // Without their signs, floats are ordered as their bits are, and NaN comes last.
            let magnitude = _mm256_and_si256(_mm256_castps_si256(a), _mm256_set1_epi32(i32::MAX));
            _mm256_castsi256_ps(_mm256_max_epu32(_mm256_castps_si256(peak), magnitude))
        }
        fn shift_into_exponent(a: __m256) -> __m256 {
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)))
        }
        fn greater(a: __m256, b: __m256) -> __m256 { _mm256_cmp_ps::<_CMP_GT_OQ>(a, b) }
        fn equal(a: __m256, b: __m256) -> __m256 { _mm256_cmp_ps::<_CMP_EQ_OQ>(a, b) }
        fn select(mask: __m256, set: __m256, clear: __m256) -> __m256 { _mm256_blendv_ps(clear, set, mask) }
        fn evens(a: __m256, b: __m256) -> __m256 {
            let pairs = _mm256_castps_pd(_mm256_shuffle_ps::<0b10_00_10_00>(a, b));
            _mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(pairs))
        }
        fn odds(a: __m256, b: __m256) -> __m256 {
            let pairs = _mm256_castps_pd(_mm256_shuffle_ps::<0b11_01_11_01>(a, b));
            _mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(pairs))
        }
        fn sum(a: __m256) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn transpose(rows: [__m256; 8]) -> [__m256; 8] {
            // Transpose the 4×4 blocks, then exchange the two off the diagonal.
            let mut blocks = rows;
            for i in [0, 4] {
                let low = [_mm256_unpacklo_ps(rows[i], rows[i + 1]), _mm256_unpacklo_ps(rows[i + 2], rows[i + 3])];
                let high = [_mm256_unpackhi_ps(rows[i], rows[i + 1]), _mm256_unpackhi_ps(rows[i + 2], rows[i + 3])];
                blocks[i] = _mm256_shuffle_ps::<0x44>(low[0], low[1]);
                blocks[i + 1] = _mm256_shuffle_ps::<0xEE>(low[0], low[1]);
                blocks[i + 2] = _mm256_shuffle_ps::<0x44>(high[0], high[1]);
                blocks[i + 3] = _mm256_shuffle_ps::<0xEE>(high[0], high[1]);
            }
            let mut columns = blocks;
            for i in 0..4 {
                columns[i] = _mm256_permute2f128_ps::<0x20>(blocks[i], blocks[i + 4]);
                columns[i + 4] = _mm256_permute2f128_ps::<0x31>(blocks[i], blocks[i + 4]);
            }
            columns
        }
    }

    /// In assembly, because a tile takes all the registers, and the compiler spills some if it may move the sums.
    #[inline(always)]
    fn mul_add_pairs(self, a: __m256, b: __m256, sums: __m256) -> __m256 {
        #[inline]
        #[target_feature(enable = "avx2")]
        fn in_place(a: __m256, b: __m256, mut sums: __m256) -> __m256 {
            // SAFETY: the instructions touch only the registers that are named.
            unsafe {
                std::arch::asm!(
                    "vpmaddwd {products}, {a}, {b}",
                    "vpaddd {sums}, {sums}, {products}",
                    a = in(ymm_reg) a,
                    b = in(ymm_reg) b,
                    sums = inout(ymm_reg) sums,
                    products = lateout(ymm_reg) _,
                    options(nomem, nostack, preserves_flags),
                );
            }
            sums
        }
        // SAFETY: the token proves that the CPU has the feature.
        unsafe { in_place(a, b, sums) }
    }

    /// A blend reads only the sign bit of its mask.
    #[inline(always)]
    fn sign_bit(self, a: __m256) -> __m256 {
        a
    }

    #[inline(always)]
    fn square(self, fill: __m256) -> [__m256; 8] {
        [fill; 8]
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn read_halves(self, from: *const u16) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const u8) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_castsi256_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn read_bytes_as_pairs(self, from: *const i8) -> __m256 {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_castsi256_ps(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: __m256) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn stream(self, to: *mut f32, value: __m256) {
        // SAFETY: the caller vouches for the memory and its alignment.
        unsafe { _mm256_stream_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn read_lanes(self, from: *const f32, lanes: Range<usize>, fill: __m256) -> __m256 {
        // SAFETY: masked lanes are not read.
        unsafe {
            // Computed and not looked up, so that the compiler hoists it out of loops.
            let numbers = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            let before = _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes.start as i32), numbers);
            let mask =
                _mm256_andnot_si256(before, _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes.end as i32), numbers));
            _mm256_or_ps(_mm256_maskload_ps(from, mask), _mm256_andnot_ps(_mm256_castsi256_ps(mask), fill))
        }
    }

    /// In pieces of 4, 2 and 1, because a masked store is microcoded on AMD before Zen 4.
    #[inline(always)]
    unsafe fn write_first(self, mut to: *mut f32, count: usize, value: __m256) {
        // SAFETY: the pieces add up to `count` floats.
        unsafe {
            let mut rest = _mm256_castps256_ps128(value);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (to, rest) = (to.add(4), _mm256_extractf128_ps::<1>(value));
            }
            if count & 2 != 0 {
                to.cast::<f64>().write_unaligned(_mm_cvtsd_f64(_mm_castps_pd(rest)));
                (to, rest) = (to.add(2), _mm_movehl_ps(rest, rest));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }
}
