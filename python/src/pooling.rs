//! The kinds of pooling that PyTorch needs and NNPACK's interface lacks: volumes, channels-last, and indices.

use crate::memory::{operand, result};
use crate::require;
use crate::threads::{by_rows, rows_each, share_out};
use pyo3::prelude::*;
use std::ops::Range;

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
        require(volume <= i32::MAX as usize, "a plane is too large")?;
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
            let is_max = matches!(pooling.kind, Kind::Max);
            output.fill(if is_max { f32::NEG_INFINITY } else { 0.0 });
            for (x, pixel) in output.chunks_exact_mut(channels).enumerate() {
                let columns = axes[2].inputs(x, width);
                for z in slices.clone() {
                    for y in lines.clone() {
                        let start = ((image * depth + z) * height + y) * width;
                        for column in columns.clone() {
                            let pairs = pixel.iter_mut().zip(&input[(start + column) * channels..][..channels]);
                            if is_max {
                                pairs.for_each(|(best, &value)| *best = if value > *best || value.is_nan() { value } else { *best });
                            } else {
                                pairs.for_each(|(sum, value)| *sum += value);
                            }
                        }
                    }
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
        // For each tap of a row: the first output that it serves, how many, and the first one's input.
        let taps: Vec<[usize; 3]> = (padding.saturating_sub((outputs[2] - 1) * stride)..window.min(width + padding))
            .map(|tap| {
                let first = padding.saturating_sub(tap).div_ceil(stride);
                let end = (width + padding - tap).div_ceil(stride).min(outputs[2]);
                [first, end.saturating_sub(first), first * stride + tap - padding]
            })
            .filter(|&[_, count, _]| count > 0)
            .collect();
        let mut places = vec![0i32; outputs[2]];
        for (row, (values, indices)) in values.chunks_mut(outputs[2]).zip(indices.chunks_mut(outputs[2])).enumerate() {
            let plane = &input[row / outputs[1] / outputs[0] * depth * height * width..];
            places.fill(-1);
            for z in axes[0].inputs(row / outputs[1] % outputs[0], depth) {
                for y in axes[1].inputs(row % outputs[1], height) {
                    for &[first, count, column] in &taps {
                        let start = (z * height + y) * width + column;
                        let (values, places) = (&mut values[first..][..count], &mut places[first..][..count]);
                        match stride {
                            1 => challenge(plane, start, 1, values, places),
                            2 => challenge(plane, start, 2, values, places),
                            _ => challenge(plane, start, stride, values, places),
                        }
                    }
                }
            }
            indices.iter_mut().zip(&places).for_each(|(index, &place)| *index = place.into());
        }
    }
}

/// Sets one more input against the best of each window so far. A negative place has had none yet.
#[inline(always)]
fn challenge(plane: &[f32], start: usize, stride: usize, values: &mut [f32], places: &mut [i32]) {
    const LANES: usize = 8;
    let count = values.len();
    let meet = |value: f32, index: usize, best: &mut f32, place: &mut i32| {
        let wins = (value > *best) | value.is_nan() | (*place < 0);
        (*best, *place) = if wins { (value, (start + index * stride) as i32) } else { (*best, *place) };
    };
    // Meeting an input twice changes nothing, so the last vector may overlap its neighbour.
    if count >= LANES && start + count * stride <= plane.len() {
        for first in (0..count).step_by(LANES).map(|first| first.min(count - LANES)) {
            let inputs = &plane[start + first * stride..][..LANES * stride];
            let mut best: [f32; LANES] = std::array::from_fn(|lane| values[first..][..LANES][lane]);
            let mut place: [i32; LANES] = std::array::from_fn(|lane| places[first..][..LANES][lane]);
            (0..LANES).for_each(|lane| {
                meet(inputs[lane * stride], first + lane, &mut best[lane], &mut place[lane])
            });
            values[first..][..LANES].copy_from_slice(&best);
            places[first..][..LANES].copy_from_slice(&place);
        }
    } else {
        (0..count).for_each(|index| {
            meet(plane[start + index * stride], index, &mut values[index], &mut places[index])
        });
    }
}
