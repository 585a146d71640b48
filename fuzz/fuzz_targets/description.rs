//! Description JSON: what is accepted compiles or meets a limit, and agrees with the oracle when it is small.
#![no_main]

use poolc::fuzz::{Case, Outcome, Values};
use poolc::{Description, Direction, Lowered, Options};
use poolc_fuzz::{is_small, unless_refused};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(description) = Description::from_json(text) else { return };
    let inferred = unless_refused(description.infer());
    let Some(pool) = unless_refused(description.pool()) else { return };
    assert_eq!(inferred.unwrap().shape, Some(pool.output_shape().into_iter().map(Some).collect()));
    let mut is_quick = false;
    let lowered = Lowered::observed(&pool, Direction::Forward, &Options::default(), &mut |pass, func| {
        is_quick |= pass == Lowered::INPUT && poolc::ir::verify(func).is_ok() && is_small(func);
    });
    if unless_refused(lowered).is_some() && is_quick {
        let (direction, target) = (Direction::Forward, "native".into());
        let views = vec![vec![]; pool.operands(direction).len()];
        let case = Case {
            description,
            direction,
            target,
            schedule_seed: None,
            threads: 1,
            values: Values::Ties,
            views,
            seed: 0,
        };
        if let Some(Outcome::Failed(failure)) = unless_refused(case.check()) {
            panic!("{failure}");
        }
    }
});
