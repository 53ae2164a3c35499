//! The kernel gradient. A task sums one chunk of it over a segment of the outputs.

use super::{Lanes, MAX_CHUNK, Scheme, list_offsets, list_pixels};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::gemm::{Gemm, Operand, Supply, gemm};
use crate::kernels::listed::{Product, multiply};
use crate::kernels::loops::{View, dense_strides};
use crate::kernels::rearrange::{Mode, rearrange, rearrange_cycles};
use crate::layers::convolution::blocks::segments::Segments;
use crate::layers::convolution::blocks::staging::{Staged, spread};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::convolution::places::{CHANNEL, Channels, GROUP, Place};
use crate::layers::cuboid::{Cuboid, Cuboids};
use crate::layers::split::{Cut, Parts, balance, chunks, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Offsets, PANEL, Src};

/// The depth of each multiplication.
const BLOCK_PIXELS: usize = 256;
const MAX_COLUMNS: usize = 256;
const PIXEL_ORDER: [usize; 4] = [0, 1, 2, 3];

#[derive(Clone, Copy)]
pub struct ListedGradient {
    scheme: Scheme,
    pixels: Cuboids,
    segments: Segments,
    columns: Parts,
}

/// One cuboid's share of a task's sums.
struct Term<'a> {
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
    fn new(job: &Job, scheme: Scheme, workers: usize) -> Self {
        let tile = scheme.isa.tile_columns();
        let [columns, copies] = scheme.columns_and_copies();
        let (most_pixels, most_columns) = if scheme.lanes == Lanes::Groups {
            let groups = if scheme.geometry.is_planar() { scheme.isa.lanes() } else { tile };
            (scheme.pixels_for_groups(groups).min(BLOCK_PIXELS), groups)
        } else {
            // One block of gradients stays in cache while the next arrives.
            let fitting = job.machine.resident_floats() / 2 / columns.min(MAX_COLUMNS);
            (fitting.min(BLOCK_PIXELS), MAX_COLUMNS)
        };
        let pixels = scheme.cuboids(most_pixels, most_columns);
        let segments = Segments::new(&scheme.geometry, pixels.count(), 8);
        let cuts = [
            Cut { len: columns, unit: tile.min(most_columns), limit: most_columns, overhead: 8 },
            Cut { len: 1, unit: 1, limit: 1, overhead: 0 },
        ];
        let [columns, _] = balance(segments.blocks.count * copies * scheme.chunks.count(), cuts, workers);
        Self { scheme, pixels, segments, columns }
    }

    fn grid(&self) -> [usize; 4] {
        [
            self.segments.blocks.count,
            self.scheme.columns_and_copies()[1],
            self.scheme.chunks.count(),
            self.columns.count,
        ]
    }

    fn largest_channels(&self) -> Channels {
        self.scheme.channels(0, 0..self.columns.longest())
    }

    /// The strides of the sums for a block of the kernel, and their floats.
    fn sum_strides(&self, kernel: &Place) -> ([usize; 6], usize) {
        let Self { scheme, .. } = self;
        let [inputs, z, y, x, groups, members] = kernel.sides;
        let whole = |columns: usize| columns.next_multiple_of(scheme.isa.lanes());
        if scheme.lanes == Lanes::Inputs {
            let sides = [whole(inputs), z, y, x, 1, members];
            return (dense_strides(sides, [1, 2, 3, GROUP, CHANNEL, 0]), sides.iter().product());
        }
        let pitch = spread(whole(if scheme.lanes == Lanes::Groups { groups } else { members }));
        let mut strides = scheme.matrix_strides([inputs, z, y, x], scheme.geometry.chunk_order(), pitch);
        let matrix = inputs * z * y * x * pitch;
        if scheme.lanes == Lanes::Outputs {
            return (strides, matrix);
        }
        strides[CHANNEL] = matrix;
        (strides, members * matrix)
    }

    /// Floats for the input, the output's gradient and the sums.
    fn buffers(&self) -> [usize; 3] {
        let Self { scheme, .. } = self;
        let (pixels, chunk, channels) =
            (self.pixels.largest(), scheme.chunks.largest(), self.largest_channels());
        let sums = self.sum_strides(&scheme.geometry.kernel_place(&chunk, &channels)).1;
        let members = if scheme.lanes == Lanes::Groups { channels.members.len() } else { 1 };
        [
            scheme.staging(pixels, chunk, channels.groups).room(),
            members * (pixels.volume() * self.columns.longest().next_multiple_of(PANEL) + PANEL),
            // A narrower part may have its rows spread further.
            sums + sums / 4,
        ]
        .map(|floats| floats.next_multiple_of(PANEL))
    }

    fn task(&self, worker: &Worker, task: usize, shared: Dst, tensors: &Tensors) {
        let Self { scheme, .. } = self;
        let [segment, copy, chunk, part] = unravel(task, self.grid());
        let chunk = &scheme.chunks.get(chunk);
        let channels = &scheme.channels(copy, self.columns.get(part));
        let kernel = scheme.geometry.kernel_place(chunk, channels);
        let mut slot = worker.slot;
        let [block, grads, sums] = self.buffers().map(|len| slot.take(len));
        let (strides, floats) = self.sum_strides(&kernel);
        let sums = View { data: sums.part(0, floats), strides };
        let total = kernel.view(self.segments.total(segment, shared, tensors.result));
        let mut mode = Mode::Overwrite;
        for batch in chunks(self.segments.blocks.get(segment), Segments::BLOCKS_PER_FLUSH) {
            let mut accumulate = false;
            for pixels in batch.filter_map(|index| scheme.live_pixels(&self.pixels.get(index), chunk)) {
                let staging = scheme.staging(pixels, *chunk, channels.groups.clone());
                let staged = worker.timed(Phase::Input, || staging.copy(tensors.input, block));
                let grad_output = tensors.grad_output;
                let term =
                    Term { chunk, pixels: &pixels, channels, staged, grad_output, grads, sums, accumulate };
                if scheme.lanes == Lanes::Inputs {
                    self.add_by_taps(worker, &term)
                } else {
                    self.add(worker, &term)
                }
                accumulate = true;
            }
            if !accumulate {
                sums.data.fill(0.0);
            }
            worker.timed(Phase::Kernel, || rearrange(scheme.isa, kernel.sides, &sums.src(), &total, mode));
            mode = Mode::Add;
        }
    }

    fn add(&self, worker: &Worker, term: &Term) {
        let Self { scheme, .. } = self;
        let [mut rows, mut c_rows] = [[0; MAX_CHUNK]; 2];
        let mut depth = [0; BLOCK_PIXELS];
        let rows = Offsets::new(scheme.list_weights(&mut rows, term.chunk, &term.staged));
        let pitch = term.sums.strides[scheme.geometry.chunk_order()[3]] as u32;
        let c_rows = Offsets::new(list_offsets(&mut c_rows, 0, [1, 1, 1, rows.len()], [pitch; 4]));
        let depth = Offsets::new(list_pixels(&mut depth, term.pixels.size, &term.staged.pixel_strides));
        let all = scheme.geometry.output_place(term.pixels, term.channels);
        let strides = self.packed_strides(&all);
        worker.timed(Phase::Output, || {
            if scheme.lanes == Lanes::Groups {
                all.fetch(term.grad_output);
                let packed = View { data: term.grads, strides };
                rearrange(scheme.isa, all.sides, &all.view(term.grad_output), &packed, Mode::Overwrite);
            } else {
                scheme.pack(term.grad_output, &all, PIXEL_ORDER, term.grads);
            }
        });
        for (number, block) in scheme.blocks(term.channels, MAX_COLUMNS).enumerate() {
            let place = scheme.geometry.output_place(term.pixels, &block);
            let product = Product {
                a: term.staged.data,
                rows,
                depth,
                entry: scheme.single_entry(),
                b: term.grads.src().skip(number * strides[CHANNEL]),
                columns: place.sides[scheme.column_axis()],
                c: term.sums.data.skip(number * term.sums.strides[CHANNEL]),
                c_rows,
                accumulate: term.accumulate,
                epilogue: Epilogue::default(),
                fetches_a: false,
                upcoming: self.gradients_after(term.grad_output, &place),
            };
            worker.timed(Phase::Multiply, || multiply(scheme.isa, &product));
        }
    }

    /// With groups in the lanes, the output's gradient is one tile of B for each member of a group.
    fn packed_strides(&self, place: &Place) -> [usize; 6] {
        let [images, z, y, x, groups, _] = place.sides;
        let width = groups.next_multiple_of(self.scheme.isa.lanes());
        let mut strides = self.scheme.matrix_strides([images, z, y, x], PIXEL_ORDER, width);
        strides[CHANNEL] = spread(images * z * y * x * width);
        strides
    }

    /// As many pixels again, if they are interleaved and a task reads most of each.
    fn gradients_after<'a>(&self, grad_output: Src<'a>, place: &Place) -> Src<'a> {
        let [images, z, y, x, groups, members] = place.sides;
        let pixel = place.strides[3];
        let is_one_run = !self.scheme.geometry.is_planar() && 2 * groups * members > pixel;
        let len = if is_one_run { images * z * y * x * pixel } else { 0 };
        let rest = grad_output.skip((place.offset + len).min(grad_output.len() - 1));
        rest.part(0, len.min(rest.len()))
    }

    /// With the input channels in the lanes, each tap is a multiplication of its own.
    fn add_by_taps(&self, worker: &Worker, term: &Term) {
        let Self { scheme, .. } = self;
        let place = scheme.geometry.output_place(term.pixels, term.channels);
        let grads = View { data: term.grads, strides: Self::planar_strides(&place) };
        worker.timed(Phase::Output, || {
            rearrange(scheme.isa, place.sides, &place.view(term.grad_output), &grads, Mode::Overwrite)
        });
        let (mut taps, mut depth) = ([0; MAX_CHUNK], [0; BLOCK_PIXELS]);
        let [inputs, z, y, x] = term.chunk.size;
        let pixels = Offsets::new(list_pixels(&mut depth, term.pixels.size, &term.staged.pixel_strides));
        let sides = [place.sides[CHANNEL], inputs.next_multiple_of(scheme.isa.lanes()), pixels.len()];
        for (tap, &offset) in
            list_pixels(&mut taps, [1, z, y, x], &term.staged.chunk_strides).iter().enumerate()
        {
            let a = Operand::single(term.grads.src(), pixels.len(), 1);
            let b = Operand::single(term.staged.data.skip(offset as usize), 0, PANEL);
            let c = Operand::single(term.sums.data.skip(tap * term.sums.strides[3]), sides[1], PANEL);
            let product = Gemm {
                supply: Supply::Listed(pixels),
                accumulate: term.accumulate,
                ..Gemm::new(sides, a, b, c)
            };
            worker.timed(Phase::Multiply, || gemm(scheme.isa, &product));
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
            let schemes = Scheme::candidates(job, &[Lanes::Outputs, Lanes::Groups, Lanes::Inputs]);
            schemes.map(|scheme| Self::new(job, scheme, workers)).for_each(offer);
        }
    }

    fn label(&self) -> Label {
        self.scheme.label(false)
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
        let Self { scheme, .. } = self;
        let (pixels, chunk, channels) =
            (self.pixels.largest(), scheme.chunks.largest(), self.largest_channels());
        let [all_columns, copies] = scheme.columns_and_copies();
        let (columns, depth) = (self.columns.longest(), pixels.volume());
        let grads = scheme.geometry.output_place(&pixels, &channels);
        let fetch = costs.fetch * (depth * grads.sides[GROUP] * grads.sides[CHANNEL]) as f64;
        let product = if scheme.lanes == Lanes::Inputs {
            let tap = costs.gemm(scheme.isa, columns, chunk.size[0], depth) + costs.copy_call;
            (chunk.volume() / chunk.size[0]) as f64 * tap
                + costs.rearrange
                    * rearrange_cycles(scheme.isa, grads.sides, [grads.strides, Self::planar_strides(&grads)])
        } else if scheme.lanes == Lanes::Groups {
            costs.rearrange
                * rearrange_cycles(scheme.isa, grads.sides, [grads.strides, self.packed_strides(&grads)])
                + grads.sides[CHANNEL] as f64 * scheme.multiply_cycles(costs, chunk.volume(), columns, depth)
        } else {
            scheme.pack_cycles(costs, &grads, PIXEL_ORDER)
                + scheme.multiply_cycles(costs, chunk.volume(), columns, depth)
        };
        let stage = scheme.staging(pixels, chunk, channels.groups.clone()).cycles(costs);
        let lists = costs.list_entry * (depth + 2 * chunk.volume()) as f64;
        let kernel = scheme.geometry.kernel_place(&chunk, &channels);
        let flush = costs.rearrange
            * rearrange_cycles(scheme.isa, kernel.sides, [self.sum_strides(&kernel).0, kernel.strides])
            + costs.fetch * kernel.sides.iter().product::<usize>() as f64;
        let parts = (all_columns.next_multiple_of(scheme.isa.lanes()) as f64 / columns as f64)
            .min(self.columns.count as f64);
        let terms = self.pixels.worth() * scheme.share * (stage + product + fetch + lists)
            + self.pixels.count() as f64 * costs.listed_call;
        copies as f64 * parts * scheme.chunks.worth() * (terms + self.segments.blocks.count as f64 * flush)
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        let geometry = &self.scheme.geometry;
        // The taps that meet only padding are in no chunk.
        if self.scheme.chunks.whole.volume() < geometry.inputs * geometry.taps() {
            (0..self.segments.blocks.count)
                .for_each(|segment| self.segments.total(segment, shared, tensors.result).fill(0.0));
        }
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, shared, tensors));
        self.segments.add_up(crew, self.scheme.isa, shared, tensors.result);
        Outcome::Done
    }
}
