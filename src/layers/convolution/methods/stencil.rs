//! Depthwise and other thin layers: copy a few planes into a padded block, and slide the kernel over it.

use crate::kernels::stencil::{
    MAX_ROWS, MAX_RUN, Run, StencilInput, Weights, block_rows, stencil, stencil_gradient,
};
use crate::kernels::window::{Buffer, paste_window};
use crate::layers::convolution::blocks::padded::{Padded, Rectangle};
use crate::layers::convolution::blocks::segments::Segments;
use crate::layers::convolution::geometry::{Axis, Geometry};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::split::{Parts, chunks, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, Src};
use std::ops::Range;

/// Enough for a 31×31 kernel.
const MAX_RUNS: usize = 256;
/// A block of this size stays in the level-1 cache.
const CACHED_FLOATS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Stencil {
    isa: Isa,
    workers: usize,
    /// For the kernel gradient. Its blocks are the rectangles of all images.
    segments: Option<Segments>,
    padded: Padded,
    /// Groups that are copied together, so that small planes do not pay for a call each.
    groups_per_copy: usize,
    groups: Parts,
}

/// The runs of vertical taps, as the first tap and the length.
fn vertical_runs(axis: &Axis) -> impl Iterator<Item = (usize, usize)> {
    let longest = if axis.dilation == 1 { MAX_RUN } else { 1 };
    (0..axis.phases()).flat_map(move |phase| {
        Parts::at_most(axis.taps_in_phase(phase), 1, longest)
            .iter()
            .map(move |run| (phase + run.start * axis.stride, run.len()))
    })
}

impl Stencil {
    fn serves(geometry: &Geometry) -> bool {
        let [vertical, horizontal] = &geometry.axes;
        geometry.kernel_area() <= 1024
            && geometry.inputs * geometry.taps() <= 1024
            && Padded::fits(geometry, MAX_ROWS)
            && vertical_runs(vertical).count() * horizontal.taps <= MAX_RUNS
    }

    fn new(geometry: &Geometry, isa: Isa, workers: usize, goal: Goal) -> Self {
        let gradient = goal == Goal::KernelGradient;
        let [height, width] = geometry.each(|axis| axis.outputs);
        let isa = isa.fitting(width);
        let padded = Padded::new(geometry, isa, [block_rows(height), 1], CACHED_FLOATS);
        let groups_per_copy =
            (CACHED_FLOATS / (geometry.inputs * padded.channel_floats())).clamp(1, geometry.groups);
        let rectangles = padded.rectangles();
        let segments = gradient.then(|| Segments::new(geometry, rectangles, 4));
        let copies = segments.map_or(rectangles, |segments| segments.blocks.count);
        // A task is a run of whole planes if there are enough of them, because memory likes long runs.
        let copies = if gradient || geometry.groups == 1 { copies } else { geometry.batch };
        let groups = Parts::new(
            geometry.groups,
            groups_per_copy,
            if workers > 1 { (8 * workers).div_ceil(copies) } else { 1 },
        );
        Self { isa, workers, segments, groups_per_copy, groups, padded }
    }

    /// The rectangles that one task takes its groups through.
    fn rectangle_parts(&self) -> Parts {
        let tasks = if self.padded.geometry.groups >= 8 * self.workers {
            self.padded.geometry.batch
        } else {
            self.padded.rectangles()
        };
        self.segments.map_or(Parts::new(self.padded.rectangles(), 1, tasks), |segments| segments.blocks)
    }

    /// Floats for the padded planes, and for scattered outputs or the gradient's running sums.
    fn buffers(&self) -> [usize; 2] {
        let (geometry, groups) = (self.padded.geometry, self.groups_per_copy);
        let results = match self.segments {
            Some(_) => geometry.taps() * PANEL + groups * geometry.kernel_strides()[0],
            None if geometry.is_dense() => 0,
            None => groups * geometry.outputs * self.padded.rows.longest() * self.padded.columns.longest(),
        };
        [groups * geometry.inputs * self.padded.channel_floats(), results]
    }

