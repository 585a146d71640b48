//! Each op alone, for every type and width.

use crate::{Builder, ISAS, check, machine, rounds};
use fastrand::Rng;
use poolc_ir::{Access, Affine, Binary, Compare, DType, Expr, Func, Op, Role, Type, Unary, Value, Verified};
use poolc_x86::Isa;

/// How many vectors an op is applied to.
const STEPS: i64 = 24;

fn dtypes() -> impl Iterator<Item = DType> {
    DType::ALL.into_iter().filter(|&dtype| dtype != DType::Bool)
}

fn for_each_type(mut visit: impl FnMut(Isa, Type, &mut Rng)) {
    let mut rng = Rng::with_seed(1);
    for isa in ISAS.into_iter().cycle().take(ISAS.len() * rounds() as usize) {
        let types = dtypes().flat_map(|dtype| (0..7).map(move |log| Type::new(dtype, 1 << log)));
        types.filter(|ty| ty.bytes() <= isa.vector_bytes()).for_each(|ty| visit(isa, ty, &mut rng));
    }
}

/// Random elements, many of them ties and edges.
fn hard_input(func: &Func, rng: &mut Rng) -> Vec<u64> {
    let dtype = func.buffers[0].dtype;
    let element = |_| match rng.u8(..8) {
        0 => *rng.choice(&[dtype.lowest(), dtype.highest(), dtype.ones(), dtype.ones() / 2 + 1]).unwrap(),
        1..=3 => dtype.encode_int(rng.i64(-2..3)),
        4 => dtype.encode_float(f64::from(rng.i16(..)) / 4.0),
        _ => rng.u64(..) & dtype.ones(),
    };
    (0..func.buffers[0].len).map(element).collect()
}

fn input_within(func: &Func, rng: &mut Rng, numbers: &[f64]) -> Vec<u64> {
    (0..func.buffers[0].len).map(|_| func.buffers[0].dtype.encode_float(*rng.choice(numbers).unwrap())).collect()
}

/// `y[i] = op(x[3i], x[3i + 1], x[3i + 2])`, over vectors.
fn map(from: Type, to: Type, op: impl FnOnce(&mut Builder, [Value; 3]) -> Value) -> Verified {
    let mut builder = Builder::default();
    let (from_lanes, to_lanes) = (from.lanes as i64, to.lanes as i64);
    let x = builder.buffer(Role::In, from.dtype, 3 * STEPS * from_lanes);
    let y = builder.buffer(Role::Out, to.dtype, STEPS * to_lanes);
    let i = builder.func.add_var();
    let operands = [0, 1, 2].map(|n| builder.load(from, x, (Affine::from(i) * 3 + n) * from_lanes));
    let result = op(&mut builder, operands);
    builder.store(y, Affine::from(i) * to_lanes, result);
    builder.ops = vec![Op::repeat(i, 0, STEPS, builder.ops)];
    builder.finish()
}

fn is_nan(dtype: DType, bits: u64) -> bool {
    dtype.is_float() && dtype.decode_float(bits).is_nan()
}

fn check_bits(func: &Verified, isa: Isa, rng: &mut Rng) {
    check(func, isa, &hard_input(func, rng), |a, b| a == b);
}

/// Checks arithmetic up to NaN payloads and, for `Max` and `Min`, signs of zero; and what its fast variant promises.
fn check_arithmetic(func: &Verified, isa: Isa, rng: &mut Rng, is_extreme: bool, flags_nan: bool) {
    let (from, to) = (func.buffers[0].dtype, func.buffers[1].dtype);
    let ties = |a, b| is_extreme && to.is_float() && to.decode_float(a) == to.decode_float(b);
    check(func, isa, &hard_input(func, rng), |a, b| a == b || (is_nan(to, a) && is_nan(to, b)) || ties(a, b));
    if !from.is_float() {
        return;
    }
    let [exact, fast] = [false, true].map(|assume_no_nan| machine::compile(func, isa, assume_no_nan));
    let raises = |input: &[u64]| machine::run(func, isa, &fast, input).map(|outcome| outcome.raised_invalid);
    assert_ne!(raises(&input_within(func, rng, &[0.5, 1.0, 3.0])), Some(true), "{}", **func);
    if flags_nan {
        let mut input = input_within(func, rng, &[-0.0, 0.0, 1.0, f64::NEG_INFINITY]);
        assert_eq!(machine::run(func, isa, &exact, &input), machine::run(func, isa, &fast, &input));
        let lanes = input.len() / (3 * STEPS as usize);
        input[rng.usize(..2 * lanes)] = from.encode_float(f64::NAN);
        assert_ne!(raises(&input), Some(false), "{}", **func);
    }
}

