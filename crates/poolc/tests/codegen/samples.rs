//! Seeded functions that between them use every op of the loop level, on every type that it takes.

use fastrand::Rng;
use poolc::ir::{self, Access, Binary, Buffer, Compare, Expr, Func, Op, Role, Type, Unary, Value, Var, Verified};
use poolc::{DType, Target};

/// How many vectors each sample works on.
const ROUNDS: i64 = 24;
const ROUND: Var = Var(0);

/// A function, inputs for it, and what the interpreter makes of them.
pub struct Sample {
    pub func: Verified,
    pub inputs: Vec<Vec<u8>>,
    pub expected: Vec<Vec<u8>>,
}

impl Sample {
    pub fn new(func: Func, inputs: Vec<Vec<u8>>) -> Self {
        let func = Verified::new(func.clone()).unwrap_or_else(|error| panic!("{error}\n{func}"));
        let outputs = func.buffers.iter().filter(|buffer| buffer.role == Role::Out);
        let mut expected: Vec<_> = outputs.map(|buffer| vec![0; buffer.len as usize * buffer.dtype.bytes()]).collect();
        let (read, mut written): (Vec<_>, Vec<_>) =
            (inputs.iter().map(Vec::as_slice).collect(), expected.iter_mut().map(Vec::as_mut_slice).collect());
        poolc::interp::run(&func, &read, &mut written).unwrap_or_else(|error| panic!("{error}\n{}", *func));
        Self { func, inputs, expected }
    }

    /// Bits must match, except for NaN payloads, and for the sign of a zero in a function that may break such a tie.
    pub fn check(&self, outputs: &[impl AsRef<[u8]>], target: &Target) {
        let mut breaks_ties = false;
        for op in &self.func.body {
            op.walk(&mut |op| breaks_ties |= matches!(op, Op::Let(_, Expr::Binary(Binary::Max | Binary::Min, ..))));
        }
        let dtypes = self.func.buffers.iter().filter(|buffer| buffer.role == Role::Out).map(|buffer| buffer.dtype);
        for ((dtype, expected), got) in dtypes.zip(&self.expected).zip(outputs) {
            for (at, (expected, got)) in cells(dtype, expected).zip(cells(dtype, got.as_ref())).enumerate() {
                let (a, b) = (dtype.decode_float(expected), dtype.decode_float(got));
                let is_same =
                    expected == got || dtype.is_float() && (a.is_nan() && b.is_nan() || breaks_ties && a == b);
                assert!(is_same, "on {target}, cell {at} is {got:#x}, not {expected:#x}\n{}", *self.func);
            }
        }
    }
}

fn cells(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(dtype.bytes()).map(|cell| cell.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte)))
}

/// Random inputs for a function, rich in ties and extremes.
pub fn draw_inputs(rng: &mut Rng, func: &Func) -> Vec<Vec<u8>> {
    let inputs = func.buffers.iter().filter(|buffer| buffer.role == Role::In);
    let has_nans = rng.bool();
    inputs.map(|buffer| bytes(buffer.dtype, (0..buffer.len).map(|_| element(rng, buffer.dtype, has_nans)))).collect()
}

pub fn bytes(dtype: DType, cells: impl IntoIterator<Item = u64>) -> Vec<u8> {
    cells.into_iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.bytes())).collect()
}

fn element(rng: &mut Rng, dtype: DType, has_nans: bool) -> u64 {
    let bits = match rng.u8(..8) {
        0 => rng.choice([dtype.lowest(), dtype.highest(), dtype.ones(), dtype.mask().lowest(), 1]).unwrap(),
        1..=3 => dtype.encode_float(f64::from(rng.i8(-5..=5)) / 2.0),
        4 | 5 => dtype.encode_float(rng.f64() * 2e4 - 1e4),
        _ => rng.u64(..) & dtype.ones(),
    };
    if !has_nans && dtype.decode_float(bits).is_nan() { 0 } else { bits }
}

/// A loop body under construction.
struct Body<'a> {
    rng: &'a mut Rng,
    func: Func,
    ops: Vec<Op>,
}

