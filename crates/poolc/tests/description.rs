//! What descriptions mean, and how bad ones are refused.

use poolc::{Description, Error};
use poolc_ir::DType;
use poolc_ir::pool::{Border, Pool};
use proptest::prelude::*;
use serde_json::{Value, json};

fn pool(text: &str) -> Result<Pool, Error> {
    Description::from_json(text)?.pool()
}

/// A valid description with some keys changed.
fn changed(changes: Value) -> Description {
    let valid = Description::max().shape([4, 6]).kernel(2);
    changes.as_object().unwrap().iter().fold(valid, |description, (key, value)| description.set(key, value.clone()))
}

fn inferred(description: Description) -> Value {
    serde_json::to_value(description.infer().unwrap()).unwrap()
}

#[test]
fn spellings_agree() {
    let clean = Description::avg().shape([2, 5, 7]).layout("CHW").dtype(DType::F16).kernel([2, 2]).pad("same");
    let saved = "\u{feff}{\"op\": \"AVG\",\r\n\"shape\": [2, 5, 7], \"layout\": \"chw\", \"dtype\": \"Float16\",\r\n\
                 \"kernel\": 2, \"stride\": null, \"pad\": \"SAME\", \"count_pad\": 0, \"indices\": false}\r\n";
    assert_eq!(pool(saved).unwrap(), clean.pool().unwrap());
    assert_eq!(Description::from_json(&clean.to_string()).unwrap(), clean);
}

#[test]
fn fills_keep_their_value() {
    let fill = |description: Description| description.shape([2]).kernel(2).border("constant").pool().unwrap().border;
    assert_eq!(fill(Description::max().fill(f64::NEG_INFINITY)), Border::Constant(0xff80_0000));
    assert_eq!(fill(Description::max().fill(i64::MAX - 1).dtype("i64")), Border::Constant(i64::MAX as u64 - 1));
    assert_eq!(fill(Description::max().fill(-1).dtype("i8")), Border::Constant(0xff));
    assert_eq!(fill(Description::max().fill(true).dtype("bool")), Border::Constant(1));
}

#[test]
fn errors_name_the_field_and_the_value() {
    for (changes, message) in [
        (json!({"stride": [1, 0]}), "stride: expected a whole number of at least 1, got 0"),
        (json!({"kernel": 2.5}), "kernel: expected a whole number of at least 1, got 2.5"),
        (json!({"kernel": [2]}), "kernel: expected a number or a list of 2 (one for each pooled axis), got [2]"),
        (
            json!({"kernel": [2, 9], "pad": 1}),
            "kernel: [2,9] spans 9 cells on pooled axis 1, which has 8 with its padding",
        ),
        (json!({"pad": [[1, 2, 3], 0]}), "pad: expected a pair [before, after], got [1,2,3]"),
        (json!({"pad": "full"}), "pad: expected valid, same or same_lower, got \"full\""),
        (json!({"ceil": 2}), "ceil: expected true, false or \"keep\", got 2"),
        (json!({"op": null}), "op: expected max, min, avg, sum or lp, got nothing"),
        (json!({"strides": 2}), "strides: unknown key; did you mean stride?"),
        (json!({"layout": "NCHW"}), "layout: \"NCHW\" needs an input of rank 4, but the shape [4,6] has rank 2"),
        (json!({"layout": "NC"}), "layout: \"NC\" has no axis to pool"),
        (json!({"shape": [4, null]}), "shape: axis 1 is unknown (null), but compiling needs every extent"),
        (json!({"output_size": 2}), "output_size: 2 takes the place of kernel: give only one of them"),
        (json!({"kernel": "global", "pad": 1}), "pad: 1 does not apply to global or adaptive windows"),
        (json!({"p": 3}), "p: 3 applies only to lp"),
        (json!({"op": "sum", "indices": true}), "indices: true applies only to max and min"),
        (json!({"fill": 1}), "fill: 1 needs the border \"constant\""),
        (json!({"op": "lp", "p": "-inf"}), "p: expected a number above 0, or \"inf\", got \"-inf\""),
        (json!({"op": "lp", "dtype": "i8"}), "dtype: \"i8\" is not a float type, which \"lp\" needs"),
        (json!({"attrs": {}}), "attrs: {} needs a framework"),
        (json!({"framework": "torch"}), "kernel: 2 does not apply to a framework's op, whose arguments go in attrs"),
        (
            json!({"op": "avg", "dtype": "u8", "divisor": 2.5}),
            "divisor: expected a whole number other than 0, of at most 2^53, got 2.5",
        ),
        (
            json!({"dtype": "u8", "border": "constant", "fill": 256}),
            "fill: expected a whole number from 0 to 255, as u8 holds, got 256",
        ),
    ] {
        assert_eq!(changed(changes).pool().unwrap_err().to_string(), message);
    }
}

#[test]
fn frameworks_are_refused_in_their_own_words() {
    for (framework, op, attrs, field) in [
        ("torch", "max_pool2d", json!({"kernel_size": 3, "padding": 2}), "padding"),
        ("torch", "MaxPool2d", json!({"kernel_size": 9}), "kernel_size"),
        ("torch", "avg_pool2d", json!({"kernel_size": 2, "dilation": 2}), "dilation"),
        ("onnx", "MaxPool", json!({"kernel_shape": [9, 9]}), "kernel_shape"),
        ("tensorflow", "max_pool", json!({"ksize": 9, "padding": "VALID"}), "ksize"),
        ("openvino", "AvgPool", json!({"kernel": [2, 2], "strides": [1, 1], "pads_end": [0, 2]}), "pads_end"),
        (
            "paddle",
            "max_pool2d",
            json!({"kernel_size": 2, "return_mask": true, "return_indices": true}),
            "return_indices",
        ),
        ("mindspore", "MaxPool2d", json!({"pad_mode": "valid", "ceil_mode": true}), "ceil_mode"),
    ] {
        let error =
            Description::default().framework(framework).op(op).attrs(attrs).shape([1, 2, 6, 6]).infer().unwrap_err();
        assert!(matches!(&error, Error::Description { field: named, .. } if named == field), "{error}");
    }
}

