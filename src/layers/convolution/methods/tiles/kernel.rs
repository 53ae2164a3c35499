//! Moves kernels to the transformed domain, and their gradients back, with output channels in the lanes.

use super::Tiling;
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes, planes_to_lanes};
use crate::kernels::transform::{Lines, Step, Strided, Values, transform};
use crate::kernels::window::{Buffer, Planes, Window, paste_window};
use crate::layers::convolution::form::{Scheme, TileLayout};
use crate::layers::convolution::geometry::{Axis, Geometry};
use crate::layers::split::{Parts, chunks, unravel};
use crate::runtime::{Crew, Phase};
use crate::simd::{Dst, Isa, PANEL, Src};
use std::ops::Range;

/// The longest running sum over channels. Winograd's error grows with it.
pub const MAX_DEPTH: usize = 128;

pub fn transformed_kernel_floats(geometry: &Geometry, scheme: Scheme, layout: TileLayout) -> usize {
    Tiling::new(geometry, scheme, Isa::SCALAR).kernel_floats(layout)
}

impl TileLayout {
    /// The lanes that this many output channels take.
    pub(super) fn lanes(self, channels: usize) -> usize {
        if self == TileLayout::Exact { channels } else { channels.next_multiple_of(PANEL) }
    }
}

/// Part of a kernel: at most one panel of output channels, and input channels with all their phases.
#[derive(Clone)]
pub struct KernelBlock {
    pub group: usize,
    pub outputs: Range<usize>,
    pub inputs: Range<usize>,
}

/// The pixels that a batch of input channels may take, before and after its first pass. One kernel of 16×16
/// just fits.
const BATCH_PIXELS: usize = 2 * 256;

impl Tiling {
    pub(super) fn kernel_floats(&self, layout: TileLayout) -> usize {
        let lanes = self.geometry.groups * layout.lanes(self.geometry.outputs);
        lanes.saturating_mul(self.depth()).saturating_mul(self.kernel_positions())
    }

    /// Slices of the input channels whose depth is at most `depth`.
    pub(super) fn slices(&self, depth: usize) -> Parts {
        Parts::at_most(self.geometry.inputs, 1, depth / self.geometry.phases())
    }

    /// Where a block that spans one slice starts in a whole transformed kernel.
    pub(super) fn kernel_offset(&self, layout: TileLayout, block: &KernelBlock) -> usize {
        let panels_before =
            (block.group * layout.lanes(self.geometry.outputs) + block.outputs.start) * self.depth();
        let slices_before = block.inputs.start * self.geometry.phases() * layout.lanes(block.outputs.len());
        (panels_before + slices_before) * self.kernel_positions()
    }

    /// The input channels that go through both passes together, and the floats before and between these.
    fn kernel_batch(&self) -> (usize, [usize; 2]) {
        let pixels = [self.geometry.kernel_area(), self.kernel_points()[0] * self.taps[1]];
        let channels = (BATCH_PIXELS / (pixels[0] + pixels[1])).max(1);
        let channels = if channels > 8 { channels / 8 * 8 } else { channels };
        (channels, [(channels * pixels[0] + PANEL) * PANEL, channels * pixels[1] * PANEL])
    }

    pub(super) fn kernel_temporary_floats(&self) -> usize {
        self.kernel_batch().1.iter().sum()
    }

    /// Where the taps of one phase lie among a batch's pixels, and how many there are.
    fn phase_taps<Data>(&self, phase: usize, data: Data) -> (Strided<Data>, [Values; 2]) {
        let [vertical, horizontal] = self.geometry.axes;
        let phase = unravel(phase, self.geometry.each(Axis::phases));
        let origin =
            (vertical.tap_index(phase[0]) * horizontal.kernel + horizontal.tap_index(phase[1])) * PANEL;
        let step = self
            .geometry
            .each(|axis| if axis.stride < axis.taps { axis.stride as isize * axis.tap_step } else { 0 });
        let strides = [self.geometry.kernel_area() as isize, step[1], step[0] * horizontal.kernel as isize];
        let lens = [vertical.taps_in_phase(phase[0]), horizontal.taps_in_phase(phase[1])];
        let values = [0, 1].map(|i| Values { len: lens[i], padded: lens[i] < self.taps[i] });
        (Strided { data, origin, strides: strides.map(|stride| stride * PANEL as isize) }, values)
    }

    /// Writes `[position][depth][PANEL]`, with `position` floats between positions.
    pub(super) fn transform_kernel(
        &self,
        kernel: Src,
        block: &KernelBlock,
        to: Dst,
        position: usize,
        mut temporary: Dst,
    ) {
        let geometry = &self.geometry;
        let channels = block.outputs.len();
        let (batch, buffers) = self.kernel_batch();
        let [pixels, halfway] = buffers.map(|len| temporary.take(len));
        let [group_stride, input_stride, output_stride] = geometry.kernel_strides();
        let area = geometry.kernel_area();
        let phases = geometry.phases();
        let kernel = kernel.skip(block.group * group_stride + block.outputs.start * output_stride);
        for inputs in chunks(block.inputs.clone(), batch) {
            let data = kernel.skip(inputs.start * input_stride);
            let count = inputs.len();
            let size = if geometry.transposed { [count, area] } else { [1, count * area] };
            let planes = Planes { data, count: channels, stride: output_stride, size, row: input_stride };
            planes_to_lanes(
                self.isa,
                &planes,
                [0, 0],
                &Pixels { data: pixels, size, row: area * PANEL, column: PANEL, ahead: count * input_stride },
            );
            for phase in 0..phases {
                let (from, values) = self.phase_taps(phase, pixels.src());
                let line = values[1].len * PANEL;
                let to_halfway = Strided::forwards(halfway, [line, PANEL, count * line]);
                let vertical = Lines {
                    counts: [count, values[1].len],
                    channels,
                    from,
                    to: to_halfway,
                    across_points: false,
                };
                transform(self.isa, self.bases[0].of_kernel(), Step::Expand(values[0]), &vertical);
                let first = to.skip(((inputs.start - block.inputs.start) * phases + phase) * PANEL);
                let horizontal = Lines {
                    counts: [self.kernel_points()[0], count],
                    channels,
                    from: Strided::forwards(halfway.src(), [count * line, line, PANEL]),
                    to: Strided::forwards(
                        first,
                        [self.kernel_points()[1] * position, phases * PANEL, position],
                    ),
                    across_points: true,
                };
                transform(self.isa, self.bases[1].of_kernel(), Step::Expand(values[1]), &horizontal);
            }
        }
    }

