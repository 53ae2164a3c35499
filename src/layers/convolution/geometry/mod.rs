//! One description for every convolution: a correlation of strided, dilated taps with a padded input.
//!
//! An input gradient is such a correlation too, one for each phase of the stride, and a transposed layer is the
//! input gradient of its mirror image. `places.rs` says where the floats of each tensor lie.

pub mod axis;
pub mod places;

use crate::kernels::window::Window;
use axis::Axis;

/// Where a tensor keeps its second axis, which is that of the channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    /// `[batch][channel][axes…]`, as in NCHW.
    #[default]
    ChannelsFirst,
    /// `[batch][axes…][channel]`, as in NHWC.
    ChannelsLast,
}

/// The floats between the last channel of a pixel and the first of the next, which belong to other tensors. Only
/// channels-last tensors have any.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gaps {
    pub input: usize,
    pub output: usize,
}

impl Gaps {
    pub fn exchanged(self) -> Self {
        Self { input: self.output, output: self.input }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub batch: usize,
    pub groups: usize,
    /// Channels in one group.
    pub inputs: usize,
    pub outputs: usize,
    /// Through the slices of a volume. Methods that work on planes take its taps as more input channels.
    pub stack: Axis,
    /// Vertical, then horizontal.
    pub axes: [Axis; 2],
    /// The kernel is stored `[input][output]` within a group.
    pub transposed: bool,
    pub layout: Layout,
    pub kernel_layout: Layout,
    pub gaps: Gaps,
    /// The input is planar, although the layout is channels-last. Only the output may be asked of such a layer.
    pub changes_layout: bool,
}

/// What a prepared kernel depends on, besides its form and its channels.
#[derive(PartialEq, Hash)]
pub struct KernelShape {
    axes: [[usize; 6]; 3],
    transposed: bool,
    layout: Layout,
}

impl Geometry {
    /// The correlations that together write the input gradient, without multiplying inserted zeros.
    /// They leave out the inputs that no tap reaches.
    pub fn input_gradient_parts(self) -> impl Iterator<Item = Geometry> + Clone {
        let adjoint = Geometry {
            inputs: self.outputs,
            outputs: self.inputs,
            transposed: true,
            gaps: self.gaps.exchanged(),
            ..self
        };
        let [vertical, horizontal] = self.axes;
        self.stack.adjoints().flat_map(move |stack| {
            let with =
                move |y| horizontal.adjoints().map(move |x| Geometry { stack, axes: [y, x], ..adjoint });
            vertical.adjoints().flat_map(with)
        })
    }

    /// At most how many [`Self::input_gradient_parts`] there are.
    pub fn input_gradient_part_count(&self) -> usize {
        self.volume(Axis::phases)
    }

    /// Whether some phase of the stride has no tap.
    pub fn skips_inputs(&self) -> bool {
        self.all_axes().iter().any(|axis| axis.phases() < axis.stride)
    }

    /// Each output reads just the input at its own position.
    pub fn is_pointwise(&self) -> bool {
        self.all_axes().iter().all(|axis| axis.is_identity())
    }

    /// About how many windows hold each input.
    pub fn overlap(&self) -> usize {
        self.volume(|axis| axis.taps_in_phase(0))
    }

    /// Every element of an output plane is written.
    pub fn is_dense(&self) -> bool {
        self.axes.iter().all(|axis| axis.outputs == axis.target)
    }

    /// Each channel of the input and the output is a plane of its own.
    pub fn is_planar(&self) -> bool {
        self.layout == Layout::ChannelsFirst
    }

    pub fn has_planar_input(&self) -> bool {
        self.is_planar() || self.changes_layout
    }

    /// The kernel is `[output][input][taps…]`, front to back.
    pub fn has_plain_kernel(&self) -> bool {
        !self.transposed && self.kernel_layout == Layout::ChannelsFirst
    }

    /// The same layer with as few and as long axes as it can have. Where two layouts are the same memory, it has
    /// the one that more methods serve well.
    pub fn simplified(&self) -> Self {
        let mut axes = [Axis::identity(1); 3];
        let mut last = axes.len();
        for axis in self.all_axes().into_iter().rev() {
            match axes.get_mut(last) {
                _ if axis.is_identity() && axis.input == 1 => {}
                Some(inner) if axis.is_identity() && inner.is_identity() => {
                    *inner = Axis::identity(inner.input * axis.input);
                }
                _ => {
                    last -= 1;
                    axes[last] = *axis;
                }
            }
        }
        let layout = if self.groups * self.inputs.max(self.outputs) == 1 && self.gaps == Gaps::default() {
            Layout::ChannelsFirst
        } else if self.volume(|axis| axis.input).max(self.volume(|axis| axis.target)) == 1 {
            Layout::ChannelsLast
        } else {
            self.layout
        };
        Self { stack: axes[0], axes: [axes[1], axes[2]], layout, ..*self }
    }

