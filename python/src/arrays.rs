//! NumPy's arrays, through its array interface for C.

use crate::memory::Element;
use crate::require;
use nnpack::{Array, ElementType, Input};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::{c_int, c_void};

/// What `__array_struct__` holds.
#[repr(C)]
struct Interface {
    two: c_int,
    rank: c_int,
    kind: u8,
    item_size: c_int,
    flags: c_int,
    shape: *const usize,
    strides: *const isize,
    data: *const u8,
    description: *const c_void,
}

// SAFETY: it only describes memory.
unsafe impl Send for Interface {}

/// Its flags.
const ROW_MAJOR: c_int = 0x1;
const ALIGNED: c_int = 0x100;
const NOT_SWAPPED: c_int = 0x200;
const WRITABLE: c_int = 0x400;

fn kind_of(element: ElementType) -> u8 {
    match element {
        ElementType::F32 | ElementType::F16 => b'f',
        ElementType::Bool => b'b',
        ElementType::U8 => b'u',
        _ => b'i',
    }
}

/// A NumPy array, which the capsule keeps alive.
pub struct Borrowed<'py>(Bound<'py, PyCapsule>);

impl<'py> Borrowed<'py> {
    pub fn new(array: &Bound<'py, PyAny>) -> PyResult<Self> {
        Ok(Self(array.getattr(intern!(array.py(), "__array_struct__"))?.cast_into()?))
    }

    pub fn input(&self) -> PyResult<Input<'_>> {
        // SAFETY: NumPy's capsule holds this structure.
        let interface = unsafe { self.0.pointer_checked(None)?.cast::<Interface>().as_ref() };
        let needed = ROW_MAJOR | NOT_SWAPPED;
        require(interface.flags & needed == needed, "an array is not dense, or has another byte order")?;
        let is_it = |&element: &ElementType| {
            kind_of(element) == interface.kind && element.size() as c_int == interface.item_size
        };
        let element = Element::all_in_core()
            .find(is_it)
            .ok_or_else(|| PyValueError::new_err("an array has an unknown type"))?;
        // SAFETY: it describes an array that lives as long as the capsule.
        unsafe {
            let shape = crate::memory::operand(interface.shape.expose_provenance(), interface.rank as usize)?;
            let bytes = crate::memory::operand(
                interface.data.expose_provenance(),
                shape.iter().product::<usize>() * element.size(),
            )?;
            Ok(Input::from_bytes(element, bytes).with_shape(shape))
        }
    }
}

/// An output, which `numpy.asarray` takes without a copy. The runner never reads it again, so it may be written to.
#[pyclass(frozen)]
pub struct Output(pub Array);

#[pymethods]
impl Output {
    /// NumPy keeps this object as the array's base, and with it the memory and the shape.
    #[getter]
    fn __array_struct__<'py>(&self, python: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let interface = Interface {
            two: 2,
            rank: self.0.shape().len() as c_int,
            kind: kind_of(self.0.element()),
            item_size: self.0.element().size() as c_int,
            flags: ROW_MAJOR | ALIGNED | NOT_SWAPPED | WRITABLE,
            shape: self.0.shape().as_ptr(),
            strides: std::ptr::null(),
            data: self.0.bytes().as_ptr(),
            description: std::ptr::null(),
        };
        PyCapsule::new(python, interface, None)
    }
}
