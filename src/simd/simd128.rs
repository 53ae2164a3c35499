//! WebAssembly's vectors of 4 floats, which have no fused multiply-add. A module that is built with them does not
//! load where they are missing.

use super::Simd;
use std::arch::wasm32::*;

#[derive(Clone, Copy, Debug)]
pub struct Simd128;

// SAFETY: the whole module needs these instructions, and each access is of one vector.
unsafe impl Simd for Simd128 {
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 2;
    type Vector = v128;
    type Mask = v128;
    type Square = [v128; 4];

    enter_with!();

    intrinsics! {
        fn splat(value: f32) -> v128 { f32x4_splat(value) }
        fn add(a: v128, b: v128) -> v128 { f32x4_add(a, b) }
        fn sub(a: v128, b: v128) -> v128 { f32x4_sub(a, b) }
        fn mul(a: v128, b: v128) -> v128 { f32x4_mul(a, b) }
        fn sqrt(a: v128) -> v128 { f32x4_sqrt(a) }
        fn add_integers(a: v128, b: v128) -> v128 { i32x4_add(a, b) }
        fn add_pairs(a: v128, b: v128) -> v128 { i16x8_add(a, b) }
        fn shift_right(a: v128, bits: u32) -> v128 { u32x4_shr(a, bits) }
        fn splat_two(lanes: u64) -> v128 { u64x2_splat(lanes) }
        fn sub_integers(a: v128, b: v128) -> v128 { i32x4_sub(a, b) }
        fn sub_pairs(a: v128, b: v128) -> v128 { i16x8_sub(a, b) }
        fn xor_bits(a: v128, mask: u32) -> v128 { v128_xor(a, u32x4_splat(mask)) }
        fn shift_right_signed(a: v128, bits: u32) -> v128 { i32x4_shr(a, bits) }
        fn narrow_to_bytes(integers: [v128; 4]) -> v128 {
            u8x16_narrow_i16x8(i16x8_narrow_i32x4(integers[0], integers[1]), i16x8_narrow_i32x4(integers[2], integers[3]))
        }
        fn and_bits(a: v128, mask: u32) -> v128 { v128_and(a, u32x4_splat(mask)) }
        fn round_to_pairs(low: v128, high: v128) -> v128 {
            // The sum with this has the rounded value in its low bits, which is quicker than a saturating conversion.
            let rounder = f32x4_splat((3 << 22) as f32);
            i16x8_shuffle::<0, 8, 2, 10, 4, 12, 6, 14>(f32x4_add(low, rounder), f32x4_add(high, rounder))
        }
        fn mul_add_pairs(a: v128, b: v128, sums: v128) -> v128 { i32x4_add(sums, i32x4_dot_i16x8(a, b)) }
        fn integers_to_floats(a: v128) -> v128 { f32x4_convert_i32x4(a) }
        fn div(a: v128, b: v128) -> v128 { f32x4_div(a, b) }
        fn mul_add(a: v128, b: v128, c: v128) -> v128 { f32x4_add(f32x4_mul(a, b), c) }
        fn max(a: v128, b: v128) -> v128 { f32x4_pmax(b, a) }
        fn min(a: v128, b: v128) -> v128 { f32x4_pmin(b, a) }
        fn max_or_nan(a: v128, b: v128) -> v128 { v128_or(f32x4_pmax(b, a), f32x4_ne(a, a)) }
        fn shift_into_exponent(a: v128) -> v128 { i32x4_shl(a, 23) }
        fn greater(a: v128, b: v128) -> v128 { f32x4_gt(a, b) }
        fn equal(a: v128, b: v128) -> v128 { f32x4_eq(a, b) }
        fn sign_bit(a: v128) -> v128 { i32x4_shr(a, 31) }
        fn select(mask: v128, set: v128, clear: v128) -> v128 { v128_bitselect(set, clear, mask) }
        fn evens(a: v128, b: v128) -> v128 { i32x4_shuffle::<0, 2, 4, 6>(a, b) }
        fn odds(a: v128, b: v128) -> v128 { i32x4_shuffle::<1, 3, 5, 7>(a, b) }
        fn sum(a: v128) -> f32 {
            let two = f32x4_add(a, i32x4_shuffle::<2, 3, 2, 3>(a, a));
            f32x4_extract_lane::<0>(two) + f32x4_extract_lane::<1>(two)
        }
        fn transpose(rows: [v128; 4]) -> [v128; 4] {
            let [a, b, c, d] = rows;
            let (low, high) = (i32x4_shuffle::<0, 4, 1, 5>, i32x4_shuffle::<2, 6, 3, 7>);
            let [e, f, g, h] = [low(a, c), low(b, d), high(a, c), high(b, d)];
            [low(e, f), high(e, f), low(g, h), high(g, h)]
        }
        fn square(fill: v128) -> [v128; 4] { [fill; 4] }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> v128 {
        // SAFETY: the caller vouches for the memory.
        unsafe { v128_load(from.cast()) }
    }

    /// Moved into place, a half is the float that is 2¹¹² times too small. Subnormals are never flushed here.
    #[inline(always)]
    unsafe fn read_halves(self, from: *const u16) -> v128 {
        const REBIAS: f32 = f32::from_bits((127 + 112) << 23);
        // SAFETY: the caller vouches for the memory.
        let halves = unsafe { u32x4_load_extend_u16x4(from) };
        let magnitude = v128_and(halves, i32x4_splat(0x7FFF));
        let sign = i32x4_shl(v128_xor(halves, magnitude), 16);
        let not_finite = v128_and(i32x4_gt(magnitude, i32x4_splat(0x7BFF)), f32x4_splat(f32::INFINITY));
        v128_or(f32x4_mul(i32x4_shl(magnitude, 13), f32x4_splat(REBIAS)), v128_or(sign, not_finite))
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const u8) -> v128 {
        // SAFETY: the caller vouches for the memory.
        unsafe { u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(v128_load32_zero(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn read_bytes_as_pairs(self, from: *const i8) -> v128 {
        // SAFETY: the caller vouches for the memory.
        unsafe { i16x8_load_extend_i8x8(from) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: v128) {
        // SAFETY: the caller vouches for the memory.
        unsafe { v128_store(to.cast(), value) }
    }
}
