//! Where a value's elements lie.

use crate::graph::{ElementType, MAX_RANK};
use crate::kernels::loops::set_dense_strides;
pub use crate::layers::nest::Axes;
use std::cmp::Reverse;
use std::ops::Range;

/// The offset and the strides count elements.
#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    /// Its number in the program.
    pub buffer: usize,
    pub offset: usize,
    pub shape: Axes,
    pub strides: Axes,
    pub element: ElementType,
}

/// An order lists the axes, outermost first.
pub fn row_major(rank: usize) -> Axes {
    Axes::from_array_len(std::array::from_fn(|axis| axis), rank)
}

pub fn channels_last(rank: usize) -> Axes {
    with_innermost(row_major(rank), 1)
}

pub fn with_innermost(mut order: Axes, innermost: usize) -> Axes {
    order.retain(|&axis| axis != innermost);
    order.push(innermost);
    order
}

pub fn dense_strides(shape: &[usize], order: &[usize]) -> Axes {
    let mut strides = Axes::from_array_len([0; MAX_RANK], shape.len());
    set_dense_strides(shape, order, &mut strides);
    strides
}

/// The place of each axis in an order.
pub fn inverse(order: &[usize]) -> Axes {
    let mut places = row_major(order.len());
    order.iter().enumerate().for_each(|(place, &axis)| places[axis] = place);
    places
}

/// Runs of axes in two shapes that hold the same elements.
pub struct Match {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

/// The shortest such runs, innermost first. The shapes have the same volume, which is not zero.
pub fn matching_axes(old: &[usize], new: &[usize]) -> impl Iterator<Item = Match> {
    let mut run = Match { old: old.len()..old.len(), new: new.len()..new.len() };
    std::iter::from_fn(move || {
        run = Match { old: run.old.start..run.old.start, new: run.new.start..run.new.start };
        // An axis of one element goes alone.
        if old[..run.old.start].last() == Some(&1) {
            run.old.start -= 1;
        } else {
            run.new.start = run.new.start.checked_sub(1)?;
        }
        let volume = |shape: &[usize], axes: &Range<usize>| shape[axes.clone()].iter().product::<usize>();
        loop {
            match volume(old, &run.old).cmp(&volume(new, &run.new)) {
                std::cmp::Ordering::Less => run.old.start -= 1,
                std::cmp::Ordering::Greater => run.new.start -= 1,
                std::cmp::Ordering::Equal => {
                    return Some(Match { old: run.old.clone(), new: run.new.clone() });
                }
            }
        }
    })
}

impl Tensor {
    /// At the start of a buffer.
    pub fn dense(buffer: usize, element: ElementType, shape: Axes, order: &[usize]) -> Self {
        Self { buffer, offset: 0, shape, strides: dense_strides(&shape, order), element }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn volume(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements from the first to the last.
    pub fn extent(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        1 + self.shape.iter().zip(&self.strides).map(|(side, stride)| (side - 1) * stride).sum::<usize>()
    }

    /// The elements that are not repeats of others.
    pub fn distinct(&self) -> usize {
        self.shape
            .iter()
            .zip(&self.strides)
            .filter(|(_, stride)| **stride > 0)
            .map(|(side, _)| side)
            .product()
    }

    /// The order of its axes in memory. Those that repeat their elements keep their places.
    pub fn order(&self) -> Axes {
        let mut order = row_major(self.rank());
        let places: Axes = order.into_iter().filter(|&axis| self.strides[axis] > 0).collect();
        let mut sorted = places;
        sorted.sort_by_key(|&axis| (Reverse(self.strides[axis]), self.shape[axis] == 1));
        places.into_iter().zip(sorted).for_each(|(place, axis)| order[place] = axis);
        order
    }

    pub fn has_strides(&self, strides: &[usize]) -> bool {
        self.shape
            .iter()
            .zip(&self.strides)
            .zip(strides)
            .all(|((&side, own), other)| side == 1 || own == other)
    }

    pub fn is_dense_in(&self, order: &[usize]) -> bool {
        self.has_strides(&dense_strides(&self.shape, order))
    }

    /// Whether the elements along the last axis lie side by side.
    pub fn has_dense_rows(&self) -> bool {
        self.shape.last() == Some(&1) || self.strides.last() == Some(&1)
    }

    pub fn is_at(&self, other: &Tensor) -> bool {
        self.buffer == other.buffer && self.offset == other.offset && self.has_strides(&other.strides)
    }

    /// The elements from pixel to pixel, if it is channels-last with no other gaps.
    pub fn pixel_stride(&self) -> Option<usize> {
        let order = channels_last(self.rank());
        let innermost = order.iter().rev().skip(1).find(|&&axis| self.shape[axis] > 1);
        let mut padded = self.shape;
        padded[1] = innermost.map_or(self.shape[1], |&axis| self.strides[axis]);
        (padded[1] >= self.shape[1] && self.has_strides(&dense_strides(&padded, &order))).then_some(padded[1])
    }

    /// The elements from one row to the next, if its last axis is dense and all the others count evenly spaced rows.
    pub fn row_pitch(&self) -> Option<usize> {
        let &len = self.shape.last()?;
        let matrix = self.reshaped([self.volume() / len, len].into_iter().collect())?;
        let pitch = if matrix.shape[0] == 1 { len } else { matrix.strides[0] };
        (matrix.has_dense_rows() && pitch >= len).then_some(pitch)
    }

    pub fn has_pixels(&self) -> bool {
        self.pixel_stride().is_some()
    }

    /// Whether a layer that takes either layout should take it as channels-last.
    pub fn is_channels_last(&self) -> bool {
        self.shape[1] > 1 && self.strides[1] == 1
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        let pick = |list: &[usize]| order.iter().map(|&axis| list[axis]).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), ..*self }
    }

