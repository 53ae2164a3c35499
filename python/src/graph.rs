//! The core's graph, for the backend to say ATen's operators to.

use crate::layers::{Window, pool_windows};
use crate::memory::{Element, Tensor, with_tensors};
use crate::program::{Program, Store};
use crate::threads::context;
use crate::{precision, refused};
use nnpack::Function;
use nnpack::binding::operators::{
    self as ops, Coordinates, Filter, Interpolation, Join, Negative, PadMode, PoolKind, Real, Selection,
};
use nnpack::binding::{self, Extreme, Origin, Reduction, RunningSum, Side, ZeroRows};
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

fn affine(terms: Affine) -> ops::Affine {
    let [scale, shift] = terms.map(id);
    ops::Affine { scale, shift }
}

fn margins(amounts: impl IntoIterator<Item = [i64; 2]>) -> Vec<ops::Margins> {
    amounts
        .into_iter()
        .map(|[before, after]| ops::Margins { before: Side::Fixed(before), after: Side::Fixed(after) })
        .collect()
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
    Abs Add Atan Cos Div Equal Erf Exp ExpMinusOne Floor GeluByTanh Greater GreaterOrEqual Log
    Max Min Modulo Mul Prelu Remainder Round Sin Softplus Sqrt Sub Tanh Where;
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
    fn filter(self, rank: usize) -> Filter {
        let Self { stride, padding, dilation, transposed, output_padding, groups } = self;
        // A single number serves every axis.
        let each = |list: Vec<usize>| if list.len() == 1 { vec![list[0]; rank] } else { list };
        let [stride, padding, dilation, output_padding] =
            [stride, padding, dilation, output_padding].map(each);
        Filter {
            groups,
            stride,
            dilation,
            padding_before: Side::of_sizes(&padding),
            padding_after: Side::of_sizes(&padding),
            output_padding: transposed.then(|| Side::of_sizes(&output_padding)),
        }
    }
}

#[pyclass]
pub struct Graph {
    graph: binding::Graph,
    /// One that is not steady has no elements here.
    inputs: Vec<Tensor>,
    /// With their strides.
    outputs: Vec<(binding::Value, Vec<usize>)>,
}

impl Graph {
    fn value(
        &mut self,
        add: impl FnOnce(&mut binding::Graph) -> Result<binding::Value, nnpack::ModelError>,
    ) -> PyResult<Value> {
        let id = add(&mut self.graph).map_err(refused)?;
        let shape = self.graph.fixed_shape(id).expect("no side is free");
        Ok(Value { id, shape, element: Element::of(self.graph.element(id)) })
    }

    fn pool(&mut self, kind: PoolKind, x: &Value, windows: Vec<Window>) -> PyResult<Value> {
        let windows = pool_windows(windows);
        let padding = margins(windows.iter().map(|window| window.padding.map(|amount| amount as i64)));
        self.value(|graph| ops::pool(graph, x.id, ops::Pooling { kind, windows, padding }))
    }

    fn resize(
        &mut self,
        x: &Value,
        shape: &[usize],
        coordinates: Coordinates,
        interpolation: Interpolation,
    ) -> PyResult<Value> {
        let resize =
            ops::Resize { scales: vec![ops::Scale::RoundedRatio; shape.len()], coordinates, interpolation };
        self.value(|graph| ops::resize(graph, x.id, Side::of_sizes(shape), resize))
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new(plain_sums: bool, reduced_precision: bool) -> PyResult<Self> {
        Ok(Self {
            graph: binding::Graph::new(precision(plain_sums, reduced_precision)?),
            inputs: Vec::new(),
            outputs: Vec::new(),
        })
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
        let origin = if address.is_some() { Origin::SteadyInputs } else { Origin::Data };
        self.value(|graph| ops::strided_input(graph, element.in_core(), &shape, strides, origin))
    }

    fn output(&mut self, value: &Value, strides: Vec<usize>) {
        self.outputs.push((value.id, strides));
    }

    /// It leaves the graph empty.
    fn compile(&mut self, python: Python, store: &Store) -> PyResult<Program> {
        let graph = std::mem::take(&mut self.graph);
        let inputs = std::mem::take(&mut self.inputs);
        let outputs = std::mem::take(&mut self.outputs);
        // SAFETY: Python holds the tensors whose addresses it has given.
        python
            .detach(|| unsafe {
                with_tensors(inputs, &[], |inputs, _| graph.compile(&outputs, &context(), &store.0, inputs))
            })
            .map(Program)
    }

    fn cast(&mut self, x: &Value, element: Element) -> PyResult<Value> {
        self.value(|graph| ops::cast(graph, x.id, element.in_core()))
    }

    fn scalar(&mut self, value: f32) -> PyResult<Value> {
        self.value(|graph| ops::scalar(graph, value))
    }

    fn filled(&mut self, element: Element, shape: Vec<usize>, value: i64) -> PyResult<Value> {
        self.value(|graph| ops::filled(graph, element.in_core(), &Side::of_sizes(&shape), value))
    }

    fn range(&mut self, element: Element, start: i64, step: i64, len: usize) -> PyResult<Value> {
        self.value(|graph| {
            let numbers = ops::range(graph, Side::Fixed(start), Side::Fixed(step), len.into())?;
            ops::cast(graph, numbers, element.in_core())
        })
    }

    fn reshape(&mut self, x: &Value, shape: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| ops::reshape(graph, x.id, &Side::of_sizes(&shape)))
    }

