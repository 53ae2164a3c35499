//! Hands the multiplication its transformed kernel, one block at a time.

use super::TileOutput;
use crate::kernels::gemm::{Operand, Prefetch};
use crate::layers::convolution::geometry::Layout;
use crate::layers::convolution::methods::tiles::kernel::KernelBlock;
use crate::layers::split::chunks;
use crate::simd::{Dst, PANEL, Src};

/// Where the transformed kernel comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelSupply {
    /// Each task transforms a slice just before using it, so the whole never passes through memory.
    JustInTime,
    /// It is transformed once, into the workspace.
    UpFront,
    Precomputed,
    /// The same, in 16 bits.
    Paired,
}

impl TileOutput {
    /// One slice of one chunk of the transformed kernel, and what to fetch while it is multiplied.
    pub(super) fn kernel_operand<'a>(
        &self,
        kernel: Src<'a>,
        block: &KernelBlock,
        scratch: Dst<'a>,
        temporary: Dst,
    ) -> (Operand<Src<'a>>, Prefetch<'a>) {
        let tiling = &self.tiling;
        let positions = self.tiling.kernel_positions();
        let depth = block.inputs.len() * tiling.sub_kernels();
        if self.supply != KernelSupply::JustInTime {
            let data = kernel.skip(tiling.kernel_offset(block));
            let matrix = depth * PANEL;
            let across = positions * tiling.depth() * PANEL;
            let prefetch = if self.kernel_floats() <= tiling.machine.l2_floats / 2 {
                Prefetch::Nothing
            } else if tiling.spread == 1 {
                Prefetch::NextB
            } else {
                // Terms that share a matrix would leave memory idle, so the fetching keeps its own even pace.
                let data = data.skip(positions / 3 * matrix);
                let count = block.outputs.len().div_ceil(PANEL);
                Prefetch::Runs { data, count, stride: across, len: positions * matrix }
            };
            return (Operand { data, row: PANEL, across, matrix }, prefetch);
        }
        let matrix = self.kernel_stride();
        let across = positions * self.kernel_stride();
        for (index, outputs) in chunks(block.outputs.clone(), PANEL).enumerate() {
            let panel = KernelBlock { outputs, ..block.clone() };
            tiling.transform_kernel(kernel, &panel, scratch.skip(index * across), matrix, temporary);
        }
        (
            Operand { data: scratch.src(), row: PANEL, across, matrix },
            if kernel.len() > tiling.machine.l2_floats {
                self.raw_kernel_after(kernel, block)
            } else {
                Prefetch::Nothing
            },
        )
    }

    /// The part of the raw kernel that is transformed next.
    fn raw_kernel_after<'a>(&self, kernel: Src<'a>, block: &KernelBlock) -> Prefetch<'a> {
        let geometry = &self.tiling.geometry;
        let (input, output) = if block.inputs.end < geometry.inputs {
            (block.inputs.end, block.outputs.start)
        } else {
            (0, block.outputs.end)
        };
        if output == geometry.outputs
            || (geometry.transposed && geometry.kernel_layout == Layout::ChannelsLast)
        {
            return Prefetch::Nothing;
        }
        let [group_stride, input_stride, output_stride] = geometry.kernel_strides();
        let data = kernel.skip(block.group * group_stride + input * input_stride + output * output_stride);
        let inputs = block.inputs.len();
        let outputs = block.outputs.len();
        let area = geometry.kernel_area();
        if geometry.kernel_layout == Layout::ChannelsLast {
            // A block is many short runs here. Fetching a share of the next chunk's rows covers them in time.
            let count = outputs.min(geometry.outputs - block.outputs.end);
            let start =
                block.group * group_stride + block.outputs.end * output_stride + block.inputs.start * area;
            Prefetch::Runs {
                data: kernel.skip(start.min(kernel.len())),
                count,
                stride: output_stride,
                len: inputs * area,
            }
        } else if geometry.transposed {
            Prefetch::Runs { data, count: inputs, stride: input_stride, len: outputs * area }
        } else {
            Prefetch::Runs { data, count: outputs, stride: output_stride, len: inputs * area }
        }
    }
}
