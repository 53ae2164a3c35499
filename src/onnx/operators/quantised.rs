//! Every spelling of a quantised file. Most are a float operator between conversions, in which the graph then finds the
//! products of bytes.

use super::arithmetic::{fold, plus, scaled, scaled_product, unary};
use super::{ANY, Definition, Translate, define, quantised_blocks, recurrent, reductions, shapes, windows};
use crate::Function::{Relu, Sigmoid};
use crate::graph::operators::{self as ops, Centred, Negative, Quantisation, apply};
use crate::graph::{ElementType, Graph, Result, Side, Value, ensure};
use crate::layers::elementwise::Operation::{Add, Div, Function, Mul};
use crate::layers::reduce::Reduction::Mean;
use crate::onnx::call::{Call, axis_of};
use crate::onnx::weights::element_type;

const CONVOLVES: &str = "auto_pad dilations group kernel_shape pads strides";

pub static DEFINITIONS: &[Definition] = &[
    define("ConvInteger", 4, CONVOLVES, integer_convolution),
    define("DequantizeLinear", 3, "axis block_size output_dtype", dequantise),
    define("DynamicQuantizeLinear", 1, "", quantise_dynamically),
    define("MatMulInteger", 4, "", |call| integer_product(call, [call.optional(2), call.optional(3)])),
    define("QLinearConv", 9, CONVOLVES, convolution),
    define("QLinearMatMul", 8, "", product),
    define("QuantizeLinear", 3, "axis block_size output_dtype precision saturate", quantise),
    define(
        "com.microsoft.DynamicQuantizeLSTM",
        12,
        "activation_alpha activation_beta activations clip direction hidden_size input_forget",
        lstm,
    ),
    define("com.microsoft.DynamicQuantizeMatMul", 5, "", dynamic_product),
    define(
        "com.microsoft.GatherBlockQuantized",
        4,
        "bits block_size gather_axis quantize_axis",
        quantised_blocks::gather,
    ),
    define("com.microsoft.MatMulIntegerToFloat", 7, "", product_to_floats),
    define(
        "com.microsoft.MatMulNBits",
        6,
        "K N accuracy_level bits block_size weight_prepacked",
        quantised_blocks::product,
    ),
    define("com.microsoft.QGemm", 9, "alpha transA transB", gemm),
    define("com.microsoft.QLinearAdd", 8, "", |call| between_conversions(call, 2, |call| fold(call, Add))),
    define(
        "com.microsoft.QLinearAveragePool",
        5,
        "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
        |call| between_conversions(call, 1, |call| in_either_layout(call, windows::average_pool)),
    ),
    define("com.microsoft.QLinearConcat", ANY, "axis", concat),
    define("com.microsoft.QLinearGlobalAveragePool", 5, "channels_last", |call| {
        between_conversions(call, 1, |call| in_either_layout(call, |call| reductions::global(call, Mean)))
    }),
    define("com.microsoft.QLinearLeakyRelu", 5, "alpha", |call| {
        between_conversions(call, 1, |call| unary(call, Function(Relu(call.float("alpha", 0.01)?))))
    }),
    define("com.microsoft.QLinearMul", 8, "", |call| between_conversions(call, 2, |call| fold(call, Mul))),
    define("com.microsoft.QLinearSigmoid", 5, "", |call| {
        between_conversions(call, 1, |call| unary(call, Function(Sigmoid)))
    }),
    define("com.microsoft.QLinearSoftmax", 5, "axis opset", |call| between_conversions(call, 1, softmax)),
];

/// A scale or a zero point, ready to broadcast to `x`. A list goes along `axis`, which may count from the end.
fn along(graph: &mut Graph, term: Value, x: Value, axis: i64) -> Result<Value> {
    if graph.volume(term) == Side::ONE {
        return ops::reshape(graph, term, &[]);
    }
    let shape = graph.shape(x);
    let axis = axis_of(axis, shape.len())?;
    let own = graph.shape(term);
    if own.len() > 1 {
        return ops::expand(graph, term, &shape).map(|_| term);
    }
    let fits = graph.sides.may_be_equal(own[0], shape[axis]) || graph.sides.may_be_equal(own[0], Side::ONE);
    ensure!(fits, Invalid, "its scales or zero points {} do not suit {}", graph.show(term), graph.show(x));
    ops::with_trailing_axes(graph, term, shape.len() - 1 - axis)
}

/// The same for one that has an element for each block along an axis.
pub fn by_blocks(graph: &mut Graph, term: Value, x: Value, axis: usize, block: Side) -> Result<Value> {
    let mut shape = graph.shape(x);
    let positions = ops::positions(graph, shape[axis])?;
    shape[axis] = graph.sides.div_ceil(shape[axis], block);
    let own = graph.shape(term);
    ensure!(
        graph.sides.may_match(&own, &shape),
        Invalid,
        "its scales or zero points {} do not suit {}",
        graph.show(term),
        graph.show(x)
    );
    let blocks = ops::apply_to_side(graph, Div, positions, block)?;
    ops::gather(graph, term, axis, blocks, Negative::IsRefused)
}

