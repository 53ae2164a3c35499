//! Bounds-checked views of memory for vector loads and stores.
//!
//! A [`Dst`] behaves like a slice of cells: it is `Copy`, and may alias a [`Src`]. So one kernel serves
//! calls in place and out of place, and tasks can write interleaved parts of one tensor. No access can
//! leave the borrowed slice. What the types cannot check is that parallel tasks write different
//! elements: each layer derives its tasks from a partition of its output.

mod grid;

pub use grid::{Grid, GridShape, Listed, ListedTogether, Offsets, Walk};

use super::{LINE_BYTES, LINE_FLOATS, Simd};
use bytemuck::Pod;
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
    /// # Safety
    /// The elements are valid for the span's lifetime, and only spans touch them if any is written. Only those
    /// that are written need be aligned.
    pub unsafe fn from_raw_parts(start: *mut T, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }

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
    #[inline(always)]
    pub fn new(slice: &'a [T]) -> Self {
        Self { start: slice.as_ptr().cast_mut(), len: slice.len(), borrow: PhantomData }
    }
}

impl<'a, T: Copy> Dst<'a, T> {
    #[inline(always)]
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
        unsafe {
            self.part(0, from.len).start.cast::<u8>().copy_from(from.start.cast(), from.len * size_of::<T>())
        }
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
        unsafe { self.part(index, 1).start.read_unaligned() }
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
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch never faults, and changes nothing that the program can see.
        unsafe {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _address.addr(), options(nomem, nostack, preserves_flags));
        }
    }

    /// As [`Self::prefetch`], for what is read just once, and so should not take the place of anything in the larger caches.
    #[inline(always)]
    pub fn prefetch_once(self, index: usize) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_NTA }>(
                self.start.wrapping_add(index).cast(),
            );
        }
        #[cfg(not(target_arch = "x86_64"))]
        self.prefetch(index);
    }

    /// Prefetches `count` cache lines from `index` on.
    #[inline(always)]
    pub fn prefetch_lines(mut self, index: usize, count: usize) {
        self.start = self.start.wrapping_add(index);
        for _ in 0..count {
            // Unrolling this loop would take registers from the one around it.
            self.hide_address();
            self.prefetch(0);
            self.start = self.start.wrapping_byte_add(LINE_BYTES);
        }
    }
}

impl<T: Pod> Dst<'_, T> {
    #[inline(always)]
    pub fn set_array<const N: usize>(self, index: usize, values: [T; N]) {
        // SAFETY: `part` checks the elements.
        unsafe { self.part(index, N).start.cast::<[T; N]>().write(values) }
    }
}

impl<'a, T: Pod, const W: bool> Span<'a, T, W> {
    /// A copy of `N` elements. The compiler vectorises a loop over that, even if its result goes to the same place.
    #[inline(always)]
    pub fn array<const N: usize>(self, index: usize) -> [T; N] {
        // SAFETY: `part` checks the elements.
        unsafe { self.part(index, N).start.cast::<[T; N]>().read_unaligned() }
    }

    /// The same span, but the optimiser forgets what it has loaded from it, and so keeps no register for that.
    #[inline(always)]
    pub fn hidden(mut self) -> Self {
        self.hide_address();
        self
    }

    pub fn is_aligned_for<U>(self) -> bool {
        self.start.cast::<U>().is_aligned()
    }

    /// The same bytes as elements of another type. Only a span that is written need be aligned for them.
    #[inline(always)]
    pub fn cast<U: Pod>(self) -> Span<'a, U, W> {
        let start = self.start.cast::<U>();
        assert!(!W || self.len == 0 || start.is_aligned());
        Span { start, len: self.len * size_of::<T>() / size_of::<U>(), borrow: PhantomData }
    }
}

impl<const W: bool> Span<'_, f32, W> {
    #[inline(always)]
    pub fn load<S: Simd>(self, simd: S, index: usize) -> S::Vector {
        // SAFETY: `part` checks the vector.
        unsafe { simd.read(self.part(index, S::LANES).start) }
    }

    /// `N` vectors, one after another.
    #[inline(always)]
    pub fn load_vectors<S: Simd, const N: usize>(self, simd: S, index: usize) -> [S::Vector; N] {
        let block = self.part(index, N * S::LANES);
        let mut vectors = [simd.zero(); N];
        for vector in 0..N {
            vectors[vector] = block.load(simd, vector * S::LANES);
        }
        vectors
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

    #[inline(always)]
    pub fn store_vectors<S: Simd, const N: usize>(self, simd: S, index: usize, vectors: [S::Vector; N]) {
        let block = self.part(index, N * S::LANES);
        for vector in 0..N {
            block.store(simd, vector * S::LANES, vectors[vector]);
        }
    }

    /// Elements before the first that starts a cache line.
    pub fn misalignment(self) -> usize {
        self.start.align_offset(LINE_BYTES).min(self.len)
    }

    /// Fills whole cache lines with `vector_at(index)`, without reading them or keeping them in cache.
    /// `vector_at` does not read this span.
    #[inline(always)]
    pub fn stream<S: Simd>(self, simd: S, vector_at: impl Fn(usize) -> S::Vector) {
        assert!(self.misalignment() == 0 && self.len.is_multiple_of(LINE_FLOATS));
        for line in 0..self.len / LINE_FLOATS {
            for lane in (0..LINE_FLOATS).step_by(S::LANES) {
                // SAFETY: the vector is inside and aligned, and the fence follows.
                unsafe {
                    simd.stream(
                        self.start.add(line * LINE_FLOATS + lane),
                        vector_at(line * LINE_FLOATS + lane),
                    )
                };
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

impl Src<'_, u8> {
    /// As 32-bit integers.
    #[inline(always)]
    pub fn load_bytes<S: Simd>(self, simd: S, index: usize) -> S::Vector {
        // SAFETY: `part` checks the bytes.
        unsafe { simd.read_bytes(self.part(index, S::LANES).start) }
    }
}

impl Src<'_, i8> {
    #[inline(always)]
    pub fn load_as_pairs<S: Simd>(self, simd: S, index: usize) -> S::Vector {
        // SAFETY: `part` checks the bytes.
        unsafe { simd.read_bytes_as_pairs(self.part(index, 2 * S::LANES).start) }
    }
}

impl Dst<'_, u8> {
    /// All the bytes of a vector.
    #[inline(always)]
    pub fn store_bytes<S: Simd>(self, simd: S, index: usize, bytes: S::Vector) {
        // SAFETY: `part` checks the bytes.
        unsafe { simd.write(self.part(index, S::LANES * size_of::<f32>()).start.cast(), bytes) }
    }
}
