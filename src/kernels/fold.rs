//! Reductions of any type, and the places of extremes. `reduce.rs` has the sums of floats, which need more care.

use super::element::{ElementType, Number};
use super::loops::Loop;
use super::moves::move_line;
use super::reduce::MAX_COLUMNS;
use super::typed::{GROUP, zip};
use crate::runtime::blocks::L1_FLOATS;
use crate::simd::{Dst, Isa, Src, dispatch};

/// Lines of `len` elements. They follow one another if `stride` is 1. Otherwise they lie side by side, and the elements
/// of each lie `stride` apart.
#[derive(Clone, Copy)]
pub struct Lines<'a, T> {
    pub data: Src<'a, T>,
    pub len: usize,
    pub stride: usize,
}

/// The largest element of each line, or the smallest. `T` is the type of `element`.
#[inline(never)]
pub fn fold_extremes<T: Number>(
    isa: Isa,
    element: ElementType,
    is_smallest: bool,
    lines: Lines<T>,
    results: Dst<T>,
) {
    if element == ElementType::F32 {
        let floats = Lines { data: lines.data.cast(), len: lines.len, stride: lines.stride };
        return fold_extreme_floats(isa, is_smallest, floats, results.cast());
    }
    fold_either_extreme(is_smallest, lines, results);
}

/// Only floats are worth the code for each instruction set.
fn fold_extreme_floats(isa: Isa, is_smallest: bool, lines: Lines<f32>, results: Dst) {
    dispatch!(isa, simd => fold_either_extreme(is_smallest, lines, results));
}

#[inline(always)]
fn fold_either_extreme<T: Number>(is_smallest: bool, lines: Lines<T>, results: Dst<T>) {
    if is_smallest {
        fold(lines, results, T::HIGHEST, T::smaller);
    } else {
        fold(lines, results, T::LOWEST, T::larger);
    }
}

/// `join` must not care for the order, and must leave alone what is joined with `neutral`.
#[inline(always)]
pub fn fold<T: Number>(lines: Lines<T>, results: Dst<T>, neutral: T, join: impl Fn(T, T) -> T) {
    if lines.stride > 1 {
        return fold_columns(lines, results, neutral, &join);
    }
    if lines.len >= GROUP {
        for row in 0..results.len() {
            results.set(row, fold_line(lines.data.part(row * lines.len, lines.len), neutral, &join));
        }
        return;
    }
    // Short lines: a total that starts at every element needs no shuffles, and the wanted ones are then picked.
    let mut totals = [neutral; MAX_COLUMNS];
    let together = MAX_COLUMNS / lines.len;
    for first in (0..results.len()).step_by(together) {
        let data = lines.data.skip(first * lines.len);
        let starts = MAX_COLUMNS.min(data.len() + 1 - lines.len);
        fold_columns(Lines { data, ..lines }, Dst::new(&mut totals[..starts]), neutral, &join);
        let wanted = results.part(first, together.min(results.len() - first));
        move_line(Loop { len: wanted.len(), from: lines.len, to: 1 }, Src::new(&totals), wanted);
    }
}

/// Its lines start at neighbouring elements.
#[inline(always)]
fn fold_columns<T: Number>(lines: Lines<T>, results: Dst<T>, neutral: T, join: impl Fn(T, T) -> T) {
    results.fill(neutral);
    for index in 0..lines.len {
        zip(results.src(), lines.data.skip(index * lines.stride), results, &join);
    }
}

#[inline(always)]
fn fold_line<T: Number>(line: Src<T>, neutral: T, join: impl Fn(T, T) -> T) -> T {
    let whole = line.len() - line.len() % GROUP;
    let mut total = neutral;
    if whole > 0 {
        let mut lanes = [neutral; GROUP];
        for first in (0..whole).step_by(GROUP) {
            let group = line.hidden().array::<GROUP>(first);
            for lane in 0..GROUP {
                lanes[lane] = join(lanes[lane], group[lane]);
            }
        }
        total = lanes.into_iter().fold(neutral, &join);
    }
    (whole..line.len()).fold(total, |total, index| join(total, line.get(index)))
}

/// Which element of a line is wanted. NaN beats every number.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Extreme {
    /// Otherwise it is the largest.
    pub is_smallest: bool,
    /// Of equal ones.
    pub is_last: bool,
}

/// One pass finds the extremes, and a second their places.
pub fn find_extremes<T: Number>(
    isa: Isa,
    element: ElementType,
    extreme: Extreme,
    lines: Lines<T>,
    places: Dst<i64>,
) {
    let Extreme { is_smallest, is_last } = extreme;
    let mut extremes = [T::ZERO; MAX_COLUMNS];
    if lines.stride > 1 {
        let extremes = Dst::new(&mut extremes[..places.len()]);
        fold_extremes(isa, element, is_smallest, lines, extremes);
        return places_in_columns(isa, lines, extremes.src(), is_last, places);
    }
    // So many lines are still in cache for the second pass.
    let together = (L1_FLOATS / lines.len).clamp(1, MAX_COLUMNS);
    for first in (0..places.len()).step_by(together) {
        let extremes = &mut extremes[..together.min(places.len() - first)];
        let data = lines.data.skip(first * lines.len);
        fold_extremes(isa, element, is_smallest, Lines { data, ..lines }, Dst::new(extremes));
        for (row, &wanted) in extremes.iter().enumerate() {
            places.set(
                first + row,
                place_in_line(data.part(row * lines.len, lines.len), wanted, is_last) as i64,
            );
        }
    }
}

#[inline(always)]
fn is_same<T: Number>(value: T, extreme: T) -> bool {
    (value == extreme) | value.is_nan()
}

fn place_in_line<T: Number>(line: Src<T>, extreme: T, is_last: bool) -> usize {
    let has_it = |group: &usize| {
        line.array::<GROUP>(group * GROUP)
            .into_iter()
            .fold(false, |found, value| found | is_same(value, extreme))
    };
    let is_it = |index: &usize| is_same(line.get(*index), extreme);
    let groups = line.len() / GROUP;
    let place = if is_last {
        let tail = (groups * GROUP..line.len()).rfind(is_it);
        tail.or_else(|| (0..groups).rfind(has_it).and_then(|group| (0..(group + 1) * GROUP).rfind(is_it)))
    } else {
        let group = (0..groups).find(has_it).unwrap_or(groups);
        (group * GROUP..line.len()).find(is_it)
    };
    place.expect("an extreme is one of the elements")
}

fn places_in_columns<T: Number>(
    isa: Isa,
    lines: Lines<T>,
    extremes: Src<T>,
    is_last: bool,
    places: Dst<i64>,
) {
    let mut matches = [0u8; MAX_COLUMNS];
    let matches = Dst::new(&mut matches[..places.len()]);
    // The one that is wanted comes last, and overwrites the others.
    for turn in 0..lines.len {
        let index = if is_last { turn } else { lines.len - 1 - turn };
        zip(lines.data.skip(index * lines.stride), extremes, matches, |value, extreme| {
            u8::from(is_same(value, extreme))
        });
        overwrite_matches(isa, matches.src(), index as i64, places);
    }
}

fn overwrite_matches(isa: Isa, matches: Src<u8>, index: i64, places: Dst<i64>) {
    dispatch!(isa, simd => zip(matches, places.src(), places, |matches, place| place ^ ((place ^ index) & -i64::from(matches))));
}