impl Body<'_> {
    fn push(&mut self, ty: Type, expr: Expr) -> Value {
        let value = self.func.add_value(ty);
        self.ops.push(Op::Let(value, expr));
        value
    }

    /// Runs of a new buffer, which has `cells` for each round.
    fn access(&mut self, role: Role, dtype: DType, cells: usize, starts: Vec<Option<i64>>) -> Access {
        let (name, len) = (format!("b{}", self.func.buffers.len()), ROUNDS * cells as i64);
        let buffer = self.func.add_buffer(Buffer { name, role, dtype, len, has_gaps: false, is_streamed: false });
        Access { buffer, base: ir::Affine::from(ROUND) * cells as i64, starts: starts.into() }
    }

    fn load(&mut self, ty: Type) -> Value {
        let access = self.access(Role::In, ty.dtype, ty.lanes, vec![Some(0)]);
        self.push(ty, Expr::Load(access))
    }

    fn constant(&mut self, ty: Type, lane: impl Fn(&mut Rng) -> u64) -> Value {
        let lanes = (0..ty.lanes).map(|_| lane(self.rng)).collect();
        self.push(ty, Expr::Const(lanes))
    }

    fn operand(&mut self, ty: Type) -> Value {
        match self.rng.u8(..8) {
            0 | 1 => self.constant(ty, |_| 0),
            2 => self.constant(ty, |rng| element(rng, ty.dtype, true)),
            _ => self.load(ty),
        }
    }

    fn store(&mut self, ty: Type, expr: Expr) {
        self.store_runs(ty, expr, &[true]);
    }

    /// Stores the chosen runs, side by side and perhaps out of order.
    fn store_runs(&mut self, ty: Type, expr: Expr, is_stored: &[bool]) {
        let (value, run) = (self.push(ty, expr), ty.lanes / is_stored.len());
        let mut places: Vec<_> = (0..is_stored.iter().filter(|is_stored| **is_stored).count()).rev().collect();
        let cells = places.len() * run;
        if self.rng.bool() {
            self.rng.shuffle(&mut places);
        }
        let starts = is_stored.iter().map(|is_stored| is_stored.then(|| (places.pop().unwrap() * run) as i64));
        let access = self.access(Role::Out, ty.dtype, cells, starts.collect());
        self.ops.push(Op::Store(access, value));
    }

    /// A power of two that is at most `most`.
    fn power(&mut self, most: usize) -> usize {
        1 << self.rng.u32(..=most.ilog2())
    }

    fn gather(&mut self, ty: Type) {
        let (runs, style) = (self.power(ty.lanes), self.rng.u8(..4));
        let run = (ty.lanes / runs) as i64;
        let start =
            |n: i64| (self.rng.u8(..4) > 0).then(|| [n * run, 3, self.rng.i64(0..3), 2 * n * run][usize::from(style)]);
        let starts: Vec<_> = (0..runs as i64).map(start).collect();
        let is_loaded: Vec<_> = starts.iter().map(Option::is_some).collect();
        let access = self.access(Role::In, ty.dtype, 2 * ty.lanes + 3, starts);
        self.store_runs(ty, Expr::Load(access), &is_loaded);
    }

    fn shuffle(&mut self, ty: Type) {
        let (a, lanes) = (self.load(ty), ty.lanes);
        let b = if self.rng.u8(..4) == 0 { a } else { self.load(ty) };
        let (unit, style, shift) = (self.power(lanes), self.rng.u8(..7), self.rng.usize(..2 * lanes));
        let units = lanes / unit;
        let picks: Vec<_> = (0..units)
            .map(|n| match style {
                0 => n + shift,
                1 => 2 * n + shift % 2,
                2 => n / 2 + n % 2 * units + shift % 2 * units / 2,
                3 => n / 2 * 2 + shift % 2 + n % 2 * units,
                4 => n + self.rng.usize(..2) * units,
                5 => self.rng.usize(..units),
                _ => self.rng.usize(..2 * units),
            } % (2 * units))
            .collect();
        let density = self.rng.u8(1..=4);
        let is_picked: Vec<_> = (0..lanes).map(|_| self.rng.u8(..4) < density).collect();
        let pick = |lane: usize| is_picked[lane].then(|| (picks[lane / unit] * unit + lane % unit) as u8);
        self.store_runs(ty, Expr::Shuffle(a, b, (0..lanes).map(pick).collect()), &is_picked);
    }

    fn select(&mut self, ty: Type) {
        let mask_type = ty.with(ty.dtype.mask());
        let mask = if self.rng.bool() {
            self.constant(mask_type, |rng| if rng.bool() { ty.dtype.ones() } else { 0 })
        } else {
            let (a, b) = (self.load(mask_type), self.load(mask_type));
            self.push(mask_type, Expr::Compare(Compare::Greater, a, b))
        };
        let (a, b) = (self.operand(ty), self.operand(ty));
        self.store(ty, Expr::Select(mask, a, b));
    }

    /// A part of a vector of at most 16 bytes.
    fn part(&mut self, ty: Type) -> Expr {
        let parts = self.power(Type::GROUP_BYTES / ty.bytes());
        Expr::Part(self.load(Type::new(ty.dtype, ty.lanes * parts)), self.rng.usize(..parts))
    }

    fn unary(&mut self, op: Unary, from: Type, to: Type) {
        let part = self.part(from);
        let mut a = self.push(from, part);
        if op == Unary::Convert && from.dtype.is_float() && !to.dtype.is_float() {
            // Out of range, the result is unspecified.
            for (limit, is_past) in [(2e9, Compare::Above), (-2e9, Compare::Below)] {
                let limit = self.constant(from, |_| from.dtype.encode_float(limit));
                let mask = self.push(from.with(from.dtype.mask()), Expr::Compare(is_past, a, limit));
                a = self.push(from, Expr::Select(mask, limit, a));
            }
            if self.rng.bool() {
                a = self.push(from, Expr::Unary(Unary::Trunc, a));
            }
        }
        self.store(to, Expr::Unary(op, a));
    }

    fn index(&mut self, ty: Type) {
        let mut number = || self.rng.i64(1..1 << 50) >> self.rng.u32(..50);
        let line = ir::Affine::from(ROUND) * (number() + 1) - 9 * number();
        let index = line.floor_div(number() + 1).greatest(-line.modulo(7)).least(line * -3 + number());
        self.store(ty, Expr::Index(index));
    }
}

