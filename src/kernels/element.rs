//! The types of a model's elements, and what generic code needs of each.

use bytemuck::Pod;
use std::fmt;
use std::hint::select_unpredictable;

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
    /// `half::f16`. It is only stored so, and computed in `f32`.
    F16,
    /// `i8`.
    I8,
    /// `u8`.
    U8,
    /// It serves inside a model, and is never an input or an output.
    #[doc(hidden)]
    F64,
}

impl ElementType {
    /// In the order of their declaration.
    pub(crate) const ALL: [Self; 8] =
        [Self::F32, Self::I64, Self::I32, Self::Bool, Self::F16, Self::I8, Self::U8, Self::F64];

    /// The bytes of one element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::F16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self, Self::I64 | Self::I32 | Self::I8 | Self::U8)
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// The *word* of the element that these bytes start with: an integer's value, or a float's bits.
    pub(crate) fn word_of(self, bytes: &[u8]) -> i64 {
        let mut word = [0; size_of::<i64>()];
        word[..self.size()].copy_from_slice(&bytes[..self.size()]);
        let spare_bits =
            if matches!(self, Self::I8 | Self::I32) { i64::BITS as usize - 8 * self.size() } else { 0 };
        i64::from_le_bytes(word) << spare_bits >> spare_bits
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
            Self::F16 => "float16",
            Self::I8 => "int8",
            Self::U8 => "uint8",
            Self::F64 => "float64",
        })
    }
}

/// A type that is computed in. Integers wrap, and divide by zero to zero.
pub trait Number: Pod + PartialOrd + Send + Sync {
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const HIGHEST: Self;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    /// Integers round towards zero.
    fn div(self, other: Self) -> Self;
    /// It has the sign of `self`.
    fn rem(self, other: Self) -> Self;
    fn pow(self, other: Self) -> Self;
    fn of_integer(value: i64) -> Self;
    fn of_float(value: f64) -> Self;
    /// A float loses its fraction on the way to an integer.
    fn convert<To: Number>(self) -> To;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// NaN where either is.
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        select_unpredictable((other > self) | other.is_nan(), other, self)
    }

    /// The same.
    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        select_unpredictable((other < self) | other.is_nan(), other, self)
    }
}

/// Defines methods that are one expression each.
macro_rules! methods {
    ($($name:ident($($parameter:tt)+) => $body:expr;)+) => {$(
        #[inline(always)]
        fn $name($($parameter)+) -> Self {
            $body
        }
    )+};
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Number for $type {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            methods! {
                add(self, other: Self) => self.wrapping_add(other);
                sub(self, other: Self) => self.wrapping_sub(other);
                mul(self, other: Self) => self.wrapping_mul(other);
                div(self, other: Self) => if other == 0 { 0 } else { self.wrapping_div(other) };
                rem(self, other: Self) => if other == 0 { 0 } else { self.wrapping_rem(other) };
                pow(self, other: Self) => match u32::try_from(i128::from(other)) {
                    Ok(exponent) => self.wrapping_pow(exponent),
                    Err(_) => Self::of_float((self as f64).powf(other as f64)),
                };
                of_integer(value: i64) => value as Self;
                of_float(value: f64) => value as i64 as Self;
            }

            #[inline(always)]
            fn convert<To: Number>(self) -> To {
                To::of_integer(self.into())
            }
        }
    )+};
}
integers!(i64, i32, i8, u8);

macro_rules! floats {
    ($($type:ty),+) => {$(
        impl Number for $type {
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const LOWEST: Self = Self::NEG_INFINITY;
            const HIGHEST: Self = Self::INFINITY;

            methods! {
                add(self, other: Self) => self + other;
                sub(self, other: Self) => self - other;
                mul(self, other: Self) => self * other;
                div(self, other: Self) => self / other;
                rem(self, other: Self) => self % other;
                pow(self, other: Self) => self.powf(other);
                of_integer(value: i64) => value as Self;
                of_float(value: f64) => value as Self;
            }

            #[inline(always)]
            fn convert<To: Number>(self) -> To {
                To::of_float(self.into())
            }
        }
    )+};
}
floats!(f32, f64);

/// Evaluates `$body` with `$T` as the [`Number`] of an element type. A truth value is a `u8`.
macro_rules! with_number {
    ($element:expr, $T:ident => $body:expr) => {
        match $element {
            $crate::kernels::element::ElementType::F32 => {
                type $T = f32;
                $body
            }
            $crate::kernels::element::ElementType::F64 => {
                type $T = f64;
                $body
            }
            $crate::kernels::element::ElementType::I64 => {
                type $T = i64;
                $body
            }
            $crate::kernels::element::ElementType::I32 => {
                type $T = i32;
                $body
            }
            $crate::kernels::element::ElementType::I8 => {
                type $T = i8;
                $body
            }
            $crate::kernels::element::ElementType::F16 => unreachable!("halves are only moved and cast"),
            _ => {
                type $T = u8;
                $body
            }
        }
    };
}

/// Evaluates `$body` with `$T` as an integer of this many bytes. Moving elements needs no more.
macro_rules! with_size {
    ($size:expr, $T:ident => $body:expr) => {
        match $size {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}

pub(crate) use {with_number, with_size};
