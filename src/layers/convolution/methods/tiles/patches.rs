//! Brings tiles of an image to the transformed domain.

use super::Tiling;
use super::guard::WILD_INPUT;
use super::strip::{Selection, Spectra, Tensor};
use crate::kernels::interleaved::interleaved_to_lanes;
use crate::kernels::lanes::{Pixels, planes_to_lanes};
use crate::kernels::peaks::clear_from;
use crate::kernels::transform::{Lines, Step, Strided, Values, transform};
use crate::kernels::window::{Buffer, Planes, Window, copy_window, within};
use crate::layers::split::Region;
use crate::simd::{Dst, PANEL, Src};
use std::ops::Range;

/// How inputs from [`WILD_INPUT`] up, and NaN, are transformed.
#[derive(Clone, Copy, PartialEq)]
pub enum WildInputs {
    AsTheyAre,
    AsZeros,
}

/// The pixels of a region, of which some columns at either side may be zeros that are not stored.
struct Patches<'a> {
    /// From the first column that is stored.
    pixels: Pixels<Src<'a>>,
    stored: Range<usize>,
}

impl<'a> Patches<'a> {
    fn in_strip(pixels: &Pixels<Dst<'a>>) -> Self {
        let Pixels { data, size, row, column, .. } = *pixels;
        Self { pixels: Pixels { data: data.src(), size, row, column, ahead: 0 }, stored: 0..size[1] }
    }
}

impl Tiling {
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
        let may_read_in_place = sub_kernels.len() == 1 && wild == WildInputs::AsTheyAre;
        self.transform_regions(selection, Tensor::Input, to, temporary, |region, pixels, compacted| {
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
                if may_read_in_place && let Some(patches) = self.in_place(&planes, &window, pixels.ahead) {
                    return patches;
                }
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
            Patches::in_strip(pixels)
        });
    }

    /// A window of interleaved planes where it lies, unless the first pass would meet padding or part of a vector.
    fn in_place<'a>(&self, planes: &Planes<Src<'a>>, window: &Window, ahead: usize) -> Option<Patches<'a>> {
        let Window { start, step, size } = *window;
        let [rows, stored] = [0, 1].map(|i| within(start[i], step[i], planes.size[i], size[i]));
        let needed_columns = if self.points[0] > 1 { 1 } else { size[1] };
        let suits = planes.stride == 1
            && planes.count.is_multiple_of(self.isa.lanes())
            && rows.len() == size[0]
            && stored.len() >= needed_columns;
        suits.then(|| {
            let left = start[1].wrapping_add_unsigned(stored.start * step[1]) as usize;
            let pixels = Pixels {
                data: planes.data.skip(start[0] as usize * planes.row + left * planes.column),
                size,
                row: step[0].saturating_mul(planes.row),
                column: step[1].saturating_mul(planes.column),
                ahead,
            };
            Patches { pixels, stored }
        })
    }

    /// Transforms tiles of the output's gradient, as if each were a kernel.
    pub(super) fn transform_output_gradient(
        &self,
        gradient: Src,
        selection: &Selection,
        to: Spectra<Dst>,
        temporary: Dst,
    ) {
        let step = self.geometry.each(|axis| axis.dilation);
        self.transform_regions(selection, Tensor::Output, to, temporary, |region, pixels, compacted| {
            let (image, first) = self.locate(region);
            let planes =
                self.geometry.output_planes(gradient, image, selection.group, selection.channels.clone());
            let window = self.geometry.output_window(first, step, pixels.size);
            if planes.column != 1 {
                interleaved_to_lanes(self.isa, &planes, &window, pixels, false);
            } else if step == [1, 1] {
                planes_to_lanes(self.isa, &planes, window.start, pixels);
            } else {
                copy_window(self.isa, &planes, &window, &compacted.buffer());
                planes_to_lanes(self.isa, &compacted.src(), [0, 0], pixels);
            }
            Patches::in_strip(pixels)
        });
    }

    /// `fetch` gives a region's pixels. It may put them in the strip, and use the planes that it is given on the way.
    fn transform_regions<'a>(
        &self,
        selection: &Selection,
        tensor: Tensor,
        to: Spectra<Dst>,
        mut temporary: Dst<'a>,
        fetch: impl Fn(&Region, &Pixels<Dst<'a>>, &Planes<Dst>) -> Patches<'a>,
    ) {
        let strip = self.strip();
        let channels = selection.channels.len();
        let [pixels, halfway, compacted] = strip.buffers().map(|len| temporary.take(len));
        let row = strip.pitch * PANEL;
        let (lens, advance) = match tensor {
            Tensor::Input => (self.points, self.advance()),
            Tensor::Output => (self.outputs, self.outputs),
        };
        let step = |axis: usize, ahead: usize| match tensor {
            Tensor::Input => Step::Patch { ahead },
            Tensor::Output => Step::Expand(Values { len: lens[axis], padded: false }),
        };
        for (region, ahead) in self.regions(selection, tensor) {
            let size = [0, 1].map(|i| (region.size[i] - 1) * advance[i] + lens[i]);
            let compacted =
                Planes::dense(compacted, channels, [size[0], size[1].next_multiple_of(self.isa.lanes())]);
            let Patches { pixels, stored } =
                fetch(&region, &Pixels { data: pixels, size, row, column: PANEL, ahead }, &compacted);
            for padding in [0..stored.start, stored.end..size[1]] {
                for point in 0..self.points[0] {
                    halfway.part(point * row + padding.start * PANEL, padding.len() * PANEL).fill(0.0);
                }
            }
            for tile_row in 0..region.size[0] {
                let mut rows =
                    Pixels { data: pixels.data.skip(tile_row * advance[0] * pixels.row), ..pixels };
                if self.points[0] > 1 {
                    let vertical = Lines {
                        counts: [1, stored.len()],
                        channels,
                        from: Strided::forwards(rows.data, [0, rows.column, rows.row]),
                        to: Strided::forwards(halfway.skip(stored.start * PANEL), [0, PANEL, row]),
                        across_points: false,
                    };
                    transform(self.isa, self.bases[0], step(0, rows.ahead), &vertical);
                    rows = Pixels { data: halfway.src(), size, row, column: PANEL, ahead: 0 };
                }
                let first = to.data.skip((region.offset + tile_row * region.size[1]) * to.tile);
                let horizontal = Lines {
                    counts: [self.points[0], region.size[1]],
                    channels,
                    from: Strided::forwards(
                        rows.data,
                        [rows.row, advance[1].saturating_mul(rows.column), rows.column],
                    ),
                    to: Strided::forwards(first, [self.points[1] * to.position, to.tile, to.position]),
                    across_points: true,
                };
                transform(self.isa, self.bases[1], step(1, rows.ahead), &horizontal);
            }
        }
    }
}
