//! Reductions, softmax and norms.

use crate::graph::operators::{self as ops, Affine, Margins, Norm, PadMode, Real, apply, apply_to_scalar};
use crate::graph::{ElementType, Graph, Result, Side, Value, ensure};
use crate::layers::elementwise::Operation::{Abs, Add, Div, Equal, Exp, Log, Mul, Pow, Sqrt, Sub, Where};
use crate::layers::reduce::{Extreme, Reduction};
use crate::onnx::call::{Call, axes_of};

/// The number of `float32` among ONNX's types.
const STASHES_FLOATS: i64 = 1;
const EPSILON: f32 = 1e-5;

fn keep_or_drop(call: &mut Call, result: Value, axes: &[usize]) -> Result<Value> {
    if call.integer("keepdims", 1)? != 0 { Ok(result) } else { ops::squeeze(call.graph, result, axes) }
}

pub fn reduce(
    call: &mut Call,
    reduce: impl FnOnce(&mut Graph, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let (x, shape) = call.first()?;
    let given = call.pinned_setting("axes", 1)?.filter(|axes| !axes.is_empty());
    let axes = if given.is_none() && call.flag("noop_with_empty_axes")? {
        Vec::new()
    } else {
        axes_of(given.as_deref(), shape.len())?
    };
    let result = reduce(call.graph, x, &axes)?;
    keep_or_drop(call, result, &axes)
}

pub fn reduce_by(call: &mut Call, reduction: Reduction) -> Result<Value> {
    reduce(call, |graph, x, axes| {
        if reduction != Reduction::Mean || graph.element(x) == ElementType::F32 {
            return ops::reduce(graph, reduction, x, axes);
        }
        let shape = graph.shape(x);
        let count = graph.sides.product(&axes.iter().map(|&axis| shape[axis]).collect::<Vec<_>>());
        let total = ops::reduce(graph, Reduction::Sum, x, axes)?;
        ops::apply_to_side(graph, Div, total, count)
    })
}

pub fn sum_of_squares(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let squares = apply(graph, Mul, &[x, x])?;
    ops::reduce(graph, Reduction::Sum, squares, axes)
}

pub fn euclidean_norm(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let total = sum_of_squares(graph, x, axes)?;
    apply(graph, Sqrt, &[total])
}

pub fn global(call: &mut Call, reduction: Reduction) -> Result<Value> {
    let (x, shape) = call.first()?;
    ops::reduce(call.graph, reduction, x, &(2..shape.len()).collect::<Vec<_>>())
}

/// `ArgMax` and `ArgMin`.
pub fn arg_max(call: &mut Call) -> Result<Value> {
    let axis = call.axis(0)?;
    let extreme = Extreme {
        is_smallest: call.node.definition.name == "ArgMin",
        is_last: call.flag("select_last_index")?,
    };
    let result = ops::locate(call.graph, extreme, call.input(0)?, axis)?;
    keep_or_drop(call, result, &[axis])
}

type Softmax = fn(&mut Graph, Value, usize) -> Result<Value>;

const FIRST_SET_WITHOUT_FLATTENING: i64 = 13;

pub fn softmax(call: &mut Call, softmax: Softmax) -> Result<Value> {
    let version = call.node.version;
    softmax_of_set(
        call,
        version,
        call.axis(if version < FIRST_SET_WITHOUT_FLATTENING { 1 } else { -1 })?,
        softmax,
    )
}

pub fn softmax_of_set(call: &mut Call, version: i64, axis: usize, softmax: Softmax) -> Result<Value> {
    let (x, shape) = call.first()?;
    if version >= FIRST_SET_WITHOUT_FLATTENING {
        return softmax(call.graph, x, axis);
    }
    let rows = ops::flatten_from(call.graph, x, axis)?;
    let result = softmax(call.graph, rows, axis)?;
    ops::reshape(call.graph, result, &shape)
}

fn affine(call: &Call) -> Result<Affine> {
    Ok(Affine { scale: Some(call.input(1)?), shift: Some(call.input(2)?) })
}

/// `momentum` only concerns training.
pub fn batch_norm(call: &mut Call) -> Result<Value> {
    call.require_default("training_mode", 0)?;
    ensure!(
        call.node.outputs.iter().skip(1).all(Option::is_none),
        Unsupported,
        "its outputs for training are not supported"
    );
    let (mut x, shape) = call.first()?;
    let mut lists = [call.input(1)?, call.input(2)?, call.input(3)?, call.input(4)?];
    // A list is a batch of one channel. Without `spatial`, each element of an image is a channel.
    if shape.len() == 1
        || (shape.len() > 2 && call.integer("spatial", 1)? == 0 && call.graph.rank(lists[0]) > 1)
    {
        x = ops::flatten_from(call.graph, x, 1)?;
        for list in &mut lists {
            *list = ops::flatten(call.graph, *list)?;
        }
    }
    let [scale, shift, mean, variance] = lists;
    let affine = Affine { scale: Some(scale), shift: Some(shift) };
    let result = ops::batch_norm(call.graph, x, affine, mean, variance, call.float("epsilon", EPSILON)?)?;
    ops::reshape(call.graph, result, &shape)
}

pub fn group_norm(call: &mut Call) -> Result<Value> {
    call.require_default("stash_type", STASHES_FLOATS)?;
    let groups = Side::Fixed(call.integer("num_groups", 0)?);
    ops::group_norm(call.graph, call.input(0)?, groups, affine(call)?, call.float("epsilon", EPSILON)?)
}

pub fn instance_norm(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    call.graph.require_axis(x, 1)?;
    for list in [call.input(1)?, call.input(2)?] {
        let own = call.graph.shape(list);
        ensure!(
            call.graph.sides.may_match(&own, &shape[1..2]),
            Invalid,
            "its lists do not suit {}",
            call.graph.show(x)
        );
    }
    // Exporters spell a group norm as this one between reshapes, which would force an image to be planar.
    let image = ops::before_reshape(call.graph, x);
    let groups = call.graph.shape(call.input(1)?)[0];
    let is_grouped = match (&call.graph.shape(image)[..], groups.as_size()) {
        (&[batch, channels, ..], Some(groups)) => {
            batch == shape[0] && channels.as_size().is_some_and(|count| count.is_multiple_of(groups))
        }
        _ => false,
    };
    let result = ops::group_norm(
        call.graph,
        if is_grouped { image } else { x },
        groups,
        affine(call)?,
        call.float("epsilon", EPSILON)?,
    )?;
    ops::reshape(call.graph, result, &shape)
}

/// Over the axes from `axis` on. The scale and the shift may have more axes than those.
pub fn normalise(graph: &mut Graph, norm: Norm, x: Value, axis: usize, affine: Affine) -> Result<Value> {
    let terms = [(affine.scale, Mul), (affine.shift, Add)]
        .into_iter()
        .filter_map(|(term, operation)| Some((term?, operation)));
    if terms.clone().all(|(term, _)| graph.rank(term) <= graph.rank(x) - axis) {
        return ops::normalise(graph, norm, x, axis, affine);
    }
    let plain = ops::normalise(graph, norm, x, axis, Affine::default())?;
    terms.into_iter().try_fold(plain, |x, (term, operation)| apply(graph, operation, &[x, term]))
}

pub fn layer_norm(call: &mut Call) -> Result<Value> {
    call.require_default("stash_type", STASHES_FLOATS)?;
    let (x, shape) = call.first()?;
    let axis = call.axis(-1)?;
    let epsilon = call.float("epsilon", EPSILON)?;
    if call.node.outputs.len() > 1 {
        let axes: Vec<usize> = (axis..shape.len()).collect();
        let mean = ops::reduce(call.graph, Reduction::Mean, x, &axes)?;
        let variance = ops::variance(call.graph, x, mean, &axes)?;
        let one = ops::scalar(call.graph, 1.0)?;
        call.more_outputs.extend([mean, ops::norm_factor(call.graph, one, variance, epsilon)?]);
    }
    let affine = Affine { scale: Some(call.input(1)?), shift: call.optional(2) };
    normalise(call.graph, Norm { epsilon: Real(epsilon), is_centred: true }, x, axis, affine)
}

/// ONNX Runtime calls it `SimplifiedLayerNormalization`.
pub fn rms_norm(call: &mut Call) -> Result<Value> {
    call.require_default("stash_type", STASHES_FLOATS)?;
    let norm = Norm { epsilon: Real(call.float("epsilon", EPSILON)?), is_centred: false };
    let affine = Affine { scale: Some(call.input(1)?), shift: None };
    normalise(call.graph, norm, call.input(0)?, call.axis(-1)?, affine)
}

pub fn sum_of_magnitudes(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let magnitudes = apply(graph, Abs, &[x])?;
    ops::reduce(graph, Reduction::Sum, magnitudes, axes)
}

pub fn log_sum_exp(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let largest = ops::reduce(graph, Reduction::Max, x, axes)?;
    // A shift by an infinity would give NaN.
    let shift = ops::function(graph, crate::Function::Clamp(f32::MIN, f32::MAX), largest)?;
    let shifted = apply(graph, Sub, &[x, shift])?;
    let powers = apply(graph, Exp, &[shifted])?;
    let total = ops::reduce(graph, Reduction::Sum, powers, axes)?;
    let logarithm = apply(graph, Log, &[total])?;
    apply(graph, Add, &[logarithm, shift])
}

/// `LpNormalization`. A line of zeros stays so.
pub fn unit_norm(call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let order = call.integer("p", 2)?;
    ensure!(matches!(order, 1 | 2), Invalid, "its p is {order}");
    let measure = if order == 1 { sum_of_magnitudes } else { euclidean_norm };
    let axes = [call.axis(-1)?];
    let graph = &mut *call.graph;
    let norm = measure(graph, x, &axes)?;
    let is_zero = apply_to_scalar(graph, Equal, norm, 0.0)?;
    let one = ops::scalar(graph, 1.0)?;
    let divisor = apply(graph, Where, &[is_zero, one, norm])?;
    apply(graph, Div, &[x, divisor])
}

pub fn local_response_norm(call: &mut Call) -> Result<Value> {
    const MAX_SIZE: i64 = 256;
    let (x, shape) = call.first()?;
    let size = call.integer("size", 0)?;
    ensure!((1..=MAX_SIZE).contains(&size), Unsupported, "size={size} is not supported");
    let [alpha, beta, bias] =
        [call.float("alpha", 1e-4)?, call.float("beta", 0.75)?, call.float("bias", 1.0)?];
    let graph = &mut *call.graph;
    graph.require_axis(x, 1)?;
    let squares = apply(graph, Mul, &[x, x])?;
    let mut margins = vec![Margins { before: Side::ZERO, after: Side::ZERO }; shape.len()];
    margins[1] = Margins { before: Side::Fixed((size - 1) / 2), after: Side::Fixed(size / 2) };
    let zero = ops::scalar(graph, 0.0)?;
    let padded = ops::pad(graph, squares, &margins, PadMode::Constant(zero))?;
    let mut total = ops::slice(graph, padded, 1, Side::ZERO, shape[1])?;
    for start in 1..size {
        let neighbours = ops::slice(graph, padded, 1, Side::Fixed(start), shape[1])?;
        total = apply(graph, Add, &[total, neighbours])?;
    }
    let mean = apply_to_scalar(graph, Mul, total, alpha / size as f32)?;
    let base = apply_to_scalar(graph, Add, mean, bias)?;
    // The same as a power, whose kernel takes one float at a time.
    let logarithm = apply(graph, Log, &[base])?;
    let exponent = apply_to_scalar(graph, Mul, logarithm, -beta)?;
    let factor = if bias > 0.0 && alpha >= 0.0 {
        apply(graph, Exp, &[exponent])
    } else {
        apply_to_scalar(graph, Pow, base, -beta)
    }?;
    apply(graph, Mul, &[x, factor])
}
