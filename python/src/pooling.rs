//! The kinds of pooling that PyTorch needs and NNPACK's interface lacks: volumes, channels-last, and indices.

use crate::memory::{operand, result};
use crate::require;
use crate::threads::{by_rows, rows_each, share_out};
use pyo3::prelude::*;
use std::ops::Range;

/// For finding indices, which are worked out in 32 bits, and whose buffers grow with the window and the row.
const MAX_PLANE: usize = 1 << 30;
const MAX_ROW: usize = 1 << 16;
const MAX_WINDOW: usize = 1 << 12;

#[derive(Clone, Copy)]
struct Axis {
    window: usize,
    stride: usize,
    padding: usize,
}

impl Axis {
    /// The inputs under an output's window.
    fn inputs(&self, output: usize, side: usize) -> Range<usize> {
        let start = output * self.stride;
        start.saturating_sub(self.padding)..(start + self.window - self.padding).min(side)
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Max,
    Average,
    AverageWithPadding,
}

/// Windows over up to three axes, each of which holds an input.
#[pyclass(frozen)]
#[derive(Clone)]
pub struct Pooling {
    axes: [Axis; 3],
    rank: usize,
    rounds_up: bool,
    kind: Kind,
}

fn three(sides: &[usize]) -> [usize; 3] {
    std::array::from_fn(|axis| (axis + sides.len()).checked_sub(3).map_or(1, |index| sides[index]))
}

#[pymethods]
impl Pooling {
    /// `counts_padding` is given for an average only, which cannot round up.
    #[new]
    fn new(
        window: Vec<usize>,
        stride: Vec<usize>,
        padding: Vec<usize>,
        rounds_up: bool,
        counts_padding: Option<bool>,
    ) -> PyResult<Self> {
        let rank = window.len();
        require(
            (1..=3).contains(&rank) && [stride.len(), padding.len()] == [rank; 2],
            "the lists do not match",
        )?;
        let mut axes = [Axis { window: 1, stride: 1, padding: 0 }; 3];
        for index in 0..rank {
            let axis = Axis { window: window[index], stride: stride[index], padding: padding[index] };
            let is_plausible =
                [axis.window, axis.stride].iter().all(|len| (1..=i32::MAX as usize).contains(len));
            require(
                is_plausible && axis.padding <= axis.window / 2,
                "a window, stride or padding is invalid",
            )?;
            axes[3 - rank + index] = axis;
        }
        require(!rounds_up || counts_padding.is_none(), "an average cannot round up")?;
        let kind = counts_padding
            .map_or(Kind::Max, |counts| if counts { Kind::AverageWithPadding } else { Kind::Average });
        Ok(Self { axes, rank, rounds_up, kind })
    }

    pub fn output_size(&self, sides: Vec<usize>) -> PyResult<Vec<usize>> {
        require(sides.len() == self.rank && !sides.contains(&0), "the input does not suit the windows")?;
        let side = |(axis, &side): (&Axis, &usize)| {
            let slack = if self.rounds_up { axis.stride - 1 } else { 0 };
            let room = (side + 2 * axis.padding + slack).checked_sub(axis.window);
            require(room.is_some(), "a window is larger than the padded input")?;
            Ok((room.unwrap_or(0) / axis.stride + 1).min((side + axis.padding).div_ceil(axis.stride)))
        };
        self.axes[3 - self.rank..].iter().zip(&sides).map(side).collect()
    }

