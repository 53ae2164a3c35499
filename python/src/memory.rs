//! Turns addresses into slices.

use crate::require;
use crate::threads::{rows_each, share_out};
use pyo3::prelude::*;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use twox_hash::XxHash3_64;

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

/// A hash of every byte of some tensors, which depends on where in them each byte lies.
#[pyfunction]
pub fn digest(python: Python, addresses: Vec<usize>, lens: Vec<usize>) -> u64 {
    const PIECE_BYTES: usize = 1 << 20;
    // SAFETY: Python gives the addresses and the lengths of live tensors. One without memory is all zeros.
    let bytes =
        |(address, len)| Some(unsafe { std::slice::from_raw_parts(checked::<u8>(address).ok()?, len) });
    let tensors = addresses.into_iter().zip(lens).filter_map(bytes);
    let pieces: Vec<&[u8]> = tensors.flat_map(|bytes| bytes.chunks(PIECE_BYTES)).collect();
    let floats = pieces.iter().map(|piece| piece.len()).sum::<usize>() / size_of::<f32>();
    let (each, total) = (rows_each(pieces.len(), floats), AtomicU64::new(0));
    python.detach(|| {
        share_out(pieces.chunks(each), |part, pieces| {
            for (number, piece) in (part * each..).zip(pieces) {
                total.fetch_add(XxHash3_64::oneshot(piece).wrapping_mul(2 * number as u64 + 1), Relaxed);
            }
        })
    });
    total.into_inner()
}
