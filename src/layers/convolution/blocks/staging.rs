//! Copies the input under a cuboid of outputs and a chunk of the kernel into a block with zero padding, in which
//! any window is a sum of strides. A chunk has the axes `[input channel, z, y, x]`.

use crate::kernels::loops::{View, dense_strides, offset_of};
use crate::kernels::rearrange::{Mode, rearrange, rearrange_cycles};
use crate::kernels::window::within;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::axis::{Axis, greatest_common_divisor};
use crate::layers::convolution::geometry::places::{CHANNEL, Channels, GROUP};
use crate::layers::cuboid::Cuboid;
use crate::layers::split::unravel;
use crate::runtime::Costs;
use crate::simd::{Dst, Isa, LINE_FLOATS, PANEL, Src};
use std::ops::Range;

/// What lies side by side in the block.
#[derive(Clone, Copy, PartialEq)]
pub enum Innermost {
    Pixels,
    Channels,
    /// In whole vectors.
    Groups,
}

/// Where the inputs under some outputs lie.
#[derive(Clone, Copy)]
pub struct Staged<'a> {
    pub data: Src<'a>,
    pub pixel_strides: [usize; 4],
    pub chunk_strides: [usize; 4],
}

/// The inputs that one axis keeps: a section of `len` that lie `step` apart, for all taps or for each.
#[derive(Clone, Copy)]
struct Sampling {
    sections: usize,
    len: usize,
    step: usize,
    from_output_to_output: usize,
    from_tap_to_tap: usize,
}

impl Sampling {
    fn new(axis: &Axis, outputs: usize, taps: usize) -> Self {
        let stride = if outputs > 1 { axis.stride } else { 0 };
        let dilation = if taps > 1 { axis.dilation } else { 0 };
        let step = greatest_common_divisor(stride, dilation).max(1);
        let len = ((outputs - 1) * stride + (taps - 1) * dilation) / step + 1;
        if len <= outputs * taps {
            Self {
                sections: 1,
                len,
                step,
                from_output_to_output: stride / step,
                from_tap_to_tap: dilation / step,
            }
        } else {
            Self {
                sections: taps,
                len: outputs,
                step: stride,
                from_output_to_output: 1,
                from_tap_to_tap: outputs,
            }
        }
    }
}

/// The block for one cuboid and one chunk.
pub struct Staging<'a> {
    geometry: &'a Geometry,
    isa: Isa,
    pixels: Cuboid,
    chunk: Cuboid,
    groups: Range<usize>,
    samplings: [Sampling; 3],
    strides: [usize; 6],
    pub floats: usize,
}

/// A stride that does not crowd its elements into a few cache sets.
pub fn spread(stride: usize) -> usize {
    if stride.is_multiple_of(4 * LINE_FLOATS) { stride + LINE_FLOATS } else { stride }
}

impl<'a> Staging<'a> {
    pub fn new(
        geometry: &'a Geometry,
        isa: Isa,
        [pixels, chunk]: [Cuboid; 2],
        groups: Range<usize>,
        innermost: Innermost,
    ) -> Self {
        let axes = geometry.all_axes();
        let samplings = [0, 1, 2].map(|i| Sampling::new(axes[i], pixels.size[1 + i], chunk.size[1 + i]));
        let [z, y, x] = samplings.map(|sampling| sampling.sections * sampling.len);
        let lanes =
            if innermost == Innermost::Groups { groups.len().next_multiple_of(isa.lanes()) } else { 1 };
        let mut strides = dense_strides([pixels.size[0], z, y, x, 1, 1], [0, 1, 2, 3, GROUP, CHANNEL]);
        let volume = pixels.size[0] * z * y * x;
        let floats = if innermost == Innermost::Pixels {
            strides[CHANNEL] = spread(volume);
            chunk.size[0] * strides[CHANNEL]
        } else {
            let pixel =
                if innermost == Innermost::Groups { chunk.size[0] * lanes } else { spread(chunk.size[0]) };
            strides[..GROUP].iter_mut().for_each(|stride| *stride *= pixel);
            strides[CHANNEL] = lanes;
            volume * pixel
        };
        Self { geometry, isa, pixels, chunk, groups, samplings, strides, floats }
    }

    /// No smaller cuboid or chunk needs more floats, nor more for a vector that starts at its last.
    pub fn room(&self) -> usize {
        self.floats + self.floats / 4 + PANEL
    }

    fn channels(&self) -> Channels {
        Channels { groups: self.groups.clone(), members: self.chunk.range(0) }
    }

    /// The first input of a section, and which of its inputs are no padding.
    fn section(&self, index: usize, section: usize) -> (isize, Range<usize>) {
        let axis = self.geometry.all_axes()[index];
        let Sampling { len, step, .. } = self.samplings[index];
        let first = axis.position(self.pixels.start[1 + index], self.chunk.start[1 + index] + section);
        (first, within(first, step, axis.input, len))
    }

    pub fn meets_padding(&self) -> bool {
        (0..3).any(|index| {
            let Sampling { sections, len, .. } = self.samplings[index];
            [0, sections - 1].iter().any(|&section| self.section(index, section).1.len() < len)
        })
    }