    /// The largest input of each window of some planes, and its index in its plane. The first of equals wins, or
    /// the last NaN.
    fn maxima(
        &self,
        python: Python,
        planes: usize,
        sides: Vec<usize>,
        addresses: [usize; 3],
    ) -> PyResult<()> {
        let (sizes, outputs) = (three(&sides), three(&self.output_size(sides)?));
        let [volume, output_volume] = [sizes, outputs].map(|sides| sides.iter().product::<usize>());
        let Axis { window, stride, .. } = self.axes[2];
        require(sizes[2] <= MAX_ROW, "a row is too long")?;
        require(volume <= MAX_PLANE && window.max(stride) <= MAX_WINDOW, "a plane or a window is too large")?;
        // SAFETY: Python has checked the input against these sizes, and has just made the results.
        let (input, values, indices): (_, &mut [f32], &mut [i64]) = unsafe {
            let len = planes * output_volume;
            (operand(addresses[0], planes * volume)?, result(addresses[1], len)?, result(addresses[2], len)?)
        };
        python.detach(|| {
            let each = rows_each(planes, input.len());
            let parts = values.chunks_mut(each * output_volume).zip(indices.chunks_mut(each * output_volume));
            share_out(parts, |number, (values, indices)| {
                find_maxima(&self.axes, [sizes, outputs], &input[number * each * volume..], values, indices);
            });
        });
        Ok(())
    }
}

impl Pooling {
    /// For a batch that is channels-last.
    pub fn run(&self, input: &[f32], [sides, outputs]: [&[usize]; 2], channels: usize, output: &mut [f32]) {
        let sizes = [three(sides), three(outputs)];
        by_rows(output, sizes[1][2] * channels, input.len(), |first, rows| {
            pool_pixels(self, sizes, channels, input, first, rows)
        });
    }
}

vectorised! {
    fn pool_pixels(pooling: &Pooling, sizes: [[usize; 3]; 2], channels: usize, input: &[f32], first_row: usize, output: &mut [f32]) {
        let ([[depth, height, width], outputs], axes) = (sizes, &pooling.axes);
        for (row, output) in (first_row..).zip(output.chunks_mut(outputs[2] * channels)) {
            let image = row / outputs[1] / outputs[0];
            let (slices, lines) = (axes[0].inputs(row / outputs[1] % outputs[0], depth), axes[1].inputs(row % outputs[1], height));
            for (x, pixel) in output.chunks_exact_mut(channels).enumerate() {
                let columns = axes[2].inputs(x, width);
                let window = Window { input: &input[image * depth * height * width * channels..], sides: [height, width, channels], ranges: [slices.clone(), lines.clone(), columns.clone()] };
                match pooling.kind {
                    Kind::Max => window.reduce(pixel, f32::NEG_INFINITY, larger_or_nan),
                    _ => window.reduce(pixel, 0.0, |sum, value| sum + value),
                }
                let count = match pooling.kind {
                    Kind::Max => continue,
                    Kind::Average => slices.len() * lines.len() * columns.len(),
                    Kind::AverageWithPadding => axes.iter().map(|axis| axis.window).product(),
                };
                pixel.iter_mut().for_each(|sum| *sum /= count as f32);
            }
        }
    }


    fn find_maxima(axes: &[Axis; 3], sizes: [[usize; 3]; 2], input: &[f32], values: &mut [f32], indices: &mut [i64]) {
        let [[depth, height, width], outputs] = sizes;
        let Axis { window, stride, padding } = axes[2];
        // A row is dealt out by the phases of the stride, so that each tap meets neighbouring floats. Padding is −∞,
        // which never wins, and the spare floats let each tap end on a whole block.
        let columns = outputs[2].next_multiple_of(BLOCK);
        let pitch = columns + window.div_ceil(stride);
        let mut phases = vec![f32::NEG_INFINITY; stride.min(window) * pitch];
        let (mut best, mut places) = (vec![0.0; columns], vec![0; columns]);
        let corners: Vec<i32> = (0..columns).map(|x| (x * stride) as i32 - padding as i32).collect();
        for (row, (values, indices)) in values.chunks_mut(outputs[2]).zip(indices.chunks_mut(outputs[2])).enumerate() {
            let plane = &input[row / outputs[1] / outputs[0] * depth * height * width..];
            let (slices, lines) = (axes[0].inputs(row / outputs[1] % outputs[0], depth), axes[1].inputs(row % outputs[1], height));
            let first = ((slices.start * height + lines.start) * width) as i32;
            best.fill(f32::NEG_INFINITY);
            places.iter_mut().zip(&corners).for_each(|(place, &corner)| *place = first.wrapping_add(corner.max(0)));
            for z in slices {
                for y in lines.clone() {
                    let start = (z * height + y) * width;
                    for (phase, line) in phases.chunks_exact_mut(pitch).enumerate() {
                        let skipped = padding.saturating_sub(phase).div_ceil(stride);
                        let from = plane[start..start + width].get(skipped * stride + phase - padding..).unwrap_or_default();
                        deal(from, stride, &mut line[skipped..]);
                    }
                    for (phase, column) in (0..).flat_map(|column| (0..stride).map(move |phase| (phase, column))).take(window) {
                        let rivals = &phases[phase * pitch + column..][..columns];
                        challenge(rivals, (start + column * stride + phase) as i32, &corners, &mut best, &mut places);
                    }
                }
            }
            for ((value, index), &place) in values.iter_mut().zip(indices).zip(&places) {
                (*value, *index) = (plane[place as usize], place.into());
            }
        }
    }
}

#[inline(always)]
fn larger_or_nan(best: f32, value: f32) -> f32 {
    // A maximum instruction keeps a NaN in `best`, and the mask brings one in.
    let larger = if value > best { value } else { best };
    f32::from_bits(larger.to_bits() | u32::from(value.is_nan()).wrapping_neg())
}

/// The pixels of one window of a channels-last image.
struct Window<'a> {
    input: &'a [f32],
    /// The image's height, width and channels.
    sides: [usize; 3],
    ranges: [Range<usize>; 3],
}

