//! A compiled graph, on PyTorch's threads.

use crate::convolution::count_served;
use crate::memory::{tensors, with_tensors};
use crate::threads::context;
use nnpack::{ElementType, binding};
use pyo3::prelude::*;

/// The folded values and the prepared weights of one model.
#[pyclass(frozen)]
#[derive(Default)]
pub struct Store(pub binding::Store);

#[pymethods]
impl Store {
    #[new]
    fn new() -> Self {
        Self::default()
    }
}

#[pyclass(frozen)]
pub struct Program(pub binding::Program);

#[pymethods]
impl Program {
    #[getter]
    fn steps(&self) -> Vec<String> {
        self.0.step_names().collect()
    }

    fn run(&self, python: Python, inputs: Vec<usize>, outputs: Vec<usize>) -> PyResult<()> {
        let inputs = tensors(
            inputs,
            self.0
                .inputs
                .iter()
                .map(|port| port.map_or((ElementType::F32, 0), |port| (port.element, port.len))),
        );
        let outputs = tensors(outputs, self.0.outputs.iter().map(|port| (port.element, port.len)));
        // SAFETY: Python has checked the inputs against those that it declared, and has just made the outputs.
        python.detach(|| unsafe {
            with_tensors(inputs, &outputs, |inputs, outputs| self.0.run(&context(), inputs, outputs))
        })?;
        count_served(self.0.convolutions);
        Ok(())
    }
}
