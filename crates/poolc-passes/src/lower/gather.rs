//! The inverse of a scatter whose indices lie in their windows: each cell looks for its own index in the windows that
//! hold it. Unlike a scatter, that has vector lanes and can be tiled along any axis.
//!
//! ```text
//! dx[i] = sum over the windows o that hold i of (indices[o] == i ? dy[o] : 0)
//! ```
//!
//! Windows are added in the order in which a scatter would add them, so both give the same bits.

use super::axes::Job;
use super::border;
use super::chain::{Chain, Reduction, Tensor, clip};
use super::count::Count;
use super::scalar::{Builder, Scalar, arithmetic_type, single, tuple};
use super::transpose::transposed;
use crate::Error;
use crate::partial::same_cells;
use itertools::Itertools;
use poolc_ir::DType::I32;
use poolc_ir::pool::{Axis, Direction, Pool, Reduce};
use poolc_ir::{Binary, Expr, Formula, Reducer, Span, Taps};

/// A scatter is faster if more windows than this can hold one cell.
const MOST_WINDOWS: i64 = 27;
/// An index is checked against each tap of a window's axis in turn.
const LONGEST_KERNEL: i64 = 16;
/// The indices of all taps, those in the padding too, are then far from overflowing an `i32`.
const MOST_INDEX: i64 = 1 << 29;

/// Whether the job has values to send to indices, and can do so from here.
pub fn suits(job: &Job, direction: Direction) -> bool {
    let pool = &job.pool;
    let (weights, allowed) = match direction {
        Direction::Backward if matches!(pool.reduce, Reduce::Extreme { .. }) => (&pool.plane_weights(), MOST_WINDOWS),
        Direction::BackwardFromIndices if can_check(pool, &job.weights) => (&job.weights, MOST_WINDOWS),
        Direction::Unpool if can_check(pool, &job.weights) => (&job.weights, 1),
        _ => return false,
    };
    let reach =
        |(axis, &weight): (&Axis, &i64)| (last_limit(axis).max(axis.extent) + axis.pads().0).saturating_mul(weight);
    let is_short = |axis: &Axis| axis.span().divisor == 1 && (1..=LONGEST_KERNEL).contains(&axis.span().most_taps());
    !border::copies_from_afar(pool)
        && pool.axes.iter().all(is_short)
        && most_windows(pool) <= allowed
        && pool.axes.iter().zip(weights).map(reach).fold(0, i64::saturating_add) <= MOST_INDEX
}

/// Each cell of `target` gets the sum of the values whose `i32` indices, which count with `weights`, name it.
pub fn add(
    chain: &mut Chain,
    pool: &Pool,
    weights: &[i64],
    indices: &Tensor,
    values: &Tensor,
    target: &Tensor,
) -> Result<(), Error> {
    let work = arithmetic_type(values.dtype);
    // A value that several cells look at is widened only once.
    let values = &chain.converted(values, if most_windows(pool) > 2 { work } else { values.dtype })?;
    // Adding -0 changes nothing, so a mask can skip it. Without masks, a plain 0 is the cheaper to select.
    let nothing = if chain.machine.masks_accesses() { -0.0 } else { 0.0 };
    let map = single(|f| f.number(work, nothing).unless(is_named(indices, f, weights), values.param(f, 1).to(work)));
    let is_exact = most_windows(pool) == 1 && values.dtype == target.dtype;
    let finish = single(|f| {
        // A scatter starts from 0, which turns a total of -0 into 0.
        let total = f.param(0, work) + 0.0;
        if is_exact { total.exactly(target.dtype) } else { total.to(target.dtype) }
    });
    chain.reduce(windows(Reducer::Sum, pool, &[indices, values], map), &[], vec![(target, finish)]);
    Ok(())
}

/// Each cell of `target` gets the value whose index names it, or 0. Windows must not overlap.
pub fn assign(
    chain: &mut Chain,
    pool: &Pool,
    weights: &[i64],
    indices: &Tensor,
    values: &Tensor,
    target: &Tensor,
) -> Result<(), Error> {
    let bits = values.dtype.mask();
    let map = single(|f| f.bits(bits, 0).unless(is_named(indices, f, weights), values.param(f, 1).cast(bits)));
    let finish = single(|f| f.param(0, bits).cast(target.dtype));
    chain.reduce(windows(Reducer::Copy, pool, &[indices, values], map), &[], vec![(target, finish)]);
    Ok(())
}

/// In a map, whether the tap's index is that of the target.
fn is_named<'f>(indices: &Tensor, f: &'f Builder, weights: &[i64]) -> Scalar<'f> {
    f.node(I32, Expr::Target(weights.to_vec())).equals(indices.param(f, 0))
}

