//! ONNX operators, as of opset 22. The extra attribute `outputs` is the node's number of outputs.

use super::{AutoPad, Call, Kind};
use crate::description::field::{PerAxis, Spelling};
use crate::description::geometry::{OddCell, Rounding, Sliding, Windows};
use crate::description::input::MAX_RANK;
use crate::description::plan::{Plan, maximum, mean};
use crate::error::Result;
use poolc_ir::pool::{Divisor, Reduce};

pub fn translate(call: Call) -> Result<Plan> {
    let (kind, is_global) = call.find_op(&[
        ("MaxPool", (Kind::Max, false)),
        ("AveragePool", (Kind::Avg, false)),
        ("LpPool", (Kind::Lp, false)),
        ("GlobalMaxPool", (Kind::Max, true)),
        ("GlobalAveragePool", (Kind::Avg, true)),
        ("GlobalLpPool", (Kind::Lp, true)),
    ])?;
    let sliding = &["kernel_shape", "strides", "dilations", "pads", "auto_pad", "ceil_mode"];
    match (kind, is_global) {
        (Kind::Lp, true) => call.attrs.allow(&[&["p"]]),
        (_, true) => call.attrs.allow(&[]),
        (Kind::Lp, _) => call.attrs.allow(&[sliding, &["p"]]),
        (Kind::Avg, _) => call.attrs.allow(&[sliding, &["count_include_pad"]]),
        _ => call.attrs.allow(&[sliding, &["storage_order", "outputs"]]),
    }?;
    let input = if is_global { call.input(3..=MAX_RANK) } else { call.input_for(call.attr("kernel_shape")) }?;
    let rank = input.rank();
    input.refuse_empty(1..rank)?;
    if kind != Kind::Max {
        input.require_float()?;
    }

    let windows = if is_global { Windows::global(rank - 2) } else { Windows::Sliding(read_sliding(call, rank - 2)?) };
    let reduce = match kind {
        Kind::Max => maximum(input.dtype.lowest()),
        Kind::Lp => {
            let p = call.attr("p").optional(|p| p.number_that(|p| p > 0.0 && p.is_finite(), "a number above 0"))?;
            Reduce::Lp { p: p.unwrap_or(2.0), abs: true, divisor: Divisor::Constant(1.0), scale: 1.0 }
        }
        _ => mean(None, call.attr("count_include_pad").flag(false)?),
    };
    let mut numbered: Vec<_> = (0..rank).collect();
    if call.attr("storage_order").flag(false)? {
        numbered[2..].reverse();
    }
    Ok(Plan::new(input, 2..rank, &windows, reduce)?.with_indices(call.has_second_output()?, numbered))
}

fn read_sliding(call: Call, count: usize) -> Result<Sliding> {
    let axes = PerAxis { count, spelling: Spelling::FullList };
    let (kernel_field, pads) = (call.attr("kernel_shape"), call.attr("pads"));
    let is_misshapen = pads.is_set() && pads.list().is_none_or(|entries| entries.len() != 2 * count);
    pads.refuse_if(is_misshapen, format_args!("is not a list of {} (all beginnings, then all ends)", 2 * count))?;
    let pads = PerAxis { count: 2 * count, ..axes }.pads(pads)?;
    let words = [
        ("NOTSET", AutoPad::Explicit),
        ("VALID", AutoPad::Valid),
        ("SAME_UPPER", AutoPad::Same(OddCell::After)),
        ("SAME_LOWER", AutoPad::Same(OddCell::Before)),
    ];
    let auto_pad = call.attr("auto_pad").optional(|field| field.exact_word(&words))?.unwrap_or(AutoPad::Explicit);
    // The specification's formulas for VALID give one size with and without `ceil_mode`.
    let ceil = call.attr("ceil_mode").flag(false)? && auto_pad != AutoPad::Valid;
    Ok(Sliding {
        kernel: axes.steps(kernel_field)?,
        stride: axes.steps_or_ones(call.attr("strides"))?,
        dilation: axes.steps_or_ones(call.attr("dilations"))?,
        padding: auto_pad.padding(&pads[..count], &pads[count..]),
        rounding: Rounding::CeilDrop.if_ceil(ceil),
        kernel_field,
    })
}
