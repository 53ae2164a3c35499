//! Channels in the lanes, and windows read through lists of offsets. These methods run every layer, whatever its
//! rank, stride, dilation and layout.

mod gradient;
mod output;

pub use gradient::ListedGradient;
pub use output::ListedOutput;

use crate::kernels::listed::{Entry, RUN, column_tiles, row_tiles};
use crate::kernels::loops::{View, dense_strides};
use crate::kernels::rearrange::{Mode, rearrange, rearrange_cycles};
use crate::layers::convolution::blocks::staging::{Innermost, Staged, Staging};
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::axis::Axis;
use crate::layers::convolution::geometry::places::{CHANNEL, Channels, GROUP, Place};
use crate::layers::convolution::job::{Job, Label};
use crate::layers::cuboid::{Cuboid, Cuboids};
use crate::layers::split::Parts;
use crate::runtime::Costs;
use crate::runtime::blocks::{MAX_DEPTH, MAX_PIXELS};
use crate::simd::{Dst, Isa, Offsets, PANEL, Src};
use std::ops::Range;

/// A block of groups is read again for each tap, so it stays well within the level-2 cache.
const GROUP_BLOCK_FLOATS: usize = 1 << 15;

/// What the columns of the multiplication are.
#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    Outputs,
    /// For depthwise layers, and others whose groups are thin.
    Groups,
    /// For a kernel gradient with few outputs.
    Inputs,
}

/// What the output and the kernel gradient share: the chunks of the kernel, and how their operands are laid out.
#[derive(Clone, Copy)]
struct Chunking {
    geometry: Geometry,
    isa: Isa,
    lanes: Lanes,
    chunks: Cuboids,
    /// The axes of a chunk as the depth runs through them, outermost first.
    order: [usize; 4],
    /// Where an axis has much padding, a chunk has one tap of it, and leaves out the outputs where that is padding.
    is_by_tap: bool,
    /// Of the products that are left.
    share: f64,
}

/// The share of the products along an axis that meet no padding, if that is low enough to matter.
fn low_live_share(axis: &Axis) -> Option<f64> {
    const MAX_TAPS: usize = 64;
    const LOW: f64 = 0.85;
    let taps = axis.live_taps();
    let live = |tap: usize| axis.outputs_meeting(tap..tap + 1, 0..axis.input).len() as f64;
    let has_much_padding = live(taps.start).min(live(taps.end - 1)) < LOW * axis.outputs as f64;
    (has_much_padding && taps.len() <= MAX_TAPS)
        .then(|| taps.clone().map(live).sum::<f64>() / (taps.len() as f64 * axis.outputs as f64))
        .filter(|&share| share < LOW)
}

impl Chunking {
    /// The chunks of a packed kernel depend on no image, so they hold even the taps that meet only padding.
    fn new(job: &Job, lanes: Lanes, is_by_tap: bool) -> Option<Self> {
        let geometry = job.geometry;
        let axes = geometry.all_axes();
        let [z, y, x] = axes.map(|axis| if job.form.is_raw() { axis.live_taps() } else { 0..axis.taps });
        let whole = Cuboid::from_ranges([0..geometry.inputs, z, y, x]);
        let shares = axes.map(|axis| if is_by_tap { low_live_share(axis) } else { None });
        if is_by_tap && shares == [None; 3] {
            return None;
        }
        let together =
            std::array::from_fn(|i| if i == 0 || shares[i - 1].is_some() { 1 } else { whole.size[i] });
        // Taps that share little of their input gain less from one chunk than long runs of channels do.
        let fewest_inputs =
            if geometry.is_planar() { PANEL } else { (MAX_DEPTH / 2 / geometry.overlap()).max(PANEL) };
        let mut parts =
            Cuboids::at_most(Cuboid::whole(together), MAX_DEPTH / geometry.inputs.min(fewest_inputs)).parts;
        let taps: usize = parts.iter().map(Parts::longest).product();
        for index in (1..4).filter(|index| shares[index - 1].is_some()) {
            parts[index] = Parts::at_most(whole.size[index], 1, 1);
        }
        parts[0] = Parts::at_most(geometry.inputs, PANEL, MAX_DEPTH / taps);
        let columns = match lanes {
            Lanes::Outputs => geometry.outputs,
            Lanes::Groups => geometry.groups,
            Lanes::Inputs => geometry.inputs,
        };
        let share = shares.into_iter().flatten().product();
        // A raw kernel is read as it is stored. A packed one can follow the input.
        let follows_pixels = !job.form.is_raw() && !geometry.is_planar();
        Some(Self {
            order: if follows_pixels { [1, 2, 3, 0] } else { geometry.chunk_order() },
            geometry,
            isa: job.machine.isa.fitting(columns),
            lanes,
            chunks: Cuboids { whole, parts },
            is_by_tap,
            share,
        })
    }

