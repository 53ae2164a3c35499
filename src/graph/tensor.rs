//! Where a value's elements lie.

use super::{ElementType, volume};
use std::cmp::Reverse;
use std::ops::Range;

/// The offset and the strides count elements.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub buffer: usize,
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub element: ElementType,
}

/// An order lists the axes, outermost first.
pub fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

pub fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

pub fn dense_strides(shape: &[usize], order: &[usize]) -> Vec<usize> {
    let mut strides = vec![0; shape.len()];
    order.iter().rev().fold(1, |stride, &axis| {
        strides[axis] = stride;
        stride * shape[axis].max(1)
    });
    strides
}

pub fn row_major_strides(shape: &[usize]) -> Vec<usize> {
    dense_strides(shape, &row_major(shape.len()))
}

pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut places = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| places[axis] = place);
    places
}

/// The runs of axes in two shapes that hold the same elements, as short as they can be.
pub fn matching_axes(old: &[usize], new: &[usize]) -> Vec<[Range<usize>; 2]> {
    let (mut groups, mut ends) = (Vec::new(), [0; 2]);
    while ends != [old.len(), new.len()] {
        let (starts, shapes, mut volumes) = (ends, [old, new], [1; 2]);
        // An axis of one element goes alone.
        let mut next = (0..2).find(|&side| shapes[side].get(ends[side]) == Some(&1)).unwrap_or(0);
        loop {
            volumes[next] *= shapes[next][ends[next]];
            ends[next] += 1;
            if volumes[0] == volumes[1] {
                break;
            }
            next = usize::from(volumes[1] < volumes[0]);
        }
        groups.push([starts[0]..ends[0], starts[1]..ends[1]]);
    }
    groups
}

impl Tensor {
    pub fn volume(&self) -> usize {
        volume(&self.shape)
    }

    /// The elements from the first to the last.
    pub fn extent(&self) -> usize {
        if self.volume() == 0 {
            0
        } else {
            1 + self.shape.iter().zip(&self.strides).map(|(side, stride)| (side - 1) * stride).sum::<usize>()
        }
    }

    /// The elements that are not repeats of others.
    pub fn distinct(&self) -> usize {
        self.shape
            .iter()
            .zip(&self.strides)
            .map(|(&side, &stride)| if stride > 0 { side } else { 1 })
            .product()
    }

    /// The order of its axes in memory. Those that repeat their elements keep their places.
    pub fn order(&self) -> Vec<usize> {
        let mut order = row_major(self.shape.len());
        let places: Vec<usize> = order.iter().copied().filter(|&axis| self.strides[axis] > 0).collect();
        let mut sorted = places.clone();
        sorted.sort_by_key(|&axis| (Reverse(self.strides[axis]), self.shape[axis] == 1));
        places.into_iter().zip(sorted).for_each(|(place, axis)| order[place] = axis);
        order
    }

    pub fn has_strides(&self, strides: &[usize]) -> bool {
        (0..strides.len()).all(|axis| self.shape[axis] == 1 || self.strides[axis] == strides[axis])
    }

    pub fn is_dense_in(&self, order: &[usize]) -> bool {
        self.has_strides(&dense_strides(&self.shape, order))
    }

    /// Whether the elements along the last axis lie side by side.
    pub fn has_dense_rows(&self) -> bool {
        self.shape.last() == Some(&1) || self.strides.last() == Some(&1)
    }

    pub fn is_at(&self, other: &Tensor) -> bool {
        (self.buffer, self.offset) == (other.buffer, other.offset) && self.has_strides(&other.strides)
    }

    /// The floats from pixel to pixel, if it is channels-last with no other gaps.
    pub fn pixel_stride(&self) -> Option<usize> {
        let order = channels_last(self.shape.len());
        let innermost = order.iter().rev().skip(1).find(|&&axis| self.shape[axis] > 1);
        let mut padded = self.shape.clone();
        padded[1] = innermost.map_or(self.shape[1], |&axis| self.strides[axis]);
        (padded[1] >= self.shape[1] && self.has_strides(&dense_strides(&padded, &order))).then_some(padded[1])
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        let pick = |list: &[usize]| order.iter().map(|&axis| list[axis]).collect();
        Self { shape: pick(&self.shape), strides: pick(&self.strides), ..*self }
    }

    pub fn sliced(mut self, axis: usize, start: usize, len: usize, step: usize) -> Self {
        self.offset += start * self.strides[axis];
        (self.shape[axis], self.strides[axis]) = (len, self.strides[axis] * step);
        self
    }

    /// Broadcasts it to a shape.
    pub fn expanded(&self, shape: &[usize]) -> Self {
        let own = |axis: usize| {
            (axis + self.shape.len()).checked_sub(shape.len()).filter(|&own| self.shape[own] == shape[axis])
        };
        let strides = (0..shape.len()).map(|axis| own(axis).map_or(0, |own| self.strides[own])).collect();
        Self { shape: shape.to_vec(), strides, ..*self }
    }

    /// `None` if that needs a copy.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut strides = row_major_strides(shape);
        let mut stride = 1;
        let groups = if self.volume() > 0 { matching_axes(&self.shape, shape) } else { Vec::new() };
        for [old, new] in groups.into_iter().rev().filter(|[_, new]| !new.is_empty()) {
            let old: Vec<usize> = old.filter(|&axis| self.shape[axis] > 1).collect();
            if old.windows(2).any(|pair| self.strides[pair[0]] != self.strides[pair[1]] * self.shape[pair[1]])
            {
                return None;
            }
            // An axis of one element belongs outside all that follow it, as in a dense tensor.
            let outside = (new.end..shape.len()).map(|axis| strides[axis] * shape[axis]).max();
            stride = old.last().map_or(outside.unwrap_or(stride), |&axis| self.strides[axis]);
            for axis in new.rev() {
                strides[axis] = stride;
                stride *= shape[axis];
            }
        }
        Some(Self { shape: shape.to_vec(), strides, ..*self })
    }

    /// Where the matrix with this number starts, counting through all axes but the last two.
    pub fn matrix_offset(&self, mut number: usize) -> usize {
        (0..self.shape.len() - 2).rev().fold(0, |offset, axis| {
            let index = number % self.shape[axis];
            number /= self.shape[axis];
            offset + index * self.strides[axis]
        })
    }

    /// The strides of the last two axes.
    pub fn matrix_strides(&self) -> [usize; 2] {
        let rank = self.shape.len();
        [self.strides[rank - 2], if self.shape[rank - 1] == 1 { 1 } else { self.strides[rank - 1] }]
    }
}
