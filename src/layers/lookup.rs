//! Picks elements out of a table by their indices, or puts them into it, for any strides.
//!
//! Each element of a *list* belongs to one place in the table. Along some axes of the table, tensors of indices give that
//! place. Along the others it follows the element's own.

use super::nest::{Axes, Block, Nest};
use crate::error::{Error, require};
use crate::kernels::element::with_size;
use crate::kernels::loops::Loop;
use crate::kernels::moves::{collect_line, move_line};
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Src};
use bytemuck::Pod;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The nest's tensors. The indices follow them.
const LIST: usize = 0;
const TABLE: usize = 1;
const FIRST_INDICES: usize = 2;

const MAX_COLUMNS: usize = 1024;
const BLOCK_ELEMENTS: usize = 1 << 14;
/// A shorter loop does not pay for being the innermost.
const MIN_COLUMNS: usize = 8;

const OUT_OF_RANGE: Error = Error::Argument("an index is out of range");

/// An axis of the table that indices run along.
#[derive(Clone, Copy)]
pub struct IndexedAxis {
    pub len: usize,
    pub stride: usize,
}

pub struct Lookup {
    nest: Nest,
    axes: Vec<IndexedAxis>,
    /// Negative indices count from the end.
    counts_back: bool,
}

/// Where the elements of one row of a block lie in the table, from the row's start on.
enum Places<'a> {
    Spaced(usize),
    Listed(&'a [usize]),
}

