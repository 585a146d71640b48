//! Random descriptions. Most are small, but each kind of extent regularly passes several vectors.

use crate::Description;
use fastrand::Rng;
use poolc_ir::DType;
use serde_json::{Value, json};

/// One pooled axis.
struct Axis {
    extent: i64,
    kernel: i64,
    stride: i64,
    dilation: i64,
    pads: [i64; 2],
}

/// A description that is likely, but not sure, to be valid.
pub fn description(rng: &mut Rng) -> Description {
    let dtype = if rng.u8(..5) < 2 { DType::F32 } else { pick(rng, &DType::ALL) };
    if one_in(rng, 6) { framework(rng) } else { native(rng, dtype) }.dtype(dtype)
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

fn batch(rng: &mut Rng) -> i64 {
    if one_in(rng, 100) { 0 } else { pick(rng, &[1, 1, 1, 2, 2, 3, 5]) }
}

fn channels(rng: &mut Rng) -> i64 {
    if one_in(rng, 4) { rng.i64(1..=140) } else { pick(rng, &[1, 1, 2, 3, 3, 4, 7, 8, 16, 19, 32, 64]) }
}

/// Pooled axes. Networks mostly treat them all alike, and so do half of these.
fn axes(rng: &mut Rng, count: usize) -> Vec<Axis> {
    let longest = [1500, 150, 40, 10][count.min(4) - 1];
    let shared = rng.bool().then(|| rng.fork());
    let axis = |_| {
        let extent = match rng.u8(..200) {
            0 => 0,
            1..70 => rng.i64(1..=8),
            70..150 => rng.i64(5..=longest.min(36)),
            _ => rng.i64(1..=longest),
        };
        Axis::draw(&mut shared.clone().unwrap_or_else(|| rng.fork()), extent)
    };
    (0..count).map(axis).collect()
}

impl Axis {
    fn draw(rng: &mut Rng, extent: i64) -> Self {
        let kernel = match rng.u8(..10) {
            0..6 => pick(rng, &[1, 2, 2, 3, 3, 3]),
            6..9 => rng.i64(4..=15),
            _ => 1 + (rng.f64() * (extent + 4) as f64) as i64,
        };
        let any_stride = rng.i64(1..=kernel + 6);
        let stride = pick(rng, &[1, 1, 1, 2, 2, 3, kernel, kernel, any_stride]);
        let dilation = if one_in(rng, 5) { rng.i64(2..=5) } else { 1 };
        let span = (kernel - 1) * dilation + 1;
        let pads = match rng.u8(..10) {
            0..3 => [0, 0],
            3..7 => [span / 2; 2],
            7..9 => [rng.i64(0..span), rng.i64(0..span)],
            _ => [rng.i64(0..2 * span + 9), rng.i64(0..2 * span + 9)],
        };
        match rng.u8(..200) {
            0 => Self { extent, kernel: 1 << 33, stride, dilation: 1, pads: [1 << 32; 2] },
            1 => Self { extent, kernel, stride: 1 << 40, dilation, pads },
            _ => Self { extent, kernel, stride, dilation, pads },
        }
    }
}

fn each<T: Into<Value>>(axes: &[Axis], value: impl FnMut(&Axis) -> T) -> Value {
    axes.iter().map(value).collect()
}

fn native(rng: &mut Rng, dtype: DType) -> Description {
    const COMMON: [&str; 8] = ["NCHW", "NCHW", "NHWC", "NHWC", "NCW", "NWC", "NCDHW", "NDHWC"];
    const RARE: [&str; 12] =
        ["W", "W", "HW", "HW", "DHW", "HWC", "CHW", "WN", "HCW", "NHCWC", "NCTDHW", "NNDNHNNWNNNC"];
    let layout = if rng.u8(..3) > 0 { pick(rng, &COMMON) } else { pick(rng, &RARE) };
    let axes = axes(rng, layout.chars().filter(|letter| !"NC".contains(*letter)).count());
    let mut extents = axes.iter().map(|axis| axis.extent);
    let extent = |letter| match letter {
        'N' => Some(batch(rng)),
        'C' => Some(channels(rng)),
        _ => extents.next(),
    };
    let shape: Value = layout.chars().map(extent).collect();
    let mut description = reduction(rng, dtype).shape(shape).layout(layout);
    if dtype.is_float() && one_in(rng, 6) {
        description = description.nan("skip");
    }
    match rng.u8(..10) {
        0 => description.kernel("global"),
        1 => description.output_size(each(&axes, |axis| {
            let most = pick(rng, &[3, axis.extent, 2 * axis.extent]);
            rng.i64(1..=most.max(1))
        })),
        _ => {
            let description = sliding(rng, description, &axes);
            border(rng, description, dtype)
        }
    }
}

fn reduction(rng: &mut Rng, dtype: DType) -> Description {
    match rng.u8(..if dtype.is_float() { 11 } else { 9 }) {
        0..3 => Description::max().indices(one_in(rng, 3)),
        3 => Description::min().indices(one_in(rng, 3)),
        4..7 if one_in(rng, 6) => Description::avg().divisor(pick(rng, &[1.0, 2.0, 3.0, 7.0, -2.0, 2.5, 1000.0])),
        4..7 => Description::avg().count_pad(rng.bool()),
        7..9 => Description::sum(),
        _ => Description::lp().p(pick(rng, &[1.0, 2.0, 2.0, 3.0, 4.0, 0.5, 1.5, 0.7, 2.3, 7.1, f64::INFINITY])),
    }
}

fn sliding(rng: &mut Rng, description: Description, axes: &[Axis]) -> Description {
    let pad = match one_in(rng, 5) {
        true => pick(rng, &["same", "same", "same_lower"]).into(),
        false => each(axes, |axis| axis.pads),
    };
    (description.kernel(each(axes, |axis| axis.kernel)))
        .stride(each(axes, |axis| axis.stride))
        .dilation(each(axes, |axis| axis.dilation))
        .pad(pad)
        .ceil(pick(rng, &[json!(false), json!(false), json!(false), json!(true), json!("keep")]))
}

fn border(rng: &mut Rng, description: Description, dtype: DType) -> Description {
    match rng.u8(..12) {
        0 if dtype.is_float() => {
            let fills = [0.0, 1.0, -2.0, 2.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
            description.border("constant").fill(pick(rng, &fills))
        }
        0 => description.border("constant").fill(dtype.decode_int(pick(rng, &[0, 1, dtype.lowest(), dtype.highest()]))),
        1..3 => description.border(pick(rng, &["edge", "reflect", "symmetric", "wrap"])),
        _ => description,
    }
}

/// The forms that reach what the native description cannot: index spaces, empty values, scales and signed powers.
fn framework(rng: &mut Rng) -> Description {
    let count = pick(rng, &[1, 2, 2, 2, 3]);
    let axes = axes(rng, count);
    let mut shape: Vec<_> =
        [batch(rng), channels(rng)].into_iter().chain(axes.iter().map(|axis| axis.extent)).collect();
    let (kernel, stride) = (each(&axes, |axis| axis.kernel), each(&axes, |axis| axis.stride));
    let (before, after) = (each(&axes, |axis| axis.pads[0]), each(&axes, |axis| axis.pads[1]));
    let pads: Vec<_> = axes.iter().flat_map(|axis| axis.pads).collect();
    let dilation = each(&axes, |axis| axis.dilation);
    let norm_type =
        pick(rng, &[json!(1), json!(2), json!(3), json!(0.5), json!(1.5), json!(-1), json!("inf"), json!("-inf")]);
    let functional = json!({"kernel_size": kernel, "stride": stride, "ceil_mode": rng.bool()});
    let openvino = json!({
        "kernel": kernel, "strides": stride, "dilations": dilation, "pads_begin": before, "pads_end": after,
        "rounding_type": pick(rng, &["floor", "ceil", "ceil_torch"]),
    });
    let numbered = |name: &str| format!("{name}_pool{count}d");
    let (framework, op, mut attrs, extra) = match rng.u8(..9) {
        0 => ("torch", numbered("lp"), functional, json!({"norm_type": norm_type})),
        1 => {
            let padding = each(&axes, |axis| axis.pads[0].min(axis.kernel / 2));
            let extra = json!({"padding": padding, "divisor_override": rng.bool().then_some(-3)});
            ("torch", numbered("avg"), functional, extra)
        }
        2 => ("paddle", numbered("lp"), functional, json!({"norm_type": norm_type, "padding": pads})),
        3 => ("paddle", numbered("max"), functional, json!({"padding": pads, "return_mask": rng.bool()})),
        4 => (
            "paddle",
            numbered("avg"),
            functional,
            json!({"padding": pads, "exclusive": rng.bool(), "divisor_override": 2.5}),
        ),
        5 => {
            ("openvino", "MaxPool".into(), openvino, json!({"outputs": rng.u8(1..=2), "axis": rng.usize(..count + 2)}))
        }
        6 => ("openvino", "AvgPool".into(), openvino, json!({"exclude-pad": false})),
        7 => {
            let pads: Vec<_> = [0, 1].iter().flat_map(|&side| axes.iter().map(move |axis| axis.pads[side])).collect();
            let attrs = json!({"kernel_shape": kernel, "strides": stride, "dilations": dilation, "pads": pads});
            ("onnx", "MaxPool".into(), attrs, json!({"outputs": 2, "storage_order": rng.u8(..2)}))
        }
        _ => {
            shape[1..].rotate_left(1);
            let attrs = json!({"ksize": kernel, "strides": stride, "padding": pick(rng, &["SAME", "VALID"])});
            ("tensorflow", "max_pool_with_argmax".into(), attrs, json!({"include_batch_in_index": rng.bool()}))
        }
    };
    for (key, value) in extra.as_object().into_iter().flatten() {
        attrs[key] = value.clone();
    }
    Description::default().framework(framework).op(op).attrs(attrs).shape(shape)
}
