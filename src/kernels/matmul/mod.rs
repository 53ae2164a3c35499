//! One block of a matrix product: rows of A, read where they lie, times packed tiles of B.
//!
//! A band of rows stays in the level-1 cache while the tiles stream past it from the level-2 cache.

pub mod balance;
mod fetch;
pub mod floats;
pub mod pairs;
pub mod row;
mod tile;

use super::epilogue::Epilogue;
use crate::simd::{Dst, Src};

/// Evenly spaced runs of memory that the next block reads.
#[derive(Clone, Copy)]
pub struct Upcoming<'a> {
    pub data: Src<'a>,
    pub runs: usize,
    pub stride: usize,
    pub len: usize,
}

impl<'a> Upcoming<'a> {
    /// Its address is fetched all the same, so it should be in cache.
    pub fn nothing(data: Src<'a>) -> Self {
        Self { data, runs: 1, stride: 0, len: 0 }
    }
}

#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub rows: usize,
    pub columns: usize,
    pub steps: usize,
    pub a: Src<'a>,
    pub a_row: usize,
    /// `[tile][step][column]`. The last tile is only as wide as its whole vectors.
    pub b: Src<'a>,
    /// The steps that each tile holds, and the first of them that this block reads.
    pub b_steps: usize,
    pub first_step: usize,
    pub c: Dst<'a>,
    pub c_row: usize,
    pub accumulate: bool,
    /// The scale and the bias are indexed by column.
    pub epilogue: Epilogue<'a>,
    pub upcoming: Upcoming<'a>,
}