    /// The input itself, if it needs no padding and its offsets fit a list.
    pub fn in_place<'b>(&self, input: Src<'b>) -> Option<Staged<'b>> {
        if self.meets_padding() {
            return None;
        }
        let first = [0, 1, 2].map(|index| self.section(index, 0).0 as usize);
        let corner = Cuboid { start: [self.pixels.start[0], first[0], first[1], first[2]], size: [1; 4] };
        let axes = self.geometry.all_axes();
        let [by_pixel, by_tap] = [axes.map(|axis| axis.stride), axes.map(|axis| axis.dilation)]
            .map(|steps| self.geometry.input_place(&corner, steps, &self.channels()));
        let [image, z, y, x, ..] = by_pixel.strides;
        let pixel_strides = [image, z, y, x];
        let [_, z, y, x, _, channel] = by_tap.strides;
        let chunk_strides = [channel, z, y, x];
        let fits =
            is_listable(self.pixels.size, &pixel_strides) && is_listable(self.chunk.size, &chunk_strides);
        fits.then(|| Staged { data: input.skip(by_pixel.offset), pixel_strides, chunk_strides })
    }

    pub fn copy<'b>(&self, input: Src, block: Dst<'b>) -> Staged<'b> {
        if self.meets_padding() {
            block.part(0, self.floats).fill(0.0);
        }
        let grid = self.samplings.map(|sampling| sampling.sections);
        for number in 0..grid.iter().product() {
            let mut inputs = self.pixels;
            let mut offset = 0;
            for (index, section) in unravel(number, grid).into_iter().enumerate() {
                let Sampling { len, step, .. } = self.samplings[index];
                let (first, inside) = self.section(index, section);
                inputs.start[1 + index] = first.wrapping_add_unsigned(inside.start * step) as usize;
                inputs.size[1 + index] = inside.len();
                offset += (section * len + inside.start) * self.strides[1 + index];
            }
            if inputs.volume() > 0 {
                let place = self.geometry.input_place(&inputs, self.steps(), &self.channels());
                let to = View { data: block.skip(offset), strides: self.strides };
                if !self.geometry.has_planar_input() {
                    place.fetch(input);
                }
                rearrange(self.isa, place.sides, &place.view(input), &to, Mode::Overwrite);
            }
        }
        let (pixel_strides, chunk_strides) = self.window_strides();
        Staged { data: block.src(), pixel_strides, chunk_strides }
    }

    /// The sides and the two sets of strides that copy windows to rows `pitch` apart, in the order of the kernel.
    fn unfolding(&self, strides: ([usize; 4], [usize; 4]), pitch: usize) -> ([usize; 8], [[usize; 8]; 2]) {
        let joined =
            |a: [usize; 4], b: [usize; 4]| std::array::from_fn(|i| if i < 4 { a[i] } else { b[i - 4] });
        let rows = dense_strides(self.pixels.size, [0, 1, 2, 3]).map(|stride| stride * pitch);
        let columns = dense_strides(self.chunk.size, self.geometry.chunk_order());
        (joined(self.pixels.size, self.chunk.size), [joined(strides.0, strides.1), joined(rows, columns)])
    }

    /// Copies each window to a row of `windows`, by way of `block` if it needs padding.
    pub fn unfold(&self, input: Src, block: Dst, windows: Dst, pitch: usize) {
        let staged = self.in_place(input).unwrap_or_else(|| self.copy(input, block));
        let (sides, [from, to]) = self.unfolding((staged.pixel_strides, staged.chunk_strides), pitch);
        let source = View { data: staged.data, strides: from };
        rearrange(self.isa, sides, &source, &View { data: windows, strides: to }, Mode::Overwrite);
    }

    pub fn unfold_cycles(&self, costs: &Costs) -> f64 {
        let (sides, strides) = self.unfolding(self.window_strides(), self.chunk.volume() + 1);
        self.cycles(costs) + costs.rearrange * rearrange_cycles(self.isa, sides, strides)
    }

    /// In the block, along the axes of the cuboid and of the chunk.
    fn window_strides(&self) -> ([usize; 4], [usize; 4]) {
        let along = |first: usize, distance: fn(&Sampling) -> usize| {
            std::array::from_fn(|i| {
                if i == 0 { first } else { self.strides[i] * distance(&self.samplings[i - 1]) }
            })
        };
        (
            along(self.strides[0], |sampling| sampling.from_output_to_output),
            along(self.strides[CHANNEL], |sampling| sampling.from_tap_to_tap),
        )
    }

    fn steps(&self) -> [usize; 3] {
        self.samplings.map(|sampling| sampling.step)
    }

    /// Of [`Self::copy`].
    pub fn cycles(&self, costs: &Costs) -> f64 {
        let geometry = self.geometry;
        let side = |index: usize| self.samplings[index].len.min(geometry.all_axes()[index].input);
        let inputs = Cuboid::whole([self.pixels.size[0], side(0), side(1), side(2)]);
        let place = geometry.input_place(&inputs, self.steps(), &self.channels());
        let sections: usize = self.samplings.iter().map(|sampling| sampling.sections).product();
        let cleared = if self.meets_padding() { self.floats } else { 0 };
        sections as f64
            * costs.rearrange
            * rearrange_cycles(self.isa, place.sides, [place.strides, self.strides])
            + costs.clear * cleared as f64
    }
}

/// Whether the offsets of a block fit the elements of a list.
pub fn is_listable(sides: [usize; 4], strides: &[usize]) -> bool {
    u32::try_from(offset_of(&sides.map(|side| side - 1), strides)).is_ok()
}