    /// The transpose of [`Self::transform_kernel`]. Returns whether all values were finite.
    pub(super) fn store_kernel_gradient(
        &self,
        from: Src,
        position: usize,
        block: &KernelBlock,
        gradient: Dst,
        accumulate: bool,
        mut temporary: Dst,
    ) -> bool {
        let geometry = &self.geometry;
        let channels = block.outputs.len();
        let (batch, buffers) = self.kernel_batch();
        let [pixels, halfway] = buffers.map(|len| temporary.take(len));
        let [group_stride, area, output_stride] = geometry.kernel_strides();
        let phases = geometry.phases();
        let planes = Planes::lines(
            gradient.skip(block.group * group_stride + block.outputs.start * output_stride),
            channels,
            output_stride,
        );
        let mut finite = true;
        for inputs in chunks(block.inputs.clone(), batch) {
            let count = inputs.len();
            for phase in 0..phases {
                let (to, values) = self.phase_taps(phase, pixels);
                let line = values[1].len * PANEL;
                let first = from.skip(((inputs.start - block.inputs.start) * phases + phase) * PANEL);
                let horizontal = Lines {
                    counts: [self.kernel_points()[0], count],
                    channels,
                    from: Strided::forwards(
                        first,
                        [self.kernel_points()[1] * position, phases * PANEL, position],
                    ),
                    to: Strided::forwards(halfway, [count * line, line, PANEL]),
                    across_points: true,
                };
                transform(self.isa, self.bases[1].of_kernel(), Step::Collapse(values[1]), &horizontal);
                let from = Strided::forwards(halfway.src(), [line, PANEL, count * line]);
                let vertical =
                    Lines { counts: [count, values[1].len], channels, from, to, across_points: false };
                transform(self.isa, self.bases[0].of_kernel(), Step::Collapse(values[0]), &vertical);
            }
            let taps = Pixels::line(pixels.src(), count * area, PANEL);
            finite &= lanes_to_planes(
                self.isa,
                &taps,
                [0, inputs.start * area],
                &planes,
                &Finish { accumulate, ..Finish::default() },
            );
        }
        finite
    }

    /// Writes a block whose rows are narrower than a panel, one input channel at a time.
    fn transform_narrow_kernel(&self, kernel: Src, block: &KernelBlock, to: Dst, temporary: Dst) {
        let mut padded = [0.0; 256 * PANEL];
        let padded = Dst::new(&mut padded);
        let lanes = block.outputs.len();
        let planes = Planes::dense(to, self.kernel_positions(), [block.inputs.len(), lanes]);
        for (row, input) in block.inputs.clone().enumerate() {
            self.transform_kernel(
                kernel,
                &KernelBlock { inputs: input..input + 1, ..block.clone() },
                padded,
                PANEL,
                temporary,
            );
            let window = Window { start: [row as isize, 0], step: [1, 1], size: [1, lanes] };
            paste_window(self.isa, &Buffer { data: padded.src(), plane: PANEL, row: 0 }, &window, &planes);
        }
    }
}

/// Uses only the stack, because `precompute` has no workspace besides its result.
pub fn transform_whole_kernel(
    crew: &Crew,
    geometry: &Geometry,
    scheme: Scheme,
    isa: Isa,
    kernel: Src,
    layout: TileLayout,
    to: Dst,
) {
    #[repr(align(64))]
    struct Aligned([f32; (BATCH_PIXELS + PANEL) * PANEL]);
    let tiling = Tiling::new(geometry, scheme, isa);
    let panels = Parts::at_most(geometry.outputs, PANEL, PANEL);
    crew.run_ranges(geometry.groups * panels.count, 1, &|worker, tasks| {
        let mut temporary = Aligned([0.0; _]);
        let temporary = Dst::new(&mut temporary.0);
        for (task, inputs) in
            tasks.flat_map(|task| tiling.slices(MAX_DEPTH).iter().map(move |inputs| (task, inputs)))
        {
            let block =
                KernelBlock { group: task / panels.count, outputs: panels.get(task % panels.count), inputs };
            let to = to.skip(tiling.kernel_offset(layout, &block));
            worker.timed(Phase::Kernel, || {
                if layout.lanes(block.outputs.len()) < PANEL {
                    tiling.transform_narrow_kernel(kernel, &block, to, temporary);
                } else {
                    tiling.transform_kernel(
                        kernel,
                        &block,
                        to,
                        block.inputs.len() * tiling.geometry.phases() * PANEL,
                        temporary,
                    );
                }
            });
        }
    });
}
