//! The oracle itself, against worked examples and finite differences.

use poolc::Description;
use poolc_interp::oracle::{self, BadIndex};
use poolc_ir::pool::{Direction, Pool};
use serde_json::json;

const NAN: f64 = f64::NAN;

fn bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn floats(bits: &[u64]) -> Vec<f64> {
    bits.iter().map(|&bits| f64::from_bits(bits)).collect()
}

/// The values as text, in which NaN equals NaN, and the indices.
fn forward(description: Description, x: &[f64]) -> (String, Vec<i64>) {
    let pool = description.shape([x.len()]).dtype("f64").pool().unwrap();
    let outputs = oracle::run(&pool, Direction::Forward, &[bits(x)]).unwrap();
    (format!("{:?}", floats(&outputs[0])), outputs[1..].iter().flatten().map(|&index| index as i64).collect())
}

#[test]
fn borders_repeat_as_in_numpy() {
    for (border, indices) in [
        ("constant", [-1, -1, -1, -1, -1, 0, 1, 2, -1, -1, -1, -1, -1]),
        ("edge", [0, 0, 0, 0, 0, 0, 1, 2, 2, 2, 2, 2, 2]),
        ("reflect", [1, 0, 1, 2, 1, 0, 1, 2, 1, 0, 1, 2, 1]),
        ("symmetric", [1, 2, 2, 1, 0, 0, 1, 2, 2, 1, 0, 0, 1]),
        ("wrap", [1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1]),
    ] {
        let copy = Description::max().kernel(1).pad(5).border(border).indices(true);
        assert_eq!(forward(copy, &[7.0, 8.0, 9.0]).1, indices, "{border}");
    }
}

#[test]
fn fill_takes_its_place_in_a_tie() {
    let max = Description::max().kernel(2).stride(1).pad(1).border("constant").indices(true);
    assert_eq!(forward(max.clone(), &[0.0]).1, [-1, 0]);
    assert_eq!(forward(max.fill(NAN), &[NAN]).1, [0, -1]);
}

#[test]
fn skipped_nans_differ_from_no_data() {
    let run =
        |description: Description| forward(description.kernel(2).pad([[3, 0]]).nan("skip"), &[3.0, NAN, NAN, NAN, 4.0]);
    assert_eq!(run(Description::sum()).0, "[0.0, 3.0, NaN, 4.0]");
    assert_eq!(run(Description::avg()).0, "[NaN, 3.0, NaN, 4.0]");
    assert_eq!(run(Description::avg().count_pad(true)).0, "[0.0, 1.5, NaN, 4.0]");
    assert_eq!(run(Description::min().indices(true)), ("[inf, 3.0, NaN, 4.0]".into(), vec![-1, 0, -1, 4]));
}

#[test]
fn time_follows_the_cells_that_exist() {
    let run =
        |description: Description| forward(description.kernel(1i64 << 33).pad(1i64 << 32), &[1.0, 2.0, 3.0, 4.0]).0;
    assert_eq!(run(Description::avg()), "[2.5]");
    assert_eq!(run(Description::sum().border("constant").fill(1)), "[8589934598.0]");
}

#[test]
fn a_window_may_have_more_cells_than_any_integer() {
    let run = |description: Description| {
        let pool = description.shape([1; 4]).kernel([1i64 << 40; 4]).pad("same").dtype("f64").pool().unwrap();
        poolc::interpret(&pool, Direction::Forward, &[&1f64.to_ne_bytes()])
    };
    assert_eq!(run(Description::avg().count_pad(true)).unwrap(), [2f64.powi(-160).to_ne_bytes()]);
    assert!(run(Description::sum().border("constant").fill(1)).unwrap_err().to_string().contains("border"));
}

#[test]
fn integer_averages_are_exact_and_saturate() {
    let mean = |description: Description, x: [i64; 2]| {
        let pool = description.shape([2]).kernel(2).pool().unwrap();
        let x = x.map(|value| pool.dtype.encode_int(value)).to_vec();
        pool.dtype.decode_int(oracle::run(&pool, Direction::Forward, &[x]).unwrap()[0][0])
    };
    assert_eq!(mean(Description::avg().dtype("i64"), [i64::MAX, i64::MAX - 1]), i64::MAX - 1);
    assert_eq!(mean(Description::avg().dtype("i8").divisor(-2), [3, 4]), -4);
    assert_eq!(mean(Description::avg().dtype("u8").divisor(1), [200, 200]), 255);
}

