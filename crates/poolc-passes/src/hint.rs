//! Hints for tensors that are beyond the caches. They change no result.
//!
//! A plain store first fetches its cache line, which a *streamed* one does not. Inputs are prefetched, since the
//! hardware does not look far enough ahead of a busy loop, nor follow masked loads at all.

use crate::{Error, Scheduler};
use itertools::Itertools;
use poolc_ir::{Access, Affine, BufferId, Expr, Func, Machine, Op, Role, Unary};

/// With fewer ops than this for each line, a loop keeps memory busy by itself, and prefetches get in its way.
const BUSY_OPS: usize = 4;

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    if scheduler.streams(func) {
        for n in 0..func.buffers.len() {
            func.buffers[n].is_streamed = is_filled_by_lines(func, BufferId(n as u32), &scheduler.machine);
        }
    }
    let ahead = scheduler.prefetch(func);
    if ahead > 0 {
        let mut body = std::mem::take(&mut func.body);
        prefetch_block(func, &mut body, ahead);
        func.body = body;
    }
    Ok(())
}

/// Of the lines that hold `len` cells from `base` on.
pub fn prefetch(func: &Func, buffer: BufferId, base: Affine, len: i64) -> Op {
    let line = func.buffer(buffer).cells_in(Machine::LINE_BYTES as i64);
    Op::Prefetch(Access { buffer, base, starts: (0..len).step_by(line as usize).map(Some).collect() })
}

/// A block first asks for what lies `ahead` bytes past each line of an input that it loads.
fn prefetch_block(func: &Func, ops: &mut Vec<Op>, ahead: i64) {
    ops.iter_mut().filter_map(Op::body_mut).for_each(|body| prefetch_block(func, body, ahead));
    let loads = ops.iter().filter_map(|op| if let Op::Let(_, Expr::Load(access)) = op { Some(access) } else { None });
    let loads = loads.filter(|access| func.buffer(access.buffer).role == Role::In);
    let cells = |access: &Access, bytes: i64| func.buffer(access.buffer).cells_in(bytes);
    let line = |access: &Access| access.base.constant.div_euclid(cells(access, Machine::LINE_BYTES as i64));
    let lines = loads.unique_by(|&access| (access.buffer, access.base.terms(), line(access))).collect_vec();
    let is_work = |op: &&Op| !matches!(op, Op::Let(_, Expr::Const(_) | Expr::Unary(Unary::Bitcast, _)));
    let is_busy = ops.iter().filter(is_work).count() >= BUSY_OPS * lines.len();
    if is_busy || lines.iter().any(|access| access.starts.contains(&None)) {
        let later = |access: &Access| prefetch(func, access.buffer, access.base.clone() + cells(access, ahead), 1);
        let prefetches = lines.into_iter().map(later).collect_vec();
        ops.splice(..0, prefetches);
    }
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
