//! One convolution of PyTorch's, in either direction.

use crate::memory::{operand, result};
use crate::raised;
use crate::threads::context;
use nnpack::{Conv, ConvLayer, Layout};
use pyo3::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static SERVED: AtomicUsize = AtomicUsize::new(0);
static PASSED: AtomicUsize = AtomicUsize::new(0);

pub fn count_served(convolutions: usize) {
    SERVED.fetch_add(convolutions, Relaxed);
}

#[pyfunction]
pub fn count_pass() {
    PASSED.fetch_add(1, Relaxed);
}

/// The convolutions that were served, and those that were passed on.
#[pyfunction]
pub fn counts() -> (usize, usize) {
    (SERVED.load(Relaxed), PASSED.load(Relaxed))
}

/// All about a convolution but its input's shape.
#[derive(FromPyObject)]
pub struct Filter {
    output_channels: usize,
    groups: usize,
    kernel_size: Vec<usize>,
    stride: Vec<usize>,
    padding: Vec<usize>,
    dilation: Vec<usize>,
    /// Only a transposed layer has it.
    output_padding: Option<Vec<usize>>,
    plain_sums: bool,
}

impl Filter {
    pub fn over(&self, batch: usize, channels: usize, sides: &[usize]) -> Conv {
        let conv = Conv::new(channels, self.output_channels, sides, &self.kernel_size)
            .batch_size(batch)
            .groups(self.groups)
            .stride(&self.stride)
            .padding(&self.padding)
            .dilation(&self.dilation)
            .plain_sums(self.plain_sums);
        self.output_padding.as_ref().map_or(conv, |padding| conv.transposed(padding))
    }
}

#[pyclass(frozen)]
pub struct Convolution(ConvLayer);

#[pymethods]
impl Convolution {
    #[new]
    fn new(
        filter: Filter,
        batch: usize,
        channels: usize,
        sides: Vec<usize>,
        is_last: bool,
        has_last_kernel: bool,
    ) -> PyResult<Self> {
        let layout = |is_last| if is_last { Layout::ChannelsLast } else { Layout::ChannelsFirst };
        let conv = filter
            .over(batch, channels, &sides)
            .layout(layout(is_last))
            .kernel_layout(layout(has_last_kernel));
        conv.build().map(Self).map_err(raised)
    }

    #[getter]
    fn output_size(&self) -> Vec<usize> {
        self.0.output_size().to_vec()
    }

    /// Floats in the input, the kernel and the bias.
    #[getter]
    fn lens(&self) -> (usize, usize, usize) {
        let lens = self.0.lens();
        (lens.input, lens.kernel, lens.bias)
    }

    fn forward(
        &self,
        python: Python,
        input: usize,
        kernel: usize,
        bias: Option<usize>,
        output: usize,
    ) -> PyResult<()> {
        let lens = self.0.lens();
        // SAFETY: Python has checked each tensor against these lengths, and has just made the output.
        let (input, kernel, bias, output) = unsafe {
            let bias = bias.map(|bias| operand(bias, lens.bias)).transpose()?;
            (operand(input, lens.input)?, operand(kernel, lens.kernel)?, bias, result(output, lens.output)?)
        };
        python.detach(|| self.0.output(&context(), input, kernel, bias, None, output)).map_err(raised)?;
        count_served(1);
        Ok(())
    }

    /// The gradients are the input's, the kernel's and the bias's. The last needs the second.
    fn backward(
        &self,
        python: Python,
        grad_output: usize,
        input: usize,
        kernel: usize,
        gradients: [Option<usize>; 3],
    ) -> PyResult<()> {
        let lens = self.0.lens();
        // SAFETY: as in `forward`.
        let (grad_output, input, kernel) = unsafe {
            (operand(grad_output, lens.output)?, operand(input, lens.input)?, operand(kernel, lens.kernel)?)
        };
        // SAFETY: as in `forward`.
        let wanted =
            |index: usize, len| gradients[index].map(|address| unsafe { result(address, len) }).transpose();
        let grad_input = wanted(0, lens.input)?;
        let grad_kernel = wanted(1, lens.kernel)?;
        let grad_bias = wanted(2, lens.bias)?;
        let both = || {
            if let Some(grad_kernel) = grad_kernel {
                self.0.kernel_gradient(&context(), input, grad_output, grad_kernel, grad_bias)?;
            }
            grad_input.map_or(Ok(()), |grad_input| {
                self.0.input_gradient(&context(), grad_output, kernel, grad_input)
            })
        };
        python.detach(both).map_err(raised)?;
        count_served(1);
        Ok(())
    }
}
