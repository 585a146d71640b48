//! The recorded cases in `tests/conformance`, whose README gives their format.

use poolc::{Description, Options, Target};
use poolc_interp::oracle;
use poolc_ir::DType;
use poolc_ir::pool::{Direction, Pool, Reduce};
use serde_json::Value;

type Tensors = Vec<Vec<u64>>;
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn elements(list: &Value, dtype: DType) -> Vec<u64> {
    let element = |value: &Value| match (value.as_i64(), value.as_f64()) {
        (Some(whole), _) => dtype.encode_int(whole),
        (_, Some(number)) => dtype.encode_float(number),
        _ => dtype.encode_float(value.as_str().unwrap().parse().unwrap()),
    };
    list.as_array().unwrap().iter().map(element).collect()
}

fn agree(what: &str, got: &[u64], expected: &Value, dtype: DType, is_exact: bool) -> Outcome {
    let tolerance = match dtype {
        _ if is_exact => 0.0,
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        DType::F16 => 4e-3,
        _ => 3e-2,
    };
    let expected = elements(expected, dtype);
    assert_eq!(got.len(), expected.len());
    for (n, (&got_bits, &expected_bits)) in got.iter().zip(&expected).enumerate() {
        let (got, expected) = (dtype.decode_float(got_bits), dtype.decode_float(expected_bits));
        let is_close = expected.is_finite() && (got - expected).abs() <= tolerance * expected.abs().max(1.0);
        if !(got_bits == expected_bits || dtype.is_float() && (is_close || got.is_nan() && expected.is_nan())) {
            return Err(format!("{what}[{n}] is {got}, expected {expected}").into());
        }
    }
    Ok(())
}

/// Checks one engine's results, forward and backward.
fn check_values(case: &Value, pool: &Pool, run: impl Fn(Direction, &[Vec<u64>]) -> Outcome<Tensors>) -> Outcome {
    let (expect, dtype) = (&case["expect"], pool.dtype);
    let x = elements(&case["x"], dtype);
    let outputs = run(Direction::Forward, std::slice::from_ref(&x))?;
    agree("y", &outputs[0], &expect["y"], pool.output_dtype(), matches!(pool.reduce, Reduce::Extreme { .. }))?;
    assert_eq!(outputs.len() == 2, expect.get("indices").is_some());
    if let Some(indices) = outputs.get(1) {
        agree("indices", indices, &expect["indices"], DType::I64, true)?;
    }
    if let Some(dx) = expect.get("dx") {
        let dy = elements(&expect["dy"], dtype);
        let inputs = &[dy.clone(), x][..pool.operands(Direction::Backward).len() - 1];
        agree("dx", &run(Direction::Backward, inputs)?[0], dx, dtype, false)?;
        if let Some(indices) = outputs.get(1) {
            agree(
                "dx from indices",
                &run(Direction::BackwardFromIndices, &[dy, indices.clone()])?[0],
                dx,
                dtype,
                false,
            )?;
        }
    }
    Ok(())
}

fn check(case: &Value) -> Outcome {
    let (description, expect) = (Description::from_value(case["spec"].clone())?, &case["expect"]);
    if let Some(reason) = expect.get("error") {
        return description.infer().map_or(Ok(()), |_| Err(format!("accepted, despite {reason}").into()));
    }
    let inferred = serde_json::to_value(description.infer()?)?;
    for (key, got) in inferred.as_object().unwrap() {
        if let Some(expected) = expect.get(key).filter(|expected| *expected != got) {
            return Err(format!("{key} is {got}, expected {expected}").into());
        }
    }
    if case.get("x").is_none() {
        return Ok(());
    }
    let pool = description.pool()?;
    check_values(case, &pool, |direction, inputs| Ok(oracle::run(&pool, direction, inputs)?))
        .map_err(|error| format!("oracle: {error}"))?;
    for target in Target::available() {
        let options = Options { target: target.clone(), ..Options::default() };
        let kernel = description.compile_with(options).map_err(|error| format!("{target}: {error}"))?;
        check_values(case, &pool, |direction, inputs| Ok(poolc::fuzz::run(&kernel, direction, inputs)?))
            .map_err(|error| format!("{target}: {error}"))?;
    }
    Ok(())
}

fn check_file(name: &str) {
    let path = format!("{}/../../tests/conformance/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let cases: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let failure = |case: &Value| check(case).err().map(|error| format!("{}: {error}\n  {}", case["id"], case["spec"]));
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(!cases.is_empty());
    assert!(failures.is_empty(), "{} of {} cases failed:\n{}", failures.len(), cases.len(), failures.join("\n"));
}

macro_rules! files {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check_file(stringify!($name));
        }
    )*};
}

files!(torch, onnx, tensorflow, openvino, paddle, mindspore, pitfalls);
