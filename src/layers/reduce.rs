//! Reductions along the middle axis of a dense `[outer][len][inner]`.

use super::split::{Parts, unravel};
use crate::kernels::element::{ElementType, Number, with_number};
pub use crate::kernels::fold::Extreme;
use crate::kernels::fold::{Lines, find_extremes, fold, fold_extremes};
pub use crate::kernels::reduce::Reduction;
use crate::kernels::reduce::{MAX_COLUMNS, Sums, reduce_columns, reduce_rows};
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Isa, LINE_FLOATS, Src};
use std::ops::Range;

/// A dense tensor, as the elements before, along and after some of its axes.
#[derive(Clone, Copy, Debug)]
pub struct Around {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

impl Around {
    pub fn cycles(&self) -> f64 {
        (self.outer * self.len * self.inner) as f64 / 4.0
    }

    /// Calls `task` with blocks of lines: where the first starts, and their numbers.
    pub fn for_each_block(&self, context: &Context, task: &(dyn Fn(usize, Range<usize>) + Sync)) {
        let Self { outer, len, inner } = *self;
        let workers = context.workers_for(self.cycles());
        let crew = context.crew(workers, Subnormals::Keep);
        if inner == 1 {
            return crew.run_ranges(outer, 1, &|_, rows| task(rows.start * len, rows));
        }
        let parts = Parts::at_most(inner, LINE_FLOATS, MAX_COLUMNS.min(outer * inner / workers));
        crew.run_ranges(outer * parts.count, 1, &|_, tasks| {
            for [block, part] in tasks.map(|task| unravel(task, [outer, parts.count])) {
                let columns = parts.get(part);
                task(
                    block * len * inner + columns.start,
                    block * inner + columns.start..block * inner + columns.end,
                );
            }
        });
    }

    fn lines<'a, T: Number>(&self, data: Src<'a, u8>, start: usize) -> Lines<'a, T> {
        Lines { data: data.cast().skip(start), len: self.len, stride: self.inner }
    }
}

#[derive(Clone, Copy)]
pub struct Reduce {
    pub reduction: Reduction,
    pub element: ElementType,
    pub around: Around,
}

impl Reduce {
    /// The centres of a variance are laid out as the results are.
    pub fn run(&self, context: &Context, data: Src<u8>, centres: Src<u8>, results: Dst<u8>) {
        let Self { reduction, element, around } = *self;
        let has_float_kernel = element == ElementType::F32
            && match reduction {
                Reduction::Min | Reduction::Product => false,
                Reduction::Max => around.inner > 1 || around.len >= LINE_FLOATS,
                _ => true,
            };
        around.for_each_block(context, &|start, block| {
            if !has_float_kernel {
                return with_number!(element, T => {
                    reduce_any::<T>(context.isa, self, around.lines(data, start), results.cast().part(block.start, block.len()));
                });
            }
            let own_centres = if reduction == Reduction::Variance { block.clone() } else { 0..0 };
            let sums = Sums {
                reduction,
                len: around.len,
                data: data.cast().skip(start),
                centres: centres.cast().part(own_centres.start, own_centres.len()),
                results: results.cast().part(block.start, block.len()),
            };
            if around.inner == 1 { reduce_rows(context.isa, &sums) } else { reduce_columns(context.isa, &sums, around.inner) }
        });
    }
}

fn reduce_any<T: Number>(isa: Isa, layer: &Reduce, lines: Lines<T>, results: Dst<T>) {
    match layer.reduction {
        Reduction::Max | Reduction::Min => {
            fold_extremes(isa, layer.element, layer.reduction == Reduction::Min, lines, results)
        }
        Reduction::Product => fold(lines, results, T::ONE, T::mul),
        Reduction::Sum => fold(lines, results, T::ZERO, T::add),
        Reduction::Mean | Reduction::Variance => unreachable!("they take floats"),
    }
}

/// Writes the place of each line's extreme.
pub fn locate_extremes(
    context: &Context,
    extreme: Extreme,
    element: ElementType,
    around: Around,
    data: Src<u8>,
    places: Dst<i64>,
) {
    around.for_each_block(context, &|start, block| {
        with_number!(element, T => find_extremes::<T>(context.isa, element, extreme, around.lines(data, start), places.part(block.start, block.len())));
    });
}