    fn list_runs<'a>(&self, list: &'a mut [Run; MAX_RUNS]) -> &'a [Run] {
        let [vertical, horizontal] = &self.padded.geometry.axes;
        let mut count = 0;
        for (first, len) in vertical_runs(vertical) {
            for x in 0..horizontal.taps {
                let offset = self.padded.offset([first, x]);
                list[count] = Run { offset: offset as u32, len: len as u32, taps: [0; MAX_RUN] };
                for tap in 0..len {
                    let y = vertical.tap_index(first + tap * vertical.stride);
                    list[count].taps[tap] = (y * horizontal.kernel + horizontal.tap_index(x)) as u16;
                }
                count += 1;
            }
        }
        &list[..count]
    }

    /// Pads the input of one rectangle.
    fn stage<'a>(
        &self,
        input: Src,
        rectangle: &Rectangle,
        groups: &Range<usize>,
        block: Dst<'a>,
        runs: &'a [Run],
    ) -> StencilInput<'a> {
        let input = self.padded.copy(input, rectangle, groups, block);
        let channels = [self.padded.geometry.inputs, self.padded.geometry.outputs];
        StencilInput { input, runs, groups: groups.len(), channels, size: rectangle.size }
    }

    fn output(
        &self,
        worker: &Worker,
        rectangles: Range<usize>,
        groups: Range<usize>,
        runs: &[Run],
        tensors: &Tensors,
    ) {
        let geometry = &self.padded.geometry;
        let mut slot = worker.slot;
        let strides = self.padded.geometry.kernel_strides();
        let [block, scattered] = self.buffers().map(|len| slot.take(len));
        let weights = Weights { data: tensors.kernel.skip(groups.start * strides[0]), strides };
        let epilogue = tensors.epilogue.skip(groups.start * geometry.outputs);
        for rectangle in rectangles {
            let rectangle @ Rectangle { image, start, .. } = self.padded.rectangle(rectangle);
            let job =
                worker.timed(Phase::Input, || self.stage(tensors.input, &rectangle, &groups, block, runs));
            let planes = geometry.output_planes(
                tensors.result,
                image,
                groups.start,
                0..groups.len() * geometry.outputs,
            );
            let to = if geometry.is_dense() {
                Buffer {
                    data: planes.data.skip(start[0] * planes.row + start[1]),
                    plane: planes.stride,
                    row: planes.row,
                }
            } else {
                Buffer { data: scattered, plane: job.size[0] * job.size[1], row: job.size[1] }
            };
            worker.timed(Phase::Multiply, || stencil(self.isa, &job, &weights, &to, &epilogue));
            if !geometry.is_dense() {
                let from = Buffer { data: scattered.src(), plane: to.plane, row: to.row };
                worker.timed(Phase::Output, || {
                    paste_window(self.isa, &from, &geometry.output_window(start, [1, 1], job.size), &planes)
                });
            }
        }
    }

    fn gradient(
        &self,
        worker: &Worker,
        rectangles: Range<usize>,
        groups: Range<usize>,
        runs: &[Run],
        tensors: &Tensors,
    ) {
        let geometry = &self.padded.geometry;
        let mut slot = worker.slot;
        let group_len = self.padded.geometry.kernel_strides()[0];
        let [block, mut sums] = self.buffers().map(|len| slot.take(len));
        let partial = sums.take(geometry.taps() * PANEL);
        let total = tensors.result.part(groups.start * group_len, groups.len() * group_len);
        total.fill(0.0);
        for batch in chunks(rectangles, Segments::BLOCKS_PER_FLUSH) {
            sums.fill(0.0);
            for rectangle in batch {
                let rectangle @ Rectangle { image, start, .. } = self.padded.rectangle(rectangle);
                let job = worker
                    .timed(Phase::Input, || self.stage(tensors.input, &rectangle, &groups, block, runs));
                let planes = geometry.output_planes(tensors.grad_output, image, groups.start, 0..0);
                let grads = Buffer {
                    data: planes.data.skip(start[0] * planes.row + start[1]),
                    plane: planes.stride,
                    row: planes.row,
                };
                worker.timed(Phase::Multiply, || {
                    stencil_gradient(self.isa, &job, &grads, geometry.taps(), partial, sums)
                });
            }
            (0..total.len()).for_each(|index| total.set(index, total.get(index) + sums.get(index)));
        }
    }
}

impl Method for Stencil {
    const KIND: Kind = Kind::Direct;

    fn plan(job: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        if job.goal != Goal::InputGradient && Self::serves(&job.geometry) {
            offer(Self::new(&job.geometry, job.machine.isa, workers, job.goal));
        }
    }

    fn label(&self) -> Label {
        Label::new("stencil")
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn shared_floats(&self) -> usize {
        self.segments.map_or(0, |segments| segments.shared_floats())
    }

    fn tasks(&self) -> usize {
        self.rectangle_parts().count * self.groups.count
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let geometry = &self.padded.geometry;
        let lanes = self.isa.lanes();
        let [vertical, horizontal] = &self.padded.geometry.axes;
        let height = block_rows(self.padded.rows.longest());
        let blocks = (self.padded.rows.longest().div_ceil(height)
            * self.padded.columns.longest().div_ceil(lanes)) as f64;
        let run = |(_, len): (usize, usize)| {
            let taps = costs.stencil_tap * (height * len) as f64;
            let loads = costs.stencil_load * (height + len) as f64;
            taps.max(loads).max(costs.multiply_add_latency * len as f64) + costs.stencil_run
        };
        let runs = vertical_runs(vertical).map(run).sum::<f64>()
            * horizontal.taps as f64
            * if self.segments.is_some() { costs.stencil_gradient_slowdown } else { 1.0 };
        let store =
            (height * lanes) as f64 * if geometry.is_dense() { costs.fetch } else { costs.scalar_copy };
        let multiply = geometry.outputs as f64
            * blocks
            * (geometry.inputs as f64 * (runs + costs.stencil_channel) + store + costs.stencil_block);
        let calls = costs.copy_call * (geometry.phases() + 1) as f64 / self.groups_per_copy as f64;
        self.padded.rectangles() as f64
            * geometry.groups as f64
            * (multiply + self.padded.cycles(costs) + calls)
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        let mut list = [Run::default(); MAX_RUNS];
        let parts = self.rectangle_parts();
        let runs = self.list_runs(&mut list);
        crew.run(self.tasks(), &|worker, task| {
            let [part, group_part] = unravel(task, [parts.count, self.groups.count]);
            for groups in chunks(self.groups.get(group_part), self.groups_per_copy) {
                match self.segments {
                    None => self.output(worker, parts.get(part), groups, runs, tensors),
                    Some(segments) => {
                        let tensors =
                            Tensors { result: segments.total(part, shared, tensors.result), ..*tensors };
                        self.gradient(worker, parts.get(part), groups, runs, &tensors);
                    }
                }
            }
        });
        if let Some(segments) = self.segments {
            segments.add_up(crew, self.isa, shared, tensors.result);
        }
        Outcome::Done
    }
}
