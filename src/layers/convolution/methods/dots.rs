//! The output as dot products of whole windows with the kernel where it lies. With few pixels nothing pays for
//! packing a kernel, and with few output channels nothing else fills the lanes.

use crate::kernels::dot::{self, ROW_UNIT, dots};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::loops::{View, dense_strides};
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::convolution::blocks::staging::{Innermost, Staging};
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::places::{CHANNEL, Channels, GROUP};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::{Cuboid, Cuboids};
use crate::layers::split::{Parts, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL};

const MAX_WINDOW: usize = 1 << 16;
const MAX_PIXELS: usize = 256;
const MAX_CHANNELS: usize = 512;
/// Up to here the windows take the place of the matrix, and the kernel that of the few vectors.
const FEW_OUTPUTS: usize = 4;
const FEW_PIXELS: usize = 64;

#[derive(Clone, Copy)]
pub struct Dots {
    geometry: Geometry,
    isa: Isa,
    pixels: Cuboids,
    channels: Parts,
}

impl Dots {
    fn serves(geometry: &Geometry) -> bool {
        (!geometry.transposed || geometry.taps() == 1)
            && (PANEL / 2..=MAX_WINDOW).contains(&(geometry.inputs * geometry.taps()))
            && (geometry.outputs < PANEL || geometry.images() * geometry.pixels() <= FEW_PIXELS)
    }

    fn new(&Job { geometry, machine, .. }: &Job, workers: usize) -> Self {
        let window = geometry.inputs * geometry.taps();
        let all = Cuboid::whole(geometry.sides(geometry.batch, |axis| axis.outputs));
        let pixels = Cuboids::at_most(all, (machine.resident_floats() / window).clamp(1, MAX_PIXELS));
        let most = if geometry.transposed { (MAX_WINDOW / window).min(MAX_CHANNELS) } else { MAX_CHANNELS };
        let shared_out = geometry.outputs.div_ceil(workers.div_ceil(geometry.groups * pixels.count()));
        let channels =
            Parts::at_most(geometry.outputs, ROW_UNIT, most.min(shared_out.next_multiple_of(ROW_UNIT)));
        Self { geometry, isa: machine.isa.fitting(window / 2), pixels, channels }
    }

    fn grid(&self) -> [usize; 3] {
        [self.pixels.count(), self.geometry.groups, self.channels.count]
    }

    fn window(&self) -> Cuboid {
        Cuboid::whole(self.geometry.sides(self.geometry.inputs, |axis| axis.taps))
    }

    /// The windows are the input's own pixels, evenly spaced.
    fn is_in_place(&self) -> bool {
        !self.geometry.is_planar() && self.geometry.is_pointwise()
    }

    fn staging(&self, pixels: Cuboid, group: usize) -> Staging<'_> {
        let innermost = if self.geometry.is_planar() { Innermost::Pixels } else { Innermost::Channels };
        Staging::new(&self.geometry, self.isa, [pixels, self.window()], group..group + 1, innermost)
    }

    fn sum_strides(&self, sides: [usize; 6]) -> [usize; 6] {
        let is_swapped = self.geometry.outputs <= FEW_OUTPUTS;
        dense_strides(
            sides,
            if is_swapped { [GROUP, CHANNEL, 0, 1, 2, 3] } else { [0, 1, 2, 3, GROUP, CHANNEL] },
        )
    }

    /// Floats for the input, the windows, a transposed kernel and the sums.
    fn buffers(&self) -> [usize; 4] {
        let pixels = self.pixels.largest();
        let window = self.window().volume();
        let copies = usize::from(!self.is_in_place());
        [
            copies * self.staging(pixels, 0).room(),
            copies * pixels.volume() * window,
            usize::from(self.geometry.transposed) * self.channels.longest() * window,
            pixels.volume() * self.channels.longest(),
        ]
        .map(|floats| floats.next_multiple_of(PANEL))
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let Self { ref geometry, isa, .. } = *self;
        let [cuboid, group, part] = unravel(task, self.grid());
        let pixels = self.pixels.get(cuboid);
        let len = self.window().volume();
        let channels = Channels::of_group(group, self.channels.get(part));
        let mut slot = worker.slot;
        let [block, windows, weights, sums] = self.buffers().map(|len| slot.take(len));
        let windows = if self.is_in_place() {
            let place = geometry.input_place(&pixels, [1; 3], &Channels::of_group(group, 0..len));
            (tensors.input.skip(place.offset), pixels.volume(), place.strides[3])
        } else {
            worker.timed(Phase::Input, || {
                self.staging(pixels, group).unfold(tensors.input, block, windows, len)
            });
            (windows.src(), pixels.volume(), len)
        };
        let place = geometry.kernel_place(&self.window(), &channels);
        let mut kernel = (tensors.kernel.skip(place.offset), channels.members.len(), len);
        if geometry.transposed {
            let rows = View { data: weights, strides: [1, 0, 0, 0, 0, len] };
            worker.timed(Phase::Kernel, || {
                rearrange(isa, place.sides, &place.view(tensors.kernel), &rows, Mode::Overwrite)
            });
            kernel.0 = weights.src();
        }
        let [(weights, rows, weight_stride), (inputs, vectors, input_stride)] =
            if geometry.outputs <= FEW_OUTPUTS { [windows, kernel] } else { [kernel, windows] };
        let product = dot::Dots {
            len,
            rows,
            vectors,
            weights,
            weight_stride,
            inputs,
            input_stride,
            output: sums,
            output_stride: rows,
        };
        worker.timed(Phase::Multiply, || dots(isa, &product));
        worker.timed(Phase::Output, || {
            let place = geometry.output_place(&pixels, &channels);
            let sums = View { data: sums, strides: self.sum_strides(place.sides) };
            let Epilogue { scale, bias, .. } = tensors.epilogue;
            // The sums have longer lines than a few interleaved outputs do.
            place.finish_sums(isa, &Epilogue { scale, bias, ..Epilogue::default() }, &sums);
            rearrange(isa, place.sides, &sums.src(), &place.view(tensors.result), Mode::Overwrite);
            place.finish(isa, &Epilogue { scale: None, bias: None, ..tensors.epilogue }, tensors.result);
        });
    }
}

impl Method for Dots {
    const KIND: Kind = Kind::Direct;

    fn plan(job: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        if job.goal == Goal::Output && Self::serves(&job.geometry) {
            offer(Self::new(job, workers));
        }
    }

    fn label(&self) -> Label {
        Label::new("dots")
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let pixels = self.pixels.largest();
        let len = self.window().volume();
        let lanes = self.isa.lanes();
        let channels = self.channels.longest();
        let mut moves = costs.scalar_copy
            * (pixels.volume() * channels + usize::from(self.geometry.transposed) * channels * len) as f64;
        if !self.is_in_place() {
            moves += self.staging(pixels, 0).unfold_cycles(costs);
        }
        let vectors = if self.geometry.outputs <= FEW_OUTPUTS { channels } else { pixels.volume() };
        let spare = if vectors > 2 {
            vectors.next_multiple_of(4) as f64 / vectors as f64
        } else {
            2.0 / vectors as f64
        };
        let dot =
            costs.dot_step * (len / lanes) as f64 + costs.scalar_copy * (len % lanes) as f64 + costs.dot_sum;
        let task = moves
            + (pixels.volume() * channels) as f64 * spare * dot
            + costs.fetch / 2.0 * (channels * len) as f64;
        (self.geometry.groups * self.channels.count) as f64 * self.pixels.worth() * task
            + costs.listed_call * self.tasks() as f64
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, tensors));
        Outcome::Done
    }
}
