//! Sums suspect outputs plainly. Their windows go in the lanes, and the raw kernel is read where it lies.

use super::survey::{Suspect, Suspects};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::listed::{Entry, Product, multiply};
use crate::layers::convolution::geometry::places::{CHANNEL, Channels};
use crate::layers::convolution::job::Tensors;
use crate::layers::convolution::methods::tiles::Tiling;
use crate::layers::split::{chunks, unravel};
use crate::runtime::blocks::MAX_DEPTH;
use crate::simd::{Dst, MAX_TILE_COLUMNS, Offsets, Src};
use std::ops::Range;

/// Output channels that share one copy of the windows.
const MAX_ROWS: usize = 512;

impl Tiling {
    /// Floats for the windows and for the sums.
    pub(super) fn mending_buffers(&self) -> [usize; 2] {
        let geometry = &self.geometry;
        [MAX_DEPTH.min(geometry.inputs * geometry.taps()), MAX_ROWS.min(geometry.outputs)]
            .map(|rows| rows * self.isa.tile_columns())
    }

    /// Overwrites these channels of each suspect.
    pub fn mend(&self, suspects: &Suspects, channels: Range<usize>, tensors: &Tensors, temporary: Dst) {
        let group = suspects.group;
        let mut batch = [Suspect { image: 0, output: [0; 2], peak: 0.0 }; MAX_TILE_COLUMNS];
        let mut count = 0;
        for suspect in suspects.iter(self) {
            if suspect.peak > 0.0 {
                (batch[count], count) = (suspect, count + 1);
            } else {
                let channels = Channels::of_group(group, channels.clone());
                self.store(&suspect, &channels, Src::new(&[suspect.peak]), 0, tensors);
            }
            if count == self.isa.tile_columns() {
                self.sum_plainly(&batch[..std::mem::take(&mut count)], group, &channels, tensors, temporary);
            }
        }
        if count > 0 {
            self.sum_plainly(&batch[..count], group, &channels, tensors, temporary);
        }
    }

    fn sum_plainly(
        &self,
        batch: &[Suspect],
        group: usize,
        channels: &Range<usize>,
        tensors: &Tensors,
        mut temporary: Dst,
    ) {
        let geometry = &self.geometry;
        let [windows, sums] = self.mending_buffers().map(|len| temporary.take(len));
        let [group_stride, input_stride, output_stride] = geometry.kernel_strides();
        let taps = geometry.taps();
        let width = batch.len().next_multiple_of(self.isa.lanes());
        let mut depth = [0; MAX_DEPTH];
        let inputs_at_once = geometry.inputs.min(MAX_DEPTH / taps);
        for tap in 0..taps {
            let stored = geometry.stored_tap(self.tap(tap)) * geometry.tap_stride();
            (0..inputs_at_once)
                .for_each(|input| depth[input * taps + tap] = (input * input_stride + stored) as u32);
        }
        let [mut filters, mut rows_of_sums] = [[0; MAX_ROWS]; 2];
        for row in 0..channels.len().min(MAX_ROWS) {
            (filters[row], rows_of_sums[row]) = ((row * output_stride) as u32, (row * width) as u32);
        }
        for outputs in chunks(channels.clone(), MAX_ROWS) {
            for inputs in chunks(0..geometry.inputs, inputs_at_once) {
                let windows = windows.part(0, inputs.len() * taps * width);
                windows.fill(0.0);
                for (lane, suspect) in batch.iter().enumerate() {
                    self.copy_window(suspect, tensors.input, group, &inputs, windows.skip(lane), width);
                }
                let first =
                    group * group_stride + outputs.start * output_stride + inputs.start * input_stride;
                let product = Product {
                    a: tensors.raw_kernel.skip(first),
                    rows: Offsets::new(&filters[..outputs.len()]),
                    depth: Offsets::new(&depth[..inputs.len() * taps]),
                    entry: Entry::Float,
                    b: windows.src(),
                    columns: width,
                    c: sums,
                    c_rows: Offsets::new(&rows_of_sums[..outputs.len()]),
                    accumulate: inputs.start > 0,
                    epilogue: Epilogue::default(),
                    fetches_a: false,
                    upcoming: windows.src().part(0, 0),
                };
                multiply(self.isa, &product);
            }
            for (lane, suspect) in batch.iter().enumerate() {
                self.store(
                    suspect,
                    &Channels::of_group(group, outputs.clone()),
                    sums.src().skip(lane),
                    width,
                    tensors,
                );
            }
        }
    }

    fn tap(&self, number: usize) -> [usize; 3] {
        unravel(number, self.geometry.all_axes().map(|axis| axis.taps))
    }

    /// Copies what is no padding of a window to `[input channel][tap]`, with `step` floats between them.
    fn copy_window(
        &self,
        suspect: &Suspect,
        input: Src,
        group: usize,
        inputs: &Range<usize>,
        to: Dst,
        step: usize,
    ) {
        let geometry = &self.geometry;
        let [vertical, horizontal] = &geometry.axes;
        let [y, x] = suspect.output.map(|output| output * self.spread);
        let rows = vertical.live_taps_of(y);
        let columns = horizontal.live_taps_of(x);
        for z in 0..geometry.stack.taps {
            let planes = geometry.input_planes(input, [suspect.image, z], group, inputs.clone());
            for row in rows.clone().filter(|_| planes.size[0] > 0) {
                for column in columns.clone() {
                    let [top, left] = [vertical.position(y, row), horizontal.position(x, column)];
                    let from = planes.data.skip(top as usize * planes.row + left as usize * planes.column);
                    let from = from.rows([(planes.count, planes.stride)], 1);
                    let tap = (z * vertical.taps + row) * horizontal.taps + column;
                    let to = to.skip(tap * step).rows([(planes.count, geometry.taps() * step)], 1);
                    (0..planes.count).for_each(|plane| to.at([plane]).set(0, from.at([plane]).get(0)));
                }
            }
        }
    }

    /// Finishes one output from its channels' sums, which lie `step` apart.
    fn store(&self, suspect: &Suspect, channels: &Channels, sums: Src, step: usize, tensors: &Tensors) {
        let pixel = self.geometry.outputs_at(suspect.image, suspect.output, [1, 1]);
        let place = self.geometry.output_place(&pixel, channels);
        let count = channels.members.len();
        let from = sums.rows([(count, step)], 1);
        let to = tensors.result.skip(place.offset).rows([(count, place.strides[CHANNEL])], 1);
        (0..count).for_each(|channel| to.at([channel]).set(0, from.at([channel]).get(0)));
        place.finish(self.isa, &tensors.epilogue, tensors.result);
    }
}
