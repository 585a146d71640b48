//! What a description says of its input: `shape` and `dtype`, which every front end spells alike.

use super::field::{Field, Fields};
use crate::error::{Error, Result};
use poolc_ir::DType::{self, *};
use std::ops::RangeInclusive;

pub const MAX_RANK: usize = 12;

/// An input whose rank suits the op.
pub struct Input<'a> {
    pub dtype: DType,
    pub shape: Vec<Option<i64>>,
    /// If not, `shape` has the least rank that the op takes, so that the other fields can still be checked.
    pub has_rank: bool,
    fields: Fields<'a>,
}

impl<'a> Input<'a> {
    /// Reads the input of an op that takes these ranks, for the reason that `because_of` names.
    pub fn read(fields: Fields<'a>, ranks: RangeInclusive<usize>, because_of: Field) -> Result<Self> {
        let field = fields.get("shape");
        if fields.0.is_none_or(|map| !map.contains_key(field.name)) {
            return Err(field.expected("a list of extents"));
        }
        let (least, most) = ranks.clone().into_inner();
        let given = field.optional(read_shape)?;
        let has_rank = given.is_some() || least == most;
        let shape = given.unwrap_or_else(|| vec![None; least]);
        check_rank(because_of.name, shape.len())?;
        if !ranks.contains(&shape.len()) {
            let needed = match most - least {
                0 => format!("{least}"),
                1 => format!("{least} or {most}"),
                _ => format!("{least} or more"),
            };
            let given = format_args!("the shape {} has rank {}", field.value, shape.len());
            return Err(because_of.error(format_args!("needs an input of rank {needed}, but {given}")));
        }
        let dtype = fields.get("dtype").optional(read_dtype)?.unwrap_or(F32);
        Ok(Self { dtype, shape, has_rank, fields })
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Refuses an extent of 0 on any of these axes.
    pub fn refuse_empty(&self, axes: impl IntoIterator<Item = usize>) -> Result<()> {
        match axes.into_iter().find(|&axis| self.shape[axis] == Some(0)) {
            Some(axis) => Err(self.fields.get("shape").error(format_args!("may not be empty on axis {axis}"))),
            None => Ok(()),
        }
    }

    pub fn require_float(&self) -> Result<()> {
        let op = self.fields.get("op").value;
        self.fields
            .get("dtype")
            .refuse_if(!self.dtype.is_float(), format_args!("is not a float type, which {op} needs"))
    }
}

pub fn read_shape(field: Field) -> Result<Vec<Option<i64>>> {
    let extents = field.list().ok_or_else(|| field.expected("a list of extents"))?;
    check_rank(field.name, extents.len())?;
    extents.map(|extent| extent.optional(|extent| extent.whole(0))).collect()
}

pub fn read_dtype(field: Field) -> Result<DType> {
    const NUMPY_NAMES: [(&str, DType); 14] = [
        ("float16", F16),
        ("half", F16),
        ("bfloat16", Bf16),
        ("float32", F32),
        ("single", F32),
        ("float64", F64),
        ("double", F64),
        ("int8", I8),
        ("uint8", U8),
        ("int16", I16),
        ("uint16", U16),
        ("int32", I32),
        ("int64", I64),
        ("bool_", Bool),
    ];
    let names = DType::ALL.map(|dtype| (dtype.name(), dtype));
    field.find_word(&NUMPY_NAMES).map_or_else(|| field.word(&names), Ok)
}

fn check_rank(name: &str, rank: usize) -> Result<()> {
    match rank {
        ..=MAX_RANK => Ok(()),
        _ => Err(Error::Limit(format!("{name}: rank {rank} is past the limit of {MAX_RANK}"))),
    }
}
