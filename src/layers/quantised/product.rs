//! What an exact product or convolution of bytes is. `bands.rs` and `tiles.rs` compute it.

use super::bands::ByteBands;
use super::tiles::ByteTiles;
use super::{ByteInput, ByteWindows};
use crate::error::Error;
use crate::kernels::bytes::ColumnTerms;
use crate::kernels::bytes::target::Target;
use crate::runtime::{Context, Need};
use crate::simd::{Dst, Isa, Src};

/// Each group of channels has a matrix of weights, or else each image does. No side is zero.
#[derive(Clone, Copy)]
pub struct ByteProduct {
    pub isa: Isa,
    pub windows: ByteWindows,
    pub groups: usize,
    /// Of one matrix.
    pub columns: usize,
    pub has_weights_for_each_image: bool,
}

/// The weights are packed matrices, whose depth is `[tap][channel]`.
pub struct ByteOperands<'a> {
    pub input: ByteInput<'a>,
    pub weights: Src<'a, i8>,
    pub terms: ColumnTerms<Src<'a, i32>>,
    /// For each column of each matrix, unless all are zero.
    pub weight_zeros: Option<Src<'a, i32>>,
    pub target: Target<'a>,
}

/// How a product is computed. Both ways give the same bits.
#[allow(clippy::large_enum_variant, reason = "its step is boxed already")]
pub enum BytePlan {
    Bands(ByteBands),
    Tiles(ByteTiles),
}

impl BytePlan {
    pub fn new(product: ByteProduct, has_weight_zeros: bool) -> Self {
        let tiles = ByteTiles::new(product).filter(|_| !has_weight_zeros);
        tiles.map_or_else(|| Self::Bands(ByteBands::new(product)), Self::Tiles)
    }

    pub fn need(&self, context: &Context) -> Need {
        match self {
            Self::Bands(bands) => bands.need(context),
            Self::Tiles(tiles) => tiles.need(context),
        }
    }

    pub fn run(&self, context: &Context, workspace: Dst, operands: &ByteOperands) -> Result<(), Error> {
        match self {
            Self::Bands(bands) => bands.run(context, workspace, operands),
            Self::Tiles(tiles) => tiles.run(context, workspace, operands),
        }
    }
}

impl ByteProduct {
    pub(super) fn matrices(&self) -> usize {
        if self.has_weights_for_each_image { self.windows.images } else { self.groups }
    }

    /// Those that one matrix multiplies.
    pub(super) fn rows(&self) -> usize {
        self.windows.in_an_image() * if self.has_weights_for_each_image { 1 } else { self.windows.images }
    }

    pub(super) fn group_channels(&self) -> usize {
        self.windows.channels / self.groups
    }

    pub fn depth(&self) -> usize {
        self.windows.taps() * self.group_channels()
    }

    pub(super) fn workers(&self, context: &Context) -> usize {
        let bytes = self.matrices() as f64 * self.depth() as f64 * self.columns as f64;
        context.workers_for((self.rows() + 4) as f64 * bytes / (4 * self.isa.lanes()) as f64)
    }
}
