//! The output by implicit GEMM: pixels in the lanes, and weights broadcast from the caller's array.

use super::patches::{Patches, is_from_memory};
use crate::kernels::dot::append_columns;
use crate::kernels::epilogue::InRegisters;
use crate::kernels::gemm::{Gemm, Operand, Prefetch, Supply, column_offset, gemm};
use crate::kernels::lanes::{Pixels, planes_to_lanes};
use crate::kernels::window::{Buffer, Planes, pack_panels, paste_window};
use crate::layers::convolution::blocks::padded_row;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::places::Channels;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::split::{Cut, Parts, balance, chunks, unravel};
use crate::runtime::blocks::{MAX_DEPTH, MAX_PIXELS};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, Src, TILE_ROWS};
use std::ops::Range;

/// Rows of the kernel that are taken at a time, when they are rearranged or read twice.
const ROW_CHUNK: usize = 48;

/// Up to this many outputs are cheap to revisit, so planes of a long run or more take shallow slices, which read the
/// input in longer runs.
const FEW_OUTPUTS: usize = 128;
const LONG_RUN: usize = 128;
const SHALLOW_DEPTH: usize = MAX_DEPTH / 4;
const USUAL_DEPTH: usize = MAX_DEPTH / 2;
/// Planes that are read where they lie go this many side by side, in long runs, so that the CPU fetches them ahead.
const MIN_STREAMS: usize = 8;
const MAX_STREAMS: usize = 32;
const STREAMED_PIXELS: usize = 4096;
/// Images are pooled where more than one lane in this many would be spare.
const MAX_SPARE_SHARE: usize = 16;
const MAX_POOLED_CHANNELS: usize = 1024;
/// Copying a row or a column takes as long as multiplying it with this many.
const COPY_OVERHEAD: usize = 8;
/// In a smaller plane, a last vector that is mostly empty is worth dot products of this depth or more.
const SMALL_PLANE_VECTORS: usize = 32;
const MIN_DOT_DEPTH: usize = 64;

const MAX_SHARED_FLOATS: usize = Kind::MAX_GEMM_NEED.shared / size_of::<f32>();

#[derive(Clone, Copy)]
pub struct GemmOutput {
    geometry: Geometry,
    isa: Isa,
    depth: Parts,
    /// Blocks of pixels run across images, and reach the output through scratch memory.
    pooled: bool,
    /// The last few pixels of a small plane, which would leave most of a vector empty.
    stragglers: usize,
    pixels: Parts,
    channels: Parts,
    /// For a kernel in another order that is rearranged once, and not by each task.
    shared_floats: usize,
}

impl GemmOutput {
    fn new(job: &Job, workers: usize) -> Self {
        let isa = job.machine.isa;
        let geometry = job.geometry;
        let width = isa.tile_columns();
        let plane = geometry.pixels();
        let is_shallow = geometry.is_pointwise() && geometry.outputs <= FEW_OUTPUTS && plane >= LONG_RUN;
        let fitting = job.machine.resident_floats() / (geometry.images() * plane);
        let limit = fitting.clamp(if is_shallow { SHALLOW_DEPTH } else { USUAL_DEPTH }, MAX_DEPTH);
        let limit = if Self::streams(&geometry) {
            (MIN_STREAMS * STREAMED_PIXELS / plane).clamp(MIN_STREAMS, MAX_STREAMS)
        } else {
            limit
        };
        let depth = Parts::at_most(geometry.inputs * geometry.taps(), 1, limit);
        let wastes_lanes =
            (plane.next_multiple_of(isa.lanes()) - plane) * MAX_SPARE_SHARE > plane || plane < 2 * width;
        let pooled = !geometry.is_dense() || (geometry.images() > 1 && wastes_lanes);
        let (copies, len) = if pooled { (1, geometry.images() * plane) } else { (geometry.images(), plane) };
        let limit = (job.machine.resident_floats() / depth.longest()).min(if Self::streams(&geometry) {
            STREAMED_PIXELS
        } else {
            MAX_PIXELS
        });
        let pixels = Cut { len, unit: width, limit, overhead: COPY_OVERHEAD };
        let channels = Cut {
            len: geometry.outputs,
            unit: TILE_ROWS,
            limit: if pooled { MAX_POOLED_CHANNELS } else { usize::MAX },
            overhead: COPY_OVERHEAD,
        };
        let [pixels, channels] = balance(copies * geometry.groups, [pixels, channels], workers);
        let rest = plane % isa.lanes();
        let straggles = !pooled
            && 2 * rest <= isa.lanes()
            && plane < SMALL_PLANE_VECTORS * isa.lanes()
            && depth.longest() >= MIN_DOT_DEPTH;
        let whole = (geometry.groups * geometry.outputs.next_multiple_of(PANEL))
            .saturating_mul(padded_row(geometry.inputs * geometry.taps()));
        let shares = !geometry.has_plain_kernel() && copies * pixels.count > 2 && whole <= MAX_SHARED_FLOATS;
        Self {
            geometry,
            isa,
            depth,
            pooled,
            shared_floats: if shares { whole } else { 0 },
            stragglers: if straggles { rest } else { 0 },
            pixels,
            channels,
        }
    }

