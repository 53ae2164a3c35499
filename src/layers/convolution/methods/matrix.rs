//! Channels-last layers as a matrix product for each group. The pixels of a 1×1 layer are its rows already. Other
//! layers copy their windows first, which only pays where those are converted to 16 bits anyway.

use super::balance::balance_inputs;
use crate::kernels::loops::offset_of;
use crate::layers::convolution::form::Form;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::matmul::{BAND_ROWS, Balanced, Matmul, Matrices, Matrix, Storage};
use crate::layers::split::{Parts, chunks, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, LINE_FLOATS, MAX_TILE_COLUMNS, Src};
use std::ops::Range;

/// The windows that are copied together stay in the level-2 cache, unless they would be too few.
const WINDOW_FLOATS: usize = 1 << 15;
const MIN_WINDOWS: usize = 8 * BAND_ROWS;
const MAX_WINDOW_FLOATS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct MatrixOutput {
    geometry: Geometry,
    product: Matmul,
    /// Between the kernels of the groups.
    kernel_stride: usize,
    parts: [Parts; 2],
}

impl MatrixOutput {
    fn product(&Job { geometry, machine, form, .. }: &Job) -> Matmul {
        let [_, input, output] = geometry.kernel_strides();
        let sides =
            [geometry.images() * geometry.pixels(), geometry.inputs * geometry.taps(), geometry.outputs];
        let mut product = Matmul::new(machine.isa, sides, Storage::Strided([input, output]));
        if geometry.is_pointwise() {
            product.a_strides[0] = geometry.input_strides()[3];
        }
        if let Form::Matrix(word) = form { Matmul { b: Storage::Packed, word, ..product } } else { product }
    }

    /// Floats in the kernel of a job whose form is [`Form::Matrix`].
    pub fn packed_floats(job: &Job) -> usize {
        job.geometry.groups.saturating_mul(Self::product(job).packed_floats())
    }

    /// Its depth is `[tap][input]`, as that of the windows is.
    pub fn pack_whole_kernel(crew: &Crew, job: &Job, kernel: Src, to: Dst) {
        let geometry = &job.geometry;
        let product = Self::product(job);
        let [group_stride, input, output] = geometry.kernel_strides();
        for group in 0..geometry.groups {
            let kernel = kernel.skip(group * group_stride);
            let to = to.skip(group * product.packed_floats());
            if geometry.kernel_area() == 1 {
                product.pack(crew, &Matrix { data: kernel, strides: [input, output] }, to);
                continue;
            }
            let balance = to.skip(product.tile_floats());
            if product.balance_floats() > 0 {
                let first = balance.part(0, geometry.inputs);
                crew.run(1, &|_, _| balance_inputs(job.machine.isa, geometry, kernel, 0, first));
                (1..geometry.taps())
                    .for_each(|tap| balance.skip(tap * geometry.inputs).copy_from(first.src()));
            }
            crew.run_ranges(product.columns, MAX_TILE_COLUMNS, &|_, columns| {
                let mut memory = vec![0.0; MAX_TILE_COLUMNS * product.depth + product.packing_floats()];
                let (filters, temporary) = memory.split_at_mut(MAX_TILE_COLUMNS * product.depth);
                for columns in chunks(columns, MAX_TILE_COLUMNS) {
                    for (run, weights) in
                        filters[..columns.len() * product.depth].chunks_mut(geometry.inputs).enumerate()
                    {
                        let [column, z, y, x] = unravel(run, geometry.sides(columns.len(), |axis| axis.taps));
                        let start = (columns.start + column) * output
                            + geometry.stored_tap([z, y, x]) * geometry.tap_stride();
                        weights
                            .iter_mut()
                            .enumerate()
                            .for_each(|(index, weight)| *weight = kernel.get(start + index * input));
                    }
                    let matrix = Matrix { data: Src::new(filters), strides: [1, product.depth] };
                    let filters = Balanced { matrix, balance: balance.src() };
                    product.pack_own_columns(&filters, columns, to, Dst::new(temporary));
                }
            });
        }
    }

    /// How many are copied together, if any are.
    fn windows(&self) -> usize {
        let most = (WINDOW_FLOATS / self.product.depth / BAND_ROWS * BAND_ROWS).max(MIN_WINDOWS);
        if self.geometry.is_pointwise() {
            0
        } else {
            Parts::at_most(self.parts[0].longest(), BAND_ROWS, most).longest()
        }
    }

    fn window_floats(&self) -> usize {
        (self.windows() * self.product.depth).next_multiple_of(LINE_FLOATS)
    }

    /// Whether the inputs under a row of taps follow one another.
    fn has_dense_lines(&self) -> bool {
        self.geometry.axes[1].dilation == 1 && self.geometry.input_strides()[3] == self.geometry.inputs
    }

