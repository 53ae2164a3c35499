//! Puts elements into a copy of a tensor: by their indices, or behind a decoder's cache.

use super::{Lookup, Operator, Selection, expand};
use crate::graph::plan::Planner;
use crate::graph::{ElementType, Graph, MAX_RANK, Node, Result, Side, Value, ensure};
use crate::kernels::element::{Number, with_number};
use crate::layers::cache;
use crate::runtime::Need;
use crate::simd::Src;

/// What becomes of an element and its update.
#[derive(Clone, Copy, Debug, Hash)]
pub enum Join {
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

/// Its operands are the table, the updates and the indices.
#[derive(Hash)]
struct Scatter {
    lookup: Lookup,
    join: Join,
}

pub fn scatter(
    graph: &mut Graph,
    table: Value,
    selection: Selection,
    updates: Value,
    join: Join,
) -> Result<Value> {
    let element = graph.element(table);
    ensure!(graph.element(updates) == element, Invalid, "the types of its operands do not match");
    let given = graph.shape(updates);
    ensure!(
        graph.sides.may_match(&given, &selection.shape),
        Invalid,
        "its updates {} do not suit its indices",
        graph.show(updates)
    );
    let updates = expand(graph, updates, &selection.shape)?;
    // Truth values must stay 0 or 1.
    let join = if let (ElementType::Bool, Join::Add) = (element, join) { Join::Max } else { join };
    let inputs = [vec![table, updates], selection.indices].concat();
    graph.add(Scatter { lookup: selection.lookup, join }, &inputs, element, graph.shape(table))
}

impl Operator for Scatter {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let operands = node.inputs.iter().map(|&input| planner.tensor(input)).collect::<Result<Vec<_>>>()?;
        let result = planner.result(node.value, &operands[0].order(), |_| true)?;
        planner.copy(&operands[0], &result);
        if operands[1].volume() == 0 {
            return Ok(());
        }
        let layer = self.lookup.layer(&operands[1], &result, &operands[2..]);
        let join = self.join;
        planner.step("scatter", &operands[1..], &[result], Need::default(), move |frame| {
            let mut indices = [Src::new(&[]); MAX_RANK];
            (1..frame.input_count()).for_each(|index| indices[index - 1] = frame.input(index));
            with_number!(result.element, T => layer.scatter::<T>(frame.context, frame.input(0), &indices, frame.output(0), |old, new| match join {
                Join::Replace => new,
                Join::Add => old.add(new),
                Join::Mul => old.mul(new),
                Join::Max => old.larger(new),
                Join::Min => old.smaller(new),
            }))
        })
        .detail(format_args!("{join:?}"));
        Ok(())
    }
}

#[derive(Hash)]
struct Append;

/// See [`cache::Append`]. `starts` is a list of `int64`, and the result has `len` positions.
pub fn append(graph: &mut Graph, past: Value, new: Value, starts: Value, len: Side) -> Result<Value> {
    graph.require_floats(&[past, new])?;
    let shapes = [past, new, starts].map(|value| graph.shape(value));
    let fits = match [&shapes[0][..], &shapes[1], &shapes[2]] {
        [&[batch, heads, _, width], &[own_batch, own_heads, _, own_width], &[count]] => {
            graph.sides.may_match(&[batch, batch, heads, width], &[own_batch, count, own_heads, own_width])
        }
        _ => false,
    };
    ensure!(fits, Invalid, "{} does not continue the cache {}", graph.show(new), graph.show(past));
    let mut shape = graph.shape(new);
    shape[2] = len;
    graph.add(Append, &[past, new, starts], ElementType::F32, shape)
}

impl Operator for Append {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let operands =
            node.inputs.iter().map(|&input| planner.row_major(input)).collect::<Result<Vec<_>>>()?;
        let result = planner.dense_result(node.value, &[0, 1, 2, 3])?;
        let layer = cache::Append {
            heads: result.shape[1],
            width: result.shape[3],
            past: operands[0].shape[2],
            new: operands[1].shape[2],
            present: result.shape[2],
        };
        planner.step(
            "append",
            &operands,
            &[result],
            planner.threads_for(result.volume() as f64 / 2.0),
            move |frame| {
                layer.run(frame.context, frame.input(0), frame.input(1), frame.input(2), frame.output(0))
            },
        );
        Ok(())
    }
}
