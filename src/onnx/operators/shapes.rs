//! Constants, and operators that read or change shapes.

use crate::graph::Graph;
use crate::graph::{ElementType, MAX_RANK, Result, Value, checked_volume, ensure, refusal};
use crate::onnx::translate::{Call, axes_of, axis_of, size_of, sizes_of};

pub fn constant(call: &mut Call) -> Result<Value> {
    ensure!(call.node.attributes.len() == 1, Invalid, "it needs exactly one value");
    if let Some(list) = call.floats("value_floats")? {
        call.graph.floats(&[list.len()], |index| list[index])
    } else if let Some(list) = call.integers("value_ints")? {
        call.graph.integers(ElementType::I64, &[list.len()], |index| list[index])
    } else if call.has("value_float") {
        call.graph.scalar(call.float("value_float", 0.0)?)
    } else if call.has("value_int") {
        call.graph.filled(ElementType::I64, &[], call.integer("value_int", 0)?)
    } else {
        call.tensor()?.ok_or_else(|| refusal!(Invalid, "its value is not a tensor"))
    }
}

pub fn constant_of_shape(call: &mut Call) -> Result<Value> {
    let shape = sizes_of(&call.needed_setting("shape", 0)?)?;
    let value = call.tensor()?.map_or_else(|| call.graph.scalar(0.0), Ok)?;
    let value = call.graph.reshape(value, &[])?;
    call.graph.expand(value, &shape)
}

/// `stash_type` only concerns floats of 16 bits.
pub fn range(call: &mut Call) -> Result<Value> {
    let element = call.graph.element(call.input(0)?);
    let mut scalars = [0; 3];
    for (index, scalar) in scalars.iter_mut().enumerate() {
        *scalar = call.graph.reshape(call.input(index)?, &[])?;
    }
    if element == ElementType::F32 {
        let [start, limit, step] = scalars.map(|scalar| call.graph.known_floats(scalar).map(|list| list[0]));
        let (start, step) = (start?, step?);
        ensure!(step != 0.0, Invalid, "its step is zero");
        let (start, step) = (f64::from(start), f64::from(step));
        let len = ((f64::from(limit?) - start) / step).ceil() as usize;
        return call.graph.floats(&[len], |index| (start + index as f64 * step) as f32);
    }
    let [start, limit, step] =
        scalars.map(|scalar| call.graph.known_integers(scalar).map(|list| i128::from(list[0])));
    let (start, step) = (start?, step?);
    ensure!(step != 0, Invalid, "its step is zero");
    let len = ((limit? - start + step - step.signum()) / step).clamp(0, usize::MAX as i128) as usize;
    call.graph.integers(element, &[len], |index| (start + index as i128 * step) as i64)
}

pub fn shape(call: &mut Call) -> Result<Value> {
    let (_, shape) = call.first()?;
    let rank = shape.len() as i64;
    let [start, end] = [call.integer("start", 0)?, call.integer("end", rank)?]
        .map(|end| if end < 0 { end + rank } else { end }.clamp(0, rank) as usize);
    call.graph.integers(ElementType::I64, &[end.saturating_sub(start)], |index| shape[start + index] as i64)
}

pub fn reshape(call: &mut Call) -> Result<Value> {
    let ((x, old), given, allows_zero) =
        (call.first()?, call.needed_setting("shape", 1)?, call.flag("allowzero")?);
    let side = |(axis, &side): (usize, &i64)| match side {
        -1 => Ok(1),
        0 if !allows_zero => {
            old.get(axis).copied().ok_or_else(|| refusal!(Invalid, "{old:?} has no axis {axis} to keep"))
        }
        _ => size_of(side),
    };
    let mut shape = given.iter().enumerate().map(side).collect::<Result<Vec<_>>>()?;
    if let Some(free) = given.iter().position(|&side| side == -1) {
        let rest = checked_volume(&shape)?;
        ensure!(rest > 0 && !given[free + 1..].contains(&-1), Invalid, "the shape {given:?} is ambiguous");
        shape[free] = call.graph.volume(x) / rest;
    }
    call.graph.reshape(x, &shape)
}

pub fn flatten(call: &mut Call) -> Result<Value> {
    let ((x, shape), axis) = (call.first()?, call.integer("axis", 1)?);
    let (outer, inner) =
        shape.split_at(if axis == shape.len() as i64 { shape.len() } else { axis_of(axis, shape.len())? });
    call.graph.reshape(x, &[outer.iter().product(), inner.iter().product()])
}

/// Drops axes that have one element.
pub fn without_axes(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let shape = graph.shape(x);
    ensure!(
        axes.iter().all(|&axis| shape[axis] == 1),
        Invalid,
        "the axes {axes:?} of {shape:?} cannot be dropped"
    );
    let kept: Vec<usize> =
        (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect();
    graph.reshape(x, &kept)
}

pub fn squeeze(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let axes = match call.setting("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes_of(Some(&axes), shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    without_axes(call.graph, x, &axes)
}

pub fn unsqueeze(call: &mut Call) -> Result<Value> {
    let ((x, mut shape), axes) = (call.first()?, call.needed_setting("axes", 1)?);
    ensure!(
        shape.len() + axes.len() <= MAX_RANK,
        Unsupported,
        "its result has more axes than the limit of {MAX_RANK}"
    );
    let mut axes = axes_of(Some(&axes), shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    call.graph.reshape(x, &shape)
}

pub fn transpose(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let order = call.integers("perm")?.map_or_else(|| Ok((0..shape.len()).rev().collect()), sizes_of)?;
    call.graph.permute(x, &order)
}

pub fn expand(call: &mut Call) -> Result<Value> {
    let ((x, shape), given) = (call.first()?, sizes_of(&call.needed_setting("shape", 1)?)?);
    call.graph.expand(x, &Graph::broadcast(&[&shape, &given])?)
}

pub fn concat(call: &mut Call) -> Result<Value> {
    call.require("axis")?;
    call.graph.concat(&call.all_inputs()?, call.axis(0)?)
}
