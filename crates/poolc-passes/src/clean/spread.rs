//! Spreads a block's prefetches over its code. In a burst they queue for the cache's few miss buffers, and all that
//! follows waits.

use poolc_ir::{Access, Op};
use std::collections::VecDeque;

/// So many lines can be asked for at once.
const BURST: usize = 4;

pub fn spread(ops: &mut Vec<Op>) {
    ops.iter_mut().filter_map(Op::body_mut).for_each(spread);
    let lines = |op: &Op| if let Op::Prefetch(access) = op { access.starts.len() } else { 0 };
    let all: usize = ops.iter().map(lines).sum();
    // A scatter is compiled apart from them, and each piece between two would cost a call.
    if all <= BURST || ops.iter().any(|op| matches!(op, Op::Scatter(_))) {
        return;
    }
    let (len, mut waiting, mut placed) = (ops.len(), VecDeque::new(), 0);
    for (at, op) in std::mem::take(ops).into_iter().enumerate() {
        // Ops only move down, so the indices that they use are there. None waits for a loop.
        let due = if op.body().is_empty() { BURST + all * at / len } else { all };
        let count = due.saturating_sub(placed).min(waiting.len());
        ops.extend(waiting.drain(..count));
        placed += count;
        match op {
            Op::Prefetch(Access { buffer, base, starts }) => {
                waiting.extend(starts.into_iter().flatten().map(|start| {
                    Op::Prefetch(Access { buffer, base: base.clone() + start, starts: [Some(0)][..].into() })
                }))
            }
            other => ops.push(other),
        }
    }
    ops.extend(waiting);
}
