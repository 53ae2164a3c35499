//! ONNX's operators in terms of the graph's.

mod arithmetic;
mod movement;
mod reductions;
mod resize;
mod shapes;
mod windows;

use super::call::Call;
use crate::Function::{Hardswish, Relu, Sigmoid};
use crate::graph::operators::{self as ops, Negative, Selection};
use crate::graph::{Result, Value};
use crate::layers::elementwise::Operation::*;
use crate::layers::reduce::Reduction;
use arithmetic::{fold, logical, unary};
use reductions::{global, reduce_by};

type Translate = fn(&mut Call) -> Result<Value>;

pub struct Definition {
    pub name: &'static str,
    pub most_inputs: usize,
    /// A node with any other is refused.
    pub attributes: &'static str,
    /// Gives the first output.
    pub translate: Translate,
}

const ANY: usize = usize::MAX;

const fn define(
    name: &'static str,
    most_inputs: usize,
    attributes: &'static str,
    translate: Translate,
) -> Definition {
    Definition { name, most_inputs, attributes, translate }
}

pub fn find(name: &str) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.name == name)
}

fn control_flow(_call: &mut Call) -> Result<Value> {
    unreachable!("the translator handles it")
}

static DEFINITIONS: &[Definition] = &[
    define("Abs", 1, "", |call| unary(call, Abs)),
    define("Add", 2, "", |call| fold(call, Add)),
    define("And", 2, "", |call| logical(call, Min)),
    define("ArgMax", 1, "axis keepdims select_last_index", reductions::arg_max),
    define(
        "AveragePool",
        1,
        "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
        windows::average_pool,
    ),
    define("BatchNormalization", 5, "epsilon momentum spatial training_mode", reductions::batch_norm),
    define("Cast", 1, "round_mode saturate to", arithmetic::cast),
    define("Ceil", 1, "", arithmetic::ceil),
    define("Clip", 3, "max min", arithmetic::clip),
    define("Concat", ANY, "axis", shapes::concat),
    define("Constant", 0, "value value_float value_floats value_int value_ints", shapes::constant),
    define("ConstantOfShape", 1, "value", shapes::constant_of_shape),
    define("Conv", 3, "auto_pad dilations group kernel_shape pads strides", windows::convolution),
    define(
        "ConvTranspose",
        3,
        "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
        windows::transposed_convolution,
    ),
    define("Cos", 1, "", |call| unary(call, Cos)),
    define("DepthToSpace", 1, "blocksize mode", movement::depth_to_space),
    define("Div", 2, "", |call| fold(call, Div)),
    define("Dropout", 3, "ratio seed", arithmetic::dropout),
    define("Elu", 1, "alpha", |call| ops::elu(call.graph, call.input(0)?, call.float("alpha", 1.0)?)),
    define("Equal", 2, "", |call| fold(call, Equal)),
    define("Erf", 1, "", |call| unary(call, Erf)),
    define("Exp", 1, "", |call| unary(call, Exp)),
    define("Expand", 2, "", shapes::expand),
    define("Flatten", 1, "axis", shapes::flatten),
    define("Floor", 1, "", |call| unary(call, Floor)),
    define("Gather", 2, "axis", |call| {
        ops::gather(call.graph, call.input(0)?, call.axis(0)?, call.input(1)?, Negative::CountsBack)
    }),
    define("GatherElements", 2, "axis", |call| {
        Selection::by_elements(
            call.graph,
            call.input(0)?,
            call.axis(0)?,
            call.input(1)?,
            Negative::CountsBack,
        )?
        .pick(call.graph, call.input(0)?)
    }),
    define("GatherND", 2, "batch_dims", movement::gather_nd),
    define("Gelu", 1, "approximate", arithmetic::gelu),
    define("Gemm", 3, "alpha beta transA transB", arithmetic::gemm),
    define("GlobalAveragePool", 1, "", |call| global(call, Reduction::Mean)),
    define("GlobalMaxPool", 1, "", |call| global(call, Reduction::Max)),
    define("Greater", 2, "", |call| fold(call, Greater)),
    define("GreaterOrEqual", 2, "", |call| fold(call, GreaterOrEqual)),
    define("GroupNormalization", 3, "epsilon num_groups stash_type", reductions::group_norm),
    define("HardSigmoid", 1, "alpha beta", |call| {
        ops::hard_sigmoid(call.graph, call.input(0)?, call.float("alpha", 0.2)?, call.float("beta", 0.5)?)
    }),
    define("HardSwish", 1, "", |call| unary(call, Function(Hardswish))),
    define("Identity", 1, "", |call| call.input(0)),
    define("If", 1, "else_branch then_branch", control_flow),
    define("InstanceNormalization", 3, "epsilon", reductions::instance_norm),
    define("IsNaN", 1, "", arithmetic::is_nan),
    define("LayerNormalization", 3, "axis epsilon stash_type", reductions::layer_norm),
    define("LeakyRelu", 1, "alpha", |call| unary(call, Function(Relu(call.float("alpha", 0.01)?)))),
    define("Less", 2, "", |call| ops::apply(call.graph, Greater, &[call.input(1)?, call.input(0)?])),
    define("LessOrEqual", 2, "", |call| {
        ops::apply(call.graph, GreaterOrEqual, &[call.input(1)?, call.input(0)?])
    }),
    define("Log", 1, "", |call| unary(call, Log)),
    define("LogSoftmax", 1, "axis", |call| reductions::softmax(call, ops::log_softmax)),
    define("Loop", ANY, "body", control_flow),
    define("MatMul", 2, "", |call| ops::matmul(call.graph, call.input(0)?, call.input(1)?)),
    define("Max", ANY, "", |call| fold(call, Max)),
    define(
        "MaxPool",
        1,
        "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
        windows::max_pool,
    ),
    define("Min", ANY, "", |call| fold(call, Min)),
    define("Mod", 2, "fmod", arithmetic::modulo),
    define("Mul", 2, "", |call| fold(call, Mul)),
    define("Neg", 1, "", |call| ops::negate(call.graph, call.input(0)?)),
    define("Not", 1, "", |call| ops::not(call.graph, call.input(0)?)),
    define("Or", 2, "", |call| logical(call, Max)),
    define("PRelu", 2, "", |call| fold(call, Prelu)),
    define("Pad", 4, "mode pads value", movement::pad),
    define("Pow", 2, "", arithmetic::power),
    define("Range", 3, "stash_type", shapes::range),
    define("Reciprocal", 1, "", arithmetic::reciprocal),
    define("ReduceL2", 2, "axes keepdims noop_with_empty_axes", |call| {
        reductions::reduce(call, reductions::euclidean_norm)
    }),
    define("ReduceMax", 2, "axes keepdims noop_with_empty_axes", |call| reduce_by(call, Reduction::Max)),
    define("ReduceMean", 2, "axes keepdims noop_with_empty_axes", |call| reduce_by(call, Reduction::Mean)),
    define("ReduceSum", 2, "axes keepdims noop_with_empty_axes", |call| reduce_by(call, Reduction::Sum)),
    define("Relu", 1, "", |call| unary(call, Function(Relu(0.0)))),
    define("Reshape", 2, "allowzero", shapes::reshape),
    define(
        "Resize",
        4,
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
         keep_aspect_ratio_policy mode nearest_mode",
        resize::resize,
    ),
    define("Shape", 1, "end start", shapes::shape),
    define("Sigmoid", 1, "", |call| unary(call, Function(Sigmoid))),
    define("Sin", 1, "", |call| unary(call, Sin)),
    define("Slice", 5, "axes ends starts", movement::slice),
    define("Softmax", 1, "axis", |call| reductions::softmax(call, ops::softmax)),
    define("Softplus", 1, "", |call| unary(call, Softplus)),
    define("SpaceToDepth", 1, "blocksize mode", movement::space_to_depth),
    define("Split", 2, "axis num_outputs split", movement::split),
    define("Sqrt", 1, "", |call| unary(call, Sqrt)),
    define("Squeeze", 2, "axes", shapes::squeeze),
    define("Sub", 2, "", |call| fold(call, Sub)),
    define("Sum", ANY, "", |call| fold(call, Add)),
    define("Tanh", 1, "", |call| unary(call, Tanh)),
    define("Tile", 2, "", movement::tile),
    define("Transpose", 1, "perm", shapes::transpose),
    define("Unsqueeze", 2, "axes", shapes::unsqueeze),
    define("Where", 3, "", |call| ops::apply(call.graph, Where, &call.all_inputs()?)),
];
