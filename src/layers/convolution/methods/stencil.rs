//! Depthwise and other thin layers: copy a few planes into a padded block, and slide the kernel over it.

use crate::kernels::loops::{View, dense_strides};
use crate::kernels::rearrange::{Mode, clear, rearrange};
use crate::kernels::stencil::{
    MAX_ROWS, MAX_RUN, Run, StencilInput, Weights, block_rows, stencil, stencil_gradient,
};
use crate::kernels::window::{Buffer, Planes, copy_window, paste_window};
use crate::layers::convolution::blocks::padded::{Padded, Rectangle};
use crate::layers::convolution::blocks::segments::Segments;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::places::{CHANNEL, Channels, GROUP};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::Cuboid;
use crate::layers::split::{Parts, chunks, unravel};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, Span, Src};
use std::ops::Range;

const MAX_RUNS: usize = 512;
/// The longest running sum.
const MAX_TERMS: usize = 1024;
const MAX_GROUP_WEIGHTS: usize = 1 << 18;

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

impl Stencil {
    fn serves(geometry: &Geometry) -> bool {
        geometry.kernel_area() <= MAX_GROUP_WEIGHTS / PANEL
            && geometry.kernel_strides()[0] <= MAX_GROUP_WEIGHTS
            && geometry.phases() <= MAX_RUNS
            && Padded::fits(geometry, MAX_ROWS)
    }

    /// A plane of one row is taken as rows of one vector each, so that a block of them stays in registers.
    fn folds(&self) -> bool {
        let [vertical, horizontal] = &self.padded.geometry.axes;
        vertical.outputs == 1 && vertical.taps == 1 && horizontal.outputs >= 2 * self.isa.lanes()
    }

    /// Calls `visit` with each run's first tap, its rows and its columns.
    fn for_each_run(&self, mut visit: impl FnMut([usize; 3], usize, usize)) {
        let geometry = &self.padded.geometry;
        let [vertical, horizontal] = &geometry.axes;
        let lanes = self.isa.lanes();
        for [z, y, x] in (0..geometry.phases()).map(|phase| unravel(phase, geometry.phase_grid())) {
            let columns = horizontal.taps_in_phase(x);
            let folded =
                if self.folds() && horizontal.dilation_in_phase() == 1 { columns / lanes } else { 0 };
            for rows in chunks(0..folded, MAX_RUN) {
                visit([z, y, x + rows.start * lanes * horizontal.tap_period()], rows.len(), lanes);
            }
            let longest = if vertical.dilation_in_phase() == 1 { MAX_RUN } else { 1 };
            for rows in Parts::at_most(vertical.taps_in_phase(y), 1, longest).iter() {
                for columns in chunks(folded * lanes..columns, MAX_TERMS / MAX_RUN) {
                    let first = [
                        z,
                        y + rows.start * vertical.tap_period(),
                        x + columns.start * horizontal.tap_period(),
                    ];
                    visit(first, rows.len(), columns.len());
                }
            }
        }
    }

    /// Whether the outputs, or their gradients, go through scratch memory.
    fn is_buffered(&self) -> bool {
        !self.padded.geometry.is_dense() || self.padded.geometry.output_strides()[3] != 1
    }

