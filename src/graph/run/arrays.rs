//! Tensors as callers hold them: dense and row-major.

use crate::graph::ElementType;
use crate::layers::nest::Axes;
use crate::runtime::Bytes;
use crate::simd::Dst;
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use std::fmt;
use std::sync::Arc;

/// The Rust type of some [`ElementType`]. A `u8` serves for `bool` too.
pub trait Primitive: Pod {
    #[doc(hidden)]
    const ELEMENT: ElementType;
}

macro_rules! primitives {
    ($($type:ty: $element:ident),+) => {$(
        impl Primitive for $type {
            const ELEMENT: ElementType = ElementType::$element;
        }
    )+};
}
primitives!(f32: F32, half::f16: F16, i64: I64, i32: I32, i8: I8, u8: U8);

impl ElementType {
    /// Whether a caller's elements of this type may stand for those that a model has.
    pub(crate) fn serves_as(self, wanted: Self) -> bool {
        self == wanted || (self, wanted) == (Self::U8, Self::Bool)
    }
}

/// One input of a run. A slice of a [`Primitive`] converts to it with `into()`, and so does an [`Array`].
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub(crate) element: ElementType,
    pub(crate) bytes: &'a [u8],
    pub(crate) shape: Option<&'a [usize]>,
}

impl<'a> Input<'a> {
    /// From the bytes of its elements, which need not be aligned.
    pub fn from_bytes(element: ElementType, bytes: &'a [u8]) -> Self {
        Self { element, bytes, shape: None }
    }

    /// A runner needs the shape of each input that has a free side.
    pub fn with_shape(self, shape: &'a [usize]) -> Self {
        Self { shape: Some(shape), ..self }
    }
}

impl<'a, T: Primitive> From<&'a [T]> for Input<'a> {
    fn from(slice: &'a [T]) -> Self {
        Self::from_bytes(T::ELEMENT, cast_slice(slice))
    }
}

impl<'a> From<&'a Array> for Input<'a> {
    fn from(array: &'a Array) -> Self {
        Self::from_bytes(array.element, array.bytes()).with_shape(array.shape())
    }
}

/// Room for one output of a plan. A mutable slice of a [`Primitive`] converts to it with `into()`.
pub struct Output<'a> {
    pub(crate) element: ElementType,
    pub(crate) bytes: Dst<'a, u8>,
}

impl<'a> Output<'a> {
    /// The bytes are aligned for the elements.
    #[doc(hidden)]
    pub fn from_bytes(element: ElementType, bytes: &'a mut [u8]) -> Self {
        Self { element, bytes: Dst::new(bytes) }
    }
}

impl<'a, T: Primitive> From<&'a mut [T]> for Output<'a> {
    fn from(slice: &'a mut [T]) -> Self {
        Self::from_bytes(T::ELEMENT, cast_slice_mut(slice))
    }
}

/// An output of a runner. Clones share its memory, which the runner uses again once all of them are gone.
#[derive(Clone)]
pub struct Array {
    pub(super) element: ElementType,
    pub(super) shape: Axes,
    /// It may be longer than the elements.
    pub(super) memory: Arc<Bytes>,
}

impl Array {
    pub(super) fn copy_of(element: ElementType, shape: Axes, bytes: &[u8]) -> Result<Self, crate::Error> {
        Ok(Self { element, shape, memory: Arc::new(Bytes::copy_of(bytes)?) })
    }

    /// The type of its elements.
    pub fn element(&self) -> ElementType {
        self.element
    }

    /// Outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its elements, unless they have another type.
    pub fn as_slice<T: Primitive>(&self) -> Option<&[T]> {
        T::ELEMENT.serves_as(self.element).then(|| cast_slice(self.bytes()))
    }

    /// The bytes of its elements.
    pub fn bytes(&self) -> &[u8] {
        &self.memory[..self.shape.iter().product::<usize>() * self.element.size()]
    }
}

/// As in `float32[1, 1000]`.
impl fmt::Debug for Array {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{:?}", self.element, self.shape())
    }
}
