//! The interpreter must give the same answer before the pass, when it is the oracle, and after it.

use super::{function, run};
use crate::tile::Chain;
use crate::{Error, Schedule, Scheduler};
use fastrand::Rng;
use poolc_ir::DType::{self, *};
use poolc_ir::pool::{Axis, Border, Direction, Divisor, Geometry, IndexSpace, Pool, Reduce};
use poolc_ir::window::{Edge, Fold};
use poolc_ir::{Buffer, Func, Machine, Op, Role, Window, verify};

const AVERAGE: Reduce = Reduce::Mean { divisor: Divisor::Summed, scale: 1.0, truncate: false };

fn slide(extent: i64, kernel: i64, stride: i64, pad: i64) -> Axis {
    let outputs = (extent + 2 * pad - kernel) / stride + 1;
    Axis { extent, window: Some(Geometry::Slide { kernel, stride, dilation: 1, before: pad, after: pad, outputs }) }
}

fn plain(dtype: DType, reduce: Reduce, axes: &[Axis]) -> Pool {
    Pool { dtype, axes: axes.to_vec(), reduce, border: Border::Ignore, skip_nan: false, indices: None }
}

/// Strides that put the axes in this order, innermost first, with what `pitch` makes of each dense stride.
fn strides_in(order: &[usize], shape: &[i64], mut pitch: impl FnMut(i64) -> i64) -> Vec<i64> {
    let (mut strides, mut cells) = (vec![0; shape.len()], 1);
    for &axis in order {
        strides[axis] = pitch(cells);
        cells = cells.max(strides[axis].abs() * shape[axis]);
    }
    strides
}

fn dense(pool: &Pool, direction: Direction) -> Func {
    let order: Vec<_> = (0..pool.axes.len()).rev().collect();
    let strides: Vec<_> = pool.operands(direction).iter().map(|it| strides_in(&order, &it.shape, |s| s)).collect();
    function(pool, direction, &strides)
}

/// It gathers only if it is asked to, and can.
fn lower(func: &mut Func, gathers: bool) -> Result<(), Error> {
    let machine = Machine {
        vector_bytes: 16,
        vector_registers: 16,
        converts_f16: false,
        permuted_bytes: 16,
        l1_bytes: 1,
        l2_bytes: 1,
    };
    run(func, &mut Scheduler::new(machine, Schedule { gather: Some(gathers), ..Schedule::default() }))
}

fn lowered(func: &Func, gathers: bool) -> Func {
    let mut lowered = func.clone();
    lower(&mut lowered, gathers).unwrap();
    verify(&lowered).unwrap_or_else(|error| panic!("{error}\n{func}\n{lowered}"));
    lowered
}

fn only_window(func: &Func) -> Window {
    match lowered(func, false).body.as_slice() {
        [Op::Window(window)] => *window.clone(),
        ops => panic!("{ops:?}"),
    }
}

/// The elements of each output buffer, or `None` after a fault.
fn interpret(func: &Func, inputs: &[Vec<u64>]) -> Option<Vec<(DType, Vec<u64>)>> {
    let buffers = |role| func.buffers.iter().filter(move |buffer| buffer.role == role);
    let bytes = |dtype: DType, elements: &[u64]| -> Vec<u8> {
        elements.iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.bytes())).collect()
    };
    // A gather takes its indices as halves.
    let given = |buffer: &Buffer| if buffer.name == "indices" { I64 } else { buffer.dtype };
    let inputs: Vec<_> = buffers(Role::In).zip(inputs).map(|(buffer, data)| bytes(given(buffer), data)).collect();
    let mut outputs: Vec<_> = buffers(Role::Out).map(|it| bytes(it.dtype, &vec![1; it.len as usize])).collect();
    let (inputs, mut slices) = (Vec::from_iter(inputs.iter().map(|it| &it[..])), vec![]);
    slices.extend(outputs.iter_mut().map(|it| &mut it[..]));
    poolc_interp::run(func, &inputs, &mut slices).ok()?;
    let element = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let elements = |dtype: DType, bytes: &[u8]| (dtype, bytes.chunks(dtype.bytes()).map(element).collect());
    Some(buffers(Role::Out).zip(&outputs).map(|(buffer, bytes)| elements(buffer.dtype, bytes)).collect())
}

