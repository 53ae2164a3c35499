//! Copies rectangles between image planes and scratch memory, with zero padding and strides.
//!
//! Pairs are `[vertical, horizontal]` throughout.

use super::loops::View;
use super::rearrange::{Mode, rearrange};
use crate::runtime::blocks::L1_FLOATS;
use crate::simd::{Dst, Grid, Isa, PANEL, Simd, Span, Src, dispatch};
use std::ops::Range;

/// About this many floats are copied while the next are fetched.
const BATCH_FLOATS: usize = L1_FLOATS / 4;

/// Planes of one size, evenly spaced.
#[derive(Clone, Copy)]
pub struct Planes<Data> {
    pub data: Data,
    pub count: usize,
    pub stride: usize,
    pub size: [usize; 2],
    pub row: usize,
    /// More than 1 where the planes are interleaved, as channels-last tensors have them.
    pub column: usize,
}

impl<Data> Planes<Data> {
    /// Planes that follow one another with no gaps.
    pub fn dense(data: Data, count: usize, size: [usize; 2]) -> Self {
        Self { data, count, stride: size[0] * size[1], size, row: size[1], column: 1 }
    }

    /// Planes of one row each.
    pub fn lines(data: Data, count: usize, len: usize) -> Self {
        Self::dense(data, count, [1, len])
    }

    pub fn buffer(self) -> Buffer<Data> {
        Buffer { data: self.data, plane: self.stride, row: self.row }
    }
}

impl<'a, const W: bool> Planes<Span<'a, f32, W>> {
    /// The planes from this row and column on.
    pub fn buffer_at(self, [row, column]: [usize; 2]) -> Buffer<Span<'a, f32, W>> {
        Buffer { data: self.data.skip(row * self.row + column), ..self.buffer() }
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
            column: self.column,
        }
    }
}

/// The indices below `len` for which `start + index · step` lies within a side.
#[inline(always)]
pub fn within(start: isize, step: usize, side: usize, len: usize) -> Range<usize> {
    let steps = |distance: isize| {
        if step == 1 { distance.max(0) as usize } else { (distance.max(0) as usize).div_ceil(step) }.min(len)
    };
    steps(-start)..steps(side as isize - start).max(steps(-start))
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
    if from.column != 1 {
        return copy_interleaved(isa, from, window, to);
    }
    // A few planes at a time, which stay in the level-1 cache from column to column while the next are fetched.
    let batch = (BATCH_FLOATS / (window.size[0] * window.size[1]).max(1)).clamp(1, from.count.max(1));
    for first in (0..from.count).step_by(batch) {
        let from = &Planes {
            data: from.data.skip(first * from.stride),
            count: batch.min(from.count - first),
            ..*from
        };
        let to = &Buffer { data: to.data.skip(first * to.plane), ..*to };
        let ahead = batch * from.stride;
        dispatch!(isa, simd => match window.step[1] {
            1 => copy_stepped::<_, 1>(simd, from, window, to, ahead),
            2 => copy_stepped::<_, 2>(simd, from, window, to, ahead),
            4 => copy_stepped::<_, 4>(simd, from, window, to, ahead),
            _ => copy_stepped::<_, 0>(simd, from, window, to, ahead),
        });
    }
}

fn copy_interleaved(isa: Isa, from: &Planes<Src>, window: &Window, to: &Buffer<Dst>) {
    let Window { start, step, size } = *window;
    let [rows, columns] = [0, 1].map(|i| within(start[i], step[i], from.size[i], size[i]));
    if [rows.len(), columns.len()] != size {
        (0..from.count)
            .for_each(|plane| to.data.part(plane * to.plane, (size[0] - 1) * to.row + size[1]).fill(0.0));
    }
    if !rows.is_empty() && !columns.is_empty() {
        let start =
            [start[0] + (rows.start * step[0]) as isize, start[1] + (columns.start * step[1]) as isize];
        let target =
            View { data: to.data.skip(rows.start * to.row + columns.start), strides: [to.plane, to.row, 1] };
        let source = window_view(from, start, step);
        rearrange(isa, [from.count, rows.len(), columns.len()], &source, &target, Mode::Overwrite);
    }
}

