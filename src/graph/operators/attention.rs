//! Scaled dot-product attention.

use super::Operator;
use crate::graph::lowering::Lowering;
use crate::graph::tensor::{Tensor, row_major};
use crate::graph::{ElementType, Graph, Precision, Result, Value, ensure};
use crate::layers::attention::{Attention, Head, ZeroRows};
use crate::layers::matmul::Word;

#[derive(Clone, Copy, Debug)]
pub struct AttentionOptions {
    pub scale: f32,
    pub is_causal: bool,
    pub zero_rows: ZeroRows,
}

impl Graph {
    /// The operands are `[batch…][position][width]`. The mask is added to the scores.
    pub fn attention(
        &mut self,
        operands: [Value; 3],
        mask: Option<Value>,
        options: AttentionOptions,
    ) -> Result<Value> {
        let mut inputs: Vec<Value> = operands.into_iter().chain(mask).collect();
        self.require_floats(&inputs)?;
        ensure!(options.scale > 0.0 && options.scale.is_finite(), Unsupported, "its scale is not positive");
        let shapes = operands.map(|operand| self.shape(operand).to_vec());
        ensure!(
            shapes.iter().all(|shape| shape.len() > 1 && !shape.contains(&0)),
            Unsupported,
            "an operand is empty"
        );
        let [queries, keys, values] = shapes.each_ref().map(|shape| shape.split_at(shape.len() - 2));
        ensure!(
            queries.1[1] == keys.1[1] && keys.1[0] == values.1[0],
            Invalid,
            "the shapes {shapes:?} do not match"
        );
        let batch = Self::broadcast(&[queries.0, keys.0, values.0])?;
        for (input, sides) in inputs.iter_mut().zip([queries.1, keys.1, values.1, &[queries.1[0], keys.1[0]]])
        {
            *input = self.expand(*input, &[&batch, sides].concat())?;
        }
        let shape = [&batch[..], &[queries.1[0], values.1[1]]].concat();
        self.push(Operator::Attention(options), &inputs, &shape, ElementType::F32)
    }
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, value: Value, options: &AttentionOptions) -> Result<Tensor> {
        let node = &self.graph.nodes[value];
        let rank = node.shape.len();
        let mut reads = (0..3).map(|index| self.operand(value, index)).collect::<Result<Vec<_>>>()?;
        reads.extend(
            node.inputs
                .get(3)
                .map(|&mask| self.suited(mask, &row_major(rank), Tensor::has_dense_rows))
                .transpose()?,
        );
        // Heads that were split off the queries' rows are joined again afterwards, which this order makes a view.
        let mut order = reads[0].order();
        order.sort_by_key(|&axis| axis == rank - 1);
        let result = self.result(value, &order, Tensor::has_dense_rows);
        let mut layer = Attention {
            isa: self.context.isa,
            heads: node.shape[..rank - 2].iter().product(),
            queries: node.shape[rank - 2],
            keys: reads[1].shape[rank - 2],
            widths: [reads[1].shape[rank - 1], node.shape[rank - 1]],
            strides: [0, 1, 2].map(|index| reads[index].matrix_strides()),
            mask_row: reads.get(3).map_or(0, |mask| mask.matrix_strides()[0]),
            output_row: result.matrix_strides()[0],
            scale: options.scale,
            is_causal: options.is_causal,
            zero_rows: options.zero_rows,
            words: [Word::Float; 2],
        };
        if self.graph.precision == Precision::Reduced {
            layer.words = layer.fastest_words();
        }
        let (own, output, name) =
            (reads.clone(), result.clone(), format!("attention keys={} words={:?}", layer.keys, layer.words));
        self.step(name, &reads.iter().collect::<Vec<_>>(), &result, layer.need(self.context), move |run| {
            layer.run(run.context, run.workspace, &|number| {
                let of = |index: usize| run.input(index).skip(own[index].matrix_offset(number));
                let output = run.result.skip(output.matrix_offset(number));
                Head {
                    queries: of(0),
                    keys: of(1),
                    values: of(2),
                    mask: (own.len() > 3).then(|| of(3)),
                    output,
                }
            })
        });
        Ok(result)
    }
}