fn zero_or_default(graph: &mut Graph, zero: Option<Value>, element: ElementType) -> Result<Value> {
    zero.map_or_else(|| ops::number(graph, element, Side::ZERO), Ok)
}

/// Of `x`, from the input `first` and the next. Without a zero point, the integers are of this type.
fn quantisation(
    call: &mut Call,
    x: Value,
    first: usize,
    axis: i64,
    element: ElementType,
) -> Result<Quantisation> {
    let given = [call.input(first)?, zero_or_default(call.graph, call.optional(first + 1), element)?];
    let block = call.integer("block_size", 0)?;
    let graph = &mut *call.graph;
    graph.require_floats(&given[..1])?;
    let [scale, zero] = given.map(|term| match block > 0 && graph.rank(term) > 0 {
        true => by_blocks(graph, term, x, axis_of(axis, graph.rank(x))?, Side::Fixed(block)),
        false => along(graph, term, x, axis),
    });
    Ok(Quantisation { scale: scale?, zero: zero? })
}

/// Of the input `index`, whose scale and zero point follow it.
fn floats_of(call: &mut Call, index: usize, axis: i64) -> Result<Value> {
    let integers = call.input(index)?;
    let element = call.graph.element(integers);
    let own = quantisation(call, integers, index + 1, axis, element)?;
    ensure!(
        element.is_integer() && call.graph.element(own.zero) == element,
        Invalid,
        "the types of its operands do not match"
    );
    ops::dequantise(call.graph, integers, own)
}

/// By the scale in the input `first`, and the zero point after it.
fn bytes_of(call: &mut Call, x: Value, first: usize, element: ElementType) -> Result<Value> {
    let own = quantisation(call, x, first, call.integer("axis", 1)?, element)?;
    ops::quantise(call.graph, x, own)
}

fn output_type(call: &Call) -> Result<Option<ElementType>> {
    Some(call.integer("output_dtype", 0)?).filter(|&number| number != 0).map(element_type).transpose()
}

fn dequantise(call: &mut Call) -> Result<Value> {
    let floats = floats_of(call, 0, call.integer("axis", 1)?)?;
    output_type(call)?.map_or(Ok(floats), |element| call.as_type(floats, element))
}

/// `saturate` only concerns floats of 8 bits, and it divides in `float32` whatever `precision` asks for.
fn quantise(call: &mut Call) -> Result<Value> {
    let floats = ops::cast(call.graph, call.input(0)?, ElementType::F32)?;
    bytes_of(call, floats, 1, output_type(call)?.unwrap_or(ElementType::U8))
}

fn quantise_dynamically(call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let (bytes, own) = ops::quantise_dynamically(call.graph, x)?;
    call.outputs(&[bytes, own.scale, own.zero])
}

/// For an operator whose inputs are `count` triples of bytes, scale and zero point, and then the result's two.
fn between_conversions(call: &mut Call, count: usize, in_floats: Translate) -> Result<Value> {
    let element = call.graph.element(call.input(0)?);
    let floats =
        (0..count).map(|operand| floats_of(call, 3 * operand, 1).map(Some)).collect::<Result<Vec<_>>>()?;
    let given = std::mem::replace(&mut call.inputs, floats);
    let result = in_floats(call)?;
    call.inputs = given;
    bytes_of(call, result, 3 * count, element)
}

fn in_either_layout(call: &mut Call, planar: Translate) -> Result<Value> {
    let (x, shape) = call.first()?;
    let rank = shape.len();
    if !call.flag("channels_last")? || rank < 2 {
        return planar(call);
    }
    let order: Vec<usize> = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
    call.inputs[0] = Some(ops::permute(call.graph, x, &order)?);
    let result = planar(call)?;
    ops::permute(call.graph, result, &[0].into_iter().chain(2..rank).chain([1]).collect::<Vec<_>>())
}

fn softmax(call: &mut Call) -> Result<Value> {
    reductions::softmax_of_set(call, call.integer("opset", 0)?, call.axis(-1)?, ops::softmax)
}

fn concat(call: &mut Call) -> Result<Value> {
    let element = call.graph.element(call.input(2)?);
    let parts = (2..call.inputs.len())
        .step_by(3)
        .map(|index| floats_of(call, index, 1).map(Some))
        .collect::<Result<Vec<_>>>()?;
    let given = std::mem::replace(&mut call.inputs, parts);
    let joined = shapes::concat(call)?;
    call.inputs = given;
    bytes_of(call, joined, 0, element)
}

