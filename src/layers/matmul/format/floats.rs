//! Words that are floats. Packing only moves them.

use super::{Format, Lines, Tiles, multiplied_rows};
use crate::kernels::listed::column_tiles;
use crate::kernels::loops::View;
use crate::kernels::matmul::{Block, floats};
use crate::kernels::rearrange::{Mode, rearrange};
use crate::runtime::Costs;
use crate::simd::{Dst, Isa};

pub struct Floats;

impl Format for Floats {
    fn is_exact(&self) -> bool {
        true
    }

    fn steps(&self, _isa: Isa, depth: usize) -> usize {
        depth
    }

    fn stored_steps(&self, _isa: Isa, depth: usize) -> usize {
        depth
    }

    fn balance_floats(&self, _depth: usize) -> usize {
        0
    }

    fn temporary_floats(&self) -> usize {
        0
    }

    fn stage(&self, isa: Isa, rows: &Lines, to: Dst, pitch: usize, _temporary: Dst) {
        let to = View { data: to, strides: [pitch, 1] };
        rearrange(isa, [rows.count, rows.depth], &rows.floats, &to, Mode::Overwrite);
    }

    fn pack(&self, isa: Isa, columns: &Lines, to: Tiles, _temporary: Dst) {
        let View { data, strides: [column_stride, step_stride] } = columns.floats;
        let tile = isa.tile_columns();
        // Where the columns lie side by side, all whole tiles go together, so that the source is read in long runs.
        let together = if column_stride == 1 { columns.count / tile } else { 0 };
        if together > 0 {
            let from = View { data, strides: [step_stride, tile, 1] };
            let to = View { data: to.words.skip(to.first_step * tile), strides: [tile, to.steps * tile, 1] };
            rearrange(isa, [columns.depth, together, tile], &from, &to, Mode::Gather);
        }
        for (own, width) in column_tiles(isa, columns.count).skip(together) {
            let from = View { data: data.skip(own.start * column_stride), ..columns.floats };
            let start = own.start * to.steps + to.first_step * width;
            let to = View { data: to.words.skip(start), strides: [1, width] };
            rearrange(isa, [own.len(), columns.depth], &from, &to, Mode::Overwrite);
        }
    }

    fn multiply(&self, isa: Isa, block: &Block) {
        floats::multiply(isa, block);
    }

    fn gain(&self, _isa: Isa) -> f64 {
        1.0
    }

    fn cycles(&self, costs: &Costs, isa: Isa, [rows, depth, columns]: [usize; 3]) -> f64 {
        costs.gemm(isa, multiplied_rows(rows), columns, depth)
    }

    fn packing_cycles(&self, costs: &Costs) -> f64 {
        costs.transpose_uncached
    }
}
