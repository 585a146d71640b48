//! Conversions between element types.

use super::Selector;
use super::access::Runs;
use super::shuffle::Picks;
use crate::Isa;
use crate::mir::{Inst, Reg, View};
use crate::opcode::*;
use poolc_ir::DType::*;
use poolc_ir::{Expr, Type, Unary, Value};

/// The immediate of `cvtps2ph`.
const TO_NEAREST: usize = 0;

impl Selector<'_> {
    pub(super) fn convert(&mut self, value: Value, to: Type) -> Reg {
        let (from, a) = (self.func.type_of(value), self.reg(value));
        let (from_bytes, to_bytes) = (from.dtype.bytes(), to.dtype.bytes());
        let (view, widest) = (self.view(to), self.view(to).max(a.view()));
        // Opcodes for pairs of widths, in the order 1-2, 1-4, 2-4, 1-8, 2-8, 4-8.
        let by_widths = |opcodes: [Opcode; 6]| {
            let (narrow, wide) = (from_bytes.min(to_bytes).ilog2(), from_bytes.max(to_bytes).ilog2());
            opcodes[(wide * (wide - 1) / 2 + narrow) as usize]
        };
        let opcode = match (from.dtype, to.dtype) {
            (F32, F16) => return self.define(view, self.inst(CVTPS2PH, &[a]).immediate(TO_NEAREST)),
            (F16, F32) => CVTPH2PS,
            (F32, F64) => CVTPS2PD,
            (F64, F32) => CVTPD2PS,
            (I32, F32) => CVTDQ2PS,
            (F32, I32) => CVTPS2DQ,
            (I32, F64) => CVTDQ2PD,
            (F64, I32) => CVTPD2DQ,
            (Bf16, _) | (_, Bf16) => panic!("a leaf holds only the ops that it supports"),
            _ if to_bytes < from_bytes && self.isa == Isa::Avx2 => return self.narrow(value, to),
            _ if to_bytes < from_bytes => {
                let opcode = by_widths([PMOVWB, PMOVDB, PMOVDW, PMOVQB, PMOVQW, PMOVQD]);
                return self.define(view, self.inst(opcode, &[a]));
            }
            (U8 | U16, _) => by_widths([PMOVZXBW, PMOVZXBD, PMOVZXWD, PMOVZXBQ, PMOVZXWQ, PMOVZXDQ]),
            _ => by_widths([PMOVSXBW, PMOVSXBD, PMOVSXWD, PMOVSXBQ, PMOVSXWQ, PMOVSXDQ]),
        };
        let reads = widest.bytes() * from_bytes / from_bytes.max(to_bytes);
        self.define(view, Inst::new(opcode.code(self.isa, widest), &[a]).reading(reads))
    }

    /// `wide << by`, if `wide` extends half a vector from memory and the shift drops all that this adds. A broadcast is
    /// only a load, so one shuffle does the work of two instructions.
    pub(super) fn load_shifted(&mut self, ty: Type, wide: Value, by: u8) -> Option<Reg> {
        let &Expr::Unary(Unary::Convert, narrow) = self.sole_use(wide)? else { return None };
        // A cast makes no instruction.
        let loaded = if let &Expr::Unary(Unary::Bitcast, a) = self.known(narrow).expr? { a } else { narrow };
        let (Expr::Load(access), from) = (self.known(loaded).expr?, self.func.type_of(narrow)) else { return None };
        let unit = from.dtype.bytes();
        let suits = (from.bytes(), ty.bytes(), access.starts.len()) == (16, 32, 1) && usize::from(by) == 8 * unit;
        if !suits || from.dtype.is_float() || !self.is_current(access.buffer, self.known(loaded).position) {
            return None;
        }
        let both = self.load_solid(Runs::new(access, from), access.starts[0]? * unit as i64, 16, 32);
        let pick = |n: usize| (n % 2 == 1).then_some(n / from.lanes * from.lanes + n / 2);
        Some(self.shuffle_bytes([both; 2], 0, &Picks::exactly(unit, View::Ymm, pick)))
    }

    /// Gathers the low bytes of each lane at the start of its group, and then joins the groups. A shift that leaves only
    /// other bytes becomes part of the first step.
    fn narrow(&mut self, value: Value, to: Type) -> Reg {
        let from = self.func.type_of(value);
        let (unit, lanes) = (to.dtype.bytes(), from.group_lanes());
        let (group, ratio) = (Type::GROUP_BYTES / unit, from.dtype.bytes() / unit);
        let (a, part) = match self.sole_use(value) {
            Some(&Expr::Unary(Unary::ShiftRight(by), a)) if usize::from(by) == 8 * unit => (self.reg(a), 1),
            _ => (self.reg(value), 0),
        };
        let gather = |n: usize| (n % group < lanes).then(|| n / group * group + n % group * ratio + part);
        let gathered = self.shuffle(to.dtype, [a, a], Picks::new(unit, a.view(), gather));
        if a.view() == View::Xmm {
            return gathered;
        }
        let join = |n: usize| (n < to.lanes).then(|| n / lanes * group + n % lanes);
        if lanes * unit >= 4 {
            return self.shuffle(to.dtype, [gathered; 2], Picks::new(unit, View::Ymm, join)).viewed(View::Xmm);
        }
        let halves = [0, Type::GROUP_BYTES].map(|lane| self.part(gathered, lane, Type::GROUP_BYTES));
        self.shuffle(to.dtype, halves, Picks::new(unit, View::Xmm, join))
    }
}
