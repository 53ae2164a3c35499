//! Conversions between floats and the bytes that stand for them.

use super::element::ElementType;
use super::typed::zip_three;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};
use bytemuck::Pod;

/// Those that are narrowed to one of bytes.
const VECTORS: usize = 4;
pub const LONGEST_GROUP: usize = VECTORS * PANEL;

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

    /// Writes `zero + steps` for each element, rounded to even and saturated. `terms` gives a group of each
    /// from some place on, with the zeros as unsigned integers. There is at least one group, or none. NaN gives some byte.
    #[inline(always)]
    fn round<S: Simd>(self, simd: S, to: Dst<u8>, terms: impl Fn(usize) -> [[S::Vector; VECTORS]; 2]) {
        const REACH: f32 = u8::MAX as f32;
        let group = VECTORS * S::LANES;
        // The last group may overlap the one before.
        for first in (0..to.len()).step_by(group).map(|first| first.min(to.len() - group)) {
            let mut integers = [simd.zero(); VECTORS];
            let [steps, zeros] = terms(first);
            for vector in 0..VECTORS {
                let held = simd.min(simd.splat(REACH), simd.max(simd.splat(-REACH), steps[vector]));
                let shift = simd.sub_integers(zeros[vector], simd.splat(ROUNDER));
                integers[vector] = simd.add_integers(simd.add(held, simd.splat(ROUNDER)), shift);
            }
            let flips = u32::from_ne_bytes([self.0; 4]);
            to.store_bytes(simd, first, simd.xor_bits(simd.narrow_to_bytes(integers), flips));
        }
    }
}

/// A short line, with room for a whole group.
fn padded<T: Pod>(line: Src<T>, len: usize) -> [T; LONGEST_GROUP] {
    let mut group = [T::zeroed(); LONGEST_GROUP];
    Dst::new(&mut group).copy_from(line.part(0, len));
    group
}

/// The result may start where `floats` does.
pub fn quantise(isa: Isa, sign: Sign, floats: Src, scales: Src, zeros: Src<u8>, to: Dst<u8>) {
    let whole = to.len() - to.len() % (VECTORS * isa.lanes());
    let of_groups = |floats: Src, scales: Src, zeros: Src<u8>, to: Dst<u8>| {
        dispatch!(isa, simd => sign.round(simd, to, #[inline(always)] |at| {
            let mut steps: [_; VECTORS] = floats.load_vectors(simd, at);
            let scales: [_; VECTORS] = scales.load_vectors(simd, at);
            let zeros = zeros.part(at, VECTORS * simd.lanes());
            for vector in 0..VECTORS {
                steps[vector] = simd.div(steps[vector], scales[vector]);
            }
            [steps, each!(simd, vector < VECTORS => simd.xor_bits(zeros.load_bytes(simd, vector * simd.lanes()), sign.0.into()))]
        }));
    };
    of_groups(floats, scales, zeros, to.part(0, whole));
    let rest = to.len() - whole;
    if rest > 0 {
        let [floats, scales] = [floats, scales].map(|line| padded(line.skip(whole), rest));
        let mut bytes = [0; LONGEST_GROUP];
        let group = Dst::new(&mut bytes[..VECTORS * isa.lanes()]);
        of_groups(Src::new(&floats), Src::new(&scales), Src::new(&padded(zeros.skip(whole), rest)), group);
        to.skip(whole).copy_from(group.src().part(0, rest));
    }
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
    /// As [`quantise`], but it multiplies by the reciprocal, so a value next to a half may go the other way. It may overwrite
    /// `floats`, which is at least as long as `to` and as [`LONGEST_GROUP`].
    pub fn apply(self, isa: Isa, floats: Dst, to: Dst<u8>) {
        let Self { sign, scale, zero } = self;
        let mut factor = 1.0 / scale;
        if !factor.is_normal() {
            (0..to.len()).for_each(|at| floats.set(at, floats.get(at) / scale));
            factor = 1.0;
        }
        dispatch!(isa, simd => {
            let mut bytes = [0; LONGEST_GROUP];
            let group = Dst::new(&mut bytes[..VECTORS * simd.lanes()]);
            let is_short = to.len() < group.len();
            let zeros = simd.splat_integer(sign.unsigned(zero).into());
            sign.round(simd, if is_short { group } else { to }, #[inline(always)] |at| {
                let values: [_; VECTORS] = floats.load_vectors(simd, at);
                [each!(simd, vector < VECTORS => simd.mul(values[vector], simd.splat(factor))), [zeros; VECTORS]]
            });
            if is_short {
                to.copy_from(group.src().part(0, to.len()));
            }
        });
    }
}
