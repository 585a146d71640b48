//! Conversions between element types.

use super::Selector;
use super::shuffle::Picks;
use crate::Isa;
use crate::mir::{Inst, Reg, View};
use crate::opcode::*;
use poolc_ir::DType::*;
use poolc_ir::Type;

/// The immediate of `cvtps2ph`.
const TO_NEAREST: usize = 0;

impl Selector<'_> {
    pub(super) fn convert(&mut self, from: Type, to: Type, a: Reg) -> Reg {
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
            _ if to_bytes < from_bytes && self.isa == Isa::Avx2 => return self.narrow(from, to, a),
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

    /// Gathers the low bytes of each lane at the start of its group, and then joins the groups.
    fn narrow(&mut self, from: Type, to: Type, a: Reg) -> Reg {
        let (unit, lanes) = (to.dtype.bytes(), from.group_lanes());
        let (group, ratio) = (Type::GROUP_BYTES / unit, from.dtype.bytes() / unit);
        let gather = |n: usize| (n % group < lanes).then(|| n / group * group + n % group * ratio);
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
