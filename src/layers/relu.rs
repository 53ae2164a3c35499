//! Leaky ReLU and its gradient.

use super::shape::require_lens;
use super::source::Source;
use crate::error::Error;
use crate::kernels::{self, relu::relu_streaming};
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, LINE_FLOATS, Src};

/// An output this large would be gone from the caches before anyone reads it.
const MIN_STREAMED_FLOATS: usize = 1 << 23;

/// Multiplies each element whose sign bit is set by `negative_slope`.
pub fn relu<'a>(
    context: &Context,
    input: impl Into<Source<'a>>,
    output: &mut [f32],
    negative_slope: f32,
) -> Result<(), Error> {
    let output = Dst::new(output);
    apply(context, input.into().resolve(output), None, output, negative_slope)
}

/// Multiplies the gradient by `negative_slope` wherever the sign bit of `input` is set.
pub fn relu_gradient<'a>(
    context: &Context,
    grad_output: impl Into<Source<'a>>,
    input: impl Into<Source<'a>>,
    grad_input: &mut [f32],
    negative_slope: f32,
) -> Result<(), Error> {
    let result = Dst::new(grad_input);
    apply(
        context,
        input.into().resolve(result),
        Some(grad_output.into().resolve(result)),
        result,
        negative_slope,
    )
}

fn apply(context: &Context, input: Src, values: Option<Src>, result: Dst, slope: f32) -> Result<(), Error> {
    require_lens([input.len(), values.unwrap_or(input).len()], [result.len(); 2])?;
    let streams = result.len() >= MIN_STREAMED_FLOATS
        && !result.starts_at(input)
        && !values.is_some_and(|values| result.starts_at(values));
    let workers = context.workers_for(result.len() as f64 / 2.0);
    context.crew(workers, Subnormals::Keep).run_ranges(result.len(), 4 * LINE_FLOATS, &|_, range| {
        let start = range.start;
        let len = range.len();
        let values = values.map(|values| values.part(start, len));
        let input = input.part(start, len);
        let result = result.part(start, len);
        if streams {
            relu_streaming(context.isa, input, values.unwrap_or(input), result, slope);
        } else {
            kernels::relu::relu(context.isa, input, values, result, slope);
        }
    });
    Ok(())
}
