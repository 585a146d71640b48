//! Long windows on a lane axis. Each window deals its own taps into the lanes, so that it is read in whole vectors. The
//! lanes of all the block's windows are then halved together, until each has one left:
//!
//! ```text
//! eight[i] = x[i] + x[i+8] + ..      four[i] = eight[i] + eight[i+4]      two[i] = ..      y = two[0] + two[1]
//! ```
//!
//! The windows need not be evenly spaced, nor their places known at compile time.

use super::across::{by_row, by_vector};
use super::reorder::may_reorder;
use super::results::Results;
use super::taps::resolve;
use super::{Block, lane_count};
use crate::edges::Stretch;
use crate::scope::Scope;
use itertools::Itertools;
use poolc_ir::pool::gcd;
use poolc_ir::{Affine, Edge, LaneAxes, Machine, Span, Taps, Window};
use std::ops::Range;

/// Windows that overlap more than so many of their neighbours are better off sharing runs.
const MOST_OVERLAP: i64 = 2;
/// Shorter windows would spend their time on the halving.
const FEWEST_TAPS: i64 = 8;

/// The innermost lane axis with several taps and its [`ways`], if the op can take those taps in another order.
pub fn interleaved_axis(window: &Window, lane_axes: Range<usize>, width: i64) -> Option<(usize, i64)> {
    let [term] = &window.terms[..] else { return None };
    let axis = lane_axes.clone().rfind(|&axis| term.taps[axis].span.most_taps() > 1)?;
    let ways = ways(&term.taps[axis].span, window.region.cells_on(axis + 1..lane_axes.end), width)?;
    may_reorder(window.reducer, term).then_some((axis, ways))
}

/// Into how many lanes each window is dealt, if its taps are `inner` lanes each and it suits interleaving.
fn ways(span: &Span, inner: i64, width: i64) -> Option<i64> {
    let (whole, taps) = (width / gcd(width, inner), span.fewest_taps());
    // Evenly spaced windows that fill no vector can be shifted.
    let ways = if span.divisor > 1 && taps > 0 { whole.min(1 << taps.ilog2()) } else { whole };
    let is_apart = (span.scale / span.divisor).saturating_mul(MOST_OVERLAP + 1) >= taps;
    (span.step == 1 && is_apart && taps >= FEWEST_TAPS && (2..=taps).contains(&ways)).then_some(ways)
}

/// How a shifted block is interleaved.
pub struct Interleaving {
    pub axis: usize,
    ways: i64,
    /// The lanes of one tap.
    inner: i64,
    /// For each cell of the axis.
    windows: Vec<Reach>,
}

/// The taps of one window.
struct Reach {
    first: Affine,
    certain: i64,
    /// Whether one more follows, as 0 or 1.
    extra: Option<Affine>,
}

impl Interleaving {
    /// The axis that a block asks to have interleaved, wherever it is, and in how many ways.
    pub fn wanted(window: &Window, machine: &Machine) -> Option<(usize, i64)> {
        let LaneAxes { axes, .. } = window.lanes.as_ref().filter(|lanes| lanes.is_shifted)?;
        interleaved_axis(window, axes.clone(), lane_count(window, machine) as i64)
    }

    /// `None` also if the block's taps are tested or folded at run time.
    pub fn of(window: &Window, scope: &Scope, machine: &Machine) -> Option<Self> {
        let ((axis, ways), region) = (Self::wanted(window, machine)?, &window.region);
        let end = window.lanes.as_ref()?.axes.end;
        let stretch = |n: usize| Stretch {
            taps: &window.terms[0].taps[n],
            origin: region.origin[n].clone(),
            len: region.size[n],
        };
        let (taps, is_plain) = (stretch(axis).taps, (axis + 1..end).all(|n| stretch(n).is_fixed(scope)));
        if !is_plain || stretch(axis).folded_taps(scope) != [0, 0] {
            return None;
        }
        let windows = match resolve(&stretch(axis), scope) {
            Some((base, runs)) => Vec::from_iter(runs.into_iter().map(|run| Reach {
                first: base.clone() + run.first + run.numbers.start,
                certain: run.numbers.end - run.numbers.start,
                extra: None,
            })),
            None if taps.edge == Edge::Inside => Vec::from_iter((0..region.size[axis]).map(|cell| {
                let (cell, certain) = (region.origin[axis].clone() + cell, taps.span.fewest_taps());
                Reach { first: taps.span.first(&cell), certain, extra: Some(taps.numbers(&cell).end - certain) }
            })),
            None => return None,
        };
        Some(Self { axis, ways, inner: region.cells_on(axis + 1..end), windows })
    }
}

/// A set of taps to deal into lanes: `rounds` of `ways` adjacent ones from `first` on. The first `seen` ways stay out.
struct Rounds {
    first: Affine,
    ways: i64,
    rounds: i64,
    seen: i64,
}

