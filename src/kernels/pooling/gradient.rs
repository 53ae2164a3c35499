//! The gradient of pooling, with a plane in each lane.

use super::{Reduction, Windows};
use crate::kernels::lanes::Pixels;
use crate::simd::{Dst, Isa, Simd, Src, dispatch};
use std::ops::Range;

/// Some rows of a few planes, with one plane in each lane.
pub struct Band<Data> {
    pub pixels: Pixels<Data>,
    pub rows: Range<usize>,
}

/// Overwrites a band of the input's gradient. `grad_output` has every row whose windows reach the band, and
/// `input`, which only a maximum reads, has every row of those windows.
pub fn pool_gradient(
    isa: Isa,
    windows: &Windows,
    grad_output: &Band<Src>,
    input: &Band<Src>,
    grad_input: &Band<Dst>,
) {
    dispatch!(isa, simd => distribute(simd, windows, grad_output, input, grad_input));
}

#[inline(always)]
fn distribute<S: Simd>(
    simd: S,
    windows: &Windows,
    grad_output: &Band<Src>,
    input: &Band<Src>,
    grad_input: &Band<Dst>,
) {
    let Windows { kind, axes: [vertical, horizontal] } = *windows;
    let zero = simd.zero();
    let sources = input.pixels;
    let targets = grad_input.pixels;
    targets.data.part(0, grad_input.rows.len() * targets.row).fill(0.0);
    for (index, y) in grad_output.rows.clone().enumerate() {
        for x in 0..horizontal.outputs {
            let rows = vertical.inputs(y);
            let columns = horizontal.inputs(x);
            let mut grad = grad_output.pixels.data.load(simd, index * grad_output.pixels.row + x * S::LANES);
            let mut largest = simd.splat(f32::NEG_INFINITY);
            if kind == Reduction::Max {
                for row in rows.clone() {
                    for column in columns.clone() {
                        let value = sources
                            .data
                            .load(simd, (row - input.rows.start) * sources.row + column * S::LANES);
                        largest = simd.max_or_nan(largest, value);
                    }
                }
            } else {
                grad = simd.div(grad, simd.splat(vertical.divisor(y) * horizontal.divisor(x)));
            }
            for row in rows {
                for column in columns.clone() {
                    let mut share = grad;
                    if kind == Reduction::Max {
                        // The first maximum or NaN takes the whole gradient, and leaves zero for later ones.
                        let value = sources
                            .data
                            .load(simd, (row - input.rows.start) * sources.row + column * S::LANES);
                        let is_number = simd.equal(value, value);
                        let is_largest = simd.equal(value, largest);
                        share = simd.select(is_number, simd.select(is_largest, grad, zero), grad);
                        grad = simd.select(is_number, simd.select(is_largest, zero, grad), zero);
                    }
                    if grad_input.rows.contains(&row) {
                        let at = (row - grad_input.rows.start) * targets.row + column * S::LANES;
                        targets.data.store(simd, at, simd.add(targets.data.load(simd, at), share));
                    }
                }
            }
        }
    }
}
