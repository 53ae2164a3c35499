//! What the planner and the algorithms agree on.

use super::geometry::Geometry;
use crate::kernels::Epilogue;
use crate::kernels::gemm::TILE_ROWS;
use crate::kernels::sum::sum_rows;
use crate::layers::split::Parts;
use crate::runtime::{Crew, Need, Phase, settings};
use crate::simd::{Dst, Isa, PANEL, Src};

/// The tensors of a job. `other` is the kernel when `result` is the output, and the output's gradient when
/// `result` is the kernel's.
#[derive(Clone, Copy)]
pub struct Tensors<'a> {
    pub input: Src<'a>,
    pub other: Src<'a>,
    pub result: Dst<'a>,
    pub epilogue: Epilogue<'a>,
}

impl<'a> Tensors<'a> {
    pub fn new(input: &'a [f32], other: &'a [f32], result: &'a mut [f32]) -> Self {
        Self {
            input: Src::new(input),
            other: Src::new(other),
            result: Dst::new(result),
            epilogue: Epilogue::default(),
        }
    }
}

/// One algorithm's block sizes for one job. They follow from the geometry, the CPU and the number of
/// workers; the order of each sum follows from the first two alone.
pub trait Plan {
    fn need(&self) -> Need;

    /// The independent tasks of the main stage.
    fn tasks(&self) -> usize;

    /// An estimate of the time on one thread.
    fn cycles(&self) -> f64;

    /// Returns false if a value that is not finite may have spread beyond the windows that hold it.
    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> bool;
}

/// Cycles to bring one float from beyond the level-2 cache, when nothing else hides the wait.
pub const CYCLES_PER_FETCH: f64 = 0.3;

/// Cycles for one call of the GEMM kernel with operands in cache.
pub fn gemm_cycles(isa: Isa, rows: usize, columns: usize, depth: usize) -> f64 {
    let tiles = (rows.div_ceil(TILE_ROWS) * columns.div_ceil(isa.tile_columns())) as f64;
    // Two multiply-adds a cycle, unless a tile has too few sums to hide their latency of four.
    let step = (rows as f64 * columns.div_ceil(isa.lanes()) as f64 / 2.0).max(4.0 * tiles);
    step * depth as f64 + 60.0 * tiles
}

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
            crew.run_ranges(self.kernel_len, 64 * PANEL, &|worker, range| {
                let (totals, output) =
                    (shared.src().skip(range.start), gradient.part(range.start, range.len()));
                worker.timed(Phase::Kernel, || {
                    sum_rows(isa, totals, self.blocks.count, self.kernel_len, output)
                });
            });
        }
    }
}

/// A row stride for `len` floats and the spill of one vector. It is an odd number of cache lines, so that
/// a column does not crowd into a few cache sets.
pub fn padded_row(len: usize) -> usize {
    ((len.div_ceil(PANEL) + 1) | 1) * PANEL
}

/// Floats in a packed operand that is read again and again. The rest of the cache is for those that stream.
pub fn resident_floats() -> usize {
    settings().l2_floats * 9 / 20
}