/// Zeroes the lanes that hold nothing.
fn keep_lanes(builder: &mut Builder, value: Value, kept: impl Iterator<Item = bool>) -> Value {
    let ty = builder.func.type_of(value);
    let mask = builder.value(ty, Expr::Const(kept.map(|kept| u64::from(kept) * ty.dtype.ones()).collect()));
    builder.value(ty, Expr::Binary(Binary::And, value, mask))
}

#[test]
fn unary() {
    for_each_type(|isa, from, rng| {
        let by = rng.u8(..8 * from.dtype.bytes() as u8);
        let ops = {
            use Unary::*;
            [Sqrt, Round, Trunc, Bitcast, Convert, ShiftLeft(by), ShiftRight(by), ShiftRightSigned(by)]
        };
        for (op, to) in ops.into_iter().flat_map(|op| dtypes().map(move |to| (op, from.with(to)))) {
            let is_expanded = op == Unary::Convert && [from.dtype, to.dtype].contains(&DType::Bf16);
            if !op.accepts(from.dtype, to.dtype) || to.bytes() > isa.vector_bytes() || is_expanded {
                continue;
            }
            let func = map(from, to, |builder, [a, ..]| builder.value(to, Expr::Unary(op, a)));
            if op == Unary::Convert && from.dtype.is_float() && !to.dtype.is_float() {
                let input = input_within(&func, rng, &[-2147483648.0, -2.5, -0.5, 0.5, 0.75, 1.5, 16777215.0]);
                check(&func, isa, &input, |a, b| a == b);
            } else {
                check_arithmetic(&func, isa, rng, false, false);
            }
        }
    });
}

#[test]
fn binary() {
    use Binary::*;
    for_each_type(|isa, ty, rng| {
        for op in [Add, Sub, Mul, MulFraction, MulHigh, Div, Max, Min, And, Or, Xor]
            .into_iter()
            .filter(|op| op.accepts(ty.dtype))
        {
            let func = map(ty, ty, |builder, [a, b, _]| {
                // A second use of `b` makes `a` the one to fold.
                let b = if rng.bool() { builder.value(ty, Expr::Binary(Or, b, b)) } else { b };
                builder.value(ty, Expr::Binary(op, a, b))
            });
            let is_extreme = matches!(op, Max | Min);
            check_arithmetic(&func, isa, rng, is_extreme, is_extreme);
        }
    });
}

#[test]
fn compare_and_select() {
    use Compare::*;
    for_each_type(|isa, ty, rng| {
        let mask_ty = ty.with(ty.dtype.mask());
        for op in [Equal, Greater, Unordered, Above, Below].into_iter().filter(|op| op.accepts(ty.dtype)) {
            let func = map(ty, mask_ty, |builder, [a, b, _]| builder.value(mask_ty, Expr::Compare(op, a, b)));
            check_arithmetic(&func, isa, rng, false, matches!(op, Above | Below));
        }
        for _ in 0..8 {
            let func = map(ty, ty, |builder, mut operands| {
                let [a, b, c] = operands.map(|value| builder.value(mask_ty, Expr::Unary(Unary::Bitcast, value)));
                let masks = [(a, b), (b, c)].map(|(a, b)| builder.value(mask_ty, Expr::Compare(Greater, a, b)));
                let (flags, width, period) = (rng.u64(..), 1 << rng.u8(..3), 8 << rng.u8(..4));
                let lane = |n: usize| (flags >> (n % period / width) & 1) * ty.dtype.ones();
                let mask = match rng.choice([Binary::And, Binary::Or, Binary::Xor, Binary::Max]) {
                    Some(op) if rng.bool() => builder.value(mask_ty, Expr::Binary(op, masks[0], masks[1])),
                    _ => builder.value(mask_ty, Expr::Const((0..ty.lanes).map(lane).collect())),
                };
                operands[rng.usize(..3)] = builder.value(ty, Expr::Const(vec![0; ty.lanes]));
                builder.value(ty, Expr::Select(mask, operands[0], operands[1]))
            });
            check_bits(&func, isa, rng);
        }
    });
}

