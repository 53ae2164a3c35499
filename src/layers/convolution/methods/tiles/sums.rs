//! Brings tiles of products back from the transformed domain, and stores them as outputs.

use super::Tiling;
use super::strip::{Selection, Spectra, Tensor};
use crate::kernels::interleaved::lanes_to_interleaved;
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes};
use crate::kernels::transform::{Lines, Step, Strided, Values, transform};
use crate::kernels::window::{Planes, paste_window};
use crate::layers::convolution::geometry::places::Channels;
use crate::layers::convolution::job::Tensors;
use crate::simd::{Dst, PANEL, Src};

impl Tiling {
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
            if planes.column != 1 {
                let epilogue = tensors.epilogue.skip(first_channel, tensors.result.len() - planes.data.len());
                finite &= lanes_to_interleaved(self.isa, &sums, &window, &planes, &epilogue);
                continue;
            }
            let block = || {
                let channels = Channels::of_group(selection.group, selection.channels.clone());
                let mut place = geometry.output_place(&geometry.outputs_at(image, first, size), &channels);
                (0..2).for_each(|i| place.strides[2 + i] = place.strides[2 + i].saturating_mul(dilation[i]));
                [place]
            };
            finite &= tensors.finish(self.isa, first_channel, block, |&epilogue| {
                let finish = Finish { epilogue, accumulate: false };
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
