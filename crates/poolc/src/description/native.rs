//! poolc's own description.

use super::field::{Field, Fields, PerAxis, Spelling};
use super::geometry::{OddCell, Padding, Rounding, Sliding, Windows};
use super::input::{Input, MAX_RANK};
use super::plan::{Plan, maximum, mean};
use crate::error::Result;
use poolc_ir::DType;
use poolc_ir::pool::{Border, Divisor, Reduce};
use poolc_ir::window::Fold;

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Max,
    Min,
    Avg,
    Sum,
    Lp,
}

pub fn translate(fields: Fields) -> Result<Plan> {
    let ops = [("max", Op::Max), ("min", Op::Min), ("avg", Op::Avg), ("sum", Op::Sum), ("lp", Op::Lp)];
    fields.get("attrs").refuse_if(fields.get("attrs").is_set(), "needs a framework")?;
    let op = fields.get("op").word(&ops)?;
    let (input, pooled) = read_axes(fields)?;
    let dtype = input.dtype;
    let windows = read_windows(fields, PerAxis { count: pooled.len(), spelling: Spelling::ListOrBare })?;
    let reduce = read_reduce(fields, op, &input)?;
    let indices = fields.get("indices").flag(false)?;
    fields.get("indices").refuse_if(indices && !matches!(op, Op::Max | Op::Min), "applies only to max and min")?;

    let mut plan = Plan::new(input, pooled.iter().copied(), &windows, reduce)?.with_indices(indices, pooled);
    plan.border = read_border(fields, dtype)?;
    plan.skip_nan = fields.get("nan").word_or_first(&[("propagate", false), ("skip", true)])? && dtype.is_float();
    Ok(plan)
}

/// The input, and which of its axes are pooled.
fn read_axes(fields: Fields) -> Result<(Input, Vec<usize>)> {
    let layout = fields.get("layout");
    if layout.is_set() {
        let letters = layout.value.as_str().filter(|word| word.bytes().all(|letter| letter.is_ascii_alphabetic()));
        let letters = letters.ok_or_else(|| layout.expected("a letter for each axis, as in \"NCHW\""))?.as_bytes();
        let input = Input::read(fields, letters.len()..=letters.len(), layout)?;
        let pooled: Vec<_> = (0..letters.len()).filter(|&axis| !b"NCnc".contains(&letters[axis])).collect();
        layout.refuse_if(pooled.is_empty(), "has no axis to pool")?;
        return Ok((input, pooled));
    }
    // Every axis is pooled, so a list for them gives away a rank that the shape leaves unknown.
    let lists = ["kernel", "output_size", "stride", "dilation", "pad"].map(|key| fields.get(key));
    let listed = lists.into_iter().find_map(|field| Some((field.list()?.len().max(1), field)));
    let input = match listed.filter(|_| !fields.get("shape").is_set()) {
        Some((rank, field)) => Input::read(fields, rank..=rank, field)?,
        None => Input::read(fields, 1..=MAX_RANK, fields.get("op"))?,
    };
    let pooled = (0..input.rank()).collect();
    Ok((input, pooled))
}

fn read_windows(fields: Fields, axes: PerAxis) -> Result<Windows> {
    let [kernel, output_size, stride, dilation, pad, ceil] =
        ["kernel", "output_size", "stride", "dilation", "pad", "ceil"].map(|key| fields.get(key));
    let (dilations, padding, rounding) =
        (axes.steps_or_ones(dilation)?, read_padding(pad, axes)?, read_rounding(ceil)?);
    let windows = if output_size.is_set() {
        output_size.refuse_if(kernel.is_set(), "takes the place of kernel: give only one of them")?;
        Windows::Adaptive(axes.output_sizes(output_size, 1)?)
    } else if kernel.value.is_string() {
        kernel.find_word(&[("global", ())]).ok_or_else(|| kernel.expected("a number, a list or \"global\""))?;
        Windows::global(axes.count)
    } else {
        let sizes = axes.steps(kernel)?;
        let stride = axes.steps_or(stride, &sizes)?;
        let sliding = Sliding { kernel_field: kernel, kernel: sizes, stride, dilation: dilations, padding, rounding };
        return Ok(Windows::Sliding(sliding));
    };
    let unused = "does not apply to global or adaptive windows";
    stride.refuse_if(axes.steps_or_ones(stride)?.iter().any(|&step| step > 1), unused)?;
    dilation.refuse_if(dilations.iter().any(|&step| step > 1), unused)?;
    pad.refuse_if(matches!(padding, Padding::Same(_)) || padding.widest().any(|pad| pad > 0), unused)?;
    ceil.refuse_if(rounding != Rounding::Floor, unused)?;
    Ok(windows)
}

