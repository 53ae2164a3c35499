//! Moves kernels to the transformed domain, and their gradients back, with output channels in the lanes.

use super::{SubKernel, Tiling};
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes, planes_to_lanes};
use crate::kernels::loops::View;
use crate::kernels::rearrange::{Mode, rearrange};
use crate::kernels::reduce::sum_runs;
use crate::kernels::transform::{Basis, Lines, Step, Strided, Values, transform};
use crate::kernels::window::Planes;
use crate::layers::convolution::geometry::{Geometry, Layout};
use crate::layers::split::{Parts, chunks};
use crate::runtime::{Crew, Phase};
use crate::simd::{Dst, Isa, PANEL, Src};
use std::ops::Range;

/// The longest running sum over channels. Winograd's error grows with it.
pub const MAX_SLICE: usize = 128;

pub fn transformed_kernel_floats(geometry: &Geometry, basis: Basis) -> usize {
    Tiling::new(geometry, basis, Isa::BASELINE.1).kernel_floats()
}

/// Part of a kernel: at most one panel of output channels, and input channels with all their sub-kernels.
/// Its depth is `[sub-kernel][input channel]`.
#[derive(Clone)]
pub struct KernelBlock {
    pub group: usize,
    pub outputs: Range<usize>,
    pub inputs: Range<usize>,
}

/// The pixels that a batch of input channels may take, before and after its first pass. One kernel of 16×16
/// fits, and a panel of 3×3 ones.
const BATCH_PIXELS: usize = 528;

impl Tiling {
    pub(super) fn kernel_floats(&self) -> usize {
        let lanes = self.geometry.groups * self.geometry.outputs.next_multiple_of(PANEL);
        lanes.saturating_mul(self.depth()).saturating_mul(self.kernel_positions())
    }

    /// Slices of the input channels whose depth is at most `depth`.
    pub(super) fn slices(&self, depth: usize) -> Parts {
        let inputs = (depth / self.sub_kernels()).max(1);
        Parts::at_most(self.geometry.inputs, PANEL.min(1 << inputs.ilog2()), inputs)
    }

