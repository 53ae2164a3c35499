//! Pooling and its gradient.

mod any_rank;
mod bands;
mod separable;

pub use any_rank::{Pool, PoolWindow};

use super::shape::{Padding, Size, require_addressable, require_lens, tensor_len};
use crate::error::{Error, require};
use crate::kernels::pooling::{Reduction, Windows, pool};
use crate::kernels::window_axis::WindowAxis;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, Src};
use bands::GradientBands;
use separable::{Goal, Separable};

/// What a pooling window is reduced to, and how the windows are counted.
///
/// The `RoundedUp` kinds are PyTorch's and ONNX's `ceil_mode`. They add a last window that hangs over the
/// padding's end, unless it would start past the input's. What hangs over takes no part and is not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolingKind {
    /// The largest input in the window, or NaN if it holds one. Padding takes no part.
    Max,
    /// The sum divided by the number of inputs in the window.
    Average,
    /// The sum divided by the window's area, padding included.
    AverageWithPadding,
    /// [`Max`](Self::Max), with the output size rounded up.
    MaxRoundedUp,
    /// [`Average`](Self::Average), with the output size rounded up.
    AverageRoundedUp,
    /// [`AverageWithPadding`](Self::AverageWithPadding), with the output size rounded up.
    AverageWithPaddingRoundedUp,
}

impl PoolingKind {
    pub(crate) fn is_max(self) -> bool {
        matches!(self, Self::Max | Self::MaxRoundedUp)
    }

    fn is_rounded_up(self) -> bool {
        matches!(self, Self::MaxRoundedUp | Self::AverageRoundedUp | Self::AverageWithPaddingRoundedUp)
    }
}

/// The shape of a pooling layer over `[batch][channel][y][x]` images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pooling2d {
    /// Images in the batch.
    pub batch_size: usize,
    /// Planes in each image.
    pub channels: usize,
    /// One input plane, without its padding.
    pub input_size: Size,
    /// The padding around each input plane.
    pub input_padding: Padding,
    /// The window.
    pub pooling_size: Size,
    /// The step between windows.
    pub stride: Size,
    /// What a window is reduced to.
    pub kind: PoolingKind,
}

/// A checked pooling layer. A window of padding alone gives −∞ for a maximum, and 0 for an average.
#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    windows: Windows,
    planes: usize,
    lens: [usize; 2],
    output_size: Size,
}

impl Pooling2d {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let window = self.pooling_size.pair();
        let padded = self.input_padding.around(self.input_size);
        require(self.batch_size > 0, Error::BatchSize)?;
        require(self.channels > 0, Error::Channels)?;
        require(!self.input_size.is_empty(), Error::InputSize)?;
        require((0..2).all(|axis| (1..=padded[axis]).contains(&(window[axis] as u128))), Error::PoolingSize)?;
        require(!self.stride.is_empty(), Error::PoolingStride)
    }

    pub(crate) fn check_for_rounding_up(&self) -> Result<(), Error> {
        let window = self.pooling_size.pair();
        let stride = self.stride.pair();
        require(!self.input_size.is_empty(), Error::InputSize)?;
        require(!self.pooling_size.is_empty(), Error::PoolingSize)?;
        require((0..2).all(|axis| (1..=window[axis]).contains(&stride[axis])), Error::PoolingStride)?;
        require(self.input_padding.is_within(self.pooling_size), Error::InputPadding)
    }
}

impl Pooling {
    /// Rounds the output size down, as a convolution does, unless the kind rounds it up. Any padding and stride are allowed.
    pub fn new(layer: &Pooling2d) -> Result<Self, Error> {
        layer.check()?;
        Self::with_axes(layer, |window, input| window.over(input))
    }

    /// Rounds the output size up, as NNPACK's max pooling does. The stride may not exceed the window, and
    /// each padding is smaller than it. A window larger than the padded input is cut down to it.
    pub fn rounding_up(layer: &Pooling2d) -> Result<Self, Error> {
        layer.check_for_rounding_up()?;
        require(layer.batch_size > 0, Error::BatchSize)?;
        require(layer.channels > 0, Error::Channels)?;
        Self::with_axes(layer, |window, input| {
            // NNPACK keeps a last window even if it starts past the input.
            let spare = if window.rounds_up { 0 } else { window.stride - 1 };
            let [before, after] = window.padding;
            PoolWindow { padding: [before, after.saturating_add(spare)], ..window }.over(input)
        })
    }

    fn with_axes(
        layer: &Pooling2d,
        count: fn(PoolWindow, usize) -> Result<WindowAxis, Error>,
    ) -> Result<Self, Error> {
        use PoolingKind::{AverageWithPadding, AverageWithPaddingRoundedUp};
        let padded = layer.input_padding.around(layer.input_size);
        let axis = |axis: usize| {
            let [taps, stride] = [layer.pooling_size, layer.stride]
                .map(|size| padded[axis].min(size.pair()[axis] as u128) as usize);
            require_addressable(padded[axis], stride)?;
            let input = layer.input_size.pair()[axis];
            let before = layer.input_padding.before()[axis];
            let window = PoolWindow {
                taps,
                stride,
                dilation: 1,
                padding: [before, padded[axis] as usize - before - input],
                rounds_up: layer.kind.is_rounded_up(),
                counts_padding: matches!(layer.kind, AverageWithPadding | AverageWithPaddingRoundedUp),
            };
            count(window, input)
        };
        let mut axes @ [vertical, horizontal] = [axis(0)?, axis(1)?];
        // A plane of width 1 is a plane of height 1, whose floats can go in the lanes.
        if horizontal.input == 1 && horizontal.outputs == 1 {
            axes.reverse();
        }
        let output_size = Size { width: horizontal.outputs, height: vertical.outputs };
        let planes = tensor_len::<f32>(&[layer.batch_size, layer.channels])?;
        let lens = [
            tensor_len::<f32>(&[planes, vertical.input, horizontal.input])?,
            tensor_len::<f32>(&[planes, vertical.outputs, horizontal.outputs])?,
        ];
        let kind = if layer.kind.is_max() { Reduction::Max } else { Reduction::Average };
        Ok(Self { windows: Windows { kind, axes }, planes, lens, output_size })
    }

