//! IR text through the pipeline, as `poolc opt` takes it: a pass may decline, but what it gives verifies.
#![no_main]

use poolc::passes::{Scheduler, optimise};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(mut func) = poolc::ir::parse_and_verify(text) else { return };
    let mut scheduler = Scheduler::new(poolc::Target::default().machine(), Default::default());
    _ = optimise(&mut func, &mut scheduler, &mut |pass, func| {
        poolc::ir::verify(func).unwrap_or_else(|error| panic!("after {pass}: {error}\n{func}"));
    });
});
