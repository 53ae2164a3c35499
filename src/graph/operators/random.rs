//! Random numbers.

use super::{Operator, apply, apply_to_scalar, negate};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::row_major;
use crate::graph::{ElementType, Graph, Node, Origin, Result, Shape, Value};
use crate::layers::elementwise::Operation::{Add, Cos, Log, Mul, Sqrt};
use crate::layers::random::fill_uniformly;
use crate::runtime::Need;
use std::hash::{BuildHasher, RandomState};

#[derive(Clone, Copy, Hash)]
pub struct Random {
    /// Without one, each run gives other numbers.
    pub seed: Option<u32>,
    /// Operators with different ones are independent.
    pub stream: usize,
}

/// From 0 up to 1.
pub fn uniform(graph: &mut Graph, random: Random, shape: Shape) -> Result<Value> {
    graph.add(random, &[], ElementType::F32, shape)
}

/// With mean 0 and variance 1, by the formula of Box and Muller.
pub fn normal(graph: &mut Graph, random: Random, shape: Shape) -> Result<Value> {
    let share = uniform(graph, random, shape.clone())?;
    let negated = negate(graph, share)?;
    let positive = apply_to_scalar(graph, Add, negated, 1.0)?;
    let logarithm = apply(graph, Log, &[positive])?;
    let squared = apply_to_scalar(graph, Mul, logarithm, -2.0)?;
    let radius = apply(graph, Sqrt, &[squared])?;
    let turn = uniform(graph, Random { stream: !random.stream, ..random }, shape)?;
    let angle = apply_to_scalar(graph, Mul, turn, std::f32::consts::TAU)?;
    let cosine = apply(graph, Cos, &[angle])?;
    apply(graph, Mul, &[radius, cosine])
}

impl Operator for Random {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let result = planner.dense_result(node.value, &row_major(planner.graph.rank(node.value)))?;
        let Self { seed, stream } = *self;
        planner.step("random", [], &[result], Need::default(), move |frame| {
            let given = seed.map(|seed| u64::from(seed) << u32::BITS | u64::from(stream as u32));
            fill_uniformly(given.unwrap_or_else(|| RandomState::new().hash_one(stream)), frame.output(0));
            Ok(())
        });
        Ok(())
    }

    fn origin(&self) -> Origin {
        Origin::Data
    }
}
