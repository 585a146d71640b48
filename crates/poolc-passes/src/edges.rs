//! Where a block stands against the ends of an axis. Padding elision cuts loops until each block stands in one way,
//! and the vectoriser then resolves its taps at compile time.

use crate::scope::Scope;
use poolc_ir::{Affine, Edge, Taps};

/// Lanes that fold cannot share a loop over taps, so only this many of their taps may leave the data.
pub const MOST_FOLDED_TAPS: i64 = 64;

/// `len` cells from `origin`, on an axis with these taps.
pub struct Stretch<'a> {
    pub taps: &'a Taps,
    pub origin: Affine,
    pub len: i64,
}

impl Stretch<'_> {
    /// The first cell and the last that the stretch can ever hold.
    pub fn ends(&self, scope: &Scope) -> [i64; 2] {
        let origin = scope.interval(&self.origin);
        [origin.min, origin.max + i128::from(self.len) - 1]
            .map(|end| end.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    /// How many taps a cell loses at the low end and at the high end. Both are monotonic in the cell.
    fn losses(&self, cell: i64) -> [i64; 2] {
        let (span, cell) = (self.taps.span, Affine::from(cell));
        let (first, limit) = (span.first(&cell).constant, span.limit(&cell).constant);
        let steps = |cells: i64| (cells.max(0) - 1).div_euclid(span.step) + 1;
        let outside = |low: i64, high: i64| [low.saturating_sub(first), limit.saturating_sub(high)].map(steps);
        match &self.taps.edge {
            Edge::Inside => [0, 0],
            Edge::Clip(cells) => outside(cells.start, cells.end).map(|lost| lost.min(span.most_taps())),
            Edge::Fold(_, extent) => outside(0, *extent),
        }
    }

    /// Whether taps cross the low end, and the high end.
    pub fn crosses(&self, scope: &Scope) -> [bool; 2] {
        let [first, last] = self.ends(scope);
        [self.losses(first)[0] > 0, self.losses(last)[1] > 0]
    }

    /// How many taps some cell folds at the low end, and at the high end.
    pub fn folded_taps(&self, scope: &Scope) -> [i64; 2] {
        let (Edge::Fold(..), [first, last]) = (&self.taps.edge, self.ends(scope)) else { return [0, 0] };
        [self.losses(first)[0], self.losses(last)[1]].map(|taps| taps.min(self.taps.span.most_taps()))
    }

    /// Whether every cell has the same taps, or the same cycle of them, wherever the stretch is.
    pub fn is_uniform(&self, scope: &Scope) -> bool {
        let span = self.taps.span;
        let [first, last] = self.ends(scope).map(|cell| self.losses(cell));
        let keeps_phase = || self.origin.terms().iter().all(|term| term.1.wrapping_mul(span.scale) % span.divisor == 0);
        let is_clipped_slide = span.divisor == 1 && !matches!(self.taps.edge, Edge::Fold(..));
        first == last && (is_clipped_slide || (first == [0, 0] && keeps_phase()))
    }

    /// Whether the taps of each cell, relative to the stretch, are known at compile time.
    pub fn is_fixed(&self, scope: &Scope) -> bool {
        let origin = scope.interval(&self.origin);
        origin.min == origin.max || self.is_uniform(scope)
    }
}