    /// Where a block that spans one slice starts in a whole transformed kernel. That is
    /// `[group][panel][slice of depth][position][depth][lane]`, on any CPU.
    pub(super) fn kernel_offset(&self, block: &KernelBlock) -> usize {
        let panels_before = (block.group * self.geometry.outputs.next_multiple_of(PANEL)
            + block.outputs.start)
            * self.depth();
        let slices_before = block.inputs.start * self.sub_kernels() * PANEL;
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

    /// A batch of a channels-last kernel: its sides, where it lies in the kernel, and its strides among the pixels.
    fn interleaved_batch(
        &self,
        block: &KernelBlock,
        inputs: &Range<usize>,
    ) -> ([usize; 3], usize, [[usize; 3]; 2]) {
        let [group, input, output] = self.geometry.kernel_strides();
        let area = self.geometry.kernel_area();
        let offset = block.group * group + inputs.start * input + block.outputs.start * output;
        let strides = [[input, self.geometry.tap_stride(), output], [area * PANEL, PANEL, 1]];
        ([inputs.len(), area, block.outputs.len()], offset, strides)
    }

    /// Where the taps of one sub-kernel lie among a batch's pixels, and how many there are.
    fn taps_of<Data>(&self, sub_kernel: usize, data: Data) -> (Strided<Data>, [Values; 2]) {
        let horizontal = &self.geometry.axes[1];
        let SubKernel { first_tap, size: lens } = self.sub_kernel(sub_kernel);
        let origin = self.geometry.stored_tap(first_tap) * PANEL;
        let step = self
            .geometry
            .each(|axis| if axis.stride < axis.taps { axis.stride as isize * axis.tap_step } else { 0 });
        let strides = [self.geometry.kernel_area() as isize, step[1], step[0] * horizontal.kernel as isize];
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
        let sub_kernels = self.sub_kernels();
        let first = block.group * group_stride + block.outputs.start * output_stride;
        for inputs in chunks(block.inputs.clone(), batch) {
            let count = inputs.len();
            if geometry.kernel_layout == Layout::ChannelsFirst {
                let data = kernel.skip(first + inputs.start * input_stride);
                let size = if geometry.transposed { [count, area] } else { [1, count * area] };
                let planes = Planes {
                    data,
                    count: channels,
                    stride: output_stride,
                    size,
                    row: input_stride,
                    column: 1,
                };
                let to = Pixels {
                    data: pixels,
                    size,
                    row: area * PANEL,
                    column: PANEL,
                    ahead: count * input_stride,
                };
                planes_to_lanes(self.isa, &planes, [0, 0], &to);
            } else {
                if channels < PANEL {
                    pixels.fill(0.0);
                }
                let (sides, offset, [from, to]) = self.interleaved_batch(block, &inputs);
                let source = View { data: kernel.skip(offset), strides: from };
                rearrange(self.isa, sides, &source, &View { data: pixels, strides: to }, Mode::Overwrite);
            }
            for sub_kernel in 0..sub_kernels {
                let (from, values) = self.taps_of(sub_kernel, pixels.src());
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
                let first =
                    to.skip((sub_kernel * block.inputs.len() + inputs.start - block.inputs.start) * PANEL);
                let horizontal = Lines {
                    counts: [self.kernel_points()[0], count],
                    channels,
                    from: Strided::forwards(halfway.src(), [count * line, line, PANEL]),
                    to: Strided::forwards(first, [self.kernel_points()[1] * position, PANEL, position]),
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
        let [group_stride, _, output_stride] = geometry.kernel_strides();
        let area = geometry.kernel_area();
        let sub_kernels = self.sub_kernels();
        let planes = Planes::lines(
            gradient.skip(block.group * group_stride + block.outputs.start * output_stride),
            channels,
            output_stride,
        );
        if channels < PANEL {
            pixels.fill(0.0);
        }
        let mut finite = true;
        for inputs in chunks(block.inputs.clone(), batch) {
            let count = inputs.len();
            for sub_kernel in 0..sub_kernels {
                let (to, values) = self.taps_of(sub_kernel, pixels);
                let line = values[1].len * PANEL;
                let first =
                    from.skip((sub_kernel * block.inputs.len() + inputs.start - block.inputs.start) * PANEL);
                let horizontal = Lines {
                    counts: [self.kernel_points()[0], count],
                    channels,
                    from: Strided::forwards(first, [self.kernel_points()[1] * position, PANEL, position]),
                    to: Strided::forwards(halfway, [count * line, line, PANEL]),
                    across_points: true,
                };
                transform(self.isa, self.bases[1].of_kernel(), Step::Collapse(values[1]), &horizontal);
                let from = Strided::forwards(halfway.src(), [line, PANEL, count * line]);
                let vertical =
                    Lines { counts: [count, values[1].len], channels, from, to, across_points: false };
                transform(self.isa, self.bases[0].of_kernel(), Step::Collapse(values[0]), &vertical);
            }
            if geometry.kernel_layout == Layout::ChannelsLast {
                finite &= sum_runs(self.isa, pixels.src(), 1, 0, count * area * PANEL).is_finite();
                let (sides, offset, [to, from]) = self.interleaved_batch(block, &inputs);
                let target = View { data: gradient.skip(offset), strides: to };
                let mode = if accumulate { Mode::Add } else { Mode::Overwrite };
                rearrange(self.isa, sides, &View { data: pixels.src(), strides: from }, &target, mode);
                continue;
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
}

/// Uses only the stack, because `precompute` has no workspace besides its result.
pub fn transform_whole_kernel(
    crew: &Crew,
    geometry: &Geometry,
    basis: Basis,
    isa: Isa,
    kernel: Src,
    to: Dst,
) {
    #[repr(align(64))]
    struct Aligned([f32; (BATCH_PIXELS + PANEL) * PANEL]);
    let tiling = Tiling::new(geometry, basis, isa);
    let panels = Parts::at_most(geometry.outputs, PANEL, PANEL);
    crew.run_ranges(geometry.groups * panels.count, 1, &|worker, tasks| {
        let mut temporary = Aligned([0.0; _]);
        let temporary = Dst::new(&mut temporary.0);
        for (task, inputs) in
            tasks.flat_map(|task| tiling.slices(MAX_SLICE).iter().map(move |inputs| (task, inputs)))
        {
            let block =
                KernelBlock { group: task / panels.count, outputs: panels.get(task % panels.count), inputs };
            let to = to.skip(tiling.kernel_offset(&block));
            let position = block.inputs.len() * tiling.sub_kernels() * PANEL;
            worker.timed(Phase::Kernel, || tiling.transform_kernel(kernel, &block, to, position, temporary));
        }
    });
}
