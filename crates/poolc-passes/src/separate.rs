//! Separable decomposition: an op that reduces several axes at once becomes a chain that reduces a few at a time.
//!
//! ```text
//! y = reduce x over 5x5      t = reduce x over 5x1
//!                            y = reduce t over 1x5
//! ```
//!
//! A first stage without axes only maps each cell, once, where overlapping windows would each do so again.
//!
//! A reducer that is not commutative keeps its order only if inner axes go first; other orders are declined.

use crate::partial::{Partial, is_whole, reduced_axes, same_cells};
use crate::scope::rewrite_windows;
use crate::{Error, Scheduler};
use itertools::Itertools;
use poolc_ir::{Edge, Expr, Func, Op, Region, Span, Term, Window};

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    rewrite_windows(func, |func, _, window| {
        let steps = reduced_axes(&window).len() + usize::from(has_map(&window));
        let chain = match is_whole(&window.region) && steps > 1 {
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
pub fn has_map(window: &Window) -> bool {
    window.terms.iter().any(|term| term.map.nodes.iter().any(|node| !matches!(node.1, Expr::Param(_))))
}

/// The chain whose `n`th op reduces the axes `stages[n]`.
pub fn split(func: &mut Func, window: &Window, stages: &[Vec<usize>]) -> Result<Vec<Window>, Error> {
    let axes = reduced_axes(window);
    let named = stages.iter().rev().flat_map(|stage| stage.iter().copied().sorted());
    let named: Vec<_> = if window.reducer.is_commutative() { named.sorted().collect() } else { named.collect() };
    if stages.iter().skip(1).any(Vec::is_empty) {
        return Err(Error::Declined(format!("only the first of the stages {stages:?} may be empty")));
    }
    if named != axes || stages.is_empty() {
        let order = if window.reducer.is_commutative() { "" } else { ", inner ones first" };
        return Err(Error::Declined(format!("stages {stages:?} must name each of the axes {axes:?} once{order}")));
    }
    let original = &window.terms[0];
    let mut size = window.region.size.clone();
    let mut term = original.clone();
    for &axis in stages[1..].iter().flatten() {
        let taps = &mut term.taps[axis];
        let reach = taps.span.limit(&(size[axis] - 1).into()).constant;
        if let Edge::Clip(cells) = &taps.edge {
            size[axis] = reach.min(cells.end).max(1);
        }
        taps.span = Span::SAME;
    }
    let mut chain = vec![];
    for stage in &stages[1..] {
        let region = Region::whole(size.clone());
        let partial = Partial::allocate(func, window.dtypes(), &region);
        let mut taps = same_cells(&size);
        for &axis in stage {
            taps[axis].span = original.taps[axis].span;
            size[axis] = window.region.size[axis];
        }
        let previous: Term = std::mem::replace(&mut term, partial.term(taps));
        chain.push(partial.writer(window, region, vec![previous]));
    }
    chain.push(Window { terms: vec![term], ..window.clone() });
    Ok(chain)
}
