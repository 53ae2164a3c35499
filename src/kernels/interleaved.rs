//! Moves rectangles between interleaved planes and pixels that hold one plane in each lane. Unlike
//! [`lanes`](super::lanes), it has nothing to transpose.

use super::epilogue::InRegisters;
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

/// Writes `from` to a window that lies inside the planes, and tells whether every value in `from` was finite.
pub fn lanes_to_interleaved(
    isa: Isa,
    from: &Pixels<Src>,
    window: &Window,
    to: &Planes<Dst>,
    epilogue: &InRegisters,
) -> bool {
    dispatch!(isa, simd => scatter(simd, from, window, to, epilogue))
}

#[inline(always)]
fn scatter<S: Simd>(
    simd: S,
    from: &Pixels<Src>,
    window: &Window,
    to: &Planes<Dst>,
    epilogue: &InRegisters,
) -> bool {
    let from = *from;
    let to = *to;
    let zero = simd.zero();
    let Window { start, step, size: [rows, columns] } = *window;
    let InRegisters { bias, function } = *epilogue;
    let corner = start[0] as usize * to.row + start[1] as usize * to.column;
    let strides = [step[0].saturating_mul(to.row), step[1].saturating_mul(to.column)];
    // Zero times the sum of everything: NaN from the first value that is not finite.
    let mut probe = zero;
    for first in (0..to.count).step_by(S::LANES) {
        let planes = S::LANES.min(to.count - first);
        let source = from.data.skip(first).rows([(rows, from.row), (columns, from.column)], S::LANES);
        let target = to.data.skip(corner + first).rows([(rows, strides[0]), (columns, strides[1])], planes);
        let bias =
            if let Some(bias) = bias { bias.load_or(simd, first as isize, zero) } else { simd.splat(-0.0) };
        for row in 0..rows {
            let mut values = source.walk([row, 0]);
            let mut pixels = target.walk([row, 0]);
            let mut sum = zero;
            for _ in 0..columns {
                let value = values.step().load(simd, 0);
                let pixel = pixels.step();
                sum = simd.add(sum, value);
                pixel.prefetch(from.ahead);
                pixel.store_clipped(simd, 0, function.if_cheap(simd, simd.add(value, bias)));
            }
            probe = simd.mul_add(sum, zero, probe);
        }
    }
    simd.sum(probe) == 0.0
}
