//! The matrix product `C = epilogue(A · B)`, for any strides, on a crew or inside one worker.
//!
//! This file cuts it into tasks. A task goes through `blocks.rs`, or with few rows through `in_place.rs`.

mod blocks;
mod format;
mod in_place;
mod packing;

pub use format::{Word, find_balance};
pub use packing::Balanced;

use super::split::{Cut, Parts, balance, unravel};
use crate::error::Error;
use crate::kernels::dot::ROW_UNIT;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::loops::View;
use crate::kernels::matmul::pairs::PAIRED_FLOATS;
use crate::runtime::blocks::{MAX_DEPTH, MAX_PIXELS};
use crate::runtime::{Context, Costs, Machine, Need, Phase, Scratch, Subnormals, Worker};
use crate::simd::{Dst, Isa, LINE_FLOATS, Src, TILE_ROWS};
use format::Format;
use std::ops::Range;

/// Rows in multiples of this fill the kernel's tiles.
pub const BAND_ROWS: usize = TILE_ROWS;

/// The most floats in a staged block of A, unless one band is longer.
const STAGED_FLOATS: usize = 1 << 17;

/// Its strides are those of the rows and of the columns.
pub type Matrix<Data> = View<Data, 2>;

#[derive(Clone, Copy)]
pub struct Matrices<'a> {
    pub a: Src<'a>,
    pub b: Src<'a>,
    /// Its columns lie side by side.
    pub c: Dst<'a>,
    pub c_row: usize,
    /// Add to what C holds. B must not be stored by columns.
    pub accumulate: bool,
    /// The scale and the bias are indexed by column.
    pub epilogue: Epilogue<'a>,
    /// For a format that has one, unless it is the one that B was packed with.
    pub balance: Option<Src<'a>>,
}

impl<'a> Matrices<'a> {
    pub fn new(a: Src<'a>, b: Src<'a>, c: Dst<'a>, c_row: usize) -> Self {
        Self { a, b, c, c_row, accumulate: false, epilogue: Epilogue::default(), balance: None }
    }
}

/// How B is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Strided([usize; 2]),
    /// By [`Matmul::pack`], for any number of rows.
    Packed,
    /// By [`Matmul::pack_halves`]. The words are floats, which each block is widened to.
    PackedHalves,
}

impl Storage {
    pub fn is_packed(self) -> bool {
        !matches!(self, Self::Strided(_))
    }
}

/// No side is zero. The order of each sum follows from this alone.
#[derive(Clone, Copy, Debug)]
pub struct Matmul {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub a_strides: [usize; 2],
    pub b: Storage,
    pub word: Word,
    pub machine: Machine,
}

impl Matmul {
    /// In floats, with a dense A.
    pub fn new(isa: Isa, [rows, depth, columns]: [usize; 3], b: Storage) -> Self {
        Self { rows, depth, columns, a_strides: [depth, 1], b, word: Word::Float, machine: Machine::new(isa) }
    }

    /// With whichever word is faster.
    pub fn in_fastest_word(self) -> Self {
        let cycles = |product: &Self| product.cycles(self.machine.costs());
        let faster = Word::ALL.into_iter().filter(|word| word.format().gain(self.isa()) > 1.0);
        let better = |best: Self, other: Self| if cycles(&other) < cycles(&best) { other } else { best };
        faster.map(|word| Self { word, ..self }).fold(self, better)
    }

    /// With the spare columns that a packed B has, which fill its last vector.
    pub fn widened(self) -> Self {
        Self { columns: self.columns.next_multiple_of(self.isa().lanes()), ..self }
    }

    fn isa(&self) -> Isa {
        self.machine.isa.fitting(self.columns)
    }

