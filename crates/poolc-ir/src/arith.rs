//! Lane-wise arithmetic: which types each op takes, and what it gives. The interpreter and the constant folder both
//! evaluate through this file, and code generators must match it bit for bit, NaN payloads aside.
//!
//! `f16` and `bf16` have no arithmetic: they are only moved, cast and converted.

use crate::DType::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Sqrt,
    /// To a whole number, half to even.
    Round,
    /// To a whole number, toward zero.
    Trunc,
    /// The same bits as another type of the same width.
    Bitcast,
    /// The same number as another type. Integers extend by the source's sign and narrow by wrapping; floats round
    /// half to even. A float that is NaN or out of range gives an unspecified `i32`. A NaN gives an unspecified `bf16`
    /// unless its lower half is clear, as it is in any NaN that `Add`, `Sub`, `Mul`, `Div` or `Sqrt` makes of `bf16`s.
    Convert,
    ShiftLeft(u8),
    /// Shifts zeros in.
    ShiftRight(u8),
    /// Shifts the sign in.
    ShiftRightSigned(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// Integer `Add`, `Sub` and `Mul` wrap.
    Add,
    Sub,
    Mul,
    /// For `i16`, as fractions of 2^15: the product, rounded half up. Unspecified for -1 times -1.
    MulFraction,
    /// For `u16`: the upper half of the product.
    MulHigh,
    /// For `i64`: toward zero, wrapping, and 0 when the divisor is 0.
    Div,
    /// `if a > b { a } else { b }`, but NaN if either is. A target may break a tie of zeros either way.
    Max,
    Min,
    And,
    Or,
    Xor,
}

/// Gives a mask: a signed integer of the operands' width with all bits set, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Equal,
    Greater,
    /// Either float is NaN.
    Unordered,
    /// `a > b`, or `a` is NaN.
    Above,
    /// `a < b`, or `a` is NaN.
    Below,
}

impl Unary {
    pub fn accepts(self, from: DType, to: DType) -> bool {
        match self {
            Self::Sqrt | Self::Round | Self::Trunc => from == to && matches!(from, F32 | F64),
            Self::Bitcast => from.bytes() == to.bytes(),
            Self::Convert if !from.is_float() && !to.is_float() => from.bytes() != to.bytes(),
            Self::Convert => {
                let pair = |a, b| (from, to) == (a, b) || (from, to) == (b, a);
                pair(F32, F16) || pair(F32, Bf16) || pair(F32, F64) || pair(I32, F32) || pair(I32, F64)
            }
            Self::ShiftLeft(by) | Self::ShiftRight(by) | Self::ShiftRightSigned(by) => {
                from == to && matches!(from, I16 | U16 | I32 | I64) && usize::from(by) < 8 * from.bytes()
            }
        }
    }

    pub fn apply(self, from: DType, to: DType, a: u64) -> u64 {
        match self {
            Self::Sqrt => to.encode_float(from.decode_float(a).sqrt()),
            Self::Round => to.encode_float(from.decode_float(a).round_ties_even()),
            Self::Trunc => to.encode_float(from.decode_float(a).trunc()),
            Self::Bitcast => a,
            Self::Convert if !from.is_float() => to.encode_int(from.decode_int(a)),
            Self::Convert if !to.is_float() => to.encode_float(from.decode_float(a).round_ties_even()),
            Self::Convert => to.encode_float(from.decode_float(a)),
            Self::ShiftLeft(by) => (a << by) & to.ones(),
            Self::ShiftRight(by) => a >> by,
            Self::ShiftRightSigned(by) => to.encode_int(from.mask().decode_int(a) >> by),
        }
    }
}

impl Binary {
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::And | Self::Or | Self::Xor => true,
            Self::Add | Self::Sub | Self::Max | Self::Min => !matches!(dtype, F16 | Bf16),
            Self::Mul => matches!(dtype, F32 | F64 | I16 | U16 | I32 | I64),
            Self::MulFraction => dtype == I16,
            Self::MulHigh => dtype == U16,
            Self::Div => matches!(dtype, F32 | F64 | I64),
        }
    }

    pub fn apply(self, dtype: DType, a: u64, b: u64) -> u64 {
        // f64 is wide enough that rounding its result to f32 equals f32 arithmetic.
        let arithmetic = |float: fn(f64, f64) -> f64, int: fn(i64, i64) -> i64| match dtype.is_float() {
            true => dtype.encode_float(float(dtype.decode_float(a), dtype.decode_float(b))),
            false => dtype.encode_int(int(dtype.decode_int(a), dtype.decode_int(b))),
        };
        let first_if = |wins: Compare| if wins.apply(dtype, a, b) == 0 { b } else { a };
        match self {
            Self::Add => arithmetic(|a, b| a + b, i64::wrapping_add),
            Self::Sub => arithmetic(|a, b| a - b, i64::wrapping_sub),
            Self::Mul => arithmetic(|a, b| a * b, i64::wrapping_mul),
            Self::MulFraction => dtype.encode_int((dtype.decode_int(a) * dtype.decode_int(b) + (1 << 14)) >> 15),
            Self::MulHigh => (a * b) >> 16,
            Self::Div => arithmetic(|a, b| a / b, |a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
            Self::Max => first_if(Compare::Above),
            Self::Min => first_if(Compare::Below),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
        }
    }
}

impl Compare {
    pub fn accepts(self, dtype: DType) -> bool {
        matches!(dtype, F32 | F64) || (self != Self::Unordered && matches!(dtype, I8 | I16 | I32 | I64))
    }

    pub fn apply(self, dtype: DType, a: u64, b: u64) -> u64 {
        use std::cmp::Ordering::*;
        let order = match dtype.is_float() {
            true => dtype.decode_float(a).partial_cmp(&dtype.decode_float(b)),
            false => Some(dtype.decode_int(a).cmp(&dtype.decode_int(b))),
        };
        let is_nan = order.is_none() && dtype.decode_float(a).is_nan();
        let holds = match self {
            Self::Equal => order == Some(Equal),
            Self::Greater => order == Some(Greater),
            Self::Unordered => order.is_none(),
            Self::Above => order == Some(Greater) || is_nan,
            Self::Below => order == Some(Less) || is_nan,
        };
        if holds { dtype.ones() } else { 0 }
    }
}
