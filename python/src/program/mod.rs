//! A stretch of a network that runs in one call, on channels-last values that share one arena.
//!
//! Values are numbered: first the inputs, and then the result of each step.

mod elementwise;
mod placement;
mod step;

pub use placement::Placement;

use crate::convolution::{Filter, count_served};
use crate::memory::{operand, result};
use crate::pooling::Pooling;
use crate::threads::context;
use crate::{raised, require};
use nnpack::{Function, Layout};
use placement::Location;
use pyo3::prelude::*;
use std::sync::Mutex;
use step::{Operation, Shape, Step};

/// A name, and two parameters.
type NamedFunction = (String, f32, f32);

fn function((name, a, b): NamedFunction) -> PyResult<Function> {
    let known = [
        ("identity", Function::Identity),
        ("relu", Function::Relu(a)),
        ("clamp", Function::Clamp(a, b)),
        ("sigmoid", Function::Sigmoid),
        ("silu", Function::Silu),
        ("hardswish", Function::Hardswish),
        ("gelu", Function::Gelu),
    ];
    let found = known.into_iter().find(|(known, _)| *known == name);
    require(found.is_some(), "the function is unknown").map(|()| found.unwrap_or_default().1)
}

/// Each method adds a step, and returns the number of its result. Shapes are `[batch, channels, sides…]`.
#[pyclass]
pub struct ProgramBuilder {
    shapes: Vec<Shape>,
    steps: Vec<Step>,
    convolutions: usize,
}

impl ProgramBuilder {
    fn push(&mut self, operation: Operation, inputs: Vec<usize>) -> PyResult<usize> {
        let step = Step { operation, inputs };
        self.shapes.push(step.shape(&self.shapes)?);
        self.steps.push(step);
        Ok(self.shapes.len() - 1)
    }
}

#[pymethods]
impl ProgramBuilder {
    /// The program is fastest for inputs of these shapes.
    #[new]
    fn new(shapes: Vec<Vec<usize>>) -> PyResult<Self> {
        Ok(Self { shapes: Shape::all(&shapes)?, steps: Vec::new(), convolutions: 0 })
    }

    /// The second input, if any, is the residual. The kernel is channels-last. A value without sides is taken as
    /// a signal of one sample, and its layer does not count as a convolution.
    fn convolve(
        &mut self,
        inputs: Vec<usize>,
        filter: Filter,
        kernel: (usize, usize),
        bias: Option<Vec<f32>>,
        then: NamedFunction,
    ) -> PyResult<usize> {
        let shape = &self.shapes[inputs[0]];
        let conv = filter.over(shape.batch, shape.channels, shape.sides_or_one()).function(function(then)?);
        let layer =
            conv.layout(Layout::ChannelsLast).kernel_layout(Layout::ChannelsLast).build().map_err(raised)?;
        // SAFETY: Python gives the address and the length of a dense tensor.
        let kernel = unsafe { operand(kernel.0, kernel.1) }?;
        let prepared = layer.prepare(&context(), kernel, bias.as_deref()).map_err(raised)?;
        self.convolutions += usize::from(!shape.sides.is_empty());
        let made_for = shape.clone();
        self.push(Operation::Convolve { prepared: Box::new(prepared), made_for }, inputs)
    }

    fn apply(&mut self, inputs: Vec<usize>, then: NamedFunction) -> PyResult<usize> {
        self.push(Operation::Apply(function(then)?), inputs)
    }

    fn scale_and_shift(
        &mut self,
        inputs: Vec<usize>,
        scale: Vec<f32>,
        shift: Vec<f32>,
        then: NamedFunction,
    ) -> PyResult<usize> {
        self.push(Operation::ScaleAndShift { scale, shift, then: function(then)? }, inputs)
    }

    fn add(&mut self, inputs: Vec<usize>, then: NamedFunction) -> PyResult<usize> {
        self.push(Operation::Add(function(then)?), inputs)
    }

    /// The second input has the first one's shape, or one pixel for each of its images.
    fn multiply(&mut self, inputs: Vec<usize>) -> PyResult<usize> {
        self.push(Operation::Multiply, inputs)
    }

    fn pool(&mut self, inputs: Vec<usize>, pooling: Pooling) -> PyResult<usize> {
        self.push(Operation::Pool(pooling), inputs)
    }

    /// Averages each channel of each image into one pixel with `rank` sides.
    fn mean(&mut self, inputs: Vec<usize>, rank: usize) -> PyResult<usize> {
        self.push(Operation::Mean { rank }, inputs)
    }