    /// Where one window spans the outermost axes of planes, their taps are just more input channels.
    pub fn with_spanned_axes_as_channels(mut self) -> Self {
        if self.is_planar() && self.has_plain_kernel() {
            let [vertical, horizontal] = &mut self.axes;
            let spans = |axis: &&mut Axis| {
                (axis.outputs, axis.start, axis.dilation, axis.taps) == (1, 0, 1, axis.input)
            };
            for axis in [&mut self.stack, vertical, horizontal].into_iter().take_while(spans) {
                self.inputs *= axis.taps;
                *axis = Axis::identity(1);
            }
        }
        self
    }

    /// Whether a kernel that was transformed for one serves the other.
    pub fn has_kernel_of(&self, other: &Geometry) -> bool {
        self.kernel_shape() == other.kernel_shape()
    }

    pub fn kernel_shape(&self) -> KernelShape {
        let taps = |axis: &Axis| {
            [axis.kernel, axis.taps, axis.first_tap, axis.tap_step as usize, axis.stride, axis.dilation]
        };
        KernelShape { axes: self.all_axes().map(taps), transposed: self.transposed, layout: self.layout }
    }

    /// Neither axis of a plane has both a stride and a dilation.
    pub fn splits_into_phases(&self) -> bool {
        self.axes.iter().all(|axis| axis.stride == 1 || axis.dilation == 1)
    }

    pub fn all_axes(&self) -> [&Axis; 3] {
        [&self.stack, &self.axes[0], &self.axes[1]]
    }

    /// Of the two axes of a plane.
    pub fn each<T>(&self, property: impl Fn(&Axis) -> T) -> [T; 2] {
        [property(&self.axes[0]), property(&self.axes[1])]
    }

    /// `first`, and then a property of each axis.
    pub fn sides(&self, first: usize, side: impl Fn(&Axis) -> usize) -> [usize; 4] {
        [first, side(&self.stack), side(&self.axes[0]), side(&self.axes[1])]
    }

    pub fn volume(&self, side: impl Fn(&Axis) -> usize) -> usize {
        side(&self.stack) * side(&self.axes[0]) * side(&self.axes[1])
    }

    /// The output planes of one channel in the whole batch.
    pub fn images(&self) -> usize {
        self.batch * self.stack.outputs
    }

    /// Outputs in one plane.
    pub fn pixels(&self) -> usize {
        self.axes[0].outputs * self.axes[1].outputs
    }

    /// Floats in one channel of one input.
    pub fn input_area(&self) -> usize {
        self.volume(|axis| axis.input)
    }

    pub fn taps(&self) -> usize {
        self.volume(|axis| axis.taps)
    }

    /// The taps of the stack, and the phases of the two other axes.
    pub fn phase_grid(&self) -> [usize; 3] {
        [self.stack.taps, self.axes[0].phases(), self.axes[1].phases()]
    }

    pub fn phases(&self) -> usize {
        self.phase_grid().iter().product()
    }

    /// Floats in the stored kernel from one channel to one other.
    pub fn kernel_area(&self) -> usize {
        self.volume(|axis| axis.kernel)
    }

    /// Floats in the input, the kernel and the output.
    pub fn lens(&self) -> [usize; 3] {
        let data = |channels: usize, gap: usize, area: usize| {
            self.batch * area * (self.groups * channels + gap) - gap
        };
        [
            data(self.inputs, self.gaps.input, self.input_area()),
            self.groups * self.inputs * self.outputs * self.kernel_area(),
            data(self.outputs, self.gaps.output, self.volume(|axis| axis.target)),
        ]
    }

    pub fn multiply_adds(&self) -> f64 {
        (self.images() * self.groups * self.outputs * self.pixels()) as f64
            * (self.inputs * self.taps()) as f64
    }

    /// The inputs that `tap` contributes to the `size` outputs from `start` on.
    pub fn input_window(&self, tap: [usize; 2], start: [usize; 2], size: [usize; 2]) -> Window {
        Window {
            start: [0, 1].map(|i| self.axes[i].position(start[i], tap[i])),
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
