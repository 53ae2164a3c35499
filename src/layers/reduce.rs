//! Reductions along the middle axis of a dense `[outer][len][inner]`.

use super::split::{Parts, unravel};
pub use crate::kernels::reduce::Reduction;
use crate::kernels::reduce::{Lines, MAX_COLUMNS, reduce_columns, reduce_rows};
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, LINE_FLOATS, Src};

#[derive(Clone, Copy)]
pub struct Reduce {
    pub reduction: Reduction,
    pub sides: [usize; 3],
    /// What a sum is multiplied by.
    pub factor: f64,
}

impl Reduce {
    /// The centres of a deviation are laid out as the results are.
    pub fn run(&self, context: &Context, data: Src, centres: Src, results: Dst) {
        let Self { reduction, sides: [outer, len, inner], factor } = *self;
        let workers = context.workers_for((outer * len * inner) as f64 / 4.0);
        let crew = context.crew(workers, Subnormals::Keep);
        let lines = |start: usize, first: usize, count: usize| Lines {
            reduction,
            len,
            factor,
            data: data.skip(start),
            centres: if reduction == Reduction::Deviation { centres.part(first, count) } else { centres },
            results: results.part(first, count),
        };
        if inner == 1 {
            return crew.run_ranges(outer, 1, &|_, rows| {
                reduce_rows(context.isa, &lines(rows.start * len, rows.start, rows.len()))
            });
        }
        let parts = Parts::at_most(inner, LINE_FLOATS, MAX_COLUMNS.min(outer * inner / workers));
        crew.run_ranges(outer * parts.count, 1, &|_, tasks| {
            for [block, part] in tasks.map(|task| unravel(task, [outer, parts.count])) {
                let columns = parts.get(part);
                let lines =
                    lines(block * len * inner + columns.start, block * inner + columns.start, columns.len());
                reduce_columns(context.isa, &lines, inner);
            }
        });
    }
}
