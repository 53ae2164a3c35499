//! The output by tiles. A task takes one block of tiles through all three stages, so the workspace does
//! not grow with the image or the batch.

mod supply;

use supply::KernelSupply;

use super::guard::{Suspects, WILD_WEIGHT};
use super::kernel::{KernelBlock, MAX_SLICE, transform_whole_kernel};
use super::pairs::Rows;
use super::patches::WildInputs;
use super::strip::{Selection, Spectra};
use super::{MAX_FLOATS_IN_SLOTS, MAX_SHARED_FLOATS, Tiling, bases, label, slot_budget};
use crate::kernels::gemm::{Gemm, Operand, gemm};
use crate::kernels::peaks::peak;
use crate::layers::convolution::form::Form;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::matmul::{Matmul, Storage, Word};
use crate::layers::split::{Cut, Parts, balance, chunks, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, PANEL, Src, TILE_ROWS};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The tiles of a block that transforms its own kernel, and of one that fetches it: enough to pay for that.
const TILES_FOR_A_FRESH_KERNEL: usize = 256;
const TILES_FOR_A_STORED_KERNEL: usize = 17 * TILE_ROWS;
/// The same for a block that would stay in cache, if its kernel did not push it out.
const TILES_FOR_A_PASSING_KERNEL: usize = 8 * TILE_ROWS;
/// The fewest tiles with which a block is better off staying in the cache.
const MIN_CACHED_TILES: usize = 20;

#[derive(Clone, Copy)]
pub struct TileOutput {
    tiling: Tiling,
    supply: KernelSupply,
    slices: Parts,
    tiles: Parts,
    channels: Parts,
    /// The tasks of a block take its transformed input from an earlier stage, so that none repeats that work.
    shares_inputs: bool,
    is_guarded: bool,
}

impl TileOutput {
    fn new(job: &Job, tiling: Tiling, supply: KernelSupply, workers: usize) -> Self {
        let geometry = &tiling.geometry;
        let cache = tiling.machine.l2_floats;
        let chunk = tiling.chunk();
        let positions = tiling.positions();
        let fresh = supply == KernelSupply::JustInTime;
        let fresh_depth =
            (cache * 4 / 5 / (tiling.kernel_positions() * chunk) / PANEL * PANEL).clamp(32, MAX_SLICE);
        let slices = tiling.slices(if fresh { fresh_depth } else { MAX_SLICE });
        let per_tile = positions
            * (slices.count * (slices.longest() * tiling.sub_kernels()).next_multiple_of(PANEL) + chunk)
            + chunk;
        let fixed =
            tiling.kernel_positions() * (MAX_SLICE + 1 + slices.count) * chunk + tiling.temporary_floats();
        let affordable = slot_budget(workers).saturating_sub(fixed) / per_tile;
        // A block stays in cache if that leaves it enough tiles. Otherwise it is long enough to pay for
        // fetching the kernel, or for transforming it.
        let cached = cache / per_tile;
        let wanted = if fresh {
            TILES_FOR_A_FRESH_KERNEL
        } else if MIN_CACHED_TILES * per_tile + tiling.temporary_floats() <= cache {
            cached.max(if tiling.kernel_floats() > cache / 2 { TILES_FOR_A_PASSING_KERNEL } else { 1 })
        } else {
            TILES_FOR_A_STORED_KERNEL
        };
        let limit = wanted.min(affordable).max(1);
        let tiles = Cut {
            len: tiling.tiles(),
            unit: if (TILE_ROWS..tiling.tiles()).contains(&limit) && !fresh { TILE_ROWS } else { 1 },
            limit,
            overhead: if fresh { 6 } else { 3 },
        };
        let channels = Cut { len: geometry.outputs, unit: chunk, limit: usize::MAX, overhead: 16 };
        let [tiles, channels] = balance(geometry.groups, [tiles, channels], workers);
        let plan = Self {
            tiling,
            supply,
            slices,
            tiles,
            channels,
            shares_inputs: false,
            is_guarded: job.is_guarded,
        };
        // With no more blocks than workers, the shared inputs take no more room than they would in the slots.
        let blocks = geometry.groups * tiles.count;
        let fits = blocks <= workers && blocks * plan.input_floats() <= MAX_FLOATS_IN_SLOTS / 2;
        Self { shares_inputs: channels.count > 1 && fits && supply != KernelSupply::Paired, ..plan }
    }

    fn grid(&self) -> [usize; 3] {
        [self.tiling.geometry.groups, self.tiles.count, self.channels.count]
    }

