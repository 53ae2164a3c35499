//! Products with few rows, for which packing a B that is stored by columns would cost too much.

use super::{Balanced, Matmul, Matrix, Operands, Storage, Word};
use crate::kernels::dot::{Dots, dots};
use crate::kernels::loops::Loops;
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::split::chunks;
use crate::runtime::{Phase, Worker};
use crate::simd::{Dst, LINE_FLOATS, Src, TILE_ROWS};
use std::ops::Range;

/// More rows fill enough of the kernel's lanes.
const MAX_ROWS_FOR_DOTS: usize = 12;
const MAX_MIRRORED_ROWS: usize = 256;
const MAX_MIRRORED_FLOATS: usize = 1 << 20;
/// The columns of C that are transposed together.
const MIRRORED_COLUMNS: usize = 8 * TILE_ROWS;

impl Matmul {
    fn column_stride(&self) -> Option<usize> {
        if let (Storage::Strided([1, stride]), Word::Float) = (self.b, self.word) {
            Some(stride)
        } else {
            None
        }
    }

    pub(super) fn uses_dots(&self) -> bool {
        self.column_stride().is_some() && self.a_strides[1] == 1 && self.rows <= MAX_ROWS_FOR_DOTS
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
        operands: &Operands,
    ) {
        let [packed, sums] = mirror.mirror_buffers().map(|len| slot.take(len));
        let (isa, [row, step]) = (self.machine.isa, self.a_strides);
        let a =
            Balanced { matrix: Matrix { data: operands.a, strides: [step, row] }, balance: Src::new(&[]) };
        worker.timed(Phase::Input, || mirror.pack_columns(&a, 0..self.rows, packed, slot));
        // Whole vectors, so that no tile is at an edge. What the spare lanes hold goes nowhere.
        let mirror @ Matmul { columns: pitch, .. } = mirror.widened();
        for columns in chunks(columns, MIRRORED_COLUMNS) {
            let own = Operands::new(
                operands.b.skip(columns.start * mirror.a_strides[0]),
                packed.src(),
                sums,
                pitch,
            );
            mirror.run_part(worker, slot, [0..columns.len(), 0..pitch], &own);
            worker.timed(Phase::Output, || {
                let to = Matrix { data: operands.c.skip(columns.start), strides: [operands.c_row, 1] };
                rearrange(
                    isa,
                    [self.rows, columns.len()],
                    &Matrix { data: sums.src(), strides: [1, pitch] },
                    &to,
                    Mode::Overwrite,
                );
                self.finish([0..self.rows, columns], operands);
            });
        }
    }

    pub(super) fn by_dots(
        &self,
        weight_stride: usize,
        [rows, columns]: [Range<usize>; 2],
        operands: &Operands,
    ) {
        let job = Dots {
            len: self.depth,
            rows: columns.len(),
            vectors: rows.len(),
            weights: operands.b.skip(columns.start * weight_stride),
            weight_stride,
            inputs: operands.a.skip(rows.start * self.a_strides[0]),
            input_stride: self.a_strides[0],
            output: operands.c.skip(rows.start * operands.c_row + columns.start),
            output_stride: operands.c_row,
        };
        dots(self.machine.isa, &job);
        self.finish([rows, columns], operands);
    }

    fn finish(&self, [rows, columns]: [Range<usize>; 2], operands: &Operands) {
        assert!(!operands.accumulate);
        if !operands.epilogue.is_nothing() {
            let corner = rows.start * operands.c_row + columns.start;
            let loops =
                Loops::new([rows.len(), columns.len()], [[0, 1], [operands.c_row, 1]], |each| each.to);
            operands.epilogue.skip(columns.start, corner).apply(
                self.machine.isa,
                loops,
                operands.c.skip(corner),
            );
        }
    }
}
