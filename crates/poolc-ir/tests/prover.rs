//! The bounds prover against enumeration: it never accepts a stray access, and is exact on the nests that passes make.

use poolc_ir::window::{Edge, Fold};
use poolc_ir::{Access, Affine, DType, Expr, Func, Op, Span, Taps, Type, Var, When, parse, verify};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// One level of a nest. The `n`th binds `Var(n)`, except that a condition binds nothing.
#[derive(Clone, Debug)]
enum Level {
    Loop(Affine, Affine),
    Define(Affine),
    When(Var, i64, i64),
}

fn var(n: usize) -> Affine {
    Var(n as u32).into()
}

/// The least and greatest value of `address`, if the nest runs at all.
fn enumerate(levels: &[Level], address: &Affine, values: &[i64]) -> Option<(i64, i64)> {
    let value = |index: &Affine| index.evaluate(&|var| values[var.0 as usize]);
    let range = match levels.first() {
        None => return Some((value(address), value(address))),
        Some(Level::Loop(start, end)) => value(start)..value(end),
        Some(Level::Define(index)) => value(index)..value(index) + 1,
        Some(Level::When(var, start, end)) => 0..(*start..*end).contains(&values[var.0 as usize]).into(),
    };
    let reached = range.filter_map(|next| enumerate(&levels[1..], address, &[values, &[next]].concat()));
    reached.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// A nest that loads `address - first` from a buffer that holds just `first..=last`.
fn nest(levels: &[Level], address: &Affine, first: i64, last: i64) -> Func {
    let mut func = Func { var_count: levels.len() as u32, ..Func::default() };
    let buffer = func.add_scratch(DType::U8, last - first + 1);
    let access = Access { buffer, base: address.clone() - first, starts: vec![Some(0)].into() };
    let load = Op::Let(func.add_value(Type::new(DType::U8, 1)), Expr::Load(access));
    func.body = levels.iter().enumerate().rev().fold(vec![load], |body, (n, level)| match level.clone() {
        Level::Loop(start, end) => vec![Op::repeat(Var(n as u32), start, end, body)],
        Level::Define(index) => [vec![Op::Define(Var(n as u32), index)], body].concat(),
        Level::When(var, start, end) => vec![Op::When(Box::new(When { var, start, end, body }))],
    });
    func
}

/// The nest with a buffer that lacks the first cell it reads, and with one that lacks the last.
fn strays(levels: &[Level], address: &Affine) -> Vec<Func> {
    let Some((first, last)) = enumerate(levels, address, &[]) else { return vec![] };
    vec![nest(levels, address, first + 1, last + 10_000), nest(levels, address, first - 10_000, last - 1)]
}

#[track_caller]
fn assert_sound(levels: &[Level], address: &Affine) {
    for func in strays(levels, address) {
        assert!(verify(&func).is_err(), "accepted:\n{func}");
    }
}

#[track_caller]
fn assert_proved(levels: &[Level], address: &Affine, len: i64) {
    let func = nest(levels, address, 0, len - 1);
    assert_eq!(verify(&func), Ok(()), "\n{func}");
    assert_sound(levels, address);
}

fn expression(vars: Vec<usize>) -> BoxedStrategy<Affine> {
    let constant = (-4..6i64).prop_map(Affine::from).boxed();
    if vars.is_empty() {
        return constant;
    }
    let leaf = prop_oneof![1 => constant, 4 => prop::sample::select(vars).prop_map(var)];
    let tree = leaf.prop_recursive(3, 10, 2, |inner| {
        let pair = || (inner.clone(), inner.clone());
        prop_oneof![
            2 => (pair(), -3..4i64, -4..5i64).prop_map(|((a, b), factor, constant)| a + &(b * factor) + constant),
            1 => (inner.clone(), 1..4i64, 2..7i64).prop_map(|(a, factor, divisor)| (a * factor).floor_div(divisor)),
            1 => (inner.clone(), 2..5i64).prop_map(|(a, divisor)| a.modulo(divisor)),
            1 => pair().prop_map(|(a, b)| a.least(b)),
            1 => pair().prop_map(|(a, b)| a.greatest(b)),
            1 => (inner.clone(), -3..8i64).prop_map(|(a, pivot)| a.clone().least(-a + pivot)),
        ]
    });
    tree.boxed()
}

/// Up to four levels inside a loop with constant bounds, and an address.
fn any_nest() -> impl Strategy<Value = (Vec<Level>, Affine)> {
    prop::collection::vec(0..4, 0..5).prop_flat_map(|kinds| {
        let mut levels = vec![(-3..3i64, 1..9i64).prop_map(|(at, n)| Level::Loop(at.into(), (at + n).into())).boxed()];
        let mut vars = vec![0];
        for kind in kinds {
            let index = || expression(vars.clone());
            levels.push(match kind {
                0 => (prop::sample::select(vars.clone()), -3..4i64, 1..6i64)
                    .prop_map(|(n, start, len)| Level::When(Var(n as u32), start, start + len))
                    .boxed(),
                1 => index().prop_map(Level::Define).boxed(),
                _ => (index(), index(), 1..6i64)
                    .prop_map(|(start, end, most)| Level::Loop(start.clone(), (end + 3).least(start + most)))
                    .boxed(),
            });
            vars.extend((kind != 0).then_some(levels.len() - 1));
        }
        (levels, expression(vars))
    })
}

/// Sliding, adaptive and transposed windows.
fn any_span() -> impl Strategy<Value = Span> {
    prop_oneof![
        (1..40i64, 1..5i64, 1..4i64, 0..9i64).prop_map(|(k, stride, step, pad)| Span::slide(k, stride, step, pad)),
        (1..12i64, 2..9i64).prop_map(|(scale, divisor)| Span {
            scale,
            start: 0,
            end: scale + divisor - 1,
            divisor,
            step: 1
        }),
        (1..9i64, 2..5i64, 0..4i64).prop_map(|(k, divisor, pad)| Span {
            scale: 1,
            start: pad - k + divisor,
            end: pad + divisor,
            divisor,
            step: 1
        }),
    ]
}

/// Loops over tiles and the cells in one, with the last tile moved inwards. The origin is `Var(1)`.
fn tiled(tile: i64, tiles: i64, outputs: i64) -> (Vec<Level>, Affine) {
    let origin = (var(0) * tile).least((outputs - tile).max(0).into());
    let levels = vec![Level::Loop(0.into(), tiles.into()), Level::Define(origin), Level::Loop(0.into(), tile.into())];
    (levels, var(1) + &var(2))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_stray_access_is_accepted((levels, address) in any_nest()) {
        assert_sound(&levels, &address);
    }

    /// The prover tells 128 nodes apart. Idle loops make the next one look like the outermost loop's.
    #[test]
    fn no_stray_access_is_accepted_among_many_variables((levels, address) in any_nest()) {
        for mut func in strays(&levels, &address) {
            let idle: Vec<_> = (0..127).map(|_| func.add_var()).collect();
            let body = func.body[0].body_mut().unwrap();
            *body = idle.into_iter().fold(std::mem::take(body), |body, var| vec![Op::repeat(var, 0, 1, body)]);
            prop_assert!(verify(&func).is_err(), "accepted:\n{func}");
        }
    }

    #[test]
    fn any_nest_prints_and_parses_back((levels, address) in any_nest()) {
        let text = nest(&levels, &address, 0, 9).to_string();
        prop_assert_eq!(parse(&text).unwrap().to_string(), text);
    }

    #[test]
    fn clipped_taps_stay_in_the_source(span in any_span(), extent in 1..40i64, tile in 1..5i64, outputs in 1..20i64) {
        let (mut levels, target) = tiled(tile, 5, outputs);
        let numbers = Taps::clipped(span, 0..extent).numbers(&target);
        let blocks = (numbers.end.clone() - &numbers.start).ceil_div(8);
        let block = numbers.start.clone() + &(var(3) * 8);
        let blocked = [Level::Loop(0.into(), blocks), Level::Loop(block.clone(), numbers.end.clone().least(block + 8))];
        assert_proved(&[&levels[..], &blocked].concat(), &(span.first(&target) + &(var(4) * span.step)), extent);
        levels.push(Level::Loop(numbers.start, numbers.end));
        assert_proved(&levels, &(span.first(&target) + &(var(3) * span.step)), extent);
    }

    #[test]
    fn taps_stay_in_their_tile(span in any_span(), extent in 1..40i64, tile in 1..5i64, outputs in 1..20i64) {
        let (mut levels, target) = tiled(tile, 5, outputs);
        let numbers = Taps::clipped(span, 0..extent).numbers(&target);
        levels.push(Level::Loop(numbers.start, numbers.end));
        let (tap, origin) = (span.first(&target) + &(var(3) * span.step), span.first(&var(1)));
        let size = (span.scale * (tile - 1) + span.end - span.start + span.divisor - 1) / span.divisor;
        assert_proved(&levels, &(tap.clone() - &origin), size);
        let size = size.min(extent);
        assert_proved(&levels, &(tap - &origin.greatest(0.into()).least((extent - size).into())), size);
    }

    /// Elision cuts single cells out of a tile's loop. Where each one's taps lie depends on which tile holds it.
    #[test]
    fn a_piece_of_a_loop_narrows_its_tile(span in any_span(), tile in 1..7i64, cell in 0..30i64) {
        let (origin, cell) = (var(0) * tile, cell % (5 * tile));
        let [first, limit] = [span.first(&cell.into()), span.limit(&cell.into())];
        let levels = [
            Level::Loop(0.into(), 5.into()),
            Level::Loop(origin.clone().greatest(cell.into()), (origin.clone() + tile).least((cell + 1).into())),
            Level::Loop(0.into(), limit.clone() - &first),
        ];
        let size = limit.constant - span.first(&(cell / tile * tile).into()).constant;
        prop_assume!(limit.constant > first.constant);
        assert_proved(&levels, &(span.first(&var(1)) + &var(2) - &span.first(&origin)), size);
    }

    #[test]
    fn folded_taps_stay_in_the_source(
        fold in prop::sample::select(vec![Fold::Edge, Fold::Reflect, Fold::Symmetric, Fold::Wrap]),
        (extent, before, stride, tile) in (1..12i64, 0..30i64, 1..4i64, 1..5i64),
    ) {
        let (levels, target) = tiled(tile, 20, 50);
        let taps = Taps { span: Span::slide(1, stride, 1, before), edge: Edge::Fold(fold, extent) };
        assert_proved(&levels, &fold.apply(&taps.span.first(&target), extent), extent);
    }

    #[test]
    fn a_condition_narrows_its_variable((kernel, stride, before) in (1..5i64, 1..4i64, 0..5i64), extent in 9..30i64) {
        let interior = ((before + stride - 1) / stride, (extent + before - kernel) / stride + 1);
        for target in [Level::Loop(var(0) * 4, var(0) * 4 + 4), Level::Define(var(0) * 2 + 1), Level::Define(var(0) - 2)] {
            let narrow = Level::When(Var(1), interior.0, interior.1);
            let levels = [Level::Loop(0.into(), 12.into()), target, narrow, Level::Loop(0.into(), kernel.into())];
            assert_proved(&levels, &(var(1) * stride + &var(3) - before), extent);
        }
    }
}

#[test]
fn twelve_axes_are_proved_one_by_one() {
    let taps = Taps::clipped(Span::slide(3, 2, 2, 3), 0..7);
    let (mut levels, mut address) = (vec![Level::Loop(0.into(), 5.into()); 12], Affine::default());
    for axis in 0..12 {
        let numbers = taps.numbers(&var(axis));
        levels.push(Level::Loop(numbers.start, numbers.end));
        address = address * 7 + &taps.span.first(&var(axis)) + &(var(12 + axis) * 2);
    }
    assert_eq!(verify(&nest(&levels, &address, 0, 7i64.pow(12) - 1)), Ok(()));
}
