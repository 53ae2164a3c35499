//! The kernel gradient with whole windows in the lanes, so that the sums go straight to where they belong. With few
//! pixels, nothing else pays for transposing a large gradient.

use crate::kernels::gemm::{Gemm, Operand, gemm};
use crate::kernels::loops::{View, dense_strides};
use crate::kernels::rearrange::{Mode, rearrange, rearrange_cycles};
use crate::layers::convolution::blocks::padded_row;
use crate::layers::convolution::blocks::segments::Segments;
use crate::layers::convolution::blocks::staging::{Innermost, Staging};
use crate::layers::convolution::geometry::places::{Channels, Place};
use crate::layers::convolution::geometry::{Geometry, Layout};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::{Cuboid, Cuboids};
use crate::layers::split::{Cut, Parts, balance, chunks, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, TILE_ROWS};
use std::ops::Range;

/// The depth of each multiplication.
const BLOCK_PIXELS: usize = 256;
const MAX_COLUMNS: usize = 2048;
/// Output channels whose gradients are copied at a time.
const ROW_CHUNK: usize = 8 * TILE_ROWS;

#[derive(Clone, Copy)]
pub struct Unfolded {
    geometry: Geometry,
    isa: Isa,
    pixels: Cuboids,
    /// Each part, with all its taps, is a run of the kernel.
    inputs: Parts,
    outputs: Parts,
}

impl Unfolded {
    fn new(&Job { geometry, machine, .. }: &Job, workers: usize) -> Option<Self> {
        let pixels = Cuboids::at_most(
            Cuboid::whole(geometry.sides(geometry.batch, |axis| axis.outputs)),
            BLOCK_PIXELS,
        );
        let taps = geometry.taps();
        let unit = if geometry.kernel_layout == Layout::ChannelsLast {
            geometry.inputs
        } else {
            PANEL / (1 << taps.trailing_zeros()).min(PANEL)
        };
        let columns = (machine.resident_floats() / 2 / pixels.largest().volume()).min(MAX_COLUMNS);
        let inputs =
            Cut { len: geometry.inputs, unit, limit: columns / taps, overhead: 8usize.div_ceil(taps) };
        let outputs = Cut { len: geometry.outputs, unit: TILE_ROWS, limit: usize::MAX, overhead: 16 };
        let [inputs, outputs] = balance(geometry.groups, [inputs, outputs], workers);
        let narrowest = unit.min(geometry.inputs) * taps;
        let is_small = narrowest.saturating_mul(pixels.largest().volume()) <= BLOCK_PIXELS * MAX_COLUMNS;
        let is_one_running_sum = pixels.count() <= Segments::BLOCKS_PER_FLUSH;
        (is_small && is_one_running_sum && geometry.inputs * taps >= PANEL).then_some(Self {
            geometry,
            isa: machine.isa,
            pixels,
            inputs,
            outputs,
        })
    }

    fn grid(&self) -> [usize; 3] {
        [self.geometry.groups, self.inputs.count, self.outputs.count]
    }

    fn chunk(&self, inputs: Range<usize>) -> Cuboid {
        Cuboid { start: [inputs.start, 0, 0, 0], size: self.geometry.sides(inputs.len(), |axis| axis.taps) }
    }

    fn staging(&self, pixels: Cuboid, chunk: Cuboid, group: usize) -> Staging<'_> {
        let innermost = if self.geometry.is_planar() { Innermost::Pixels } else { Innermost::Channels };
        Staging::new(&self.geometry, self.isa, [pixels, chunk], group..group + 1, innermost)
    }

    fn grad_strides(place: &Place) -> [usize; 6] {
        let [a, z, y, x, ..] = place.sides;
        let [image, z_step, y_step, x_step] = dense_strides([a, z, y, x], [0, 1, 2, 3]);
        [image, z_step, y_step, x_step, 0, padded_row(a * z * y * x)]
    }

    /// Floats for the input, the windows and the output's gradient.
    fn buffers(&self) -> [usize; 3] {
        let pixels = self.pixels.largest();
        let chunk = self.chunk(0..self.inputs.longest());
        let staged = self.staging(pixels, chunk, 0).room().next_multiple_of(PANEL);
        [staged, pixels.volume() * padded_row(chunk.volume()), ROW_CHUNK * padded_row(pixels.volume())]
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let Self { ref geometry, isa, .. } = *self;
        let [group, input_part, output_part] = unravel(task, self.grid());
        let chunk = self.chunk(self.inputs.get(input_part));
        let mut slot = worker.slot;
        let [block, windows, grads] = self.buffers().map(|len| slot.take(len));
        let pitch = padded_row(chunk.volume());
        for (number, pixels) in self.pixels.iter().enumerate() {
            worker.timed(Phase::Input, || {
                self.staging(pixels, chunk, group).unfold(tensors.input, block, windows, pitch)
            });
            for rows in chunks(self.outputs.get(output_part), ROW_CHUNK) {
                let channels = Channels::of_group(group, rows.clone());
                let place = geometry.output_place(&pixels, &channels);
                let to = View { data: grads, strides: Self::grad_strides(&place) };
                worker.timed(Phase::Output, || {
                    rearrange(isa, place.sides, &place.view(tensors.grad_output), &to, Mode::Overwrite)
                });
                let kernel = geometry.kernel_place(&chunk, &channels);
                let a = Operand::single(grads.src(), padded_row(pixels.volume()), 1);
                let b = Operand::single(windows.src(), pitch, PANEL);
                let c =
                    Operand::single(tensors.result.skip(kernel.offset), geometry.kernel_strides()[2], PANEL);
                let sides = [rows.len(), chunk.volume(), pixels.volume()];
                worker.timed(Phase::Multiply, || {
                    gemm(isa, &Gemm { accumulate: number > 0, ..Gemm::new(sides, a, b, c) })
                });
            }
        }
    }
}

impl Method for Unfolded {
    const KIND: Kind = Kind::Direct;

    fn plan(job: &Job, workers: usize, offer: impl FnMut(Self)) {
        if job.goal == Goal::KernelGradient {
            Self::new(job, workers).map(offer);
        }
    }

    fn label(&self) -> Label {
        Label::new("unfolded")
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let pixels = self.pixels.largest();
        let chunk = self.chunk(0..self.inputs.longest());
        let rows = self.outputs.longest();
        let place = self.geometry.output_place(&pixels, &Channels::of_group(0, 0..rows));
        let block = self.staging(pixels, chunk, 0).unfold_cycles(costs)
            + costs.rearrange
                * rearrange_cycles(self.isa, place.sides, [place.strides, Self::grad_strides(&place)])
            + costs.gemm(self.isa, rows, chunk.volume(), pixels.volume())
            + costs.fetch * (rows * pixels.volume()) as f64
            + costs.fetch / 2.0 * (rows * chunk.volume()) as f64
            + costs.listed_call * rows.div_ceil(ROW_CHUNK) as f64;
        let parts = self.geometry.inputs as f64 / chunk.size[0] as f64;
        (self.geometry.groups * self.outputs.count) as f64 * parts * self.pixels.worth() * block
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, tensors));
        Outcome::Done
    }
}
