//! How a caller describes any layer, and the checks that turn that into an engine.

use super::engine::Engine;
use super::geometry::axis::Axis;
use super::geometry::{Gaps, Geometry, Layout};
use super::job::{Choice, Goal};
use crate::error::{Error, require};
use crate::layers::function::Function;
use crate::layers::shape::{planned_len, require_addressable};
use crate::runtime::settings;
use std::fmt;

pub const MAX_RANK: usize = 3;

/// Describes a convolution of signals, images or volumes. [`Conv::build`] checks it.
///
/// Data is `[batch][channel][axes…]`. The kernel is `[output][input / groups][axes…]`, or
/// `[input][output / groups][axes…]` when the layer is transposed. Sizes and steps list the outermost axis first,
/// and a single number serves every axis.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Conv {
    pub(crate) rank: usize,
    pub(crate) batch_size: usize,
    pub(crate) input_channels: usize,
    pub(crate) output_channels: usize,
    pub(crate) groups: usize,
    pub(crate) input_size: [usize; MAX_RANK],
    pub(crate) kernel_size: [usize; MAX_RANK],
    pub(crate) stride: [usize; MAX_RANK],
    pub(crate) dilation: [usize; MAX_RANK],
    pub(crate) padding_before: [usize; MAX_RANK],
    pub(crate) padding_after: [usize; MAX_RANK],
    pub(crate) output_padding: [usize; MAX_RANK],
    pub(crate) is_transposed: bool,
    pub(crate) layout: Layout,
    pub(crate) kernel_layout: Layout,
    /// Only the output may be asked of a layer that has any.
    pub(crate) gaps: Gaps,
    /// See [`Geometry::changes_layout`].
    pub(crate) changes_layout: bool,
    pub(crate) has_plain_sums: bool,
    pub(crate) has_reduced_precision: bool,
    pub(crate) function: Function,
    /// A list had neither one number nor one for each axis.
    pub(crate) has_odd_list: bool,
}

impl Conv {
    /// One image and one group, with no padding, stride or dilation. `input_size` gives the rank, from 1 to 3.
    pub fn new(
        input_channels: usize,
        output_channels: usize,
        input_size: &[usize],
        kernel_size: &[usize],
    ) -> Self {
        let conv = Self {
            rank: input_size.len(),
            batch_size: 1,
            input_channels,
            output_channels,
            groups: 1,
            input_size: [1; MAX_RANK],
            kernel_size: [1; MAX_RANK],
            stride: [1; MAX_RANK],
            dilation: [1; MAX_RANK],
            padding_before: [0; MAX_RANK],
            padding_after: [0; MAX_RANK],
            output_padding: [0; MAX_RANK],
            is_transposed: false,
            layout: Layout::ChannelsFirst,
            kernel_layout: Layout::ChannelsFirst,
            gaps: Gaps::default(),
            changes_layout: false,
            has_plain_sums: false,
            has_reduced_precision: false,
            function: Function::Identity,
            has_odd_list: false,
        };
        conv.input_size(input_size).with(|conv| &mut conv.kernel_size, kernel_size)
    }

    fn with(mut self, field: impl FnOnce(&mut Self) -> &mut [usize; MAX_RANK], values: &[usize]) -> Self {
        let rank = self.rank;
        self.has_odd_list |= values.len() != 1 && values.len() != rank;
        field(&mut self)
            .iter_mut()
            .take(rank)
            .zip(values.iter().cycle())
            .for_each(|(slot, &value)| *slot = value);
        self
    }

    pub(crate) fn input_size(self, size: &[usize]) -> Self {
        self.with(|conv| &mut conv.input_size, size)
    }

    /// Signals, images or volumes in the batch.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Independent groups of channels: 1 for an ordinary layer, the input channels for a depthwise one.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The step between the windows of neighbouring outputs.
    pub fn stride(self, stride: &[usize]) -> Self {
        self.with(|conv| &mut conv.stride, stride)
    }

