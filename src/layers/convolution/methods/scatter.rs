//! The input gradient by multiplying the output's gradient with the kernel, and adding each product to the input
//! that it belongs to. Taps and channels share the lanes, and no work goes to padding.
//!
//! A task owns a cuboid of inputs. The cuboids decide the order of the sums, so they never depend on the threads.

use crate::kernels::gemm::{Gemm, Operand, gemm};
use crate::kernels::loops::{View, dense_strides, offset_of};
use crate::kernels::rearrange::{Mode, rearrange, rearrange_cycles};
use crate::layers::convolution::blocks::padded_row;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::axis::Axis;
use crate::layers::convolution::geometry::places::Channels;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::{Cuboid, Cuboids};
use crate::layers::split::{Parts, chunks, unravel};
use crate::runtime::blocks::MAX_DEPTH;
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL};

/// The sums that a task aims at, and the most that it may have with their halo.
const BLOCK_FLOATS: usize = 1 << 16;
const MAX_BLOCK_FLOATS: usize = 1 << 20;
/// The packed weights that a task aims at.
const WEIGHT_FLOATS: usize = 1 << 16;
const MAX_OUTPUTS: usize = 8192;
/// The longest running sum over taps.
const MAX_TERMS: usize = 2048;
/// The sides of one multiplication.
const MAX_PIXELS: usize = 96;
const MAX_COLUMNS: usize = 512;
const WANTED_TASKS: usize = 8;

#[derive(Clone, Copy)]
pub struct Scatter {
    geometry: Geometry,
    isa: Isa,
    inputs: Cuboids,
    channels: Parts,
    /// Its first axis is unused.
    taps: Cuboids,
    /// A pixel's channels lie side by side in the sums. Otherwise a task has one channel.
    is_interleaved: bool,
}

/// The most outputs whose windows meet this many inputs.
fn outputs_over(axis: &Axis, inputs: usize) -> usize {
    (inputs + axis.reach() - 1).div_ceil(axis.stride).min(axis.outputs)
}

impl Scatter {
    fn new(&Job { geometry, machine, .. }: &Job, is_interleaved: bool) -> Option<Self> {
        let terms = geometry.volume(|axis| axis.taps_in_phase(0).min(axis.outputs));
        if terms > MAX_TERMS || geometry.outputs > MAX_OUTPUTS {
            return None;
        }
        let isa = machine.isa;
        let columns = (WEIGHT_FLOATS / geometry.outputs).clamp(4 * PANEL, MAX_COLUMNS);
        let channels = match geometry.taps() {
            _ if !is_interleaved => Parts::at_most(geometry.inputs, 1, 1),
            taps => Parts::at_most(geometry.inputs, PANEL, (columns / taps).min(4 * PANEL)),
        };
        let taps = Cuboids::at_most(
            Cuboid::whole(geometry.sides(1, |axis| axis.taps)),
            columns / channels.longest(),
        );
        let all = Cuboid::whole(geometry.sides(geometry.batch, |axis| axis.input));
        let shared_out = all.volume() / WANTED_TASKS.div_ceil(geometry.groups * channels.count);
        let worth_its_halo = geometry
            .all_axes()
            .iter()
            .fold(4 * MAX_PIXELS, |floats, axis| floats.saturating_mul(axis.reach().max(axis.stride)));
        let limit = (BLOCK_FLOATS / channels.longest()).min(shared_out.max(worth_its_halo));
        let inputs = Cuboids::in_units(all, geometry.sides(1, |axis| axis.stride), limit);
        let plan = Self {
            geometry,
            isa: isa.fitting(taps.largest().volume() * channels.longest()),
            inputs,
            channels,
            taps,
            is_interleaved,
        };
        (plan.block_floats() <= MAX_BLOCK_FLOATS).then_some(plan)
    }

    fn grid(&self) -> [usize; 3] {
        [self.inputs.count(), self.geometry.groups, self.channels.count]
    }

    fn block_floats(&self) -> usize {
        let size = self.inputs.largest().size;
        let side = |(axis, inputs): (&Axis, &usize)| {
            let padded = axis.position(axis.outputs - 1, axis.taps - 1).max(axis.input as isize) + 1
                - axis.start.min(0);
            (inputs + 2 * (axis.reach() - 1)).min(padded as usize)
        };
        let sides = self.geometry.all_axes().into_iter().zip(&size[1..]).map(side);
        sides.fold(size[0] * self.channels.longest(), usize::saturating_mul)
    }

