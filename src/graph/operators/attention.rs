//! Scaled dot-product attention.

use super::{Operator, Real, broadcast, expand};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{Tensor, row_major, with_innermost};
use crate::graph::{ElementType, Graph, Node, Precision, Result, Value, ensure};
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
    graph.add(options, &inputs, ElementType::F32, shape)
}

impl Operator for Attention {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let queries = planner.tensor(node.inputs[0])?;
        let keys = planner.tensor(node.inputs[1])?;
        let values = planner.tensor(node.inputs[2])?;
        let rank = queries.rank();
        let mask = node
            .inputs
            .get(3)
            .map(|&mask| planner.suited(mask, &row_major(rank), Tensor::has_dense_rows))
            .transpose()?;
        // Heads that were split off the queries' rows are joined again afterwards, which this order makes a view.
        let result =
            planner.result(node.value, &with_innermost(queries.order(), rank - 1), Tensor::has_dense_rows)?;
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
