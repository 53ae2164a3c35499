//! The kernel gradient by implicit GEMM: output channels in the lanes, and patches broadcast.

use super::patches::Patches;
use crate::kernels::gemm::{Gemm, Operand, Prefetch, gemm};
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes, planes_to_lanes};
use crate::kernels::window::Planes;
use crate::layers::convolution::blocks::padded_row;
use crate::layers::convolution::blocks::segments::Segments;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::split::{Cut, Parts, balance, chunks, regions, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, Src, TILE_ROWS};
use std::ops::Range;

/// Rows of patches that are copied at a time.
const PATCH_ROWS: usize = 72;

#[derive(Clone, Copy)]
pub struct GemmGradient {
    geometry: Geometry,
    isa: Isa,
    /// The patches are the input itself, and blocks of pixels stay within an image.
    in_place: bool,
    pixels: Parts,
    segments: Segments,
    channels: Parts,
    rows: Parts,
}

impl GemmGradient {
    fn new(job: &Job, workers: usize) -> Self {
        let isa = job.machine.isa;
        let geometry = job.geometry;
        let plane = geometry.pixels();
        let in_place = geometry.is_pointwise() && (geometry.images() == 1 || plane >= 128);
        let (copies, len) =
            if in_place { (geometry.images(), plane) } else { (1, geometry.images() * plane) };
        let pixels =
            Parts::at_most(len, PANEL, (job.machine.resident_floats() / geometry.outputs).clamp(256, 512));
        let segments = Segments::new(&geometry, copies * pixels.count, 8);
        let limit = (job.machine.resident_floats() / pixels.longest()).min(256);
        let channels = Cut { len: geometry.outputs, unit: isa.tile_columns().max(PANEL), limit, overhead: 8 };
        let rows = Cut { len: geometry.inputs * geometry.taps(), unit: TILE_ROWS, limit: 1024, overhead: 8 };
        let [channels, rows] = balance(segments.blocks.count * geometry.groups, [channels, rows], workers);
        Self { geometry, isa, in_place, pixels, segments, channels, rows }
    }

    fn grid(&self) -> [usize; 4] {
        [self.segments.blocks.count, self.geometry.groups, self.rows.count, self.channels.count]
    }

    /// Between the panels of the transposed output gradient.
    fn panel_stride(&self) -> usize {
        (self.pixels.longest() + PANEL + 1) * PANEL
    }

    /// Floats for the transposed output gradient, the patches and the sums.
    fn buffers(&self) -> [usize; 3] {
        let panels = self.channels.longest().div_ceil(PANEL);
        let patches = if self.in_place { 0 } else { PATCH_ROWS * padded_row(self.pixels.longest()) };
        [panels * self.panel_stride(), patches, self.rows.longest() * panels * PANEL]
    }

    fn task(&self, worker: &Worker, task: usize, shared: Dst, tensors: &Tensors) {
        let geometry = &self.geometry;
        let isa = self.isa;
        let plane = self.geometry.pixels();
        let [segment, group, row_part, channel_part] = unravel(task, self.grid());
        let rows = self.rows.get(row_part);
        let channels = self.channels.get(channel_part);
        let blocks = self.segments.blocks.get(segment);
        let mut slot = worker.slot;
        let [grads, copied, sums] = self.buffers().map(|len| slot.take(len));
        let width = channels.len().next_multiple_of(isa.lanes());
        let patch_row = padded_row(self.pixels.longest());
        for batch in chunks(blocks.clone(), Segments::BLOCKS_PER_FLUSH) {
            for block in batch.clone() {
                let pixels = self.block(block);
                worker.timed(Phase::Output, || {
                    self.transpose(tensors.grad_output, group, &channels, &pixels, grads)
                });
                let patches = Patches { geometry, isa, input: tensors.input, group, pixels };
                for part in chunks(rows.clone(), if self.in_place { rows.len() } else { PATCH_ROWS }) {
                    let a = if self.in_place {
                        Operand::single(patches.in_place(part.start), plane, 1)
                    } else {
                        worker.timed(Phase::Input, || patches.copy(part.clone(), copied, patch_row));
                        Operand::single(copied.src(), patch_row, 1)
                    };
                    let b = Operand::single(grads.src(), PANEL, self.panel_stride());
                    let c = Operand::single(sums.skip((part.start - rows.start) * width), width, PANEL);
                    // The next rows of patches, and after the last of them the next gradients.
                    let prefetch = if part.end < rows.end {
                        patches.source(part.end..rows.end.min(part.end + PATCH_ROWS))
                    } else if block + 1 < blocks.end {
                        self.gradients(tensors.grad_output, group, &channels, self.block(block + 1))
                    } else {
                        Prefetch::Nothing
                    };
                    let product = Gemm {
                        accumulate: block > batch.start,
                        prefetch,
                        ..Gemm::new([part.len(), width, patches.pixels.len()], a, b, c)
                    };
                    worker.timed(Phase::Multiply, || gemm(isa, &product));
                }
            }
            let len = geometry.inputs * geometry.taps();
            let total = self.segments.total(segment, shared, tensors.result);
            let to = Planes::lines(
                total.skip((group * geometry.outputs + channels.start) * len),
                channels.len(),
                len,
            );
            let from = Pixels::line(sums.src(), rows.len(), width);
            let finish = Finish { accumulate: batch.start > blocks.start, ..Finish::default() };
            worker.timed(Phase::Kernel, || lanes_to_planes(isa, &from, [0, rows.start], &to, &finish));
        }
    }

