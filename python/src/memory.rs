//! Turns addresses into slices.

use crate::require;
use pyo3::prelude::*;
use std::ptr::with_exposed_provenance_mut;

fn checked<T>(address: usize) -> PyResult<*mut T> {
    require(
        address != 0 && address.is_multiple_of(align_of::<T>()),
        "a tensor has no memory, or is misaligned",
    )?;
    Ok(with_exposed_provenance_mut(address))
}

/// # Safety
/// Unless the address is null or misaligned, it holds `len` elements that nothing writes meanwhile.
pub unsafe fn operand<'a>(address: usize, len: usize) -> PyResult<&'a [f32]> {
    // SAFETY: the caller vouches for the memory.
    checked(address).map(|start| unsafe { std::slice::from_raw_parts(start, len) })
}

/// # Safety
/// As for [`operand`], and nothing else reads them either.
pub unsafe fn result<'a, T>(address: usize, len: usize) -> PyResult<&'a mut [T]> {
    // SAFETY: the caller vouches for the memory.
    checked(address).map(|start| unsafe { std::slice::from_raw_parts_mut(start, len) })
}

/// A few floats of some tensors, to notice writes that PyTorch does not count.
#[pyclass(frozen)]
pub struct Sample(Vec<(usize, u32)>);

#[pymethods]
impl Sample {
    #[new]
    fn new(addresses: Vec<usize>) -> PyResult<Self> {
        // SAFETY: Python keeps the tensors alive, and checks that they have not moved, before each use.
        let read = |address| Ok((address, unsafe { operand(address, 1) }?[0].to_bits()));
        addresses.into_iter().map(read).collect::<PyResult<_>>().map(Self)
    }

    fn is_current(&self) -> bool {
        // SAFETY: as in `new`.
        self.0
            .iter()
            .all(|&(address, bits)| unsafe { operand(address, 1) }.is_ok_and(|now| now[0].to_bits() == bits))
    }
}