impl Window<'_> {
    #[inline(always)]
    fn reduce(&self, pixel: &mut [f32], nothing: f32, combine: impl Fn(f32, f32) -> f32 + Copy) {
        let done = self.reduce_blocks::<32>(0, pixel, nothing, combine);
        let done = self.reduce_blocks::<8>(done, pixel, nothing, combine);
        self.reduce_blocks::<1>(done, pixel, nothing, combine);
    }

    /// Keeps blocks of channels in registers, from `first` on. Returns where the whole blocks end.
    #[inline(always)]
    fn reduce_blocks<const N: usize>(
        &self,
        mut first: usize,
        pixel: &mut [f32],
        nothing: f32,
        combine: impl Fn(f32, f32) -> f32,
    ) -> usize {
        let ([height, width, channels], [slices, lines, columns]) = (self.sides, &self.ranges);
        while first + N <= channels {
            let mut totals = [nothing; N];
            for z in slices.clone() {
                for y in lines.clone() {
                    for x in columns.clone() {
                        let values = &self.input[((z * height + y) * width + x) * channels + first..][..N];
                        (0..N).for_each(|lane| totals[lane] = combine(totals[lane], values[lane]));
                    }
                }
            }
            pixel[first..][..N].copy_from_slice(&totals);
            first += N;
        }
        first
    }
}

/// Windows of a row that go together.
const BLOCK: usize = 8;

/// Copies every `stride`-th float.
#[inline(always)]
fn deal(from: &[f32], stride: usize, to: &mut [f32]) {
    if stride == 2 {
        let (pairs, rest) = from.as_chunks::<2>();
        to.iter_mut().zip(pairs).for_each(|(slot, pair)| *slot = pair[0]);
        to.iter_mut().skip(pairs.len()).zip(rest).for_each(|(slot, &value)| *slot = value);
    } else {
        to.iter_mut().zip(from.iter().step_by(stride)).for_each(|(slot, &value)| *slot = value);
    }
}

/// Sets one more input against the best of each window so far. It lies `offset` from the window's corner, and after
/// all earlier ones.
#[inline(always)]
fn challenge(rivals: &[f32], offset: i32, corners: &[i32], best: &mut [f32], places: &mut [i32]) {
    let blocks = best.as_chunks_mut::<BLOCK>().0.iter_mut().zip(places.as_chunks_mut::<BLOCK>().0);
    for ((best, places), (rivals, corners)) in
        blocks.zip(rivals.as_chunks::<BLOCK>().0.iter().zip(corners.as_chunks::<BLOCK>().0))
    {
        let (rivals, corners, mut new_best, mut new_places) = (*rivals, *corners, *best, *places);
        for lane in 0..BLOCK {
            let wins = (rivals[lane] > new_best[lane]) | rivals[lane].is_nan();
            // Without a choice between old and new, which the compiler would make a slow masked store.
            new_best[lane] = larger_or_nan(new_best[lane], rivals[lane]);
            new_places[lane] = new_places[lane].max(corners[lane].wrapping_add(offset) & -i32::from(wins));
        }
        (*best, *places) = (new_best, new_places);
    }
}
