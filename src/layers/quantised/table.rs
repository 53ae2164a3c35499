//! A function of one byte, by its table.

use crate::kernels::loops::View;
use crate::kernels::moves::move_block;
use crate::kernels::table::ByteTable;
use crate::layers::nest::{Axes, Nest};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, LINE_BYTES, Src};

const BLOCK_BYTES: usize = 2 * L1_FLOATS;
/// Shorter lines are brought together first.
const MIN_LINE: usize = 64;
const RESULT: usize = 0;
const INPUT: usize = 1;

pub struct Table(Nest);

impl Table {
    /// No side is zero.
    pub fn new(shape: &[usize], input: &Axes, result: &Axes) -> Self {
        let mut nest = Nest::new(shape, [result, input].into_iter());
        let columns = nest.cut(0, LINE_BYTES, BLOCK_BYTES);
        nest.cut(1, 1, BLOCK_BYTES / columns);
        Self(nest)
    }

    pub fn cycles(&self) -> f64 {
        self.0.volume() as f64
    }

    /// The input may be the result itself.
    pub fn run(&self, context: &Context, table: Src<u8>, input: Src<u8>, result: Dst<u8>) {
        let table = ByteTable::new(table.array(0));
        let [to_strides, from_strides] =
            [RESULT, INPUT].map(|tensor| [0, 1].map(|axis| self.0.strides[tensor][axis]));
        let crew = context.crew(context.workers_for(self.cycles()), Subnormals::Keep);
        crew.run_ranges(self.0.block_count(), 1, &|_, numbers| {
            for block in numbers.map(|number| self.0.block(number)) {
                let [columns, rows, ..] = block.sides;
                let from = View { data: input.skip(block.starts[INPUT]), strides: from_strides };
                let to = View { data: result.skip(block.starts[RESULT]), strides: to_strides };
                if from_strides[0] == 1 && to_strides[0] == 1 && columns >= MIN_LINE {
                    for row in 0..rows {
                        table.look_up(
                            context.isa,
                            from.data.skip(row * from_strides[1]),
                            to.data.part(row * to_strides[1], columns),
                        );
                    }
                    continue;
                }
                let mut bytes = [0; BLOCK_BYTES];
                let line = View { data: Dst::new(&mut bytes[..columns * rows]), strides: [1, columns] };
                move_block(context.isa, 1, [columns, rows], &from, &line);
                table.look_up(context.isa, line.data.src(), line.data);
                move_block(
                    context.isa,
                    1,
                    [columns, rows],
                    &View { data: line.data.src(), strides: line.strides },
                    &to,
                );
            }
        });
    }
}
