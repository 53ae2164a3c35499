//! The core's graph, for the backend to say ATen's operators to.

use crate::layers::{Window, pool_windows};
use crate::memory::{Element, Tensor, with_tensors};
use crate::program::{Program, Store};
use crate::threads::context;
use crate::{precision, refused};
use nnpack::Function;
use nnpack::binding::{self, AttentionOptions, Filter, PadMode, ZeroRows};
use pyo3::prelude::*;

#[pyclass(frozen)]
pub struct Value {
    id: binding::Value,
    #[pyo3(get)]
    shape: Vec<usize>,
    #[pyo3(get)]
    element: Element,
}

type Values<'a> = Vec<PyRef<'a, Value>>;
/// A scale and a shift.
type Affine<'a> = [Option<PyRef<'a, Value>>; 2];

fn id(value: Option<PyRef<Value>>) -> Option<binding::Value> {
    value.map(|value| value.id)
}

fn ids(values: Values) -> Vec<binding::Value> {
    values.iter().map(|value| value.id).collect()
}

macro_rules! operations {
    ($($plain:ident)+; $($function:ident)+) => {
        #[pyclass(eq, frozen)]
        #[derive(Clone, Copy, PartialEq)]
        pub enum Operation {
            $($plain,)+
            $($function,)+
        }

        impl Operation {
            fn in_core(self) -> binding::Operation {
                match self {
                    $(Self::$plain => binding::Operation::$plain,)+
                    $(Self::$function => binding::Operation::Function(Function::$function),)+
                }
            }
        }
    };
}

operations! {
    Abs Add Cos Div Equal Erf Exp ExpMinusOne Floor GeluByTanh Greater GreaterOrEqual Log
    Max Min Mul Prelu Remainder Sin Softplus Sqrt Sub Tanh Where;
    Gelu Hardswish Sigmoid Silu
}

#[pyclass(eq, frozen)]
#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Reflect,
    Replicate,
}

impl Padding {
    fn in_core(self) -> PadMode {
        if self == Self::Reflect { PadMode::Reflect } else { PadMode::Replicate }
    }
}

/// Those of PyTorch's convolution.
#[derive(FromPyObject)]
struct Arguments {
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
    transposed: bool,
    output_padding: Vec<usize>,
    groups: usize,
}

impl Arguments {
    fn filter(self) -> Filter {
        let Self { stride, padding, dilation, transposed, output_padding, groups } = self;
        Filter {
            groups,
            stride,
            dilation,
            padding: [padding.clone(), padding],
            output_padding: transposed.then_some(output_padding),
        }
    }
}

/// One of the two inputs of a linear resizing, with its weight, as PyTorch rounds them.
fn linear_tap([inputs, outputs]: [usize; 2], aligns_corners: bool, output: usize, tap: usize) -> (i64, f32) {
    let position = match aligns_corners {
        true => (inputs - 1) as f32 / (outputs.max(2) - 1) as f32 * output as f32,
        false => (inputs as f32 / outputs as f32 * (output as f32 + 0.5) - 0.5).max(0.0),
    };
    (position as i64 + tap as i64, if tap == 0 { 1.0 - position.fract() } else { position.fract() })
}

#[pyclass]
pub struct Graph {
    graph: binding::Graph,
    /// One that is not steady has no elements here.
    inputs: Vec<Tensor>,
}