/// By plane, row and column, for a window that starts inside.
fn window_view<'a, const W: bool>(
    planes: &Planes<Span<'a, f32, W>>,
    start: [isize; 2],
    step: [usize; 2],
) -> View<Span<'a, f32, W>, 3> {
    View {
        data: planes.data.skip(start[0] as usize * planes.row + start[1] as usize * planes.column),
        strides: [planes.stride, step[0].saturating_mul(planes.row), step[1].saturating_mul(planes.column)],
    }
}

#[inline(always)]
fn copy_stepped<S: Simd, const STEP: usize>(
    simd: S,
    from: &Planes<Src>,
    window: &Window,
    to: &Buffer<Dst>,
    ahead: usize,
) {
    let from = *from;
    let to = *to;
    let Window { start, step, size } = *window;
    let [height, width] = from.size;
    let vectors = size[1].div_ceil(S::LANES);
    let reach = if STEP == 0 { step[1] } else { STEP } * S::LANES;
    let rows = within(start[0], step[0], height, size[0]);
    // The last vector always counts as an edge, so that it spills before its victims are written.
    let inside = within(start[1], reach, (width + 1).saturating_sub(reach), vectors - 1);
    let first_row =
        if rows.is_empty() { 0 } else { (start[0] + (rows.start * step[0]) as isize) as usize * from.row };
    let source = from
        .data
        .skip(first_row)
        .rows([(from.count, from.stride), (rows.len(), step[0].saturating_mul(from.row))], width);
    // Wide rows are copied one by one. Elsewhere a column of vectors at a time keeps the same masks.
    let wide = if inside.len() < 4 { 0..0 } else { inside.clone() };
    let mut end = vectors;
    while end > 0 {
        let first = if end == wide.end { wide.start } else { end - 1 };
        let target = to
            .data
            .skip(first * S::LANES)
            .rows([(from.count, to.plane), (size[0], to.row)], (end - first) * S::LANES);
        let x = start[1] + (first * reach) as isize;
        let count = end - first;
        if count > 1 {
            copy_rows(
                simd,
                &source,
                &target,
                [from.count, size[0]],
                &rows,
                #[inline(always)]
                |from, to| {
                    let from = from.skip(x as usize).rows([(count, reach)], reach);
                    let to = to.rows([(count, S::LANES)], S::LANES);
                    for vector in 0..count {
                        from.at([vector]).prefetch(ahead);
                        to.at([vector]).store(
                            simd,
                            0,
                            load_stepped::<S, STEP, true>(simd, from.at([vector]), 0, step[1], 0.0),
                        );
                    }
                },
            );
        } else if x >= 0 && x as usize + reach <= width {
            copy_rows(
                simd,
                &source,
                &target,
                [from.count, size[0]],
                &rows,
                #[inline(always)]
                |from, to| {
                    from.prefetch(ahead.wrapping_add_signed(x));
                    to.store(simd, 0, load_stepped::<S, STEP, true>(simd, from, x, step[1], 0.0));
                },
            );
        } else {
            copy_rows(
                simd,
                &source,
                &target,
                [from.count, size[0]],
                &rows,
                #[inline(always)]
                |from, to| {
                    from.prefetch(ahead.wrapping_add_signed(x));
                    to.store(simd, 0, load_stepped::<S, STEP, false>(simd, from, x, step[1], 0.0));
                },
            );
        }
        end = first;
    }
}

