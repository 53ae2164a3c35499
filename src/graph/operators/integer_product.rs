//! Exact products and convolutions of bytes, which give `int32`.
//!
//! The one step multiplies unsigned bytes with packed signed ones. Changing signs, packing, gathering windows and the
//! shares of zero points are other operators, so for steady weights they are folded.

use super::{
    Constant, Elementwise, Filter, Margins, Operator, PadMode, View, apply, apply_to_side, broadcast, cast,
    concat, expand, filled, flatten_from, listed, number, pad, permute, reduce, reshape, slice, squeeze,
    strided_slice, unsqueeze,
};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{channels_last, inverse, row_major};
use crate::graph::{ElementType, Graph, Node, Result, Shape, Side, Value, ensure};
use crate::kernels::bytes::QUAD;
use crate::layers::elementwise::Formula;
use crate::layers::elementwise::Operation::{Add, Mul, Sub};
use crate::layers::quantised::{ByteOperands, ByteProduct};
use crate::layers::reduce::Reduction::Sum;
use crate::simd::PANEL;
use ElementType::{I8, I32, U8};

/// Bytes that stand for their distances from `zero`, which has any type and broadcasts to them.
#[derive(Clone, Copy)]
pub struct Centred {
    pub bytes: Value,
    pub zero: Value,
}

impl Centred {
    /// The same distances in bytes of this type, with a zero of `int32`.
    pub fn in_bytes_of(self, graph: &mut Graph, element: ElementType) -> Result<Self> {
        const HALF: i64 = 128;
        let own = graph.element(self.bytes);
        ensure!(matches!(own, I8 | U8), Invalid, "it takes bytes, and not {own}");
        let zero = if is_all_zero(graph, self.zero) {
            number(graph, I32, Side::ZERO)
        } else {
            cast(graph, self.zero, I32)
        }?;
        if own == element {
            return Ok(Self { zero, ..self });
        }
        // The sum wraps.
        let moved = apply_to_side(graph, Add, self.bytes, Side::Fixed(HALF))?;
        let shift = Side::Fixed(if element == U8 { HALF } else { -HALF });
        Ok(Self { bytes: cast(graph, moved, element)?, zero: apply_to_side(graph, Add, zero, shift)? })
    }
}

fn is_all_zero(graph: &Graph, mut value: Value) -> bool {
    let is_cast = |value| {
        matches!(graph.operator(value).and_then(Elementwise::only_formula), Some(Formula::Cast { .. }))
    };
    while graph.operator::<View>(value).is_some() || is_cast(value) {
        value = graph.node(value).inputs[0];
    }
    graph
        .operator::<Constant>(value)
        .and_then(Constant::plain_bytes)
        .is_some_and(|bytes| bytes.iter().all(|&byte| byte == 0))
}

/// Appends zeros along each axis, up to a multiple of its unit. Gives the numbers of units too.
fn in_whole_units(graph: &mut Graph, x: Value, units: [usize; 3]) -> Result<(Value, [Side; 3])> {
    let shape = graph.shape(x);
    let counts = [0, 1, 2].map(|axis| graph.sides.div_ceil(shape[axis], units[axis].into()));
    let margins = [0, 1, 2].map(|axis| {
        let whole = graph.sides.mul(counts[axis], units[axis].into());
        Margins { before: Side::ZERO, after: graph.sides.sub(whole, shape[axis]) }
    });
    let zero = number(graph, graph.element(x), Side::ZERO)?;
    Ok((pad(graph, x, &margins, PadMode::Constant(zero))?, counts))
}

/// Its operands are those of [`ByteOperands`], in that order.
#[derive(Hash)]
struct MultiplyBytes;

/// Of `[matrix][row][depth]` and `[matrix][depth][column]`, less the scalar `zero` of A. Gives the sums of B's columns too.
fn multiply(graph: &mut Graph, a: Value, zero: Value, b: Value) -> Result<[Value; 2]> {
    let columns = graph.shape(b)[2];
    let (a, [count, rows, quads]) = in_whole_units(graph, a, [1, 1, QUAD])?;
    let (b, [.., panels]) = in_whole_units(graph, b, [1, QUAD, PANEL])?;
    let split = reshape(graph, b, &[count, quads, QUAD.into(), panels, PANEL.into()])?;
    let packed = permute(graph, split, &[0, 3, 1, 4, 2])?;
    let wide = cast(graph, b, I32)?;
    let sums = reduce(graph, Sum, wide, &[1])?;
    let product = graph.add(MultiplyBytes, &[a, zero, packed, sums], I32, vec![count, rows, columns])?;
    Ok([product, slice(graph, sums, 2, Side::ZERO, columns)?])
}

