//! Leaky ReLU, which is also its own gradient.

use crate::simd::{Dst, Isa, LINE_FLOATS, Simd, Src, dispatch};

/// `value · slope` where `sign_of` has its sign bit set, and `value` elsewhere.
#[inline(always)]
pub fn leaky<S: Simd>(simd: S, sign_of: S::Vector, value: S::Vector, slope: S::Vector) -> S::Vector {
    simd.select(simd.sign_bit(sign_of), simd.mul(value, slope), value)
}

/// [`leaky`] over whole arrays. Without `values` the input stands for both operands.
pub fn relu(isa: Isa, input: Src, values: Option<Src>, output: Dst, slope: f32) {
    dispatch!(isa, simd => match values {
        Some(values) => apply(simd, input, values, output, slope),
        None => apply(simd, input, input, output, slope),
    });
}

/// As [`relu`], for an output that is far larger than the caches and is no operand. Writing past the caches
/// saves reading it.
pub fn relu_streaming(isa: Isa, input: Src, values: Src, output: Dst, slope: f32) {
    let first = output.misalignment();
    let len = output.len();
    let body = (len - first) / LINE_FLOATS * LINE_FLOATS;
    for (start, len) in [(0, first), (first + body, len - first - body)] {
        relu(isa, input.part(start, len), Some(values.part(start, len)), output.part(start, len), slope);
    }
    let input = input.part(first, body);
    let values = values.part(first, body);
    dispatch!(isa, simd => output.part(first, body).stream(simd, #[inline(always)] |at| {
        leaky(simd, input.load(simd, at), values.load(simd, at), simd.splat(slope))
    }));
}

#[inline(always)]
fn apply<S: Simd>(simd: S, input: Src, values: Src, output: Dst, slope: f32) {
    const UNROLL: usize = 4;
    let slope = simd.splat(slope);
    let step = UNROLL * S::LANES;
    let steps = [(output.len() / step, step)];
    let inputs = input.rows(steps, step);
    let factors = values.rows(steps, step);
    let outputs = output.rows(steps, step);
    for index in 0..steps[0].0 {
        let mut results = [simd.zero(); UNROLL];
        for vector in 0..UNROLL {
            let at = vector * S::LANES;
            let sign_of = inputs.at([index]).load(simd, at);
            let value = factors.at([index]).load(simd, at);
            results[vector] = leaky(simd, sign_of, value, slope);
        }
        for vector in 0..UNROLL {
            outputs.at([index]).store(simd, vector * S::LANES, results[vector]);
        }
    }
    for at in (steps[0].0 * step..output.len()).step_by(S::LANES) {
        let sign_of = input.load_or(simd, at as isize, simd.zero());
        let value = values.load_or(simd, at as isize, simd.zero());
        output.store_clipped(simd, at, leaky(simd, sign_of, value, slope));
    }
}
