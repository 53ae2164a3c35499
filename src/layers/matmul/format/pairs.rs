//! Words that are pairs of 16-bit integers. Both operands are balanced, and then rounded line by line.

use super::{Format, Lines, Matrix, Tiles, multiplied_rows};
use crate::kernels::listed::column_tiles;
use crate::kernels::matmul::Block;
use crate::kernels::matmul::balance::{add_shares, invert_balance, shares_to_balance};
use crate::kernels::matmul::pairs::{self, PAIRED_FLOATS, Role, convert_to_pairs};
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::split::{Parts, chunks};
use crate::runtime::Costs;
use crate::runtime::blocks::MAX_DEPTH;
use crate::simd::{Dst, Isa, LINE_FLOATS, PANEL, Src};
use std::ops::Range;

/// Room for a panel of lines as floats, and as pairs.
const TURNED_FLOATS: usize = PANEL * MAX_DEPTH;
const PAIRED_WORDS: usize = PANEL * (MAX_DEPTH / 2 + 1);

pub struct Pairs;

impl Format for Pairs {
    fn is_exact(&self) -> bool {
        false
    }

    fn steps(&self, isa: Isa, depth: usize) -> usize {
        pairs::steps(isa, depth)
    }

    fn stored_steps(&self, isa: Isa, depth: usize) -> usize {
        pairs::stored_steps(isa, depth)
    }

    fn balance_floats(&self, depth: usize) -> usize {
        depth.next_multiple_of(LINE_FLOATS)
    }

    fn temporary_floats(&self) -> usize {
        TURNED_FLOATS + PAIRED_WORDS + MAX_DEPTH
    }

    fn stage(&self, isa: Isa, rows: &Lines, to: Dst, pitch: usize, temporary: Dst) {
        convert(isa, Role::Inputs, rows, to, pitch, temporary);
    }

    fn pack(&self, isa: Isa, columns: &Lines, to: Tiles, mut temporary: Dst) {
        let [turned, words, factors] =
            [TURNED_FLOATS, PAIRED_WORDS, columns.depth].map(|len| temporary.take(len));
        invert_balance(isa, columns.balance, factors);
        let stored = pairs::stored_steps(isa, columns.depth);
        for (tile, width) in column_tiles(isa, columns.count) {
            let target = to.words.skip(tile.start * to.steps + to.first_step * width);
            for panel in chunks(tile.clone(), PANEL) {
                let floats = from_line(&columns.floats, panel.start);
                let own = Lines { count: panel.len(), floats, balance: factors.src(), ..*columns };
                convert(isa, Role::Weights, &own, words, stored, turned);
                let from = Matrix { data: words.src(), strides: [stored, 1] };
                let to = Matrix { data: target.skip(panel.start - tile.start), strides: [1, width] };
                rearrange(isa, [panel.len(), stored], &from, &to, Mode::Overwrite);
            }
        }
    }

    fn multiply(&self, isa: Isa, block: &Block) {
        pairs::multiply(isa, block);
    }

    fn gain(&self, isa: Isa) -> f64 {
        pairs::gain(isa)
    }

    fn cycles(&self, costs: &Costs, isa: Isa, [rows, depth, columns]: [usize; 3]) -> f64 {
        let float_steps = (2 * pairs::steps(isa, depth)) as f64 / pairs::gain(isa) + costs.scaling_steps;
        let conversion = costs.conversion_row + costs.conversion * depth.div_ceil(isa.lanes()) as f64;
        rows as f64 * conversion + costs.gemm(isa, multiplied_rows(rows), columns, float_steps as usize)
    }

    fn packing_cycles(&self, costs: &Costs) -> f64 {
        costs.transpose_uncached + 3.0 * costs.conversion
    }
}

fn from_line<'a>(lines: &Matrix<Src<'a>>, first: usize) -> Matrix<Src<'a>> {
    Matrix { data: lines.data.skip(first * lines.strides[0]), ..*lines }
}

/// As [`convert_to_pairs`], for any strides.
fn convert(isa: Isa, role: Role, lines: &Lines, to: Dst, pitch: usize, temporary: Dst) {
    let factors = lines.balance.part(0, lines.depth);
    in_dense_lines(isa, &lines.floats, [lines.count, lines.depth], temporary, |own, from| {
        convert_to_pairs(isa, role, own.len(), factors, from, (to.skip(own.start * pitch), pitch));
    });
}

/// Calls `visit` with blocks of the lines of `from`: their numbers, and their floats side by side, with a pitch.
fn in_dense_lines(
    isa: Isa,
    from: &Matrix<Src>,
    [count, depth]: [usize; 2],
    temporary: Dst,
    mut visit: impl FnMut(Range<usize>, (Src, usize)),
) {
    if from.strides[1] == 1 {
        return visit(0..count, (from.data, from.strides[0]));
    }
    let turned = Matrix { data: temporary, strides: [depth, 1] };
    for lines in chunks(0..count, PANEL) {
        rearrange(isa, [lines.len(), depth], &from_line(from, lines.start), &turned, Mode::Overwrite);
        visit(lines, (temporary.src(), depth));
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
    let temporary = Dst::new(&mut temporary);
    balance.fill(0.0);
    for Matrix { data, strides: [row, column] } in matrices {
        for channels in Parts::at_most(balance.len(), PAIRED_FLOATS, MAX_DEPTH).iter() {
            let filters = Matrix { data: data.skip(channels.start * row), strides: [column, row] };
            let shares = balance.part(channels.start, channels.len());
            in_dense_lines(isa, &filters, [columns, shares.len()], temporary, |lines, (data, pitch)| {
                for line in 0..lines.len() {
                    add_shares(isa, data.part(line * pitch, shares.len()), shares);
                }
            });
        }
    }
    shares_to_balance(balance);
}
