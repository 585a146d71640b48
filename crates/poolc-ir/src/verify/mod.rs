//! The verifier. Whatever it accepts at the loop level becomes machine code that runs on the caller's memory.
//!
//! It checks scopes, types and the shape of task loops, and proves that every index fits 64 bits and that every access
//! is in bounds; what it cannot prove, it rejects. It does not check that cells are written before they are read,
//! that tasks are independent, or that gaps are left alone: the interpreter does.

mod linear;
mod prover;
mod tensors;
mod types;

use crate::text::MAX_DEPTH;
use crate::{Access, Affine, Atom, Buffer, BufferId, DType, Expr, Func, Interval, Loop, Op, Role, Type, Value};
use prover::{Prover, Unprovable, contains};

/// The most bytes in one buffer, and in all scratch together.
pub const MAX_BUFFER_BYTES: i64 = 1 << 47;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", op.map_or(String::new(), |op| format!("op {op}: ")))]
pub struct VerifyError {
    /// The op at fault, counted from 0 in the order of [`Op::walk`]. `None` for the signature.
    pub op: Option<usize>,
    pub message: String,
}

/// A function at the loop level that passed [`verify`]: the only thing that code generators accept.
#[derive(Clone, Debug)]
pub struct Verified(Func);

impl Verified {
    pub fn new(func: Func) -> Result<Self, VerifyError> {
        Verifier::run(&func, true).map(|()| Self(func))
    }
}

impl std::ops::Deref for Verified {
    type Target = Func;
    fn deref(&self) -> &Func {
        &self.0
    }
}

/// Checks a function of any level.
pub fn verify(func: &Func) -> Result<(), VerifyError> {
    Verifier::run(func, false)
}

/// A message, before it is tied to its op.
struct Fault(String);

type Checked<T = ()> = Result<T, Fault>;

impl From<Unprovable> for Fault {
    fn from(reason: Unprovable) -> Self {
        Self(reason.to_string())
    }
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::verify::Fault(format!($($message)+)));
        }
    };
}
use ensure;

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Unborn,
    InScope,
    Over,
}

struct Verifier<'a> {
    func: &'a Func,
    loop_level_only: bool,
    prover: Prover,
    /// By value.
    lives: Vec<Life>,
    in_scope: Vec<Value>,
    /// Bounds on the varying parts of the latest bases, which unrolled accesses share.
    known: Vec<(&'a [(Atom, i64)], Interval)>,
    /// The rank of the window ops so far.
    rank: Option<usize>,
    depth: usize,
    /// The op being checked, and how many have been begun.
    op: Option<usize>,
    op_count: usize,
}

impl<'a> Verifier<'a> {
    fn run(func: &'a Func, loop_level_only: bool) -> Result<(), VerifyError> {
        let mut verifier = Self {
            func,
            loop_level_only,
            prover: Prover::new(func.var_count as usize + tensors::SPARE_VARS),
            lives: vec![Life::Unborn; func.types.len()],
            in_scope: Vec::with_capacity(func.types.len()),
            known: vec![],
            rank: None,
            depth: 0,
            op: None,
            op_count: 0,
        };
        let checked = verifier.signature().and_then(|()| verifier.block(&func.body, Some(1)));
        checked.map_err(|Fault(message)| VerifyError { op: verifier.op, message })
    }

    fn signature(&self) -> Checked {
        let mut scratch = 0;
        for Buffer { name, role, dtype, len, .. } in &self.func.buffers {
            ensure!(*dtype != DType::Bool, "%{name} is bool; buffers of bool are u8");
            ensure!(*len >= 0, "%{name} has a length of {len}");
            let bytes = len.saturating_mul(dtype.bytes() as i64);
            ensure!(bytes <= MAX_BUFFER_BYTES, "%{name} is over the limit of 2^47 bytes");
            scratch += if *role == Role::Scratch { bytes } else { 0 };
            ensure!(scratch <= MAX_BUFFER_BYTES, "scratch is over the limit of 2^47 bytes");
        }
        // Values are checked where they are defined, but tables are sized by all of them.
        ensure!(self.func.types.iter().all(|ty| ty.lanes <= u8::MAX.into()), "a type has more than 255 lanes");
        Ok(())
    }

