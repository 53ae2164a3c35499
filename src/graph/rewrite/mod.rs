//! The passes that fuse a graph, once for all sizes. A pass changes rounding and never meaning, and leaves alone what it
//! cannot prove. It changes no node: it adds new ones, and says which value takes the place of an old one.

mod attention;
mod chains;
mod conversions;
mod epilogues;
mod integers;
mod matching;
mod patterns;
mod phases;

pub use integers::fuse as fuse_integers;

use super::{Graph, Input, Result, Value};

/// What a pass knows besides the graph.
struct Uses<'a> {
    /// How many nodes and outputs read each value.
    counts: Vec<usize>,
    steady_inputs: &'a [Input<'a>],
}

impl Uses<'_> {
    /// Whether nothing but one node sees it.
    fn is_private(&self, value: Value) -> bool {
        self.counts.get(value).is_none_or(|&count| count <= 1)
    }

    fn add(&mut self, value: Value, count: usize) {
        self.counts.resize(self.counts.len().max(value + 1), 0);
        self.counts[value] += count;
    }
}

/// Gives a node that can take the place of this one, by their first results. The pass has seen all that comes before it.
type Pass = fn(&mut Graph, Value, &Uses) -> Result<Option<Value>>;

const PASSES: [Pass; 7] = [
    conversions::fuse,
    phases::fuse,
    |graph, value, _| fuse_integers(graph, value),
    patterns::fuse,
    attention::fuse,
    epilogues::fuse,
    chains::fuse,
];

/// Gives the outputs' successors.
pub fn rewrite(graph: &mut Graph, outputs: &[Value], steady_inputs: &[Input]) -> Result<Vec<Value>> {
    PASSES.into_iter().try_fold(outputs.to_vec(), |outputs, pass| run(graph, pass, &outputs, steady_inputs))
}

fn run(graph: &mut Graph, pass: Pass, outputs: &[Value], steady_inputs: &[Input]) -> Result<Vec<Value>> {
    let order = graph.ancestors(outputs, |_| false);
    let mut old_counts = vec![0; graph.makers.len()];
    order
        .iter()
        .flat_map(|&value| &graph.node(value).inputs)
        .chain(outputs)
        .for_each(|&value| old_counts[value] += 1);
    let mut uses = Uses { counts: Vec::new(), steady_inputs };
    let mut successors: Vec<Value> = (0..old_counts.len()).collect();
    for value in order {
        let result_count = graph.node(value).results.len();
        let inputs = graph.node(value).inputs.iter().map(|&input| successors[input]).collect();
        let mut successor = graph.with_inputs(value, inputs)?;
        successor = pass(graph, successor, &uses)?.unwrap_or(successor);
        for result in 0..result_count {
            successors[value + result] = successor + result;
            uses.add(successor + result, old_counts[value + result]);
        }
    }
    Ok(outputs.iter().map(|&output| successors[output]).collect())
}
