//! Formulas, applied to a vector of cells.

use super::drift::Drift;
use super::{Block, Tuple};
use crate::clean::fold::{Folded, fold};
use crate::edges::Stretch;
use poolc_ir::{Affine, Binary, DType, Expr, Formula, Taps, Type, Value};
use smallvec::SmallVec;
use std::borrow::Cow;

/// The cells in a vector: on each of `axes`, lane `n` is `shift(n, axis)` past `base`.
pub struct Cells<'a> {
    pub base: &'a [Affine],
    pub axes: &'a [usize],
    /// Whether each lane has a cell at all.
    pub present: &'a [bool],
    pub shift: &'a dyn Fn(usize, usize) -> i64,
    /// If these are taps, the cells that they are reduced into.
    pub targets: Option<&'a Cells<'a>>,
}

impl Cells<'_> {
    /// Each lane's distance from `base`, with these weights on the axes.
    pub fn offsets(&self, weights: &[i64]) -> SmallVec<[Option<i64>; 16]> {
        let along =
            |lane, sum: i64, &axis: &usize| sum.wrapping_add((self.shift)(lane, axis).wrapping_mul(weights[axis]));
        let offset = |lane| self.axes.iter().fold(0, |sum, axis| along(lane, sum, axis));
        self.present.iter().enumerate().map(|(lane, present)| present.then(|| offset(lane))).collect()
    }

    /// Each lane's distance from `base` on one axis. A lane without a cell copies another.
    fn shifts(&self, axis: usize) -> SmallVec<[i64; 16]> {
        let shift = |lane: usize| (self.axes.contains(&axis) && self.present[lane]).then(|| (self.shift)(lane, axis));
        let first = (0..self.present.len()).find_map(shift).unwrap_or(0);
        (0..self.present.len()).map(|lane| shift(lane).unwrap_or(first)).collect()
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
                Expr::Target(weights) => self.position(ty, weights, cells.targets.unwrap_or(cells)),
                Expr::Count(axis, taps) => self.count(ty, *axis, taps, cells),
                _ => self.code.emit(ty, expr.clone().map_operands(|operand| values[operand.0 as usize])),
            };
            values.push(value);
        }
        formula.results.iter().map(|result| values[result.0 as usize]).collect()
    }

    /// What is left of a formula once it knows the counts on which all these cells agree. It may be narrower.
    pub(super) fn specialise<'f>(&self, formula: &'f Formula, cells: &Cells) -> Cow<'f, Formula> {
        if !formula.nodes.iter().any(|node| matches!(node.1, Expr::Count(..))) {
            return Cow::Borrowed(formula);
        }
        Cow::Owned(with_counts(formula, |dtype, axis, taps| self.common_count(dtype, axis, taps, cells)))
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

    /// The count of each of `len` cells from `origin`, if it is one number that is known at compile time.
    fn known_count(&self, dtype: DType, taps: &Taps, origin: Affine, len: i64) -> Option<u64> {
        let stretch = Stretch { taps, origin, len };
        let is_known = match len {
            1 => stretch.is_fixed(&self.scope),
            _ => taps.span.divisor == 1 && stretch.is_uniform(&self.scope),
        };
        is_known.then(|| dtype.encode_int(taps.count(&stretch.ends(&self.scope)[0].into()).constant))
    }

    fn common_count(&self, dtype: DType, axis: usize, taps: &Taps, cells: &Cells) -> Option<u64> {
        let shifts = cells.shifts(axis);
        let (low, high) = (*shifts.iter().min()?, *shifts.iter().max()?);
        self.known_count(dtype, taps, cells.base[axis].clone() + low, high - low + 1)
    }

    fn count(&mut self, ty: Type, axis: usize, taps: &Taps, cells: &Cells) -> Value {
        if let Some(bits) = self.common_count(ty.dtype, axis, taps, cells) {
            return self.code.splat(ty, bits);
        }
        let (shifts, base) = (cells.shifts(axis), &cells.base[axis]);
        let (low, high) = (shifts.iter().min().unwrap_or(&0), shifts.iter().max().unwrap_or(&0));
        let stretch = Stretch { taps, origin: base.clone(), len: high + 1 };
        let drifts = (0..*high).contains(low) && !stretch.is_fixed(&self.scope);
        if let Some(drift) = Drift::of(&stretch, &self.scope).filter(|_| drifts) {
            return self.drifting_count(&drift, ty, &shifts);
        }
        let known: Vec<_> = shifts.iter().map(|&at| self.known_count(ty.dtype, taps, base.clone() + at, 1)).collect();
        let mut counts = self.code.emit(ty, Expr::Const(known.iter().map(|bits| bits.unwrap_or(0)).collect()));
        for (lane, &at) in shifts.iter().enumerate() {
            if known[lane].is_none() && !shifts[..lane].contains(&at) {
                let count = self.code.emit(ty, Expr::Index(taps.count(&(base.clone() + at))));
                counts = self.code.blend(shifts.iter().map(|&other| other == at), count, counts);
            }
        }
        counts
    }
}

/// The formula with the counts that `count` knows put in, and all that follows from constants folded.
pub fn with_counts(formula: &Formula, count: impl Fn(DType, usize, &Taps) -> Option<u64>) -> Formula {
    let (mut folded, mut names) = (Formula::default(), SmallVec::<[Value; 32]>::new());
    for (dtype, expr) in &formula.nodes {
        let known = if let Expr::Count(axis, taps) = expr { count(*dtype, *axis, taps) } else { None };
        let expr = known.map_or_else(|| expr.clone(), |bits| Expr::Const(vec![bits]));
        let node = |value: Value| (Type::new(folded.dtype_of(value), 1), Some(&folded.nodes[value.0 as usize].1));
        names.push(match fold(Type::new(*dtype, 1), expr.map_operands(|operand| names[operand.0 as usize]), node) {
            Folded::Same(value) => value,
            Folded::New(expr) => folded.push(*dtype, expr),
        });
    }
    folded.results = formula.results.iter().map(|result| names[result.0 as usize]).collect();
    folded.pruned()
}
