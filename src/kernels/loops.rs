//! Nested loops over two tensors with any strides, as few and as long as those allow.

use crate::simd::{Dst, Src};
use tinyvec::ArrayVec;

/// A scattered product has the most: four axes of pixels, three of taps, and the channels.
const MAX_LOOPS: usize = 8;

/// A tensor from its first element on, with the floats between neighbours along each axis.
#[derive(Clone, Copy)]
pub struct View<Data, const AXES: usize = 6> {
    pub data: Data,
    pub strides: [usize; AXES],
}

impl<'a, const AXES: usize> View<Dst<'a>, AXES> {
    pub fn src(&self) -> View<Src<'a>, AXES> {
        View { data: self.data.src(), strides: self.strides }
    }
}

/// Where the element at `index` lies.
pub fn offset_of(index: &[usize], strides: &[usize]) -> usize {
    index.iter().zip(strides).map(|(index, stride)| index * stride).sum()
}

/// The strides of a tensor without gaps. `order` lists its axes, outermost first.
pub fn dense_strides<const AXES: usize>(sides: [usize; AXES], order: [usize; AXES]) -> [usize; AXES] {
    let mut strides = [0; AXES];
    set_dense_strides(&sides, &order, &mut strides);
    strides
}

/// The same for any number of axes.
#[inline]
pub fn set_dense_strides(sides: &[usize], order: &[usize], strides: &mut [usize]) {
    let mut stride = 1;
    for &axis in order.iter().rev() {
        strides[axis] = stride;
        stride *= sides[axis].max(1);
    }
}

/// Sorts the axes that are longer than 1 by `key`, and joins those that continue one another in every tensor. Calls `visit`
/// for each loop that this leaves, with its innermost axis and its length.
#[inline(always)]
pub fn join_axes<'a>(
    sides: &[usize],
    tensors: impl Iterator<Item = &'a [usize]> + Clone,
    key: impl Fn(usize) -> usize,
    mut visit: impl FnMut(usize, usize),
) {
    let mut order: ArrayVec<[usize; MAX_LOOPS]> = (0..sides.len()).filter(|&axis| sides[axis] != 1).collect();
    order.sort_unstable_by_key(|&axis| key(axis));
    let Some((&(mut first), others)) = order.split_first() else { return };
    let mut len = sides[first];
    for &axis in others {
        if tensors.clone().all(|strides| strides[first].wrapping_mul(len) == strides[axis]) {
            len *= sides[axis];
        } else {
            visit(first, len);
            first = axis;
            len = sides[axis];
        }
    }
    visit(first, len);
}

/// One loop, with its stride in the tensor that is read and in the one that is written.
#[derive(Clone, Copy)]
pub struct Loop {
    pub len: usize,
    pub from: usize,
    pub to: usize,
}

impl Loop {
    pub const ONCE: Loop = Loop { len: 1, from: 0, to: 0 };
}

/// The innermost comes first.
#[derive(Clone, Copy)]
pub struct Loops {
    list: [Loop; MAX_LOOPS],
    count: usize,
}

impl Loops {
    /// See [`join_axes`].
    pub fn new<const AXES: usize>(
        sides: [usize; AXES],
        [from, to]: [[usize; AXES]; 2],
        key: impl Fn(&Loop) -> usize,
    ) -> Self {
        let loop_of = |axis: usize, len: usize| Loop { len, from: from[axis], to: to[axis] };
        let mut loops = Self { list: [Loop::ONCE; MAX_LOOPS], count: 0 };
        let order = |axis: usize| key(&loop_of(axis, sides[axis]));
        join_axes(&sides, [&from[..], &to].into_iter(), order, |axis, len| {
            loops.list[loops.count] = loop_of(axis, len);
            loops.count += 1;
        });
        loops
    }

    pub fn iter(&self) -> impl Iterator<Item = &Loop> {
        self.list[..self.count].iter()
    }

    /// Removes the innermost loop that is `wanted`.
    pub fn take(&mut self, wanted: impl Fn(&Loop) -> bool) -> Option<Loop> {
        let index = self.iter().position(wanted)?;
        self.list[index..self.count].rotate_left(1);
        self.count -= 1;
        Some(self.list[self.count])
    }

    pub fn take_innermost(&mut self) -> Loop {
        self.take(|_| true).unwrap_or(Loop::ONCE)
    }

    pub fn turns(&self) -> f64 {
        self.iter().map(|each| each.len as f64).product()
    }

    /// Calls `visit` with the two offsets of each turn.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        let mut indices = [0; MAX_LOOPS];
        let mut from = 0;
        let mut to = 0;
        'turns: loop {
            visit(from, to);
            for (each, index) in self.iter().zip(&mut indices) {
                if *index + 1 < each.len {
                    (*index, from, to) = (*index + 1, from + each.from, to + each.to);
                    continue 'turns;
                }
                (from, to) = (from - *index * each.from, to - *index * each.to);
                *index = 0;
            }
            return;
        }
    }
}
