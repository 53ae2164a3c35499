//! Where a geometry's floats lie in its three tensors: their strides, and blocks of them.
//!
//! Data has the axes `[image, z, y, x, group, channel]`, and a kernel `[input, z, y, x, group, output]`.

use super::{Geometry, Layout};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::loops::{Loops, View, offset_of};
use crate::kernels::rearrange::fetch;
use crate::kernels::window::Planes;
use crate::layers::cuboid::Cuboid;
use crate::runtime::settings;
use crate::simd::{Dst, Isa, Span, Src};
use std::ops::Range;

pub const GROUP: usize = 4;
pub const CHANNEL: usize = 5;

/// The same channels of some groups.
#[derive(Clone)]
pub struct Channels {
    pub groups: Range<usize>,
    pub members: Range<usize>,
}

impl Channels {
    pub fn of_group(group: usize, members: Range<usize>) -> Self {
        Self { groups: group..group + 1, members }
    }
}

/// A block of a tensor.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: usize,
    pub sides: [usize; 6],
    pub strides: [usize; 6],
    /// Counted through the groups.
    first_channel: usize,
    channels_in_group: usize,
}

impl Place {
    pub fn view<'a, const W: bool>(&self, tensor: Span<'a, f32, W>) -> View<Span<'a, f32, W>> {
        View { data: tensor.skip(self.offset), strides: self.strides }
    }

    /// Brings the block into cache, unless the whole tensor is likely to be there.
    pub fn fetch(&self, tensor: Src) {
        if tensor.len() > settings().l2_floats {
            fetch(self.sides, &self.view(tensor));
        }
    }

    /// The epilogue of a whole tensor, for this block of it.
    pub fn own<'a>(&self, epilogue: &Epilogue<'a>) -> Epilogue<'a> {
        epilogue.skip(self.first_channel, self.offset)
    }

    /// Applies the epilogue of the whole `result` to the sums in this block of it.
    pub fn finish(&self, isa: Isa, epilogue: &Epilogue, result: Dst) {
        if !epilogue.is_nothing() && !self.sides.contains(&0) {
            self.finish_sums(isa, epilogue, &self.view(result));
        }
    }

    /// As [`Self::finish`] for this block's sums wherever they lie. A residual needs them in their place.
    pub fn finish_sums(&self, isa: Isa, epilogue: &Epilogue, sums: &View<Dst>) {
        if !epilogue.is_nothing() {
            let mut channels = [0; 6];
            if epilogue.bias.is_some() || epilogue.scale.is_some() {
                (channels[GROUP], channels[CHANNEL]) = (self.channels_in_group, 1);
            }
            let loops = Loops::new(self.sides, [channels, sums.strides], |each| each.to);
            self.own(epilogue).apply(isa, loops, sums.data);
        }
    }

    /// `steps` multiply the strides of z, y and x.
    fn new(
        strides: [usize; 6],
        cuboid: &Cuboid,
        steps: [usize; 3],
        channels: &Channels,
        group: usize,
    ) -> Self {
        let Channels { groups, members } = channels;
        let [a, z, y, x] = cuboid.size;
        let offset = offset_of(&cuboid.start, &strides)
            + groups.start * strides[GROUP]
            + members.start * strides[CHANNEL];
        let mut strides = strides;
        (0..3).for_each(|axis| strides[1 + axis] = strides[1 + axis].saturating_mul(steps[axis]));
        Self {
            offset,
            sides: [a, z, y, x, groups.len(), members.len()],
            strides,
            first_channel: groups.start * group + members.start,
            channels_in_group: group,
        }
    }
}

impl Geometry {
    pub fn input_strides(&self) -> [usize; 6] {
        let layout = if self.changes_layout { Layout::ChannelsFirst } else { self.layout };
        self.data_strides(layout, self.inputs, self.gaps.input, self.sides(0, |axis| axis.input))
    }

    pub fn output_strides(&self) -> [usize; 6] {
        self.data_strides(self.layout, self.outputs, self.gaps.output, self.sides(0, |axis| axis.target))
    }

    fn data_strides(&self, layout: Layout, channels: usize, gap: usize, sides: [usize; 4]) -> [usize; 6] {
        let [_, depth, height, width] = sides;
        let volume = depth * height * width;
        let all = self.groups * channels + gap;
        let (x, channel) = if layout == Layout::ChannelsFirst { (1, volume) } else { (all, 1) };
        [all * volume, height * width * x, width * x, x, channels * channel, channel]
    }

    fn all_kernel_strides(&self) -> [usize; 6] {
        let area = self.kernel_area();
        let inner = if self.transposed { self.outputs } else { self.inputs };
        let (x, channel) = if self.kernel_layout == Layout::ChannelsFirst { (1, area) } else { (inner, 1) };
        let (input, output) = if self.transposed { (inner * area, channel) } else { (channel, inner * area) };
        let [height, width] = self.each(|axis| axis.kernel);
        [input, height * width * x, width * x, x, self.inputs * self.outputs * area, output]
    }

