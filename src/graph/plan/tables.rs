//! What planning looks up for each value, in few cache lines. It often comes after a run that has emptied the caches.

use super::tensor::{Axes, Tensor};
use crate::graph::{ElementType, Graph, Result, Shape, Side, Value, checked_side, checked_volume};
use std::collections::HashMap;

/// The types of a graph's values. Few of them differ.
pub struct Types {
    distinct: Vec<(ElementType, Shape)>,
    numbers: Vec<u32>,
}

impl Types {
    pub fn new(graph: &Graph) -> Self {
        let mut distinct = Vec::new();
        let mut known = HashMap::new();
        let number_of = |value: Value| {
            *known.entry((graph.element(value), &graph.type_of(value).shape)).or_insert_with_key(
                |&(element, shape)| {
                    distinct.push((element, shape.clone()));
                    distinct.len() as u32 - 1
                },
            )
        };
        let numbers = (0..graph.makers.len()).map(number_of).collect();
        Self { distinct, numbers }
    }

    pub fn number_of(&self, value: Value) -> usize {
        self.numbers[value] as usize
    }

    pub fn element_of(&self, value: Value) -> ElementType {
        self.distinct[self.number_of(value)].0
    }

    /// The shape of each distinct type, given the value of each expression.
    pub fn evaluate(&self, sizes: &[i64]) -> Vec<Result<Axes>> {
        let evaluate = |shape: &[Side]| {
            let shape = shape.iter().map(|side| checked_side(side.among(sizes))).collect::<Result<Axes>>()?;
            checked_volume(&shape).map(|_| shape)
        };
        self.distinct.iter().map(|(_, shape)| evaluate(shape)).collect()
    }
}

/// Where each value lies, once it has a place.
pub struct Tensors {
    numbers: Vec<Option<u32>>,
    placed: Vec<Tensor>,
}

impl Tensors {
    pub fn new(values: usize) -> Self {
        Self { numbers: vec![None; values], placed: Vec::with_capacity(values) }
    }

    pub fn get(&self, value: Value) -> Option<Tensor> {
        self.numbers[value].map(|number| self.placed[number as usize])
    }

    pub fn set(&mut self, value: Value, tensor: Tensor) {
        self.numbers[value] = Some(self.placed.len() as u32);
        self.placed.push(tensor);
    }
}
