//! Running sums along the middle axis of a dense `[outer][len][inner]`.

use super::reduce::Around;
use crate::kernels::element::Number;
use crate::kernels::typed::zip;
use crate::runtime::Context;
use crate::simd::{Dst, Src};

/// Which elements each sum has.
#[derive(Clone, Copy, Hash)]
pub struct RunningSum {
    /// A sum leaves out its own element.
    pub is_exclusive: bool,
    /// It has those after its own.
    pub is_reversed: bool,
}

impl RunningSum {
    pub(crate) fn run<T: Number>(self, context: &Context, around: Around, terms: Src<T>, sums: Dst<T>) {
        let Around { len, inner, .. } = around;
        around.for_each_block(context, &|start, lines| {
            if inner > 1 {
                return self.of_columns(around, lines.len(), terms.skip(start), sums.skip(start));
            }
            lines.for_each(|line| self.of_row(terms.part(line * len, len), sums.part(line * len, len)));
        });
    }

    fn position(self, turn: usize, len: usize) -> usize {
        if self.is_reversed { len - 1 - turn } else { turn }
    }

    fn of_row<T: Number>(self, terms: Src<T>, sums: Dst<T>) {
        let mut total = T::ZERO;
        for position in (0..terms.len()).map(|turn| self.position(turn, terms.len())) {
            let before = total;
            total = total.add(terms.get(position));
            sums.set(position, if self.is_exclusive { before } else { total });
        }
    }

    fn of_columns<T: Number>(self, around: Around, width: usize, terms: Src<T>, sums: Dst<T>) {
        let start = |turn: usize| self.position(turn, around.len) * around.inner;
        let first = sums.part(start(0), width);
        if self.is_exclusive {
            first.fill(T::ZERO)
        } else {
            first.copy_from(terms.part(start(0), width))
        }
        for turn in 1..around.len {
            let added = terms.skip(start(turn - usize::from(self.is_exclusive)));
            zip(sums.src().skip(start(turn - 1)), added, sums.part(start(turn), width), T::add);
        }
    }
}
