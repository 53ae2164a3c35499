//! Convolution for layers with too few channels for a matrix multiplication, such as depthwise ones.
//!
//! Pixels go in the lanes, and a column of output rows stays in registers. Taps that lie above one another
//! form a [`Run`], and share the input rows that they load.

use super::epilogue::InRegisters;
use super::window::Buffer;
use crate::simd::{Dst, GridShape, Isa, Simd, Src, dispatch};

pub const MAX_RUN: usize = 4;
pub const MAX_ROWS: usize = 8;

/// Columns of taps, each of which reads successive rows of the padded input.
#[derive(Clone, Copy, Default)]
pub struct Run {
    /// Of the first tap's input, from the first output's.
    pub offset: u32,
    pub len: u16,
    pub columns: u16,
    /// Where the first tap lies in the kernel, and the distance to the one below it.
    pub tap: u32,
    pub tap_below: i32,
}

impl Run {
    #[inline(always)]
    fn tap(&self, row: usize, column: usize, stencil: &StencilInput) -> usize {
        (self.tap as isize + row as isize * self.tap_below as isize + column as isize * stencil.tap_beside)
            as usize
    }
}

#[derive(Clone, Copy)]
pub struct StencilInput<'a> {
    /// Zero-padded, and readable up to whole vectors.
    pub input: Buffer<Src<'a>>,
    pub runs: &'a [Run],
    /// From one column of a run to the next: in the input, and in the kernel.
    pub input_beside: usize,
    pub tap_beside: isize,
    /// The sum over all taps is too long to be one running sum.
    pub is_long: bool,
    pub groups: usize,
    /// Input and output channels in one group.
    pub channels: [usize; 2],
    pub size: [usize; 2],
}

/// A kernel's planes by group, input channel and output channel.
#[derive(Clone, Copy)]
pub struct Weights<'a> {
    pub data: Src<'a>,
    pub strides: [usize; 3],
}

/// The rows in one register block, for an output of this height. The last block overlaps its neighbour.
pub fn block_rows(height: usize) -> usize {
    match height {
        ..4 => 1,
        4..7 => 4,
        _ if height.div_ceil(7) == height.div_ceil(8) => 7,
        _ => MAX_ROWS,
    }
}

pub fn stencil(
    isa: Isa,
    stencil: &StencilInput,
    weights: &Weights,
    output: &Buffer<Dst>,
    epilogue: &InRegisters,
) {
    match block_rows(stencil.size[0]) {
        1 => dispatch!(isa, simd => correlate::<_, 1>(simd, stencil, weights, output, epilogue)),
        4 => dispatch!(isa, simd => correlate::<_, 4>(simd, stencil, weights, output, epilogue)),
        7 => dispatch!(isa, simd => correlate::<_, 7>(simd, stencil, weights, output, epilogue)),
        _ => dispatch!(isa, simd => correlate::<_, MAX_ROWS>(simd, stencil, weights, output, epilogue)),
    }
}

