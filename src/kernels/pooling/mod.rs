//! Maximum and average pooling.

mod gradient;
mod indices;
mod pixels;
mod runs;
mod sliding;

pub use gradient::{Band, pool_gradient};
pub use indices::find_maxima;
pub use pixels::pool_pixels;
pub use runs::{Numbered, Runs, SLACK, divide_by_areas, reduce_runs};

use super::reduce::sum;
use super::window::load_stepped;
use super::window_axis::WindowAxis;
use crate::runtime::blocks::L1_FLOATS;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};
use std::ops::Range;

/// What a window is reduced to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Max,
    Average,
}

impl WindowAxis {
    /// Whether neighbouring windows go in the lanes. Otherwise the inputs of one window do.
    fn is_across_lanes(&self) -> bool {
        self.outputs > 1 && self.stride <= 4 && self.window <= 4 * PANEL && self.before <= 4 * PANEL
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub kind: Reduction,
    /// Vertical, then horizontal. Neither is dilated.
    pub axes: [WindowAxis; 2],
}

impl Windows {
    /// The margin before a row that has been reduced vertically, the row's stride, and the rows in a band.
    fn band(&self) -> (usize, usize, usize) {
        let axis = self.axes[1];
        let (margin, reach) = if axis.is_across_lanes() {
            (
                axis.before.next_multiple_of(PANEL),
                axis.outputs.next_multiple_of(PANEL) * axis.stride + axis.window,
            )
        } else {
            (0, 0)
        };
        let pitch = margin + reach.max(axis.input).next_multiple_of(PANEL);
        (margin, pitch, (L1_FLOATS / 2 / pitch).max(1))
    }

    pub fn scratch_floats(&self) -> usize {
        let (_, pitch, rows) = self.band();
        (rows + 1) * pitch
    }
}

/// Computes some output rows, counted through all planes, into `output`, which holds just those.
pub fn pool(isa: Isa, windows: &Windows, input: Src, rows: Range<usize>, output: Dst, scratch: Dst) {
    let rows = &rows;
    if sliding::serves(windows) {
        return sliding::pool(isa, windows, input, rows, output);
    }
    dispatch!(isa, simd => match windows.kind {
        Reduction::Max => pool_rows::<_, true>(simd, windows, input, rows, output, scratch),
        _ => pool_rows::<_, false>(simd, windows, input, rows, output, scratch),
    });
}

#[inline(always)]
fn combine<S: Simd, const MAX: bool>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    if MAX { simd.max_or_nan(a, b) } else { simd.add(a, b) }
}

const fn identity(max: bool) -> f32 {
    if max { f32::NEG_INFINITY } else { 0.0 }
}

/// Reduces a band of rows vertically, and then horizontally. A whole band, so that the second pass does
/// not wait for the stores of the first.
#[inline(always)]
fn pool_rows<S: Simd, const MAX: bool>(
    simd: S,
    windows: &Windows,
    input: Src,
    rows: &Range<usize>,
    output: Dst,
    mut scratch: Dst,
) {
    let [vertical, horizontal] = windows.axes;
    let (margin, pitch, band) = windows.band();
    let width = horizontal.input;
    if vertical.input == 1
        && vertical.window == 1
        && vertical.outputs == 1
        && vertical.before == 0
        && !horizontal.is_across_lanes()
    {
        for (index, row) in rows.clone().enumerate() {
            reduce_windows::<S, MAX>(
                simd,
                windows,
                input.part(row * width, width),
                1.0,
                output.skip(index * horizontal.outputs),
            );
        }
        return;
    }
    let divisors = scratch.take(pitch);
    let lines = scratch.part(0, band.min(rows.len()) * pitch);
    lines.fill(identity(MAX));
    if !MAX && horizontal.is_across_lanes() {
        (0..pitch).for_each(|x| divisors.set(x, horizontal.divisor(x)));
    }
    let mut plane = rows.start / vertical.outputs;
    let mut y = rows.start % vertical.outputs;
    for first in (0..rows.len()).step_by(band) {
        let count = band.min(rows.len() - first);
        let mut band_y = y;
        for line in 0..count {
            let inputs = vertical.inputs(y);
            let source = input.skip((plane * vertical.input + inputs.start) * width);
            let target = lines.skip(line * pitch + margin);
            reduce_rows::<S, MAX>(simd, source, inputs.len(), width, target);
            (plane, y) = if y + 1 == vertical.outputs { (plane + 1, 0) } else { (plane, y + 1) };
        }
        for line in 0..count {
            let target = output.skip((first + line) * horizontal.outputs);
            let divisor = if MAX { 1.0 } else { vertical.divisor(band_y) };
            band_y = if band_y + 1 == vertical.outputs { 0 } else { band_y + 1 };
            if !horizontal.is_across_lanes() {
                reduce_windows::<S, MAX>(simd, windows, lines.src().skip(line * pitch), divisor, target);
                continue;
            }
            let source = lines.src().skip(line * pitch + margin - horizontal.before);
            let row = Row { source, axis: &horizontal, divisors: divisors.src(), divisor, target };
            match horizontal.stride {
                1 => row.reduce::<S, MAX, 1>(simd),
                2 => row.reduce::<S, MAX, 2>(simd),
                4 => row.reduce::<S, MAX, 4>(simd),
                _ => row.reduce::<S, MAX, 0>(simd),
            }
        }
    }
}