    fn slice_depth(&self) -> usize {
        self.slices.longest() * self.tiling.sub_kernels()
    }

    /// The strides between tiles and between positions of the transformed input, in one slice.
    fn input_strides(&self) -> (usize, usize) {
        let tile = self.slice_depth().next_multiple_of(self.tiling.isa.lanes());
        (tile, ((self.tiles.longest() * tile).div_ceil(PANEL) | 1) * PANEL)
    }

    /// The stride between the tiles of one panel of products.
    fn product_stride(&self) -> usize {
        (self.tiling.positions() | 1) * PANEL
    }

    /// The stride between the positions of a kernel block in scratch memory.
    fn kernel_stride(&self) -> usize {
        (self.slice_depth() | 1) * PANEL
    }

    /// Floats in the transformed input of one block.
    fn input_floats(&self) -> usize {
        self.slices.count * self.tiling.positions() * self.input_strides().1
    }

    /// Floats for the transformed kernel and the transformed inputs that all tasks read.
    fn shared_buffers(&self) -> [usize; 2] {
        let blocks = if self.shares_inputs { self.tiling.geometry.groups * self.tiles.count } else { 0 };
        [
            if self.supply == KernelSupply::UpFront { self.kernel_floats() } else { 0 },
            blocks * self.input_floats(),
        ]
    }

    /// Floats for the transformed input, the products, a block of the kernel, the guard's list, and the transforms.
    fn buffers(&self) -> [usize; 5] {
        let positions = self.tiling.kernel_positions();
        let panels = self.tiling.chunk() / PANEL;
        let stored_whole = self.supply != KernelSupply::JustInTime;
        [
            if self.shares_inputs { 0 } else { self.input_floats() },
            panels * self.tiles.longest() * self.product_stride(),
            if stored_whole { 0 } else { panels * positions * self.kernel_stride() },
            Suspects::floats(&self.tiling, self.tiles.longest()),
            self.tiling.guarded_temporary_floats(),
        ]
    }

    /// The panels of all slices. A shorter slice may leave its last one empty.
    fn input_panels(&self) -> usize {
        self.slices.count * self.slice_depth().div_ceil(PANEL)
    }

    /// Transforms one panel of a block's input. Blocks are counted through the groups.
    fn transform_input(
        &self,
        input: Src,
        block: usize,
        panel: usize,
        to: Dst,
        wild: WildInputs,
        temporary: Dst,
    ) {
        let tiling = &self.tiling;
        let sub_kernels = self.tiling.sub_kernels();
        let (tile, position) = self.input_strides();
        let [group, block] = unravel(block, [tiling.geometry.groups, self.tiles.count]);
        let [slice, panel] = unravel(panel, [self.slices.count, self.slice_depth().div_ceil(PANEL)]);
        let real = self.slices.get(slice);
        if let Some(channels) = chunks(0..real.len() * sub_kernels, PANEL).nth(panel) {
            let data = to.skip(slice * tiling.positions() * position + panel * PANEL);
            let selection = Selection { group, channels, tiles: self.tiles.get(block) };
            tiling.transform_input(
                input,
                &real,
                &selection,
                Spectra { data, position, tile },
                wild,
                temporary,
            );
        }
    }