/// One sample for each op and type of at most 16 bytes, and several for the ops that have many forms.
pub fn ops(seed: u64) -> Vec<Sample> {
    use {Binary::*, Compare::*, Unary::*};
    let (mut rng, mut samples) = (Rng::with_seed(seed), Vec::new());
    let mut add = |build: &dyn Fn(&mut Body)| {
        let func = Func { name: "sample".into(), var_count: 1, ..Func::default() };
        let mut body = Body { rng: &mut rng, func, ops: Vec::new() };
        build(&mut body);
        let func = Func { body: vec![Op::repeat(ROUND, 0, ROUNDS, body.ops)], ..body.func };
        let inputs = draw_inputs(&mut rng, &func);
        samples.push(Sample::new(func, inputs));
    };
    let dtypes = || DType::ALL.into_iter().filter(|dtype| *dtype != DType::Bool);
    let types = dtypes().flat_map(|dtype| [1, 2, 4, 8, 16].map(|lanes| Type::new(dtype, lanes)));
    for ty in types.filter(|ty| ty.bytes() <= Type::GROUP_BYTES) {
        let by = (seed as usize + 3 * ty.lanes) as u8 % (8 * ty.dtype.bytes() as u8);
        for op in [Sqrt, Round, Trunc, Bitcast, Convert, ShiftLeft(by), ShiftRight(by), ShiftRightSigned(by)] {
            let is_half = |dtype| matches!(dtype, DType::F16 | DType::Bf16);
            let is_expanded = |to| op == Convert && (is_half(ty.dtype) || is_half(to));
            let results = dtypes().filter(|to| op.accepts(ty.dtype, *to) && !is_expanded(*to)).map(|to| ty.with(to));
            results.filter(|to| to.bytes() <= Type::GROUP_BYTES).for_each(|to| add(&|body| body.unary(op, ty, to)));
        }
        for op in [Add, Sub, Mul, MulHigh, Div, Max, Min, And, Or, Xor].into_iter().filter(|op| op.accepts(ty.dtype)) {
            add(&|body| {
                let (a, b) = (body.load(ty), body.load(ty));
                body.store(ty, Expr::Binary(op, a, b));
            });
        }
        for op in [Equal, Greater, Unordered, Above, Below].into_iter().filter(|op| op.accepts(ty.dtype)) {
            add(&|body| {
                let (a, b) = (body.load(ty), body.load(ty));
                body.store(ty.with(ty.dtype.mask()), Expr::Compare(op, a, b));
            });
        }
        add(&|body| (0..ty.lanes).for_each(|_| body.gather(ty)));
        add(&|body| (0..2 * ty.lanes).for_each(|_| body.shuffle(ty)));
        add(&|body| (0..6).for_each(|_| body.select(ty)));
        if ty.dtype.bytes() >= 4 {
            add(&|body| (0..4).for_each(|_| body.index(ty)));
        }
    }
    samples
}

/// Loops, branches, scratch and scatters.
pub fn control(seed: u64) -> Vec<Sample> {
    let mut rng = Rng::with_seed(seed);
    let sample = |text: &str| {
        let func = ir::parse(text).unwrap_or_else(|error| panic!("{error}"));
        let mut inputs = draw_inputs(&mut rng, &func);
        if let Some(indices) = func.buffers.first().filter(|buffer| buffer.name == "at") {
            inputs[0] = bytes(DType::I64, (0..indices.len).map(|_| rng.i64(-1..4) as u64));
        }
        Sample::new(func, inputs)
    };
    include_str!("control.pir").split("\n\n").map(sample).collect()
}
