//! The pipeline that Winograd and Fourier convolutions share: transform tiles with channels in the lanes,
//! multiply position by position, and transform back.
//!
//! A kernel is cut into small dense ones, each of which counts as more input channels: one for each tap of the
//! stack, each phase of a stride that the basis does not have, and each piece of a long signal's kernel. A
//! dilation becomes more images, one for each phase.

mod gradient;
mod guard;
mod kernel;
mod output;
mod pairs;
mod patches;
mod strip;
mod sums;

pub use gradient::TileGradient;
pub use guard::{is_hand_made, is_hand_made_weight};
pub use kernel::{transform_whole_kernel, transformed_kernel_floats};
pub use output::TileOutput;

use crate::kernels::gemm::Term;
use crate::kernels::transform::Basis;
use crate::layers::convolution::form::{Form, candidate_bases, pieces};
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::axis::Axis;
use crate::layers::convolution::job::{Choice, Job, Label};
use crate::layers::split::unravel;
use crate::runtime::{Costs, Machine};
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

/// The bases that a job may run by.
fn bases(job: &Job) -> impl Iterator<Item = Basis> {
    let given = match (job.form, job.choice) {
        (Form::Tiles(basis) | Form::PairedTiles(basis), _) | (_, Choice::Tiles(basis)) => Some(basis),
        _ => None,
    };
    given.into_iter().chain(candidate_bases(&job.geometry).filter(move |_| given.is_none()))
}

fn label(basis: Basis, suffix: &'static str) -> Label {
    let (method, size) = match basis {
        Basis::Winograd(points) => ("winograd", points),
        Basis::Fourier(points) => ("fourier", points),
        Basis::StridedWinograd(outputs) | Basis::StridedWinogradTaps(outputs) => {
            ("winograd-strided", outputs + 1)
        }
    };
    Label { method, size, suffix }
}

struct SubKernel {
    first_tap: [usize; 3],
    size: [usize; 2],
}

/// A basis laid over a geometry.
#[derive(Clone, Copy)]
pub struct Tiling {
    /// With stride 1, if the basis has the stride.
    geometry: Geometry,
    basis: Basis,
    machine: Machine,
    /// The machine's, or a narrower one for few channels.
    isa: Isa,
    /// The stride of the basis.
    spread: usize,
    bases: [Basis; 2],
    points: [usize; 2],
    /// Of each phase.
    pieces: [usize; 2],
    /// Taps in the longest sub-kernel.
    taps: [usize; 2],
    /// Outputs of one tile.
    outputs: [usize; 2],
    /// The images that a dilation makes of one.
    lattices: [usize; 2],
    /// Tiles over one of those.
    grid: [usize; 2],
}

impl Tiling {
    pub fn new(geometry: &Geometry, basis: Basis, isa: Isa) -> Self {
        let spread = if let Basis::StridedWinograd(_) = basis { 2 } else { 1 };
        let axes = geometry.axes.map(|axis| Axis { stride: axis.stride.div_ceil(spread), ..axis });
        let geometry = Geometry { axes, ..*geometry };
        let pieces = pieces(basis, &geometry);
        let taps = [0, 1].map(|i| geometry.axes[i].taps_in_phase(0).div_ceil(pieces[i]));
        let bases = taps
            .map(|taps| if let (1, Basis::Winograd(_)) = (taps, basis) { Basis::Winograd(1) } else { basis });
        let points = bases.map(Basis::points);
        let outputs = [0, 1].map(|i| (points[i] - taps[i]) / spread + 1);
        let lattices = geometry.each(|axis| axis.dilation.min(axis.outputs));
        let grid = [0, 1].map(|i| geometry.axes[i].outputs.div_ceil(geometry.axes[i].dilation * outputs[i]));
        let machine = Machine::new(isa);
        let isa = isa.fitting(geometry.outputs.max(geometry.inputs * geometry.phases()));
        Self { geometry, basis, machine, isa, spread, bases, points, pieces, taps, outputs, lattices, grid }
    }

    fn sub_kernels(&self) -> usize {
        self.geometry.phases() * self.pieces[0] * self.pieces[1]
    }

