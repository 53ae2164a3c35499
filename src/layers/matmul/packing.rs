//! Brings the operands of a matrix product into the words and the order that its kernel reads.

use super::{Matmul, Matrix, Word};
use crate::kernels::listed::column_tiles;
use crate::kernels::loops::View;
use crate::kernels::matmul::convert_to_pairs;
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::split::chunks;
use crate::runtime::Crew;
use crate::runtime::blocks::MAX_DEPTH;
use crate::simd::{Dst, PANEL, Src};
use std::ops::Range;

/// Room for a panel of rows as floats, and as pairs.
const TURNED_FLOATS: usize = PANEL * MAX_DEPTH;
const PAIRED_WORDS: usize = PANEL * (MAX_DEPTH / 2 + 1);

impl Matmul {
    /// Floats in a packed B.
    pub fn packed_floats(&self) -> usize {
        self.columns.next_multiple_of(self.isa().lanes()).saturating_mul(self.all_steps())
    }

    /// The scratch memory of [`Self::pack_columns`].
    pub fn packing_floats(&self) -> usize {
        if self.word == Word::Pair { TURNED_FLOATS + PAIRED_WORDS } else { 0 }
    }

    pub fn pack(&self, crew: &Crew, b: &Matrix<Src>, to: Dst) {
        crew.run_ranges(self.columns, self.isa().tile_columns(), &|_, columns| {
            self.pack_columns(b, columns, to, Dst::new(&mut [0.0; TURNED_FLOATS + PAIRED_WORDS]));
        });
    }

    /// Part of [`Self::pack`], from the start of a tile on.
    pub fn pack_columns(&self, b: &Matrix<Src>, columns: Range<usize>, to: Dst, temporary: Dst) {
        self.pack_own_columns(
            &Matrix { data: b.data.skip(columns.start * b.strides[1]), ..*b },
            columns,
            to,
            temporary,
        );
    }

    /// The same from a matrix that holds just these columns.
    pub fn pack_own_columns(&self, b: &Matrix<Src>, columns: Range<usize>, to: Dst, temporary: Dst) {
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
        b: &Matrix<Src>,
        [chunk, columns]: [&Range<usize>; 2],
        (tiles, steps, first_step): (Dst, usize, usize),
        temporary: Dst,
    ) {
        let (isa, [row, column]) = (self.isa(), b.strides);
        let corner = b.data.skip(chunk.start * row + columns.start * column);
        let tile = isa.tile_columns();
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
                    self.convert(&from, [part.len(), chunk.len()], (words, stored), temporary);
                    from = Matrix { data: words.src(), strides: [stored, 1] };
                }
                let to = Matrix { data: target.skip(part.start), strides: [1, width] };
                rearrange(isa, [part.len(), stored], &from, &to, Mode::Overwrite);
            }
        }
    }

    /// Writes some rows of A with all their steps side by side.
    pub(super) fn stage(&self, a: &Matrix<Src>, rows: usize, to: Dst, temporary: Dst) {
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
            self.convert(&from, [rows, chunk.len()], (to.skip(self.steps_before(number)), pitch), temporary);
        }
    }

    /// As [`convert_to_pairs`], for any strides.
    fn convert(
        &self,
        from: &Matrix<Src>,
        [rows, depth]: [usize; 2],
        (to, pitch): (Dst, usize),
        temporary: Dst,
    ) {
        if from.strides[1] == 1 {
            return convert_to_pairs(self.isa(), [rows, depth], (from.data, from.strides[0]), (to, pitch));
        }
        for rows in chunks(0..rows, PANEL) {
            let (sides, turned) = ([rows.len(), depth], Matrix { data: temporary, strides: [depth, 1] });
            let from = Matrix { data: from.data.skip(rows.start * from.strides[0]), ..*from };
            rearrange(self.isa(), sides, &from, &turned, Mode::Overwrite);
            convert_to_pairs(
                self.isa(),
                sides,
                (temporary.src(), depth),
                (to.skip(rows.start * pitch), pitch),
            );
        }
    }
}
