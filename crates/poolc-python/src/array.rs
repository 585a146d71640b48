//! The memory behind NumPy arrays and DLPack tensors.
#![allow(unsafe_code)]

use crate::{Failure, Result, dtype, spare};
use dlpark::DlpackFlags;
use dlpark::ffi::DLDeviceType;
use dlpark::python::{ImportedDlpack, from_dlpack};
use numpy::npyffi::{self, NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE, PY_ARRAY_API};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use poolc::{DType, Tensor, TensorMut};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pyo3::{PyTypeInfo, intern};
use smallvec::{SmallVec, smallvec};
use std::cmp::Reverse;
use std::ptr::null_mut;

/// New arrays of at least `ALIGNED_FROM` bytes start on a cache line. A smaller one is not worth a second object.
const ALIGNMENT: usize = 64;
const ALIGNED_FROM: usize = 4096;

/// A number for each axis.
pub type Axes<T> = SmallVec<[T; 6]>;

/// An array argument. Its shape and strides are copies, since another thread may reshape the array during a call.
pub struct Array<'py> {
    /// Keeps the cells alive, unless `_exported` does.
    pub object: Bound<'py, PyAny>,
    _exported: Option<ImportedDlpack>,
    first: *mut u8,
    is_writable: bool,
    pub dtype: DType,
    pub shape: Axes<usize>,
    /// In elements. `None` is dense and row-major.
    strides: Option<Axes<isize>>,
}

impl<'py> Array<'py> {
    /// Anything that NumPy can make an array of. It is copied only if no kernel could read it in place.
    pub fn input(name: &str, object: &Bound<'py, PyAny>) -> Result<Self> {
        if let Some(array) = Self::in_place(name, object)? {
            return Ok(array);
        }
        let py = object.py();
        let array = py.import("numpy")?.call_method1("asarray", (object,)).map_err(Failure::caused_by(py, name))?;
        let native = array.getattr("dtype")?.call_method1("newbyteorder", ("=",))?;
        let copy = Self::in_place(name, &array.call_method1("astype", (native,))?)?;
        copy.ok_or_else(|| Failure::argument(format!("{name} is not an array")))
    }

    pub fn output(name: &str, object: &Bound<'py, PyAny>) -> Result<Self> {
        let problem = match Self::in_place(name, object)? {
            Some(array) if array.is_writable => return Ok(array),
            Some(_) => "is read-only",
            None => "must be an array in native byte order, with strides of whole elements",
        };
        Err(Failure::argument(format!("{name} {problem}")))
    }

    fn in_place(name: &str, object: &Bound<'py, PyAny>) -> Result<Option<Self>> {
        let py = object.py();
        if let Ok(array) = object.cast_exact::<PyUntypedArray>() {
            return Self::of_numpy(name, array);
        }
        match object.cast::<PyUntypedArray>() {
            Ok(array) if array.is_instance(&py.import("numpy.ma")?.getattr("MaskedArray")?)? => {
                Err(Failure::argument(format!("{name} is masked: fill it with NaN, and pass nan=\"skip\"")))
            }
            Ok(array) => Self::of_numpy(name, array),
            Err(_) if object.hasattr(intern!(py, "__dlpack__"))? => Self::of_dlpack(name, object).map(Some),
            Err(_) => Ok(None),
        }
    }

    fn of_numpy(name: &str, array: &Bound<'py, PyUntypedArray>) -> Result<Option<Self>> {
        let descriptor = array.dtype();
        let dtype = dtype::of_numpy(&descriptor).ok_or_else(|| dtype::unsupported(name, &descriptor))?;
        // SAFETY: The object is a live array.
        let (first, flags) = unsafe { ((*array.as_array_ptr()).fields.data, (*array.as_array_ptr()).fields.flags) };
        let shift = dtype.bytes().trailing_zeros();
        let strides = (flags & NPY_ARRAY_C_CONTIGUOUS == 0).then(|| array.strides());
        let splits_elements = strides.into_iter().flatten().any(|stride| stride.trailing_zeros() < shift);
        Ok((!splits_elements && descriptor.is_native_byteorder() != Some(false)).then(|| Self {
            object: array.clone().into_any(),
            _exported: None,
            first: first.cast(),
            is_writable: flags & NPY_ARRAY_WRITEABLE != 0,
            dtype,
            shape: Axes::from_slice(array.shape()),
            strides: strides.map(|strides| strides.iter().map(|stride| stride >> shift).collect()),
        }))
    }

