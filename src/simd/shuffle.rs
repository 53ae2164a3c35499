//! Picking bytes from a row of 16, which the wide instruction sets of x86 do for a whole vector at once.

use super::Simd;
use super::{avx2::Avx2, avx512::Avx512};
use std::arch::x86_64::*;

pub trait ShufflesBytes: Simd {
    /// Each byte of `indices` picks by its lower four bits, or picks zero if it is negative.
    fn xor_with_picked(self, others: Self::Vector, row: &[u8; 16], indices: Self::Vector) -> Self::Vector;

    /// Subtracts from each signed byte, and saturates.
    fn lower_bytes(self, bytes: Self::Vector, amount: i8) -> Self::Vector;
}

impl ShufflesBytes for Avx2 {
    intrinsics! {
        fn xor_with_picked(others: __m256, row: &[u8; 16], indices: __m256) -> __m256 {
            let picked = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytemuck::cast(*row)), _mm256_castps_si256(indices));
            _mm256_xor_ps(others, _mm256_castsi256_ps(picked))
        }
        fn lower_bytes(bytes: __m256, amount: i8) -> __m256 {
            _mm256_castsi256_ps(_mm256_subs_epi8(_mm256_castps_si256(bytes), _mm256_set1_epi8(amount)))
        }
    }
}

impl ShufflesBytes for Avx512 {
    intrinsics! {
        fn xor_with_picked(others: __m512, row: &[u8; 16], indices: __m512) -> __m512 {
            let picked = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(bytemuck::cast(*row)), _mm512_castps_si512(indices));
            _mm512_xor_ps(others, _mm512_castsi512_ps(picked))
        }
        fn lower_bytes(bytes: __m512, amount: i8) -> __m512 {
            _mm512_castsi512_ps(_mm512_subs_epi8(_mm512_castps_si512(bytes), _mm512_set1_epi8(amount)))
        }
    }
}
