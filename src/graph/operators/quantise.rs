//! Conversions between floats and the bytes that stand for them. They are elementwise arithmetic, which gets joined with
//! its neighbours, or taken into a layer by `rewrite/integers.rs` and `rewrite/epilogues.rs`.

use super::elementwise::compute;
use super::{Operator, apply, apply_to_scalar, cast, negate, range_of_bytes, reduce, reshape, scalar};
use crate::graph::plan::Planner;
use crate::graph::{ElementType, Graph, Node, Result, Value, ensure};
use crate::layers::elementwise::Formula;
use crate::layers::elementwise::Operation::{Div, Equal, Max, Min, Mul, Sub, Where};
use crate::layers::quantised::Table;
use crate::layers::reduce::Reduction;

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

/// That of unsigned bytes which spans zero and all its elements.
pub fn spanning_quantisation(graph: &mut Graph, x: Value) -> Result<Quantisation> {
    let axes: Vec<usize> = (0..graph.rank(x)).collect();
    let mut end = |reduction, operation| {
        let extreme = reduce(graph, reduction, x, &axes)?;
        let extreme = reshape(graph, extreme, &[])?;
        apply_to_scalar(graph, operation, extreme, 0.0)
    };
    let [lowest, highest] = [end(Reduction::Min, Min)?, end(Reduction::Max, Max)?];
    let span = apply(graph, Sub, &[highest, lowest])?;
    let is_empty = apply_to_scalar(graph, Equal, span, 0.0)?;
    let operands = [is_empty, scalar(graph, 1.0)?, apply_to_scalar(graph, Div, span, u8::MAX.into())?];
    let scale = apply(graph, Where, &operands)?;
    let below_zero = negate(graph, lowest)?;
    let none = super::number(graph, ElementType::U8, 0.into())?;
    Ok(Quantisation { scale, zero: quantise(graph, below_zero, Quantisation { scale, zero: none })? })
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
