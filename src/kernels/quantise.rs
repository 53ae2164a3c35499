//! Conversions between floats and the bytes that stand for them.

use super::element::ElementType;
use super::typed::zip_three;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};
use std::hash::{Hash, Hasher};

/// Those that are narrowed to one of bytes.
pub(super) const VECTORS: usize = 4;
const LONGEST_GROUP: usize = VECTORS * PANEL;

/// Adding it to a small float rounds that to even, and leaves the integer in the lowest bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// Whether bytes are signed. The kernels see all as unsigned, and flip the top bit of signed ones, which adds 128.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Sign(u8);

impl Sign {
    pub fn of(element: ElementType) -> Self {
        Self(if element == ElementType::I8 { 0x80 } else { 0 })
    }

    pub fn element(self) -> ElementType {
        if self.0 == 0 { ElementType::U8 } else { ElementType::I8 }
    }

    #[inline(always)]
    fn unsigned(self, byte: u8) -> i16 {
        (byte ^ self.0).into()
    }

    /// The bytes of `zeros + steps`, rounded to even and saturated. The zeros are unsigned integers. NaN gives some byte.
    #[inline(always)]
    fn round<S: Simd, const N: usize>(
        self,
        simd: S,
        steps: [S::Vector; N],
        zeros: [S::Vector; N],
    ) -> S::Vector {
        const REACH: f32 = u8::MAX as f32;
        let mut integers = [simd.zero(); VECTORS];
        for vector in 0..VECTORS {
            let held = simd.min(simd.splat(REACH), simd.max(simd.splat(-REACH), steps[vector % N]));
            let shift = simd.sub_integers(zeros[vector % N], simd.splat(ROUNDER));
            integers[vector] = simd.add_integers(simd.add(held, simd.splat(ROUNDER)), shift);
        }
        simd.xor_bits(simd.narrow_to_bytes(integers), u32::from_ne_bytes([self.0; 4]))
    }
}

/// It takes its operands' lines, and the result's.
type GroupKernel<'a, const LINES: usize> = dyn Fn([Src<u8>; LINES], Dst<u8>) + 'a;

/// Calls `kernel` with lines of whole groups, which are padded copies at the end. Each comes with the size of its elements.
pub(super) fn in_groups<const LINES: usize>(
    isa: Isa,
    lines: [(Src<u8>, usize); LINES],
    to: Dst<u8>,
    kernel: &GroupKernel<LINES>,
) {
    let group = VECTORS * isa.lanes();
    let rest = to.len() % group;
    let whole = to.len() - rest;
    kernel(lines.map(|(line, _)| line), to.part(0, whole));
    if rest > 0 {
        let padded = lines.map(|(line, size)| {
            let mut copy = [0; LONGEST_GROUP * size_of::<f32>()];
            Dst::new(&mut copy).copy_from(line.part(whole * size, rest * size));
            copy
        });
        let mut bytes = [0; LONGEST_GROUP];
        kernel(padded.each_ref().map(|copy| Src::new(copy)), Dst::new(&mut bytes[..group]));
        to.skip(whole).copy_from(Src::new(&bytes[..rest]));
    }
}

/// The result may start where `floats` does.
pub fn quantise(isa: Isa, sign: Sign, floats: Src<u8>, scales: Src<u8>, zeros: Src<u8>, to: Dst<u8>) {
    let lines = [(floats, size_of::<f32>()), (scales, size_of::<f32>()), (zeros, 1)];
    in_groups(isa, lines, to, &|[floats, scales, zeros], to| {
        dispatch!(isa, simd => for at in (0..to.len()).step_by(VECTORS * simd.lanes()) {
            let values: [_; VECTORS] = floats.cast::<f32>().load_vectors(simd, at);
            let scales: [_; VECTORS] = scales.cast::<f32>().load_vectors(simd, at);
            let steps = each!(simd, vector < VECTORS => simd.div(values[vector], scales[vector]));
            let zeros = zeros.part(at, VECTORS * simd.lanes());
            let zeros = each!(simd, vector < VECTORS => simd.xor_bits(zeros.load_bytes(simd, vector * simd.lanes()), sign.0.into()));
            to.store_bytes(simd, at, sign.round(simd, steps, zeros));
        });
    });
}

pub fn dequantise(isa: Isa, sign: Sign, bytes: Src<u8>, scales: Src, zeros: Src<u8>, to: Dst) {
    dispatch!(isa, simd => zip_three(bytes, scales, zeros, to, #[inline(always)] |byte, scale, zero| {
        f32::from(sign.unsigned(byte) - sign.unsigned(zero)) * scale
    }));
}

/// One scale and one zero point for a whole tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rounding {
    pub sign: Sign,
    pub scale: f32,
    pub zero: u8,
}

impl Hash for Rounding {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.sign, self.scale.to_bits(), self.zero).hash(state);
    }
}

impl Rounding {
    pub fn quantise(self, isa: Isa, floats: Src, to: Dst<u8>) {
        in_groups(isa, [(floats.cast(), size_of::<f32>())], to, &|[floats], to| {
            dispatch!(isa, simd => for at in (0..to.len()).step_by(VECTORS * simd.lanes()) {
                to.store_bytes(simd, at, self.bytes_of(simd, floats.cast::<f32>().load_vectors(simd, at)));
            });
        });
    }

    /// Writes the first of some values that have been divided by the scale.
    #[inline(always)]
    pub fn store_steps<S: Simd, const N: usize>(self, simd: S, steps: [S::Vector; N], to: Dst<u8>) {
        let words = simd.to_array(self.round(simd, steps));
        to.copy_from(Src::new(&words).cast().part(0, to.len()));
    }

    #[inline(always)]
    fn round<S: Simd, const N: usize>(self, simd: S, steps: [S::Vector; N]) -> S::Vector {
        self.sign.round(simd, steps, [simd.splat_integer(self.sign.unsigned(self.zero).into()); N])
    }

    #[inline(always)]
    pub(super) fn bytes_of<S: Simd>(self, simd: S, values: [S::Vector; VECTORS]) -> S::Vector {
        self.round(simd, each!(simd, vector < VECTORS => simd.div(values[vector], simd.splat(self.scale))))
    }

    /// Of the group that starts here.
    #[inline(always)]
    pub(super) fn floats_of<S: Simd>(self, simd: S, bytes: Src<u8>, first: usize) -> [S::Vector; VECTORS] {
        let group = bytes.part(first, VECTORS * S::LANES);
        let origin = simd.splat(ROUNDER + f32::from(self.sign.unsigned(self.zero)));
        each!(simd, vector < VECTORS => {
            let shifted = simd.xor_bits(group.load_bytes(simd, vector * S::LANES), ROUNDER.to_bits() | u32::from(self.sign.0));
            simd.mul(simd.sub(shifted, origin), simd.splat(self.scale))
        })
    }
}
