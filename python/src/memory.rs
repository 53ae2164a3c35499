//! Turns addresses into slices.

use crate::{refused, require};
use nnpack::{ElementType, Input, ModelError, Output};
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
pub unsafe fn operand<'a, T>(address: usize, len: usize) -> PyResult<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller vouches for the memory.
    checked(address).map(|start| unsafe { std::slice::from_raw_parts(start, len) })
}

/// # Safety
/// As for [`operand`], and nothing else reads them either.
pub unsafe fn result<'a, T>(address: usize, len: usize) -> PyResult<&'a mut [T]> {
    if len == 0 {
        return Ok(&mut []);
    }
    // SAFETY: the caller vouches for the memory.
    checked(address).map(|start| unsafe { std::slice::from_raw_parts_mut(start, len) })
}

/// The type of a tensor's elements.
#[pyclass(eq, frozen, hash)]
#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Element {
    Float32,
    Int64,
    Int32,
    Bool,
    Float16,
    Int8,
    Uint8,
}

impl Element {
    const ALL: [(Self, ElementType); 7] = [
        (Self::Float32, ElementType::F32),
        (Self::Int64, ElementType::I64),
        (Self::Int32, ElementType::I32),
        (Self::Bool, ElementType::Bool),
        (Self::Float16, ElementType::F16),
        (Self::Int8, ElementType::I8),
        (Self::Uint8, ElementType::U8),
    ];

    pub fn all_in_core() -> impl Iterator<Item = ElementType> {
        Self::ALL.into_iter().map(|(_, element)| element)
    }

    pub fn of(element: ElementType) -> Self {
        Self::ALL.iter().find(|(_, other)| *other == element).expect("every type is listed").0
    }

    pub fn in_core(self) -> ElementType {
        Self::ALL[self as usize].1
    }
}

/// A tensor that is known by its address.
#[derive(Clone, Copy)]
pub struct Tensor {
    pub address: usize,
    pub element: ElementType,
    pub len: usize,
}

impl Tensor {
    /// A tensor of zeros may have no memory. Such a one gets some, which must outlive it.
    fn make_readable(&mut self) -> Option<Vec<u8>> {
        let zeros = (self.address == 0).then(|| vec![0; self.len * self.element.size()])?;
        self.address = zeros.as_ptr().expose_provenance();
        Some(zeros)
    }

    /// A weight that is mapped from a file may lie at any byte.
    ///
    /// # Safety
    /// As for [`operand`].
    unsafe fn input<'a>(self) -> PyResult<Input<'a>> {
        // SAFETY: the caller's promise is the same.
        let bytes = unsafe { operand(self.address, self.len * self.element.size()) }?;
        Ok(Input::from_bytes(self.element, bytes))
    }

    /// # Safety
    /// As for [`result`].
    unsafe fn output<'a>(self) -> PyResult<Output<'a>> {
        require(self.address.is_multiple_of(self.element.size()), "an output is misaligned")?;
        // SAFETY: the caller's promise is the same.
        let bytes = unsafe { result(self.address, self.len * self.element.size()) }?;
        Ok(Output::from_bytes(self.element, bytes))
    }
}

/// Calls `work` with the inputs and the outputs of a run.
///
/// # Safety
/// As for [`operand`] and [`result`].
pub unsafe fn with_tensors<R>(
    mut inputs: Vec<Tensor>,
    outputs: &[Tensor],
    work: impl FnOnce(&[Input], &mut [Output]) -> Result<R, ModelError>,
) -> PyResult<R> {
    // SAFETY: the caller's promise is the same, and the zeros outlive the work.
    unsafe {
        let _zeros: Vec<_> = inputs.iter_mut().filter_map(|tensor| tensor.make_readable()).collect();
        let inputs = inputs.iter().map(|tensor| tensor.input()).collect::<PyResult<Vec<_>>>()?;
        let mut outputs = outputs.iter().map(|tensor| tensor.output()).collect::<PyResult<Vec<_>>>()?;
        work(&inputs, &mut outputs).map_err(refused)
    }
}

/// The tensors at these addresses, given the type and the elements of each.
pub fn tensors(addresses: Vec<usize>, ports: impl Iterator<Item = (ElementType, usize)>) -> Vec<Tensor> {
    addresses
        .into_iter()
        .zip(ports)
        .map(|(address, (element, len))| Tensor { address, element, len })
        .collect()
}
