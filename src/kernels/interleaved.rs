//! Moves rectangles between interleaved planes and pixels that hold one plane in each lane. Unlike
//! [`lanes`](super::lanes), it has nothing to transpose.

use super::epilogue::Epilogue;
use super::function::VECTORS;
use super::lanes::Pixels;
use super::window::{Planes, Window, within};
use crate::simd::{Dst, GridShape, Isa, Simd, Src, dispatch};

/// Copies the window, with zeros wherever it leaves the plane. Whole vectors are written, with zeros in the
/// spare lanes, unless the copy `is_exact`.
pub fn interleaved_to_lanes(isa: Isa, from: &Planes<Src>, window: &Window, to: &Pixels<Dst>, is_exact: bool) {
    dispatch!(isa, simd => gather(simd, from, window, to, is_exact));
}

#[inline(always)]
fn gather<S: Simd>(simd: S, from: &Planes<Src>, window: &Window, to: &Pixels<Dst>, is_exact: bool) {
    let from = *from;
    let to = *to;
    let zero = simd.zero();
    let Window { start, step, size } = *window;
    let rows = within(start[0], step[0], from.size[0], size[0]);
    let columns = within(start[1], step[1], from.size[1], size[1]);
    for first in (0..from.count).step_by(S::LANES) {
        let planes = S::LANES.min(from.count - first);
        let source = GridShape::new([(columns.len(), step[1].saturating_mul(from.column))], planes);
        let target = GridShape::new([(size[1], to.column)], if is_exact { planes } else { S::LANES });
        for row in 0..size[0] {
            let mut pixels = to.data.walk(first + row * to.row, &target);
            if rows.contains(&row) && !columns.is_empty() {
                let y = (start[0] + (row * step[0]) as isize) as usize;
                let x = (start[1] + (columns.start * step[1]) as isize) as usize;
                let mut values = from.data.walk(first + y * from.row + x * from.column, &source);
                for _ in 0..columns.start {
                    pixels.step().store_clipped(simd, 0, zero);
                }
                for _ in 0..columns.len() {
                    let value = values.step();
                    value.prefetch(to.ahead);
                    pixels.step().store_clipped(simd, 0, value.load_or(simd, 0, zero));
                }
            }
            while pixels.left() > 0 {
                pixels.step().store_clipped(simd, 0, zero);
            }
        }
    }
}

/// Writes `from` to a window that lies inside the planes, and tells whether every value in `from` was finite. The
/// epilogue's residual lies as the planes do.
pub fn lanes_to_interleaved(
    isa: Isa,
    from: &Pixels<Src>,
    window: &Window,
    to: &Planes<Dst>,
    epilogue: &Epilogue,
) -> bool {
    dispatch!(isa, simd => scatter(simd, from, window, to, epilogue))
}

#[inline(always)]
fn scatter<S: Simd>(
    simd: S,
    from: &Pixels<Src>,
    window: &Window,
    to: &Planes<Dst>,
    epilogue: &Epilogue,
) -> bool {
    let from = *from;
    let to = *to;
    let zero = simd.zero();
    let Window { start, step, size: [rows, columns] } = *window;
    let Epilogue { scale, bias, residual, function } = *epilogue;
    let corner = start[0] as usize * to.row + start[1] as usize * to.column;
    let axes = [(rows, step[0].saturating_mul(to.row)), (columns, step[1].saturating_mul(to.column))];
    // Zero times the sum of everything: NaN from the first value that is not finite.
    let mut probe = zero;
    for first in (0..to.count).step_by(S::LANES) {
        let planes = S::LANES.min(to.count - first);
        let source = from.data.skip(first).rows([(rows, from.row), (columns, from.column)], S::LANES);
        let target = to.data.skip(corner + first).rows(axes, planes);
        let residual = residual.map(|residual| residual.skip(corner + first).rows(axes, planes));
        let scale = load_term(simd, scale, first, 1.0);
        let bias = load_term(simd, bias, first, -0.0);
        for row in 0..rows {
            let mut total = zero;
            for column in (0..columns).step_by(VECTORS) {
                // Spare vectors repeat the last pixel.
                let place = |index: usize| [row, (column + index).min(columns - 1)];
                let mut sums = each!(simd, i < VECTORS => source.at(place(i)).load(simd, 0));
                total = simd.add(total, simd.add(simd.add(sums[0], sums[1]), simd.add(sums[2], sums[3])));
                sums = each!(simd, i < VECTORS => simd.add(simd.mul(sums[i], scale), bias));
                if let Some(residual) = residual {
                    for i in 0..VECTORS {
                        let pixel = residual.at(place(i));
                        pixel.prefetch(from.ahead);
                        sums[i] = simd.add(sums[i], pixel.load_or(simd, 0, zero));
                    }
                }
                let results = function.of_vectors(simd, sums);
                for i in 0..VECTORS {
                    let pixel = target.at(place(i));
                    pixel.prefetch(from.ahead);
                    pixel.store_clipped(simd, 0, results[i]);
                }
            }
            probe = simd.mul_add(total, zero, probe);
        }
    }
    simd.sum(probe) == 0.0
}

/// A vector of an epilogue's values for each channel, or one that changes nothing.
#[inline(always)]
fn load_term<S: Simd>(simd: S, values: Option<Src>, first: usize, neutral: f32) -> S::Vector {
    let neutral = simd.splat(neutral);
    if let Some(values) = values { values.load_or(simd, first as isize, neutral) } else { neutral }
}
