//! The kernel in the order that the multiplication reads it: `[group][chunk][tile][weight][column]`.

use super::{Chunking, Lanes, ListedOutput};
use crate::layers::convolution::geometry::places::Channels;
use crate::layers::convolution::job::Job;
use crate::layers::split::Parts;
use crate::runtime::Crew;
use crate::simd::{Dst, Src};

impl ListedOutput {
    /// Where a block starts in a packed kernel, given the weights of one channel in the chunks before and in its own.
    fn packed_offset(chunking: &Chunking, [before, own]: [usize; 2], group: usize, output: usize) -> usize {
        let columns = chunking.geometry.outputs.next_multiple_of(chunking.isa.lanes());
        (group * chunking.chunks.whole.volume() + before) * columns + output * own
    }

    /// A block of a packed kernel, and the one that a task with these `channels` reads next.
    pub(super) fn packed_block<'a>(
        &self,
        kernel: Src<'a>,
        before: usize,
        chunk: usize,
        block: &Channels,
        channels: &Channels,
    ) -> (Src<'a>, Src<'a>) {
        let Self { chunking, .. } = self;
        let group = block.groups.start;
        let own = chunking.chunks.get(chunk).volume();
        let at = |weights, output| kernel.skip(Self::packed_offset(chunking, weights, group, output));
        let (next, columns) = if block.members.end < channels.members.end {
            (at([before, own], block.members.end), channels.members.end - block.members.end)
        } else if chunk + 1 < chunking.chunks.count() {
            (
                at([before + own, chunking.chunks.get(chunk + 1).volume()], channels.members.start),
                channels.members.len(),
            )
        } else {
            (kernel, 0)
        };
        (
            at([before, own], block.members.start),
            next.part(0, next.len().min(own * columns.min(self.block_columns))),
        )
    }

    /// Floats in the kernel of a job whose form is packed.
    pub fn packed_floats(job: &Job) -> usize {
        Chunking::candidates(job, &[Lanes::Outputs])
            .map(|chunking| Self::packed_offset(&chunking, [0, 0], job.geometry.groups, 0))
            .sum()
    }

    pub fn pack_whole_kernel(crew: &Crew, job: &Job, kernel: Src, to: Dst) {
        for chunking in Chunking::candidates(job, &[Lanes::Outputs]) {
            let columns = Parts::at_most(job.geometry.outputs, chunking.isa.tile_columns(), 1);
            crew.run(job.geometry.groups * columns.count, &|_, task| {
                let channels = Channels::of_group(task / columns.count, columns.get(task % columns.count));
                chunking.chunks.iter().fold(0, |before, chunk| {
                    let start = Self::packed_offset(
                        &chunking,
                        [before, chunk.volume()],
                        channels.groups.start,
                        channels.members.start,
                    );
                    chunking.pack(
                        kernel,
                        &job.geometry.kernel_place(&chunk, &channels),
                        chunking.order,
                        to.skip(start),
                    );
                    before + chunk.volume()
                });
            });
        }
    }
}
