//! The windows of a channels-last tensor of bytes. Those of a matrix are its rows.

use crate::kernels::bytes::depthwise::Tap;
use crate::kernels::moves::copy_rows;
use crate::kernels::window::within;
use crate::kernels::window_axis::WindowAxis;
use crate::layers::split::unravel;
use crate::simd::{Dst, Src};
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
    fn is_inside(&self, [_, place @ ..]: [usize; 4]) -> bool {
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

    /// As [`Self::for_each_line`], for the first `channels` of each pixel, and with the lengths of pieces that have no gaps.
    #[inline(always)]
    pub(super) fn for_each_piece(
        &self,
        place: [usize; 4],
        channels: usize,
        mut visit: impl FnMut(Tap, usize),
    ) {
        let step = self.tap_step();
        self.for_each_line(place, channels, |first, taps| {
            let together = if step == channels { taps } else { 1 };
            for tap in (0..taps).step_by(together) {
                visit(
                    Tap { input: first.input + tap * step, weights: first.weights + tap * channels },
                    together * channels,
                );
            }
        });
    }

    /// Writes the first `channels` of some windows as rows that are `pitch` apart.
    pub(super) fn copy(
        &self,
        input: ByteInput,
        channels: usize,
        windows: Range<usize>,
        to: Dst<u8>,
        pitch: usize,
    ) {
        self.for_each_run(windows, |place, run| {
            let rows = to.part(run.start * pitch, run.len() * pitch);
            if !self.is_inside(place) {
                rows.fill(input.zero);
            }
            self.for_each_piece(place, channels, |piece, len| {
                let from = (input.bytes.skip(piece.input), self.window_step());
                copy_rows(run.len(), len, from, (rows.skip(piece.weights), pitch));
            });
        });
    }

    /// Where the windows from `first` on start. None meets any padding.
    pub(super) fn list_starts(&self, first: usize, starts: &mut [usize]) {
        if self.axes.iter().all(WindowAxis::is_identity) {
            return (first..).zip(starts).for_each(|(pixel, start)| *start = pixel * self.pitch);
        }
        self.for_each_run(first..first + starts.len(), |[image, place @ ..], run| {
            let along = |pixel: usize, (axis, output): (&WindowAxis, usize)| {
                pixel * axis.input + output * axis.stride
            };
            let corner = self.axes.iter().zip(place).fold(image, along) * self.pitch;
            for (window, start) in starts[run].iter_mut().enumerate() {
                *start = corner + window * self.window_step();
            }
        });
    }

    /// The horizontal lines of pixels in the input.
    pub(super) fn lines(&self) -> usize {
        self.images.saturating_mul(self.axes[0].input).saturating_mul(self.axes[1].input)
    }

    /// Of the input.
    pub(super) fn bytes(&self) -> usize {
        self.lines().saturating_mul(self.axes[2].input).saturating_mul(self.pitch)
    }

    /// If they meet padding: the same windows in a dense input that has it.
    pub(super) fn with_padding(&self) -> Option<Self> {
        let span =
            |axis: &WindowAxis| (axis.outputs - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1;
        let meet_padding = self.axes.iter().any(|axis| axis.before > 0 || span(axis) > axis.input);
        let axes = self.axes.map(|axis| WindowAxis { input: span(&axis), before: 0, ..axis });
        meet_padding.then_some(Self { axes, pitch: self.channels, ..*self })
    }

    /// Writes some lines of the input of [`Self::with_padding`].
    pub(super) fn pad(&self, input: ByteInput, padded: &Self, lines: Range<usize>, to: Dst<u8>) {
        let [stack, vertical, horizontal] = &self.axes;
        let [slices, rows, columns] = padded.axes.map(|axis| axis.input);
        let inside =
            |axis: &WindowAxis, at: usize| at.checked_sub(axis.before).filter(|&own| own < axis.input);
        let before = horizontal.before.min(columns);
        let pixels = horizontal.input.min(columns - before);
        for line in lines {
            let mut to = to.part(line * columns * self.channels, columns * self.channels);
            let [image, z, y] = unravel(line, [self.images, slices, rows]);
            if let Some((z, y)) = inside(stack, z).zip(inside(vertical, y)) {
                let first = ((image * stack.input + z) * vertical.input + y) * horizontal.input;
                to.take(before * self.channels).fill(input.zero);
                let from = (input.bytes.skip(first * self.pitch), self.pitch);
                copy_rows(pixels, self.channels, from, (to.take(pixels * self.channels), self.channels));
            }
            to.fill(input.zero);
        }
    }
}