impl Operator for MultiplyBytes {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let mut reads = Vec::new();
        for &input in &node.inputs {
            let is_steady = planner.graph.origin(input).is_steady();
            reads.push(if is_steady { planner.folded_tensor(input) } else { planner.row_major(input) }?);
        }
        let c = planner.dense_result(node.value, &row_major(3))?;
        let layer = ByteProduct {
            count: c.shape[0],
            rows: c.shape[1],
            quads: reads[0].shape[2] / QUAD,
            columns: c.shape[2],
        };
        planner
            .step("byte product", &reads, &[c], layer.need(planner.context), move |frame| {
                let operands = ByteOperands {
                    a: frame.input(0),
                    zero: frame.input(1).get(0),
                    b: frame.input(2),
                    column_sums: frame.input(3),
                    c: frame.output(0),
                };
                layer.run(frame.context, frame.workspace, &operands)
            })
            .detail(format_args!("depth={}", layer.quads * QUAD));
        Ok(())
    }
}

/// As in NumPy. A's zero may differ by row, and B's by column.
pub fn integer_matmul(graph: &mut Graph, a: Centred, b: Centred) -> Result<Value> {
    for (operand, is_left) in [(a, true), (b, false)] {
        graph.require_axis(operand.bytes, 0)?;
        if graph.rank(operand.bytes) == 1 {
            let matrix =
                Centred { bytes: unsqueeze(graph, operand.bytes, usize::from(!is_left))?, ..operand };
            let product =
                if is_left { integer_matmul(graph, matrix, b) } else { integer_matmul(graph, a, matrix) }?;
            let from_end = if is_left && graph.rank(b.bytes) > 1 { 2 } else { 1 };
            return squeeze(graph, product, &[graph.rank(product) - from_end]);
        }
    }
    let [a, b] = [a.in_bytes_of(graph, U8)?, b.in_bytes_of(graph, I8)?];
    let mut batches = [a, b].map(|operand| graph.shape(operand.bytes));
    let [left, right] = batches.each_mut().map(|shape| shape.split_off(shape.len() - 2));
    ensure!(
        graph.sides.may_be_equal(left[1], right[0]),
        Invalid,
        "{} cannot be multiplied with {}",
        graph.show(a.bytes),
        graph.show(b.bytes)
    );
    let batch = broadcast(&mut graph.sides, &batches)?;
    let shape = [&batch[..], &[left[0], right[1]]].concat();
    if graph.sides.is_zero(left[1]) {
        return filled(graph, I32, &shape, 0);
    }
    // One B for the whole batch makes one tall product.
    let b_batch =
        if batches[1].iter().all(|&side| side == Side::ONE) { batches[1].clone() } else { batch.clone() };
    let count = graph.sides.product(&b_batch);
    let rows = if b_batch == batch { left[0] } else { graph.sides.product(&shape[..shape.len() - 1]) };
    let mut matrices = |x: Value, own: Shape, joined: [Side; 3]| {
        expand(graph, x, &own).and_then(|whole| reshape(graph, whole, &joined))
    };
    let a_matrices = matrices(a.bytes, [&batch[..], &left].concat(), [count, rows, left[1]])?;
    let b_matrices = matrices(b.bytes, [&b_batch[..], &right].concat(), [count, right[0], right[1]])?;
    let has_one_zero = graph.volume(a.zero) == Side::ONE;
    let common_zero =
        if has_one_zero { reshape(graph, a.zero, &[]) } else { number(graph, I32, Side::ZERO) }?;
    let [product, column_sums] = multiply(graph, a_matrices, common_zero, b_matrices)?;
    let mut product = reshape(graph, product, &shape)?;
    if !has_one_zero {
        let column_sums = reshape(graph, column_sums, &[&b_batch[..], &[Side::ONE, right[1]]].concat())?;
        product = less_product(graph, product, a.zero, column_sums)?;
    }
    if listed(graph, b.zero).is_none_or(|listed| listed.words != [Side::ZERO]) {
        let wide = cast(graph, a.bytes, I32)?;
        let row_sums = reduce(graph, Sum, wide, &[graph.rank(wide) - 1])?;
        let depth = number(graph, I32, left[1])?;
        let row_sums = less_product(graph, row_sums, a.zero, depth)?;
        product = less_product(graph, product, b.zero, row_sums)?;
    }
    let own = graph.shape(product);
    ensure!(
        graph.sides.may_match(&own, &shape),
        Invalid,
        "its zero points do not suit {}",
        graph.show(b.bytes)
    );
    Ok(product)
}

