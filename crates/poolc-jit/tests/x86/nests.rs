//! Random nests that need more registers of every class than there are.

use crate::{Builder, ISAS, check, ops, rounds};
use fastrand::Rng;
use poolc_ir::{
    Access, Affine, Binary, BufferId, Carry, Compare, DType, Expr, Interval, Loop, Op, Role, Type, Value, Var,
    Verified, When,
};
use poolc_x86::Isa;

const X: BufferId = BufferId(0);
const Y: BufferId = BufferId(1);
const SCRATCH: BufferId = BufferId(2);
/// How many vectors each buffer holds.
const VECTORS: i64 = 48;

struct Nest {
    isa: Isa,
    builder: Builder,
    rng: Rng,
    ty: Type,
    /// About how many ops a block has.
    size: usize,
    values: Vec<Value>,
    masks: Vec<Value>,
    /// The variables in scope and their ranges.
    vars: Vec<(Var, Interval)>,
}

impl Nest {
    fn range(&self, index: &Affine) -> Interval {
        index.interval(&|var| self.vars.iter().find(|bound| bound.0 == var).unwrap().1)
    }

    /// An index that is near zero, though its variables may not be.
    fn index(&mut self, depth: u32) -> Affine {
        let mut sum = Affine::from(self.rng.i64(-3..4));
        for _ in 0..self.rng.u8(1..4) {
            let term = match self.rng.u8(..if depth == 0 { 1 } else { 12 }) {
                1 => self.index(depth - 1).floor_div(self.rng.i64(2..8)),
                2 => self.index(depth - 1).least(self.index(depth - 1)),
                3 => self.index(depth - 1).greatest(self.index(depth - 1)),
                _ => {
                    let (var, range) = *self.rng.choice(&self.vars).unwrap();
                    Affine::from(var) - range.min as i64
                }
            };
            sum = sum + &(term * self.rng.i64(-3..4));
        }
        sum
    }

    /// An index from 0 to `most`.
    fn index_up_to(&mut self, most: i64) -> Affine {
        let index = self.index(1);
        let range = self.range(&index);
        match most - (range.max - range.min) as i64 {
            slack @ 0.. => index - range.min as i64 + self.rng.i64(0..=slack),
            _ => index.least(most.into()).greatest(0.into()),
        }
    }

    fn cell(&mut self) -> Affine {
        self.index_up_to((VECTORS - 1) * self.ty.lanes as i64)
    }

    fn operand(&mut self) -> Value {
        let reach = if self.rng.bool() { self.values.len().min(4) } else { self.values.len() };
        self.values[self.values.len() - 1 - self.rng.usize(..reach)]
    }

    fn define(&mut self, expr: Expr) -> Value {
        let value = self.builder.value(self.ty, expr);
        self.values.push(value);
        value
    }

    /// Adds a value to scratch, where no later store can hide it.
    fn observe(&mut self, value: Value) {
        let cell = self.cell();
        let old = self.builder.load(self.ty, SCRATCH, cell.clone());
        let sum = self.builder.value(self.ty, Expr::Binary(Binary::Add, old, value));
        self.builder.store(SCRATCH, cell, sum);
    }

    fn op(&mut self, depth: u32) {
        let (ty, a, b, cell) = (self.ty, self.operand(), self.operand(), self.cell());
        let expr = match self.rng.u8(..24) {
            0 | 1 if depth > 0 && self.rng.usize(..self.size) < 16 => return self.repeat(depth - 1),
            2 if depth > 0 && self.rng.usize(..self.size) < 16 => return self.when(depth - 1),
            3 | 4 => return self.observe(a),
            5 => {
                let (var, index) = (self.builder.func.add_var(), self.index_up_to(20));
                self.vars.push((var, self.range(&index)));
                return self.builder.ops.push(Op::Define(var, index));
            }
            6 | 7 => {
                let mask = self.define(Expr::Compare(Compare::Greater, a, b));
                return self.masks.push(mask);
            }
            8..=10 if !self.masks.is_empty() => Expr::Select(*self.rng.choice(&self.masks).unwrap(), a, b),
            11 => Expr::Const((0..ty.lanes).map(|_| self.rng.u64(..) & ty.dtype.ones()).collect()),
            12 if ty.dtype.bytes() >= 4 => Expr::Index(self.index(2)),
            13 => Expr::Shuffle(a, b, ops::picks(self.isa, ty, &mut self.rng).into_iter().map(Some).collect()),
            18 => return self.gather(depth),
            14..=17 => Expr::Load(crate::plain(if self.rng.bool() { X } else { SCRATCH }, cell)),
            _ => Expr::Binary(self.rng.choice([Binary::Add, Binary::Sub, Binary::Xor, Binary::Max]).unwrap(), a, b),
        };
        self.define(expr);
    }

    /// Shuffles two loads of nearby runs. What comes between may overwrite their cells.
    fn gather(&mut self, depth: u32) {
        let (ty, buffer) = (self.ty, if self.rng.bool() { X } else { SCRATCH });
        let base = self.index_up_to((VECTORS - 3) * ty.lanes as i64);
        let [a, b] = [(); 2].map(|()| {
            let starts = ops::nearby_starts(ty, 3, &mut self.rng);
            self.define(Expr::Load(Access { buffer, base: base.clone(), starts: starts.into() }))
        });
        match self.rng.u8(..4) {
            0 => self.builder.store(SCRATCH, base, a),
            1 => self.op(depth),
            _ => {}
        }
        let picks = ops::picks(self.isa, ty, &mut self.rng).into_iter().map(Some).collect();
        self.define(Expr::Shuffle(a, b, picks));
    }

