//! The steady B of a product, packed once for any number of rows.

use super::Product;
use crate::graph::operators::{Constant, Contents, MAX_LISTED, View, before_widening};
use crate::graph::plan::{Key, Planner};
use crate::graph::{ElementType, Fingerprint, Graph, Precision, Result, Value};
use crate::layers::matmul::{Matmul, Matrix, Storage};
use crate::runtime::{Bytes, Context, Subnormals};
use crate::simd::{Dst, Src};
use half::f16;
use std::collections::HashMap;
use std::sync::Arc;

/// The word of a packed matrix must not depend on the rows, so it is chosen for this many.
const TYPICAL_ROWS: usize = 128;

pub struct PackedMatrix {
    bytes: Bytes,
    product: Matmul,
    source: Source,
}

/// How the elements of a product's B are stored.
#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    pub depth: usize,
    pub columns: usize,
    /// They are `[column][depth]`.
    pub is_transposed: bool,
    /// Floats, or halves that stay so.
    pub element: ElementType,
}

impl Source {
    fn strides(&self) -> [usize; 2] {
        if self.is_transposed { [1, self.depth] } else { [self.columns, 1] }
    }
}

impl PackedMatrix {
    pub fn new(context: &Context, precision: Precision, source: Source, elements: &Bytes) -> Result<Self> {
        let storage =
            if source.element == ElementType::F16 { Storage::PackedHalves } else { Storage::Packed };
        let mut product = Matmul::new(context.isa, [TYPICAL_ROWS, source.depth, source.columns], storage);
        if precision == Precision::Reduced {
            product = product.in_fastest_word();
        }
        let mut bytes = Bytes::zeroed(product.packed_floats().saturating_mul(source.element.size()))?;
        let to = Dst::new(&mut bytes);
        if storage == Storage::PackedHalves {
            product.pack_halves(elements.src(), source.strides(), to);
        } else {
            let workers = context.workers_for((source.depth * source.columns) as f64);
            let b = Matrix { data: elements.src(), strides: source.strides() };
            product.pack(&context.crew(workers, Subnormals::Flush), &b, to.cast());
        }
        Ok(Self { bytes, product, source })
    }

    /// Tells a product how to read it.
    pub fn serve(&self, product: &mut Matmul) {
        product.word = self.product.word;
        product.b = self.product.b;
    }

    pub fn words(&self) -> Src<'_> {
        self.bytes.src()
    }

    /// Whether any weight passes a test. Its word rounds nothing.
    pub fn has_weight(&self, test: impl Fn(f32) -> bool) -> bool {
        if self.source.element == ElementType::F16 {
            return bytemuck::cast_slice(&self.bytes).iter().map(|&half| f16::to_f32(half)).any(test);
        }
        bytemuck::cast_slice(&self.bytes).iter().copied().any(test)
    }

    /// What it was made from. Its word rounds nothing.
    pub fn unpack(&self) -> Result<Bytes> {
        let Source { depth, columns, element, .. } = self.source;
        let mut elements = Bytes::zeroed(depth * columns * element.size())?;
        self.product.unpack(element.size(), self.bytes.src(), Dst::new(&mut elements), self.source.strides());
        Ok(elements)
    }
}

/// The value that holds the elements of a product's B, and how. Neither a transpose nor a widening is folded for it.
fn source_of(graph: &Graph, b: Value) -> Option<(Value, Source)> {
    let [depth, columns] = graph.fixed_shape(b)?.try_into().ok()?;
    // Words that round are made from floats.
    let narrowest =
        |x: Value| if graph.precision == Precision::Reduced { x } else { before_widening(graph, x) };
    let matrix = narrowest(b);
    let is_transposed = matches!(graph.operator(matrix), Some(View::Permute(_)));
    let stored = if is_transposed { narrowest(graph.node(matrix).inputs[0]) } else { matrix };
    let source = Source { depth, columns, is_transposed, element: graph.element(stored) };
    (depth > 0 && columns > 0).then_some((stored, source))
}

/// A product's B, if it is a constant that was packed for such products.
pub fn packed_matrix(graph: &Graph, b: Value) -> Option<&Arc<PackedMatrix>> {
    let (stored, source) = source_of(graph, b)?;
    let Contents::Packed(packed) = &graph.operator::<Constant>(stored)?.contents else { return None };
    (packed.source == source).then_some(packed)
}

/// The constants of a graph that only serve as the B of products, all in one way. Packing those at once saves a copy.
pub fn weights_of_products(graph: &Graph) -> HashMap<Fingerprint, Source> {
    let only_passes_on = |value: Value| {
        matches!(graph.operator(value), Some(View::Permute(_))) || before_widening(graph, value) != value
    };
    let mut uses: HashMap<Fingerprint, Option<Source>> = HashMap::new();
    for node in graph.nodes.iter().filter(|node| !only_passes_on(node.value)) {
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
        && source.element == ElementType::F32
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