    /// `tasks` is how many tasks the enclosing loops make, if they are all task loops with nothing else in them.
    fn block(&mut self, ops: &'a [Op], tasks: Option<i64>) -> Checked {
        ops.iter().try_for_each(|op| {
            self.op = Some(self.op_count);
            self.op_count += 1;
            self.op(op, tasks.filter(|_| ops.len() == 1))
        })
    }

    /// Checks something whose definitions, and all that is learnt in it, then go out of scope.
    fn scoped(&mut self, inner: impl FnOnce(&mut Self) -> Checked) -> Checked {
        ensure!(self.depth < MAX_DEPTH, "this is nested deeper than the limit of {MAX_DEPTH}");
        let (mark, values, known) = (self.prover.mark(), self.in_scope.len(), self.known.len());
        self.depth += 1;
        inner(self)?;
        self.depth -= 1;
        self.prover.restore(mark);
        self.in_scope.drain(values..).for_each(|value| self.lives[value.0 as usize] = Life::Over);
        self.known.truncate(known);
        Ok(())
    }

    fn op(&mut self, op: &'a Op, tasks: Option<i64>) -> Checked {
        let is_high = match op {
            Op::Scatter(scatter) => scatter.region.rank() > 0,
            _ => matches!(op, Op::Pool(_) | Op::Window(_)),
        };
        ensure!(!(is_high && self.loop_level_only), "only ops of the loop level can be compiled");
        match op {
            Op::Pool(op) => self.pool(op),
            Op::Window(window) => self.scoped(|this| this.window(window)),
            Op::Scatter(scatter) => self.scoped(|this| this.scatter(scatter)),
            Op::Loop(nest) => self.nest(nest, tasks),
            Op::When(when) => self.scoped(|this| {
                this.prover.narrow(when.var, when.start, when.end)?;
                this.block(&when.body, None)
            }),
            Op::Define(var, index) => {
                ensure!(var.0 < self.func.var_count, "{}", Unprovable::Rebound);
                Ok(self.prover.define(*var, index)?)
            }
            Op::Let(value, expr) => self.definition(*value, expr),
            Op::Store(access, value) => {
                self.writable(access.buffer)?;
                self.access(access, self.type_of(*value)?)
            }
            Op::Prefetch(access) => self.buffer(access.buffer).and_then(|_| self.index(&access.base)),
        }
    }

    fn nest(&mut self, nest: &'a Loop, tasks: Option<i64>) -> Checked {
        let tasks = if nest.is_task { Some(count_tasks(nest, tasks)?) } else { None };
        let op = self.op;
        ensure!(nest.var.0 < self.func.var_count, "{}", Unprovable::Rebound);
        nest.carries.iter().try_for_each(|carry| self.type_of(carry.initial).map(drop))?;
        self.scoped(|this| {
            this.prover.enter_loop(nest.var, &nest.start, &nest.end)?;
            nest.carries.iter().try_for_each(|carry| this.define(carry.current))?;
            this.block(&nest.body, tasks)?;
            this.op = op;
            nest.carries.iter().try_for_each(|carry| {
                let ty = this.type_of(carry.initial)?;
                for found in [this.type_of(carry.current)?, this.type_of(carry.next)?, this.declared(carry.result)?] {
                    ensure!(found == ty, "a carried value starts as {ty} and becomes {found}");
                }
                Ok(())
            })
        })?;
        nest.carries.iter().try_for_each(|carry| self.define(carry.result))
    }

    fn definition(&mut self, value: Value, expr: &'a Expr) -> Checked {
        let ty = self.declared(value)?;
        types::check_expr(expr, ty, |operand| self.type_of(operand))?;
        ensure!(
            !matches!(expr, Expr::Param(_) | Expr::Position(_) | Expr::Target(_) | Expr::Count(..)),
            "this op belongs in a formula"
        );
        match expr {
            Expr::Index(index) => self.index(index)?,
            Expr::Load(access) => self.access(access, ty)?,
            _ => {}
        }
        self.define(value)
    }

    fn declared(&self, value: Value) -> Checked<Type> {
        let ty = *self.func.types.get(value.0 as usize).ok_or_else(|| Fault("a value has no type".into()))?;
        types::check_type(ty).map(|()| ty)
    }

    fn define(&mut self, value: Value) -> Checked {
        ensure!(self.lives.get(value.0 as usize) == Some(&Life::Unborn), "a value is defined twice, or has no type");
        self.lives[value.0 as usize] = Life::InScope;
        self.in_scope.push(value);
        Ok(())
    }

