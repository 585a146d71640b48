//! `tf.nn`.

use super::{Call, is_channels_last, pooled_axes, pooled_entries};
use crate::description::field::{Field, PerAxis, Spelling};
use crate::description::geometry::{OddCell, Padding, Rounding, Sliding, Windows};
use crate::description::input::Input;
use crate::description::plan::{Plan, maximum, mean};
use crate::error::Result;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Max,
    Avg,
    ArgMax,
    /// `tf.nn.pool`, which names its arguments differently and has dilations.
    Pool,
}

pub fn translate(call: Call) -> Result<Plan> {
    let (op, ranks) = call.find_op(&[
        ("max_pool", (Op::Max, (3, 5))),
        ("max_pool1d", (Op::Max, (3, 3))),
        ("max_pool2d", (Op::Max, (4, 4))),
        ("max_pool3d", (Op::Max, (5, 5))),
        ("avg_pool", (Op::Avg, (3, 5))),
        ("avg_pool1d", (Op::Avg, (3, 3))),
        ("avg_pool2d", (Op::Avg, (4, 4))),
        ("avg_pool3d", (Op::Avg, (5, 5))),
        ("max_pool_with_argmax", (Op::ArgMax, (4, 4))),
        ("pool", (Op::Pool, (3, 5))),
    ])?;
    let common = &["strides", "padding", "data_format"];
    match op {
        Op::Max | Op::Avg => call.attrs.allow(&[common, &["ksize"]]),
        Op::ArgMax => call.attrs.allow(&[common, &["ksize", "include_batch_in_index"]]),
        Op::Pool => call.attrs.allow(&[common, &["window_shape", "pooling_type", "dilations"]]),
    }?;
    let input = if op == Op::Pool { call.input_for(call.attr("window_shape")) } else { call.input(ranks.0..=ranks.1) }?;
    let pooled = read_pooled_axes(call, op, &input)?;
    let (is_max, sliding) = match op {
        Op::Pool => {
            (call.attr("pooling_type").exact_word(&[("MAX", true), ("AVG", false)])?, read_pool(call, &pooled)?)
        }
        _ => (op != Op::Avg, read_sliding(call, op, &pooled)?),
    };
    match (op, &sliding.padding) {
        (Op::ArgMax, _) => input.refuse_empty(0..input.rank())?,
        (_, Padding::Explicit(_)) => input.refuse_empty(pooled.clone())?,
        (_, Padding::Same(_)) => {}
    }
    if !is_max {
        input.require_float()?;
    }
    let reduce = if is_max { maximum(input.dtype.lowest()) } else { mean(None, false) };
    let numbered = usize::from(!call.attr("include_batch_in_index").flag(false)?)..input.rank();
    Ok(Plan::new(input, pooled, &Windows::Sliding(sliding), reduce)?.with_indices(op == Op::ArgMax, numbered))
}

fn read_pooled_axes(call: Call, op: Op, input: &Input) -> Result<Range<usize>> {
    let count = input.rank() - 2;
    let letters = ["W", "HW", "DHW"].get(count - 1).ok_or_else(|| call.op.error("pools at most 3 axes"))?;
    let channels_last = is_channels_last(call.attr("data_format"), letters, true)?;
    call.attr("data_format").refuse_if(op == Op::ArgMax && !channels_last, "is not NHWC, which argmax needs")?;
    Ok(pooled_axes(input, count, channels_last))
}

fn read_sliding<'a>(call: Call<'a>, op: Op, pooled: &Range<usize>) -> Result<Sliding<'a>> {
    let count = pooled.len();
    let steps = |field: Field| match field.list() {
        Some(entries) if entries.len() == count + 2 => pooled_entries(field, pooled, 1, |entry| entry.step(1)),
        _ => PerAxis { count, spelling: Spelling::ListOrOne }.steps(field),
    };
    let (kernel_field, field) = (call.attr("ksize"), call.attr("padding"));
    let kernel = steps(kernel_field)?;
    let padding = match field.value.is_array() && op == Op::Max && count < 3 {
        true => Padding::Explicit(pooled_entries(field, pooled, (0, 0), |entry| entry.pair())?),
        false => read_padding_word(field, count)?,
    };
    let is_too_wide = padding.widest().zip(&kernel).any(|(pad, &kernel)| pad >= kernel);
    field.refuse_if(is_too_wide, format_args!("is not below ksize {kernel:?}"))?;
    let stride = call.attr("strides").optional(steps)?.unwrap_or(vec![1; count]);
    Ok(Sliding { kernel_field, kernel, stride, dilation: vec![1; count], padding, rounding: Rounding::Floor })
}

fn read_pool<'a>(call: Call<'a>, pooled: &Range<usize>) -> Result<Sliding<'a>> {
    let axes = PerAxis { count: pooled.len(), spelling: Spelling::FullList };
    let (stride, dilation) = (axes.steps_or_ones(call.attr("strides"))?, axes.steps_or_ones(call.attr("dilations"))?);
    let has_both = [&stride, &dilation].iter().all(|steps| steps.iter().any(|&step| step > 1));
    call.attr("dilations").refuse_if(has_both, "cannot go with strides above 1")?;
    let padding = call.attr("padding").optional(|field| read_padding_word(field, axes.count))?;
    let padding = padding.unwrap_or(Padding::none(axes.count));
    let kernel_field = call.attr("window_shape");
    Ok(Sliding {
        kernel_field,
        kernel: axes.steps(kernel_field)?,
        stride,
        dilation,
        padding,
        rounding: Rounding::Floor,
    })
}

fn read_padding_word(field: Field, count: usize) -> Result<Padding> {
    Ok(Padding::same_or_valid(field.exact_word(&[("SAME", Some(OddCell::After)), ("VALID", None)])?, count))
}
