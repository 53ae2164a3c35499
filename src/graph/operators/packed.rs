//! Quantised weights in the order that a kernel reads. The packing is said in views, so it is folded like anything steady,
//! and it can be undone.

use super::{Concat, Constant, Margins, Operator, PadMode, View};
use super::{has_other_sign, number, pad, permute, reshape, slice, with_other_sign};
use crate::graph::plan::Planner;
use crate::graph::plan::fold::fold_alone;
use crate::graph::plan::tensor::{inverse, row_major};
use crate::graph::{Fingerprint, Graph, Node, Result, Shape, Side, Store, Type, Value};
use crate::runtime::Bytes;
use crate::simd::PANEL;
use std::sync::Arc;

/// A dense copy.
#[derive(Hash)]
pub struct Packed;

impl Operator for Packed {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let from = planner.tensor(node.inputs[0])?;
        let to = planner.dense_result(node.value, &row_major(from.rank()))?;
        planner.copy(&from, &to);
        Ok(())
    }
}

/// Appends zeros along one axis, up to a multiple of `unit`.
pub fn in_whole_units(graph: &mut Graph, x: Value, axis: usize, unit: usize) -> Result<Value> {
    let side = graph.shape(x)[axis];
    let units = graph.sides.div_ceil(side, unit.into());
    let whole = graph.sides.mul(units, unit.into());
    let mut margins = vec![Margins { before: Side::ZERO, after: Side::ZERO }; graph.rank(x)];
    margins[axis].after = graph.sides.sub(whole, side);
    let zero = number(graph, graph.element(x), Side::ZERO)?;
    pad(graph, x, &margins, PadMode::Constant(zero))
}

/// `[matrix][column][depth]` becomes `[matrix][panel][step][column][element]`, in steps of `step_len` elements.
pub fn in_panels(graph: &mut Graph, columns: Value, step_len: usize) -> Result<Value> {
    let padded = in_whole_units(graph, columns, 1, PANEL)?;
    let shape = graph.shape(padded);
    let panels = graph.sides.div(shape[1], PANEL.into());
    let steps = graph.sides.div(shape[2], step_len.into());
    let split = reshape(graph, padded, &[shape[0], panels, PANEL.into(), steps, step_len.into()])?;
    let view = permute(graph, split, &[0, 1, 3, 2, 4])?;
    graph.add(Packed, &[view], graph.element(view), graph.shape(view))
}

/// Undoes one node on the way from a constant to its packed form.
enum Undo {
    Reshape(Shape),
    Permute(Vec<usize>),
    Padding { axis: usize, kept: Side },
    OtherSign,
}

/// The way back from a packed value to the constant that it is made of.
pub struct WayBack {
    /// That of the constant.
    pub key: Fingerprint,
    packed: Type,
    steps: Vec<Undo>,
}

impl WayBack {
    /// Unless the way loses elements, or does not start at a constant.
    pub fn from(graph: &mut Graph, packed: Value) -> Option<Self> {
        let mut steps = Vec::new();
        let mut value = graph.node(packed).inputs[0];
        while let Some(&before) = graph.node(value).inputs.first() {
            let shape = graph.shape(before);
            steps.push(match (graph.operator(value), graph.operator(value)) {
                (Some(View::Reshape), _) => Undo::Reshape(shape),
                (Some(View::Permute(order)), _) => Undo::Permute(inverse(order).to_vec()),
                (_, Some(&Concat { axis })) => Undo::Padding { axis, kept: shape[axis] },
                _ => has_other_sign(graph, value).then_some(Undo::OtherSign)?,
            });
            value = before;
        }
        let key = graph.operator::<Constant>(value)?.key;
        Some(Self { key, packed: Type { element: graph.element(packed), shape: graph.shape(packed) }, steps })
    }

    /// The constant's elements.
    pub fn follow(&self, packed: &Arc<Bytes>) -> Result<Arc<Bytes>> {
        let graph = &mut Graph::default();
        let constant = Constant::known_as(self.key, packed.clone());
        let mut value = graph.add(constant, &[], self.packed.element, self.packed.shape.clone())?;
        for step in &self.steps {
            value = match step {
                Undo::Reshape(shape) => reshape(graph, value, shape),
                Undo::Permute(order) => permute(graph, value, order),
                Undo::Padding { axis, kept } => slice(graph, value, *axis, Side::ZERO, *kept),
                Undo::OtherSign => with_other_sign(graph, value),
            }?;
        }
        fold_alone(graph, value, &Store::default(), &[])
    }
}
