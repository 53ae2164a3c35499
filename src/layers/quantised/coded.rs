//! Products of dense rows of floats with codes.

use crate::error::Error;
use crate::kernels::coded::tile::{Product, multiply};
use crate::kernels::coded::{Coded, Coding, Staging};
use crate::layers::matmul::{Matmul, Matrices, Storage};
use crate::layers::split::{Parts, chunks};
use crate::runtime::{Context, Need, Scratch, Subnormals, Worker};
use crate::simd::{Dst, Isa, MAX_TILE_COLUMNS, Src};
use std::ops::Range;

/// For more rows that may not be rounded, the weights are decoded, a block of columns at a time.
const MAX_ROWS_AS_FLOATS: usize = 3;
const DECODED_FLOATS: usize = 1 << 15;

/// No side is zero.
#[derive(Clone, Copy)]
pub struct CodedProduct {
    pub isa: Isa,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub coding: Coding,
    /// The rows may be rounded to 8 bits.
    pub may_round: bool,
}

#[derive(Clone, Copy)]
pub struct CodedOperands<'a> {
    pub a: Src<'a>,
    pub weights: Coded<'a>,
    pub c: Dst<'a>,
    pub c_row: usize,
    /// As in the kernel's [`Product`].
    pub is_streamed: bool,
}

impl CodedProduct {
    /// Without one the weights are decoded.
    pub fn staging(&self) -> Option<Staging> {
        if self.may_round && self.coding.bits == 4 && Staging::has_fast_bytes(self.isa) {
            return Some(Staging::Bytes);
        }
        (self.rows <= MAX_ROWS_AS_FLOATS).then_some(Staging::Floats)
    }

    fn staged_pitch(&self) -> usize {
        self.staging().map_or(0, |staging| staging.row_floats(&self.coding))
    }

    fn decoded_columns(&self) -> usize {
        (DECODED_FLOATS / self.depth / MAX_TILE_COLUMNS).max(1) * MAX_TILE_COLUMNS
    }

    fn decoded_floats(&self) -> usize {
        if self.staging().is_some() { 0 } else { self.decoded_columns() * self.depth }
    }

    pub fn need(&self, context: &Context) -> Need {
        let cycles = (self.rows + 1) as f64 * self.depth as f64 * self.columns as f64 / 16.0;
        Need::slots::<f32>(self.decoded_floats(), context.workers_for(cycles))
            .sharing::<f32>(self.rows * self.staged_pitch())
    }

    pub fn run(&self, context: &Context, workspace: Dst, operands: &CodedOperands) -> Result<(), Error> {
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let crew = context.crew(need.workers, Subnormals::Flush).with_scratch(&scratch);
        let staged = scratch.shared();
        if self.staging().is_some() {
            crew.run(self.rows, &|_, row| self.stage(operands.a, row, staged));
        }
        // One row is bound by memory, which wants long streams.
        let tasks = if self.rows == 1 { need.workers } else { 4 * need.workers };
        let parts = Parts::new(self.columns, MAX_TILE_COLUMNS, tasks);
        crew.run(parts.count, &|worker, part| {
            self.multiply(worker, self.rows, parts.get(part), operands, staged.src(), worker.slot);
        });
        Ok(())
    }

    /// The scratch memory of [`Self::run_here`].
    pub fn slot_floats(&self) -> usize {
        self.decoded_floats() + self.rows * self.staged_pitch()
    }

    /// Computes its first `rows` rows on the calling thread.
    pub fn run_here(&self, worker: &Worker, slot: Dst, rows: usize, operands: &CodedOperands) {
        (0..rows).for_each(|row| self.stage(operands.a, row, slot));
        self.multiply(worker, rows, 0..self.columns, operands, slot.src(), slot);
    }

    fn stage(&self, a: Src, row: usize, staged: Dst) {
        if let Some(staging) = self.staging() {
            let pitch = self.staged_pitch();
            staging.stage(
                self.isa,
                &self.coding,
                a.part(row * self.depth, self.depth),
                staged.part(row * pitch, pitch),
            );
        }
    }

    fn multiply(
        &self,
        worker: &Worker,
        rows: usize,
        columns: Range<usize>,
        operands: &CodedOperands,
        staged: Src,
        decoded: Dst,
    ) {
        let CodedOperands { a, weights, c, c_row, is_streamed } = *operands;
        if let Some(staging) = self.staging() {
            let weights = weights.skip_columns(columns.start);
            let c = c.skip(columns.start);
            return multiply(
                self.isa,
                &Product { rows, columns: columns.len(), staging, staged, weights, c, c_row, is_streamed },
            );
        }
        for block in chunks(columns, self.decoded_columns()) {
            weights.skip_columns(block.start).decode(self.isa, self.depth, block.len(), decoded);
            let product = Matmul::new(self.isa, [self.rows, self.depth, block.len()], Storage::Packed);
            let matrices = Matrices::new(a, decoded.src(), c.skip(block.start), c_row);
            product.run_part(worker, Dst::new(&mut []), [0..rows, 0..block.len()], &matrices);
        }
    }
}
