//! The kernel gradient. A task sums one chunk of it over a segment of the outputs.

use super::{Chunking, Lanes, MAX_DEPTH, list_offsets, list_pixels};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::gemm::{Gemm, Operand, Supply, gemm};
use crate::kernels::listed::{Product, multiply};
use crate::kernels::loops::{View, dense_strides};
use crate::kernels::rearrange::{Mode, rearrange, rearrange_cycles};
use crate::layers::convolution::blocks::segments::Segments;
use crate::layers::convolution::blocks::staging::{Staged, spread};
use crate::layers::convolution::geometry::places::{CHANNEL, Channels, GROUP, Place};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::{Cuboid, Cuboids};
use crate::layers::split::{Cut, Parts, balance, chunks, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Offsets, PANEL, Src};

/// The depth of each multiplication.
const BLOCK_PIXELS: usize = 256;
const MAX_COLUMNS: usize = 256;
const FEW_CHANNELS: usize = 64;
const PIXEL_ORDER: [usize; 4] = [0, 1, 2, 3];

#[derive(Clone, Copy)]
pub struct ListedGradient {
    chunking: Chunking,
    pixels: Cuboids,
    segments: Segments,
    columns: Parts,
}

/// One cuboid's share of a task's sums.
struct Share<'a> {
    chunk: &'a Cuboid,
    pixels: &'a Cuboid,
    channels: &'a Channels,
    staged: Staged<'a>,
    grad_output: Src<'a>,
    /// Scratch memory for it.
    grads: Dst<'a>,
    sums: View<Dst<'a>>,
    accumulate: bool,
}

impl ListedGradient {
    fn new(job: &Job, chunking: Chunking, workers: usize) -> Self {
        let tile = chunking.isa.tile_columns();
        let [columns, copies] = chunking.columns_and_copies();
        let (most_pixels, most_columns) = if chunking.lanes == Lanes::Groups {
            let groups = if chunking.geometry.is_planar() { chunking.isa.lanes() } else { tile };
            (chunking.pixels_for_groups(groups).min(BLOCK_PIXELS), groups)
        } else {
            // One block of gradients stays in cache while the next arrives.
            let fitting = job.machine.resident_floats() / 2 / columns.min(MAX_COLUMNS);
            (fitting.min(BLOCK_PIXELS), MAX_COLUMNS)
        };
        let pixels = chunking.cuboids(most_pixels, most_columns);
        let segments = Segments::new(&chunking.geometry, pixels.count(), 8);
        let cuts = [
            Cut { len: columns, unit: tile.min(most_columns), limit: most_columns, overhead: 8 },
            Cut { len: 1, unit: 1, limit: 1, overhead: 0 },
        ];
        let [columns, _] = balance(segments.blocks.count * copies * chunking.chunks.count(), cuts, workers);
        Self { chunking, pixels, segments, columns }
    }

    fn grid(&self) -> [usize; 4] {
        [
            self.segments.blocks.count,
            self.chunking.columns_and_copies()[1],
            self.chunking.chunks.count(),
            self.columns.count,
        ]
    }

    fn largest_channels(&self) -> Channels {
        self.chunking.channels(0, 0..self.columns.longest())
    }

    /// The strides of the sums for a block of the kernel, and their floats.
    fn sum_strides(&self, kernel: &Place) -> ([usize; 6], usize) {
        let Self { chunking, .. } = self;
        let [inputs, z, y, x, groups, members] = kernel.sides;
        let whole = |columns: usize| columns.next_multiple_of(chunking.isa.lanes());
        if chunking.lanes == Lanes::Inputs {
            let sides = [whole(inputs), z, y, x, 1, members];
            return (dense_strides(sides, [1, 2, 3, GROUP, CHANNEL, 0]), sides.iter().product());
        }
        let pitch = spread(whole(if chunking.lanes == Lanes::Groups { groups } else { members }));
        let mut strides = chunking.matrix_strides([inputs, z, y, x], chunking.geometry.chunk_order(), pitch);
        let matrix = inputs * z * y * x * pitch;
        if chunking.lanes == Lanes::Outputs {
            return (strides, matrix);
        }
        strides[CHANNEL] = matrix;
        (strides, members * matrix)
    }

