//! Mixes slices along the middle axis of a dense `[outer][len][inner]`, for resizing.

use super::reduce::Around;
use crate::kernels::moves::collect_line;
use crate::kernels::sample::{blend, weigh};
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Isa, Src};

/// Shorter slices go float by float.
const MIN_RUN_FLOATS: usize = 8;

#[derive(Clone, Copy)]
pub struct Sample {
    pub around: Around,
    /// The length of the result's middle axis.
    pub outputs: usize,
    /// The slices in each output.
    pub taps: usize,
}

/// The slice and the weight of each tap of each output.
#[derive(Clone, Copy)]
pub struct Taps<'a> {
    pub slices: Src<'a, i64>,
    pub weights: Src<'a>,
}

impl Sample {
    pub fn cycles(&self) -> f64 {
        (self.around.outer * self.outputs * self.taps) as f64 * (2.0 + self.around.inner as f64 / 4.0)
    }

    pub fn run(&self, context: &Context, data: Src, taps: Taps, result: Dst) {
        let Around { outer, len, inner } = self.around;
        let crew = context.crew(context.workers_for(self.cycles()), Subnormals::Keep);
        crew.run_ranges(outer * self.outputs, 1, &|_, slices| {
            for block in slices.start / self.outputs..slices.end.div_ceil(self.outputs) {
                let first = block * self.outputs;
                let outputs = slices.start.saturating_sub(first)..self.outputs.min(slices.end - first);
                let from = data.part(block * len * inner, len * inner);
                let to = result.part((first + outputs.start) * inner, outputs.len() * inner);
                let skipped = outputs.start * self.taps;
                self.mix(
                    context.isa,
                    from,
                    Taps { slices: taps.slices.skip(skipped), weights: taps.weights.skip(skipped) },
                    to,
                );
            }
        });
    }

    fn mix(&self, isa: Isa, from: Src, Taps { slices, weights }: Taps, to: Dst) {
        let inner = self.around.inner;
        if (inner, self.taps) == (1, 2) {
            let slices = slices.rows([(to.len(), 2)], 2);
            let weights = weights.rows([(to.len(), 2)], 2);
            return collect_line(to, |output| {
                let [first, second] = slices.at([output]).array(0).map(|slice| from.get(slice as usize));
                let [of_first, of_second] = weights.at([output]).array(0);
                of_first * first + of_second * second
            });
        }
        let source = |tap: usize| from.part(slices.get(tap) as usize * inner, inner);
        for output in 0..to.len() / inner {
            let to = to.part(output * inner, inner);
            let taps = output * self.taps..(output + 1) * self.taps;
            if inner >= MIN_RUN_FLOATS && self.taps == 2 {
                let both = [taps.start, taps.start + 1];
                blend(isa, both.map(|tap| weights.get(tap)), both.map(source), to);
                continue;
            }
            if inner >= MIN_RUN_FLOATS {
                taps.clone().for_each(|tap| weigh(isa, weights.get(tap), source(tap), to, tap > taps.start));
                continue;
            }
            for at in 0..inner {
                to.set(at, taps.clone().map(|tap| weights.get(tap) * source(tap).get(at)).sum());
            }
        }
    }
}
