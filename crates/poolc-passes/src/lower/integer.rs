//! Exact sums and means of integers, in the narrowest arithmetic that the bounds allow.

use super::chain::{Chain, Reduction, Tensor};
use super::count::Count;
use super::scalar::{Builder, ROUNDER, Scalar, fraction_bits, single, tuple};
use crate::Error;
use poolc_ir::DType::{self, *};
use poolc_ir::pool::{Divisor, Pool};
use poolc_ir::{Binary, Reducer, Unary};

/// An `i64` is divided as two limbs of this width.
const LIMB_BITS: u32 = 32;
/// Beyond this, 16 bits are too few to divide a sum of bytes.
const MOST_SHORT_DIVISOR: i64 = 256;
/// Up to here, an `f64` quotient of about a limb's size is nearer to the true one than to a false tie.
const MOST_FLOAT_DIVISOR: f64 = (1 << 16) as f64;
const MAX_TAPS: f64 = (1u64 << 31) as f64;
const MAX_DIVISOR: f64 = (1u64 << 53) as f64;

/// The border of `pool` must not need a copy, here and in [`mean`].
pub fn sum(chain: &mut Chain, pool: &Pool, x: &Tensor, y: &Tensor) {
    let accumulator = accumulator(pool, 0.0, &[U8, I16, U16, I32]).unwrap_or(I64);
    let map = single(|f| x.param(f, 0).to(accumulator));
    chain.reduce_into(Reduction::of_windows(Reducer::Sum, &[x], pool, map), y);
}

pub fn mean(
    chain: &mut Chain,
    pool: &Pool,
    divisor: Divisor,
    truncate: bool,
    x: &Tensor,
    y: &Tensor,
) -> Result<(), Error> {
    let (taps, count) = (Count::real(pool).most, Count::divisor(pool, divisor));
    if count.most >= MAX_DIVISOR {
        return Err(Error::Limit(format!("an integer average's divisor of {} is past the limit of 2^53", count.most)));
    }
    if count.most == 0.0 {
        chain.fill_with_zeros(y);
        return Ok(());
    }
    // Rounding by a shift adds half the divisor first.
    let accumulator = accumulator(pool, count.most / 2.0, &[I16, U16, I32, I64]).filter(|_| pool.dtype != I64);
    if accumulator.is_none() && taps >= MAX_TAPS {
        let dtype = pool.dtype;
        return Err(Error::Limit(format!("an {dtype} average of {taps} cells is past the limit of 2^31")));
    }
    let saturates = matches!(divisor, Divisor::Constant(constant) if constant < taps);
    let mean = Mean { dtype: pool.dtype, taps, count, truncate, saturates };
    let map = tuple(|f| match accumulator {
        Some(accumulator) => vec![x.param(f, 0).to(accumulator)],
        None => vec![limbs(x.param(f, 0))[0], x.param(f, 0)],
    });
    let finish = single(|f| match accumulator {
        Some(accumulator) => {
            let sum = f.param(0, accumulator);
            mean.with_shortcut(sum, mean.of_sum(sum).to(y.dtype))
        }
        None => mean.of_limbs(f.param(0, I64), f.param(1, I64)).to(y.dtype),
    });
    chain.reduce(Reduction::of_windows(Reducer::Sum, &[x], pool, map), &[], vec![(y, finish)]);
    Ok(())
}

/// The first candidate that holds any window's sum plus `headroom`.
fn accumulator(pool: &Pool, headroom: f64, candidates: &[DType]) -> Option<DType> {
    let taps = Count::real(pool).most.max(1.0) as i64;
    candidates.iter().copied().find(|candidate| candidate.holds_sum(pool.dtype, taps, headroom as i64))
}

/// The signed high limb and the unsigned low limb.
fn limbs(value: Scalar<'_>) -> [Scalar<'_>; 2] {
    [value.unary(Unary::ShiftRightSigned(LIMB_BITS as u8)), value & ((1i64 << LIMB_BITS) - 1)]
}