#[inline(always)]
fn reduce_rows<S: Simd, const MAX: bool>(simd: S, source: Src, count: usize, width: usize, target: Dst) {
    let nothing = simd.splat(identity(MAX));
    let whole = width / S::LANES;
    let vectors = source.rows([(count, width), (whole, S::LANES)], S::LANES);
    let results = target.rows([(whole, S::LANES)], S::LANES);
    for vector in 0..whole {
        let mut value = if count > 0 { vectors.at([0, vector]).load(simd, 0) } else { nothing };
        for row in 1..count {
            value = combine::<S, MAX>(simd, value, vectors.at([row, vector]).load(simd, 0));
        }
        results.at([vector]).store(simd, 0, value);
    }
    if !width.is_multiple_of(S::LANES) {
        let tails = source
            .skip(if count > 0 { whole * S::LANES } else { 0 })
            .rows([(count, width)], width % S::LANES);
        let mut value = if count > 0 { tails.at([0]).load_clipped(simd, 0, nothing) } else { nothing };
        for row in 1..count {
            value = combine::<S, MAX>(simd, value, tails.at([row]).load_clipped(simd, 0, nothing));
        }
        target.store(simd, whole * S::LANES, value);
    }
}

/// Reduces the windows at `x`, `x + stride`, … of one row. The constants are those of [`load_stepped`].
#[inline(always)]
fn across<S: Simd, const MAX: bool, const STEP: usize, const INSIDE: bool>(
    simd: S,
    row: Src,
    x: isize,
    stride: usize,
    window: usize,
) -> S::Vector {
    let is_paired = STEP == 2 && window > 1;
    let mut value = if is_paired {
        let low = load_stepped::<S, 1, INSIDE>(simd, row, x, 1, identity(MAX));
        let high = load_stepped::<S, 1, INSIDE>(simd, row, x + S::LANES as isize, 1, identity(MAX));
        combine::<S, MAX>(simd, simd.evens(low, high), simd.odds(low, high))
    } else {
        load_stepped::<S, STEP, INSIDE>(simd, row, x, stride, identity(MAX))
    };
    for tap in 1 + isize::from(is_paired)..window as isize {
        value = combine::<S, MAX>(
            simd,
            value,
            load_stepped::<S, STEP, INSIDE>(simd, row, x + tap, stride, identity(MAX)),
        );
    }
    value
}

/// A padded row whose windows go in the lanes.
struct Row<'a> {
    source: Src<'a>,
    axis: &'a WindowAxis,
    divisors: Src<'a>,
    divisor: f32,
    /// Runs on to the end of the task's output, so that a vector may spill into rows that are still to come.
    target: Dst<'a>,
}

impl Row<'_> {
    #[inline(always)]
    fn reduce<S: Simd, const MAX: bool, const STEP: usize>(&self, simd: S) {
        let window = self.axis.window;
        let stride = if STEP == 0 { self.axis.stride } else { STEP };
        let vectors = self.axis.outputs.div_ceil(S::LANES);
        let spans = self.source.rows([(vectors, stride * S::LANES)], stride * S::LANES + window - 1);
        for vector in 0..vectors {
            let span = spans.at([vector]);
            let mut value = across::<S, MAX, STEP, true>(simd, span, 0, stride, window);
            if !MAX {
                value = simd.div(
                    value,
                    simd.mul(self.divisors.load(simd, vector * S::LANES), simd.splat(self.divisor)),
                );
            }
            self.target.store_clipped(simd, vector * S::LANES, value);
        }
    }
}

/// One window at a time, with its inputs in the lanes.
#[inline(always)]
fn reduce_windows<S: Simd, const MAX: bool>(simd: S, windows: &Windows, row: Src, divisor: f32, target: Dst) {
    let axis = windows.axes[1];
    let nothing = simd.splat(identity(MAX));
    for x in 0..axis.outputs {
        let inputs = row.part(axis.inputs(x).start, axis.inputs(x).len());
        if MAX {
            let mut lanes = nothing;
            for at in (0..inputs.len() as isize).step_by(S::LANES) {
                lanes = simd.max_or_nan(lanes, inputs.load_or(simd, at, nothing));
            }
            for _ in 0..S::LANES.ilog2() {
                lanes = simd.max_or_nan(simd.evens(lanes, lanes), simd.odds(lanes, lanes));
            }
            target.set(x, simd.to_array(lanes)[0]);
        } else {
            target.set(x, sum(simd, inputs) as f32 / (divisor * axis.divisor(x)));
        }
    }
}
