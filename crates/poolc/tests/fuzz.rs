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

/// Each lane of these has a count of its own, and all of them must fit in what the verifier keeps in scope.
#[test]
fn long_adaptive_gradients_agree() {
    for (extent, outputs) in [(337, 676), (232, 341), (211, 846)] {
        let description = format!(r#"{{"op": "avg", "shape": [{extent}], "output_size": [{outputs}]}}"#);
        let rest =
            r#""target": "native", "schedule_seed": null, "threads": 1, "values": "plain", "views": [], "seed": 1"#;
        let case: Case =
            format!(r#"{{"description": {description}, "direction": "backward", {rest}}}"#).parse().unwrap();
        assert!(matches!(case.check(), Ok(Outcome::Agreed)), "{case}");
    }
}
