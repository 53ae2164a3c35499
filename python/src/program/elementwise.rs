//! The plain passes between a network's convolutions, on channels-last values.

use super::step::Shape;
use crate::threads::by_rows;
use nnpack::{Context, Function, Source};

/// A piece stays in the level-1 cache from one pass over it to the next.
const PIECE_FLOATS: usize = 4096;

/// Calls `change` on whole pixels of `output`, which hold `input` by then, with where they start. `then` follows.
pub fn update(
    input: Option<&[f32]>,
    shape: &Shape,
    then: Function,
    output: &mut [f32],
    change: impl Fn(usize, &mut [f32]) + Sync,
) {
    let piece = PIECE_FLOATS.next_multiple_of(shape.channels);
    by_rows(output, shape.channels, shape.len(), |first, part| {
        for (start, pixels) in (first * shape.channels..).step_by(piece).zip(part.chunks_mut(piece)) {
            if let Some(input) = input {
                pixels.copy_from_slice(&input[start..][..pixels.len()]);
            }
            change(start, pixels);
            if then != Function::Identity {
                then.output(&Context::default(), Source::InPlace, pixels)
                    .expect("Python has checked the parameters");
            }
        }
    });
}

pub fn mean(input: &[f32], shape: &Shape, output: &mut [f32]) {
    let image = shape.pixels() * shape.channels;
    by_rows(output, shape.channels, input.len(), |first, means| {
        for (index, means) in (first..).zip(means.chunks_mut(shape.channels)) {
            average_pixels(&input[index * image..][..image], means);
        }
    });
}

/// Each part comes with its channels.
pub fn concatenate(parts: &[(&[f32], usize)], channels: usize, output: &mut [f32]) {
    by_rows(output, channels, output.len(), |first, pixels| {
        for (index, mut pixel) in (first..).zip(pixels.chunks_exact_mut(channels)) {
            for &(part, len) in parts {
                let (own, rest) = pixel.split_at_mut(len);
                own.copy_from_slice(&part[index * len..][..len]);
                pixel = rest;
            }
        }
    });
}

/// Transposes each of a batch of matrices with these rows and columns.
pub fn transpose(input: &[f32], [rows, columns]: [usize; 2], output: &mut [f32]) {
    for (input, output) in input.chunks(rows * columns).zip(output.chunks_mut(rows * columns)) {
        by_rows(output, rows, input.len(), |first, part| {
            transpose_columns(&input[first..], [rows, columns], part)
        });
    }
}

vectorised! {
    pub fn scale_and_shift(pixels: &mut [f32], scale: &[f32], shift: &[f32]) {
        for pixel in pixels.chunks_exact_mut(scale.len()) {
            pixel.iter_mut().zip(scale).zip(shift).for_each(|((value, scale), shift)| *value = *value * scale + shift);
        }
    }

    pub fn add(values: &mut [f32], terms: &[f32]) {
        values.iter_mut().zip(terms).for_each(|(value, term)| *value += term);
    }

    /// `pixels` start at `start` of a value of this shape. There is a factor for each of its floats, or for each channel of each image.
    pub fn multiply(pixels: &mut [f32], start: usize, shape: &Shape, factors: &[f32]) {
        let sharing = shape.len() / factors.len();
        let (mut index, mut left) = (start / shape.channels / sharing, sharing - start / shape.channels % sharing);
        for pixel in pixels.chunks_exact_mut(shape.channels) {
            pixel.iter_mut().zip(&factors[index * shape.channels..]).for_each(|(value, factor)| *value *= factor);
            (index, left) = if left == 1 { (index + 1, sharing) } else { (index, left - 1) };
        }
    }

    fn average_pixels(image: &[f32], means: &mut [f32]) {
        /// The longest sum in single precision.
        const BLOCK_PIXELS: usize = 128;
        let mut totals = vec![0.0; means.len()];
        for block in image.chunks(BLOCK_PIXELS * means.len()) {
            means.fill(0.0);
            for pixel in block.chunks_exact(means.len()) {
                means.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += value);
            }
            totals.iter_mut().zip(&*means).for_each(|(total, &sum)| *total += f64::from(sum));
        }
        let pixels = (image.len() / means.len()) as f64;
        means.iter_mut().zip(totals).for_each(|(mean, total)| *mean = (total / pixels) as f32);
    }

    fn transpose_columns(input: &[f32], sides: [usize; 2], output: &mut [f32]) {
        const BLOCK: usize = 64;
        let [rows, columns] = sides;
        // Most networks begin with an image of three colours.
        if let (3, (pixels, [])) = (rows, output.as_chunks_mut::<3>()) {
            let [red, green, blue] = [0, 1, 2].map(|row| &input[row * columns..][..pixels.len()]);
            return (0..pixels.len()).for_each(|index| pixels[index] = [red[index], green[index], blue[index]]);
        }
        for (first, block) in (0..).step_by(BLOCK).zip(output.chunks_mut(BLOCK * rows)) {
            for row in 0..rows {
                let values = &input[row * columns + first..];
                block.chunks_exact_mut(rows).zip(values).for_each(|(line, &value)| line[row] = value);
            }
        }
    }
}
