//! Block scans (van Herk, Gil and Werman): a sliding window of any length at three combinations for each output.
//!
//! All the windows of a block share one cut. What lies before it grows by a tap from each output to the one before,
//! and what lies after it by a tap to the one after:
//!
//! ```text
//! for o backwards:   before[o] = x[o] + before[o+1]
//! for o forwards:    after[o]  = after[o-1] + x[o+k-1];    y[o] = before[o] + after[o]
//! ```
//!
//! Nothing is subtracted and taps keep their order, so it serves every reducer. The scanned axis becomes serial, and
//! the lanes must come from another.

use crate::cover::{Step, cover};
use crate::partial::{Partial, reduced_axes};
use crate::scope::rewrite_windows;
use crate::{Error, Scheduler};
use poolc_ir::{Affine, Edge, Func, Op, Region, Span, Taps, Window};

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    rewrite_windows(func, |func, _, window| {
        let Some((axis, block)) =
            sliding_axis(&window).and_then(|axis| Some((axis, scheduler.scan(func, &window, axis)?)))
        else {
            return Ok(vec![window.into()]);
        };
        let longest = window.terms[0].taps[axis].span.most_taps().min(longest_block(&window));
        if block.len() != window.region.rank() || block.iter().any(|&length| length < 1) || block[axis] > longest {
            return Err(Error::Declined(format!("scan {block:?} must fit the op, with axis {axis} at most {longest}")));
        }
        let steps: Vec<_> = block.iter().map(|&length| Step { length, shortest: length }).collect();
        Ok(cover(func, &window.region, &steps, &mut |func, block| scan(func, &window, axis, block)))
    })
}

/// The axis that can be scanned: the only reduced one, if its windows slide a cell at a time.
pub fn sliding_axis(window: &Window) -> Option<usize> {
    let [axis] = reduced_axes(window)[..] else { return None };
    let Span { scale, divisor, step, .. } = window.terms[0].taps[axis].span;
    (scale == 1 && divisor == 1 && step == 1 && window.region.size[axis] > 1).then_some(axis)
}

/// A scan is one chain of combinations, which rounding errors make too long at some point.
pub fn longest_block(window: &Window) -> i64 {
    if window.is_exact() { i64::MAX } else { 64 }
}

fn scan(func: &mut Func, window: &Window, axis: usize, block: Region) -> Vec<Op> {
    let (term, first, length) = (&window.terms[0], block.origin[axis].clone(), block.size[axis]);
    let Span { start, end, .. } = term.taps[axis].span;
    let row = |at: Affine| {
        let mut row = block.clone();
        (row.origin[axis], row.size[axis]) = (at, 1);
        row
    };
    let source = |start: i64, taps: i64| {
        let mut term = term.clone();
        term.taps[axis].span = Span::slide(taps, 1, 1, -start);
        term
    };
    let shifted = |by: i64| {
        let mut taps = vec![Taps { span: Span::SAME, edge: Edge::Inside }; block.rank()];
        taps[axis].span = Span::slide(1, 1, 1, -by);
        taps
    };
    let before = Partial::allocate(func, window.dtypes(), &block);
    // Each row of `after` is used at once, so it can grow in place, unless a cell that is computed twice would suffer.
    let in_place = window.reducer.is_idempotent();
    let mut after = Partial::allocate(func, window.dtypes(), &if in_place { row(0.into()) } else { block.clone() });
    after.views.iter_mut().filter(|_| in_place).for_each(|view| view.strides[axis] = 0);
    let output = |at: Affine, terms| Op::from(Window { region: row(at), terms, ..window.clone() });
    let (down, up) = (func.add_var(), func.add_var());
    let last = first.clone() + (length - 1);

    let shared = before.writer(window, row(last.clone()), vec![source(start, end - start - (length - 1))]);
    let grow_before = before.writer(window, row(-Affine::from(down)), vec![source(start, 1), before.term(shifted(1))]);
    let grow_after = after.writer(window, row(up.into()), vec![after.term(shifted(-1)), source(end - 1, 1)]);
    let forwards = vec![grow_after.into(), output(up.into(), vec![before.term(shifted(0)), after.term(shifted(0))])];
    vec![
        shared.into(),
        Op::repeat(down, -last.clone() + 1, -first.clone() + 1, vec![grow_before.into()]),
        output(first.clone(), vec![before.term(shifted(0))]),
        after.writer(window, row(first.clone()), vec![]).into(),
        Op::repeat(up, first + 1, last + 1, forwards),
    ]
}
