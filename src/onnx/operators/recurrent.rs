//! `RNN`, `GRU` and `LSTM`, in any direction and layout.

use super::arithmetic::plus;
use crate::Function;
use crate::graph::operators::{self as ops, RecurrentOperands};
use crate::graph::{ElementType, Graph, Result, Side, Value, ensure, refusal};
use crate::layers::elementwise::Operation::{self, Softplus, Tanh};
use crate::layers::recurrent::{Cell, Settings};
use crate::onnx::call::Call;
use crate::onnx::proto::text;

const SIGMOID: Operation = Operation::Function(Function::Sigmoid);

/// The places of the inputs.
const WEIGHTS: usize = 1;
const STATE_WEIGHTS: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const STATES: usize = 5;
const MEMORIES: usize = 6;
const PEEPHOLES: usize = 7;

pub fn plain(call: &mut Call) -> Result<Value> {
    layer(call, Cell::Plain, &[Tanh])
}

pub fn gru(call: &mut Call) -> Result<Value> {
    layer(call, Cell::Gru { resets_product: call.flag("linear_before_reset")? }, &[SIGMOID, Tanh])
}

pub fn lstm(call: &mut Call) -> Result<Value> {
    layer(call, Cell::Lstm { couples: call.flag("input_forget")? }, &[SIGMOID, Tanh, Tanh])
}

/// Those of all directions.
fn functions(call: &Call, defaults: Vec<Operation>) -> Result<Vec<Operation>> {
    let Some(names) = call.texts("activations")? else { return Ok(defaults) };
    ensure!(names.len() >= defaults.len(), Invalid, "it has {} activations", names.len());
    let mut alphas = call.floats("activation_alpha")?.unwrap_or_default().iter().copied();
    let function = |name: &prost::bytes::Bytes| match &*text(name).to_lowercase() {
        "sigmoid" => Ok(SIGMOID),
        "tanh" => Ok(Tanh),
        "softplus" => Ok(Softplus),
        "relu" => Ok(Operation::Function(Function::Relu(0.0))),
        "leakyrelu" => Ok(Operation::Function(Function::Relu(alphas.next().unwrap_or(0.01)).checked()?)),
        _ => Err(refusal!(Unsupported, "the activation \"{}\" is not supported", text(name))),
    };
    names.iter().map(function).collect()
}

fn layer(call: &mut Call, cell: Cell, defaults: &[Operation]) -> Result<Value> {
    let directions: &[bool] = call.choice(
        "direction",
        &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    )?;
    let functions = functions(call, defaults.repeat(directions.len()))?;
    let limit = call.float("clip", 0.0)?;
    let clip = if limit > 0.0 { Function::Clamp(-limit, limit) } else { Function::Identity };
    let is_batch_first = call.flag("layout")?;
    for index in [0, STATES, MEMORIES].into_iter().filter(|_| is_batch_first) {
        if let Some(x) = call.optional(index) {
            call.inputs[index] = Some(ops::permute(call.graph, x, &[1, 0, 2])?);
        }
    }
    let mut results: [Vec<Value>; 3] = Default::default();
    for (direction, (&is_reversed, own)) in
        directions.iter().zip(functions.chunks(defaults.len())).enumerate()
    {
        let functions = std::array::from_fn(|index| own[index.min(own.len() - 1)]);
        let settings = Settings {
            cell,
            is_reversed,
            functions,
            clip,
            has_peepholes: call.optional(PEEPHOLES).is_some(),
        };
        let operands = operands(call, cell, direction)?;
        for (list, value) in results.iter_mut().zip(ops::recur(call.graph, settings, operands)?) {
            list.push(value);
        }
    }
    // The axis of the directions, and the order with the batch first.
    let layouts: [(usize, &[usize]); 3] = [(1, &[2, 0, 1, 3]), (0, &[1, 0, 2]), (0, &[1, 0, 2])];
    let mut outputs = Vec::new();
    for (list, (axis, order)) in results.into_iter().zip(layouts) {
        let parts = list
            .into_iter()
            .map(|value| ops::unsqueeze(call.graph, value, axis))
            .collect::<Result<Vec<_>>>()?;
        let joined = ops::concat(call.graph, &parts, axis)?;
        outputs.push(if is_batch_first { ops::permute(call.graph, joined, order)? } else { joined });
    }
    call.outputs(&outputs)
}

/// The bias of the inputs' product, and that of a GRU's candidate which the reset gate multiplies.
fn biases(graph: &mut Graph, cell: Cell, both: Value, width: Side) -> Result<(Value, Option<Value>)> {
    let len = graph.sides.mul(width, cell.gates().into());
    let rows = ops::reshape(graph, both, &[Side::Fixed(2), len])?;
    let of_inputs = ops::select(graph, rows, 0, Side::ZERO)?;
    let of_states = ops::select(graph, rows, 0, Side::ONE)?;
    if cell != (Cell::Gru { resets_product: true }) {
        return Ok((plus(graph, of_inputs, Some(of_states))?, None));
    }
    let gates = graph.sides.add(width, width);
    let parts = [
        ops::slice(graph, of_states, 0, Side::ZERO, gates)?,
        ops::filled(graph, ElementType::F32, &[width], 0)?,
    ];
    let of_gates = ops::concat(graph, &parts, 0)?;
    Ok((plus(graph, of_inputs, Some(of_gates))?, Some(ops::slice(graph, of_states, 0, gates, width)?)))
}

fn operands(call: &mut Call, cell: Cell, direction: usize) -> Result<RecurrentOperands> {
    let (x, [steps, ..]) = call.of_rank::<3>(0)?;
    let (input_weights, _) = call.of_rank::<3>(WEIGHTS)?;
    let (state_weights, [.., width]) = call.of_rank::<3>(STATE_WEIGHTS)?;
    let lengths = call.optional(LENGTHS);
    let optional = [BIASES, STATES, MEMORIES, PEEPHOLES].map(|index| call.optional(index));
    let graph = &mut *call.graph;
    let [both_biases, states, memories, peepholes] =
        optional.map(|all| all.map(|all| ops::select(graph, all, 0, direction.into())).transpose());
    let [input_weights, weights] = [input_weights, state_weights]
        .map(|all| ops::select(graph, all, 0, direction.into()).and_then(|own| ops::transpose(graph, own)));
    let (bias, candidate_bias) =
        both_biases?.map(|both| biases(graph, cell, both, width)).transpose()?.unzip();
    let product = ops::matmul(graph, x, input_weights?)?;
    let zero = ops::scalar(graph, 0.0)?;
    Ok(RecurrentOperands {
        inputs: plus(graph, product, bias)?,
        weights: weights?,
        extra: peepholes?.or(candidate_bias.flatten()).unwrap_or(zero),
        lengths: match lengths {
            Some(lengths) => ops::cast(graph, lengths, ElementType::I64)?,
            None => ops::number(graph, ElementType::I64, steps)?,
        },
        states: states?.unwrap_or(zero),
        memories: memories?.unwrap_or(zero),
    })
}
