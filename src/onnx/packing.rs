//! Replaces a file's weights by the forms that products read, one at a time, so that it is never held twice.

use super::weights::Stored;
use crate::graph::operators::{Contents, MAX_LISTED, PackedMatrix, range_of_bytes, weights_of_products};
use crate::graph::{Graph, Precision, Repacking, Result, Store};
use crate::runtime::Context;
use std::collections::HashMap;
use std::sync::Arc;

/// The graph is the file's survey.
pub fn pack_weights(tensors: &mut [Stored], graph: Graph, store: &Store) -> Result<()> {
    let precision = graph.precision;
    // Rounded weights could not be had back, so those are packed on demand, beside the originals.
    let matrices = if precision == Precision::Reduced { HashMap::new() } else { weights_of_products(&graph) };
    let is_long = |stored: &Stored| stored.shape.iter().product::<usize>() > MAX_LISTED;
    let has_bytes = tensors.iter().any(|stored| range_of_bytes(stored.element).is_some() && is_long(stored));
    let repackings = Some(graph).filter(|_| has_bytes).map(Repacking::all).unwrap_or_default();
    let mut repackings: HashMap<_, _> = repackings.into_iter().map(|each| (each.key(), each)).collect();
    for stored in tensors.iter_mut().filter(|stored| is_long(stored)) {
        let constant = &mut stored.constant;
        if let Some(repacking) = repackings.remove(&constant.key) {
            *constant = repacking.pack(store)?;
        } else if let Some((&source, bytes)) = matrices.get(&constant.key).zip(constant.plain_bytes()) {
            let packed = PackedMatrix::new(&Context::default(), precision, source, bytes)?;
            constant.contents = Contents::Packed(Arc::new(packed));
        }
    }
    Ok(())
}