    /// The size of each output plane.
    pub fn output_size(&self) -> Size {
        self.output_size
    }

    /// Floats in the input and in the output.
    pub(crate) fn lens(&self) -> [usize; 2] {
        self.lens
    }

    /// The same windows over planes of one long row, if each covers just its plane.
    fn as_global(&self) -> Option<Windows> {
        let [vertical, horizontal] = self.windows.axes;
        let whole = WindowAxis::whole;
        let is_global = self
            .windows
            .axes
            .iter()
            .all(|axis| axis.outputs == 1 && axis.before == 0 && axis.window == axis.input);
        is_global
            .then(|| Windows { axes: [whole(1), whole(vertical.input * horizontal.input)], ..self.windows })
    }

    /// Where the ways that visit each window's inputs would be slow, or would leave lanes or threads idle.
    fn separable(&self, isa: Isa, goal: Goal) -> Option<Separable> {
        /// Inputs visited for each one that there is.
        const MAX_VISITS: usize = 12;
        const MAX_UNSPLIT_ROW: usize = 1 << 14;
        const MIN_COLUMNS: usize = 4;
        let [vertical, horizontal] = self.windows.axes;
        let [down, across] = self.windows.axes.map(|axis| axis.window.div_ceil(axis.stride));
        let is_better = match goal {
            Goal::Output => {
                let is_narrow = horizontal.input < MIN_COLUMNS && vertical.outputs > 1;
                down.saturating_add(across) > MAX_VISITS
                    || is_narrow
                    || (horizontal.input > MAX_UNSPLIT_ROW && horizontal.outputs > 1)
            }
            Goal::InputGradient => {
                let has_idle_lanes = 2 * self.planes <= isa.lanes() || horizontal.input < MIN_COLUMNS;
                down.saturating_mul(across) > MAX_VISITS
                    || has_idle_lanes
                    || horizontal.input > MAX_UNSPLIT_ROW
            }
        };
        is_better.then(|| Separable::new(&self.windows, self.planes, isa, goal))?
    }

    /// Computes the output.
    pub fn output(&self, context: &Context, input: &[f32], output: &mut [f32]) -> Result<(), Error> {
        require_lens([input.len(), output.len()], self.lens)?;
        self.run(context, Src::new(input), Dst::new(output), Dst::new(&mut []))
    }

    fn need(&self, context: &Context) -> Need {
        match self.separable(context.isa, Goal::Output) {
            Some(separable) => separable.need(context, self.lens[0].max(self.lens[1])),
            None => Need::slots::<f32>(
                self.as_global().unwrap_or(self.windows).scratch_floats(),
                context.workers_for(self.lens[0] as f64 / 2.0),
            ),
        }
    }

    fn run(&self, context: &Context, input: Src, output: Dst, workspace: Dst) -> Result<(), Error> {
        if let Some(separable) = self.separable(context.isa, Goal::Output) {
            return separable.run(context, [input, Src::new(&[])], output, workspace);
        }
        let windows = self.as_global().unwrap_or(self.windows);
        let [vertical, horizontal] = windows.axes;
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch).run_ranges(
            self.planes * vertical.outputs,
            1,
            &|worker, rows| {
                let part = output.part(rows.start * horizontal.outputs, rows.len() * horizontal.outputs);
                pool(context.isa, &windows, input, rows, part, worker.slot);
            },
        );
        Ok(())
    }

    /// Computes the gradient of the input from that of the output. An average does not need `input`.
    ///
    /// The gradient of a maximum goes to the first element that holds it, or to the first NaN.
    pub fn input_gradient(
        &self,
        context: &Context,
        grad_output: &[f32],
        input: Option<&[f32]>,
        grad_input: &mut [f32],
    ) -> Result<(), Error> {
        let is_max = self.windows.kind == Reduction::Max;
        require_lens([grad_input.len(), grad_output.len()], self.lens)?;
        require(
            !is_max || input.is_some_and(|input| input.len() == grad_input.len()),
            Error::Argument("the gradient of a maximum needs the whole input"),
        )?;
        let workers = context.workers_for(grad_input.len() as f64);
        let result = Dst::new(grad_input);
        let crew = context.crew(workers, Subnormals::Keep);
        if let Some(Windows { axes: [_, plane], .. }) = self.as_global().filter(|_| !is_max) {
            crew.run_ranges(self.planes, 1, &|_, planes| {
                planes.for_each(|index| {
                    result
                        .part(index * plane.input, plane.input)
                        .fill(grad_output[index] / plane.input as f32)
                });
            });
            return Ok(());
        }
        let input = input.filter(|_| is_max);
        match self.separable(context.isa, Goal::InputGradient) {
            Some(separable) => separable.run(
                context,
                [Src::new(input.unwrap_or_default()), Src::new(grad_output)],
                result,
                Dst::new(&mut []),
            ),
            None => GradientBands::new(&self.windows, self.planes, context.isa).run(
                context,
                input,
                grad_output,
                result,
            ),
        }
    }
}
