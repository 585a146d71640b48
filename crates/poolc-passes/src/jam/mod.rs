//! Unroll-and-jam: each window op becomes loops around a register block, a box of cells that is computed at once.
//!
//! ```text
//! y[0..56, 0..64] = f(x)      for i in 0..14 { for j in 0..4 { y[4i..4i+4, 16j..16j+16] = f(x), lanes on axis 1 } }
//! ```
//!
//! The cells of a block share loads and partial results once it is vectorised.

pub mod scatter;

use crate::cover::{Step, cover};
use crate::scope::{rewrite, rewrite_windows};
use crate::vectorise::{lane_count, twins};
use crate::{Error, Scheduler};
use poolc_ir::{Func, LaneAxes, Op, Window};

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    rewrite_windows(func, |func, scope, window| {
        let (block, rank) = (scheduler.block(func, &window, scope), window.region.rank());
        let (size, lanes) = (&block.size, block.lanes[0]..block.lanes[1]);
        let has_axes = lanes.start <= lanes.end && lanes.end <= rank && block.twins.is_none_or(|axis| axis < rank);
        if size.len() != rank || size.iter().any(|&length| length < 1) || !has_axes {
            return Err(Error::Declined(format!("{block:?} does not fit an op of rank {rank}")));
        }
        let mut steps: Vec<_> = size.iter().map(|&length| Step { length, shortest: 1 }).collect();
        if !lanes.is_empty() {
            let inner = (lanes.start + 1..lanes.end).map(|axis| size[axis].min(window.region.size[axis]));
            // Twins on another axis have half the lanes each.
            let is_halved = block.twins.is_some_and(|axis| axis != lanes.start);
            let machine = twins::half_of(&scheduler.machine).filter(|_| is_halved).unwrap_or(scheduler.machine);
            let fills_a_vector = (lane_count(&window, &machine) as i64 - 1) / inner.fold(1, i64::saturating_mul) + 1;
            let step = &mut steps[lanes.start];
            let is_periodic = window.terms.iter().any(|term| term.taps[lanes.start].span.divisor > 1);
            step.shortest = fills_a_vector.min(step.length - i64::from(is_periodic));
        }
        let lanes = Some(LaneAxes { axes: lanes, is_shifted: block.shifted, twins: block.twins });
        let mut body = |_: &mut Func, region| vec![Window { region, lanes: lanes.clone(), ..window.clone() }.into()];
        Ok(cover(func, &window.region, &steps, &mut body))
    })?;
    rewrite(func, |func, _, op| match op {
        Op::Scatter(op) if op.region.rank() > 0 => Ok(scatter::unroll(func, &op, scheduler)),
        other => Ok(vec![other]),
    })
}