    /// The step between neighbouring taps.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        self.with(|conv| &mut conv.dilation, dilation)
    }

    /// Zeros at both ends of each axis. A transposed layer drops that many outputs instead.
    pub fn padding(self, padding: &[usize]) -> Self {
        self.with(|conv| &mut conv.padding_before, padding).padding_after(padding)
    }

    /// Overrides [`padding`](Self::padding) at the far end of each axis.
    pub fn padding_after(self, padding: &[usize]) -> Self {
        self.with(|conv| &mut conv.padding_after, padding)
    }

    /// Makes input `i` and tap `t` add to output `i · stride + t · dilation − padding`. Each side of the output
    /// gets `output_padding` more at its far end.
    pub fn transposed(self, output_padding: &[usize]) -> Self {
        Self { is_transposed: true, ..self }.with(|conv| &mut conv.output_padding, output_padding)
    }

    /// Of the input, the output, the residual and their gradients.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Of the kernel and its gradient.
    pub fn kernel_layout(self, kernel_layout: Layout) -> Self {
        Self { kernel_layout, ..self }
    }

    /// Adds up just the products of each window. That is slower than a transform, but zeros stay exact.
    pub fn plain_sums(self, has_plain_sums: bool) -> Self {
        Self { has_plain_sums, ..self }
    }

    /// Lets a prepared layer multiply in 16 bits where that is faster. It then errs by up to 2e-3 of the largest output.
    /// It cannot be combined with [`plain_sums`](Self::plain_sums).
    pub fn reduced_precision(self, has_reduced_precision: bool) -> Self {
        Self { has_reduced_precision, ..self }
    }

    /// What is applied to the output, after the bias and the residual.
    pub fn function(self, function: Function) -> Self {
        Self { function, ..self }
    }

    /// Everything that does not concern the function or the output's size.
    pub(crate) fn check(&self) -> Result<(), Error> {
        require((1..=MAX_RANK).contains(&self.rank), Error::Argument("the rank is not 1, 2 or 3"))?;
        require(!self.has_odd_list, Error::Argument("a list has neither one number nor one for each axis"))?;
        require(
            !(self.has_plain_sums && self.has_reduced_precision),
            Error::Argument("plain sums exclude reduced precision"),
        )?;
        let has_zero = |values: &[usize; MAX_RANK]| values[..self.rank].contains(&0);
        require(self.batch_size > 0, Error::BatchSize)?;
        require(self.input_channels > 0, Error::InputChannels)?;
        require(self.output_channels > 0, Error::OutputChannels)?;
        require(!has_zero(&self.input_size), Error::InputSize)?;
        require(!has_zero(&self.kernel_size), Error::KernelSize)?;
        require(!has_zero(&self.stride), Error::Stride)?;
        require(!has_zero(&self.dilation), Error::Argument("a dilation is zero"))?;
        let divides =
            [self.input_channels, self.output_channels].iter().all(|count| count.is_multiple_of(self.groups));
        require(divides, Error::Argument("the groups do not divide both channel counts"))?;
        let pads_output = self.output_padding[..self.rank].iter().any(|&padding| padding > 0);
        require(
            self.is_transposed || !pads_output,
            Error::Argument("only a transposed layer has output padding"),
        )
    }

    /// The padded side that the windows slide over, and the inputs from a window's first tap to its last.
    fn padded_and_reach(&self, index: usize) -> [u128; 2] {
        let wide = |values: [usize; MAX_RANK]| values[index] as u128;
        let reach = (wide(self.kernel_size) - 1) * wide(self.dilation) + 1;
        let padded = if self.is_transposed {
            ((wide(self.input_size) - 1) * wide(self.stride) + wide(self.output_padding))
                .saturating_add(reach)
        } else {
            wide(self.padding_before) + wide(self.input_size) + wide(self.padding_after)
        };
        [padded, reach]
    }

    fn padding_sum(&self, index: usize) -> u128 {
        self.padding_before[index] as u128 + self.padding_after[index] as u128
    }

    fn axis(&self, index: usize) -> Result<Axis, Error> {
        let [padded, reach] = self.padded_and_reach(index);
        let taps = self.kernel_size[index];
        let stride = (self.stride[index] as u128).min(padded) as usize;
        let dilation = if taps == 1 { 1 } else { self.dilation[index] };
        require_addressable(padded, stride.max(dilation))?;
        let outputs =
            if self.is_transposed { self.input_size[index] } else { (padded - reach) as usize / stride + 1 };
        Ok(Axis {
            input: (padded - self.padding_sum(index)) as usize,
            taps,
            kernel: taps,
            stride,
            dilation,
            start: -(self.padding_before[index] as isize),
            ..Axis::identity(outputs)
        })
    }

    /// It has passed [`Self::check`]. That of a transposed layer is its mirror image's.
    pub(super) fn geometry(&self) -> Result<Geometry, Error> {
        for index in 0..self.rank {
            let [padded, reach] = self.padded_and_reach(index);
            if self.is_transposed {
                require(padded > self.padding_sum(index), Error::InputPadding)?;
            } else {
                require(reach <= padded, Error::KernelSize)?;
            }
        }
        let mut axes = [Axis::identity(1); MAX_RANK];
        for index in 0..self.rank {
            axes[MAX_RANK - self.rank + index] = self.axis(index)?;
        }
        let channels = [self.input_channels, self.output_channels];
        let [all_inputs, all_outputs] =
            if self.is_transposed { [channels[1], channels[0]] } else { channels };
        let inputs = all_inputs / self.groups;
        let outputs = all_outputs / self.groups;
        let len = |outer: [usize; 2], side: fn(&Axis) -> usize| {
            planned_len(&[outer[0], outer[1], side(&axes[0]), side(&axes[1]), side(&axes[2])])
        };
        len([self.batch_size, all_inputs], |axis| axis.input)?;
        len([self.batch_size, all_outputs], |axis| axis.outputs)?;
        len([all_outputs, inputs], |axis| axis.taps)?;
        let layouts_differ = inputs > 1 && axes.iter().any(|axis| axis.taps > 1);
        Ok(Geometry {
            batch: self.batch_size,
            groups: self.groups,
            inputs,
            outputs,
            stack: axes[0],
            axes: [axes[1], axes[2]],
            transposed: false,
            layout: self.layout,
            gaps: if self.is_transposed { self.gaps.exchanged() } else { self.gaps },
            changes_layout: self.changes_layout,
            kernel_layout: if layouts_differ { self.kernel_layout } else { Layout::ChannelsFirst },
        })
    }

    pub(crate) fn engine(&self) -> Result<Engine, Error> {
        self.check()?;
        let function = self.function.checked()?;
        let choice =
            if self.has_plain_sums || settings().plain_sums { Choice::PlainSums } else { Choice::Any };
        Ok(Engine {
            geometry: self.geometry()?,
            is_mirrored: self.is_transposed,
            choice,
            function,
            may_reduce: self.has_reduced_precision && choice == Choice::Any,
        })
    }

    /// As [`Self::engine`], but a gradient's function is refused before the tensors' sizes are.
    pub(crate) fn engine_for(&self, goal: Goal) -> Result<Engine, Error> {
        match self.engine() {
            Err(Error::TooLarge) if goal != Goal::Output && self.function != Function::Identity => {
                Err(Error::UnsupportedActivation)
            }
            outcome => outcome,
        }
    }

    /// The first `rank` are the sides of each output.
    pub(crate) fn output_size(&self, engine: &Engine) -> [usize; MAX_RANK] {
        let mut sides =
            engine.geometry.all_axes().map(|axis| if self.is_transposed { axis.input } else { axis.outputs });
        sides.rotate_left(MAX_RANK - self.rank);
        sides
    }
}

/// As the verbose log shows a layer.
impl fmt::Display for Conv {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { batch_size, input_channels, output_channels, groups, .. } = self;
        write!(formatter, "batch={batch_size} channels={input_channels}->{output_channels} groups={groups}")?;
        for (name, values) in [
            ("input", self.input_size),
            ("kernel", self.kernel_size),
            ("stride", self.stride),
            ("dilation", self.dilation),
            ("before", self.padding_before),
            ("after", self.padding_after),
        ] {
            write!(formatter, " {name}={}", values[0])?;
            values.iter().take(self.rank).skip(1).try_for_each(|value| write!(formatter, "x{value}"))?;
        }
        let flags =
            [(self.is_transposed, " transposed"), (self.layout == Layout::ChannelsLast, " channels-last")];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, name)| formatter.write_str(name))
    }
}
