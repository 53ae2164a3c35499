//! Operators that choose elements or boxes by their values or indices.

use super::movement::by_tuples;
use crate::graph::operators::{
    self as ops, Best, Join, Negative, PoolRegions, Real, Selection, Thresholds, apply,
};
use crate::graph::{ElementType, Graph, Result, Side, Value, checked_side};
use crate::layers::elementwise::Operation::{Add, Mul, Sub};
use crate::layers::reduce::Reduction;
use crate::layers::running_sum::RunningSum;
use crate::onnx::call::{Call, axis_of};

const JOINS: [(&str, Join); 5] =
    [("none", Join::Replace), ("add", Join::Add), ("mul", Join::Mul), ("max", Join::Max), ("min", Join::Min)];

fn by_elements(call: &mut Call) -> Result<Selection> {
    Selection::by_elements(call.graph, call.input(0)?, call.axis(0)?, call.input(1)?, Negative::CountsBack)
}

pub fn gather_elements(call: &mut Call) -> Result<Value> {
    by_elements(call)?.pick(call.graph, call.input(0)?)
}

fn scatter(call: &mut Call, selection: Selection) -> Result<Value> {
    ops::scatter(call.graph, call.input(0)?, selection, call.input(2)?, call.choice("reduction", &JOINS)?)
}

pub fn scatter_elements(call: &mut Call) -> Result<Value> {
    by_elements(call).and_then(|selection| scatter(call, selection))
}

pub fn scatter_tuples(call: &mut Call) -> Result<Value> {
    by_tuples(call, 0).and_then(|selection| scatter(call, selection))
}

/// Its results are always sorted.
pub fn top(call: &mut Call) -> Result<Value> {
    let count = if call.has("k") { Side::Fixed(call.integer("k", 0)?) } else { call.word(call.input(1)?)? };
    let best = Best { axis: call.axis(-1)?, wants_largest: call.integer("largest", 1)? != 0 };
    let results = ops::best(call.graph, best, call.input(0)?, count)?;
    call.outputs(&results)
}

pub fn running_sum(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.first()?;
    let axis = call.word(call.input(1)?)?;
    let axis = axis_of(call.graph.sides.pin(axis)?, shape.len())?;
    let kind = RunningSum { is_exclusive: call.flag("exclusive")?, is_reversed: call.flag("reverse")? };
    ops::running_sum(call.graph, x, axis, kind)
}

/// The truths are counted first, and the count is read.
pub fn non_zero(call: &mut Call) -> Result<Value> {
    if call.kept.is_empty() {
        let truths = ops::cast(call.graph, call.input(0)?, ElementType::Bool)?;
        let graph = &mut *call.graph;
        let volume = graph.volume(truths);
        let is_short = graph.sides.may_be_at_most(volume, Side::Fixed(i32::MAX.into()));
        let list = ops::flatten(graph, truths)?;
        let ones = ops::cast(graph, list, if is_short { ElementType::I32 } else { ElementType::I64 })?;
        call.kept.extend([
            if graph.rank(truths) == 0 { list } else { truths },
            ops::reduce(graph, Reduction::Sum, ones, &[0])?,
        ]);
    }
    let count = call.word(call.kept[1])?;
    ops::places(call.graph, call.kept[0], count)
}

/// From boxes that are a centre and a size.
fn corners_of(graph: &mut Graph, boxes: Value) -> Result<Value> {
    let two = Side::Fixed(2);
    let centres = ops::slice(graph, boxes, 2, Side::ZERO, two)?;
    let sizes = ops::slice(graph, boxes, 2, two, two)?;
    let halves = ops::apply_to_scalar(graph, Mul, sizes, 0.5)?;
    let corners = [apply(graph, Sub, &[centres, halves])?, apply(graph, Add, &[centres, halves])?];
    ops::concat(graph, &corners, 2)
}

pub fn suppress(call: &mut Call) -> Result<Value> {
    if call.kept.is_empty() {
        let thresholds = Thresholds {
            most_in_a_class: call.optional(2).map_or(Ok(Side::ZERO), |most| call.word(most))?,
            most_overlap: call.optional(3).map_or_else(|| ops::scalar(call.graph, 0.0), Ok)?,
            least_score: call.optional(4),
        };
        let boxes = call.input(0)?;
        let corners = if call.flag("center_point_box")? { corners_of(call.graph, boxes)? } else { boxes };
        let results = ops::suppress(call.graph, corners, call.input(1)?, thresholds)?;
        call.kept.extend(results);
    }
    let count = call.word(call.kept[1])?;
    ops::slice(call.graph, call.kept[0], 0, Side::ZERO, count)
}

pub fn pool_regions(call: &mut Call) -> Result<Value> {
    const FIRST_SET_WITH_HALF_PIXELS: i64 = 16;
    let size = |name: &str, default: i64| checked_side(call.integer(name, default)?);
    let is_half_pixel =
        call.choice("coordinate_transformation_mode", &[("half_pixel", true), ("output_half_pixel", false)])?;
    let pooling = PoolRegions {
        bins: [size("output_height", 1)?, size("output_width", 1)?],
        samples: call.integer("sampling_ratio", 0)?.try_into().unwrap_or(0),
        scale: Real(call.float("spatial_scale", 1.0)?),
        is_half_pixel: is_half_pixel && call.node.version >= FIRST_SET_WITH_HALF_PIXELS,
        takes_largest: call.choice("mode", &[("avg", false), ("max", true)])?,
    };
    ops::pool_regions(call.graph, pooling, call.input(0)?, call.input(1)?, call.input(2)?)
}