#[inline(always)]
fn correlate<S: Simd, const ROWS: usize>(
    simd: S,
    stencil: &StencilInput,
    weights: &Weights,
    output: &Buffer<Dst>,
    epilogue: &InRegisters,
) {
    let stencil @ StencilInput { input, runs, channels: [inputs, outputs], size: [height, width], .. } =
        *stencil;
    let Weights { data: kernel, strides } = *weights;
    let output = *output;
    let epilogue = *epilogue;
    let column = GridShape::new([(ROWS, output.row)], width.min(S::LANES));
    for group in 0..stencil.groups {
        for member in 0..outputs {
            let plane = group * outputs + member;
            let bias = simd.splat(epilogue.bias_of(plane));
            for y in (0..height).step_by(ROWS) {
                let y = y.min(height - ROWS);
                for x in (0..width).step_by(S::LANES) {
                    let x = x.min(width.saturating_sub(S::LANES));
                    let mut sums = [bias; ROWS];
                    let mut totals = [simd.splat(-0.0); ROWS];
                    for channel in 0..inputs {
                        let corner =
                            input.data.skip((group * inputs + channel) * input.plane + y * input.row + x);
                        let taps =
                            kernel.skip(group * strides[0] + channel * strides[1] + member * strides[2]);
                        for run in runs {
                            match run.len {
                                3 => add_run::<S, ROWS, 3>(simd, corner, &stencil, run, taps, &mut sums),
                                4 => add_run::<S, ROWS, 4>(simd, corner, &stencil, run, taps, &mut sums),
                                2 => add_run::<S, ROWS, 2>(simd, corner, &stencil, run, taps, &mut sums),
                                _ => add_run::<S, ROWS, 1>(simd, corner, &stencil, run, taps, &mut sums),
                            }
                            if stencil.is_long {
                                for row in 0..ROWS {
                                    (totals[row], sums[row]) =
                                        (simd.add(totals[row], sums[row]), simd.zero());
                                }
                            }
                        }
                    }
                    if stencil.is_long {
                        sums = totals;
                    }
                    epilogue.function.apply_if_cheap(simd, &mut sums);
                    let mut rows = output.data.walk(plane * output.plane + y * output.row + x, &column);
                    if width >= S::LANES {
                        for row in 0..ROWS {
                            rows.step().store(simd, 0, sums[row]);
                        }
                    } else {
                        for row in 0..ROWS {
                            rows.step().store_clipped(simd, 0, sums[row]);
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn add_run<S: Simd, const ROWS: usize, const LEN: usize>(
    simd: S,
    corner: Src,
    stencil: &StencilInput,
    run: &Run,
    taps: Src,
    sums: &mut [S::Vector; ROWS],
) {
    let columns = usize::from(run.columns);
    let axes = [(columns, stencil.input_beside), (ROWS + LEN - 1, stencil.input.row)];
    let inputs = corner.skip(run.offset as usize).rows(axes, S::LANES);
    for column in 0..columns {
        let mut rows = inputs.walk([column, 0]);
        let mut weights = [simd.zero(); LEN];
        for tap in 0..LEN {
            weights[tap] = simd.splat(taps.get(run.tap(tap, column, stencil)));
        }
        for row in 0..ROWS + LEN - 1 {
            let value = rows.step().load(simd, 0);
            for tap in 0..LEN {
                if row >= tap && row - tap < ROWS {
                    sums[row - tap] = simd.mul_add(value, weights[tap], sums[row - tap]);
                }
            }
        }
    }
}

/// Adds the kernel gradient of one block of outputs to `gradient`, laid out `[output][input][tap]`.
/// `partial` has room for one vector for each tap of a kernel plane.
pub fn stencil_gradient(
    isa: Isa,
    stencil: &StencilInput,
    grad_output: &Buffer<Src>,
    taps: usize,
    partial: Dst,
    gradient: Dst,
) {
    dispatch!(isa, simd => differentiate(simd, stencil, grad_output, taps, partial, gradient));
}

#[inline(always)]
fn differentiate<S: Simd>(
    simd: S,
    stencil: &StencilInput,
    grad_output: &Buffer<Src>,
    taps: usize,
    partial: Dst,
    gradient: Dst,
) {
    let StencilInput { input, runs, channels: [inputs, outputs], size: [height, width], .. } = *stencil;
    for group in 0..stencil.groups {
        for plane in group * outputs..(group + 1) * outputs {
            let grads = grad_output.data.skip(plane * grad_output.plane);
            for channel in 0..inputs {
                let source = input.data.skip((group * inputs + channel) * input.plane);
                for tap in 0..taps {
                    partial.store(simd, tap * S::LANES, simd.zero());
                }
                let mut y = 0;
                while y < height {
                    let block = GradientRows {
                        source: source.skip(y * input.row),
                        stencil,
                        grads: grads.skip(y * grad_output.row),
                        grad_pitch: grad_output.row,
                        width,
                    };
                    y += match height - y {
                        7.. => block.add_products::<S, 7>(simd, runs, partial),
                        4.. => block.add_products::<S, 4>(simd, runs, partial),
                        _ => block.add_products::<S, 1>(simd, runs, partial),
                    };
                }
                let gradient = gradient.part((plane * inputs + channel) * taps, taps);
                for tap in 0..taps {
                    gradient.set(tap, gradient.get(tap) + simd.sum(partial.load(simd, tap * S::LANES)));
                }
            }
        }
    }
}

struct GradientRows<'a> {
    source: Src<'a>,
    stencil: &'a StencilInput<'a>,
    grads: Src<'a>,
    grad_pitch: usize,
    width: usize,
}

impl GradientRows<'_> {
    /// Returns `ROWS`.
    #[inline(always)]
    fn add_products<S: Simd, const ROWS: usize>(&self, simd: S, runs: &[Run], partial: Dst) -> usize {
        /// Floats that are used in the time that a line takes from memory.
        const MIN_AHEAD: usize = 512;
        let rows = self.grads.rows([(ROWS, self.grad_pitch)], self.width);
        let ahead = (ROWS * self.grad_pitch).max(MIN_AHEAD);
        for x in (0..self.width).step_by(S::LANES) {
            let mut grads = [simd.zero(); ROWS];
            let mut rows = rows.walk([0]);
            for row in 0..ROWS {
                let line = rows.step();
                line.prefetch(x + ahead);
                grads[row] = line.load_or(simd, x as isize, simd.zero());
            }
            // Lanes past the last output may see a NaN, which a zero gradient would not hide.
            let live = simd.greater(simd.splat((self.width - x) as f32), simd.lane_numbers());
            for run in runs {
                match run.len {
                    3 => self.add_run::<S, ROWS, 3>(simd, x, run, &grads, live, partial),
                    4 => self.add_run::<S, ROWS, 4>(simd, x, run, &grads, live, partial),
                    2 => self.add_run::<S, ROWS, 2>(simd, x, run, &grads, live, partial),
                    _ => self.add_run::<S, ROWS, 1>(simd, x, run, &grads, live, partial),
                }
            }
        }
        ROWS
    }

    #[inline(always)]
    fn add_run<S: Simd, const ROWS: usize, const LEN: usize>(
        &self,
        simd: S,
        x: usize,
        run: &Run,
        grads: &[S::Vector; ROWS],
        live: S::Mask,
        partial: Dst,
    ) {
        let columns = usize::from(run.columns);
        let axes = [(columns, self.stencil.input_beside), (ROWS + LEN - 1, self.stencil.input.row)];
        let inputs = self.source.skip(x + run.offset as usize).rows(axes, S::LANES);
        for column in 0..columns {
            let mut rows = inputs.walk([column, 0]);
            let mut sums = [simd.splat(-0.0); LEN];
            for row in 0..ROWS + LEN - 1 {
                let value = rows.step().load(simd, 0);
                for tap in 0..LEN {
                    if row >= tap && row - tap < ROWS {
                        sums[tap] = simd.mul_add(value, grads[row - tap], sums[tap]);
                    }
                }
            }
            for tap in 0..LEN {
                let sum = partial.part(run.tap(tap, column, self.stencil) * S::LANES, S::LANES);
                sum.store(simd, 0, simd.add(sum.load(simd, 0), simd.select(live, sums[tap], simd.zero())));
            }
        }
    }
}
