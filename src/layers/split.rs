//! Cuts work into even, disjoint tasks.

use std::ops::Range;

/// `0..len` cut into parts that start at multiples of `unit`, and differ by one unit at most.
#[derive(Clone, Copy, Debug)]
pub struct Parts {
    len: usize,
    unit: usize,
    pub count: usize,
    units_each: usize,
    longer: usize,
}

impl Parts {
    /// `count` parts, or one for each unit if there are fewer units.
    pub fn new(len: usize, unit: usize, count: usize) -> Self {
        let units = len.div_ceil(unit);
        let count = count.min(units).max(1);
        Self { len, unit, count, units_each: units / count, longer: units % count }
    }

    /// As few parts as keep each within `limit`, or within one unit.
    pub fn at_most(len: usize, unit: usize, limit: usize) -> Self {
        if len <= limit {
            return Self { len, unit: len.next_multiple_of(unit), count: 1, units_each: 1, longer: 0 };
        }
        Self::new(len, unit, len.div_ceil((limit / unit).max(1) * unit))
    }

    pub fn get(&self, index: usize) -> Range<usize> {
        // The longer parts are spread out, so that equal runs of parts take equally long.
        let longer =
            |index: usize| if self.longer == 0 { 0 } else { (index * self.longer).div_ceil(self.count) };
        let start = |index: usize| self.len.min((index * self.units_each + longer(index)) * self.unit);
        start(index)..start(index + 1)
    }

    pub fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |index| self.get(index))
    }

    /// The length of the longest part.
    pub fn longest(&self) -> usize {
        self.len.min((self.units_each + self.longer.min(1)) * self.unit)
    }

    /// How many of the longest part hold as much as all of them.
    pub fn worth(&self) -> f64 {
        self.len as f64 / self.longest() as f64
    }
}

/// One dimension along which [`balance`] may cut.
#[derive(Clone, Copy)]
pub struct Cut {
    pub len: usize,
    pub unit: usize,
    /// The longest part that fits the cache or the scratch memory.
    pub limit: usize,
    /// The work that each part repeats, as a length that takes as long.
    pub overhead: usize,
}

/// Cuts `copies` independent problems along two dimensions, so that `workers` threads finish soonest.
pub fn balance(copies: usize, cuts: [Cut; 2], workers: usize) -> [Parts; 2] {
    let fewest = cuts.map(|cut| Parts::at_most(cut.len, cut.unit, cut.limit));
    let tasks = |parts: &[Parts; 2]| copies * parts[0].count * parts[1].count;
    if workers == 1 || tasks(&fewest) >= 16 * workers {
        return fewest;
    }
    let time = |parts: &[Parts; 2]| {
        let side = |axis: usize| (parts[axis].longest() + cuts[axis].overhead) as f64;
        tasks(parts).div_ceil(workers) as f64 * side(0) * side(1)
    };
    let options = |axis: usize| {
        let Cut { len, unit, .. } = cuts[axis];
        let least = fewest[axis].count;
        (0..=workers.next_power_of_two().ilog2())
            .map(move |shift| Parts::new(len, unit, least.next_multiple_of(workers.div_ceil(1 << shift))))
    };
    let candidates = options(0).flat_map(|first| options(1).map(move |second| [first, second]));
    candidates.fold(fewest, |best, parts| if time(&parts) < time(&best) { parts } else { best })
}

/// The position of task `index` in a row-major grid with these sides.
pub fn unravel<const N: usize>(mut index: usize, sides: [usize; N]) -> [usize; N] {
    let mut position = [0; N];
    for axis in (0..N).rev() {
        if sides[axis] > 1 {
            (position[axis], index) = (index % sides[axis], index / sides[axis]);
        }
    }
    position
}

/// `range` in pieces of `len`, and a shorter last one.
pub fn chunks(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(len).map(move |start| start..end.min(start + len))
}

/// A rectangle of cells, which are pixels or tiles, in one image.
#[derive(Clone, Copy)]
pub struct Region {
    pub image: usize,
    pub start: [usize; 2],
    pub size: [usize; 2],
    /// Of its first cell, from the start of the range.
    pub offset: usize,
}

/// Covers a range of the cells of a batch of `grid`-sized images, in order, with rectangles of at most
/// `limit`. A rectangle has one row or whole rows, so its cells are consecutive.
pub fn regions(cells: Range<usize>, grid: [usize; 2], limit: [usize; 2]) -> impl Iterator<Item = Region> {
    let [mut image, mut row, mut column] = unravel(cells.start, [usize::MAX, grid[0], grid[1]]);
    let mut offset = 0;
    std::iter::from_fn(move || {
        let left = cells.len() - offset;
        let size = match left {
            0 => return None,
            _ if column == 0 && grid[1] <= left.min(limit[1]) => {
                [(left / grid[1]).min(grid[0] - row).min(limit[0]), grid[1]]
            }
            _ => [1, left.min(grid[1] - column).min(limit[1])],
        };
        let region = Region { image, start: [row, column], size, offset };
        (offset, column) = (offset + size[0] * size[1], column + size[1]);
        if column == grid[1] {
            (row, column) = (row + size[0], 0);
        }
        if row == grid[0] {
            (image, row) = (image + 1, 0);
        }
        Some(region)
    })
}

#[test]
fn parts_and_regions_cover_each_index_once() {
    for (len, unit, count) in (1..40).flat_map(|len| [(len, 1, 3), (len, 6, 4), (len, 16, 2)]) {
        for parts in [Parts::new(len, unit, count), Parts::at_most(len, unit, count * unit)] {
            assert!(parts.iter().flatten().eq(0..len));
            assert!(
                parts
                    .iter()
                    .all(|part| part.start % unit == 0 && (1..=parts.longest()).contains(&part.len()))
            );
        }
        let cells = regions(unit..unit + len, [3, 4], [2, count]).flat_map(|region| {
            let first = region.image * 12 + region.start[0] * 4 + region.start[1];
            assert_eq!(first, unit + region.offset);
            (0..region.size[0]).flat_map(move |row| first + row * 4..first + row * 4 + region.size[1])
        });
        assert!(cells.eq(unit..unit + len));
    }
}
