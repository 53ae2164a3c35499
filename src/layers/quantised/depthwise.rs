//! Exact depthwise convolutions of bytes, with one filter for each channel.

use super::{ByteInput, ByteWindows};
use crate::error::Error;
use crate::kernels::bytes::depthwise::{Tap, Windows, sum_windows};
use crate::kernels::bytes::target::{Sums, Target};
use crate::layers::split::Parts;
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, PANEL, Src};
use tinyvec::ArrayVec;

pub const MAX_DEPTHWISE_TAPS: usize = 128;

/// It has at least a panel of channels.
#[derive(Clone, Copy)]
pub struct ByteDepthwise(pub ByteWindows);

impl ByteDepthwise {
    fn pitch(&self) -> usize {
        self.0.channels.next_multiple_of(PANEL)
    }

    /// The parts of a line of windows that are finished together.
    fn segments(&self) -> Parts {
        Parts::at_most(self.0.axes[2].outputs, 1, L1_FLOATS / 2 / self.pitch())
    }

    fn sum_floats(&self) -> usize {
        self.segments().longest() * self.pitch()
    }

    pub fn need(&self, context: &Context) -> Need {
        let outputs = (self.0.images * self.0.in_an_image()) as f64 * self.0.channels as f64;
        let cycles = outputs * (self.0.taps() + 4) as f64 / context.isa.lanes() as f64;
        Need::slots::<f32>(2 * self.sum_floats(), context.workers_for(cycles))
    }

    /// The weights are `[tap][channel]`, less their zero points.
    pub fn run(
        &self,
        context: &Context,
        workspace: Dst,
        input: ByteInput,
        weights: Src<i32>,
        target: &Target,
    ) -> Result<(), Error> {
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let ByteWindows { images, channels, axes: [.., horizontal] } = self.0;
        let segments = self.segments();
        let lines = images * self.0.in_an_image() / horizontal.outputs;
        let crew = context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch);
        crew.run_ranges(lines * segments.count, 1, &|worker, tasks| {
            let mut spare = worker.slot;
            let sums = spare.take(self.sum_floats());
            let mut taps = ArrayVec::<[Tap; MAX_DEPTHWISE_TAPS]>::new();
            for task in tasks {
                let segment = segments.get(task % segments.count);
                let first_row = task / segments.count * horizontal.outputs + segment.start;
                let [image, z, y, _] = self.0.place_of(first_row);
                let mut x = segment.start;
                while x < segment.end {
                    let live = horizontal.live_taps(x);
                    let count =
                        (x..segment.end).take_while(|&other| horizontal.live_taps(other) == live).count();
                    self.list_taps([image, z, y, x], &mut taps);
                    let windows = Windows {
                        count,
                        channels,
                        taps: &taps,
                        input: input.bytes,
                        zero: input.zero,
                        input_step: horizontal.stride.wrapping_mul(channels),
                        weights: weights.cast(),
                        sums: sums.skip((x - segment.start) * self.pitch()),
                        pitch: self.pitch(),
                    };
                    sum_windows(context.isa, &windows);
                    x += count;
                }
                let finished = Sums {
                    integers: sums.src(),
                    pitch: self.pitch(),
                    first_row,
                    rows: segment.len(),
                    first_column: 0,
                    columns: channels,
                };
                target.store(context.isa, &finished, spare);
            }
        });
        Ok(())
    }

    fn list_taps(&self, place: [usize; 4], taps: &mut ArrayVec<[Tap; MAX_DEPTHWISE_TAPS]>) {
        let channels = self.0.channels;
        let dilation = self.0.axes[2].dilation;
        taps.clear();
        self.0.for_each_line(place, channels, |first, count| {
            let tap = |tap: usize| Tap {
                input: first.input + tap * dilation * channels,
                weights: first.weights + tap * channels,
            };
            taps.extend((0..count).map(tap));
        });
    }
}
