//! Max pooling of bytes. It works on whole rows of pixels, so any number of channels fills the vectors.

use super::ByteWindows;
use crate::error::Error;
use crate::kernels::element::{ElementType, Number};
use crate::kernels::moves::copy_rows;
use crate::kernels::typed::zip;
use crate::layers::split::unravel;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, Src, dispatch};

/// Its input is dense. A window of padding alone gives the lowest byte.
#[derive(Clone, Copy)]
pub struct BytePool {
    pub windows: ByteWindows,
    pub element: ElementType,
    /// From one pixel of the result to the next.
    pub result_pitch: usize,
}

impl BytePool {
    /// A row with its padding.
    fn row_bytes(&self) -> usize {
        let axis = &self.windows.axes[2];
        let reach = (axis.outputs - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1;
        reach.max(axis.before + axis.input).saturating_mul(self.windows.channels)
    }

    pub fn need(&self, context: &Context) -> Need {
        let [stack, vertical, horizontal] = self.windows.axes;
        let lines = (self.windows.images * stack.outputs * vertical.outputs) as f64;
        let passes = stack.window as f64 * vertical.window as f64 + horizontal.window as f64;
        let workers = context.workers_for(lines * passes * self.row_bytes() as f64 / 16.0);
        Need::slots::<u8>(self.row_bytes().saturating_mul(2), workers)
    }

    pub fn run(
        &self,
        context: &Context,
        workspace: Dst,
        input: Src<u8>,
        result: Dst<u8>,
    ) -> Result<(), Error> {
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let [depth, height, width] = self.windows.axes.map(|axis| axis.outputs);
        let grid = [self.windows.images, depth, height];
        let crew = context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch);
        crew.run_ranges(grid.iter().product(), 1, &|worker, lines| {
            for line in lines {
                let to = result.skip(line * width * self.result_pitch);
                if self.element == ElementType::I8 {
                    self.pool_line::<i8>(
                        context.isa,
                        unravel(line, grid),
                        input.cast(),
                        worker.slot.cast(),
                        to,
                    );
                } else {
                    self.pool_line::<u8>(context.isa, unravel(line, grid), input, worker.slot.cast(), to);
                }
            }
        });
        Ok(())
    }

    fn pool_line<T: Number>(
        &self,
        isa: Isa,
        [image, z, y]: [usize; 3],
        input: Src<T>,
        mut slot: Dst<T>,
        to: Dst<u8>,
    ) {
        let ByteWindows { axes: [stack, vertical, horizontal], channels, .. } = self.windows;
        let raise = |largest: Dst<T>, other: Src<T>| dispatch!(isa, simd => zip(largest.src(), other, largest, T::larger));
        let padded = slot.take(self.row_bytes());
        padded.fill(T::LOWEST);
        let row = padded.part(horizontal.before * channels, horizontal.input * channels);
        for slice in stack.live_taps(z) {
            let plane = image * stack.input + stack.position(z, slice) as usize;
            for line in vertical.live_taps(y) {
                raise(
                    row,
                    input.skip((plane * vertical.input + vertical.position(y, line) as usize) * row.len()),
                );
            }
        }
        // A window at every pixel, of which the stride then takes some.
        let windows = slot.take(((horizontal.outputs - 1) * horizontal.stride + 1) * channels);
        windows.copy_from(padded.src().part(0, windows.len()));
        for tap in 1..horizontal.window {
            raise(windows, padded.src().skip(tap * horizontal.dilation * channels));
        }
        let step = horizontal.stride.saturating_mul(channels);
        copy_rows(horizontal.outputs, channels, (windows.src().cast(), step), (to, self.result_pitch));
    }
}
