//! NumPy's and DLPack's names for the element types.

use crate::{Failure, Result};
use dlpark::ffi::{DLDataType, DLDataTypeCode};
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use poolc::DType::{self, *};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// Each type with NumPy's letter for its kind, and DLPack's code. NumPy has `bf16` only through `ml_dtypes`.
const KINDS: [(DType, u8, DLDataTypeCode); 11] = [
    (F32, b'f', DLDataTypeCode::FLOAT),
    (F64, b'f', DLDataTypeCode::FLOAT),
    (F16, b'f', DLDataTypeCode::FLOAT),
    (U8, b'u', DLDataTypeCode::UINT),
    (U16, b'u', DLDataTypeCode::UINT),
    (I8, b'i', DLDataTypeCode::INT),
    (I16, b'i', DLDataTypeCode::INT),
    (I32, b'i', DLDataTypeCode::INT),
    (I64, b'i', DLDataTypeCode::INT),
    (Bool, b'b', DLDataTypeCode::BOOL),
    (Bf16, 0, DLDataTypeCode::BFLOAT),
];
/// NumPy's own types have the numbers below this.
const BUILT_IN: i32 = 24;

pub fn of_numpy(descriptor: &Bound<PyArrayDescr>) -> Option<DType> {
    if !(0..BUILT_IN).contains(&descriptor.num()) {
        return to_numpy(descriptor.py(), Bf16)
            .is_ok_and(|bf16| bf16.typeobj().is(descriptor.typeobj()))
            .then_some(Bf16);
    }
    let (kind, bytes) = (descriptor.kind(), descriptor.itemsize());
    KINDS.iter().find(|row| (row.1, row.0.bytes()) == (kind, bytes)).map(|row| row.0)
}

pub fn of_dlpack(dtype: DLDataType) -> Option<DType> {
    let is_match =
        |row: &&(DType, u8, _)| (row.2, 8 * row.0.bytes(), 1) == (dtype.code, dtype.bits.into(), dtype.lanes);
    KINDS.iter().find(is_match).map(|row| row.0)
}

pub fn to_numpy(py: Python<'_>, dtype: DType) -> Result<Bound<'_, PyArrayDescr>> {
    static DESCRIPTORS: [PyOnceLock<Py<PyArrayDescr>>; KINDS.len()] = [const { PyOnceLock::new() }; KINDS.len()];
    let create = || match KINDS.iter().find(|row| row.0 == dtype && dtype != Bf16) {
        Some(&(_, kind, _)) => Ok(PyArrayDescr::new(py, format!("{}{}", char::from(kind), dtype.bytes()))?),
        None => match py.import("ml_dtypes") {
            Ok(module) => Ok(PyArrayDescr::new(py, module.getattr("bfloat16")?)?),
            Err(_) => Err(Failure::argument("NumPy has no bf16: install ml_dtypes, or pass a tensor as out")),
        },
    };
    Ok(DESCRIPTORS[dtype as usize].get_or_try_init(py, || create().map(Bound::unbind))?.bind(py).clone())
}

pub fn named(name: &str) -> Result<DType> {
    DType::ALL.into_iter().find(|dtype| dtype.name() == name).ok_or_else(|| unsupported("x", name))
}

pub fn unsupported(name: &str, dtype: impl std::fmt::Display) -> Failure {
    let names = DType::ALL.map(DType::name).join(", ");
    Failure::argument(format!("{name} has dtype {dtype}, which is none of {names}"))
}
