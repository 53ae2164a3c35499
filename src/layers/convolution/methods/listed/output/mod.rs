//! The output. A task takes one cuboid of outputs through each chunk of the kernel.

mod packed;

use super::{Chunking, Lanes, MAX_DEPTH, MAX_PIXELS, list_pixels};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::listed::{Product, multiply};
use crate::kernels::loops::{View, offset_of};
use crate::kernels::rearrange::{Mode, clear, rearrange, rearrange_cycles};
use crate::layers::convolution::blocks::staging::{is_listable, spread};
use crate::layers::convolution::form::Form;
use crate::layers::convolution::geometry::places::{CHANNEL, Channels, GROUP, Place};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::{Cuboid, Cuboids};
use crate::layers::split::{Cut, Parts, balance, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Offsets, PANEL};

/// The sides of the sums that wait in scratch memory.
const BUFFERED_PIXELS: usize = 400;
const BUFFERED_COLUMNS: usize = 256;
/// A block of inputs up to this size is still in cache when it is multiplied.
const UNFETCHED_FLOATS: usize = 1 << 15;

#[derive(Clone, Copy)]
pub struct ListedOutput {
    chunking: Chunking,
    pixels: Cuboids,
    columns: Parts,
    /// The columns of one multiplication, whose weights stay in the level-2 cache.
    block_columns: usize,
    /// The output has the columns side by side, so the sums go straight there.
    is_direct: bool,
    is_packed: bool,
    /// Only the rim of a cuboid that meets padding is copied, and its core is read in place.
    peels: bool,
}

impl ListedOutput {
    fn new(job: &Job, chunking: Chunking, workers: usize) -> Self {
        let geometry = &chunking.geometry;
        let tile = chunking.isa.tile_columns();
        let [columns, copies] = chunking.columns_and_copies();
        let all = chunking.all_outputs();
        let place = geometry.output_place(&all, &chunking.channels(0, 0..columns));
        let is_direct = (place.strides[chunking.column_axis()] == 1 || columns == 1)
            && is_listable(Cuboids::at_most(all, MAX_PIXELS).largest().size, &place.strides);
        let (most_pixels, most_columns) = match chunking.lanes {
            // Planes are transposed a vector of them at a time, while interleaved groups come in longer runs.
            Lanes::Groups => {
                let groups = if geometry.is_planar() { chunking.isa.lanes() } else { tile };
                (chunking.pixels_for_groups(groups), groups)
            }
            _ if is_direct => (MAX_PIXELS, usize::MAX),
            _ => (BUFFERED_PIXELS, BUFFERED_COLUMNS),
        };
        // Threads share out the outermost axis that a cuboid does not have just one of.
        let mut pixels = chunking.cuboids(most_pixels, most_columns);
        let largest = pixels.largest().size;
        let axis = largest.iter().position(|&side| side > 1).unwrap_or(3);
        let inner: usize = largest[axis + 1..].iter().product();
        let cuts = [
            Cut { len: all.size[axis], unit: 1, limit: largest[axis], overhead: 24usize.div_ceil(inner) },
            Cut { len: columns, unit: tile.min(most_columns), limit: most_columns, overhead: 8 },
        ];
        let [along_axis, columns] =
            balance(copies * pixels.count() / pixels.parts[axis].count, cuts, workers);
        pixels.parts[axis] = along_axis;
        let fitting = job.machine.resident_floats() / 3 / chunking.chunks.largest().volume();
        let block_columns = (fitting / tile).max(1) * tile;
        let is_packed = !job.form.is_raw();
        let plan = Self { chunking, pixels, columns, block_columns, is_direct, is_packed, peels: false };
        let peeled = Self { peels: true, ..plan };
        let costs = job.machine.costs();
        // The pieces share their weights, so those must stay packed.
        let may_peel = plan.reads_in_place(&chunking.chunks.largest())
            && (is_packed || columns.longest() <= block_columns);
        if may_peel && peeled.staging_cycles(costs) < plan.staging_cycles(costs) { peeled } else { plan }
    }

    /// What is multiplied with a chunk, in turns.
    fn pieces(&self, pixels: &Cuboid, chunk: &Cuboid) -> impl Iterator<Item = Cuboid> {
        let live = self.chunking.live_pixels(pixels, chunk);
        let peeled = live.filter(|_| self.peels).map(|live| self.chunking.core_and_rim(&live, chunk));
        peeled.into_iter().flatten().filter(|piece| piece.volume() > 0).chain(live.filter(|_| !self.peels))
    }

    /// For the input of a typical cuboid and chunk.
    fn staging_cycles(&self, costs: &Costs) -> f64 {
        let Self { chunking, .. } = self;
        let chunk = chunking.chunks.largest();
        let groups = self.largest_channels().groups;
        let staging = chunking.staging(self.pixels.largest(), chunk, groups.clone());
        if self.reads_in_place(&chunk) && (chunking.is_by_tap || !staging.meets_padding()) {
            return 0.0;
        }
        if !self.peels {
            return staging.cycles(costs);
        }
        // Each slab may leave a register tile half empty.
        let spare = chunking.multiply_cycles(costs, 1, self.columns.longest(), chunk.volume()) / 2.0;
        let [_, rim @ ..] = chunking.core_and_rim(&self.pixels.central(), &chunk);
        let slabs = rim.into_iter().filter(|slab| slab.volume() > 0);
        slabs
            .map(|slab| {
                chunking.staging(slab, chunk, groups.clone()).cycles(costs) + costs.listed_call + spare
            })
            .sum()
    }

