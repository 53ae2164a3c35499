//! Depthwise layers of any rank, window, stride and dilation, straight from channels-last tensors.

use super::{MAX_KERNEL_FLOATS, pack_by_tap};
use crate::kernels::depthwise::lines::{Line, PIXELS, Row, VECTORS, add_gradient_of_lines, correlate_lines};
use crate::kernels::loops::{View, offset_of};
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::convolution::blocks::segments::Segments;
use crate::layers::convolution::form::Form;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::axis::Axis;
use crate::layers::convolution::geometry::places::{Channels, Place};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::Cuboid;
use crate::layers::split::{Parts, chunks, unravel};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, Src};
use std::ops::Range;

/// The longest running sum.
const MAX_TAPS: usize = 1024;
const MAX_LINES: usize = 128;
/// A run of outputs stays in the level-1 cache, with the inputs under it.
const RUN_FLOATS: usize = L1_FLOATS / 2;
const MIN_RUN_PIXELS: usize = 12;
const GRADIENT_RUN_PIXELS: usize = 32;
/// Runs whose gradients are summed before they join a segment's total.
const RUNS_PER_FLUSH: usize = 128;

#[derive(Clone, Copy)]
pub struct DepthwiseLines {
    geometry: Geometry,
    isa: Isa,
    /// Of each row of outputs.
    runs: Parts,
    /// For the kernel gradient, whose tasks also share out the channels.
    gradient: Option<(Segments, Parts)>,
    /// The kernel is `[tap][channel]` already.
    is_packed: bool,
}

/// About how many taps an output pays for. It skips those that meet padding, but is then a tap's worth slower.
fn paid_taps(axis: &Axis) -> usize {
    const SAMPLES: usize = 4;
    let outputs = (0..SAMPLES).map(|sample| axis.outputs * (2 * sample + 1) / (2 * SAMPLES));
    let live: usize = outputs.map(|output| axis.live_taps_of(output).len()).sum();
    (live / SAMPLES + 1).min(axis.live_taps().len())
}

impl DepthwiseLines {
    /// Whether the layer is one that this method could run, if it were channels-last.
    pub fn suits(geometry: &Geometry, isa: Isa) -> bool {
        (geometry.inputs, geometry.outputs) == (1, 1)
            && geometry.groups >= VECTORS * isa.lanes()
            && geometry.taps() <= MAX_TAPS
            && geometry.stack.taps * geometry.axes[0].taps <= MAX_LINES
            && geometry.lens()[1] <= MAX_KERNEL_FLOATS
    }

    /// For the output.
    pub fn new(geometry: Geometry, isa: Isa, is_packed: bool) -> Self {
        let longest = (RUN_FLOATS / geometry.groups).max(MIN_RUN_PIXELS);
        Self {
            geometry,
            isa,
            runs: Parts::at_most(geometry.axes[1].outputs, PIXELS, longest),
            gradient: None,
            is_packed,
        }
    }

    fn block(&self) -> usize {
        VECTORS * self.isa.lanes()
    }

    fn run_grid(&self) -> [usize; 4] {
        let [samples, slices, rows, _] = self.geometry.sides(self.geometry.batch, |axis| axis.outputs);
        [samples, slices, rows, self.runs.count]
    }

    /// Between the taps of the gradient's sums.
    fn sum_pitch(&self) -> usize {
        self.gradient.map_or(0, |(_, channels)| channels.longest().next_multiple_of(self.block()))
    }