#[test]
fn a_repeated_key_is_refused_at_any_depth() {
    for text in [r#"{"kernel": 2, "kernel": 3}"#, r#"{"attrs": {"kernel": 2, "kernel": 3}}"#] {
        assert!(Description::from_json(text).unwrap_err().to_string().contains("\"kernel\" is given twice"));
    }
}

#[test]
fn limits_are_named_and_sharp() {
    let step = 1i64 << 40;
    for (within, past, limit) in [
        (json!({"shape": vec![2; 12]}), json!({"shape": vec![2; 13]}), "limit of 12"),
        (json!({"shape": [1i64 << 44, 2]}), json!({"shape": [(1i64 << 44) + 1, 2]}), "limit of 2^47"),
        (json!({"shape": [0, 1i64 << 45]}), json!({"shape": [0, 1e300]}), "limit of 2^47"),
        (json!({"pad": [step, 0]}), json!({"pad": step}), "limit of 2^47"),
        (json!({"stride": step}), json!({"stride": step + 1}), "limit of 2^40"),
        (
            json!({"pad": "same", "kernel": step}),
            json!({"pad": "same", "kernel": step, "dilation": step}),
            "limit of 2^40",
        ),
        (
            json!({"pad": "same", "stride": 1, "kernel": 3, "dilation": step}),
            json!({"pad": "same", "stride": 1, "kernel": 4, "dilation": (2 * step + 1) / 3}),
            "limit of 2^40",
        ),
    ] {
        changed(within).pool().unwrap();
        let error = changed(past).pool().unwrap_err();
        assert!(matches!(&error, Error::Limit(message) if message.contains(limit)), "{error}");
    }
    let padded = |bytes: usize| Description::from_json(&(" ".repeat(bytes - 2) + "{}"));
    padded(Description::MAX_BYTES).unwrap();
    assert!(matches!(padded(Description::MAX_BYTES + 1), Err(Error::Limit(_))));
}

#[test]
fn inference_keeps_what_is_unknown() {
    let same = Description::avg().kernel(3).stride(2).pad("same");
    assert_eq!(
        inferred(same.clone().layout("NCHW").shape([None, Some(3), Some(7), None])),
        json!({"shape": [null, 3, 4, null], "pads_begin": [1, null], "pads_end": [1, null]})
    );
    let rankless = same.shape(Value::Null);
    assert_eq!(inferred(rankless.clone()), json!({"shape": null, "pads_begin": null, "pads_end": null}));
    assert_eq!(inferred(rankless.clone().layout("NWC"))["shape"], json!([null, null, null]));
    assert_eq!(inferred(rankless.pad([[1, 2], [3, 4]]))["pads_end"], json!([2, 4]));
}

#[test]
fn an_empty_axis_has_no_windows() {
    for changes in
        [json!({}), json!({"pad": 3}), json!({"kernel": "global"}), json!({"kernel": null, "output_size": 2})]
    {
        assert_eq!(changed(changes).shape([0, 6]).pool().unwrap().output_shape()[0], 0);
    }
}

#[test]
fn an_array_fills_in_and_must_agree() {
    let partial = Description::max().kernel(2).shape([None, Some(6)]);
    assert_eq!(partial.clone().for_input(&[4, 6], DType::U8).unwrap(), changed(json!({"dtype": "u8"})));
    let message = |result: Result<Description, Error>| result.unwrap_err().to_string();
    assert_eq!(
        message(partial.clone().for_input(&[4, 5], DType::U8)),
        "the input has shape [4, 5], but the description says [null,6]"
    );
    assert_eq!(
        message(partial.dtype("float32").for_input(&[4, 6], DType::U8)),
        "the input has dtype u8, but the description says f32"
    );
}

fn odd_value() -> impl Strategy<Value = Value> {
    let numbers = [0, 1, 2, 3, -1, 1 << 40, 1 << 46, i64::MAX, i64::MIN].map(Value::from);
    let others =
        [json!(null), json!(true), json!(1e300), json!(0.5), json!("inf"), json!("SAME"), json!("é"), json!({})];
    let leaf = prop::sample::select([&numbers[..], &others].concat());
    leaf.prop_recursive(2, 12, 5, |entry| prop::collection::vec(entry, 0..5).prop_map(Value::from))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Spoils a value or two of a valid description. Nothing may panic, and inference must match what is compiled.
    #[test]
    fn odd_values_never_panic(number in 0..5000u64, edits in prop::collection::vec((any::<prop::sample::Index>(), odd_value()), 1..3)) {
        let mut value = poolc::fuzz::Case::draw(0, number).description.to_value();
        for (which, odd) in edits {
            let object = if value.get("attrs").is_some_and(Value::is_object) && which.index(8) > 0 { &mut value["attrs"] } else { &mut value };
            let object = object.as_object_mut().unwrap();
            if let Some(slot) = (!object.is_empty()).then(|| which.index(object.len())).and_then(|n| object.values_mut().nth(n)) {
                *slot = odd;
            }
        }
        let description = Description::from_value(value).unwrap();
        let inferred = description.infer();
        if let Ok(pool) = description.pool() {
            prop_assert_eq!(inferred.unwrap().shape, Some(pool.output_shape().into_iter().map(Some).collect()));
        }
    }
}
