//! Products of floats with weights of 4 or 8 bits in blocks, which stay as the file has them.

use super::{Operator, reshape};
use crate::graph::plan::Planner;
use crate::graph::{ElementType, Graph, Node, Result, Value, ensure};
use crate::kernels::coded::Coded;
use crate::layers::quantised::CodedProduct;

/// See [`Coded`].
pub struct CodedWeights {
    pub bits: usize,
    /// The input may be rounded to 8 bits.
    pub may_round: bool,
    /// `[column][block][byte]`. A block has a power of two of bytes, and at least 4.
    pub codes: Value,
    /// Floats, as `[column][block]`.
    pub scales: Value,
    pub zeros: Option<Value>,
}

/// Its operands are the rows, the codes, the scales and perhaps the zero points.
#[derive(Hash)]
struct MultiplyCoded {
    bits: usize,
    may_round: bool,
}

/// The last axis of `x` is no longer than a column's codes.
pub fn coded_matmul(graph: &mut Graph, x: Value, weights: CodedWeights) -> Result<Value> {
    graph.require_floats(&[x, weights.scales])?;
    graph.require_axis(x, 0)?;
    ensure!(graph.element(weights.codes) == ElementType::U8, Invalid, "its weights are not uint8");
    let mut shape = graph.shape(x);
    let columns = graph.shape(weights.codes)[0];
    let depth = shape.pop().expect("it has an axis");
    let rows = graph.sides.product(&shape);
    let mut inputs = vec![reshape(graph, x, &[rows, depth])?, weights.codes, weights.scales];
    inputs.extend(weights.zeros);
    let product = graph.add(
        MultiplyCoded { bits: weights.bits, may_round: weights.may_round },
        &inputs,
        ElementType::F32,
        vec![rows, columns],
    )?;
    shape.push(columns);
    reshape(graph, product, &shape)
}

impl Operator for MultiplyCoded {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let reads = node.inputs.iter().map(|&input| planner.row_major(input)).collect::<Result<Vec<_>>>()?;
        let c = planner.dense_result(node.value, &[0, 1])?;
        let Self { bits, may_round } = *self;
        let blocks = reads[1].shape[1];
        let block_words = reads[1].shape[2] / size_of::<u32>();
        let [rows, depth] = reads[0].matrix_sides();
        let layer = CodedProduct {
            isa: planner.context.isa,
            rows,
            depth,
            columns: c.shape[1],
            bits,
            may_round,
            row_words: blocks * block_words,
        };
        planner
            .step("coded product", &reads, &[c], layer.need(planner.context), move |frame| {
                let zeros = (frame.input_count() > 3).then(|| frame.input(3));
                let weights = Coded {
                    staging: layer.staging(),
                    blocks,
                    block_words,
                    words: frame.input(1),
                    scales: frame.input(2),
                    zeros,
                };
                layer.run(frame.context, frame.workspace, frame.input(0), &weights, frame.output(0))
            })
            .detail(format_args!("depth={depth} {:?}", layer.staging()));
        Ok(())
    }
}
