//! Front ends: each translates one framework's arguments, defaults and refusals to the one pool op.

mod mindspore;
mod onnx;
mod openvino;
mod paddle;
mod tensorflow;
mod torch;

use crate::description::field::{Field, Fields};
use crate::description::geometry::{OddCell, Padding};
use crate::description::input::Input;
use crate::description::plan::Plan;
use crate::error::Result;
use poolc_ir::DType;
use std::ops::{Range, RangeInclusive};

/// An op in a framework's words.
#[derive(Clone, Copy)]
struct Call<'a> {
    op: Field<'a>,
    attrs: Fields<'a>,
    description: Fields<'a>,
}

/// What an op reduces, and over which windows.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Max,
    Avg,
    Lp,
    AdaptiveMax,
    AdaptiveAvg,
}

/// The `auto_pad` of the graph formats.
#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Explicit,
    Valid,
    Same(OddCell),
}

pub fn translate(description: Fields) -> Result<Plan> {
    let front_end = description.get("framework").word::<fn(Call) -> Result<Plan>>(&[
        ("torch", torch::translate),
        ("onnx", onnx::translate),
        ("tensorflow", tensorflow::translate),
        ("openvino", openvino::translate),
        ("paddle", paddle::translate),
        ("mindspore", mindspore::translate),
    ])?;
    for key in crate::Description::KEYS
        .iter()
        .filter(|key| !["framework", "op", "attrs", "shape", "dtype"].contains(&key.name))
    {
        let field = description.get(key.name);
        field.refuse_if(field.is_set(), "does not apply to a framework's op, whose arguments go in attrs")?;
    }
    let attrs = description.get("attrs");
    let map = attrs.optional(|attrs| attrs.value.as_object().ok_or_else(|| attrs.expected("a JSON object")))?;
    front_end(Call { op: description.get("op"), attrs: Fields(map), description })
}

impl<'a> Call<'a> {
    fn attr(self, name: &'a str) -> Field<'a> {
        self.attrs.get(name)
    }

    fn input(self, ranks: RangeInclusive<usize>) -> Result<Input<'a>> {
        Input::read(self.description, ranks, self.op)
    }

    /// The input of an op with batch and channel axes first, and as many pooled axes as `list` has entries.
    fn input_for(self, list: Field) -> Result<Input<'a>> {
        let count = list.list().map(|entries| entries.len()).filter(|&count| count > 0);
        let rank = count.ok_or_else(|| list.expected("a list with an entry for each pooled axis"))? + 2;
        Input::read(self.description, rank..=rank, list)
    }

    /// Looks the op up, whatever its letter case and underscores: a layer's name then matches its function's.
    fn find_op<T: Copy>(self, ops: &[(&str, T)]) -> Result<T> {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
        }
        self.op.choose(ops, |a, b| letters(a).eq(letters(b)))
    }

    /// The kind and the number of pooled axes, in the names that PyTorch, Paddle and MindSpore share.
    fn find_numbered_op(self) -> Result<(Kind, usize)> {
        macro_rules! numbered {
            ($($name:literal => $kind:ident),*) => {
                [$((concat!($name, "1d"), (Kind::$kind, 1)), (concat!($name, "2d"), (Kind::$kind, 2)),
                   (concat!($name, "3d"), (Kind::$kind, 3))),*]
            };
        }
        self.find_op(&numbered!(
            "max_pool" => Max,
            "avg_pool" => Avg,
            "lp_pool" => Lp,
            "adaptive_max_pool" => AdaptiveMax,
            "adaptive_avg_pool" => AdaptiveAvg
        ))
    }

    /// Whether a graph node has its second output, the indices.
    fn has_second_output(self) -> Result<bool> {
        let outputs = self.attr("outputs");
        match outputs.as_whole() {
            Some(count @ 1..=2) => Ok(count == 2),
            _ if outputs.is_set() => Err(outputs.expected("1 or 2")),
            _ => Ok(false),
        }
    }

    /// The key `divisor_override`, which ops on one axis lack.
    fn divisor_key(axes: usize) -> &'static [&'static str] {
        if axes > 1 { &["divisor_override"] } else { &[] }
    }
}

impl AutoPad {
    fn padding(self, before: &[i64], after: &[i64]) -> Padding {
        match self {
            Self::Explicit => Padding::from_sides(before, after),
            Self::Valid => Padding::none(before.len()),
            Self::Same(odd) => Padding::Same(odd),
        }
    }
}

impl Kind {
    fn is_adaptive(self) -> bool {
        matches!(self, Self::AdaptiveMax | Self::AdaptiveAvg)
    }

    fn is_max(self) -> bool {
        matches!(self, Self::Max | Self::AdaptiveMax)
    }
}

/// Whether `data_format` puts channels last. `letters` names the pooled axes.
fn is_channels_last(data_format: Field, letters: &str, default: bool) -> Result<bool> {
    let read = |field: Field| field.exact_word(&[(&format!("NC{letters}"), false), (&format!("N{letters}C"), true)]);
    Ok(data_format.optional(read)?.unwrap_or(default))
}

/// The `count` pooled axes of an input, which come last or just before the channels.
fn pooled_axes(input: &Input, count: usize, channels_last: bool) -> Range<usize> {
    let end = input.rank() - usize::from(channels_last);
    end - count..end
}

/// Reads a list with an entry for every axis, and keeps the pooled ones. The batch and channels must have `neutral`.
fn pooled_entries<T: Clone + PartialEq>(
    field: Field,
    pooled: &Range<usize>,
    neutral: T,
    read: impl Fn(Field) -> Result<T>,
) -> Result<Vec<T>> {
    let rank = pooled.len() + 2;
    let entries = field.list().filter(|entries| entries.len() == rank);
    let entries = entries.ok_or_else(|| field.expected(format_args!("a list of {rank} (one for each axis)")))?;
    let entries: Vec<T> = entries.map(read).collect::<Result<_>>()?;
    let strays = (0..rank).any(|axis| !pooled.contains(&axis) && entries[axis] != neutral);
    field.refuse_if(strays, "acts on the batch or channel axis")?;
    Ok(entries[pooled.clone()].to_vec())
}

/// The power of an Lp pool that also takes negative and infinite ones.
fn read_norm_type(call: Call) -> Result<f64> {
    call.attr("norm_type").number_that(|p| p != 0.0 && !p.is_nan(), "a number other than 0, or \"inf\"")
}

/// What kernels that start from the lowest `f32` give for a window without data.
fn lowest_finite_f32(dtype: DType) -> u64 {
    if dtype.is_float() { dtype.encode_float(f32::MIN.into()) } else { dtype.lowest() }
}
