//! The matrix of input patches that implicit GEMM multiplies, built one cache-sized block at a time.
//!
//! It has a row for each input channel and tap, and a column for each output pixel of the batch.

use super::geometry::Geometry;
use crate::kernels::window::{Buffer, Planes, Window, copy_window};
use crate::layers::split::{Region, regions};
use crate::simd::{Dst, Isa, Src};
use std::ops::Range;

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
            self.geometry.input_planes(self.input, self.pixels.start / plane, self.group, first..first);
        planes.data.skip(self.pixels.start % plane)
    }

    /// Copies `rows` to `block`. A row of `block` needs room for a vector after its last column.
    pub fn copy(&self, rows: Range<usize>, block: Dst, row_stride: usize) {
        let (geometry, taps, width) = (self.geometry, self.geometry.taps(), self.geometry.axes[1].taps);
        for region in self.regions() {
            // One copy serves a tap in all channels.
            for row in rows.clone().take(taps) {
                let (channel, tap, count) = (row / taps, row % taps, (rows.end - row).div_ceil(taps));
                let planes: Planes<_> =
                    geometry.input_planes(self.input, region.image, self.group, channel..channel + count);
                let window = geometry.input_window([tap / width, tap % width], region.start, region.size);
                let data = block.skip((row - rows.start) * row_stride + region.offset);
                let to = Buffer { data, plane: taps * row_stride, row: region.size[1] };
                if region.size[0] == 1 && (0..planes.size[0] as isize).contains(&window.start[0]) {
                    // The copy is fastest down a column, so the channels take the place of the rows.
                    let (data, size) =
                        (planes.data.skip(window.start[0] as usize * planes.row), [count, planes.size[1]]);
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
