//! Operands of layers that can work in place.

use crate::simd::{Dst, Src};

/// Where an operand lies. A slice converts to this with `into()`.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a, T = f32> {
    /// In memory of its own.
    Slice(&'a [T]),
    /// In the slice that receives the result.
    InPlace,
}

impl<'a, T, Slice: AsRef<[T]> + ?Sized> From<&'a Slice> for Source<'a, T> {
    fn from(slice: &'a Slice) -> Self {
        Source::Slice(slice.as_ref())
    }
}

impl<'a, T: Copy> Source<'a, T> {
    pub(crate) fn resolve(self, result: Dst<'a, T>) -> Src<'a, T> {
        match self {
            Source::Slice(slice) => Src::new(slice),
            Source::InPlace => result.src(),
        }
    }
}
