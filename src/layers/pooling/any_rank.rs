//! Pooling of signals, images and volumes, in either layout, with dilations and with indices.

use super::Pooling;
use crate::error::{Error, require};
use crate::kernels::pooling::{Reduction, Windows, find_maxima, pool_pixels};
use crate::kernels::window_axis::WindowAxis;
use crate::layers::shape::{Size, require_addressable, require_lens, tensor_len};
use crate::layers::split::unravel;
use crate::runtime::{Context, Need, Subnormals};
use crate::simd::{Dst, Src};

/// The windows along one axis.
#[derive(Clone, Copy, Debug, Hash)]
#[allow(missing_docs, reason = "the names say it")]
pub struct PoolWindow {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
    /// Adds a last window that hangs over the padding's end, unless it would start past the input's.
    pub rounds_up: bool,
    /// In an average's divisor.
    pub counts_padding: bool,
}

/// A checked pooling layer, for any batch and channels.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    sides: [WindowAxis; 3],
    rank: usize,
    kind: Reduction,
}

impl PoolWindow {
    /// Checks them, and counts them.
    pub(crate) fn over(&self, input: usize) -> Result<WindowAxis, Error> {
        let Self { taps, stride, dilation, padding: [before, after], .. } = *self;
        require(input > 0, Error::InputSize)?;
        require(taps > 0 && dilation > 0, Error::PoolingSize)?;
        require(stride > 0, Error::PoolingStride)?;
        let padded = before as u128 + input as u128 + after as u128;
        let reach = (taps as u128 - 1) * dilation as u128 + 1;
        let slack = if self.rounds_up { stride - 1 } else { 0 };
        require(reach <= padded + slack as u128, Error::PoolingSize)?;
        require_addressable(padded.max(reach), stride.max(dilation))?;
        let last = (padded as usize + slack - reach as usize) / stride;
        let outputs = last + usize::from(!self.rounds_up || last * stride < before + input);
        let counted = if self.counts_padding { [0, padded as usize] } else { [before, before + input] };
        Ok(WindowAxis { input, outputs, window: taps, stride, dilation, before, counted })
    }
}

impl Pool {
    /// Takes each window's largest input.
    pub fn max(windows: &[PoolWindow], input_size: &[usize]) -> Result<Self, Error> {
        let rank = windows.len();
        require(
            (1..=3).contains(&rank) && rank == input_size.len(),
            Error::Argument("the rank is not 1, 2 or 3"),
        )?;
        let mut sides = [WindowAxis::identity(1); 3];
        for ((side, window), &input) in sides[3 - rank..].iter_mut().zip(windows).zip(input_size) {
            *side = window.over(input)?;
        }
        Ok(Self { sides, rank, kind: Reduction::Max })
    }

    /// Takes each window's mean.
    pub fn average(windows: &[PoolWindow], input_size: &[usize]) -> Result<Self, Error> {
        Ok(Self { kind: Reduction::Average, ..Self::max(windows, input_size)? })
    }

    /// The sides of each output, outermost first.
    pub fn output_size(&self) -> Vec<usize> {
        self.sides[3 - self.rank..].iter().map(|side| side.outputs).collect()
    }

    pub(crate) fn axes(&self) -> [WindowAxis; 3] {
        self.sides
    }

    fn volumes(&self) -> Result<[usize; 2], Error> {
        Ok([
            tensor_len::<f32>(&self.sides.map(|side| side.input))?,
            tensor_len::<f32>(&self.sides.map(|side| side.outputs))?,
        ])
    }

    fn workers(&self, context: &Context, floats: usize) -> usize {
        let taps: f64 = self.sides.iter().map(|side| side.window as f64).product();
        context.workers_for(floats as f64 * (1.0 + taps / context.isa.lanes() as f64))
    }

    /// The maxima of some planes, and their indices in their planes. The first of equals wins, or the last NaN.
    pub fn maxima(
        &self,
        context: &Context,
        input: &[f32],
        values: &mut [f32],
        indices: &mut [i64],
    ) -> Result<(), Error> {
        let [inputs, outputs] = self.volumes()?;
        let planes = input.len() / inputs;
        require_lens(
            [input.len(), values.len(), indices.len()],
            [planes * inputs, planes * outputs, planes * outputs],
        )?;
        require(u32::try_from(inputs).is_ok(), Error::TooLarge)?;
        let has_inputs =
            |side: &WindowAxis| (0..side.outputs).all(|output| !side.live_taps(output).is_empty());
        require(self.sides.iter().all(has_inputs), Error::InputPadding)?;
        let [depth, height, width] = self.sides.map(|side| side.outputs);
        let values = Dst::new(values);
        let indices = Dst::new(indices);
        context.crew(self.workers(context, values.len()), Subnormals::Keep).run_ranges(
            planes * depth * height,
            1,
            &|_, rows| {
                for row in rows {
                    let [plane, z, y] = unravel(row, [planes, depth, height]);
                    let plane = Src::new(input).part(plane * inputs, inputs);
                    find_maxima(
                        context.isa,
                        &self.sides,
                        [z, y],
                        plane,
                        values.part(row * width, width),
                        indices.part(row * width, width),
                    );
                }
            },
        );
        Ok(())
    }

    /// The same windows over this many planes, if they are ones that the planar kernels know.
    pub(crate) fn planar(&self, planes: usize) -> Option<Planar> {
        let [_, vertical, horizontal] = self.sides;
        let is_plain = self.rank < 3
            && self.sides.iter().all(|side| side.dilation == 1 && side.window <= side.before + side.input);
        let lens = self.volumes().ok()?.map(|volume| volume * planes);
        let output_size = Size { width: horizontal.outputs, height: vertical.outputs };
        is_plain.then_some(Planar(Pooling {
            windows: Windows { kind: self.kind, axes: [vertical, horizontal] },
            planes,
            lens,
            output_size,
        }))
    }

    /// For a channels-last batch. Input and output come with the strides of their pixels.
    pub(crate) fn run_on_pixels(
        &self,
        context: &Context,
        [batch, channels]: [usize; 2],
        input: (Src, usize),
        output: (Dst, usize),
    ) {
        let [depth, height, width] = self.sides.map(|side| side.outputs);
        let image = self.sides.iter().map(|side| side.input).product::<usize>() * input.1;
        let rows = batch * depth * height;
        context.crew(self.workers(context, rows * width * channels), Subnormals::Keep).run_ranges(
            rows,
            1,
            &|_, rows| {
                for row in rows {
                    let [sample, z, y] = unravel(row, [batch, depth, height]);
                    let from = input.0.skip(sample * image);
                    let to = output.0.skip(row * width * output.1);
                    pool_pixels(
                        context.isa,
                        self.kind,
                        &self.sides,
                        [z, y, channels],
                        (from, input.1),
                        (to, output.1),
                    );
                }
            },
        );
    }
}

/// See [`Pool::planar`].
pub struct Planar(Pooling);

impl Planar {
    pub fn need(&self, context: &Context) -> Need {
        self.0.need(context)
    }

    pub fn run(&self, context: &Context, input: Src, output: Dst, workspace: Dst) -> Result<(), Error> {
        self.0.run(context, input.part(0, self.0.lens[0]), output.part(0, self.0.lens[1]), workspace)
    }
}
