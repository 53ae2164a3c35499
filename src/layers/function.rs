//! The functions that a convolution can apply, on their own.

use super::shape::require_lens;
use super::source::Source;
use crate::error::{Error, require};
use crate::kernels::epilogue::{Curve, Epilogue, Rectifier};
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, PANEL};

/// A function of one value. Each gives NaN for NaN and its limits at ±∞, and is within 1e-6 of the exact result,
/// relative to the larger of that and 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Function {
    /// `x`.
    #[default]
    Identity,
    /// `x` times this finite slope where `x < 0`. With a slope of 0 that is 0, for −∞ too.
    Relu(f32),
    /// `min(max(x, low), high)`, for `low ≤ high`.
    Clamp(f32, f32),
    /// `1 / (1 + e⁻ˣ)`.
    Sigmoid,
    /// `x · sigmoid(x)`.
    Silu,
    /// `x · min(max(x + 3, 0), 6) / 6`.
    Hardswish,
    /// `x · Φ(x)`, the exact form.
    Gelu,
}

impl Function {
    /// Applies the function to each element.
    pub fn output<'a>(
        self,
        context: &Context,
        input: impl Into<Source<'a>>,
        output: &mut [f32],
    ) -> Result<(), Error> {
        const FLOATS_PER_CYCLE: f64 = 2.0;
        let epilogue = Epilogue { curve: self.curve()?, ..Epilogue::default() };
        let output = Dst::new(output);
        let input = input.into().resolve(output);
        require_lens([input.len()], [output.len()])?;
        let workers = context.workers_for(output.len() as f64 / FLOATS_PER_CYCLE);
        context.crew(workers, Subnormals::Keep).run_ranges(output.len(), 4 * PANEL, &|_, range| {
            epilogue.apply_to_line(
                context.isa,
                input.skip(range.start),
                output.part(range.start, range.len()),
            );
        });
        Ok(())
    }

    pub(crate) fn curve(self) -> Result<Curve, Error> {
        let rectifier = |is_valid: bool, rectifier| {
            require(is_valid, Error::ActivationParameters).map(|()| Curve::Rectifier(rectifier))
        };
        match self {
            Function::Identity => Ok(Curve::default()),
            Function::Relu(0.0) => rectifier(true, Rectifier::Clamp(0.0, f32::INFINITY)),
            Function::Relu(slope) => rectifier(slope.is_finite(), Rectifier::Leaky(slope)),
            Function::Clamp(low, high) => rectifier(low <= high, Rectifier::Clamp(low, high)),
            Function::Sigmoid => Ok(Curve::Sigmoid),
            Function::Silu => Ok(Curve::Silu),
            Function::Hardswish => Ok(Curve::Hardswish),
            Function::Gelu => Ok(Curve::Gelu),
        }
    }
}
