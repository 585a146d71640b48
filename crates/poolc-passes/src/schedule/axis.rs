//! One axis of a window op as the cost model sees it, and the ways to cut it into register blocks.

use super::PEEL;
use super::rates::{DRIFT_MASKS, MOVING_TAPS};
use crate::elide::AROUND_INTERIOR;
use crate::scope::Scope;
use crate::vectorise::{can_drift, distinct_taps, overlaps};
use poolc_ir::pool::gcd;
use poolc_ir::{Edge, Expr, Span, Taps, Window};
use smallvec::SmallVec;
use std::ops::Range;

/// An axis up to this long may be unrolled whole, which fixes the place of every cell on it.
const SHORT_AXIS: i64 = 32;

#[derive(Clone, Copy)]
pub struct Axis {
    pub size: i64,
    /// The cells of all its tiles together.
    extent: i64,
    pub span: Span,
    /// How many taps of a cell exist, at most.
    pub taps: i64,
    /// How many cells lose or fold taps, at each end.
    border: [i64; 2],
    folds: bool,
    /// Whether lanes can follow its windows wherever a block is.
    can_drift: bool,
    /// The same, for the taps that the finishes count.
    counted_border: [i64; 2],
    pub source_stride: i64,
    pub target_stride: i64,
}

#[derive(Clone, Copy)]
pub struct Cut {
    pub length: i64,
    /// For one block: the sets of vectors that go in, those that come out, and the combinations between.
    pub inputs: f64,
    pub outputs: f64,
    pub combines: f64,
    /// How many copies of the block's code the axis needs.
    pub copies: f64,
    /// Whether some blocks learn their taps only at run time.
    pub is_moving: bool,
}

pub type Cuts = SmallVec<[Cut; 8]>;

/// The coordinates that have data.
fn data(taps: &Taps) -> Range<i128> {
    match &taps.edge {
        Edge::Clip(cells) => cells.start.into()..cells.end.into(),
        Edge::Fold(_, extent) => 0..(*extent).into(),
        Edge::Inside => i64::MIN.into()..i64::MAX.into(),
    }
}

/// How many of these cells lose taps, at each end.
fn border(taps: &Taps, cells: &Range<i128>) -> [i64; 2] {
    let (Span { scale, start, end, divisor, .. }, data) = (taps.span, data(taps));
    let [scale, start, end, divisor] = [scale, start, end, divisor].map(i128::from);
    let low = (data.start * divisor - start + scale - 1).div_euclid(scale) - cells.start;
    let high = cells.end - 1 - ((data.end + 1) * divisor - end - 1).div_euclid(scale);
    // Cells that lose all their taps are alike, unless the border folds.
    let most = if matches!(taps.edge, Edge::Fold(..)) { i64::MAX.into() } else { (end - start) / scale + 1 };
    [low, high].map(|cells| cells.clamp(0, most) as i64)
}

impl Axis {
    pub fn new(window: &Window, scope: &Scope, axis: usize) -> Self {
        let (size, origin) = (window.region.size[axis], scope.interval(&window.region.origin[axis]));
        let term = window.terms.first();
        let taps = term.map_or(&Taps { span: Span::SAME, edge: Edge::Inside }, |term| &term.taps[axis]);
        let cells = origin.min..origin.max + i128::from(size);
        let finishes = window.outputs.iter().flat_map(|output| &output.finish.nodes);
        let mut counted = finishes.filter_map(|node| match &node.1 {
            Expr::Count(of, taps) if *of == axis => Some(border(taps, &cells)),
            _ => None,
        });
        let (data, folds) = (data(taps), matches!(taps.edge, Edge::Fold(..)));
        let most_taps = i128::from(taps.span.most_taps());
        Self {
            size,
            extent: (cells.end - cells.start).min(i64::MAX.into()) as i64,
            span: taps.span,
            taps: if folds { most_taps } else { most_taps.min(data.end - data.start) }.max(1) as i64,
            folds,
            can_drift: can_drift(window, &taps.span) && border(taps, &cells) == [0, 0],
            border: border(taps, &cells),
            counted_border: counted.next().unwrap_or_default(),
            source_stride: term.and_then(|term| term.sources.first()).map_or(0, |view| view.strides[axis]),
            target_stride: window.outputs.first().map_or(0, |output| output.view.strides[axis]),
        }
    }

    /// The source cells from the first tap of a block to its last, padding included.
    pub fn reach(&self, length: i64) -> i64 {
        self.span.scale.saturating_mul(length - 1).saturating_add(self.span.end - self.span.start)
    }

    /// The source cells among those that exist.
    pub fn data(&self, length: i64) -> i64 {
        let is_clipped = length == self.extent && !self.folds;
        let border = if is_clipped { self.border[0].saturating_add(self.border[1]) } else { 0 };
        (self.reach(length) - border.saturating_mul(self.span.scale)).max(self.taps)
    }

