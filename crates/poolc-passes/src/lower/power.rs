//! `x^p` for a constant `p`, with the special cases of C's `pow`, in arithmetic that every vector unit has.

use super::scalar::{Scalar, fraction_bits};
use poolc_ir::{DType, Unary};
use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

/// Up to here, products and square roots are cheaper than a logarithm and an exponential.
const LARGEST_PRODUCT: f64 = 64.0;
/// Any larger power of a finite `f64` is 0, 1 or infinite.
const LARGEST_POWER: f64 = 1e20;

/// `x^p`.
pub fn signed(x: Scalar<'_>, p: f64) -> Scalar<'_> {
    if p.fract() != 0.0 {
        unsigned(x.abs(), p).unless(x.is_below(0.0) & x.exceeds(f64::NEG_INFINITY), f64::NAN)
    } else if p.abs() <= LARGEST_PRODUCT {
        unsigned(x, p)
    } else if p % 2.0 == 0.0 {
        unsigned(x.abs(), p)
    } else {
        unsigned(x.abs(), p) | (x & -0.0)
    }
}

/// `abs(x)^p`.
pub fn absolute(x: Scalar<'_>, p: f64) -> Scalar<'_> {
    if p % 2.0 == 0.0 { signed(x, p) } else { unsigned(x.abs(), p) }
}

/// `x^p` of an `x` that is not negative.
pub fn unsigned(x: Scalar<'_>, p: f64) -> Scalar<'_> {
    if p.abs() > LARGEST_PRODUCT || (4.0 * p).fract() != 0.0 {
        let is_ordinary = x.exceeds(0.0) & x.is_below(f64::INFINITY);
        let special = if p > 0.0 { x } else { x.like(1.0) / x };
        let ordinary = in_thirds(x, p).unwrap_or_else(|| through_logarithm(x, p.clamp(-LARGEST_POWER, LARGEST_POWER)));
        special.unless(is_ordinary, ordinary)
    } else if p < 0.0 {
        x.like(1.0) / product(x, -p)
    } else {
        product(x, p)
    }
}

/// Squares for the binary digits of `p` before the point, and square roots for those after it.
fn product(x: Scalar<'_>, p: f64) -> Scalar<'_> {
    match p {
        0.0 => x.like(1.0),
        1.0 => x,
        _ if p < 1.0 => product(x.unary(Unary::Sqrt), 2.0 * p),
        _ if p % 2.0 == 0.0 => product(x * x, p / 2.0),
        _ => x * product(x, p - 1.0),
    }
}

/// `x^p` of a positive, finite `x`, if `p` is a third or two, of either sign.
fn in_thirds(x: Scalar<'_>, p: f64) -> Option<Scalar<'_>> {
    let is_near = |thirds: &i32| (3.0 * p - f64::from(*thirds)).abs() < 4.0 * f64::EPSILON;
    let thirds = [-2, -1, 1, 2].into_iter().find(is_near)?;
    let (is_subnormal, lift) = (is_subnormal(x), fraction_bits(x.dtype).div_ceil(3) as i32);
    let scale = |exponent: i32| x.like(1.0).unless(is_subnormal, f64::from(exponent).exp2());
    let x = x * scale(3 * lift);
    // Each step of third order triples the digits, and then one of Newton's doubles them. Neither divides.
    let near = (0..x.dtype.bytes() / 4).fold(rough_inverse_cube_root(x), |guess, _| {
        let cube = x * guess * (guess * guess);
        guess * ((cube * (2.0 / 9.0) - 7.0 / 9.0) * cube + 14.0 / 9.0)
    });
    let root = near + near * (1.0 / 3.0) * (x.like(1.0) - x * near * (near * near));
    let power = match thirds {
        -2 => root * root,
        -1 => root,
        1 => x * root * root,
        _ => x * root,
    };
    Some(power * scale(-lift * thirds))
}

/// Within 4%, the bits of `x^(-1/3)` are a constant less a third of the bits of a normal `x`.
fn rough_inverse_cube_root(x: Scalar<'_>) -> Scalar<'_> {
    if x.dtype == DType::F32 {
        let bits = x.cast(DType::I32).to(DType::F32) * (-1.0 / 3.0) + f64::from(0x54a2_32a3);
        return bits.to(DType::I32).cast(DType::F32);
    }
    // The upper half will do. It becomes the fraction of a float in which one unit is 1.
    let base = 2f64.powi(52);
    let upper = ((x.cast(DType::I64) >> 32) | base.to_bits() as i64).cast(DType::F64);
    ((upper * (-1.0 / 3.0) + (base * 4.0 / 3.0 + f64::from(0x553e_f0ff))).cast(DType::I64) << 32).cast(DType::F64)
}

fn is_subnormal(x: Scalar<'_>) -> Scalar<'_> {
    x.is_below((1.0 - bias(x.dtype)).exp2())
}

/// `2^(p * log2(x))` of a positive, finite `x`.
fn through_logarithm(x: Scalar<'_>, p: f64) -> Scalar<'_> {
    let (dtype, shift) = (x.dtype, fraction_bits(x.dtype));
    let is_f32 = dtype == DType::F32;
    let (whole, fraction) = log2(x, if is_f32 { 4 } else { 9 });
    let limit = 2.0 * bias(dtype);
    let logarithm = ((whole + fraction) * p).clamp(2.0 - limit, limit);

    // Adding this rounds to a whole number, and leaves that number plus twice the bias in the low bits.
    let rounder = 1.5 * f64::from(shift).exp2() + limit;
    let biased = logarithm + rounder;
    let rest = if is_f32 {
        // A logarithm near 128 has too few bits after the point. With a 12-bit head of `p`, the first product is exact.
        let head = f64::from(f32::from_bits((p as f32).to_bits() & !0xfff));
        (whole * head - (biased - rounder)) + (whole * (p - head) + fraction * p)
    } else {
        logarithm - (biased - rounder)
    };
    // The degrees are even, so the series is positive even where the clamp leaves a large rest.
    let factorial = |n: i32| (1..=n).map(f64::from).product::<f64>();
    let series = polynomial(rest, if is_f32 { 6 } else { 12 }, |n| LN_2.powi(n) / factorial(n));

    // Two factors reach the subnormal numbers and infinity, which one exponent field cannot.
    let exponent = biased.cast(dtype.mask());
    let half = exponent >> 1;
    series * (half << shift).cast(dtype) * ((exponent - half) << shift).cast(dtype)
}

/// `log2(x)` as a whole number and a part within a half of 0, from that many terms of the series of `atanh`.
fn log2(x: Scalar<'_>, terms: i32) -> (Scalar<'_>, Scalar<'_>) {
    let (dtype, shift) = (x.dtype, fraction_bits(x.dtype));
    let bits_of = |number: f64| dtype.encode_float(number) as i64;
    let unit = f64::from(shift).exp2();
    let is_subnormal = is_subnormal(x);
    let normal = x * x.like(1.0).unless(is_subnormal, unit);

    let bits = normal.cast(dtype.mask()) + (bits_of(1.0) - bits_of(FRAC_1_SQRT_2));
    let significand = ((bits & ((1i64 << shift) - 1)) + bits_of(FRAC_1_SQRT_2)).cast(dtype);
    let offset = unit + bias(dtype);
    let offset = x.like(offset).unless(is_subnormal, offset + f64::from(shift));
    let whole = ((bits >> shift) | bits_of(unit)).cast(dtype) - offset;

    let ratio = (significand - 1.0) / (significand + 1.0);
    (whole, ratio * polynomial(ratio * ratio, terms - 1, |n| 2.0 / LN_2 / f64::from(2 * n + 1)))
}

/// Estrin's scheme: pairs of terms are independent, where Horner's would make each wait for the one before.
fn polynomial(x: Scalar<'_>, degree: i32, coefficient: impl Fn(i32) -> f64) -> Scalar<'_> {
    // The constant term is added last, which rounds least.
    let (mut terms, mut power): (Vec<_>, _) = ((1..=degree).map(|n| x.like(coefficient(n))).collect(), x);
    while terms.len() > 1 {
        terms = terms.chunks(2).map(|pair| pair.get(1).map_or(pair[0], |&high| high * power + pair[0])).collect();
        power = power * power;
    }
    terms[0] * x + coefficient(0)
}

/// What a float's exponent field holds for 1.
fn bias(dtype: DType) -> f64 {
    (dtype.encode_float(1.0) >> fraction_bits(dtype)) as f64
}
