//! Separable decomposition: an op that reduces several axes at once becomes a chain that reduces a few at a time.
//!
//! ```text
//! y = reduce x over 5x5      t = reduce x over 5x1
//!                            y = reduce t over 1x5
//! ```
//!
//! A first stage without axes only loads and maps each cell, once, where overlapping windows would each do so again.
//! A last one only finishes and stores, and can have its lanes on another axis.
//!
//! A reducer that is not commutative keeps its order only if inner axes go first; other orders are declined.

use crate::partial::{Partial, is_whole, reduced_axes, same_cells};
use crate::scope::rewrite_windows;
use crate::{Error, Scheduler};
use itertools::Itertools;
use poolc_ir::{Edge, Expr, Func, Op, Region, Span, Taps, Term, Window};

/// Padding that is less than one part in so many of its axis is cheap to carry through the stages.
const SMALL_PADDING: i64 = 32;

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    rewrite_windows(func, |func, _, window| {
        let axes = reduced_axes(&window).len();
        let has_steps =
            axes > 1 || (axes == 1 && (has_map(&window) || is_strided(&window.terms[0]) || is_transposed(&window)));
        let chain = match is_whole(&window.region) && has_steps {
            true => {
                let stages = scheduler.stages(func, &window);
                split(func, &window, &stages)?
            }
            false => vec![window],
        };
        Ok(chain.into_iter().map(Op::from).collect())
    })
}

/// Whether an op does more to a tap than load it.
fn has_map(window: &Window) -> bool {
    window.terms.iter().any(|term| term.map.nodes.iter().any(|node| !matches!(node.1, Expr::Param(_))))
}

/// Whether a term reads a tensor whose rows are reversed, or skip cells.
pub fn is_strided(term: &Term) -> bool {
    term.sources.iter().any(|view| view.strides.last().is_some_and(|step| !matches!(step, 0 | 1)))
}

/// Whether an op's output is adjacent along some other axis than its last, which its source is.
pub fn is_transposed(window: &Window) -> bool {
    let Some(output) = window.outputs.first() else { return false };
    let mut long_axes = output.view.strides.iter().zip(&window.region.size).filter(|(_, size)| **size > 1);
    long_axes.next_back().is_some_and(|(stride, _)| stride.abs() > 1) && long_axes.any(|(stride, _)| *stride == 1)
}

/// The chain whose `n`th op reduces the axes `stages[n]`.
pub fn split(func: &mut Func, window: &Window, stages: &[Vec<usize>]) -> Result<Vec<Window>, Error> {
    let axes = reduced_axes(window);
    let named = stages.iter().rev().flat_map(|stage| stage.iter().copied().sorted());
    let named: Vec<_> = if window.reducer.is_commutative() { named.sorted().collect() } else { named.collect() };
    if named != axes || stages.is_empty() {
        let order = if window.reducer.is_commutative() { "" } else { ", inner ones first" };
        return Err(Error::Declined(format!("stages {stages:?} must name each of the axes {axes:?} once{order}")));
    }
    let original = &window.terms[0];
    let mut size = window.region.size.clone();
    let mut term = original.clone();
    let mut later = original.taps.clone();
    for &axis in stages[1..].iter().flatten() {
        (term.taps[axis], size[axis], later[axis]) = postpone(&original.taps[axis], size[axis]);
    }
    let (mut chain, mut reduced) = (vec![], 1);
    for stage in &stages[1..] {
        reduced = term.taps.iter().fold(reduced, |all: i64, taps| all.saturating_mul(taps.span.most_taps()));
        let region = Region::whole(size.clone());
        let partial = Partial::narrowest(func, window, reduced, &region);
        let mut taps = same_cells(&size);
        for &axis in stage {
            taps[axis] = later[axis].clone();
            size[axis] = window.region.size[axis];
        }
        let writer = partial.writer(window, region, vec![term]);
        term = partial.reader(&writer, taps);
        chain.push(writer);
    }
    chain.push(Window { terms: vec![term], ..window.clone() });
    Ok(chain)
}

/// For an axis that a later stage reduces: the taps of the first stage, the cells that it makes, and the later taps.
fn postpone(taps: &Taps, outputs: i64) -> (Taps, i64, Taps) {
    let (span, edge) = (taps.span, taps.edge.clone());
    let reach = span.limit(&(outputs - 1).into()).constant;
    match edge {
        // A fold of scratch keeps tiles from cutting its axis, so a long axis folds at once.
        Edge::Fold(_, extent) if (reach - span.start - extent).saturating_mul(SMALL_PADDING) < extent => {
            let (len, moved) = (reach - span.start, Span { start: 0, end: span.end - span.start, ..span });
            (Taps { span: Span::slide(1, 1, 1, -span.start), edge }, len, Taps::clipped(moved, 0..len))
        }
        Edge::Fold(_, extent) => (Taps::clipped(Span::SAME, 0..extent), extent, taps.clone()),
        Edge::Clip(ref cells) => {
            let len = reach.min(cells.end).max(1);
            (Taps { span: Span::SAME, edge }, len, Taps::clipped(span, 0..len))
        }
        Edge::Inside => unreachable!("such an op has no reduced axes"),
    }
}
