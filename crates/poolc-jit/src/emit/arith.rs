//! Expressions. The forms here are the ones that Cranelift turns into the fewest instructions.

use super::{Emitter, Nans, VECTOR_BYTES, integer_vector, vector_type};
use crate::{Error, Result};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{self, InstBuilder};
use poolc_ir::{Affine, Binary, Compare, DType, Expr, Type, Unary, Value};
use std::array;

impl<'a> Emitter<'a> {
    pub(super) fn expr(&mut self, expr: &Expr, ty: Type) -> Result<ir::Value> {
        let size = ty.dtype.bytes();
        Ok(match *expr {
            // The lanes repeat to fill the register, so that the spare ones raise no exception of their own.
            Expr::Const(ref lanes) => {
                let bytes = array::from_fn(|at| lanes[at / size % ty.lanes].to_le_bytes()[at % size]);
                self.constant(vector_type(ty.dtype), bytes)
            }
            Expr::Index(ref index) => self.splat_index(index, ty.dtype),
            Expr::Load(ref access) => self.load(access, ty),
            Expr::Unary(op, a) => self.unary(op, a, ty)?,
            Expr::Binary(op, a, b) => self.binary(op, a, b, ty),
            Expr::Compare(op, a, b) => self.compare(op, a, b),
            Expr::Select(mask, a, b) => self.select(mask, a, b, ty),
            Expr::Shuffle(a, b, ref picks) => {
                let place = |pick: usize| pick / ty.lanes * VECTOR_BYTES + pick % ty.lanes * size;
                self.shuffle(self.bits(a), self.bits(b), ty, |lane| picks[lane].map(|pick| place(pick.into())))
            }
            Expr::Part(a, n) => self.shuffle(self.bits(a), self.bits(a), ty, |lane| Some(n * ty.bytes() + lane * size)),
            Expr::Param(_) | Expr::Position(_) | Expr::Target(_) | Expr::Count(..) => {
                unreachable!("verified IR holds no formula")
            }
        })
    }