#[test]
fn an_index_must_name_a_cell_of_its_own_plane() {
    let attrs = json!({"kernel_shape": [2, 1], "outputs": 2, "storage_order": 1});
    let pool = Description::default().framework("onnx").op("MaxPool").attrs(attrs).shape([1, 2, 2, 2]).pool().unwrap();
    let unpool = |indices: [i64; 4]| {
        oracle::run(&pool, Direction::Unpool, &[vec![1, 2, 3, 4], indices.map(|index| index as u64).into()])
    };
    assert_eq!(unpool([1, -1, 6, 6]).unwrap(), [[0, 0, 1, 0, 0, 4, 0, 0]]);
    for index in [3, 8, -2, i64::MIN, i64::MAX] {
        assert_eq!(unpool([0, 0, index, 4]), Err(BadIndex { position: 2, index }));
    }
}

fn check_gradient(pool: &Pool, rng: &mut fastrand::Rng) {
    const STEP: f64 = 1e-6;
    let cells = |shape: Vec<i64>| shape.iter().product::<i64>() as usize;
    let mut x: Vec<_> =
        (0..cells(pool.input_shape())).map(|_| (0.5 + rng.f64()) * if rng.u8(..4) == 0 { -1.0 } else { 1.0 }).collect();
    if pool.skip_nan {
        x.iter_mut().step_by(3).for_each(|value| *value = NAN);
    }
    let dy: Vec<_> = (0..cells(pool.output_shape())).map(|_| rng.f64() - 0.5).collect();
    let loss = |cell: usize, step: f64| -> f64 {
        let mut moved = x.clone();
        moved[cell] += step;
        let y = floats(&oracle::run(pool, Direction::Forward, &[bits(&moved)]).unwrap()[0]);
        y.iter().zip(&dy).filter(|(y, _)| y.is_finite()).map(|(y, dy)| y * dy).sum()
    };
    let inputs = &[bits(&dy), bits(&x)][..pool.operands(Direction::Backward).len() - 1];
    for (cell, dx) in floats(&oracle::run(pool, Direction::Backward, inputs).unwrap()[0]).into_iter().enumerate() {
        let slope = (loss(cell, STEP) - loss(cell, -STEP)) / (2.0 * STEP);
        assert!(
            (dx - slope).abs() <= 1e-6 * slope.abs().max(1.0),
            "dx[{cell}] is {dx}, the slope {slope}, for {pool:?}"
        );
    }
}

#[test]
fn gradients_match_finite_differences() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut check = |description: Description| {
        check_gradient(&description.shape([1, 2, 5, 4]).dtype("f64").pool().unwrap(), &mut rng)
    };
    let mut ops = vec![Description::max(), Description::min(), Description::sum(), Description::avg()];
    ops.extend([Description::avg().count_pad(true), Description::avg().divisor(-2.5)]);
    ops.extend([0.5, 1.0, 2.0, 3.3, f64::INFINITY].map(|p| Description::lp().p(p)));
    for op in ops.into_iter().flat_map(|op| ["propagate", "skip"].map(|nan| op.clone().nan(nan).layout("NCHW"))) {
        check(op.clone().kernel("global"));
        check(op.clone().output_size([3, 7]));
        for border in ["ignore", "constant", "edge", "reflect", "symmetric", "wrap"] {
            check(op.clone().kernel(3).stride([2, 1]).pad(1).border(border));
            check(op.clone().kernel([2, 3]).dilation(2).pad([[4, 1], [0, 2]]).ceil("keep").border(border));
        }
    }
    for (framework, op, attrs) in [
        ("torch", "lp_pool2d", json!({"norm_type": 1, "kernel_size": 2, "ceil_mode": true})),
        ("torch", "lp_pool2d", json!({"norm_type": -2, "kernel_size": 3, "stride": 1})),
        ("torch", "lp_pool2d", json!({"norm_type": "-inf", "kernel_size": 2, "stride": 1})),
        ("paddle", "lp_pool2d", json!({"norm_type": 4, "kernel_size": 2, "padding": 1})),
        ("paddle", "avg_pool2d", json!({"kernel_size": 3, "padding": 1, "divisor_override": 2.5})),
    ] {
        check(Description::default().framework(framework).op(op).attrs(attrs));
    }
}