/// Negates `value` where `mask` is set.
fn negate_where<'f>(mask: Scalar<'f>, value: Scalar<'f>) -> Scalar<'f> {
    (value ^ mask) - mask
}

/// The quotient and the remainder of whole numbers from 0 up to 2^52. No vector unit divides integers.
fn divide_as_floats<'f>(dividend: Scalar<'f>, divisor: Scalar<'f>) -> (Scalar<'f>, Scalar<'f>) {
    // Such a number is the fraction of a float in which one unit is 1.
    let base = 2f64.powi(52);
    let [dividend, divisor] = [dividend, divisor].map(|whole| (whole | base.to_bits() as i64).cast(F64) - base);
    let quotient = (dividend / divisor).unary(Unary::Trunc);
    [quotient, dividend - quotient * divisor].map(|float| (float + base).cast(I64) ^ base.to_bits() as i64).into()
}

/// Rounds a quotient by its remainder.
fn half_to_even<'f>(quotient: Scalar<'f>, rest: Scalar<'f>, divisor: Scalar<'f>) -> Scalar<'f> {
    quotient - (rest + rest + (quotient & 1)).exceeds(divisor)
}

/// The last step of a mean. Its results may be wider than `dtype`, and are right once they wrap to it.
struct Mean {
    dtype: DType,
    /// No window sums more values.
    taps: f64,
    count: Count,
    truncate: bool,
    /// Whether a quotient can leave the range of `dtype`.
    saturates: bool,
}