impl Lookup {
    /// The strides are the list's, the table's with 0 along the indexed axes, and those of the indices for each of `axes`.
    /// All have the list's shape, no side of which is zero.
    pub fn new<'a>(
        shape: &[usize],
        strides: impl Iterator<Item = &'a Axes>,
        axes: Vec<IndexedAxis>,
        counts_back: bool,
    ) -> Self {
        let mut nest = Nest::new(shape, strides);
        if nest.sides[0] < MIN_COLUMNS && nest.sides[1] > nest.sides[0] {
            nest.exchange(0, 1);
        }
        let columns = nest.cut(0, 1, MAX_COLUMNS);
        nest.cut(1, 1, BLOCK_ELEMENTS / columns);
        Self { nest, axes, counts_back }
    }

    fn indices_change_along(&self, axis: usize) -> bool {
        self.nest.strides[FIRST_INDICES..].iter().any(|strides| strides[axis] > 0)
    }

    pub fn cycles(&self) -> f64 {
        self.nest.volume() as f64 * if self.indices_change_along(0) { 2.0 } else { 0.25 }
    }

    /// Copies from the table to the list. Elements have `size` bytes.
    pub fn gather(
        &self,
        context: &Context,
        size: usize,
        table: Src<u8>,
        indices: &[Src<i64>],
        list: Dst<u8>,
    ) -> Result<(), Error> {
        let are_inside = AtomicBool::new(true);
        let crew = context.crew(context.workers_for(self.cycles()), Subnormals::Keep);
        crew.run_ranges(self.nest.block_count(), 1, &|_, numbers| {
            let mut offsets = [0; MAX_COLUMNS];
            for block in numbers.map(|number| self.nest.block(number)) {
                let outcome = with_size!(size, T => self.gather_block::<T>(&block, table.cast(), indices, list.cast(), &mut offsets));
                are_inside.fetch_and(outcome.is_ok(), Relaxed);
            }
        });
        require(are_inside.into_inner(), OUT_OF_RANGE)
    }

    /// Joins the list into the table. Places may repeat, so one thread does it, in one order.
    pub fn scatter<T: Pod + Send + Sync>(
        &self,
        context: &Context,
        list: Src<T>,
        indices: &[Src<i64>],
        table: Dst<T>,
        join: impl Fn(T, T) -> T + Sync,
    ) -> Result<(), Error> {
        let are_inside = AtomicBool::new(true);
        context.crew(1, Subnormals::Keep).run(1, &|_, _| {
            let mut offsets = [0; MAX_COLUMNS];
            for block in (0..self.nest.block_count()).map(|number| self.nest.block(number)) {
                let len = block.sides[0];
                let outcome =
                    self.for_each_row(&block, indices, &mut offsets, |list_start, table_start, places| {
                        let updates = list.skip(list_start).rows([(len, self.nest.strides[LIST][0])], 1);
                        for column in 0..len {
                            let place = table_start
                                + match places {
                                    Places::Spaced(stride) => column * stride,
                                    Places::Listed(offsets) => offsets[column],
                                };
                            table.set(place, join(table.get(place), updates.at([column]).get(0)));
                        }
                    });
                are_inside.fetch_and(outcome.is_ok(), Relaxed);
            }
        });
        require(are_inside.into_inner(), OUT_OF_RANGE)
    }

    fn gather_block<T: Pod>(
        &self,
        block: &Block,
        table: Src<T>,
        indices: &[Src<i64>],
        list: Dst<T>,
        offsets: &mut [usize],
    ) -> Result<(), Error> {
        let len = block.sides[0];
        let step = self.nest.strides[LIST][0];
        self.for_each_row(block, indices, offsets, |list_start, table_start, places| {
            let from = table.skip(table_start);
            match places {
                Places::Spaced(stride) => {
                    move_line(Loop { len, from: stride, to: step }, from, list.skip(list_start))
                }
                Places::Listed(offsets) if step == 1 => {
                    collect_line(list.part(list_start, offsets.len()), |column| from.get(offsets[column]))
                }
                Places::Listed(offsets) => {
                    let targets = list.skip(list_start).rows([(offsets.len(), step)], 1);
                    for (column, &offset) in offsets.iter().enumerate() {
                        targets.at([column]).set(0, from.get(offset));
                    }
                }
            }
        })
    }

    /// Calls `visit` with each row's start in the list, its start in the table, and its places.
    #[inline(always)]
    fn for_each_row(
        &self,
        block: &Block,
        indices: &[Src<i64>],
        offsets: &mut [usize],
        mut visit: impl FnMut(usize, usize, Places),
    ) -> Result<(), Error> {
        let strides = &self.nest.strides;
        let is_listed = self.indices_change_along(0);
        let rows_differ = strides[FIRST_INDICES..].iter().any(|own| own[0] > 0 && own[1] > 0);
        let offsets = &mut offsets[..block.sides[0]];
        for row in 0..block.sides[1] {
            let start = |tensor: usize| block.starts[tensor] + row * strides[tensor][1];
            let needs_offsets = is_listed && (row == 0 || rows_differ);
            if needs_offsets {
                offsets
                    .iter_mut()
                    .enumerate()
                    .for_each(|(column, offset)| *offset = column * strides[TABLE][0]);
            }
            let mut table_start = start(TABLE);
            for (tensor, (axis, indices)) in (FIRST_INDICES..).zip(self.axes.iter().zip(indices)) {
                match strides[tensor][0] {
                    0 => table_start += self.offset(axis, indices.get(start(tensor)))?,
                    step if needs_offsets => {
                        self.add_offsets(axis, indices.skip(start(tensor)), step, offsets)?
                    }
                    _ => {}
                }
            }
            visit(
                start(LIST),
                table_start,
                if is_listed { Places::Listed(offsets) } else { Places::Spaced(strides[TABLE][0]) },
            );
        }
        Ok(())
    }

    #[inline(always)]
    fn offset(&self, axis: &IndexedAxis, index: i64) -> Result<usize, Error> {
        let index = if index < 0 && self.counts_back { index + axis.len as i64 } else { index };
        require((index as u64) < axis.len as u64, OUT_OF_RANGE)?;
        Ok(index as usize * axis.stride)
    }

    fn add_offsets(
        &self,
        axis: &IndexedAxis,
        indices: Src<i64>,
        step: usize,
        offsets: &mut [usize],
    ) -> Result<(), Error> {
        let indices = indices.rows([(offsets.len(), step)], 1);
        for (column, offset) in offsets.iter_mut().enumerate() {
            *offset += self.offset(axis, indices.at([column]).get(0))?;
        }
        Ok(())
    }
}

/// Writes the indices of the elements that are not zero, as `[axis][element]`. `places` has room for just those.
pub fn places_of_truths(shape: &[usize], truths: Src<u8>, places: Dst<i64>) {
    let count = places.len() / shape.len();
    let (&len, outer) = shape.split_last().expect("it has an axis");
    let columns = places.skip(outer.len() * count);
    let mut found = 0;
    for row in 0..truths.len() / len {
        let first = found;
        let line = truths.part(row * len, len);
        for column in 0..len {
            if found == count {
                break;
            }
            // Each is written and only a true one is kept, because truths may follow no pattern.
            columns.set(found, column as i64);
            found += usize::from(line.get(column) != 0);
        }
        let mut rest = row;
        for (axis, &side) in outer.iter().enumerate().rev() {
            places.part(axis * count + first, found - first).fill((rest % side) as i64);
            rest /= side;
        }
    }
}
