//! The pipeline that Winograd and Fourier convolutions share: transform tiles with channels in the lanes,
//! multiply position by position, and transform back.
//!
//! A stride becomes more input channels, one for each phase, with a smaller kernel, unless the basis
//! itself has that stride. A dilation becomes more images, one for each phase, with a dense kernel.

mod gradient;
mod image;
mod kernel;
mod output;

pub use gradient::TileGradient;
pub use kernel::{KernelLayout, transform_whole_kernel};
pub use output::{KernelSupply, TileOutput};

use super::geometry::{Axis, Geometry};
use crate::kernels::gemm::Term;
use crate::kernels::transform::Basis;
use crate::runtime::settings;
use crate::simd::{Isa, PANEL};

/// The workspace stays within 16 MiB a thread and 64 MiB in all, whatever the image and the batch.
const MAX_SLOT_FLOATS: usize = (11 << 20) / 4;
const MAX_FLOATS_IN_SLOTS: usize = (56 << 20) / 4;
/// The largest transformed kernel that a workspace holds.
const MAX_SHARED_FLOATS: usize = (9 << 19) / 4;

/// The floats that each of `workers` may have.
fn slot_budget(workers: usize) -> usize {
    MAX_SLOT_FLOATS.min(MAX_FLOATS_IN_SLOTS / workers.min(32))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scheme {
    pub basis: Basis,
    /// A stride is served by dropping outputs, so that the transformed kernel does not depend on it.
    pub drops_outputs: bool,
}

impl Scheme {
    /// What `auto` may choose from. The list does not depend on the image.
    pub fn candidates(geometry: &Geometry) -> impl Iterator<Item = Scheme> + use<> {
        let taps = geometry.each(|axis| axis.taps_in_phase(0));
        let (shortest, longest) = (taps[0].min(taps[1]), taps[0].max(taps[1]));
        let suits = geometry.splits_into_phases()
            && longest > 1
            && geometry.phases() <= 32
            && geometry.kernel_area() <= 256
            && geometry.outputs > 2;
        let bases = [4, 5, 6, 7, 8].map(Basis::Winograd).into_iter().chain([8, 16].map(Basis::Fourier));
        // Seven outputs or taps a side amplify rounding too much, unless the other axis has no transform.
        let keeps_the_limit_on_eight_points = shortest == 1 || (shortest > 2 && longest < 7);
        let halves = suits && geometry.each(|axis| (axis.taps, axis.stride)) == [(3, 2); 2];
        bases
            .filter(move |basis| {
                suits && longest < basis.points() && (matches!(basis, Basis::Winograd(_)) || shortest > 3)
            })
            .filter(move |&basis| basis != Basis::Winograd(8) || keeps_the_limit_on_eight_points)
            .chain([4, 5, 7].map(Basis::Halving).into_iter().filter(move |_| halves))
            .map(|basis| Scheme { basis, drops_outputs: false })
    }

    /// Whether the whole transformed kernel may go into a workspace.
    pub fn fits_workspace(self, geometry: &Geometry) -> bool {
        KernelLayout::Padded.floats(geometry, self) <= MAX_SHARED_FLOATS
    }
}

/// A scheme laid over a geometry.
#[derive(Clone, Copy)]
struct Tiling {
    /// With stride 1, if outputs are dropped or the basis has the stride.
    geometry: Geometry,
    isa: Isa,
    /// The outputs that count are those whose index is a multiple of this.
    keep: [usize; 2],
    /// The stride of the basis.
    spread: usize,
    bases: [Basis; 2],
    points: [usize; 2],
    /// Taps in the longest phase.
    taps: [usize; 2],
    /// Outputs of one tile.
    outputs: [usize; 2],
    /// The images that a dilation makes of one.
    lattices: [usize; 2],
    /// Tiles over one of those.
    grid: [usize; 2],
}

impl Tiling {
    fn new(geometry: &Geometry, scheme: Scheme, isa: Isa) -> Self {
        let keep = geometry.each(|axis| if scheme.drops_outputs { axis.stride } else { 1 });
        let spread = if let Basis::Halving(_) = scheme.basis { 2 } else { 1 };
        let undo = |i: usize, axis: Axis| Axis {
            stride: axis.stride.div_ceil(keep[i] * spread),
            outputs: (axis.outputs - 1) * keep[i] + 1,
            ..axis
        };
        let geometry = Geometry { axes: [undo(0, geometry.axes[0]), undo(1, geometry.axes[1])], ..*geometry };
        let taps = geometry.each(|axis| axis.taps_in_phase(0));
        let bases = taps.map(|taps| {
            if let (1, Basis::Winograd(_)) = (taps, scheme.basis) { Basis::Winograd(1) } else { scheme.basis }
        });
        let points = bases.map(Basis::points);
        let outputs = [0, 1].map(|i| (points[i] - taps[i]) / spread + 1);
        let lattices = geometry.each(|axis| axis.dilation.min(axis.outputs));
        let grid = [0, 1].map(|i| geometry.axes[i].outputs.div_ceil(geometry.axes[i].dilation * outputs[i]));
        let isa = isa.fitting(geometry.outputs.max(geometry.inputs * geometry.phases()));
        Self { geometry, isa, keep, spread, bases, points, taps, outputs, lattices, grid }
    }

    /// Values in a transformed tile.
    fn positions(&self) -> usize {
        self.points[0] * self.points[1]
    }

    /// The sides of a transformed kernel.
    fn kernel_points(&self) -> [usize; 2] {
        self.bases.map(|basis| basis.of_kernel().points())
    }

    fn kernel_positions(&self) -> usize {
        self.kernel_points().iter().product()
    }

    /// Input pixels from tile to tile.
    fn advance(&self) -> [usize; 2] {
        self.outputs.map(|outputs| outputs * self.spread)
    }

    fn terms(&self) -> &'static [Term] {
        self.bases[0].terms(self.positions())
    }

    /// In one group of the whole batch.
    fn tiles(&self) -> usize {
        self.geometry.batch * self.lattices[0] * self.lattices[1] * self.grid[0] * self.grid[1]
    }

    /// Input channels of a group, counting each phase of a stride.
    fn depth(&self) -> usize {
        self.geometry.inputs * self.geometry.phases()
    }

    /// Cycles to transform this many channels between a rectangle of `size` and one of `points`.
    fn transform_cycles(&self, channels: usize, size: [usize; 2], points: [usize; 2]) -> f64 {
        let per_value = if matches!(self.bases[0], Basis::Fourier(_)) { 2.6 } else { 1.9 };
        let values = points[0] * (points[1] + size[1]);
        let transpose = (size[0] * size[1]) as f64 * (1.5 + self.isa.lanes() as f64 / 8.0);
        channels.div_ceil(self.isa.lanes()) as f64 * (values as f64 * per_value + transpose)
    }

    /// Cycles to transform the kernels from one input to this many outputs.
    fn kernel_cycles(&self, outputs: usize) -> f64 {
        self.transform_cycles(outputs, self.taps, self.kernel_points())
    }

    /// Cycles to transform one tile of the input.
    fn input_cycles(&self, channels: usize) -> f64 {
        let advance = self.advance();
        self.image_cycles(channels, [self.points[0], advance[1]], advance[0] * advance[1])
    }

    /// Cycles to transform one tile of the output, either way.
    fn output_cycles(&self, channels: usize) -> f64 {
        self.image_cycles(channels, self.outputs, self.outputs[0] * self.outputs[1])
    }

    /// The planes of an image are far apart in memory, and each tile brings `pixels` new ones.
    fn image_cycles(&self, channels: usize, size: [usize; 2], pixels: usize) -> f64 {
        let is_cached = (channels * pixels).saturating_mul(self.tiles()) < 4 * settings().l2_floats;
        self.transform_cycles(channels, size, self.points)
            + (channels * pixels) as f64 * if is_cached { 0.3 } else { 0.9 }
    }

    /// Floats of scratch memory that the transforms of images and of the kernel take turns to use.
    fn temporary_floats(&self) -> usize {
        self.strip().floats().max(self.kernel_temporary_floats()).next_multiple_of(PANEL)
    }
}
