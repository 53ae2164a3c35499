//! ONNX models, on threads of their own.

use crate::memory::{Element, tensors, with_tensors};
use crate::pool::Pool;
use crate::{precision, refused};
use nnpack::{ElementType, TensorInfo};
use pyo3::prelude::*;
use std::path::PathBuf;

#[pyclass(frozen)]
pub struct Model(nnpack::Model);

type Description<'a> = (&'a str, Element, &'a [Option<usize>]);

fn describe(infos: &[TensorInfo]) -> Vec<Description<'_>> {
    infos.iter().map(|info| (&*info.name, Element::of(info.element), &*info.shape)).collect()
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(python: Python, path: PathBuf, plain_sums: bool, reduced_precision: bool) -> PyResult<Self> {
        let precision = precision(plain_sums, reduced_precision)?;
        python.detach(|| nnpack::Model::load(path, precision)).map(Self).map_err(refused)
    }

    #[staticmethod]
    fn parse(python: Python, bytes: &[u8], plain_sums: bool, reduced_precision: bool) -> PyResult<Self> {
        let precision = precision(plain_sums, reduced_precision)?;
        python.detach(|| nnpack::Model::parse(bytes, precision)).map(Self).map_err(refused)
    }

    #[getter]
    fn inputs(&self) -> Vec<Description<'_>> {
        describe(self.0.inputs())
    }

    #[getter]
    fn outputs(&self) -> Vec<Description<'_>> {
        describe(self.0.outputs())
    }

    fn plan(&self, python: Python, pool: &Pool, threads: usize, shapes: Vec<Vec<usize>>) -> PyResult<Plan> {
        let given: Vec<&[usize]> = shapes.iter().map(Vec::as_slice).collect();
        let plan =
            python.detach(|| pool.with(threads, |context| self.0.plan(context, &given))).map_err(refused)?;
        let ports = |infos: &[TensorInfo], shapes: &[Vec<usize>]| {
            infos.iter().zip(shapes).map(|(info, shape)| (info.element, shape.iter().product())).collect()
        };
        Ok(Plan {
            inputs: ports(self.0.inputs(), &shapes),
            outputs: ports(self.0.outputs(), plan.output_shapes()),
            plan,
        })
    }
}

#[pyclass]
pub struct Plan {
    plan: nnpack::Plan,
    inputs: Vec<(ElementType, usize)>,
    outputs: Vec<(ElementType, usize)>,
}

#[pymethods]
impl Plan {
    #[getter]
    fn output_shapes(&self) -> &[Vec<usize>] {
        self.plan.output_shapes()
    }

    /// Gives each step with its seconds, if it `is_timed`.
    fn run(
        &mut self,
        python: Python,
        pool: &Pool,
        threads: usize,
        inputs: Vec<usize>,
        outputs: Vec<usize>,
        is_timed: bool,
    ) -> PyResult<Vec<(String, f64)>> {
        let (inputs, outputs) =
            (tensors(inputs, self.inputs.iter().copied()), tensors(outputs, self.outputs.iter().copied()));
        // SAFETY: Python has checked the inputs against the plan's shapes, and has just made the outputs.
        python.detach(|| unsafe {
            with_tensors(inputs, &outputs, |inputs, outputs| {
                pool.with(threads, |context| match is_timed {
                    true => self.plan.profile(context, inputs, outputs),
                    false => self.plan.run(context, inputs, outputs).map(|()| Vec::new()),
                })
            })
        })
    }
}
