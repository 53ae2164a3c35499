//! `softmax(scale · Q Kᵀ + mask) · V` by blocks, with a running maximum and sum, so that the scores stay in cache.

use super::matmul::{BAND_ROWS, Balanced, Matmul, Matrices, Matrix, Storage, Word};
use super::split::{Parts, chunks, unravel};
use crate::error::Error;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::peaks::peak;
use crate::kernels::sample::weigh;
use crate::kernels::softmax::{Part, Scores, add_mask, continue_rows};
use crate::runtime::{Context, Need, Scratch, Subnormals, Worker};
use crate::simd::{Dst, Isa, LINE_FLOATS, MAX_TILE_COLUMNS, Src};
use std::ops::Range;

const BLOCK_QUERIES: usize = 8 * BAND_ROWS;
const BLOCK_KEYS: usize = 512;
/// For so few queries, packing the keys and the values would take longer than the products.
const MAX_QUERIES_IN_PLACE: usize = 12;

/// In a format that rounds, the keys are divided by this and the scores multiplied by it, so that no key is too large for the kernel.
const KEY_DIVISOR: f32 = (1 << 20) as f32;

/// Which rows give zeros in the place of NaN.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum ZeroRows {
    /// None.
    Never,
    /// Those whose scores are all −∞.
    Masked,
    /// Those too, and those with a score of NaN or +∞.
    Undefined,
}

/// The tensors of one head.
pub struct Head<'a> {
    pub queries: Src<'a>,
    pub keys: Src<'a>,
    pub values: Src<'a>,
    /// The keys of one query lie side by side.
    pub mask: Option<Src<'a>>,
    /// So do the floats of one output.
    pub output: Dst<'a>,
}

/// No side is zero.
#[derive(Clone, Copy)]
pub struct Attention {
    pub isa: Isa,
    pub heads: usize,
    pub queries: usize,
    pub keys: usize,
    /// Of a key, and of a value.
    pub widths: [usize; 2],
    /// Of the queries, the keys and the values.
    pub strides: [[usize; 2]; 3],
    pub mask_row: usize,
    pub output_row: usize,
    /// It is positive.
    pub scale: f32,
    /// A query sees no key after its own position.
    pub is_causal: bool,
    pub zero_rows: ZeroRows,
    /// Of the two products.
    pub words: [Word; 2],
}

impl Attention {
    fn key_blocks(&self) -> Parts {
        Parts::at_most(self.keys, MAX_TILE_COLUMNS, BLOCK_KEYS)
    }

    fn score_pitch(&self) -> usize {
        (self.key_blocks().longest().div_ceil(LINE_FLOATS) | 1) * LINE_FLOATS
    }

    pub fn fastest_words(&self) -> [Word; 2] {
        // Each head's keys and values are converted once for all its queries, as a B that is not packed would be.
        let whole = |product: Matmul| Matmul {
            rows: self.queries,
            b: Storage::Strided([product.columns.max(2), 1]),
            ..product
        };
        self.products(self.key_blocks().longest()).map(|product| whole(product).in_fastest_word().word)
    }

    fn reads_in_place(&self) -> bool {
        let [[_, query_step], [_, key_step], [value_row, value_step]] = self.strides;
        let are_dense = [query_step, key_step, value_step] == [1; 3] && value_row > 1;
        are_dense
            && self.queries <= MAX_QUERIES_IN_PLACE
            && self.words.iter().all(|word| word.format().is_exact())
    }

    /// Those with the keys and with the values, for a block of this many keys.
    fn products(&self, keys: usize) -> [Matmul; 2] {
        let rows = self.queries.min(BLOCK_QUERIES);
        let [_, [key_row, key_step], value_strides] = self.strides;
        let storage =
            |strides| if self.reads_in_place() { Storage::Strided(strides) } else { Storage::Packed };
        let scores = Matmul::new(self.isa, [rows, self.widths[0], keys], storage([key_step, key_row]));
        let outputs = Matmul::new(self.isa, [rows, keys, self.widths[1]], storage(value_strides));
        [
            Matmul { a_strides: self.strides[0], word: self.words[0], ..scores },
            Matmul { a_strides: [self.score_pitch(), 1], word: self.words[1], ..outputs },
        ]
    }

    /// Floats for one block of packed keys, one of packed values, the scores, and the products' own use.
    fn buffers(&self) -> [usize; 4] {
        let products = self.products(self.key_blocks().longest().next_multiple_of(LINE_FLOATS));
        let [keys, values] =
            products.map(|product| if self.reads_in_place() { 0 } else { product.packed_floats() });
        let own = products[0].slot_floats().max(products[1].slot_floats());
        [keys, values, BLOCK_QUERIES * self.score_pitch(), own].map(|len| len.next_multiple_of(LINE_FLOATS))
    }

    pub fn need(&self, context: &Context) -> Need {
        let [keys, values, scores, own] = self.buffers();
        let per_score = 1.0 + (self.widths[0] + self.widths[1]) as f64 / (2 * self.isa.lanes()) as f64;
        let workers =
            context.workers_for(self.heads as f64 * self.queries as f64 * self.keys as f64 * per_score);
        Need::slots::<f32>((keys + values) * self.key_blocks().count + scores + own, workers)
    }

    pub fn run<'a>(
        &self,
        context: &Context,
        workspace: Dst,
        head: &(dyn Fn(usize) -> Head<'a> + Sync),
    ) -> Result<(), Error> {
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        // Each part of a head packs its keys again, so heads are only cut where they do not go round evenly.
        let is_even = self.heads.is_multiple_of(need.workers) || self.heads > 8 * need.workers;
        let parts = Parts::new(self.queries, BAND_ROWS, if is_even { 1 } else { need.workers });
        context.crew(need.workers, Subnormals::Flush).with_scratch(&scratch).run(
            self.heads * parts.count,
            &|worker, task| {
                let [number, part] = unravel(task, [self.heads, parts.count]);
                self.run_head(worker, &head(number), parts.get(part));
            },
        );
        Ok(())
    }

