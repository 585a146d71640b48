//! `paddle.nn.functional`.

use super::{Call, Kind, is_channels_last, lowest_finite_f32, pooled_axes, pooled_entries, read_norm_type};
use crate::description::field::{Field, PerAxis, Spelling};
use crate::description::geometry::{OddCell, Padding, Rounding, Sliding, Windows};
use crate::description::plan::{Plan, count, maximum, mean};
use crate::error::Result;
use poolc_ir::pool::{Divisor, Reduce};
use std::ops::Range;

pub fn translate(call: Call) -> Result<Plan> {
    let (kind, axes) = call.find_numbered_op()?;
    let (sliding, adaptive) =
        (&["kernel_size", "stride", "padding", "ceil_mode", "data_format"], &["output_size", "data_format"]);
    let masked = &["return_mask", "return_indices"];
    match kind {
        Kind::Max => call.attrs.allow(&[sliding, masked]),
        Kind::Avg => call.attrs.allow(&[sliding, &["exclusive"], Call::divisor_key(axes)]),
        Kind::Lp => call.attrs.allow(&[sliding, &["norm_type"]]),
        Kind::AdaptiveMax => call.attrs.allow(&[adaptive, masked]),
        Kind::AdaptiveAvg => call.attrs.allow(&[adaptive]),
    }?;
    let input = call.input(axes + 2..=axes + 2)?;
    let channels_last = is_channels_last(call.attr("data_format"), ["L", "HW", "DHW"][axes - 1], false)?;
    let pooled = pooled_axes(&input, axes, channels_last);
    if !kind.is_max() {
        input.require_float()?;
    }
    let mask = call.attrs.get_either("return_mask", "return_indices")?;
    let indices = mask.flag(false)?;
    mask.refuse_if(indices && channels_last, "needs a data_format with channels first")?;

    let per_axis = PerAxis { count: axes, spelling: Spelling::ListOrBare };
    let windows = match kind.is_adaptive() {
        true => Windows::Adaptive(per_axis.output_sizes(call.attr("output_size"), 1)?),
        false => Windows::Sliding(read_sliding(call, per_axis, &pooled)?),
    };
    let largest = maximum(lowest_finite_f32(input.dtype));
    let reduce = match (kind, &windows) {
        (Kind::Max | Kind::AdaptiveMax, _) => largest,
        (Kind::Avg, Windows::Sliding(sliding)) => read_mean(call, sliding)?,
        (Kind::Lp, _) => match read_norm_type(call)? {
            f64::INFINITY => largest,
            f64::NEG_INFINITY => return Err(call.attr("norm_type").expected("a finite number or \"inf\"")),
            p => Reduce::Lp { p, abs: false, divisor: Divisor::Constant(1.0), scale: 1.0 },
        },
        _ => mean(None, false),
    };
    Ok(Plan::new(input, pooled.clone(), &windows, reduce)?.with_indices(indices, pooled))
}

fn read_sliding<'a>(call: Call<'a>, axes: PerAxis, pooled: &Range<usize>) -> Result<Sliding<'a>> {
    let (kernel_field, padding) = (call.attr("kernel_size"), call.attr("padding"));
    let kernel = axes.steps(kernel_field)?;
    let ceil = call.attr("ceil_mode").flag(false)?;
    padding.refuse_if(ceil && padding.find_word(&[("VALID", ())]).is_some(), "cannot go with ceil_mode")?;
    Ok(Sliding {
        stride: axes.steps_or(call.attr("stride"), &kernel)?,
        dilation: vec![1; axes.count],
        padding: read_padding(padding, axes, pooled)?,
        rounding: Rounding::Ceil.if_ceil(ceil),
        kernel_field,
        kernel,
    })
}

fn read_padding(field: Field, axes: PerAxis, pooled: &Range<usize>) -> Result<Padding> {
    if field.value.is_string() {
        let same = field.word(&[("SAME", Some(OddCell::After)), ("VALID", None)])?;
        return Ok(Padding::same_or_valid(same, axes.count));
    }
    match field.list().map(|entries| entries.len()) {
        _ if field.value[0].is_array() => {
            pooled_entries(field, pooled, (0, 0), |entry| entry.pair()).map(Padding::Explicit)
        }
        Some(count) if count == 2 * axes.count => {
            let sides = PerAxis { count, ..axes }.pads(field)?;
            Ok(Padding::Explicit(sides.chunks(2).map(|pair| (pair[0], pair[1])).collect()))
        }
        _ => Ok(Padding::on_both_sides(&axes.pads(field)?)),
    }
}

/// `divisor_override` rescales the usual mean, so at an edge the result is not the sum over the override.
fn read_mean(call: Call, sliding: &Sliding) -> Result<Reduce> {
    let read = |field: Field| field.number_that(|number| number > 0.0 && number.is_finite(), "a number above 0");
    let scale = call.attr("divisor_override").optional(read)?.map_or(1.0, |divisor| sliding.cells() / divisor);
    Ok(Reduce::Mean { divisor: count(!call.attr("exclusive").flag(true)?), scale, truncate: false })
}