    fn new(geometry: &Geometry, isa: Isa, workers: usize, goal: Goal) -> Self {
        let gradient = goal == Goal::KernelGradient;
        let [height, width] = geometry.each(|axis| axis.outputs);
        let isa = isa.fitting(width);
        let padded = Padded::new(geometry, isa, [block_rows(height), 1], L1_FLOATS);
        let groups_per_copy =
            (L1_FLOATS / (geometry.inputs * padded.channel_floats())).clamp(1, geometry.groups);
        let rectangles = padded.rectangles();
        let segments = gradient.then(|| Segments::new(geometry, rectangles, 4));
        let copies = segments.map_or(rectangles, |segments| segments.blocks.count);
        // A task is a run of whole planes if there are enough of them, because memory likes long runs.
        let copies = if gradient || geometry.groups == 1 { copies } else { geometry.images() };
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
            self.padded.geometry.images()
        } else {
            self.padded.rectangles()
        };
        self.segments.map_or(Parts::new(self.padded.rectangles(), 1, tasks), |segments| segments.blocks)
    }

    /// Floats for the padded planes, for buffered outputs, and for the gradient's running sums.
    fn buffers(&self) -> [usize; 3] {
        let geometry = self.padded.geometry;
        let groups = self.groups_per_copy;
        let sums =
            self.segments.map_or(0, |_| geometry.taps() * PANEL + groups * geometry.kernel_strides()[0]);
        let outputs = groups * geometry.outputs * self.padded.rows.longest() * self.padded.columns.longest();
        let block = groups * geometry.inputs * self.padded.channel_floats();
        [block, if self.is_buffered() { outputs + PANEL } else { 0 }, sums]
    }

    /// The distances between the stored taps of a phase, downwards and sideways. A gradient's sums are planar.
    fn tap_distances(&self) -> [isize; 2] {
        let geometry = &self.padded.geometry;
        let [below, beside] = geometry.each(|axis| axis.tap_period().min(axis.taps) as isize * axis.tap_step);
        let below = if self.folds() {
            beside * self.isa.lanes() as isize
        } else {
            below * geometry.axes[1].kernel as isize
        };
        [below, beside].map(|distance| distance * self.tap_stride() as isize)
    }

    fn tap_stride(&self) -> usize {
        if self.segments.is_some() { 1 } else { self.padded.geometry.tap_stride() }
    }

    fn list_runs<'a>(&self, list: &'a mut [Run; MAX_RUNS]) -> &'a [Run] {
        let tap_below = self.tap_distances()[0] as i32;
        let mut count = 0;
        self.for_each_run(|first, len, columns| {
            let tap = (self.padded.geometry.stored_tap(first) * self.tap_stride()) as u32;
            list[count] = Run {
                offset: self.padded.offset(first) as u32,
                len: len as u16,
                columns: columns as u16,
                tap,
                tap_below,
            };
            count += 1;
        });
        &list[..count]
    }

    /// Pads the input of one rectangle, and calls `slide` with it and with `outputs`: twice, if it is folded and
    /// ends inside a vector.
    fn stage<const W: bool>(
        &self,
        worker: &Worker,
        (input, rectangle, groups): (Src, &Rectangle, &Range<usize>),
        runs: &[Run],
        outputs: Buffer<Span<f32, W>>,
        slide: impl Fn(&StencilInput, &Buffer<Span<f32, W>>),
    ) {
        let geometry = &self.padded.geometry;
        let copy = || worker.timed(Phase::Input, || self.padded.copy(input, rectangle, groups, worker.slot));
        let input = self.padded.in_place(input, rectangle, groups).unwrap_or_else(copy);
        let whole = StencilInput {
            input,
            runs,
            input_beside: geometry.axes[1].dilation_in_phase(),
            tap_beside: self.tap_distances()[1],
            is_long: geometry.inputs * geometry.taps() > MAX_TERMS,
            groups: groups.len(),
            channels: [geometry.inputs, geometry.outputs],
            size: rectangle.size,
        };
        worker.timed(Phase::Multiply, || {
            if !self.folds() {
                return slide(&whole, &outputs);
            }
            let width = rectangle.size[1];
            let row = self.isa.lanes();
            for (start, size) in [(0, [width / row, row]), (width - width % row, [1, width % row])] {
                if !size.contains(&0) {
                    let input = Buffer { data: input.data.skip(start), row, ..input };
                    slide(
                        &StencilInput { input, size, ..whole },
                        &Buffer { data: outputs.data.skip(start), row, ..outputs },
                    );
                }
            }
        });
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
        let [_, buffered, _] = self.buffers().map(|len| slot.take(len));
        let weights = Weights { data: tensors.kernel.skip(groups.start * strides[0]), strides };
        let channels = Channels { groups: groups.clone(), members: 0..geometry.outputs };
        for rectangle in rectangles {
            let rectangle @ Rectangle { image, start, size } = self.padded.rectangle(rectangle);
            let planes = geometry.output_planes(
                tensors.result,
                image,
                groups.start,
                0..groups.len() * geometry.outputs,
            );
            let to = if self.is_buffered() {
                Planes::dense(buffered, planes.count, size).buffer()
            } else {
                planes.buffer_at(start)
            };
            let block = || [geometry.output_place(&geometry.outputs_at(image, start, size), &channels)];
            tensors.finish(self.isa, groups.start * geometry.outputs, block, |epilogue| {
                self.stage(worker, (tensors.input, &rectangle, &groups), runs, to, |input, to| {
                    stencil(self.isa, input, &weights, to, epilogue)
                });
                if self.is_buffered() {
                    let from = Buffer { data: buffered.src(), plane: to.plane, row: to.row };
                    worker.timed(Phase::Output, || {
                        paste_window(self.isa, &from, &geometry.output_window(start, [1, 1], size), &planes)
                    });
                }
            });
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
        let [_, buffered, mut sums] = self.buffers().map(|len| slot.take(len));
        let partial = sums.take(geometry.taps() * PANEL);
        let whole = Cuboid::whole(geometry.sides(geometry.inputs, |axis| axis.taps));
        let place =
            geometry.kernel_place(&whole, &Channels { groups: groups.clone(), members: 0..geometry.outputs });
        let total = place.view(tensors.result);
        clear(place.sides, &total);
        for batch in chunks(rectangles, Segments::BLOCKS_PER_FLUSH) {
            sums.fill(0.0);
            for rectangle in batch {
                let rectangle @ Rectangle { image, start, size } = self.padded.rectangle(rectangle);
                let planes = geometry.output_planes(
                    tensors.grad_output,
                    image,
                    groups.start,
                    0..groups.len() * geometry.outputs,
                );
                let grads = if self.is_buffered() {
                    let copy = Planes::dense(buffered, planes.count, size);
                    let window = geometry.output_window(start, [1, 1], size);
                    worker.timed(Phase::Output, || copy_window(self.isa, &planes, &window, &copy.buffer()));
                    copy.src().buffer()
                } else {
                    planes.buffer_at(start)
                };
                self.stage(worker, (tensors.input, &rectangle, &groups), runs, grads, |input, grads| {
                    stencil_gradient(self.isa, input, grads, geometry.taps(), partial, sums)
                });
            }
            let planar =
                View { data: sums.src(), strides: dense_strides(place.sides, [GROUP, CHANNEL, 0, 1, 2, 3]) };
            rearrange(self.isa, place.sides, &planar, &total, Mode::Add);
        }
    }
}