    /// Floats for the input, the output's gradient and the sums.
    fn buffers(&self) -> [usize; 3] {
        let Self { chunking, .. } = self;
        let pixels = self.pixels.largest();
        let chunk = chunking.chunks.largest();
        let channels = self.largest_channels();
        let sums = self.sum_strides(&chunking.geometry.kernel_place(&chunk, &channels)).1;
        let members = if chunking.lanes == Lanes::Groups { channels.members.len() } else { 1 };
        [
            chunking.staging(pixels, chunk, channels.groups).room(),
            members * (pixels.volume() * self.columns.longest().next_multiple_of(PANEL) + PANEL),
            // A narrower part may have its rows spread further.
            sums + sums / 4,
        ]
        .map(|floats| floats.next_multiple_of(PANEL))
    }

    fn task(&self, worker: &Worker, task: usize, shared: Dst, tensors: &Tensors) {
        let Self { chunking, .. } = self;
        let [segment, copy, chunk, part] = unravel(task, self.grid());
        let chunk = &chunking.chunks.get(chunk);
        let channels = &chunking.channels(copy, self.columns.get(part));
        let kernel = chunking.geometry.kernel_place(chunk, channels);
        let mut slot = worker.slot;
        let [block, grads, sums] = self.buffers().map(|len| slot.take(len));
        let (strides, floats) = self.sum_strides(&kernel);
        let sums = View { data: sums.part(0, floats), strides };
        let total = kernel.view(self.segments.total(segment, shared, tensors.result));
        let mut mode = Mode::Overwrite;
        for batch in chunks(self.segments.blocks.get(segment), Segments::BLOCKS_PER_FLUSH) {
            let mut accumulate = false;
            for pixels in batch.filter_map(|index| chunking.live_pixels(&self.pixels.get(index), chunk)) {
                let staging = chunking.staging(pixels, *chunk, channels.groups.clone());
                let in_place = if self.is_in_place() { staging.in_place(tensors.input) } else { None };
                let staged = in_place
                    .unwrap_or_else(|| worker.timed(Phase::Input, || staging.copy(tensors.input, block)));
                let grad_output = tensors.grad_output;
                let share =
                    Share { chunk, pixels: &pixels, channels, staged, grad_output, grads, sums, accumulate };
                if chunking.lanes == Lanes::Inputs {
                    self.add_by_taps(worker, &share)
                } else if self.is_in_place() {
                    self.add_in_place(worker, &share)
                } else {
                    self.add(worker, &share)
                }
                accumulate = true;
            }
            if !accumulate {
                sums.data.fill(0.0);
            }
            worker.timed(Phase::Kernel, || rearrange(chunking.isa, kernel.sides, &sums.src(), &total, mode));
            mode = Mode::Add;
        }
    }

    fn add(&self, worker: &Worker, share: &Share) {
        let Self { chunking, .. } = self;
        let [mut rows, mut c_rows] = [[0; MAX_DEPTH]; 2];
        let mut depth = [0; BLOCK_PIXELS];
        let rows = Offsets::new(chunking.list_weights(&mut rows, share.chunk, &share.staged));
        let pitch = share.sums.strides[chunking.geometry.chunk_order()[3]] as u32;
        let c_rows = Offsets::new(list_offsets(&mut c_rows, 0, [1, 1, 1, rows.len()], [pitch; 4]));
        let depth = Offsets::new(list_pixels(&mut depth, share.pixels.size, &share.staged.pixel_strides));
        let all = chunking.geometry.output_place(share.pixels, share.channels);
        let strides = self.packed_strides(&all);
        worker.timed(Phase::Output, || {
            if chunking.lanes == Lanes::Groups {
                all.fetch(share.grad_output);
                let packed = View { data: share.grads, strides };
                rearrange(chunking.isa, all.sides, &all.view(share.grad_output), &packed, Mode::Overwrite);
            } else {
                chunking.pack(share.grad_output, &all, PIXEL_ORDER, share.grads);
            }
        });
        for (number, block) in chunking.blocks(share.channels, MAX_COLUMNS).enumerate() {
            let place = chunking.geometry.output_place(share.pixels, &block);
            let product = Product {
                a: share.staged.data,
                rows,
                depth,
                entry: chunking.single_entry(),
                b: share.grads.src().skip(number * strides[CHANNEL]),
                columns: place.sides[chunking.column_axis()],
                c: share.sums.data.skip(number * share.sums.strides[CHANNEL]),
                c_rows,
                accumulate: share.accumulate,
                epilogue: Epilogue::default(),
                fetches_a: false,
                upcoming: self.gradients_after(share.grad_output, &place),
            };
            worker.timed(Phase::Multiply, || multiply(chunking.isa, &product));
        }
    }

