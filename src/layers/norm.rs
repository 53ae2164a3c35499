//! Layer norm, and the gradients of a batch norm in training.

use super::shape::{require_lens, tensor_len};
use crate::error::Error;
use crate::kernels::norm::{GradientTerms, RowNorm, gradient_sums, input_gradient, normalise_rows};
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Src};

/// The rows follow one another in both tensors, which may be the same.
pub fn layer_norm(context: &Context, norm: &RowNorm, input: Src, output: Dst) {
    let crew = context.crew(context.workers_for(output.len() as f64), Subnormals::Keep);
    crew.run_ranges(output.len(), norm.len, &|_, floats| {
        normalise_rows(context.isa, norm, input.skip(floats.start), output.part(floats.start, floats.len()));
    });
}

/// A batch norm in training over `[batch][channel][pixel]`, with what its output saved for each channel.
#[allow(missing_docs, reason = "the names say it")]
pub struct BatchNorm<'a> {
    pub sides: [usize; 3],
    pub input: &'a [f32],
    pub means: &'a [f32],
    pub inverse_deviations: &'a [f32],
    pub weight: Option<&'a [f32]>,
}

impl BatchNorm<'_> {
    /// Computes those that are wanted among the gradients of the input, the weight and the bias.
    pub fn gradients(
        &self,
        context: &Context,
        grad_output: &[f32],
        gradients: [Option<&mut [f32]>; 3],
    ) -> Result<(), Error> {
        let [batch, channels, pixels] = self.sides;
        let len = tensor_len::<f32>(&self.sides)?;
        let [grad_input, grad_weight, grad_bias] = gradients.map(|gradient| gradient.map(Dst::new));
        require_lens([self.input.len(), grad_output.len(), grad_input.map_or(len, Dst::len)], [len; 3])?;
        require_lens(
            [self.means.len(), self.inverse_deviations.len(), self.weight.map_or(channels, <[f32]>::len)],
            [channels; 3],
        )?;
        require_lens(
            [grad_weight, grad_bias].map(|gradient| gradient.map_or(channels, Dst::len)),
            [channels; 2],
        )?;
        let grads = Src::new(grad_output);
        let x = Src::new(self.input);
        // Both passes over a channel go together, while it is in cache.
        context.crew(context.workers_for(len as f64), Subnormals::Keep).run(channels, &|_, channel| {
            let mean = self.means[channel];
            let inverse = self.inverse_deviations[channel];
            let starts = || (0..batch).map(|image| (image * channels + channel) * pixels);
            let [sum, product] = starts().fold([0.0; 2], |totals, start| {
                let sums = gradient_sums(context.isa, grads.part(start, pixels), x.part(start, pixels), mean);
                [totals[0] + sums[0], totals[1] + sums[1] * f64::from(inverse)]
            });
            grad_bias.inspect(|gradient| gradient.set(channel, sum as f32));
            grad_weight.inspect(|gradient| gradient.set(channel, product as f32));
            let factor = inverse * self.weight.map_or(1.0, |weight| weight[channel]);
            let [shift, scale] =
                [sum, product].map(|total| -factor * (total / (batch * pixels) as f64) as f32);
            let terms = GradientTerms { mean, factor, scale: scale * inverse, shift };
            if let Some(result) = grad_input {
                starts().for_each(|start| {
                    input_gradient(
                        context.isa,
                        terms,
                        grads.skip(start),
                        x.skip(start),
                        result.part(start, pixels),
                    )
                });
            }
        });
        Ok(())
    }
}
