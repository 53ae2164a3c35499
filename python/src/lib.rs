//! `nnpack._native`: the library's safe API for tensors that Python knows only by their addresses.
//!
//! The Python side vouches for each address: that it belongs to a live, dense `float32` tensor of the shape that it
//! has declared, and that a result overlaps nothing else.

/// Compiles plain loops for the wider vectors of x86 too, and picks a version at run time.
macro_rules! vectorised {
    ($($function:item)+) => {$(
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512bw+avx512dq", "x86_64+avx2+fma"))]
        $function
    )+};
}

mod convolution;
mod memory;
mod norm;
mod pooling;
mod program;
mod silu;
mod threads;

use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

fn raised(error: nnpack::Error) -> PyErr {
    match error {
        nnpack::Error::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}

fn require(condition: bool, otherwise: &'static str) -> PyResult<()> {
    if condition { Ok(()) } else { Err(PyValueError::new_err(otherwise)) }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        convolution::{Convolution, count_pass, counts},
        memory::digest,
        norm::normalise_backward,
        pooling::Pooling,
        program::{Placement, Program, ProgramBuilder},
        silu::{silu, silu_backward},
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