    /// The pixels of a channels-last 1×1 layer are the depth of both operands already. With few channels on one side,
    /// nothing pays for packing the other.
    fn is_in_place(&self) -> bool {
        let Chunking { geometry, lanes, isa, .. } = &self.chunking;
        *lanes == Lanes::Outputs
            && geometry.is_pointwise()
            && !geometry.is_planar()
            && geometry.outputs.is_multiple_of(isa.lanes())
            && geometry.inputs.min(geometry.outputs) <= FEW_CHANNELS
    }

    fn add_in_place(&self, worker: &Worker, share: &Share) {
        let Chunking { geometry, isa, .. } = &self.chunking;
        let place = geometry.output_place(share.pixels, share.channels);
        let a = Operand::single(share.staged.data, 1, share.staged.pixel_strides[3]);
        let b = Operand::single(share.grad_output.skip(place.offset), place.strides[3], PANEL);
        let c = Operand::single(share.sums.data, share.sums.strides[0], PANEL);
        let sides = [share.chunk.size[0], place.sides[CHANNEL], share.pixels.volume()];
        let product = Gemm { accumulate: share.accumulate, ..Gemm::new(sides, a, b, c) };
        worker.timed(Phase::Multiply, || gemm(*isa, &product));
    }

    /// With groups in the lanes, the output's gradient is one tile of B for each member of a group.
    fn packed_strides(&self, place: &Place) -> [usize; 6] {
        let [images, z, y, x, groups, _] = place.sides;
        let width = groups.next_multiple_of(self.chunking.isa.lanes());
        let mut strides = self.chunking.matrix_strides([images, z, y, x], PIXEL_ORDER, width);
        strides[CHANNEL] = spread(images * z * y * x * width);
        strides
    }

    /// As many pixels again, if they are interleaved and a task reads most of each.
    fn gradients_after<'a>(&self, grad_output: Src<'a>, place: &Place) -> Src<'a> {
        let [images, z, y, x, groups, members] = place.sides;
        let pixel = place.strides[3];
        let is_one_run = !self.chunking.geometry.is_planar() && 2 * groups * members > pixel;
        let len = if is_one_run { images * z * y * x * pixel } else { 0 };
        let rest = grad_output.skip((place.offset + len).min(grad_output.len() - 1));
        rest.part(0, len.min(rest.len()))
    }

    /// With the input channels in the lanes, each tap is a multiplication of its own.
    fn add_by_taps(&self, worker: &Worker, share: &Share) {
        let Self { chunking, .. } = self;
        let place = chunking.geometry.output_place(share.pixels, share.channels);
        let grads = View { data: share.grads, strides: Self::planar_strides(&place) };
        worker.timed(Phase::Output, || {
            rearrange(chunking.isa, place.sides, &place.view(share.grad_output), &grads, Mode::Overwrite)
        });
        let mut taps = [0; MAX_DEPTH];
        let mut depth = [0; BLOCK_PIXELS];
        let [inputs, z, y, x] = share.chunk.size;
        let pixels = Offsets::new(list_pixels(&mut depth, share.pixels.size, &share.staged.pixel_strides));
        let sides = [place.sides[CHANNEL], inputs.next_multiple_of(chunking.isa.lanes()), pixels.len()];
        for (tap, &offset) in
            list_pixels(&mut taps, [1, z, y, x], &share.staged.chunk_strides).iter().enumerate()
        {
            let a = Operand::single(share.grads.src(), pixels.len(), 1);
            let b = Operand::single(share.staged.data.skip(offset as usize), 0, PANEL);
            let c = Operand::single(share.sums.data.skip(tap * share.sums.strides[3]), sides[1], PANEL);
            let product = Gemm {
                supply: Supply::Listed(pixels),
                accumulate: share.accumulate,
                ..Gemm::new(sides, a, b, c)
            };
            worker.timed(Phase::Multiply, || gemm(chunking.isa, &product));
        }
    }

    fn planar_strides(place: &Place) -> [usize; 6] {
        dense_strides(place.sides, [GROUP, CHANNEL, 0, 1, 2, 3])
    }
}