    fn type_of(&self, value: Value) -> Checked<Type> {
        ensure!(self.lives.get(value.0 as usize) == Some(&Life::InScope), "a value is used outside its scope");
        Ok(self.func.type_of(value))
    }

    fn buffer(&self, id: BufferId) -> Checked<&'a Buffer> {
        self.func.buffers.get(id.0 as usize).ok_or_else(|| Fault(format!("there is no buffer {}", id.0)))
    }

    fn writable(&self, id: BufferId) -> Checked {
        let buffer = self.buffer(id)?;
        ensure!(buffer.role != Role::In, "%{} is an input, and cannot be written", buffer.name);
        Ok(())
    }

    /// Checks an index that reaches no memory.
    fn index(&mut self, index: &Affine) -> Checked {
        let goal = shift(prover::WORD, -i128::from(index.constant));
        ensure!(contains(goal, self.prover.bounds(index, goal)?), "{}", Unprovable::Overflow);
        Ok(())
    }

    fn access(&mut self, access: &'a Access, ty: Type) -> Checked {
        /// Searching further back would cost more than proving again.
        const REMEMBERED: usize = 16;
        let (buffer, runs) = (self.buffer(access.buffer)?, access.starts.len());
        ensure!(buffer.dtype == ty.dtype, "%{} holds {}, not {}", buffer.name, buffer.dtype, ty.dtype);
        ensure!(runs.is_power_of_two() && runs <= ty.lanes, "{ty} cannot be cut into {runs} equal runs");
        let starts = || access.starts.iter().flatten().map(|start| i128::from(*start));
        let (Some(min), Some(max)) = (starts().min(), starts().max()) else { return self.index(&access.base) };
        let footprint = Interval { min, max: max + access.run_lanes(ty) as i128 - 1 };
        let goal = room(buffer, &access.base, footprint)?;
        let mut known = self.known.iter().rev().take(REMEMBERED);
        if !known.any(|(terms, bounds)| contains(goal, *bounds) && *terms == access.base.terms()) {
            let bounds = self.prove_inside(buffer, &access.base, footprint)?;
            self.known.push((access.base.terms(), bounds));
        }
        Ok(())
    }

    /// Proves that `base` plus anything in `footprint` is a cell of `buffer`. Gives bounds on its varying part.
    fn prove_inside(&mut self, buffer: &Buffer, base: &Affine, footprint: Interval) -> Checked<Interval> {
        let goal = room(buffer, base, footprint)?;
        let bounds = self.prover.bounds(base, goal)?;
        if !contains(goal, bounds) && !self.prover.is_unreachable() {
            let (Buffer { name, len, .. }, base) = (buffer, shift(bounds, base.constant.into()));
            let [first, last] = [base.min.saturating_add(footprint.min), base.max.saturating_add(footprint.max)];
            return Err(Fault(format!(
                "an access to %{name} may reach {}, length is {len}",
                if first < 0 { first } else { last }
            )));
        }
        Ok(bounds)
    }
}

/// Where the varying part of `base` must lie for all of `footprint` to be in `buffer`.
fn room(buffer: &Buffer, base: &Affine, footprint: Interval) -> Checked<Interval> {
    // With this, a base whose cells are in bounds also fits 64 bits, even counted in bytes.
    let limit = i128::from(MAX_BUFFER_BYTES);
    ensure!(
        contains(Interval { min: -limit, max: limit }, footprint),
        "an access spans more than the limit of 2^47 cells"
    );
    Ok(shift(
        Interval { min: -footprint.min, max: i128::from(buffer.len) - 1 - footprint.max },
        -i128::from(base.constant),
    ))
}

fn shift(range: Interval, by: i128) -> Interval {
    Interval { min: range.min.saturating_add(by), max: range.max.saturating_add(by) }
}

/// The tasks that a task loop makes, together with those around it.
fn count_tasks(nest: &Loop, outer: Option<i64>) -> Checked<i64> {
    let outer =
        outer.ok_or_else(|| Fault("task loops must form a perfect nest that is the function's whole body".into()))?;
    let count = nest.end.as_constant().filter(|end| *end >= 0 && nest.start == 0.into() && nest.carries.is_empty());
    let count = count.ok_or_else(|| Fault("a task loop counts from 0 up to a constant, and carries nothing".into()))?;
    outer.checked_mul(count).ok_or_else(|| Fault("the number of tasks does not fit in 64 bits".into()))
}
