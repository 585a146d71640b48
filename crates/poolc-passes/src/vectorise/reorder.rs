//! Taps that meet out of order. An arg-max is not commutative, but its indices may tell which tuple was the earlier.

use super::Block;
use super::results::{Reduced, Results};
use poolc_ir::window::Fold;
use poolc_ir::{Binary, Compare, Edge, Expr, Reducer, Taps, Term};

/// Whether [`Block::combine_in_any_order`] suits a term.
pub fn may_reorder(reducer: Reducer, term: &Term) -> bool {
    reducer.is_commutative() || reducer.index_component().is_some_and(|component| rises_with_taps(term, component))
}

/// Whether a component of the map is a position that is greater for each later cell of a window, or else negative.
fn rises_with_taps(term: &Term, component: usize) -> bool {
    let node = |value: poolc_ir::Value| &term.map.nodes[value.0 as usize].1;
    let position = match node(term.map.results[component]) {
        Expr::Binary(Binary::Or, position, mask) if matches!(node(*mask), Expr::Compare(..)) => node(*position),
        position => position,
    };
    let Expr::Position(weights) = position else { return false };
    let mut tapped = term.taps.iter().zip(weights).rev().filter(|(taps, _)| taps.span.most_taps() > 1);
    let rise = tapped.try_fold(0, |inner: i64, (Taps { span, edge }, &weight)| {
        let reach = match edge {
            Edge::Inside => (span.most_taps() - 1) * span.step,
            Edge::Clip(cells) => ((span.most_taps() - 1) * span.step).min(cells.end - cells.start - 1),
            Edge::Fold(Fold::Edge, extent) if span.step == 1 => (span.most_taps() - 1).min(extent - 1),
            Edge::Fold(..) => return None,
        };
        (weight.saturating_mul(span.step) > inner).then(|| inner.saturating_add(reach.saturating_mul(weight)))
    });
    rise.is_some()
}

impl Block<'_> {
    pub(super) fn combine_in_any_order(&mut self, a: &Results, b: &Results) -> Results {
        let Some(index) = self.window.reducer.index_component() else { return self.combine(a, b) };
        let in_order = |pair: (&Option<Reduced>, &Option<Reduced>)| {
            let (Some(a), Some(b)) = pair else { return (pair.0.clone(), pair.1.clone()) };
            let is_later = Expr::Compare(Compare::Greater, a.tuple[index], b.tuple[index]);
            let swaps = self.code.emit(self.code.func.type_of(a.tuple[index]), is_later);
            let chosen = [(b, a), (a, b)].map(|(swapped, kept)| {
                let select = |(&x, &y)| self.code.emit(self.code.func.type_of(x), Expr::Select(swaps, x, y));
                let tuple = swapped.tuple.iter().zip(&kept.tuple).map(select).collect();
                Some(Reduced { tuple, has_data: a.has_data && b.has_data })
            });
            chosen.into()
        };
        let (earlier, later): (Results, Results) = a.iter().zip(b).map(in_order).unzip();
        self.combine(&earlier, &later)
    }
}