impl Mean {
    fn of_sum<'f>(&self, sum: Scalar<'f>) -> Scalar<'f> {
        let bits = 8 * self.dtype.bytes() as i32;
        let is_exact_in = |float| self.count.most <= 2f64.powi(fraction_bits(float) as i32 - 2 - bits);
        match self.power_of_two() {
            Some(1) if !self.saturates => sum,
            _ if self.truncate => self.by_division(sum.to(I64), None),
            Some(divisor) if !self.saturates => Self::by_shift(sum, divisor.ilog2()),
            // A rounded quotient is further from a false tie than from the true one. The sum is exact in 24 bits.
            _ if !is_exact_in(F32) && !self.saturates && self.count.most < 2f64.powi(24 - bits) => {
                (sum.to(F32) / self.divisor(sum.builder, F32)).to(I32)
            }
            _ if sum.dtype != I64 => match [F32, F64].into_iter().find(|&float| is_exact_in(float)) {
                Some(float) => self.by_reciprocal(sum.to(float)),
                None => self.by_division(sum.to(I64), None),
            },
            _ if is_exact_in(F64) && self.taps <= 2f64.powi(51 - bits) => self.by_reciprocal(sum.to_f64()),
            _ => self.by_division(sum, None),
        }
    }

    /// From the sum of the high limbs, and the sum of the values, which has wrapped.
    fn of_limbs<'f>(&self, high: Scalar<'f>, wrapped: Scalar<'f>) -> Scalar<'f> {
        let low = wrapped - (high << LIMB_BITS);
        if self.truncate || self.saturates || self.count.most > MOST_FLOAT_DIVISOR {
            return self.by_division(high, Some(low));
        }
        if let Some(by) = self.power_of_two().map(u64::ilog2).filter(|&by| by > 0) {
            return (high << (LIMB_BITS - by)) + Self::by_shift(low, by);
        }
        // The first digit need only be near, for the second makes up for it. That one decides a tie, being the lower.
        let divisor = self.divisor(high.builder, F64);
        let leading = high.to_f64() * (divisor.like(1.0) / divisor) + ROUNDER;
        let taken = ((leading - ROUNDER) * divisor + ROUNDER).cast(I64) << LIMB_BITS;
        let trailing = ((wrapped - taken).to_f64() / divisor + ROUNDER).cast(I64) - ROUNDER.to_bits() as i64;
        (leading.cast(I64) << LIMB_BITS) + trailing
    }

    fn power_of_two(&self) -> Option<u64> {
        self.count.constant().map(|count| count as u64).filter(|count| count.is_power_of_two())
    }

    /// Whether a limb times the taps and the divisor together is below 2^52.
    fn fits_floats(&self) -> bool {
        self.taps.max(self.count.most) <= 2f64.powi(51 - LIMB_BITS as i32)
    }

    /// Most windows have the greatest count. A block of only those keeps just the shortcut, once its count is known.
    fn with_shortcut<'f>(&self, sum: Scalar<'f>, mean: Scalar<'f>) -> Scalar<'f> {
        let divisor = self.count.constant().unwrap_or(self.count.most) as i64;
        let is_short = sum.dtype.bytes() == 2 && (2..=MOST_SHORT_DIVISOR).contains(&divisor);
        if !is_short || self.truncate || self.saturates {
            return mean;
        }
        let short = match divisor.count_ones() {
            1 => Self::by_shift(sum, divisor.ilog2()),
            _ => self.by_product(sum, divisor),
        };
        let short = short.to(mean.dtype);
        match self.count.constant() {
            Some(_) => short,
            None => mean.unless(self.count.value(sum.builder, I32).equals(divisor), short),
        }
    }

    /// Of a sum of bytes, in 16 bits.
    fn by_product<'f>(&self, sum: Scalar<'f>, divisor: i64) -> Scalar<'f> {
        let by_fraction = (sum.dtype == I16).then(|| self.by_fraction(sum, divisor)).flatten();
        let half_up = by_fraction.unwrap_or_else(|| self.by_high_half(sum.cast(U16), divisor).cast(I16));
        if divisor % 2 == 1 {
            return half_up;
        }
        half_up - (half_up & 1 & (half_up * divisor).equals(sum.cast(I16) + divisor / 2))
    }

    /// Rounds half up. Of the two nearest reciprocals, one is always near enough for any `u16`: the upper as it is, or
    /// the lower once 1 is added to the dividend.
    fn by_high_half<'f>(&self, sum: Scalar<'f>, divisor: i64) -> Scalar<'f> {
        let (shift, least) = (divisor.ilog2(), self.dtype.range().0);
        let (lower, rest) = ((1 << (16 + shift)) / divisor, (1 << (16 + shift)) % divisor);
        let (reciprocal, bias) = if rest <= 1 << shift { (lower, 1) } else { (lower + 1, 0) };
        let raised = (sum + (divisor / 2 + bias - least * divisor)).binary(Binary::MulHigh, reciprocal) >> shift;
        if least == 0 { raised } else { raised + least }
    }

    /// `((sum + bias) * fraction) >> shift`, if some such numbers round every sum half up. Often that is one step.
    fn by_fraction<'f>(&self, sum: Scalar<'f>, divisor: i64) -> Option<Scalar<'f>> {
        let ((least, greatest), half) = (self.dtype.range(), divisor / 2);
        let sums = |mean: i64| [mean * divisor - half, (mean + 1) * divisor - half - 1];
        // The result never falls as the sum rises, so it is enough to try the ends of each mean's range of sums.
        let is_right = |&(shift, fraction, bias): &(u8, i64, i64)| {
            let mean_of = |sum: i64| {
                let sum = sum.clamp(least * divisor, greatest * divisor) + bias;
                let product = Binary::MulFraction.apply(I16, I16.encode_int(sum), I16.encode_int(fraction));
                I16.decode_int(product) >> shift
            };
            let means = [least, greatest].into_iter().chain(least..greatest);
            means.into_iter().all(|mean| sums(mean).map(mean_of) == [mean; 2])
        };
        let options = (0..=divisor.ilog2() as u8).flat_map(|shift| {
            let below = (1 << (15 + shift)) / divisor;
            itertools::iproduct!([shift], [below, below + 1], 0..=half)
        });
        let (shift, fraction, bias) = options.into_iter().find(is_right)?;
        let product = if bias == 0 { sum } else { sum + bias }.binary(Binary::MulFraction, fraction);
        Some(if shift == 0 { product } else { product.unary(Unary::ShiftRightSigned(shift)) })
    }

    fn by_shift(sum: Scalar<'_>, by: u32) -> Scalar<'_> {
        let rounded = sum + ((1i64 << (by - 1)) - 1) + ((sum >> by) & 1);
        if sum.dtype.is_unsigned() { rounded >> by } else { rounded.unary(Unary::ShiftRightSigned(by as u8)) }
    }

    /// With `b` bits in `dtype` and `f` in the float's fraction, the product is within `2^(b-f)` of the quotient.
    /// Adding `3 * 2^b` rounds it to a multiple of twice that, so a tie becomes exact again, while a divisor of at most
    /// `2^(f-2-b)` keeps every other quotient off the ties.
    fn by_reciprocal<'f>(&self, sum: Scalar<'f>) -> Scalar<'f> {
        let mut quotient = sum * (sum.like(1.0) / self.divisor(sum.builder, sum.dtype));
        if self.saturates {
            let (least, greatest) = self.dtype.range();
            quotient = quotient.clamp(least, greatest);
        }
        if self.count.constant().is_some_and(|divisor| divisor % 2.0 != 0.0) {
            return quotient.to(I32);
        }
        let snap = 3.0 * 2f64.powi(8 * self.dtype.bytes() as i32);
        // Narrowing drops the constant, but it must not overflow the `i32` on the way.
        if self.dtype == I32 { quotient + snap - snap } else { quotient + snap }.to(I32)
    }

    /// Long division of `high`, or of two limbs, in digits short enough to follow a remainder in an `i64`.
    fn by_division<'f>(&self, high: Scalar<'f>, low: Option<Scalar<'f>>) -> Scalar<'f> {
        let mut divisor = self.divisor(high.builder, I64);
        let mut is_negative = low.map_or(high, |low| high + limbs(low)[0]).sign();
        let low = low.map(|low| limbs(negate_where(is_negative, low)));
        let high = negate_where(is_negative, high);
        let high = low.map_or(high, |[carry, _]| high + carry);
        if let Some(constant) = self.count.constant().filter(|&constant| constant < 0.0) {
            (divisor, is_negative) = (divisor.like(-constant), is_negative ^ -1);
        }

        let divide = |dividend: Scalar<'f>| match self.fits_floats() {
            true => divide_as_floats(dividend, divisor),
            false => (dividend / divisor, dividend - dividend / divisor * divisor),
        };
        let (leading, mut rest) = divide(high);
        let mut quotient = leading;
        if let Some([_, low]) = low {
            let width = (61 - (self.count.most as u64).ilog2()).min(LIMB_BITS);
            let width = 1 << width.ilog2();
            for shift in (0..LIMB_BITS).step_by(width as usize).rev() {
                let part = (rest << width) | ((low >> shift) & ((1i64 << width) - 1));
                let (digit, remainder) = divide(part);
                (quotient, rest) = ((quotient << width) | digit, remainder);
            }
        }
        if !self.truncate {
            quotient = half_to_even(quotient, rest, divisor);
        }

        let (mean, (least, greatest)) = (negate_where(is_negative, quotient), self.dtype.range());
        match (self.saturates, low) {
            (false, _) => mean,
            (true, None) => mean.clamp(least, greatest),
            (true, Some(_)) => {
                let overflows = leading.exceeds(greatest >> LIMB_BITS) | quotient.sign();
                mean.unless(overflows, is_negative ^ greatest)
            }
        }
    }

    /// A window whose count is 0 sums to 0, so any divisor gives its mean.
    fn divisor<'f>(&self, f: &'f Builder, dtype: DType) -> Scalar<'f> {
        let count = self.count.value(f, dtype);
        if self.count.may_be_zero() { count.binary(Binary::Max, 1) } else { count }
    }
}
