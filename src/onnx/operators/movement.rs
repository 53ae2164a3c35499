//! Operators that pick or move elements.

use crate::graph::{PadMode, Result, Value, ensure, refusal};
use crate::onnx::translate::{Call, axes_of, size_of, sizes_of};

pub fn slice(call: &mut Call) -> Result<Value> {
    let (mut x, shape) = call.first()?;
    let (starts, ends) = (call.needed_setting("starts", 1)?, call.needed_setting("ends", 2)?);
    let axes = call.setting("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let (axes, steps) = (
        axes_of(Some(&axes), shape.len())?,
        call.setting("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]),
    );
    ensure!(
        [starts.len(), ends.len(), steps.len()] == [axes.len(); 3] && !steps.contains(&0),
        Invalid,
        "its lists do not match, or a step is zero"
    );
    for (index, axis) in axes.into_iter().enumerate() {
        let (side, step) = (shape[axis] as i64, steps[index]);
        let [start, end] = [starts[index], ends[index]]
            .map(|position| if position < 0 { position + side } else { position });
        let (start, distance) = match step > 0 {
            true => (start.clamp(0, side), end.clamp(0, side) - start.clamp(0, side)),
            false if side == 0 => (0, 0),
            false => (start.clamp(0, side - 1), start.clamp(0, side - 1) - end.clamp(-1, side - 1)),
        };
        let stride = step.unsigned_abs().min(side as u64 + 1) as usize;
        let (start, len) = (start as usize, (distance.max(0) as usize).div_ceil(stride));
        x = if step > 0 {
            call.graph.slice(x, axis, start, len, stride)?
        } else {
            call.graph.take(x, axis, len, |output| start - output * stride)?
        };
    }
    Ok(x)
}

pub fn split(call: &mut Call) -> Result<Value> {
    let ((x, shape), axis, count) = (call.first()?, call.axis(0)?, call.node.outputs.len());
    ensure!(
        count > 0 && call.integer("num_outputs", count as i64)? == count as i64,
        Invalid,
        "it has {count} outputs"
    );
    let (side, each) = (shape[axis], shape[axis].div_ceil(count));
    let even = || Ok((0..count).map(|part| each.min(side.saturating_sub(part * each))).collect());
    let lens = call.setting("split", 1)?.map_or_else(even, |lens| sizes_of(&lens))?;
    let total = lens.iter().fold(0usize, |total, &len| total.saturating_add(len));
    ensure!(lens.len() == count && total == side, Invalid, "its parts do not add up to {side}");
    let mut start = 0;
    for len in lens {
        call.more_outputs.push(call.graph.slice(x, axis, start, len, 1)?);
        start += len;
    }
    Ok(call.more_outputs.remove(0))
}

pub fn pad(call: &mut Call) -> Result<Value> {
    let ((x, shape), pads) = (call.first()?, call.needed_setting("pads", 1)?);
    let axes = axes_of(call.setting("axes", 3)?.as_deref(), shape.len())?;
    ensure!(pads.len() == 2 * axes.len(), Invalid, "it has {} pads for {} axes", pads.len(), axes.len());
    let mut amounts = vec![[0; 2]; shape.len()];
    axes.iter()
        .enumerate()
        .for_each(|(index, &axis)| amounts[axis] = [pads[index], pads[axes.len() + index]]);
    let value = match call.optional(2).filter(|&value| call.graph.volume(value) > 0) {
        Some(value) => value,
        None => call
            .graph
            .scalar(call.float("value", 0.0)?)
            .and_then(|value| call.graph.cast(value, call.graph.element(x)))?,
    };
    let modes = [
        ("constant", PadMode::Constant(value)),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Replicate),
        ("wrap", PadMode::Wrap),
    ];
    call.graph.pad(x, &amounts, call.choice("mode", &modes)?)
}

pub fn tile(call: &mut Call) -> Result<Value> {
    let ((mut x, shape), repeats) = (call.first()?, sizes_of(&call.needed_setting("repeats", 1)?)?);
    ensure!(repeats.len() == shape.len(), Invalid, "its repeats do not suit {shape:?}");
    let tiled: Vec<usize> =
        shape.iter().zip(&repeats).map(|(side, count)| side.saturating_mul(*count)).collect();
    crate::graph::checked_volume(&tiled)?;
    for axis in (0..shape.len()).rev().filter(|&axis| repeats[axis] != 1) {
        x = call.graph.take(x, axis, tiled[axis], |output| output % shape[axis])?;
    }
    Ok(x)
}

pub fn gather_nd(call: &mut Call) -> Result<Value> {
    let (x, indices, batch) = (call.input(0)?, call.input(1)?, size_of(call.integer("batch_dims", 0)?)?);
    let shape = call.graph.shape(indices).to_vec();
    let (&depth, outer) = shape.split_last().ok_or_else(|| refusal!(Invalid, "its indices are a scalar"))?;
    ensure!(
        batch <= outer.len() && batch + depth <= call.graph.rank(x),
        Invalid,
        "its indices {shape:?} do not suit its data"
    );
    let mut all = vec![None; batch];
    for axis in 0..depth {
        let own = call.graph.slice(indices, outer.len(), axis, 1, 1)?;
        all.push(Some(call.graph.reshape(own, outer)?));
    }
    call.graph.index(x, &all, outer, true)
}

/// The input, its four sides, the block's side, and whether a channel's block lies together.
fn blocks(call: &Call) -> Result<(Value, [usize; 4], usize, bool)> {
    let ((x, shape), block) = (call.first()?, size_of(call.integer("blocksize", 0)?)?);
    let sides = shape.try_into().map_err(|_| refusal!(Invalid, "its input is not a batch of images"))?;
    ensure!((1..1 << 15).contains(&block), Invalid, "its block size is {block}");
    Ok((x, sides, block, call.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn shuffle(
    call: &mut Call,
    x: Value,
    split: [usize; 6],
    order: [usize; 6],
    shape: [usize; 4],
) -> Result<Value> {
    let split = call.graph.reshape(x, &split)?;
    let moved = call.graph.permute(split, &order)?;
    call.graph.reshape(moved, &shape)
}

pub fn depth_to_space(call: &mut Call) -> Result<Value> {
    let (x, [batch, channels, height, width], block, is_together) = blocks(call)?;
    let channels = channels / block / block;
    let (split, order) = match is_together {
        true => ([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
        false => ([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
    };
    shuffle(
        call,
        x,
        split,
        order,
        [batch, channels, height.saturating_mul(block), width.saturating_mul(block)],
    )
}

pub fn space_to_depth(call: &mut Call) -> Result<Value> {
    let (x, [batch, channels, height, width], block, is_together) = blocks(call)?;
    let (height, width, order) =
        (height / block, width / block, if is_together { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] });
    shuffle(
        call,
        x,
        [batch, channels, height, block, width, block],
        order,
        [batch, channels.saturating_mul(block * block), height, width],
    )
}