    /// Those that are worth weighing, among the ones with these `lanes`.
    fn candidates(job: &Job, lanes: &[Lanes]) -> impl Iterator<Item = Self> {
        const MIN_COLUMNS: usize = 3;
        const MAX_MEMBERS: usize = 24;
        let Geometry { groups, inputs, outputs, .. } = job.geometry;
        let suits = move |lanes: &&Lanes| match lanes {
            Lanes::Outputs => true,
            Lanes::Groups => {
                groups >= MIN_COLUMNS && outputs <= MAX_MEMBERS && inputs * outputs <= MAX_DEPTH / 2
            }
            Lanes::Inputs => inputs >= MIN_COLUMNS && outputs < PANEL.min(inputs),
        };
        let variants = if job.form.is_raw() { &[false, true][..] } else { &[false] };
        lanes.iter().filter(suits).flat_map(move |&lanes| {
            variants.iter().filter_map(move |&is_by_tap| Self::new(job, lanes, is_by_tap))
        })
    }

    fn label(&self, is_packed: bool) -> Label {
        let method = match self.lanes {
            Lanes::Outputs => "listed",
            Lanes::Groups => "listed-groups",
            Lanes::Inputs => "listed-inputs",
        };
        let suffix = if is_packed { "-packed" } else { "" };
        Label { suffix: if self.is_by_tap { "-by-tap" } else { suffix }, ..Label::new(method) }
    }

    /// How many there are of what tasks cut into columns, and of what each task has one of.
    fn columns_and_copies(&self) -> [usize; 2] {
        let Geometry { groups, outputs, .. } = self.geometry;
        if self.lanes == Lanes::Groups { [groups, 1] } else { [outputs, groups] }
    }

    /// The output channels of a task.
    fn channels(&self, copy: usize, columns: Range<usize>) -> Channels {
        if self.lanes == Lanes::Groups {
            Channels { groups: columns, members: 0..self.geometry.outputs }
        } else {
            Channels::of_group(copy, columns)
        }
    }

    /// The axis of a [`Place`] that runs along the lanes.
    fn column_axis(&self) -> usize {
        if self.lanes == Lanes::Groups { GROUP } else { CHANNEL }
    }

    /// The channels of a task, one multiplication's worth at a time.
    fn blocks(&self, channels: &Channels, most_columns: usize) -> impl Iterator<Item = Channels> + use<> {
        let Channels { groups, members } = channels.clone();
        let step = if self.lanes == Lanes::Groups { 1 } else { most_columns };
        crate::layers::split::chunks(members, step)
            .map(move |members| Channels { groups: groups.clone(), members })
    }

    /// The most outputs in a cuboid whose block has this many groups.
    fn pixels_for_groups(&self, groups: usize) -> usize {
        const MIN_PIXELS: usize = 24;
        let geometry = &self.geometry;
        let per_pixel = groups * (geometry.phases() * self.chunks.largest().size[0]).max(geometry.outputs);
        (GROUP_BLOCK_FLOATS / per_pixel).clamp(MIN_PIXELS, MAX_PIXELS)
    }

    /// Cuts the outputs so that the block of each cuboid stays bounded, however dilated the taps are.
    fn cuboids(&self, mut most_pixels: usize, groups: usize) -> Cuboids {
        loop {
            let pixels = Cuboids::at_most(self.all_outputs(), most_pixels);
            if self.lanes != Lanes::Groups
                || self.staging(pixels.largest(), self.chunks.largest(), 0..groups).floats
                    <= MAX_PIXELS * MAX_DEPTH
            {
                return pixels;
            }
            most_pixels /= 2;
        }
    }

