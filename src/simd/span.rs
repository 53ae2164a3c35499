//! Bounds-checked views of memory for vector loads and stores.
//!
//! A [`Dst`] behaves like a slice of cells: it is `Copy`, and may alias a [`Src`]. So one kernel serves
//! calls in place and out of place, and tasks can write interleaved parts of one tensor. No access can
//! leave the borrowed slice. What the types cannot check is that parallel tasks write different
//! elements: each layer derives its tasks from a partition of its output.

use super::{PANEL, Simd};
use std::marker::PhantomData;

pub struct Span<'a, T, const WRITABLE: bool> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

pub type Src<'a, T = f32> = Span<'a, T, false>;
pub type Dst<'a, T = f32> = Span<'a, T, true>;

impl<T, const W: bool> Clone for Span<'_, T, W> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T, const W: bool> Copy for Span<'_, T, W> {}

// SAFETY: tasks that share a span write disjoint elements, and read none that another task writes.
unsafe impl<T: Send + Sync, const W: bool> Sync for Span<'_, T, W> {}

impl<T, const W: bool> Span<'_, T, W> {
    /// Keeps the optimiser from relating this address to any other.
    #[inline(always)]
    fn hide_address(&mut self) {
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        #[expect(clippy::pointers_in_nomem_asm_block, reason = "the block is empty")]
        // SAFETY: the block holds no instruction.
        unsafe {
            std::arch::asm!("/* {0} */", inout(reg) self.start, options(nomem, nostack, preserves_flags));
        }
    }
}

impl<'a, T> Src<'a, T> {
    pub fn new(slice: &'a [T]) -> Self {
        Self { start: slice.as_ptr().cast_mut(), len: slice.len(), borrow: PhantomData }
    }
}

impl<'a, T: Copy> Dst<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    #[inline(always)]
    pub fn src(self) -> Src<'a, T> {
        Span { start: self.start, len: self.len, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn set(self, index: usize, value: T) {
        // SAFETY: `part` checks the element.
        unsafe { self.part(index, 1).start.write(value) }
    }

    #[inline(always)]
    pub fn fill(self, value: T) {
        for index in 0..self.len {
            self.set(index, value);
        }
    }

    /// Overwrites the first `from.len()` elements.
    #[inline(always)]
    pub fn copy_from(self, from: Src<T>) {
        // SAFETY: `part` checks the length, and the copy allows overlap.
        unsafe { self.part(0, from.len).start.copy_from(from.start, from.len) }
    }
}

impl<'a, T: Copy, const W: bool> Span<'a, T, W> {
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { start: self.start.wrapping_add(offset), len, ..self }
    }

    #[inline(always)]
    pub fn skip(self, offset: usize) -> Self {
        self.part(offset, self.len.wrapping_sub(offset))
    }

    /// The rows of a line that starts at `offset`.
    #[inline(always)]
    pub fn walk(self, offset: usize, line: &Shape<1>) -> Walk<'a, T, W> {
        Walk { next: self.shaped(offset, line).first, stride: line.axes[0].1, left: line.axes[0].0 }
    }

    pub fn starts_at<const V: bool>(self, other: Span<T, V>) -> bool {
        self.start == other.start
    }

    /// Cuts `len` elements off the front, and returns them.
    pub fn take(&mut self, len: usize) -> Self {
        let front = self.part(0, len);
        *self = self.skip(len);
        front
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> T {
        // SAFETY: `part` checks the element.
        unsafe { self.part(index, 1).start.read() }
    }

    /// Hints that the element will be read soon. Any index is allowed.
    #[inline(always)]
    pub fn prefetch(self, index: usize) {
        let _address = self.start.wrapping_add(index);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
        }
    }

    /// Prefetches `count` cache lines from `index` on.
    #[inline(always)]
    pub fn prefetch_lines(mut self, index: usize, count: usize) {
        self.start = self.start.wrapping_add(index);
        for _ in 0..count {
            // Unrolling this loop would take registers from the one around it.
            self.hide_address();
            self.prefetch(0);
            self.start = self.start.wrapping_byte_add(4 * PANEL);
        }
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
        let (mut before, mut after, mut empty) = (0usize, width, false);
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
        self.shaped(0, &Shape::new(axes, width))
    }

    /// As [`rows`](Self::rows) from `offset` on, with a shape that has been measured beforehand.
    #[inline(always)]
    pub fn shaped<const D: usize>(self, offset: usize, shape: &Shape<D>) -> Grid<'a, T, W, D> {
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

    /// The first `count` rows of `data`, from `origin` on.
    #[inline(always)]
    pub fn rows(self, data: Src<'a>, origin: usize, count: usize, width: usize) -> Listed<'a> {
        let first = data.part(origin, self.largest.saturating_add(width)).part(0, width);
        Listed { first, list: &self.list[..count] }
    }
}

