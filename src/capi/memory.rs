//! Checks a call's pointers against one another before any becomes a slice.

use super::status::Refusal;
use crate::{Error, Source};
use std::ops::Range;

/// An array that C has passed.
pub(super) struct Array<T> {
    start: *mut T,
    len: usize,
    written: bool,
    /// It may be NULL, or is the same memory as an array that stands in for it.
    absent: bool,
}

/// An [`Array`] without its type.
#[derive(Clone)]
pub(super) struct Extent {
    bytes: Range<usize>,
    aligned: bool,
    written: bool,
}

impl Array<u8> {
    /// For bytes that hold elements of this size.
    pub fn extent_of_elements(&self, size: usize) -> Option<Extent> {
        self.extent().map(|extent| Extent { aligned: self.start.addr().is_multiple_of(size), ..extent })
    }
}

impl<T> Array<T> {
    pub fn read(start: *const T, len: usize) -> Self {
        Self { start: start.cast_mut(), len, written: false, absent: false }
    }

    pub fn written(start: *mut T, len: usize) -> Self {
        Self { start, len, written: true, absent: false }
    }

    pub fn or_null(self) -> Self {
        Self { absent: self.start.is_null(), ..self }
    }

    /// Allows this operand to be the very memory of `result`.
    pub fn or_in_place(self, result: &Self) -> Self {
        Self { absent: self.start == result.start && !result.absent, ..self }
    }

    pub fn extent(&self) -> Option<Extent> {
        let bytes = self.start.addr()..self.start.addr().saturating_add(self.len * size_of::<T>());
        (!self.absent).then(|| Extent { bytes, aligned: self.start.is_aligned(), written: self.written })
    }

    /// # Safety
    /// The array has passed [`check`] with every other of its call, and the C caller's memory is valid.
    pub unsafe fn optional<'a>(&self) -> Option<&'a [T]> {
        // SAFETY: it is aligned, not NULL, and nothing writes it during the call.
        (!self.absent).then(|| unsafe { std::slice::from_raw_parts(self.start, self.len) })
    }

    /// # Safety
    /// As for [`Self::optional`].
    pub unsafe fn optional_mut<'a>(self) -> Option<&'a mut [T]> {
        // SAFETY: it is aligned, not NULL, and overlaps no other slice.
        (!self.absent).then(|| unsafe { std::slice::from_raw_parts_mut(self.start, self.len) })
    }

    /// # Safety
    /// As for [`Self::optional`].
    pub unsafe fn slice<'a>(&self) -> &'a [T] {
        // SAFETY: the caller's promise is the same.
        unsafe { self.optional() }.unwrap_or_default()
    }

    /// # Safety
    /// As for [`Self::optional`].
    pub unsafe fn slice_mut<'a>(self) -> &'a mut [T] {
        // SAFETY: the caller's promise is the same.
        unsafe { self.optional_mut() }.unwrap_or_default()
    }

    /// # Safety
    /// As for [`Self::optional`].
    pub unsafe fn source<'a>(&self) -> Source<'a, T> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.optional() }.map_or(Source::InPlace, Source::Slice)
    }
}

/// Refuses a NULL array, a written one that overlaps another, and a misaligned one, in that order.
pub(super) fn check(extents: &[Option<Extent>]) -> Result<(), Refusal> {
    check_each(|| extents.iter().flatten().cloned())
}

/// As [`check`], for arrays that are in no list.
pub(super) fn check_each<All: Iterator<Item = Extent>>(all: impl Fn() -> All) -> Result<(), Refusal> {
    if all().any(|extent| extent.bytes.start == 0) {
        return Err(Refusal::NULL);
    }
    let clash = |a: &Extent, b: &Extent| {
        (a.written || b.written) && a.bytes.start.max(b.bytes.start) < a.bytes.end.min(b.bytes.end)
    };
    if all().enumerate().any(|(index, a)| all().take(index).any(|b| clash(&a, &b))) {
        return Err(Error::Argument("a written tensor overlaps another").into());
    }
    if all().all(|extent| extent.aligned) { Ok(()) } else { Err(Refusal::MISALIGNED) }
}

/// Reads one value through a pointer that must not be NULL or misaligned.
///
/// # Safety
/// If it is neither, it is readable.
pub(super) unsafe fn read_value<T: Copy>(pointer: *const T) -> Result<T, Refusal> {
    check(&[Array::read(pointer, 1).extent()])?;
    // SAFETY: the caller vouches for the memory.
    Ok(unsafe { pointer.read() })
}
