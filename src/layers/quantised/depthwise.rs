//! Exact depthwise convolutions of bytes, with one filter for each channel.

use super::{ByteInput, ByteWindows};
use crate::error::Error;
use crate::kernels::bytes::depthwise::{MAX_TAPS, Tap, Windows, sum_windows};
use crate::kernels::bytes::target::{Sums, Target};
use crate::layers::split::chunks;
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, PANEL, Src};
use tinyvec::ArrayVec;

/// It has at least a panel of channels.
#[derive(Clone, Copy)]
pub struct ByteDepthwise(pub ByteWindows);

impl ByteDepthwise {
    fn pitch(&self) -> usize {
        self.0.channels.next_multiple_of(PANEL)
    }

    /// The windows that are finished together.
    fn band(&self) -> usize {
        (2 * L1_FLOATS / self.pitch()).max(1)
    }

    fn sum_floats(&self) -> usize {
        self.band() * self.pitch()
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
        weights: Src,
        target: &Target,
    ) -> Result<(), Error> {
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let channels = self.0.channels;
        let pitch = self.pitch();
        let crew = context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch);
        crew.run_ranges(self.0.images * self.0.in_an_image(), self.band(), &|worker, all| {
            let mut spare = worker.slot;
            let sums = spare.take(self.sum_floats());
            let mut taps = ArrayVec::new();
            for band in chunks(all, self.band()) {
                self.0.for_each_run(band.clone(), |place, run| {
                    self.list_taps(place, &mut taps);
                    let windows = Windows {
                        count: run.len(),
                        channels,
                        taps: &taps,
                        input: input.bytes,
                        zero: input.zero,
                        input_step: self.0.window_step(),
                        weights,
                        sums: sums.skip(run.start * pitch),
                        pitch,
                    };
                    sum_windows(context.isa, &windows);
                });
                let finished = Sums {
                    integers: sums.src(),
                    pitch,
                    first_row: band.start,
                    rows: band.len(),
                    first_column: 0,
                    columns: channels,
                };
                target.store(context.isa, &finished, spare);
            }
        });
        Ok(())
    }

    fn list_taps(&self, place: [usize; 4], taps: &mut ArrayVec<[Tap; MAX_TAPS]>) {
        let channels = self.0.channels;
        let step = self.0.tap_step();
        taps.clear();
        self.0.for_each_line(place, channels, |first, count| {
            let tap =
                |tap: usize| Tap { input: first.input + tap * step, weights: first.weights + tap * channels };
            taps.extend((0..count).map(tap));
        });
    }
}
