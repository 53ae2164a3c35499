//! The usual square windows in one pass: a vector of them slides down the plane, and reduces each row once.

use super::{Reduction, Windows, across, combine, identity};
use crate::runtime::blocks::L1_FLOATS;
use crate::simd::{Dst, Grid, Isa, LINE_FLOATS, Simd, Src, dispatch};
use std::ops::Range;

pub fn serves(windows: &Windows) -> bool {
    let [vertical, horizontal] = windows.axes.map(|axis| (axis.window, axis.stride));
    vertical == horizontal && matches!(vertical, (2, 2) | (3, 1 | 2))
}

/// As [`super::pool`].
pub fn pool(isa: Isa, windows: &Windows, input: Src, rows: &Range<usize>, output: Dst) {
    let axis = windows.axes[1];
    dispatch!(isa.fitting(axis.outputs), simd => match (windows.kind, axis.window, axis.stride) {
        (Reduction::Max, 2, _) => bands::<_, true, 2, 2>(simd, windows, input, rows, output),
        (Reduction::Max, _, 1) => bands::<_, true, 3, 1>(simd, windows, input, rows, output),
        (Reduction::Max, ..) => bands::<_, true, 3, 2>(simd, windows, input, rows, output),
        (_, 2, _) => bands::<_, false, 2, 2>(simd, windows, input, rows, output),
        (_, _, 1) => bands::<_, false, 3, 1>(simd, windows, input, rows, output),
        _ => bands::<_, false, 3, 2>(simd, windows, input, rows, output),
    });
}

#[inline(always)]
fn bands<S: Simd, const MAX: bool, const SIDE: usize, const STRIDE: usize>(
    simd: S,
    windows: &Windows,
    input: Src,
    rows: &Range<usize>,
    output: Dst,
) {
    let [vertical, horizontal] = windows.axes;
    let width = horizontal.input;
    let area = vertical.input * horizontal.input;
    let band = (L1_FLOATS / (STRIDE * width)).max(2 * (SIDE - STRIDE)).max(1);
    let ahead = L1_FLOATS.max(band * STRIDE * width);
    let mut plane = rows.start / vertical.outputs;
    let mut y = rows.start % vertical.outputs;
    let mut done = 0;
    while done < rows.len() {
        let count = band.min(vertical.outputs - y).min(rows.len() - done);
        let lines = input.skip(plane * area).rows([(1, 0), (vertical.input, width)], width);
        // The last column first, because it spills into the rows below.
        for vector in (0..horizontal.outputs.div_ceil(S::LANES)).rev() {
            let first = vector * S::LANES;
            let column = Column {
                windows,
                lines,
                rows: y..y + count,
                first,
                ahead,
                target: output.skip(done * horizontal.outputs + first),
            };
            let x = (first * STRIDE) as isize - horizontal.before as isize;
            if x >= 0 && x as usize + STRIDE * S::LANES + if SIDE == 2 { 0 } else { SIDE - 1 } <= width {
                column.slide::<S, MAX, SIDE, STRIDE, true>(simd, x);
            } else {
                column.slide::<S, MAX, SIDE, STRIDE, false>(simd, x);
            }
        }
        (plane, y) = if y + count == vertical.outputs { (plane + 1, 0) } else { (plane, y + count) };
        done += count;
    }
}

/// One vector of outputs in each of some rows.
struct Column<'a> {
    windows: &'a Windows,
    lines: Grid<'a, f32, false, 2>,
    rows: Range<usize>,
    first: usize,
    ahead: usize,
    /// Runs on to the end of the task's output.
    target: Dst<'a>,
}

impl Column<'_> {
    #[inline(always)]
    fn slide<S: Simd, const MAX: bool, const SIDE: usize, const STRIDE: usize, const INSIDE: bool>(
        &self,
        simd: S,
        x: isize,
    ) {
        let [vertical, horizontal] = self.windows.axes;
        let mut lines =
            self.lines.padded_walk([0, 0], (self.rows.start * STRIDE) as isize - vertical.before as isize);
        let nothing = simd.splat(identity(MAX));
        let mut divisors = simd.splat(SIDE as f32);
        if !MAX {
            let start = x + horizontal.before as isize;
            let [first, end] = horizontal.counted.map(|position| position as isize - start);
            let starts = simd.scale_add(simd.lane_numbers(), STRIDE as f32, simd.zero());
            let overhang = (SIDE as isize - end) as f32;
            let before = simd.max(simd.sub(simd.splat(first as f32), starts), simd.zero());
            let after = simd.max(simd.add(simd.splat(overhang), starts), simd.zero());
            divisors = simd.max(simd.sub(divisors, simd.add(before, after)), simd.splat(1.0));
        }
        // The rows that a window shares with the one above.
        let mut older = nothing;
        let mut newer = nothing;
        for _ in STRIDE..SIDE {
            (older, newer) = (newer, self.reduce::<S, MAX, SIDE, STRIDE, INSIDE>(simd, lines.step(), x));
        }
        for (line, y) in self.rows.clone().enumerate() {
            let mut value = self.reduce::<S, MAX, SIDE, STRIDE, INSIDE>(simd, lines.step(), x);
            let last = if STRIDE == 2 {
                self.reduce::<S, MAX, SIDE, STRIDE, INSIDE>(simd, lines.step(), x)
            } else {
                value
            };
            value = combine::<S, MAX>(simd, value, if STRIDE == 2 { last } else { older });
            if SIDE == 3 {
                value = combine::<S, MAX>(simd, value, newer);
            }
            (older, newer) = (newer, last);
            if !MAX {
                value = simd.div(value, simd.mul(divisors, simd.splat(vertical.divisor(y))));
            }
            self.target.prefetch(line * horizontal.outputs + self.ahead / (STRIDE * STRIDE));
            self.target.store_clipped(simd, line * horizontal.outputs, value);
        }
    }

    #[inline(always)]
    fn reduce<S: Simd, const MAX: bool, const SIDE: usize, const STRIDE: usize, const INSIDE: bool>(
        &self,
        simd: S,
        line: Option<Src>,
        x: isize,
    ) -> S::Vector {
        let Some(line) = line else { return simd.splat(identity(MAX)) };
        for part in 0..(STRIDE * S::LANES).div_ceil(LINE_FLOATS) {
            line.prefetch(self.ahead + self.first * STRIDE + part * LINE_FLOATS);
        }
        across::<S, MAX, STRIDE, INSIDE>(simd, line, x, STRIDE, SIDE)
    }
}
