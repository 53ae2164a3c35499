//! Constants that a front end or a composite operator makes up.

use super::{Operator, View};
use crate::graph::elements::set_integer;
use crate::graph::{ElementType, Graph, Result, Value, checked_volume};
use crate::runtime::Floats;
use crate::simd::Dst;
use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

#[derive(Clone)]
pub struct Constant {
    pub words: Arc<Floats>,
    pub key: u64,
}

impl fmt::Debug for Constant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.key.fmt(formatter)
    }
}

impl Constant {
    pub fn known_by_content(words: Floats) -> Self {
        let mut hasher = DefaultHasher::new();
        words.iter().for_each(|word| hasher.write_u32(word.to_bits()));
        Self { words: Arc::new(words), key: hasher.finish() }
    }
}

impl Graph {
    fn table(&mut self, element: ElementType, shape: &[usize], set: impl Fn(Dst, usize)) -> Result<Value> {
        let len = checked_volume(shape)?;
        let words = Floats::new(len * element.words(), |words| (0..len).for_each(|index| set(words, index)))?;
        self.push(Operator::Constant(Constant::known_by_content(words)), &[], shape, element)
    }

    /// `at` gives each element from its number.
    pub fn floats(&mut self, shape: &[usize], at: impl Fn(usize) -> f32) -> Result<Value> {
        self.table(ElementType::F32, shape, |words, index| words.set(index, at(index)))
    }

    /// As [`Self::floats`], converted to this type.
    pub fn integers(
        &mut self,
        element: ElementType,
        shape: &[usize],
        at: impl Fn(usize) -> i64,
    ) -> Result<Value> {
        self.table(element, shape, |words, index| match element {
            ElementType::F32 => words.set(index, at(index) as f32),
            ElementType::Bool => words.set(index, f32::from(at(index) != 0)),
            ElementType::I32 => set_integer(words, index, (at(index) as i32).into()),
            ElementType::I64 => set_integer(words, index, at(index)),
        })
    }

    pub fn scalar(&mut self, value: f32) -> Result<Value> {
        self.floats(&[], |_| value)
    }

    pub fn filled(&mut self, element: ElementType, shape: &[usize], value: i64) -> Result<Value> {
        let scalar = self.integers(element, &[], |_| value)?;
        self.expand(scalar, shape)
    }

    /// The float that all its elements are, if it is plainly a constant of one.
    pub(in crate::graph) fn as_scalar(&self, mut value: Value) -> Option<f32> {
        const MAX_VIEWS: usize = 4;
        for _ in 0..=MAX_VIEWS {
            match &self.nodes[value].operator {
                Operator::View(View::Reshape | View::Expand) => value = self.nodes[value].inputs[0],
                Operator::Constant(constant) if constant.words.len() == 1 => return Some(constant.words[0]),
                _ => break,
            }
        }
        None
    }
}
