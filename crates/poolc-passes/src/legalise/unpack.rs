//! Widening without shuffles. If a gather takes every other cell, and these become twice as wide, each already lies in
//! its own lane of a plain load. Shifts and masks then take it out.
//!
//! ```text
//! loaded:   a0 b0 a1 b1 a2 b2 a3 b3        a = loaded & 0xffff        b = loaded >> 16
//! ```

use super::readable::Loads;
use crate::emit::{Emitter, access};
use itertools::Itertools;
use poolc_ir::Unary::{ShiftLeft, ShiftRight, ShiftRightSigned};
use poolc_ir::{Access, Binary, DType, Expr, Machine, Type, Value};

/// A vector in which the cells of a gather are every `stride`th, from `phase` on.
#[derive(Clone, Copy)]
pub struct Packed {
    vector: Value,
    dtype: DType,
    stride: usize,
    phase: usize,
}

/// Whether cells of this type are widened by moving their bits.
pub fn is_packable(dtype: DType) -> bool {
    dtype == DType::Bf16 || (!dtype.is_float() && dtype.bytes() < 4)
}

impl Packed {
    /// `None` unless a run of readable cells holds the lanes of each group.
    pub fn load(code: &mut Emitter, machine: &Machine, ty: Type, gather: &Access, loads: &Loads) -> Option<Self> {
        let stride = machine.vector_bytes / ty.bytes();
        if !is_packable(ty.dtype) || stride == 1 {
            return None;
        }
        let (whole, near) = (Type { lanes: ty.lanes * stride, ..ty }, loads.near(gather));
        let group = whole.group_lanes() as i64;
        let first = |lanes: &[Option<i64>]| {
            let firsts = lanes.iter().zip((0..).step_by(stride)).filter_map(|(at, by)| Some((*at)?.wrapping_sub(by)));
            firsts.map(|first| first.wrapping_add(gather.base.constant)).all_equal_value().ok()
        };
        let offsets = gather.offsets(ty).collect_vec();
        let firsts: Vec<_> = offsets.chunks((group as usize / stride).max(1)).map(first).collect::<Option<_>>()?;
        let is_readable = |start: i64| near.around(start).contains(&start) && start + group <= near.around(start).end;
        let mut phases = [near.phase(gather, stride as i64)].into_iter().chain(0..stride as i64);
        let phase = phases.find(|phase| firsts.iter().all(|first| is_readable(first - phase)))?;
        let cells = firsts.iter().flat_map(|first| (0..group).map(move |n| Some(first - phase + n))).collect_vec();
        let vector = code.emit(whole, Expr::Load(access(gather.buffer, &gather.base.varying(), &cells)));
        Some(Self { vector, dtype: ty.dtype, stride, phase: phase as usize })
    }

    /// Whether a conversion to this type fills the vector.
    pub fn widens_to(self, to: DType) -> bool {
        to.bytes() == self.dtype.bytes() * self.stride && to.is_float() == self.dtype.is_float() && to.bytes() <= 4
    }

    /// The bits of the converted gather.
    pub fn widen(self, code: &mut Emitter, to: Type) -> Value {
        let from = self.dtype;
        let (bits, lane) = (8 * from.bytes() as u8, to.dtype.mask());
        let (below, above) = (bits * self.phase as u8, bits * (self.stride - 1 - self.phase) as u8);
        let vector = code.emit(to.with(lane), Expr::Part(self.vector, 0));
        let shifted = |code: &mut Emitter, value, op, by| if by == 0 { value } else { code.unary(op, lane, value) };
        let masked = |code: &mut Emitter, value, mask| {
            let mask = code.splat(to.with(lane), mask);
            code.binary(Binary::And, value, mask)
        };
        match from {
            DType::Bf16 if above == 0 => masked(code, vector, from.ones() << bits),
            DType::Bf16 => code.unary(ShiftLeft(bits), lane, vector),
            _ if from.is_unsigned() => {
                let low = shifted(code, vector, ShiftRight(below), below);
                if above == 0 { low } else { masked(code, low, from.ones()) }
            }
            _ => {
                let high = shifted(code, vector, ShiftLeft(above), above);
                code.unary(ShiftRightSigned(below + above), lane, high)
            }
        }
    }
}
