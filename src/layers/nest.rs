//! Cuts the loops over several tensors of one shape into blocks.

use super::split::Parts;
use crate::kernels::loops::join_axes;
use tinyvec::ArrayVec;

pub const MAX_RANK: usize = 8;
/// The most tensors in one nest.
pub const MAX_TENSORS: usize = 13;

/// A number for each axis: its side, its stride or its place in an order.
pub type Axes = ArrayVec<[usize; MAX_RANK]>;

/// The innermost loop comes first.
pub struct Nest {
    pub sides: Axes,
    /// For each tensor. The loops follow the first one through memory.
    pub strides: Vec<Axes>,
    /// How each loop is cut into blocks. Without that every index is a block of its own.
    parts: [Option<Parts>; MAX_RANK],
}

/// One block of a nest.
pub struct Block {
    /// It is 1 beyond the nest's loops.
    pub sides: [usize; MAX_RANK],
    /// Where it starts in each tensor.
    pub starts: [usize; MAX_TENSORS],
}

impl Nest {
    /// It has at least two loops. No side is zero.
    pub fn new<'a>(shape: &[usize], strides: impl Iterator<Item = &'a Axes>) -> Self {
        let mut strides: Vec<Axes> = strides.copied().collect();
        let mut sides = Axes::new();
        let mut firsts = Axes::new();
        let tensors = strides.iter().map(Axes::as_slice);
        join_axes(
            shape,
            tensors,
            |axis| strides[0][axis],
            |first, len| {
                firsts.push(first);
                sides.push(len);
            },
        );
        sides.resize(sides.len().max(2), 1);
        for own in &mut strides {
            let mut of_loops = [1; MAX_RANK];
            firsts.iter().zip(&mut of_loops).for_each(|(&axis, stride)| *stride = own[axis]);
            *own = Axes::from_array_len(of_loops, sides.len());
        }
        Self { sides, strides, parts: [None; _] }
    }

    pub fn volume(&self) -> usize {
        self.sides.iter().product()
    }

    pub fn exchange(&mut self, one: usize, other: usize) {
        self.strides.iter_mut().chain([&mut self.sides]).for_each(|list| list.swap(one, other));
        self.parts.swap(one, other);
    }

    /// Cuts a loop into blocks of at most `limit`, at multiples of `unit`. Gives the longest.
    pub fn cut(&mut self, axis: usize, unit: usize, limit: usize) -> usize {
        self.parts[axis].insert(Parts::at_most(self.sides[axis], unit, limit)).longest()
    }

    fn count_along(&self, axis: usize) -> usize {
        self.parts[axis].map_or(self.sides[axis], |parts| parts.count)
    }

    pub fn block_count(&self) -> usize {
        (0..self.sides.len()).map(|axis| self.count_along(axis)).product()
    }

    pub fn block(&self, mut number: usize) -> Block {
        let mut block = Block { sides: [1; _], starts: [0; _] };
        for axis in 0..self.sides.len() {
            let count = self.count_along(axis);
            if count == 1 {
                block.sides[axis] = self.sides[axis];
                continue;
            }
            let index = number % count;
            let range = self.parts[axis].map_or(index..index + 1, |parts| parts.get(index));
            number /= count;
            block.sides[axis] = range.len();
            for (start, strides) in block.starts.iter_mut().zip(&self.strides) {
                *start += range.start * strides[axis];
            }
        }
        block
    }
}
