//! Copies between tensors with any strides, by blocks that use whole cache lines on both sides.

use super::nest::{Axes, MAX_RANK, Nest};
use crate::kernels::loops::View;
use crate::kernels::moves::move_block;
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Src};

/// A block has runs of this many elements in each tensor, where the shape allows.
const RUN: usize = 64;
const BLOCK_ELEMENTS: usize = 2 * L1_FLOATS;

pub struct Copy {
    nest: Nest,
    size: usize,
}

impl Copy {
    /// For elements of `size` bytes. No side is zero.
    pub fn new(size: usize, shape: &[usize], from: &Axes, to: &Axes) -> Self {
        let mut nest = Nest::new(shape, [to, from].into_iter());
        let block = if nest.volume() <= BLOCK_ELEMENTS { nest.sides } else { block_sides(&nest) };
        for (axis, len) in block.into_iter().enumerate() {
            nest.cut(axis, if len >= RUN { RUN } else { 1 }, len);
        }
        Self { nest, size }
    }

    pub fn cycles(&self) -> f64 {
        self.nest.volume() as f64 / 2.0
    }

    pub fn run(&self, context: &Context, from: Src<u8>, to: Dst<u8>) {
        let strides_of = |tensor: usize| -> [usize; MAX_RANK] { self.nest.strides[tensor].into_inner() };
        let crew = context.crew(context.workers_for(self.cycles()), Subnormals::Keep);
        crew.run_ranges(self.nest.block_count(), 1, &|_, numbers| {
            for block in numbers.map(|number| self.nest.block(number)) {
                let target = View { data: to.skip(block.starts[0] * self.size), strides: strides_of(0) };
                let source = View { data: from.skip(block.starts[1] * self.size), strides: strides_of(1) };
                move_block(context.isa, self.size, block.sides, &source, &target);
            }
        });
    }
}

fn block_sides(nest: &Nest) -> Axes {
    let mut block: Axes = nest.sides.iter().map(|_| 1).collect();
    for strides in &nest.strides {
        let mut order: Axes = (0..block.len()).collect();
        order.sort_by_key(|&axis| strides[axis]);
        let mut wanted = RUN;
        for axis in order {
            block[axis] = block[axis].max(wanted.min(nest.sides[axis]));
            let only_repeats = strides[axis] == 0 && nest.sides[axis] < RUN;
            if !only_repeats {
                wanted = wanted.div_ceil(nest.sides[axis]);
            }
        }
    }
    for axis in 0..block.len() {
        let room = BLOCK_ELEMENTS / block.iter().product::<usize>();
        block[axis] = nest.sides[axis].min(block[axis] * room.max(1));
    }
    block
}
