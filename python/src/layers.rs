//! The operators besides convolution that the hook serves.

use crate::memory::{operand, result};
use crate::raised;
use crate::threads::context;
use nnpack::binding::{BatchNorm, Pool, PoolWindow, silu_gradient};
use nnpack::{Function, Source};
use pyo3::prelude::*;

/// The windows along one axis.
#[derive(FromPyObject)]
pub struct Window {
    taps: usize,
    stride: usize,
    dilation: usize,
    padding: usize,
    rounds_up: bool,
    counts_padding: bool,
}

pub fn pool_windows(windows: Vec<Window>) -> Vec<PoolWindow> {
    let convert = |Window { taps, stride, dilation, padding, rounds_up, counts_padding }| PoolWindow {
        taps,
        stride,
        dilation,
        padding: [padding; 2],
        rounds_up,
        counts_padding,
    };
    windows.into_iter().map(convert).collect()
}

/// Max pooling of planes with these sides.
#[pyclass(frozen)]
pub struct Pooling {
    pool: Pool,
    inputs: usize,
    #[pyo3(get)]
    output_size: Vec<usize>,
}

#[pymethods]
impl Pooling {
    #[new]
    fn new(windows: Vec<Window>, sides: Vec<usize>) -> PyResult<Self> {
        let pool = Pool::max(&pool_windows(windows), &sides).map_err(raised)?;
        Ok(Self { pool, inputs: sides.iter().product(), output_size: pool.output_size() })
    }

    fn maxima(
        &self,
        python: Python,
        planes: usize,
        input: usize,
        values: usize,
        indices: usize,
    ) -> PyResult<()> {
        let len = planes * self.output_size.iter().product::<usize>();
        // SAFETY: Python has checked the input against these sizes, and has just made the results.
        let (input, values, indices) =
            unsafe { (operand(input, planes * self.inputs)?, result(values, len)?, result(indices, len)?) };
        python.detach(|| self.pool.maxima(&context(), input, values, indices)).map_err(raised)
    }
}

/// The sides are the batch, the channels and the pixels. The operands are the output's gradient, the input, and the
/// saved mean and inverse deviation. The gradients are the input's, the weight's and the bias's.
#[pyfunction]
pub fn normalise_backward(
    python: Python,
    sides: [usize; 3],
    operands: [usize; 4],
    weight: Option<usize>,
    gradients: [Option<usize>; 3],
) -> PyResult<()> {
    let [grads, input, means, inverses] = operands;
    let channels = sides[1];
    let len = sides.iter().product();
    // SAFETY: Python has checked each tensor against these sides, and has just made the gradients.
    unsafe {
        let written =
            |index: usize, len| gradients[index].map(|address| result::<f32>(address, len)).transpose();
        let norm = BatchNorm {
            sides,
            input: operand(input, len)?,
            means: operand(means, channels)?,
            inverse_deviations: operand(inverses, channels)?,
            weight: weight.map(|address| operand(address, channels)).transpose()?,
        };
        let grads = operand(grads, len)?;
        let gradients = [written(0, len)?, written(1, channels)?, written(2, channels)?];
        python.detach(|| norm.gradients(&context(), grads, gradients)).map_err(raised)
    }
}

/// Without an input it works in place.
#[pyfunction]
pub fn silu(python: Python, len: usize, input: Option<usize>, output: usize) -> PyResult<()> {
    // SAFETY: Python has checked that both are dense tensors of this length, and are not the same.
    let (input, output) =
        unsafe { (input.map(|input| operand(input, len)).transpose()?, result(output, len)?) };
    python
        .detach(|| Function::Silu.output(&context(), input.map_or(Source::InPlace, Source::Slice), output))
        .map_err(raised)
}

#[pyfunction]
pub fn silu_backward(
    python: Python,
    len: usize,
    grad_output: usize,
    input: usize,
    grad_input: usize,
) -> PyResult<()> {
    // SAFETY: Python has checked that the operands are dense tensors of this length, and has just made the result.
    let (grads, input, output) =
        unsafe { (operand(grad_output, len)?, operand(input, len)?, result(grad_input, len)?) };
    python.detach(|| silu_gradient(&context(), grads, input, output)).map_err(raised)
}