    /// Between the kernel's groups, input channels and output channels.
    pub fn kernel_strides(&self) -> [usize; 3] {
        let [input, .., group, output] = self.all_kernel_strides();
        [group, input, output]
    }

    /// The axes `[input channel, z, y, x]` of a chunk of the kernel as they are stored, outermost first.
    pub fn chunk_order(&self) -> [usize; 4] {
        if self.kernel_layout == Layout::ChannelsFirst { [0, 1, 2, 3] } else { [1, 2, 3, 0] }
    }

    /// Between the stored taps of a row.
    pub fn tap_stride(&self) -> usize {
        self.all_kernel_strides()[3]
    }

    /// The number of a tap among those that are stored.
    pub fn stored_tap(&self, tap: [usize; 3]) -> usize {
        self.all_axes()
            .iter()
            .zip(tap)
            .fold(0, |outer, (axis, tap)| outer * axis.kernel + axis.tap_index(tap))
    }

    /// Inputs that lie `steps` apart.
    pub fn input_place(&self, inputs: &Cuboid, steps: [usize; 3], channels: &Channels) -> Place {
        Place::new(self.input_strides(), inputs, steps, channels, self.inputs)
    }

    pub fn output_place(&self, outputs: &Cuboid, channels: &Channels) -> Place {
        let mut stored = *outputs;
        for (start, axis) in stored.start[1..].iter_mut().zip(self.all_axes()) {
            *start = axis.target_start + *start * axis.target_step;
        }
        Place::new(
            self.output_strides(),
            &stored,
            self.all_axes().map(|axis| axis.target_step),
            channels,
            self.outputs,
        )
    }

    /// Some input channels and taps. The taps come in the order in which they are stored, which may be backwards.
    pub fn kernel_place(&self, chunk: &Cuboid, outputs: &Channels) -> Place {
        let mut stored = *chunk;
        for (index, axis) in (1..).zip(self.all_axes()) {
            let taps = chunk.range(index);
            stored.start[index] = axis.tap_index(taps.start).min(axis.tap_index(taps.end - 1));
        }
        let steps = self.all_axes().map(|axis| axis.tap_step.unsigned_abs());
        Place::new(self.all_kernel_strides(), &stored, steps, outputs, self.outputs)
    }

    /// A rectangle of one of the [`Self::images`].
    pub fn outputs_at(&self, image: usize, start: [usize; 2], size: [usize; 2]) -> Cuboid {
        let [sample, z] = self.sample_and_slice(image);
        Cuboid { start: [sample, z, start[0], start[1]], size: [1, 1, size[0], size[1]] }
    }

    fn sample_and_slice(&self, image: usize) -> [usize; 2] {
        let slices = self.stack.outputs;
        if slices == 1 { [image, 0] } else { [image / slices, image % slices] }
    }

    /// The planes that a tap of the stack contributes to one of the [`Self::images`]. They have no rows if they
    /// are padding. `channels` counts from the start of `group`, and may run past its end.
    pub fn input_planes<'a, const W: bool>(
        &self,
        input: Span<'a, f32, W>,
        [image, tap]: [usize; 2],
        group: usize,
        channels: Range<usize>,
    ) -> Planes<Span<'a, f32, W>> {
        let [sample, slice] = self.sample_and_slice(image);
        let z = self.stack.position(slice, tap) as usize;
        let [height, width] = self.each(|axis| axis.input);
        let (z, height) = if z < self.stack.input { (z, height) } else { (0, 0) };
        planes(input, self.input_strides(), [sample, z, group], channels, [height, width])
    }

    /// As [`Self::input_planes`].
    pub fn output_planes<'a, const W: bool>(
        &self,
        output: Span<'a, f32, W>,
        image: usize,
        group: usize,
        channels: Range<usize>,
    ) -> Planes<Span<'a, f32, W>> {
        let [sample, slice] = self.sample_and_slice(image);
        let z = self.stack.target_start + slice * self.stack.target_step;
        planes(output, self.output_strides(), [sample, z, group], channels, self.each(|axis| axis.target))
    }
}

fn planes<'a, const W: bool>(
    tensor: Span<'a, f32, W>,
    strides: [usize; 6],
    [sample, z, group]: [usize; 3],
    channels: Range<usize>,
    size: [usize; 2],
) -> Planes<Span<'a, f32, W>> {
    let data = tensor.skip(offset_of(&[sample, z, 0, 0, group, channels.start], &strides));
    Planes {
        data,
        count: channels.len(),
        stride: strides[CHANNEL],
        size,
        row: strides[2],
        column: strides[3],
    }
}
