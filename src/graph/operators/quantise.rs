//! Conversions between floats and the bytes that stand for them. Most are elementwise arithmetic, which gets joined with
//! its neighbours, or taken into a layer by `rewrite/integers.rs` and `rewrite/epilogues.rs`.

use super::elementwise::compute;
use super::{Operator, apply, cast, number, range_of_bytes, scalar};
use crate::graph::plan::Planner;
use crate::graph::{ElementType, Graph, Node, Result, Side, Type, Value, ensure};
use crate::layers::elementwise::Formula;
use crate::layers::elementwise::Operation::{Mul, Sub};
use crate::layers::quantised::{Spanning, Table};
use std::sync::Arc;

/// An integer stands for `(integer − zero) · scale`. Both broadcast to the tensor, and `zero` has the integers' type.
#[derive(Clone, Copy, PartialEq)]
pub struct Quantisation {
    pub scale: Value,
    pub zero: Value,
}

pub fn dequantise(graph: &mut Graph, integers: Value, quantisation: Quantisation) -> Result<Value> {
    let Quantisation { scale, zero } = quantisation;
    let element = graph.element(integers);
    graph.require_floats(&[scale])?;
    if range_of_bytes(element).is_some() && graph.element(zero) == element {
        return compute(graph, Formula::Dequantise(element), &[integers, scale, zero]);
    }
    let operands = [cast(graph, integers, ElementType::F32)?, cast(graph, zero, ElementType::F32)?];
    let centred = apply(graph, Sub, &operands)?;
    apply(graph, Mul, &[centred, scale])
}

/// It rounds to even, and saturates.
pub fn quantise(graph: &mut Graph, x: Value, quantisation: Quantisation) -> Result<Value> {
    let element = graph.element(quantisation.zero);
    ensure!(range_of_bytes(element).is_some(), Unsupported, "it does not give {element}");
    graph.require_floats(&[x, quantisation.scale])?;
    compute(graph, Formula::Quantise(element), &[x, quantisation.scale, quantisation.zero])
}

/// To the unsigned bytes whose range spans zero and all its elements.
pub fn quantise_dynamically(graph: &mut Graph, x: Value) -> Result<(Value, Quantisation)> {
    use ElementType::{F32, U8};
    graph.require_floats(&[x])?;
    let volume = graph.volume(x);
    if graph.sides.is_zero(volume) {
        let any = Quantisation { scale: scalar(graph, 1.0)?, zero: number(graph, U8, Side::ZERO)? };
        return Ok((quantise(graph, x, any)?, any));
    }
    let results = [(U8, graph.shape(x)), (F32, Vec::new()), (U8, Vec::new())];
    let results = results.map(|(element, shape)| Type { element, shape });
    let bytes = graph.add_node(Arc::new(DynamicQuantisation), vec![x], results.into())?;
    Ok((bytes, Quantisation { scale: bytes + 1, zero: bytes + 2 }))
}

/// It gives the bytes, their scale and their zero point.
#[derive(Hash)]
struct DynamicQuantisation;

impl Operator for DynamicQuantisation {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let order = planner.tensor(node.inputs[0])?.order();
        let floats = planner.dense(node.inputs[0], &order)?;
        let results = [
            planner.dense_result(node.value, &order)?,
            planner.dense_result(node.value + 1, &[])?,
            planner.dense_result(node.value + 2, &[])?,
        ];
        let need = planner.threads_for(Spanning::cycles(floats.volume()));
        planner.step("dynamic quantisation", [&floats], &results, need, |frame| {
            Spanning {
                floats: frame.input(0),
                bytes: frame.output(0),
                scale: frame.output(1),
                zero: frame.output(2),
            }
            .run(frame.context);
            Ok(())
        });
        Ok(())
    }
}

/// Its operands are bytes, and the result for each of their 256 patterns of bits.
#[derive(Hash)]
pub struct Tabulated;

impl Operator for Tabulated {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let reads = [planner.tensor(node.inputs[0])?, planner.row_major(node.inputs[1])?];
        let [input, _] = reads;
        let result = planner.result(node.value, &input.order(), |_| true)?;
        let layer = Table::new(&result.shape, &input.strides, &result.strides);
        let mut step = planner.step(
            "byte table",
            &reads,
            &[result],
            planner.threads_for(layer.cycles()),
            move |frame| {
                layer.run(frame.context, frame.input(1), frame.input(0), frame.output(0));
                Ok(())
            },
        );
        if input.has_strides(&result.strides) {
            step.may_replace(0);
        }
        Ok(())
    }
}
