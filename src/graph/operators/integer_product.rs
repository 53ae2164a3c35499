//! Exact products and convolutions of bytes, which give `int32`.
//!
//! A [`ByteLayer`] multiplies unsigned bytes with packed signed ones. Changing signs and packing are other operators, so for
//! steady weights they are folded.

use super::{ByteLayer, ByteWeights, Constant, Filter, FindColumnTerms, Fused, Sliding, View};
use super::{
    apply, apply_to_side, broadcast, cast, convolved_shape, expand, filled, in_panels, in_whole_units,
    listed, number, permute, reshape, select, slice, squeeze, transpose, unsqueeze, with_other_sign,
};
use crate::graph::plan::tensor::{channels_last, inverse};
use crate::graph::{ElementType, Graph, Result, Shape, Side, Value, ensure};
use crate::kernels::bytes::{OCTET, QUAD, depthwise};
use crate::layers::elementwise::Operation::{Add, Mul, Sub};
use crate::simd::PANEL;
use ElementType::{F32, I8, I32, U8};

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
        let zero = match common_byte(graph, self.zero) {
            Some(byte) => number(graph, I32, Side::Fixed(byte)),
            None => cast(graph, self.zero, I32),
        }?;
        if own == element {
            return Ok(Self { zero, ..self });
        }
        let shift = Side::Fixed(if element == U8 { HALF } else { -HALF });
        Ok(Self { bytes: with_other_sign(graph, self.bytes)?, zero: apply_to_side(graph, Add, zero, shift)? })
    }
}

/// What all its elements are, if it is plainly a constant of equal bytes.
fn common_byte(graph: &Graph, mut value: Value) -> Option<i64> {
    while graph.operator::<View>(value).is_some() {
        value = graph.node(value).inputs[0];
    }
    let bytes = graph.operator::<Constant>(value)?.plain_bytes()?;
    let element = graph.element(value);
    let is_uniform = matches!(element, I8 | U8) && bytes.iter().all(|&byte| byte == bytes[0]);
    bytes.get(..1).filter(|_| is_uniform).map(|first| element.word_of(first))
}

/// What a layer reads of its weights.
struct PackedBytes {
    packed: Value,
    terms: Value,
    zeros: Option<Value>,
}

impl PackedBytes {
    /// Of signed bytes as `[matrix][column][depth]`, whose zero broadcasts to `[matrix][column][1]`.
    fn new(graph: &mut Graph, weights: Centred) -> Result<Self> {
        let shape = graph.shape(weights.bytes);
        let padded = in_whole_units(graph, weights.bytes, 2, OCTET)?;
        let packed = in_panels(graph, padded, QUAD)?;
        let stored_columns = graph.shape(packed)[1];
        let stored_columns = graph.sides.mul(stored_columns, PANEL.into());
        let terms = graph.add(FindColumnTerms, &[packed], I32, vec![2.into(), shape[0], stored_columns])?;
        let zeros = expand(graph, weights.zero, &[shape[0], shape[1], Side::ONE])?;
        let are_zero = listed(graph, weights.zero).is_some_and(|listed| listed.words == [Side::ZERO]);
        Ok(Self { packed, terms, zeros: (!are_zero).then_some(zeros) })
    }

    /// The input's zero is a scalar.
    fn multiply(
        &self,
        graph: &mut Graph,
        input: Centred,
        sliding: Option<Sliding>,
        shape: Shape,
    ) -> Result<Value> {
        let weights = ByteWeights::Packed { has_zeros: self.zeros.is_some() };
        let operands: Vec<Value> =
            [input.bytes, input.zero, self.packed, self.terms].into_iter().chain(self.zeros).collect();
        graph.add(
            ByteLayer { weights, sliding, fused: Fused::default(), quantisation: None },
            &operands,
            I32,
            shape,
        )
    }

