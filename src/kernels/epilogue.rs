//! What happens to a finished sum on its way to the output. Kernels call this, and know no activation themselves.

use super::relu::leaky;
use crate::simd::{Simd, Src};

#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// One value for each output channel.
    pub bias: Option<Src<'a>>,
    pub rectifier: Rectifier,
}

impl Epilogue<'_> {
    /// For the output channels from `first` on.
    pub fn skip(self, first: usize) -> Self {
        Self { bias: self.bias.map(|bias| bias.skip(first)), ..self }
    }

    #[inline(always)]
    pub fn bias_of(&self, channel: usize) -> f32 {
        if let Some(bias) = self.bias { bias.get(channel) } else { 0.0 }
    }
}

/// An activation that is cheap enough to apply while the sums are in registers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Rectifier {
    #[default]
    Identity,
    /// Multiplies what has its sign bit set by this slope.
    Leaky(f32),
}

impl Rectifier {
    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, sums: &mut [S::Vector]) {
        match self {
            Rectifier::Identity => {}
            Rectifier::Leaky(slope) => {
                for index in 0..sums.len() {
                    sums[index] = leaky(simd, sums[index], sums[index], simd.splat(slope));
                }
            }
        }
    }

    #[inline(always)]
    pub fn of_vector<S: Simd>(self, simd: S, sum: S::Vector) -> S::Vector {
        let mut sums = [sum];
        self.apply(simd, &mut sums);
        sums[0]
    }
}
