//! A product of bytes by its plain sums. A task takes bands of rows past one block of columns, and finishes each band
//! while its sums are in the level-1 cache.

use super::{ByteInput, ByteOperands, ByteProduct, ByteWindows};
use crate::error::Error;
use crate::kernels::bytes::target::Sums;
use crate::kernels::bytes::{Band, ByteRows, ColumnTerms, MAX_BAND_ROWS, OCTET, QUAD, ROW_UNIT};
use crate::kernels::bytes::{multiply_bytes, staged_bytes, stages_rows, subtract_weight_zeros};
use crate::layers::split::{Cut, balance, chunks, unravel};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Machine, Need, Scratch, Subnormals};
use crate::simd::{Dst, LINE_BYTES, MAX_TILE_COLUMNS, Offsets, PANEL};
use std::ops::Range;

const MAX_BLOCK_COLUMNS: usize = 256;
/// A padded input is at most so many times as large as the input.
const MAX_GROWTH: usize = 4;

pub struct ByteBands {
    product: ByteProduct,
    /// If the input is first copied with its padding: the windows in that copy.
    padded: Option<ByteWindows>,
    /// Unless they consist of whole octets, each band's windows are copied into rows.
    copies_windows: bool,
    /// As in [`ByteRows`].
    octets: Vec<u32>,
    line_octets: usize,
    band_rows: usize,
}

impl ByteBands {
    pub fn new(product: ByteProduct) -> Self {
        let channels = product.group_channels();
        let padded = product.windows.with_padding();
        let is_modest = padded.is_none_or(|padded| padded.bytes() / MAX_GROWTH <= product.windows.bytes());
        let windows = padded.unwrap_or(product.windows);
        let can_be_listed = is_modest
            && u32::try_from(windows.bytes()).is_ok()
            && channels.is_multiple_of(OCTET)
            && (windows.taps() == 1 || windows.pitch.is_multiple_of(QUAD));
        let mut bands = Self {
            product,
            padded: padded.filter(|_| is_modest),
            copies_windows: !can_be_listed,
            octets: Vec::new(),
            line_octets: 0,
            band_rows: 0,
        };
        if can_be_listed {
            windows.for_each_piece([0; 4], channels, |piece, len| bands.list_line(piece.input, len));
        } else {
            bands.list_line(0, product.depth());
        }
        bands.band_rows = bands.fitting_rows();
        bands
    }

    fn list_line(&mut self, start: usize, len: usize) {
        self.octets.extend((start..start + len).step_by(OCTET).map(|byte| (byte / QUAD) as u32));
        self.line_octets = len.div_ceil(OCTET);
    }

    fn stored_depth(&self) -> usize {
        self.octets.len() * OCTET
    }

    fn widest_block(&self) -> usize {
        self.product.columns.next_multiple_of(PANEL).min(MAX_BLOCK_COLUMNS)
    }

    /// Narrow and shallow bands are taller, so that setting one up does not count.
    fn fitting_rows(&self) -> usize {
        let is_copied = self.copies_windows || stages_rows(self.product.isa);
        let row_words = self.widest_block() + if is_copied { self.stored_depth() / 2 } else { 0 };
        (L1_FLOATS / row_words / ROW_UNIT * ROW_UNIT).clamp(ROW_UNIT, MAX_BAND_ROWS)
    }

    /// Bytes for a band's windows, the kernel's staging, the sums, and their floats.
    fn buffers(&self) -> [usize; 4] {
        let rows = self.band_rows;
        let windows = if self.copies_windows { rows * self.stored_depth() } else { 0 };
        let staged = if stages_rows(self.product.isa) { staged_bytes(rows, self.octets.len()) } else { 0 };
        let sums = rows * self.widest_block() * size_of::<i32>();
        [windows, staged, sums, sums].map(|len| len.next_multiple_of(LINE_BYTES))
    }

    pub fn need(&self, context: &Context) -> Need {
        let padded = self.padded.as_ref().map_or(0, ByteWindows::bytes);
        Need::slots::<u8>(self.buffers().iter().sum(), self.product.workers(context)).sharing::<u8>(padded)
    }

