//! Conversions between `f32` and the 16-bit floats, on their bits. Narrowing rounds half to even.

use crate::emit::Emitter;
use poolc_ir::Binary::{self, Add, And, Min, Mul, Or, Sub};
use poolc_ir::DType::{F32, I32, U16};
use poolc_ir::Unary::{Bitcast, Convert, ShiftLeft, ShiftRight};
use poolc_ir::{Compare, Expr, Value};

const F32_INFINITY: u64 = 0x7f80_0000;
const F16_INFINITY: u64 = 0x7c00;
/// How many more fraction bits `f32` has than `f16`.
const EXTRA_BITS: u8 = 13;
/// The difference of the exponent biases, in the place of an `f32` exponent.
const REBIAS: u64 = (127 - 15) << 23;

fn with(code: &mut Emitter, op: Binary, a: Value, bits: u64) -> Value {
    let constant = code.splat(code.func.type_of(a), bits);
    code.binary(op, a, constant)
}

/// `if bits > limit { a } else { b }`
fn if_above(code: &mut Emitter, bits: Value, limit: u64, a: Value, b: Value) -> Value {
    let ty = code.func.type_of(bits);
    let limit = code.splat(ty, limit);
    let above = code.emit(ty, Expr::Compare(Compare::Greater, bits, limit));
    code.emit(ty, Expr::Select(above, a, b))
}

fn widen(code: &mut Emitter, half: Value) -> Value {
    let bits = code.unary(Bitcast, U16, half);
    code.unary(Convert, I32, bits)
}

/// What rounds `bits >> by` half to even. It takes no shift, since those compete with shuffles.
fn nudge(code: &mut Emitter, bits: Value, by: u8) -> Value {
    let (ty, last_kept) = (code.func.type_of(bits), with(code, And, bits, 1 << by));
    let zero = code.splat(ty, 0);
    let is_even = code.emit(ty, Expr::Compare(Compare::Equal, last_kept, zero));
    let nudged = with(code, Add, bits, 1 << (by - 1));
    code.binary(Add, nudged, is_even)
}

pub fn from_bf16(code: &mut Emitter, half: Value) -> Value {
    let bits = widen(code, half);
    code.unary(ShiftLeft(16), I32, bits)
}

pub fn to_bf16(code: &mut Emitter, float: Value) -> Value {
    let bits = code.unary(Bitcast, I32, float);
    let rounded = nudge(code, bits, 16);
    let half = code.unary(ShiftRight(16), I32, rounded);
    code.unary(Convert, U16, half)
}

pub fn from_f16(code: &mut Emitter, half: Value) -> Value {
    let bits = widen(code, half);
    let magnitude = with(code, And, bits, 0x7fff);
    let shifted = code.unary(ShiftLeft(EXTRA_BITS), I32, magnitude);
    let small = code.unary(Bitcast, F32, shifted);
    // Multiplying, unlike adding to the exponent, is right for subnormals too.
    let finite = with(code, Mul, small, REBIAS + (127 << 23));
    let finite = code.unary(Bitcast, I32, finite);
    let special = with(code, Or, shifted, F32_INFINITY);
    let unsigned = if_above(code, magnitude, F16_INFINITY - 1, special, finite);
    let sign = code.binary(Sub, bits, magnitude);
    let sign = code.unary(ShiftLeft(16), I32, sign);
    code.binary(Or, unsigned, sign)
}

pub fn to_f16(code: &mut Emitter, float: Value) -> Value {
    const ONE_HALF: u64 = 0x3f00_0000;
    let bits = code.unary(Bitcast, I32, float);
    let magnitude = with(code, And, bits, 0x7fff_ffff);
    let rebiased = with(code, Sub, magnitude, REBIAS);
    let normal = nudge(code, rebiased, EXTRA_BITS);
    let normal = code.unary(ShiftRight(EXTRA_BITS), I32, normal);
    let normal = with(code, Min, normal, F16_INFINITY);
    // Next to 0.5, an f32 steps as an f16 subnormal does, so the addition rounds.
    let absolute = code.unary(Bitcast, F32, magnitude);
    let aligned = with(code, Add, absolute, ONE_HALF);
    let aligned = code.unary(Bitcast, I32, aligned);
    let subnormal = with(code, Sub, aligned, ONE_HALF);
    let number = if_above(code, magnitude, REBIAS + (1 << 23) - 1, normal, subnormal);
    let nan = code.splat(code.func.type_of(bits), 0x7e00);
    let unsigned = if_above(code, magnitude, F32_INFINITY, nan, number);
    let sign = code.binary(Sub, bits, magnitude);
    let sign = code.unary(ShiftRight(16), I32, sign);
    let half = code.binary(Or, unsigned, sign);
    code.unary(Convert, U16, half)
}
