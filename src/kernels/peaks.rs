//! Finds peaks: the largest magnitude among some floats, or NaN if they hold one.

use super::reduce::largest_lane;
use super::window::{Planes, Window};
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

/// Vectors of a row that go through all planes together.
const VECTORS: usize = 4;

/// Raises each float of `map` to the peak of one pixel's planes. The window lies inside them. The map has its size,
/// and room for a vector after that.
pub fn raise_pixel_peaks(isa: Isa, planes: &Planes<Src>, window: &Window, map: Dst) {
    let Window { start, step, size: [rows, columns] } = *window;
    let corner = start[0] as usize * planes.row + start[1] as usize * planes.column;
    let [below, beside] = [step[0].saturating_mul(planes.row), step[1].saturating_mul(planes.column)];
    let [rows, len] =
        if below == columns.wrapping_mul(beside) { [1, rows * columns] } else { [rows, columns] };
    dispatch!(isa, simd => for row in 0..rows {
        let line = Line { data: planes.data.skip(corner + row * below), len, beside, planes };
        let map = map.skip(row * len);
        if planes.stride == 1 && planes.count > 1 {
            line.of_interleaved(simd, map);
        } else if beside > simd.lanes() || len <= simd.lanes() / beside {
            line.of_planar::<_, 1>(simd, map);
        } else {
            line.of_planar::<_, VECTORS>(simd, map);
        }
    });
}

/// `len` pixels that lie `beside` apart.
struct Line<'a> {
    data: Src<'a>,
    len: usize,
    beside: usize,
    planes: &'a Planes<Src<'a>>,
}

impl Line<'_> {
    /// Reads whole vectors, and ignores the lanes between and after the pixels.
    #[inline(always)]
    fn of_planar<S: Simd, const N: usize>(&self, simd: S, map: Dst) {
        let Planes { count, stride, .. } = *self.planes;
        let span = N * S::LANES;
        let zero = simd.zero();
        let pixels_in_span = span.div_ceil(self.beside);
        let mut values = [0.0; VECTORS * PANEL];
        let values = Dst::new(&mut values);
        for first in (0..self.len).step_by(pixels_in_span) {
            let data = self.data.skip(first * self.beside);
            let mut peaks = [zero; N];
            let whole = if (count - 1) * stride + span <= data.len() { count } else { 0 };
            let spans = data.rows([(whole, stride)], span);
            for plane in 0..whole {
                for vector in 0..N {
                    peaks[vector] =
                        simd.raise_peak(peaks[vector], spans.at([plane]).load(simd, vector * S::LANES));
                }
            }
            for plane in whole..count {
                for vector in 0..N {
                    let at = (plane * stride + vector * S::LANES) as isize;
                    peaks[vector] = simd.raise_peak(peaks[vector], data.load_or(simd, at, zero));
                }
            }
            let pixels = pixels_in_span.min(self.len - first);
            if pixels == span {
                let old = map.load_vectors::<S, N>(simd, first);
                map.store_vectors(simd, first, each!(simd, i < N => simd.raise_peak(old[i], peaks[i])));
                continue;
            }
            values.store_vectors(simd, 0, peaks);
            for pixel in 1..if self.beside > 1 { pixels } else { 0 } {
                values.set(pixel, values.get(pixel * self.beside));
            }
            for at in (0..pixels).step_by(S::LANES) {
                raise(simd, map.skip(first + at), values.load(simd, at), pixels - at);
            }
        }
    }

    #[inline(always)]
    fn of_interleaved<S: Simd>(&self, simd: S, map: Dst) {
        let count = self.planes.count;
        let zero = simd.zero();
        let whole = count / S::LANES;
        for first in (0..self.len).step_by(S::LANES) {
            let last = S::LANES.min(self.len - first) - 1;
            let pixels = self.data.skip(first * self.beside).rows([(last + 1, self.beside)], count);
            let mut square = simd.square(zero);
            for vector in 0..whole {
                for pixel in 0..S::LANES {
                    let channels = pixels.at([pixel.min(last)]).rows([(whole, S::LANES)], S::LANES);
                    square[pixel] = simd.raise_peak(square[pixel], channels.at([vector]).load(simd, 0));
                }
            }
            if whole * S::LANES < count {
                for pixel in 0..S::LANES {
                    let rest =
                        pixels.at([pixel.min(last)]).load_clipped(simd, (whole * S::LANES) as isize, zero);
                    square[pixel] = simd.raise_peak(square[pixel], rest);
                }
            }
            let square = simd.transpose(square);
            let mut peaks = square[0];
            for lane in 1..S::LANES {
                peaks = simd.raise_peak(peaks, square[lane]);
            }
            raise(simd, map.skip(first), peaks, last + 1);
        }
    }
}

