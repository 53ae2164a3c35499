//! Large buffers of our own.

use super::platform::prefer_large_pages;
use crate::Error;
use crate::simd::{Dst, LINE_BYTES, LINE_FLOATS, Src};
use std::alloc::{Layout, alloc_zeroed};
use std::ops::{Deref, DerefMut};

/// Floats that start on a cache line. Their pages take no memory until they are touched.
#[derive(Default)]
pub struct Floats {
    values: Vec<f32>,
    start: usize,
    len: usize,
}

impl Floats {
    pub fn zeroed(len: usize) -> Result<Self, Error> {
        let capacity = len.saturating_add(LINE_FLOATS);
        let layout = Layout::array::<f32>(capacity).map_err(|_| Error::OutOfMemory)?;
        // SAFETY: the layout is not empty, and is that of a vector of this many floats, which zeros initialise.
        let mut values = unsafe {
            let first = std::ptr::NonNull::new(alloc_zeroed(layout)).ok_or(Error::OutOfMemory)?;
            Vec::<f32>::from_raw_parts(first.as_ptr().cast(), capacity, capacity)
        };
        prefer_large_pages(&mut values);
        Ok(Self { start: values.as_ptr().align_offset(LINE_BYTES), values, len })
    }

    pub fn new(len: usize, fill: impl FnOnce(Dst)) -> Result<Self, Error> {
        let mut floats = Self::zeroed(len)?;
        fill(Dst::new(&mut floats));
        Ok(floats)
    }

    pub fn src(&self) -> Src<'_> {
        Src::new(self)
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.values[self.start..][..self.len]
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.values[self.start..][..self.len]
    }
}

/// The same for elements of any type.
#[derive(Default)]
pub struct Bytes {
    floats: Floats,
    len: usize,
}

impl Bytes {
    pub fn zeroed(len: usize) -> Result<Self, Error> {
        Ok(Self { floats: Floats::zeroed(len.div_ceil(size_of::<f32>()))?, len })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self, Error> {
        let mut copy = Self::zeroed(bytes.len())?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    pub fn src<T: bytemuck::Pod>(&self) -> Src<'_, T> {
        Src::new(self).cast()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.floats)[..self.len]
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.floats)[..self.len]
    }
}
