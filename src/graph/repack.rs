//! Packs a model's quantised constants while it loads, so that their originals can go.

use super::operators::{Constant, Contents, Packed, WayBack};
use super::plan::fold::fold_alone;
use super::rewrite::fuse_integers;
use super::{Fingerprint, Graph, Node, Result, Store, Value};
use std::collections::HashSet;
use std::sync::Arc;

/// Smaller constants may have to stay lists, and save nothing.
const MIN_ELEMENTS: usize = 4096;

/// One constant, and just the nodes that pack it.
pub struct Repacking {
    graph: Graph,
    packed: Value,
    way_back: WayBack,
}

impl Repacking {
    /// For each constant that a layer of bytes or of codes reads.
    pub fn all(mut graph: Graph) -> Vec<Self> {
        for value in 0..graph.makers.len() {
            // What fails here fails again in the graph that is run, and is reported then.
            let _ = fuse_integers(&mut graph, value);
        }
        let mut keys = HashSet::new();
        let mut all = Vec::new();
        for value in 0..graph.makers.len() {
            let is_large =
                graph.fixed_shape(value).is_some_and(|shape| shape.iter().product::<usize>() >= MIN_ELEMENTS);
            if graph.operator::<Packed>(value).is_some()
                && graph.origin(value).is_steady()
                && is_large
                && let Some(way_back) = WayBack::from(&mut graph, value)
                && keys.insert(way_back.key)
            {
                let (part, roots) =
                    graph.extract(&graph.ancestors(&[value], |_| false), &[value], Node::clone);
                all.push(Self { graph: part, packed: roots[0], way_back });
            }
        }
        all
    }

    pub fn key(&self) -> Fingerprint {
        self.way_back.key
    }

    /// Any graph that uses `store` finds the packed form there, for as long as the constant lives.
    pub fn pack(self, store: &Store) -> Result<Constant> {
        let packed = fold_alone(&self.graph, self.packed, store, &[])?;
        Ok(Constant { key: self.key(), contents: Contents::Rearranged(packed, Arc::new(self.way_back)) })
    }
}