/// Picks that `isa` can do, and often close to what one instruction does.
pub fn picks(isa: Isa, ty: Type, rng: &mut Rng) -> Vec<u8> {
    let (lanes, group) = (ty.lanes, ty.group_lanes());
    let is_across = ty.bytes() > Type::GROUP_BYTES && rng.u8(..4) == 0;
    let least_unit = if is_across { isa.permuted_bytes().div_ceil(ty.dtype.bytes()) } else { 1 };
    let unit = 1 << rng.u32(least_unit.ilog2()..=group.ilog2());
    let (units, kind, shift) = (group / unit, rng.u8(..6), rng.usize(..group / unit));
    let (period, swaps) = (if rng.bool() { units } else { lanes }, rng.bool());
    let random = Vec::from_iter((0..lanes).map(|_| rng.usize(..2 * lanes)));
    let pick = |lane: usize| {
        let (at, random) = (lane % group / unit, random[lane / unit % period]);
        let (is_second, from) = match kind {
            _ if is_across => return random / unit * unit + lane % unit,
            0 => (random >= lanes, at),
            1 => (at % 2 == 1, (at + shift % 2 * units) / 2),
            2 => (at + shift >= units, at + shift),
            3 => (2 * at >= units, random),
            4 => (false, random),
            _ => (random >= lanes, random),
        };
        usize::from(is_second != swaps) * lanes + lane / group * group + from % units * unit + lane % unit
    };
    (0..lanes).map(|lane| pick(lane) as u8).collect()
}

#[test]
fn shuffle() {
    for_each_type(|isa, ty, rng| {
        for _ in 0..ty.lanes.min(8) * 5 {
            let func = map(ty, ty, |builder, [mut a, b, c]| {
                if rng.u8(..4) == 0 {
                    a = builder.value(ty, Expr::Shuffle(a, c, picks(isa, ty, rng).into_iter().map(Some).collect()));
                }
                let holes = rng.u8(..3);
                let picks =
                    Vec::from_iter(picks(isa, ty, rng).into_iter().map(|pick| (rng.u8(..6) >= holes).then_some(pick)));
                let shuffled = builder.value(ty, Expr::Shuffle(a, if rng.u8(..4) == 0 { a } else { b }, picks.clone()));
                keep_lanes(builder, shuffled, picks.iter().map(Option::is_some))
            });
            check_bits(&func, isa, rng);
        }
    });
}

#[test]
fn part_with_other_lanes() {
    for_each_type(|isa, whole, rng| {
        for dtype in [DType::U8, DType::I16, DType::I32].into_iter().filter(|dtype| dtype.bytes() <= whole.bytes()) {
            let parts = 1 << rng.u32(..=(whole.bytes() / dtype.bytes()).ilog2());
            let ty = Type::new(dtype, whole.bytes() / dtype.bytes() / parts);
            let func = map(whole, ty, |builder, [a, ..]| builder.value(ty, Expr::Part(a, rng.usize(..parts))));
            check_bits(&func, isa, rng);
        }
    });
}

#[test]
fn part() {
    for_each_type(|isa, whole, rng| {
        for parts in (1..=whole.lanes.ilog2()).flat_map(|log| [1 << log; 3]) {
            let ty = Type::new(whole.dtype, whole.lanes / parts);
            let func = map(whole, ty, |builder, [a, ..]| {
                let part = builder.value(ty, Expr::Part(a, rng.usize(..parts)));
                if rng.bool() { part } else { keep_lanes(builder, part, (0..ty.lanes).map(|_| true)) }
            });
            check_bits(&func, isa, rng);
        }
    });
}

#[test]
fn index() {
    for_each_type(|isa, ty, rng| {
        for _ in 0..if matches!(ty.dtype, DType::I32 | DType::I64 | DType::F32 | DType::F64) { 8 } else { 0 } {
            let func = map(ty, ty, |builder, _| {
                let mut number = || rng.i64(..) >> rng.u8(6..64);
                let index = Affine::from(poolc_ir::Var(0)) * number() + number();
                builder.value(ty, Expr::Index(index.floor_div(number().abs() + 1)))
            });
            check_bits(&func, isa, rng);
        }
    });
}

/// An access of any shape, and a new buffer that it spans exactly.
fn any_access(builder: &mut Builder, role: Role, ty: Type, rng: &mut Rng) -> Access {
    let runs = 1 << rng.u32(..=ty.lanes.ilog2());
    let (run, period, gap) = (ty.lanes as i64 / runs, 1 << rng.u32(..=runs.ilog2()), rng.i64(-9..9));
    let (kind, holes, kept) = (rng.u8(..4), rng.u8(..3), rng.i64(0..runs));
    let starts = Vec::from_iter((0..runs).map(|n| {
        let is_there = n == kept || [true, n < kept, rng.bool()][usize::from(holes)];
        let starts = [n * run, n % period * run, n * run + n / period * gap, rng.i64(-40..40)];
        is_there.then_some(starts[usize::from(kind)])
    }));
    let (least, most) = (starts.iter().flatten().min().unwrap(), starts.iter().flatten().max().unwrap());
    let buffer = builder.buffer(role, ty.dtype, most - least + run);
    Access { buffer, base: (-least).into(), starts: starts.into() }
}

