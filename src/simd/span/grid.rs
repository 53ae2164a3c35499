//! Rows within a span, whose bounds are checked once and not on each access.

use super::{Span, Src};

impl<'a, T: Copy, const W: bool> Span<'a, T, W> {
    /// The rows of a line that starts at `offset`.
    #[inline(always)]
    pub fn walk(self, offset: usize, line: &GridShape<1>) -> Walk<'a, T, W> {
        Walk { next: self.shaped(offset, line).first, stride: line.axes[0].1, left: line.axes[0].0 }
    }

    /// Rows of `width` elements at `origin + Σ index · stride`, for axes given as `(count, stride)`.
    /// The extremes are checked here, so that loops over the grid need no further checks.
    #[inline(always)]
    pub fn grid<const D: usize>(
        self,
        origin: usize,
        axes: [(usize, isize); D],
        width: usize,
    ) -> Grid<'a, T, W, D> {
        let mut before = 0usize;
        let mut after = width;
        let mut empty = false;
        for axis in 0..D {
            let (count, stride) = axes[axis];
            let reach = count.wrapping_sub(1).saturating_mul(stride.unsigned_abs());
            if stride < 0 {
                before = before.saturating_add(reach)
            } else {
                after = after.saturating_add(reach)
            }
            empty |= count == 0;
        }
        assert!(empty || (before <= origin && origin.saturating_add(after) <= self.len));
        Grid { first: Self { start: self.start.wrapping_add(origin), len: width, ..self }, axes }
    }

    /// A [`grid`](Self::grid) that starts at the first element and runs forwards.
    #[inline(always)]
    pub fn rows<const D: usize>(self, axes: [(usize, usize); D], width: usize) -> Grid<'a, T, W, D> {
        self.shaped(0, &GridShape::new(axes, width))
    }

    /// As [`rows`](Self::rows) from `offset` on, with a shape that has been measured beforehand.
    #[inline(always)]
    pub fn shaped<const D: usize>(self, offset: usize, shape: &GridShape<D>) -> Grid<'a, T, W, D> {
        let start = self.part(offset, shape.extent).start;
        Grid { first: Self { start, len: shape.width, ..self }, axes: shape.axes }
    }
}

/// Where rows lie that are not evenly spaced.
#[derive(Clone, Copy)]
pub struct Offsets<'a> {
    list: &'a [u32],
    largest: usize,
}

impl<'a> Offsets<'a> {
    pub fn new(list: &'a [u32]) -> Self {
        Self { list, largest: list.iter().max().map_or(0, |&offset| offset as usize) }
    }

    pub fn len(self) -> usize {
        self.list.len()
    }

    pub fn as_slice(self) -> &'a [u32] {
        self.list
    }

    /// The floats that hold all rows of this width.
    #[inline(always)]
    pub fn reach(self, width: usize) -> usize {
        self.largest.saturating_add(width)
    }

    /// The first `count` rows of `data`, from `origin` on.
    #[inline(always)]
    pub fn rows<const W: bool>(
        self,
        data: Span<'a, f32, W>,
        origin: usize,
        count: usize,
        width: usize,
    ) -> Listed<'a, W> {
        let first = data.part(origin, self.reach(width)).part(0, width);
        Listed { first, list: &self.list[..count] }
    }
}

/// Several sets of rows that one list describes, each from an origin of its own.
#[derive(Clone, Copy)]
pub struct ListedTogether<'a, const N: usize> {
    firsts: [Src<'a>; N],
    list: &'a [u32],
}

impl<'a, const N: usize> ListedTogether<'a, N> {
    #[inline(always)]
    pub fn new(offsets: Offsets<'a>, mut firsts: [Src<'a>; N], width: usize) -> Self {
        for set in 0..N {
            firsts[set] = offsets.rows(firsts[set], 0, 0, width).first;
        }
        Self { firsts, list: offsets.list }
    }

    /// The same part of each row.
    #[inline(always)]
    pub fn columns(mut self, first: usize, len: usize) -> Self {
        for set in 0..N {
            self.firsts[set] = self.firsts[set].part(first, len);
        }
        self
    }

    #[inline(always)]
    pub fn left(&self) -> usize {
        self.list.len()
    }

    /// The next row of each set, and its offset.
    #[inline(always)]
    pub fn step(&mut self) -> ([Src<'a>; N], usize) {
        let offset = self.list[0] as usize;
        self.list = &self.list[1..];
        let mut rows = self.firsts;
        for set in 0..N {
            rows[set].start = rows[set].start.wrapping_add(offset);
        }
        (rows, offset)
    }
}

/// See [`Offsets::rows`].
#[derive(Clone, Copy)]
pub struct Listed<'a, const W: bool = false> {
    first: Span<'a, f32, W>,
    list: &'a [u32],
}

impl<'a, const W: bool> Listed<'a, W> {
    #[inline(always)]
    pub fn left(&self) -> usize {
        self.list.len()
    }

