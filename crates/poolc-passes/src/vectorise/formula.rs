//! Formulas, applied to a vector of cells.

use super::{Block, Tuple};
use crate::edges::Stretch;
use poolc_ir::{Affine, Binary, Expr, Formula, Taps, Type, Value};
use smallvec::SmallVec;

/// The cells in a vector: on each of `axes`, lane `n` is `shift(n, axis)` past `base`.
pub struct Cells<'a> {
    pub base: &'a [Affine],
    pub axes: &'a [usize],
    /// Whether each lane has a cell at all.
    pub present: &'a [bool],
    pub shift: &'a dyn Fn(usize, usize) -> i64,
}

impl Cells<'_> {
    /// Each lane's distance from `base`, with these weights on the axes.
    pub fn offsets(&self, weights: &[i64]) -> SmallVec<[Option<i64>; 16]> {
        let along =
            |lane, sum: i64, &axis: &usize| sum.wrapping_add((self.shift)(lane, axis).wrapping_mul(weights[axis]));
        let offset = |lane| self.axes.iter().fold(0, |sum, axis| along(lane, sum, axis));
        self.present.iter().enumerate().map(|(lane, present)| present.then(|| offset(lane))).collect()
    }
}

impl Block<'_> {
    pub(super) fn apply(&mut self, formula: &Formula, params: &[Value], cells: &Cells) -> Tuple {
        let mut values: SmallVec<[Value; 16]> = SmallVec::new();
        for (dtype, expr) in &formula.nodes {
            let ty = Type::new(*dtype, cells.present.len());
            let value = match expr {
                Expr::Param(n) => params[*n],
                Expr::Const(bits) => self.code.splat(ty, bits[0]),
                Expr::Position(weights) => self.position(ty, weights, cells),
                Expr::Count(axis, taps) => self.count(ty, *axis, taps, cells),
                _ => self.code.emit(ty, expr.clone().map_operands(|operand| values[operand.0 as usize])),
            };
            values.push(value);
        }
        formula.results.iter().map(|result| values[result.0 as usize]).collect()
    }

    fn position(&mut self, ty: Type, weights: &[i64], cells: &Cells) -> Value {
        let base =
            cells.base.iter().zip(weights).fold(Affine::from(0), |sum, (at, &weight)| sum + &(at.clone() * weight));
        let lane = |offset: Option<i64>| ty.dtype.encode_int(base.constant.wrapping_add(offset.unwrap_or(0)));
        let fixed = self.code.emit(ty, Expr::Const(cells.offsets(weights).into_iter().map(lane).collect()));
        if base.as_constant().is_some() {
            return fixed;
        }
        let moving = self.code.emit(ty, Expr::Index(base.varying()));
        self.code.binary(Binary::Add, moving, fixed)
    }

    fn count(&mut self, ty: Type, axis: usize, taps: &Taps, cells: &Cells) -> Value {
        let shift = |lane: usize| {
            if cells.axes.contains(&axis) && cells.present[lane] { Some((cells.shift)(lane, axis)) } else { None }
        };
        let first = (0..ty.lanes).find_map(shift).unwrap_or(0);
        let shifts: SmallVec<[i64; 16]> = (0..ty.lanes).map(|lane| shift(lane).unwrap_or(first)).collect();
        let count_at = |shift: i64, len: i64| {
            let stretch = Stretch { taps, origin: cells.base[axis].clone() + shift, len };
            let is_known = if len == 1 { stretch.is_fixed(&self.scope) } else { stretch.is_uniform(&self.scope) };
            is_known.then(|| ty.dtype.encode_int(taps.count(&stretch.ends(&self.scope)[0].into()).constant))
        };
        let (low, high) = shifts.iter().fold((first, first), |(low, high), &at| (low.min(at), high.max(at)));
        if let Some(bits) = count_at(low, high - low + 1).filter(|_| taps.span.divisor == 1 || low == high) {
            return self.code.splat(ty, bits);
        }
        let known: Vec<_> = shifts.iter().map(|&shift| count_at(shift, 1)).collect();
        let mut counts = self.code.emit(ty, Expr::Const(known.iter().map(|bits| bits.unwrap_or(0)).collect()));
        for (lane, &at) in shifts.iter().enumerate() {
            if known[lane].is_none() && !shifts[..lane].contains(&at) {
                let count = self.code.emit(ty, Expr::Index(taps.count(&(cells.base[axis].clone() + at))));
                counts = if low == high {
                    count
                } else {
                    self.code.blend(shifts.iter().map(|&other| other == at), count, counts)
                };
            }
        }
        counts
    }
}
