//! Operators that pick or move elements.

use crate::graph::operators::{self as ops, Margins, Negative, PadMode, Selection};
use crate::graph::{Graph, Result, Shape, Side, Sides, Value, checked_side, ensure, refusal};
use crate::onnx::call::{Call, axes_of, axis_of};

/// A position that may count from the end of an axis, held between two others.
pub fn clamped_position(sides: &mut Sides, position: Side, side: Side, [lowest, highest]: [Side; 2]) -> Side {
    let is_forward = sides.is_at_most(Side::ZERO, position);
    let from_end = sides.add(position, side);
    let position = sides.choose(is_forward, position, from_end);
    let position = sides.max(position, lowest);
    sides.min(highest, position)
}

fn slice_axis(graph: &mut Graph, x: Value, axis: usize, start: Side, end: Side, step: i64) -> Result<Value> {
    let side = graph.shape(x)[axis];
    let sides = &mut graph.sides;
    let last = sides.sub(side, Side::ONE);
    let highest = if step > 0 { side } else { last };
    let start = clamped_position(sides, start, side, [Side::ZERO, highest]);
    let end = clamped_position(sides, end, side, [Side::Fixed(step.clamp(-1, 0)), highest]);
    let distance = if step > 0 { sides.sub(end, start) } else { sides.sub(start, end) };
    let distance = sides.max(distance, Side::ZERO);
    // No axis is longer, and products of the step must not wrap.
    let stride = step.saturating_abs().min(i32::MAX.into());
    let len = sides.div_ceil(distance, Side::Fixed(stride));
    if step > 0 {
        return ops::strided_slice(graph, x, axis, start, len, stride as usize);
    }
    let indices = ops::range(graph, start, Side::Fixed(-stride), len)?;
    ops::gather(graph, x, axis, indices, Negative::IsRefused)
}

pub fn slice(call: &mut Call) -> Result<Value> {
    let (mut x, shape) = call.first()?;
    let starts = call.needed_setting("starts", 1)?;
    let ends = call.needed_setting("ends", 2)?;
    let axes = call.pinned_setting("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.pinned_setting("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let do_match = [starts.len(), ends.len(), steps.len()] == [axes.len(); 3];
    ensure!(do_match && !steps.contains(&0), Invalid, "its lists do not match, or a step is zero");
    for (index, axis) in axes_of(Some(&axes), shape.len())?.into_iter().enumerate() {
        x = slice_axis(call.graph, x, axis, starts[index], ends[index], steps[index])?;
    }
    Ok(x)
}

/// Parts of one length, but for the last ones.
fn even_lens(sides: &mut Sides, side: Side, count: usize) -> Shape {
    let each = sides.div_ceil(side, count.into());
    let mut left = side;
    let next = |_| {
        let len = sides.min(each, left);
        left = sides.sub(left, len);
        len
    };
    (0..count).map(next).collect()
}

pub fn split(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let axis = call.axis(0)?;
    let count = call.node.outputs.len();
    ensure!(
        count > 0 && call.integer("num_outputs", count as i64)? == count as i64,
        Invalid,
        "it has {count} outputs"
    );
    let lens =
        call.setting("split", 1)?.unwrap_or_else(|| even_lens(&mut call.graph.sides, shape[axis], count));
    let mut start = Side::ZERO;
    for &len in &lens {
        call.more_outputs.push(ops::slice(call.graph, x, axis, start, len)?);
        start = call.graph.sides.add(start, len);
    }
    let adds_up = lens.len() == count && call.graph.sides.may_be_equal(start, shape[axis]);
    ensure!(adds_up, Invalid, "its parts do not add up to axis {axis} of {}", call.graph.show(x));
    Ok(call.more_outputs.remove(0))
}

pub fn pad(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let pads = call.needed_setting("pads", 1)?;
    let axes = axes_of(call.pinned_setting("axes", 3)?.as_deref(), shape.len())?;
    ensure!(pads.len() == 2 * axes.len(), Invalid, "it has {} pads for {} axes", pads.len(), axes.len());
    let mut margins = vec![Margins { before: Side::ZERO, after: Side::ZERO }; shape.len()];
    for (index, &axis) in axes.iter().enumerate() {
        margins[axis] = Margins { before: pads[index], after: pads[axes.len() + index] };
    }
    let value = match call.optional(2).filter(|&value| !call.graph.shape(value).contains(&Side::ZERO)) {
        Some(value) => value,
        None => {
            let value = ops::scalar(call.graph, call.float("value", 0.0)?)?;
            ops::cast(call.graph, value, call.graph.element(x))?
        }
    };
    let modes = [
        ("constant", PadMode::Constant(value)),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Replicate),
        ("wrap", PadMode::Wrap),
    ];
    ops::pad(call.graph, x, &margins, call.choice("mode", &modes)?)
}

pub fn tile(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let repeats = call.needed_setting("repeats", 1)?;
    ensure!(repeats.len() == shape.len(), Invalid, "its repeats do not suit {}", call.graph.show(x));
    (0..shape.len()).try_rfold(x, |x, axis| ops::tile(call.graph, x, axis, repeats[axis]))
}

