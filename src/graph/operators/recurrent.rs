//! One direction of a recurrent layer.

use super::{Operator, RightOperand, expand};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::row_major;
use crate::graph::{ElementType, Graph, Node, Result, Type, Value, ensure, refusal};
use crate::layers::matmul::{Matmul, Storage};
use crate::layers::recurrent::{Cell, Recurrent, Settings, Tensors};
use std::sync::Arc;

/// See [`Tensors`].
pub struct RecurrentOperands {
    pub inputs: Value,
    /// `[width][gate · width]`.
    pub weights: Value,
    pub extra: Value,
    pub lengths: Value,
    pub states: Value,
    pub memories: Value,
}

/// Gives the outputs, the last states and the last memories.
pub fn recur(graph: &mut Graph, settings: Settings, operands: RecurrentOperands) -> Result<[Value; 3]> {
    let RecurrentOperands { inputs, weights, extra, lengths, states, memories } = operands;
    graph.require_floats(&[inputs, weights, extra, states, memories])?;
    let misfit = refusal!(Invalid, "the weights {} do not suit its input", graph.show(weights));
    let [steps, sequences, all_gates] = graph.shape(inputs).try_into().map_err(|_| misfit.clone())?;
    let width = graph.sides.div(all_gates, settings.cell.gates().into());
    let whole = graph.sides.mul(width, settings.cell.gates().into());
    let given = [graph.shape(weights), vec![all_gates]].concat();
    graph.sides.may_match(&given, &[width, whole, whole]).then_some(()).ok_or(misfit)?;
    ensure!(graph.element(lengths) == ElementType::I64, Invalid, "its lengths are not integers");
    let mut matrices = [weights; 2];
    if settings.cell == (Cell::Gru { resets_product: false }) {
        let gates = graph.sides.add(width, width);
        matrices = [
            super::slice(graph, weights, 1, 0.into(), gates)?,
            super::slice(graph, weights, 1, gates, width)?,
        ];
    }
    let extra_len =
        if let Cell::Lstm { .. } = settings.cell { graph.sides.mul(width, 3.into()) } else { width };
    let state = [sequences, width];
    let mut inputs = vec![inputs, expand(graph, extra, &[extra_len])?, expand(graph, lengths, &[sequences])?];
    inputs.extend([expand(graph, states, &state)?, expand(graph, memories, &state)?]);
    inputs.extend(matrices);
    let results = [vec![steps, sequences, width], state.into(), state.into()]
        .map(|shape| Type { element: ElementType::F32, shape });
    let outputs = graph.add_node(Arc::new(settings), inputs, results.into())?;
    Ok([outputs, outputs + 1, outputs + 2])
}

impl Operator for Settings {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let (lists, rest) = node.inputs.split_at(3);
        let (first_values, matrices) = rest.split_at(2);
        let mut reads = lists.iter().map(|&input| planner.row_major(input)).collect::<Result<Vec<_>>>()?;
        let mut results = vec![planner.dense_result(node.value, &row_major(3))?];
        for (&first, last) in first_values.iter().zip(node.value + 1..) {
            let from = planner.tensor(first)?;
            results.push(planner.dense_result(last, &row_major(2))?);
            planner.copy(&from, &results[results.len() - 1]);
        }
        let [steps, sequences, width] = [0, 1, 2].map(|axis| results[0].shape[axis]);
        let mut product = |weights: Value, a_row: usize| -> Result<_> {
            // Live weights are read by rows, which suits any share of the sequences.
            if !planner.graph.origin(weights).is_steady() {
                planner.row_major(weights)?;
            }
            let sides = [sequences, width, planner.shape(weights)?[1]];
            let mut product =
                Matmul { a_strides: [a_row, 1], ..Matmul::new(planner.context.isa, sides, Storage::Packed) };
            let weights = RightOperand::plan(planner, weights, &mut product, &mut reads)?;
            Ok((product, weights))
        };
        let (first, first_weights) = product(matrices[0], width)?;
        let (second, second_weights) = product(matrices[1], (self.cell.gates() + 1) * width)?;
        let layer = Recurrent { settings: *self, steps, sequences, width, products: [first, second] };
        planner
            .step("recurrent", &reads, &results, layer.need(planner.context), move |frame| {
                let tensors = Tensors {
                    inputs: frame.input(0),
                    extra: frame.input(1),
                    lengths: frame.input(2),
                    weights: [first_weights.matrix(frame, 0), second_weights.matrix(frame, 0)],
                    outputs: frame.output(0),
                    states: frame.output(1),
                    memories: frame.output(2),
                };
                layer.run(frame.context, frame.workspace, &tensors)
            })
            .detail(format_args!("{:?}", self.cell));
        Ok(())
    }
}
