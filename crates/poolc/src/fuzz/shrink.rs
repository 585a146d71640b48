//! Makes a failing case smaller, one step at a time, for as long as it still fails.

use super::{Case, Values};
use crate::Description;
use serde_json::Value;

/// Each step makes something smaller, so shrinking ends by itself. This bounds how long it can take.
const MAX_ATTEMPTS: usize = 1500;

/// The smallest case found for which `problem_of` gives a problem, and that problem.
pub fn shrink(case: Case, problem: String, problem_of: impl Fn(&Case) -> Option<String>) -> (Case, String) {
    let mut best = (case, problem);
    let (mut steps, mut next, mut fruitless) = (simpler_cases(&best.0), 0, 0);
    for _ in 0..MAX_ATTEMPTS {
        if fruitless >= steps.len() {
            break;
        }
        // Going round from the last success, rather than from the start, leaves hopeless steps for later.
        next %= steps.len();
        match problem_of(&steps[next]) {
            Some(problem) => {
                best = (steps.swap_remove(next), problem);
                (steps, fruitless) = (simpler_cases(&best.0), 0);
            }
            None => (next, fruitless) = (next + 1, fruitless + 1),
        }
    }
    best
}

fn simpler_cases(case: &Case) -> Vec<Case> {
    let mut cases = vec![
        Case { views: vec![], ..case.clone() },
        Case { schedule_seed: None, ..case.clone() },
        Case { values: Values::Plain, ..case.clone() },
        Case { threads: 1, ..case.clone() },
    ];
    for (operand, twists) in case.views.iter().enumerate() {
        for twist in 0..twists.len() {
            let mut views = case.views.clone();
            views[operand].remove(twist);
            cases.push(Case { views, ..case.clone() });
        }
    }
    let descriptions = simpler_values(&case.description.to_value()).into_iter().flat_map(Description::from_value);
    cases.extend(
        descriptions.filter(|simpler| simpler.pool().is_ok()).map(|description| Case { description, ..case.clone() }),
    );
    cases.retain(|simpler| simpler != case);
    cases
}

/// Copies of a JSON value, each with one key dropped or one whole number lowered.
fn simpler_values(value: &Value) -> Vec<Value> {
    let mut values = vec![];
    let mut vary = |slot: &dyn Fn(&mut Value) -> &mut Value| {
        let mut copy = value.clone();
        for simpler in simpler_values(slot(&mut copy)) {
            *slot(&mut copy) = simpler;
            values.push(copy.clone());
        }
    };
    match value {
        Value::Array(list) => (0..list.len()).for_each(|n| vary(&|copy| &mut copy[n])),
        Value::Object(map) => {
            map.keys().for_each(|key| vary(&|copy| &mut copy[key]));
            let without = |key: &String| map.clone().into_iter().filter(|entry| entry.0 != *key).collect::<Value>();
            values.splice(..0, map.keys().map(without));
        }
        _ => {
            let number = value.as_u64().unwrap_or(0);
            let mut lower = vec![1, number / 2, number - number / 8, number.saturating_sub(1)];
            lower.retain(|lower| *lower < number);
            lower.dedup();
            values.extend(lower.into_iter().map(Value::from));
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_fault_needs_is_left() {
        let description =
            Description::avg().shape([3, 90, 70]).kernel([2, 5, 7]).pad([[1, 0], [2, 2], [3, 3]]).ceil(true);
        let case = Case { description, schedule_seed: Some(1), ..Case::draw(0, 0) };
        let fails = |case: &Case| {
            let pool = case.description.pool().unwrap();
            (pool.axes[2].extent > 16 && pool.axes[1].pads().1 > 0 && !pool.output_shape().contains(&0))
                .then(String::new)
        };
        let (case, _) = shrink(case, String::new(), fails);
        let least = Description::avg().shape([1, 1, 17]).kernel([1, 1, 1]).pad([[0, 0], [0, 1], [0, 0]]);
        assert_eq!((case.description, case.schedule_seed), (least, None));
    }
}
