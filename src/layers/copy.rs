//! Copies between tensors with any strides, by blocks that use whole cache lines on both sides.

use super::nest::Nest;
use super::split::Parts;
use crate::kernels::loops::View;
use crate::kernels::rearrange::{Mode, rearrange};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Src};

const MAX_LOOPS: usize = 8;
/// A block has runs of this many floats in each tensor, where the shape allows.
const RUN_FLOATS: usize = 64;

pub struct Copy {
    nest: Nest,
    parts: Vec<Parts>,
}

impl Copy {
    /// No side is zero, and at most eight exceed 1.
    pub fn new(shape: &[usize], from: &[usize], to: &[usize]) -> Self {
        let nest = Nest::new(shape, &[to, from]);
        let mut block = vec![1; nest.sides.len()];
        for strides in &nest.strides {
            let mut axes: Vec<usize> = (0..block.len()).collect();
            axes.sort_by_key(|&axis| strides[axis]);
            axes.into_iter().fold(RUN_FLOATS, |wanted, axis| {
                block[axis] = block[axis].max(wanted.min(nest.sides[axis]));
                if strides[axis] == 0 && nest.sides[axis] < RUN_FLOATS {
                    wanted
                } else {
                    wanted.div_ceil(nest.sides[axis])
                }
            });
        }
        for axis in 0..block.len() {
            let room = 2 * L1_FLOATS / block.iter().product::<usize>();
            block[axis] = nest.sides[axis].min(block[axis] * room.max(1));
        }
        let unit = |len: usize| if len >= RUN_FLOATS { RUN_FLOATS } else { 1 };
        Self {
            parts: nest
                .sides
                .iter()
                .zip(block)
                .map(|(&side, len)| Parts::at_most(side, unit(len), len))
                .collect(),
            nest,
        }
    }

    pub fn run(&self, context: &Context, from: Src, to: Dst) {
        let floats: usize = self.nest.sides.iter().product();
        let blocks = self.parts.iter().map(|parts| parts.count).product();
        let [to_strides, from_strides] = [0, 1].map(|tensor| {
            std::array::from_fn(|axis| self.nest.strides[tensor].get(axis).copied().unwrap_or(0))
        });
        context.crew(context.workers_for(floats as f64 / 2.0), Subnormals::Keep).run_ranges(
            blocks,
            1,
            &|_, blocks| {
                for block in blocks {
                    let (mut sides, mut source, mut target) = ([1; MAX_LOOPS], 0, 0);
                    Nest::locate(&self.parts, block, |axis, range| {
                        sides[axis] = range.len();
                        (source, target) = (
                            source + range.start * from_strides[axis],
                            target + range.start * to_strides[axis],
                        );
                    });
                    let (from, to) = (
                        View { data: from.skip(source), strides: from_strides },
                        View { data: to.skip(target), strides: to_strides },
                    );
                    rearrange(context.isa, sides, &from, &to, Mode::Overwrite);
                }
            },
        );
    }
}
