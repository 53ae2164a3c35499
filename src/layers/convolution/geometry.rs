//! One description for every convolution: a correlation of strided, dilated taps with a padded input.
//!
//! An input gradient is such a correlation too, one for each phase of the stride, so the algorithms only
//! know two jobs: the output and the kernel gradient.

use crate::kernels::window::{Planes, Window};
use crate::simd::Span;
use std::ops::Range;

/// Along one axis, output `o` sums the inputs at `start + o · stride + tap · dilation`.
#[derive(Clone, Copy, Debug)]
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

    /// Taking every `stride`-th input and tap turns the axis into this many axes of stride 1.
    pub fn phases(&self) -> usize {
        self.stride.min(self.taps)
    }

    pub fn taps_in_phase(&self, phase: usize) -> usize {
        (self.taps - phase).div_ceil(self.stride)
    }

    /// How far past its own position an output reads, within one phase.
    pub fn halo(&self) -> usize {
        (self.taps_in_phase(0) - 1) * self.dilation
    }

    /// Taps this far apart reach the same phase of the input.
    fn tap_period(&self) -> usize {
        self.stride / greatest_common_divisor(self.stride, self.dilation)
    }

    /// The phases of the input that some tap reaches, or a few more.
    fn reached_phases(&self) -> usize {
        self.tap_period().min(self.taps)
    }

    /// The correlation that gives the gradient of the phase of the input that `first_tap` reaches, if the input
    /// is long enough to have that phase.
    fn transposed(&self, first_tap: usize) -> Option<Axis> {
        let (stride, dilation) = (self.stride as isize, self.dilation as isize);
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
            dilation: gap.map_or(1, |gap| gap * self.dilation / self.stride),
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

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub batch: usize,
    pub groups: usize,
    /// Channels in one group.
    pub inputs: usize,
    pub outputs: usize,
    /// Vertical, then horizontal.
    pub axes: [Axis; 2],
    /// The kernel is stored `[input][output]` within a group.
    pub transposed: bool,
}

impl Geometry {
    /// The correlations that together write the input gradient, without multiplying inserted zeros.
    /// They leave out the inputs that no tap reaches.
    pub fn input_gradient_parts(self) -> impl Iterator<Item = Geometry> + Clone {
        let [vertical, horizontal] = self.axes;
        let phases = |axis: Axis| (0..axis.reached_phases()).filter_map(move |tap| axis.transposed(tap));
        let (inputs, outputs) = (self.outputs, self.inputs);
        phases(vertical).flat_map(move |y| {
            phases(horizontal).map(move |x| Geometry {
                inputs,
                outputs,
                axes: [y, x],
                transposed: true,
                ..self
            })
        })
    }

    /// At most how many [`Self::input_gradient_parts`] there are.
    pub fn input_gradient_part_count(&self) -> usize {
        self.area(Axis::reached_phases)
    }

    /// Whether some phase of the stride has no tap.
    pub fn skips_inputs(&self) -> bool {
        self.axes.iter().any(|axis| axis.reached_phases() < axis.stride)
    }

    /// Each output reads just the input at its own position.
    pub fn is_pointwise(&self) -> bool {
        self.axes.iter().all(|a| a.kernel == 1 && a.stride == 1 && a.start == 0 && a.outputs == a.input)
            && self.is_dense()
    }

    /// Every element of an output plane is written.
    pub fn is_dense(&self) -> bool {
        self.axes.iter().all(|axis| axis.outputs == axis.target)
    }

    /// The same layer with each plane as one long row, if it is pointwise.
    pub fn flattened(&self) -> Self {
        if self.is_pointwise() {
            Self { axes: [Axis::identity(1), Axis::identity(self.pixels())], ..*self }
        } else {
            *self
        }
    }

    /// Neither axis has both a stride and a dilation.
    pub fn splits_into_phases(&self) -> bool {
        self.axes.iter().all(|axis| axis.stride == 1 || axis.dilation == 1)
    }

    pub fn each<T>(&self, property: impl Fn(&Axis) -> T) -> [T; 2] {
        [property(&self.axes[0]), property(&self.axes[1])]
    }

    fn area(&self, side: impl Fn(&Axis) -> usize) -> usize {
        side(&self.axes[0]) * side(&self.axes[1])
    }

    /// Outputs in one plane.
    pub fn pixels(&self) -> usize {
        self.area(|axis| axis.outputs)
    }

    /// Floats in one plane of the input.
    pub fn input_area(&self) -> usize {
        self.area(|axis| axis.input)
    }

    pub fn taps(&self) -> usize {
        self.area(|axis| axis.taps)
    }

    pub fn phases(&self) -> usize {
        self.area(Axis::phases)
    }

    /// Floats in one plane of the stored kernel.
    pub fn kernel_area(&self) -> usize {
        self.area(|axis| axis.kernel)
    }

    /// Between the kernel's groups, input channels and output channels.
    pub fn kernel_strides(&self) -> [usize; 3] {
        let (area, group) = (self.kernel_area(), self.inputs * self.outputs * self.kernel_area());
        if self.transposed { [group, self.outputs * area, area] } else { [group, area, self.inputs * area] }
    }

    /// Floats in the input, the kernel and the output.
    pub fn lens(&self) -> [usize; 3] {
        let planes = self.batch * self.groups;
        let input = self.input_area();
        let output = self.area(|axis| axis.target);
        [planes * self.inputs * input, self.groups * self.kernel_strides()[0], planes * self.outputs * output]
    }

    pub fn multiply_adds(&self) -> f64 {
        (self.batch * self.groups * self.outputs * self.pixels()) as f64 * (self.inputs * self.taps()) as f64
    }

    /// Some planes of one image. `channels` counts from the start of `group`, and may run past its end.
    pub fn input_planes<'a, const W: bool>(
        &self,
        input: Span<'a, f32, W>,
        image: usize,
        group: usize,
        channels: Range<usize>,
    ) -> Planes<Span<'a, f32, W>> {
        let first = (image * self.groups + group) * self.inputs + channels.start;
        Planes::dense(input.skip(first * self.input_area()), channels.len(), self.each(|axis| axis.input))
    }

    /// As [`Self::input_planes`].
    pub fn output_planes<'a, const W: bool>(
        &self,
        output: Span<'a, f32, W>,
        image: usize,
        group: usize,
        channels: Range<usize>,
    ) -> Planes<Span<'a, f32, W>> {
        let first = (image * self.groups + group) * self.outputs + channels.start;
        Planes::dense(
            output.skip(first * self.area(|axis| axis.target)),
            channels.len(),
            self.each(|axis| axis.target),
        )
    }

    /// The inputs that `tap` contributes to the `size` outputs from `start` on.
    pub fn input_window(&self, tap: [usize; 2], start: [usize; 2], size: [usize; 2]) -> Window {
        let first =
            |i: usize, axis: &Axis| axis.start + (start[i] * axis.stride + tap[i] * axis.dilation) as isize;
        Window {
            start: [first(0, &self.axes[0]), first(1, &self.axes[1])],
            step: self.each(|axis| axis.stride),
            size,
        }
    }

    /// Where the `size` outputs at `start`, `start + step`, … are stored.
    pub fn output_window(&self, start: [usize; 2], step: [usize; 2], size: [usize; 2]) -> Window {
        Window {
            start: [0, 1].map(|i| (self.axes[i].target_start + start[i] * self.axes[i].target_step) as isize),
            step: [0, 1].map(|i| step[i] * self.axes[i].target_step),
            size,
        }
    }
}