/// Over the windows that hold each cell, in row-major order, with a term for each.
fn windows(reducer: Reducer, pool: &Pool, sources: &[&Tensor], map: Formula) -> Reduction {
    let of_axis = |axis: &Axis| -> Vec<Taps> {
        parts(axis.span()).into_iter().map(|part| clip(transposed(part), axis.outputs(), axis.extent)).collect()
    };
    Reduction::of_terms(reducer, sources, pool.axes.iter().map(of_axis).multi_cartesian_product(), map)
}

/// That can hold one cell.
fn most_windows(pool: &Pool) -> i64 {
    pool.axes.iter().map(|axis| parts(axis.span()).len() as i64).product()
}

/// A window in parts that are no longer than its stride, from the last. A cell is in each part of at most one window.
fn parts(span: Span) -> Vec<Span> {
    let (taps, length) = (span.most_taps(), if span.step == 1 { span.scale } else { 1 });
    let part = |first: i64| Span::slide(length.min(taps - first), span.scale, 1, -span.start - first * span.step);
    (0..(taps - 1) / length + 1).rev().map(|n| part(n * length)).collect()
}

/// The caller's indices as `i32`. The op faults on one that is neither -1 nor in its window.
pub fn checked(chain: &mut Chain, pool: &Pool, indices: &Tensor, weights: &[i64]) -> Result<Tensor, Error> {
    let narrow = chain.temporary(I32, indices.shape.clone())?;
    let [low, high] = chain.halves(indices);
    let mut cells = Reduction::new(Reducer::Copy, &[&low, &high], same_cells(&low.shape), Formula::identity([I32; 2]));
    // A halo may stick out of the tensor, and has no index there.
    cells.empty.fill((I32, I32.encode_int(-1)));
    let finish = tuple(|f| {
        let [low, high] = [0, 1].map(|n| f.param(n, I32));
        // Inside its window the high half must be clear, and elsewhere both halves must be set.
        let is_inside = is_in_window(low, pool, weights);
        vec![low, (is_inside ^ high) & (is_inside | low)]
    });
    chain.reduce(cells, &[], vec![(&narrow, finish)]);
    Ok(narrow)
}

/// Each axis takes its window's start off the index, and then as many of its taps as it can. Nothing must be left.
fn is_in_window<'f>(index: Scalar<'f>, pool: &Pool, weights: &[i64]) -> Scalar<'f> {
    // With this added, a signed comparison is an unsigned one, in which all that is negative is too large.
    const BIAS: i64 = i32::MIN as i64;
    let (mut rest, mut bias, mut bounds, mut slack) = (index, BIAS, vec![], 1);
    let digits = digits(pool, weights);
    for &n in &digits {
        let (axis, span, weight) = (pool.axes[n], pool.axes[n].span(), weights[n]);
        // A block off the border knows that its windows are whole, and drops this test.
        let whole = index.builder.node(I32, Expr::Count(n, Box::new(Taps::clipped(span, 0..axis.extent))));
        bounds.push((rest + bias).is_below(BIAS + axis.extent * weight).unless(whole.equals(span.most_taps()), -1));
        let moves = (0..weights.len()).map(|other| if other == n { span.scale * weight } else { 0 }).collect_vec();
        rest = rest - (index.builder.position(I32, &moves) + (span.start * weight - std::mem::take(&mut bias)));
        let (mut taps, pitch) = (span.most_taps(), span.step * weight);
        if pitch == 1 && digits.last() == Some(&n) {
            slack = std::mem::replace(&mut taps, 1);
        }
        while taps > 1 {
            (rest, taps) = (rest.binary(Binary::Min, rest - taps / 2 * pitch), taps - taps / 2);
        }
    }
    bounds.into_iter().fold((rest + bias).is_below(BIAS + slack), |all, bound| all & bound)
}

/// Where the last window ends.
fn last_limit(axis: &Axis) -> i64 {
    axis.span().limit(&(axis.outputs() - 1).into()).constant
}

/// The axes that an index counts, from the most significant.
fn digits(pool: &Pool, weights: &[i64]) -> Vec<usize> {
    let counted = (0..weights.len()).filter(|&n| weights[n] > 0);
    counted.sorted_by_key(|&n| (weights[n], pool.axes[n].extent)).rev().collect()
}

/// An index must name one cell, and be seen by some tile, as it is if its window has data.
fn can_check(pool: &Pool, weights: &[i64]) -> bool {
    let nests =
        |(&outer, &inner): (&usize, &usize)| weights[inner].saturating_mul(pool.axes[inner].extent) <= weights[outer];
    pool.axes.iter().zip(weights).all(|(axis, &weight)| axis.window.is_none() || weight > 0)
        && digits(pool, weights).iter().tuple_windows().all(nests)
        && !Count::real(pool).may_be_zero()
}