    /// Makes a block, in which `start` runs first and `end` last.
    fn block<T>(
        &mut self,
        depth: u32,
        start: impl FnOnce(&mut Self),
        end: impl FnOnce(&mut Self) -> T,
    ) -> (Vec<Op>, T) {
        let (values, masks, vars) = (self.values.len(), self.masks.len(), self.vars.len());
        let outer = std::mem::take(&mut self.builder.ops);
        start(self);
        (0..self.rng.usize(..2 * self.size)).for_each(|_| self.op(depth));
        let mut sum = self.operand();
        for &value in &self.values[values..] {
            if self.rng.bool() {
                sum = self.builder.value(self.ty, Expr::Binary(Binary::Sub, value, sum));
            }
        }
        self.observe(sum);
        let ending = end(self);
        self.values.truncate(values);
        self.masks.truncate(masks);
        self.vars.truncate(vars);
        (std::mem::replace(&mut self.builder.ops, outer), ending)
    }

    fn repeat(&mut self, depth: u32) {
        let far = if self.rng.u8(..4) == 0 { self.rng.i64(..) >> 24 } else { 0 };
        let (start, end) = match self.rng.bool() {
            true => (far.into(), (far + self.rng.i64(0..4)).into()),
            false => (self.index_up_to(2) + far, self.index_up_to(3) + (far + 1)),
        };
        let (var, min) = (self.builder.func.add_var(), self.range(&start).min);
        let range = Interval { min, max: min.max(self.range(&end).max - 1) };
        let mut carries = Vec::from_iter((0..self.rng.usize(..self.size.min(48))).map(|_| {
            let [current, result] = [(); 2].map(|()| self.builder.func.add_value(self.ty));
            Carry { current, initial: self.operand(), next: current, result }
        }));
        let currents = Vec::from_iter(carries.iter().map(|carry| carry.current));
        let enter = |this: &mut Self| {
            this.vars.push((var, range));
            this.values.extend(currents);
        };
        let (body, ()) =
            self.block(depth, enter, |this| carries.iter_mut().for_each(|carry| carry.next = this.operand()));
        self.values.extend(carries.iter().map(|carry| carry.result));
        self.builder.ops.push(Op::Loop(Box::new(Loop { var, start, end, is_task: false, carries, body })));
    }

    fn when(&mut self, depth: u32) {
        let (var, range) = *self.rng.choice(&self.vars).unwrap();
        let start = range.min as i64 + self.rng.i64(-1..2);
        let end = start + if self.rng.bool() { self.rng.i64(0..4) } else { 1 << 40 };
        let (body, ()) = self.block(depth, |_| {}, |_| {});
        self.builder.ops.push(Op::When(Box::new(When { var, start, end, body })));
    }

    fn copy(&mut self, from: BufferId, to: BufferId) {
        let outer = std::mem::take(&mut self.builder.ops);
        let var = self.builder.func.add_var();
        let cell = Affine::from(var) * self.ty.lanes as i64;
        let value = self.builder.load(self.ty, from, cell.clone());
        self.builder.store(to, cell, value);
        let body = std::mem::replace(&mut self.builder.ops, outer);
        self.builder.ops.push(Op::repeat(var, 0, VECTORS, body));
    }
}

fn nest(isa: Isa, ty: Type, size: usize, depth: u32, rng: Rng) -> Verified {
    let mut builder = Builder::default();
    for role in [Role::In, Role::Out, Role::Scratch] {
        builder.buffer(role, ty.dtype, VECTORS * ty.lanes as i64);
    }
    let outside = builder.func.add_var();
    let vars = vec![(outside, Interval { min: 5, max: 5 })];
    let mut nest = Nest { isa, builder, rng, ty, size, values: vec![], masks: vec![], vars };
    let start = |nest: &mut Nest| {
        nest.copy(X, SCRATCH);
        nest.define(Expr::Load(crate::plain(X, 0)));
    };
    let (body, ()) = nest.block(depth, start, |nest| nest.copy(SCRATCH, Y));
    nest.builder.ops.push(Op::repeat(outside, 5, 6, body));
    nest.builder.finish()
}

#[test]
fn random_nests() {
    for (seed, isa) in (0..150 * rounds()).flat_map(|seed| ISAS.map(|isa| (seed, isa))) {
        let mut rng = Rng::with_seed(seed);
        let dtype = rng.choice([DType::I8, DType::I16, DType::I32, DType::I64]).unwrap();
        let ty = Type::new(dtype, (isa.vector_bytes() >> rng.choice([0, 0, 1, 2]).unwrap()) / dtype.bytes());
        // The largest blocks spill more than a page.
        let (size, depth) = rng.choice([(6, 5), (12, 4), (24, 3), (60, 2), (500, 1)]).unwrap();
        let func = nest(isa, ty, size, depth, rng.fork());
        let input = Vec::from_iter((0..func.buffers[0].len).map(|_| rng.u64(..) & dtype.ones()));
        check(&func, isa, &input, |a, b| a == b);
    }
}
