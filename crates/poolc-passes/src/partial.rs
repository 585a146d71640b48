//! Partial results in scratch memory: how the window algorithms hand a reducer's tuples from one op to the next.

use poolc_ir::{DType, Edge, Formula, Func, Output, Reducer, Region, Span, Taps, Term, View, Window};

/// A tensor of tuples, with a buffer for each component.
pub struct Partial {
    pub views: Vec<View>,
    dtypes: Vec<DType>,
}

impl Partial {
    pub fn allocate(func: &mut Func, dtypes: Vec<DType>, region: &Region) -> Self {
        let views = dtypes.iter().map(|&dtype| View::dense(func.add_scratch(dtype, region.cells()), region));
        Self { views: views.collect(), dtypes }
    }

    /// The op that stores here what `like` would reduce from `terms`.
    pub fn writer(&self, like: &Window, region: Region, terms: Vec<Term>) -> Window {
        let output =
            |(n, view): (usize, &View)| Output { view: view.clone(), finish: Formula::param(n, self.dtypes[n]) };
        let outputs = self.views.iter().enumerate().map(output).collect();
        Window { region, reducer: like.reducer, empty: like.empty.clone(), terms, extras: vec![], outputs, lanes: None }
    }

    pub fn term(&self, taps: Vec<Taps>) -> Term {
        Term { sources: self.views.clone(), taps, map: Formula::identity(self.dtypes.iter().copied()), is_full: false }
    }

    /// The same, for taps that stay within what `writer` has stored here.
    pub fn reader(&self, writer: &Window, taps: Vec<Taps>) -> Term {
        let has_taps = |(taps, &size): (&Taps, &i64)| taps.span.fewest_taps() > 0 && !taps.may_miss(size);
        let meets_data = |term: &Term| term.taps.iter().zip(&writer.region.size).all(has_taps);
        Term { is_full: writer.terms.iter().any(|term| term.is_full && meets_data(term)), ..self.term(taps) }
    }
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
