//! Products of floats with weights of 4 or 8 bits in blocks, which stay that small.

use super::{Operator, flatten_from, in_panels, reshape, unsqueeze};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::Tensor;
use crate::graph::run::Frame;
use crate::graph::{ElementType, Graph, Node, Result, Value, ensure};
use crate::kernels::coded::{Coded, Coding};
use crate::layers::quantised::{CodedOperands, CodedProduct};

/// See [`Coded`].
pub struct CodedWeights {
    pub bits: usize,
    /// The input may be rounded to 8 bits.
    pub may_round: bool,
    /// `[column][block][byte]`. A block has whole words.
    pub codes: Value,
    /// Floats, as `[column][block]`.
    pub scales: Value,
    pub zeros: Option<Value>,
}

impl CodedWeights {
    /// The codes, the scales and perhaps the zero points.
    pub(super) fn pack(&self, graph: &mut Graph) -> Result<Vec<Value>> {
        graph.require_floats(&[self.scales])?;
        ensure!(graph.element(self.codes) == ElementType::U8, Invalid, "its weights are not uint8");
        let codes = flatten_from(graph, self.codes, 1)?;
        let lists = [(codes, size_of::<u32>()), (self.scales, 1)]
            .into_iter()
            .chain(self.zeros.map(|zeros| (zeros, 1)));
        lists
            .map(|(list, step_len)| unsqueeze(graph, list, 0).and_then(|one| in_panels(graph, one, step_len)))
            .collect()
    }
}

/// Where a step finds the operands that [`CodedWeights::pack`] gave. They are its last.
#[derive(Clone, Copy)]
pub(super) struct CodedOperand {
    pub coding: Coding,
    first: usize,
}

impl CodedOperand {
    pub fn plan(
        planner: &mut Planner,
        bits: usize,
        packed: &[Value],
        reads: &mut Vec<Tensor>,
    ) -> Result<Self> {
        const STEPS: usize = 2;
        let first = reads.len();
        for &operand in packed {
            reads.push(planner.row_major(operand)?);
        }
        let words = reads[first].shape[STEPS];
        let blocks = reads[first + 1].shape[STEPS];
        Ok(Self { coding: Coding { bits, blocks, block_words: words / blocks }, first })
    }

    pub fn weights<'a>(&self, frame: &Frame<'_, 'a>) -> Coded<'a> {
        let zeros = (frame.input_count() > self.first + 2).then(|| frame.input(self.first + 2));
        Coded {
            coding: self.coding,
            words: frame.input(self.first),
            scales: frame.input(self.first + 1),
            zeros,
        }
    }
}

/// Its operands are the rows, and then the packed weights.
#[derive(Hash)]
struct MultiplyCoded {
    bits: usize,
    may_round: bool,
}

/// The last axis of `x` is no longer than a column's codes.
pub fn coded_matmul(graph: &mut Graph, x: Value, weights: CodedWeights) -> Result<Value> {
    graph.require_floats(&[x])?;
    graph.require_axis(x, 0)?;
    let mut shape = graph.shape(x);
    let columns = graph.shape(weights.codes)[0];
    let depth = shape.pop().expect("it has an axis");
    let rows = graph.sides.product(&shape);
    shape.push(columns);
    if graph.sides.is_zero(depth) {
        return super::filled(graph, ElementType::F32, &shape, 0);
    }
    let inputs = [vec![reshape(graph, x, &[rows, depth])?], weights.pack(graph)?].concat();
    let operator = MultiplyCoded { bits: weights.bits, may_round: weights.may_round };
    let product = graph.add(operator, &inputs, ElementType::F32, vec![rows, columns])?;
    reshape(graph, product, &shape)
}

impl Operator for MultiplyCoded {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let mut reads = vec![planner.row_major(node.inputs[0])?];
        let coded = CodedOperand::plan(planner, self.bits, &node.inputs[1..], &mut reads)?;
        let c = planner.dense_result(node.value, &[0, 1])?;
        let [rows, depth] = reads[0].matrix_sides();
        let columns = c.shape[1];
        let layer = CodedProduct {
            isa: planner.context.isa,
            rows,
            depth,
            columns,
            coding: coded.coding,
            may_round: self.may_round,
        };
        planner
            .step("coded product", &reads, &[c], layer.need(planner.context), move |frame| {
                let operands = CodedOperands {
                    a: frame.input(0),
                    weights: coded.weights(frame),
                    c: frame.output(0),
                    is_streamed: layer.rows == 1,
                    c_row: columns,
                };
                layer.run(frame.context, frame.workspace, &operands)
            })
            .detail(format_args!("depth={depth} staging={:?}", layer.staging()));
        Ok(())
    }
}
