//! The kernel gradient by tiles. A task sums one block of the transformed gradient over a segment of the
//! tiles, and transforms it back.

use super::kernel::KernelBlock;
use super::patches::WildInputs;
use super::strip::{Selection, Spectra};
use super::{Tiling, bases, label, slot_budget};
use crate::kernels::gemm::{Gemm, Operand, Prefetch, Term, gemm};
use crate::layers::convolution::blocks::segments::Segments;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::split::{Cut, Parts, balance, chunks, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, PANEL};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Enough for the largest Fourier tile.
const MAX_TERMS: usize = 512;

/// The depth of each multiplication.
const BLOCK_TILES: usize = 64;
const MAX_BLOCK_CHANNELS: usize = 256;

#[derive(Clone, Copy)]
pub struct TileGradient {
    tiling: Tiling,
    tiles: Parts,
    segments: Segments,
    inputs: Parts,
    outputs: Parts,
    is_guarded: bool,
}

impl TileGradient {
    fn new(job: &Job, tiling: Tiling, workers: usize) -> Self {
        let geometry = &tiling.geometry;
        let positions = tiling.kernel_positions();
        let sub_kernels = tiling.sub_kernels();
        let tiles = Parts::at_most(tiling.tiles(), 1, BLOCK_TILES);
        let segments = Segments::new(geometry, tiles.count, 2);
        // The largest square block of channels that fits the slot along with its two operands.
        let room = slot_budget(workers).saturating_sub(tiling.temporary_floats()) / positions;
        let operand = (tiles.longest() * tiling.positions()).div_ceil(positions);
        let side = (room + operand.pow(2)).isqrt().saturating_sub(operand + PANEL).min(MAX_BLOCK_CHANNELS);
        let inputs = Cut {
            len: geometry.inputs,
            unit: if side >= PANEL * sub_kernels { PANEL } else { PANEL.div_ceil(sub_kernels) },
            limit: side / sub_kernels,
            overhead: 16 / sub_kernels,
        };
        let outputs = Cut {
            len: geometry.outputs,
            unit: tiling.isa.tile_columns().max(PANEL),
            limit: side,
            overhead: 16,
        };
        let [inputs, outputs] = balance(segments.blocks.count * geometry.groups, [inputs, outputs], workers);
        Self { tiling, tiles, segments, inputs, outputs, is_guarded: job.is_guarded }
    }

    fn grid(&self) -> [usize; 4] {
        [self.segments.blocks.count, self.tiling.geometry.groups, self.inputs.count, self.outputs.count]
    }

    fn depth(&self) -> usize {
        self.inputs.longest() * self.tiling.sub_kernels()
    }

    /// Between the tiles of the transformed input.
    fn input_stride(&self) -> usize {
        (self.depth().div_ceil(PANEL) | 1) * PANEL
    }

    /// Between the positions of the input, of the output's gradient and of the sums.
    fn position_strides(&self) -> [usize; 3] {
        let tiles = self.tiles.longest();
        let panels = self.outputs.longest().div_ceil(PANEL);
        [tiles * self.input_stride() / PANEL, panels * tiles, panels * self.depth()]
            .map(|lines| (lines | 1) * PANEL)
    }

    /// Floats for those three, and for the transforms.
    fn buffers(&self) -> [usize; 4] {
        let [inputs, grads, sums] = self.position_strides();
        let tiling = &self.tiling;
        [
            inputs * tiling.positions(),
            grads * tiling.positions(),
            sums * tiling.kernel_positions(),
            tiling.guarded_temporary_floats(),
        ]
    }