fn read_padding(pad: Field, axes: PerAxis) -> Result<Padding> {
    if !pad.is_set() || pad.value.is_string() {
        let words = [("valid", None), ("same", Some(OddCell::After)), ("same_lower", Some(OddCell::Before))];
        return Ok(Padding::same_or_valid(pad.word_or_first(&words)?, axes.count));
    }
    let sides = |entry: Field| if entry.value.is_array() { entry.pair() } else { entry.step(0).map(|pad| (pad, pad)) };
    axes.read(pad, sides).map(Padding::Explicit)
}

fn read_rounding(ceil: Field) -> Result<Rounding> {
    match ceil.find_word(&[("keep", Rounding::Ceil)]) {
        Some(rounding) => Ok(rounding),
        None => Ok(Rounding::CeilDrop.if_ceil(ceil.flag(false).map_err(|_| ceil.expected("true, false or \"keep\""))?)),
    }
}

fn read_reduce(fields: Fields, op: Op, input: &Input) -> Result<Reduce> {
    let [count_pad, divisor, p] = ["count_pad", "divisor", "p"].map(|key| fields.get(key));
    let counts_pad = count_pad.flag(false)?;
    count_pad.refuse_if(counts_pad && op != Op::Avg, "applies only to avg")?;
    divisor.refuse_if(divisor.is_set() && op != Op::Avg, "applies only to avg")?;
    p.refuse_if(p.is_set() && op != Op::Lp, "applies only to lp")?;
    Ok(match op {
        Op::Max => maximum(input.dtype.lowest()),
        Op::Min => Reduce::Extreme { largest: false, abs: false, empty: input.dtype.highest() },
        Op::Sum => Reduce::Sum,
        Op::Avg => mean(divisor.optional(|divisor| divisor.divisor(!input.dtype.is_float()))?, counts_pad),
        Op::Lp => {
            input.require_float()?;
            match p.optional(|p| p.number_that(|p| p > 0.0, "a number above 0, or \"inf\""))?.unwrap_or(2.0) {
                f64::INFINITY => Reduce::Extreme { largest: true, abs: true, empty: 0 },
                p => Reduce::Lp { p, abs: true, divisor: Divisor::Constant(1.0), scale: 1.0 },
            }
        }
    })
}

fn read_border(fields: Fields, dtype: DType) -> Result<Border> {
    let border = fields.get("border").word_or_first(&[
        ("ignore", Border::Ignore),
        ("constant", Border::Constant(0)),
        ("edge", Border::Fold(Fold::Edge)),
        ("reflect", Border::Fold(Fold::Reflect)),
        ("symmetric", Border::Fold(Fold::Symmetric)),
        ("wrap", Border::Fold(Fold::Wrap)),
    ])?;
    let fill = fields.get("fill");
    if !fill.is_set() {
        return Ok(border);
    }
    fill.refuse_if(border != Border::Constant(0), "needs the border \"constant\"")?;
    if dtype.is_float() {
        return Ok(Border::Constant(dtype.encode_float(fill.number()?)));
    }
    let (least, most) = (dtype.decode_int(dtype.lowest()), dtype.decode_int(dtype.highest()));
    let whole = fill.as_whole().or(fill.value.as_bool().map(i128::from));
    match whole.filter(|whole| (least.into()..=most.into()).contains(whole)) {
        Some(whole) => Ok(Border::Constant(dtype.encode_int(whole as i64))),
        None => Err(fill.expected(format_args!("a whole number from {least} to {most}, as {dtype} holds"))),
    }
}
