//! Picks or mixes slices along the middle axis of a dense `[outer][len][inner]`: for gathers, pads and resizing.

use crate::kernels::sample::weigh;
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Src};

/// Shorter slices go float by float.
const MIN_RUN_FLOATS: usize = 8;

#[derive(Clone, Copy)]
pub struct Sample {
    pub sides: [usize; 3],
    /// The length of the result's middle axis.
    pub outputs: usize,
    /// The slices in each output. With one there are no weights.
    pub taps: usize,
}

impl Sample {
    /// `index` gives the slice of each tap of each output.
    pub fn run(
        &self,
        context: &Context,
        data: Src,
        index: impl Fn(usize) -> usize + Sync,
        weights: Src,
        result: Dst,
    ) {
        let Self { sides: [outer, len, inner], outputs, taps } = *self;
        let cycles = (outer * outputs * taps) as f64 * (2.0 + inner as f64 / 4.0);
        context.crew(context.workers_for(cycles), Subnormals::Keep).run_ranges(
            outer * outputs,
            1,
            &|_, slices| {
                let (mut block, mut output) = (slices.start / outputs, slices.start % outputs);
                for slice in slices {
                    let (to, first) = (result.part(slice * inner, inner), output * taps);
                    let source = |tap: usize| data.part((block * len + index(tap)) * inner, inner);
                    match (taps, inner >= MIN_RUN_FLOATS) {
                        (1, true) => to.copy_from(source(first)),
                        (1, false) => (0..inner).for_each(|at| to.set(at, source(first).get(at))),
                        (_, true) => (first..first + taps).for_each(|tap| {
                            weigh(context.isa, weights.get(tap), source(tap), to, tap > first)
                        }),
                        (_, false) => (0..inner).for_each(|at| {
                            to.set(
                                at,
                                (first..first + taps).map(|tap| weights.get(tap) * source(tap).get(at)).sum(),
                            )
                        }),
                    }
                    (block, output) =
                        if output + 1 == outputs { (block + 1, 0) } else { (block, output + 1) };
                }
            },
        );
    }
}
