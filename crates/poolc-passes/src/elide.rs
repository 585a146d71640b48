//! Padding elision: loops are cut where their blocks meet an end of the data, so that no bounds test is left.
//!
//! ```text
//! for i in 0..7 { y[8i..8i+8] = f(x, clipped) }      for i in 0..1 { .. clipped, at a known place }
//!                                                    for i in 1..6 { .. inside }
//!                                                    for i in 6..7 { .. clipped, at a known place }
//! ```
//!
//! An axis that would need more pieces than the schedule allows is only cut at its interior, and its borders keep
//! their tests as loop bounds. Task loops stay whole: each op in them gets a `when` for each of its pieces.

use crate::edges::Stretch;
use crate::schedule::Peel;
use crate::scope::Scope;
use crate::vectorise::Interleaving;
use crate::{Error, Scheduler};
use itertools::Itertools;
use poolc_ir::{Edge, Expr, Formula, Func, Interval, Loop, Machine, Op, Region, Taps, Var, When, Window};

/// Pieces multiply from axis to axis. Past this many copies of one op, borders keep their tests.
const MOST_COPIES: usize = 256;
/// The pieces of an axis that is only cut at its interior.
pub const AROUND_INTERIOR: usize = 3;

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    let elider = Elider { peel: scheduler.peel(), machine: scheduler.machine };
    elider.block(&mut Scope::default(), &mut func.body, &[], MOST_COPIES);
    Ok(())
}

struct Elider {
    peel: Peel,
    machine: Machine,
}

impl Elider {
    /// `tasks` are the variables of the task loops that have not yet been used to version these ops.
    fn block(&self, scope: &mut Scope, ops: &mut Vec<Op>, tasks: &[Var], copies: usize) {
        for mut op in std::mem::take(ops) {
            let task = if let Op::Loop(nest) = &op { nest.is_task.then_some(nest.var) } else { None };
            if task.is_some() || matches!(op, Op::When(_)) {
                let tasks = [tasks, task.as_slice()].concat();
                scope.within(&mut op, |scope, body| self.block(scope, body, &tasks, copies));
                ops.push(op);
            } else {
                self.specialise(scope, op, tasks, copies, ops);
            }
        }
    }

    fn specialise(&self, scope: &mut Scope, mut op: Op, tasks: &[Var], copies: usize, into: &mut Vec<Op>) {
        if let Some((&var, inner)) = tasks.split_first() {
            let pieces = self.pieces(scope, &mut op, var, scope.range(var), copies);
            if pieces.len() == 1 {
                return self.specialise(scope, op, inner, copies, into);
            }
            for &(start, end) in &pieces {
                let mut when = Op::When(Box::new(When { var, start, end, body: vec![op.clone()] }));
                scope.within(&mut when, |scope, body| self.block(scope, body, inner, copies / pieces.len()));
                into.push(when);
            }
            return;
        }
        let pieces = match (scope.binding(&op), holds_only_blocks(&op), op.body_mut()) {
            (Some((var, range)), true, Some(body)) => {
                let mut holder = Op::When(Box::new(When { var, start: i64::MIN, end: i64::MAX, body: body.clone() }));
                self.pieces(scope, &mut holder, var, range, copies)
            }
            _ => vec![],
        };
        let copies = copies / pieces.len().max(1);
        let cut = match &op {
            Op::Loop(nest) if pieces.len() > 1 => pieces.iter().map(|&piece| narrowed(nest, piece)).collect(),
            _ => vec![op],
        };
        for mut op in cut {
            if let Op::Window(window) = &mut op {
                drop_needless_tests(window, scope);
            }
            scope.within(&mut op, |scope, body| self.block(scope, body, &[], copies));
            into.push(op);
        }
    }

    /// The ranges into which `var` must be cut for the blocks in `op`.
    fn pieces(&self, scope: &mut Scope, op: &mut Op, var: Var, range: Interval, copies: usize) -> Vec<(i64, i64)> {
        let mut cuts = vec![range.min as i64, range.max as i64 + 1];
        if holds_only_blocks(op) {
            let outer = scope.bind(var, range);
            self.find_cuts(scope, op, var, copies, &mut cuts);
            scope.bind(var, outer);
        }
        cuts.sort_unstable();
        cuts.dedup();
        if cuts.len() - 1 > copies {
            cuts.drain(1..cuts.len() - 1);
        }
        cuts.into_iter().tuple_windows().collect()
    }

