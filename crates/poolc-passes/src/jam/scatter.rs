//! A scatter is serial, and becomes loops around single cells. Between batches of them it may prefetch.

use crate::Scheduler;
use crate::cover::{Step, cover};
use crate::hint::prefetch;
use poolc_ir::{Func, Machine, Op, Region, Role, Scatter, View};

/// Cells for each turn of the innermost loop, whose own cost is about that of one cell.
pub const UNROLL: i64 = 4;
/// Enough cells to hide the call that prefetches for them, and few enough that its lines do not queue.
const BATCH: i64 = 64;
/// With more cells of the target than this for each value, the time goes to filling it, which streams well.
const SPARSEST_TARGET: i64 = 16;

/// Cells of a buffer that will be needed: `each` for every cell of the scatter, from the address in this view.
struct Stream {
    view: View,
    each: i64,
}

pub fn unroll(func: &mut Func, scatter: &Scatter, scheduler: &mut Scheduler) -> Vec<Op> {
    if scatter.region.cells() == 0 {
        return vec![];
    }
    let (ahead, mut streams) = (scheduler.prefetch(func), vec![]);
    if let Some(axis) = axis_of_planes(scatter) {
        return cells(func, scatter, &scatter.region, axis);
    }
    let inner = |region: &Region| region.size.iter().rposition(|&size| size > 1).unwrap_or(0);
    if ahead > 0 {
        let later = |view: &View| {
            let offset = view.offset.clone() + func.buffer(view.buffer).cells_in(ahead);
            Stream { view: View { offset, ..view.clone() }, each: 1 }
        };
        streams.extend([&scatter.indices, &scatter.values].map(later));
        streams.extend(next_target(func, scatter, &scheduler.machine));
        streams.retain(|stream| func.buffer(stream.view.buffer).role != Role::Scratch);
    }
    if streams.is_empty() {
        return cells(func, scatter, &scatter.region, inner(&scatter.region));
    }
    let (mut steps, mut left) = (vec![], BATCH);
    for &size in scatter.region.size.iter().rev() {
        let length = size.min(left);
        steps.insert(0, Step { length, shortest: 1 });
        left /= length;
    }
    cover(func, &scatter.region, &steps, &mut |func, batch| {
        let prefetch = |Stream { view, each }: &Stream| {
            prefetch::cells(func, view.buffer, view.address(&batch.origin), batch.cells() * each)
        };
        [streams.iter().map(prefetch).collect(), cells(func, scatter, &batch, inner(&batch))].concat()
    })
}

/// The part of the target that the next task will fill, if it follows this task's and both fit in the cache.
fn next_target(func: &Func, scatter: &Scatter, machine: &Machine) -> Option<Stream> {
    let Scatter { region, target, .. } = scatter;
    let planes = region.size.iter().zip(&target.strides).filter(|axis| *axis.1 != 0);
    let len = planes.fold(scatter.extent, |len, axis| len.saturating_mul(*axis.0));
    let each = (len - 1) / region.cells() + 1;
    let most = func.buffer(target.buffer).cells_in(machine.l2_bytes as i64 / 2);
    ((1..=most).contains(&len) && each <= SPARSEST_TARGET).then(|| {
        let order = View::dense(target.buffer, region);
        let offset = order.offset * each + &target.address(&region.origin) + len;
        let strides = order.strides.iter().map(|stride| stride.wrapping_mul(each)).collect();
        Stream { view: View { offset, strides, ..order }, each }
    })
}

/// The axis whose planes should take turns. Where windows slide, neighbours mostly add to one cell, and each would wait
/// for the one before.
pub fn axis_of_planes(scatter: &Scatter) -> Option<usize> {
    let (size, strides) = (&scatter.region.size, &scatter.target.strides);
    let axis = (0..size.len()).rfind(|&axis| size[axis] > 1 && strides[axis] != 0)?;
    let values = scatter.region.cells_on(axis + 1..size.len());
    (scatter.accumulate && values > (scatter.extent / 3).max(1)).then_some(axis)
}

/// The loops over `region`, unrolled on one axis.
fn cells(func: &mut Func, scatter: &Scatter, region: &Region, axis: usize) -> Vec<Op> {
    let mut steps = vec![Step { length: 1, shortest: 1 }; region.rank()];
    steps[axis].length = UNROLL;
    cover(func, region, &steps, &mut |_, block| {
        let cell = |n: i64| {
            let mut at = block.origin.clone();
            at[axis].constant += n;
            let pin = |view: &View| View { buffer: view.buffer, offset: view.address(&at), strides: vec![] };
            let [indices, values, target] = [&scatter.indices, &scatter.values, &scatter.target].map(pin);
            Op::Scatter(Box::new(Scatter { region: Region::default(), indices, values, target, ..*scatter }))
        };
        (0..block.size[axis]).map(cell).collect()
    })
}
