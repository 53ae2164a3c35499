//! Transposes between planes and pixels that hold one plane in each vector lane.

use super::epilogue::InRegisters;
use super::window::Planes;
use crate::simd::{Dst, GridShape, Isa, PANEL, Simd, Src, dispatch};

/// A rectangle of pixels. A pixel holds its planes side by side, rounded up to whole vectors.
#[derive(Clone, Copy)]
pub struct Pixels<Data> {
    pub data: Data,
    pub size: [usize; 2],
    pub row: usize,
    pub column: usize,
    /// The wrapping distance from each element of the planes to one that a later call will want.
    pub ahead: usize,
}

impl<Data> Pixels<Data> {
    /// One row, which later calls continue.
    pub fn line(data: Data, len: usize, column: usize) -> Self {
        Self { data, size: [1, len], row: 0, column, ahead: len.min(4 * PANEL) }
    }
}

/// Fills `to` from the rectangle at `start`, with zeros wherever that leaves the plane.
///
/// Spare lanes are zero. Each row may be written up to a whole number of vectors' worth of pixels.
pub fn planes_to_lanes(isa: Isa, from: &Planes<Src>, start: [isize; 2], to: &Pixels<Dst>) {
    dispatch!(isa, simd => gather(simd, from, start, to));
}

#[inline(always)]
fn gather<S: Simd>(simd: S, from: &Planes<Src>, start: [isize; 2], to: &Pixels<Dst>) {
    let Planes { size: [height, width], .. } = *from;
    let Pixels { size: [rows, columns], ahead, .. } = *to;
    let zero = simd.zero();
    let from = *from;
    let to = *to;
    let square_of_pixels = GridShape::new([(S::LANES, to.column)], S::LANES);
    let left = (-start[1]).clamp(0, columns as isize) as usize;
    let right = (width as isize - start[1]).clamp(left as isize, columns as isize) as usize;
    // The last square overlaps its neighbour, so that only a narrow rectangle needs masks.
    let is_wide = right - left >= S::LANES;
    let last = if is_wide { right } else { columns.next_multiple_of(S::LANES) }.saturating_sub(S::LANES);
    for first in (0..from.count).step_by(S::LANES) {
        let planes = S::LANES.min(from.count - first);
        let lines = GridShape::new([(planes, from.stride)], width);
        for row in 0..rows {
            let y = (start[0] + row as isize) as usize;
            let pixels = to.data.skip(first + row * to.row);
            let inside = if y < height { left..right } else { 0..0 };
            for column in inside.clone().step_by(S::LANES) {
                let column = column.min(last);
                let x = start[1] + column as isize;
                let mut square = simd.square(zero);
                let mut lines = from.data.walk(first * from.stride + y * from.row, &lines);
                if is_wide && planes == S::LANES {
                    for lane in 0..S::LANES {
                        let line = lines.step();
                        line.prefetch((x as usize).wrapping_add(ahead));
                        square[lane] = line.load(simd, x as usize);
                    }
                } else {
                    for lane in 0..S::LANES {
                        if lane < planes {
                            let line = lines.step();
                            line.prefetch((x as usize).wrapping_add(ahead));
                            square[lane] = line.load_clipped(simd, x, zero);
                        }
                    }
                }
                let square = simd.transpose(square);
                let mut pixels = pixels.walk(column * to.column, &square_of_pixels);
                for column in 0..S::LANES {
                    pixels.step().store(simd, 0, square[column]);
                }
            }
            for padding in [0..inside.start, inside.end..columns] {
                for column in padding {
                    pixels.store(simd, column * to.column, zero);
                }
            }
        }
    }
}

/// What [`lanes_to_planes`] does besides copying.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    pub epilogue: InRegisters<'a>,
    /// Add to what the planes hold.
    pub accumulate: bool,
}

/// Writes `from` to the rectangle at `start`, and tells whether every value in `from` was finite.
pub fn lanes_to_planes(
    isa: Isa,
    from: &Pixels<Src>,
    start: [usize; 2],
    to: &Planes<Dst>,
    finish: &Finish,
) -> bool {
    if from.size[1] >= isa.lanes() && to.count.is_multiple_of(isa.lanes()) && !finish.accumulate {
        dispatch!(isa, simd => scatter::<_, true>(simd, from, start, to, finish))
    } else {
        dispatch!(isa, simd => scatter::<_, false>(simd, from, start, to, finish))
    }
}

/// `WHOLE` promises full squares that only need storing.
#[inline(always)]
fn scatter<S: Simd, const WHOLE: bool>(
    simd: S,
    from: &Pixels<Src>,
    start: [usize; 2],
    to: &Planes<Dst>,
    finish: &Finish,
) -> bool {
    let from = *from;
    let to = *to;
    let zero = simd.zero();
    let Pixels { size: [rows, columns], ahead, .. } = from;
    let Finish { epilogue: InRegisters { bias, function }, accumulate } = *finish;
    let taken = if WHOLE { S::LANES } else { columns.min(S::LANES) };
    // Zero times the sum of everything: NaN from the first value that is not finite.
    let mut probe = zero;
    for first in (0..to.count).step_by(S::LANES) {
        let planes = if WHOLE { S::LANES } else { S::LANES.min(to.count - first) };
        let squares = columns + 1 - taken;
        let source = from
            .data
            .skip(first)
            .rows([(rows, from.row), (squares, from.column), (taken, from.column)], S::LANES);
        let corner = to.data.skip(first * to.stride + start[0] * to.row + start[1]);
        let target = corner.rows([(rows, to.row), (squares, 1), (planes, to.stride)], taken);
        let bias =
            if let Some(bias) = bias { bias.load_or(simd, first as isize, zero) } else { simd.splat(-0.0) };
        for row in 0..rows {
            for column in (0..columns).step_by(S::LANES) {
                // The last square overlaps its neighbour rather than storing part of a vector.
                let x = column.min(squares - 1);
                let mut pixels = source.walk([row, x, 0]);
                let mut square = simd.square(zero);
                let mut sums = [simd.splat(-0.0); 2];
                for index in 0..S::LANES {
                    if index < taken {
                        square[index] = simd.add(pixels.step().load(simd, 0), bias);
                        sums[index % 2] = simd.add(sums[index % 2], square[index]);
                    }
                }
                probe = simd.mul_add(simd.add(sums[0], sums[1]), zero, probe);
                function.apply_if_cheap(simd, square.as_mut());
                let square = simd.transpose(square);
                let mut lines = target.walk([row, x, 0]);
                // What the previous square has added must not be added again.
                let is_new = simd.greater(simd.lane_numbers(), simd.splat((column - x) as f32 - 0.5));
                for lane in 0..planes {
                    let line = lines.step();
                    let mut value = square[lane];
                    if !WHOLE && accumulate {
                        value = simd.add(simd.select(is_new, value, zero), line.load_or(simd, 0, zero));
                    }
                    line.prefetch(ahead);
                    line.store_clipped(simd, 0, value);
                }
            }
        }
    }
    simd.sum(probe) == 0.0
}