impl Block<'_> {
    /// As [`Self::reduce`].
    pub(super) fn reduce_by_interleaving(&mut self, plan: &Interleaving) -> Results {
        let (lanes, inner) = (self.lanes, plan.inner);
        let width = lanes.width as i64;
        let count = lanes.homes().len() as i64 / inner;
        let mut vectors = vec![];
        for number in 0..count {
            let mut line = Window { outputs: vec![], ..self.window.clone() };
            line.lanes.iter_mut().for_each(|lanes| lanes.axes.start = plan.axis);
            for &axis in lanes.axes.iter().filter(|&&axis| axis < plan.axis) {
                line.region.origin[axis].constant += lanes.coordinate((number * inner) as usize, axis);
                line.region.size[axis] = 1;
            }
            vectors.extend(self.window_in_ways(plan, line, &plan.windows[number as usize % plan.windows.len()]));
        }

        // Each window has `pitch` lanes, of which it uses the first `ways * inner`.
        let (mut ways, mut pitch) = (plan.ways, vectors.len() as i64 / count * width);
        while ways > 1 {
            ways /= 2;
            let used = ways * inner;
            let halve = |start: i64| {
                let [low, high] = [0, used].map(|half| {
                    let index = |at: i64| (at < count * used).then(|| at / used * pitch + half + at % used);
                    self.pick_some(&vectors, (start..start + width).map(index))
                });
                self.combine_in_any_order(&low, &high)
            };
            (vectors, pitch) = ((0..count * used).step_by(lanes.width).map(halve).collect(), used);
        }
        let indices =
            |cells: &[usize]| (0..lanes.width).map(|lane| cells.get(lane).map(|&cell| cell as i64)).collect_vec();
        by_row(&lanes.vectors.iter().map(|cells| self.pick_some(&vectors, indices(cells).into_iter())).collect_vec())
    }

    /// The vectors that hold one window, reduced to `plan.ways` taps.
    fn window_in_ways(&mut self, plan: &Interleaving, mut line: Window, reach: &Reach) -> Vec<Results> {
        let ways = plan.ways.min(reach.certain).max(1);
        let (rounds, rest) = (reach.certain / ways, reach.certain % ways);
        // A last round ends with the window. A sum leaves out the taps that it has seen.
        let is_idempotent = self.window.reducer.is_idempotent();
        let last = |taps: i64, fresh: i64| {
            let seen = if is_idempotent { 0 } else { ways - fresh };
            Rounds { first: reach.first.clone() + (taps - ways), ways, rounds: 1, seen }
        };
        let mut total = self.rounds(plan, &mut line, Rounds { first: reach.first.clone(), ways, rounds, seen: 0 });
        // Where taps may repeat, that round moves to take a further tap too. A branch for it would be hard to predict.
        let moves = reach.extra.as_ref().filter(|_| is_idempotent);
        if rest > 0 || moves.is_some() {
            let mut round = last(reach.certain, rest);
            round.first = moves.into_iter().fold(round.first, |first, extra| first + extra);
            let later = self.rounds(plan, &mut line, round);
            total = self.combine_in_any_order(&total, &later);
        }
        if let Some(extra) = reach.extra.as_ref().filter(|_| !is_idempotent) {
            let later = self.roll(0.into()..extra.clone(), 1, &mut |block, turn| {
                let round = last(reach.certain + 1, 1);
                block.rounds(plan, &mut line, Rounds { first: round.first.clone() + &turn, ..round })
            });
            total = self.combine_in_any_order(&total, &later);
        }
        by_vector(&total, total.len() / self.lanes.rows.len())
    }

    /// For each row, the vectors of `plan.ways` taps in order. Ways that these rounds lack hold the identity.
    fn rounds(&mut self, plan: &Interleaving, line: &mut Window, taps: Rounds) -> Results {
        (line.region.origin[plan.axis], line.region.size[plan.axis]) = (taps.first, taps.ways);
        let span = Span::slide(taps.rounds, 1, taps.ways, 0);
        line.terms[0].taps[plan.axis] = Taps { span, edge: Edge::Inside };
        let (lanes, width) = (self.deal(line), self.lanes.width as i64);
        let (loaded, homes) = (self.reduce_other(line, &lanes, self.unroll), lanes.homes());
        let loaded = by_vector(&loaded, lanes.vectors.len());
        let index = |at: i64| match homes.get(at as usize) {
            Some(&home) if at >= taps.seen * plan.inner => Some(home),
            _ => (at < plan.ways * plan.inner).then_some(at % width - width),
        };
        let starts = (0..plan.ways * plan.inner).step_by(width as usize);
        by_row(&starts.map(|start| self.pick_some(&loaded, (start..start + width).map(index))).collect_vec())
    }
}
