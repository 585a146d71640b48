//! Runs the loop level, and hands the ops of other levels on.

use crate::Error;
use crate::memory::{Garbage, Lane, Memory};
use poolc_ir::{Access, Affine, Binary, DType, Expr, Func, Loop, Op, Unary, Value};
use std::ops::Range;

pub struct Interpreter<'a> {
    pub func: &'a Func,
    pub memory: Memory<'a>,
    vars: Vec<i64>,
    /// The lanes of every value, end to end.
    lanes: Vec<Lane>,
    /// Where each value's lanes are.
    slots: Vec<Range<usize>>,
    /// Carried values on their way, as one may replace another that is still to be read.
    carried: Vec<Lane>,
}

impl<'a> Interpreter<'a> {
    pub fn new(func: &'a Func, memory: Memory<'a>) -> Self {
        let mut total = 0;
        let slots = func.types.iter().map(|ty| {
            total += ty.lanes;
            total - ty.lanes..total
        });
        let (slots, vars) = (slots.collect(), vec![0; func.var_count as usize]);
        Self { func, memory, vars, lanes: vec![Err(Garbage::Unspecified); total], slots, carried: vec![] }
    }

    pub fn index(&self, index: &Affine) -> i64 {
        index.evaluate(&|var| self.vars[var.0 as usize])
    }

    pub fn block(&mut self, ops: &[Op]) -> Result<(), Error> {
        for op in ops {
            match op {
                Op::Pool(op) => self.pool(op)?,
                Op::Window(window) => self.window(window)?,
                Op::Scatter(scatter) => self.scatter(scatter)?,
                Op::Loop(nest) => self.nest(nest)?,
                Op::When(when) if (when.start..when.end).contains(&self.vars[when.var.0 as usize]) => {
                    self.block(&when.body)?;
                }
                Op::Define(var, index) => self.vars[var.0 as usize] = self.index(index),
                Op::Let(value, expr) => self.define(*value, expr)?,
                Op::Store(access, value) => {
                    for (cell, slot) in self.cells(access, *value).zip(self.slot(*value)) {
                        cell.map_or(Ok(()), |cell| self.memory.write(access.buffer, cell, self.lanes[slot]))?;
                    }
                }
                Op::When(_) | Op::Prefetch(_) => {}
            }
        }
        Ok(())
    }

    fn nest(&mut self, nest: &Loop) -> Result<(), Error> {
        self.carry(nest.carries.iter().map(|carry| (carry.initial, carry.current)));
        for step in self.index(&nest.start)..self.index(&nest.end) {
            if nest.is_task {
                self.memory.start_task();
            }
            self.vars[nest.var.0 as usize] = step;
            self.block(&nest.body)?;
            self.carry(nest.carries.iter().map(|carry| (carry.next, carry.current)));
        }
        self.carry(nest.carries.iter().map(|carry| (carry.current, carry.result)));
        Ok(())
    }

    /// Makes all the moves at once.
    fn carry(&mut self, moves: impl Iterator<Item = (Value, Value)> + Clone) {
        let slot = |value: Value| self.slots[value.0 as usize].clone();
        self.carried.extend(moves.clone().flat_map(|(from, _)| &self.lanes[slot(from)]));
        moves.flat_map(|(_, to)| slot(to)).zip(self.carried.drain(..)).for_each(|(to, lane)| self.lanes[to] = lane);
    }

    fn define(&mut self, value: Value, expr: &Expr) -> Result<(), Error> {
        let (ty, slot) = (self.func.type_of(value), self.slot(value));
        match expr {
            Expr::Index(index) => {
                let bits = ty.dtype.encode_int(self.index(index));
                self.lanes[slot].fill(Ok(bits));
            }
            Expr::Load(access) => {
                for (cell, to) in self.cells(access, value).zip(slot) {
                    let read = cell.map(|cell| self.memory.read(access.buffer, cell));
                    self.lanes[to] = read.transpose()?.unwrap_or(Err(Garbage::Unspecified));
                }
            }
            _ => {
                for (n, to) in slot.enumerate() {
                    let lane = |of: Value, n: usize| self.lanes[self.slot(of).start + n];
                    self.lanes[to] = match expr {
                        Expr::Const(bits) => Ok(bits[n]),
                        Expr::Part(whole, part) => {
                            let from = self.func.type_of(*whole).dtype;
                            recut(ty.dtype, from, part * ty.lanes + n, |n| lane(*whole, n))
                        }
                        Expr::Shuffle(a, b, picks) => match picks[n].map(usize::from) {
                            Some(pick) => lane(if pick < ty.lanes { *a } else { *b }, pick % ty.lanes),
                            None => Err(Garbage::Unspecified),
                        },
                        _ => arithmetic(expr, ty.dtype, |of| self.func.type_of(of).dtype, |of| lane(of, n)),
                    };
                }
            }
        }
        Ok(())
    }

    fn slot(&self, value: Value) -> Range<usize> {
        self.slots[value.0 as usize].clone()
    }

    /// The cell behind each lane of `value`.
    fn cells<'b>(&self, access: &'b Access, value: Value) -> impl Iterator<Item = Option<i64>> + use<'b> {
        let base = self.index(&access.base);
        access.offsets(self.func.type_of(value)).map(move |offset| offset.map(|offset| base.wrapping_add(offset)))
    }
}

/// The `n`th element of type `to` in the little-endian bytes of a vector, whose `lane`s have the type `from`.
fn recut(to: DType, from: DType, n: usize, lane: impl Fn(usize) -> Lane) -> Lane {
    let (first, size) = (n * to.bytes(), from.bytes());
    (first..first + to.bytes()).step_by(size).try_fold(0, |bits, at| {
        let piece = lane(at / size)? >> (8 * (at % size)) & to.ones();
        Ok(bits | piece << (8 * (at - first)))
    })
}

/// Whether these are the bits of an `f32` NaN with more payload than a `bf16` holds.
fn is_long_nan(bits: u64) -> bool {
    f32::from_bits(bits as u32).is_nan() && bits as u16 != 0
}

/// One lane of a lane-wise op whose result is a `dtype`.
pub fn arithmetic(expr: &Expr, dtype: DType, dtype_of: impl Fn(Value) -> DType, lane: impl Fn(Value) -> Lane) -> Lane {
    match *expr {
        Expr::Unary(Unary::Convert, a) if dtype == DType::Bf16 && lane(a).is_ok_and(is_long_nan) => {
            Err(Garbage::Unspecified)
        }
        Expr::Unary(op, a) => Ok(op.apply(dtype_of(a), dtype, lane(a)?)),
        // Masking is one way to drop a lane.
        Expr::Binary(Binary::And, a, b) if matches!((lane(a), lane(b)), (Ok(0), _) | (_, Ok(0))) => Ok(0),
        Expr::Binary(op, a, b) => Ok(op.apply(dtype, lane(a)?, lane(b)?)),
        Expr::Compare(op, a, b) => Ok(op.apply(dtype_of(a), lane(a)?, lane(b)?)),
        Expr::Select(mask, a, b) => match lane(mask)? {
            0 => lane(b),
            bits if bits == dtype.ones() => lane(a),
            _ => Err(Garbage::Unspecified),
        },
        _ => Err(Garbage::Unspecified),
    }
}
