//! IR text: what parses prints back, and what verifies runs safely.
#![no_main]

use poolc::ir::{parse, parse_and_verify};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(func) = parse(text) else { return };
    let printed = func.to_string();
    assert_eq!(parse(&printed).unwrap().to_string(), printed);
    if parse_and_verify(text).is_ok() && poolc_fuzz::is_small(&func) {
        poolc_fuzz::run(&func);
    }
});