impl Graph {
    fn value(
        &mut self,
        add: impl FnOnce(&mut binding::Graph) -> Result<binding::Value, nnpack::ModelError>,
    ) -> PyResult<Value> {
        let id = add(&mut self.graph).map_err(refused)?;
        Ok(Value { id, shape: self.graph.shape(id).to_vec(), element: Element::of(self.graph.element(id)) })
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new(plain_sums: bool, reduced_precision: bool) -> PyResult<Self> {
        Ok(Self { graph: binding::Graph::new(precision(plain_sums, reduced_precision)?), inputs: Vec::new() })
    }

    /// An input that never changes has its `address` already.
    fn input(
        &mut self,
        element: Element,
        shape: Vec<usize>,
        strides: Vec<usize>,
        address: Option<usize>,
    ) -> PyResult<Value> {
        let is_read = address.is_some() && !shape.contains(&0);
        let len = if is_read {
            1 + shape.iter().zip(&strides).map(|(side, stride)| (side - 1) * stride).sum::<usize>()
        } else {
            0
        };
        self.inputs.push(Tensor { address: address.unwrap_or(0), element: element.in_core(), len });
        self.value(|graph| graph.input(element.in_core(), &shape, Some(strides), address.is_some()))
    }

    fn output(&mut self, value: &Value, strides: Vec<usize>) {
        self.graph.output(value.id, Some(strides));
    }

    /// It leaves the graph empty.
    fn compile(&mut self, python: Python, store: &Store) -> PyResult<Program> {
        let (graph, inputs) = (std::mem::take(&mut self.graph), std::mem::take(&mut self.inputs));
        // SAFETY: Python holds the tensors whose addresses it has given.
        python
            .detach(|| unsafe {
                with_tensors(inputs, &[], |inputs, _| graph.compile(&context(), &store.0, inputs))
            })
            .map(Program)
    }

    fn cast(&mut self, x: &Value, element: Element) -> PyResult<Value> {
        self.value(|graph| graph.cast(x.id, element.in_core()))
    }

    fn scalar(&mut self, value: f32) -> PyResult<Value> {
        self.value(|graph| graph.scalar(value))
    }

    fn filled(&mut self, element: Element, shape: Vec<usize>, value: i64) -> PyResult<Value> {
        self.value(|graph| graph.filled(element.in_core(), &shape, value))
    }

    fn range(&mut self, element: Element, start: i64, step: i64, len: usize) -> PyResult<Value> {
        self.value(|graph| graph.integers(element.in_core(), &[len], |index| start + index as i64 * step))
    }

    fn reshape(&mut self, x: &Value, shape: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| graph.reshape(x.id, &shape))
    }