    pub fn run(&self, context: &Context, workspace: Dst, operands: &ByteOperands) -> Result<(), Error> {
        let product = &self.product;
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let crew = context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch);
        let mut input = operands.input;
        if let Some(padded) = self.padded {
            let copy = scratch.shared().cast();
            crew.run_ranges(padded.lines(), 1, &|_, lines| {
                product.windows.pad(operands.input, &padded, lines, copy)
            });
            input.bytes = copy.src();
        }
        let operands = &ByteOperands { input, ..*operands };
        let octets = Offsets::new(&self.octets);
        // This block of weights and the next stay in the level-2 cache.
        let resident = Machine::new(product.isa).resident_floats() * size_of::<f32>() / 2;
        let most_columns = (resident / self.stored_depth()).clamp(MAX_TILE_COLUMNS, MAX_BLOCK_COLUMNS);
        let cuts = [
            Cut { len: product.rows(), unit: ROW_UNIT, limit: usize::MAX, overhead: ROW_UNIT / 2 },
            Cut { len: product.columns, unit: MAX_TILE_COLUMNS, limit: most_columns, overhead: PANEL },
        ];
        let [rows, columns] = balance(product.matrices(), cuts, need.workers);
        let grid = [product.matrices(), rows.count, columns.count];
        crew.run(grid.iter().product(), &|worker, task| {
            let [matrix, row_part, column_part] = unravel(task, grid);
            let block = [rows.get(row_part), columns.get(column_part)];
            self.run_block(worker.slot.cast(), matrix, block, octets, operands);
        });
        Ok(())
    }

    fn run_block(
        &self,
        mut slot: Dst<u8>,
        matrix: usize,
        [rows, columns]: [Range<usize>; 2],
        octets: Offsets,
        operands: &ByteOperands,
    ) {
        let product = &self.product;
        let ByteOperands { input, weights, terms, weight_zeros, target } = operands;
        let [copies, staged, sums, spare] = self.buffers().map(|len| slot.take(len));
        let depth = self.stored_depth();
        let pitch = columns.len().next_multiple_of(product.isa.lanes());
        let stored_column = matrix * product.columns.next_multiple_of(PANEL) + columns.start;
        let group = if product.has_weights_for_each_image { 0 } else { matrix };
        let first_window = (matrix - group) * product.rows();
        let input = ByteInput { bytes: input.bytes.skip(group * product.group_channels()), ..*input };
        let windows = self.padded.as_ref().unwrap_or(&product.windows);
        let mut starts = [0; MAX_BAND_ROWS];
        // Each band fetches a share of the next block.
        let mut upcoming = weights.skip((stored_column + pitch) * depth);
        let share = (pitch * depth).div_ceil(rows.len().div_ceil(self.band_rows));
        for rows in chunks(first_window + rows.start..first_window + rows.end, self.band_rows) {
            let starts = &mut starts[..rows.len()];
            let mut bytes = input.bytes;
            if self.copies_windows {
                windows.copy(input, product.group_channels(), rows.clone(), copies, depth);
                starts.iter_mut().enumerate().for_each(|(row, start)| *start = row * depth);
                bytes = copies.src();
            } else {
                windows.list_starts(rows.start, starts);
            }
            let band = Band {
                columns: pitch,
                a: ByteRows { bytes, starts, octets, line_octets: self.line_octets },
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
            multiply_bytes(product.isa, &band);
            if let Some(zeros) = weight_zeros {
                let own = zeros.part(matrix * product.columns + columns.start, columns.len());
                subtract_weight_zeros(product.isa, &band, product.depth(), own);
            }
            let finished = Sums {
                integers: band.sums.src(),
                pitch,
                first_row: rows.start,
                rows: rows.len(),
                first_column: group * product.columns + columns.start,
                columns: columns.len(),
            };
            target.store(product.isa, &finished, spare.cast());
        }
    }
}
