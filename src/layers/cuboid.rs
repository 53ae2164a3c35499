//! Blocks with four axes: an image or a channel, and then z, y and x.

use super::split::{Parts, unravel};
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Cuboid {
    pub start: [usize; 4],
    pub size: [usize; 4],
}

impl Cuboid {
    pub fn whole(size: [usize; 4]) -> Self {
        Self { start: [0; 4], size }
    }

    pub fn from_ranges(ranges: [Range<usize>; 4]) -> Self {
        Self { start: ranges.each_ref().map(|range| range.start), size: ranges.map(|range| range.len()) }
    }

    pub fn range(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.start[axis] + self.size[axis]
    }

    pub fn with_range(mut self, axis: usize, range: Range<usize>) -> Self {
        (self.start[axis], self.size[axis]) = (range.start, range.len());
        self
    }

    pub fn volume(&self) -> usize {
        self.size.iter().product()
    }

    /// Where it starts within another.
    pub fn start_in(&self, outer: &Cuboid) -> [usize; 4] {
        std::array::from_fn(|axis| self.start[axis] - outer.start[axis])
    }
}

/// A cuboid cut along each of its axes.
#[derive(Clone, Copy, Debug)]
pub struct Cuboids {
    pub whole: Cuboid,
    pub parts: [Parts; 4],
}

impl Cuboids {
    /// As few as keep each within `limit` elements, or within its `units`. The inner axes are cut last.
    pub fn in_units(whole: Cuboid, units: [usize; 4], limit: usize) -> Self {
        let mut parts = [Parts::at_most(1, 1, 1); 4];
        let mut room = limit;
        for axis in (0..4).rev().filter(|&axis| whole.size[axis] > 1) {
            parts[axis] = Parts::at_most(whole.size[axis], units[axis], room);
            room = if parts[axis].count == 1 { room / whole.size[axis] } else { 0 };
        }
        Self { whole, parts }
    }

    pub fn at_most(whole: Cuboid, limit: usize) -> Self {
        Self::in_units(whole, [1; 4], limit)
    }

    pub fn count(&self) -> usize {
        self.parts.iter().map(|parts| parts.count).product()
    }

    pub fn get(&self, index: usize) -> Cuboid {
        let position = unravel(index, self.parts.map(|parts| parts.count));
        let mut cuboid =
            Cuboid::from_ranges(std::array::from_fn(|axis| self.parts[axis].get(position[axis])));
        (0..4).for_each(|axis| cuboid.start[axis] += self.whole.start[axis]);
        cuboid
    }

    pub fn iter(&self) -> impl Iterator<Item = Cuboid> {
        (0..self.count()).map(|index| self.get(index))
    }

    /// No part is longer along any axis.
    pub fn largest(&self) -> Cuboid {
        Cuboid { start: self.whole.start, size: self.parts.map(|parts| parts.longest()) }
    }

    /// One as large, in the middle of the whole.
    pub fn central(&self) -> Cuboid {
        let Cuboid { start, size } = self.largest();
        Cuboid {
            start: std::array::from_fn(|axis| start[axis] + (self.whole.size[axis] - size[axis]) / 2),
            size,
        }
    }

    /// How many of the largest hold as much as all of them.
    pub fn worth(&self) -> f64 {
        self.whole.volume() as f64 / self.largest().volume() as f64
    }
}