    fn permute(&mut self, x: &Value, order: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| graph.permute(x.id, &order))
    }

    fn expand(&mut self, x: &Value, shape: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| graph.expand(x.id, &shape))
    }

    fn slice(&mut self, x: &Value, axis: usize, start: usize, len: usize, step: usize) -> PyResult<Value> {
        self.value(|graph| graph.slice(x.id, axis, start, len, step))
    }

    fn concat(&mut self, parts: Values, axis: usize) -> PyResult<Value> {
        self.value(|graph| graph.concat(&ids(parts), axis))
    }

    fn gather(&mut self, x: &Value, axis: usize, indices: &Value) -> PyResult<Value> {
        self.value(|graph| graph.gather(x.id, axis, indices.id, false))
    }

    fn gather_elements(&mut self, x: &Value, axis: usize, indices: &Value) -> PyResult<Value> {
        self.value(|graph| graph.gather_elements(x.id, axis, indices.id, false))
    }

    fn index(&mut self, x: &Value, indices: Values, shape: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| {
            graph.index(x.id, &ids(indices).into_iter().map(Some).collect::<Vec<_>>(), &shape, true)
        })
    }

    fn apply(&mut self, operation: Operation, operands: Values) -> PyResult<Value> {
        self.value(|graph| graph.apply(operation.in_core(), &ids(operands)))
    }

    fn relu(&mut self, x: &Value, slope: f32) -> PyResult<Value> {
        self.value(|graph| graph.function(Function::Relu(slope), x.id))
    }

    fn clamp(&mut self, x: &Value, low: f32, high: f32) -> PyResult<Value> {
        self.value(|graph| graph.function(Function::Clamp(low, high), x.id))
    }

    fn negation(&mut self, x: &Value) -> PyResult<Value> {
        self.value(|graph| graph.not(x.id))
    }

    fn power(&mut self, x: &Value, exponent: &Value) -> PyResult<Value> {
        self.value(|graph| graph.power(x.id, exponent.id))
    }

    fn elu(&mut self, x: &Value, alpha: f32) -> PyResult<Value> {
        self.value(|graph| graph.elu(x.id, alpha))
    }

    fn hard_sigmoid(&mut self, x: &Value, slope: f32, offset: f32) -> PyResult<Value> {
        self.value(|graph| graph.hard_sigmoid(x.id, slope, offset))
    }

    fn matmul(&mut self, a: &Value, b: &Value) -> PyResult<Value> {
        self.value(|graph| graph.matmul(a.id, b.id))
    }

    fn softmax(&mut self, x: &Value, axis: usize) -> PyResult<Value> {
        self.value(|graph| graph.softmax(x.id, axis))
    }

    fn log_softmax(&mut self, x: &Value, axis: usize) -> PyResult<Value> {
        self.value(|graph| graph.log_softmax(x.id, axis))
    }

    fn sum(&mut self, x: &Value, axes: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| graph.sum(x.id, &axes))
    }

    fn mean(&mut self, x: &Value, axes: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| graph.mean(x.id, &axes))
    }

    fn variance(&mut self, x: &Value, axes: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| graph.mean(x.id, &axes).and_then(|mean| graph.variance(x.id, mean, &axes)))
    }

    fn largest(&mut self, x: &Value, axes: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| graph.largest(x.id, &axes))
    }

    fn arg_max(&mut self, x: &Value, axis: usize) -> PyResult<Value> {
        self.value(|graph| graph.arg_max(x.id, axis, false))
    }

    fn max_pool(&mut self, x: &Value, windows: Vec<Window>) -> PyResult<Value> {
        self.value(|graph| graph.max_pool(x.id, &pool_windows(windows)))
    }

    fn average_pool(&mut self, x: &Value, windows: Vec<Window>) -> PyResult<Value> {
        self.value(|graph| graph.average_pool(x.id, &pool_windows(windows)))
    }

    fn layer_norm(&mut self, x: &Value, axis: usize, affine: Affine, epsilon: f32) -> PyResult<Value> {
        self.value(|graph| graph.layer_norm(x.id, axis, affine.map(id), epsilon))
    }

    fn group_norm(&mut self, x: &Value, groups: usize, affine: Affine, epsilon: f32) -> PyResult<Value> {
        self.value(|graph| graph.group_norm(x.id, groups, affine.map(id), epsilon))
    }

    fn batch_norm(
        &mut self,
        x: &Value,
        affine: Affine,
        mean: &Value,
        variance: &Value,
        epsilon: f32,
    ) -> PyResult<Value> {
        self.value(|graph| graph.batch_norm(x.id, affine.map(id), [mean.id, variance.id], epsilon))
    }

    fn convolve(
        &mut self,
        x: &Value,
        kernel: &Value,
        bias: Option<PyRef<Value>>,
        arguments: Arguments,
    ) -> PyResult<Value> {
        self.value(|graph| graph.convolve(x.id, kernel.id, id(bias), &arguments.filter()))
    }

    fn attention(
        &mut self,
        operands: [PyRef<Value>; 3],
        mask: Option<PyRef<Value>>,
        scale: f32,
        is_causal: bool,
    ) -> PyResult<Value> {
        self.value(|graph| {
            graph.attention(
                operands.map(|operand| operand.id),
                id(mask),
                AttentionOptions { scale, is_causal, zero_rows: ZeroRows::Masked },
            )
        })
    }

    fn pad(&mut self, x: &Value, amounts: Vec<[i64; 2]>, mode: Padding) -> PyResult<Value> {
        self.value(|graph| graph.pad(x.id, &amounts, mode.in_core()))
    }

    fn pad_with(&mut self, x: &Value, amounts: Vec<[i64; 2]>, value: &Value) -> PyResult<Value> {
        self.value(|graph| graph.pad(x.id, &amounts, PadMode::Constant(value.id)))
    }

    fn resize_nearest(&mut self, x: &Value, shape: Vec<usize>, offset: f32) -> PyResult<Value> {
        self.value(|graph| {
            graph.resize_nearest(x.id, &shape, |axis, output| {
                ((output as f32 + offset) * (x.shape[axis] as f32 / shape[axis] as f32)) as i64
            })
        })
    }

    fn resize_linear(&mut self, x: &Value, axis: usize, len: usize, aligns_corners: bool) -> PyResult<Value> {
        self.value(|graph| {
            graph.resize_weighted(x.id, axis, [len, 2], |output, tap| {
                linear_tap([x.shape[axis], len], aligns_corners, output, tap)
            })
        })
    }
}