    fn format(&self) -> &'static dyn Format {
        self.word.format()
    }

    fn chunks(&self) -> Parts {
        Parts::at_most(self.depth, PAIRED_FLOATS, MAX_DEPTH)
    }

    /// The words that a row of A or a column of B has before this chunk, which may be the one after the last.
    fn steps_before(&self, chunk: usize) -> usize {
        let chunks = self.chunks();
        let depth = if chunk < chunks.count { chunks.get(chunk).start } else { self.depth };
        self.format().steps(self.isa(), depth) + chunk * self.format().stored_steps(self.isa(), 0)
    }

    fn all_steps(&self) -> usize {
        self.steps_before(self.chunks().count)
    }

    fn stages_a(&self) -> bool {
        !self.format().is_exact() || (self.a_strides[1] != 1 && self.depth > 1)
    }

    fn block_rows(&self) -> usize {
        let most = if self.stages_a() {
            (STAGED_FLOATS / self.all_steps()).clamp(BAND_ROWS, MAX_PIXELS)
        } else {
            MAX_PIXELS
        };
        Parts::at_most(self.rows, BAND_ROWS, most).longest()
    }

    /// Two blocks of B, this one and the next, share the level-2 cache with A and C.
    fn block_columns(&self) -> usize {
        let tile = self.isa().tile_columns();
        let steps = self.format().stored_steps(self.isa(), self.chunks().longest());
        (self.machine.resident_floats() / 2 / steps.max(MAX_DEPTH / 8) / tile).max(1) * tile
    }

    /// Floats for the staged A, a block of B, and the packing's own use.
    fn buffers(&self) -> [usize; 3] {
        let steps = self.format().stored_steps(self.isa(), self.chunks().longest());
        let columns = self.block_columns().min(self.columns.next_multiple_of(self.isa().lanes()));
        let packs = self.b != Storage::Packed && !self.uses_dots() && !self.streams_b();
        [
            if self.stages_a() { self.block_rows() * self.all_steps() } else { 0 },
            if packs { steps * columns } else { 0 },
            self.packing_floats(),
        ]
        .map(|floats| floats.next_multiple_of(LINE_FLOATS))
    }

    /// The scratch memory of [`Self::run_part`].
    pub fn slot_floats(&self) -> usize {
        if let Some(mirror) = self.mirror() {
            return mirror.mirror_buffers().iter().sum();
        }
        self.buffers().iter().sum()
    }

    /// Converting A and multiplying, with all matrices in cache.
    pub fn arithmetic_cycles(&self, costs: &Costs) -> f64 {
        let chunks = self.chunks();
        chunks.worth() * self.format().cycles(costs, self.isa(), [self.rows, chunks.longest(), self.columns])
    }

    /// An estimate of the time on one thread.
    pub fn cycles(&self, costs: &Costs) -> f64 {
        let [rows, depth, columns] = [self.rows, self.depth, self.columns].map(|side| side as f64);
        let vectors = depth * columns / self.isa().lanes() as f64;
        if self.uses_dots() || self.streams_b() {
            // A thread pays sooner than the time alone suggests, because its weights stay in its own cache.
            return vectors * (4.0 + rows);
        }
        let moves = if self.b.is_packed() {
            costs.fetch * self.packed_floats() as f64 / 2.0
        } else {
            vectors * self.format().packing_cycles(costs) * self.rows.div_ceil(self.block_rows()) as f64
        };
        self.arithmetic_cycles(costs) + moves + costs.fetch * rows * columns
    }

    /// The rows and the columns of the tasks that this many products are cut into.
    pub fn cut(&self, products: usize, workers: usize) -> [Parts; 2] {
        // Each part of the rows reads all of B, and each part of the columns reads or stages all of A.
        let reading_b = if self.b.is_packed() { 6 } else { 24 };
        let reading_a = if self.stages_a() { 24 } else { 8 };
        let unit = if self.uses_dots() || self.mirror().is_some() {
            [self.rows, ROW_UNIT]
        } else {
            [BAND_ROWS, self.isa().tile_columns()]
        };
        let rows = Cut { len: self.rows, unit: unit[0], limit: self.block_rows(), overhead: reading_b };
        balance(
            products,
            [rows, Cut { len: self.columns, unit: unit[1], limit: usize::MAX, overhead: reading_a }],
            workers,
        )
    }

    pub fn need(&self, context: &Context, products: usize) -> Need {
        let workers = context.workers_for(products as f64 * self.cycles(self.machine.costs()));
        let balances = if self.b.is_packed() { 0 } else { products * self.balance_floats() };
        Need::slots::<f32>(self.slot_floats(), workers).sharing::<f32>(balances)
    }

    /// Computes several products. Scratch memory that `workspace` has no room for comes from the library's cache.
    pub fn run<'a>(
        &self,
        context: &Context,
        workspace: Dst,
        products: usize,
        matrices: &(dyn Fn(usize) -> Matrices<'a> + Sync),
    ) -> Result<(), Error> {
        let need = self.need(context, products);
        let scratch = Scratch::within(need, workspace)?;
        let [rows, columns] = self.cut(products, need.workers);
        let grid = [products, rows.count, columns.count];
        let crew = context.crew(need.workers, Subnormals::Flush).with_scratch(&scratch);
        let balance = |product: usize| {
            (need.shared > 0).then(|| scratch.shared().skip(product * self.balance_floats()))
        };
        if let Storage::Strided(strides) = self.b
            && need.shared > 0
        {
            crew.run(products * self.chunks().count, &|_, task| {
                let [product, chunk] = unravel(task, [products, self.chunks().count]);
                let b = Matrix { data: matrices(product).b, strides };
                balance(product).inspect(|&balance| self.balance_chunk(&b, chunk, balance));
            });
        }
        crew.run(grid.iter().product(), &|worker, task| {
            let [product, row, column] = unravel(task, grid);
            let matrices = Matrices { balance: balance(product).map(Dst::src), ..matrices(product) };
            self.run_part(worker, worker.slot, [rows.get(row), columns.get(column)], &matrices);
        });
        Ok(())
    }

    /// Computes some rows and columns of C on the calling thread. The columns start where [`Self::cut`] may cut them.
    pub fn run_part(
        &self,
        worker: &Worker,
        slot: Dst,
        [rows, columns]: [Range<usize>; 2],
        matrices: &Matrices,
    ) {
        if let (Storage::Strided([_, stride]), true) = (self.b, self.uses_dots()) {
            return worker.timed(Phase::Multiply, || self.by_dots(stride, [rows, columns], matrices));
        }
        if self.streams_b() {
            return worker.timed(Phase::Multiply, || self.by_streaming([rows, columns], matrices));
        }
        if let Some(mirror) = self.mirror() {
            return self.by_mirror(&mirror, worker, slot, columns, matrices);
        }
        self.by_blocks(worker, slot, [rows, columns], matrices);
    }
}
