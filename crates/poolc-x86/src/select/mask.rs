//! Comparisons, logic and selection. A comparison gives a vector on AVX2, and a mask register on AVX-512.

use super::{Bytes, Selector, by_float, by_size};
use crate::Isa;
use crate::mir::{Inst, Reg, View};
use crate::opcode::*;
use iced_x86::Code;
use poolc_ir::{Binary, Compare, DType, Expr, Type, Unary, Value};

/// Predicates of `cmpps`. Only the signalling ones set the invalid flag for a quiet NaN.
const EQUAL: usize = 0x00;
const UNORDERED: usize = 0x03;
const LESS_SIGNALLING: usize = 0x01;
const GREATER_SIGNALLING: usize = 0x0e;
const GREATER: usize = 0x1e;

/// Packs flags into a word, the first lowest.
pub fn bits(flags: impl Iterator<Item = bool>) -> u64 {
    flags.enumerate().map(|(n, flag)| u64::from(flag) << n).sum()
}

impl Selector<'_> {
    /// The result in a mask register, if it comes from comparisons.
    pub(super) fn mask_form(&mut self, expr: &Expr) -> Option<Reg> {
        match *expr {
            Expr::Compare(op, a, b) => Some(self.compare(op, self.func.type_of(a).dtype, self.reg(a), self.reg(b))),
            Expr::Binary(op @ (Binary::And | Binary::Or | Binary::Xor), a, b) => {
                let (a, b) = self.known(a).mask.zip(self.known(b).mask)?;
                Some(self.logic(op, DType::I64, a, b))
            }
            Expr::Unary(Unary::Bitcast, a) => self.known(a).mask,
            _ => None,
        }
    }

    pub(super) fn mask_to_vector(&mut self, ty: Type, mask: Reg) -> Reg {
        let (view, opcode) = (self.view(ty), by_size(ty.dtype.bytes(), [PMOVM2B, PMOVM2W, PMOVM2D, PMOVM2Q]));
        self.define(view, Inst::new(opcode.code(self.isa, view), &[mask]))
    }

    pub(super) fn mask_constant(&mut self, flags: impl Iterator<Item = bool>) -> Reg {
        self.constant(View::Mask, &bits(flags).to_le_bytes())
    }

    pub(super) fn compare(&mut self, op: Compare, dtype: DType, a: Reg, b: Reg) -> Reg {
        let view = if self.isa >= Isa::Avx512 { View::Mask } else { a.view() };
        if !dtype.is_float() {
            let opcodes = match op {
                Compare::Equal => [PCMPEQB, PCMPEQW, PCMPEQD, PCMPEQQ],
                _ => [PCMPGTB, PCMPGTW, PCMPGTD, PCMPGTQ],
            };
            let sources = if op == Compare::Below { [b, a] } else { [a, b] };
            return self.define(view, self.folding(by_size(dtype.bytes(), opcodes), &sources));
        }
        let predicate = match op {
            Compare::Equal => EQUAL,
            Compare::Greater => GREATER,
            Compare::Unordered => UNORDERED,
            Compare::Above => GREATER_SIGNALLING,
            Compare::Below => LESS_SIGNALLING,
        };
        let holds = self.define(view, self.folding(by_float(dtype, [CMPPS, CMPPD]), &[a, b]).immediate(predicate));
        if self.assume_no_nan || !matches!(op, Compare::Above | Compare::Below) {
            return holds;
        }
        let is_nan = self.compare(Compare::Unordered, dtype, a, a);
        self.logic(Binary::Or, dtype, holds, is_nan)
    }

    /// `And`, `Or` or `Xor`, of vectors or of mask registers.
    pub(super) fn logic(&mut self, op: Binary, dtype: DType, a: Reg, b: Reg) -> Reg {
        let (float, integer, mask) = match op {
            Binary::And => (ANDPS, PAND, Code::VEX_Kandq_kr_kr_kr),
            Binary::Or => (ORPS, POR, Code::VEX_Korq_kr_kr_kr),
            _ => (XORPS, PXOR, Code::VEX_Kxorq_kr_kr_kr),
        };
        match a.view() {
            View::Mask => self.define(View::Mask, Inst::new(mask, &[a, b])),
            _ => self.apply(if dtype.is_float() { float } else { integer }, &[a, b]),
        }
    }

    pub(super) fn select(&mut self, ty: Type, mask: Value, a: Value, b: Value) -> Reg {
        let is_zero =
            |value| matches!(self.known(value).expr, Some(Expr::Const(lanes)) if lanes.iter().all(|&l| l == 0));
        let (dtype, known) = (ty.dtype, self.known(mask));
        let [mask, yes, no] = [mask, a, b].map(|value| self.reg(value));
        match (known.mask, known.expr) {
            (Some(mask), _) => self.choose(dtype, mask, yes, no),
            _ if is_zero(b) => self.logic(Binary::And, dtype, mask, yes),
            _ if is_zero(a) => self.apply(if dtype.is_float() { ANDNPS } else { PANDN }, &[mask, no]),
            (_, Some(Expr::Const(lanes))) => {
                let takes = |lane: usize| lanes[lane % lanes.len()] != 0;
                // Only the last operand can stay in memory.
                match self.sole_use(b) {
                    Some(Expr::Load(_)) => self.blend(dtype, dtype.bytes(), [yes, no], |lane| !takes(lane)),
                    _ => self.blend(dtype, dtype.bytes(), [no, yes], takes),
                }
            }
            _ if self.isa >= Isa::Avx512 => {
                let opcode = by_size(dtype.bytes(), [PMOVB2M, PMOVW2M, PMOVD2M, PMOVQ2M]);
                let mask = self.define(View::Mask, self.inst(opcode, &[mask]));
                self.choose(dtype, mask, yes, no)
            }
            _ => self.choose(dtype, mask, yes, no),
        }
    }

    /// Selects by what a comparison gives.
    pub(super) fn choose(&mut self, dtype: DType, mask: Reg, yes: Reg, no: Reg) -> Reg {
        match dtype {
            _ if self.isa >= Isa::Avx512 => self.blend_masked(dtype.bytes(), [no, yes], mask),
            DType::F32 | DType::F64 => self.apply(by_float(dtype, [BLENDVPS, BLENDVPD]), &[no, yes, mask]),
            _ => self.apply(PBLENDVB, &[no, yes, mask]),
        }
    }

    fn blend_masked(&mut self, unit: usize, sources: [Reg; 2], mask: Reg) -> Reg {
        let blend = self.folding(by_size(unit, [PBLENDMB, PBLENDMW, PBLENDMD, PBLENDMQ]), &sources);
        self.define(sources[0].view(), blend.masked(mask))
    }

    /// Takes each `unit` bytes from the second source or else the first.
    pub(super) fn blend(
        &mut self,
        dtype: DType,
        unit: usize,
        sources: [Reg; 2],
        second: impl Fn(usize) -> bool,
    ) -> Reg {
        let view = sources[0].view();
        let flags = |size: usize| (0..view.bytes() / size).map(move |n| n * size / unit).map(&second);
        if self.isa >= Isa::Avx512 {
            let mask = self.mask_constant(flags(unit));
            return self.blend_masked(unit, sources, mask);
        }
        let bytes = bits(flags(1));
        let repeats = |size: usize, period: usize| {
            flags(1).enumerate().all(|(n, flag)| flag == (bytes >> (n % period / size * size) & 1 == 1))
        };
        if repeats(4, view.bytes()) {
            self.apply_with(if dtype.is_float() { BLENDPS } else { PBLENDD }, &sources, bits(flags(4)) as usize)
        } else if repeats(2, Type::GROUP_BYTES) {
            self.apply_with(PBLENDW, &sources, bits(flags(2).take(8)) as usize)
        } else {
            let mask = self.constant(view, &Bytes::from_iter(flags(1).map(|flag| if flag { 0xff } else { 0 })));
            self.apply(PBLENDVB, &[sources[0], sources[1], mask])
        }
    }
}