    fn find_cuts(&self, scope: &mut Scope, op: &mut Op, var: Var, copies: usize, cuts: &mut Vec<i64>) {
        scope.within(op, |scope, body| body.iter_mut().for_each(|op| self.find_cuts(scope, op, var, copies, cuts)));
        let Op::Window(window) = op else { return };
        let tapped = stretches(window).map(|stretch| (stretch, self.peel.rows));
        // A count that is learnt at run time costs a row very little, so only the interior is worth a copy.
        let counted =
            counted_stretches(window).into_iter().map(|stretch| (stretch, self.peel.rows.min(AROUND_INTERIOR)));
        for ((axis, stretch), rows) in tapped.chain(counted) {
            let mut moves = false;
            stretch.origin.for_each_var(&mut |used| moves |= used == var);
            if moves {
                let has_lanes = window.lanes.as_ref().is_some_and(|lanes| lanes.axes.contains(&axis));
                // Interleaved lanes can follow uneven windows at run time.
                let follows = stretch.taps.span.divisor > 1
                    && Interleaving::wanted(window, &self.machine).is_some_and(|wanted| wanted.0 == axis);
                let most = if has_lanes && window.region.size[axis] > 1 && !follows { self.peel.lanes } else { rows };
                cuts.extend(cuts_for(&stretch, scope, var, most.min(copies)));
            }
        }
    }
}

/// Copying an op is simple as long as it defines no SSA value.
fn holds_only_blocks(op: &Op) -> bool {
    let mut plain = true;
    op.walk(&mut |op| {
        plain &= matches!(op, Op::Window(_) | Op::When(_)) || matches!(op, Op::Loop(l) if l.carries.is_empty())
    });
    plain
}

fn narrowed(nest: &Loop, (start, end): (i64, i64)) -> Op {
    Op::repeat(
        nest.var,
        nest.start.clone().greatest(start.into()),
        nest.end.clone().least(end.into()),
        nest.body.clone(),
    )
}

fn at_targets<'a>(region: &Region, (axis, taps): (usize, &'a Taps)) -> (usize, Stretch<'a>) {
    (axis, Stretch { taps, origin: region.origin[axis].clone(), len: region.size[axis] })
}

/// Where a block stands against its taps, by axis.
fn stretches(window: &Window) -> impl Iterator<Item = (usize, Stretch<'_>)> {
    window.terms.iter().flat_map(|term| term.taps.iter().enumerate()).map(|taps| at_targets(&window.region, taps))
}

/// The same for the taps that its formulas count.
fn counted_stretches(window: &Window) -> Vec<(usize, Stretch<'_>)> {
    fn counts(formula: &Formula) -> impl Iterator<Item = (usize, &Taps)> {
        formula
            .nodes
            .iter()
            .filter_map(|node| if let Expr::Count(axis, taps) = &node.1 { Some((*axis, &**taps)) } else { None })
    }
    let region = &window.region;
    let mut all: Vec<(usize, Stretch)> =
        window.outputs.iter().flat_map(|output| counts(&output.finish)).map(|taps| at_targets(region, taps)).collect();
    for term in &window.terms {
        all.extend(counts(&term.map).map(|(axis, taps)| {
            let span = term.taps[axis].span;
            let len = span.limit(&(region.size[axis] - 1).into()).constant - span.first(&0.into()).constant;
            (axis, Stretch { taps, origin: span.first(&region.origin[axis]), len: len.max(1) })
        }));
    }
    all
}

/// Cuts that leave the stretch fixed in each piece if `most` pieces do, or else just those around the interior.
fn cuts_for(stretch: &Stretch, scope: &mut Scope, var: Var, most: usize) -> Vec<i64> {
    let whole = scope.range(var);
    // The end of the longest piece from `start` that `holds`, which is true of every part of such a piece.
    let mut longest = |start: i128, holds: &dyn Fn(&Scope) -> bool| {
        let (mut good, mut bad) = (start, whole.max + 2);
        let mut end = bad - 1;
        while bad - good > 1 {
            scope.bind(var, Interval { min: start, max: end - 1 });
            *(if holds(scope) { &mut good } else { &mut bad }) = end;
            end = (good + bad).div_euclid(2);
        }
        scope.bind(var, whole);
        good
    };
    let mut cuts = vec![whole.min];
    while let Some(&start) = cuts.last().filter(|&&start| start <= whole.max && cuts.len() <= most) {
        cuts.push(longest(start, &|scope| stretch.is_uniform(scope)).max(start + 1));
    }
    if cuts.last() != Some(&(whole.max + 1)) {
        // The variable may run either way along the axis, so look for both ends from its first value.
        cuts = (0..2).map(|end| longest(whole.min, &|scope| crosses_alike(stretch, scope, var, end))).collect();
    }
    cuts.into_iter().map(|cut| cut as i64).collect()
}

/// Whether the stretch crosses one end of the data for both the first and the last value of `var`, or for neither.
fn crosses_alike(stretch: &Stretch, scope: &Scope, var: Var, end: usize) -> bool {
    let (range, mut scope) = (scope.range(var), scope.clone());
    let [first, last] = [range.min, range.max].map(|at| {
        scope.bind(var, Interval { min: at, max: at });
        stretch.crosses(&scope)[end]
    });
    first == last
}

fn drop_needless_tests(window: &mut Window, scope: &Scope) {
    for (axis, taps) in window.terms.iter_mut().flat_map(|term| term.taps.iter_mut().enumerate()) {
        let stretch = Stretch { taps, origin: window.region.origin[axis].clone(), len: window.region.size[axis] };
        if stretch.crosses(scope) == [false; 2] {
            taps.edge = Edge::Inside;
        }
    }
}