    fn sub_kernel(&self, index: usize) -> SubKernel {
        let [slices, phases @ ..] = self.geometry.phase_grid();
        let [z, y, piece_y, x, piece_x] =
            unravel(index, [slices, phases[0], self.pieces[0], phases[1], self.pieces[1]]);
        let along = |i: usize, phase: usize, piece: usize| {
            let axis = &self.geometry.axes[i];
            let [start, end] =
                [piece, piece + 1].map(|piece| piece * axis.taps_in_phase(phase) / self.pieces[i]);
            (phase + start * axis.stride, end - start)
        };
        let (y, height) = along(0, y, piece_y);
        let (x, width) = along(1, x, piece_x);
        SubKernel { first_tap: [z, y, x], size: [height, width] }
    }

    /// The work of compacting the pixels of one tile, if they lie this far apart. A pixel that vector loads reach
    /// counts once, and one that has a cache line to itself counts most.
    fn gapped_pixels(&self, step: impl Fn(&Axis) -> usize) -> f64 {
        let weight = match self.geometry.each(step) {
            _ if !self.geometry.is_planar() => 0,
            [1, 1] => 0,
            [_, 1 | 2 | 4] => 1,
            [_, step] => 2 + step.min(PANEL) / 4,
        };
        (weight * self.outputs[0] * self.outputs[1]) as f64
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
        self.geometry.images() * self.lattices[0] * self.lattices[1] * self.grid[0] * self.grid[1]
    }

    /// Input channels of a group, counting each sub-kernel.
    fn depth(&self) -> usize {
        self.geometry.inputs * self.sub_kernels()
    }

    /// Cycles to transform this many channels between a rectangle of `size` and one of `points`.
    fn transform_cycles(&self, costs: &Costs, channels: usize, size: [usize; 2], points: [usize; 2]) -> f64 {
        let per_value = if matches!(self.bases[0], Basis::Fourier(_)) {
            costs.fourier_value
        } else {
            costs.winograd_value
        };
        let values = points[0] * (points[1] + if points[0] > 1 { size[1] } else { 0 });
        let transpose = (size[0] * size[1]) as f64
            * (costs.transpose_in_strip + self.isa.lanes() as f64 * costs.transpose_lane);
        channels.div_ceil(self.isa.lanes()) as f64 * (values as f64 * per_value + transpose)
    }

    /// Cycles to transform the kernels from one input to this many outputs.
    fn kernel_cycles(&self, costs: &Costs, outputs: usize) -> f64 {
        // A phase of an input gradient reads and transposes the taps of the other phases too.
        let others = (self.geometry.kernel_area() - self.geometry.taps()) as f64 / self.sub_kernels() as f64;
        let lanes = self.isa.lanes();
        self.transform_cycles(costs, outputs, self.taps, self.kernel_points())
            + others
                * outputs.div_ceil(lanes) as f64
                * (costs.transpose_uncached + costs.fetch * lanes as f64)
    }

    /// Cycles to transform one tile of the input.
    fn input_cycles(&self, costs: &Costs, channels: usize) -> f64 {
        let advance = self.advance();
        self.image_cycles(costs, channels, [self.points[0], advance[1]], advance[0] * advance[1])
    }

    /// Cycles to transform one tile of the output, either way.
    fn output_cycles(&self, costs: &Costs, channels: usize) -> f64 {
        self.image_cycles(costs, channels, self.outputs, self.outputs[0] * self.outputs[1])
    }

    /// The planes of an image are far apart in memory, and each tile brings `pixels` new ones.
    fn image_cycles(&self, costs: &Costs, channels: usize, size: [usize; 2], pixels: usize) -> f64 {
        // Interleaved groups pass through the cache together.
        let groups = if self.geometry.is_planar() { 1 } else { self.geometry.groups };
        let is_cached = (channels * pixels).saturating_mul(self.tiles()).saturating_mul(groups)
            < 4 * self.machine.l2_floats;
        let saved =
            if self.geometry.is_planar() { 0.0 } else { self.isa.lanes() as f64 * costs.transpose_lane };
        self.transform_cycles(costs, channels, size, self.points)
            - (channels.div_ceil(self.isa.lanes()) * size[0] * size[1]) as f64 * saved
            + (channels * pixels) as f64 * if is_cached { costs.fetch } else { costs.fetch_from_memory }
    }

    /// Floats of scratch memory that the transforms of images and of the kernel take turns to use.
    fn temporary_floats(&self) -> usize {
        self.strip().floats().max(self.kernel_temporary_floats()).next_multiple_of(PANEL)
    }

    /// The same, with room for the guard.
    fn guarded_temporary_floats(&self) -> usize {
        self.temporary_floats().max(self.guard_floats()).next_multiple_of(PANEL)
    }
}
