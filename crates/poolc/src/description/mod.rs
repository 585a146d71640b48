//! The description of an op: one JSON object, whether it came from text, flags, keywords or builder methods.
//!
//! [`native`] and the frameworks' front ends read it through [`field`], and each makes a [`plan::Plan`], which knows
//! nothing of spellings and holds the only copy of the size rules.

pub(crate) mod field;
pub(crate) mod geometry;
pub(crate) mod input;
mod json;
mod keys;
mod native;
pub(crate) mod plan;

pub use keys::{Key, Number};
pub use plan::Inferred;

use crate::error::{Error, Result};
use field::Fields;
use plan::Plan;
use poolc_ir::DType;
use poolc_ir::pool::Pool;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A pooling op, in poolc's own words or a framework's.
///
/// Values are checked when the description is used, so that keys can be set in any order.
///
/// ```
/// use poolc::Description;
///
/// let built = Description::max().shape([1, 64, 112, 112]).layout("NCHW").kernel(3).stride([2, 2]).pad(1);
/// let parsed = Description::from_json(
///     r#"{"framework": "torch", "op": "max_pool2d", "shape": [1, 64, 112, 112],
///         "attrs": {"kernel_size": 3, "stride": 2, "padding": 1}}"#,
/// )?;
/// assert_eq!(built.pool()?.output_shape(), [1, 64, 56, 56]);
/// assert_eq!(built.pool()?, parsed.pool()?);
/// # Ok::<(), poolc::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Description(Map<String, Value>);

impl Description {
    /// The longest text that [`Self::from_json`] reads.
    pub const MAX_BYTES: usize = 1 << 20;

    /// The maximum of each window.
    pub fn max() -> Self {
        Self::default().op("max")
    }

    /// The minimum of each window.
    pub fn min() -> Self {
        Self::default().op("min")
    }

    /// The average of each window.
    pub fn avg() -> Self {
        Self::default().op("avg")
    }

    /// The sum of each window.
    pub fn sum() -> Self {
        Self::default().op("sum")
    }

    /// The p-norm of each window.
    pub fn lp() -> Self {
        Self::default().op("lp")
    }

    /// Parses a JSON object, refusing unknown and repeated keys.
    pub fn from_json(text: &str) -> Result<Self> {
        if text.len() > Self::MAX_BYTES {
            return Err(Error::Limit(format!("the description has {} bytes; the limit is 1 MiB", text.len())));
        }
        Self::from_value(json::parse(text)?)
    }

    /// Takes a JSON object, refusing unknown keys.
    pub fn from_value(value: Value) -> Result<Self> {
        let Value::Object(map) = value else {
            return Err(field::Field { name: "description", value: &value }.expected("a JSON object"));
        };
        let description = Self(map);
        description.check_keys()?;
        Ok(description)
    }

    pub fn to_value(&self) -> Value {
        Value::Object(self.0.clone())
    }

    /// The value of a key, as it was given.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// Sets a key by name, replacing any value it had.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0.insert(key.into(), value.into());
        self
    }

    /// The input's extents, if the description gives its rank.
    pub fn input_shape(&self) -> Result<Option<Vec<Option<i64>>>> {
        self.fields().get("shape").optional(input::read_shape)
    }

    /// The input's element type, if the description names one.
    pub fn input_dtype(&self) -> Result<Option<DType>> {
        self.fields().get("dtype").optional(input::read_dtype)
    }

    /// Takes `shape` and `dtype` from an array. Whatever the description already says of them must agree.
    pub fn for_input(self, shape: &[usize], dtype: DType) -> Result<Self> {
        let agrees = |(said, &is): (&Option<i64>, &usize)| said.is_none_or(|said| said as usize == is);
        if self.input_shape()?.is_some_and(|said| said.len() != shape.len() || !said.iter().zip(shape).all(agrees)) {
            let said = &self.0["shape"];
            return Err(Error::Argument(format!("the input has shape {shape:?}, but the description says {said}")));
        }
        if let Some(said) = self.input_dtype()?.filter(|said| *said != dtype) {
            return Err(Error::Argument(format!("the input has dtype {dtype}, but the description says {said}")));
        }
        Ok(self.shape(shape).dtype(dtype))
    }

    /// Checks the description, and gives its output shape and pads. Extents and rank may be unknown.
    pub fn infer(&self) -> Result<Inferred> {
        Ok(self.plan()?.infer())
    }

    /// Checks the description, and gives the op it stands for. The shape must be static.
    pub fn pool(&self) -> Result<Pool> {
        self.plan()?.into_pool()
    }

    fn fields(&self) -> Fields<'_> {
        Fields(Some(&self.0))
    }

    fn check_keys(&self) -> Result<()> {
        self.fields().allow(&[&Self::KEYS.map(|key| key.name)])
    }

    fn plan(&self) -> Result<Plan> {
        self.check_keys()?;
        let fields = self.fields();
        let plan = match fields.get("framework").is_set() {
            true => crate::framework::translate(fields)?,
            false => native::translate(fields)?,
        };
        plan.check_sizes()?;
        Ok(plan)
    }
}

impl TryFrom<Value> for Description {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        Self::from_value(value)
    }
}

impl std::str::FromStr for Description {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_json(text)
    }
}

/// Writes JSON that [`Description::from_json`] reads back.
impl std::fmt::Display for Description {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.to_value().fmt(f)
    }
}
