//! One operation of a program: the shape of its result, and how it runs.

use super::elementwise;
use crate::pooling::Pooling;
use crate::{raised, require};
use nnpack::{Context, Error, Function, PreparedConv, Source};
use pyo3::prelude::*;

#[derive(Clone, PartialEq)]
pub struct Shape {
    pub batch: usize,
    pub channels: usize,
    pub sides: Vec<usize>,
}

impl Shape {
    pub fn all(lists: &[Vec<usize>]) -> PyResult<Vec<Self>> {
        require(
            lists.iter().all(|list| list.len() >= 2 && !list.contains(&0)),
            "a tensor is empty or has no channels",
        )?;
        Ok(lists
            .iter()
            .map(|list| Self { batch: list[0], channels: list[1], sides: list[2..].to_vec() })
            .collect())
    }

    pub fn as_list(&self) -> Vec<usize> {
        [&[self.batch, self.channels], &self.sides[..]].concat()
    }

    pub fn sides_or_one(&self) -> &[usize] {
        if self.sides.is_empty() { &[1] } else { &self.sides }
    }

    /// In one image.
    pub fn pixels(&self) -> usize {
        self.sides.iter().product()
    }

    pub fn len(&self) -> usize {
        self.batch * self.pixels() * self.channels
    }
}

pub enum Operation {
    Convolve { prepared: Box<PreparedConv>, made_for: Shape },
    Apply(Function),
    ScaleAndShift { scale: Vec<f32>, shift: Vec<f32>, then: Function },
    Add(Function),
    Multiply,
    Pool(Pooling),
    Mean { rank: usize },
    Concatenate,
    Transpose { to_last: bool },
}

pub struct Step {
    pub operation: Operation,
    pub inputs: Vec<usize>,
}

impl Step {
    /// Of the result, given those of the values before it.
    pub fn shape(&self, shapes: &[Shape]) -> PyResult<Shape> {
        let first = &shapes[self.inputs[0]];
        let mut result = first.clone();
        let mut others = self.inputs[1..].iter().map(|&input| &shapes[input]);
        let fits = match &self.operation {
            Operation::Convolve { prepared, made_for } => {
                let layer = prepared.resized(first.batch, first.sides_or_one()).map_err(raised)?;
                result.channels = layer.lens().bias;
                result.sides = layer.output_size().iter().copied().take(first.sides.len()).collect();
                first.channels == made_for.channels && others.all(|residual| *residual == result)
            }
            Operation::Apply(_) | Operation::Transpose { .. } => true,
            Operation::ScaleAndShift { scale, shift, .. } => {
                [scale.len(), shift.len()] == [first.channels; 2]
            }
            Operation::Add(_) => others.all(|other| other == first),
            Operation::Multiply => others.all(|other| {
                other == first
                    || (other.batch, other.channels, other.pixels()) == (first.batch, first.channels, 1)
            }),
            Operation::Pool(pooling) => {
                result.sides = pooling.output_size(first.sides.clone())?;
                true
            }
            Operation::Mean { rank } => {
                result.sides = vec![1; *rank];
                true
            }
            Operation::Concatenate => {
                result.channels += others.clone().map(|other| other.channels).sum::<usize>();
                others.all(|other| (other.batch, &other.sides) == (first.batch, &first.sides))
            }
        };
        require(fits, "the shapes of a step's operands do not match").map(|()| result)
    }

    /// Whether the result may take the first operand's place.
    pub fn can_run_in_place(&self, shapes: &[Shape]) -> bool {
        let is_elementwise = match self.operation {
            Operation::Apply(_)
            | Operation::ScaleAndShift { .. }
            | Operation::Add(_)
            | Operation::Multiply => true,
            Operation::Mean { .. } => shapes[self.inputs[0]].pixels() == 1,
            _ => false,
        };
        is_elementwise && !self.inputs[1..].contains(&self.inputs[0])
    }

    /// `operand` gives each by its position, or `None` for one that lies in `output`.
    pub fn run<'a>(
        &self,
        context: &Context,
        shapes: &[Shape],
        result: &Shape,
        operand: &(dyn Fn(usize) -> Option<&'a [f32]> + Sync),
        output: &mut [f32],
    ) -> Result<(), Error> {
        let (first, shape) = (operand(0), &shapes[self.inputs[0]]);
        let apart = |position: usize| operand(position).unwrap_or_default();
        match &self.operation {
            Operation::Convolve { prepared, made_for } => {
                let residual = (self.inputs.len() > 1).then(|| apart(1));
                if shape == made_for {
                    prepared.output(context, apart(0), residual, output)?;
                } else {
                    prepared.output_for(
                        context,
                        (shape.batch, shape.sides_or_one()),
                        apart(0),
                        residual,
                        output,
                    )?;
                }
            }
            Operation::Apply(Function::Identity) if first.is_none() => {}
            Operation::Apply(function) => {
                function.output(context, first.map_or(Source::InPlace, Source::Slice), output)?
            }
            Operation::ScaleAndShift { scale, shift, then } => {
                elementwise::update(first, shape, *then, output, |_, pixels| {
                    elementwise::scale_and_shift(pixels, scale, shift)
                });
            }
            Operation::Add(then) => {
                elementwise::update(first, shape, *then, output, |start, pixels| {
                    elementwise::add(pixels, &apart(1)[start..])
                });
            }
            Operation::Multiply => {
                elementwise::update(first, shape, Function::Identity, output, |start, pixels| {
                    elementwise::multiply(pixels, start, shape, apart(1));
                })
            }
            Operation::Pool(pooling) => {
                pooling.run(apart(0), [&shape.sides, &result.sides], shape.channels, output)
            }
            Operation::Mean { .. } => {
                first.into_iter().for_each(|input| elementwise::mean(input, shape, output))
            }
            Operation::Concatenate => {
                let parts: Vec<_> = self
                    .inputs
                    .iter()
                    .enumerate()
                    .map(|(position, &input)| (apart(position), shapes[input].channels))
                    .collect();
                elementwise::concatenate(&parts, result.channels, output);
            }
            Operation::Transpose { to_last } => {
                let sides = if *to_last {
                    [shape.channels, shape.pixels()]
                } else {
                    [shape.pixels(), shape.channels]
                };
                elementwise::transpose(apart(0), sides, output);
            }
        }
        Ok(())
    }
}
