//! Ways to cut and lay out work that several methods share.

pub mod padded;
pub mod segments;
pub mod staging;

use crate::simd::LINE_FLOATS;

/// A row stride for `len` floats and the spill of one vector. It is an odd number of cache lines, so that
/// a column does not crowd into a few cache sets.
pub fn padded_row(len: usize) -> usize {
    ((len.div_ceil(LINE_FLOATS) + 1) | 1) * LINE_FLOATS
}
