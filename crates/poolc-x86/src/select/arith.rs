//! Lane-wise arithmetic.

use super::{Selector, by_float, by_size};
use crate::Isa;
use crate::mir::{Inst, Reg, View};
use crate::opcode::*;
use iced_x86::Code;
use poolc_ir::{Binary, Compare, DType, Expr, Type, Unary, Value};

/// Immediates of `roundps`, which also silence the inexact flag.
const TO_NEAREST: usize = 8;
const TOWARD_ZERO: usize = 11;

impl Selector<'_> {
    pub(super) fn unary(&mut self, op: Unary, ty: Type, a: Reg) -> Reg {
        let dtype = ty.dtype;
        let by_width = |opcodes: [Opcode; 3]| opcodes[dtype.bytes().ilog2() as usize - 1];
        match op {
            Unary::Sqrt => self.apply(by_float(dtype, [SQRTPS, SQRTPD]), &[a]),
            Unary::Round => self.apply_with(by_float(dtype, [ROUNDPS, ROUNDPD]), &[a], TO_NEAREST),
            Unary::Trunc => self.apply_with(by_float(dtype, [ROUNDPS, ROUNDPD]), &[a], TOWARD_ZERO),
            Unary::ShiftLeft(by) => self.shift(by_width([PSLLW, PSLLD, PSLLQ]), a, by),
            Unary::ShiftRight(by) => self.shift(by_width([PSRLW, PSRLD, PSRLQ]), a, by),
            Unary::ShiftRightSigned(by) if dtype == DType::I64 && self.isa == Isa::Avx2 => {
                let sign = self.constant(a.view(), &(1u64 << (63 - by)).to_le_bytes());
                let shifted = self.shift(PSRLQ, a, by);
                let biased = self.apply(PXOR, &[shifted, sign]);
                self.apply(PSUBQ, &[biased, sign])
            }
            Unary::ShiftRightSigned(by) => self.shift(by_width([PSRAW, PSRAD, PSRAQ]), a, by),
            Unary::Bitcast | Unary::Convert => unreachable!("these change the type"),
        }
    }

    fn shift(&mut self, opcode: Opcode, a: Reg, by: u8) -> Reg {
        self.define(a.view(), self.inst(opcode, &[a]).immediate(by.into()))
    }

    /// Puts second the operand that is likelier to be in memory. Only the IR decides that, so both variants of a leaf
    /// break a tie of zeros the same way.
    pub(super) fn binary_of_values(&mut self, op: Binary, ty: Type, a: Value, b: Value) -> Reg {
        let rank = |value| match self.known(value).expr {
            Some(Expr::Load(access)) if access.starts.len() == 1 => 1 + u8::from(self.known(value).uses == 1),
            Some(Expr::Const(_)) => 1,
            _ => 0,
        };
        let swaps = !matches!(op, Binary::Sub | Binary::Div) && rank(a) > rank(b);
        let (a, b) = if swaps { (b, a) } else { (a, b) };
        if let Some(reg) = self.masked_binary(op, ty, a, b).or_else(|| self.masked_binary(op, ty, b, a)) {
            return reg;
        }
        let mut second = self.reg(b);
        let is_constant = matches!(self.known(b).expr, Some(Expr::Const(_)));
        if op == Binary::Div && ty.dtype.is_float() && ty.bytes() < 16 && !is_constant {
            // An unused lane must not divide zero by zero.
            second = self.broadcast(View::Xmm, second, ty.bytes());
        }
        self.binary(op, ty, self.reg(a), second)
    }

    /// One masked instruction, if `b` selects between some value and the op's identity.
    fn masked_binary(&mut self, op: Binary, ty: Type, a: Value, b: Value) -> Option<Reg> {
        let identity = match op {
            _ if self.isa < Isa::Avx512 => return None,
            Binary::Max => ty.dtype.lowest(),
            Binary::Min => ty.dtype.highest(),
            Binary::Add if ty.dtype.is_float() => ty.dtype.encode_float(-0.0),
            _ => return None,
        };
        let &Expr::Select(mask, b, otherwise) = self.sole_use(b)? else { return None };
        if !matches!(self.known(otherwise).expr?, Expr::Const(lanes) if lanes.iter().all(|&lane| lane == identity)) {
            return None;
        }
        let mask = match self.known(mask).expr? {
            Expr::Const(flags) => self.mask_constant(flags.iter().map(|&flag| flag != 0)),
            _ => self.known(mask).mask?,
        };
        let (a, b) = (self.reg(a), self.reg(b));
        Some(match op {
            Binary::Add => {
                self.define(a.view(), self.folding(by_float(ty.dtype, [ADDPS, ADDPD]), &[a, b]).tied(a).masked(mask))
            }
            _ => self.extreme_of(op, ty.dtype, a, b, Some(mask)),
        })
    }

    fn binary(&mut self, op: Binary, ty: Type, a: Reg, b: Reg) -> Reg {
        use {Binary::*, DType::*};
        let dtype = ty.dtype;
        let opcode = match (op, dtype) {
            (And | Or | Xor, _) => return self.logic(op, dtype, a, b),
            (Add, F32 | F64) => by_float(dtype, [ADDPS, ADDPD]),
            (Sub, F32 | F64) => by_float(dtype, [SUBPS, SUBPD]),
            (Mul, F32 | F64) => by_float(dtype, [MULPS, MULPD]),
            (Div, F32 | F64) => by_float(dtype, [DIVPS, DIVPD]),
            (Add, _) => by_size(dtype.bytes(), [PADDB, PADDW, PADDD, PADDQ]),
            (Sub, _) => by_size(dtype.bytes(), [PSUBB, PSUBW, PSUBD, PSUBQ]),
            (Mul, I64) if self.isa == Isa::Avx2 => return self.multiply_i64(a, b),
            (Mul, I64) => PMULLQ,
            (Mul, I32) => PMULLD,
            (Mul, _) => PMULLW,
            (MulFraction, _) => PMULHRSW,
            (MulHigh, _) => PMULHUW,
            (Div, _) => return self.divide_i64(ty, a, b),
            (Max | Min, I64) if self.isa == Isa::Avx2 => {
                let a_wins = self.compare(if op == Max { Compare::Above } else { Compare::Below }, dtype, a, b);
                return self.choose(dtype, a_wins, a, b);
            }
            (Max | Min, _) => return self.extreme_of(op, dtype, a, b, None),
        };
        self.apply(opcode, &[a, b])
    }

    /// `Max` or `Min`. The lanes that `mask` leaves out keep `a`.
    fn extreme_of(&mut self, op: Binary, dtype: DType, a: Reg, b: Reg, mut mask: Option<Reg>) -> Reg {
        let opcodes = match dtype {
            DType::F32 => [MAXPS, MINPS],
            DType::F64 => [MAXPD, MINPD],
            DType::U8 => [PMAXUB, PMINUB],
            DType::U16 => [PMAXUW, PMINUW],
            _ => [[PMAXSB, PMAXSW, PMAXSD, PMAXSQ], [PMINSB, PMINSW, PMINSD, PMINSQ]]
                .map(|all| by_size(dtype.bytes(), all)),
        };
        let opcode = opcodes[usize::from(op == Binary::Min)];
        // `maxps` and `minps` pass on a NaN in their second operand, but drop one in the first.
        if dtype.is_float() && !self.assume_no_nan {
            if self.isa == Isa::Avx2 {
                let (extreme, is_nan) = (self.apply(opcode, &[a, b]), self.compare(Compare::Unordered, dtype, a, a));
                return self.apply(ORPS, &[extreme, is_nan]);
            }
            let is_number = self.compare(Compare::Equal, dtype, a, a);
            mask = Some(mask.map_or(is_number, |mask| self.logic(Binary::And, dtype, mask, is_number)));
        }
        let inst = self.folding(opcode, &[a, b]);
        self.define(a.view(), mask.map_or(inst, |mask| inst.tied(a).masked(mask)))
    }

    fn multiply_i64(&mut self, a: Reg, b: Reg) -> Reg {
        let crossed = [(a, b), (b, a)].map(|(high, low)| {
            let high = self.shift(PSRLQ, high, 32);
            self.apply(PMULUDQ, &[high, low])
        });
        let high = self.apply(PADDQ, &crossed);
        let halves = [self.shift(PSLLQ, high, 32), self.apply(PMULUDQ, &[a, b])];
        self.apply(PADDQ, &halves)
    }

    /// `idiv` traps on a divisor of 0, and may on -1. For both, the quotient is `-a & b`.
    fn divide_i64(&mut self, ty: Type, a: Reg, b: Reg) -> Reg {
        let [minus_one, zero, one] = [-1i64, 0, 1].map(|value| self.constant(a.view(), &value.to_le_bytes()));
        let [is_minus_one, is_zero] = [minus_one, zero].map(|value| self.compare(Compare::Equal, ty.dtype, b, value));
        let traps = self.logic(Binary::Or, ty.dtype, is_minus_one, is_zero);
        let divisor = self.choose(ty.dtype, traps, one, b);
        let quotient = self.divide_lanes([a, divisor], ty.lanes);
        let negated = self.apply(PSUBQ, &[zero, a]);
        let special = self.apply(PAND, &[negated, b]);
        self.choose(ty.dtype, traps, special, quotient)
    }

    fn divide_lanes(&mut self, operands: [Reg; 2], lanes: usize) -> Reg {
        if lanes > 2 {
            let bytes = 4 * lanes;
            let halves = [0, bytes].map(|lane| {
                let halves = operands.map(|whole| self.part(whole, lane, bytes));
                self.divide_lanes(halves, lanes / 2)
            });
            return self.join(halves);
        }
        let zero = self.constant(View::Xmm, &[0]);
        (0..lanes).fold(zero, |quotients, lane| {
            let operands = operands.map(|reg| self.define(View::General, self.inst(PEXTRQ, &[reg]).immediate(lane)));
            let quotient = self.define(View::General, Inst::new(Code::Idiv_rm64, &operands));
            self.define(View::Xmm, self.inst(PINSRQ, &[quotients, quotient]).immediate(lane))
        })
    }
}
