//! Channels-last 1×1 layers, which are a matrix product for each group.

use crate::layers::convolution::form::Form;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::matmul::{Matmul, Matrix, Operands, Storage};
use crate::layers::split::{Parts, unravel};
use crate::runtime::{Costs, Crew};
use crate::simd::{Dst, Src};

#[derive(Clone, Copy)]
pub struct Pointwise {
    product: Matmul,
    groups: usize,
    /// Between the kernels of the groups.
    kernel_stride: usize,
    output_stride: usize,
    parts: [Parts; 2],
}

impl Pointwise {
    fn product(&Job { geometry, machine, form, .. }: &Job) -> Matmul {
        let [_, input, output] = geometry.kernel_strides();
        let sides = [geometry.images() * geometry.pixels(), geometry.inputs, geometry.outputs];
        let product = Matmul::new(machine.isa, sides, Storage::Strided([input, output]));
        let product = Matmul { a_strides: [geometry.input_strides()[3], 1], ..product };
        if let Form::Matrix(word) = form { Matmul { b: Storage::Packed, word, ..product } } else { product }
    }

    /// Floats in the kernel of a job whose form is [`Form::Matrix`].
    pub fn packed_floats(job: &Job) -> usize {
        job.geometry.groups.saturating_mul(Self::product(job).packed_floats())
    }

    pub fn pack_whole_kernel(crew: &Crew, job: &Job, kernel: Src, to: Dst) {
        let (product, [stride, input, output]) = (Self::product(job), job.geometry.kernel_strides());
        for group in 0..job.geometry.groups {
            let weights = Matrix { data: kernel.skip(group * stride), strides: [input, output] };
            product.pack(crew, &weights, to.skip(group * product.packed_floats()));
        }
    }
}

impl Method for Pointwise {
    const KIND: Kind = Kind::Direct;

    fn reads(form: Form) -> bool {
        matches!(form, Form::Raw | Form::Matrix(_))
    }

    fn plan(job: &Job, workers: usize, mut offer: impl FnMut(Self)) {
        let geometry = &job.geometry;
        if job.goal == Goal::Output && !geometry.is_planar() && geometry.is_pointwise() {
            let (product, groups) = (Self::product(job), geometry.groups);
            let kernel_stride =
                if job.form.is_raw() { geometry.kernel_strides()[0] } else { product.packed_floats() };
            let (output_stride, parts) = (geometry.output_strides()[3], product.cut(groups, workers));
            offer(Self { product, groups, kernel_stride, output_stride, parts });
        }
    }

    fn label(&self) -> Label {
        Label {
            suffix: if self.product.b == Storage::Packed { "-packed" } else { "" },
            ..Label::new("matmul")
        }
    }

    fn slot_floats(&self) -> usize {
        self.product.slot_floats()
    }

    fn tasks(&self) -> usize {
        self.groups * self.parts[0].count * self.parts[1].count
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        self.groups as f64 * self.product.cycles(costs) + self.tasks() as f64 * costs.across_task
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        let [rows, columns] = self.parts;
        crew.run(self.tasks(), &|worker, task| {
            let [row, group, column] = unravel(task, [rows.count, self.groups, columns.count]);
            let (input, kernel) = (
                tensors.input.skip(group * self.product.depth),
                tensors.kernel.skip(group * self.kernel_stride),
            );
            let first = group * self.product.columns;
            let operands = Operands {
                epilogue: tensors.epilogue.skip(first, first),
                ..Operands::new(input, kernel, tensors.result.skip(first), self.output_stride)
            };
            self.product.run_part(worker, worker.slot, [rows.get(row), columns.get(column)], &operands);
        });
        Outcome::Done
    }
}