    pub fn sliced(mut self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        self.offset += if len > 0 { start * self.strides[axis] } else { 0 };
        self.shape[axis] = len;
        self.strides[axis] *= if len > 1 { step } else { 1 };
        self
    }

    /// Broadcasts it to a shape.
    pub fn expanded(&self, shape: Axes) -> Self {
        let mut strides = Axes::from_array_len([0; MAX_RANK], shape.len());
        let added = shape.len() - self.rank();
        for axis in (0..self.rank()).filter(|&axis| self.shape[axis] == shape[added + axis]) {
            strides[added + axis] = self.strides[axis];
        }
        Self { shape, strides, ..*self }
    }

    /// `None` if that needs a copy. The shape has its volume, which is not zero.
    pub fn reshaped(&self, shape: Axes) -> Option<Self> {
        let mut strides = shape;
        // An axis of one element belongs outside all that follow it, as in a dense tensor.
        let mut outside = 1;
        for Match { old, new } in matching_axes(&self.shape, &shape) {
            let mut long_axes = old.rev().filter(|&axis| self.shape[axis] > 1).peekable();
            let mut stride = long_axes.peek().map_or(outside, |&axis| self.strides[axis]);
            let mut expected = stride;
            for axis in long_axes {
                (self.strides[axis] == expected).then_some(())?;
                expected *= self.shape[axis];
            }
            for axis in new.rev() {
                strides[axis] = stride;
                stride *= shape[axis];
            }
            outside = outside.max(stride);
        }
        Some(Self { shape, strides, ..*self })
    }

    /// Where the element with this number lies, counting through the first `rank` axes in row-major order.
    pub fn offset_of(&self, mut number: usize, rank: usize) -> usize {
        let mut offset = 0;
        for axis in (0..rank).rev().filter(|&axis| self.shape[axis] > 1) {
            offset += number % self.shape[axis] * self.strides[axis];
            number /= self.shape[axis];
        }
        offset
    }

    /// The same through all axes but the last two.
    pub fn matrix_offset(&self, number: usize) -> usize {
        self.offset_of(number, self.rank() - 2)
    }

    /// The rows and the columns of each matrix.
    pub fn matrix_sides(&self) -> [usize; 2] {
        *self.shape.last_chunk().expect("it has two axes")
    }

    /// The strides of the last two axes.
    pub fn matrix_strides(&self) -> [usize; 2] {
        let rank = self.rank();
        [self.strides[rank - 2], if self.shape[rank - 1] == 1 { 1 } else { self.strides[rank - 1] }]
    }
}
