//! NEON, which every AArch64 CPU has: 32 registers of 4 floats.

use super::Simd;
use std::arch::aarch64::*;

#[derive(Clone, Copy, Debug)]
pub struct Neon;

type V = float32x4_t;

// SAFETY: every CPU of the architecture has it, and each access is of one vector or of the lanes named.
unsafe impl Simd for Neon {
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 4;
    const MULTIPLIES_BY_LANE: bool = true;
    type Vector = V;
    type Mask = uint32x4_t;
    type Square = [V; 4];

    enter_with!();

    pin_in!(vreg, V, "neon", "/* {0:v} */");

    intrinsics! {
        fn splat(value: f32) -> V { vdupq_n_f32(value) }
        fn add(a: V, b: V) -> V { vaddq_f32(a, b) }
        fn add_integers(a: V, b: V) -> V { vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b))) }
        fn add_pairs(a: V, b: V) -> V { vreinterpretq_f32_s16(vaddq_s16(vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b))) }
        fn shift_right(a: V, bits: u32) -> V { vreinterpretq_f32_u32(vshlq_u32(vreinterpretq_u32_f32(a), vdupq_n_s32(-(bits as i32)))) }
        fn splat_two(lanes: u64) -> V { vreinterpretq_f32_u64(vdupq_n_u64(lanes)) }
        fn sub_integers(a: V, b: V) -> V { vreinterpretq_f32_s32(vsubq_s32(vreinterpretq_s32_f32(a), vreinterpretq_s32_f32(b))) }
        fn sub_pairs(a: V, b: V) -> V { vreinterpretq_f32_s16(vsubq_s16(vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b))) }
        fn xor_bits(a: V, mask: u32) -> V { vreinterpretq_f32_u32(veorq_u32(vreinterpretq_u32_f32(a), vdupq_n_u32(mask))) }
        fn shift_right_signed(a: V, bits: u32) -> V { vreinterpretq_f32_s32(vshlq_s32(vreinterpretq_s32_f32(a), vdupq_n_s32(-(bits as i32)))) }
        fn narrow_to_bytes(integers: [V; 4]) -> V {
            let low = vqmovn_high_s32(vqmovn_s32(vreinterpretq_s32_f32(integers[0])), vreinterpretq_s32_f32(integers[1]));
            let high = vqmovn_high_s32(vqmovn_s32(vreinterpretq_s32_f32(integers[2])), vreinterpretq_s32_f32(integers[3]));
            vreinterpretq_f32_u8(vqmovun_high_s16(vqmovun_s16(low), high))
        }
        fn and_bits(a: V, mask: u32) -> V { vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(a), vdupq_n_u32(mask))) }
        fn integers_to_floats(a: V) -> V { vcvtq_f32_s32(vreinterpretq_s32_f32(a)) }
        fn mul_add_pairs(a: V, b: V, sums: V) -> V {
            let [a, b] = [vreinterpretq_s16_f32(a), vreinterpretq_s16_f32(b)];
            let products = vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
            vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(sums), products))
        }
        fn sqrt(a: V) -> V { vsqrtq_f32(a) }
        fn sub(a: V, b: V) -> V { vsubq_f32(a, b) }
        fn mul(a: V, b: V) -> V { vmulq_f32(a, b) }
        fn div(a: V, b: V) -> V { vdivq_f32(a, b) }
        fn mul_add(a: V, b: V, c: V) -> V { vfmaq_f32(c, a, b) }
        fn scale_add(a: V, factor: f32, c: V) -> V { vfmaq_n_f32(c, a, factor) }
        fn scale_add_by_lane(a: V, factors: V, lane: usize, c: V) -> V {
            match lane {
                0 => vfmaq_laneq_f32::<0>(c, a, factors),
                1 => vfmaq_laneq_f32::<1>(c, a, factors),
                2 => vfmaq_laneq_f32::<2>(c, a, factors),
                _ => vfmaq_laneq_f32::<3>(c, a, factors),
            }
        }
        fn max(a: V, b: V) -> V { vmaxq_f32(a, b) }
        fn min(a: V, b: V) -> V { vminq_f32(a, b) }
        fn max_or_nan(a: V, b: V) -> V { vmaxq_f32(a, b) }
        fn shift_into_exponent(a: V) -> V { vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a))) }
        fn greater(a: V, b: V) -> uint32x4_t { vcgtq_f32(a, b) }
        fn equal(a: V, b: V) -> uint32x4_t { vceqq_f32(a, b) }
        fn sign_bit(a: V) -> uint32x4_t { vcltzq_s32(vreinterpretq_s32_f32(a)) }
        fn select(mask: uint32x4_t, set: V, clear: V) -> V { vbslq_f32(mask, set, clear) }
        fn evens(a: V, b: V) -> V { vuzp1q_f32(a, b) }
        fn odds(a: V, b: V) -> V { vuzp2q_f32(a, b) }
        fn sum(a: V) -> f32 { vaddvq_f32(a) }
        fn transpose(rows: [V; 4]) -> [V; 4] {
            let [a, b, c, d] = rows;
            let [e, f, g, h] = [vzip1q_f32(a, c), vzip1q_f32(b, d), vzip2q_f32(a, c), vzip2q_f32(b, d)];
            [vzip1q_f32(e, f), vzip2q_f32(e, f), vzip1q_f32(g, h), vzip2q_f32(g, h)]
        }
    }

    #[inline(always)]
    fn square(self, fill: V) -> [V; 4] {
        [fill; 4]
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> V {
        // SAFETY: the caller vouches for the memory.
        unsafe { from.cast::<V>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn read_halves(self, from: *const u16) -> V {
        // SAFETY: the caller vouches for the memory. The intrinsic for this cast would ask for a CPU with
        // half-precision arithmetic, which the conversion does not need.
        unsafe { vcvt_f32_f16(std::mem::transmute::<uint16x4_t, float16x4_t>(vld1_u16(from))) }
    }

    #[inline(always)]
    unsafe fn read_bytes(self, from: *const u8) -> V {
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
            vreinterpretq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn read_bytes_as_pairs(self, from: *const i8) -> V {
        // SAFETY: the caller vouches for the memory.
        unsafe { vreinterpretq_f32_s16(vmovl_s8(vld1_s8(from))) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32, value: V) {
        // SAFETY: the caller vouches for the memory.
        unsafe { vst1q_f32(to, value) }
    }
}
