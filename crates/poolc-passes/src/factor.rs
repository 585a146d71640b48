//! Factoring: a long window on one axis becomes a short window over the results of another. Nothing is subtracted,
//! so an output still depends on its own window alone.
//!
//! ```text
//! y[o] = x[o] + .. + x[o+12]     runs of 4:       t[i] = x[i] + .. + x[i+3]     y[o] = t[o] + t[o+4] + t[o+8] + x[o+12]
//! y    = x[0] + .. + x[63]       interleave 8:    t[i] = x[i] + x[i+8] + ..     y    = t[0] + .. + t[7]
//! ```
//!
//! Repeated runs make the cost of a sliding window logarithmic. Interleaving gives vector lanes to an axis that has a
//! single output; it reorders taps, so it needs a commutative reducer.

use crate::partial::{Partial, is_whole, reduced_axes, same_cells};
use crate::schedule::Factor;
use crate::scope::rewrite_windows;
use crate::{Error, Scheduler};
use poolc_ir::pool::gcd;
use poolc_ir::{Edge, Func, Op, Region, Span, Taps, Term, Window};

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    rewrite_windows(func, |func, _, window| {
        let chain = match long_axis(&window) {
            Some(axis) => {
                let factors = scheduler.factors(func, &window, axis);
                split(func, &window, axis, &factors)?
            }
            None => vec![window],
        };
        Ok(chain.into_iter().map(Op::from).collect())
    })
}

/// The axis that can be factored: the only reduced one, if all its windows are alike.
pub fn long_axis(window: &Window) -> Option<usize> {
    let [axis] = reduced_axes(window)[..] else { return None };
    let span = window.terms[0].taps[axis].span;
    (is_whole(&window.region) && span.divisor == 1 && span.most_taps() >= 4).then_some(axis)
}

pub fn can_interleave(window: &Window, axis: usize) -> bool {
    let folds = matches!(window.terms[0].taps[axis].edge, Edge::Fold(..));
    window.reducer.is_commutative() && window.region.size[axis] == 1 && !folds
}

/// The chain that results from applying each factor to the first term of the last op.
pub fn split(func: &mut Func, window: &Window, axis: usize, factors: &[Factor]) -> Result<Vec<Window>, Error> {
    let (mut chain, mut last, mut weight) = (vec![], window.clone(), 1);
    for &factor in factors {
        let long = Long::new(window, last.terms.remove(0), axis, weight);
        let (Factor::Runs(length) | Factor::Interleave(length)) = factor;
        if !(2..long.taps).contains(&length) {
            return Err(Error::Declined(format!("{factor:?} does not fit a window of {} taps", long.taps)));
        }
        let (inner, terms) = match factor {
            Factor::Runs(_) => long.runs(func, length),
            Factor::Interleave(_) if can_interleave(window, axis) => long.interleave(func, length),
            Factor::Interleave(_) => {
                return Err(Error::Declined("interleaving needs one output, no fold and a commutative reducer".into()));
            }
        };
        weight = long.weight_of(&inner.terms);
        chain.push(inner);
        last.terms.splice(..0, terms);
    }
    chain.push(last);
    Ok(chain)
}

/// The term being factored.
struct Long<'a> {
    whole: &'a Window,
    term: Term,
    /// How many taps of the whole op each of its own stands for, at most.
    weight: i64,
    axis: usize,
    span: Span,
    taps: i64,
    cells: std::ops::Range<i64>,
}

impl<'a> Long<'a> {
    fn new(whole: &'a Window, term: Term, axis: usize, weight: i64) -> Self {
        let Taps { span, edge } = term.taps[axis].clone();
        let tapped = span.start..span.limit(&(whole.region.size[axis] - 1).into()).constant;
        let cells = if let Edge::Clip(cells) = edge { cells } else { tapped };
        Self { whole, term, weight, axis, span, taps: span.most_taps(), cells }
    }

    /// The same for a cell that reduces these parts of the term.
    fn weight_of(&self, terms: &[Term]) -> i64 {
        terms.iter().map(|term| term.taps[self.axis].span.most_taps() * self.weight).sum()
    }

    /// The term with other taps: `count` of them, `step` apart, from `scale * target + start`.
    fn with(&self, count: i64, scale: i64, step: i64, start: i64) -> Term {
        let mut term = self.term.clone();
        term.taps[self.axis].span = Span::slide(count, scale, step, -start);
        term
    }

    /// An op that reduces `terms` into `len` cells along the axis, and terms that read them through `spans`.
    fn stage(&self, func: &mut Func, len: i64, terms: Vec<Term>, spans: &[Span]) -> (Window, Vec<Term>) {
        let mut region = Region::whole(self.whole.region.size.clone());
        region.size[self.axis] = len;
        let partial = Partial::narrowest(func, self.whole, self.weight_of(&terms), &region);
        let (size, writer) = (region.size.clone(), partial.writer(self.whole, region, terms));
        let reader = |&span: &Span| {
            let mut taps = same_cells(&size);
            taps[self.axis].span = span;
            partial.reader(&writer, taps)
        };
        let readers = spans.iter().map(reader).collect();
        (writer, readers)
    }

    fn runs(&self, func: &mut Func, length: i64) -> (Window, Vec<Term>) {
        let Span { scale, start, step, .. } = self.span;
        let (count, rest, outputs) = (self.taps / length, self.taps % length, self.whole.region.size[self.axis]);
        // Runs are only needed where some window starts one: every `pitch` cells.
        let pitch = if outputs == 1 { step * length } else { gcd(scale, step * length) };
        let scale_in_runs = (scale / pitch).max(1);
        let last_run = step * (self.taps - length);
        let overlaps = rest > 0 && self.whole.reducer.is_idempotent() && last_run % pitch == 0;
        let reach = if overlaps { last_run } else { step * length * (count - 1) };
        let (mut first, mut end) = (0, scale_in_runs * (outputs - 1) + reach / pitch + 1);
        // Runs of nothing but padding spare the readers a border, but their number must follow the data's.
        let data = (self.cells.start - start - step * (length - 1)).div_euclid(pitch)
            ..(self.cells.end - start).div_euclid(pitch) + 1;
        if end > 2 * (data.end - data.start) {
            first = data.start.clamp(0, end - 1);
            end = data.end.clamp(first + 1, end);
        }
        let mut spans = vec![Span::slide(count, scale_in_runs, step * length / pitch, first)];
        spans.extend(overlaps.then(|| Span::slide(1, scale_in_runs, 1, first - last_run / pitch)));
        let run = self.with(length, pitch, step, start + first * pitch);
        let (inner, mut terms) = self.stage(func, end - first, vec![run], &spans);
        if rest > 0 && !overlaps {
            terms.push(self.with(rest, scale, step, start + step * length * count));
        }
        (inner, terms)
    }

    fn interleave(&self, func: &mut Func, ways: i64) -> (Window, Vec<Term>) {
        let Span { start, step, .. } = self.span;
        let rounds = self.taps / ways;
        let mut terms = vec![self.with(rounds, step, step * ways, start)];
        if self.taps % ways > 0 {
            // The last round ends with the window, so that it is a whole vector; a sum leaves out what it has seen.
            let mut last = self.with(1, step, 1, start + step * (self.taps - ways));
            if !self.whole.reducer.is_idempotent() {
                let unseen = self.cells.start.max(start + step * ways * rounds).min(self.cells.end);
                last.taps[self.axis].edge = Edge::Clip(unseen..self.cells.end);
            }
            terms.push(last);
        }
        self.stage(func, ways, terms, &[Span::slide(ways, 1, 1, 0)])
    }
}
