//! Splits a kernel gradient's long sum.

use crate::kernels::reduce::sum_rows;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::split::Parts;
use crate::runtime::{Crew, Phase};
use crate::simd::{Dst, Isa, LINE_FLOATS};

/// The segments of a kernel gradient's sum over the batch. Each is summed on its own, so small kernels
/// still give many tasks, and their number never depends on the threads.
#[derive(Clone, Copy)]
pub struct Segments {
    pub blocks: Parts,
    kernel_len: usize,
}

impl Segments {
    /// After this many blocks a running sum is added to its segment's total, which bounds its error.
    pub const BLOCKS_PER_FLUSH: usize = 32;

    /// Cuts `blocks` terms of the sum into segments of at least `shortest`.
    pub fn new(geometry: &Geometry, blocks: usize, shortest: usize) -> Self {
        const MAX_FLOATS: usize = 1 << 20;
        let kernel_len = geometry.lens()[1];
        let count = 1 << (blocks / shortest).min(MAX_FLOATS / kernel_len).clamp(1, 16).ilog2();
        Self { blocks: Parts::new(blocks, 1, count), kernel_len }
    }

    pub fn shared_floats(&self) -> usize {
        if self.blocks.count > 1 { self.blocks.count * self.kernel_len } else { 0 }
    }

    /// Where a segment's total goes.
    pub fn total<'a>(&self, segment: usize, shared: Dst<'a>, gradient: Dst<'a>) -> Dst<'a> {
        if self.blocks.count > 1 { shared.part(segment * self.kernel_len, self.kernel_len) } else { gradient }
    }

    pub fn add_up(&self, crew: &Crew, isa: Isa, shared: Dst, gradient: Dst) {
        if self.blocks.count > 1 {
            crew.run_ranges(self.kernel_len, 64 * LINE_FLOATS, &|worker, range| {
                let totals = shared.src().skip(range.start);
                let output = gradient.part(range.start, range.len());
                worker.timed(Phase::Kernel, || {
                    sum_rows(isa, totals, self.blocks.count, self.kernel_len, output)
                });
            });
        }
    }
}
