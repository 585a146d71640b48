//! Between Python objects and JSON text. Text is quicker to make than a description, and serves as the cache's key.

use crate::{Failure, Result};
use poolc::Description;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use serde::Serialize;

/// No description nests this deep, but a list that holds itself does.
const MAX_DEPTH: usize = 16;

/// JSON text that is being written. Unlike a JSON encoder, it takes infinities, NaN and NumPy's numbers.
pub struct Text(Vec<u8>);

impl Text {
    /// A dict, or JSON text.
    pub fn of_spec(spec: &Bound<PyAny>) -> Result<Self> {
        let mut text = Self::new();
        match spec.cast::<PyString>() {
            Ok(given) => text.0.extend_from_slice(string(given)?.as_bytes()),
            Err(_) => text.value(spec, 0)?,
        }
        Ok(text)
    }

    /// The arguments of a pooling function.
    pub fn of_call(op: &str, kernel: Option<&Bound<PyAny>>, keys: Option<&Bound<PyDict>>) -> Result<Self> {
        let mut text = Self::new();
        text.0.extend_from_slice(br#"{"op":"#);
        text.scalar(op);
        if let Some(kernel) = kernel {
            text.0.extend_from_slice(br#","kernel":"#);
            text.value(kernel, 1)?;
        }
        for entry in keys.into_iter().flatten() {
            text.0.push(b',');
            text.entry(entry, 1)?;
        }
        text.0.push(b'}');
        Ok(text)
    }

    pub fn description(&self) -> Result<Description> {
        Ok(Description::from_json(&String::from_utf8_lossy(&self.0))?)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn new() -> Self {
        Self(Vec::with_capacity(256))
    }

    fn value(&mut self, object: &Bound<PyAny>, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Failure::argument(format!("the description nests past the limit of {MAX_DEPTH} levels")));
        }
        if self.0.len() > Description::MAX_BYTES {
            return Err(Failure::argument("the description is past the limit of 1 MiB"));
        }
        let item = |text: &mut Self, item: Bound<PyAny>| text.value(&item, depth + 1);
        if let Ok(flag) = object.cast::<PyBool>() {
            self.scalar(flag.is_true());
        } else if object.is_instance_of::<PyInt>() {
            match object.extract::<i64>() {
                Ok(whole) => self.scalar(whole),
                Err(_) => self.scalar(object.extract::<f64>().map_err(Failure::caused_by(object.py(), "description"))?),
            }
        } else if let Ok(text) = object.cast::<PyString>() {
            self.scalar(string(text)?);
        } else if object.is_none() {
            self.scalar(());
        } else if let Ok(tuple) = object.cast::<PyTuple>() {
            self.group(*b"[]", tuple, item)?;
        } else if let Ok(list) = object.cast::<PyList>() {
            self.group(*b"[]", list, item)?;
        } else if let Ok(dict) = object.cast::<PyDict>() {
            self.group(*b"{}", dict, |text, entry| text.entry(entry, depth + 1))?;
        } else if let Ok(number) = object.cast::<PyFloat>().map(|number| number.value()) {
            if number.is_finite() { self.scalar(number) } else { self.scalar(number.to_string().to_lowercase()) }
        } else {
            item(self, plain(object)?)?;
        }
        Ok(())
    }

    fn entry(&mut self, (key, value): (Bound<PyAny>, Bound<PyAny>), depth: usize) -> Result<()> {
        self.scalar(string(&key.str()?)?);
        self.0.push(b':');
        self.value(&value, depth)
    }

    fn group<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        self.0.push(open);
        for (at, item) in items.into_iter().enumerate() {
            self.0.extend((at > 0).then_some(b','));
            write(self, item)?;
        }
        self.0.push(close);
        Ok(())
    }

    fn scalar(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut self.0, &value).expect("a vector takes any scalar");
    }
}

/// A dict, or JSON text.
pub fn description(spec: &Bound<PyAny>) -> Result<Description> {
    Text::of_spec(spec)?.description()
}

pub fn to_python<'py>(py: Python<'py>, json: impl ToString) -> PyResult<Bound<'py, PyAny>> {
    py.import("json")?.call_method1("loads", (json.to_string(),))
}

fn string<'a>(text: &'a Bound<PyString>) -> Result<&'a str> {
    text.to_str().map_err(Failure::caused_by(text.py(), "description"))
}

/// NumPy's dtypes become their names, and its numbers and arrays become Python's.
fn plain<'py>(object: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
    if object.is_instance_of::<numpy::PyArrayDescr>() || object.is_instance_of::<PyType>() {
        return Ok(numpy::PyArrayDescr::new(object.py(), object)?.getattr("name")?);
    }
    match object.getattr_opt("tolist")? {
        Some(tolist) => Ok(tolist.call0()?),
        None => Err(Failure::argument(format!("a description cannot hold {}", object.repr()?))),
    }
}
