//! Uneven windows along the lanes, in a block that may be anywhere in their period.
//!
//! Measured from the block's first tap, each window starts either where it would at the start of a period, or one
//! cell later. So does its end. The loads are thus known at compile time, and only two taps need a mask:
//!
//! ```text
//! late start:   .  x  x  x  .        late end:   x  x  x  x  x        neither:   x  x  x  x  .
//! ```

use super::Block;
use super::taps::Run;
use crate::edges::Stretch;
use crate::scope::Scope;
use poolc_ir::{Affine, Binary, Compare, DType, Expr, Reducer, Span, Type, Value, Window};

/// Whether the lanes of an op can follow such windows. A mask comes from comparing two `i32`s or wider.
pub fn can_drift(window: &Window, span: &Span) -> bool {
    let has_masks = window.reducer != Reducer::Copy && window.empty.iter().all(|component| component.0.bytes() >= 4);
    has_masks && is_uneven(span)
}

fn is_uneven(span: &Span) -> bool {
    (2..=i32::MAX.into()).contains(&span.divisor) && span.fewest_taps() > 0
}

#[derive(Clone, Copy)]
pub enum End {
    Start,
    Limit,
}

/// Cells from `origin` on, none of whose taps are clipped.
pub struct Drift {
    span: Span,
    origin: Affine,
}

/// Some taps of each cell, which count from `base`.
pub struct Part {
    pub base: Affine,
    pub runs: Vec<Run>,
    /// The end that decides whether a window has them. A late start drops them, and a late limit adds them.
    pub doubt: Option<End>,
}

impl Drift {
    pub fn of(stretch: &Stretch, scope: &Scope) -> Option<Self> {
        let (span, origin) = (stretch.taps.span, stretch.origin.clone());
        (is_uneven(&span) && stretch.crosses(scope) == [false; 2]).then_some(Self { span, origin })
    }

    /// Where an end of a cell's window is if it is not late, times the divisor.
    fn scaled(&self, cell: i64, end: End) -> i64 {
        let length = if let End::Limit = end { self.span.end - self.span.start } else { 0 };
        self.span.scale.wrapping_mul(cell).wrapping_add(length)
    }

    fn earliest(&self, cell: i64, end: End) -> i64 {
        self.scaled(cell, end).div_euclid(self.span.divisor)
    }

    /// The taps of `len` cells, in order.
    pub fn parts(&self, len: i64) -> [Part; 4] {
        let (first, last) = (self.span.first(&self.origin), self.earliest(len - 1, End::Limit));
        let part = |base: &Affine, doubt, run: &dyn Fn(i64, i64) -> (i64, i64)| {
            let runs = (0..len).map(|cell| run(self.earliest(cell, End::Start), self.earliest(cell, End::Limit)));
            Part {
                base: base.clone(),
                runs: runs.map(|(first, taps)| Run { first, numbers: 0..taps }).collect(),
                doubt,
            }
        };
        // Past the last window there may be no cell to load. Its own last tap is the right one if its end is late.
        let own_last = self.span.limit(&(self.origin.clone() + (len - 1))) - 1;
        [
            part(&first, Some(End::Start), &|start, _| (start, 1)),
            part(&first, None, &|start, limit| (start + 1, limit - start - 1)),
            part(&first, Some(End::Limit), &|_, limit| (limit, i64::from(limit < last))),
            part(&own_last, Some(End::Limit), &|_, limit| (0, i64::from(limit == last))),
        ]
    }
}

impl Block<'_> {
    /// The mask of the lanes, each with one of `cells`, whose window has this end late.
    fn are_late(&mut self, drift: &Drift, end: End, dtype: DType, cells: &[i64]) -> Value {
        let (Span { scale, start, divisor, .. }, ty) = (drift.span, Type::new(dtype.mask(), cells.len()));
        let phase = self.code.emit(ty, Expr::Index((drift.origin.clone() * scale + start).modulo(divisor)));
        let slack = |&cell: &i64| ty.dtype.encode_int(divisor - 1 - drift.scaled(cell, end).rem_euclid(divisor));
        let slack = self.code.emit(ty, Expr::Const(cells.iter().map(slack).collect()));
        self.code.emit(ty, Expr::Compare(Compare::Greater, phase, slack))
    }

    /// `tap` in the lanes whose window has the tap that `end` leaves in doubt, and `otherwise` in the rest.
    pub(super) fn if_held(&mut self, drift: &Drift, end: End, cells: &[i64], [tap, otherwise]: [Value; 2]) -> Value {
        let ty = self.code.func.type_of(tap);
        let are_late = self.are_late(drift, end, ty.dtype, cells);
        let (late, early) = if let End::Limit = end { (tap, otherwise) } else { (otherwise, tap) };
        self.code.emit(ty, Expr::Select(are_late, late, early))
    }

    /// How many taps each of `cells` has.
    pub(super) fn drifting_count(&mut self, drift: &Drift, ty: Type, cells: &[i64]) -> Value {
        let certain = |&cell: &i64| drift.earliest(cell, End::Limit) - drift.earliest(cell, End::Start) - 1;
        let certain = cells.iter().map(certain).map(|taps| ty.dtype.encode_int(taps)).collect();
        let certain = self.code.emit(ty, Expr::Const(certain));
        [End::Start, End::Limit].into_iter().fold(certain, |count, end| {
            let one_or_none = [1, 0].map(|taps| self.code.splat(ty, ty.dtype.encode_int(taps)));
            let more = self.if_held(drift, end, cells, one_or_none);
            self.code.binary(Binary::Add, count, more)
        })
    }
}
