//! Where the windows of a pooling layer, or of a convolution of bytes, lie along one axis.

use super::window::within;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct WindowAxis {
    pub input: usize,
    pub outputs: usize,
    /// Its taps.
    pub window: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the input.
    pub before: usize,
    /// The first and the end of the padded positions that an average's divisor counts.
    pub counted: [usize; 2],
}

impl WindowAxis {
    /// Each input is a window.
    pub fn identity(len: usize) -> Self {
        Self { input: len, outputs: len, window: 1, stride: 1, dilation: 1, before: 0, counted: [0, len] }
    }

    /// All inputs are one window.
    pub fn whole(len: usize) -> Self {
        Self { outputs: 1, window: len, ..Self::identity(len) }
    }

    pub fn is_identity(&self) -> bool {
        self.window == 1 && self.stride == 1 && self.outputs == self.input
    }

    /// The input under a tap.
    #[inline(always)]
    pub fn position(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.before as isize
    }

    /// The taps of an output that meet no padding.
    #[inline(always)]
    pub fn live_taps(&self, output: usize) -> Range<usize> {
        within(self.position(output, 0), self.dilation, self.input, self.window)
    }

    /// The outputs whose windows meet no padding.
    pub fn outputs_inside(&self) -> Range<usize> {
        let starts = self.input.saturating_sub((self.window - 1) * self.dilation);
        within(self.position(0, 0), self.stride, starts, self.outputs)
    }

    /// The inputs under the taps of an output that meet no padding, if it is not dilated.
    #[inline(always)]
    pub fn inputs(&self, output: usize) -> Range<usize> {
        let clip = |padded: usize| padded.saturating_sub(self.before).min(self.input);
        clip(output * self.stride)..clip(output * self.stride + self.window)
    }

    /// The taps that an average counts, or 1 if there are none.
    #[inline(always)]
    pub fn divisor(&self, output: usize) -> f32 {
        let [first, end] = self.counted;
        let start = (output * self.stride) as isize - first as isize;
        within(start, self.dilation, end - first, self.window).len().max(1) as f32
    }
}
