//! Exact products and convolutions of bytes. A task takes bands of rows past one block of columns, and finishes each band
//! while its sums are in the level-1 cache.

use super::{ByteInput, ByteWindows};
use crate::error::Error;
use crate::kernels::bytes::target::{SPARE_FLOATS, Sums, Target};
use crate::kernels::bytes::{
    Band, ColumnTerms, MAX_BAND_ROWS, OCTET, ROW_UNIT, multiply_bytes, staged_bytes, subtract_weight_zeros,
};
use crate::kernels::moves::copy_rows;
use crate::kernels::window_axis::WindowAxis;
use crate::layers::split::{Cut, balance, chunks, unravel};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Machine, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, LINE_BYTES, MAX_TILE_COLUMNS, PANEL, Src};
use std::ops::Range;

const MAX_BLOCK_COLUMNS: usize = 256;

/// Each group of channels has a matrix of weights, or else each image does. No side is zero.
#[derive(Clone, Copy)]
pub struct ByteProduct {
    pub isa: Isa,
    pub windows: ByteWindows,
    pub groups: usize,
    /// Of one matrix.
    pub columns: usize,
    pub has_weights_for_each_image: bool,
}

/// The weights are packed matrices, whose depth is `[tap][channel]`.
pub struct ByteOperands<'a> {
    pub input: ByteInput<'a>,
    pub weights: Src<'a, i8>,
    pub terms: ColumnTerms<Src<'a, i32>>,
    /// For each column of each matrix, unless all are zero.
    pub weight_zeros: Option<Src<'a, i32>>,
    pub target: Target<'a>,
}

impl ByteProduct {
    fn matrices(&self) -> usize {
        if self.has_weights_for_each_image { self.windows.images } else { self.groups }
    }

    /// Those that one matrix multiplies.
    fn rows(&self) -> usize {
        self.windows.in_an_image() * if self.has_weights_for_each_image { 1 } else { self.windows.images }
    }

    fn group_channels(&self) -> usize {
        self.windows.channels / self.groups
    }

    pub fn depth(&self) -> usize {
        self.windows.taps() * self.group_channels()
    }

    fn stored_depth(&self) -> usize {
        self.depth().next_multiple_of(OCTET)
    }

    fn reads_in_place(&self) -> bool {
        self.windows.axes.iter().all(WindowAxis::is_identity) && self.depth() == self.stored_depth()
    }

    fn widest_block(&self) -> usize {
        self.columns.next_multiple_of(PANEL).min(MAX_BLOCK_COLUMNS)
    }

    /// Narrow and shallow bands are taller, so that setting one up does not count.
    fn band_rows(&self) -> usize {
        let row_words = self.widest_block() + self.stored_depth() / 2;
        (L1_FLOATS / row_words / ROW_UNIT * ROW_UNIT).clamp(ROW_UNIT, MAX_BAND_ROWS)
    }

    /// Bytes for a band's windows, the kernel's staging, the sums, and their floats.
    fn buffers(&self) -> [usize; 4] {
        let rows = self.band_rows();
        let windows = if self.reads_in_place() { 0 } else { rows * self.stored_depth() };
        let sums = (rows * self.widest_block() + SPARE_FLOATS) * size_of::<i32>();
        [windows, staged_bytes(rows, self.stored_depth() / OCTET), sums, sums]
            .map(|len| len.next_multiple_of(LINE_BYTES))
    }

    pub fn need(&self, context: &Context) -> Need {
        let bytes = self.matrices() as f64 * self.depth() as f64 * self.columns as f64;
        let cycles = (self.rows() + 4) as f64 * bytes / (4 * self.isa.lanes()) as f64;
        Need::slots::<u8>(self.buffers().iter().sum(), context.workers_for(cycles))
    }

