//! Any depthwise window, straight from a channels-last input. A row of outputs sums some lines of inputs, each under
//! one row of taps.

use crate::kernels::epilogue::InRegisters;
use crate::kernels::window::within;
use crate::simd::{Dst, GridShape, Isa, LINE_FLOATS, Simd, Src, dispatch};
use std::ops::Range;

/// Vectors of channels that go together. A pixel has at least this many.
pub const VECTORS: usize = 4;
/// Outputs that share each load of a weight, where their windows meet no padding.
pub const PIXELS: usize = 3;

/// Taps that share each load of an output's gradient.
const TAPS: usize = 3;

/// Where a line starts in the input, and where the weights of its first tap lie.
#[derive(Clone, Copy, Default)]
pub struct Line {
    pub input: usize,
    pub weights: usize,
}

/// Some outputs of one row.
pub struct Row<'a> {
    pub input: Src<'a>,
    pub lines: &'a [Line],
    pub channels: usize,
    /// Between neighbouring inputs.
    pub pitch: usize,
    /// Pixels in a line.
    pub width: usize,
    /// The pixel under the first tap of the first output.
    pub start: isize,
    pub stride: usize,
    pub dilation: usize,
    pub taps: usize,
    /// Between the weights of neighbouring taps.
    pub tap_step: isize,
    pub outputs: usize,
    /// Between neighbouring outputs.
    pub output_step: usize,
}

impl Row<'_> {
    /// Where the channels of a tap start in a line.
    #[inline(always)]
    fn under(&self, output: usize, tap: usize) -> usize {
        (self.start + (output * self.stride + tap * self.dilation) as isize) as usize * self.pitch
    }

    #[inline(always)]
    fn weights_of(&self, line: &Line, tap: usize) -> usize {
        line.weights.wrapping_add_signed(tap as isize * self.tap_step)
    }
}

pub fn correlate_lines(isa: Isa, row: &Row, kernel: Src, epilogue: &InRegisters, result: Dst) {
    let room = row.width.saturating_sub((row.taps - 1) * row.dilation);
    let inside = within(row.start, row.stride, room, row.outputs);
    dispatch!(isa, simd => {
        let mut x = 0;
        while x < row.outputs {
            let target = result.skip(x * row.output_step);
            if x >= inside.start && x + PIXELS <= inside.end {
                sum_pixels::<_, PIXELS>(simd, row, (x, 0..row.taps), kernel, epilogue, target);
                x += PIXELS;
            } else {
                let taps = within(row.start + (x * row.stride) as isize, row.dilation, row.width, row.taps);
                sum_pixels::<_, 1>(simd, row, (x, taps), kernel, epilogue, target);
                x += 1;
            }
        }
    });
}

#[inline(always)]
fn sum_pixels<S: Simd, const COUNT: usize>(
    simd: S,
    row: &Row,
    (x, taps): (usize, Range<usize>),
    kernel: Src,
    epilogue: &InRegisters,
    result: Dst,
) {
    let block = VECTORS * S::LANES;
    let step = if COUNT > 1 { row.stride * row.pitch } else { 0 };
    let shape = GridShape::new([(COUNT, step)], block);
    for first in (0..row.channels).step_by(block) {
        // The last block overlaps its neighbour.
        let first = first.min(row.channels - block);
        let mut sums = [[simd.zero(); VECTORS]; COUNT];
        if let Some(bias) = epilogue.bias {
            sums = [bias.load_vectors(simd, first); COUNT];
        }
        // The last line is the one that no earlier row has read. Meanwhile it fetches for the next outputs.
        if let Some(line) = row.lines.last().filter(|_| COUNT > 1) {
            let next = line.input + row.under(x, row.taps - 1) + COUNT * step + first;
            for start in (0..block).step_by(LINE_FLOATS) {
                for pixel in 0..COUNT {
                    row.input.prefetch(next + pixel * step + start);
                    result.prefetch((COUNT + pixel) * row.output_step + first + start);
                }
            }
        }
        for line in row.lines {
            for tap in taps.clone() {
                let pixels = row.input.shaped(line.input + row.under(x, tap) + first, &shape);
                let weights = kernel.part(row.weights_of(line, tap) + first, block);
                for vector in 0..VECTORS {
                    let weight = weights.load(simd, vector * S::LANES);
                    for pixel in 0..COUNT {
                        let value = pixels.at([pixel]).load(simd, vector * S::LANES);
                        sums[pixel][vector] = simd.pin(simd.mul_add(value, weight, sums[pixel][vector]));
                    }
                }
            }
        }
        epilogue.function.apply_if_cheap(simd, sums.as_flattened_mut());
        for pixel in 0..COUNT {
            result.store_vectors(simd, pixel * row.output_step + first, sums[pixel]);
        }
    }
}

