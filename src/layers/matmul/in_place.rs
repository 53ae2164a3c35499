//! Products with few rows. They read B where it lies, because packing it would cost too much.

use super::{BAND_ROWS, Balanced, Matmul, Matrices, Matrix, Storage};
use crate::kernels::dot::{Dots, dots};
use crate::kernels::loops::Loops;
use crate::kernels::matmul::row::{Row, multiply_row, multiply_row_with_halves};
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::split::chunks;
use crate::runtime::blocks::MAX_DEPTH;
use crate::runtime::{Phase, Worker};
use crate::simd::{Dst, LINE_FLOATS, Src};
use std::ops::Range;

/// More rows fill enough of the kernel's lanes.
const MAX_ROWS_FOR_DOTS: usize = 12;
/// More rows make packing a B that is stored by rows worth its cost.
const MAX_STREAMED_ROWS: usize = 3;
/// Rows of B that are longer than this are read a few at a time, each as a stream of its own.
const LONG_ROW: usize = 256;
const STREAMS: usize = 8;
const MAX_MIRRORED_ROWS: usize = 256;
const MAX_MIRRORED_FLOATS: usize = 1 << 20;
/// The columns of C that are transposed together.
const MIRRORED_COLUMNS: usize = 8 * BAND_ROWS;

impl Matmul {
    fn column_stride(&self) -> Option<usize> {
        let Storage::Strided([1, stride]) = self.b else { return None };
        self.format().is_exact().then_some(stride)
    }

    pub(super) fn uses_dots(&self) -> bool {
        self.column_stride().is_some() && self.a_strides[1] == 1 && self.rows <= MAX_ROWS_FOR_DOTS
    }

    pub(super) fn streams_b(&self) -> bool {
        let most_rows = match self.b {
            Storage::Packed | Storage::PackedHalves => 1,
            Storage::Strided([_, 1]) if !self.uses_dots() => MAX_STREAMED_ROWS,
            Storage::Strided(_) => 0,
        };
        self.rows <= most_rows && self.format().is_exact() && self.a_strides[1] == 1
    }

    pub(super) fn by_streaming(&self, [rows, columns]: [Range<usize>; 2], matrices: &Matrices) {
        let isa = self.isa();
        let tile = isa.tile_columns();
        let stream = |columns: Range<usize>, start: usize, panel_stride: usize, step_stride: usize| {
            for depth in chunks(0..self.depth, if step_stride > LONG_ROW { STREAMS } else { MAX_DEPTH }) {
                for row in rows.clone() {
                    let row = Row {
                        a: matrices.a.part(row * self.a_strides[0] + depth.start, depth.len()),
                        start: start + depth.start * step_stride,
                        panel_stride,
                        step_stride,
                        c: matrices.c.part(row * matrices.c_row + columns.start, columns.len()),
                        accumulate: matrices.accumulate || depth.start > 0,
                    };
                    if self.b == Storage::PackedHalves {
                        multiply_row_with_halves(isa, &row, matrices.b.cast());
                    } else {
                        multiply_row(isa, &row, matrices.b);
                    }
                }
            }
        };
        if let Storage::Strided([row_stride, _]) = self.b {
            stream(columns.clone(), columns.start, tile, row_stride);
        } else {
            // The last panel is only as wide as its whole vectors.
            let edge = columns.end - columns.len() % tile;
            let whole_panels = chunks(columns.start..edge, STREAMS * tile).map(|block| (block, tile));
            let last_panel = (edge..columns.end, (columns.end - edge).next_multiple_of(isa.lanes()));
            for (block, width) in whole_panels.chain([last_panel]).filter(|(block, _)| !block.is_empty()) {
                stream(block.clone(), block.start * self.depth, self.depth * tile, width);
            }
        }
        self.finish([rows, columns], matrices);
    }

    /// `Cᵀ = Bᵀ · Aᵀ` for some columns, if packing A and transposing C moves clearly less than packing B.
    pub(super) fn mirror(&self) -> Option<Matmul> {
        let Self { rows, depth, columns, .. } = *self;
        let stride = self.column_stride().filter(|_| !self.uses_dots() && rows <= MAX_MIRRORED_ROWS)?;
        let is_better =
            rows * depth <= MAX_MIRRORED_FLOATS && 2 * rows * (depth + columns) <= depth * columns;
        is_better.then_some(Self {
            rows: MIRRORED_COLUMNS,
            columns: rows,
            a_strides: [stride, 1],
            b: Storage::Packed,
            ..*self
        })
    }

    /// Of a mirror: floats for its B and its C.
    pub(super) fn mirror_buffers(&self) -> [usize; 2] {
        [self.packed_floats(), self.rows * self.columns.next_multiple_of(LINE_FLOATS)]
            .map(|len| len.next_multiple_of(LINE_FLOATS))
    }

    pub(super) fn by_mirror(
        &self,
        mirror: &Matmul,
        worker: &Worker,
        mut slot: Dst,
        columns: Range<usize>,
        matrices: &Matrices,
    ) {
        let [packed, sums] = mirror.mirror_buffers().map(|len| slot.take(len));
        let isa = self.machine.isa;
        let [row, step] = self.a_strides;
        let a =
            Balanced { matrix: Matrix { data: matrices.a, strides: [step, row] }, balance: Src::new(&[]) };
        worker.timed(Phase::Input, || mirror.pack_columns(&a, 0..self.rows, packed, slot));
        // Whole vectors, so that no tile is at an edge. What the spare lanes hold goes nowhere.
        let mirror @ Matmul { columns: pitch, .. } = mirror.widened();
        for columns in chunks(columns, MIRRORED_COLUMNS) {
            let own = Matrices::new(
                matrices.b.skip(columns.start * mirror.a_strides[0]),
                packed.src(),
                sums,
                pitch,
            );
            mirror.run_part(worker, slot, [0..columns.len(), 0..pitch], &own);
            worker.timed(Phase::Output, || {
                let to = Matrix { data: matrices.c.skip(columns.start), strides: [matrices.c_row, 1] };
                rearrange(
                    isa,
                    [self.rows, columns.len()],
                    &Matrix { data: sums.src(), strides: [1, pitch] },
                    &to,
                    Mode::Overwrite,
                );
                self.finish([0..self.rows, columns], matrices);
            });
        }
    }

    pub(super) fn by_dots(
        &self,
        weight_stride: usize,
        [rows, columns]: [Range<usize>; 2],
        matrices: &Matrices,
    ) {
        let job = Dots {
            len: self.depth,
            rows: columns.len(),
            vectors: rows.len(),
            weights: matrices.b.skip(columns.start * weight_stride),
            weight_stride,
            inputs: matrices.a.skip(rows.start * self.a_strides[0]),
            input_stride: self.a_strides[0],
            output: matrices.c.skip(rows.start * matrices.c_row + columns.start),
            output_stride: matrices.c_row,
        };
        dots(self.machine.isa, &job);
        self.finish([rows, columns], matrices);
    }

    fn finish(&self, [rows, columns]: [Range<usize>; 2], matrices: &Matrices) {
        assert!(!matrices.accumulate || self.streams_b());
        if !matrices.epilogue.is_nothing() {
            let corner = rows.start * matrices.c_row + columns.start;
            let loops =
                Loops::new([rows.len(), columns.len()], [[0, 1], [matrices.c_row, 1]], |each| each.to);
            matrices.epilogue.skip(columns.start, corner).apply(
                self.machine.isa,
                loops,
                matrices.c.skip(corner),
            );
        }
    }
}
