//! Loops over several tensors of one shape, as few and as long as their strides allow.

use super::split::Parts;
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
    /// How each loop is cut into blocks. At first every index is a block of its own.
    parts: Vec<Parts>,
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
        let mut nest = Self { sides: Axes::new(), strides: strides.copied().collect(), parts: Vec::new() };
        let mut order: Axes = (0..shape.len()).filter(|&axis| shape[axis] != 1).collect();
        order.sort_unstable_by_key(|&axis| nest.strides[0][axis]);
        // The innermost axis of each loop.
        let mut firsts = Axes::new();
        for axis in order {
            match firsts.last().zip(nest.sides.last_mut()) {
                Some((&first, side)) if nest.strides.iter().all(|own| own[first] * *side == own[axis]) => {
                    *side *= shape[axis]
                }
                _ => {
                    firsts.push(axis);
                    nest.sides.push(shape[axis]);
                }
            }
        }
        nest.sides.resize(firsts.len().max(2), 1);
        for own in &mut nest.strides {
            *own = firsts.iter().map(|&axis| own[axis]).collect();
            own.resize(nest.sides.len(), 1);
        }
        nest.parts = nest.sides.iter().map(|&side| Parts::new(side, 1, side)).collect();
        nest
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
        self.parts[axis] = Parts::at_most(self.sides[axis], unit, limit);
        self.parts[axis].longest()
    }

    pub fn block_count(&self) -> usize {
        self.parts.iter().map(|parts| parts.count).product()
    }

    pub fn block(&self, mut number: usize) -> Block {
        let mut block = Block { sides: [1; _], starts: [0; _] };
        for (axis, parts) in self.parts.iter().enumerate() {
            if parts.count == 1 {
                block.sides[axis] = self.sides[axis];
                continue;
            }
            let range = parts.get(number % parts.count);
            number /= parts.count;
            block.sides[axis] = range.len();
            for (start, strides) in block.starts.iter_mut().zip(&self.strides) {
                *start += range.start * strides[axis];
            }
        }
        block
    }
}
