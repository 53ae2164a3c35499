//! The windows of a dense channels-last tensor of bytes. Those of a matrix are its rows.

use crate::kernels::bytes::depthwise::Tap;
use crate::kernels::window_axis::WindowAxis;
use crate::layers::split::unravel;
use crate::simd::Src;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct ByteWindows {
    pub images: usize,
    pub axes: [WindowAxis; 3],
    /// Of a pixel.
    pub channels: usize,
}

#[derive(Clone, Copy)]
pub struct ByteInput<'a> {
    pub bytes: Src<'a, u8>,
    /// The padding is this too.
    pub zero: u8,
}

impl ByteWindows {
    pub(super) fn in_an_image(&self) -> usize {
        self.axes.iter().map(|axis| axis.outputs).product()
    }

    pub(super) fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.window).product()
    }

    /// The image of a window, and its place along each axis.
    pub(super) fn place_of(&self, window: usize) -> [usize; 4] {
        let [depth, height, width] = self.axes.map(|axis| axis.outputs);
        unravel(window, [self.images, depth, height, width])
    }

    /// Calls `visit` for each line of a window's taps that meets the input, with its first live tap and their number.
    /// The weights have `tap_pitch` elements for each tap.
    #[inline(always)]
    pub(super) fn for_each_line(
        &self,
        [image, z, y, x]: [usize; 4],
        tap_pitch: usize,
        mut visit: impl FnMut(Tap, usize),
    ) {
        let [stack, vertical, horizontal] = &self.axes;
        let live: Range<usize> = horizontal.live_taps(x);
        if live.is_empty() {
            return;
        }
        let column = horizontal.position(x, live.start) as usize;
        let lines = vertical.live_taps(y);
        for slice in stack.live_taps(z) {
            let plane = image * stack.input + stack.position(z, slice) as usize;
            for line in lines.clone() {
                let row = plane * vertical.input + vertical.position(y, line) as usize;
                let tap = (slice * vertical.window + line) * horizontal.window + live.start;
                let input = (row * horizontal.input + column) * self.channels;
                visit(Tap { input, weights: tap * tap_pitch }, live.len());
            }
        }
    }
}
