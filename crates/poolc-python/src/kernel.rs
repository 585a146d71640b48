//! The class `Kernel`.

use crate::array::{Array, Axes};
use crate::cache::{Compiled, Input};
use crate::json::Text;
use crate::openmp::OpenMp;
use crate::{Failure, Result, cache, json};
use poolc::{Call, DType, Description, Direction, Lowered, Options, Workers};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::sync::Arc;

/// A call on fewer cells keeps the GIL: getting it back from another thread would take far longer than the call.
const RELEASES_GIL_FROM: usize = 1 << 14;

type Object<'py> = Bound<'py, PyAny>;

/// A compiled pooling op. Threads may share it, and it pickles as its description.
///
/// `spec` is a description, as a dict or JSON text. A call uses at most `threads` threads; `None` allows as many as
/// pay. `target` is "native", "cranelift", "avx2", "avx512" or "avx512vbmi".
#[pyclass(frozen, module = "poolc")]
pub struct Kernel {
    compiled: Arc<Compiled>,
    /// Takes the place of the first extent that the kernel was compiled for.
    batch: Option<usize>,
    threads: Option<usize>,
    openmp: Option<OpenMp>,
}

#[pymethods]
impl Kernel {
    #[new]
    #[pyo3(signature = (spec, threads=None, target="native"))]
    pub fn new(spec: &Object, threads: Option<i64>, target: &str) -> Result<Self> {
        let (description, threads) = (json::description(spec)?, thread_count(threads)?);
        let options = Options { threads, target: target.parse().map_err(poolc::Error::from)?, ..Options::default() };
        let kernel = spec.py().detach(|| description.compile_with(options))?;
        Ok(Self { compiled: Arc::new(Compiled { kernel, description }), batch: None, threads, openmp: None })
    }

    /// Pools `x`, into `out` if that is given. An op with indices returns, and takes as `out`, `(y, indices)`.
    #[pyo3(signature = (x, out=None))]
    fn __call__<'py>(&self, x: &Object<'py>, out: Option<&Object<'py>>) -> Result<Object<'py>> {
        self.forward(&Array::input("x", x)?, out)
    }

    /// The gradient of the input, given the gradient `dy` of the output.
    ///
    /// Sums and averages need only `dy`, unless they skip NaN. `max` and `min` need `indices` or `x`, and the rest `x`.
    #[pyo3(signature = (dy, x=None, indices=None, out=None))]
    fn backward<'py>(
        &self,
        dy: &Object<'py>,
        x: Option<&Object<'py>>,
        indices: Option<&Object<'py>>,
        out: Option<&Object<'py>>,
    ) -> Result<Object<'py>> {
        let uses_indices = self.kernel().backward_direction(indices.is_some()) == Direction::BackwardFromIndices;
        let (name, saved) = if uses_indices { ("indices", indices) } else { ("x", x) };
        let (dy, saved) = (Array::input("dy", dy)?, saved.map(|saved| Array::input(name, saved)).transpose()?);
        let dx =
            self.result(out, saved.as_ref().unwrap_or(&dy), self.kernel().input_shape(), self.kernel().pool().dtype)?;
        let (gradient, saved, target) =
            (dy.tensor()?, saved.as_ref().map(Array::tensor).transpose()?, dx.tensor_mut()?);
        let (x, indices) = if uses_indices { (None, saved) } else { (saved, None) };
        self.run(&dy, &dx, |call| call.backward(gradient, x, indices, target))?;
        Ok(dx.object)
    }

    /// An array of the input's shape, with each value of `y` at its index and zeros elsewhere. -1 is skipped.
    #[pyo3(signature = (y, indices, out=None))]
    fn unpool<'py>(&self, y: &Object<'py>, indices: &Object<'py>, out: Option<&Object<'py>>) -> Result<Object<'py>> {
        let (y, indices) = (Array::input("y", y)?, Array::input("indices", indices)?);
        let x = self.result(out, &y, self.kernel().input_shape(), self.kernel().pool().dtype)?;
        let (values, indices, target) = (y.tensor()?, indices.tensor()?, x.tensor_mut()?);
        self.run(&y, &x, |call| call.unpool(values, indices, target))?;
        Ok(x.object)
    }

    /// The description, as a dict.
    #[getter]
    fn spec<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        json::to_python(py, self.whole_description())
    }

    /// The shape of `x`.
    #[getter]
    fn input_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.with_batch(self.kernel().input_shape()))
    }

    /// The shape of `y`.
    #[getter]
    fn output_shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.with_batch(self.kernel().output_shape()))
    }

    /// What the scheduler chose for dense arrays, as JSON text.
    #[getter]
    fn schedule(&self) -> String {
        self.kernel().schedule().to_string()
    }

    /// The IR of the forward op on dense arrays: at the end, or after the pass that `after` names.
    #[pyo3(signature = (after=None))]
    fn ir(&self, after: Option<&str>) -> Result<String> {
        let (mut passes, mut text) = (vec![], None);
        let lowered =
            Lowered::observed(self.kernel().pool(), Direction::Forward, self.kernel().options(), &mut |pass, ir| {
                passes.push(pass);
                if after == Some(pass) {
                    text = Some(ir.to_string());
                }
            })?;
        match after {
            Some(name) => text.ok_or_else(|| Failure::argument(format!("after: {name:?} is none of {passes:?}"))),
            None => Ok(lowered.ir().to_string()),
        }
    }

    /// The machine code of the forward op on dense arrays.
    fn assembly(&self) -> Result<String> {
        Ok(Lowered::new(self.kernel().pool(), Direction::Forward, self.kernel().options())?.assembly()?)
    }

    fn __getnewargs__(&self) -> (String, Option<usize>, String) {
        (self.whole_description().to_string(), self.threads, self.kernel().options().target.to_string())
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        let (threads, target) = (self.threads.into_pyobject(py)?, &self.kernel().options().target);
        Ok(format!("poolc.Kernel({}, threads={threads}, target='{target}')", self.spec(py)?))
    }
}

