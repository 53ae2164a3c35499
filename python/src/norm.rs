//! Batch normalisation in training, and its gradients. PyTorch's own takes as long as a light network's convolutions.

use crate::memory::{operand, result};
use crate::threads::{by_rows, rows_each, share_out};
use pyo3::prelude::*;

/// The longest sum in single precision.
const BLOCK: usize = 64;
const LANES: usize = 16;
/// Channels-last sums are made in this many parts, however many threads there are.
const SEGMENTS: usize = 16;

#[derive(Clone, Copy, FromPyObject)]
pub struct Shape {
    channels: usize,
    pixels: usize,
    /// Of each channel.
    samples: usize,
    is_last: bool,
}

/// What each channel becomes: `factor · other + scale · (x − centre) + shift`.
struct Affine<'a> {
    centre: &'a [f32],
    scale: Vec<f32>,
    shift: Vec<f32>,
    factor: Vec<f32>,
}

/// The two operands of a sum of products, with what is subtracted from each channel of them first.
#[derive(Clone, Copy)]
struct Centred<'a> {
    values: [&'a [f32]; 2],
    centres: [&'a [f32]; 2],
}

impl Shape {
    fn len(self) -> usize {
        self.samples * self.channels
    }

    /// For each channel, the mean of the first operand and that of the product of both.
    fn means(self, Centred { values, centres }: Centred) -> Vec<[f64; 2]> {
        // A part is a plane, or a segment of pixels.
        let part = if self.is_last { self.samples.div_ceil(SEGMENTS) * self.channels } else { self.pixels };
        let (parts, sums_each) = (self.len().div_ceil(part), if self.is_last { self.channels } else { 1 });
        let mut sums = vec![[0.0; 2]; parts * sums_each];
        let each = rows_each(parts, self.len());
        share_out(sums.chunks_mut(each * sums_each), |number, sums| {
            for (index, sums) in (number * each..).zip(sums.chunks_mut(sums_each)) {
                let values = values.map(|values| &values[index * part..self.len().min((index + 1) * part)]);
                if self.is_last {
                    sum_pixels(Centred { values, centres }, sums);
                } else {
                    sums[0] = sum_plane(values, centres.map(|centres| centres[index % self.channels]));
                }
            }
        });
        let mean = |channel: usize, which: usize| {
            sums[channel..].iter().step_by(self.channels).map(|sums| sums[which]).sum::<f64>()
                / self.samples as f64
        };
        (0..self.channels).map(|channel| [mean(channel, 0), mean(channel, 1)]).collect()
    }

    fn apply(self, affine: &Affine, x: &[f32], other: Option<&[f32]>, output: &mut [f32]) {
        let row = if self.is_last { self.channels } else { self.pixels };
        by_rows(output, row, self.len(), |first, rows| {
            let (x, other) = (&x[first * row..], other.map(|other| &other[first * row..]));
            if self.is_last {
                map_pixels(affine, x, other, rows)
            } else {
                map_planes(affine, [first, row], x, other, rows)
            }
        });
    }
}

vectorised! {
    fn sum_plane(values: [&[f32]; 2], centres: [f32; 2]) -> [f64; 2] {
        let mut totals = [0.0; 2];
        for (a, b) in values[0].chunks(BLOCK * LANES).zip(values[1].chunks(BLOCK * LANES)) {
            let ((a, rest_of_a), (b, rest_of_b)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
            let (mut sums, mut products) = ([0.0f32; LANES], [0.0f32; LANES]);
            for (a, b) in a.iter().zip(b) {
                for lane in 0..LANES {
                    sums[lane] += a[lane] - centres[0];
                    products[lane] += (a[lane] - centres[0]) * (b[lane] - centres[1]);
                }
            }
            // Hidden, or the compiler gives the loop above the shape of these sums.
            let [mut sum, mut product] = std::hint::black_box([sums, products]).map(|lanes| lanes.iter().sum::<f32>());
            for (a, b) in rest_of_a.iter().zip(rest_of_b) {
                (sum, product) = (sum + (a - centres[0]), product + (a - centres[0]) * (b - centres[1]));
            }
            totals = [totals[0] + f64::from(sum), totals[1] + f64::from(product)];
        }
        totals
    }

    fn sum_pixels(operands: Centred, totals: &mut [[f64; 2]]) {
        let channels = totals.len();

        let blocks = operands.values[0].chunks(BLOCK * channels).zip(operands.values[1].chunks(BLOCK * channels));
        for (a, b) in blocks {
            let block = Centred { values: [a, b], ..operands };
            let done = sum_channels::<LANES>(block, 0, totals);
            sum_channels::<1>(block, done, totals);
        }
    }

    fn map_planes(affine: &Affine, first_and_pixels: [usize; 2], x: &[f32], other: Option<&[f32]>, output: &mut [f32]) {
        let [first, pixels] = first_and_pixels;
        let channels = (0..affine.scale.len()).cycle().skip(first % affine.scale.len());
        for ((index, plane), channel) in output.chunks_exact_mut(pixels).enumerate().zip(channels) {
            let (centre, scale, shift) = (affine.centre[channel], affine.scale[channel], affine.shift[channel]);
            let pairs = plane.iter_mut().zip(&x[index * pixels..]);
            match other {
                None => pairs.for_each(|(y, x)| *y = (x - centre) * scale + shift),
                Some(other) => {
                    let factor = affine.factor[channel];
                    pairs.zip(&other[index * pixels..]).for_each(|((y, x), other)| *y = (x - centre) * scale + shift + other * factor);
                }
            }
        }
    }

    fn map_pixels(affine: &Affine, x: &[f32], other: Option<&[f32]>, output: &mut [f32]) {
        let channels = affine.scale.len();
        let (centre, scale, shift) = (&affine.centre[..channels], &affine.scale[..], &affine.shift[..channels]);
        for (index, (y, x)) in output.chunks_exact_mut(channels).zip(x.chunks_exact(channels)).enumerate() {
            for channel in 0..channels {
                y[channel] = (x[channel] - centre[channel]) * scale[channel] + shift[channel];
            }
            if let Some(other) = other {
                y.iter_mut().zip(&other[index * channels..]).zip(&affine.factor).for_each(|((y, other), factor)| *y += other * factor);
            }
        }
    }
}

/// Keeps the sums of `N` channels at a time in registers, from `first` on. Returns where the whole groups end.
#[inline(always)]
fn sum_channels<const N: usize>(pixels: Centred, mut first: usize, totals: &mut [[f64; 2]]) -> usize {
    let channels = totals.len();
    while first + N <= channels {
        let group = |values: &[f32]| -> [f32; N] { std::array::from_fn(|lane| values[first..][..N][lane]) };
        let [a_centres, b_centres] = pixels.centres.map(group);
        let (mut sums, mut products) = ([0.0; N], [0.0; N]);
        for (a, b) in pixels.values[0].chunks_exact(channels).zip(pixels.values[1].chunks_exact(channels)) {
            let (a, b) = (group(a), group(b));
            for lane in 0..N {
                sums[lane] += a[lane] - a_centres[lane];
                products[lane] += (a[lane] - a_centres[lane]) * (b[lane] - b_centres[lane]);
            }
        }
        let [sums, products] = std::hint::black_box([sums, products]);
        for (lane, total) in totals[first..][..N].iter_mut().enumerate() {
            *total = [total[0] + f64::from(sums[lane]), total[1] + f64::from(products[lane])];
        }
        first += N;
    }
    first
}

fn or_all(values: Option<&[f32]>, fill: f32) -> impl Fn(usize) -> f32 {
    move |channel| values.map_or(fill, |values| values[channel])
}

/// For training. The addresses are those of the weight and the bias, the running mean and variance, and the saved mean
/// and inverse deviation.
#[pyfunction]
pub fn normalise(
    python: Python,
    shape: Shape,
    data: [usize; 2],
    addresses: [Option<usize>; 6],
    momentum: f64,
    epsilon: f64,
) -> PyResult<()> {
    let channels = shape.channels;
    // SAFETY: Python has checked each tensor against this shape, and that none that is written is another.
    let (x, output, weight, bias, [running_mean, running_variance, saved_mean, saved_inverse]) = unsafe {
        let read = |index: usize| addresses[index].map(|address| operand(address, channels)).transpose();
        let written =
            |index: usize| addresses[index].map(|address| result::<f32>(address, channels)).transpose();
        (
            operand(data[0], shape.len())?,
            result(data[1], shape.len())?,
            read(0)?,
            read(1)?,
            [written(2)?, written(3)?, written(4)?, written(5)?],
        )
    };
    python.detach(|| {
        let means = |centre: &[f32]| shape.means(Centred { values: [x; 2], centres: [centre; 2] });
        let rough: Vec<f32> = means(&vec![0.0; channels]).iter().map(|means| means[0] as f32).collect();
        let exact = rough.iter().zip(means(&rough));
        let (centre, variances): (Vec<f32>, Vec<f64>) =
            exact.map(|(&rough, [rest, square])| (rough + rest as f32, square - rest * rest)).unzip();
        let inverses: Vec<f32> =
            variances.iter().map(|&variance| (variance + epsilon).sqrt().recip() as f32).collect();
        let scale = (0..channels).map(|channel| inverses[channel] * or_all(weight, 1.0)(channel)).collect();
        let shift = (0..channels).map(or_all(bias, 0.0)).collect();
        shape.apply(&Affine { centre: &centre, scale, shift, factor: Vec::new() }, x, None, output);
        if let Some((saved_mean, saved_inverse)) = saved_mean.zip(saved_inverse) {
            saved_mean.copy_from_slice(&centre);
            saved_inverse.copy_from_slice(&inverses);
            let blend =
                |old: &mut f32, new: f64| *old = (momentum * new + (1.0 - momentum) * f64::from(*old)) as f32;
            let unbias = shape.samples as f64 / (shape.samples - 1) as f64;
            running_mean.into_iter().flatten().zip(&centre).for_each(|(old, &new)| blend(old, new.into()));
            running_variance
                .into_iter()
                .flatten()
                .zip(&variances)
                .for_each(|(old, new)| blend(old, new * unbias));
        }
    });
    Ok(())
}

/// For training. The operands are the output's gradient, the input, and the saved mean and inverse deviation. The
/// gradients are the input's, the weight's and the bias's.
#[pyfunction]
pub fn normalise_backward(
    python: Python,
    shape: Shape,
    operands: [usize; 4],
    weight: Option<usize>,
    gradients: [Option<usize>; 3],
) -> PyResult<()> {
    let (len, channels) = (shape.len(), shape.channels);
    // SAFETY: Python has checked each tensor against this shape, and has just made the gradients.
    let ([grads, x, centre, inverse], weight, [grad_input, grad_weight, grad_bias]) = unsafe {
        let written =
            |index: usize, len| gradients[index].map(|address| result::<f32>(address, len)).transpose();
        let [grads, x, centre, inverse] = operands;
        (
            [operand(grads, len)?, operand(x, len)?, operand(centre, channels)?, operand(inverse, channels)?],
            weight.map(|address| operand(address, channels)).transpose()?,
            [written(0, len)?, written(1, channels)?, written(2, channels)?],
        )
    };
    python.detach(|| {
        let means = shape.means(Centred { values: [grads, x], centres: [&vec![0.0; channels], centre] });
        let each = |value: &dyn Fn(usize) -> f64| {
            (0..channels).map(|channel| value(channel) as f32).collect::<Vec<_>>()
        };
        let inverse = |channel: usize| f64::from(inverse[channel]);
        let factor = |channel: usize| inverse(channel) * f64::from(or_all(weight, 1.0)(channel));
        let samples = shape.samples as f64;
        if let Some(grad_input) = grad_input {
            let scale = each(&|channel| -factor(channel) * means[channel][1] * inverse(channel).powi(2));
            let shift = each(&|channel| -factor(channel) * means[channel][0]);
            shape.apply(&Affine { centre, scale, shift, factor: each(&factor) }, x, Some(grads), grad_input);
        }
        if let Some(grad_weight) = grad_weight {
            grad_weight.copy_from_slice(&each(&|channel| samples * means[channel][1] * inverse(channel)));
        }
        if let Some(grad_bias) = grad_bias {
            grad_bias.copy_from_slice(&each(&|channel| samples * means[channel][0]));
        }
    });
    Ok(())
}
