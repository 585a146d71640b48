//! `torch.nn.functional`.

use super::{Call, Kind, pooled_axes, read_norm_type};
use crate::description::field::{Field, PerAxis, Spelling};
use crate::description::geometry::{Padding, Rounding, Sliding, Windows};
use crate::description::plan::{Plan, count, maximum, mean};
use crate::error::Result;
use poolc_ir::DType;
use poolc_ir::pool::{Divisor, Reduce};

pub fn translate(call: Call) -> Result<Plan> {
    let (kind, axes) = call.find_numbered_op()?;
    let sliding = &["kernel_size", "stride", "ceil_mode"];
    match kind {
        Kind::Max => call.attrs.allow(&[sliding, &["padding", "dilation", "return_indices"]]),
        Kind::Avg => call.attrs.allow(&[sliding, &["padding", "count_include_pad"], Call::divisor_key(axes)]),
        Kind::Lp => call.attrs.allow(&[sliding, &["norm_type"]]),
        Kind::AdaptiveMax => call.attrs.allow(&[&["output_size", "return_indices"]]),
        Kind::AdaptiveAvg => call.attrs.allow(&[&["output_size"]]),
    }?;
    let input = call.input(axes + 1..=axes + 2)?;
    let pooled = pooled_axes(&input, axes, false);
    let first_filled = match kind {
        Kind::AdaptiveAvg => pooled.start,
        Kind::AdaptiveMax => 1,
        _ => pooled.start - 1,
    };
    input.refuse_empty(first_filled..pooled.end)?;
    if !(kind.is_max() || (kind == Kind::Avg && input.dtype == DType::I64)) {
        input.require_float()?;
    }

    let per_axis = PerAxis { count: axes, spelling: Spelling::ListOrOne };
    let windows = match kind.is_adaptive() {
        true => Windows::Adaptive(per_axis.output_sizes(call.attr("output_size"), 0)?),
        false => Windows::Sliding(read_sliding(call, per_axis)?),
    };
    let reduce = match (kind, &windows) {
        (Kind::Max | Kind::AdaptiveMax, _) => maximum(input.dtype.lowest()),
        (Kind::Lp, Windows::Sliding(sliding)) => read_lp(call, sliding)?,
        (Kind::Avg, _) => {
            let counted = count(call.attr("count_include_pad").flag(true)?);
            let constant = call.attr("divisor_override").optional(|field| field.divisor(true))?;
            let truncate = !input.dtype.is_float();
            Reduce::Mean { divisor: constant.map_or(counted, Divisor::Constant), scale: 1.0, truncate }
        }
        _ => mean(None, false),
    };
    let indices = call.attr("return_indices").flag(false)?;
    Ok(Plan::new(input, pooled.clone(), &windows, reduce)?.with_indices(indices, pooled))
}

fn read_sliding(call: Call, axes: PerAxis) -> Result<Sliding> {
    let (kernel_field, stride) = (call.attr("kernel_size"), call.attr("stride"));
    let kernel = axes.steps(kernel_field)?;
    let is_empty_list = stride.list().is_some_and(|entries| entries.len() == 0);
    Ok(Sliding {
        stride: if is_empty_list { kernel.clone() } else { axes.steps_or(stride, &kernel)? },
        dilation: axes.steps_or_ones(call.attr("dilation"))?,
        padding: read_padding(call.attr("padding"), &kernel)?,
        rounding: Rounding::CeilDrop.if_ceil(call.attr("ceil_mode").flag(false)?),
        kernel_field,
        kernel,
    })
}

/// The same on both sides, and at most half the kernel whatever the dilation.
pub(super) fn read_padding(field: Field, kernel: &[i64]) -> Result<Padding> {
    let pads = PerAxis { count: kernel.len(), spelling: Spelling::ListOrOne }.pads(field)?;
    let is_too_wide = pads.iter().zip(kernel).any(|(pad, kernel)| *pad > kernel / 2);
    field.refuse_if(is_too_wide, format_args!("is more than half of kernel_size {kernel:?}"))?;
    Ok(Padding::on_both_sides(&pads))
}

/// The mean of signed powers times the kernel's size, which scales up a window that `ceil_mode` cuts short.
pub(super) fn read_lp(call: Call, sliding: &Sliding) -> Result<Reduce> {
    Ok(match read_norm_type(call)? {
        // Without padding no window is empty.
        p if p.is_infinite() => Reduce::Extreme { largest: p > 0.0, abs: true, empty: 0 },
        p => Reduce::Lp { p, abs: false, divisor: Divisor::Summed, scale: sliding.cells() },
    })
}
