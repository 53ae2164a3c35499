//! Where each output of a resized axis lies among the inputs, and what those around it weigh.

use super::Scale;
use crate::graph::operators::Real;
use crate::graph::{Result, ensure};
use crate::simd::Dst;

/// Each tap of each output has an entry in a table, which must not dwarf the tensors.
const MAX_RADIUS: usize = 128;

/// Which points of the input and the output coincide.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Coordinates {
    /// The outer edges of their first elements.
    HalfPixel,
    /// The same, but a single output is the first input.
    HalfPixelUnlessSingle,
    /// Their centres.
    HalfPixelSymmetric,
    /// The centres of their first elements.
    Asymmetric,
    /// The outer edge of the first output, and the centre of the first input.
    EdgeToCentre,
    /// The centres of their first elements, and those of their last.
    Corners,
}

#[derive(Clone, Copy, Hash)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Up for an axis that shrinks, and otherwise down.
    ByDirection,
}

#[derive(Clone, Copy, Hash)]
pub struct Kernel {
    /// The parameter of a cubic kernel. Without it the kernel is linear.
    pub cubic: Option<Real>,
    /// Otherwise an input outside the axis stands for the nearest one.
    pub excludes_outside: bool,
    /// The kernel widens as an axis shrinks.
    pub antialiases: bool,
}

impl Kernel {
    pub const LINEAR: Self = Self { cubic: None, excludes_outside: false, antialiases: false };

    fn weight_at(self, distance: f32) -> f32 {
        match (self.cubic, distance.abs()) {
            (None, distance) => (1.0 - distance).max(0.0),
            (Some(Real(slope)), near @ ..=1.0) => ((slope + 2.0) * near - (slope + 3.0)) * near * near + 1.0,
            (Some(Real(slope)), far @ ..2.0) => slope * (((far - 5.0) * far + 8.0) * far - 4.0),
            _ => 0.0,
        }
    }
}

/// How a length among the outputs becomes one among the inputs.
#[derive(Clone, Copy, PartialEq)]
enum Arithmetic {
    /// With one division, so that a tie is exact.
    Exact,
    /// A scale such as a third is only known to a float's precision.
    Float,
    /// By the rounded reciprocal.
    FloatProduct,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub inputs: usize,
    pub outputs: usize,
    /// The scale is the quotient of these two.
    above: f64,
    below: f64,
    arithmetic: Arithmetic,
    coordinates: Coordinates,
}

impl Axis {
    /// `sizes` has the value of each expression.
    pub fn new(inputs: usize, outputs: usize, scale: Scale, coordinates: Coordinates, sizes: &[i64]) -> Self {
        let by_sides = Self {
            inputs,
            outputs,
            above: outputs as f64,
            below: inputs as f64,
            arithmetic: Arithmetic::Exact,
            coordinates,
        };
        match scale {
            Scale::RoundedRatio => Self { arithmetic: Arithmetic::FloatProduct, ..by_sides },
            Scale::Ratio { outputs, inputs } => {
                Self { above: outputs.among(sizes) as f64, below: inputs.among(sizes) as f64, ..by_sides }
            }
            Scale::Given(word) => match f32::from_bits(word.among(sizes) as u32) {
                rounded if rounded == by_sides.scale() as f32 => by_sides,
                other => Self { above: other.into(), below: 1.0, arithmetic: Arithmetic::Float, ..by_sides },
            },
        }
    }

    pub fn is_resized(&self) -> bool {
        self.inputs != self.outputs || self.above != self.below
    }

    fn scale(&self) -> f64 {
        self.above / self.below
    }

    fn unscaled(&self, length: f64) -> f64 {
        match self.arithmetic {
            Arithmetic::Exact => length * self.below / self.above,
            Arithmetic::Float => ((length * self.below / self.above) as f32).into(),
            Arithmetic::FloatProduct => (length as f32 * (self.below as f32 / self.above as f32)).into(),
        }
    }

    fn position(&self, output: usize) -> f64 {
        let output = output as f64;
        let half_pixel = |output: f64| self.unscaled(output + 0.5) - 0.5;
        match self.coordinates {
            Coordinates::HalfPixelUnlessSingle | Coordinates::Corners if self.outputs == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::HalfPixelUnlessSingle => half_pixel(output),
            Coordinates::HalfPixelSymmetric => {
                self.inputs as f64 / 2.0 + half_pixel(output - self.outputs as f64 / 2.0)
            }
            Coordinates::Asymmetric => self.unscaled(output),
            Coordinates::EdgeToCentre => self.unscaled(output + 0.5),
            Coordinates::Corners => {
                Self { above: self.outputs as f64 - 1.0, below: self.inputs as f64 - 1.0, ..*self }
                    .unscaled(output)
            }
        }
    }

    fn nearest_inside(&self, input: i64) -> i64 {
        input.clamp(0, self.inputs as i64 - 1)
    }

    pub fn write_nearest(&self, rounding: Rounding, sources: Dst<i64>) {
        for output in 0..self.outputs {
            let position = self.position(output);
            let source = match rounding {
                Rounding::HalfDown => (position - 0.5).ceil(),
                Rounding::HalfUp => (position + 0.5).floor(),
                Rounding::Up => position.ceil(),
                Rounding::ByDirection if self.scale() < 1.0 => position.ceil(),
                Rounding::Down | Rounding::ByDirection => position.floor(),
            };
            sources.set(output, self.nearest_inside(source as i64));
        }
    }

    /// The kernel's own units in one input.
    fn density(&self, kernel: Kernel) -> f32 {
        if kernel.antialiases { self.scale().min(1.0) as f32 } else { 1.0 }
    }

    /// Of each output.
    pub fn taps(&self, kernel: Kernel) -> Result<usize> {
        let radius = (if kernel.cubic.is_some() { 2.0 } else { 1.0 } / self.density(kernel)).ceil() as usize;
        ensure!(
            (1..=MAX_RADIUS).contains(&radius),
            Unsupported,
            "antialias is not supported for a scale of {}",
            self.scale()
        );
        Ok(2 * radius)
    }

    /// Both tables are `[output][tap]`.
    pub fn write_taps(&self, kernel: Kernel, sources: Dst<i64>, weights: Dst) {
        let taps = weights.len() / self.outputs;
        let density = self.density(kernel);
        for output in 0..self.outputs {
            let centre = self.position(output);
            let weights = weights.part(output * taps, taps);
            let mut total = 0.0;
            for tap in 0..taps {
                let input = (centre.floor() as i64).saturating_add(tap as i64 + 1 - taps as i64 / 2);
                let is_excluded = kernel.excludes_outside && self.nearest_inside(input) != input;
                let weight = if is_excluded {
                    0.0
                } else {
                    kernel.weight_at((input as f64 - centre) as f32 * density)
                };
                sources.set(output * taps + tap, self.nearest_inside(input));
                weights.set(tap, weight);
                total += weight;
            }
            (0..taps).for_each(|tap| weights.set(tap, weights.get(tap) / total));
        }
    }
}
