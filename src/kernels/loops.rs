//! Nested loops over two tensors with any strides, as few and as long as those allow.

use crate::simd::{Dst, Src};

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
    /// Sorts the axes by `key`, and joins those that continue one another in both tensors.
    pub fn new<const AXES: usize>(
        sides: [usize; AXES],
        [from, to]: [[usize; AXES]; 2],
        key: impl Fn(&Loop) -> usize,
    ) -> Self {
        let mut list = [Loop::ONCE; MAX_LOOPS];
        let mut axes = 0;
        for axis in (0..AXES).filter(|&axis| sides[axis] != 1) {
            list[axes] = Loop { len: sides[axis], from: from[axis], to: to[axis] };
            axes += 1;
        }
        list[..axes].sort_unstable_by_key(key);
        let mut count = axes.min(1);
        for index in 1..axes {
            let (outer, inner) = (list[index], &mut list[count - 1]);
            if outer.from == inner.from.wrapping_mul(inner.len)
                && outer.to == inner.to.wrapping_mul(inner.len)
            {
                inner.len *= outer.len;
            } else {
                list[count] = outer;
                count += 1;
            }
        }
        Self { list, count }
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
        let (mut from, mut to) = (0, 0);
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