    /// The pixels of a block, counted through the batch.
    fn block(&self, block: usize) -> Range<usize> {
        let first = block / self.pixels.count * self.geometry.pixels();
        let pixels = self.pixels.get(block % self.pixels.count);
        first + pixels.start..first + pixels.end
    }

    /// The output's gradient at `pixels`, as far as they lie in one image.
    fn gradients<'a>(
        &self,
        grad_output: Src<'a>,
        group: usize,
        channels: &Range<usize>,
        pixels: Range<usize>,
    ) -> Prefetch<'a> {
        let plane = self.geometry.pixels();
        let first = pixels.start % self.geometry.pixels();
        let planes = self.geometry.output_planes(grad_output, pixels.start / plane, group, channels.clone());
        Prefetch::Runs {
            data: planes.data.skip(first),
            count: planes.count,
            stride: planes.stride,
            len: pixels.len().min(plane - first),
        }
    }

    fn transpose(
        &self,
        grad_output: Src,
        group: usize,
        channels: &Range<usize>,
        pixels: &Range<usize>,
        panels: Dst,
    ) {
        let plane = self.geometry.pixels();
        for (panel, channels) in chunks(channels.clone(), PANEL).enumerate() {
            for region in regions(pixels.clone(), [1, plane], [1, plane]) {
                let planes = self.geometry.output_planes(grad_output, region.image, group, channels.clone());
                let data = panels.skip(panel * self.panel_stride() + region.offset * PANEL);
                let to = Pixels::line(data, region.size[1], PANEL);
                planes_to_lanes(
                    self.isa,
                    &Planes { size: [1, plane], ..planes },
                    [0, region.start[1] as isize],
                    &to,
                );
            }
        }
    }
}

impl Method for GemmGradient {
    const KIND: Kind = Kind::Gemm;

    fn plan(job: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        if job.goal == Goal::KernelGradient && job.geometry.is_planar() && job.geometry.has_plain_kernel() {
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
        self.segments.shared_floats()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let rows = self.rows.longest();
        let columns = self.channels.longest();
        let depth = self.pixels.longest();
        let [_, horizontal] = self.geometry.axes;
        let lanes = self.isa.lanes();
        let vectors =
            (depth.div_ceil(horizontal.outputs) * horizontal.outputs.min(depth).div_ceil(lanes)) as f64;
        let copy = if self.in_place {
            0.0
        } else {
            rows as f64 * vectors * costs.copy(horizontal.stride)
                + costs.gradient_copy_call * self.geometry.taps().min(rows) as f64
        };
        let transpose =
            (columns.next_multiple_of(lanes) * depth) as f64 * (costs.fetch + costs.transpose / lanes as f64);
        let block = costs.gemm(self.isa, rows, columns, depth) + copy + transpose;
        self.tasks() as f64
            * (self.segments.blocks.longest() as f64 * block + (rows * columns) as f64 * costs.gradient_store)
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, shared, tensors));
        self.segments.add_up(crew, self.isa, shared, tensors.result);
        Outcome::Done
    }
}
