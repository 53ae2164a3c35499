//! Precomputed kernels in the caller's memory: how they are written, and how `auto` recognises its own.

use super::Call;
use super::conv2d::Conv2d;
use crate::error::{Error, require};
use crate::layers::convolution::engine::Engine;
use crate::layers::convolution::form::Form;
use crate::layers::convolution::job::{Choice, Job};
use crate::layers::convolution::planner::PlannedJob;
use crate::layers::shape::tensor_len;
use crate::runtime::Context;
use crate::simd::{Dst, LINE_FLOATS, PANEL, Src};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

/// A cache line, so that the kernel after it is aligned as well as its buffer is.
const HEADER_FLOATS: usize = LINE_FLOATS;
const MAGIC: u32 = u32::from_le_bytes(*b"nnpK");

impl Job {
    /// The same job with the form of precomputed kernel that runs fastest on its image.
    pub fn with_best_form(&self) -> Job {
        let form = match self.choice {
            Choice::Gemm | Choice::PlainSums => Form::Raw,
            Choice::Tiles(basis) if self.geometry.outputs.is_multiple_of(PANEL) => Form::Tiles(basis),
            // The size that clients allot has no room to fill the last panel.
            Choice::Tiles(_) => Form::Raw,
            _ => PlannedJob::in_best_form(self, Form::candidates(&self.geometry))
                .map_or(Form::Raw, |best| best.job.form),
        };
        Job { form, ..*self }
    }
}

/// The kernel of a layer's output, as `precompute` writes it and `reuse` reads it.
pub struct Precomputed<'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) layer: &'a Conv2d,
    pub(super) engine: &'a Engine,
    pub(super) job: Job,
}

impl<'a> Precomputed<'a> {
    /// A named algorithm has one form, and no room for a header within the size that clients allot.
    fn header_len(&self) -> usize {
        if matches!(self.job.choice, Choice::Gemm | Choice::Tiles(_)) { 0 } else { HEADER_FLOATS }
    }

    /// The header, the kernel in the job's form, and the raw kernel if the guard needs that too.
    fn len_for(&self, job: &Job) -> Result<usize, Error> {
        if let Choice::Tiles(basis) = job.choice {
            return tensor_len::<f32>(&[job.geometry.inputs, job.geometry.outputs, basis.points().pow(2)]);
        }
        let raw = if job.is_guarded && !job.form.is_raw() { job.geometry.lens()[1] } else { 0 };
        tensor_len::<f32>(&[job.kernel_floats().saturating_add(self.header_len() + raw)])
    }

    pub fn len(&self) -> Result<usize, Error> {
        self.len_for(&self.job.with_best_form())
    }

    pub fn write(&self, kernel: &[f32], to: &mut [f32]) -> Result<(), Error> {
        let job = self.job.with_best_form();
        let to = to.get_mut(..self.len_for(&job)?).ok_or(Error::InsufficientBuffer)?;
        let (header, rest) = to.split_at_mut(self.header_len());
        let job = job.first_block().unwrap_or(job);
        let (weights, rest) = rest.split_at_mut(job.kernel_floats());
        if job.is_guarded {
            rest.copy_from_slice(&kernel[..rest.len()])
        } else {
            rest.fill(0.0)
        }
        header.copy_from_slice(&self.header(job.form)[..header.len()]);
        job.write_kernel(self.context, Src::new(kernel), Dst::new(weights));
        Ok(())
    }

    /// A query cannot read the kernel, so it allows for each form that the kernel could have.
    pub fn workspace_len(&self, context: &Context) -> usize {
        let len = |job: Job| Call::of_job(context, self.engine, &job, 0).workspace_len();
        if self.header_len() == 0 || self.job.choice == Choice::PlainSums {
            return len(self.job.with_best_form());
        }
        Form::candidates(&self.job.geometry).map(|form| len(Job { form, ..self.job })).fold(0, usize::max)
    }

    /// For the kernel whose floats `word` reads. Also tells where its weights lie.
    pub fn call(
        &self,
        has_workspace: bool,
        word: impl Fn(usize) -> Option<f32>,
    ) -> Result<(Call<'a>, Range<usize>), Error> {
        let job = match self.header_len() {
            0 => self.job.with_best_form(),
            _ => Job { form: self.recognise(word)?, ..self.job },
        };
        let is_allowed = job.form == Form::Raw || job.choice != Choice::PlainSums;
        require(is_allowed, Error::Argument("the kernel was precomputed without plain sums"))?;
        let weights = self.header_len()..self.len_for(&job)?;
        let floor = if has_workspace { self.workspace_len(&self.context.on_one_thread()) } else { 0 };
        Ok((Call::of_job(self.context, self.engine, &job, floor), weights))
    }

    /// The magic number, the form's place among the candidates, and a digest of that, the library's version
    /// and everything about the layer that must not change.
    fn header(&self, form: Form) -> [f32; HEADER_FLOATS] {
        let Conv2d { input_channels, output_channels, groups, kernel_size, stride, dilation, .. } =
            *self.layer;
        let place = Form::candidates(&self.job.geometry).take_while(|&other| other != form).count();
        let sizes = [kernel_size, stride, dilation].map(|size| size.pair());
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), place, input_channels, output_channels, groups, sizes).hash(&mut hasher);
        let digest = hasher.finish();
        let mut header = [0; HEADER_FLOATS];
        header[..4].copy_from_slice(&[MAGIC, place as u32, digest as u32, (digest >> 32) as u32]);
        header.map(f32::from_bits)
    }

    /// Reads no further than the first word that is wrong, because that may be the end of the memory.
    fn recognise(&self, word: impl Fn(usize) -> Option<f32>) -> Result<Form, Error> {
        let bits = |index: usize| word(index).map(f32::to_bits);
        let matches = |form: &Form| {
            self.header(*form).iter().enumerate().all(|(index, word)| bits(index) == Some(word.to_bits()))
        };
        bits(0)
            .filter(|&magic| magic == MAGIC)
            .and_then(|_| Form::candidates(&self.job.geometry).nth(bits(1)? as usize))
            .filter(matches)
            .ok_or(Error::Argument(
                "the kernel was not precomputed by `auto` for this layer and library version",
            ))
    }
}
