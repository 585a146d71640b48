//! The numerical promises, as a test of an engine's outputs against the oracle.

use poolc_interp::oracle::{self, BadIndex};
use poolc_ir::DType;
use poolc_ir::pool::{Border, Direction, Pool, Reduce};

/// What the outputs of a job may be.
pub(super) struct Expected {
    /// The name and type of each output.
    outputs: Vec<(&'static str, DType)>,
    values: Values,
}

enum Values {
    /// The bits of each output.
    Exact(Vec<Vec<u64>>),
    /// The one output before rounding, and how far from that each cell may be when it is rounded.
    Near(Vec<(f64, f64)>),
}

/// Checks an engine's outputs against the oracle's, and describes the first cell that breaks a promise.
///
/// Extremes, indices and integers must be equal. A float sum, before its one rounding, must be within 1e-5 (1e-12 for
/// `f64`) of the exact one, relative to the same op over absolute values. Tensors are as in [`oracle::run`].
pub fn compare(pool: &Pool, direction: Direction, inputs: &[Vec<u64>], outputs: &[Vec<u64>]) -> Result<(), String> {
    Expected::new(pool, direction, inputs).map_err(|error| error.to_string())?.check(outputs)
}

impl Expected {
    pub fn new(pool: &Pool, direction: Direction, inputs: &[Vec<u64>]) -> Result<Self, BadIndex> {
        let is_exact = match direction {
            Direction::Forward => !pool.dtype.is_float() || matches!(pool.reduce, Reduce::Extreme { .. }),
            Direction::Backward | Direction::BackwardFromIndices => false,
            Direction::Unpool => true,
        };
        let values = match is_exact {
            true => Values::Exact(oracle::run(pool, direction, inputs)?),
            false => Values::Near(near(pool, direction, inputs)?),
        };
        let outputs = pool.operands(direction).into_iter().filter(|operand| operand.is_output);
        Ok(Self { outputs: outputs.map(|operand| (operand.name, operand.dtype)).collect(), values })
    }

    pub fn check(&self, outputs: &[Vec<u64>]) -> Result<(), String> {
        for (n, (&(name, dtype), got)) in self.outputs.iter().zip(outputs).enumerate() {
            let wrong = match &self.values {
                Values::Exact(expected) => (got.iter().zip(&expected[n]))
                    .position(|(&got, &expected)| !is_equal(dtype, got, expected))
                    .map(|cell| (cell, show(dtype, expected[n][cell]))),
                Values::Near(expected) => (got.iter().zip(expected))
                    .position(|(&got, &(exact, slack))| !is_near(dtype, got, exact, slack))
                    .map(|cell| (cell, format!("{:?} within {:.1e}", expected[cell].0, expected[cell].1))),
            };
            if let Some((cell, expected)) = wrong {
                return Err(format!("{name}[{cell}] is {}, expected {expected}", show(dtype, got[cell])));
            }
        }
        Ok(())
    }
}

/// Runs the op in `f64`, once as it is and once with nothing that can cancel.
fn near(pool: &Pool, direction: Direction, inputs: &[Vec<u64>]) -> Result<Vec<(f64, f64)>, BadIndex> {
    let run = |first_input: fn(f64) -> f64| {
        let widen = |map: fn(f64) -> f64, bits: u64| map(pool.dtype.decode_float(bits)).to_bits();
        let same: fn(f64) -> f64 = |value| value;
        let mut wide = Pool { dtype: DType::F64, ..pool.clone() };
        if let Border::Constant(fill) = &mut wide.border {
            *fill = widen(if direction == Direction::Forward { first_input } else { same }, *fill);
        }
        let widen_input = |(n, input): (usize, &Vec<u64>)| match (n, direction) {
            (1, Direction::BackwardFromIndices) => input.clone(),
            _ => input.iter().map(|&bits| widen(if n == 0 { first_input } else { same }, bits)).collect(),
        };
        let inputs: Vec<_> = inputs.iter().enumerate().map(widen_input).collect();
        Ok(oracle::run(&wide, direction, &inputs)?.swap_remove(0).into_iter().map(f64::from_bits))
    };
    // Nothing relative can hold among the subnormal numbers.
    let (tolerance, floor) =
        if pool.dtype == DType::F64 { (1e-12, f64::MIN_POSITIVE) } else { (1e-5, f32::MIN_POSITIVE.into()) };
    let bound = |(exact, magnitude): (f64, f64)| {
        let mut scale = if magnitude.is_finite() { magnitude.abs() } else { exact.abs() };
        if let (Reduce::Lp { p, abs: false, .. }, Direction::Forward) = (pool.reduce, direction) {
            // The promise is about the sum. Where signed powers cancel, the root magnifies its error.
            scale = scale.max(exact.abs() * (scale / exact.abs()).powf(p));
        }
        (exact, tolerance * scale + floor)
    };
    Ok(run(|value| value)?.zip(run(f64::abs)?).map(bound).collect())
}

/// Zeros of either sign are equal, and so are all NaNs.
fn is_equal(dtype: DType, got: u64, expected: u64) -> bool {
    got == expected || (dtype.is_float() && is_near(dtype, got, dtype.decode_float(expected), 0.0))
}

fn is_near(dtype: DType, got: u64, exact: f64, slack: f64) -> bool {
    let (got, round) = (dtype.decode_float(got), |value| dtype.decode_float(dtype.encode_float(value)));
    match exact.is_finite() {
        true => (round(exact - slack)..=round(exact + slack)).contains(&got),
        false => got == exact || (got.is_nan() && exact.is_nan()),
    }
}

fn show(dtype: DType, bits: u64) -> String {
    if dtype.is_float() { format!("{:?}", dtype.decode_float(bits)) } else { dtype.decode_int(bits).to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Description;

    fn accepts(description: Description, x: &[f64], y: f64) -> bool {
        let pool = description.shape([x.len()]).kernel("global").pool().unwrap();
        let encode = |values: &[f64]| vec![values.iter().map(|&value| pool.dtype.encode_float(value)).collect()];
        compare(&pool, Direction::Forward, &encode(x), &encode(&[y])).is_ok()
    }

    #[test]
    fn sums_are_judged_against_their_absolute_values() {
        assert!(accepts(Description::sum(), &[1000.0, -1000.0], 0.019));
        assert!(!accepts(Description::sum(), &[1000.0, -1000.0], 0.021));
        assert!(!accepts(Description::sum(), &[1.0, 2.0], f64::NAN));
        assert!(!accepts(Description::sum(), &[1.0, f64::INFINITY], 1e38));
    }

    #[test]
    fn half_precision_rounds_once() {
        assert!(accepts(Description::sum().dtype("f16"), &[2048.0, 1.0, 1.0], 2050.0));
        assert!(!accepts(Description::sum().dtype("f16"), &[2048.0, 1.0, 1.0], 2048.0));
    }

    #[test]
    fn extremes_are_exact_but_for_the_sign_of_zero() {
        assert!(accepts(Description::max(), &[0.0, -0.0], -0.0));
        assert!(!accepts(Description::max(), &[0.0, 1.0], 1.0000001));
        assert!(!accepts(Description::max(), &[f64::NAN, 1.0], 1.0));
    }
}
