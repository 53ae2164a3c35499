//! The functions that a convolution can apply, on their own.

use super::shape::require_lens;
use super::source::Source;
use crate::error::{Error, require};
pub use crate::kernels::function::Function;
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, LINE_FLOATS};

impl Function {
    /// Applies the function to each element.
    pub fn output<'a>(
        self,
        context: &Context,
        input: impl Into<Source<'a>>,
        output: &mut [f32],
    ) -> Result<(), Error> {
        const FLOATS_PER_CYCLE: f64 = 2.0;
        let function = self.checked()?;
        let output = Dst::new(output);
        let input = input.into().resolve(output);
        require_lens([input.len()], [output.len()])?;
        let workers = context.workers_for(output.len() as f64 / FLOATS_PER_CYCLE);
        context.crew(workers, Subnormals::Keep).run_ranges(output.len(), 4 * LINE_FLOATS, &|_, range| {
            function.apply(context.isa, input.skip(range.start), output.part(range.start, range.len()));
        });
        Ok(())
    }

    /// As the kernels take it.
    pub(crate) fn checked(self) -> Result<Self, Error> {
        match self {
            // A product would make NaN of −∞.
            Function::Relu(0.0) => Ok(Function::Clamp(0.0, f32::INFINITY)),
            Function::Relu(slope) => require(slope.is_finite(), Error::ActivationParameters).map(|()| self),
            Function::Clamp(low, high) => require(low <= high, Error::ActivationParameters).map(|()| self),
            _ => Ok(self),
        }
    }
}
