//! Transposes between planes and pixels that hold one plane in each vector lane.

use super::window::Planes;
use super::{Epilogue, relu::leaky};
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// A rectangle of pixels. A pixel holds its planes side by side, rounded up to whole vectors.
#[derive(Clone, Copy)]
pub struct Pixels<Data> {
    pub data: Data,
    pub size: [usize; 2],
    pub row: usize,
    pub column: usize,
}

/// Fills `to` from the rectangle at `start`, with zeros wherever that leaves the plane.
///
/// Spare lanes repeat the last plane. Each row is written up to a whole number of vectors' worth of pixels.
pub fn planes_to_lanes(isa: Isa, from: &Planes<Src>, start: [isize; 2], to: &Pixels<Dst>) {
    dispatch!(isa, simd => gather(simd, from, start, to));
}

#[inline(always)]
fn gather<S: Simd>(simd: S, from: &Planes<Src>, start: [isize; 2], to: &Pixels<Dst>) {
    let [height, width] = from.size;
    let (rows, squares) = (to.size[0], to.size[1].div_ceil(S::LANES));
    for first in (0..from.count).step_by(S::LANES) {
        let planes = S::LANES.min(from.count - first);
        let source =
            from.data.skip(first * from.stride).rows([(planes, from.stride), (height, from.row)], width);
        let axes = [(rows, to.row), (squares, S::LANES * to.column), (S::LANES, to.column)];
        let target = to.data.skip(first).rows(axes, S::LANES);
        for row in 0..rows {
            let y = (start[0] + row as isize) as usize;
            for index in 0..squares {
                let x = start[1] + (index * S::LANES) as isize;
                let mut square = simd.square(simd.zero());
                if y < height {
                    if planes < S::LANES {
                        for lane in 0..S::LANES {
                            square[lane] =
                                source.at([lane.min(planes - 1), y]).load_clipped(simd, x, simd.zero());
                        }
                    } else if x >= 0 && x as usize + S::LANES <= width {
                        for lane in 0..S::LANES {
                            square[lane] = source.at([lane, y]).load(simd, x as usize);
                        }
                    } else {
                        for lane in 0..S::LANES {
                            square[lane] = source.at([lane, y]).load_clipped(simd, x, simd.zero());
                        }
                    }
                    square = simd.transpose(square);
                }
                for column in 0..S::LANES {
                    target.at([row, index, column]).store(simd, 0, square[column]);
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
    let ([rows, columns], zero) = (from.size, simd.zero());
    let Finish { epilogue: Epilogue { bias, slope }, accumulate } = *finish;
    // Zero times each square's sum: NaN from the first value that is not finite.
    let mut probe = zero;
    for first in (0..to.count).step_by(S::LANES) {
        let planes = S::LANES.min(to.count - first);
        let source = from.data.skip(first).rows([(rows, from.row), (columns, from.column)], S::LANES);
        let corner = first * to.stride + start[0] * to.row + start[1];
        let target = to.data.skip(corner).rows([(planes, to.stride), (rows, to.row)], columns);
        let bias =
            if let Some(bias) = bias { bias.load_or(simd, first as isize, zero) } else { simd.splat(-0.0) };
        for row in 0..rows {
            for x in (0..columns).step_by(S::LANES) {
                // The last square overlaps its neighbour rather than storing part of a vector.
                let x = if accumulate { x } else { x.min(columns.saturating_sub(S::LANES)) };
                let whole = x + S::LANES <= columns;
                let mut square = simd.square(zero);
                if whole {
                    let pixels = from.data.skip(first + row * from.row + x * from.column);
                    let pixels = pixels.rows([(S::LANES, from.column)], S::LANES);
                    for column in 0..S::LANES {
                        square[column] = pixels.at([column]).load(simd, 0);
                    }
                } else {
                    for column in 0..S::LANES {
                        square[column] = source.at([row, (x + column).min(columns - 1)]).load(simd, 0);
                    }
                }
                let mut poison = zero;
                for column in 0..S::LANES {
                    poison = simd.mul_add(square[column], zero, poison);
                    square[column] = simd.add(square[column], bias);
                }
                probe = simd.add(probe, poison);
                if let Some(slope) = slope {
                    for column in 0..S::LANES {
                        square[column] = leaky(simd, square[column], square[column], simd.splat(slope));
                    }
                }
                let square = simd.transpose(square);
                if whole && planes == S::LANES && !accumulate {
                    for lane in 0..S::LANES {
                        target.at([lane, row]).store(simd, x, square[lane]);
                    }
                    continue;
                }
                let mut spilled = simd.square(zero);
                for lane in 0..S::LANES {
                    spilled[lane] = square[lane];
                }
                for lane in 0..planes {
                    let (line, mut value) = (target.at([lane, row]), spilled[lane]);
                    if accumulate {
                        value = simd.add(value, line.load_or(simd, x as isize, zero));
                    }
                    line.store_clipped(simd, x, value);
                }
            }
        }
    }
    simd.sum(probe) == 0.0
}