    fn grid(&self) -> [usize; 3] {
        [self.pixels.count(), self.chunking.columns_and_copies()[1], self.columns.count]
    }

    fn largest_channels(&self) -> Channels {
        self.chunking.channels(0, 0..self.columns.longest())
    }

    /// Of the sums of a block in scratch memory.
    fn buffered_strides(&self, place: &Place) -> [usize; 6] {
        let [images, z, y, x, ..] = place.sides;
        let width = place.sides[self.chunking.column_axis()].next_multiple_of(self.chunking.isa.lanes());
        let (member, members) =
            if self.chunking.lanes == Lanes::Groups { (width, place.sides[CHANNEL]) } else { (1, 1) };
        let mut strides =
            self.chunking.matrix_strides([images, z, y, x], [0, 1, 2, 3], spread(width * members));
        strides[CHANNEL] = member;
        strides
    }

    /// Floats for the input, the weights and the sums.
    fn buffers(&self) -> [usize; 3] {
        let pixels = self.pixels.largest();
        let chunk = self.chunking.chunks.largest();
        let channels = self.largest_channels();
        let columns = self.columns.longest().next_multiple_of(self.chunking.isa.lanes());
        let members = if self.chunking.lanes == Lanes::Groups { channels.members.len() } else { 1 };
        [
            self.chunking.staging(pixels, chunk, channels.groups).room(),
            if self.is_packed { 0 } else { chunk.volume() * columns.min(self.block_columns) },
            if self.is_direct { 0 } else { pixels.volume() * (columns * members + PANEL) },
        ]
        .map(|floats| floats.next_multiple_of(PANEL))
    }

    /// Pixels have their channels side by side already, so only padding needs a copy. But pixels that are whole pages
    /// apart crowd into one set of the level-1 cache, which costs wide layers more than a copy does.
    fn reads_in_place(&self, chunk: &Cuboid) -> bool {
        const MAX_OVERLAP: usize = 4;
        const PAGE_FLOATS: usize = 1024;
        let geometry = &self.chunking.geometry;
        let pitch = geometry.input_strides()[3].wrapping_mul(geometry.axes[1].stride);
        let is_crowded = pitch.is_multiple_of(PAGE_FLOATS) && geometry.outputs > 4 * PANEL;
        self.chunking.lanes == Lanes::Outputs
            && !geometry.is_planar()
            && (chunk.size[1..] == [1; 3]
                || geometry.overlap() <= MAX_OVERLAP
                || geometry.outputs <= 2 * PANEL)
            && !is_crowded
    }

    /// Whether the multiplication with the last chunk applies the epilogue, or the part that it can.
    fn fuses_epilogue(&self) -> bool {
        !self.chunking.is_by_tap
            && (self.chunking.lanes == Lanes::Outputs || self.chunking.geometry.outputs == 1)
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let Self { chunking, .. } = self;
        let [cuboid, copy, part] = unravel(task, self.grid());
        let pixels = self.pixels.get(cuboid);
        let channels = chunking.channels(copy, self.columns.get(part));
        let place = chunking.geometry.output_place(&pixels, &channels);
        let mut slot = worker.slot;
        let [block, weights, buffered] = self.buffers().map(|len| slot.take(len));
        let output = place.view(tensors.result);
        let sums = if self.is_direct {
            output
        } else {
            View { data: buffered, strides: self.buffered_strides(&place) }
        };
        if chunking.is_by_tap {
            clear(place.sides, &sums);
        }
        // A residual has the output's strides, so it can only join sums that have them too.
        let (fused, rest) = match tensors.epilogue {
            all if !self.fuses_epilogue() => (Epilogue::default(), all),
            all if self.is_direct || all.residual.is_none() => (place.own(&all), Epilogue::default()),
            all @ Epilogue { scale, bias, .. } => (
                place.own(&Epilogue { scale, bias, ..Epilogue::default() }),
                Epilogue { scale: None, bias: None, ..all },
            ),
        };
        let [mut a_rows, mut c_rows] = [[0; MAX_PIXELS]; 2];
        let mut depth = [0; MAX_DEPTH];
        let mut weights_before = 0;
        for (number, chunk) in chunking.chunks.iter().enumerate() {
            for (piece, live) in self.pieces(&pixels, &chunk).enumerate() {
                let staging = chunking.staging(live, chunk, channels.groups.clone());
                let in_place =
                    if self.reads_in_place(&chunk) { staging.in_place(tensors.input) } else { None };
                let staged = in_place
                    .unwrap_or_else(|| worker.timed(Phase::Input, || staging.copy(tensors.input, block)));
                let rows = Offsets::new(list_pixels(&mut a_rows, live.size, &staged.pixel_strides));
                let c_rows = Offsets::new(list_pixels(&mut c_rows, live.size, &sums.strides));
                let (depth, entry) = chunking.list_depth(&mut depth, &chunk, &staged);
                let is_last = number + 1 == chunking.chunks.count();
                for block in chunking.blocks(&channels, self.block_columns) {
                    let kernel = chunking.geometry.kernel_place(&chunk, &block);
                    if !self.is_packed && piece == 0 {
                        worker.timed(Phase::Kernel, || {
                            chunking.pack(tensors.kernel, &kernel, chunking.order, weights)
                        });
                    }
                    let (b, upcoming) = if self.is_packed {
                        self.packed_block(tensors.kernel, weights_before, number, &block, &channels)
                    } else {
                        (weights.src(), weights.src().part(0, 0))
                    };
                    let member = block.members.start - channels.members.start;
                    let start =
                        offset_of(&live.start_in(&pixels), &sums.strides) + member * sums.strides[CHANNEL];
                    let product = Product {
                        a: staged.data,
                        rows,
                        depth,
                        entry,
                        b,
                        columns: kernel.sides[chunking.column_axis()],
                        c: sums.data.skip(start),
                        c_rows,
                        accumulate: number > 0 || chunking.is_by_tap,
                        epilogue: if is_last { fused.skip(member, start) } else { Epilogue::default() },
                        fetches_a: in_place.is_some() || staging.floats > UNFETCHED_FLOATS,
                        upcoming,
                    };
                    worker.timed(Phase::Multiply, || multiply(chunking.isa, &product));
                }
            }
            weights_before += chunk.volume();
        }
        worker.timed(Phase::Output, || {
            if !self.is_direct {
                place.fetch(tensors.result.src());
                rearrange(chunking.isa, place.sides, &sums.src(), &output, Mode::Overwrite);
            }
            place.finish(chunking.isa, &rest, tensors.result);
        });
    }
}

