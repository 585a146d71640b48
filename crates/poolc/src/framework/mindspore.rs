//! The layers of `mindspore.nn`. With `pad_mode` "pad" they follow PyTorch.

use super::{Call, Kind, is_channels_last, pooled_axes, torch};
use crate::description::field::{PerAxis, Spelling};
use crate::description::geometry::{OddCell, Padding, Rounding, Sliding, Windows};
use crate::description::plan::{Plan, maximum, mean};
use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
enum PadMode {
    Pad,
    Valid,
    Same,
}

pub fn translate(call: Call) -> Result<Plan> {
    let (kind, axes) = call.find_numbered_op()?;
    let sliding = &["kernel_size", "stride", "ceil_mode"];
    let padded: &[_] = if axes == 2 { &["pad_mode", "padding", "data_format"] } else { &["pad_mode", "padding"] };
    match kind {
        Kind::Max => call.attrs.allow(&[sliding, padded, &["dilation", "return_indices"]]),
        Kind::Avg => call.attrs.allow(&[sliding, padded, &["count_include_pad"], Call::divisor_key(axes)]),
        Kind::Lp => call.attrs.allow(&[sliding, &["norm_type"]]),
        Kind::AdaptiveMax | Kind::AdaptiveAvg => return torch::translate(call),
    }?;
    let needs_batch = kind == Kind::Lp && axes == 2;
    let input = call.input(axes + 1 + usize::from(needs_batch)..=axes + 2)?;
    let pooled = pooled_axes(&input, axes, is_channels_last(call.attr("data_format"), "HW", false)?);
    if kind != Kind::Max {
        input.require_float()?;
    }

    // The default is "valid", but "pad" is the same where both apply, and older releases took its options unasked.
    let modes = [("pad", PadMode::Pad), ("valid", PadMode::Valid), ("same", PadMode::Same)];
    let mode = call.attr("pad_mode").word_or_first(&modes)?;
    let mut sliding = read_sliding(call, kind, axes)?;
    let indices = call.attr("return_indices").flag(false)?;
    let pad_options = [
        ("padding", sliding.padding.widest().any(|pad| pad > 0)),
        ("dilation", sliding.dilation.iter().any(|&step| step > 1)),
        ("return_indices", indices),
        ("ceil_mode", kind == Kind::Max && sliding.rounding != Rounding::Floor),
    ];
    for (name, is_used) in pad_options {
        call.attr(name).refuse_if(is_used && mode != PadMode::Pad, "needs pad_mode \"pad\"")?;
    }
    if mode == PadMode::Same {
        sliding.padding = Padding::Same(OddCell::After);
    }

    let reduce = match kind {
        Kind::Max => maximum(input.dtype.lowest()),
        Kind::Lp => torch::read_lp(call, &sliding)?,
        _ => {
            let constant = call.attr("divisor_override").optional(|field| field.whole(1))?;
            let obeys_flag = mode != PadMode::Same || axes == 3;
            mean(constant.map(|whole| whole as f64), call.attr("count_include_pad").flag(true)? && obeys_flag)
        }
    };
    Ok(Plan::new(input, pooled.clone(), &Windows::Sliding(sliding), reduce)?.with_indices(indices, pooled))
}

fn read_sliding(call: Call, kind: Kind, count: usize) -> Result<Sliding> {
    let axes = PerAxis { count, spelling: Spelling::ListOrBare };
    let (kernel_field, stride) = (call.attr("kernel_size"), call.attr("stride"));
    let kernel = if kind == Kind::Lp { axes.steps(kernel_field) } else { axes.steps_or_ones(kernel_field) }?;
    Ok(Sliding {
        stride: if kind == Kind::Lp { axes.steps_or(stride, &kernel) } else { axes.steps_or_ones(stride) }?,
        dilation: axes.steps_or_ones(call.attr("dilation"))?,
        padding: torch::read_padding(call.attr("padding"), &kernel)?,
        rounding: Rounding::CeilDrop.if_ceil(call.attr("ceil_mode").flag(false)?),
        kernel_field,
        kernel,
    })
}
