//! Brings the operands of a matrix product into its format, chunk by chunk.

use super::format::{Lines, Tiles, find_balance};
use super::{Matmul, Matrix};
use crate::kernels::listed::column_tiles;
#[cfg(feature = "graph")]
use crate::kernels::moves::move_block;
use crate::layers::split::chunks;
use crate::runtime::Crew;
use crate::simd::{Dst, Src};
use std::ops::Range;

/// A matrix B to pack, and its [balance](crate::kernels::matmul::balance) if the format has one.
#[derive(Clone, Copy)]
pub struct Balanced<'a> {
    pub matrix: Matrix<Src<'a>>,
    pub balance: Src<'a>,
}

impl<'a> Balanced<'a> {
    pub(super) fn lines(&self, chunk: &Range<usize>, columns: &Range<usize>) -> Lines<'a> {
        let [row_stride, column_stride] = self.matrix.strides;
        let corner = self.matrix.data.skip(chunk.start * row_stride + columns.start * column_stride);
        Lines {
            count: columns.len(),
            depth: chunk.len(),
            floats: Matrix { data: corner, strides: [column_stride, row_stride] },
            balance: self.balance.skip(chunk.start.min(self.balance.len())),
        }
    }
}

impl Matmul {
    /// Words in the tiles of a packed B.
    pub fn tile_floats(&self) -> usize {
        self.columns.next_multiple_of(self.isa().lanes()).saturating_mul(self.all_steps())
    }

    pub fn balance_floats(&self) -> usize {
        self.format().balance_floats(self.depth)
    }

    /// Floats in a packed B: its tiles, and then its balance.
    pub fn packed_floats(&self) -> usize {
        self.tile_floats().saturating_add(self.balance_floats())
    }

    /// The scratch memory of [`Self::pack_columns`].
    pub fn packing_floats(&self) -> usize {
        self.format().temporary_floats()
    }

    pub fn pack(&self, crew: &Crew, b: &Matrix<Src>, to: Dst) {
        let balance = to.skip(self.tile_floats());
        if self.balance_floats() > 0 {
            crew.run(self.chunks().count, &|_, chunk| self.balance_chunk(b, chunk, balance));
        }
        let b = Balanced { matrix: *b, balance: balance.src() };
        crew.run_ranges(self.columns, self.isa().tile_columns(), &|_, columns| {
            self.pack_columns(&b, columns, to, Dst::new(&mut vec![0.0; self.packing_floats()]));
        });
    }

    /// Moves the halves of a B with these strides into the tiles that floats would have.
    #[cfg(feature = "graph")]
    pub fn pack_halves(&self, b: Src<u8>, strides: [usize; 2], tiles: Dst<u8>) {
        const SIZE: usize = size_of::<u16>();
        for (columns, width) in column_tiles(self.isa(), self.columns) {
            let from = Matrix { data: b.skip(columns.start * strides[1] * SIZE), strides };
            let to = Matrix { data: tiles.skip(columns.start * self.depth * SIZE), strides: [width, 1] };
            move_block(self.isa(), SIZE, [self.depth, columns.len()], &from, &to);
        }
    }

    /// Undoes the packing of halves or of exact words, whose elements have `size` bytes.
    #[cfg(feature = "graph")]
    pub fn unpack(&self, size: usize, tiles: Src<u8>, b: Dst<u8>, strides: [usize; 2]) {
        for (columns, width) in column_tiles(self.isa(), self.columns) {
            let from = Matrix { data: tiles.skip(columns.start * self.depth * size), strides: [width, 1] };
            let to = Matrix { data: b.skip(columns.start * strides[1] * size), strides };
            move_block(self.isa(), size, [self.depth, columns.len()], &from, &to);
        }
    }

    /// Each chunk is rounded on its own, so it is balanced on its own.
    pub(super) fn balance_chunk(&self, b: &Matrix<Src>, chunk: usize, balance: Dst) {
        let chunk = self.chunks().get(chunk);
        let rows = Matrix { data: b.data.skip(chunk.start * b.strides[0]), ..*b };
        find_balance(self.isa(), [rows].into_iter(), self.columns, balance.part(chunk.start, chunk.len()));
    }

    /// Part of [`Self::pack`], from the start of a tile on.
    pub fn pack_columns(&self, b: &Balanced, columns: Range<usize>, to: Dst, temporary: Dst) {
        let matrix = Matrix { data: b.matrix.data.skip(columns.start * b.matrix.strides[1]), ..b.matrix };
        self.pack_own_columns(&Balanced { matrix, ..*b }, columns, to, temporary);
    }

    /// The same from a matrix that holds just these columns.
    pub fn pack_own_columns(&self, b: &Balanced, columns: Range<usize>, to: Dst, temporary: Dst) {
        let steps = self.all_steps();
        for block in chunks(0..columns.len(), self.block_columns()) {
            let words = to.skip((columns.start + block.start) * steps);
            for (number, chunk) in self.chunks().iter().enumerate() {
                let tiles = Tiles { words, steps, first_step: self.steps_before(number) };
                self.format().pack(self.isa(), &b.lines(&chunk, &block), tiles, temporary);
            }
        }
    }

    /// Writes some rows of A with all their steps side by side.
    pub(super) fn stage(&self, a: Src, rows: &Range<usize>, balance: Src, to: Dst, temporary: Dst) {
        let [row_stride, step_stride] = self.a_strides;
        let transposed = Balanced { matrix: Matrix { data: a, strides: [step_stride, row_stride] }, balance };
        for (number, chunk) in self.chunks().iter().enumerate() {
            let to = to.skip(self.steps_before(number));
            self.format().stage(self.isa(), &transposed.lines(&chunk, rows), to, self.all_steps(), temporary);
        }
    }
}
