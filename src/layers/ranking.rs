//! The best few elements of each row, in order. They are collected in a heap whose root is the worst of them, which
//! most groups of elements do not beat.

use crate::kernels::element::Number;
use crate::kernels::typed::GROUP;
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Src};

#[derive(Clone, Copy)]
pub struct Ranking {
    pub len: usize,
    /// It is at least 1, and at most `len`.
    pub kept: usize,
    pub wants_largest: bool,
}

#[derive(Clone, Copy)]
struct Entry<T> {
    value: T,
    place: i64,
}

struct Heap<'a, T> {
    values: Dst<'a, T>,
    places: Dst<'a, i64>,
    wants_largest: bool,
}

impl Ranking {
    pub fn run<T: Number>(self, context: &Context, rows: Src<T>, values: Dst<T>, places: Dst<i64>) {
        let Self { len, kept, wants_largest } = self;
        context.crew(context.workers_for(rows.len() as f64), Subnormals::Keep).run(
            rows.len() / len,
            &|_, row| {
                let heap = Heap {
                    values: values.part(row * kept, kept),
                    places: places.part(row * kept, kept),
                    wants_largest,
                };
                heap.collect(rows.part(row * len, len));
                heap.sort();
            },
        );
    }
}

impl<T: Number> Heap<'_, T> {
    fn get(&self, index: usize) -> Entry<T> {
        Entry { value: self.values.get(index), place: self.places.get(index) }
    }

    fn set(&self, index: usize, entry: Entry<T>) {
        self.values.set(index, entry.value);
        self.places.set(index, entry.place);
    }

    /// NaN is larger than every number, and of equal elements the earlier is better.
    fn is_better(&self, one: Entry<T>, other: Entry<T>) -> bool {
        let order = one
            .value
            .partial_cmp(&other.value)
            .unwrap_or_else(|| one.value.is_nan().cmp(&other.value.is_nan()));
        if order.is_eq() { one.place < other.place } else { order.is_gt() == self.wants_largest }
    }

    /// Puts an entry in the place of one among the first `len`, and lets it sink below all that are worse.
    fn sink(&self, mut index: usize, entry: Entry<T>, len: usize) {
        while 2 * index + 1 < len {
            let left = 2 * index + 1;
            let worse =
                left + usize::from(left + 1 < len && self.is_better(self.get(left), self.get(left + 1)));
            if !self.is_better(entry, self.get(worse)) {
                break;
            }
            self.set(index, self.get(worse));
            index = worse;
        }
        self.set(index, entry);
    }

    fn collect(&self, row: Src<T>) {
        let kept = self.values.len();
        let entry = |place: usize| Entry { value: row.get(place), place: place as i64 };
        (0..kept).rev().for_each(|place| self.sink(place, entry(place), kept));
        for first in (kept..row.len()).step_by(GROUP) {
            let end = row.len().min(first + GROUP);
            if end - first == GROUP && self.are_all_beaten(row.array(first)) {
                continue;
            }
            for candidate in (first..end).map(entry) {
                if self.is_better(candidate, self.get(0)) {
                    self.sink(0, candidate, kept);
                }
            }
        }
    }

    #[inline(always)]
    fn are_all_beaten(&self, group: [T; GROUP]) -> bool {
        let worst = self.values.get(0);
        if self.wants_largest {
            group.into_iter().fold(true, |all, value| all & (value <= worst))
        } else {
            group.into_iter().fold(true, |all, value| all & (value >= worst))
        }
    }

    fn sort(&self) {
        for last in (1..self.values.len()).rev() {
            let moved = self.get(last);
            self.set(last, self.get(0));
            self.sink(0, moved, last);
        }
    }
}
