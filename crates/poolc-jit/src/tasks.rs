//! What a caller must know of a function: its tasks, its scratch memory, and roughly how long it runs.

use crate::{Error, Result};
use poolc_ir::{Binary, Buffer, Expr, Func, Op, Role, Var};
use rustc_hash::FxHashMap;

/// Scratch buffers and functions begin on a cache line.
pub const LINE_BYTES: usize = 64;

// The rates of a fast core with its data in cache. Estimates err low, which errs toward fewer threads.
const OPS_PER_NANOSECOND: f64 = 10.0;
const BYTES_PER_NANOSECOND: f64 = 70.0;
/// A scatter does two loads, a test and an update.
const SCATTER_OPS: f64 = 8.0;

/// The task loops of a function, numbered in row-major order.
pub struct Tasks<'a> {
    /// Each loop's variable and extent, from the outermost.
    pub loops: Vec<(Var, i64)>,
    pub count: i64,
    pub body: &'a [Op],
}

/// Where scratch buffers lie in one block of memory.
pub struct ScratchLayout {
    /// In bytes, by buffer.
    pub offsets: Vec<usize>,
    pub bytes: usize,
}

impl<'a> Tasks<'a> {
    pub fn of(func: &'a Func) -> Result<Self> {
        let mut tasks = Self { loops: Vec::new(), count: 1, body: &func.body };
        while let [Op::Loop(nest)] = tasks.body
            && let Some(extent) = nest.end.as_constant().filter(|_| nest.is_task)
        {
            let count = tasks.count.checked_mul(extent.max(0));
            tasks.count = count.ok_or_else(|| Error::Limit("a function must have fewer than 2^63 tasks".into()))?;
            tasks.loops.push((nest.var, extent));
            tasks.body = &nest.body;
        }
        Ok(tasks)
    }
}

impl ScratchLayout {
    pub fn of(func: &Func) -> Result<Self> {
        let mut layout = Self { offsets: vec![0; func.buffers.len()], bytes: 0 };
        for (offset, buffer) in layout.offsets.iter_mut().zip(&func.buffers).filter(|(_, b)| b.role == Role::Scratch) {
            *offset = layout.bytes.next_multiple_of(LINE_BYTES);
            layout.bytes = offset.saturating_add(byte_len(buffer));
            if layout.bytes > 1 << 47 {
                return Err(Error::Limit("scratch memory is past the limit of 2^47 bytes".into()));
            }
        }
        Ok(layout)
    }
}

/// The buffers that a caller passes.
pub fn parameters(func: &Func) -> impl Iterator<Item = &Buffer> {
    func.buffers.iter().filter(|buffer| buffer.role != Role::Scratch)
}

/// It saturates.
pub fn byte_len(buffer: &Buffer) -> usize {
    (buffer.len as usize).saturating_mul(buffer.dtype.bytes())
}

/// Whether a NaN could meet a float maximum or minimum, whose fast form would drop it.
pub fn has_float_extreme(func: &Func) -> bool {
    let mut found = false;
    for op in &func.body {
        op.walk(&mut |op| {
            found |= matches!(op, Op::Let(value, Expr::Binary(Binary::Max | Binary::Min, ..))
                if func.type_of(*value).dtype.is_float());
        });
    }
    found
}

/// The time that one thread takes, to within a small factor.
pub fn nanoseconds(func: &Func) -> u64 {
    let bytes: f64 = parameters(func).filter(|buffer| !buffer.has_gaps).map(|buffer| byte_len(buffer) as f64).sum();
    let ops = executed_ops(&func.body, &mut FxHashMap::default());
    (ops / OPS_PER_NANOSECOND).max(bytes / BYTES_PER_NANOSECOND) as u64
}

/// Takes the middle iteration of each loop to be typical.
fn executed_ops(ops: &[Op], middle: &mut FxHashMap<Var, i64>) -> f64 {
    let mut count = 0.0;
    for op in ops {
        let value = |var| middle[&var];
        count += match op {
            Op::Loop(nest) => {
                let start = nest.start.evaluate(&value);
                let trips = nest.end.evaluate(&value).saturating_sub(start).max(0);
                middle.insert(nest.var, start + trips / 2);
                trips as f64 * (1.0 + executed_ops(&nest.body, middle))
            }
            Op::When(when) if (when.start..when.end).contains(&value(when.var)) => executed_ops(&when.body, middle),
            Op::Define(var, index) => {
                middle.insert(*var, index.evaluate(&value));
                1.0
            }
            Op::Let(_, Expr::Load(access)) | Op::Store(access, _) => access.starts.len() as f64,
            Op::Scatter(_) => SCATTER_OPS,
            _ => 1.0,
        };
    }
    count
}
