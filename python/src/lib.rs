//! `nnpack._native`: the library's safe API for tensors that Python knows only by their addresses.
//!
//! The Python side vouches for each address: that it belongs to a live tensor of the type, shape and strides that it has
//! declared, and that a result overlaps nothing else.

mod arrays;
mod convolution;
mod graph;
mod layers;
mod memory;
mod model;
mod pool;
mod program;
mod threads;

use nnpack::{ModelError, ModelErrorKind, Precision};
use pyo3::exceptions::{PyMemoryError, PyNotImplementedError, PyOSError, PyValueError};
use pyo3::prelude::*;

fn raised(error: nnpack::Error) -> PyErr {
    match error {
        nnpack::Error::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

fn refused(error: ModelError) -> PyErr {
    match error.kind() {
        ModelErrorKind::Unsupported => PyNotImplementedError::new_err(error.to_string()),
        ModelErrorKind::Unreadable => PyOSError::new_err(error.to_string()),
        ModelErrorKind::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

fn require(condition: bool, otherwise: &'static str) -> PyResult<()> {
    if condition { Ok(()) } else { Err(PyValueError::new_err(otherwise)) }
}

fn precision(plain_sums: bool, reduced_precision: bool) -> PyResult<Precision> {
    require(!(plain_sums && reduced_precision), "plain_sums excludes reduced_precision")?;
    Ok(match (plain_sums, reduced_precision) {
        (true, _) => Precision::PlainSums,
        (_, true) => Precision::Reduced,
        _ => Precision::Full,
    })
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        convolution::{Convolution, count_pass, counts},
        graph::{Graph, Operation, Padding, Value},
        layers::{Pooling, normalise_backward, silu, silu_backward},
        memory::Element,
        model::{Model, Runner},
        pool::{Pool, usable_cpus},
        program::{Program, Store},
        threads::use_threads,
    };
    use pyo3::prelude::*;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The instruction set in use, as `NNPACK_ISA` spells it.
    #[pyfunction]
    fn isa() -> &'static str {
        nnpack::isa()
    }
}
