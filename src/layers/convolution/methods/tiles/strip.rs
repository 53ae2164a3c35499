//! Cuts some tiles into rectangles, which pass through scratch memory one panel of channels at a time.

use super::Tiling;
use crate::layers::split::{Region, regions, unravel};
use crate::simd::PANEL;
use std::ops::Range;

/// Transformed tiles of up to [`PANEL`] channels.
#[derive(Clone, Copy)]
pub struct Spectra<Data> {
    pub data: Data,
    pub position: usize,
    pub tile: usize,
}

/// Which tiles of which channels.
#[derive(Clone)]
pub struct Selection {
    pub group: usize,
    pub channels: Range<usize>,
    pub tiles: Range<usize>,
}

#[derive(Clone, Copy)]
pub enum Tensor {
    Input,
    Output,
}

/// In planes, long rows matter more to the speed of memory than the level-1 cache does.
const PLANAR_STRIP_PIXELS: usize = 1200;
const INTERLEAVED_STRIP_PIXELS: usize = 400;

/// The rectangle of tiles that is transformed at a time, with channels in the lanes.
#[derive(Clone, Copy)]
pub struct Strip {
    tiles: [usize; 2],
    rows: usize,
    /// Pixels from row to row. Odd, so that a column spreads over the cache sets.
    pub pitch: usize,
    points: usize,
}

impl Strip {
    /// Floats for the pixels, for a row of tiles between its two passes, and for planes with gaps removed.
    pub fn buffers(&self) -> [usize; 3] {
        [self.rows, self.points, self.rows].map(|rows| rows * self.pitch * PANEL)
    }

    pub fn floats(&self) -> usize {
        self.buffers().iter().sum()
    }
}

impl Tiling {
    pub(super) fn strip(&self) -> Strip {
        let advance = self.advance();
        let fitting =
            |i: usize, room: usize| (room.saturating_sub(self.points[i]) / advance[i] + 1).min(self.grid[i]);
        let side = |i: usize, tiles: usize| (tiles - 1) * advance[i] + self.points[i];
        let most =
            if self.geometry.has_planar_input() { PLANAR_STRIP_PIXELS } else { INTERLEAVED_STRIP_PIXELS };
        let columns = self.grid[1].div_ceil(self.grid[1].div_ceil(fitting(1, most / self.points[0])));
        let pitch = side(1, columns).next_multiple_of(self.isa.lanes()) + 1;
        let rows = fitting(0, most / pitch);
        Strip { tiles: [rows, columns], rows: side(0, rows), pitch, points: self.points[0] }
    }

    /// The real image of a region, and the first of its outputs.
    pub(super) fn locate(&self, region: &Region) -> (usize, [usize; 2]) {
        let [image, y, x] =
            unravel(region.image, [self.geometry.images(), self.lattices[0], self.lattices[1]]);
        let first = |i: usize, lattice: usize| {
            lattice + region.start[i] * self.outputs[i] * self.geometry.axes[i].dilation
        };
        (image, [first(0, y), first(1, x)])
    }

    /// The regions of a selection, each with the wrapping distance to the one that is visited next. That is the
    /// first of the next panel after the last.
    pub(super) fn regions(
        &self,
        selection: &Selection,
        tensor: Tensor,
    ) -> impl Iterator<Item = (Region, usize)> {
        let geometry = &self.geometry;
        let tiles = self.strip().tiles;
        let (strides, step) = match tensor {
            Tensor::Input => (geometry.input_strides(), geometry.all_axes().map(|axis| axis.stride)),
            Tensor::Output => (geometry.output_strides(), geometry.all_axes().map(|axis| axis.target_step)),
        };
        let spread = if let Tensor::Input = tensor { self.spread } else { 1 };
        let corner = move |region: &Region| {
            let (image, first) = self.locate(region);
            let [sample, z, y, x] = geometry.outputs_at(image, first, [1, 1]).start;
            let along = |i: usize, index: usize| index.wrapping_mul(step[i]).wrapping_mul(strides[1 + i]);
            let in_plane = along(1, y).wrapping_add(along(2, x)).wrapping_mul(spread);
            (sample * strides[0]).wrapping_add(along(0, z)).wrapping_add(in_plane)
        };
        let mut all = regions(selection.tiles.clone(), self.grid, tiles).peekable();
        let next_panel =
            all.peek().map_or(0, corner).wrapping_add(strides[5].wrapping_mul(selection.channels.len()));
        std::iter::from_fn(move || {
            let region = all.next()?;
            Some((region, all.peek().map_or(next_panel, corner).wrapping_sub(corner(&region))))
        })
    }
}
