//! Hints for tensors that are beyond the caches. They change no result.
//!
//! A plain store first fetches its cache line, which a *streamed* one does not. Other lines are prefetched.

pub mod prefetch;

use crate::{Error, Scheduler};
use poolc_ir::{Access, BufferId, Expr, Func, Machine, Op, Role};

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    if scheduler.streams(func) {
        for n in 0..func.buffers.len() {
            func.buffers[n].is_streamed = is_filled_by_lines(func, BufferId(n as u32), &scheduler.machine);
        }
    }
    let ahead = scheduler.prefetch(func);
    if ahead > 0 {
        prefetch::insert(func, ahead);
    }
    Ok(())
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