/// See [`Offsets::rows`].
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    first: Src<'a>,
    list: &'a [u32],
}

impl<'a> Listed<'a> {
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
    pub fn at(&self, index: usize) -> Src<'a> {
        Span { start: self.first.start.wrapping_add(self.list[index] as usize), ..self.first }
    }
}

/// The axes of a grid that runs forwards, and how far it reaches.
pub struct Shape<const D: usize> {
    axes: [(usize, isize); D],
    width: usize,
    extent: usize,
}

impl<const D: usize> Shape<D> {
    #[inline(always)]
    pub fn new(axes: [(usize, usize); D], width: usize) -> Self {
        let (mut signed, mut extent, mut empty) = ([(0, 0); D], width, false);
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
}

impl<'a, T, const W: bool> Grid<'a, T, W, 2> {
    /// The rows along the last axis from number `first` on, which may lie beyond either end.
    #[inline(always)]
    pub fn padded_walk(&self, outer: usize, first: isize) -> PaddedWalk<'a, T, W> {
        let (mut next, (count, stride)) = (self.at([outer, 0]), self.axes[1]);
        next.start = next.start.wrapping_offset(first.wrapping_mul(stride));
        PaddedWalk { next, stride, index: first as usize, count }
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

impl<const W: bool> Span<'_, f32, W> {
    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S, index: usize) -> S::Vector {
        // SAFETY: `part` checks the vector.
        unsafe { simd.read(self.part(index, S::LANES).start) }
    }

    /// The vector at `index`, with `fill` in the lanes that fall outside the span on either side.
    #[inline(always)]
    pub fn load_clipped<S: Simd>(self, simd: S, index: isize, fill: S::Vector) -> S::Vector {
        let first = index.saturating_neg().clamp(0, S::LANES as isize) as usize;
        let end = (self.len as isize).saturating_sub(index).clamp(0, S::LANES as isize) as usize;
        // SAFETY: `index + lane` is in `0..len` for exactly these lanes.
        unsafe { simd.read_lanes(self.start.wrapping_offset(index), first..end, fill) }
    }

    /// As [`load_clipped`](Self::load_clipped), but faster where most vectors lie inside.
    #[inline(always)]
    pub fn load_or<S: Simd>(self, simd: S, index: isize, fill: S::Vector) -> S::Vector {
        if (index as usize) < self.len.saturating_sub(S::LANES - 1) {
            // SAFETY: the whole vector lies inside.
            unsafe { simd.read(self.start.offset(index)) }
        } else {
            self.load_clipped(simd, index, fill)
        }
    }
}

impl Dst<'_> {
    #[inline(always)]
    pub fn store<S: Simd>(self, simd: S, index: usize, value: S::Vector) {
        // SAFETY: `part` checks the vector.
        unsafe { simd.write(self.part(index, S::LANES).start, value) }
    }

    /// Elements before the first that starts a cache line.
    pub fn misalignment(self) -> usize {
        self.start.align_offset(4 * PANEL).min(self.len)
    }

    /// Fills whole cache lines with `vector_at(index)`, without reading them or keeping them in cache.
    /// `vector_at` does not read this span.
    #[inline(always)]
    pub fn stream<S: Simd>(self, simd: S, vector_at: impl Fn(usize) -> S::Vector) {
        assert!(self.misalignment() == 0 && self.len.is_multiple_of(PANEL));
        for line in 0..self.len / PANEL {
            for lane in (0..PANEL).step_by(S::LANES) {
                // SAFETY: the vector is inside and aligned, and the fence follows.
                unsafe { simd.stream(self.start.add(line * PANEL + lane), vector_at(line * PANEL + lane)) };
            }
        }
        simd.finish_streaming();
    }

    /// Stores the lanes that fall inside the span.
    #[inline(always)]
    pub fn store_clipped<S: Simd>(self, simd: S, index: usize, value: S::Vector) {
        let rest = self.skip(index);
        if rest.len >= S::LANES {
            rest.store(simd, 0, value);
        } else {
            // SAFETY: exactly the rest of the span is written.
            unsafe { simd.write_first(rest.start, rest.len, value) }
        }
    }
}

impl Src<'_, u16> {
    #[inline(always)]
    pub fn load_halves<S: Simd>(self, simd: S, index: usize) -> S::Vector {
        // SAFETY: `part` checks the vector.
        unsafe { simd.read_halves(self.part(index, S::LANES).start) }
    }
}
