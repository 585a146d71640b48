//! Partial results in scratch memory: how the window algorithms hand a reducer's tuples from one op to the next.

use poolc_ir::{DType, Edge, Expr, Formula, Func, Output, Reducer, Region, Span, Taps, Term, Unary, View, Window};

/// A tensor of tuples, with a buffer for each component.
pub struct Partial {
    pub views: Vec<View>,
    dtypes: Vec<DType>,
    /// The type to which readers widen a sum of integers that is kept in fewer bits.
    widened: Option<DType>,
}

impl Partial {
    pub fn allocate(func: &mut Func, dtypes: Vec<DType>, region: &Region) -> Self {
        let views = dtypes.iter().map(|&dtype| View::dense(func.add_scratch(dtype, region.cells()), region));
        Self { views: views.collect(), dtypes, widened: None }
    }

    /// For cells that each reduce at most so many `taps` of an op. Fewer bits fill more lanes.
    pub fn narrowest(func: &mut Func, of: &Window, taps: i64, region: &Region) -> Self {
        let narrow = widened_type(of).and_then(|source| {
            let holds = |sum: &DType| sum.holds_sum(source, taps, 0) && sum.bytes() < of.empty[0].0.bytes();
            [DType::I16, DType::U16, DType::I32].into_iter().find(holds)
        });
        let dtypes = narrow.map_or_else(|| of.dtypes(), |dtype| vec![dtype]);
        Self { widened: narrow.map(|_| of.empty[0].0), ..Self::allocate(func, dtypes, region) }
    }

    /// The op that stores here what `like` would reduce from `terms`.
    pub fn writer(&self, like: &Window, region: Region, mut terms: Vec<Term>) -> Window {
        let output =
            |(n, view): (usize, &View)| Output { view: view.clone(), finish: Formula::param(n, self.dtypes[n]) };
        let (outputs, mut empty) = (self.views.iter().enumerate().map(output).collect(), like.empty.clone());
        if self.widened.is_some() {
            empty[0].0 = self.dtypes[0];
            terms.iter_mut().for_each(|term| term.map = widening(term.map.nodes[0].0, self.dtypes[0]));
        }
        Window { region, reducer: like.reducer, empty, terms, extras: vec![], outputs, lanes: None }
    }

    pub fn term(&self, taps: Vec<Taps>) -> Term {
        let as_stored = || Formula::identity(self.dtypes.iter().copied());
        let map = self.widened.map_or_else(as_stored, |wide| widening(self.dtypes[0], wide));
        Term { sources: self.views.clone(), taps, map, is_full: false }
    }

    /// The same, for taps that stay within what `writer` has stored here.
    pub fn reader(&self, writer: &Window, taps: Vec<Taps>) -> Term {
        let has_taps = |(taps, &size): (&Taps, &i64)| taps.span.fewest_taps() > 0 && !taps.may_miss(size);
        let meets_data = |term: &Term| term.taps.iter().zip(&writer.region.size).all(has_taps);
        Term { is_full: writer.terms.iter().any(|term| term.is_full && meets_data(term)), ..self.term(taps) }
    }
}

/// The map from an integer to a type that holds it.
fn widening(from: DType, to: DType) -> Formula {
    let mut map = Formula::param(0, from);
    if from != to {
        let op = if from.bytes() == to.bytes() { Unary::Bitcast } else { Unary::Convert };
        map.results = vec![map.push(to, Expr::Unary(op, map.results[0]))];
    }
    map
}

/// The type of the integers that an op sums, if it does nothing else to them but widen them.
fn widened_type(window: &Window) -> Option<DType> {
    let ([term], [(sum, _)]) = (&window.terms[..], &window.empty[..]) else { return None };
    let source = term.map.nodes.first()?.0;
    (window.reducer == Reducer::Sum && !source.is_float() && !sum.is_float() && term.map == widening(source, *sum))
        .then_some(source)
}

/// Taps that read each cell of a whole tensor from the cell with the same coordinates.
pub fn same_cells(size: &[i64]) -> Vec<Taps> {
    size.iter().map(|&size| Taps::clipped(Span::SAME, 0..size)).collect()
}

/// The axes on which a window algorithm may split an op: those with several taps, if the op has one term and a
/// reducer with laws, and still tests its taps.
pub fn reduced_axes(window: &Window) -> Vec<usize> {
    let [term] = &window.terms[..] else { return vec![] };
    if window.reducer == Reducer::Copy || term.taps.iter().any(|taps| taps.edge == Edge::Inside) {
        return vec![];
    }
    (0..term.taps.len()).filter(|&axis| term.taps[axis].span.most_taps() > 1).collect()
}

/// Whether an op still covers its tensor from the first cell, as it does before tiling.
pub fn is_whole(region: &Region) -> bool {
    region.origin.iter().all(|origin| origin.as_constant() == Some(0))
}
