//! Prefetches for the loops that the hardware serves badly: it does not look far enough ahead of a busy one, nor follow
//! one that skips from row to row, nor see masked accesses at all.

use super::bands;
use crate::scope::Scope;
use itertools::Itertools;
use poolc_ir::{Access, Affine, Buffer, BufferId, Expr, Func, Machine, Op, Role, Var};
use std::ops::{Range, RangeInclusive};

/// With fewer ops than this for each line that it reads, a loop keeps memory busy, and prefetches get in its way.
const BUSY_OPS: i64 = 4;
/// The hardware follows so many pages at once, which brings lines soon enough for a loop that is three times as busy.
const SEVERAL_PAGES: RangeInclusive<usize> = 4..=16;
/// Most of a loop's prefetches are for its own later turns, if it is this many times as long as their distance.
const LONG_LOOP: i64 = 4;
/// A loop over taps with fewer turns than this ends before its prefetches pay.
const LONG_TAP_LOOP: i64 = 16;
/// Lines that wait for their turn get one part in so many of L1, or else they evict each other. So many rows are
/// prefetched less far ahead, down to this.
const IN_FLIGHT_SHARE: i64 = 8;
const LEAST_AHEAD_BYTES: i64 = 256;
/// A band cannot be prefetched less than its own length ahead, so bands get a larger part.
const BANDS_SHARE: i64 = 2;

/// Of the lines that hold `len` cells from `base` on.
pub fn cells(func: &Func, buffer: BufferId, base: Affine, len: i64) -> Op {
    let starts = (0..len).step_by(line(func.buffer(buffer)) as usize).map(Some).collect();
    Op::Prefetch(Access { buffer, base, starts })
}

/// Has blocks first ask for the lines of arguments that they will use so many bytes later: `ahead` in any loop, or else
/// `taps_ahead` in a long loop over taps that skips from row to row.
pub fn insert(func: &mut Func, machine: &Machine, ahead: i64, taps_ahead: i64) {
    let mut body = std::mem::take(&mut func.body);
    let l1_bytes = machine.l1_bytes as i64;
    Prefetcher { func, ahead, taps_ahead, l1_bytes, loops: vec![] }.block(&mut Scope::default(), &mut body);
    func.body = body;
}

fn line(buffer: &Buffer) -> i64 {
    buffer.cells_in(Machine::LINE_BYTES as i64)
}

struct Prefetcher<'a> {
    func: &'a Func,
    ahead: i64,
    taps_ahead: i64,
    l1_bytes: i64,
    /// Around the block, outermost first.
    loops: Vec<Around>,
}

/// A loop around a block.
pub struct Around {
    pub var: Var,
    pub start: Affine,
    /// The most that follow each other on one thread, which for tasks is not known and counts as 0.
    pub turns: i64,
    is_over_taps: bool,
}

/// Neighbouring lines of an argument that a block uses.
#[derive(Clone)]
pub struct Row<'a> {
    pub buffer: BufferId,
    pub base: &'a Affine,
    lines: i64,
    is_masked: bool,
}

impl Row<'_> {
    /// How far it moves for one turn of a loop, away from the ends.
    pub fn step(&self, scope: &Scope, var: Var) -> i64 {
        let middle = |var: Var| scope.range(var).min.midpoint(scope.range(var).max) as i64;
        let at = |turn: i64| self.base.evaluate(&|other| middle(other).wrapping_add(turn * i64::from(other == var)));
        at(1).wrapping_sub(at(0))
    }
}

