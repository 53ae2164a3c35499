//! Moves a block of elements of any size between two tensors with any strides.

mod bytes;

pub use bytes::copy_rows;

use super::bytes::QUAD;
use super::element::with_size;
use super::loops::{Loop, Loops, View};
use super::rearrange::{Mode, rearrange};
use super::typed::GROUP;
use crate::simd::{Dst, Isa, Src, dispatch};
use bytemuck::Pod;
use bytes::{pick_bytes, transpose_bytes};

/// So few lines of floats are copied sooner than a better route is found.
const MAX_SIMPLE_LINES: f64 = 32.0;

/// The strides count elements of `size` bytes. No side is zero.
pub fn move_block<const AXES: usize>(
    isa: Isa,
    size: usize,
    sides: [usize; AXES],
    from: &View<Src<u8>, AXES>,
    to: &View<Dst<u8>, AXES>,
) {
    let mut loops = Loops::new(sides, [from.strides, to.strides], |each| each.to);
    let mut line = loops.take_innermost();
    let is_simple = line.to == 1
        && line.from <= 1
        && line.len >= GROUP
        && (line.from == 0 || loops.turns() <= MAX_SIMPLE_LINES);
    if size == size_of::<f32>() && !is_simple {
        let from = View { data: from.data.cast(), strides: from.strides };
        return rearrange(
            isa,
            sides,
            &from,
            &View { data: to.data.cast(), strides: to.strides },
            Mode::Overwrite,
        );
    }
    if size == 1 && moves_quads(line, &loops, to.data) {
        let in_words = |strides: [usize; AXES]| strides.map(|stride| stride / QUAD);
        let mut words = sides;
        (0..AXES).filter(|&axis| to.strides[axis] < QUAD).for_each(|axis| words[axis] = 1);
        let from = View { data: from.data.cast(), strides: in_words(from.strides) };
        let to = View { data: to.data.cast(), strides: in_words(to.strides) };
        return rearrange(isa, words, &from, &to, Mode::Overwrite);
    }
    if size == 1
        && line.to == 1
        && line.len >= GROUP
        && line.from > 1
        && let Some(across) = loops.take(|each| each.from == 1 && each.len >= GROUP)
    {
        return loops.for_each(|source, target| {
            transpose_bytes(isa, [line, across], from.data.skip(source), to.data.skip(target))
        });
    }
    let mut across = loops.take_innermost();
    if [line.from, line.to] == [1, 1] {
        return loops.for_each(|source, target| {
            let from = (from.data.skip(source * size), across.from * size);
            copy_rows(across.len, line.len * size, from, (to.data.skip(target * size), across.to * size));
        });
    }
    if line.len < GROUP && across.len > line.len {
        std::mem::swap(&mut line, &mut across);
    }
    if size == 1 && line.to == 1 && (2..=4).contains(&line.from) {
        let planes = &loops;
        return dispatch!(isa, simd => match line.from {
            2 => pick_bytes::<2>(planes, [line, across], from.data, to.data),
            3 => pick_bytes::<3>(planes, [line, across], from.data, to.data),
            _ => pick_bytes::<4>(planes, [line, across], from.data, to.data),
        });
    }
    with_size!(size, T => move_planes::<T>(&loops, [line, across], from.data.cast(), to.data.cast()));
}

/// Whether bytes move four at a time, as packing has them do.
fn moves_quads(line: Loop, others: &Loops, to: Dst<u8>) -> bool {
    let is_whole = |each: &Loop| each.from.is_multiple_of(QUAD) && each.to.is_multiple_of(QUAD);
    [line.len, line.from, line.to] == [QUAD, 1, 1]
        && others.iter().all(is_whole)
        && to.is_aligned_for::<f32>()
}

fn move_planes<T: Pod>(planes: &Loops, [line, across]: [Loop; 2], from: Src<T>, to: Dst<T>) {
    planes.for_each(|source, target| {
        for index in 0..across.len {
            move_line(line, from.skip(source + index * across.from), to.skip(target + index * across.to));
        }
    });
}

#[inline(always)]
pub fn move_line<T: Pod>(line: Loop, from: Src<T>, to: Dst<T>) {
    match (line.from, line.to) {
        (1, 1) => to.copy_from(from.part(0, line.len)),
        (0, 1) => to.part(0, line.len).fill(from.get(0)),
        (stride, 1) => {
            let sources = from.rows([(line.len, stride)], 1);
            collect_line(to.part(0, line.len), |index| sources.at([index]).get(0));
        }
        _ => {
            let sources = from.rows([(line.len, line.from)], 1);
            let targets = to.rows([(line.len, line.to)], 1);
            (0..line.len).for_each(|index| targets.at([index]).set(0, sources.at([index]).get(0)));
        }
    }
}

/// Writes elements that come from anywhere. A group of them is read before any is written, so no read waits.
#[inline(always)]
pub fn collect_line<T: Pod>(to: Dst<T>, element: impl Fn(usize) -> T) {
    const TOGETHER: usize = 8;
    let whole = to.len() - to.len() % TOGETHER;
    for first in (0..whole).step_by(TOGETHER) {
        let mut group = [T::zeroed(); TOGETHER];
        for (index, each) in (first..).zip(&mut group) {
            *each = element(index);
        }
        to.set_array(first, group);
    }
    (whole..to.len()).for_each(|index| to.set(index, element(index)));
}