    fn all_outputs(&self) -> Cuboid {
        Cuboid::whole(self.geometry.sides(self.geometry.batch, |axis| axis.outputs))
    }

    /// The part of `pixels` that is multiplied with a chunk.
    fn live_pixels(&self, pixels: &Cuboid, chunk: &Cuboid) -> Option<Cuboid> {
        let mut ranges = [0, 1, 2, 3].map(|axis| pixels.range(axis));
        for (index, axis) in (1..).zip(self.geometry.all_axes()).filter(|_| self.is_by_tap) {
            let live = axis.outputs_meeting(chunk.range(index), 0..axis.input);
            ranges[index] = live.start.max(ranges[index].start)..live.end.min(ranges[index].end);
        }
        Some(Cuboid::from_ranges(ranges)).filter(|live| live.volume() > 0)
    }

    /// The part of `pixels` where a chunk meets no padding, and the slabs around it. Any may be empty.
    fn core_and_rim(&self, pixels: &Cuboid, chunk: &Cuboid) -> [Cuboid; 7] {
        let mut pieces = [*pixels; 7];
        for (index, axis) in (1..).zip(self.geometry.all_axes()) {
            let core = pieces[0];
            let inside = axis.outputs_inside(chunk.range(index));
            let own = core.range(index);
            let start = inside.start.clamp(own.start, own.end);
            let end = inside.end.clamp(start, own.end);
            pieces[0] = core.with_range(index, start..end);
            pieces[2 * index - 1] = core.with_range(index, own.start..start);
            pieces[2 * index] = core.with_range(index, end..own.end);
        }
        pieces
    }