    /// One register tile takes all outputs, so each input is read once, and a copy would only double that.
    fn streams(geometry: &Geometry) -> bool {
        geometry.is_pointwise()
            && geometry.outputs <= TILE_ROWS
            && geometry.pixels() >= LONG_RUN
            && geometry.inputs <= MIN_STREAMS * MAX_DEPTH
    }

    fn grid(&self) -> [usize; 4] {
        [
            if self.pooled { 1 } else { self.geometry.images() },
            self.geometry.groups,
            self.pixels.count,
            self.channels.count,
        ]
    }

    /// Floats for the patches, the rearranged kernel, the pooled outputs and the stragglers.
    fn buffers(&self) -> [usize; 4] {
        let row = padded_row(self.pixels.longest());
        let depth = self.depth.longest();
        let kernel = if !self.geometry.has_plain_kernel() && self.shared_floats == 0 {
            ROW_CHUNK * padded_row(depth)
        } else {
            0
        };
        [
            (depth + 1) * row,
            kernel,
            if self.pooled { self.channels.longest() * row } else { 0 },
            self.stragglers * (depth + ROW_CHUNK),
        ]
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let geometry = &self.geometry;
        let isa = self.isa;
        let plane = self.geometry.pixels();
        let [image, group, block, part] = unravel(task, self.grid());
        let columns = self.pixels.get(block);
        let channels = self.channels.get(part);
        let patches = self.patches(task, tensors.input);
        let mut slot = worker.slot;
        let row = padded_row(self.pixels.longest());
        let [block, packed, pooled, mut stragglers] = self.buffers().map(|len| slot.take(len));
        let straggling = if columns.end == plane { self.stragglers } else { 0 };
        let (output, output_row, width) = if self.pooled {
            (pooled, row, columns.len().next_multiple_of(isa.lanes()))
        } else {
            let planes = geometry.output_planes(tensors.result, image, group, channels.clone());
            (planes.data.skip(columns.start), planes.stride, columns.len() - straggling)
        };
        let unpacked =
            if channels.len() > TILE_ROWS { width - width % isa.tile_columns().max(PANEL) } else { 0 };
        let blocks = |rows: &Range<usize>| {
            let channels = Channels::of_group(group, rows.clone());
            let outputs =
                patches.regions().map(|region| geometry.outputs_at(region.image, region.start, region.size));
            outputs.map(move |outputs| geometry.output_place(&outputs, &channels))
        };
        let has_pass = !tensors.epilogue.split(0).1.is_nothing();
        let takes_few_rows = packed.len() > 0 || straggling > 0 || has_pass;
        let vectors = stragglers.take(self.stragglers * self.depth.longest());
        for depth in self.depth.iter() {
            let (b, supply) = worker.timed(Phase::Input, || self.pack(&patches, &depth, block, unpacked));
            for (pixel, k) in (0..straggling).flat_map(|pixel| (0..depth.len()).map(move |k| (pixel, k))) {
                vectors.set(
                    pixel * depth.len() + k,
                    b.data.get(k * b.row + column_offset(width + pixel, b.across)),
                );
            }
            let is_last = depth.end == self.full_depth();
            for rows in chunks(channels.clone(), if takes_few_rows { ROW_CHUNK } else { channels.len() }) {
                let first = group * geometry.outputs + rows.start;
                let a = worker
                    .timed(Phase::Kernel, || self.weights(tensors.kernel, group, &rows, &depth, packed));
                let c = Operand::single(
                    output.skip((rows.start - channels.start) * output_row),
                    output_row,
                    PANEL,
                );
                let multiply = |&epilogue: &InRegisters| {
                    let product = Gemm {
                        supply: if rows.start == channels.start { supply } else { Supply::Ready },
                        accumulate: depth.start > 0,
                        epilogue,
                        prefetch: self.prefetch(task, &depth, tensors.input, &rows, &channels),
                        ..Gemm::new([rows.len(), width, depth.len()], a, b, c)
                    };
                    worker.timed(Phase::Multiply, || {
                        gemm(isa, &product);
                        append_columns(isa, &product, vectors.src(), straggling, stragglers);
                    });
                };
                if !is_last {
                    multiply(&InRegisters::default());
                    continue;
                }
                tensors.finish(
                    isa,
                    first,
                    || blocks(&rows),
                    |epilogue| {
                        multiply(epilogue);
                        for region in patches.regions().filter(|_| self.pooled) {
                            let from = Buffer {
                                data: c.data.src().skip(region.offset),
                                plane: row,
                                row: region.size[1],
                            };
                            let to =
                                geometry.output_planes(tensors.result, region.image, group, rows.clone());
                            let window = geometry.output_window(region.start, [1, 1], region.size);
                            worker.timed(Phase::Output, || paste_window(isa, &from, &window, &to));
                        }
                    },
                );
            }
        }
    }

