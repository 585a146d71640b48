//! How many cells a window has: the divisor of a mean, forward and backward, and the test for an empty window.

use super::scalar::{Builder, Scalar};
use poolc_ir::pool::{Axis, Border, Divisor, Pool};
use poolc_ir::{DType, Expr, Taps};
use std::ops::Range;

/// A number for each output cell: a constant times the tap counts of some axes.
pub struct Count {
    fixed: f64,
    varying: Vec<Factor>,
    /// No cell's count is larger in magnitude.
    pub most: f64,
}

struct Factor {
    axis: usize,
    taps: Taps,
    may_be_zero: bool,
}

impl Count {
    /// The taps that meet data, or fold to some.
    pub fn real(pool: &Pool) -> Self {
        match pool.border {
            Border::Fold(_) => Self::divisor(pool, Divisor::Padded),
            _ => Self::within(pool, |axis| 0..axis.extent),
        }
    }

    /// The divisor of a window without skipped NaNs.
    pub fn divisor(pool: &Pool, divisor: Divisor) -> Self {
        match divisor {
            Divisor::Summed => Self::real(pool),
            Divisor::Padded => Self::within(pool, padded_cells),
            Divisor::Constant(fixed) => Self { fixed, varying: vec![], most: fixed.abs() },
        }
    }

    fn within(pool: &Pool, cells: impl Fn(&Axis) -> Range<i64>) -> Self {
        let mut count = Self { fixed: 1.0, varying: vec![], most: 1.0 };
        for (n, axis) in pool.axes.iter().enumerate() {
            let (span, cells) = (axis.span(), cells(axis));
            let length = cells.end - cells.start;
            let taps = Taps::clipped(span, cells);
            let [first, last] = [0, axis.outputs() - 1].map(|output| taps.count(&output.into()).constant);
            let is_full = span.divisor == 1 && first.min(last) == span.most_taps();
            if is_full || axis.outputs() == 1 {
                count.fixed *= first as f64;
                count.most *= first as f64;
            } else {
                let may_be_zero = taps.may_miss(axis.outputs());
                count.varying.push(Factor { axis: n, taps, may_be_zero });
                count.most *= span.most_taps().min((length + span.step - 1) / span.step) as f64;
            }
        }
        count
    }

    /// The count, if every cell has the same.
    pub fn constant(&self) -> Option<f64> {
        (self.varying.is_empty() || self.fixed == 0.0).then_some(self.fixed)
    }

    pub fn may_be_zero(&self) -> bool {
        self.fixed == 0.0 || self.varying.iter().any(|factor| factor.may_be_zero)
    }

    /// Outer axes come first, so that the partial products are invariant in the inner loops.
    pub fn value<'f>(&self, f: &'f Builder, dtype: DType) -> Scalar<'f> {
        let fixed = f.number(dtype, self.fixed);
        self.varying.iter().fold(fixed, |product, factor| factor.count(f, dtype).scaled(product))
    }

    /// `scale / count`, and NaN for a constant 0. One division rounds least, and mostly folds or leaves the loops.
    pub fn reciprocal<'f>(&self, f: &'f Builder, dtype: DType, scale: f64) -> Scalar<'f> {
        match self.constant() {
            Some(count) => f.number(dtype, if count == 0.0 { f64::NAN } else { scale / count }),
            None => f.number(dtype, scale) / self.value(f, dtype),
        }
    }

    /// `value`, or `empty` where the count is 0.
    pub fn unless_zero<'f>(&self, value: Scalar<'f>, empty: impl FnOnce() -> Scalar<'f>) -> Scalar<'f> {
        if self.fixed == 0.0 {
            return empty();
        }
        let dtype = counting_type(value.dtype, self.most);
        let hollow = self.varying.iter().filter(|factor| factor.may_be_zero);
        let is_zero = hollow.map(|factor| factor.count(value.builder, dtype).equals(0)).reduce(|a, b| a | b);
        is_zero.map_or(value, |is_zero| value.unless(is_zero, empty()))
    }
}

/// Whether a window has a tap in the padding, as a mask that suits `dtype`. `None` if the op has no padding.
pub fn meets_padding<'f>(f: &'f Builder, pool: &Pool, dtype: DType) -> Option<Scalar<'f>> {
    let dtype = counting_type(dtype, pool.axes.iter().map(|axis| axis.span().most_taps()).max()? as f64);
    let on_axis = |(n, axis): (usize, &Axis)| {
        let count = |cells| f.node(dtype, Expr::Count(n, Box::new(Taps::clipped(axis.span(), cells))));
        count(padded_cells(axis)).exceeds(count(0..axis.extent))
    };
    let on_any =
        pool.axes.iter().enumerate().filter(|(_, axis)| axis.pads() != (0, 0)).map(on_axis).reduce(|a, b| a | b)?;
    Some(Count::within(pool, padded_cells).unless_zero(on_any, || on_any.like(0)))
}

fn padded_cells(axis: &Axis) -> Range<i64> {
    -axis.pads().0..axis.extent + axis.pads().1
}

/// For counts up to `most` that select among values of this type.
fn counting_type(selected: DType, most: f64) -> DType {
    if selected.bytes() == 8 || most > i32::MAX.into() { DType::I64 } else { DType::I32 }
}

impl Factor {
    fn count<'f>(&self, f: &'f Builder, dtype: DType) -> Scalar<'f> {
        f.node(dtype, Expr::Count(self.axis, Box::new(self.taps.clone())))
    }
}
