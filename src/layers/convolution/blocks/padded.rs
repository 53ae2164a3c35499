//! Copies the input under a rectangle of outputs into a block with zero padding, and with one plane for each
//! phase of the stride and each tap of the stack. Each tap then reads a contiguous row.

use crate::kernels::window::{Buffer, copy_window};
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::axis::Axis;
use crate::layers::split::{Parts, unravel};
use crate::runtime::Costs;
use crate::simd::{Dst, Isa, PANEL, Src};
use std::ops::Range;

const MAX_FLOATS: usize = 1 << 18;
const MAX_COLUMNS: usize = 256;
/// A plane of one row has no other way to make a block long.
const MAX_COLUMNS_OF_ONE_ROW: usize = 2048;

/// The CPU fetches ahead in this many planes by itself.
const MAX_STREAMS: usize = 4;

/// Some outputs of one image.
#[derive(Clone, Copy)]
pub struct Rectangle {
    pub image: usize,
    pub start: [usize; 2],
    pub size: [usize; 2],
}

/// The rectangles that cover a batch, and the block that holds the input of one.
#[derive(Clone, Copy)]
pub struct Padded {
    pub geometry: Geometry,
    isa: Isa,
    pub rows: Parts,
    pub columns: Parts,
    /// Between the rows of the block.
    pub pitch: usize,
}

impl Padded {
    /// Whether one group's block stays small, given this many rows of outputs.
    pub fn fits(geometry: &Geometry, rows: usize) -> bool {
        let side = |axis: &Axis, outputs: usize| (axis.halo() + axis.outputs.min(outputs) + 1) as f64;
        let plane = side(&geometry.axes[0], rows) * side(&geometry.axes[1], MAX_COLUMNS);
        (geometry.inputs * geometry.phases()) as f64 * plane <= MAX_FLOATS as f64
    }

    /// A rectangle has a multiple of `unit` rows. Its block keeps to `budget` floats, unless that would
    /// make it mostly halo.
    pub fn new(geometry: &Geometry, isa: Isa, unit: [usize; 2], budget: usize) -> Self {
        let [vertical, horizontal] = &geometry.axes;
        let most_columns = if vertical.outputs == 1 {
            (budget / (geometry.inputs * geometry.phases())).clamp(MAX_COLUMNS, MAX_COLUMNS_OF_ONE_ROW)
        } else {
            MAX_COLUMNS
        };
        let columns = Parts::at_most(horizontal.outputs, unit[1].max(PANEL), most_columns);
        let pitch = (columns.longest().next_multiple_of(isa.lanes()) + horizontal.halo())
            .next_multiple_of(isa.lanes());
        let fitting = budget / (geometry.inputs * geometry.phases() * pitch);
        let limit = fitting.saturating_sub(vertical.halo()).max(vertical.halo().min(4 * unit[0]));
        Self {
            geometry: *geometry,
            isa,
            rows: Parts::at_most(vertical.outputs, unit[0], limit),
            columns,
            pitch,
        }
    }

    pub fn rectangles(&self) -> usize {
        self.geometry.images() * self.rows.count * self.columns.count
    }

    pub fn rectangle(&self, index: usize) -> Rectangle {
        let [image, row, column] =
            unravel(index, [self.geometry.images(), self.rows.count, self.columns.count]);
        let rows = self.rows.get(row);
        let columns = self.columns.get(column);
        Rectangle { image, start: [rows.start, columns.start], size: [rows.len(), columns.len()] }
    }

    fn phase_floats(&self) -> usize {
        (self.rows.longest() + self.geometry.axes[0].halo()) * self.pitch
    }

    /// In the block, for each input channel.
    pub fn channel_floats(&self) -> usize {
        self.geometry.phases() * self.phase_floats()
    }

    /// Where a tap's input lies within a channel, from the first tap's.
    pub fn offset(&self, [z, y, x]: [usize; 3]) -> usize {
        let [vertical, horizontal] = &self.geometry.axes;
        let place = |tap: usize, axis: &Axis| {
            (tap % axis.tap_period(), tap / axis.tap_period() * axis.dilation_in_phase())
        };
        let (phase_y, row) = place(y, vertical);
        let (phase_x, column) = place(x, horizontal);
        let phase = (z * vertical.phases() + phase_y) * horizontal.phases() + phase_x;
        phase * self.phase_floats() + row * self.pitch + column
    }

    /// The planes themselves, where they are rows that the rectangle reads without a stride or padding. Any vector
    /// that starts in them can be loaded.
    pub fn in_place<'a>(
        &self,
        input: Src<'a>,
        rectangle: &Rectangle,
        groups: &Range<usize>,
    ) -> Option<Buffer<Src<'a>>> {
        let geometry = &self.geometry;
        let horizontal = &self.geometry.axes[1];
        let first = usize::try_from(horizontal.position(rectangle.start[1], 0)).ok()?;
        let end = first + rectangle.size[1] + horizontal.halo();
        if !self.may_be_in_place() || end > horizontal.input {
            return None;
        }
        let channels = 0..groups.len() * geometry.inputs;
        let planes = geometry.input_planes(input, [rectangle.image, 0], groups.start, channels);
        let has_slack = (planes.count - 1) * planes.stride + end + PANEL <= planes.data.len();
        has_slack.then(|| planes.buffer_at([0, first]))
    }

    pub fn may_be_in_place(&self) -> bool {
        let Geometry { stack, axes: [vertical, horizontal], .. } = self.geometry;
        self.geometry.is_planar()
            && self.geometry.inputs <= MAX_STREAMS
            && [stack, vertical] == [Axis::identity(1); 2]
            && horizontal.stride == 1
    }

    pub fn copy<'a>(
        &self,
        input: Src,
        rectangle: &Rectangle,
        groups: &Range<usize>,
        block: Dst<'a>,
    ) -> Buffer<Src<'a>> {
        let geometry = &self.geometry;
        let plane = self.channel_floats();
        let row = self.pitch;
        let size = [0, 1].map(|i| rectangle.size[i] + geometry.axes[i].halo());
        for phase in 0..geometry.phases() {
            let [z, y, x] = unravel(phase, geometry.phase_grid());
            let channels = 0..groups.len() * geometry.inputs;
            let planes = geometry.input_planes(input, [rectangle.image, z], groups.start, channels);
            let window = geometry.input_window([y, x], rectangle.start, size);
            copy_window(
                self.isa,
                &planes,
                &window,
                &Buffer { data: block.skip(phase * self.phase_floats()), plane, row },
            );
        }
        Buffer { data: block.src(), plane, row }
    }

    /// Cycles to copy one group of one rectangle.
    pub fn cycles(&self, costs: &Costs) -> f64 {
        let vectors = self.geometry.inputs * self.channel_floats() / self.isa.lanes();
        if !self.geometry.is_planar() {
            return (vectors * self.isa.lanes()) as f64
                * costs.interleaved_float(self.geometry.groups * self.geometry.inputs);
        }
        vectors as f64 * costs.copy(self.geometry.axes[1].stride)
    }
}
