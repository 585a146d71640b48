//! Memory serves several streams faster than one, and prefetches only slow a loop that does little but move data. So
//! such a loop is cut into parts that take turns.
//!
//! ```text
//! for i in 0..100 { f(i) }        for j in 0..25 { for part in 0..4 { f(25 * part + j) } }
//! ```

use itertools::Itertools;
use poolc_ir::{Access, Affine, Atom, BufferId, Expr, Func, Loop, Machine, Op, Role, Value, Var};

const PARTS: i64 = 4;
/// Parts that cannot be equal overlap, and repeat a few turns. With so many in all, that costs little.
const MANY_TURNS: i64 = 32;
/// With more ops than this for each line that it meets, a loop gains more from prefetches.
const LIGHT_OPS: i64 = 24;

/// How a loop goes through one buffer, in cells.
struct Stream {
    buffer: BufferId,
    step: i64,
    /// From the first cell of a turn to its last.
    reach: u64,
}

impl Stream {
    /// Whether each turn starts about where the one before ended.
    fn is_in_order(&self) -> bool {
        self.reach / 2 <= self.step.unsigned_abs() && self.step.unsigned_abs().saturating_sub(1) / 2 <= self.reach
    }
}

/// Braids the loops whose parts would each go through at least `shortest` bytes.
pub fn braid(func: &mut Func, ops: &mut [Op], shortest: i64) {
    for op in ops {
        if let Op::Loop(nest) = op
            && let Some(braided) = braided(func, nest, shortest)
        {
            **nest = braided;
        } else if let Some(body) = op.body_mut() {
            braid(func, body, shortest);
        }
    }
}

fn braided(func: &mut Func, nest: &Loop, shortest: i64) -> Option<Loop> {
    let turns = (nest.end.clone() - &nest.start).as_constant().filter(|&turns| turns > 1)?;
    let parts = (2..=PARTS).rev().find(|parts| turns % parts == 0 || turns >= MANY_TURNS)?;
    let length = (turns - 1) / parts + 1;
    if length.saturating_mul(turn_bytes(func, nest)?) < shortest {
        return None;
    }
    let [turn, part] = [(); 2].map(|()| func.add_var());
    let first = Affine::from(part) * length;
    let first = if turns % parts == 0 { first } else { first.least((turns - length).into()) };
    let mut body = vec![Op::Define(nest.var, nest.start.clone() + &first + &turn.into())];
    body.extend(nest.body.iter().filter(|op| !matches!(op, Op::Prefetch(_))).cloned());
    let body = vec![Op::repeat(part, 0, parts, body)];
    Some(Loop { var: turn, start: 0.into(), end: length.into(), is_task: false, carries: vec![], body })
}

/// The bytes of arguments that each turn meets anew, if the loop runs lightly through them and its turns may come in
/// any order.
fn turn_bytes(func: &Func, nest: &Loop) -> Option<i64> {
    let (mut loads, mut stores) = (vec![], vec![]);
    for op in &nest.body {
        match op {
            Op::Let(value, Expr::Load(access)) => loads.push((access, *value)),
            Op::Store(access, value) => stores.push((access, *value)),
            Op::Let(..) | Op::Prefetch(_) => {}
            _ => return None,
        }
    }
    let streams = |accesses: Vec<(&Access, Value)>| {
        let by_buffer = accesses.into_iter().into_group_map_by(|access| access.0.buffer);
        by_buffer.values().map(|accesses| stream(func, nest.var, accesses)).collect::<Option<Vec<_>>>()
    };
    let (reads, writes) = (streams(loads)?, streams(stores)?);
    let is_own = |to: &Stream| to.reach < to.step.unsigned_abs() && reads.iter().all(|from| from.buffer != to.buffer);
    let moving = reads.iter().chain(&writes).filter(|stream| stream.step != 0).collect_vec();
    let fetched = |stream: &&Stream| {
        let buffer = func.buffer(stream.buffer);
        let is_fetched = buffer.role != Role::Scratch && !buffer.is_streamed;
        is_fetched.then(|| stream.step.saturating_mul(buffer.dtype.bytes() as i64))
    };
    let bytes = moving.iter().filter_map(fetched).max()?;
    let work = nest.body.iter().filter(|op| op.is_work() && !matches!(op, Op::Prefetch(_))).count() as i64;
    let is_light = work * Machine::LINE_BYTES as i64 <= bytes.saturating_mul(LIGHT_OPS);
    let is_in_order = moving.iter().all(|stream| stream.is_in_order());
    (!nest.is_task && nest.carries.is_empty() && is_light && is_in_order && writes.iter().all(is_own)).then_some(bytes)
}

/// `None` unless these accesses, each with its vector, move evenly through one buffer together.
fn stream(func: &Func, var: Var, accesses: &[(&Access, Value)]) -> Option<Stream> {
    let (buffer, terms) = accesses.iter().map(|at| (at.0.buffer, at.0.base.terms())).all_equal_value().ok()?;
    let mut is_even = true;
    for (atom, _) in terms.iter().filter(|term| term.0 != Atom::Var(var)) {
        atom.for_each_var(&mut |other| is_even &= other != var);
    }
    let cells = accesses.iter().flat_map(|&(access, value)| {
        access.offsets(func.type_of(value)).flatten().map(|offset| offset.wrapping_add(access.base.constant))
    });
    let (low, high) = cells.minmax().into_option()?;
    is_even.then(|| Stream { buffer, step: accesses[0].0.base.coefficient(var), reach: high.abs_diff(low) })
}
