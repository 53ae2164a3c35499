//! Products with quantised weights: exact ones of bytes, and those of floats with codes in blocks.

use super::matmul::{Matmul, Matrices, Storage};
use super::split::{Cut, balance, chunks, unravel};
use crate::error::Error;
use crate::kernels::bytes::{ByteBlock, MAX_PARTS, QUAD, multiply_bytes};
use crate::kernels::coded::{Coded, Staging};
use crate::kernels::dot::ROW_UNIT;
use crate::runtime::{Context, Machine, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, LINE_FLOATS, MAX_TILE_COLUMNS, PANEL, Src, TILE_ROWS};

/// A batch of dense matrices, in the forms of [`ByteBlock`]. No side is zero.
#[derive(Clone, Copy)]
pub struct ByteProduct {
    pub count: usize,
    pub rows: usize,
    pub quads: usize,
    pub columns: usize,
}

pub struct ByteOperands<'a> {
    pub a: Src<'a, u8>,
    pub zero: i32,
    pub b: Src<'a, u8>,
    pub column_sums: Src<'a, i32>,
    pub c: Dst<'a, i32>,
}

impl ByteProduct {
    pub fn need(&self, context: &Context) -> Need {
        let words =
            self.count as f64 * (self.rows + TILE_ROWS) as f64 * self.quads as f64 * self.columns as f64;
        Need::slots::<u32>(
            MAX_PARTS * TILE_ROWS * self.quads,
            context.workers_for(words / context.isa.lanes() as f64),
        )
    }

    pub fn run(&self, context: &Context, workspace: Dst, operands: &ByteOperands) -> Result<(), Error> {
        let Self { count, rows, quads, columns } = *self;
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let stored_columns = columns.next_multiple_of(PANEL);
        // A block of B stays in the level-2 cache.
        let most_columns = (Machine::new(context.isa).resident_floats() / quads / MAX_TILE_COLUMNS).max(1)
            * MAX_TILE_COLUMNS;
        let cuts = [
            Cut { len: rows, unit: TILE_ROWS, limit: usize::MAX, overhead: TILE_ROWS },
            Cut { len: columns, unit: MAX_TILE_COLUMNS, limit: most_columns, overhead: PANEL },
        ];
        let [row_parts, column_parts] = balance(count, cuts, need.workers);
        let grid = [count, row_parts.count, column_parts.count];
        let crew = context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch);
        crew.run(grid.iter().product(), &|worker, task| {
            let [matrix, row_part, column_part] = unravel(task, grid);
            let own_rows = row_parts.get(row_part);
            let own_columns = column_parts.get(column_part);
            let row = matrix * rows + own_rows.start;
            let column = matrix * stored_columns + own_columns.start;
            let block = ByteBlock {
                rows: own_rows.len(),
                columns: own_columns.len(),
                quads,
                a: operands.a.skip(row * quads * QUAD).cast(),
                zero: operands.zero,
                b: operands.b.skip(column * quads * QUAD).cast(),
                column_sums: operands.column_sums.skip(column),
                c: operands.c.skip(row * columns + own_columns.start).cast(),
                c_row: columns,
                staged: worker.slot.cast(),
            };
            multiply_bytes(context.isa, &block);
        });
        Ok(())
    }
}

/// For more rows the weights are decoded, a panel at a time.
const MAX_ROWS_AS_FLOATS: usize = 3;
const MAX_ROWS_AS_BYTES: usize = 32;
const PANEL_FLOATS: usize = 1 << 16;

/// Dense rows of floats times the transpose of coded rows. No side is zero.
#[derive(Clone, Copy)]
pub struct CodedProduct {
    pub isa: Isa,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub bits: usize,
    /// The rows may be rounded to 8 bits.
    pub may_round: bool,
    pub row_words: usize,
}

impl CodedProduct {
    pub fn staging(&self) -> Staging {
        let is_faster = self.bits == 4 && self.rows <= MAX_ROWS_AS_BYTES && self.isa.lanes() > 4;
        if self.may_round && is_faster { Staging::Bytes } else { Staging::Floats(self.bits) }
    }

    fn staged_pitch(&self) -> usize {
        self.staging().floats(self.isa, self.row_words).iter().sum()
    }

    /// With one panel, unless the rows are few.
    fn panel_product(&self) -> Option<Matmul> {
        let [depth, _] = self.staging().floats(self.isa, self.row_words);
        let columns = (PANEL_FLOATS / depth).next_multiple_of(4 * ROW_UNIT).max(ROW_UNIT);
        let product = Matmul::new(self.isa, [self.rows, depth, columns], Storage::Strided([1, depth]));
        (self.rows > MAX_ROWS_AS_FLOATS && self.staging() != Staging::Bytes)
            .then_some(Matmul { a_strides: [self.staged_pitch(), 1], ..product })
    }

    pub fn need(&self, context: &Context) -> Need {
        let slot = self.panel_product().map_or(0, |product| {
            (product.depth * product.columns).next_multiple_of(LINE_FLOATS) + product.slot_floats()
        });
        let cycles = (self.rows + 1) as f64 * self.depth as f64 * self.columns as f64 / 16.0;
        Need::slots::<f32>(slot, context.workers_for(cycles)).sharing::<f32>(self.rows * self.staged_pitch())
    }

    pub fn run(
        &self,
        context: &Context,
        workspace: Dst,
        a: Src,
        weights: &Coded,
        c: Dst,
    ) -> Result<(), Error> {
        let Self { isa, rows, depth, columns, row_words, .. } = *self;
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let crew = context.crew(need.workers, Subnormals::Flush).with_scratch(&scratch);
        let staged = |row: usize| scratch.shared().part(row * self.staged_pitch(), self.staged_pitch());
        crew.run(rows, &|_, row| {
            self.staging().stage(isa, row_words, a.part(row * depth, depth), staged(row))
        });
        let Some(product) = self.panel_product() else {
            crew.run_ranges(columns, PANEL, &|_, own| {
                for block in chunks(own, MAX_TILE_COLUMNS) {
                    for row in 0..rows {
                        weights.skip_rows(block.start).dots(
                            isa,
                            staged(row).src(),
                            c.part(row * columns + block.start, block.len()),
                        );
                    }
                }
            });
            return Ok(());
        };
        crew.run(columns.div_ceil(product.columns), &|worker, number| {
            let first = number * product.columns;
            let count = product.columns.min(columns - first);
            let mut slot = worker.slot;
            let panel = slot.take((product.depth * product.columns).next_multiple_of(LINE_FLOATS));
            weights.skip_rows(first).decode(isa, count, panel);
            let matrices = Matrices::new(scratch.shared().src(), panel.src(), c.skip(first), columns);
            product.run_part(worker, slot, [0..rows, 0..count], &matrices);
        });
        Ok(())
    }
}