impl Method for ListedGradient {
    const KIND: Kind = Kind::Gemm;

    fn plan(job: &Job, workers: usize, offer: impl FnMut(Self)) {
        if job.goal == Goal::KernelGradient {
            let chunkings = Chunking::candidates(job, &[Lanes::Outputs, Lanes::Groups, Lanes::Inputs]);
            chunkings.map(|chunking| Self::new(job, chunking, workers)).for_each(offer);
        }
    }

    fn label(&self) -> Label {
        self.chunking.label(false)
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
        let Self { chunking, .. } = self;
        let pixels = self.pixels.largest();
        let chunk = chunking.chunks.largest();
        let channels = self.largest_channels();
        let [all_columns, copies] = chunking.columns_and_copies();
        let columns = self.columns.longest();
        let depth = pixels.volume();
        let grads = chunking.geometry.output_place(&pixels, &channels);
        let fetch = costs.fetch * (depth * grads.sides[GROUP] * grads.sides[CHANNEL]) as f64;
        let product = if chunking.lanes == Lanes::Inputs {
            let tap = costs.gemm(chunking.isa, columns, chunk.size[0], depth) + costs.copy_call;
            (chunk.volume() / chunk.size[0]) as f64 * tap
                + costs.rearrange
                    * rearrange_cycles(
                        chunking.isa,
                        grads.sides,
                        [grads.strides, Self::planar_strides(&grads)],
                    )
        } else if chunking.lanes == Lanes::Groups {
            costs.rearrange
                * rearrange_cycles(chunking.isa, grads.sides, [grads.strides, self.packed_strides(&grads)])
                + grads.sides[CHANNEL] as f64
                    * chunking.multiply_cycles(costs, chunk.volume(), columns, depth)
        } else if self.is_in_place() {
            costs.gemm(chunking.isa, chunk.size[0], columns, depth)
        } else {
            chunking.pack_cycles(costs, &grads, PIXEL_ORDER)
                + chunking.multiply_cycles(costs, chunk.volume(), columns, depth)
        };
        let stage = if self.is_in_place() {
            costs.fetch * (depth * chunk.size[0]) as f64
        } else {
            chunking.staging(pixels, chunk, channels.groups.clone()).cycles(costs)
        };
        let lists = costs.list_entry * (depth + 2 * chunk.volume()) as f64;
        let kernel = chunking.geometry.kernel_place(&chunk, &channels);
        let flush = costs.rearrange
            * rearrange_cycles(chunking.isa, kernel.sides, [self.sum_strides(&kernel).0, kernel.strides])
            + costs.fetch * kernel.sides.iter().product::<usize>() as f64;
        let parts = (all_columns.next_multiple_of(chunking.isa.lanes()) as f64 / columns as f64)
            .min(self.columns.count as f64);
        let terms = self.pixels.worth() * chunking.share * (stage + product + fetch + lists)
            + self.pixels.count() as f64 * costs.listed_call;
        copies as f64 * parts * chunking.chunks.worth() * (terms + self.segments.blocks.count as f64 * flush)
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        let geometry = &self.chunking.geometry;
        // The taps that meet only padding are in no chunk.
        if self.chunking.chunks.whole.volume() < geometry.inputs * geometry.taps() {
            (0..self.segments.blocks.count)
                .for_each(|segment| self.segments.total(segment, shared, tensors.result).fill(0.0));
        }
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, shared, tensors));
        self.segments.add_up(crew, self.chunking.isa, shared, tensors.result);
        Outcome::Done
    }
}
