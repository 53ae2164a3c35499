//! Moves tiles between image planes and the transformed domain, one panel of channels at a time.

use super::Tiling;
use super::guard::WILD_INPUT;
use crate::kernels::interleaved::{interleaved_to_lanes, lanes_to_interleaved};
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes, planes_to_lanes};
use crate::kernels::peaks::clear_from;
use crate::kernels::transform::{Lines, Step, Strided, Values, transform};
use crate::kernels::window::{Buffer, Planes, Window, copy_window, paste_window};
use crate::layers::convolution::geometry::places::Channels;
use crate::layers::convolution::job::Tensors;
use crate::layers::split::{Region, regions, unravel};
use crate::simd::{Dst, PANEL, Src};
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

/// How inputs from [`WILD_INPUT`] up, and NaN, are transformed.
#[derive(Clone, Copy, PartialEq)]
pub enum WildInputs {
    AsTheyAre,
    AsZeros,
}

#[derive(Clone, Copy)]
enum Tensor {
    Input,
    Output,
}

/// Long rows matter more to the speed of memory than the level-1 cache does.
const STRIP_PIXELS: usize = 1200;

/// The rectangle of tiles that is transposed at a time, with channels in the lanes.
#[derive(Clone, Copy)]
pub struct Strip {
    tiles: [usize; 2],
    rows: usize,
    /// Pixels from row to row. Odd, so that a column spreads over the cache sets.
    pitch: usize,
    points: usize,
}

