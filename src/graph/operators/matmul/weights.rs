//! The steady B of a product, packed once for any number of rows.

use super::Product;
use crate::graph::operators::{Constant, Contents, MAX_LISTED, View};
use crate::graph::plan::{Key, Planner};
use crate::graph::{Fingerprint, Graph, Precision, Result, Value};
use crate::layers::matmul::{Matmul, Matrix, Storage, Word};
use crate::runtime::{Bytes, Context, Floats, Subnormals};
use crate::simd::{Dst, Src};
use std::collections::HashMap;
use std::sync::Arc;

/// The word of a packed matrix must not depend on the rows, so it is chosen for this many.
const TYPICAL_ROWS: usize = 128;

pub struct PackedMatrix {
    floats: Floats,
    product: Matmul,
    /// Of the matrix that it was made from.
    strides: [usize; 2],
}

/// How the elements of a product's B are stored.
#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    pub depth: usize,
    pub columns: usize,
    /// They are `[column][depth]`.
    pub is_transposed: bool,
}

impl PackedMatrix {
    pub fn new(context: &Context, precision: Precision, source: Source, bytes: &Bytes) -> Result<Self> {
        let mut product =
            Matmul::new(context.isa, [TYPICAL_ROWS, source.depth, source.columns], Storage::Packed);
        if precision == Precision::Reduced {
            product = product.in_fastest_word();
        }
        let strides = if source.is_transposed { [1, source.depth] } else { [source.columns, 1] };
        let crew =
            context.crew(context.workers_for((source.depth * source.columns) as f64), Subnormals::Flush);
        let floats = Floats::new(product.packed_floats(), |to| {
            product.pack(&crew, &Matrix { data: bytes.src(), strides }, to)
        })?;
        Ok(Self { floats, product, strides })
    }

    pub fn word(&self) -> Word {
        self.product.word
    }

    pub fn floats(&self) -> Src<'_> {
        self.floats.src()
    }

    /// What it was made from. Its word rounds nothing.
    pub fn unpack(&self) -> Result<Bytes> {
        let mut bytes = Bytes::zeroed(self.product.depth * self.product.columns * size_of::<f32>())?;
        self.product
            .unpack(self.floats(), &Matrix { data: Dst::new(&mut bytes).cast(), strides: self.strides });
        Ok(bytes)
    }
}

/// The value that holds the elements of a product's B, and how. Packing takes any strides, so a transpose is not folded.
fn source_of(graph: &Graph, b: Value) -> Option<(Value, Source)> {
    let [depth, columns] = graph.fixed_shape(b)?.try_into().ok()?;
    let is_transposed = matches!(graph.operator(b), Some(View::Permute(_)));
    let stored = if is_transposed { graph.node(b).inputs[0] } else { b };
    (depth > 0 && columns > 0).then_some((stored, Source { depth, columns, is_transposed }))
}

/// A product's B, if it is a constant that was packed for such products.
pub fn packed_matrix(graph: &Graph, b: Value) -> Option<&Arc<PackedMatrix>> {
    let (stored, source) = source_of(graph, b)?;
    let Contents::Packed(packed) = &graph.operator::<Constant>(stored)?.contents else { return None };
    let strides = if source.is_transposed { [1, source.depth] } else { [source.columns, 1] };
    (packed.strides == strides && packed.product.depth == source.depth).then_some(packed)
}

/// The constants of a graph that only serve as the B of products, all in one way. Packing those at once saves a copy.
pub fn weights_of_products(graph: &Graph) -> HashMap<Fingerprint, Source> {
    let mut uses: HashMap<Fingerprint, Option<Source>> = HashMap::new();
    for node in
        graph.nodes.iter().filter(|node| !matches!(graph.operator(node.value), Some(View::Permute(_))))
    {
        for (index, &input) in node.inputs.iter().enumerate() {
            let Some((stored, source)) = source_of(graph, input) else { continue };
            let Some(constant) = graph.operator::<Constant>(stored) else { continue };
            let own = Some(source).filter(|_| index == 1 && graph.operator::<Product>(node.value).is_some());
            uses.entry(constant.key)
                .and_modify(|known| *known = known.filter(|_| *known == own))
                .or_insert(own);
        }
    }
    // Short constants must stay lists.
    let is_long = |source: &Source| source.depth * source.columns > MAX_LISTED;
    uses.into_iter().filter_map(|(key, source)| Some((key, source.filter(is_long)?))).collect()
}

#[derive(Hash)]
struct PackedWeights(Fingerprint, Precision);

impl Key for PackedWeights {
    type Made = PackedMatrix;
}

/// A product's B in packed form, unless it is read where it lies.
pub fn prepared(planner: &Planner, b: Value) -> Result<Option<Arc<PackedMatrix>>> {
    let graph = planner.graph;
    if let Some(packed) = packed_matrix(graph, b) {
        return Ok(Some(packed.clone()));
    }
    let Some((stored, source)) = source_of(graph, b).filter(|_| graph.origin(b).is_steady()) else {
        return Ok(None);
    };
    // A constant that has not been packed yet has another use, as a table of embeddings does. Its rows serve as they are.
    if source.is_transposed
        && graph.operator::<Constant>(stored).is_some()
        && graph.precision != Precision::Reduced
    {
        return Ok(None);
    }
    let pack = || PackedMatrix::new(planner.context, graph.precision, source, &*planner.folded(stored)?);
    let find =
        || planner.request.store.get_or_make(&PackedWeights(graph.fingerprint(b), graph.precision), pack);
    planner.keep(b, 0, find).map(Some)
}