    fn staging(&self, pixels: Cuboid, chunk: Cuboid, groups: Range<usize>) -> Staging<'_> {
        let innermost = match self.lanes {
            Lanes::Groups => Innermost::Groups,
            Lanes::Outputs if self.geometry.has_planar_input() => Innermost::Pixels,
            _ => Innermost::Channels,
        };
        Staging::new(&self.geometry, self.isa, [pixels, chunk], groups, innermost)
    }

    /// Where each weight of a chunk finds its input, in the order of the depth.
    fn list_weights<'a>(&self, list: &'a mut [u32], chunk: &Cuboid, staged: &Staged) -> &'a [u32] {
        let (origin, sides, strides) = self.weight_offsets(chunk, staged);
        list_offsets(list, origin, sides, strides)
    }

    /// As [`Self::list_weights`], but with an entry for each run of inputs where they come in runs.
    fn list_depth<'a>(&self, list: &'a mut [u32], chunk: &Cuboid, staged: &Staged) -> (Offsets<'a>, Entry) {
        let (origin, mut sides, mut strides) = self.weight_offsets(chunk, staged);
        let innermost = sides.iter().rposition(|&side| side > 1).unwrap_or(0);
        let mut entry = self.single_entry();
        if entry == Entry::Float && strides[innermost] == 1 && sides[innermost].is_multiple_of(RUN) {
            (sides[innermost], strides[innermost], entry) = (sides[innermost] / RUN, RUN as u32, Entry::Run);
        }
        (Offsets::new(list_offsets(list, origin, sides, strides)), entry)
    }

    fn single_entry(&self) -> Entry {
        if self.lanes == Lanes::Groups { Entry::Row } else { Entry::Float }
    }

    /// The origin, the sides and the strides of a chunk's offsets.
    fn weight_offsets(&self, chunk: &Cuboid, staged: &Staged) -> (u32, [usize; 4], [u32; 4]) {
        let mut strides = staged.chunk_strides.map(|stride| stride as u32);
        let mut origin = 0;
        for (index, _) in (1..).zip(self.geometry.all_axes()).filter(|(_, axis)| axis.tap_step < 0) {
            origin += (chunk.size[index] as u32 - 1) * strides[index];
            strides[index] = strides[index].wrapping_neg();
        }
        let order = self.order;
        (origin, order.map(|axis| chunk.size[axis]), order.map(|axis| strides[axis]))
    }

    /// The strides of a matrix that has a row of `pitch` floats for each element of a cuboid.
    fn matrix_strides(&self, sides: [usize; 4], order: [usize; 4], pitch: usize) -> [usize; 6] {
        let [a, z, y, x] = dense_strides(sides, order).map(|stride| stride * pitch);
        [a, z, y, x, 1, 1]
    }

    /// Copies a block of a tensor into the tiles of a multiplication's B. Its first four axes are the depth.
    fn pack(&self, from: Src, place: &Place, order: [usize; 4], to: Dst) {
        let [a, z, y, x, ..] = place.sides;
        let axis = self.column_axis();
        let tile = self.isa.tile_columns();
        let depth = a * z * y * x;
        // Where the columns lie side by side, all whole tiles go together, so that the source is read in long runs.
        let together = if place.strides[axis] == 1 { place.sides[axis] / tile } else { 0 };
        let first = (together > 0).then_some((0..tile, tile, together));
        let others = column_tiles(self.isa, place.sides[axis])
            .skip(together)
            .map(|(columns, width)| (columns, width, 1));
        for (columns, width, tiles) in first.into_iter().chain(others) {
            let with_tiles =
                |[a, z, y, x, group, channel]: [usize; 6], last| [a, z, y, x, group, channel, last];
            let mut sides = with_tiles(place.sides, tiles);
            sides[axis] = columns.len();
            let data = from.skip(place.offset + columns.start * place.strides[axis]);
            let source = View { data, strides: with_tiles(place.strides, tile) };
            let strides = with_tiles(self.matrix_strides([a, z, y, x], order, width), tile * depth);
            let target = View { data: to.skip(columns.start * depth), strides };
            rearrange(
                self.isa,
                sides,
                &source,
                &target,
                if tiles > 1 { Mode::Gather } else { Mode::Overwrite },
            );
        }
    }

    fn pack_cycles(&self, costs: &Costs, place: &Place, order: [usize; 4]) -> f64 {
        let [a, z, y, x, ..] = place.sides;
        let axis = self.column_axis();
        let mut sides = place.sides;
        sides[axis] = sides[axis].min(self.isa.tile_columns());
        let strides =
            self.matrix_strides([a, z, y, x], order, sides[axis].next_multiple_of(self.isa.lanes()));
        let tiles = place.sides[axis] as f64 / sides[axis] as f64;
        costs.rearrange * tiles * rearrange_cycles(self.isa, sides, [place.strides, strides])
    }

    fn multiply_cycles(&self, costs: &Costs, rows: usize, columns: usize, depth: usize) -> f64 {
        let [tall, short] = row_tiles(rows);
        let slowdown =
            if self.lanes == Lanes::Groups { costs.lanewise_slowdown } else { costs.listed_slowdown };
        let tiles = ((tall + short) * columns.div_ceil(self.isa.tile_columns())) as f64;
        slowdown * costs.gemm(self.isa, rows.next_multiple_of(2).max(4), columns, depth)
            + costs.listed_tile * tiles
    }
}

/// The offsets of a block's elements, in order. Strides may wrap around, to run backwards.
fn list_offsets(list: &mut [u32], origin: u32, sides: [usize; 4], strides: [u32; 4]) -> &[u32] {
    list[0] = origin;
    let mut len = 1;
    for (side, stride) in sides.into_iter().zip(strides).rev() {
        if len == 1 {
            list[..side]
                .iter_mut()
                .zip(0..)
                .for_each(|(offset, index)| *offset = origin.wrapping_add(stride.wrapping_mul(index)));
            len = side;
            continue;
        }
        for index in 1..side {
            let (inner, rest) = list.split_at_mut(len);
            let shift = stride.wrapping_mul(index as u32);
            let copies = rest[(index - 1) * len..].iter_mut();
            copies.zip(inner).for_each(|(copy, offset)| *copy = offset.wrapping_add(shift));
        }
        len *= side;
    }
    &list[..len]
}

/// As [`list_offsets`], for strides that run forwards. There may be more of them than sides.
fn list_pixels<'a>(list: &'a mut [u32], sides: [usize; 4], strides: &[usize]) -> &'a [u32] {
    list_offsets(list, 0, sides, std::array::from_fn(|axis| strides[axis] as u32))
}