    /// The run with this number, and where its outputs lie. The weights of a tap are `pitch` from the next one's.
    fn row<'a>(
        &self,
        run: usize,
        input: Src<'a>,
        pitch: usize,
        list: &'a mut [Line; MAX_LINES],
    ) -> (Row<'a>, Place) {
        let geometry = &self.geometry;
        let [sample, z, y, part] = unravel(run, self.run_grid());
        let [stack, vertical, horizontal] = geometry.all_axes();
        let mut count = 0;
        for tap_z in stack.live_taps_of(z) {
            for tap_y in vertical.live_taps_of(y) {
                let corner =
                    [sample, stack.position(z, tap_z) as usize, vertical.position(y, tap_y) as usize];
                let weights = geometry.stored_tap([tap_z, tap_y, 0]) * pitch;
                list[count] = Line { input: offset_of(&corner, &geometry.input_strides()), weights };
                count += 1;
            }
        }
        let columns = self.runs.get(part);
        let outputs = Cuboid { start: [sample, z, y, columns.start], size: [1, 1, 1, columns.len()] };
        let place = geometry.output_place(&outputs, &Channels { groups: 0..geometry.groups, members: 0..1 });
        let row = Row {
            input,
            lines: &list[..count],
            channels: geometry.groups,
            pitch: geometry.input_strides()[3],
            width: horizontal.input,
            start: horizontal.position(columns.start, 0),
            stride: horizontal.stride,
            dilation: horizontal.dilation,
            taps: horizontal.taps,
            tap_step: horizontal.tap_step.wrapping_mul(pitch as isize),
            outputs: columns.len(),
            output_step: place.strides[3],
        };
        (row, place)
    }

    pub fn output(&self, worker: &Worker, runs: Range<usize>, kernel: Src, tensors: &Tensors) {
        let mut list = [Line::default(); MAX_LINES];
        for run in runs {
            let (row, place) = self.row(run, tensors.input, self.geometry.groups, &mut list);
            let result = tensors.result.skip(place.offset);
            tensors.finish(
                self.isa,
                0,
                || [place],
                |epilogue| {
                    worker
                        .timed(Phase::Multiply, || correlate_lines(self.isa, &row, kernel, epilogue, result));
                },
            );
        }
    }

    fn gradient(
        &self,
        worker: &Worker,
        runs: Range<usize>,
        channels: Range<usize>,
        total: Dst,
        tensors: &Tensors,
    ) {
        let mut list = [Line::default(); MAX_LINES];
        let taps = self.geometry.taps();
        let pitch = self.sum_pitch();
        let block = self.block();
        let sums = worker.slot.part(0, taps * pitch);
        for batch in chunks(runs.clone(), RUNS_PER_FLUSH) {
            sums.fill(0.0);
            for run in batch.clone() {
                let (row, place) = self.row(run, tensors.input, pitch, &mut list);
                let grads = tensors.grad_output.skip(place.offset);
                worker
                    .timed(Phase::Multiply, || add_gradient_of_lines(self.isa, &row, &channels, grads, sums));
            }
            let mode = if batch.start == runs.start { Mode::Overwrite } else { Mode::Add };
            // The channels after the whole blocks lie at the end of one more.
            let whole = channels.len() - channels.len() % block;
            let rest = channels.len() - whole;
            for (first, count, place) in
                [(0, whole, 0), (whole, rest, whole + block - rest)].into_iter().filter(|part| part.1 > 0)
            {
                let from = View { data: sums.src().skip(place), strides: [1, pitch] };
                let to = View { data: total.skip((channels.start + first) * taps), strides: [taps, 1] };
                worker.timed(Phase::Kernel, || rearrange(self.isa, [count, taps], &from, &to, mode));
            }
        }
    }
}

impl Method for DepthwiseLines {
    const KIND: Kind = Kind::Direct;

    fn reads(form: Form) -> bool {
        matches!(form, Form::Raw | Form::ByTap)
    }

    fn plan(&Job { geometry, goal, machine, form, .. }: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        let isa = machine.isa.fitting(geometry.groups / (2 * VECTORS) + 1);
        if goal != Goal::InputGradient && !geometry.is_planar() && Self::suits(&geometry, isa) {
            let mut plan = Self::new(geometry, isa, !form.is_raw());
            if goal == Goal::KernelGradient {
                plan.runs = Parts::at_most(geometry.axes[1].outputs, 1, GRADIENT_RUN_PIXELS);
                let segments = Segments::new(&geometry, plan.tasks(), RUNS_PER_FLUSH / 4);
                let parts = workers.div_ceil(segments.blocks.count);
                plan.gradient = Some((segments, Parts::new(geometry.groups, plan.block(), parts)));
            }
            offer(plan);
        }
    }

    fn label(&self) -> Label {
        Label { suffix: if self.is_packed { "-packed" } else { "" }, ..Label::new("depthwise-lines") }
    }

    fn slot_floats(&self) -> usize {
        self.geometry.taps() * self.sum_pitch()
    }

    fn shared_floats(&self) -> usize {
        let packed = if self.is_packed { 0 } else { self.geometry.lens()[1] };
        self.gradient.map_or(packed, |(segments, _)| segments.shared_floats())
    }

    fn tasks(&self) -> usize {
        self.gradient.map_or(self.run_grid().iter().product(), |(segments, channels)| {
            segments.blocks.count * channels.count
        })
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let geometry = &self.geometry;
        let pixels = geometry.images() as f64 * geometry.pixels() as f64;
        let vectors = (geometry.groups.div_ceil(self.block()) * VECTORS) as f64;
        let runs = self.run_grid().iter().product::<usize>() as f64;
        pixels
            * (vectors * geometry.volume(paid_taps) as f64 * costs.line_tap
                + costs.fetch * geometry.groups as f64)
            + runs * costs.copy_call
            + costs.fetch * self.shared_floats() as f64
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        if let Some((segments, channels)) = self.gradient {
            crew.run(self.tasks(), &|worker, task| {
                let [segment, part] = unravel(task, [segments.blocks.count, channels.count]);
                let total = segments.total(segment, shared, tensors.result);
                self.gradient(worker, segments.blocks.get(segment), channels.get(part), total, tensors);
            });
            segments.add_up(crew, self.isa, shared, tensors.result);
        } else {
            if !self.is_packed {
                pack_by_tap(self.isa, &self.geometry, tensors.kernel, shared);
            }
            let kernel = if self.is_packed { tensors.kernel } else { shared.src() };
            crew.run_ranges(self.tasks(), 1, &|worker, runs| self.output(worker, runs, kernel, tensors));
        }
        Outcome::Done
    }
}
