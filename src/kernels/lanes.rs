//! Transposes between planes and pixels that hold one plane in each vector lane.

use super::window::Planes;
use super::{Epilogue, relu::leaky};
use crate::simd::{Dst, Isa, PANEL, Shape, Simd, Src, dispatch};

/// A rectangle of pixels. A pixel holds its planes side by side, rounded up to whole vectors.
#[derive(Clone, Copy)]
pub struct Pixels<Data> {
    pub data: Data,
    pub size: [usize; 2],
    pub row: usize,
    pub column: usize,
    /// How far beyond each element of the planes lies one that a later call will want.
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
/// Spare lanes are zero. Each row is written up to a whole number of vectors' worth of pixels.
pub fn planes_to_lanes(isa: Isa, from: &Planes<Src>, start: [isize; 2], to: &Pixels<Dst>) {
    dispatch!(isa, simd => gather(simd, from, start, to));
}

#[inline(always)]
fn gather<S: Simd>(simd: S, from: &Planes<Src>, start: [isize; 2], to: &Pixels<Dst>) {
    let (Planes { size: [height, width], .. }, Pixels { size: [rows, columns], ahead, .. }, zero) =
        (*from, *to, simd.zero());
    let (from, to) = (*from, *to);
    let pixels = Shape::new([(S::LANES, to.column)], S::LANES);
    for first in (0..from.count).step_by(S::LANES) {
        let planes = S::LANES.min(from.count - first);
        let lines = Shape::new([(planes, from.stride)], width);
        for row in 0..rows {
            let y = (start[0] + row as isize) as usize;
            for column in (0..columns).step_by(S::LANES) {
                let (x, mut square) = (start[1] + column as isize, simd.square(zero));
                if y < height {
                    let mut lines = from.data.walk(first * from.stride + y * from.row, &lines);
                    if planes < S::LANES {
                        for lane in 0..S::LANES {
                            if lane < planes {
                                square[lane] = lines.step().load_clipped(simd, x, zero);
                            }
                        }
                    } else if width >= S::LANES && x as usize <= width - S::LANES {
                        for lane in 0..S::LANES {
                            let line = lines.step();
                            line.prefetch(x as usize + ahead);
                            square[lane] = line.load(simd, x as usize);
                        }
                    } else {
                        for lane in 0..S::LANES {
                            square[lane] = lines.step().load_clipped(simd, x, zero);
                        }
                    }
                    square = simd.transpose(square);
                }
                let mut pixels = to.data.walk(first + row * to.row + column * to.column, &pixels);
                for column in 0..S::LANES {
                    pixels.step().store(simd, 0, square[column]);
                }
            }
        }
    }
}

/// What [`lanes_to_planes`] does besides copying.
#[derive(Clone, Copy, Default)]
pub struct Finish<'a> {
    pub epilogue: Epilogue<'a>,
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
    dispatch!(isa, simd => scatter(simd, from, start, to, finish))
}

#[inline(always)]
fn scatter<S: Simd>(
    simd: S,
    from: &Pixels<Src>,
    start: [usize; 2],
    to: &Planes<Dst>,
    finish: &Finish,
) -> bool {
    let (from, to, zero) = (*from, *to, simd.zero());
    let (
        Pixels { size: [rows, columns], ahead, .. },
        Finish { epilogue: Epilogue { bias, slope }, accumulate },
    ) = (from, *finish);
    let taken = columns.min(S::LANES);
    let pixels = Shape::new([(taken, from.column)], S::LANES);
    // Zero times the sum of everything: NaN from the first value that is not finite.
    let mut probe = zero;
    for first in (0..to.count).step_by(S::LANES) {
        let planes = S::LANES.min(to.count - first);
        let (lines, corner) =
            (Shape::new([(planes, to.stride)], taken), first * to.stride + start[0] * to.row + start[1]);
        let bias =
            if let Some(bias) = bias { bias.load_or(simd, first as isize, zero) } else { simd.splat(-0.0) };
        for row in 0..rows {
            for column in (0..columns).step_by(S::LANES) {
                // The last square overlaps its neighbour rather than storing part of a vector.
                let x = column.min(columns - taken);
                let (mut pixels, mut square) =
                    (from.data.walk(first + row * from.row + x * from.column, &pixels), simd.square(zero));
                let mut sum = simd.splat(-0.0);
                for index in 0..S::LANES {
                    if taken == S::LANES || index < taken {
                        square[index] = simd.add(pixels.step().load(simd, 0), bias);
                        sum = simd.add(sum, square[index]);
                    }
                }
                probe = simd.mul_add(sum, zero, probe);
                if let Some(slope) = slope {
                    for index in 0..S::LANES {
                        square[index] = leaky(simd, square[index], square[index], simd.splat(slope));
                    }
                }
                let (square, mut lines) =
                    (simd.transpose(square), to.data.walk(corner + row * to.row + x, &lines));
                if taken == S::LANES && planes == S::LANES && !accumulate {
                    for lane in 0..S::LANES {
                        let line = lines.step();
                        line.prefetch(ahead);
                        line.store(simd, 0, square[lane]);
                    }
                    continue;
                }
                let mut spilled = simd.square(zero);
                for lane in 0..S::LANES {
                    spilled[lane] = square[lane];
                }
                // What the previous square has added must not be added again.
                let is_new = simd.greater(simd.lane_numbers(), simd.splat((column - x) as f32 - 0.5));
                for lane in 0..planes {
                    let (line, mut value) = (lines.step(), spilled[lane]);
                    if accumulate {
                        value = simd.add(simd.select(is_new, value, zero), line.load_or(simd, 0, zero));
                    }
                    line.store_clipped(simd, 0, value);
                }
            }
        }
    }
    simd.sum(probe) == 0.0
}
