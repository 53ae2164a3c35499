//! Takes values apart, for the passes that look for patterns. They come before any chain is joined.

use crate::graph::operators::{Elementwise, as_scalar};
use crate::graph::{Graph, Value};
use crate::layers::elementwise::{Formula, Operation};

/// The operation that makes it, and the operands.
pub fn as_operation(graph: &Graph, value: Value) -> Option<(Operation, &[Value])> {
    let Formula::Apply(operation, _) = graph.operator::<Elementwise>(value)?.only_formula()? else {
        return None;
    };
    Some((operation, &graph.node(value).inputs))
}

/// The operands, if this operation makes it.
pub fn operands_of<const N: usize>(graph: &Graph, value: Value, wanted: Operation) -> Option<[Value; N]> {
    as_operation(graph, value).filter(|(operation, _)| *operation == wanted)?.1.try_into().ok()
}

/// For an operation whose operands commute, what `find` makes of them in either order.
pub fn in_either_order<T>(
    graph: &Graph,
    value: Value,
    operation: Operation,
    find: impl Fn(Value, Value) -> Option<T>,
) -> Option<T> {
    let [a, b] = operands_of(graph, value, operation)?;
    find(a, b).or_else(|| find(b, a))
}

/// What it is a constant multiple of, and the factor.
pub fn as_multiple(graph: &Graph, value: Value) -> Option<(Value, f32)> {
    let product =
        in_either_order(graph, value, Operation::Mul, |x, factor| Some((x, as_scalar(graph, factor)?)));
    let quotient = || {
        operands_of(graph, value, Operation::Div)
            .and_then(|[x, divisor]| Some((x, 1.0 / as_scalar(graph, divisor)?)))
    };
    product.or_else(quotient).filter(|&(x, _)| graph.shape(x) == graph.shape(value))
}