    /// Between the rows of the packed weights and of the products.
    fn pitch(&self) -> usize {
        padded_row(self.taps.largest().volume() * self.channels.longest())
    }

    fn grad_pitch(&self) -> usize {
        padded_row(self.geometry.outputs.min(MAX_DEPTH))
    }

    /// Floats for the sums, the weights, the output's gradient and the products.
    fn buffers(&self) -> [usize; 4] {
        let block = self.block_floats().next_multiple_of(PANEL);
        [
            block,
            self.geometry.outputs * self.pitch(),
            MAX_PIXELS * self.grad_pitch(),
            MAX_PIXELS * self.pitch(),
        ]
    }

    fn weight_strides(&self, [channels, z, y, x]: [usize; 4]) -> [usize; 6] {
        [1, y * x * channels, x * channels, channels, z, self.pitch()]
    }

    fn grad_strides(&self, pixels: &Cuboid) -> [usize; 6] {
        let [image, z, y, x] =
            dense_strides(pixels.size, [0, 1, 2, 3]).map(|stride| stride * self.grad_pitch());
        [image, z, y, x, 0, 1]
    }

    /// The sides and the two sets of strides that add the products to sums with these `strides`.
    fn spreading(
        &self,
        pixels: &Cuboid,
        chunk: &Cuboid,
        strides: [usize; 6],
    ) -> ([usize; 8], [[usize; 8]; 2]) {
        let [image, z, y, x] = dense_strides(pixels.size, [0, 1, 2, 3]).map(|stride| stride * self.pitch());
        let [_, tap_z, tap_y, tap_x, ..] = self.weight_strides(chunk.size);
        let mut to = [strides[0], 0, 0, 0, 1, 0, 0, 0];
        for (index, axis) in (1..).zip(self.geometry.all_axes()) {
            to[index] = strides[index].saturating_mul(axis.stride);
            to[4 + index] = strides[index].saturating_mul(axis.dilation);
        }
        let sides = std::array::from_fn(|i| if i < 4 { pixels.size[i] } else { chunk.size[i - 4] });
        (sides, [[image, z, y, x, 1, tap_z, tap_y, tap_x], to])
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let Self { ref geometry, isa, .. } = *self;
        let [cuboid, group, part] = unravel(task, self.grid());
        let inputs = self.inputs.get(cuboid);
        let channels = self.channels.get(part);
        let mut slot = worker.slot;
        let [block, weights, grads, products] = self.buffers().map(|len| slot.take(len));
        // The block holds the inputs, and whatever else the windows that meet them reach.
        let mut outputs = inputs;
        let mut corner = inputs.start.map(|start| start as isize);
        let mut sides = [inputs.size[0], 0, 0, 0, 1, channels.len()];
        for (index, axis) in (1..).zip(geometry.all_axes()) {
            let meeting = axis.outputs_meeting(0..axis.taps, inputs.range(index));
            let mut end = inputs.range(index).end as isize;
            if !meeting.is_empty() {
                corner[index] = corner[index].min(axis.position(meeting.start, 0));
                end = end.max(axis.position(meeting.end - 1, axis.taps - 1) + 1);
            }
            (outputs.start[index], outputs.size[index]) = (meeting.start, meeting.len());
            sides[index] = (end - corner[index]) as usize;
        }
        let strides = dense_strides(sides, [0, 1, 2, 3, 4, 5]);
        let sums_at = |position: [isize; 4]| {
            block.skip(offset_of(&[0, 1, 2, 3].map(|i| (position[i] - corner[i]) as usize), &strides))
        };
        block.part(0, sides.iter().product()).fill(0.0);
        for mut chunk in self.taps.iter().filter(|_| outputs.volume() > 0) {
            (chunk.start[0], chunk.size[0]) = (channels.start, channels.len());
            let kernel = geometry.kernel_place(&chunk, &Channels::of_group(group, 0..geometry.outputs));
            let packed = View { data: weights, strides: self.weight_strides(chunk.size) };
            worker.timed(Phase::Kernel, || {
                rearrange(isa, kernel.sides, &kernel.view(tensors.kernel), &packed, Mode::Overwrite)
            });
            for pixels in Cuboids::at_most(outputs, MAX_PIXELS).iter() {
                for depth in chunks(0..geometry.outputs, MAX_DEPTH) {
                    let place = geometry.output_place(&pixels, &Channels::of_group(group, depth.clone()));
                    let to = View { data: grads, strides: self.grad_strides(&pixels) };
                    worker.timed(Phase::Output, || {
                        place.fetch(tensors.grad_output);
                        rearrange(isa, place.sides, &place.view(tensors.grad_output), &to, Mode::Overwrite)
                    });
                    let sides = [pixels.volume(), chunk.volume().next_multiple_of(isa.lanes()), depth.len()];
                    let a = Operand::single(grads.src(), self.grad_pitch(), 1);
                    let b =
                        Operand::single(weights.src().skip(depth.start * self.pitch()), self.pitch(), PANEL);
                    let c = Operand::single(products, self.pitch(), PANEL);
                    let product = Gemm { accumulate: depth.start > 0, ..Gemm::new(sides, a, b, c) };
                    worker.timed(Phase::Multiply, || gemm(isa, &product));
                }
                let (sides, [from, to]) = self.spreading(&pixels, &chunk, strides);
                let position =
                    |i: usize| geometry.all_axes()[i - 1].position(pixels.start[i], chunk.start[i]);
                let sums = View {
                    data: sums_at([pixels.start[0] as isize, position(1), position(2), position(3)]),
                    strides: to,
                };
                worker.timed(Phase::Input, || {
                    rearrange(isa, sides, &View { data: products.src(), strides: from }, &sums, Mode::Add)
                });
            }
        }
        worker.timed(Phase::Input, || {
            let place = geometry.input_place(&inputs, [1; 3], &Channels::of_group(group, channels));
            let sums = View { data: sums_at(inputs.start.map(|start| start as isize)).src(), strides };
            rearrange(isa, place.sides, &sums, &place.view(tensors.result), Mode::Overwrite);
            place.finish(isa, &tensors.epilogue, tensors.result);
        });
    }
}

