//! What happens to a finished sum on its way to the output: `function(sum · scale + bias + residual)`.
//!
//! Kernels apply the part that suits their registers, and a pass over the block just written does the rest. Each step
//! rounds as an operator of its own would, so the scale and the bias never share a fused multiply-add.

use super::function::Function;
use super::loops::{Loop, Loops};
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value for each output channel.
    pub scale: Option<Src<'a>>,
    /// The same.
    pub bias: Option<Src<'a>>,
    /// Laid out as the output is.
    pub residual: Option<Src<'a>>,
    pub function: Function,
}

/// The part of an epilogue that every kernel applies before it stores a sum.
#[derive(Clone, Copy, Default)]
pub struct InRegisters<'a> {
    pub bias: Option<Src<'a>>,
    /// A cheap one.
    pub function: Function,
}

impl InRegisters<'_> {
    #[inline(always)]
    pub fn bias_of(&self, channel: usize) -> f32 {
        if let Some(bias) = self.bias { bias.get(channel) } else { 0.0 }
    }
}

impl<'a> Epilogue<'a> {
    pub fn is_nothing(&self) -> bool {
        !self.has_terms() && self.function == Function::Identity
    }

    fn has_terms(&self) -> bool {
        self.scale.is_some() || self.bias.is_some() || self.residual.is_some()
    }

    /// For the part of the output that starts at this channel and at this float.
    pub fn skip(&self, channel: usize, offset: usize) -> Self {
        Self {
            scale: self.scale.map(|scale| scale.skip(channel)),
            bias: self.bias.map(|bias| bias.skip(channel)),
            residual: self.residual.map(|residual| residual.skip(offset)),
            function: self.function,
        }
    }

    /// What a kernel applies to the channels from `first` on, and what is left for a pass.
    pub fn split(&self, first: usize) -> (InRegisters<'a>, Self) {
        let bias = self.bias.map(|bias| bias.skip(first));
        match self {
            Self { scale: Some(_), .. } => (InRegisters::default(), *self),
            Self { residual: None, function, .. } if function.is_cheap() => {
                (InRegisters { bias, function: *function }, Self::default())
            }
            _ => (InRegisters { bias, function: Function::Identity }, Self { bias: None, ..*self }),
        }
    }

    /// Applies it to a block of `sums`. The `from` strides of `loops` count channels.
    pub fn apply(&self, isa: Isa, mut loops: Loops, sums: Dst) {
        let line = loops.take_innermost();
        // A costly function takes a line once it has its terms, or for gaps a copy of it.
        let costly = Some(self.function).filter(|function| !function.is_cheap() || !self.has_terms());
        dispatch!(isa, simd => loops.for_each(#[inline(always)] |channel, start| {
            if line.to > 1 {
                return self.skip(channel, start).apply_over_gaps(simd, isa, line, sums.skip(start));
            }
            let values = sums.part(start, line.len);
            if self.has_terms() {
                self.skip(channel, start).apply_cheaply(simd, line.from, values);
            }
            if let Some(function) = costly {
                function.apply(isa, values.src(), values);
            }
        }));
    }

    /// All but a costly function, for sums whose channels lie `step` apart.
    #[inline(always)]
    fn apply_cheaply<S: Simd>(&self, simd: S, step: usize, sums: Dst) {
        let whole = if step <= 1 { sums.len() / S::LANES } else { 0 };
        let lanes = [(whole, S::LANES)];
        let by_channel = [(whole * step, S::LANES)];
        let constants = [(self.scale, 1.0), (self.bias, -0.0)]
            .map(|(values, neutral)| values.map_or(neutral, |values| values.get(0)));
        let [scales, biases] = [self.scale, self.bias]
            .map(|values| Some(values?.rows(by_channel, S::LANES)).filter(|_| step == 1));
        let vectors = sums.rows(lanes, S::LANES);
        let residual = self.residual.map(|residual| residual.rows(lanes, S::LANES));
        for index in 0..whole {
            let scale = if let Some(scales) = scales {
                scales.at([index]).load(simd, 0)
            } else {
                simd.splat(constants[0])
            };
            let bias = if let Some(biases) = biases {
                biases.at([index]).load(simd, 0)
            } else {
                simd.splat(constants[1])
            };
            let mut sum = simd.add(simd.mul(vectors.at([index]).load(simd, 0), scale), bias);
            if let Some(residual) = residual {
                sum = simd.add(sum, residual.at([index]).load(simd, 0));
            }
            vectors.at([index]).store(simd, 0, self.function.if_cheap(simd, sum));
        }
        for first in (whole * S::LANES..sums.len()).step_by(S::LANES) {
            let line = Loop { len: S::LANES.min(sums.len() - first), from: step, to: 1 };
            let sum = self.skip(first * step, first).of_vector(simd, line, sums.src().skip(first));
            sums.store_clipped(simd, first, sum);
        }
    }

    #[inline(always)]
    fn apply_over_gaps<S: Simd>(&self, simd: S, isa: Isa, line: Loop, sums: Dst) {
        for first in (0..line.len).step_by(S::LANES) {
            let part = Loop { len: S::LANES.min(line.len - first), ..line };
            let sums = sums.skip(first * line.to);
            let mut values = simd.to_array(self.skip(first * line.from, first * line.to).of_vector(
                simd,
                part,
                sums.src(),
            ));
            let values = Dst::new(&mut values[..S::LANES]);
            if !self.function.is_cheap() {
                self.function.apply(isa, values.src(), values);
            }
            (0..part.len).for_each(|lane| sums.set(lane * line.to, values.get(lane)));
        }
    }

    /// All but a costly function, for a line of at most one vector.
    #[inline(always)]
    fn of_vector<S: Simd>(&self, simd: S, line: Loop, sums: Src) -> S::Vector {
        let scale = if let Some(scale) = self.scale {
            pick(simd, scale, line.from, line.len)
        } else {
            simd.splat(1.0)
        };
        let bias =
            if let Some(bias) = self.bias { pick(simd, bias, line.from, line.len) } else { simd.splat(-0.0) };
        let mut sum = simd.add(simd.mul(pick(simd, sums, line.to, line.len), scale), bias);
        if let Some(residual) = self.residual {
            sum = simd.add(sum, pick(simd, residual, line.to, line.len));
        }
        self.function.if_cheap(simd, sum)
    }
}

/// The first `count` of the floats that lie `step` apart.
#[inline(always)]
fn pick<S: Simd>(simd: S, from: Src, step: usize, count: usize) -> S::Vector {
    match step {
        0 => simd.splat(from.get(0)),
        1 => from.part(0, count).load_or(simd, 0, simd.zero()),
        _ => {
            let mut values = [0.0; PANEL];
            (0..count).for_each(|lane| values[lane] = from.get(lane * step));
            simd.vector_of(&values)
        }
    }
}