/// The last axis of the second input has an index for each axis of the first, after `batch` axes that they share.
pub fn by_tuples(call: &mut Call, batch: usize) -> Result<Selection> {
    let [x, indices] = [call.input(0)?, call.input(1)?];
    let shape = call.graph.shape(indices);
    let (&depth, outer) = shape.split_last().ok_or_else(|| refusal!(Invalid, "its indices are a scalar"))?;
    let depth = checked_side(call.graph.sides.pin(depth)?)?;
    let fits = batch <= outer.len() && batch + depth <= call.graph.rank(x);
    ensure!(fits, Invalid, "its indices {} do not suit its data", call.graph.show(indices));
    let mut given = vec![None; batch];
    for axis in 0..depth {
        given.push(Some(ops::select(call.graph, indices, outer.len(), axis.into())?));
    }
    Selection::by_axes(call.graph, x, &given, outer, Negative::CountsBack)
}

pub fn gather_nd(call: &mut Call) -> Result<Value> {
    by_tuples(call, checked_side(call.integer("batch_dims", 0)?)?)?.pick(call.graph, call.input(0)?)
}

/// A batch of images, cut into square blocks or joined from them.
struct Blocks {
    x: Value,
    sides: [Side; 4],
    block: Side,
    /// A channel's block lies together among the channels.
    is_together: bool,
}

impl Blocks {
    fn read(call: &Call) -> Result<Self> {
        let (x, shape) = call.first()?;
        let block = call.integer("blocksize", 0)?;
        let sides = shape.try_into().map_err(|_| refusal!(Invalid, "its input is not a batch of images"))?;
        ensure!((1..=i16::MAX.into()).contains(&block), Invalid, "its block size is {block}");
        Ok(Self {
            x,
            sides,
            block: Side::Fixed(block),
            is_together: call.choice("mode", &[("DCR", false), ("CRD", true)])?,
        })
    }
}

pub fn depth_to_space(call: &mut Call) -> Result<Value> {
    let Blocks { x, sides: [batch, channels, height, width], block, is_together } = Blocks::read(call)?;
    let graph = &mut *call.graph;
    let area = graph.sides.mul(block, block);
    let channels = graph.sides.div(channels, area);
    let (split, order) = match is_together {
        true => ([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
        false => ([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
    };
    let [height, width] = [height, width].map(|side| graph.sides.mul(side, block));
    regroup(graph, x, &split, &order, &[batch, channels, height, width])
}

pub fn space_to_depth(call: &mut Call) -> Result<Value> {
    let Blocks { x, sides: [batch, channels, height, width], block, is_together } = Blocks::read(call)?;
    let graph = &mut *call.graph;
    let [height, width] = [height, width].map(|side| graph.sides.div(side, block));
    let order = if is_together { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let deeper = graph.sides.product(&[channels, block, block]);
    regroup(
        graph,
        x,
        &[batch, channels, height, block, width, block],
        &order,
        &[batch, deeper, height, width],
    )
}

/// Splits its axes, moves them, and joins them again.
pub fn regroup(
    graph: &mut Graph,
    x: Value,
    split: &[Side],
    order: &[usize],
    shape: &[Side],
) -> Result<Value> {
    let split = ops::reshape(graph, x, split)?;
    let moved = ops::permute(graph, split, order)?;
    ops::reshape(graph, moved, shape)
}

/// `SequenceAt`. The reader has given it the position, and then the inputs and the attributes of its `SplitToSequence`.
pub fn part_of_split(call: &mut Call) -> Result<Value> {
    let x = call.input(1)?;
    let axis = axis_of(call.integer("axis", 0)?, call.graph.rank(x))?;
    let side = call.graph.shape(x)[axis];
    let position = call.word(call.input(0)?)?;
    let lens = call.setting("split", 2)?;
    if let Some(lens) =
        lens.as_ref().filter(|_| call.optional(2).is_some_and(|split| call.graph.rank(split) > 0))
    {
        let index = axis_of(call.graph.sides.pin(position)?, lens.len())?;
        let start = lens[..index].iter().fold(Side::ZERO, |start, &len| call.graph.sides.add(start, len));
        return ops::slice(call.graph, x, axis, start, lens[index]);
    }
    let drops_axis = lens.is_none() && call.integer("keepdims", 1)? == 0;
    let each = lens.map_or(Side::ONE, |lens| lens[0]);
    let sides = &mut call.graph.sides;
    let count = sides.div_ceil(side, each);
    let is_forward = sides.is_at_most(Side::ZERO, position);
    let from_end = sides.add(position, count);
    let index = sides.choose(is_forward, position, from_end);
    let start = sides.mul(index, each);
    let left = sides.sub(side, start);
    let len = sides.min(each, left);
    ensure!(sides.may_be_at_most(Side::ONE, len), Invalid, "its position is out of range");
    let part = ops::slice(call.graph, x, axis, start, len)?;
    if drops_axis { ops::squeeze(call.graph, part, &[axis]) } else { Ok(part) }
}