impl Method for Scatter {
    const KIND: Kind = Kind::Gemm;

    fn plan(job: &Job, _workers: usize, mut offer: impl FnMut(Self)) {
        if job.goal == Goal::InputGradient {
            Self::new(job, true).map(&mut offer);
            if job.geometry.inputs > 1 && job.geometry.axes[1].taps >= PANEL / 2 {
                Self::new(job, false).map(offer);
            }
        }
    }

    fn label(&self) -> Label {
        Label::new(if self.is_interleaved { "scatter" } else { "scatter-planes" })
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let Self { ref geometry, isa, .. } = *self;
        let moved = |sides, strides| costs.rearrange * rearrange_cycles::<6>(isa, sides, strides);
        let inputs = self.inputs.largest();
        let mut chunk = self.taps.largest();
        chunk.size[0] = self.channels.longest();
        let mut outputs = inputs;
        for (size, axis) in outputs.size[1..].iter_mut().zip(geometry.all_axes()) {
            // Windows that do not overlap are as good as aligned with the cuboids.
            let inputs = if axis.reach() <= axis.stride {
                (*size + 1).saturating_sub(axis.reach()).max(1)
            } else {
                *size
            };
            *size = outputs_over(axis, inputs);
        }
        let blocks = Cuboids::at_most(outputs, MAX_PIXELS);
        let pixels = blocks.largest();
        let all_outputs = Channels::of_group(0, 0..geometry.outputs);
        let kernel = geometry.kernel_place(&chunk, &all_outputs);
        let pack = moved(kernel.sides, [kernel.strides, self.weight_strides(chunk.size)])
            + costs.fetch / 2.0 * (chunk.volume() * geometry.outputs) as f64;
        let grads = geometry.output_place(&pixels, &all_outputs);
        let place = geometry.input_place(&inputs, [1; 3], &Channels::of_group(0, 0..chunk.size[0]));
        let strides = dense_strides(place.sides, [0, 1, 2, 3, 4, 5]);
        let (sides, spreading) = self.spreading(&pixels, &chunk, strides);
        let block = moved(grads.sides, [grads.strides, self.grad_strides(&pixels)])
            + costs.gemm(isa, pixels.volume(), chunk.volume(), geometry.outputs)
            + costs.scatter_slowdown * rearrange_cycles(isa, sides, spreading)
            + costs.listed_call;
        let store = moved(place.sides, [strides, place.strides])
            + costs.fetch * (inputs.volume() * chunk.size[0]) as f64
            + costs.clear * self.block_floats() as f64;
        let parts = geometry.inputs as f64 / chunk.size[0] as f64;
        geometry.groups as f64
            * parts
            * self.inputs.worth()
            * (self.taps.worth() * (pack + blocks.worth() * block) + store + costs.listed_call)
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, tensors));
        Outcome::Done
    }
}