impl Strip {
    /// Floats for the pixels, for a row of tiles between its two passes, and for planes with gaps removed.
    fn buffers(&self) -> [usize; 3] {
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
        let columns = self.grid[1].div_ceil(self.grid[1].div_ceil(fitting(1, STRIP_PIXELS / self.points[0])));
        let pitch = side(1, columns).next_multiple_of(self.isa.lanes()) + 1;
        let rows = fitting(0, STRIP_PIXELS / pitch);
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
    fn regions(&self, selection: &Selection, tensor: Tensor) -> impl Iterator<Item = (Region, usize)> {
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

    /// Transforms input patches. The selected channels count through these `inputs` for one sub-kernel after another.
    pub(super) fn transform_input(
        &self,
        input: Src,
        inputs: &Range<usize>,
        selection: &Selection,
        to: Spectra<Dst>,
        wild: WildInputs,
        temporary: Dst,
    ) {
        let geometry = &self.geometry;
        let channels = &selection.channels;
        let step = geometry.each(|axis| axis.stride * axis.dilation);
        let sub_kernels = channels.start / inputs.len()..channels.end.div_ceil(inputs.len());
        self.transform_regions(selection, [Step::Patch; 2], to, temporary, |region, pixels, compacted| {
            let (image, first) = self.locate(region);
            let mut is_compacted = false;
            for index in sub_kernels.clone() {
                let base = index * inputs.len();
                let own = channels.start.max(base)..channels.end.min(base + inputs.len());
                let lane = own.start - channels.start;
                let [z, y, x] = self.sub_kernel(index).first_tap;
                let real = inputs.start + own.start - base..inputs.start + own.end - base;
                let planes = geometry.input_planes(input, [image, z], selection.group, real);
                let window = Window {
                    step,
                    ..geometry.input_window([y, x], first.map(|first| first * self.spread), pixels.size)
                };
                if planes.column != 1 {
                    let to = Pixels { data: pixels.data.skip(lane), ..*pixels };
                    interleaved_to_lanes(self.isa, &planes, &window, &to, lane > 0);
                } else if step == [1, 1] && sub_kernels.len() == 1 {
                    planes_to_lanes(self.isa, &planes, window.start, pixels);
                } else {
                    let to =
                        Buffer { data: compacted.data.skip(lane * compacted.stride), ..compacted.buffer() };
                    copy_window(self.isa, &planes, &window, &to);
                    is_compacted = true;
                }
            }
            if is_compacted {
                planes_to_lanes(self.isa, &compacted.src(), [0, 0], pixels);
            }
            if wild == WildInputs::AsZeros {
                clear_from(self.isa, WILD_INPUT, pixels.data.part(0, pixels.size[0] * pixels.row));
            }
        });
    }

    /// Transforms tiles of the output's gradient, as if each were a kernel.
    pub(super) fn transform_output_gradient(
        &self,
        gradient: Src,
        selection: &Selection,
        to: Spectra<Dst>,
        temporary: Dst,
    ) {
        let steps = self.outputs.map(|len| Step::Expand(Values { len, padded: false }));
        let step = self.geometry.each(|axis| axis.dilation);
        self.transform_regions(selection, steps, to, temporary, |region, pixels, compacted| {
            let (image, first) = self.locate(region);
            let planes =
                self.geometry.output_planes(gradient, image, selection.group, selection.channels.clone());
            let window = self.geometry.output_window(first, step, pixels.size);
            if planes.column != 1 {
                return interleaved_to_lanes(self.isa, &planes, &window, pixels, false);
            }
            if step == [1, 1] {
                return planes_to_lanes(self.isa, &planes, window.start, pixels);
            }
            copy_window(self.isa, &planes, &window, &compacted.buffer());
            planes_to_lanes(self.isa, &compacted.src(), [0, 0], pixels);
        });
    }

    /// `fetch` fills a region's pixels, and may use the planes that it is given on the way.
    fn transform_regions(
        &self,
        selection: &Selection,
        steps: [Step; 2],
        to: Spectra<Dst>,
        mut temporary: Dst,
        fetch: impl Fn(&Region, &Pixels<Dst>, &Planes<Dst>),
    ) {
        let strip = self.strip();
        let channels = selection.channels.len();
        let [pixels, halfway, compacted] = strip.buffers().map(|len| temporary.take(len));
        let row = strip.pitch * PANEL;
        let (tensor, lens, advance) = if let Step::Patch = steps[0] {
            (Tensor::Input, self.points, self.advance())
        } else {
            (Tensor::Output, self.outputs, self.outputs)
        };
        for (region, ahead) in self.regions(selection, tensor) {
            let size = [0, 1].map(|i| (region.size[i] - 1) * advance[i] + lens[i]);
            let compacted =
                Planes::dense(compacted, channels, [size[0], size[1].next_multiple_of(self.isa.lanes())]);
            fetch(&region, &Pixels { data: pixels, size, row, column: PANEL, ahead }, &compacted);
            for tile_row in 0..region.size[0] {
                let mut rows = pixels.src().skip(tile_row * advance[0] * row);
                if self.points[0] > 1 {
                    let vertical = Lines {
                        counts: [1, size[1]],
                        channels,
                        from: Strided::forwards(rows, [0, PANEL, row]),
                        to: Strided::forwards(halfway, [0, PANEL, row]),
                        across_points: false,
                    };
                    transform(self.isa, self.bases[0], steps[0], &vertical);
                    rows = halfway.src();
                }
                let first = to.data.skip((region.offset + tile_row * region.size[1]) * to.tile);
                let horizontal = Lines {
                    counts: [self.points[0], region.size[1]],
                    channels,
                    from: Strided::forwards(rows, [row, advance[1] * PANEL, PANEL]),
                    to: Strided::forwards(first, [self.points[1] * to.position, to.tile, to.position]),
                    across_points: true,
                };
                transform(self.isa, self.bases[1], steps[1], &horizontal);
            }
        }
    }

    /// Transforms products back and stores them. Returns whether all were finite.
    pub(super) fn store_output(
        &self,
        from: Spectra<Src>,
        selection: &Selection,
        tensors: &Tensors,
        mut temporary: Dst,
    ) -> bool {
        let geometry = &self.geometry;
        let strip = self.strip();
        let channels = selection.channels.len();
        let [pixels, halfway, compacted] = strip.buffers().map(|len| temporary.take(len));
        let row = strip.pitch * PANEL;
        let steps = self.outputs.map(|len| Step::Collapse(Values { len, padded: false }));
        let dilation = geometry.each(|axis| axis.dilation);
        let first_channel = selection.group * geometry.outputs + selection.channels.start;
        let mut finite = true;
        for (region, ahead) in self.regions(selection, Tensor::Output) {
            let (image, first) = self.locate(&region);
            let inside = |i: usize| geometry.axes[i].outputs.saturating_sub(first[i]).div_ceil(dilation[i]);
            let size = [0, 1].map(|i| inside(i).min(region.size[i] * self.outputs[i]));
            if size.contains(&0) {
                continue;
            }
            for tile_row in 0..region.size[0] {
                let first = from.data.skip((region.offset + tile_row * region.size[1]) * from.tile);
                let rows = pixels.skip(tile_row * self.outputs[0] * row);
                let horizontal = Lines {
                    counts: [self.points[0], region.size[1]],
                    channels,
                    from: Strided::forwards(
                        first,
                        [self.points[1] * from.position, from.tile, from.position],
                    ),
                    to: Strided::forwards(
                        if self.points[0] > 1 { halfway } else { rows },
                        [row, self.outputs[1] * PANEL, PANEL],
                    ),
                    across_points: true,
                };
                transform(self.isa, self.bases[1], steps[1], &horizontal);
                let vertical = Lines {
                    counts: [1, size[1]],
                    channels,
                    from: Strided::forwards(halfway.src(), [0, PANEL, row]),
                    to: Strided::forwards(rows, [0, PANEL, row]),
                    across_points: false,
                };
                if self.points[0] > 1 {
                    transform(self.isa, self.bases[0], steps[0], &vertical);
                }
            }
            let sums = Pixels { data: pixels.src(), size, row, column: PANEL, ahead };
            let planes =
                geometry.output_planes(tensors.result, image, selection.group, selection.channels.clone());
            let window = geometry.output_window(first, dilation, size);
            let block = || {
                let channels = Channels::of_group(selection.group, selection.channels.clone());
                let mut place = geometry.output_place(&geometry.outputs_at(image, first, size), &channels);
                (0..2).for_each(|i| place.strides[2 + i] = place.strides[2 + i].saturating_mul(dilation[i]));
                [place]
            };
            finite &= tensors.finish(self.isa, first_channel, block, |&epilogue| {
                let finish = Finish { epilogue, accumulate: false };
                if planes.column != 1 {
                    return lanes_to_interleaved(self.isa, &sums, &window, &planes, &epilogue);
                }
                if window.step == [1, 1] {
                    return lanes_to_planes(
                        self.isa,
                        &sums,
                        window.start.map(|start| start as usize),
                        &planes,
                        &finish,
                    );
                }
                let compacted = Planes::dense(compacted, channels, size);
                let finite = lanes_to_planes(self.isa, &sums, [0, 0], &compacted, &finish);
                paste_window(self.isa, &compacted.src().buffer(), &window, &planes);
                finite
            });
        }
        finite
    }
}