    /// The output's products with the roles of kernel and output exchanged.
    fn list_terms<'a>(&self, list: &'a mut [Term; MAX_TERMS]) -> &'a [Term] {
        let terms = self.tiling.terms();
        let mut written = [false; 256];
        for (slot, term) in list.iter_mut().zip(terms) {
            let continues = std::mem::replace(&mut written[usize::from(term.b)], true);
            *slot = Term { b: term.c, c: term.b, continues, ..*term };
        }
        &list[..terms.len()]
    }

    fn task(&self, worker: &Worker, task: usize, terms: &[Term], shared: Dst, tensors: &Tensors) -> bool {
        let tiling = &self.tiling;
        let sub_kernels = self.tiling.sub_kernels();
        let mut slot = worker.slot;
        let [segment, group, input_part, output_part] = unravel(task, self.grid());
        let inputs = self.inputs.get(input_part);
        let outputs = self.outputs.get(output_part);
        let blocks = self.segments.blocks.get(segment);
        let [patches, grads, sums, temporary] = self.buffers().map(|len| slot.take(len));
        let [patch_position, grad_position, sum_position] = self.position_strides();
        let mut finite = true;
        let grad_panel = self.tiles.longest() * PANEL;
        let sum_panel = self.depth() * PANEL;
        let panels = |channels: Range<usize>| chunks(channels, PANEL).enumerate();
        for batch in chunks(blocks.clone(), Segments::BLOCKS_PER_FLUSH) {
            for block in batch.clone() {
                let select = |channels| Selection { group, channels, tiles: self.tiles.get(block) };
                for (panel, channels) in panels(0..inputs.len() * sub_kernels) {
                    let to = Spectra {
                        data: patches.skip(panel * PANEL),
                        position: patch_position,
                        tile: self.input_stride(),
                    };
                    worker.timed(Phase::Input, || {
                        let wild = WildInputs::AsTheyAre;
                        tiling.transform_input(tensors.input, &inputs, &select(channels), to, wild, temporary)
                    });
                }
                for (panel, channels) in panels(outputs.clone()) {
                    let to = Spectra {
                        data: grads.skip(panel * grad_panel),
                        position: grad_position,
                        tile: PANEL,
                    };
                    worker.timed(Phase::Output, || {
                        tiling.transform_output_gradient(
                            tensors.grad_output,
                            &select(channels),
                            to,
                            temporary,
                        )
                    });
                }
                let sides = [
                    inputs.len() * sub_kernels,
                    outputs.len().next_multiple_of(tiling.isa.lanes()),
                    self.tiles.get(block).len(),
                ];
                let a = Operand {
                    data: patches.src(),
                    row: 1,
                    across: self.input_stride(),
                    matrix: patch_position,
                };
                let b = Operand { data: grads.src(), row: PANEL, across: grad_panel, matrix: grad_position };
                let c = Operand { data: sums, row: PANEL, across: sum_panel, matrix: sum_position };
                let product = Gemm {
                    terms,
                    accumulate: block > batch.start,
                    prefetch: Prefetch::NextB,
                    ..Gemm::new(sides, a, b, c)
                };
                worker.timed(Phase::Multiply, || gemm(tiling.isa, &product));
            }
            let total = self.segments.total(segment, shared, tensors.result);
            for (panel, outputs) in panels(outputs.clone()) {
                let block = KernelBlock { group, outputs, inputs: inputs.clone() };
                let from = sums.src().skip(panel * sum_panel);
                finite &= worker.timed(Phase::Kernel, || {
                    tiling.store_kernel_gradient(
                        from,
                        sum_position,
                        &block,
                        total,
                        batch.start > blocks.start,
                        temporary,
                    )
                });
            }
        }
        finite
    }
}

impl Method for TileGradient {
    const KIND: Kind = Kind::Tiles;

    fn plan(job: &Job, workers: usize, offer: impl FnMut(Self)) {
        if job.goal == Goal::KernelGradient {
            let tilings = bases(job).map(|basis| Tiling::new(&job.geometry, basis, job.machine.isa));
            tilings.map(|tiling| Self::new(job, tiling, workers)).for_each(offer);
        }
    }

    fn label(&self) -> Label {
        label(self.tiling.basis, "")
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
        let tiling = &self.tiling;
        let rows = self.depth();
        let columns = self.outputs.longest();
        let tiles = self.tiles.longest();
        let multiply = tiling.terms().len() as f64 * costs.gemm(tiling.isa, rows, columns, tiles);
        let fetch = |floats: usize| {
            if self.slot_floats() > tiling.machine.l2_floats { costs.fetch * floats as f64 } else { 0.0 }
        };
        let gapped = costs.gapped_input
            * (rows as f64 * tiling.gapped_pixels(|axis| axis.stride * axis.dilation)
                + columns as f64 * tiling.gapped_pixels(|axis| axis.dilation));
        let transforms = tiling.input_cycles(costs, rows)
            + tiling.output_cycles(costs, columns)
            + gapped
            + fetch((rows + columns) * tiling.positions());
        let calls =
            costs.tile_call * (rows.div_ceil(PANEL) + columns.div_ceil(PANEL)) as f64 / tiling.grid[1] as f64;
        let blocks = tiling.tiles() as f64 / (tiles * self.segments.blocks.count) as f64;
        let flush = rows as f64 * tiling.kernel_cycles(costs, columns)
            + fetch(rows * columns * tiling.kernel_positions());
        self.tasks() as f64 * (blocks * (multiply + tiles as f64 * (transforms + calls)) + flush)
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        let mut list = [Term::default(); MAX_TERMS];
        let finite = AtomicBool::new(true);
        let terms = self.list_terms(&mut list);
        crew.run(self.tasks(), &|worker, task| {
            finite.fetch_and(self.task(worker, task, terms, shared, tensors), Relaxed);
        });
        self.segments.add_up(crew, self.tiling.isa, shared, tensors.result);
        Outcome::trusted_if(
            finite.into_inner() && !(self.is_guarded && self.tiling.may_be_swamped(crew, tensors)),
        )
    }
}
