//! OpenVINO's MaxPool-14, AvgPool-16 and adaptive pools, on any number of axes as in nGraph. The extra attribute
//! `outputs` is the number of outputs in use.

use super::{AutoPad, Call, Kind, lowest_finite_f32};
use crate::description::field::{PerAxis, Spelling};
use crate::description::geometry::{OddCell, Padding, Rounding, Sliding, Windows};
use crate::description::input::Input;
use crate::description::plan::{Numbering, Plan, maximum, mean};
use crate::error::Result;

pub fn translate(call: Call) -> Result<Plan> {
    let kind = call.find_op(&[
        ("MaxPool", Kind::Max),
        ("AvgPool", Kind::Avg),
        ("AdaptiveMaxPool", Kind::AdaptiveMax),
        ("AdaptiveAvgPool", Kind::AdaptiveAvg),
    ])?;
    let sliding = &["kernel", "strides", "dilations", "pads_begin", "pads_end", "auto_pad", "rounding_type"];
    let indexed = &["outputs", "index_element_type"];
    match kind {
        Kind::Max => call.attrs.allow(&[sliding, indexed, &["axis"]]),
        Kind::Avg => call.attrs.allow(&[sliding, &["exclude-pad", "exclude_pad"]]),
        Kind::AdaptiveMax => call.attrs.allow(&[indexed, &["output_shape"]]),
        _ => call.attrs.allow(&[&["output_shape"]]),
    }?;
    let sizes = call.attr(if kind.is_adaptive() { "output_shape" } else { "kernel" });
    let input = call.input_for(sizes)?;
    let rank = input.rank();
    let axes = PerAxis { count: rank - 2, spelling: Spelling::FullList };
    let excludes_pad = call.attrs.get_either("exclude-pad", "exclude_pad")?.flag(true)?;
    let (windows, whole_kernel) = if kind.is_adaptive() {
        (Windows::Adaptive(axes.read(sizes, |entry| entry.whole(1).map(Some))?), None)
    } else {
        let sliding = read_sliding(call, axes)?;
        check_fit(call, &sliding, &input, kind == Kind::Avg && excludes_pad)?;
        let cells = sliding.cells();
        (Windows::Sliding(sliding), Some(cells))
    };
    input.refuse_empty(0..rank)?;

    let reduce = if kind.is_max() { maximum(lowest_finite_f32(input.dtype)) } else { mean(None, false) };
    let mut plan = Plan::new(input, 2..rank, &windows, reduce)?;
    // Any padding at all makes every window divide by the whole kernel, overhang included.
    if !excludes_pad && plan.pads().any(|pads| pads != Some((0, 0))) {
        plan.reduce = mean(whole_kernel, false);
    }
    // Indices are `i64` whichever is named.
    call.attr("index_element_type").word_or_first(&[("i64", ()), ("i32", ())])?;
    let first = if kind.is_adaptive() { 2 } else { read_axis(call, rank)? };
    if call.has_second_output()? {
        plan.indices = Some(Numbering { axes: (first..rank).collect(), empty_is_origin: true });
    }
    Ok(plan)
}

fn read_sliding(call: Call, axes: PerAxis) -> Result<Sliding> {
    let (before, after) = (axes.pads(call.attr("pads_begin"))?, axes.pads(call.attr("pads_end"))?);
    let auto_pad = call.attr("auto_pad").word_or_first(&[
        ("explicit", AutoPad::Explicit),
        ("valid", AutoPad::Valid),
        ("same_upper", AutoPad::Same(OddCell::After)),
        ("same_lower", AutoPad::Same(OddCell::Before)),
    ])?;
    let roundings = [("floor", Rounding::Floor), ("ceil", Rounding::Ceil), ("ceil_torch", Rounding::CeilDrop)];
    Ok(Sliding {
        kernel_field: call.attr("kernel"),
        kernel: axes.steps(call.attr("kernel"))?,
        stride: axes.steps(call.attr("strides"))?,
        dilation: axes.steps_or_ones(call.attr("dilations"))?,
        padding: auto_pad.padding(&before, &after),
        rounding: call.attr("rounding_type").word_or_first(&roundings)?,
    })
}

/// A window must fit its padded axis, however sizes round, and an average that excludes padding must not start or end
/// wholly in it.
fn check_fit(call: Call, sliding: &Sliding, input: &Input, excludes_pad: bool) -> Result<()> {
    let Padding::Explicit(pads) = &sliding.padding else { return Ok(()) };
    for (n, &(before, after)) in pads.iter().enumerate() {
        let span = sliding.span(n);
        for (name, pad) in [("pads_begin", before), ("pads_end", after)] {
            call.attr(name)
                .refuse_if(excludes_pad && span <= pad.into(), "holds a whole window, which exclude-pad forbids")?;
        }
        let padded = input.shape[n + 2].map(|extent| i128::from(extent) + i128::from(before + after));
        if let Some(padded) = padded.filter(|&padded| padded < span) {
            return Err(sliding.misfit(n, padded));
        }
    }
    Ok(())
}

/// The outermost axis that indices count over.
fn read_axis(call: Call, rank: usize) -> Result<usize> {
    let (field, rank) = (call.attr("axis"), rank as i64);
    let axis = field.optional(|field| field.whole(-rank))?.unwrap_or(0);
    field.refuse_if(axis >= rank, format_args!("is not an axis of an input of rank {rank}"))?;
    Ok(axis.rem_euclid(rank) as usize)
}
