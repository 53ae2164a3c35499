//! What happens to a finished sum on its way to the output: `function(sum + bias + residual)`.
//!
//! Kernels apply the part that suits their registers, and a pass over the block just written does the rest.

pub use super::function::{Curve, Rectifier};
use super::function::{gelu, hardswish, sigmoid, silu};
use super::loops::{Loop, Loops};
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value for each output channel.
    pub bias: Option<Src<'a>>,
    /// Laid out as the output is.
    pub residual: Option<Src<'a>>,
    pub curve: Curve,
}

#[derive(Clone, Copy, Default)]
pub struct InRegisters<'a> {
    pub bias: Option<Src<'a>>,
    pub rectifier: Rectifier,
}

impl InRegisters<'_> {
    #[inline(always)]
    pub fn bias_of(&self, channel: usize) -> f32 {
        if let Some(bias) = self.bias { bias.get(channel) } else { 0.0 }
    }
}

impl<'a> Epilogue<'a> {
    pub fn is_nothing(&self) -> bool {
        self.bias.is_none() && self.residual.is_none() && self.curve == Curve::default()
    }

    /// For the part of the output that starts at this channel and at this float.
    pub fn skip(&self, channel: usize, offset: usize) -> Self {
        Self {
            bias: self.bias.map(|bias| bias.skip(channel)),
            residual: self.residual.map(|residual| residual.skip(offset)),
            curve: self.curve,
        }
    }

    /// For the output channels from `first` on.
    pub fn in_registers(&self, first: usize) -> InRegisters<'a> {
        let rectifier = match (self.curve, self.residual) {
            (Curve::Rectifier(rectifier), None) => rectifier,
            _ => Rectifier::Identity,
        };
        InRegisters { bias: self.bias.map(|bias| bias.skip(first)), rectifier }
    }

    /// What [`Self::in_registers`] leaves undone.
    pub fn remainder(&self) -> Self {
        match (self.curve, self.residual) {
            (Curve::Rectifier(_), None) => Self::default(),
            _ => Self { bias: None, ..*self },
        }
    }

    /// Applies it to a block of `sums`. The `from` strides of `loops` are those of the bias.
    pub fn apply(&self, isa: Isa, mut loops: Loops, sums: Src, output: Dst) {
        let line = loops.take_innermost();
        if line.to == 1 && self.bias.is_none() && self.residual.is_none() && sums.starts_at(output) {
            return dispatch!(isa, simd => loops.for_each(#[inline(always)] |_, start| {
                self.curve.apply_in_place(simd, output.part(start, line.len))
            }));
        }
        let pass = &Pass { epilogue: self, line, outer: loops, sums, output };
        macro_rules! sweep {
            ($function:expr) => {
                dispatch!(isa, simd => pass.sweep(simd, #[inline(always)] |x| $function(simd, [x])[0]))
            };
        }
        match self.curve {
            Curve::Rectifier(rectifier) => {
                dispatch!(isa, simd => pass.sweep(simd, #[inline(always)] |x| rectifier.of_vector(simd, x)))
            }
            Curve::Sigmoid => sweep!(sigmoid),
            Curve::Silu => sweep!(silu),
            Curve::Hardswish => sweep!(hardswish),
            Curve::Gelu => sweep!(gelu),
        }
    }

    /// As [`Self::apply`] for a whole span that has one bias.
    pub fn apply_to_line(&self, isa: Isa, sums: Src, output: Dst) {
        self.apply(isa, Loops::new([output.len()], [[0], [1]], |_| 0), sums, output);
    }
}

struct Pass<'a> {
    epilogue: &'a Epilogue<'a>,
    line: Loop,
    outer: Loops,
    sums: Src<'a>,
    output: Dst<'a>,
}

impl Pass<'_> {
    #[inline(always)]
    fn sweep<S: Simd>(&self, simd: S, function: impl Fn(S::Vector) -> S::Vector) {
        let Loop { len, from: bias_step, to: step } = self.line;
        let Epilogue { bias, residual, .. } = *self.epilogue;
        self.outer.for_each(
            #[inline(always)]
            |channel, start| {
                let mut done = 0;
                if step == 1 && (bias.is_none() || bias_step <= 1) {
                    let vectors = [(len / S::LANES, S::LANES)];
                    let sums = self.sums.skip(start).rows(vectors, S::LANES);
                    let terms = residual.unwrap_or(self.sums).skip(start).rows(vectors, S::LANES);
                    let outputs = self.output.skip(start).rows(vectors, S::LANES);
                    let one_bias = simd.splat(bias.map_or(-0.0, |bias| bias.get(channel)));
                    let biases = bias.filter(|_| bias_step == 1);
                    for index in 0..len / S::LANES {
                        let bias = if let Some(biases) = biases {
                            biases.load(simd, channel + index * S::LANES)
                        } else {
                            one_bias
                        };
                        let mut sum = simd.add(sums.at([index]).load(simd, 0), bias);
                        if residual.is_some() {
                            sum = simd.add(sum, terms.at([index]).load(simd, 0));
                        }
                        outputs.at([index]).store(simd, 0, function(sum));
                    }
                    done = len - len % S::LANES;
                }
                for first in (done..len).step_by(S::LANES) {
                    let (at, count) = (start + first * step, S::LANES.min(len - first));
                    let mut sum = pick(simd, self.sums.skip(at), step, count);
                    if let Some(bias) = bias {
                        sum = simd
                            .add(sum, pick(simd, bias.skip(channel + first * bias_step), bias_step, count));
                    }
                    if let Some(residual) = residual {
                        sum = simd.add(sum, pick(simd, residual.skip(at), step, count));
                    }
                    let result = function(sum);
                    if step == 1 {
                        self.output.part(at, count).store_clipped(simd, 0, result);
                    } else {
                        let values = simd.to_array(result);
                        (0..count).for_each(|lane| self.output.set(at + lane * step, values[lane]));
                    }
                }
            },
        );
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
