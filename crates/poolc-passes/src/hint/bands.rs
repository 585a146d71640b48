//! A loop that walks across short rows at once defeats the hardware, and a prefetch for each row would repeat itself.
//! But such a *band* of rows is one piece of memory, and so is the next. Each turn asks for its share of that, in order.

use super::prefetch::{Around, Row, cells};
use crate::scope::Scope;
use poolc_ir::{Affine, Func, Machine, Op, Role};

/// The hardware partly keeps up with fewer rows than this, so their prefetches must not crowd L1.
const MANY_ROWS: usize = 5;

/// Takes the bands out of `rows`, which are in memory order, and gives their prefetches. `room` is in bytes.
pub fn take(func: &Func, scope: &Scope, loops: &[Around], room: i64, rows: &mut Vec<Row>) -> Vec<Op> {
    let room = room / rows.iter().filter(|row| func.buffer(row.buffer).role == Role::In).count().max(1) as i64;
    let are_near = |a: &Row, b: &Row| {
        let page = func.buffer(a.buffer).cells_in(Machine::PAGE_BYTES as i64) as u64;
        a.buffer == b.buffer && a.base.terms() == b.base.terms() && a.base.constant.abs_diff(b.base.constant) < page
    };
    let mut prefetches = vec![];
    for band in std::mem::take(rows).chunk_by(are_near) {
        match next_band(func, scope, loops, room, band) {
            Some(prefetch) => prefetches.push(prefetch),
            None => rows.extend_from_slice(band),
        }
    }
    prefetches
}

fn next_band(func: &Func, scope: &Scope, loops: &[Around], room: i64, band: &[Row]) -> Option<Op> {
    let ([outer @ .., walk], [first, .., last]) = (loops, band) else { return None };
    let pitch = (last.base.constant - first.base.constant) / (band.len() as i64 - 1);
    let swept = first.step(scope, walk.var).saturating_mul(walk.turns);
    let pays = band.len() >= MANY_ROWS || pitch <= func.buffer(first.buffer).cells_in(room);
    let suits = pays && walk.turns > 1 && (pitch / 2..=2 * pitch).contains(&swept);
    (suits && func.buffer(first.buffer).role == Role::In).then(|| {
        // Bands that overlap move on by less than their length.
        let len = pitch * band.len() as i64;
        let advance = outer.iter().rev().map(|nest| first.step(scope, nest.var)).find(|&step| step > 0);
        let share = (advance.unwrap_or(len).min(len) - 1) / walk.turns + 1;
        let start = first.base.substitute(&|other| (other == walk.var).then(|| walk.start.clone())) + len;
        cells(func, first.buffer, start + &((Affine::from(walk.var) - &walk.start) * share), share)
    })
}