/// Calls `copy` for the `inside` rows of each plane, and clears the others.
#[inline(always)]
fn copy_rows<S: Simd>(
    simd: S,
    source: &Grid<f32, false, 2>,
    target: &Grid<f32, true, 2>,
    [planes, rows]: [usize; 2],
    inside: &Range<usize>,
    copy: impl Fn(Src, Dst),
) {
    for plane in 0..planes {
        for row in 0..inside.start {
            clear(simd, target.at([plane, row]));
        }
        if !inside.is_empty() {
            let mut from = source.walk([plane, 0]);
            let mut to = target.walk([plane, inside.start]);
            for _ in 0..inside.len() {
                copy(from.step(), to.step());
            }
        }
        for row in inside.end..rows {
            clear(simd, target.at([plane, row]));
        }
    }
}

#[inline(always)]
fn clear<S: Simd>(simd: S, vectors: Dst) {
    for at in (0..vectors.len()).step_by(S::LANES) {
        vectors.store(simd, at, simd.zero());
    }
}

/// The reverse of [`copy_window`], for a window that lies inside the planes. Nothing spills.
pub fn paste_window(isa: Isa, from: &Buffer<Src>, window: &Window, to: &Planes<Dst>) {
    if to.column != 1 {
        let source = View { data: from.data, strides: [from.plane, from.row, 1] };
        let target = window_view(to, window.start, window.step);
        return rearrange(isa, [to.count, window.size[0], window.size[1]], &source, &target, Mode::Overwrite);
    }
    dispatch!(isa, simd => paste(simd, from, window, to));
}

#[inline(always)]
fn paste<S: Simd>(simd: S, from: &Buffer<Src>, window: &Window, to: &Planes<Dst>) {
    let Window { start, step, size: [rows, columns] } = *window;
    let source = from.data.rows([(to.count, from.plane), (rows, from.row)], columns);
    let first = to.data.skip(start[0] as usize * to.row + start[1] as usize);
    let row_stride = step[0].saturating_mul(to.row);
    let ahead = BATCH_FLOATS.div_ceil((rows * columns).max(1)).wrapping_mul(to.stride);
    if step[1] == 1 {
        let target = first.rows([(to.count, to.stride), (rows, row_stride)], columns);
        for plane in 0..to.count {
            for row in 0..rows {
                let source = source.at([plane, row]);
                let target = target.at([plane, row]);
                target.prefetch_lines(ahead, columns / PANEL + 1);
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
                target
                    .at([plane, row, 0])
                    .prefetch_lines(ahead, columns.min(columns.saturating_mul(step[1]) / PANEL + 1));
                for column in 0..columns {
                    target.at([plane, row, column]).set(0, source.at([plane, row]).get(column));
                }
            }
        }
    }
}

/// Copies a row-major matrix of `size` to panels of [`PANEL`] columns, padding the last with zeros.
pub fn pack_panels(isa: Isa, from: Src, row_stride: usize, size: [usize; 2], to: Dst, panel_stride: usize) {
    dispatch!(isa, simd => pack(simd, from, row_stride, size, to, panel_stride));
}

#[inline(always)]
fn pack<S: Simd>(
    simd: S,
    from: Src,
    row_stride: usize,
    [rows, columns]: [usize; 2],
    to: Dst,
    panel_stride: usize,
) {
    const ROWS_AHEAD: usize = 4;
    let whole = columns / PANEL;
    let rest = columns % PANEL;
    let source = from.rows([(rows, row_stride), (whole, PANEL)], PANEL);
    let target = to.rows([(rows, PANEL), (whole, panel_stride)], PANEL);
    for row in 0..rows {
        for panel in 0..whole {
            from.prefetch((row + ROWS_AHEAD) * row_stride + panel * PANEL);
            for lane in (0..PANEL).step_by(S::LANES) {
                target.at([row, panel]).store(simd, lane, source.at([row, panel]).load(simd, lane));
            }
        }
        for lane in (0..rest).step_by(S::LANES) {
            let value = from.part(row * row_stride, columns).load_or(
                simd,
                (whole * PANEL + lane) as isize,
                simd.zero(),
            );
            to.store(simd, whole * panel_stride + row * PANEL + lane, value);
        }
    }
}
