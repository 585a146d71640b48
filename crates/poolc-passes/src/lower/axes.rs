//! Brings an op to its fewest axes, in memory order, so that later passes meet each problem in one form.

use super::border;
use super::chain::Tensor;
use poolc_ir::View;
use poolc_ir::pool::{Axis, Direction, Geometry, Pool, PoolOp, Reduce};
use std::cmp::Reverse;

/// An op with canonical axes. If it scatters, its pooled axes are adjacent.
pub struct Job {
    /// Its `indices` say only whether it has them.
    pub pool: Pool,
    pub tensors: Vec<Tensor>,
    /// Of the caller's indices.
    pub weights: Vec<i64>,
    /// The same, but 0 on the axes that the caller pooled. One of those may now pass through.
    pub origin: Vec<i64>,
}

/// An axis, and its stride in each operand, then in `Job::weights`, then in `Job::origin`.
#[derive(Clone)]
struct Strided {
    axis: Axis,
    strides: Vec<i64>,
}

/// The op must have output cells.
pub fn canonicalise(op: &PoolOp) -> Job {
    let (pool, operands) = (&op.pool, op.pool.operands(op.direction));
    let reads_indices = op.direction.reads_indices();
    let is_forward = op.direction == Direction::Forward;
    let finds_winners = matches!(pool.reduce, Reduce::Extreme { .. }) && (!is_forward || pool.indices.is_some());
    let scatters = reads_indices || (!is_forward && finds_winners);
    let weights = match &pool.indices {
        Some(space) if is_forward || reads_indices => space.weights.clone(),
        _ if reads_indices => pool.plane_weights(),
        _ => vec![0; pool.axes.len()],
    };
    let has_input_shape = |n: usize| operands.get(n).is_none_or(|operand| matches!(operand.name, "x" | "dx"));

    let strided = |(n, &axis): (usize, &Axis)| {
        let origin = if axis.window.is_some() { 0 } else { weights[n] };
        let strides = op.views.iter().map(|view| view.strides[n]).chain([weights[n], origin]).collect();
        // An index may name any cell of its plane, whatever the windows were.
        Strided { axis: if reads_indices { axis } else { simplify(axis) }, strides }
    };
    let is_unit = |axis: &Axis| axis.extent == 1 && axis.outputs() == 1 && (reads_indices || axis.window.is_none());
    let axes = pool.axes.iter().enumerate().map(strided).filter(|strided| !is_unit(&strided.axis)).collect();
    let leader = if is_forward { 0 } else { operands.len() - 1 };
    let mut axes = sort(axes, leader, finds_winners || reads_indices, scatters);
    axes.dedup_by(|inner, outer| merge(outer, inner, has_input_shape));
    if axes.is_empty() {
        let strides = operands.iter().map(|_| 1).chain([0, 0]).collect();
        axes.push(Strided { axis: Axis { extent: 1, window: None }, strides });
    }

    let mut pool = Pool { axes: axes.iter().map(|strided| strided.axis).collect(), ..pool.clone() };
    border::simplify(&mut pool, op.direction);
    let column = |n: usize| axes.iter().map(|strided| strided.strides[n]).collect();
    let tensors = pool.operands(op.direction).into_iter().zip(&op.views).enumerate().map(|(n, (operand, view))| {
        let view = View { strides: column(n), ..view.clone() };
        Tensor { view, dtype: operand.dtype.storage(), shape: operand.shape }
    });
    Job { tensors: tensors.collect(), weights: column(operands.len()), origin: column(operands.len() + 1), pool }
}

/// The plainest geometry with the same windows.
fn simplify(axis: Axis) -> Axis {
    let (extent, outputs, span) = (axis.extent, axis.outputs(), axis.span());
    if span.divisor > 1 || span.most_taps() == 0 {
        return axis;
    }
    let (kernel, (before, after)) = (span.most_taps(), axis.pads());
    let dilation = if kernel == 1 { 1 } else { span.step };
    let stride = match outputs {
        1 if dilation == 1 => kernel,
        1 => 1,
        _ => span.scale,
    };
    let after = after.min(span.limit(&(outputs - 1).into()).constant - extent).max(0);
    let passes_through = (kernel, stride, before, outputs) == (1, 1, 0, extent);
    let window = Geometry::Slide { kernel, stride, dilation, before, after, outputs };
    Axis { extent, window: (!passes_through).then_some(window) }
}

/// Orders the axes by the falling strides of operand `leader`, with a broadcast axis outermost.
fn sort(axes: Vec<Strided>, leader: usize, keep_pooled_order: bool, keep_pooled_adjacent: bool) -> Vec<Strided> {
    let is_pooled = |strided: &Strided| strided.axis.window.is_some();
    let mut sorted = axes.clone();
    sorted.sort_by_key(|strided| Reverse(strided.strides[leader].unsigned_abs().wrapping_sub(1)));
    if keep_pooled_order {
        let slots = sorted.iter_mut().filter(|slot| is_pooled(slot));
        slots.zip(axes.into_iter().filter(is_pooled)).for_each(|(slot, pooled)| *slot = pooled);
    }
    if let Some(innermost) = sorted.iter().rposition(is_pooled).filter(|_| keep_pooled_adjacent) {
        sorted[..innermost].sort_by_key(is_pooled);
    }
    sorted
}

/// Takes `inner` into `outer` if both pass through or both are global, and every stride allows it.
fn merge(outer: &mut Strided, inner: &Strided, has_input_shape: impl Fn(usize) -> bool) -> bool {
    let global = |extent: i64| simplify(Axis { extent, window: Some(Geometry::Adapt { outputs: 1 }) });
    let extent = outer.axis.extent * inner.axis.extent;
    let axis = match [outer.axis, inner.axis] {
        [Axis { window: None, .. }, Axis { window: None, .. }] => Axis { extent, window: None },
        pair if extent > 0 && pair.iter().all(|axis| axis.window.is_some() && *axis == global(axis.extent)) => {
            global(extent)
        }
        _ => return false,
    };
    let follows = |n: usize| outer.strides[n] == inner.strides[n].saturating_mul(inner.axis.extent);
    let merges = (0..inner.strides.len()).all(|n| follows(n) || (axis.window.is_some() && !has_input_shape(n)));
    if merges {
        *outer = Strided { axis, strides: inner.strides.clone() };
    }
    merges
}
