//! Scaled dot-product attention.

use super::{Operator, Real, View, before_reshape, broadcast, expand, reshape};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{Tensor, row_major, with_innermost};
use crate::graph::{ElementType, Graph, Node, Precision, Result, Shape, Side, Value, ensure};
use crate::layers::attention::{self as layer, Head, ZeroRows};
use crate::layers::matmul::Word;

/// Its operands are the queries, the keys, the values and perhaps a mask, all with the result's batch.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Attention {
    pub scale: Real,
    pub is_causal: bool,
    pub zero_rows: ZeroRows,
}

/// The operands are `[batch…][position][width]`. The mask is added to the scores.
pub fn attention(
    graph: &mut Graph,
    operands: [Value; 3],
    mask: Option<Value>,
    options: Attention,
) -> Result<Value> {
    let mut inputs: Vec<Value> = operands.into_iter().chain(mask).collect();
    graph.require_floats(&inputs)?;
    ensure!(options.scale.0 > 0.0 && options.scale.0.is_finite(), Unsupported, "its scale is not positive");
    operands.iter().try_for_each(|&operand| graph.require_axis(operand, 1))?;
    let mut batches = operands.map(|operand| graph.shape(operand));
    let [queries, keys, values] = batches.each_mut().map(|shape| shape.split_off(shape.len() - 2));
    let fits = graph.sides.may_be_equal(queries[1], keys[1]) && graph.sides.may_be_equal(keys[0], values[0]);
    ensure!(
        fits,
        Invalid,
        "the shapes {} do not match",
        operands.map(|operand| graph.show(operand)).join(", ")
    );
    ensure!(!keys.iter().any(|&side| graph.sides.is_zero(side)), Unsupported, "its keys are empty");
    let batch = broadcast(&mut graph.sides, &batches)?;
    let shape = [&batch[..], &[queries[0], values[1]]].concat();
    let scores = vec![queries[0], keys[0]];
    for (input, matrix) in inputs.iter_mut().zip([queries, keys, values, scores]) {
        *input = expand(graph, *input, &[&batch[..], &matrix].concat())?;
    }
    if let Some([keys, values]) =
        repeated_heads(graph, operands[1]).zip(repeated_heads(graph, operands[2])).map(<[_; 2]>::from)
        && let grouped = batch_of(graph, keys)
        && grouped == batch_of(graph, values)
        && batches.iter().all(|own| *own == batch)
    {
        inputs[1..3].copy_from_slice(&[keys, values]);
        for input in &mut inputs {
            *input = with_batch(graph, *input, &grouped)?;
        }
    }
    let own = [&batch_of(graph, inputs[0]), &shape[batch.len()..]].concat();
    let result = graph.add(options, &inputs, ElementType::F32, own)?;
    reshape(graph, result, &shape)
}

fn batch_of(graph: &Graph, x: Value) -> Shape {
    graph.shape(x)[..graph.rank(x) - 2].to_vec()
}

fn with_batch(graph: &mut Graph, x: Value, batch: &[Side]) -> Result<Value> {
    let shape = [batch, &graph.shape(x)[graph.rank(x) - 2..]].concat();
    reshape(graph, x, &shape)
}

/// The view that repeats its matrices for a group of heads. Joining the group's axis to another would take a copy.
fn repeated_heads(graph: &Graph, mut x: Value) -> Option<Value> {
    const MAX_VIEWS: usize = 8;
    let mut is_transposed = false;
    for _ in 0..MAX_VIEWS {
        let rank = graph.rank(x);
        match graph.operator(x)? {
            View::Expand if !is_transposed && rank > 2 => return Some(x),
            View::Reshape
                if graph.shape(before_reshape(graph, x)).last_chunk::<2>()
                    == graph.shape(x).last_chunk::<2>() => {}
            View::Permute(order) if order[..rank - 2].iter().copied().eq(0..rank - 2) => {
                is_transposed ^= true
            }
            _ => return None,
        }
        x = graph.node(x).inputs[0];
    }
    None
}

impl Operator for Attention {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let mut queries = planner.tensor(node.inputs[0])?;
        let mut keys = planner.tensor(node.inputs[1])?;
        let mut values = planner.tensor(node.inputs[2])?;
        let rank = queries.rank();
        let dense_mask = |&mask: &Value| planner.suited(mask, &row_major(rank), Tensor::has_dense_rows);
        let mut mask = node.inputs.get(3).map(dense_mask).transpose()?;
        // Heads that were split off the queries' rows are joined again afterwards, which this order makes a view.
        let mut result =
            planner.result(node.value, &with_innermost(queries.order(), rank - 1), Tensor::has_dense_rows)?;
        // The single queries of heads that share their keys go together, so that a cache is read once.
        if let Some(group) = rank.checked_sub(3)
            && [keys, values].iter().all(|tensor| tensor.strides[group] == 0)
            && queries.matrix_sides()[0] == 1
            && !self.is_causal
        {
            for tensor in [&mut queries, &mut result].into_iter().chain(&mut mask) {
                tensor.shape.swap(group, group + 1);
                tensor.strides.swap(group, group + 1);
            }
            keys.shape[group] = 1;
            values.shape[group] = 1;
        }
        let mut layer = layer::Attention {
            isa: planner.context.isa,
            heads: result.shape[..rank - 2].iter().product(),
            queries: queries.matrix_sides()[0],
            keys: keys.matrix_sides()[0],
            widths: [keys, values].map(|tensor| tensor.matrix_sides()[1]),
            strides: [queries, keys, values].map(|tensor| tensor.matrix_strides()),
            mask_row: mask.map_or(0, |mask| mask.matrix_strides()[0]),
            output_row: result.matrix_strides()[0],
            scale: self.scale.0,
            is_causal: self.is_causal,
            zero_rows: self.zero_rows,
            words: [Word::Float; 2],
        };
        if planner.graph.precision == Precision::Reduced {
            layer.words = layer.fastest_words();
        }
        let reads = [&queries, &keys, &values].into_iter().chain(&mask);
        planner
            .step("attention", reads, &[result], layer.need(planner.context), move |frame| {
                layer.run(frame.context, frame.workspace, &|number| Head {
                    queries: frame.input(0).skip(queries.matrix_offset(number)),
                    keys: frame.input(1).skip(keys.matrix_offset(number)),
                    values: frame.input(2).skip(values.matrix_offset(number)),
                    mask: mask.as_ref().map(|mask| frame.input(3).skip(mask.matrix_offset(number))),
                    output: frame.output(0).skip(result.matrix_offset(number)),
                })
            })
            .detail(format_args!("keys={} words={:?}", layer.keys, layer.words));
        Ok(())
    }
}
