//! One axis of a correlation: its taps, the phases of its stride, and its adjoint.

use crate::kernels::window::within;
use std::ops::Range;

/// Along one axis, output `o` sums the inputs at `start + o · stride + tap · dilation`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    pub input: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub start: isize,
    /// Output `o` is stored at `target_start + o · target_step` of a side of `target`.
    pub target: usize,
    pub target_start: usize,
    pub target_step: usize,
    /// Tap `t` is stored at `first_tap + t · tap_step` of a side of `kernel`.
    pub kernel: usize,
    pub first_tap: usize,
    pub tap_step: isize,
}

impl Axis {
    pub fn identity(len: usize) -> Self {
        Self {
            input: len,
            outputs: len,
            taps: 1,
            stride: 1,
            dilation: 1,
            start: 0,
            target: len,
            target_start: 0,
            target_step: 1,
            kernel: 1,
            first_tap: 0,
            tap_step: 1,
        }
    }

    pub fn tap_index(&self, tap: usize) -> usize {
        self.first_tap.wrapping_add_signed(tap as isize * self.tap_step)
    }

    /// Each output is the input at its own position, times one tap.
    pub fn is_identity(&self) -> bool {
        self.kernel == 1
            && self.stride == 1
            && self.start == 0
            && [self.outputs, self.target] == [self.input; 2]
    }

    /// The input under this tap of this output.
    pub fn position(&self, output: usize, tap: usize) -> isize {
        self.start + (output * self.stride + tap * self.dilation) as isize
    }

    /// The inputs from the first tap to the last.
    pub fn reach(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// The outputs for which the span of these taps meets these inputs.
    pub fn outputs_meeting(&self, taps: Range<usize>, inputs: Range<usize>) -> Range<usize> {
        let last = self.position(0, taps.end - 1) - inputs.start as isize;
        within(last, self.stride, inputs.len() + (taps.len() - 1) * self.dilation, self.outputs)
    }

    /// The outputs for which none of these taps meets padding.
    pub fn outputs_inside(&self, taps: Range<usize>) -> Range<usize> {
        let room = self.input.saturating_sub((taps.len() - 1) * self.dilation);
        within(self.position(0, taps.start), self.stride, room, self.outputs)
    }

    /// Those outside meet only padding. There is at least one.
    pub fn live_taps(&self) -> Range<usize> {
        let span = (self.outputs - 1) * self.stride;
        let live = within(self.start + span as isize, self.dilation, self.input + span, self.taps);
        if live.is_empty() { 0..1 } else { live }
    }

    /// The taps of one output that meet no padding.
    pub fn live_taps_of(&self, output: usize) -> Range<usize> {
        within(self.position(output, 0), self.dilation, self.input, self.taps)
    }

    /// Taps this far apart reach the same phase of the input.
    pub fn tap_period(&self) -> usize {
        if self.dilation == 1 {
            self.stride
        } else {
            self.stride / greatest_common_divisor(self.stride, self.dilation)
        }
    }

    /// Taking every `stride`-th input turns the axis into this many axes of stride 1. Each starts at its own tap.
    pub fn phases(&self) -> usize {
        self.tap_period().min(self.taps)
    }

    pub fn taps_in_phase(&self, phase: usize) -> usize {
        (self.taps - phase).div_ceil(self.tap_period())
    }

    /// The inputs of a phase from one of its taps to the next.
    pub fn dilation_in_phase(&self) -> usize {
        if self.dilation == 1 {
            1
        } else {
            self.dilation / greatest_common_divisor(self.stride, self.dilation)
        }
    }

    /// How far past its own position an output reads, within one phase.
    pub fn halo(&self) -> usize {
        (self.taps_in_phase(0) - 1) * self.dilation_in_phase()
    }

    /// The correlations that give the input's gradient, one for each phase that a tap reaches.
    pub fn adjoints(self) -> impl Iterator<Item = Axis> + Clone {
        (0..self.phases()).filter_map(move |tap| self.transposed(tap))
    }

    /// The correlation that gives the gradient of the phase of the input that `first_tap` reaches, if the input
    /// is long enough to have that phase.
    fn transposed(&self, first_tap: usize) -> Option<Axis> {
        let stride = self.stride as isize;
        let dilation = self.dilation as isize;
        let phase = (self.start + first_tap as isize * dilation).rem_euclid(stride) as usize;
        if phase >= self.input {
            return None;
        }
        let distance = |tap: usize| phase as isize - self.start - tap as isize * dilation;
        let last = first_tap + (self.taps - 1 - first_tap) / self.tap_period() * self.tap_period();
        let gap = (last > first_tap).then(|| self.tap_period());
        Some(Axis {
            input: self.outputs,
            outputs: (self.input - phase).div_ceil(self.stride),
            taps: gap.map_or(1, |gap| last / gap + 1),
            stride: 1,
            dilation: gap.map_or(1, |_| self.dilation_in_phase()),
            start: distance(last) / stride,
            target: self.input,
            target_start: phase,
            target_step: self.stride,
            kernel: self.kernel,
            first_tap: last,
            tap_step: -(gap.unwrap_or(1) as isize),
        })
    }
}

pub fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
