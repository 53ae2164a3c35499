//! What a product's operands become for its kernel. The driver's loops ask a [`Format`], and never which one it is.

mod floats;
mod pairs;

pub use pairs::find_balance;

use super::Matrix;
use crate::kernels::matmul::Block;
use crate::runtime::Costs;
use crate::simd::{Dst, Isa, Src};

/// Names a format by what one 32-bit step in depth holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Word {
    Float,
    /// Two 16-bit integers.
    Pair,
}

impl Word {
    pub const ALL: [Self; 2] = [Self::Float, Self::Pair];

    pub fn format(self) -> &'static dyn Format {
        match self {
            Self::Float => &floats::Floats,
            Self::Pair => &pairs::Pairs,
        }
    }
}

/// Some rows of A or columns of B, within one chunk of the depth.
#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub count: usize,
    pub depth: usize,
    /// `[line][depth]`.
    pub floats: Matrix<Src<'a>>,
    /// The chunk's [balance](crate::kernels::matmul::balance), if the format has one.
    pub balance: Src<'a>,
}

/// Where a chunk of B goes: into tiles that hold `steps` steps each, from `first_step` on.
#[derive(Clone, Copy)]
pub struct Tiles<'a> {
    pub words: Dst<'a>,
    pub steps: usize,
    pub first_step: usize,
}

pub trait Format: Sync {
    /// Whether its words are the operands' own floats. Then A can be read where it lies, and B had back from its tiles.
    fn is_exact(&self) -> bool;

    /// The words that hold this many terms.
    fn steps(&self, isa: Isa, depth: usize) -> usize;

    /// The same, with whatever follows each line of a chunk.
    fn stored_steps(&self, isa: Isa, depth: usize) -> usize;

    fn balance_floats(&self, depth: usize) -> usize;

    /// The scratch memory of [`Self::stage`] and [`Self::pack`].
    fn temporary_floats(&self) -> usize;

    /// Writes rows of A, each with its words side by side, `pitch` apart.
    fn stage(&self, isa: Isa, rows: &Lines, to: Dst, pitch: usize, temporary: Dst);

    fn pack(&self, isa: Isa, columns: &Lines, to: Tiles, temporary: Dst);

    fn multiply(&self, isa: Isa, block: &Block);

    /// How many times as fast as floats it is multiplied.
    fn gain(&self, isa: Isa) -> f64;

    /// Converting and multiplying one chunk in cache, of these rows, this depth and these columns.
    fn cycles(&self, costs: &Costs, isa: Isa, sides: [usize; 3]) -> f64;

    /// Packing one vector of B.
    fn packing_cycles(&self, costs: &Costs) -> f64;
}

/// The kernel's shortest tile has four rows, and the others add two at a time.
fn multiplied_rows(rows: usize) -> usize {
    rows.next_multiple_of(2).max(crate::kernels::listed::SHORT_ROWS)
}
