//! Brings the operands of a matrix product into the words and the order that its kernel reads.

use super::{Matmul, Matrix, Word};
use crate::kernels::listed::column_tiles;
use crate::kernels::loops::View;
use crate::kernels::matmul::balance::{add_shares, invert_balance, shares_to_balance};
use crate::kernels::matmul::{PAIRED_FLOATS, Role, convert_to_pairs};
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::split::{Parts, chunks};
use crate::runtime::Crew;
use crate::runtime::blocks::MAX_DEPTH;
use crate::simd::{Dst, Isa, LINE_FLOATS, PANEL, Src};
use std::ops::Range;

/// Room for a panel of rows as floats, and as pairs, and for the factors of their channels.
const TURNED_FLOATS: usize = PANEL * MAX_DEPTH;
const PAIRED_WORDS: usize = PANEL * (MAX_DEPTH / 2 + 1);
const PACKING_FLOATS: usize = TURNED_FLOATS + PAIRED_WORDS + MAX_DEPTH;

/// A matrix B to pack, and for pairs its [balance](crate::kernels::matmul::balance).
#[derive(Clone, Copy)]
pub struct Balanced<'a> {
    pub matrix: Matrix<Src<'a>>,
    pub balance: Src<'a>,
}

/// Calls `visit` with blocks of the rows of `from`, each with its first row and with its floats side by side.
fn in_dense_rows(
    isa: Isa,
    from: &Matrix<Src>,
    [rows, depth]: [usize; 2],
    temporary: Dst,
    mut visit: impl FnMut(Range<usize>, (Src, usize)),
) {
    if from.strides[1] == 1 {
        return visit(0..rows, (from.data, from.strides[0]));
    }
    for rows in chunks(0..rows, TURNED_FLOATS / MAX_DEPTH) {
        let from = Matrix { data: from.data.skip(rows.start * from.strides[0]), ..*from };
        rearrange(
            isa,
            [rows.len(), depth],
            &from,
            &Matrix { data: temporary, strides: [depth, 1] },
            Mode::Overwrite,
        );
        visit(rows, (temporary.src(), depth));
    }
}

/// Finds the balance of the channels that some matrices of `columns` filters share.
pub fn find_balance<'a>(
    isa: Isa,
    matrices: impl Iterator<Item = Matrix<Src<'a>>>,
    columns: usize,
    balance: Dst,
) {
    let mut temporary = [0.0; TURNED_FLOATS];
    balance.fill(0.0);
    for Matrix { data, strides: [row, column] } in matrices {
        for channels in Parts::at_most(balance.len(), PAIRED_FLOATS, MAX_DEPTH).iter() {
            let filters = Matrix { data: data.skip(channels.start * row), strides: [column, row] };
            let shares = balance.part(channels.start, channels.len());
            in_dense_rows(
                isa,
                &filters,
                [columns, shares.len()],
                Dst::new(&mut temporary),
                |rows, (data, pitch)| {
                    (0..rows.len())
                        .for_each(|row| add_shares(isa, data.part(row * pitch, shares.len()), shares));
                },
            );
        }
    }
    shares_to_balance(balance);
}

impl Matmul {
    /// Floats in the tiles of a packed B.
    pub fn tile_floats(&self) -> usize {
        self.columns.next_multiple_of(self.isa().lanes()).saturating_mul(self.all_steps())
    }

    pub fn balance_floats(&self) -> usize {
        if self.word == Word::Pair { self.depth.next_multiple_of(LINE_FLOATS) } else { 0 }
    }

    /// Floats in a packed B: its tiles, and then its balance.
    pub fn packed_floats(&self) -> usize {
        self.tile_floats().saturating_add(self.balance_floats())
    }

    /// The scratch memory of [`Self::pack_columns`].
    pub fn packing_floats(&self) -> usize {
        if self.word == Word::Pair { PACKING_FLOATS } else { 0 }
    }

    pub fn pack(&self, crew: &Crew, b: &Matrix<Src>, to: Dst) {
        let balance = to.skip(self.tile_floats());
        if self.word == Word::Pair {
            crew.run(self.chunks().count, &|_, chunk| self.balance_chunk(b, chunk, balance));
        }
        let b = Balanced { matrix: *b, balance: balance.src() };
        crew.run_ranges(self.columns, self.isa().tile_columns(), &|_, columns| {
            self.pack_columns(&b, columns, to, Dst::new(&mut [0.0; PACKING_FLOATS]));
        });
    }