/// A bias of `int32` counts in the product of the scales in the inputs 1 and 4.
fn bias_of(call: &mut Call, index: usize) -> Result<Option<Value>> {
    let Some(bias) = call.optional(index) else { return Ok(None) };
    let scales = [ops::reshape(call.graph, call.input(1)?, &[])?, call.input(4)?];
    let operands = [ops::cast(call.graph, bias, ElementType::F32)?, apply(call.graph, Mul, &scales)?];
    apply(call.graph, Mul, &operands).map(Some)
}

fn convolution(call: &mut Call) -> Result<Value> {
    let [x, kernel] = [floats_of(call, 0, 1)?, floats_of(call, 3, 0)?];
    let filter = windows::filter_of(call, x, kernel)?;
    let bias = bias_of(call, 8)?;
    let result = ops::convolve(call.graph, x, kernel, bias, filter)?;
    bytes_of(call, result, 6, call.graph.element(call.input(0)?))
}

fn product(call: &mut Call) -> Result<Value> {
    let [a, b] = [floats_of(call, 0, -2)?, floats_of(call, 3, -1)?];
    let result = ops::matmul(call.graph, a, b)?;
    let own = quantisation(call, result, 6, -2, ElementType::U8)?;
    ops::quantise(call.graph, result, own)
}

fn gemm(call: &mut Call) -> Result<Value> {
    let bias = bias_of(call, 6)?;
    let bias = bias.map(|bias| scaled(call.graph, bias, call.float("alpha", 1.0)?)).transpose()?;
    let element = call.graph.element(call.input(0)?);
    let column_axis = if call.flag("transB")? { 0 } else { 1 };
    let floats = [floats_of(call, 0, 0)?, floats_of(call, 3, column_axis)?];
    call.inputs[..2].copy_from_slice(&floats.map(Some));
    let result = scaled_product(call).and_then(|product| plus(call.graph, product, bias))?;
    if call.optional(7).is_some() { bytes_of(call, result, 7, element) } else { Ok(result) }
}

fn centred(graph: &mut Graph, bytes: Value, zero: Option<Value>, axis: i64) -> Result<Centred> {
    let zero = zero_or_default(graph, zero, graph.element(bytes))?;
    ensure!(graph.element(zero) == graph.element(bytes), Invalid, "the types of its operands do not match");
    Ok(Centred { bytes, zero: along(graph, zero, bytes, axis)? })
}

fn integer_convolution(call: &mut Call) -> Result<Value> {
    let x = centred(call.graph, call.input(0)?, call.optional(2), 1)?;
    let kernel = centred(call.graph, call.input(1)?, call.optional(3), 0)?;
    let filter = windows::filter_of(call, x.bytes, kernel.bytes)?;
    ops::integer_convolve(call.graph, x, kernel, &filter)
}

/// Of the first two inputs.
fn integer_product(call: &mut Call, zeros: [Option<Value>; 2]) -> Result<Value> {
    let a = centred(call.graph, call.input(0)?, zeros[0], -2)?;
    let b = centred(call.graph, call.input(1)?, zeros[1], -1)?;
    ops::integer_matmul(call.graph, a, b)
}

fn scaled_sums(graph: &mut Graph, sums: Value, scales: [Value; 2], bias: Option<Value>) -> Result<Value> {
    let scales = [along(graph, scales[0], sums, -2)?, along(graph, scales[1], sums, -1)?];
    let operands = [ops::cast(graph, sums, ElementType::F32)?, apply(graph, Mul, &scales)?];
    apply(graph, Mul, &operands).and_then(|floats| plus(graph, floats, bias))
}

fn product_to_floats(call: &mut Call) -> Result<Value> {
    let sums = integer_product(call, [call.optional(4), call.optional(5)])?;
    scaled_sums(call.graph, sums, [call.input(2)?, call.input(3)?], call.optional(6))
}

fn dynamic_product(call: &mut Call) -> Result<Value> {
    let x = call.input(0)?;
    let (bytes, own) = ops::quantise_dynamically(call.graph, x)?;
    call.inputs[0] = Some(bytes);
    let sums = integer_product(call, [Some(own.zero), call.optional(3)])?;
    scaled_sums(call.graph, sums, [own.scale, call.input(2)?], call.optional(4))
}

/// Its weights stay bytes, and it rounds neither its inputs nor its states.
fn lstm(call: &mut Call) -> Result<Value> {
    for (index, first_term) in [(1, 8), (2, 10)] {
        let (bytes, _) = call.of_rank::<3>(index)?;
        let terms = [call.input(first_term)?, call.input(first_term + 1)?];
        let graph = &mut *call.graph;
        let [scale, zero] = terms.map(|term| {
            graph.require_axis(term, 0)?;
            ops::with_trailing_axes(graph, term, 3usize.saturating_sub(graph.rank(term)))
        });
        let rows = ops::transpose(graph, bytes)?;
        call.inputs[index] = Some(ops::dequantise(graph, rows, Quantisation { scale: scale?, zero: zero? })?);
    }
    recurrent::lstm(call)
}