/// Adds the row's share of the kernel's gradient, for some `channels`, to `sums`. There each tap has whole blocks of
/// vectors, of which the last holds the last channels, and so may repeat some.
pub fn add_gradient_of_lines(isa: Isa, row: &Row, channels: &Range<usize>, grad_output: Src, sums: Dst) {
    dispatch!(isa, simd => differentiate(simd, row, channels, grad_output, sums));
}

#[inline(always)]
fn differentiate<S: Simd>(simd: S, row: &Row, channels: &Range<usize>, grad_output: Src, sums: Dst) {
    let live =
        |tap: usize| within(row.start + (tap * row.dilation) as isize, row.stride, row.width, row.outputs);
    let gradient = Gradient { row, channels, grad_output, sums };
    let grouped = row.taps - row.taps % TAPS;
    for first in (0..grouped).step_by(TAPS) {
        // Later taps leave the padding sooner, and meet it again sooner.
        let start = live(first).start;
        let shared = start..live(first + TAPS - 1).end.max(start);
        gradient.add::<S, TAPS>(simd, first, shared.clone());
        for tap in first..first + TAPS {
            let own = live(tap);
            gradient.add::<S, 1>(simd, tap, own.start..own.end.min(shared.start));
            gradient.add::<S, 1>(simd, tap, shared.end..own.end);
        }
    }
    for tap in grouped..row.taps {
        gradient.add::<S, 1>(simd, tap, live(tap));
    }
}

struct Gradient<'a> {
    row: &'a Row<'a>,
    channels: &'a Range<usize>,
    grad_output: Src<'a>,
    sums: Dst<'a>,
}

impl Gradient<'_> {
    /// For `COUNT` taps from `tap` on, none of which meets padding at these outputs.
    #[inline(always)]
    fn add<S: Simd, const COUNT: usize>(&self, simd: S, tap: usize, outputs: Range<usize>) {
        if !outputs.is_empty() {
            simd.enter(
                #[inline(always)]
                move || self.add_products::<S, COUNT>(simd, tap, outputs),
            );
        }
    }

    #[inline(always)]
    fn add_products<S: Simd, const COUNT: usize>(&self, simd: S, tap: usize, outputs: Range<usize>) {
        let Self { row, channels, grad_output, sums } = *self;
        let block = VECTORS * S::LANES;
        let input_step = row.stride.saturating_mul(row.pitch);
        let input_shape = GridShape::new(
            [(outputs.len(), input_step), (COUNT, row.dilation.saturating_mul(row.pitch))],
            block,
        );
        let grad_shape = GridShape::new([(outputs.len(), row.output_step)], block);
        for (number, line) in row.lines.iter().enumerate() {
            // The last line is the one that no earlier row has read. Meanwhile it fetches for the next outputs.
            let fetches = tap == 0 && number + 1 == row.lines.len();
            for place in (0..channels.len()).step_by(block) {
                let first = (channels.start + place).min(channels.end - block);
                let inputs =
                    row.input.shaped(line.input + row.under(outputs.start, tap) + first, &input_shape);
                let grads = grad_output.shaped(outputs.start * row.output_step + first, &grad_shape);
                let mut products = [[simd.zero(); VECTORS]; COUNT];
                for x in 0..outputs.len() {
                    for start in (0..if fetches { block } else { 0 }).step_by(LINE_FLOATS) {
                        inputs.at([x, 0]).prefetch(row.outputs.wrapping_mul(input_step).wrapping_add(start));
                        grads.at([x]).prefetch(row.outputs * row.output_step + start);
                    }
                    for vector in 0..VECTORS {
                        let grad = grads.at([x]).load(simd, vector * S::LANES);
                        for index in 0..COUNT {
                            let input = inputs.at([x, index]).load(simd, vector * S::LANES);
                            products[index][vector] =
                                simd.pin(simd.mul_add(input, grad, products[index][vector]));
                        }
                    }
                }
                for index in 0..COUNT {
                    let target = sums.part(row.weights_of(line, tap + index) + place, block);
                    for vector in 0..VECTORS {
                        let at = vector * S::LANES;
                        target.store(simd, at, simd.add(target.load(simd, at), products[index][vector]));
                    }
                }
            }
        }
    }
}
