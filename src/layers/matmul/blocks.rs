//! The cache loops of a product, for every format.
//!
//! ```text
//! for each block of rows              A is staged here, if it must be
//!     for each block of columns       C stays in the level-2 cache
//!         for each chunk of depth     B is packed or widened here, unless it is ready
//!             the kernel
//! ```

use super::format::Tiles;
use super::{Balanced, Matmul, Matrices, Matrix, Storage};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::listed::column_tiles;
use crate::kernels::matmul::row::widen_halves;
use crate::kernels::matmul::{Block, Upcoming};
use crate::layers::split::chunks;
use crate::runtime::{Phase, Worker};
use crate::simd::{Dst, Src};
use std::ops::Range;

/// One chunk of the depth of some columns.
struct PartOfB {
    chunk: usize,
    columns: Range<usize>,
}

/// One task, with its scratch memory.
struct Task<'a> {
    product: &'a Matmul,
    worker: &'a Worker<'a>,
    matrices: &'a Matrices<'a>,
    balance: Src<'a>,
    staged: Dst<'a>,
    packed: Dst<'a>,
    temporary: Dst<'a>,
}

impl Matmul {
    pub(super) fn by_blocks(
        &self,
        worker: &Worker,
        mut slot: Dst,
        [rows, columns]: [Range<usize>; 2],
        matrices: &Matrices,
    ) {
        let [staged, packed, temporary] = self.buffers().map(|len| slot.take(len));
        let balance = match matrices.balance {
            Some(given) => given,
            None if self.balance_floats() > 0 => matrices.b.skip(self.tile_floats()),
            None => Src::new(&[]),
        };
        let task = Task { product: self, worker, matrices, balance, staged, packed, temporary };
        let chunk_count = self.chunks().count;
        let block_columns = self.block_columns();
        for rows in chunks(rows, self.block_rows()) {
            let a = task.rows_of_a(&rows);
            let mut parts = chunks(columns.clone(), block_columns)
                .flat_map(|block| {
                    (0..chunk_count).map(move |chunk| PartOfB { chunk, columns: block.clone() })
                })
                .peekable();
            while let Some(part) = parts.next() {
                task.multiply(&rows, &a, &part, parts.peek());
            }
        }
    }
}

impl<'a> Task<'a> {
    /// With their steps side by side.
    fn rows_of_a(&self, rows: &Range<usize>) -> Matrix<Src<'a>> {
        let Self { product, matrices, .. } = self;
        if !product.stages_a() {
            return Matrix {
                data: matrices.a.skip(rows.start * product.a_strides[0]),
                strides: product.a_strides,
            };
        }
        self.worker.timed(Phase::Input, || {
            product.stage(matrices.a, rows, self.balance, self.staged, self.temporary)
        });
        Matrix { data: self.staged.src(), strides: [product.all_steps(), 1] }
    }

    fn multiply(&self, rows: &Range<usize>, a: &Matrix<Src>, part: &PartOfB, next: Option<&PartOfB>) {
        let Self { product, matrices, .. } = self;
        let format = product.format();
        let isa = product.isa();
        let chunk = product.chunks().get(part.chunk);
        let before = product.steps_before(part.chunk);
        let corner = rows.start * matrices.c_row + part.columns.start;
        let is_last = chunk.end == product.depth;
        let mut block = Block {
            rows: rows.len(),
            columns: part.columns.len(),
            steps: format.steps(isa, chunk.len()),
            a: a.data.skip(before),
            a_row: a.strides[0],
            b: self.packed.src(),
            b_steps: format.stored_steps(isa, chunk.len()),
            first_step: 0,
            c: matrices.c.skip(corner),
            c_row: matrices.c_row,
            accumulate: matrices.accumulate || part.chunk > 0,
            epilogue: if is_last {
                matrices.epilogue.skip(part.columns.start, corner)
            } else {
                Epilogue::default()
            },
            upcoming: next.and_then(|next| self.place_of(next)).unwrap_or(Upcoming::nothing(a.data)),
        };
        match product.b {
            Storage::Packed => {
                block.b_steps = product.all_steps();
                block.b = matrices.b.skip(part.columns.start * block.b_steps);
                block.first_step = before;
            }
            Storage::PackedHalves => self.worker.timed(Phase::Kernel, || self.widen(&chunk, &part.columns)),
            Storage::Strided(strides) => {
                let b = Balanced { matrix: Matrix { data: matrices.b, strides }, balance: self.balance };
                let lines = b.lines(&chunk, &part.columns);
                let tiles = Tiles { words: self.packed, steps: block.b_steps, first_step: 0 };
                self.worker.timed(Phase::Kernel, || format.pack(isa, &lines, tiles, self.temporary));
            }
        }
        self.worker.timed(Phase::Multiply, || format.multiply(isa, &block));
    }

    fn widen(&self, chunk: &Range<usize>, columns: &Range<usize>) {
        let isa = self.product.isa();
        let mut floats = self.packed;
        for (tile, width) in column_tiles(isa, columns.len()) {
            let start = (columns.start + tile.start) * self.product.depth + chunk.start * width;
            widen_halves(isa, self.matrices.b.cast().skip(start), floats.take(chunk.len() * width));
        }
    }

    /// Where it lies, if that is in a few long runs.
    fn place_of(&self, PartOfB { chunk, columns }: &PartOfB) -> Option<Upcoming<'a>> {
        let Self { product, matrices: Matrices { b, .. }, .. } = self;
        let depth = product.chunks().get(*chunk);
        let from = |start: usize| b.skip(start.min(b.len()));
        let place = match product.b {
            Storage::Packed | Storage::PackedHalves => {
                let words_in_a_float = if product.b == Storage::Packed { 1 } else { 2 };
                let tile = product.isa().tile_columns();
                let runs = columns.len().div_ceil(tile);
                let [before, after, stride] = [*chunk, chunk + 1, product.chunks().count]
                    .map(|chunk| product.steps_before(chunk) * tile / words_in_a_float);
                Upcoming {
                    data: from(columns.start / tile * stride + before),
                    runs,
                    stride,
                    len: after - before,
                }
            }
            Storage::Strided([1, stride]) => {
                let data = from(depth.start + columns.start * stride);
                Upcoming { data, runs: columns.len(), stride, len: depth.len() }
            }
            Storage::Strided([stride, 1]) => {
                let data = from(depth.start * stride + columns.start);
                Upcoming { data, runs: depth.len(), stride, len: columns.len() }
            }
            Storage::Strided(_) => return None,
        };
        let is_one_run = place.stride == place.len;
        Some(if is_one_run { Upcoming { runs: 1, len: place.runs * place.len, ..place } } else { place })
    }
}
