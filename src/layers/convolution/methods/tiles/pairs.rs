//! The multiplication in 16 bits. Each tile, and each output channel, is scaled for each position and slice.

use super::Tiling;
use super::kernel::{KernelBlock, MAX_SLICE};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::matmul::pairs::{self, PAIRED_FLOATS, Role, convert_to_pairs};
use crate::kernels::matmul::{Block, Upcoming};
use crate::kernels::transform::Basis;
use crate::layers::convolution::methods::balance::balance_inputs;
use crate::layers::matmul::{Balanced, Matmul, Matrix, Storage, Word};
use crate::layers::split::{Parts, chunks, unravel};
use crate::runtime::Crew;
use crate::simd::{Dst, PANEL, Src};
use std::ops::Range;

/// Some tiles in the transformed domain.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub data: Dst<'a>,
    pub tile: usize,
    pub position: usize,
}

impl Tiling {
    /// Larger tiles amplify the rounding beyond the limit. A shallower row has no room for its scale.
    pub(super) fn may_use_pairs(&self) -> bool {
        const MAX_STRIDED_OUTPUTS: usize = 4;
        /// Along a signal the rounding is amplified only once.
        const MAX_SIGNAL_OUTPUTS: usize = 6;
        const MAX_POINTS: usize = 6;
        let keeps_limit = match self.basis {
            // An odd number of points lacks the one at infinity, and errs more than the next even number.
            Basis::Winograd(points) if points % 2 == 1 => false,
            Basis::Winograd(_) if self.points.contains(&1) => {
                self.outputs.iter().all(|&outputs| outputs <= MAX_SIGNAL_OUTPUTS)
            }
            Basis::Winograd(points) => points <= MAX_POINTS,
            Basis::StridedWinograd(outputs) => outputs <= MAX_STRIDED_OUTPUTS,
            _ => false,
        };
        keeps_limit && self.slices(MAX_SLICE).longest() * self.sub_kernels() >= PAIRED_FLOATS
    }

    /// Output channels that are multiplied and transformed back together.
    pub(super) fn chunk(&self) -> usize {
        self.isa.tile_columns().max(PANEL)
    }

    /// The floats of one position of one chunk, for a slice of this many inputs.
    fn paired_matrix(&self, inputs: usize) -> usize {
        self.chunk() * pairs::stored_steps(self.isa, inputs * self.sub_kernels())
    }

    /// Where a block starts. The kernel is `[group][chunk][slice][position]` of packed matrices.
    fn paired_offset(&self, group: usize, output: usize, input: usize) -> usize {
        let before = |input: usize| {
            let slices = self.slices(MAX_SLICE).iter().take_while(|slice| slice.start < input);
            self.kernel_positions() * slices.map(|slice| self.paired_matrix(slice.len())).sum::<usize>()
        };
        (group * self.geometry.outputs.div_ceil(self.chunk()) + output / self.chunk()) * before(usize::MAX)
            + before(input)
    }

    /// Where the balance of a slice starts. Those follow the matrices, as `[group][slice][sub-kernel][input]`.
    fn balance_offset(&self, group: usize, input: usize) -> usize {
        self.paired_offset(self.geometry.groups, 0, 0)
            + (group * self.geometry.inputs + input) * self.sub_kernels()
    }

    pub fn paired_floats(&self) -> usize {
        self.balance_offset(self.geometry.groups, 0)
    }

    fn write_balance(&self, kernel: Src, group: usize, to: Dst) {
        let mut balance = vec![0.0; self.geometry.inputs];
        balance_inputs(self.isa, &self.geometry, kernel, group, Dst::new(&mut balance));
        let mut to = to.skip(self.balance_offset(group, 0));
        for inputs in self.slices(MAX_SLICE).iter() {
            for _ in 0..self.sub_kernels() {
                to.take(inputs.len()).copy_from(Src::new(&balance[inputs.clone()]));
            }
        }
    }