impl Kernel {
    pub fn cached(py: Python, text: &Text, input: Input, threads: Option<i64>, openmp: Option<OpenMp>) -> Result<Self> {
        let batch = input.shape.first().copied();
        let compiled = cache::kernel(py, text, input)?;
        let batch = batch.filter(|_| compiled.kernel.has_batch_axis());
        Ok(Self { compiled, batch, threads: thread_count(threads)?, openmp })
    }

    fn kernel(&self) -> &poolc::Kernel {
        &self.compiled.kernel
    }

    pub fn forward<'py>(&self, x: &Array<'py>, out: Option<&Object<'py>>) -> Result<Object<'py>> {
        let (pool, shape, input) = (self.kernel().pool(), self.kernel().output_shape(), x.tensor()?);
        if pool.indices.is_none() {
            let y = self.result(out, x, shape, pool.output_dtype())?;
            let values = y.tensor_mut()?;
            self.run(x, &y, |call| call.forward(input, values, None))?;
            return Ok(y.object);
        }
        let pair = out.map(|out| out.extract::<(Object, Object)>()).transpose();
        let (y, indices) = pair.map_err(|_| Failure::argument("out must be a tuple (y, indices) for this op"))?.unzip();
        let y = self.result(y.as_ref(), x, shape, pool.dtype)?;
        let indices = self.result(indices.as_ref(), x, shape, DType::I64)?;
        let (values, positions) = (y.tensor_mut()?, indices.tensor_mut()?);
        self.run(x, &y, |call| call.forward(input, values, Some(positions)))?;
        match out {
            Some(out) => Ok(out.clone()),
            None => Ok(PyTuple::new(x.object.py(), [y.object, indices.object])?.into_any()),
        }
    }

    /// The caller's array, or a new one in the memory order of `like`.
    fn result<'py>(
        &self,
        out: Option<&Object<'py>>,
        like: &Array<'py>,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Array<'py>> {
        match out {
            Some(out) => Array::output("out", out),
            None => like.empty_like(&self.with_batch(shape), dtype),
        }
    }

    fn run(&self, input: &Array, output: &Array, job: impl FnOnce(Call) -> poolc::Result<()> + Send) -> Result<()> {
        let work = || {
            let call = if self.batch.is_some() { self.kernel().call().any_batch() } else { self.kernel().call() };
            match (self.openmp, self.threads) {
                (Some(openmp), Some(threads)) => {
                    job(call.workers(Workers::Host(threads, &|parts, part| openmp.run(threads, parts, part))))
                }
                (_, threads) => job(call.workers(Workers::AtMost(threads.unwrap_or(usize::MAX)))),
            }
        };
        let is_brief = input.cells().max(output.cells()) < RELEASES_GIL_FROM;
        Ok(if is_brief { work() } else { input.object.py().detach(work) }?)
    }

    fn with_batch(&self, shape: &[usize]) -> Axes<usize> {
        self.batch.iter().chain(&shape[usize::from(self.batch.is_some())..]).copied().collect()
    }

    fn whole_description(&self) -> Description {
        self.compiled.description.clone().shape(&self.with_batch(self.kernel().input_shape())[..])
    }
}

fn thread_count(threads: Option<i64>) -> Result<Option<usize>> {
    match threads {
        Some(count @ ..1) => Err(Failure::argument(format!("threads must be at least 1, not {count}"))),
        _ => Ok(threads.map(|count| count as usize)),
    }
}