    /// The axis may be peeled into `most_pieces` for its taps, and into `most_counted` for its counts.
    fn cut(&self, length: i64, most_pieces: usize, most_counted: usize) -> Cut {
        let blocks = (self.extent - 1) / length + 1;
        let on_border = |ends: [i64; 2]| ends.iter().map(|&end| (end.min(self.extent) + length - 1) / length).sum();
        let border: i64 = on_border(self.border);
        let ragged = i64::from(self.size % length > 0 && self.border[1] == 0);
        let is_aligned = length.saturating_mul(self.span.scale) % self.span.divisor == 0;
        let pieces = if is_aligned { blocks.min(border + 1 + ragged) } else { blocks };
        let is_moving = pieces > most_pieces as i64;
        let (taps, rows) = (self.taps as f64, length as f64);
        // Blocks of whole periods all start at the phase of the first.
        let reached = || self.span.limit(&(length - 1).into()).constant - self.span.first(&0.into()).constant;
        let shared = if is_aligned && self.span.divisor > 1 { reached() } else { distinct_taps(&self.span, length) };
        let shared = shared.clamp(1, self.taps.saturating_mul(length)) as f64;
        // Padding spares the blocks on the border some loads, and this is its share for each block.
        let lost = self.border.iter().map(|&cells| cells.min(self.taps) as f64 * (cells as f64 / rows).max(1.0));
        let lost = (lost.sum::<f64>() * (0.5 + 0.5 / blocks as f64) / blocks as f64).min(shared - rows.min(taps));
        let lost = if self.folds { 0.0 } else { lost.max(0.0) };
        let moving = match (is_moving, is_aligned) {
            (false, _) => 0.0,
            (true, true) => (border as f64 / blocks as f64).min(1.0),
            (true, false) => 1.0,
        };
        // Off the border, only a last tap is in doubt.
        let looping = if border > 0 { MOVING_TAPS } else { MOVING_TAPS / 8.0 };
        let inputs = (shared - lost) * (1.0 - moving) + (taps + looping) * rows * moving;
        // Windows that overlap reduce what they share once, a window's worth of rows at a time.
        let combines = (rows * (taps - 1.0)).min(inputs + rows * (2.0 - 3.0 / taps) - 2.0).max(0.0);
        let copies = if is_moving { 1 + 2 * border.min(1) } else { pieces };
        let copies = copies.max(blocks.min(on_border(self.counted_border) + 1).min(most_counted as i64)) as f64;
        Cut { length, inputs, outputs: rows, combines, copies, is_moving }
    }

    /// As a lane axis, each vector takes all the taps.
    pub fn lane_cut(&self, length: i64) -> Cut {
        let taps = self.taps as f64;
        Cut { inputs: taps, outputs: 1.0, combines: taps - 1.0, ..self.cut(length, PEEL.lanes, PEEL.lanes) }
    }

    /// For an axis outside the lanes. One without overlap gains from jamming only fewer turns of a loop.
    pub fn row_cuts(&self, may_jam: bool) -> Cuts {
        let overlaps = overlaps(&self.span);
        let period = self.span.divisor;
        let lengths: &[i64] = match (overlaps, may_jam) {
            (true, _) if self.taps > 8 => &[1, 4, 8, 12, 16, 24],
            (true, _) => &[1, 2, 3, 4, 6, 8, 12],
            (false, true) => &[1, 2, 4, 8],
            (false, false) => &[1],
        };
        let lengths = lengths.iter().map(|length| length * period).filter(|&length| length < self.size.min(SHORT_AXIS));
        let mut lengths: SmallVec<[i64; 8]> = lengths.collect();
        lengths.extend((self.size <= SHORT_AXIS && (overlaps || self.size <= 4 || period > 1)).then_some(self.size));
        lengths.extend((period > 1 || lengths.is_empty()).then_some(1));
        lengths.into_iter().map(|length| self.row_cut(length)).collect()
    }

    pub fn row_cut(&self, length: i64) -> Cut {
        self.cut(length, PEEL.rows, AROUND_INTERIOR)
    }

    /// For the first lane axis of an interleaved block, which needs no more cells than fill one vector.
    pub fn interleaved_cuts(&self, width: i64, inner: i64) -> Cuts {
        let lengths = [1, 2, 4, 8, 16].into_iter().filter(|&length| length < self.size).chain([self.size]);
        let lengths = lengths.filter(|&length| length == 1 || length.saturating_mul(inner) < 2 * width);
        // It copes with windows that move, as long as they are whole.
        let whole = Self { span: Span { divisor: 1, ..self.span }, ..*self };
        lengths.map(|length| whole.lane_cut(length)).filter(|cut| !cut.is_moving).collect()
    }

    /// For the first lane axis: lengths that fill these numbers of vectors, given `inner` lanes for each cell.
    pub fn lane_cuts(&self, width: i64, inner: i64, vectors: &[i64], has_streams: bool) -> Cuts {
        let whole = width / gcd(width, inner);
        let unit = whole / gcd(whole, self.span.divisor) * self.span.divisor;
        let lengths = vectors.iter().map(|&units| unit.saturating_mul(units)).filter(|&length| length < self.size);
        // Windows that repeat only after a long period must be unrolled that far, or have no lanes. Streams need
        // whole rows.
        let most_vectors = match (has_streams, self.span.divisor) {
            (true, _) => 256,
            (false, 2..) => 128,
            (false, _) => 32,
        };
        let most = (most_vectors * width / inner).max(1);
        let lengths = lengths.chain([self.size]).filter(|&length| length <= most);
        let mut cuts: Cuts = lengths.map(|length| self.lane_cut(length)).filter(|cut| !cut.is_moving).collect();
        let drifting = [whole, 2 * whole].into_iter().filter(|&length| self.can_drift && length < self.size);
        // Two taps are masked, and the last vector has one more.
        let (taps, masks) = (self.taps as f64 + 1.0, DRIFT_MASKS);
        let drifting = drifting.map(|length| self.lane_cut(length)).filter(|cut| cut.is_moving);
        cuts.extend(drifting.map(|cut| Cut {
            inputs: taps + whole as f64 / cut.length as f64,
            combines: taps + masks,
            ..cut
        }));
        cuts
    }
}
