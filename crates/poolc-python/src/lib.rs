//! The native part of poolc's Python module: Python objects in, calls to the `poolc` crate out.
//!
//! It knows no geometry, and validates only what Rust's types would have: that an argument is an array it may use.

mod array;
mod cache;
mod dtype;
mod functions;
mod json;
mod kernel;
mod openmp;
mod spare;

use pyo3::exceptions::{PyException, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(poolc, Error, PyValueError, "A bad description or argument, or one past a limit.");

/// An exception that `?` can also make from a `poolc::Error`.
pub struct Failure(PyErr);

type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    fn argument(message: impl Into<String>) -> Self {
        Self(Error::new_err(message.into()))
    }

    /// Turns an exception that the argument `name` caused into an `Error`, without any stack trace in its message.
    fn caused_by<'py>(py: Python<'py>, name: &'py str) -> impl Fn(PyErr) -> Self + 'py {
        move |cause| match cause.is_instance_of::<PyException>(py) {
            true => Self::argument(format!("{name}: {}", cause.value(py).to_string().lines().next().unwrap_or(""))),
            false => Self(cause),
        }
    }
}

impl From<poolc::Error> for Failure {
    fn from(error: poolc::Error) -> Self {
        match error {
            poolc::Error::Bug { .. } => Self(PyRuntimeError::new_err(error.to_string())),
            _ => Self::argument(error.to_string()),
        }
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use super::{
        Error,
        functions::{
            avg_pool, cache_clear, cache_size, cached, compile, dtype_of, infer, interpret, lp_pool, max_pool,
            min_pool, spans, sum_pool,
        },
        kernel::Kernel,
        openmp::OpenMp,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