impl Prefetcher<'_> {
    fn block(&mut self, scope: &mut Scope, ops: &mut Vec<Op>) {
        for op in ops.iter_mut() {
            let depth = self.loops.len();
            if let Op::Loop(nest) = op {
                let turns = if nest.is_task { 0 } else { scope.interval(&(nest.end.clone() - &nest.start)).max as i64 };
                let is_over_taps = !nest.carries.is_empty();
                self.loops.push(Around { var: nest.var, start: nest.start.clone(), turns, is_over_taps });
            }
            scope.within(op, |scope, body| self.block(scope, body));
            self.loops.truncate(depth);
        }
        let tap_loop = self.loops.last().filter(|nest| nest.is_over_taps);
        if self.ahead == 0 && tap_loop.is_none_or(|nest| nest.turns < LONG_TAP_LOOP) {
            return;
        }
        let rows = self.rows(ops);
        let mut leading = rows.iter().filter(|row| !self.trails(scope, row, &rows)).cloned().collect_vec();
        let of_bands = match tap_loop {
            Some(_) => vec![],
            None => bands::take(self.func, scope, &self.loops, self.l1_bytes / BANDS_SHARE, &mut leading),
        };
        let is_busy = self.is_busy(ops, &rows);
        let room = (self.l1_bytes / IN_FLIGHT_SHARE / leading.len().max(1) as i64).max(LEAST_AHEAD_BYTES);
        let ahead = if self.ahead > 0 { self.ahead.min(room) } else { self.taps_ahead };
        let prefetch = |row: &Row| {
            let (later, skips) = self.later(scope, row, &rows, ahead);
            let wanted = skips || (self.ahead > 0 && (is_busy || row.is_masked));
            let len = later.end.wrapping_sub(later.start);
            wanted.then(|| cells(self.func, row.buffer, row.base.clone() + later.start, len))
        };
        let prefetches: Vec<_> = leading.iter().filter_map(prefetch).chain(of_bands).collect();
        ops.splice(..0, prefetches);
    }

    fn is_busy(&self, ops: &[Op], rows: &[Row]) -> bool {
        let buffer = |row: &Row| self.func.buffer(row.buffer);
        let read = || rows.iter().filter(|row| buffer(row).role == Role::In);
        let page = |row: &Row| (row.buffer, row.base.constant / buffer(row).cells_in(Machine::PAGE_BYTES as i64));
        let each = if SEVERAL_PAGES.contains(&read().map(page).unique().count()) { 3 * BUSY_OPS } else { BUSY_OPS };
        ops.iter().filter(|op| op.is_work()).count() as i64 >= each * read().map(|row| row.lines).sum::<i64>()
    }

    fn rows<'o>(&self, ops: &'o [Op]) -> Vec<Row<'o>> {
        let accesses = ops.iter().filter_map(|op| match op {
            Op::Let(_, Expr::Load(access)) | Op::Store(access, _) => Some(access),
            _ => None,
        });
        let is_fetched = |buffer: &Buffer| buffer.role != Role::Scratch && !buffer.is_streamed;
        let accesses = accesses.filter(|access| is_fetched(self.func.buffer(access.buffer)));
        let by_varying = accesses.into_group_map_by(|access| (access.buffer, access.base.terms()));
        let mut rows: Vec<Row> = vec![];
        for accesses in by_varying.into_values().sorted_by_key(|all| (all[0].buffer, all[0].base.clone())) {
            let each = accesses.into_iter().sorted_by_key(|access| access.base.constant).map(|access| {
                let Access { buffer, base, starts } = access;
                Row { buffer: *buffer, base, lines: 1, is_masked: starts.contains(&None) }
            });
            rows.extend(each.coalesce(|row, next| {
                let apart = next.base.constant.saturating_sub(row.base.constant) / line(self.func.buffer(row.buffer));
                match apart <= row.lines {
                    true => Ok(Row { lines: apart + 1, is_masked: row.is_masked || next.is_masked, ..row }),
                    false => Err((row, next)),
                }
            }));
        }
        rows
    }

    /// Whether another of the block's `rows` has read the same cells a few turns before, as windows that overlap do.
    fn trails(&self, scope: &Scope, row: &Row, rows: &[Row]) -> bool {
        let others = || rows.iter().filter(|other| other.buffer == row.buffer && other.lines >= row.lines);
        self.loops.iter().any(|&Around { var, turns, .. }| {
            let step = row.step(scope, var);
            let lead = |other: &Row| other.base.constant.wrapping_sub(row.base.constant);
            let mut leads = others().filter(|other| other.base.terms() == row.base.terms()).map(lead);
            leads.any(|lead| lead.checked_rem(step) == Some(0) && (1..=turns / LONG_LOOP).contains(&(lead / step)))
        })
    }

    /// From a row's base, the cells that it newly reaches once its loops have gone through `ahead` more bytes. Also
    /// whether those loops skip most of what they pass, for all that the block's `rows` read.
    fn later(&self, scope: &Scope, row: &Row, rows: &[Row], ahead: i64) -> (Range<i64>, bool) {
        let buffer = self.func.buffer(row.buffer);
        let (ahead, len) = (buffer.cells_in(ahead).max(1), row.lines * line(buffer));
        let (mut distance, mut skips, mut touched, mut newest) = (ahead, false, len, len);
        for &Around { var, turns, .. } in self.loops.iter().rev() {
            let step = row.step(scope, var);
            let length = step.saturating_abs();
            if length > 0 && turns > 1 && touched < LONG_LOOP * ahead.max(len) {
                // The block's other rows fill the gaps of a short step.
                let fresh = if length <= ahead { length } else { touched.min(length) };
                let is_within_step = |other: &&Row| {
                    other.buffer == row.buffer && other.base.constant.abs_diff(row.base.constant) < length as u64
                };
                let covered = fresh.saturating_mul(rows.iter().filter(is_within_step).count() as i64);
                (distance, skips) = (step.wrapping_mul((ahead - 1) / fresh + 1), covered < length / 2);
                (touched, newest) = (fresh.saturating_mul(turns), newest.min(length));
            }
        }
        (distance.wrapping_add(len - newest)..distance.wrapping_add(len), skips)
    }
}
