//! Integers that order as floats do. Their extreme takes one instruction, where that of the floats would take several.

use super::extreme::Extreme;
use super::scalar::{Scalar, fraction_bits};
use poolc_ir::DType::{Bf16, F16};
use poolc_ir::pool::Axis;

/// Keys cost more to make than one step that skips NaN. They pay where each cell lies in more windows than this.
const KEYED_WINDOWS: f64 = 16.0;

#[derive(Clone, Copy)]
pub struct Keys {
    /// NaNs lie beyond both infinities. This wraps one end's round to the other, so that they all win or all lose.
    offset: i64,
    are_signed: bool,
}

impl Keys {
    /// `None` if the extreme is better off with its own type.
    pub fn of(extreme: Extreme) -> Option<Self> {
        let pool = extreme.pool;
        let windows = |axis: &Axis| axis.span().most_taps() as f64 * axis.outputs() as f64 / axis.extent as f64;
        let overlaps = || pool.axes.iter().map(windows).product::<f64>() > KEYED_WINDOWS;
        (matches!(pool.dtype, F16 | Bf16) || (extreme.skips_nan() && overlaps())).then(|| {
            let nans = (1 << fraction_bits(pool.dtype)) - 1;
            Self { offset: if extreme.largest == extreme.skips_nan() { nans } else { -nans }, are_signed: !extreme.abs }
        })
    }

    /// From the bits of a float.
    pub fn encode(self, bits: Scalar<'_>) -> Scalar<'_> {
        (if self.are_signed { flip_negatives(bits) } else { bits }) + self.offset
    }

    pub fn decode(self, key: Scalar<'_>) -> Scalar<'_> {
        flip_negatives(key - self.offset)
    }
}

/// It is its own inverse.
fn flip_negatives(bits: Scalar<'_>) -> Scalar<'_> {
    bits ^ (bits.sign() >> 1)
}
