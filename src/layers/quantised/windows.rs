//! The windows of a channels-last tensor of bytes. Those of a matrix are its rows.

use crate::kernels::bytes::depthwise::Tap;
use crate::kernels::window::within;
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
    /// From one pixel to the next.
    pub pitch: usize,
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
    fn place_of(&self, window: usize) -> [usize; 4] {
        let [depth, height, width] = self.axes.map(|axis| axis.outputs);
        unravel(window, [self.images, depth, height, width])
    }

    /// Cuts some windows into runs that lie side by side and have the same live taps. Calls `visit` with the place of each
    /// run's first window, and with their numbers within the range.
    #[inline(always)]
    pub(super) fn for_each_run(
        &self,
        windows: Range<usize>,
        mut visit: impl FnMut([usize; 4], Range<usize>),
    ) {
        let horizontal = &self.axes[2];
        let reach = (horizontal.window - 1) * horizontal.dilation;
        let inner = within(
            horizontal.position(0, 0),
            horizontal.stride,
            horizontal.input.saturating_sub(reach),
            horizontal.outputs,
        );
        let mut place = self.place_of(windows.start);
        let mut done = 0;
        while done < windows.len() {
            if place[3] == horizontal.outputs {
                place = self.place_of(windows.start + done);
            }
            let count =
                if inner.contains(&place[3]) { (inner.end - place[3]).min(windows.len() - done) } else { 1 };
            visit(place, done..done + count);
            done += count;
            place[3] += count;
        }
    }

    /// Whether a window meets no padding.
    pub(super) fn is_inside(&self, [_, place @ ..]: [usize; 4]) -> bool {
        self.axes.iter().zip(place).all(|(axis, output)| axis.live_taps(output).len() == axis.window)
    }

    /// From one window of a run to the next.
    pub(super) fn window_step(&self) -> usize {
        self.axes[2].stride.saturating_mul(self.pitch)
    }

    /// From one tap of a line to the next.
    pub(super) fn tap_step(&self) -> usize {
        self.axes[2].dilation.saturating_mul(self.pitch)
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
        let live = horizontal.live_taps(x);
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
                let input = (row * horizontal.input + column) * self.pitch;
                visit(Tap { input, weights: tap * tap_pitch }, live.len());
            }
        }
    }
}
