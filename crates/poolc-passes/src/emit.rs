//! Appending loop-level ops to a block.

use poolc_ir::{Access, Affine, Binary, BufferId, DType, Expr, Func, Op, Type, Unary, Value};

pub struct Emitter<'a> {
    pub func: &'a mut Func,
    pub ops: Vec<Op>,
}

impl Emitter<'_> {
    pub fn emit(&mut self, ty: Type, expr: Expr) -> Value {
        let value = self.func.add_value(ty);
        self.ops.push(Op::Let(value, expr));
        value
    }

    pub fn splat(&mut self, ty: Type, bits: u64) -> Value {
        self.emit(ty, Expr::Const(vec![bits; ty.lanes]))
    }

    pub fn unary(&mut self, op: Unary, to: DType, a: Value) -> Value {
        self.emit(self.func.type_of(a).with(to), Expr::Unary(op, a))
    }

    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.emit(self.func.type_of(a), Expr::Binary(op, a, b))
    }

    /// `a` in the lanes for which `keep` is true, and `b` in the others.
    pub fn blend(&mut self, keep: impl Iterator<Item = bool>, a: Value, b: Value) -> Value {
        let ty = self.func.type_of(a);
        let lanes = keep.map(|keep| if keep { ty.dtype.ones() } else { 0 }).collect();
        let mask = self.emit(ty.with(ty.dtype.mask()), Expr::Const(lanes));
        self.emit(ty, Expr::Select(mask, a, b))
    }
}

/// The access to `base + offsets[lane]` that has the longest runs. It is canonical, so equal accesses compare equal.
pub fn access(buffer: BufferId, base: &Affine, offsets: &[Option<i64>]) -> Access {
    let is_run =
        |run: &[Option<i64>]| run.iter().zip(0..).all(|(at, lane)| *at == run[0].map(|first| first.wrapping_add(lane)));
    let mut run = offsets.len();
    while !offsets.chunks(run).all(is_run) {
        run /= 2;
    }
    let first = offsets.iter().flatten().next().copied().unwrap_or(0);
    let starts = offsets.iter().step_by(run).map(|start| start.map(|start| start.wrapping_sub(first))).collect();
    Access { buffer, base: base.clone() + first, starts }
}
