//! Hints for tensors that are beyond the caches. They change no result.
//!
//! A plain store first fetches its cache line, which a *streamed* one does not. Other lines are prefetched, or
//! met in several streams at once.

mod bands;
mod braid;
pub mod prefetch;

use crate::{Error, Scheduler};
use itertools::Itertools;
use poolc_ir::{Access, BufferId, Expr, Func, Machine, Op, Role};

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    if scheduler.is_streamed(func) {
        for id in (0..func.buffers.len() as u32).map(BufferId) {
            let suits = is_filled_by_lines(func, id, &scheduler.machine) && !may_stall(func, id, &func.body);
            func.buffers[id.0 as usize].is_streamed = suits;
        }
    }
    let (ahead, taps_ahead) = (scheduler.prefetch(func), scheduler.prefetch_taps(func));
    if ahead > 0 || taps_ahead > 0 {
        prefetch::insert(func, &scheduler.machine, ahead, taps_ahead);
    }
    if let shortest @ 1.. = scheduler.shortest_braid(func) {
        let mut body = std::mem::take(&mut func.body);
        braid::braid(func, &mut body, shortest);
        func.body = body;
    }
    Ok(())
}

/// A load waits for a streamed store with the same low address bits to reach memory. A block that writes two rows whole
/// pages apart can meet that at every line, and take ten times as long, depending on where its arguments lie.
/// The cost model prefers other blocks, but a schedule may force one.
fn may_stall(func: &Func, id: BufferId, ops: &[Op]) -> bool {
    let page = func.buffer(id).cells_in(Machine::PAGE_BYTES as i64);
    let stores = ops.iter().filter_map(|op| if let Op::Store(access, _) = op { Some(access) } else { None });
    let mut places =
        stores.filter(|store| store.buffer == id).unique().map(|store| store.base.constant.rem_euclid(page));
    !places.all_unique() || ops.iter().any(|op| may_stall(func, id, op.body()))
}

/// Whether a buffer is an output that is never read back, and that each block writes whole cache lines of.
fn is_filled_by_lines(func: &Func, id: BufferId, machine: &Machine) -> bool {
    let [lanes, line] = [machine.vector_bytes, Machine::LINE_BYTES].map(|bytes| func.buffer(id).cells_in(bytes as i64));
    let mut suits = func.buffer(id).role == Role::Out;
    let mut check = |op: &Op| match op {
        Op::Store(Access { buffer, base, starts }, value) if *buffer == id => {
            suits &= func.type_of(*value).lanes as i64 == lanes
                && starts[..] == [Some(0)]
                && base.constant % lanes == 0
                && base.terms().iter().all(|term| term.1 % line == 0);
        }
        Op::Let(_, Expr::Load(access)) => suits &= access.buffer != id,
        Op::Scatter(scatter) => suits &= scatter.target.buffer != id,
        _ => {}
    };
    func.body.iter().for_each(|op| op.walk(&mut check));
    suits
}