    pub fn run(&self, context: &Context, workspace: Dst, operands: &ByteOperands) -> Result<(), Error> {
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        // This block of weights and the next stay in the level-2 cache.
        let resident = Machine::new(self.isa).resident_floats() * size_of::<f32>() / 2;
        let most_columns = (resident / self.stored_depth()).clamp(MAX_TILE_COLUMNS, MAX_BLOCK_COLUMNS);
        let cuts = [
            Cut { len: self.rows(), unit: ROW_UNIT, limit: usize::MAX, overhead: ROW_UNIT / 2 },
            Cut { len: self.columns, unit: MAX_TILE_COLUMNS, limit: most_columns, overhead: PANEL },
        ];
        let [rows, columns] = balance(self.matrices(), cuts, need.workers);
        let grid = [self.matrices(), rows.count, columns.count];
        let crew = context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch);
        crew.run(grid.iter().product(), &|worker, task| {
            let [matrix, row_part, column_part] = unravel(task, grid);
            self.run_block(
                worker.slot.cast(),
                matrix,
                rows.get(row_part),
                columns.get(column_part),
                operands,
            );
        });
        Ok(())
    }

    fn run_block(
        &self,
        mut slot: Dst<u8>,
        matrix: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        operands: &ByteOperands,
    ) {
        let ByteOperands { input, weights, terms, weight_zeros, target } = operands;
        let [windows, staged, sums, spare] = self.buffers().map(|len| slot.take(len));
        let depth = self.stored_depth();
        let pitch = columns.len().next_multiple_of(self.isa.lanes());
        let stored_column = matrix * self.columns.next_multiple_of(PANEL) + columns.start;
        let group = if self.has_weights_for_each_image { 0 } else { matrix };
        let first_window = (matrix - group) * self.rows();
        // Each band fetches a share of the next block.
        let mut upcoming = weights.skip((stored_column + pitch) * depth);
        let share = (pitch * depth).div_ceil(rows.len().div_ceil(self.band_rows()));
        for rows in chunks(first_window + rows.start..first_window + rows.end, self.band_rows()) {
            let mut band = Band {
                rows: rows.len(),
                columns: pitch,
                octets: depth / OCTET,
                a: windows.src(),
                a_row: depth,
                zero: input.zero,
                b: weights.skip(stored_column * depth),
                terms: ColumnTerms {
                    sums: terms.sums.skip(stored_column),
                    crossed: terms.crossed.skip(stored_column),
                },
                sums: sums.cast(),
                staged,
                upcoming: upcoming.take(share.min(upcoming.len())),
            };
            let channels = ByteInput { bytes: input.bytes.skip(group * self.group_channels()), ..*input };
            if self.reads_in_place() {
                band.a_row = self.windows.pitch;
                band.a = channels.bytes.skip(rows.start * band.a_row);
            } else {
                self.copy_windows(channels, rows.clone(), windows);
            }
            multiply_bytes(self.isa, &band);
            if let Some(zeros) = weight_zeros.map(|zeros| zeros.skip(matrix * self.columns + columns.start)) {
                for row in 0..band.rows {
                    let own = sums.cast().part(row * pitch, columns.len());
                    subtract_weight_zeros(
                        self.isa,
                        band.a.part(row * band.a_row, self.depth()),
                        input.zero,
                        zeros,
                        own,
                    );
                }
            }
            let finished = Sums {
                integers: band.sums.src(),
                pitch,
                first_row: rows.start,
                rows: rows.len(),
                first_column: group * self.columns + columns.start,
                columns: columns.len(),
            };
            target.store(self.isa, &finished, spare.cast());
        }
    }

    /// The weights past the true depth are zeros, so what a row has there does not count.
    fn copy_windows(&self, input: ByteInput, windows: Range<usize>, to: Dst<u8>) {
        let channels = self.group_channels();
        let depth = self.stored_depth();
        let tap_step = self.windows.tap_step();
        if self.windows.axes.iter().all(WindowAxis::is_identity) {
            let pitch = self.windows.pitch;
            return copy_rows(
                windows.len(),
                channels,
                (input.bytes.skip(windows.start * pitch), pitch),
                (to, depth),
            );
        }
        self.windows.for_each_run(windows, |place, run| {
            let rows = to.part(run.start * depth, run.len() * depth);
            if !self.windows.is_inside(place) {
                rows.fill(input.zero);
            }
            let copy = |from: usize, start: usize, len: usize| {
                copy_rows(
                    run.len(),
                    len,
                    (input.bytes.skip(from), self.windows.window_step()),
                    (rows.skip(start), depth),
                );
            };
            self.windows.for_each_line(place, channels, |first, taps| {
                if tap_step == channels {
                    return copy(first.input, first.weights, taps * channels);
                }
                (0..taps).for_each(|tap| {
                    copy(first.input + tap * tap_step, first.weights + tap * channels, channels)
                });
            });
        });
    }
}