    fn patches<'a>(&'a self, task: usize, input: Src<'a>) -> Patches<'a> {
        let [image, group, block, _] = unravel(task, self.grid());
        let first = image * self.geometry.pixels();
        let columns = self.pixels.get(block);
        Patches {
            geometry: &self.geometry,
            isa: self.isa,
            input,
            group,
            pixels: first + columns.start..first + columns.end,
        }
    }

    /// The input that is copied after this slice. Some `rows` of a task's `channels` fetch their share.
    fn prefetch<'a>(
        &'a self,
        task: usize,
        depth: &Range<usize>,
        input: Src<'a>,
        rows: &Range<usize>,
        channels: &Range<usize>,
    ) -> Prefetch<'a> {
        let (task, first) = if depth.end < self.full_depth() { (task, depth.end) } else { (task + 1, 0) };
        if task >= self.tasks() {
            return Prefetch::Nothing;
        }
        let count = self.depth.longest().min(self.full_depth() - first);
        let [start, end] =
            [rows.start, rows.end].map(|row| first + count * (row - channels.start) / channels.len());
        self.patches(task, input).source(start..end)
    }

    fn full_depth(&self) -> usize {
        self.geometry.inputs * self.geometry.taps()
    }

    /// Copies one slice of the patches. Panels are faster to multiply, but only whole rows fill them easily.
    /// The multiplication is then left to copy the first `unpacked` columns.
    fn pack<'a>(
        &self,
        patches: &Patches<'a>,
        depth: &Range<usize>,
        block: Dst<'a>,
        unpacked: usize,
    ) -> (Operand<Src<'a>>, Supply<'a>) {
        let row = padded_row(self.pixels.longest());
        let panel = (depth.len() | 1) * PANEL;
        if self.pooled || !self.geometry.is_pointwise() {
            patches.copy(depth.clone(), block, row);
            return (Operand::single(block.src(), row, PANEL), Supply::Ready);
        }
        let from = patches.in_place(depth.start);
        let row = self.geometry.pixels();
        let has_whole_vectors =
            (depth.len() - 1) * row + patches.pixels.len().next_multiple_of(PANEL) <= from.len();
        if Self::streams(&self.geometry) && has_whole_vectors {
            return (Operand::single(from, row, PANEL), Supply::Ready);
        }
        if unpacked < patches.pixels.len() {
            let size = [depth.len(), patches.pixels.len() - unpacked];
            pack_panels(
                self.isa,
                from.skip(unpacked),
                row,
                size,
                block.skip(unpacked / PANEL * panel),
                panel,
            );
        }
        let supply = if unpacked > 0 { Supply::Unpacked { from, row, to: block } } else { Supply::Ready };
        (Operand::single(block.src(), PANEL, panel), supply)
    }

    /// A block of the kernel with a row for each output channel. `scratch` is for one in another order.
    fn weights<'a>(
        &self,
        kernel: Src<'a>,
        group: usize,
        rows: &Range<usize>,
        depth: &Range<usize>,
        scratch: Dst<'a>,
    ) -> Operand<Src<'a>> {
        if !self.geometry.has_plain_kernel() && self.shared_floats == 0 {
            let row = padded_row(self.depth.longest());
            self.rearrange(kernel, group, rows, depth, scratch, row);
            return Operand::single(scratch.src(), row, 1);
        }
        let row =
            if !self.geometry.has_plain_kernel() { padded_row(self.full_depth()) } else { self.full_depth() };
        Operand::single(kernel.skip((group * self.shared_rows() + rows.start) * row + depth.start), row, 1)
    }

    /// Copies a block of a kernel in another order. `to` has room for whole panels of rows.
    fn rearrange(
        &self,
        kernel: Src,
        group: usize,
        rows: &Range<usize>,
        depth: &Range<usize>,
        to: Dst,
        row: usize,
    ) {
        let geometry = &self.geometry;
        let [group_stride, input_stride, output_stride] = geometry.kernel_strides();
        let kernel = kernel.skip(group * group_stride + rows.start * output_stride);
        if geometry.kernel_area() == 1 {
            let lines = Planes::lines(kernel.skip(depth.start * input_stride), depth.len(), rows.len());
            return planes_to_lanes(
                self.isa,
                &Planes { stride: input_stride, ..lines },
                [0, 0],
                &Pixels::line(to, rows.len(), row),
            );
        }
        for k in depth.clone() {
            let [channel, z, y, x] = unravel(k, geometry.sides(geometry.inputs, |axis| axis.taps));
            let tap = channel * input_stride + geometry.stored_tap([z, y, x]) * geometry.tap_stride();
            let from = kernel.skip(tap).rows([(rows.len(), output_stride)], 1);
            let to = to.skip(k - depth.start).rows([(rows.len(), row)], 1);
            (0..rows.len()).for_each(|index| to.at([index]).set(0, from.at([index]).get(0)));
        }
    }

    /// The rows from group to group, in the kernel that the tasks read.
    fn shared_rows(&self) -> usize {
        if !self.geometry.has_plain_kernel() {
            self.geometry.outputs.next_multiple_of(PANEL)
        } else {
            self.geometry.outputs
        }
    }
}

