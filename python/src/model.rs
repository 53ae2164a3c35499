//! ONNX models.

use crate::arrays::{Borrowed, Output};
use crate::memory::Element;
use crate::pool::Pool;
use crate::{precision, refused};
use nnpack::TensorInfo;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

/// What each step is, and its seconds.
type TimedSteps = Vec<(String, f64)>;

#[pyclass(frozen)]
pub struct Model(nnpack::Model);

/// A name, a type, a shape and the names of its sides.
type Description<'a> = (&'a str, Element, &'a [Option<usize>], &'a [Option<String>]);
/// The tensors that a skeleton leaves out, by their file and their offset there.
type Tensors<'py> = Vec<((Option<String>, u64), Bound<'py, PyBytes>)>;

fn describe(infos: &[TensorInfo]) -> Vec<Description<'_>> {
    infos
        .iter()
        .map(|info| (&*info.name, Element::of(info.element), &*info.shape, &*info.side_names))
        .collect()
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(python: Python, path: PathBuf, plain_sums: bool, reduced_precision: bool) -> PyResult<Self> {
        let precision = precision(plain_sums, reduced_precision)?;
        python.detach(|| nnpack::Model::load(path, precision)).map(Self).map_err(refused)
    }

    #[staticmethod]
    fn parse(
        python: Python,
        bytes: &[u8],
        tensors: Tensors,
        plain_sums: bool,
        reduced_precision: bool,
    ) -> PyResult<Self> {
        let precision = precision(plain_sums, reduced_precision)?;
        let tensors = tensors.iter().map(|(place, bytes)| (place.clone(), bytes.as_bytes())).collect();
        python.detach(|| nnpack::Model::restore(bytes, tensors, precision)).map(Self).map_err(refused)
    }

    /// What `parse` makes the same model of.
    fn snapshot<'py>(&self, python: Python<'py>) -> PyResult<(&[u8], Tensors<'py>)> {
        let (skeleton, tensors) = self.0.snapshot();
        let tensors =
            tensors.map(|tensor| tensor.map(|(place, bytes)| (place, PyBytes::new(python, &bytes))));
        Ok((skeleton, tensors.collect::<Result<_, _>>().map_err(refused)?))
    }

    #[getter]
    fn inputs(&self) -> Vec<Description<'_>> {
        describe(self.0.inputs())
    }

    #[getter]
    fn outputs(&self) -> Vec<Description<'_>> {
        describe(self.0.outputs())
    }

    #[getter]
    fn metadata(&self) -> &BTreeMap<String, String> {
        self.0.metadata()
    }

    fn runner(&self, python: Python, outputs: Option<Vec<String>>) -> PyResult<Runner> {
        let Some(outputs) = outputs else { return Ok(Runner(self.0.runner())) };
        let names: Vec<&str> = outputs.iter().map(String::as_str).collect();
        python.detach(|| self.0.runner_for(&names)).map(Runner).map_err(refused)
    }
}

/// Lets Python's signal handlers run now and then, so that Ctrl-C ends a long run.
struct Signals {
    caller: ThreadId,
    last_check: Mutex<Instant>,
    raised: OnceLock<PyErr>,
}

impl Signals {
    /// Taking the interpreter's lock may mean waiting for another thread, so it must be rare.
    const INTERVAL: Duration = Duration::from_millis(100);

    fn new() -> Self {
        Self {
            caller: std::thread::current().id(),
            last_check: Mutex::new(Instant::now()),
            raised: OnceLock::new(),
        }
    }

    fn have_raised(&self) -> bool {
        let mut last_check = self.last_check.lock().expect("nothing panics under this lock");
        if last_check.elapsed() < Self::INTERVAL || std::thread::current().id() != self.caller {
            return false;
        }
        let outcome = Python::try_attach(|python| python.check_signals());
        *last_check = Instant::now();
        outcome.is_some_and(|outcome| outcome.is_err_and(|error| self.raised.set(error).is_ok()))
    }
}

#[pyclass]
pub struct Runner(nnpack::Runner);

#[pymethods]
impl Runner {
    /// Also gives each step with its seconds, if it `is_timed`.
    fn run(
        &mut self,
        python: Python,
        pool: &Pool,
        threads: usize,
        arrays: Vec<Bound<PyAny>>,
        is_timed: bool,
    ) -> PyResult<(Vec<Output>, TimedSteps)> {
        let arrays = arrays.iter().map(Borrowed::new).collect::<PyResult<Vec<_>>>()?;
        let inputs = arrays.iter().map(Borrowed::input).collect::<PyResult<Vec<_>>>()?;
        let signals = Signals::new();
        let mut steps = Vec::new();
        let profile = is_timed.then_some(&mut steps);
        let outputs = python.detach(|| {
            pool.with(threads, |context| {
                self.0.run_until(context, &inputs, &|| signals.have_raised(), profile)
            })
        });
        let outputs =
            outputs.map_err(|error| signals.raised.into_inner().unwrap_or_else(|| refused(error)))?;
        Ok((outputs.into_iter().map(Output).collect(), steps))
    }
}