    fn concatenate(&mut self, inputs: Vec<usize>) -> PyResult<usize> {
        self.push(Operation::Concatenate, inputs)
    }

    /// Changes the layout of an input that is not channels-last, or of an output that must not be.
    fn transpose(&mut self, inputs: Vec<usize>, to_last: bool) -> PyResult<usize> {
        self.push(Operation::Transpose { to_last }, inputs)
    }

    fn finish(&mut self, outputs: Vec<usize>) -> Program {
        Program { steps: std::mem::take(&mut self.steps), outputs, convolutions: self.convolutions }
    }
}

#[pyclass(frozen)]
pub struct Program {
    steps: Vec<Step>,
    outputs: Vec<usize>,
    convolutions: usize,
}

/// Arenas that no call is using. All programs share them, so that the next finds its memory mapped and in cache.
static ARENAS: Mutex<Vec<Vec<f32>>> = Mutex::new(Vec::new());
const MAX_KEPT_FLOATS: usize = (40 << 20) / size_of::<f32>();
const LINE_FLOATS: usize = 16;

#[pymethods]
impl Program {
    fn place(&self, shapes: Vec<Vec<usize>>) -> PyResult<Placement> {
        Placement::new(&self.steps, Shape::all(&shapes)?, &self.outputs)
    }

    fn run(
        &self,
        python: Python,
        placement: &Placement,
        inputs: Vec<usize>,
        outputs: Vec<usize>,
    ) -> PyResult<()> {
        let len = |value: usize| placement.shapes[value].len();
        // SAFETY: Python has made the placement for these inputs, and the outputs for the placement.
        let (inputs, mut outputs) = unsafe {
            let inputs = inputs.iter().enumerate().map(|(value, &address)| operand(address, len(value)));
            let outputs =
                outputs.iter().zip(&self.outputs).map(|(&address, &value)| result(address, len(value)));
            (inputs.collect::<PyResult<Vec<_>>>()?, outputs.collect::<PyResult<Vec<_>>>()?)
        };
        // Nobody waits for the lock, so a child that was forked while it was held cannot hang.
        let mut arena = ARENAS.try_lock().ok().and_then(|mut arenas| arenas.pop()).unwrap_or_default();
        let floats = placement.arena_floats + LINE_FLOATS;
        if arena.len() < floats {
            arena = Vec::new();
            arena.try_reserve_exact(floats).map_err(|_| raised(nnpack::Error::OutOfMemory))?;
            arena.resize(floats, 0.0);
        }
        let start = arena.as_ptr().align_offset(LINE_FLOATS * size_of::<f32>());
        let outcome = python.detach(|| self.run_steps(placement, &inputs, &mut outputs, &mut arena[start..]));
        if let Ok(mut arenas) = ARENAS.try_lock()
            && arenas.iter().map(Vec::len).sum::<usize>() + arena.len() <= MAX_KEPT_FLOATS
        {
            arenas.push(arena);
        }
        outcome.map(|()| count_served(self.convolutions)).map_err(raised)
    }
}

impl Program {
    fn run_steps(
        &self,
        placement: &Placement,
        inputs: &[&[f32]],
        outputs: &mut [&mut [f32]],
        arena: &mut [f32],
    ) -> Result<(), nnpack::Error> {
        let Placement { shapes, locations, .. } = placement;
        let context = context();
        for (value, step) in (inputs.len()..).zip(&self.steps) {
            let own = if let Location::Arena(start) = locations[value] {
                start..start + shapes[value].len()
            } else {
                0..0
            };
            let (before, rest) = arena.split_at_mut(own.start);
            let (middle, after) = rest.split_at_mut(own.len());
            let output = if let Location::Output(index) = locations[value] { Some(index) } else { None };
            let mut taken = output.map(|index| std::mem::take(&mut outputs[index]));
            let operand = |position: usize| {
                let (input, len) = (step.inputs[position], shapes[step.inputs[position]].len());
                match locations[input] {
                    Location::Input(index) => Some(inputs[index]),
                    Location::Output(index) => Some(&*outputs[index]),
                    Location::Arena(start) if start < own.start => Some(&before[start..start + len]),
                    Location::Arena(start) => {
                        start.checked_sub(own.end).map(|start| &after[start..start + len])
                    }
                }
            };
            step.run(&context, shapes, &shapes[value], &operand, taken.as_deref_mut().unwrap_or(middle))?;
            if let Some((index, taken)) = output.zip(taken) {
                outputs[index] = taken;
            }
        }
        Ok(())
    }
}
