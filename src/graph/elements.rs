//! The types of elements, as callers hold them and as the graph does.
//!
//! Inside, every element is made of 32-bit words, so that one kind of memory and of copy serves all. A truth value is
//! the float 0 or 1, and an integer of either size is the two halves of 64 bits.

use crate::simd::{Dst, Span, Src};
use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementType {
    /// `f32`.
    F32,
    /// `i64`.
    I64,
    /// `i32`.
    I32,
    /// A `u8` that is 0 or 1.
    Bool,
}

impl ElementType {
    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::I64 | Self::I32)
    }

    pub(crate) fn words(self) -> usize {
        1 + usize::from(self.is_integer())
    }
}

/// As NumPy spells it.
impl fmt::Display for ElementType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::F32 => "float32",
            Self::I64 => "int64",
            Self::I32 => "int32",
            Self::Bool => "bool",
        })
    }
}

pub fn integer_at(words: Src, index: usize) -> i64 {
    i64::from(words.get(2 * index).to_bits()) | i64::from(words.get(2 * index + 1).to_bits()) << 32
}

pub fn set_integer(words: Dst, index: usize, value: i64) {
    words.set(2 * index, f32::from_bits(value as u32));
    words.set(2 * index + 1, f32::from_bits((value >> 32) as u32));
}

/// A caller's tensor.
#[derive(Clone, Copy)]
pub enum Elements<'a, const WRITABLE: bool> {
    F32(Span<'a, f32, WRITABLE>),
    I64(Span<'a, i64, WRITABLE>),
    I32(Span<'a, i32, WRITABLE>),
    Bool(Span<'a, u8, WRITABLE>),
}

impl<const WRITABLE: bool> Elements<'_, WRITABLE> {
    pub fn element_and_len(self) -> (ElementType, usize) {
        match self {
            Self::F32(span) => (ElementType::F32, span.len()),
            Self::I64(span) => (ElementType::I64, span.len()),
            Self::I32(span) => (ElementType::I32, span.len()),
            Self::Bool(span) => (ElementType::Bool, span.len()),
        }
    }
}

impl Elements<'_, false> {
    pub fn import(self, words: Dst) {
        match self {
            Self::F32(span) => words.copy_from(span),
            Self::I64(span) => (0..span.len()).for_each(|index| set_integer(words, index, span.get(index))),
            Self::I32(span) => {
                (0..span.len()).for_each(|index| set_integer(words, index, span.get(index).into()))
            }
            Self::Bool(span) => {
                (0..span.len()).for_each(|index| words.set(index, f32::from(span.get(index) != 0)))
            }
        }
    }
}

impl Elements<'_, true> {
    pub fn export(self, words: Src) {
        match self {
            Self::F32(span) => span.copy_from(words),
            Self::I64(span) => (0..span.len()).for_each(|index| span.set(index, integer_at(words, index))),
            Self::I32(span) => {
                (0..span.len()).for_each(|index| span.set(index, integer_at(words, index) as i32))
            }
            Self::Bool(span) => {
                (0..span.len()).for_each(|index| span.set(index, u8::from(words.get(index) != 0.0)))
            }
        }
    }
}

/// One input of a run. A slice of `f32`, `i64`, `i32` or `u8` converts to it with `into()`.
#[derive(Clone, Copy)]
pub struct Input<'a>(pub(crate) Elements<'a, false>);

impl<'a> Input<'a> {
    /// From the bytes of its elements, which need not be aligned.
    pub fn from_bytes(element: ElementType, bytes: &'a [u8]) -> Self {
        let bytes = Src::new(bytes);
        Self(match element {
            ElementType::F32 => Elements::F32(bytes.cast()),
            ElementType::I64 => Elements::I64(bytes.cast()),
            ElementType::I32 => Elements::I32(bytes.cast()),
            ElementType::Bool => Elements::Bool(bytes),
        })
    }
}

/// Room for one output of a run. A mutable slice of `f32`, `i64`, `i32` or `u8` converts to it with `into()`.
pub struct Output<'a>(pub(crate) Elements<'a, true>);

macro_rules! conversions {
    ($($variant:ident: $type:ty),+) => {$(
        impl<'a> From<&'a [$type]> for Input<'a> {
            fn from(slice: &'a [$type]) -> Self {
                Self(Elements::$variant(Src::new(slice)))
            }
        }

        impl<'a> From<&'a mut [$type]> for Output<'a> {
            fn from(slice: &'a mut [$type]) -> Self {
                Self(Elements::$variant(Dst::new(slice)))
            }
        }
    )+};
}
conversions!(F32: f32, I64: i64, I32: i32, Bool: u8);
