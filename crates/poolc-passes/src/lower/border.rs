//! Borders that hold something. Taps can fold back into the data by themselves. Any other border is copied into a
//! padded tensor, which leaves windows without padding.

use super::chain::{Chain, Reduction, Tensor};
use super::scalar::tuple;
use crate::Error;
use crate::edges::MOST_FOLDED_TAPS;
use poolc_ir::pool::{Axis, Border, Direction, Divisor, Geometry, Pool, Reduce};
use poolc_ir::window::{Edge, Fold};
use poolc_ir::{DType, Formula, Reducer, Span, Taps};

/// Whether the border needs a padded tensor.
pub fn is_copied(pool: &Pool) -> bool {
    let folds = |axis: &Axis| axis.pads().0 + axis.pads().1 <= MOST_FOLDED_TAPS && !has_overhang(axis);
    match pool.border {
        Border::Ignore => false,
        Border::Constant(_) => true,
        Border::Fold(_) => !pool.axes.iter().filter(|axis| axis.pads() != (0, 0)).all(folds),
    }
}

/// The op to run on the result of [`pad`].
pub fn windows(pool: &Pool) -> Pool {
    if is_copied(pool) { padded(pool) } else { pool.clone() }
}

/// The same windows over the padded tensor, or `pool` itself if its border is ignored.
pub fn padded(pool: &Pool) -> Pool {
    let mut padded = Pool { border: Border::Ignore, ..pool.clone() };
    for axis in padded.axes.iter_mut().filter(|_| pool.border != Border::Ignore) {
        if let Some(Geometry::Slide { before, after, .. }) = &mut axis.window {
            axis.extent += std::mem::take(before) + std::mem::take(after);
        }
    }
    padded
}

/// These taps, if the border folds them on an axis.
pub fn folded(pool: &Pool, axis: &Axis, span: Span) -> Option<Taps> {
    let Border::Fold(fold) = pool.border else { return None };
    (axis.pads() != (0, 0)).then_some(Taps { span, edge: Edge::Fold(fold, axis.extent) })
}

/// From each cell of the padded tensor to the cell that it copies.
fn taps(pool: &Pool) -> Vec<Taps> {
    let of_axis = |axis: &Axis| {
        let span = Span::slide(i64::from(axis.extent > 0), 1, 1, axis.pads().0);
        folded(pool, axis, span).unwrap_or_else(|| Taps::clipped(span, 0..axis.extent))
    };
    pool.axes.iter().map(of_axis).collect()
}

/// Whether a window may hold a copy of a cell and not the cell itself.
pub fn copies_from_afar(pool: &Pool) -> bool {
    match pool.border {
        Border::Ignore | Border::Constant(_) => false,
        Border::Fold(fold) => !pool.axes.iter().all(|axis| copies_within_windows(axis, fold)),
    }
}

/// The windows that hold a cell or a copy of it are at most so many times those that hold the cell.
pub fn most_copies(pool: &Pool) -> f64 {
    let of_axis = |axis: &Axis| {
        let period = match pool.border {
            Border::Fold(Fold::Edge) => 1,
            _ => (axis.extent / 2).max(1),
        };
        let (before, after) = axis.pads();
        1.0 + (before as f64 / period as f64).ceil() + (after as f64 / period as f64).ceil()
    };
    if copies_from_afar(pool) { pool.axes.iter().map(of_axis).product() } else { 1.0 }
}

/// The tensor that [`windows`] pools.
pub fn pad(chain: &mut Chain, pool: &Pool, x: &Tensor) -> Result<Tensor, Error> {
    match pool.border {
        Border::Constant(fill) => copy(chain, pool, &[x], Formula::param(0, x.dtype), fill),
        _ if is_copied(pool) => copy(chain, pool, &[x], Formula::param(0, x.dtype), 0),
        _ => Ok(x.clone()),
    }
}

/// The index of the cell that each cell of the padded tensor copies, or the highest integer for a constant.
pub fn pad_indices(chain: &mut Chain, pool: &Pool, weights: &[i64], dtype: DType) -> Result<Tensor, Error> {
    copy(chain, pool, &[], tuple(|f| vec![f.position(dtype, weights)]), dtype.highest())
}

fn copy(chain: &mut Chain, pool: &Pool, sources: &[&Tensor], map: Formula, fill: u64) -> Result<Tensor, Error> {
    let mut copy = Reduction::new(Reducer::Copy, sources, taps(pool), map);
    copy.empty[0].1 = fill;
    let target = chain.temporary(copy.empty[0].0, padded(pool).input_shape())?;
    chain.reduce_into(copy, &target);
    Ok(target)
}

/// Ignores a border that changes no result.
pub fn simplify(pool: &mut Pool, direction: Direction) {
    let (reduce, copies_from_afar) = (pool.reduce, copies_from_afar(pool));
    let mut count_as = |counted: Divisor| {
        if let Reduce::Mean { divisor, .. } | Reduce::Lp { divisor, .. } = &mut pool.reduce
            && !matches!(divisor, Divisor::Constant(_))
        {
            *divisor = counted;
        }
        true
    };
    let is_idle = match (pool.border, reduce) {
        _ if pool.axes.iter().all(|axis| axis.pads() == (0, 0)) => true,
        (Border::Fold(_), _) if pool.axes.iter().any(|axis| axis.extent == 0) => count_as(Divisor::Summed),
        (Border::Constant(0), Reduce::Sum | Reduce::Mean { .. } | Reduce::Lp { p: 0.0.., .. }) if !pool.skip_nan => {
            count_as(Divisor::Padded)
        }
        // Copies of an edge lie beside it, so they do not change which cell is first or last either.
        (Border::Fold(fold), Reduce::Extreme { .. }) => {
            !copies_from_afar && (fold == Fold::Edge || (direction == Direction::Forward && pool.indices.is_none()))
        }
        _ => false,
    };
    if is_idle {
        pool.border = Border::Ignore;
    }
}

/// Whether the last window ends past the padding.
fn has_overhang(axis: &Axis) -> bool {
    axis.span().limit(&(axis.outputs() - 1).into()).constant > axis.extent + axis.pads().1
}

/// Whether each window already holds the cells that its padding copies.
fn copies_within_windows(axis: &Axis, fold: Fold) -> bool {
    let (span, (before, after)) = (axis.span(), axis.pads());
    // How far the outermost windows reach into the data.
    let (low, high) = (span.end, axis.extent - span.first(&(axis.outputs() - 1).into()).constant);
    let holds_copied = |pad: i64, reach: i64| match fold {
        _ if pad == 0 => true,
        Fold::Edge => span.step == 1 && reach > 0,
        Fold::Symmetric => span.step == 1 && reach >= pad,
        Fold::Reflect => span.step == 1 && reach > pad,
        Fold::Wrap => false,
    };
    holds_copied(before, low) && holds_copied(after, high)
}
