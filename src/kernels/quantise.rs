//! Conversions between floats and the bytes that stand for them.

use super::element::ElementType;
use super::typed::{map, zip_three};
use crate::simd::{Dst, Isa, Src, dispatch};

/// Adding it to a small float rounds that to even, and leaves the integer in the lowest bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// Whether bytes are signed. The kernels see all as unsigned, and flip the top bit of signed ones, which adds 128.
#[derive(Clone, Copy)]
pub struct Sign(u8);

impl Sign {
    pub fn of(element: ElementType) -> Self {
        Self(if element == ElementType::I8 { 0x80 } else { 0 })
    }

    #[inline(always)]
    fn unsigned(self, byte: u8) -> i16 {
        (byte ^ self.0).into()
    }

    /// `zero + steps`, rounded to even and saturated. NaN gives the lowest.
    #[inline(always)]
    fn byte_at(self, zero: u8, steps: f32) -> u8 {
        const REACH: f32 = u8::MAX as f32;
        let raised = if steps > -REACH { steps } else { -REACH };
        let held = if raised < REACH { raised } else { REACH };
        let whole = (held + ROUNDER).to_bits() as i16;
        whole.wrapping_add(self.unsigned(zero)).clamp(0, u8::MAX.into()) as u8 ^ self.0
    }
}

pub fn quantise(isa: Isa, sign: Sign, floats: Src, scales: Src, zeros: Src<u8>, to: Dst<u8>) {
    dispatch!(isa, simd => zip_three(floats, scales, zeros, to, #[inline(always)] |x, scale, zero| sign.byte_at(zero, x / scale)));
}

pub fn dequantise(isa: Isa, sign: Sign, bytes: Src<u8>, scales: Src, zeros: Src<u8>, to: Dst) {
    dispatch!(isa, simd => zip_three(bytes, scales, zeros, to, #[inline(always)] |byte, scale, zero| {
        f32::from(sign.unsigned(byte) - sign.unsigned(zero)) * scale
    }));
}

/// One scale and one zero point for a whole tensor.
#[derive(Clone, Copy)]
pub struct Rounding {
    pub sign: Sign,
    pub scale: f32,
    pub zero: u8,
}

impl Rounding {
    /// As [`quantise`], but it multiplies by the reciprocal, so a value next to a half may go the other way.
    pub fn apply(self, isa: Isa, floats: Src, to: Dst<u8>) {
        let Self { sign, scale, zero } = self;
        let factor = 1.0 / scale;
        if factor.is_normal() {
            dispatch!(isa, simd => map(floats, to, #[inline(always)] |x| sign.byte_at(zero, x * factor)));
        } else {
            (0..to.len()).for_each(|at| to.set(at, sign.byte_at(zero, floats.get(at) / scale)));
        }
    }
}