    fn permute(&mut self, x: &Value, order: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| ops::permute(graph, x.id, &order))
    }

    fn expand(&mut self, x: &Value, shape: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| ops::expand(graph, x.id, &Side::of_sizes(&shape)))
    }

    fn slice(&mut self, x: &Value, axis: usize, start: usize, len: usize, step: usize) -> PyResult<Value> {
        self.value(|graph| {
            ops::strided_slice(graph, x.id, axis, start.into(), len.into(), if len > 1 { step } else { 1 })
        })
    }

    fn concat(&mut self, parts: Values, axis: usize) -> PyResult<Value> {
        self.value(|graph| ops::concat(graph, &ids(parts), axis))
    }

    fn gather(&mut self, x: &Value, axis: usize, indices: &Value) -> PyResult<Value> {
        self.value(|graph| ops::gather(graph, x.id, axis, indices.id, Negative::IsRefused))
    }

    fn gather_elements(&mut self, x: &Value, axis: usize, indices: &Value) -> PyResult<Value> {
        self.value(|graph| {
            Selection::by_elements(graph, x.id, axis, indices.id, Negative::IsRefused)?.pick(graph, x.id)
        })
    }

    /// The updates have the shape of the indices.
    fn scatter_elements(
        &mut self,
        x: &Value,
        axis: usize,
        indices: &Value,
        updates: &Value,
        adds: bool,
    ) -> PyResult<Value> {
        self.value(|graph| {
            let selection = Selection::by_elements(graph, x.id, axis, indices.id, Negative::IsRefused)?;
            ops::scatter(graph, x.id, selection, updates.id, if adds { Join::Add } else { Join::Replace })
        })
    }

    fn index(&mut self, x: &Value, indices: Values, shape: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| {
            let given: Vec<_> = ids(indices).into_iter().map(Some).collect();
            Selection::by_axes(graph, x.id, &given, &Side::of_sizes(&shape), Negative::CountsBack)?
                .pick(graph, x.id)
        })
    }

    fn apply(&mut self, operation: Operation, operands: Values) -> PyResult<Value> {
        self.value(|graph| ops::apply(graph, operation.in_core(), &ids(operands)))
    }

    fn relu(&mut self, x: &Value, slope: f32) -> PyResult<Value> {
        self.value(|graph| ops::function(graph, Function::Relu(slope), x.id))
    }

    fn clamp(&mut self, x: &Value, low: f32, high: f32) -> PyResult<Value> {
        self.value(|graph| ops::function(graph, Function::Clamp(low, high), x.id))
    }

    fn negation(&mut self, x: &Value) -> PyResult<Value> {
        self.value(|graph| ops::not(graph, x.id))
    }

    fn power(&mut self, x: &Value, exponent: &Value) -> PyResult<Value> {
        self.value(|graph| ops::power(graph, x.id, exponent.id))
    }

    fn elu(&mut self, x: &Value, alpha: f32) -> PyResult<Value> {
        self.value(|graph| ops::elu(graph, x.id, alpha))
    }

    fn hard_sigmoid(&mut self, x: &Value, slope: f32, offset: f32) -> PyResult<Value> {
        self.value(|graph| ops::hard_sigmoid(graph, x.id, slope, offset))
    }

    fn matmul(&mut self, a: &Value, b: &Value) -> PyResult<Value> {
        self.value(|graph| ops::matmul(graph, a.id, b.id))
    }

    fn softmax(&mut self, x: &Value, axis: usize) -> PyResult<Value> {
        self.value(|graph| ops::softmax(graph, x.id, axis))
    }

    fn log_softmax(&mut self, x: &Value, axis: usize) -> PyResult<Value> {
        self.value(|graph| ops::log_softmax(graph, x.id, axis))
    }

    fn sum(&mut self, x: &Value, axes: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| ops::reduce(graph, Reduction::Sum, x.id, &axes))
    }

    fn mean(&mut self, x: &Value, axes: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| ops::reduce(graph, Reduction::Mean, x.id, &axes))
    }

    fn variance(&mut self, x: &Value, axes: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| {
            ops::reduce(graph, Reduction::Mean, x.id, &axes)
                .and_then(|mean| ops::variance(graph, x.id, mean, &axes))
        })
    }

    fn largest(&mut self, x: &Value, axes: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| ops::reduce(graph, Reduction::Max, x.id, &axes))
    }

    fn smallest(&mut self, x: &Value, axes: Vec<usize>) -> PyResult<Value> {
        self.value(|graph| ops::reduce(graph, Reduction::Min, x.id, &axes))
    }

    fn running_sum(&mut self, x: &Value, axis: usize) -> PyResult<Value> {
        self.value(|graph| {
            ops::running_sum(graph, x.id, axis, RunningSum { is_exclusive: false, is_reversed: false })
        })
    }

    fn arg_min(&mut self, x: &Value, axis: usize) -> PyResult<Value> {
        self.value(|graph| ops::locate(graph, Extreme { is_smallest: true, is_last: false }, x.id, axis))
    }

    fn arg_max(&mut self, x: &Value, axis: usize) -> PyResult<Value> {
        self.value(|graph| ops::locate(graph, Extreme { is_smallest: false, is_last: false }, x.id, axis))
    }

    fn max_pool(&mut self, x: &Value, windows: Vec<Window>) -> PyResult<Value> {
        self.pool(PoolKind::Max, x, windows)
    }

    fn average_pool(&mut self, x: &Value, windows: Vec<Window>) -> PyResult<Value> {
        self.pool(PoolKind::Average, x, windows)
    }

    fn layer_norm(&mut self, x: &Value, axis: usize, terms: Affine, epsilon: f32) -> PyResult<Value> {
        self.value(|graph| {
            ops::normalise(
                graph,
                ops::Norm { epsilon: Real(epsilon), is_centred: true },
                x.id,
                axis,
                affine(terms),
            )
        })
    }

    fn group_norm(&mut self, x: &Value, groups: usize, terms: Affine, epsilon: f32) -> PyResult<Value> {
        self.value(|graph| ops::group_norm(graph, x.id, groups.into(), affine(terms), epsilon))
    }

    fn batch_norm(
        &mut self,
        x: &Value,
        terms: Affine,
        mean: &Value,
        variance: &Value,
        epsilon: f32,
    ) -> PyResult<Value> {
        self.value(|graph| ops::batch_norm(graph, x.id, affine(terms), mean.id, variance.id, epsilon))
    }

    fn convolve(
        &mut self,
        x: &Value,
        kernel: &Value,
        bias: Option<PyRef<Value>>,
        arguments: Arguments,
    ) -> PyResult<Value> {
        self.value(|graph| {
            ops::convolve(graph, x.id, kernel.id, id(bias), arguments.filter(x.shape.len().saturating_sub(2)))
        })
    }

    fn attention(
        &mut self,
        operands: [PyRef<Value>; 3],
        mask: Option<PyRef<Value>>,
        scale: f32,
        is_causal: bool,
    ) -> PyResult<Value> {
        self.value(|graph| {
            ops::attention(
                graph,
                operands.map(|operand| operand.id),
                id(mask),
                ops::Attention { scale: Real(scale), is_causal, zero_rows: ZeroRows::Masked },
            )
        })
    }

    fn pad(&mut self, x: &Value, amounts: Vec<[i64; 2]>, mode: Padding) -> PyResult<Value> {
        self.value(|graph| ops::pad(graph, x.id, &margins(amounts), mode.in_core()))
    }

    fn pad_with(&mut self, x: &Value, amounts: Vec<[i64; 2]>, value: &Value) -> PyResult<Value> {
        self.value(|graph| ops::pad(graph, x.id, &margins(amounts), PadMode::Constant(value.id)))
    }

    fn resize_nearest(&mut self, x: &Value, shape: Vec<usize>, is_exact: bool) -> PyResult<Value> {
        let coordinates = if is_exact { Coordinates::EdgeToCentre } else { Coordinates::Asymmetric };
        self.resize(x, &shape, coordinates, Interpolation::Nearest(ops::Rounding::Down))
    }

    fn resize_linear(&mut self, x: &Value, shape: Vec<usize>, aligns_corners: bool) -> PyResult<Value> {
        let coordinates = if aligns_corners { Coordinates::Corners } else { Coordinates::HalfPixel };
        self.resize(x, &shape, coordinates, Interpolation::Weighted(ops::Kernel::LINEAR))
    }
}