/// Raises the first `count` floats of `map`, or a whole vector of them.
#[inline(always)]
fn raise<S: Simd>(simd: S, map: Dst, peaks: S::Vector, count: usize) {
    let counts = simd.greater(simd.splat(count as f32), simd.lane_numbers());
    map.store(simd, 0, simd.raise_peak(map.load(simd, 0), simd.select(counts, peaks, simd.zero())));
}

/// The smallest and the largest magnitude among some floats.
#[derive(Clone, Copy)]
pub struct Extremes {
    /// Arbitrary if the peak is NaN.
    pub lowest: f32,
    pub peak: f32,
}

/// Of a rectangle that is not empty, in a matrix with `row` floats from row to row.
pub fn extremes(isa: Isa, data: Src, row: usize, [rows, columns]: [usize; 2]) -> Extremes {
    dispatch!(isa, simd => find_extremes(simd, data, row, [rows, columns]))
}

#[inline(always)]
fn find_extremes<S: Simd>(simd: S, data: Src, row: usize, [rows, columns]: [usize; 2]) -> Extremes {
    let [rows, columns] = if row == columns { [1, rows * columns] } else { [rows, columns] };
    let lines = data.rows([(rows, row)], columns);
    let first = simd.splat(data.get(0));
    let mut lowest = simd.splat(f32::INFINITY);
    let mut peak = simd.zero();
    let span = VECTORS * S::LANES;
    for row in 0..rows {
        let spans = lines.at([row]).rows([(columns / span, span)], span);
        for index in 0..columns / span {
            let values = spans.at([index]).load_vectors::<S, VECTORS>(simd, 0);
            let [a, b, c, d] = each!(simd, i < VECTORS => simd.raise_peak(simd.zero(), values[i]));
            lowest = simd.min(lowest, simd.min(simd.min(a, b), simd.min(c, d)));
            peak = simd.raise_peak(peak, simd.raise_peak(simd.raise_peak(a, b), simd.raise_peak(c, d)));
        }
        for at in (columns - columns % span..columns).step_by(S::LANES) {
            let magnitudes = simd.raise_peak(simd.zero(), lines.at([row]).load_or(simd, at as isize, first));
            (lowest, peak) = (simd.min(lowest, magnitudes), simd.raise_peak(peak, magnitudes));
        }
    }
    for _ in 0..S::LANES.ilog2() {
        lowest = simd.min(simd.evens(lowest, lowest), simd.odds(lowest, lowest));
        peak = simd.raise_peak(simd.evens(peak, peak), simd.odds(peak, peak));
    }
    Extremes { lowest: simd.to_array(lowest)[0], peak: simd.to_array(peak)[0] }
}

/// Of a span that is not empty.
pub fn peak(isa: Isa, data: Src) -> f32 {
    extremes(isa, data, 0, [1, data.len()]).peak
}

/// How far some floats reach below zero, and above it. The second is NaN if any is.
pub fn reaches(isa: Isa, floats: Src) -> [f32; 2] {
    dispatch!(isa, simd => {
        let group = VECTORS * simd.lanes();
        let mut lowest = [simd.zero(); VECTORS];
        let mut highest = lowest;
        for first in (0..floats.len()).step_by(group) {
            let values = match floats.len() - first >= group {
                true => floats.load_vectors(simd, first),
                false => each!(simd, i < VECTORS => floats.load_clipped(simd, (first + i * simd.lanes()) as isize, simd.zero())),
            };
            lowest = each!(simd, i < VECTORS => simd.min(lowest[i], values[i]));
            highest = each!(simd, i < VECTORS => simd.max_or_nan(highest[i], values[i]));
        }
        let mut reaches = [0.0; 2];
        for (reach, extremes) in reaches.iter_mut().zip([lowest, highest]) {
            let mut peak = simd.zero();
            for vector in 0..VECTORS {
                peak = simd.raise_peak(peak, extremes[vector]);
            }
            *reach = largest_lane(simd, peak);
        }
        reaches
    })
}

/// Replaces each NaN, and each magnitude from `limit` up, by zero. `values` is whole vectors.
pub fn clear_from(isa: Isa, limit: f32, values: Dst) {
    dispatch!(isa, simd => for at in (0..values.len()).step_by(simd.lanes()) {
        let value = values.load(simd, at);
        let is_below = simd.greater(simd.splat(limit), simd.raise_peak(simd.zero(), value));
        values.store(simd, at, simd.select(is_below, value, simd.zero()));
    });
}