    /// Undoes [`Self::pack`], for floats.
    pub fn unpack(&self, packed: Src, to: &Matrix<Dst>) {
        for (columns, width) in column_tiles(self.isa(), self.columns) {
            let from = Matrix { data: packed.skip(columns.start * self.depth), strides: [width, 1] };
            let to = Matrix { data: to.data.skip(columns.start * to.strides[1]), ..*to };
            rearrange(self.isa(), [self.depth, columns.len()], &from, &to, Mode::Overwrite);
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
        let to = to.skip(columns.start * self.all_steps());
        for columns in chunks(0..columns.len(), self.block_columns()) {
            for (number, chunk) in self.chunks().iter().enumerate() {
                let tiles =
                    (to.skip(columns.start * self.all_steps()), self.all_steps(), self.steps_before(number));
                self.pack_block(b, [&chunk, &columns], tiles, temporary);
            }
        }
    }

    /// Writes one chunk of some columns to tiles of `steps` steps, from `first_step` on.
    pub(super) fn pack_block(
        &self,
        &Balanced { matrix: b, balance }: &Balanced,
        [chunk, columns]: [&Range<usize>; 2],
        (tiles, steps, first_step): (Dst, usize, usize),
        temporary: Dst,
    ) {
        let (isa, [row, column]) = (self.isa(), b.strides);
        let corner = b.data.skip(chunk.start * row + columns.start * column);
        let tile = isa.tile_columns();
        let factors = || temporary.part(TURNED_FLOATS + PAIRED_WORDS, chunk.len());
        if self.word == Word::Pair {
            invert_balance(isa, balance.skip(chunk.start), factors());
        }
        // Where the columns lie side by side, all whole tiles go together, so that the source is read in long runs.
        let together = if column == 1 && self.word == Word::Float { columns.len() / tile } else { 0 };
        if together > 0 {
            let from = View { data: corner, strides: [row, tile, 1] };
            let to = View { data: tiles.skip(first_step * tile), strides: [tile, steps * tile, 1] };
            rearrange(isa, [chunk.len(), together, tile], &from, &to, Mode::Gather);
        }
        for (own, width) in column_tiles(isa, columns.len()).skip(together) {
            let target = tiles.skip(own.start * steps + first_step * width);
            for part in chunks(0..own.len(), if self.word == Word::Pair { PANEL } else { tile }) {
                let mut from =
                    Matrix { data: corner.skip((own.start + part.start) * column), strides: [column, row] };
                let stored = self.word.stored_steps(isa, chunk.len());
                if self.word == Word::Pair {
                    let words = temporary.skip(TURNED_FLOATS);
                    self.convert(
                        Role::Weights,
                        &from,
                        part.len(),
                        factors().src(),
                        (words, stored),
                        temporary,
                    );
                    from = Matrix { data: words.src(), strides: [stored, 1] };
                }
                let to = Matrix { data: target.skip(part.start), strides: [1, width] };
                rearrange(isa, [part.len(), stored], &from, &to, Mode::Overwrite);
            }
        }
    }

    /// Writes some rows of A with all their steps side by side.
    pub(super) fn stage(&self, a: &Matrix<Src>, rows: usize, balance: Src, to: Dst, temporary: Dst) {
        let pitch = self.all_steps();
        if self.word == Word::Float {
            return rearrange(
                self.isa(),
                [rows, self.depth],
                a,
                &Matrix { data: to, strides: [pitch, 1] },
                Mode::Overwrite,
            );
        }
        for (number, chunk) in self.chunks().iter().enumerate() {
            let from = Matrix { data: a.data.skip(chunk.start * a.strides[1]), ..*a };
            self.convert(
                Role::Inputs,
                &from,
                rows,
                balance.part(chunk.start, chunk.len()),
                (to.skip(self.steps_before(number)), pitch),
                temporary,
            );
        }
    }

    /// As [`convert_to_pairs`], for any strides.
    fn convert(
        &self,
        role: Role,
        from: &Matrix<Src>,
        rows: usize,
        factors: Src,
        (to, pitch): (Dst, usize),
        temporary: Dst,
    ) {
        in_dense_rows(self.isa(), from, [rows, factors.len()], temporary, |rows, from| {
            convert_to_pairs(
                self.isa(),
                role,
                rows.len(),
                factors,
                from,
                (to.skip(rows.start * pitch), pitch),
            );
        });
    }
}