    fn run_head(&self, worker: &Worker, head: &Head, queries: Range<usize>) {
        let mut slot = worker.slot;
        let blocks = self.key_blocks();
        let pitch = self.score_pitch();
        let width = self.widths[1];
        let [key_floats, value_floats, score_floats, own] = self.buffers();
        let [keys, values, scores, own] =
            [key_floats * blocks.count, value_floats * blocks.count, score_floats, own]
                .map(|len| slot.take(len));
        let seen_by = |queries: &Range<usize>| {
            let end = if self.is_causal { queries.end } else { self.keys };
            blocks.iter().enumerate().take_while(move |(_, block)| block.start < end)
        };
        let [[query_row, _], [key_row, key_step], value_strides] = self.strides;
        for (number, block) in seen_by(&queries).filter(|_| !self.reads_in_place()) {
            let [with_keys, with_values] = self.products(block.len());
            let matrix = Matrix { data: head.keys.skip(block.start * key_row), strides: [key_step, key_row] };
            let to = keys.skip(number * key_floats);
            let balance = to.part(with_keys.tile_floats(), with_keys.balance_floats());
            balance.fill(KEY_DIVISOR);
            with_keys.pack_columns(&Balanced { matrix, balance: balance.src() }, 0..block.len(), to, own);
            balance.fill(1.0);
            let matrix =
                Matrix { data: head.values.skip(block.start * value_strides[0]), strides: value_strides };
            let to = values.skip(number * value_floats);
            let balance = to.skip(with_values.tile_floats());
            if with_values.balance_floats() > 0 {
                self.balance_values(&matrix, balance.part(0, block.len()));
            }
            with_values.pack_columns(&Balanced { matrix, balance: balance.src() }, 0..width, to, own);
        }
        for queries in chunks(queries, BLOCK_QUERIES) {
            let rows = queries.len();
            let output = head.output.skip(queries.start * self.output_row);
            let mut so_far = [Part { largest: f32::MIN, sum: 0.0 }; BLOCK_QUERIES];
            for (number, block) in seen_by(&queries) {
                let [with_keys, with_values] = self.products(block.len());
                let (with_keys, keys, values) = if self.reads_in_place() {
                    (
                        with_keys,
                        head.keys.skip(block.start * key_row),
                        head.values.skip(block.start * value_strides[0]),
                    )
                } else {
                    // Whole vectors of scores, so that no tile is at an edge. The spare ones are not read.
                    (
                        with_keys.widened(),
                        keys.src().skip(number * key_floats),
                        values.src().skip(number * value_floats),
                    )
                };
                let operands =
                    Matrices::new(head.queries.skip(queries.start * query_row), keys, scores, pitch);
                with_keys.run_part(worker, own, [0..rows, 0..with_keys.columns], &operands);
                let factor = self.apply_mask(head, scores, [&queries, &block]);
                let outputs = (output, self.output_row, width);
                continue_rows(
                    self.isa,
                    &Scores { values: scores, len: block.len(), pitch, factor, outputs },
                    &mut so_far[..rows],
                );
                let operands = Matrices {
                    a: scores.src(),
                    b: values,
                    c: output,
                    c_row: self.output_row,
                    accumulate: number > 0,
                    epilogue: Epilogue::default(),
                    balance: None,
                };
                with_values.run_part(worker, own, [0..rows, 0..width], &operands);
            }
            for (row, &Part { sum, .. }) in so_far[..rows].iter().enumerate() {
                let output = output.part(row * self.output_row, width);
                match self.zero_rows {
                    ZeroRows::Masked | ZeroRows::Undefined if sum == 0.0 => {}
                    ZeroRows::Undefined if sum.is_nan() => output.fill(0.0),
                    _ => weigh(self.isa, 1.0 / sum, output.src(), output, false),
                }
            }
        }
    }

    /// Brings each key's values to the same size, so that those that a mask hides cannot take the others' bits.
    fn balance_values(&self, values: &Matrix<Src>, balance: Dst) {
        // The reciprocal of the largest float would be subnormal.
        const HEADROOM: f32 = 4.0;
        let [row, step] = values.strides;
        let width = self.widths[1];
        for key in 0..balance.len() {
            let line = values.data.skip(key * row);
            let largest = match step {
                1 => peak(self.isa, line.part(0, width)),
                _ => (0..width).map(|column| line.get(column * step).abs()).fold(0.0, f32::max),
            };
            balance.set(key, if largest.is_finite() { largest / HEADROOM } else { 1.0 });
        }
    }

    /// Returns the factor that the scores still lack.
    fn apply_mask(&self, head: &Head, scores: Dst, [queries, keys]: [&Range<usize>; 2]) -> f32 {
        let scale = if self.words[0].format().is_exact() { self.scale } else { self.scale * KEY_DIVISOR };
        for (row, query) in queries.clone().enumerate() {
            let line = scores.part(row * self.score_pitch(), keys.len());
            if let Some(mask) = head.mask {
                add_mask(self.isa, scale, mask.skip(query * self.mask_row + keys.start), line);
            }
            if self.is_causal {
                line.skip((query + 1).saturating_sub(keys.start).min(keys.len())).fill(f32::NEG_INFINITY);
            }
        }
        if head.mask.is_some() { 1.0 } else { scale }
    }
}
