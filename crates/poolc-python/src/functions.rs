//! The module's functions.

use crate::array::Array;
use crate::cache::Input;
use crate::json::Text;
use crate::kernel::Kernel;
use crate::openmp::OpenMp;
use crate::{Failure, Result, cache, dtype, json, spare};
use numpy::PyUntypedArray;
use poolc::Direction;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyTuple};

type Object<'py> = Bound<'py, PyAny>;

macro_rules! pooling_functions {
    ($($name:ident, $op:literal, $summary:literal;)*) => {$(
        #[doc = $summary]
        ///
        /// `x` is a NumPy array, a DLPack tensor on the CPU, or a Dask array, which gives a lazy result. `kernel` and
        /// the other keys are those of a description, such as `stride`, `pad` and `layout`. Without a `layout`, every
        /// axis is pooled. The result goes to `out` if that is given. Kernels are cached.
        #[pyfunction]
        #[pyo3(signature = (x, kernel=None, *, out=None, threads=None, **keys))]
        pub fn $name<'py>(
            x: &Object<'py>,
            kernel: Option<&Object<'py>>,
            out: Option<&Object<'py>>,
            threads: Option<i64>,
            keys: Option<&Bound<'py, PyDict>>,
        ) -> Result<Object<'py>> {
            pool(x, &Text::of_call($op, kernel, keys)?, out, threads)
        }
    )*};
}

pooling_functions! {
    max_pool, "max", "The maximum of each window. With `indices=True`, also where it is.";
    min_pool, "min", "The minimum of each window. With `indices=True`, also where it is.";
    avg_pool, "avg", "The average of each window. Integers keep their type, and round half to even.";
    sum_pool, "sum", "The sum of each window. Integers give `int64`.";
    lp_pool, "lp", "The `p`-norm of each window, for a `p` of 2 by default.";
}

fn pool<'py>(x: &Object<'py>, text: &Text, out: Option<&Object<'py>>, threads: Option<i64>) -> Result<Object<'py>> {
    let py = x.py();
    if !x.is_instance_of::<PyUntypedArray>() && x.getattr_opt(intern!(py, "__dask_graph__"))?.is_some() {
        let spec = json::to_python(py, text.description()?)?;
        return Ok(py.import("poolc._dask")?.call_method1("pool", (x, spec, out, threads))?);
    }
    let x = Array::input("x", x)?;
    let input = Input { shape: &x.shape, dtype: x.dtype, has_outermost_batch: x.has_outermost_batch() };
    Kernel::cached(py, text, input, threads, None)?.forward(&x, out)
}

/// Compiles a description, given as a dict or JSON text. See `Kernel`.
#[pyfunction]
#[pyo3(signature = (spec, threads=None, target="native"))]
pub fn compile(spec: &Object, threads: Option<i64>, target: &str) -> Result<Kernel> {
    Kernel::new(spec, threads, target)
}

/// Checks a description, and gives its output's `shape`, `pads_begin` and `pads_end`. `None` stands for unknown.
#[pyfunction]
pub fn infer<'py>(spec: &Object<'py>) -> Result<Object<'py>> {
    Ok(json::to_python(spec.py(), serde_json::json!(json::description(spec)?.infer()?))?)
}

/// Runs a description on `x` in the slow interpreter that defines the right answer. Given `dy`, it gives the gradient.
#[pyfunction]
#[pyo3(signature = (spec, x, dy=None))]
pub fn interpret<'py>(spec: &Object<'py>, x: &Object<'py>, dy: Option<&Object<'py>>) -> Result<Object<'py>> {
    let (py, numpy) = (spec.py(), spec.py().import("numpy")?);
    let array = Array::input("x", x)?;
    let pool = json::description(spec)?.for_input(&array.shape, array.dtype)?.pool()?;
    let direction = if dy.is_some() { Direction::Backward } else { Direction::Forward };
    let (outputs, inputs): (Vec<_>, Vec<_>) = pool.operands(direction).into_iter().partition(|it| it.is_output);

    let mut data = vec![];
    for operand in inputs {
        let array = Array::input(operand.name, dy.filter(|_| operand.name == "dy").unwrap_or(x))?;
        if array.dtype != operand.dtype || !array.shape.iter().map(|&extent| extent as i64).eq(operand.shape.clone()) {
            let (name, dtype, shape) = (operand.name, operand.dtype, operand.shape);
            return Err(Failure::argument(format!("{name} must have dtype {dtype} and shape {shape:?}")));
        }
        data.push(array.to_bytes()?);
    }
    let data: Vec<_> = data.iter().map(|bytes| bytes.as_bytes()).collect();
    let mut results = vec![];
    for (bytes, operand) in py.detach(|| poolc::interpret(&pool, direction, &data))?.iter().zip(outputs) {
        let buffer = PyByteArray::new_with(py, bytes.len(), |buffer| {
            buffer.copy_from_slice(bytes);
            Ok(())
        })?;
        results.push(numpy.call_method1("ndarray", (operand.shape, dtype::to_numpy(py, operand.dtype)?, buffer))?);
    }
    Ok(if results.len() == 1 { results.remove(0) } else { PyTuple::new(py, results)?.into_any() })
}

/// The cached kernel for a description and an input's shape and dtype. With `openmp`, it runs on that runtime's threads.
#[pyfunction]
#[pyo3(signature = (spec, shape, dtype, threads=None, openmp=None))]
pub fn cached(
    spec: &Object,
    shape: Vec<usize>,
    dtype: &str,
    threads: Option<i64>,
    openmp: Option<OpenMp>,
) -> Result<Kernel> {
    let input = Input { shape: &shape, dtype: dtype::named(dtype)?, has_outermost_batch: true };
    Kernel::cached(spec.py(), &Text::of_spec(spec)?, input, threads, openmp)
}

/// Frees the cached kernels, and the memory that is kept for large results.
#[pyfunction]
pub fn cache_clear(py: Python) {
    cache::clear(py);
    spare::clear(py);
}

/// How many kernels the cache holds.
#[pyfunction]
pub fn cache_size(py: Python) -> usize {
    cache::len(py)
}

/// For each pooled axis, its `Span` and then its padding after the data. `None` for the other axes.
#[pyfunction]
pub fn spans(spec: &Object, shape: Vec<usize>, dtype: &str) -> Result<Vec<Option<[i64; 6]>>> {
    let axes = json::description(spec)?.for_input(&shape, dtype::named(dtype)?)?.pool()?.axes;
    let spans = axes.iter().map(|axis| {
        let span = axis.window.filter(|_| axis.outputs() > 0).map(|_| axis.span())?;
        Some([span.scale, span.start, span.end, span.divisor, span.step, axis.pads().1])
    });
    Ok(spans.collect())
}

/// The name of an array's element type.
#[pyfunction]
pub fn dtype_of(array: &Object) -> Result<&'static str> {
    Ok(Array::input("the array", array)?.dtype.name())
}