impl Method for ListedOutput {
    const KIND: Kind = Kind::Gemm;
    const CHANGES_LAYOUT: bool = true;

    fn reads(form: Form) -> bool {
        matches!(form, Form::Raw | Form::Packed)
    }

    fn plan(job: &Job, workers: usize, offer: impl FnMut(Self)) {
        if job.goal == Goal::Output {
            let lanes =
                if job.form.is_raw() { &[Lanes::Outputs, Lanes::Groups][..] } else { &[Lanes::Outputs] };
            Chunking::candidates(job, lanes)
                .map(|chunking| Self::new(job, chunking, workers))
                .for_each(offer);
        }
    }

    fn label(&self) -> Label {
        self.chunking.label(self.is_packed)
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let Self { chunking, .. } = self;
        let pixels = self.pixels.largest();
        let chunk = chunking.chunks.largest();
        let channels = self.largest_channels();
        let place = chunking.geometry.output_place(&pixels, &channels);
        let [all_columns, copies] = chunking.columns_and_copies();
        let columns = self.columns.longest();
        let members = if chunking.lanes == Lanes::Groups { channels.members.len() } else { 1 };
        let stage = self.staging_cycles(costs);
        let mut kernel = chunking.geometry.kernel_place(&chunk, &channels);
        kernel.sides[CHANNEL] /= members;
        let pack = if self.is_packed { 0.0 } else { chunking.pack_cycles(costs, &kernel, chunking.order) };
        // A chunk of single taps fetches the others' weights too, where they lie between its own.
        let gaps =
            if chunking.is_by_tap { kernel.strides[0].min(kernel.strides[CHANNEL]).min(PANEL) } else { 1 };
        let fetch = costs.fetch / 2.0 * (chunk.volume() * columns * gaps) as f64;
        let product =
            members as f64 * chunking.multiply_cycles(costs, pixels.volume(), columns, chunk.volume());
        let lists = costs.list_entry * (2 * pixels.volume() + chunk.volume()) as f64;
        let mut store = costs.fetch * (pixels.volume() * place.sides[GROUP] * place.sides[CHANNEL]) as f64;
        if !self.is_direct {
            store += costs.rearrange
                * rearrange_cycles(chunking.isa, place.sides, [self.buffered_strides(&place), place.strides]);
        }
        let for_pixels = self.pixels.worth()
            * (chunking.chunks.worth() * chunking.share * (stage + product + lists) + store);
        // A cuboid skips the chunks that meet only padding there.
        let visited = (chunking.share * pixels.volume() as f64).min(1.0);
        let for_cuboids = self.pixels.count() as f64
            * visited
            * (chunking.chunks.worth() * members as f64 * (pack + fetch)
                + costs.listed_call * (chunking.chunks.count() + 1) as f64);
        let parts = (all_columns.next_multiple_of(chunking.isa.lanes()) as f64 / columns as f64)
            .min(self.columns.count as f64);
        copies as f64 * parts * (for_pixels + for_cuboids)
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, tensors));
        Outcome::Done
    }
}
