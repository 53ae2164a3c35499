//! Pooling and its gradient.

use super::shape::{Padding, Size, require_addressable, require_lens, tensor_len};
use super::split::{Parts, unravel};
use crate::error::{Error, require};
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes, planes_to_lanes};
use crate::kernels::pooling::{Band, PoolingAxis, Reduction, Windows, pool, pool_gradient};
use crate::kernels::window::Planes;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, Src};
use std::ops::Range;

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
        let (window, stride) = (self.pooling_size.pair(), self.stride.pair());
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
        Self::with_rounding(layer, |room, stride| room / stride)
    }

    /// Rounds the output size up, as NNPACK's max pooling does. The stride may not exceed the window, and
    /// each padding is smaller than it. A window larger than the padded input is cut down to it.
    pub fn rounding_up(layer: &Pooling2d) -> Result<Self, Error> {
        layer.check_for_rounding_up()?;
        require(layer.batch_size > 0, Error::BatchSize)?;
        require(layer.channels > 0, Error::Channels)?;
        Self::with_rounding(layer, usize::div_ceil)
    }

    fn with_rounding(layer: &Pooling2d, divide: fn(usize, usize) -> usize) -> Result<Self, Error> {
        let padded = layer.input_padding.around(layer.input_size);
        let axis = |axis: usize| {
            let [window, stride] = [layer.pooling_size, layer.stride]
                .map(|size| padded[axis].min(size.pair()[axis] as u128) as usize);
            require_addressable(padded[axis], stride)?;
            let input = layer.input_size.pair()[axis];
            let before = layer.input_padding.before()[axis];
            let padded = padded[axis] as usize;
            let outputs = if layer.kind.is_rounded_up() {
                let last = (padded - window).div_ceil(stride);
                last + usize::from(last * stride < before + input)
            } else {
                divide(padded - window, stride) + 1
            };
            let counted = match layer.kind {
                PoolingKind::AverageWithPadding => [0, padded + stride],
                PoolingKind::AverageWithPaddingRoundedUp => [0, padded],
                _ => [before, before + input],
            };
            Ok(PoolingAxis { input, outputs, window, stride, before, counted })
        };
        let axes @ [vertical, horizontal] = [axis(0)?, axis(1)?];
        let planes = tensor_len::<f32>(&[layer.batch_size, layer.channels])?;
        let lens = [
            tensor_len::<f32>(&[planes, vertical.input, horizontal.input])?,
            tensor_len::<f32>(&[planes, vertical.outputs, horizontal.outputs])?,
        ];
        let kind = if layer.kind.is_max() { Reduction::Max } else { Reduction::Average };
        Ok(Self { windows: Windows { kind, axes }, planes, lens })
    }

    /// The size of each output plane.
    pub fn output_size(&self) -> Size {
        Size { width: self.windows.axes[1].outputs, height: self.windows.axes[0].outputs }
    }

    /// Floats in the input and in the output.
    pub(crate) fn lens(&self) -> [usize; 2] {
        self.lens
    }

    /// The same windows over planes of one long row, if each covers just its plane.
    fn as_global(&self) -> Option<Windows> {
        let [vertical, horizontal] = self.windows.axes;
        let whole = |len: usize| PoolingAxis {
            input: len,
            outputs: 1,
            window: len,
            stride: 1,
            before: 0,
            counted: [0, len],
        };
        let is_global = self
            .windows
            .axes
            .iter()
            .all(|axis| axis.outputs == 1 && axis.before == 0 && axis.window == axis.input);
        is_global
            .then(|| Windows { axes: [whole(1), whole(vertical.input * horizontal.input)], ..self.windows })
    }

    /// Computes the output.
    pub fn output(&self, context: &Context, input: &[f32], output: &mut [f32]) -> Result<(), Error> {
        require_lens([input.len(), output.len()], self.lens)?;
        let windows = self.as_global().unwrap_or(self.windows);
        let output = Dst::new(output);
        let [vertical, horizontal] = windows.axes;
        let workers = context.workers_for(input.len() as f64 / 2.0);
        let scratch = Scratch::new(Need { shared: 0, slot: windows.scratch_floats(), workers }, None)?;
        context.crew(workers, Subnormals::Keep).with_scratch(&scratch).run_ranges(
            self.planes * vertical.outputs,
            1,
            &|worker, rows| {
                let part = output.part(rows.start * horizontal.outputs, rows.len() * horizontal.outputs);
                pool(context.isa, &windows, Src::new(input), rows, part, worker.slot);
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
        let bands = GradientBands::new(&self.windows, context.isa.lanes());
        let scratch = Scratch::new(
            Need {
                shared: 0,
                slot: bands.buffers().iter().fold(0, |sum, &len| len.saturating_add(sum)),
                workers,
            },
            None,
        )?;
        let groups = Parts::at_most(self.planes, bands.lanes, bands.lanes);
        let [vertical, horizontal] = self.windows.axes;
        crew.with_scratch(&scratch).run(groups.count * bands.rows.count, &|worker, task| {
            let [group, band] = unravel(task, [groups.count, bands.rows.count]);
            let planes = groups.get(group);
            let rows = bands.rows.get(band);
            let mut slot = worker.slot;
            let [grads, inputs, sums] = bands.buffers().map(|len| slot.take(len));
            let load = |tensor: &[f32], size: [usize; 2], rows: Range<usize>, data| {
                let from =
                    Planes::dense(Src::new(&tensor[planes.start * size[0] * size[1]..]), planes.len(), size);
                let to = bands.band(data, rows, size[1]);
                planes_to_lanes(context.isa, &from, [to.rows.start as isize, 0], &to.pixels);
                bands.band(Dst::src(data), to.rows, size[1])
            };
            let outputs = bands.outputs_reaching(&rows);
            let size = [vertical.input, horizontal.input];
            let grads = load(grad_output, [vertical.outputs, horizontal.outputs], outputs.clone(), grads);
            let inputs = match input.filter(|_| is_max && !outputs.is_empty()) {
                Some(input) => load(
                    input,
                    size,
                    vertical.inputs(outputs.start).start..vertical.inputs(outputs.end - 1).end,
                    inputs,
                ),
                None => bands.band(inputs.src(), 0..0, size[1]),
            };
            pool_gradient(
                context.isa,
                &self.windows,
                &grads,
                &inputs,
                &bands.band(sums, rows.clone(), size[1]),
            );
            let to = Planes::dense(result.skip(planes.start * size[0] * size[1]), planes.len(), size);
            lanes_to_planes(
                context.isa,
                &bands.band(sums.src(), rows.clone(), size[1]).pixels,
                [rows.start, 0],
                &to,
                &Finish::default(),
            );
        });
        Ok(())
    }
}

/// The gradient has a plane in each lane, so any window and stride is plain vector arithmetic. A task
/// owns a band of input rows, and visits every window that reaches it.
struct GradientBands {
    axes: [PoolingAxis; 2],
    lanes: usize,
    rows: Parts,
}

impl GradientBands {
    fn new(windows: &Windows, lanes: usize) -> Self {
        let [vertical, horizontal] = windows.axes;
        let limit = (1024 / horizontal.input).max(vertical.window.saturating_mul(4));
        Self { axes: windows.axes, lanes, rows: Parts::at_most(vertical.input, 1, limit) }
    }

    fn outputs_reaching(&self, rows: &Range<usize>) -> Range<usize> {
        let axis = self.axes[0];
        let first = (rows.start + axis.before + 1).saturating_sub(axis.window).div_ceil(axis.stride);
        first.min(axis.outputs)..(rows.end + axis.before).div_ceil(axis.stride).min(axis.outputs)
    }

    fn row_floats(&self, width: usize) -> usize {
        width.next_multiple_of(self.lanes).saturating_mul(self.lanes)
    }

    fn band<Data>(&self, data: Data, rows: Range<usize>, width: usize) -> Band<Data> {
        Band {
            pixels: Pixels {
                data,
                size: [rows.len(), width],
                row: self.row_floats(width),
                column: self.lanes,
                ahead: 0,
            },
            rows,
        }
    }

    /// Floats for the output's gradient, the input and the input's gradient.
    fn buffers(&self) -> [usize; 3] {
        let [vertical, horizontal] = self.axes;
        let rows = self.rows.longest();
        let outputs = ((rows + vertical.window) / vertical.stride + 1).min(vertical.outputs);
        [
            (outputs, horizontal.outputs),
            ((rows + 2 * vertical.window).min(vertical.input), horizontal.input),
            (rows, horizontal.input),
        ]
        .map(|(rows, width)| self.row_floats(width).saturating_mul(rows))
    }
}
