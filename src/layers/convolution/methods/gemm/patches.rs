//! The matrix of input patches that implicit GEMM multiplies, built one cache-sized block at a time.
//!
//! It has a row for each input channel and tap, and a column for each output pixel of the batch.

use crate::kernels::gemm::Prefetch;
use crate::kernels::window::{Buffer, Planes, Window, copy_window};
use crate::layers::convolution::geometry::Geometry;
use crate::layers::split::{Region, regions, unravel};
use crate::runtime::settings;
use crate::simd::{Dst, Isa, PANEL, Src};
use std::ops::Range;

/// Whether the input is too large to be in any cache.
pub fn is_from_memory(geometry: &Geometry) -> bool {
    geometry.lens()[0] >= 8 * settings().l2_floats
}

pub struct Patches<'a> {
    pub geometry: &'a Geometry,
    pub isa: Isa,
    pub input: Src<'a>,
    pub group: usize,
    pub pixels: Range<usize>,
}

impl<'a> Patches<'a> {
    pub fn regions(&self) -> impl Iterator<Item = Region> + use<> {
        regions(self.pixels.clone(), self.geometry.each(|axis| axis.outputs), [usize::MAX; 2])
    }

    /// The matrix from row `first` on where it lies in the input, for pointwise pixels of one image.
    pub fn in_place(&self, first: usize) -> Src<'a> {
        let plane = self.geometry.pixels();
        let planes =
            self.geometry.input_planes(self.input, [self.pixels.start / plane, 0], self.group, first..first);
        planes.data.skip(self.pixels.start % plane)
    }

    /// The input under `rows`, as far as it lies in the first image. Nothing if the whole input is in cache.
    pub fn source(&self, rows: Range<usize>) -> Prefetch<'a> {
        let geometry = &self.geometry;
        let plane = self.geometry.pixels();
        let [vertical, horizontal] = self.geometry.axes;
        if !is_from_memory(geometry) || rows.is_empty() {
            return Prefetch::Nothing;
        }
        let image = self.pixels.start / plane;
        let first = self.pixels.start % plane;
        let under = |pixel: usize, tap: [usize; 2]| {
            let window =
                geometry.input_window(tap, [pixel / horizontal.outputs, pixel % horizontal.outputs], [1, 1]);
            let [y, x] = [(0, vertical), (1, horizontal)]
                .map(|(i, axis)| window.start[i].clamp(0, axis.input as isize - 1) as usize);
            y * horizontal.input + x
        };
        let start = under(first, [0, 0]);
        let last = under(plane.min(first + self.pixels.len()) - 1, geometry.each(|axis| axis.taps - 1));
        let channels = rows.start / geometry.taps()..rows.end.div_ceil(geometry.taps());
        let planes =
            geometry.input_planes(self.input, [image, geometry.stack.taps - 1], self.group, channels);
        Prefetch::Runs {
            data: planes.data.skip(start),
            count: planes.count,
            stride: planes.stride,
            len: last.saturating_sub(start) + PANEL,
        }
    }

    /// Copies `rows` to `block`. A row of `block` needs room for a vector after its last column.
    pub fn copy(&self, rows: Range<usize>, block: Dst, row_stride: usize) {
        let geometry = self.geometry;
        let taps = self.geometry.taps();
        for region in self.regions() {
            // One copy serves a tap in all channels.
            for row in rows.clone().take(taps) {
                let channel = row / taps;
                let tap = row % taps;
                let count = (rows.end - row).div_ceil(taps);
                let [z, y, x] = unravel(tap, geometry.all_axes().map(|axis| axis.taps));
                let planes = geometry.input_planes(
                    self.input,
                    [region.image, z],
                    self.group,
                    channel..channel + count,
                );
                let window = geometry.input_window([y, x], region.start, region.size);
                let data = block.skip((row - rows.start) * row_stride + region.offset);
                let to = Buffer { data, plane: taps * row_stride, row: region.size[1] };
                if region.size[0] == 1 && (0..planes.size[0] as isize).contains(&window.start[0]) {
                    // The copy is fastest down a column, so the channels take the place of the rows.
                    let data = planes.data.skip(window.start[0] as usize * planes.row);
                    let size = [count, planes.size[1]];
                    let window = Window {
                        start: [0, window.start[1]],
                        step: [1, window.step[1]],
                        size: [count, region.size[1]],
                    };
                    copy_window(
                        self.isa,
                        &Planes { data, count: 1, size, row: planes.stride, ..planes },
                        &window,
                        &Buffer { row: to.plane, ..to },
                    );
                } else {
                    copy_window(self.isa, &planes, &window, &to);
                }
            }
        }
    }
}
