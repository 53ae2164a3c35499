//! The forms that a kernel is precomputed to, and the header by which `auto` recognises its own.

use super::geometry::{Conv2d, Geometry};
use super::planner::{Choice, Job, Method, Target};
use super::tiles::{KernelLayout, KernelSupply, Scheme, transform_whole_kernel};
use crate::error::Error;
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Isa, PANEL, Src};
use std::hash::{DefaultHasher, Hash, Hasher};

/// A cache line, so that the kernel after it is aligned as well as its buffer is.
pub const HEADER_FLOATS: usize = PANEL;
const MAGIC: u32 = u32::from_le_bytes(*b"nnpK");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// A copy. GEMM needs nothing else, and a large kernel is transformed faster than its result is read.
    Raw,
    Tiles(Scheme, KernelLayout),
}

impl Form {
    /// What `auto` could have made of this kernel, for any image.
    pub fn candidates(geometry: &Geometry) -> impl Iterator<Item = Form> + use<> {
        let tiles = Scheme::candidates(geometry).map(|scheme| Form::Tiles(scheme, KernelLayout::Padded));
        std::iter::once(Form::Raw).chain(tiles)
    }

    /// The form that runs fastest on this geometry's image.
    pub fn choose(geometry: &Geometry, isa: Isa, choice: Choice) -> Form {
        match choice {
            Choice::Gemm | Choice::PlainSums => Form::Raw,
            Choice::Tiles(scheme) => Form::Tiles(scheme, KernelLayout::Exact),
            Choice::Any => {
                let cycles = |form: &Form| form.job(geometry, isa, choice).cycles;
                Form::candidates(geometry).min_by(|a, b| cycles(a).total_cmp(&cycles(b))).unwrap_or(Form::Raw)
            }
            #[cfg(any(test, feature = "internals"))]
            Choice::Prefer(Method::Tiles(scheme, KernelSupply::Precomputed(layout))) => {
                Form::Tiles(scheme, layout)
            }
            #[cfg(any(test, feature = "internals"))]
            Choice::Prefer(_) => Form::Raw,
        }
    }

    pub fn job(self, geometry: &Geometry, isa: Isa, choice: Choice) -> Job {
        match self {
            Form::Raw => Job::choose(geometry, Target::Output, isa, choice),
            Form::Tiles(scheme, layout) => Job::new(
                geometry,
                Target::Output,
                isa,
                Method::Tiles(scheme, KernelSupply::Precomputed(layout)),
            ),
        }
    }

    pub fn floats(self, geometry: &Geometry) -> usize {
        match self {
            Form::Raw => geometry.lens()[1],
            Form::Tiles(scheme, layout) => layout.floats(geometry, scheme),
        }
    }

    pub fn write(self, context: &Context, geometry: &Geometry, kernel: Src, to: Dst) {
        match self {
            Form::Raw => to.copy_from(kernel),
            Form::Tiles(scheme, layout) => {
                let crew =
                    context.crew(context.workers_for(self.floats(geometry) as f64 / 2.0), Subnormals::Flush);
                transform_whole_kernel(&crew, geometry, scheme, context.isa, kernel, layout, to);
            }
        }
    }

    /// The magic number, the form's place among the candidates, and a digest of that, the library's version
    /// and everything about the layer that must not change.
    pub fn header(self, layer: &Conv2d, geometry: &Geometry) -> [f32; HEADER_FLOATS] {
        let place = Form::candidates(geometry).take_while(|&form| form != self).count();
        let mut hasher = DefaultHasher::new();
        let sizes = [layer.kernel_size, layer.stride, layer.dilation].map(|size| size.pair());
        (env!("CARGO_PKG_VERSION"), place, layer.input_channels, layer.output_channels, layer.groups, sizes)
            .hash(&mut hasher);
        let (digest, mut header) = (hasher.finish(), [0; HEADER_FLOATS]);
        header[..4].copy_from_slice(&[MAGIC, place as u32, digest as u32, (digest >> 32) as u32]);
        header.map(f32::from_bits)
    }

    /// Reads no further than the first word that is wrong, because that may be the end of the memory.
    pub fn recognise(
        layer: &Conv2d,
        geometry: &Geometry,
        word: impl Fn(usize) -> Option<f32>,
    ) -> Result<Form, Error> {
        let bits = |index: usize| word(index).map(f32::to_bits);
        let form = bits(0)
            .filter(|&magic| magic == MAGIC)
            .and_then(|_| Form::candidates(geometry).nth(bits(1)? as usize));
        form.filter(|form| {
            form.header(layer, geometry)
                .iter()
                .enumerate()
                .all(|(index, word)| bits(index) == Some(word.to_bits()))
        })
        .ok_or(Error::Argument("the kernel was not precomputed by `auto` for this layer and library version"))
    }
}
