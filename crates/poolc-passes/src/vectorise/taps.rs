//! The taps of a register block on one axis, and how many of them are unrolled.

use crate::edges::Stretch;
use crate::scope::Scope;
use itertools::Itertools;
use poolc_ir::{Affine, Edge, Machine, Reducer, Span, Term};
use std::ops::Range;

/// The taps of one cell: `base + first + step * n` for each `n` of `numbers`.
#[derive(Clone)]
pub struct Run {
    pub first: i64,
    pub numbers: Range<i64>,
}

/// The base and the run of each cell, if they are known at compile time. The base is a constant if some taps fold.
pub fn resolve(stretch: &Stretch, scope: &Scope) -> Option<(Affine, Vec<Run>)> {
    if !stretch.is_fixed(scope) {
        return None;
    }
    let (taps, span, start) = (stretch.taps, stretch.taps.span, stretch.ends(scope)[0]);
    let first = |cell: i64| span.first(&start.wrapping_add(cell).into());
    let numbers = |cell: i64| {
        let numbers = taps.numbers(&start.wrapping_add(cell).into());
        numbers.start.constant..numbers.end.constant.max(numbers.start.constant)
    };
    let cells = 0..stretch.len;
    Some(match taps.edge {
        Edge::Fold(..) if stretch.crosses(scope) != [false; 2] => {
            (first(0), cells.map(|cell| Run { first: cell.wrapping_mul(span.scale), numbers: numbers(cell) }).collect())
        }
        _ if span.divisor == 1 && stretch.is_uniform(scope) => {
            let numbers = numbers(0);
            let run = |cell: i64| Run { first: cell.wrapping_mul(span.scale), numbers: numbers.clone() };
            (span.first(&stretch.origin), cells.map(run).collect())
        }
        _ => {
            let base = first(0).constant;
            let run = |cell| Run { first: first(cell).constant.wrapping_sub(base), numbers: numbers(cell) };
            (span.first(&stretch.origin), cells.map(run).collect())
        }
    })
}

/// The loads in one turn of a tap loop: enough to hide its own cost, and the latency of its carries.
pub const LOOP_LOADS: i64 = 16;

/// Streams that are whole pages apart share a set of L1, and must leave one of its 8 ways to the carries.
const MOST_STREAMS: i64 = 7;

/// Into how many streams a loop parts `taps` that lie end to end, `bytes` each. Memory serves several streams faster
/// than one, and carries without a register travel to memory only once for a tap of each.
pub fn streams(taps: i64, bytes: i64, shortest: i64) -> i64 {
    let most = (taps.saturating_mul(bytes).checked_div(shortest).unwrap_or(1)).min(taps / 2).clamp(1, MOST_STREAMS);
    (1..=most).min_by_key(|streams| taps / streams + taps % streams).unwrap_or(1)
}

/// The axis on which a block of one row may read its taps in [`streams`], and the bytes of a tap. The block's `cells`
/// of `bytes` each must leave no gap of a line between taps.
pub fn axis_of_streams(reducer: Reducer, term: &Term, cells: i64, bytes: i64) -> Option<(usize, i64)> {
    let axis = term.taps.iter().positions(|taps| taps.span.most_taps() > 1).exactly_one().ok()?;
    let pitch = term.sources.first()?.strides[axis].saturating_mul(term.taps[axis].span.step).saturating_abs();
    let gap = pitch.saturating_sub(cells).saturating_mul(bytes);
    (reducer.is_commutative() && (0..Machine::LINE_BYTES as i64).contains(&gap)).then_some((axis, cells * bytes))
}

/// How many taps to unroll on each axis so that a block makes about `budget` loads, inner axes first.
///
/// An axis is given as its span and the rows that the block has on it, outermost first.
pub fn unroll_factors(axes: &[(Span, i64)], vectors: i64, budget: i64) -> Vec<i64> {
    let mut loads = axes.iter().fold(vectors, |loads, axis| loads.saturating_mul(axis.1));
    let mut factors = vec![1; axes.len()];
    for (factor, &(span, rows)) in factors.iter_mut().zip(axes).rev() {
        let taps = span.most_taps().max(1);
        let unrolled = (loads / rows).saturating_mul(distinct_taps(&span, rows).max(1));
        if taps > 1 && unrolled > budget {
            *factor = 1 << (LOOP_LOADS.min(budget) / loads).max(1).ilog2();
            break;
        }
        (*factor, loads) = (taps, unrolled);
    }
    factors
}

/// Whether targets that are near each other tap some of the same cells.
pub fn overlaps(span: &Span) -> bool {
    distinct_taps(span, 8) < span.most_taps().saturating_mul(8)
}

/// About how many different cells `rows` neighbouring targets tap.
pub fn distinct_taps(span: &Span, rows: i64) -> i64 {
    let reach =
        span.scale.saturating_mul(rows - 1).saturating_add(span.end - span.start + span.divisor - 1) / span.divisor;
    let on_grid = if span.scale % span.step == 0 { (reach - 1) / span.step + 1 } else { reach };
    on_grid.min(span.most_taps().saturating_mul(rows))
}