/// Floats may differ by a rounding of their type. Returns whether the op ran without a fault.
fn check(func: &Func, inputs: &[Vec<u64>]) -> bool {
    let (after, gathering) = (lowered(func, false), lowered(func, true));
    let (want, got) = (interpret(func, inputs), interpret(&after, inputs));
    assert_eq!(got.is_some(), want.is_some(), "only one faults\n{func}\n{after}");
    if gathering != after {
        let gathered = interpret(&gathering, inputs);
        let may_stray = gathered.is_none() && func.buffers.iter().any(|buffer| buffer.name == "indices");
        assert!(may_stray || gathered == got, "a gather differs from a scatter\n{func}\n{gathering}");
    }
    for ((dtype, want), (_, got)) in want.iter().flatten().zip(got.iter().flatten()) {
        let tolerance = [1e-3, 8e-3, 2e-6, 2e-13].get(*dtype as usize);
        for (n, (&want, &got)) in want.iter().zip(got).enumerate() {
            let (a, b, spacing) = (dtype.decode_float(want), dtype.decode_float(got), dtype.decode_float(1));
            let is_close = |tolerance| (a.is_finite() && (a - b).abs() <= tolerance * a.abs() + spacing) || a == b;
            let agrees = want == got || (a.is_nan() && b.is_nan()) || tolerance.is_some_and(is_close);
            assert!(agrees, "element {n} is {b:e}, not {a:e}\n{func}\n{after}\n{inputs:x?}");
        }
    }
    want.is_some()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Floats are small multiples of a half, so that their sums are exact even where they cancel.
fn random_element(rng: &mut Rng, dtype: DType, has_specials: bool) -> u64 {
    match dtype {
        Bool => rng.u64(0..2),
        _ if !dtype.is_float() => {
            let (any, small) = (rng.u64(..) & dtype.ones(), dtype.encode_int(rng.i64(-3..4)));
            pick(rng, &[any, small, dtype.lowest(), dtype.highest()])
        }
        _ if has_specials && rng.u8(..4) == 0 => {
            pick(rng, &[dtype.lowest(), dtype.highest(), dtype.lowest() + 1, dtype.ones(), dtype.ones() >> 1])
        }
        _ => dtype.encode_float(rng.i64(-4..9) as f64 / 2.0),
    }
}

fn random_axis(rng: &mut Rng) -> Axis {
    let extent = if rng.u8(..40) == 0 { 0 } else { rng.i64(1..6) };
    let window = match rng.u8(..8) {
        0..3 => None,
        3 => Some(Geometry::Adapt { outputs: 1 }),
        4 => Some(Geometry::Adapt { outputs: rng.i64(1..7) }),
        _ => {
            let (kernel, stride, dilation) = (rng.i64(1..5), rng.i64(1..4), pick(rng, &[1, 1, 1, 2, 3]));
            let [before, after] = [(); 2].map(|()| pick(rng, &[0, 0, 1, 1, 2, 6]));
            let room = extent + before + after - (kernel - 1) * dilation - 1 + rng.i64(0..stride);
            Some(Geometry::Slide { kernel, stride, dilation, before, after, outputs: room.max(0) / stride + 1 })
        }
    };
    Axis { extent, window }
}

fn random_pool(rng: &mut Rng, direction: Direction) -> Pool {
    let is_gradient = matches!(direction, Direction::Backward | Direction::BackwardFromIndices);
    let dtype = pick(rng, if is_gradient { &DType::ALL[..4] } else { &DType::ALL });
    let (is_float, largest) = (dtype.is_float(), rng.bool());
    let constant = Divisor::Constant(pick(rng, &[1.0, 2.0, 3.0, 6.0, -2.0, 0.0, 1e4, 1e12]));
    let divisor = pick(rng, &[Divisor::Summed, Divisor::Padded, constant]);
    let scale = if is_float { pick(rng, &[1.0, 1.5]) } else { 1.0 };
    let reduce = match if matches!(direction, Direction::Forward | Direction::Backward) { rng.u8(..6) } else { 0 } {
        0 | 1 => {
            let empty = [if largest { dtype.lowest() } else { dtype.highest() }, random_element(rng, dtype, false)];
            Reduce::Extreme { largest, abs: is_float && rng.u8(..4) == 0, empty: pick(rng, &empty) }
        }
        2 => Reduce::Sum,
        3 if is_float => {
            let p = pick(rng, &[1.0, 2.0, 3.0, 0.5, 1.5, 2.3, 6.0, -2.0]);
            let divisor = pick(rng, &[Divisor::Summed, Divisor::Padded, Divisor::Constant(1.0)]);
            Reduce::Lp { p, abs: rng.bool(), divisor, scale }
        }
        _ => Reduce::Mean { divisor, scale, truncate: !is_float && rng.u8(..4) == 0 },
    };
    let axes: Vec<_> = (0..rng.usize(0..4)).map(|_| random_axis(rng)).collect();
    let mut pool = Pool { skip_nan: is_float && rng.u8(..3) == 0, ..plain(dtype, reduce, &axes) };
    let fold = Border::Fold(pick(rng, &[Fold::Edge, Fold::Reflect, Fold::Symmetric, Fold::Wrap]));
    let fill = Border::Constant(random_element(rng, dtype, true));
    pool.border = pick(rng, &[Border::Ignore, Border::Ignore, Border::Constant(0), fill, fold, fold]);
    if matches!(reduce, Reduce::Extreme { .. }) && rng.bool() {
        let mut order: Vec<_> = (0..axes.len()).collect();
        rng.shuffle(&mut order);
        let weights = if rng.bool() { pool.plane_weights() } else { strides_in(&order, &pool.input_shape(), |s| s) };
        pool.indices = Some(IndexSpace { weights, empty_is_origin: rng.bool() && !pool.input_shape().contains(&0) });
    }
    pool
}

/// An op on permuted, reversed, sliced and broadcast views.
fn random_views(rng: &mut Rng, pool: &Pool, direction: Direction) -> Func {
    let mut order: Vec<_> = (0..pool.axes.len()).rev().collect();
    let mut strides = vec![];
    for operand in pool.operands(direction) {
        if rng.u8(..3) == 0 {
            rng.shuffle(&mut order);
        }
        let may_repeat = !operand.is_output && operand.name != "indices";
        strides.push(strides_in(&order, &operand.shape, |stride| match rng.u8(..16) {
            0 => -stride,
            1 => stride + 1,
            2 if may_repeat => 0,
            _ => stride,
        }));
    }
    function(pool, direction, &strides)
}

/// Indices that the forward op gives for random data, laid out for `func`. Now and then one is changed.
fn random_indices(rng: &mut Rng, pool: &Pool, func: &Func) -> Vec<u64> {
    let Op::Pool(op) = &func.body[0] else { unreachable!() };
    let weights = pool.indices.as_ref().map_or_else(|| pool.plane_weights(), |space| space.weights.clone());
    let finder = Pool { indices: Some(IndexSpace { weights, empty_is_origin: false }), ..pool.clone() };
    let forward = function(&finder, Direction::Forward, &[2, 1, 1].map(|n| op.views[n].strides.clone()));
    let x = (0..forward.buffers[0].len).map(|_| random_element(rng, pool.dtype, false)).collect();
    let mut indices = interpret(&forward, &[x]).unwrap().remove(1).1;
    if !indices.is_empty() && !pool.input_shape().contains(&0) && rng.bool() {
        let (at, near) = (rng.usize(..indices.len()), rng.i64(-3..30));
        indices[at] = pick(rng, &[near, near, near, i64::MIN, i64::MAX]) as u64;
    }
    indices
}

fn check_random_ops(direction: Direction, cases: u64) -> usize {
    let runs = |&seed: &u64| {
        let rng = &mut Rng::with_seed(seed);
        let pool = random_pool(rng, direction);
        let (func, has_specials) = (random_views(rng, &pool, direction), rng.u8(..3) == 0);
        let inputs = func.buffers.iter().filter(|buffer| buffer.role == Role::In).map(|buffer| match &*buffer.name {
            "indices" => random_indices(rng, &pool, &func),
            "dy" => (0..buffer.len).map(|_| pool.dtype.encode_int(rng.i64(0..5))).collect(),
            _ => (0..buffer.len).map(|_| random_element(rng, pool.dtype, has_specials)).collect(),
        });
        check(&func, &inputs.collect::<Vec<_>>())
    };
    (0..cases).filter(runs).count()
}

#[test]
fn forward_matches_the_oracle() {
    assert_eq!(check_random_ops(Direction::Forward, 10_000), 10_000);
}

#[test]
fn backward_matches_the_oracle() {
    assert_eq!(check_random_ops(Direction::Backward, 6000), 6000);
}

#[test]
fn indices_scatter_or_fault_as_in_the_oracle() {
    for direction in [Direction::BackwardFromIndices, Direction::Unpool] {
        assert!((1000..1900).contains(&check_random_ops(direction, 2000)));
    }
}

#[test]
fn powers_are_accurate_over_the_whole_range() {
    let rng = &mut Rng::with_seed(1);
    for (dtype, p, reach) in [
        (F32, 0.6, 149.0),
        (F32, 1.1, 110.0),
        (F32, 1.5, 80.0),
        (F32, 3.0, 40.0),
        (F32, 2.0 / 3.0, 149.0),
        (F32, 3.9, 30.0),
        (F32, 0.01, 20.0),
        (F32, 77.0, 10.0),
        (F32, -1.3, 120.0),
        (F64, 0.9, 1074.0),
        (F64, 2.7, 300.0),
        (F64, 3.0, 300.0),
        (F64, 2.0 / 3.0, 1074.0),
        (F64, 100.0, 12.0),
        (F64, 1e300, 1.0),
    ] {
        let norm = Reduce::Lp { p, abs: false, divisor: Divisor::Constant(1.0), scale: 1.0 };
        let x = (0..2000).map(|_| dtype.encode_float((reach * (1.85 * rng.f64() - 1.0)).exp2())).collect();
        assert!(check(&dense(&plain(dtype, norm, &[slide(2000, 2, 2, 0)]), Direction::Forward), &[x]));
    }
}

#[test]
fn a_sum_that_skips_nan_tells_zeros_from_no_numbers() {
    let nan = f64::NAN;
    let pool = Pool { skip_nan: true, ..plain(F32, Reduce::Sum, &[slide(8, 2, 2, 0)]) };
    let x = [nan, nan, -0.0, nan, -0.0, -0.0, -1.0, 1.0].map(|x| F32.encode_float(x)).into();
    let sums = interpret(&lowered(&dense(&pool, Direction::Forward), false), &[x]).unwrap().remove(0).1;
    assert!(F32.decode_float(sums[0]).is_nan());
    assert_eq!(sums[1..], [0; 3]);
}

#[test]
fn whole_powers_keep_the_sign_however_large() {
    for p in [3.0, 4.0, 65.0, 66.0] {
        let norm = Reduce::Lp { p, abs: false, divisor: Divisor::Constant(1.0), scale: 1.0 };
        let x = [1.01, -1.0, -1.01, 1.0].map(|x| F64.encode_float(x)).into();
        assert!(check(&dense(&plain(F64, norm, &[slide(4, 2, 2, 0)]), Direction::Forward), &[x]));
    }
}

/// A maximum over `axes` whose indices count with `weights`.
fn indexed(axes: &[Axis], weights: &[i64]) -> Pool {
    let indices = Some(IndexSpace { weights: weights.into(), empty_is_origin: false });
    Pool { indices, ..plain(F32, Reduce::Extreme { largest: true, abs: false, empty: F32.lowest() }, axes) }
}

#[test]
fn indices_past_32_bits_are_exact() {
    let func = dense(&indexed(&[slide(4, 2, 2, 0)], &[1 << 30]), Direction::Forward);
    assert!(check(&func, &[(0..4).map(|n| F32.encode_int(n)).collect()]));
}

#[test]
fn an_index_names_only_cells_of_its_own_plane() {
    let (pooled, plane) = (slide(2, 2, 2, 0), Axis { extent: 2, window: None });
    let func = dense(&indexed(&[pooled, plane, pooled, plane], &[8, 4, 2, 1]), Direction::Unpool);
    let is_taken = |&index: &i64| check(&func, &[vec![1; 4], vec![index as u64, 1, 4, 5]]);
    assert_eq!(Vec::from_iter((-3..20).filter(is_taken)), [-1, 0, 2, 8, 10]);
}

#[test]
fn a_gather_takes_just_the_indices_in_their_windows() {
    let pool = indexed(&[slide(5, 3, 2, 1), slide(4, 3, 2, 1)], &[4, 1]);
    let func = lowered(&dense(&pool, Direction::BackwardFromIndices), true);
    let taken = |window: usize| {
        let is_taken = |&index: &i64| {
            let indices = (0..6).map(|at| if at == window { index } else { -1 } as u64);
            interpret(&func, &[vec![1; 6], indices.collect()]).is_some()
        };
        Vec::from_iter((-6..30).chain([1 << 32, (1 << 32) - 1, -1 << 32, i64::MIN]).filter(is_taken))
    };
    assert_eq!(taken(0), [-1, 0, 1, 4, 5]);
    assert_eq!(taken(3), [-1, 5, 6, 7, 9, 10, 11, 13, 14, 15]);
    assert_eq!(taken(4), [-1, 12, 13, 16, 17]);
}

#[test]
fn integer_means_round_exactly_at_and_beside_ties() {
    let rng = &mut Rng::with_seed(2);
    for dtype in [U8, I8, U16, I16, I32, I64] {
        for taps in [2, 6, 9, 14, 30, 34, 81, 98, 128, 254, 255, 258, 8190, 8194, 65534] {
            let (windows, mut x) = (if taps < 1000 { 60 } else { 9 }, vec![]);
            for window in 0..windows {
                let below =
                    dtype.decode_int(random_element(rng, dtype, false)).min(dtype.decode_int(dtype.highest()) - 1);
                x.extend((0..taps).map(|tap| dtype.encode_int(below + i64::from(tap < taps / 2 + window % 3 - 1))));
            }
            let pool = plain(dtype, AVERAGE, &[slide(windows * taps, taps, taps, 0)]);
            assert!(check(&dense(&pool, Direction::Forward), &[x]));
        }
    }
}

#[test]
fn a_mean_of_bytes_is_exact_for_each_short_divisor() {
    for (dtype, taps) in itertools::iproduct!([U8, I8], 2..=257) {
        let [least, greatest] = [dtype.lowest(), dtype.highest()].map(|bits| dtype.decode_int(bits));
        let windows = itertools::iproduct!([least, least + 1, greatest - 2, greatest - 1], [-1, 0, 1]);
        let window = |(below, more): (i64, i64)| (0..taps).map(move |tap| below + i64::from(tap < taps / 2 + more));
        let x = windows.flat_map(window).map(|cell| dtype.encode_int(cell)).collect();
        assert!(check(&dense(&plain(dtype, AVERAGE, &[slide(12 * taps, taps, taps, 0)]), Direction::Forward), &[x]));
    }
}

/// A border that is ignored leaves clipped taps and no copy.
#[test]
fn an_extreme_ignores_a_border_only_if_it_changes_nothing() {
    let is_ignored = |fold, pad, has_indices: bool| {
        let mut pool = Pool { border: Border::Fold(fold), ..indexed(&[slide(9, 4, 1, pad)], &[1]) };
        pool.indices = pool.indices.filter(|_| has_indices);
        matches!(only_window(&dense(&pool, Direction::Forward)).terms[0].taps[0].edge, Edge::Clip(_))
    };
    for (fold, most) in [(Fold::Reflect, 1), (Fold::Symmetric, 2), (Fold::Edge, 3)] {
        assert!(is_ignored(fold, most, false) && !is_ignored(fold, most + 1, false), "{fold:?}");
        assert_eq!(is_ignored(fold, most, true), fold == Fold::Edge);
    }
}

#[test]
fn a_large_norm_has_a_gradient_that_tiles_can_cut() {
    let norm = Reduce::Lp { p: 2.0, abs: true, divisor: Divisor::Constant(1.0), scale: 1.0 };
    let func = dense(&plain(F32, norm, &[slide(1 << 17, 5, 4, 1)]), Direction::Backward);
    assert_eq!(Chain::of(&lowered(&func, false)).unwrap().grain(0), 4);
    let rng = &mut Rng::with_seed(3);
    let mut cells = |buffer: &Buffer| (0..buffer.len).map(|_| F32.encode_float(rng.f64() + 1.0)).collect();
    assert!(check(&func, &Vec::from_iter(func.buffers[..2].iter().map(&mut cells))));
}

#[test]
fn axes_merge_and_accumulators_are_narrow() {
    let pass = |extent| Axis { extent, window: None };
    let pool = plain(U8, AVERAGE, &[pass(2), pass(1), pass(5), slide(8, 3, 1, 1), slide(4, 1, 1, 0), pass(3)]);
    let window = only_window(&dense(&pool, Direction::Forward));
    assert_eq!((window.dtypes(), window.region.size), (vec![I16], vec![10, 8, 12]));

    let global = plain(F32, AVERAGE, &[pass(1), pass(16), slide(7, 7, 1, 0), slide(7, 7, 7, 0)]);
    let channels_last = function(&global, Direction::Forward, &[vec![784, 1, 112, 16], vec![16, 1, 16, 16]]);
    let window = only_window(&channels_last);
    assert_eq!((window.terms[0].taps[0].span.most_taps(), window.region.size), (49, vec![1, 16]));
}

#[test]
fn a_huge_window_keeps_only_the_taps_that_exist() {
    let func = dense(&plain(F32, AVERAGE, &[slide(4, 1 << 33, 1, 1 << 32)]), Direction::Forward);
    assert_eq!(only_window(&func).terms[0].taps[0].span.most_taps(), 8);
    assert!(check(&func, &[(1..5).map(|n| F32.encode_int(n)).collect()]));
}

#[test]
fn limits_are_named() {
    let huge = slide(4, 1 << 33, 1, 1 << 32);
    let padded = Reduce::Mean { divisor: Divisor::Padded, scale: 1.0, truncate: false };
    for (pool, limit) in [
        (Pool { border: Border::Fold(Fold::Wrap), ..plain(F32, Reduce::Sum, &[huge, huge]) }, "2^47"),
        (plain(U8, padded, &[huge, huge]), "2^53"),
        (plain(I64, AVERAGE, &[slide(1 << 32, 1 << 32, 1, 0)]), "2^31"),
    ] {
        let outcome = lower(&mut dense(&pool, Direction::Forward), false);
        assert!(matches!(&outcome, Err(Error::Limit(message)) if message.contains(limit)), "{outcome:?}");
    }
}

#[test]
fn a_pool_op_among_others_is_declined() {
    let mut func = dense(&plain(F32, Reduce::Sum, &[slide(4, 2, 2, 0)]), Direction::Forward);
    func.body.push(func.body[0].clone());
    assert!(matches!(lower(&mut func, false), Err(Error::Declined(reason)) if reason.contains("only op")));
}