    fn task(&self, worker: &Worker, task: usize, shared_inputs: Option<Dst>, tensors: &Tensors) -> bool {
        let tiling = &self.tiling;
        let sub_kernels = self.tiling.sub_kernels();
        let mut slot = worker.slot;
        let [group, block, part] = unravel(task, self.grid());
        let [inputs, products, kernel_block, list, temporary] = self.buffers().map(|len| slot.take(len));
        let tiles = self.tiles.get(block);
        let (tile, position) = self.input_strides();
        let transform_inputs = |wild: WildInputs| {
            for panel in (0..self.input_panels()).filter(|_| shared_inputs.is_none()) {
                self.transform_input(
                    tensors.input,
                    task / self.channels.count,
                    panel,
                    inputs,
                    wild,
                    temporary,
                );
            }
        };
        let suspects = worker.timed(Phase::Input, || {
            // The transform goes first, because it fetches the input while it computes.
            transform_inputs(WildInputs::AsTheyAre);
            let suspects =
                self.is_guarded.then(|| tiling.survey(tensors.input, group, tiles.clone(), list, temporary));
            if suspects.as_ref().is_some_and(|suspects| suspects.has_wild_input) {
                transform_inputs(WildInputs::AsZeros);
            }
            suspects
        });
        let inputs = shared_inputs.unwrap_or(inputs);
        let slice_inputs = |slice: usize| inputs.skip(slice * tiling.positions() * position);
        let is_paired = self.supply == KernelSupply::Paired;
        let rows_of = |slice: usize| Rows { data: slice_inputs(slice), tile, position };
        for (slice, real) in self.slices.iter().enumerate().filter(|_| is_paired) {
            worker.timed(Phase::Input, || {
                tiling.convert_inputs(rows_of(slice), tiles.len(), tensors.kernel, group, real)
            });
        }
        // In 16 bits the panels of a chunk lie side by side.
        let width = if is_paired { tiling.chunk() } else { PANEL };
        let sums = Rows { data: products, tile: self.product_stride() / PANEL * width, position: width };
        let panel_stride = if is_paired { PANEL } else { self.tiles.longest() * self.product_stride() };
        let mut finite = true;
        for outputs in chunks(self.channels.get(part), self.tiling.chunk()) {
            for (slice, real) in self.slices.iter().enumerate() {
                let block = KernelBlock { group, outputs: outputs.clone(), inputs: real };
                if is_paired {
                    worker.timed(Phase::Multiply, || {
                        tiling.multiply_pairs(tiles.len(), rows_of(slice), tensors.kernel, &block, sums)
                    });
                    continue;
                }
                let (b, prefetch) = worker.timed(Phase::Kernel, || {
                    self.kernel_operand(tensors.kernel, &block, kernel_block, temporary)
                });
                let sides = [
                    tiles.len(),
                    outputs.len().next_multiple_of(tiling.isa.lanes()),
                    block.inputs.len() * sub_kernels,
                ];
                let a = Operand { data: slice_inputs(slice).src(), row: tile, across: 1, matrix: position };
                let c = Operand {
                    data: products,
                    row: self.product_stride(),
                    across: panel_stride,
                    matrix: PANEL,
                };
                let product = Gemm {
                    terms: tiling.terms(),
                    accumulate: slice > 0,
                    prefetch,
                    ..Gemm::new(sides, a, b, c)
                };
                worker.timed(Phase::Multiply, || gemm(tiling.isa, &product));
            }
            for (panel, channels) in chunks(outputs, PANEL).enumerate() {
                let from = Spectra {
                    data: products.src().skip(panel * panel_stride),
                    position: sums.position,
                    tile: sums.tile,
                };
                let selection = Selection { group, channels, tiles: tiles.clone() };
                finite &=
                    worker.timed(Phase::Output, || tiling.store_output(from, &selection, tensors, temporary));
            }
        }
        if let Some(suspects) = suspects {
            worker.timed(Phase::Multiply, || {
                tiling.mend(&suspects, self.channels.get(part), tensors, temporary)
            });
        }
        finite
    }

    fn kernel_floats(&self) -> usize {
        self.tiling.kernel_floats() / if self.supply == KernelSupply::Paired { 2 } else { 1 }
    }
}

impl Method for TileOutput {
    const KIND: Kind = Kind::Tiles;
    const CHANGES_LAYOUT: bool = true;

    fn reads(form: Form) -> bool {
        matches!(form, Form::Raw | Form::Tiles(_) | Form::PairedTiles(_))
    }

    fn plan(job: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        for basis in bases(job).take_while(|_| job.goal == Goal::Output) {
            let tiling = Tiling::new(&job.geometry, basis, job.machine.isa);
            if let Form::PairedTiles(_) = job.form {
                return tiling
                    .may_use_pairs()
                    .then(|| Self::new(job, tiling, KernelSupply::Paired, workers))
                    .into_iter()
                    .for_each(offer);
            }
            if !job.form.is_raw() {
                return offer(Self::new(job, tiling, KernelSupply::Precomputed, workers));
            }
            offer(Self::new(job, tiling, KernelSupply::JustInTime, workers));
            if tiling.kernel_floats() <= MAX_SHARED_FLOATS {
                offer(Self::new(job, tiling, KernelSupply::UpFront, workers));
            }
        }
    }

