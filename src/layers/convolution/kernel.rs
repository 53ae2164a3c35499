//! Brings a kernel into the form that a job reads, and back.

use super::form::{Form, candidate_bases};
use super::job::{Goal, Job};
use super::methods::{ListedOutput, MatrixOutput, pack_by_tap};
use super::methods::{Tiling, transform_whole_kernel, transformed_kernel_floats};
use crate::error::Error;
use crate::layers::matmul::Word;
use crate::runtime::{Bytes, Context, Floats, Subnormals};
use crate::simd::{Dst, Src};

impl Job {
    /// What a prepared layer may make of the kernel.
    pub fn prepared_forms(&self) -> impl Iterator<Item = Form> + use<> {
        let count = if self.goal == Goal::Output { usize::MAX } else { 1 };
        let exact =
            Form::candidates(&self.geometry).chain([Form::Matrix(Word::Float), Form::Packed, Form::ByTap]);
        let reduced =
            candidate_bases(&self.geometry).map(Form::PairedTiles).chain([Form::Matrix(Word::Pair)]);
        exact.chain(reduced.take(if self.may_reduce { usize::MAX } else { 0 })).take(count)
    }

    /// Floats in the kernel, in the job's form.
    pub fn kernel_floats(&self) -> usize {
        match self.form {
            Form::Raw | Form::ByTap => self.geometry.lens()[1],
            Form::Tiles(basis) => transformed_kernel_floats(&self.geometry, basis),
            Form::PairedTiles(basis) => Tiling::new(&self.geometry, basis, self.machine.isa).paired_floats(),
            Form::Packed => ListedOutput::packed_floats(self),
            Form::Matrix(_) => MatrixOutput::packed_floats(self),
        }
    }

    /// Brings a raw kernel into the job's form.
    pub fn write_kernel(&self, context: &Context, kernel: Src, to: Dst) {
        const FLOATS_PER_CYCLE: f64 = 2.0;
        let crew = context
            .crew(context.workers_for(self.kernel_floats() as f64 / FLOATS_PER_CYCLE), Subnormals::Flush);
        match self.form {
            Form::Raw => to.copy_from(kernel),
            Form::Tiles(basis) => {
                transform_whole_kernel(&crew, &self.geometry, basis, context.isa, kernel, to)
            }
            Form::PairedTiles(basis) => {
                Tiling::new(&self.geometry, basis, context.isa).write_pairs(&crew, kernel, to)
            }
            Form::Packed => ListedOutput::pack_whole_kernel(&crew, self, kernel, to),
            Form::Matrix(_) => MatrixOutput::pack_whole_kernel(&crew, self, kernel, to),
            Form::ByTap => pack_by_tap(context.isa, &self.geometry, kernel, to),
        }
    }
}

/// A kernel in the form of one job.
pub struct Prepared {
    pub job: Job,
    pub floats: Floats,
}

impl Prepared {
    /// The one that serves `job`, whatever its image.
    pub fn serving<'a>(all: &'a [Self], job: &Job) -> Option<&'a Self> {
        all.iter().find(|prepared| prepared.job.geometry.has_kernel_of(&job.geometry))
    }

    /// Whether it holds every weight of a raw kernel as it was, and numbers of 32 bits can tell them apart.
    pub fn is_only_rearranged(&self) -> bool {
        let geometry = &self.job.geometry;
        matches!(self.job.form, Form::Packed | Form::ByTap | Form::Matrix(Word::Float))
            && geometry.taps() == geometry.kernel_area()
            && geometry.lens()[1] < i32::MAX as usize
    }

    /// Undoes that. Packing the weights' numbers shows where each went.
    pub fn unpack(&self, context: &Context) -> Result<Bytes, Error> {
        let mut bytes = Bytes::zeroed(self.job.geometry.lens()[1] * size_of::<f32>())?;
        let raw: &mut [f32] = bytemuck::cast_slice_mut(&mut bytes);
        raw.iter_mut().zip(1..).for_each(|(slot, number)| *slot = f32::from_bits(number));
        let numbers = Floats::new(self.floats.len(), |to| self.job.write_kernel(context, Src::new(raw), to))?;
        for (number, &weight) in
            numbers.iter().zip(self.floats.iter()).filter(|(number, _)| number.to_bits() > 0)
        {
            raw[number.to_bits() as usize - 1] = weight;
        }
        Ok(bytes)
    }
}
