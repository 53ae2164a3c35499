//! Reductions, softmax and norms.

use super::shapes::without_axes;
use crate::graph::{Graph, Result, Value, ensure};
use crate::layers::elementwise::Operation::{Add, Div, Mul, Sqrt, Sub};
use crate::onnx::translate::{Call, axes_of, size_of};

type Reduce = fn(&mut Graph, Value, &[usize]) -> Result<Value>;

/// The number of `float32` among ONNX's types.
const STASHES_FLOATS: i64 = 1;
const EPSILON: f32 = 1e-5;

pub fn reduce(call: &mut Call, reduce: Reduce) -> Result<Value> {
    let (x, shape) = call.first()?;
    let given = call.setting("axes", 1)?.filter(|axes| !axes.is_empty());
    let axes = if given.is_none() && call.flag("noop_with_empty_axes")? {
        Vec::new()
    } else {
        axes_of(given.as_deref(), shape.len())?
    };
    let result = reduce(call.graph, x, &axes)?;
    if call.integer("keepdims", 1)? != 0 { Ok(result) } else { without_axes(call.graph, result, &axes) }
}

pub fn euclidean_norm(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = graph.apply(Mul, &[x, x])?;
    let total = graph.sum(squares, axes)?;
    graph.apply(Sqrt, &[total])
}

pub fn global(call: &mut Call, reduce: Reduce) -> Result<Value> {
    let (x, shape) = call.first()?;
    reduce(call.graph, x, &(2..shape.len()).collect::<Vec<_>>())
}

pub fn arg_max(call: &mut Call) -> Result<Value> {
    let axis = call.axis(0)?;
    let result = call.graph.arg_max(call.input(0)?, axis, call.flag("select_last_index")?)?;
    if call.integer("keepdims", 1)? != 0 { Ok(result) } else { without_axes(call.graph, result, &[axis]) }
}

pub fn softmax(call: &mut Call, softmax: fn(&mut Graph, Value, usize) -> Result<Value>) -> Result<Value> {
    const FIRST_SET_WITHOUT_FLATTENING: i64 = 13;
    let (x, shape) = call.first()?;
    if call.version >= FIRST_SET_WITHOUT_FLATTENING {
        return softmax(call.graph, x, call.axis(-1)?);
    }
    let axis = call.axis(1)?;
    let rows = call.graph.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?;
    let result = softmax(call.graph, rows, axis)?;
    call.graph.reshape(result, &shape)
}

/// `momentum` only concerns training.
pub fn batch_norm(call: &mut Call) -> Result<Value> {
    call.require_default("training_mode", 0)?;
    ensure!(
        call.node.outputs.iter().skip(1).all(Option::is_none),
        Unsupported,
        "its outputs for training are not supported"
    );
    let (affine, statistics) =
        ([Some(call.input(1)?), Some(call.input(2)?)], [call.input(3)?, call.input(4)?]);
    // A list is a batch of one channel.
    let (x, shape) = call.first()?;
    let x = if let [batch] = shape[..] { call.graph.reshape(x, &[batch, 1])? } else { x };
    let result = call.graph.batch_norm(x, affine, statistics, call.float("epsilon", EPSILON)?)?;
    call.graph.reshape(result, &shape)
}

pub fn group_norm(call: &mut Call) -> Result<Value> {
    call.require_default("stash_type", STASHES_FLOATS)?;
    let (affine, groups) =
        ([Some(call.input(1)?), Some(call.input(2)?)], size_of(call.integer("num_groups", 0)?)?);
    call.graph.group_norm(call.input(0)?, groups, affine, call.float("epsilon", EPSILON)?)
}

pub fn instance_norm(call: &mut Call) -> Result<Value> {
    let ((x, shape), affine) = (call.first()?, [call.input(1)?, call.input(2)?]);
    ensure!(
        shape.len() > 1 && affine.iter().all(|&list| call.graph.shape(list) == [shape[1]]),
        Invalid,
        "its lists do not suit {shape:?}"
    );
    // Exporters spell a group norm as this one between reshapes, which would force an image to be planar.
    let image = call.graph.before_reshape(x);
    let is_grouped = matches!(call.graph.shape(image), &[batch, channels, ..] if batch == shape[0] && channels.is_multiple_of(shape[1]));
    let result = call.graph.group_norm(
        if is_grouped { image } else { x },
        shape[1],
        affine.map(Some),
        call.float("epsilon", EPSILON)?,
    )?;
    call.graph.reshape(result, &shape)
}

pub fn layer_norm(call: &mut Call) -> Result<Value> {
    call.require_default("stash_type", STASHES_FLOATS)?;
    let ((x, shape), axis, epsilon) = (call.first()?, call.axis(-1)?, call.float("epsilon", EPSILON)?);
    let (affine, graph) = ([Some(call.input(1)?), call.optional(2)], &mut *call.graph);
    if call.node.outputs.len() > 1 {
        let axes: Vec<usize> = (axis..shape.len()).collect();
        let mean = graph.mean(x, &axes)?;
        let centred = graph.apply(Sub, &[x, mean])?;
        let variance = graph.apply(Mul, &[centred; 2]).and_then(|squares| graph.mean(squares, &axes))?;
        let deviation =
            graph.apply_to_scalar(Add, variance, epsilon).and_then(|padded| graph.apply(Sqrt, &[padded]))?;
        let one = graph.scalar(1.0)?;
        call.more_outputs.extend([mean, graph.apply(Div, &[one, deviation])?]);
    }
    if affine.iter().flatten().all(|&term| graph.rank(term) <= shape.len() - axis) {
        return graph.layer_norm(x, axis, affine, epsilon);
    }
    let plain = graph.layer_norm(x, axis, [None; 2], epsilon)?;
    affine
        .into_iter()
        .flatten()
        .zip([Mul, Add])
        .try_fold(plain, |x, (term, operation)| graph.apply(operation, &[x, term]))
}
