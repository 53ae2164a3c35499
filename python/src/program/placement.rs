//! Where each value of a program lies, for inputs of some shapes.

use super::LINE_FLOATS;
use super::step::{Shape, Step};
use pyo3::prelude::*;
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Location {
    Input(usize),
    Output(usize),
    Arena(usize),
}

#[pyclass(frozen)]
pub struct Placement {
    pub shapes: Vec<Shape>,
    pub locations: Vec<Location>,
    #[pyo3(get)]
    pub arena_floats: usize,
    #[pyo3(get)]
    output_shapes: Vec<Vec<usize>>,
}

impl Placement {
    /// A value takes the place of an operand that dies, where its step allows that, or else the first gap that fits.
    pub fn new(steps: &[Step], mut shapes: Vec<Shape>, outputs: &[usize]) -> PyResult<Self> {
        let first = shapes.len();
        let mut last_use = vec![0; first + steps.len()];
        for (value, step) in (first..).zip(steps) {
            step.inputs.iter().for_each(|&input| last_use[input] = value);
        }
        let mut locations: Vec<_> = (0..first).map(Location::Input).collect();
        // In the order of their places.
        let mut living: Vec<(usize, Range<usize>)> = Vec::new();
        let mut arena_floats = 0;
        for (value, step) in (first..).zip(steps) {
            shapes.push(step.shape(&shapes)?);
            let len = shapes[value].len().next_multiple_of(LINE_FLOATS);
            let is_replaced = |other: usize| {
                other == step.inputs[0] && last_use[other] == value && step.can_run_in_place(&shapes)
            };
            locations.push(if let Some(index) = outputs.iter().position(|&output| output == value) {
                Location::Output(index)
            } else if let Some((owner, place)) = living.iter_mut().find(|(other, _)| is_replaced(*other)) {
                *owner = value;
                Location::Arena(place.start)
            } else {
                let gap_start =
                    |index: usize| index.checked_sub(1).map_or(0, |previous| living[previous].1.end);
                let index = (0..living.len())
                    .find(|&index| gap_start(index) + len <= living[index].1.start)
                    .unwrap_or(living.len());
                let start = gap_start(index);
                living.insert(index, (value, start..start + len));
                arena_floats = arena_floats.max(start + len);
                Location::Arena(start)
            });
            living.retain(|(other, _)| last_use[*other] > value);
        }
        let output_shapes = outputs.iter().map(|&value| shapes[value].as_list()).collect();
        Ok(Self { shapes, locations, arena_floats, output_shapes })
    }
}
