//! Copies rectangles between image planes and scratch memory, with zero padding and strides.
//!
//! Pairs are `[vertical, horizontal]` throughout.

use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

/// Planes of one size, evenly spaced.
#[derive(Clone, Copy)]
pub struct Planes<Data> {
    pub data: Data,
    pub count: usize,
    pub stride: usize,
    pub size: [usize; 2],
    pub row: usize,
}

impl<Data> Planes<Data> {
    /// Planes that follow one another with no gaps.
    pub fn dense(data: Data, count: usize, size: [usize; 2]) -> Self {
        Self { data, count, stride: size[0] * size[1], size, row: size[1] }
    }

    /// Planes of one row each.
    pub fn lines(data: Data, count: usize, len: usize) -> Self {
        Self::dense(data, count, [1, len])
    }

    pub fn buffer(self) -> Buffer<Data> {
        Buffer { data: self.data, plane: self.stride, row: self.row }
    }
}

impl<'a> Planes<Dst<'a>> {
    pub fn src(self) -> Planes<Src<'a>> {
        Planes {
            data: self.data.src(),
            count: self.count,
            stride: self.stride,
            size: self.size,
            row: self.row,
        }
    }
}

/// The elements at `start + index · step` of each plane, for indices below `size`.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: [isize; 2],
    pub step: [usize; 2],
    pub size: [usize; 2],
}

/// Rows of scratch memory for each plane.
#[derive(Clone, Copy)]
pub struct Buffer<Data> {
    pub data: Data,
    pub plane: usize,
    pub row: usize,
}

/// Elements `start`, `start + step`, … of a row, with `fill` outside it.
/// `STEP` repeats `step` where that is a power of two with shuffles of its own, and is 0 otherwise.
/// `INSIDE` promises that `step` whole vectors at `start` lie inside the row.
#[inline(always)]
pub fn load_stepped<S: Simd, const STEP: usize, const INSIDE: bool>(
    simd: S,
    row: Src,
    start: isize,
    step: usize,
    fill: f32,
) -> S::Vector {
    if STEP == 0 {
        let mut values = [fill; PANEL];
        for lane in 0..S::LANES {
            let at = (start + (lane * step) as isize) as usize;
            if at < row.len() {
                values[lane] = row.get(at);
            }
        }
        return simd.vector_of(&values);
    }
    let mut vectors = [simd.splat(fill); 4];
    for vector in 0..STEP {
        let at = start + (vector * S::LANES) as isize;
        vectors[vector] =
            if INSIDE { row.load(simd, at as usize) } else { row.load_clipped(simd, at, vectors[vector]) };
    }
    match STEP {
        1 => vectors[0],
        2 => simd.evens(vectors[0], vectors[1]),
        _ => simd.evens(simd.evens(vectors[0], vectors[1]), simd.evens(vectors[2], vectors[3])),
    }
}

/// Copies the window, with zeros wherever it leaves the plane.
///
/// Each row is written in whole vectors, so it may spill into the rows and planes after it. Those are
/// written later, but the buffer needs [`PANEL`] floats of slack after the last.
pub fn copy_window(isa: Isa, from: &Planes<Src>, window: &Window, to: &Buffer<Dst>) {
    dispatch!(isa, simd => match window.step[1] {
        1 => copy_stepped::<_, 1>(simd, from, window, to),
        2 => copy_stepped::<_, 2>(simd, from, window, to),
        4 => copy_stepped::<_, 4>(simd, from, window, to),
        _ => copy_stepped::<_, 0>(simd, from, window, to),
    });
}

#[inline(always)]
fn copy_stepped<S: Simd, const STEP: usize>(simd: S, from: &Planes<Src>, window: &Window, to: &Buffer<Dst>) {
    let (Planes { count, size: [height, width], .. }, Window { start, step, size }) = (*from, *window);
    let vectors = size[1].div_ceil(S::LANES);
    let reach = if STEP == 0 { step[1] } else { STEP } * S::LANES;
    let source = from.data.rows([(count, from.stride), (height, from.row)], width);
    let target = to.data.rows([(count, to.plane), (size[0], to.row), (vectors, S::LANES)], S::LANES);
    // The last vector always counts as an edge, so that it spills before its victims are written.
    let first_inside = (start[1].min(0).unsigned_abs().div_ceil(reach)).min(vectors);
    let end_inside = ((width as isize - start[1]).max(0) as usize / reach).min(vectors - 1).max(first_inside);
    let inside = if end_inside - first_inside < 3 { 0..0 } else { first_inside..end_inside };
    let mut vector = vectors;
    while vector > 0 {
        if vector == inside.end {
            for plane in 0..count {
                for row in 0..size[0] {
                    let y = (start[0] + (row * step[0]) as isize) as usize;
                    for vector in inside.start..inside.end.min(vectors) {
                        let x = start[1] + (vector * reach) as isize;
                        let value = if y < height {
                            load_stepped::<S, STEP, true>(simd, source.at([plane, y]), x, step[1], 0.0)
                        } else {
                            simd.zero()
                        };
                        target.at([plane, row, vector]).store(simd, 0, value);
                    }
                }
            }
            vector = inside.start;
            continue;
        }
        vector -= 1;
        // Down a column of vectors the masks stay the same.
        let x = start[1] + (vector * reach) as isize;
        for plane in 0..count {
            for row in 0..size[0] {
                let y = (start[0] + (row * step[0]) as isize) as usize;
                let value = if y < height {
                    load_stepped::<S, STEP, false>(simd, source.at([plane, y]), x, step[1], 0.0)
                } else {
                    simd.zero()
                };
                target.at([plane, row, vector]).store(simd, 0, value);
            }
        }
    }
}

/// The reverse of [`copy_window`], for a window that lies inside the planes. Nothing spills.
pub fn paste_window(isa: Isa, from: &Buffer<Src>, window: &Window, to: &Planes<Dst>) {
    dispatch!(isa, simd => paste(simd, from, window, to));
}

#[inline(always)]
fn paste<S: Simd>(simd: S, from: &Buffer<Src>, window: &Window, to: &Planes<Dst>) {
    let Window { start, step, size: [rows, columns] } = *window;
    let source = from.data.rows([(to.count, from.plane), (rows, from.row)], columns);
    let first = to.data.skip(start[0] as usize * to.row + start[1] as usize);
    let row_stride = step[0].saturating_mul(to.row);
    if step[1] == 1 {
        let target = first.rows([(to.count, to.stride), (rows, row_stride)], columns);
        for plane in 0..to.count {
            for row in 0..rows {
                let (source, target) = (source.at([plane, row]), target.at([plane, row]));
                if columns < S::LANES {
                    target.store_clipped(simd, 0, source.load_clipped(simd, 0, simd.zero()));
                    continue;
                }
                for at in (0..columns).step_by(S::LANES) {
                    let at = at.min(columns - S::LANES);
                    target.store(simd, at, source.load(simd, at));
                }
            }
        }
    } else {
        // The elements in between belong to other tasks, so not even a blend may touch them.
        let target = first.rows([(to.count, to.stride), (rows, row_stride), (columns, step[1])], 1);
        for plane in 0..to.count {
            for row in 0..rows {
                for column in 0..columns {
                    target.at([plane, row, column]).set(0, source.at([plane, row]).get(column));
                }
            }
        }
    }
}
