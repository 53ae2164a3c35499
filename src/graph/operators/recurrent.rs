//! One direction of a recurrent layer.

use super::coded::CodedOperand;
use super::{CodedWeights, Operator, RightOperand, expand};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{Tensor, row_major};
use crate::graph::run::Frame;
use crate::graph::{ElementType, Graph, Node, Result, Type, Value, ensure, refusal};
use crate::layers::matmul::{Matmul, Storage};
use crate::layers::quantised::CodedProduct;
use crate::layers::recurrent::{Cell, Recurrent, Settings, StateProduct, StateWeights, Tensors};
use std::sync::Arc;

/// The place of the weights among its operands.
const WEIGHTS: usize = 5;

/// Its operands are the inputs, the extra terms, the lengths, the two first values, and the weights.
#[derive(Clone, Copy, Hash)]
pub struct Recurrence {
    settings: Settings,
    /// Without it the weights are a matrix for each product.
    code_bits: Option<usize>,
}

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
    let outputs =
        graph.add_node(Arc::new(Recurrence { settings, code_bits: None }), inputs, results.into())?;
    Ok([outputs, outputs + 1, outputs + 2])
}

/// The weights of a recurrent layer that has one product in floats.
pub fn state_weights(graph: &Graph, layer: Value) -> Option<Value> {
    graph.operator::<Recurrence>(layer).filter(|own| own.code_bits.is_none())?;
    let matrices = &graph.node(layer).inputs[WEIGHTS..];
    (matrices[0] == matrices[1]).then_some(matrices[0])
}

/// That layer, with codes in the place of its [`state_weights`].
pub fn with_coded_state_weights(graph: &mut Graph, layer: Value, weights: &CodedWeights) -> Result<Value> {
    let Recurrence { settings, .. } = *graph.operator(layer).expect("it has state weights");
    let Node { mut inputs, results, .. } = graph.node(layer).clone();
    inputs.splice(WEIGHTS.., weights.pack(graph)?);
    graph.add_node(Arc::new(Recurrence { settings, code_bits: Some(weights.bits) }), inputs, results)
}

/// How a step gets at the weights of its two products.
enum WeightOperands {
    Floats(Box<[RightOperand; 2]>),
    Coded(CodedOperand),
}

impl WeightOperands {
    fn of<'a, 'run: 'a>(&'a self, frame: &Frame<'_, 'run>) -> [StateWeights<'a>; 2] {
        match self {
            Self::Floats(matrices) => {
                matrices.each_ref().map(|matrix| StateWeights::Floats(matrix.matrix(frame, 0)))
            }
            Self::Coded(coded) => [StateWeights::Coded(coded.weights(frame)); 2],
        }
    }
}

impl Recurrence {
    fn products(
        &self,
        planner: &mut Planner,
        weights: &[Value],
        states: &Tensor,
        reads: &mut Vec<Tensor>,
    ) -> Result<([StateProduct; 2], WeightOperands)> {
        let isa = planner.context.isa;
        let [rows, depth] = states.matrix_sides();
        let gates = self.settings.cell.gates();
        if let Some(bits) = self.code_bits {
            let coded = CodedOperand::plan(planner, bits, weights, reads)?;
            let product = CodedProduct {
                isa,
                rows,
                depth,
                columns: gates * depth,
                coding: coded.coding,
                may_round: false,
            };
            return Ok(([StateProduct::Coded(product); 2], WeightOperands::Coded(coded)));
        }
        let mut product = |weights: Value, a_row: usize| -> Result<_> {
            // Live weights are read by rows, which suits any share of the sequences.
            if !planner.graph.origin(weights).is_steady() {
                planner.row_major(weights)?;
            }
            let sides = [rows, depth, planner.shape(weights)?[1]];
            let mut product = Matmul { a_strides: [a_row, 1], ..Matmul::new(isa, sides, Storage::Packed) };
            let weights = RightOperand::plan(planner, weights, &mut product, reads)?;
            Ok((StateProduct::Floats(product), weights))
        };
        let (first, first_weights) = product(weights[0], depth)?;
        let (second, second_weights) = product(weights[1], (gates + 1) * depth)?;
        Ok(([first, second], WeightOperands::Floats(Box::new([first_weights, second_weights]))))
    }
}

impl Operator for Recurrence {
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
        let (products, weights) = self.products(planner, matrices, &results[1], &mut reads)?;
        let layer = Recurrent { settings: self.settings, steps, sequences, width, products };
        planner
            .step("recurrent", &reads, &results, layer.need(planner.context), move |frame| {
                let tensors = Tensors {
                    inputs: frame.input(0),
                    extra: frame.input(1),
                    lengths: frame.input(2),
                    weights: weights.of(frame),
                    outputs: frame.output(0),
                    states: frame.output(1),
                    memories: frame.output(2),
                };
                layer.run(frame.context, frame.workspace, &tensors)
            })
            .detail(format_args!("{:?} code_bits={:?}", self.settings.cell, self.code_bits));
        Ok(())
    }
}
