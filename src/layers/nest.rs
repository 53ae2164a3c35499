//! Loops over several tensors of one shape, as few and as long as their strides allow.

use super::split::Parts;

/// The innermost loop comes first.
pub struct Nest {
    pub sides: Vec<usize>,
    /// For each tensor. The first is the one that is written.
    pub strides: Vec<Vec<usize>>,
}

impl Nest {
    /// It has at least two loops.
    pub fn new(shape: &[usize], strides: &[&[usize]]) -> Self {
        let mut axes: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] != 1).collect();
        axes.sort_by_key(|&axis| strides[0][axis]);
        let mut nest = Self { sides: Vec::new(), strides: vec![Vec::new(); strides.len()] };
        for axis in axes {
            let continues = |side: &&mut usize| {
                nest.strides
                    .iter()
                    .zip(strides)
                    .all(|(own, given)| own.last().map(|last| last * **side) == Some(given[axis]))
            };
            match nest.sides.last_mut().filter(continues) {
                Some(side) => *side *= shape[axis],
                None => nest.push(shape[axis], strides.iter().map(|given| given[axis])),
            }
        }
        while nest.sides.len() < 2 {
            let stride = usize::from(nest.sides.is_empty());
            nest.push(1, std::iter::repeat(stride));
        }
        nest
    }

    fn push(&mut self, side: usize, strides: impl Iterator<Item = usize>) {
        self.sides.push(side);
        self.strides.iter_mut().zip(strides).for_each(|(own, stride)| own.push(stride));
    }

    /// Calls `visit` with each loop's number and its range in the block with this number.
    pub fn locate(parts: &[Parts], mut block: usize, mut visit: impl FnMut(usize, std::ops::Range<usize>)) {
        for (axis, parts) in parts.iter().enumerate() {
            let index = if parts.count > 1 { block % parts.count } else { 0 };
            block = if parts.count > 1 { block / parts.count } else { block };
            visit(axis, parts.get(index));
        }
    }
}
