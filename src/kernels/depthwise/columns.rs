//! Pixels in the lanes, straight from the input.
//!
//! A column of vectors slides down the plane. Each input row is loaded once, and feeds the sums of all the
//! output rows that see it. The masks that stand in for the padding stay the same down a column.

use super::{MAX_SIDE, Slide};
use crate::simd::{Dst, Grid, GridShape, Isa, LINE_FLOATS, Simd, Src, dispatch};

/// It has no function: the weights and the masks take all registers, and a test for one slows every row.
pub struct Filter {
    /// Row after row, `side` to a row.
    pub weights: [f32; MAX_SIDE * MAX_SIDE],
    pub bias: f32,
}

/// Fetches as much memory after `input` and `output` as they take, which is the next plane.
pub fn depthwise(isa: Isa, slide: &Slide, filter: &Filter, input: Src, output: Dst) {
    with_shape!(isa, slide, correlate(simd, slide, filter, input, output), simd);
}

/// Adds each tap's gradient to `sums`.
pub fn depthwise_gradient(isa: Isa, slide: &Slide, input: Src, grad_output: Src, sums: &mut [f64]) {
    with_shape!(isa, slide, differentiate(simd, slide, input, grad_output, sums), simd);
}

impl Slide {
    /// Calls `visit` with the vertical and horizontal tap and the inputs under it, for the `STRIDE` input
    /// rows that output row `step` sees first. Tap row `y` serves output row `step − y / STRIDE`.
    #[inline(always)]
    fn visit_step<S: Simd, const SIDE: usize, const STRIDE: usize>(
        &self,
        simd: S,
        rows: &Grid<f32, false, 1>,
        step: usize,
        column: usize,
        mut visit: impl FnMut(usize, usize, S::Vector),
    ) {
        for phase in 0..STRIDE {
            let y = (self.start[0] + (step * STRIDE + phase) as isize) as usize;
            if y < self.input_size[0] {
                let row = rows.at([y]);
                let first = self.start[1] + (column * STRIDE) as isize;
                let mut odd = simd.zero();
                unrolled!(x in 0..SIDE, {
                    let at = first + x as isize;
                    let zero = simd.zero();
                    let mut value = odd;
                    if STRIDE == 1 {
                        value = row.load_clipped(simd, at, zero);
                    } else if x.is_multiple_of(2) {
                        let low = row.load_clipped(simd, at, zero);
                        let high = row.load_clipped(simd, at + S::LANES as isize, zero);
                        (value, odd) = (simd.evens(low, high), simd.odds(low, high));
                    }
                    for older in 0..(SIDE - phase).div_ceil(STRIDE) {
                        visit(phase + older * STRIDE, x, value);
                    }
                });
            }
        }
    }
}

/// Fetches one step's share of the planes that follow these two.
#[inline(always)]
fn fetch_next_planes<S: Simd, const STRIDE: usize>(input: Src, output: Src, fetched: &mut usize) {
    for line in 0..(STRIDE * STRIDE * S::LANES).div_ceil(LINE_FLOATS) {
        input.prefetch(input.len() + STRIDE * STRIDE * *fetched + line * LINE_FLOATS);
    }
    output.prefetch(output.len() + *fetched);
    *fetched += S::LANES;
}

/// Moves the first `count` vectors one place up, and puts `newest` before them.
#[inline(always)]
fn age<S: Simd, const N: usize>(
    simd: S,
    vectors: [S::Vector; N],
    count: usize,
    newest: S::Vector,
) -> [S::Vector; N] {
    let mut aged = [newest; N];
    for index in 0..count {
        // Pinned, or the compiler makes this a copy through memory.
        aged[index + 1] = simd.pin(vectors[index]);
    }
    aged
}

#[inline(always)]
fn correlate<S: Simd, const SIDE: usize, const STRIDE: usize>(
    simd: S,
    slide: &Slide,
    filter: &Filter,
    input: Src,
    output: Dst,
) {
    let slide @ Slide { input_size, output_size: [height, width], .. } = *slide;
    let rows = input.rows([(input_size[0], input_size[1])], input_size[1]);
    let lag = (SIDE - 1) / STRIDE;
    let bias = simd.splat(filter.bias);
    let mut weights = [[bias; SIDE]; SIDE];
    for tap in 0..SIDE * SIDE {
        weights[tap / SIDE][tap % SIDE] = simd.splat(filter.weights[tap]);
    }
    let taken = width.min(S::LANES);
    let mut fetched = 0;
    for column in (0..width).step_by(S::LANES) {
        // The last column overlaps its neighbour rather than storing part of a vector.
        let column = column.min(width - taken);
        let mut targets = output.walk(column, &GridShape::new([(height, width)], taken));
        let mut sums = [bias; SIDE];
        for step in 0..height + lag {
            fetch_next_planes::<S, STRIDE>(input, output.src(), &mut fetched);
            slide.visit_step::<S, SIDE, STRIDE>(
                simd,
                &rows,
                step,
                column,
                #[inline(always)]
                |y, x, value| {
                    sums[y / STRIDE] = simd.pin(simd.mul_add(value, weights[y][x], sums[y / STRIDE]));
                },
            );
            if step >= lag {
                targets.step().store_clipped(simd, 0, sums[lag]);
            }
            sums = age(simd, sums, lag, bias);
        }
    }
}

/// Padding and spare lanes take part as zeros, so a NaN may reach taps whose windows do not hold it.
#[inline(always)]
fn differentiate<S: Simd, const SIDE: usize, const STRIDE: usize>(
    simd: S,
    slide: &Slide,
    input: Src,
    grad_output: Src,
    totals: &mut [f64],
) {
    let slide @ Slide { input_size, output_size: [height, width], .. } = *slide;
    let zero = simd.zero();
    let rows = input.rows([(input_size[0], input_size[1])], input_size[1]);
    let lag = (SIDE - 1) / STRIDE;
    let grad_rows = grad_output.rows([(height, width)], width);
    let mut sums = [[zero; SIDE]; SIDE];
    let mut fetched = 0;
    for column in (0..width).step_by(S::LANES) {
        let mut grads = [zero; SIDE];
        for step in 0..height + lag {
            fetch_next_planes::<S, STRIDE>(input, grad_output, &mut fetched);
            let grad = if step < height {
                grad_rows.at([step]).load_clipped(simd, column as isize, zero)
            } else {
                zero
            };
            grads = age(simd, grads, lag, grad);
            slide.visit_step::<S, SIDE, STRIDE>(
                simd,
                &rows,
                step,
                column,
                #[inline(always)]
                |y, x, value| {
                    sums[y][x] = simd.mul_add(value, grads[y / STRIDE], sums[y][x]);
                },
            );
        }
    }
    let totals = &mut totals[..SIDE * SIDE];
    for y in 0..SIDE {
        for x in 0..SIDE {
            totals[y * SIDE + x] += f64::from(simd.sum(sums[y][x]));
        }
    }
}