    /// Cuts `count` rows off the front, and returns them.
    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Self {
        let list;
        (list, self.list) = self.list.split_at(count);
        Self { list, ..*self }
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> Span<'a, f32, W> {
        Span { start: self.first.start.wrapping_add(self.list[index] as usize), ..self.first }
    }
}

/// The axes of a grid that runs forwards, and how far it reaches.
pub struct GridShape<const D: usize> {
    axes: [(usize, isize); D],
    width: usize,
    extent: usize,
}

impl<const D: usize> GridShape<D> {
    #[inline(always)]
    pub fn new(axes: [(usize, usize); D], width: usize) -> Self {
        let mut signed = [(0, 0); D];
        let mut extent = width;
        let mut empty = false;
        for axis in 0..D {
            let (count, stride) = axes[axis];
            (extent, empty) =
                (extent.saturating_add(count.wrapping_sub(1).saturating_mul(stride)), empty | (count == 0));
            signed[axis] = (count, stride as isize);
        }
        Self { axes: signed, width, extent: if empty { 0 } else { extent } }
    }
}

/// See [`Span::grid`].
#[derive(Clone, Copy)]
pub struct Grid<'a, T, const W: bool, const D: usize> {
    first: Span<'a, T, W>,
    axes: [(usize, isize); D],
}

impl<'a, T, const W: bool, const D: usize> Grid<'a, T, W, D> {
    #[inline(always)]
    pub fn at(&self, index: [usize; D]) -> Span<'a, T, W> {
        let mut start = self.first.start;
        for axis in 0..D {
            assert!(index[axis] < self.axes[axis].0);
            start = start.wrapping_offset((index[axis] as isize).wrapping_mul(self.axes[axis].1));
        }
        Span { start, ..self.first }
    }

    /// The first `counts` indices of each axis, and the first `width` elements of each row.
    #[inline(always)]
    pub fn cropped(mut self, counts: [usize; D], width: usize) -> Self {
        assert!(width <= self.first.len);
        self.first.len = width;
        for axis in 0..D {
            assert!(counts[axis] <= self.axes[axis].0);
            self.axes[axis].0 = counts[axis];
        }
        self
    }

    /// The rows along the last axis, from the one at `index` on.
    #[inline(always)]
    pub fn walk(&self, index: [usize; D]) -> Walk<'a, T, W> {
        let (count, stride) = self.axes[D - 1];
        Walk { next: self.at(index), stride, left: count - index[D - 1] }
    }

    /// The rows along the last axis from number `first` on, which may lie beyond either end. `index` ends in 0.
    #[inline(always)]
    pub fn padded_walk(&self, index: [usize; D], first: isize) -> PaddedWalk<'a, T, W> {
        assert!(index[D - 1] == 0);
        let mut next = self.at(index);
        let (count, stride) = self.axes[D - 1];
        next.start = next.start.wrapping_offset(first.wrapping_mul(stride));
        PaddedWalk { next, stride, index: first as usize, count }
    }
}

impl<'a, T, const W: bool> Grid<'a, T, W, 1> {
    /// Rows of one element that follow one another, as one span.
    #[inline(always)]
    pub fn joined(&self) -> Span<'a, T, W> {
        let (count, stride) = self.axes[0];
        assert!(stride == 1 && self.first.len == 1);
        Span { len: count, ..self.first }
    }
}

/// As a [`Walk`], but it gives `None` for rows outside the grid.
pub struct PaddedWalk<'a, T, const W: bool> {
    next: Span<'a, T, W>,
    stride: isize,
    index: usize,
    count: usize,
}

impl<'a, T, const W: bool> PaddedWalk<'a, T, W> {
    #[inline(always)]
    pub fn step(&mut self) -> Option<Span<'a, T, W>> {
        self.next.hide_address();
        let row = (self.index < self.count).then_some(self.next);
        (self.next.start, self.index) =
            (self.next.start.wrapping_offset(self.stride), self.index.wrapping_add(1));
        row
    }
}

/// Rows that are visited in order, at the cost of one addition each.
///
/// The pointer is hidden from the optimiser at every step. Left alone, it gives each row of an unrolled
/// loop a counter of its own and moves loads far ahead of their use, and both overflow the registers.
#[derive(Clone, Copy)]
pub struct Walk<'a, T, const W: bool> {
    next: Span<'a, T, W>,
    stride: isize,
    left: usize,
}

impl<'a, T, const W: bool> Walk<'a, T, W> {
    #[inline(always)]
    pub fn left(&self) -> usize {
        self.left
    }

    /// The next `count` rows.
    #[inline(always)]
    pub fn take(&mut self, count: usize) -> Grid<'a, T, W, 1> {
        assert!(self.left >= count);
        self.next.hide_address();
        let first = self.next;
        let bytes = self.stride.wrapping_mul(size_of::<T>() as isize);
        self.next.start = first.start.wrapping_byte_offset((count as isize).wrapping_mul(bytes));
        self.left -= count;
        Grid { first, axes: [(count, self.stride)] }
    }

    #[inline(always)]
    pub fn step(&mut self) -> Span<'a, T, W> {
        self.take(1).first
    }
}
