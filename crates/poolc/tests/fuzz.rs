//! The fuzzer's comparison of the JIT with the oracle, on a fixed sample of cases.

use poolc::fuzz::{Case, Outcome};
use proptest::prelude::*;

proptest! {
    // A failure arrives already shrunk.
    #![proptest_config(ProptestConfig {
        cases: 1500,
        max_shrink_iters: 0,
        failure_persistence: None,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_jit_agrees_with_the_oracle(seed: u64, number: u64) {
        if let Outcome::Failed(failure) = Case::draw(seed, number).check()? {
            prop_assert!(false, "{failure}");
        }
    }

    #[test]
    fn a_case_parses_back(seed: u64, number: u64) {
        let case = Case::draw(seed, number);
        prop_assert_eq!(case.to_string().parse::<Case>()?, case);
    }
}

#[test]
fn a_command_keeps_its_case_quoted() {
    let case = Case { target: "'; $(x)".into(), ..Case::draw(0, 0) };
    assert!(case.command().contains(r#""target":"'\''; $(x)""#));
    assert!(case.check().is_err());
}