/// `x − one · other`.
fn less_product(graph: &mut Graph, x: Value, one: Value, other: Value) -> Result<Value> {
    let product = apply(graph, Mul, &[one, other])?;
    apply(graph, Sub, &[x, product])
}

/// `[image][position…][channel]` becomes `[image][window…][tap… · channel]`. The padding is the zero point.
fn windows(
    graph: &mut Graph,
    x: Centred,
    taps: &[usize],
    outputs: &[Side],
    filter: &Filter,
) -> Result<Value> {
    let mut margins = vec![Margins { before: Side::ZERO, after: Side::ZERO }; taps.len() + 2];
    for axis in 0..taps.len() {
        margins[1 + axis] =
            Margins { before: filter.padding_before[axis], after: filter.padding_after[axis] };
    }
    let zero = cast(graph, x.zero, graph.element(x.bytes))?;
    let mut windows = pad(graph, x.bytes, &margins, PadMode::Constant(zero))?;
    for axis in (0..taps.len()).rev() {
        let tap = |tap: usize| {
            strided_slice(
                graph,
                windows,
                1 + axis,
                (tap * filter.dilation[axis]).into(),
                outputs[axis],
                filter.stride[axis],
            )
        };
        let parts = (0..taps[axis]).map(tap).collect::<Result<Vec<_>>>()?;
        windows = concat(graph, &parts, taps.len() + 1)?;
    }
    Ok(windows)
}

/// It is not transposed. The input has one zero, and the kernel perhaps one for each filter.
pub fn integer_convolve(graph: &mut Graph, x: Centred, kernel: Centred, filter: &Filter) -> Result<Value> {
    const MAX_TAPS_ALONG_AN_AXIS: usize = 256;
    // The layer in floats checks the operands and finds the shape. Nothing uses it.
    let floats = [cast(graph, x.bytes, ElementType::F32)?, cast(graph, kernel.bytes, ElementType::F32)?];
    let shape = super::convolve(graph, floats[0], floats[1], None, filter.clone())
        .map(|result| graph.shape(result))?;
    let kernel_shape = graph.shape(kernel.bytes);
    let taps = kernel_shape[2..]
        .iter()
        .map(|&side| Ok(graph.sides.pin(side)? as usize))
        .collect::<Result<Vec<_>>>()?;
    ensure!(
        taps.iter().all(|&count| count <= MAX_TAPS_ALONG_AN_AXIS),
        Unsupported,
        "its kernel has more than {MAX_TAPS_ALONG_AN_AXIS} taps along an axis"
    );
    let groups = Side::from(filter.groups);
    let filters = graph.sides.div(shape[1], groups);
    let channels_last = channels_last(shape.len());
    let pixels =
        Centred { bytes: permute(graph, x.bytes, &channels_last)?, zero: reshape(graph, x.zero, &[])? };
    let windows = windows(graph, pixels, &taps, &shape[2..], filter)?;
    let positions = graph.sides.product(&[&shape[..1], &shape[2..]].concat());
    let split = reshape(
        graph,
        windows,
        &[positions, taps.iter().product::<usize>().into(), groups, kernel_shape[1]],
    )?;
    let by_group = permute(graph, split, &[2, 0, 1, 3])?;
    let a = Centred { bytes: flatten_from(graph, by_group, 2)?, ..pixels };

    let weights = permute(graph, kernel.bytes, &channels_last)?;
    let depth = graph.sides.product(&kernel_shape[1..]);
    let weights = reshape(graph, weights, &[groups, filters, depth])?;
    let zero_shape =
        if graph.volume(kernel.zero) == Side::ONE { Vec::new() } else { vec![groups, Side::ONE, filters] };
    let b =
        Centred { bytes: super::transpose(graph, weights)?, zero: reshape(graph, kernel.zero, &zero_shape)? };

    let product = integer_matmul(graph, a, b)?;
    let by_position = permute(graph, product, &[1, 0, 2])?;
    let result =
        reshape(graph, by_position, &channels_last.iter().map(|&axis| shape[axis]).collect::<Shape>())?;
    permute(graph, result, &inverse(&channels_last))
}