    fn of_dlpack(name: &str, object: &Bound<'py, PyAny>) -> Result<Self> {
        let py = object.py();
        // PyTorch's quick export skips the checks of its `__dlpack__`, and DLPack cannot say either of these.
        if let Some(requires_grad) = object.getattr_opt(intern!(py, "requires_grad"))? {
            if requires_grad.is_truthy()? {
                return Err(Failure::argument(format!("{name} requires a gradient: detach it, or use poolc.torch")));
            }
            if object.getattr_opt(intern!(py, "is_neg"))?.map_or(Ok(false), |is_neg| is_neg.call0()?.is_truthy())? {
                return Err(Failure::argument(format!("{name} is a lazily negated view: call resolve_neg()")));
            }
        }
        let exported = from_dlpack(object.as_borrowed(), None, None).map_err(Failure::caused_by(py, name))?;
        let tensor = exported.validate().map_err(|error| Failure::argument(format!("{name}: {error}")))?;
        if !matches!(tensor.device().device_type, DLDeviceType::CPU | DLDeviceType::CUDAHOST) {
            return Err(Failure::argument(format!("{name} is not on the CPU")));
        }
        Ok(Self {
            object: object.clone(),
            first: tensor.data_ptr().cast::<u8>().cast_mut().wrapping_add(tensor.byte_offset() as usize),
            // What is written to a copy would be lost.
            is_writable: !exported.flags().intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED),
            dtype: dtype::of_dlpack(tensor.dtype())
                .ok_or_else(|| dtype::unsupported(name, format_args!("{:?}", tensor.dtype())))?,
            shape: tensor.shape().iter().map(|&extent| extent as usize).collect(),
            strides: tensor.strides().map(|strides| strides.iter().map(|&stride| stride as isize).collect()),
            _exported: Some(exported),
        })
    }

    /// A new NumPy array that holds nothing yet, with its axes in the memory order of this one's.
    pub fn empty_like(&self, shape: &[usize], dtype: DType) -> Result<Self> {
        let py = self.object.py();
        let mut order: Axes<usize> = (0..shape.len()).collect();
        if let Some(strides) = self.strides.as_ref().filter(|it| it.len() == shape.len() && !it.contains(&0)) {
            order.sort_by_key(|&axis| Reverse(strides[axis].unsigned_abs()));
        }
        let (mut strides, mut bytes): (Axes<isize>, _) = (smallvec![0; shape.len()], dtype.bytes());
        for &axis in order.iter().rev() {
            strides[axis] = bytes as isize;
            bytes = bytes.saturating_mul(shape[axis].max(1));
        }

        let is_aligned = bytes >= ALIGNED_FROM && !shape.contains(&0);
        let memory = is_aligned.then(|| self.empty_bytes(bytes.saturating_add(ALIGNMENT))).transpose()?;
        let first = memory.as_ref().map_or(null_mut(), |it| it.first.wrapping_add(it.first.align_offset(ALIGNMENT)));
        // SAFETY: The strides are those of a dense array of `bytes` bytes. NumPy allocates that many, or `first` has
        // them and `memory`, which becomes the array's base, owns them.
        let array = unsafe {
            let array = new_array(py, dtype, shape, strides.as_mut_ptr(), first)?;
            if let Some(memory) = memory {
                PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.object.into_ptr());
            }
            array
        };
        Self::output("out", &array)
    }

    fn empty_bytes(&self, len: usize) -> Result<Self> {
        let py = self.object.py();
        // SAFETY: NumPy chooses the strides and allocates.
        let allocate = || unsafe { new_array(py, DType::U8, &[len], null_mut(), null_mut()) };
        Self::output("out", &spare::block(py, len, allocate)?)
    }

    /// A dense, row-major copy of the cells.
    pub fn to_bytes(&self) -> Result<Bound<'py, PyBytes>> {
        let in_bytes = |stride: &isize| stride.wrapping_mul(self.dtype.bytes() as isize);
        let mut strides: Option<Axes<_>> = self.strides.as_ref().map(|strides| strides.iter().map(in_bytes).collect());
        let strides = strides.as_mut().filter(|_| self.cells() > 0).map_or(null_mut(), |strides| strides.as_mut_ptr());
        // SAFETY: The view has this array's cells. It is only read, and is gone before `self` is.
        let view = unsafe { new_array(self.object.py(), self.dtype, &self.shape, strides, self.first) }?;
        Ok(view.call_method0("tobytes")?.cast_into().map_err(PyErr::from)?)
    }

    pub fn cells(&self) -> usize {
        self.shape.iter().fold(1, |cells, &extent| cells.saturating_mul(extent))
    }

    /// Whether no axis with several cells has a longer stride than the first.
    pub fn has_outermost_batch(&self) -> bool {
        self.strides.as_ref().is_none_or(|strides| {
            let is_inside = |(stride, &extent): (&isize, &usize)| extent < 2 || stride.abs() <= strides[0].abs();
            self.shape.first() == Some(&1) || strides.iter().zip(&self.shape).all(is_inside)
        })
    }

    pub fn tensor(&self) -> Result<Tensor<'_>> {
        // SAFETY: The array's owner vouches for these cells while `self` lives. As with NumPy's own functions, it is
        // for the caller to keep other threads from writing them.
        Ok(unsafe { Tensor::from_raw_parts(self.first, self.dtype, &self.shape, self.strides.as_deref()) }?)
    }

    pub fn tensor_mut(&self) -> Result<TensorMut<'_>> {
        assert!(self.is_writable, "outputs come from `Array::output`");
        // SAFETY: As in `tensor`, and the owner lets the cells be written.
        Ok(unsafe { TensorMut::from_raw_parts(self.first, self.dtype, &self.shape, self.strides.as_deref()) }?)
    }
}

/// # Safety
/// `strides` is null or has a stride in bytes for each axis. `first` is null, and the strides are then those of a
/// dense array, or it has room for every cell.
unsafe fn new_array<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    strides: *mut isize,
    first: *mut u8,
) -> Result<Bound<'py, PyAny>> {
    let (class, descriptor) = (PyUntypedArray::type_object_raw(py), dtype::to_numpy(py, dtype)?.into_dtype_ptr());
    let (rank, extents) = (shape.len() as i32, shape.as_ptr().cast_mut().cast::<npyffi::npy_intp>());
    let (flags, data) = (if first.is_null() { 0 } else { NPY_ARRAY_WRITEABLE }, first.cast());
    // SAFETY: NumPy copies the extents and strides, takes over the descriptor, and gives a new reference or an error.
    unsafe {
        let array =
            PY_ARRAY_API.PyArray_NewFromDescr(py, class, descriptor, rank, extents, strides, data, flags, null_mut());
        Ok(Bound::from_owned_ptr_or_err(py, array)?)
    }
}