    fn definition(&self, value: Value) -> Option<&'a Expr> {
        self.definitions[value.0 as usize]
    }

    fn splat_index(&mut self, index: &Affine, dtype: DType) -> ir::Value {
        let (word, vector) = (self.index(index), vector_type(dtype));
        let lane = match dtype {
            DType::I64 => word,
            DType::I32 => self.builder.ins().ireduce(I32, word),
            _ => self.builder.ins().fcvt_from_sint(vector.lane_type(), word),
        };
        self.builder.ins().splat(vector, lane)
    }

    fn unary(&mut self, op: Unary, value: Value, to: Type) -> Result<ir::Value> {
        let from = self.func.type_of(value).dtype;
        match op {
            Unary::Bitcast => return Ok(self.bits(value)),
            Unary::Convert if !from.is_float() && !to.dtype.is_float() => return Ok(self.resize(value, to)),
            _ => {}
        }
        let a = self.typed(value);
        let ins = self.builder.ins();
        Ok(match (op, from, to.dtype) {
            (Unary::Sqrt, ..) => ins.sqrt(a),
            (Unary::Round, ..) => ins.nearest(a),
            (Unary::Trunc, ..) => ins.trunc(a),
            (Unary::ShiftLeft(by), ..) => ins.ishl_imm_u(a, i64::from(by)),
            (Unary::ShiftRight(by), ..) => ins.ushr_imm_u(a, i64::from(by)),
            (Unary::ShiftRightSigned(by), ..) => ins.sshr_imm_u(a, i64::from(by)),
            (_, DType::F32, DType::F64) => ins.fvpromote_low(a),
            (_, DType::F64, DType::F32) => ins.fvdemote(a),
            (_, DType::I32, DType::F32) => ins.fcvt_from_sint(F32X4, a),
            (_, DType::I32, DType::F64) => {
                let wide = ins.swiden_low(a);
                self.builder.ins().fcvt_from_sint(F64X2, wide)
            }
            (_, _, DType::I32) => self.float_to_i32(value, a),
            (_, from, to) => return Err(Error::Argument(format!("Cranelift cannot convert {from} to {to}"))),
        })
    }

    fn float_to_i32(&mut self, value: Value, a: ir::Value) -> ir::Value {
        let is_whole = matches!(self.definition(value), Some(Expr::Unary(Unary::Round | Unary::Trunc, _)));
        let (whole, ty) = (if is_whole { a } else { self.builder.ins().nearest(a) }, self.type_of(a).as_truthy());
        let ins = self.builder.ins();
        let integers = if self.is_x86 { ins.x86_cvtt2dq(ty, whole) } else { ins.fcvt_to_sint_sat(ty, whole) };
        if ty == I32X4 {
            return integers;
        }
        let zero = self.constant(I64X2, [0; VECTOR_BYTES]);
        self.builder.ins().snarrow(integers, zero)
    }

    /// Converts between integers of different widths.
    fn resize(&mut self, value: Value, to: Type) -> ir::Value {
        let from = self.func.type_of(value);
        let (old, new) = (from.dtype.bytes(), to.dtype.bytes());
        if new < old {
            return self.shuffle(self.bits(value), self.bits(value), to, |lane| Some(lane * old));
        }
        let (source, offset) = match self.definition(value) {
            Some(&Expr::Part(whole, n)) => (whole, n * from.bytes()),
            _ => (value, 0),
        };
        if from.dtype.is_unsigned() && (offset > 0 || new > 2 * old) {
            // One table look-up does all the steps. An index with its top bit set gives 0.
            let pick = |at: usize| if at % new < old { (offset + at / new * old + at % new) as u8 } else { 0x80 };
            let (source, picks) = (self.cast(self.bits(source), I8X16), self.constant(I8X16, array::from_fn(pick)));
            let ins = self.builder.ins();
            return if self.is_x86 { ins.x86_pshufb(source, picks) } else { ins.swizzle(source, picks) };
        }
        (old.ilog2()..new.ilog2()).fold(self.typed(value), |narrow, _| match from.dtype.is_unsigned() {
            true => self.builder.ins().uwiden_low(narrow),
            false => self.builder.ins().swiden_low(narrow),
        })
    }

    fn binary(&mut self, op: Binary, a: Value, b: Value, ty: Type) -> ir::Value {
        let (a, b) = match op {
            Binary::And | Binary::Or | Binary::Xor => {
                (self.bits(a), self.cast(self.bits(b), self.type_of(self.bits(a))))
            }
            _ => (self.typed(a), self.typed(b)),
        };
        let ins = self.builder.ins();
        match (op, ty.dtype.is_float(), ty.dtype.is_unsigned()) {
            (Binary::And, ..) => ins.band(a, b),
            (Binary::Or, ..) => ins.bor(a, b),
            (Binary::Xor, ..) => ins.bxor(a, b),
            (Binary::Add, true, _) => ins.fadd(a, b),
            (Binary::Sub, true, _) => ins.fsub(a, b),
            (Binary::Mul, true, _) => ins.fmul(a, b),
            (Binary::Div, true, _) => ins.fdiv(a, b),
            (Binary::Max | Binary::Min, true, _) => self.float_extreme(op == Binary::Max, a, b),
            (Binary::Add, ..) => ins.iadd(a, b),
            (Binary::Sub, ..) => ins.isub(a, b),
            (Binary::Mul, ..) => ins.imul(a, b),
            (Binary::MulFraction, ..) if self.is_x86 => ins.x86_pmulhrsw(a, b),
            (Binary::MulFraction, ..) => ins.sqmul_round_sat(a, b),
            (Binary::MulHigh, ..) => self.multiply_high(a, b),
            (Binary::Div, ..) => (0..ty.lanes as u8).fold(a, |vector, lane| self.divide_lane(vector, b, lane)),
            (Binary::Max, _, true) => ins.umax(a, b),
            (Binary::Min, _, true) => ins.umin(a, b),
            (Binary::Max, ..) => ins.smax(a, b),
            (Binary::Min, ..) => ins.smin(a, b),
        }
    }

    fn multiply_high(&mut self, a: ir::Value, b: ir::Value) -> ir::Value {
        let lows = [a, b].map(|factor| self.builder.ins().uwiden_low(factor));
        let highs = [a, b].map(|factor| self.builder.ins().uwiden_high(factor));
        let [low, high] = [lows, highs].map(|[a, b]| {
            let product = self.builder.ins().imul(a, b);
            self.builder.ins().ushr_imm_u(product, 16)
        });
        self.builder.ins().unarrow(low, high)
    }

    fn float_extreme(&mut self, is_max: bool, a: ir::Value, b: ir::Value) -> ir::Value {
        if !self.is_x86 {
            return if is_max { self.builder.ins().fmax(a, b) } else { self.builder.ins().fmin(a, b) };
        }
        // Exactly this pattern is one `maxps` or `minps`, which gives `b` if either is NaN. `fmax` takes eight.
        let (low, high) = if is_max { (b, a) } else { (a, b) };
        let wins = self.builder.ins().fcmp(FloatCC::LessThan, low, high);
        let wins = self.cast(wins, self.type_of(a));
        let extreme = self.builder.ins().bitselect(wins, a, b);
        self.or_if_nan(extreme, a)
    }

    /// Sets all the bits of the lanes in which `a` is NaN. They are then both a true mask and a NaN.
    fn or_if_nan(&mut self, result: ir::Value, a: ir::Value) -> ir::Value {
        if self.nans == Nans::AssumeNone {
            return result;
        }
        let is_nan = self.builder.ins().fcmp(FloatCC::Unordered, a, a);
        let is_nan = self.cast(is_nan, self.type_of(result));
        self.builder.ins().bor(result, is_nan)
    }

    /// Dividing by 0 or -1 could trap. For both, multiplying gives the answer.
    fn divide_lane(&mut self, dividends: ir::Value, divisors: ir::Value, lane: u8) -> ir::Value {
        let [a, b] = [dividends, divisors].map(|vector| self.builder.ins().extractlane(vector, lane));
        let (shifted, one) = (self.plus(b, 1), self.builder.ins().iconst(I64, 1));
        let could_trap = self.builder.ins().icmp(IntCC::UnsignedLessThanOrEqual, shifted, one);
        let divisor = self.builder.ins().select(could_trap, one, b);
        let (product, quotient) = (self.builder.ins().imul(a, b), self.builder.ins().sdiv(a, divisor));
        let result = self.builder.ins().select(could_trap, product, quotient);
        self.builder.ins().insertlane(dividends, result, lane)
    }

    fn compare(&mut self, op: Compare, a: Value, b: Value) -> ir::Value {
        let is_float = self.func.type_of(a).dtype.is_float();
        let (a, b) = (self.typed(a), self.typed(b));
        let (float, integer) = match op {
            Compare::Equal => (FloatCC::Equal, IntCC::Equal),
            Compare::Greater | Compare::Above => (FloatCC::GreaterThan, IntCC::SignedGreaterThan),
            Compare::Below => (FloatCC::LessThan, IntCC::SignedLessThan),
            Compare::Unordered => return self.builder.ins().fcmp(FloatCC::Unordered, a, b),
        };
        if !is_float {
            return self.builder.ins().icmp(integer, a, b);
        }
        let holds = self.builder.ins().fcmp(float, a, b);
        if matches!(op, Compare::Above | Compare::Below) { self.or_if_nan(holds, a) } else { holds }
    }

    fn select(&mut self, mask: Value, a: Value, b: Value, ty: Type) -> ir::Value {
        let size = ty.dtype.bytes();
        let is_zero =
            |value| matches!(self.definition(value), Some(Expr::Const(lanes)) if lanes.iter().all(|lane| *lane == 0));
        let (a_is_zero, b_is_zero) = (is_zero(a), is_zero(b));
        if let Some(Expr::Const(lanes)) = self.definition(mask)
            && self.is_x86
            && size > 1
            && !b_is_zero
        {
            let place = |lane: usize| Some(lane * size + if lanes[lane] == 0 { VECTOR_BYTES } else { 0 });
            return self.shuffle(self.bits(a), self.bits(b), ty, place);
        }
        // x86 blends bytes, or lanes of 4 or 8.
        let vector = integer_vector(if size == 2 { 1 } else { size });
        let [mask, a, b] = [mask, a, b].map(|value| self.cast(self.bits(value), vector));
        match self.builder.ins() {
            ins if b_is_zero => ins.band(a, mask),
            ins if a_is_zero => ins.band_not(b, mask),
            ins if self.is_x86 => ins.blendv(mask, a, b),
            ins => ins.bitselect(mask, a, b),
        }
    }
}