#[test]
fn load_and_store() {
    for_each_type(|isa, ty, rng| {
        for _ in 0..ty.lanes.min(8) * 5 {
            let mut builder = Builder::default();
            let [from, to] = [Role::In, Role::Out].map(|role| any_access(&mut builder, role, ty, rng));
            let loaded = builder.value(ty, Expr::Load(from.clone()));
            let value = keep_lanes(&mut builder, loaded, from.offsets(ty).map(|offset| offset.is_some()));
            builder.ops.push(Op::Store(to, value));
            check_bits(&builder.finish(), isa, rng);
        }
    });
}

/// Where each group of a load starts, so that all lie within so many `vectors`.
pub fn nearby_starts(ty: Type, vectors: usize, rng: &mut Rng) -> Vec<Option<i64>> {
    let step = if rng.u8(..4) == 0 { 1 } else { 4usize.div_ceil(ty.dtype.bytes()) };
    let last = (vectors * ty.lanes - ty.group_lanes()) / step;
    (0..ty.lanes / ty.group_lanes()).map(|_| Some((rng.usize(..=last) * step) as i64)).collect()
}

#[test]
fn shuffles_of_nearby_loads_stay_inside_their_buffer() {
    for_each_type(|isa, ty, rng| {
        for _ in 0..if ty.bytes() > Type::GROUP_BYTES { 40 } else { 0 } {
            let (mut builder, vectors) = (Builder::default(), rng.usize(1..6));
            let loads = Vec::from_iter((0..rng.usize(1..5)).map(|_| nearby_starts(ty, vectors, rng)));
            let starts = || loads.iter().flatten().flatten();
            let (least, most) = (starts().min().unwrap(), starts().max().unwrap());
            let buffer = builder.buffer(Role::In, ty.dtype, most - least + ty.group_lanes() as i64);
            let y = builder.buffer(Role::Out, ty.dtype, ty.lanes as i64);
            let access = |starts: &[_]| Access { buffer, base: (-least).into(), starts: starts.into() };
            let mut values = Vec::from_iter(loads.iter().map(|starts| builder.value(ty, Expr::Load(access(starts)))));
            for _ in 0..rng.usize(..4) {
                let (a, b) = (*values.last().unwrap(), *rng.choice(&values).unwrap());
                values
                    .push(builder.value(ty, Expr::Shuffle(a, b, picks(isa, ty, rng).into_iter().map(Some).collect())));
            }
            builder.store(y, 0, *values.last().unwrap());
            check_bits(&builder.finish(), isa, rng);
        }
    });
}

#[test]
fn extreme_of_selected_lanes() {
    for_each_type(|isa, ty, rng| {
        for op in [Binary::Max, Binary::Min].into_iter().filter(|op| op.accepts(ty.dtype)) {
            for otherwise in [ty.dtype.lowest(), ty.dtype.highest()] {
                let func = map(ty, ty, |builder, [a, b, _]| {
                    let mask_ty = ty.with(ty.dtype.mask());
                    let flags = (0..ty.lanes).map(|_| u64::from(rng.bool()) * ty.dtype.ones()).collect();
                    let mask = builder.value(mask_ty, Expr::Const(flags));
                    let otherwise = builder.value(ty, Expr::Const(vec![otherwise; ty.lanes]));
                    let mut operands = [a, builder.value(ty, Expr::Select(mask, b, otherwise))];
                    rng.shuffle(&mut operands);
                    builder.value(ty, Expr::Binary(op, operands[0], operands[1]))
                });
                check_arithmetic(&func, isa, rng, true, false);
                let input = input_within(&func, rng, &[-0.0, 0.0, 1.0, 2.0]);
                let [exact, fast] = [false, true].map(|assume_no_nan| machine::compile(&func, isa, assume_no_nan));
                assert_eq!(machine::run(&func, isa, &exact, &input), machine::run(&func, isa, &fast, &input));
            }
        }
    });
}

#[test]
fn index_of_many_terms() {
    let ty = Type::new(DType::I64, 2);
    let i = Affine::from(poolc_ir::Var(0));
    let index = (2..60).fold(i.clone(), |sum, divisor| sum + &((i.clone() * 61).floor_div(divisor) * divisor));
    let func = map(ty, ty, |builder, _| builder.value(ty, Expr::Index(index)));
    ISAS.into_iter().for_each(|isa| check_bits(&func, isa, &mut Rng::with_seed(1)));
}