    fn copy_windows(&self, input: Src, outputs: Range<usize>, mut to: Dst) {
        let Self { geometry, .. } = self;
        let [stack, vertical, horizontal] = geometry.all_axes();
        let strides = geometry.input_strides();
        let inputs = geometry.inputs;
        let sides = geometry.sides(geometry.batch, |axis| axis.outputs);
        let has_dense_lines = self.has_dense_lines();
        for [sample, z, y, x] in outputs.map(|output| unravel(output, sides)) {
            let window = to.take(self.product.depth);
            let live = [stack.live_taps_of(z), vertical.live_taps_of(y), horizontal.live_taps_of(x)];
            if live.iter().map(Range::len).product::<usize>() < geometry.taps() {
                window.fill(0.0);
            }
            let run = if has_dense_lines { live[2].len().max(1) } else { 1 };
            for (slice, line) in
                live[0].clone().flat_map(|slice| live[1].clone().map(move |line| (slice, line)))
            {
                for tap in live[2].clone().step_by(run) {
                    let corner =
                        [stack.position(z, slice), vertical.position(y, line), horizontal.position(x, tap)]
                            .map(|at| at as usize);
                    let from =
                        input.part(sample * strides[0] + offset_of(&corner, &strides[1..]), run * inputs);
                    window
                        .skip(((slice * vertical.taps + line) * horizontal.taps + tap) * inputs)
                        .copy_from(from);
                }
            }
        }
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let Self { geometry, product, parts: [rows, columns], .. } = self;
        let [row, group, column] = unravel(task, [rows.count, geometry.groups, columns.count]);
        let input = tensors.input.skip(group * geometry.inputs);
        let kernel = tensors.kernel.skip(group * self.kernel_stride);
        let first = group * geometry.outputs;
        let stride = geometry.output_strides()[3];
        let mut slot = worker.slot;
        let from_row = |a, row: usize| Matrices {
            epilogue: tensors.epilogue.skip(first, first + row * stride),
            ..Matrices::new(a, kernel, tensors.result.skip(first + row * stride), stride)
        };
        if self.windows() == 0 {
            return product.run_part(worker, slot, [rows.get(row), columns.get(column)], &from_row(input, 0));
        }
        let windows = slot.take(self.window_floats());
        for rows in chunks(rows.get(row), self.windows()) {
            worker.timed(Phase::Input, || self.copy_windows(input, rows.clone(), windows));
            product.run_part(
                worker,
                slot,
                [0..rows.len(), columns.get(column)],
                &from_row(windows.src(), rows.start),
            );
        }
    }
}

impl Method for MatrixOutput {
    const KIND: Kind = Kind::Direct;

    fn reads(form: Form) -> bool {
        matches!(form, Form::Raw | Form::Matrix(_))
    }

    fn plan(job: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        let geometry = job.geometry;
        let may_copy = matches!(job.form, Form::Matrix(word) if !word.format().is_exact())
            && geometry.all_axes().iter().all(|axis| axis.outputs == axis.target)
            && geometry.inputs.saturating_mul(geometry.taps()) <= MAX_WINDOW_FLOATS;
        if job.goal == Goal::Output && !geometry.is_planar() && (geometry.is_pointwise() || may_copy) {
            let product = Self::product(job);
            let kernel_stride =
                if job.form.is_raw() { geometry.kernel_strides()[0] } else { product.packed_floats() };
            offer(Self { geometry, product, kernel_stride, parts: product.cut(geometry.groups, workers) });
        }
    }

    fn label(&self) -> Label {
        let suffix = match self.product.b {
            _ if !self.product.word.format().is_exact() => "-pairs",
            Storage::Packed => "-packed",
            _ => "",
        };
        Label { suffix, ..Label::new("matmul") }
    }

    fn slot_floats(&self) -> usize {
        self.window_floats() + self.product.slot_floats()
    }

    fn tasks(&self) -> usize {
        self.geometry.groups * self.parts[0].count * self.parts[1].count
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let Self { geometry, product, .. } = self;
        let runs = geometry.taps() / if self.has_dense_lines() { geometry.axes[1].taps } else { 1 };
        let window = costs.window_run * (runs + 2) as f64 + costs.fetch * product.depth as f64;
        let copies = if self.windows() > 0 { product.rows as f64 * window } else { 0.0 };
        // With less than a vector of outputs, every row is spilled and then stored in part.
        let is_ragged = geometry.outputs < product.machine.isa.lanes();
        let edges = if is_ragged { 2.0 * costs.ragged_row * product.rows as f64 } else { 0.0 };
        geometry.groups as f64 * (product.cycles(costs) + copies + edges)
            + self.tasks() as f64 * costs.across_task
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, tensors));
        Outcome::Done
    }
}
