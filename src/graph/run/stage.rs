//! A model as a tree of graphs.
//!
//! Most models are one *stage*. Where a shape or a branch depends on data, a stage ends: it runs, the value is read as
//! more of the run's [numbers](crate::graph::side), and the next stage is built with those at hand. A *fork* keeps the
//! stages that have been built at one such point, and each of them serves the runs for which its guards hold.
//!
//! A run also has a list of *arrays*. It starts with the inputs, and gains the outputs of each stage. A graph's input is
//! a place in that list.

use super::Array;
use crate::graph::{Compiled, ElementType, Graph, Result, Value, operators};
use crate::runtime::Cache;
use std::sync::Arc;

/// The stages that a fork keeps.
const MAX_STAGES: usize = 16;

/// What is left of a model from some point on.
pub trait Source: Send + Sync {
    /// Builds the next stage for a run with these numbers.
    fn translate(&self, numbers: &[i64]) -> Result<Stage>;
}

pub struct Stage {
    pub compiled: Compiled,
    pub next: Next,
}

/// What follows a stage.
pub enum Next {
    /// Nothing: its outputs are the model's, or those of a loop's turn.
    Finish,
    /// The elements of its first output become numbers.
    Read(Arc<Fork>),
    Loop(Repeat),
}

/// A loop. The stage's first outputs are the most turns, the first condition, and the carried values.
///
/// A turn is given its number, the condition and the carried values. It gives the next condition, the carried values, and
/// values to collect. What follows the loop is given the carried values, and each collection along a new first axis. All
/// that is given is [described](take_described).
pub struct Repeat {
    pub carried: usize,
    /// What each collection is if there is no turn. The first side is zero.
    pub empty_collections: Vec<(ElementType, Vec<usize>)>,
    pub body: Arc<Fork>,
    pub after: Arc<Fork>,
}

/// Appends an array's type, rank and sides to a run's numbers.
pub(super) fn describe(array: &Array, numbers: &mut Vec<i64>) {
    numbers.extend([array.element as i64, array.shape.len() as i64]);
    numbers.extend(array.shape.iter().map(|&side| side as i64));
}

/// The run's next array, whose type, rank and sides are its next numbers.
pub fn take_described(graph: &mut Graph) -> Result<Value> {
    let mut setting = || {
        let number = graph.sides.next_number(true);
        graph.sides.pin(number).map(|number| number as usize)
    };
    let element = ElementType::ALL[setting()?];
    let shape = (0..setting()?).map(|_| graph.sides.next_number(true)).collect();
    operators::input(graph, element, shape)
}

pub struct Fork {
    source: Box<dyn Source>,
    /// The latest comes first.
    stages: Cache<Vec<Arc<Stage>>>,
}

impl Fork {
    pub fn new(source: impl Source + 'static) -> Arc<Self> {
        Arc::new(Self { source: Box::new(source), stages: Cache::default() })
    }

    /// The stage for a run with these numbers, and the value of each of its expressions.
    ///
    /// Building asks the same questions as long as it gets the same answers. So only one stage can suit, whichever runs
    /// came before.
    pub fn select(&self, numbers: &[i64]) -> Result<(Arc<Stage>, Vec<i64>)> {
        let with_sizes =
            |stage: Arc<Stage>| stage.compiled.graph.sides.evaluate(numbers).map(|sizes| (stage, sizes));
        if let Some(found) = self.stages.with(|stages| stages.clone()).into_iter().find_map(with_sizes) {
            return Ok(found);
        }
        let stage = Arc::new(self.source.translate(numbers)?);
        let _oldest = self.stages.with(|stages| {
            stages.insert(0, stage.clone());
            stages.split_off(stages.len().min(MAX_STAGES))
        });
        Ok(with_sizes(stage).expect("its guards were made from these numbers"))
    }
}

/// A long line of stages would otherwise be dropped by as deep a recursion.
impl Drop for Fork {
    fn drop(&mut self) {
        let mut stages = self.stages.with(std::mem::take);
        while let Some(stage) = stages.pop() {
            if let Some(Stage { next: Next::Read(fork) | Next::Loop(Repeat { after: fork, .. }), .. }) =
                Arc::into_inner(stage)
                && let Some(fork) = Arc::into_inner(fork)
            {
                stages.extend(fork.stages.with(std::mem::take));
            }
        }
    }
}
