//! Sizes and paddings, and the checks on them that layers share.

use crate::error::{Error, require};
use std::fmt;

/// The sides of an image, a kernel or a window, or the steps along them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Size {
    /// Along a row.
    pub width: usize,
    /// Across the rows.
    pub height: usize,
}

impl Size {
    /// Equal sides.
    pub const fn square(side: usize) -> Self {
        Self { width: side, height: side }
    }

    pub(crate) fn pair(self) -> [usize; 2] {
        [self.height, self.width]
    }

    pub(crate) fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0
    }
}

/// The elements that are imagined around an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Padding {
    /// Rows above the image.
    pub top: usize,
    /// Columns after each row.
    pub right: usize,
    /// Rows below the image.
    pub bottom: usize,
    /// Columns before each row.
    pub left: usize,
}

impl Padding {
    /// The same on all four sides.
    pub const fn uniform(amount: usize) -> Self {
        Self { top: amount, right: amount, bottom: amount, left: amount }
    }

    pub(crate) fn before(self) -> [usize; 2] {
        [self.top, self.left]
    }

    /// The height and width of `image` with this padding.
    pub(crate) fn around(self, image: Size) -> [u128; 2] {
        [[self.top, image.height, self.bottom], [self.left, image.width, self.right]]
            .map(|parts| parts.iter().map(|&part| part as u128).sum())
    }

    pub(crate) fn is_within(self, window: Size) -> bool {
        self.top.max(self.bottom) < window.height && self.left.max(self.right) < window.width
    }
}

/// Width by height, as in `640x480`.
impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}x{}", self.width, self.height)
    }
}

/// Clockwise from the top.
impl fmt::Display for Padding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{},{},{},{}", self.top, self.right, self.bottom, self.left)
    }
}

/// The number of elements in a tensor of `T` with these sides, if it can be addressed.
pub fn tensor_len<T>(sides: &[usize]) -> Result<usize, Error> {
    let len = sides.iter().try_fold(1usize, |len, &side| len.checked_mul(side));
    len.filter(|&len| len <= isize::MAX as usize / size_of::<T>()).ok_or(Error::TooLarge)
}

/// No CPU's address space holds more floats. Below it, plans and coordinates have room to multiply a size by a
/// tile's without overflow.
const MAX_PLANNED_LEN: u128 = 1 << 55;

/// As [`tensor_len`], for a tensor that blocks and tiles are planned over.
pub fn planned_len(sides: &[usize]) -> Result<usize, Error> {
    let len = tensor_len::<f32>(sides)?;
    require(len as u128 <= MAX_PLANNED_LEN, Error::TooLarge).map(|()| len)
}

/// Kernels compute coordinates up to a vector and a tile past the end of a padded side.
pub fn require_addressable(padded_side: u128, step: usize) -> Result<(), Error> {
    const STEPS_PAST_THE_END: u128 = 64;
    let farthest = padded_side + STEPS_PAST_THE_END * step as u128;
    require(padded_side <= MAX_PLANNED_LEN && farthest <= isize::MAX as u128 / 2, Error::TooLarge)
}

pub fn require_lens<const N: usize>(given: [usize; N], expected: [usize; N]) -> Result<(), Error> {
    require(given == expected, Error::Argument("a slice's length does not match the layer"))
}
