//! Padding is a concatenation with the edges.

use super::{Negative, apply, apply_to_side, concat, expand, gather, range, reshape, slice};
use crate::graph::{Graph, Result, Side, Value, ensure};
use crate::layers::elementwise::Operation::{Abs, Max, Min, Modulo, Sub};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PadMode {
    /// With this value, which has one element.
    Constant(Value),
    /// Mirrors the inputs about the first and the last.
    Reflect,
    Replicate,
    Wrap,
}

/// The elements to add at the ends of one axis. Negative amounts cut.
#[derive(Clone, Copy, Hash)]
pub struct Margins {
    pub before: Side,
    pub after: Side,
}

pub fn pad(graph: &mut Graph, mut x: Value, margins: &[Margins], mode: PadMode) -> Result<Value> {
    ensure!(margins.len() == graph.rank(x), Invalid, "its amounts do not suit {}", graph.show(x));
    // Outer axes last, so that their edges are whole rows.
    for (axis, &margins) in margins.iter().enumerate().rev() {
        x = pad_axis(graph, x, axis, margins, mode)?;
    }
    Ok(x)
}

fn pad_axis(
    graph: &mut Graph,
    x: Value,
    axis: usize,
    Margins { before, after }: Margins,
    mode: PadMode,
) -> Result<Value> {
    let old = graph.shape(x)[axis];
    let sides = &mut graph.sides;
    let both = sides.add(before, after);
    let new = sides.add(old, both);
    // What is kept of the input, and where that starts in the result.
    let start = sides.sub(Side::ZERO, before);
    let start = sides.max(start, Side::ZERO);
    let end = sides.min(after, Side::ZERO);
    let end = sides.add(old, end);
    let kept = sides.sub(end, start);
    let kept = sides.max(kept, Side::ZERO);
    let leading = sides.max(before, Side::ZERO);
    let leading = if sides.is_zero(kept) { new } else { leading };
    let trailing = sides.sub(new, kept);
    let trailing = sides.sub(trailing, leading);
    ensure!(
        sides.may_be_at_most(Side::ZERO, new),
        Invalid,
        "it cuts more than axis {axis} of {} has",
        graph.show(x)
    );
    let middle = slice(graph, x, axis, start, kept)?;
    let first = graph.sides.sub(Side::ZERO, leading);
    let parts = [
        edge(graph, middle, axis, first, leading, mode)?,
        middle,
        edge(graph, middle, axis, kept, trailing, mode)?,
    ];
    concat(graph, &parts, axis)
}

/// The elements that are imagined from position `start` on.
fn edge(graph: &mut Graph, x: Value, axis: usize, start: Side, len: Side, mode: PadMode) -> Result<Value> {
    if graph.sides.resolve(len) == Side::ZERO {
        return slice(graph, x, axis, Side::ZERO, Side::ZERO);
    }
    let mut shape = graph.shape(x);
    let side = std::mem::replace(&mut shape[axis], len);
    let last = graph.sides.sub(side, Side::ONE);
    let positions = range(graph, start, Side::ONE, len)?;
    let sources = match mode {
        PadMode::Constant(value) => {
            return reshape(graph, value, &[]).and_then(|value| expand(graph, value, &shape));
        }
        _ if graph.sides.is_zero(side) => {
            ensure!(graph.sides.is_zero(len), Invalid, "it pads an empty axis with its own elements");
            return Ok(x);
        }
        PadMode::Wrap => apply_to_side(graph, Modulo, positions, side)?,
        PadMode::Replicate => {
            let from_zero = apply_to_side(graph, Max, positions, Side::ZERO)?;
            apply_to_side(graph, Min, from_zero, last)?
        }
        PadMode::Reflect => {
            // The source is the distance to the nearest multiple of the period.
            let period = graph.sides.add(last, last);
            let period = graph.sides.max(period, Side::ONE);
            let shifted = apply_to_side(graph, Sub, positions, last)?;
            let wrapped = apply_to_side(graph, Modulo, shifted, period)?;
            let centred = apply_to_side(graph, Sub, wrapped, last)?;
            apply(graph, Abs, &[centred])?
        }
    };
    gather(graph, x, axis, sources, Negative::IsRefused)
}
