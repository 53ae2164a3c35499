//! Quantises floats to the unsigned bytes whose range spans zero and all of them.

use crate::kernels::element::ElementType;
use crate::kernels::peaks::reaches;
use crate::kernels::quantise::{Rounding, Sign};
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, LINE_BYTES, Src};
use std::sync::atomic::{AtomicU32, Ordering};

/// There is at least one float.
pub struct Spanning<'a> {
    pub floats: Src<'a>,
    pub bytes: Dst<'a, u8>,
    pub scale: Dst<'a>,
    pub zero: Dst<'a, u8>,
}

impl Spanning<'_> {
    pub fn cycles(len: usize) -> f64 {
        len as f64 / 2.0
    }

    pub fn run(&self, context: &Context) {
        let len = self.floats.len();
        let crew = context.crew(context.workers_for(Self::cycles(len)), Subnormals::Keep);
        // Without their signs, floats are ordered as their bits are, and NaN comes last.
        let furthest = [AtomicU32::new(0), AtomicU32::new(0)];
        crew.run_ranges(len, LINE_BYTES, &|_, range| {
            let own = reaches(context.isa, self.floats.part(range.start, range.len()));
            for (furthest, reach) in furthest.iter().zip(own) {
                furthest.fetch_max(reach.abs().to_bits(), Ordering::Relaxed);
            }
        });
        crew.run_ranges(len, LINE_BYTES, &|_, range| {
            let [below, above] = furthest.each_ref().map(|bits| f32::from_bits(bits.load(Ordering::Relaxed)));
            let span = below + above;
            let scale = if span == 0.0 { 1.0 } else { span / f32::from(u8::MAX) };
            let zero = (below / scale).round_ties_even() as u8;
            if range.start == 0 {
                self.scale.set(0, scale);
                self.zero.set(0, zero);
            }
            let rounding = Rounding { sign: Sign::of(ElementType::U8), scale, zero };
            rounding.quantise(
                context.isa,
                self.floats.skip(range.start),
                self.bytes.part(range.start, range.len()),
            );
        });
    }
}
