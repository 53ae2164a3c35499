//! What the planner knows of the CPU: its vectors, its cache, and what each kind of work costs.

use super::settings;
use crate::simd::{Isa, PANEL, TILE_ROWS};

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// It knows the lanes of a vector, and the size of the GEMM's register tile.
    pub isa: Isa,
    /// Floats that one core's level-2 cache holds.
    pub l2_floats: usize,
    /// What one core can hope to keep in the last cache level.
    pub last_level_floats: usize,
}

impl Machine {
    pub fn new(isa: Isa) -> Self {
        Self { isa, l2_floats: settings().l2_floats, last_level_floats: (16 << 20) / size_of::<f32>() }
    }

    /// Floats in a packed operand that is read again and again. The rest of the cache is for those that stream.
    pub fn resident_floats(&self) -> usize {
        self.l2_floats * 9 / 20
    }

    pub fn costs(&self) -> &'static Costs {
        if self.isa.lanes() == PANEL { &Costs::WHOLE_LINE_VECTORS } else { &Costs::USUAL }
    }
}

macro_rules! costs {
    ($($(#[$meaning:meta])+ $name:ident: $cycles:literal,)+) => {
        /// Cycles for one unit of each kind of work. `benches/planner.rs` refits them, and prints this table.
        #[derive(Clone, Copy, Debug)]
        pub struct Costs {
            $($(#[$meaning])+ pub $name: f64,)+
        }

        impl Costs {
            const USUAL: Self = Self { $($name: $cycles),+ };

            /// Each cost with its name.
            #[cfg(feature = "internals")]
            pub fn entries(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name)),+]
            }
        }
    };
}

costs! {
    /// A vector's multiply-add, when enough are independent.
    multiply_add: 0.5,
    /// One that waits for the last.
    multiply_add_latency: 4.0,
    /// Starting and storing a register tile of the GEMM.
    gemm_tile: 48.0,
    /// A float from beyond the level-2 cache, when nothing hides the wait.
    fetch: 0.2,
    /// A float of an image that no cache holds.
    fetch_from_memory: 0.8,
    /// A float that is moved on its own.
    scalar_copy: 1.4,
    /// Storing a copied vector.
    copy_store: 2.2,
    /// Each load that goes into it.
    copy_load: 1.1,
    /// Setting up the copy of a window.
    copy_call: 170.0,
    /// The same for the patches of a kernel gradient.
    gradient_copy_call: 550.0,
    /// Storing a float of a kernel gradient.
    gradient_store: 1.2,
    /// Transposing a vector in the level-1 cache.
    transpose: 3.0,
    /// The same beyond it.
    transpose_uncached: 4.2,
    /// The same within a tile's strip.
    transpose_in_strip: 3.0,
    /// What each lane of the vector adds to those three.
    transpose_lane: 0.125,
    /// The factor by which a list of rows slows the GEMM.
    indirect_slowdown: 1.05,
    /// The same for two lists that describe the windows.
    listed_slowdown: 1.05,
    /// The same where both operands are vectors.
    lanewise_slowdown: 1.65,
    /// What such a register tile adds to the GEMM's own.
    listed_tile: 35.0,
    /// Working out one entry of such a list.
    list_entry: 1.0,
    /// Setting up a cuboid for one chunk of the kernel.
    listed_call: 2200.0,
    /// One cycle of the estimate that chooses how to rearrange a block.
    rearrange: 1.3,
    /// The same for a block that is added to overlapping sums.
    scatter_slowdown: 1.5,
    /// Filling a float with zero.
    clear: 0.1,
    /// A vector of one dot product among several.
    dot_step: 0.55,
    /// The same for planes that come from the level-2 cache.
    plane_dot_step: 0.7,
    /// Adding up its lanes, and storing it.
    dot_sum: 8.0,
    /// Converting a vector of floats to 16-bit integers.
    conversion: 2.0,
    /// What each row adds to that.
    conversion_row: 12.0,
    /// The steps in depth that take as long as scaling a register tile of such integers.
    scaling_steps: 3.0,
    /// Starting the copy of one run of a window.
    window_run: 25.0,
    /// Storing a row that ends inside a vector.
    ragged_row: 18.0,
    /// One tap of a sliding depthwise vector.
    slide_tap: 1.0,
    /// The same in a gradient with more sums than registers.
    slide_spilled_tap: 1.6,
    /// A shuffle or a store there.
    slide_move: 1.0,
    /// Setting up one plane.
    slide_plane: 80.0,
    /// One tap of a depthwise vector of channels.
    across_tap: 0.85,
    /// Starting and storing a block of those.
    across_block: 12.0,
    /// The factor by which those are slower where their pixels crowd into a few cache sets.
    crowded_slowdown: 1.6,
    /// Setting up a task of those.
    across_task: 400.0,
    /// One tap of a depthwise vector in a window of any shape.
    line_tap: 1.4,
    /// One tap of a stencil's vector.
    stencil_tap: 0.6,
    /// One load there.
    stencil_load: 0.8,
    /// Setting up a run of taps.
    stencil_run: 8.0,
    /// Moving on to its next column.
    stencil_column: 1.0,
    /// Moving on to the next input channel.
    stencil_channel: 8.0,
    /// Starting and storing a block of rows.
    stencil_block: 45.0,
    /// The factor by which its kernel gradient is slower.
    stencil_gradient_slowdown: 2.4,
    /// A vector through one pass of Winograd's transform.
    winograd_value: 1.9,
    /// The same for Fourier's.
    fourier_value: 4.0,
    /// A vector of the input, for the guard's map.
    survey: 2.0,
    /// Setting up the transforms of one row of tiles.
    tile_call: 300.0,
    /// A float of a tile that is gathered over gaps.
    gapped_input: 0.9,
    /// One that is stored over gaps.
    gapped_output: 1.0,
    /// The factor by which waiting for its stores slows a kernel's transform.
    kernel_store_slowdown: 1.1,
    /// A float of a transformed kernel from the last cache level.
    kernel_from_cache: 0.35,
    /// One from memory.
    kernel_from_memory: 0.8,
    /// The share of the shorter of two overlapped activities that is not hidden.
    unhidden_share: 0.25,
}

impl Costs {
    /// The level-2 cache takes whole lines slower than such vectors make them, but no line is needed twice.
    const WHOLE_LINE_VECTORS: Self =
        Self { kernel_store_slowdown: 1.7, crowded_slowdown: 1.0, listed_tile: 16.0, ..Self::USUAL };

    /// One call of the GEMM kernel with operands in cache.
    pub fn gemm(&self, isa: Isa, rows: usize, columns: usize, depth: usize) -> f64 {
        let tiles = rows.div_ceil(TILE_ROWS) as f64 * columns.div_ceil(isa.tile_columns()) as f64;
        let vectors = rows as f64 * columns.div_ceil(isa.lanes()) as f64;
        let step = (vectors * self.multiply_add).max(tiles * self.multiply_add_latency);
        step * depth as f64 + self.gemm_tile * tiles
    }

    /// Moving a float between a plane and a tensor that has this many channels side by side.
    pub fn interleaved_float(&self, channels: usize) -> f64 {
        self.scalar_copy + self.fetch * channels.min(PANEL) as f64 / 4.0
    }

    /// Copying a vector of floats that lie `step` apart.
    pub fn copy(&self, step: usize) -> f64 {
        /// What it amounts to where the floats are picked one by one.
        const MAX_LOADS: usize = 12;
        let loads = if matches!(step, 1 | 2 | 4) { step } else { MAX_LOADS };
        self.copy_store + self.copy_load * loads as f64
    }
}