    /// The sum of each column, less its zero point, as `[matrix][column][1]`.
    fn column_sums(&self, graph: &mut Graph, columns: Side, depth: Side) -> Result<Value> {
        let stored = select(graph, self.terms, 0, Side::ZERO)?;
        let sums = slice(graph, stored, 1, Side::ZERO, columns).and_then(|sums| unsqueeze(graph, sums, 2))?;
        let Some(zeros) = self.zeros else { return Ok(sums) };
        let depth = number(graph, I32, depth)?;
        less_product(graph, sums, zeros, depth)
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
    let a_matrices = matrices_of(graph, a.bytes, [&batch[..], &left].concat(), [count, rows, left[1]])?;
    let b_matrices =
        matrices_of(graph, b.bytes, [&b_batch[..], &right].concat(), [count, right[0], right[1]])?;
    let mut zero = b.zero;
    if graph.rank(zero) > 0 {
        zero = matrices_of(
            graph,
            zero,
            [&b_batch[..], &[Side::ONE, right[1]]].concat(),
            [count, Side::ONE, right[1]],
        )?;
        zero = transpose(graph, zero)?;
    }
    let columns = Centred { bytes: transpose(graph, b_matrices)?, zero };
    let weights = PackedBytes::new(graph, columns)?;
    let has_one_zero = graph.volume(a.zero) == Side::ONE;
    let common_zero =
        if has_one_zero { reshape(graph, a.zero, &[]) } else { number(graph, I32, Side::ZERO) }?;
    let input = Centred { bytes: a_matrices, zero: common_zero };
    let product = weights.multiply(graph, input, None, vec![count, rows, right[1]])?;
    let mut product = reshape(graph, product, &shape)?;
    if !has_one_zero {
        let sums = weights.column_sums(graph, right[1], right[0])?;
        let sums = reshape(graph, sums, &[&b_batch[..], &[Side::ONE, right[1]]].concat())?;
        product = less_product(graph, product, a.zero, sums)?;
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

/// Broadcasts it, and joins the batch.
fn matrices_of(graph: &mut Graph, x: Value, whole: Shape, joined: [Side; 3]) -> Result<Value> {
    expand(graph, x, &whole).and_then(|whole| reshape(graph, whole, &joined))
}

/// Whether a kernel of this shape has a layer of its own, with a channel in each lane.
pub fn is_depthwise_in_bytes(kernel: &[usize], groups: usize) -> bool {
    kernel[..2] == [groups, 1]
        && groups >= PANEL
        && kernel[2..].iter().product::<usize>() <= depthwise::MAX_TAPS
}

/// It is not transposed. The input has one zero, and the kernel perhaps one for each filter.
pub fn integer_convolve(graph: &mut Graph, x: Centred, kernel: Centred, filter: &Filter) -> Result<Value> {
    let planar_shape = convolved_shape(graph, x.bytes, kernel.bytes, filter)?;
    let order = channels_last(planar_shape.len());
    let shape: Shape = order.iter().map(|&axis| planar_shape[axis]).collect();
    let sides = graph.shape(kernel.bytes).into_iter().map(|side| Ok(graph.sides.pin(side)? as usize));
    let sides = sides.collect::<Result<Vec<_>>>()?;
    if sides[1] == 0 {
        return filled(graph, I32, &planar_shape, 0);
    }
    let x = x.in_bytes_of(graph, U8)?;
    let input = Centred { bytes: permute(graph, x.bytes, &order)?, zero: reshape(graph, x.zero, &[])? };
    let sliding = Some(Sliding { filter: filter.clone(), taps: sides[2..].to_vec() });
    let depth = sides[1..].iter().product();
    let result = if is_depthwise_in_bytes(&sides, filter.groups) {
        let operands = [cast(graph, kernel.bytes, F32)?, cast(graph, kernel.zero, F32)?];
        let centred = apply(graph, Sub, &operands)?;
        let by_channel = reshape(graph, centred, &Side::of_sizes(&[sides[0], depth]))?;
        let operands = [input.bytes, input.zero, transpose(graph, by_channel)?];
        let layer = ByteLayer {
            weights: ByteWeights::Depthwise,
            sliding,
            fused: Fused::default(),
            quantisation: None,
        };
        graph.add(layer, &operands, I32, shape)?
    } else {
        let Centred { bytes, mut zero } = kernel.in_bytes_of(graph, I8)?;
        let filters = sides[0] / filter.groups;
        let by_tap = permute(graph, bytes, &order)?;
        let bytes = reshape(graph, by_tap, &Side::of_sizes(&[filter.groups, filters, depth]))?;
        let zero_sides = if graph.volume(zero) == Side::ONE { &[][..] } else { &[filter.groups, filters, 1] };
        zero = reshape(graph, zero, &Side::of_sizes(zero_sides))?;
        PackedBytes::new(graph, Centred { bytes, zero })?.multiply(graph, input, sliding, shape)?
    };
    permute(graph, result, &inverse(&order))
}