    pub fn write_pairs(&self, crew: &Crew, kernel: Src, to: Dst) {
        crew.run(self.geometry.groups, &|_, group| self.write_balance(kernel, group, to));
        let chunk = self.chunk();
        let positions = self.kernel_positions();
        let parts = Parts::at_most(self.geometry.outputs, chunk, chunk);
        let deepest = self.slices(MAX_SLICE).longest() * self.sub_kernels();
        let product = |depth: usize| Matmul {
            word: Word::Pair,
            ..Matmul::new(self.isa, [1, depth, chunk], Storage::Packed)
        };
        let lens = [
            positions * deepest * chunk,
            deepest * chunk,
            self.kernel_temporary_floats(),
            product(deepest).packing_floats(),
        ];
        crew.run_ranges(self.geometry.groups * parts.count, 1, &|_, tasks| {
            let mut memory = vec![0.0; lens.iter().sum()];
            let mut memory = Dst::new(&mut memory);
            let [panels, matrix, temporary, packing] = lens.map(|len| memory.take(len));
            for (task, inputs) in
                tasks.flat_map(|task| self.slices(MAX_SLICE).iter().map(move |inputs| (task, inputs)))
            {
                let [group, part] = unravel(task, [self.geometry.groups, parts.count]);
                let depth = inputs.len() * self.sub_kernels();
                let panel = |index: usize| panels.skip(index * positions * depth * PANEL);
                for (index, outputs) in chunks(parts.get(part), PANEL).enumerate() {
                    let block = KernelBlock { group, outputs, inputs: inputs.clone() };
                    self.transform_kernel(kernel, &block, panel(index), depth * PANEL, temporary);
                }
                let balance = to.src().skip(self.balance_offset(group, inputs.start));
                let mut to = to.skip(self.paired_offset(group, parts.get(part).start, inputs.start));
                for position in 0..positions {
                    for [step, index] in
                        (0..depth * chunk / PANEL).map(|run| unravel(run, [depth, chunk / PANEL]))
                    {
                        matrix
                            .skip(step * chunk + index * PANEL)
                            .copy_from(panel(index).src().part((position * depth + step) * PANEL, PANEL));
                    }
                    let from =
                        Balanced { matrix: Matrix { data: matrix.src(), strides: [chunk, 1] }, balance };
                    product(depth).pack_columns(
                        &from,
                        0..chunk,
                        to.take(self.paired_matrix(inputs.len())),
                        packing,
                    );
                }
            }
        });
    }

    /// Converts one slice of some tiles where it lies.
    pub(super) fn convert_inputs(
        &self,
        rows: Rows,
        tiles: usize,
        kernel: Src,
        group: usize,
        inputs: Range<usize>,
    ) {
        let balance =
            kernel.part(self.balance_offset(group, inputs.start), inputs.len() * self.sub_kernels());
        for data in (0..self.positions()).map(|position| rows.data.skip(position * rows.position)) {
            convert_to_pairs(
                self.isa,
                Role::Inputs,
                tiles,
                balance,
                (data.src(), rows.tile),
                (data, rows.tile),
            );
        }
    }

    /// Multiplies one slice of some tiles with one chunk of the kernel.
    pub(super) fn multiply_pairs(
        &self,
        tiles: usize,
        inputs: Rows,
        kernel: Src,
        block: &KernelBlock,
        products: Rows,
    ) {
        let matrix = self.paired_matrix(block.inputs.len());
        let steps = pairs::steps(self.isa, block.inputs.len() * self.sub_kernels());
        let kernel = kernel.skip(self.paired_offset(block.group, block.outputs.start, block.inputs.start));
        // Far enough ahead for memory to answer, at an even pace even where terms share a matrix.
        let terms = self.terms();
        let lead = 2 * matrix;
        let share = (self.kernel_positions() * matrix).div_ceil(terms.len());
        for (number, term) in terms.iter().enumerate() {
            let ahead = (lead + number * share).min(kernel.len());
            let product = Block {
                rows: tiles,
                columns: self.chunk(),
                steps,
                a: inputs.data.src().skip(usize::from(term.a) * inputs.position),
                a_row: inputs.tile,
                b: kernel.skip(usize::from(term.b) * matrix),
                b_steps: steps + 1,
                first_step: 0,
                c: products.data.skip(usize::from(term.c) * products.position),
                c_row: products.tile,
                accumulate: term.continues || block.inputs.start > 0,
                epilogue: Epilogue::default(),
                upcoming: Upcoming { data: kernel.skip(ahead), runs: 1, stride: 0, len: share },
            };
            pairs::multiply(self.isa, &product);
        }
    }
}