impl Method for Stencil {
    const KIND: Kind = Kind::Direct;

    fn plan(job: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        if job.goal != Goal::InputGradient && Self::serves(&job.geometry) {
            let plan = Self::new(&job.geometry, job.machine.isa, workers, job.goal);
            let mut runs = 0;
            plan.for_each_run(|_, _, _| runs += 1);
            if runs <= MAX_RUNS {
                offer(plan);
            }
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
        let rows = self.padded.rows.longest();
        let vectors = self.padded.columns.longest().div_ceil(lanes);
        let (rows, vectors) = if self.folds() { (vectors, 1) } else { (rows, vectors) };
        let height = block_rows(rows);
        let blocks = (rows.div_ceil(height) * vectors) as f64;
        let mut runs = 0.0;
        self.for_each_run(|_, len, columns| {
            let taps = costs.stencil_tap * (height * len) as f64;
            let loads = costs.stencil_load * (height + len) as f64;
            runs += columns as f64
                * (taps.max(loads).max(costs.multiply_add_latency * len as f64) + costs.stencil_column)
                + costs.stencil_run;
        });
        if self.segments.is_some() {
            runs = runs * costs.stencil_gradient_slowdown + costs.dot_sum * geometry.taps() as f64 / blocks;
        }
        let store = (height * lanes) as f64
            * match self.is_buffered() {
                false => costs.fetch,
                true if geometry.is_planar() => costs.scalar_copy,
                true => costs.interleaved_float(geometry.groups * geometry.outputs),
            };
        let multiply = geometry.outputs as f64
            * blocks
            * (geometry.inputs as f64 * (runs + costs.stencil_channel) + store + costs.stencil_block);
        let calls = costs.copy_call * (geometry.phases() + 1) as f64 / self.groups_per_copy as f64;
        let copy = if self.padded.may_be_in_place() && geometry.axes[1].start == 0 {
            costs.fetch * (geometry.inputs * self.padded.channel_floats()) as f64
        } else {
            self.padded.cycles(costs)
        };
        self.padded.rectangles() as f64 * geometry.groups as f64 * (multiply + copy + calls)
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