    fn label(&self) -> Label {
        let suffix = match self.supply {
            KernelSupply::JustInTime => "",
            KernelSupply::UpFront => "-up-front",
            KernelSupply::Precomputed => "-precomputed",
            KernelSupply::Paired => "-pairs",
        };
        label(self.tiling.basis, suffix)
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn shared_floats(&self) -> usize {
        self.shared_buffers().iter().sum()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let tiling = &self.tiling;
        let geometry = &self.tiling.geometry;
        let cache = tiling.machine.l2_floats;
        let tiles = tiling.tiles() as f64;
        let blocks = self.tiles.count as f64;
        let mut product = costs.gemm(tiling.isa, self.tiles.longest(), geometry.outputs, self.slice_depth());
        if self.supply == KernelSupply::Paired {
            let sides =
                [self.tiles.longest(), self.slice_depth(), geometry.outputs.next_multiple_of(tiling.chunk())];
            let pairs = Matmul { word: Word::Pair, ..Matmul::new(tiling.isa, sides, Storage::Packed) };
            product = pairs.arithmetic_cycles(costs)
                + costs.copy_call * geometry.outputs.div_ceil(tiling.chunk()) as f64;
        }
        let multiply = self.tiles.worth() * (self.slices.count * tiling.terms().len()) as f64 * product;

        let spills = if self.input_floats() > cache {
            costs.fetch * (tiling.depth() * tiling.positions()) as f64
        } else {
            0.0
        };
        let input = tiling.input_cycles(costs, tiling.depth())
            + costs.gapped_input
                * tiling.depth() as f64
                * tiling.gapped_pixels(|axis| axis.stride * axis.dilation)
            + spills
            + if self.is_guarded { tiling.survey_cycles(costs) } else { 0.0 };
        let output = tiling.output_cycles(costs, geometry.outputs)
            + costs.gapped_output
                * geometry.outputs as f64
                * tiling.gapped_pixels(|axis| axis.target_step * axis.dilation);
        let calls = costs.tile_call
            * (tiling.depth().div_ceil(PANEL) + geometry.outputs.div_ceil(PANEL)) as f64
            * (blocks + tiles / tiling.grid[1] as f64);
        let transform = tiling.depth() as f64
            * tiling.kernel_cycles(costs, geometry.outputs)
            * costs.kernel_store_slowdown;
        let floats = (self.kernel_floats() / geometry.groups) as f64;
        // A kernel beyond the last cache level arrives at the speed of memory, however little work it gets.
        let fetch = blocks
            * floats
            * if self.kernel_floats() > tiling.machine.last_level_floats {
                costs.kernel_from_memory
            } else if self.kernel_floats() > cache / 2 {
                costs.kernel_from_cache
            } else {
                0.0
            };
        let streamed = multiply.max(fetch) + costs.unhidden_share * multiply.min(fetch);
        let kernel_and_multiply = match self.supply {
            KernelSupply::JustInTime => blocks * transform + multiply,
            KernelSupply::UpFront => transform + floats * costs.fetch + streamed,
            KernelSupply::Precomputed | KernelSupply::Paired => streamed,
        };
        geometry.groups as f64 * (kernel_and_multiply + tiles * (input + output) + calls)
    }

    fn run(&self, crew: &Crew, mut shared: Dst, tensors: &Tensors) -> Outcome {
        let mut tensors = *tensors;
        let [kernel, inputs] = self.shared_buffers().map(|len| shared.take(len));
        if self.supply == KernelSupply::UpFront {
            transform_whole_kernel(
                crew,
                &self.tiling.geometry,
                self.tiling.basis,
                self.tiling.isa,
                tensors.kernel,
                kernel,
            );
            tensors.kernel = kernel.src();
        }
        let block_inputs = |block: usize| inputs.skip(block * self.input_floats());
        if self.shares_inputs {
            let panels = self.input_panels();
            let wild = if self.is_guarded { WildInputs::AsZeros } else { WildInputs::AsTheyAre };
            crew.run(self.tasks() / self.channels.count * panels, &|worker, task| {
                let block = task / panels;
                let temporary = worker.slot;
                worker.timed(Phase::Input, || {
                    self.transform_input(
                        tensors.input,
                        block,
                        task % panels,
                        block_inputs(block),
                        wild,
                        temporary,
                    )
                });
            });
        }
        let finite = AtomicBool::new(true);
        crew.run(self.tasks(), &|worker, task| {
            let shared = self.shares_inputs.then(|| block_inputs(task / self.channels.count));
            finite.fetch_and(self.task(worker, task, shared, &tensors), Relaxed);
        });
        // No wild input was transformed, so only wild weights can have spread what is not finite.
        let has_tame_weights = || peak(self.tiling.isa, tensors.raw_kernel) < WILD_WEIGHT;
        Outcome::trusted_if(!self.is_guarded || finite.into_inner() || has_tame_weights())
    }
}
