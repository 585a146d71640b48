//! The memory of the last few large results, to use again once they are gone.
//!
//! The allocator gives a large block back to the system, and faulting a new one in takes longer than filling it.
#![allow(unsafe_code)]

use crate::Result;
use pyo3::prelude::*;
use std::sync::{Mutex, MutexGuard, PoisonError};

const KEPT_BYTES: std::ops::RangeInclusive<usize> = 16 << 20..=256 << 20;

/// Blocks and their sizes, the newest last. The lock is only ever held with the GIL.
fn blocks(_: Python) -> MutexGuard<'static, Vec<(Py<PyAny>, usize)>> {
    static BLOCKS: Mutex<Vec<(Py<PyAny>, usize)>> = Mutex::new(Vec::new());
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A block of `len` bytes that nothing else refers to: an earlier one, or else one from `allocate`.
pub fn block<'py>(
    py: Python<'py>,
    len: usize,
    allocate: impl FnOnce() -> Result<Bound<'py, PyAny>>,
) -> Result<Bound<'py, PyAny>> {
    if !KEPT_BYTES.contains(&len) {
        return allocate();
    }
    // SAFETY: The list keeps the object alive, and the GIL is held.
    let is_free = |block: &Py<PyAny>| unsafe { pyo3::ffi::Py_REFCNT(block.as_ptr()) } == 1;
    if let Some((block, _)) = blocks(py).iter().find(|(block, size)| *size == len && is_free(block)) {
        return Ok(block.bind(py).clone());
    }
    // Freeing an object can run any code, so it is not done under the lock.
    let mut kept = std::mem::take(&mut *blocks(py));
    kept.retain(|(block, _)| !is_free(block));
    let block = allocate()?;
    kept.push((block.clone().unbind(), len));
    while kept.iter().map(|(_, size)| size).sum::<usize>() > *KEPT_BYTES.end() {
        kept.remove(0);
    }
    let _replaced = std::mem::replace(&mut *blocks(py), kept);
    Ok(block)
}

pub fn clear(py: Python) {
    let _freed = std::mem::take(&mut *blocks(py));
}