impl Method for GemmOutput {
    const KIND: Kind = Kind::Gemm;

    fn plan(job: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        if job.goal == Goal::Output && job.geometry.is_planar() {
            offer(Self::new(job, workers));
        }
    }

    fn label(&self) -> Label {
        Label::new("gemm")
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn shared_floats(&self) -> usize {
        self.shared_floats
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let geometry = &self.geometry;
        let lanes = self.isa.lanes();
        let rows = self.channels.longest();
        let columns = self.pixels.longest();
        let depth = self.depth.longest();
        let [_, horizontal] = geometry.axes;
        let lines = columns.div_ceil(horizontal.outputs) as f64;
        let vectors = lines * horizontal.outputs.min(columns).div_ceil(lanes) as f64;
        let copy = depth as f64 * vectors * costs.copy(horizontal.stride)
            + costs.copy_call
                * geometry.taps().min(depth) as f64
                * (1.0 + columns as f64 / geometry.pixels() as f64);
        let copy = if Self::streams(geometry) { 0.0 } else { copy };
        let repack = if self.buffers()[1] > 0 && geometry.kernel_area() > 1 {
            costs.scalar_copy
        } else {
            costs.fetch / 2.0
        };
        let multiply = costs.gemm(self.isa, rows, columns - self.stragglers.min(columns - 1), depth);
        // The multiplication fetches the next slice, and with few rows it is over before that has arrived.
        let arrival = if is_from_memory(geometry) && !geometry.is_pointwise() {
            costs.fetch_from_memory * (depth * columns) as f64 / geometry.overlap() as f64
        } else {
            0.0
        };
        let fill = self.pixels.worth() / self.pixels.count as f64;
        let slice = fill * (multiply.max(arrival) + copy) + (rows * depth) as f64 * repack;
        let paste = if geometry.is_dense() { costs.fetch } else { costs.scalar_copy };
        self.tasks() as f64 * (self.depth.count as f64 * slice + fill * (rows * columns) as f64 * paste)
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        let mut tensors = *tensors;
        if self.shared_floats > 0 {
            let panels = Parts::at_most(self.geometry.outputs, PANEL, ROW_CHUNK);
            let depth = 0..self.full_depth();
            crew.run(self.geometry.groups * panels.count, &|worker, task| {
                let group = task / panels.count;
                let rows = panels.get(task % panels.count);
                let row = padded_row(depth.len());
                let to = shared.skip((group * self.shared_rows() + rows.start) * row);
                worker.timed(Phase::Kernel, || self.rearrange(tensors.kernel, group, &rows, &depth, to, row));
            });
            tensors.kernel = shared.src();
        }
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, &tensors));
        Outcome::Done
    }
}
