//! Softmax and its gradient.

use super::shape::require_lens;
use super::source::Source;
use super::split::Parts;
use crate::error::{Error, require};
use crate::kernels::softmax::{Part, exponentiate, scale, softmax_gradient_rows, softmax_rows};
use crate::runtime::{Context, Crew, Subnormals};
use crate::simd::{Dst, Isa, PANEL, Src};

/// A row or a part of this many floats stays in the level-1 cache between its passes.
const CACHED_FLOATS: usize = 2048;
const MAX_PARTS: usize = 512;

fn count_rows(channels: usize, len: usize) -> Result<usize, Error> {
    require(channels > 0, Error::Channels)?;
    require(len.is_multiple_of(channels), Error::Argument("the length is not a whole number of rows"))?;
    Ok(len / channels)
}

/// Turns each row of `channels` values into probabilities.
///
/// Any finite row is right, whatever its spread, and −∞ gives 0. A row with NaN, +∞, or only −∞ gives NaN.
pub fn softmax<'a>(
    context: &Context,
    channels: usize,
    input: impl Into<Source<'a>>,
    output: &mut [f32],
) -> Result<(), Error> {
    let (rows, output, isa) = (count_rows(channels, output.len())?, Dst::new(output), context.isa);
    let input = input.into().resolve(output);
    require_lens([input.len()], [output.len()])?;
    let workers = context.workers_for(output.len() as f64);
    let (crew, alone) = (context.crew(workers, Subnormals::Flush), context.crew(1, Subnormals::Flush));
    let row = |crew: &Crew, row: usize| {
        long_row(crew, isa, input.part(row * channels, channels), output.part(row * channels, channels))
    };
    if channels <= CACHED_FLOATS {
        crew.run_ranges(rows, 1, &|_, rows| {
            let (start, len) = (rows.start * channels, rows.len() * channels);
            softmax_rows(isa, input.part(start, len), output.part(start, len), channels);
        });
    } else {
        // Whole rows go round evenly, and the threads share each of the rest.
        let whole = rows / workers * workers;
        crew.run(whole, &|_, index| row(&alone, index));
        (whole..rows).for_each(|index| row(&crew, index));
    }
    Ok(())
}

/// Two passes over memory: each part is exponentiated against its own maximum, and rescaled once the
/// row's is known.
fn long_row(crew: &Crew, isa: Isa, input: Src, output: Dst) {
    let parts = Parts::new(input.len(), 4 * PANEL, input.len().div_ceil(CACHED_FLOATS).min(MAX_PARTS));
    let mut found = [Part::default(); MAX_PARTS];
    let slots = Dst::new(&mut found);
    crew.run_ranges(parts.count, 1, &|_, indices| {
        for (index, range) in indices.map(|index| (index, parts.get(index))) {
            slots.set(
                index,
                exponentiate(
                    isa,
                    input.part(range.start, range.len()),
                    output.part(range.start, range.len()),
                ),
            );
        }
    });
    crew.run_ranges(parts.count, 1, &|_, indices| {
        let found = &found[..parts.count];
        let largest = found.iter().map(|part| part.largest).fold(f32::MIN, f32::max);
        let weight = |part: &Part| (f64::from(part.largest) - f64::from(largest)).exp();
        let total: f64 = found.iter().map(|part| f64::from(part.sum) * weight(part)).sum();
        // Backwards, so that the first parts to be read again are still in cache.
        for (index, range) in indices.rev().map(|index| (index, parts.get(index))) {
            scale(isa, output.part(range.start, range.len()), (weight(&found[index]) / total) as f32);
        }
    });
}

/// Computes the gradient of [`softmax`]'s input from its output and the gradient of that.
pub fn softmax_gradient<'a>(
    context: &Context,
    channels: usize,
    grad_output: impl Into<Source<'a>>,
    output: impl Into<Source<'a>>,
    grad_input: &mut [f32],
) -> Result<(), Error> {
    let (rows, result) = (count_rows(channels, grad_input.len())?, Dst::new(grad_input));
    let (grads, outputs) = (grad_output.into().resolve(result), output.into().resolve(result));
    require_lens([grads.len(), outputs.len()], [result.len(); 2])?;
    context.crew(context.workers_for(result.len() as f64 / 2.0), Subnormals::Flush).run_ranges(
        rows,
        1,
        &|_, rows| {
            let (start, len) = (rows.start * channels, rows.len() * channels);
            softmax_gradient_rows(
                context.isa,
                grads.part(start, len),
                outputs.part(start, len),
                result.part(start, len),
                channels,
            );
        },
    );
    Ok(())
}
