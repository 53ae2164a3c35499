//! The output by GEMM straight from a padded copy of the input, where a list says where each tap's row lies.
//!
//! It copies each input once and not once for each tap, which pays where few output channels share the copy.

use crate::kernels::gemm::{Gemm, Operand, Supply, Term, gemm};
use crate::kernels::loops::{View, dense_strides};
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::convolution::blocks::padded::Padded;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::places::{CHANNEL, Channels, GROUP};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::Cuboid;
use crate::layers::split::{Parts, chunks, unravel};
use crate::runtime::blocks::MAX_DEPTH;
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, Offsets, PANEL, TILE_ROWS};

const MAX_REARRANGED_FLOATS: usize = 1 << 20;
const BLOCK_FLOATS: usize = 1 << 15;
/// A rectangle has about this many rows or more, so that most of its block is not halo.
const MIN_ROWS: usize = 4;
/// A call of the GEMM on fewer pixels than this takes more channels, to pay for itself.
const MIN_CALL_PIXELS: usize = 256;

#[derive(Clone, Copy)]
pub struct Indirect {
    isa: Isa,
    padded: Padded,
}

impl Indirect {
    fn serves(geometry: &Geometry) -> bool {
        geometry.is_planar()
            && geometry.is_dense()
            && geometry.taps() > 1
            && (geometry.has_plain_kernel() || geometry.lens()[1] <= MAX_REARRANGED_FLOATS)
            && geometry.inputs * geometry.taps() <= MAX_DEPTH
            && Padded::fits(geometry, 4 * MIN_ROWS)
    }

    fn new(geometry: &Geometry, isa: Isa, workers: usize) -> Self {
        let isa = isa.fitting(geometry.axes[1].outputs);
        // Smaller blocks, if there would be too few for the threads.
        let floats = geometry.lens()[0] / if workers == 1 { 1 } else { 4 * workers };
        let budget = if workers == 1 { BLOCK_FLOATS } else { BLOCK_FLOATS.min(floats) };
        let padded = Padded::new(geometry, isa, [MIN_ROWS, isa.tile_columns()], budget);
        Self { isa, padded }
    }

    fn depth(&self) -> usize {
        self.padded.geometry.inputs * self.padded.geometry.taps()
    }

    fn list_rows<'a>(&self, list: &'a mut [u32; MAX_DEPTH]) -> Offsets<'a> {
        let geometry = &self.padded.geometry;
        let taps = geometry.taps();
        let axes = geometry.all_axes();
        // The rows follow the taps as they are stored.
        let tap_of = |row: usize| {
            let stored = unravel(row, axes.map(|axis| axis.taps));
            [0, 1, 2].map(|i| if axes[i].tap_step < 0 { axes[i].taps - 1 - stored[i] } else { stored[i] })
        };
        let list = &mut list[..self.depth()];
        for row in 0..list.len() {
            list[row] = match row.checked_sub(taps) {
                None => self.padded.offset(tap_of(row)) as u32,
                Some(above) => list[above] + self.padded.channel_floats() as u32,
            };
        }
        Offsets::new(list)
    }

    fn task(&self, worker: &Worker, task: usize, b_rows: Offsets, tensors: &Tensors) {
        let geometry = self.padded.geometry;
        let depth = self.depth();
        let [group, index] = unravel(task, [geometry.groups, self.padded.rectangles()]);
        let rectangle = self.padded.rectangle(index);
        let block = worker.timed(Phase::Input, || {
            self.padded.copy(tensors.input, &rectangle, &(group..group + 1), worker.slot)
        });
        // Few register tiles of channels at a time, so that the output is written in a few long runs.
        let tiles = (MIN_CALL_PIXELS / (rectangle.size[0] * rectangle.size[1])).max(1);
        for channels in Parts::at_most(geometry.outputs, 1, tiles * TILE_ROWS).iter() {
            let planes = geometry.output_planes(tensors.result, rectangle.image, group, channels.clone());
            let first = group * geometry.outputs + channels.start;
            let a = Operand::single(tensors.kernel.skip(first * depth), depth, 1);
            let outputs = geometry.outputs_at(rectangle.image, rectangle.start, rectangle.size);
            let block_of_outputs =
                || [geometry.output_place(&outputs, &Channels::of_group(group, channels.clone()))];
            tensors.finish(self.isa, first, block_of_outputs, |&epilogue| {
                // Each row of outputs is one term.
                for rows in chunks(0..rectangle.size[0], Term::MATCHING.len()) {
                    let corner = (rectangle.start[0] + rows.start) * planes.row + rectangle.start[1];
                    let b = Operand {
                        data: block.data.skip(rows.start * block.row),
                        row: 0,
                        across: PANEL,
                        matrix: block.row,
                    };
                    let c = Operand {
                        data: planes.data.skip(corner),
                        row: planes.stride,
                        across: PANEL,
                        matrix: planes.row,
                    };
                    let product = Gemm {
                        supply: Supply::Listed(b_rows),
                        terms: &Term::MATCHING[..rows.len()],
                        epilogue,
                        ..Gemm::new([channels.len(), rectangle.size[1], depth], a, b, c)
                    };
                    worker.timed(Phase::Multiply, || gemm(self.isa, &product));
                }
            });
        }
    }
}

impl Method for Indirect {
    const KIND: Kind = Kind::Direct;

    fn plan(job: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        if job.goal == Goal::Output && Self::serves(&job.geometry) {
            offer(Self::new(&job.geometry, job.machine.isa, workers));
        }
    }

    fn label(&self) -> Label {
        Label::new("indirect")
    }

    fn slot_floats(&self) -> usize {
        self.padded.geometry.inputs * self.padded.channel_floats()
    }

    fn shared_floats(&self) -> usize {
        if self.padded.geometry.has_plain_kernel() { 0 } else { self.padded.geometry.lens()[1] }
    }

    fn tasks(&self) -> usize {
        self.padded.geometry.groups * self.padded.rectangles()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let geometry = &self.padded.geometry;
        let columns = self.padded.columns.longest();
        let ragged = if columns >= columns.next_multiple_of(self.isa.lanes()).min(self.isa.tile_columns()) {
            0.0
        } else {
            costs.ragged_row
        };
        let row = costs.indirect_slowdown * costs.gemm(self.isa, geometry.outputs, columns, self.depth())
            + geometry.outputs as f64 * (columns as f64 * costs.fetch + ragged);
        let rows = geometry.axes[0].outputs as f64 / self.padded.rows.count as f64;
        self.tasks() as f64
            * (rows * row + self.padded.cycles(costs) + costs.copy_call * (geometry.phases() + 2) as f64)
            + costs.scalar_copy * self.shared_floats() as f64
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        let geometry = &self.padded.geometry;
        let tensors = &mut { *tensors };
        if !geometry.has_plain_kernel() {
            let whole = Cuboid::whole(geometry.sides(geometry.inputs, |axis| axis.taps));
            let place = geometry
                .kernel_place(&whole, &Channels { groups: 0..geometry.groups, members: 0..geometry.outputs });
            let plain =
                View { data: shared, strides: dense_strides(place.sides, [GROUP, CHANNEL, 0, 1, 2, 3]) };
            rearrange(self.isa, place.sides, &place.view(tensors.kernel), &plain, Mode::Overwrite);
            tensors.kernel = shared.src();
        }
        let mut list = [0; MAX_DEPTH];
        let b_rows = self.list_rows(&mut list);
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, b_rows, tensors));
        Outcome::Done
    }
}
