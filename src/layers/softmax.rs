//! Softmax and its gradient.

use super::shape::require_lens;
use super::source::Source;
use super::split::{Parts, unravel};
use crate::error::{Error, require};
use crate::kernels::softmax::{Part, exponentiate, scale, softmax_gradient_rows, softmax_rows};
use crate::kernels::softmax_columns::{Columns, MAX_WIDTH, softmax_columns, softmax_gradient_columns};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Context, Crew, Subnormals};
use crate::simd::{Dst, Isa, LINE_FLOATS, Src};

/// A row or a part of this many floats stays in the level-1 cache between its passes.
const CACHED_FLOATS: usize = L1_FLOATS / 2;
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
    softmax_axis(context, channels, 1, input, output)
}

fn along_rows(context: &Context, channels: usize, input: Src, output: Dst) -> Result<(), Error> {
    let isa = context.isa;
    let rows = count_rows(channels, output.len())?;
    let workers = context.workers_for(output.len() as f64);
    let (crew, alone) = (context.crew(workers, Subnormals::Flush), context.crew(1, Subnormals::Flush));
    let row = |crew: &Crew, row: usize| {
        long_row(crew, isa, input.part(row * channels, channels), output.part(row * channels, channels))
    };
    if channels <= CACHED_FLOATS {
        crew.run_ranges(rows, 1, &|_, rows| {
            let start = rows.start * channels;
            let len = rows.len() * channels;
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
    let parts = Parts::new(input.len(), 4 * LINE_FLOATS, input.len().div_ceil(CACHED_FLOATS).min(MAX_PARTS));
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
    let rows = count_rows(channels, grad_input.len())?;
    let result = Dst::new(grad_input);
    let grads = grad_output.into().resolve(result);
    let outputs = output.into().resolve(result);
    require_lens([grads.len(), outputs.len()], [result.len(); 2])?;
    context.crew(context.workers_for(result.len() as f64 / 2.0), Subnormals::Flush).run_ranges(
        rows,
        1,
        &|_, rows| {
            let start = rows.start * channels;
            let len = rows.len() * channels;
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

/// [`softmax`] along the middle axis of `[batch][channel][position]`, as segmentation needs.
pub fn softmax_axis<'a>(
    context: &Context,
    channels: usize,
    positions: usize,
    input: impl Into<Source<'a>>,
    output: &mut [f32],
) -> Result<(), Error> {
    let output = Dst::new(output);
    softmax_of_spans(context, [channels, positions], input.into().resolve(output), output)
}

pub fn softmax_of_spans(
    context: &Context,
    [channels, positions]: [usize; 2],
    input: Src,
    output: Dst,
) -> Result<(), Error> {
    require(channels > 0, Error::Channels)?;
    require_lens([input.len()], [output.len()])?;
    if positions == 1 {
        return along_rows(context, channels, input, output);
    }
    for_each_block(context, channels, positions, output.len(), &|columns, start, len| {
        softmax_columns(context.isa, columns, input.part(start, len), output.part(start, len));
    })
}

/// Computes the gradient of [`softmax_axis`]'s input from its output and the gradient of that.
pub fn softmax_axis_gradient<'a>(
    context: &Context,
    channels: usize,
    positions: usize,
    grad_output: impl Into<Source<'a>>,
    output: impl Into<Source<'a>>,
    grad_input: &mut [f32],
) -> Result<(), Error> {
    if positions == 1 {
        return softmax_gradient(context, channels, grad_output, output, grad_input);
    }
    let result = Dst::new(grad_input);
    let grads = grad_output.into().resolve(result);
    let outputs = output.into().resolve(result);
    require_lens([grads.len(), outputs.len()], [result.len(); 2])?;
    for_each_block(context, channels, positions, result.len(), &|columns, start, len| {
        let grads = grads.part(start, len);
        let outputs = outputs.part(start, len);
        softmax_gradient_columns(context.isa, columns, grads, outputs, result.part(start, len));
    })
}

/// Calls `task` with each block of positions, and the start and the length of the span that holds it.
fn for_each_block(
    context: &Context,
    channels: usize,
    positions: usize,
    len: usize,
    task: &(dyn Fn(&Columns, usize, usize) + Sync),
) -> Result<(), Error> {
    require(channels > 0, Error::Channels)?;
    require(positions > 0, Error::InputSize)?;
    let samples = count_rows(channels.saturating_mul(positions), len)?;
    let blocks = Parts::at_most(positions, LINE_FLOATS, MAX_WIDTH);
    let crew = context.crew(context.workers_for(len as f64), Subnormals::Flush);
    crew.run_ranges(samples * blocks.count, 1, &|_, tasks| {
        for [sample, block] in tasks.map(|task| unravel(task, [samples, blocks.count])) {
            let block = blocks.get(block);
            let start = sample * channels * positions + block.start;
            task(
                &Columns::new(channels, positions, block.len()),
                start,
                (channels - 1) * positions + block.len(),
            );
        }
    });
    Ok(())
}
