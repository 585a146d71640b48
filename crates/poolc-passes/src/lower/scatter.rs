//! Sends values to the cells that indices name: unpooling, and the gradient of an extreme.
//!
//! An *offset* here is an index that is flat and row-major over the pooled axes, which must be adjacent.

use super::border;
use super::chain::{Chain, Reduction, Tensor};
use super::scalar::{arithmetic_type, single};
use crate::Error;
use poolc_ir::DType::{F64, I64};
use poolc_ir::pool::{Axis, Pool};
use poolc_ir::{Op, Region, Scatter, View};
use std::cmp::Reverse;

/// An offset that makes a scatter fault.
const INVALID: i64 = -2;
/// A scatter adds in one chain. A longer one than this could round an `f32` by more than is promised.
pub const MOST_F32_TERMS: f64 = 128.0;

/// Each cell of `target` gets the sum of the values whose offsets name it. There is a value for each window.
pub fn add(chain: &mut Chain, pool: &Pool, offsets: &Tensor, values: &Tensor, target: &Tensor) -> Result<(), Error> {
    let work = arithmetic_type(values.dtype);
    // One value to a plane is its own sum, so halves need no plane of wider ones.
    if work != values.dtype && pool.axes.iter().all(|axis| axis.window.is_none() || axis.outputs() == 1) {
        let sums = chain.temporary(target.dtype, values.shape.clone())?;
        let sum = single(|f| values.param(f, 0).to(work) + 0.0);
        chain.reduce_into(Reduction::of_cells(values, sum), &sums);
        return assign(chain, pool, offsets, &sums, target);
    }
    let windows = |axis: &Axis| {
        let span = axis.span();
        // No window holds the cells between its taps. Counting those would widen sums that a gather leaves narrow.
        let windows = (span.end - span.start - 1) / span.scale + 1;
        windows.min(if span.step > 1 { span.most_taps() } else { windows }).min(axis.outputs()) as f64
    };
    let most = pool.axes.iter().map(windows).product::<f64>() * border::most_copies(pool);
    let values = chain.converted(values, if most > MOST_F32_TERMS { F64 } else { work })?;
    scatter(chain, pool, offsets, &values, target, true)
}

/// Each cell of `target` gets the last value whose offset names it, or 0.
pub fn assign(chain: &mut Chain, pool: &Pool, offsets: &Tensor, values: &Tensor, target: &Tensor) -> Result<(), Error> {
    scatter(chain, pool, offsets, values, target, false)
}

fn scatter(
    chain: &mut Chain,
    pool: &Pool,
    offsets: &Tensor,
    values: &Tensor,
    target: &Tensor,
    accumulate: bool,
) -> Result<(), Error> {
    let Some(step) = common_step(pool, &target.view.strides).filter(|_| target.dtype == values.dtype) else {
        let dense = chain.temporary(values.dtype, target.shape.clone())?;
        scatter(chain, pool, offsets, values, &dense, accumulate)?;
        chain.copy(&dense, target);
        return Ok(());
    };
    let strides = pool.axes.iter().zip(&target.view.strides);
    let strides = strides.map(|(axis, &stride)| if axis.window.is_some() { 0 } else { stride }).collect();
    chain.fill_with_zeros(target);
    chain.func.body.push(Op::Scatter(Box::new(Scatter {
        region: Region::whole(values.shape.clone()),
        indices: offsets.view.clone(),
        values: values.view.clone(),
        target: View { strides, ..target.view.clone() },
        step,
        extent: plane_cells(pool),
        accumulate,
    })));
    Ok(())
}

/// The offsets of the caller's indices, which count with `weights`. One that names no cell of its own plane is invalid.
pub fn offsets(chain: &mut Chain, pool: &Pool, indices: &Tensor, weights: &[i64]) -> Result<Tensor, Error> {
    let plane_weights = pool.plane_weights();
    let of_planes = pool.axes.iter().zip(weights);
    let of_planes: Vec<_> = of_planes.map(|(axis, &weight)| if axis.window.is_some() { 0 } else { weight }).collect();
    let step = common_step(pool, weights);
    if step == Some(1) && of_planes.iter().all(|&weight| weight == 0) {
        return Ok(indices.clone());
    }

    // An index is a number in a mixed radix. Each digit has a place value, a bound, and a place in the offset.
    let mut digits: Vec<_> = match step {
        Some(step) => vec![(step, plane_cells(pool), 1)],
        None => long_axes(pool).map(|n| (weights[n], pool.axes[n].extent, plane_weights[n])).collect(),
    };
    digits.sort_by_key(|digit| Reverse(digit.0));
    let map = single(|f| {
        let index = f.param(0, I64);
        let mut rest = index - f.position(I64, &of_planes);
        let (mut offset, mut is_invalid) = (index.like(0), rest.sign());
        for (place, bound, weight) in digits {
            let digit = if place == 1 { rest } else { rest / place };
            rest = rest - digit.scaled(digit.like(place));
            offset = offset + digit.scaled(digit.like(weight));
            is_invalid = is_invalid | digit.exceeds(bound - 1);
        }
        offset.unless(is_invalid | rest.exceeds(0), INVALID) | index.equals(-1)
    });
    let offsets = chain.temporary(I64, indices.shape.clone())?;
    chain.reduce_into(Reduction::of_cells(indices, map), &offsets);
    Ok(offsets)
}

/// How far apart these strides put cells with consecutive offsets, if that is always the same.
fn common_step(pool: &Pool, strides: &[i64]) -> Option<i64> {
    let (weights, step) = (pool.plane_weights(), long_axes(pool).last().map_or(1, |n| strides[n]));
    long_axes(pool).all(|n| strides[n] == step.saturating_mul(weights[n])).then_some(step)
}

/// The pooled axes with more than one cell.
fn long_axes(pool: &Pool) -> impl Iterator<Item = usize> {
    (0..pool.axes.len()).filter(|&n| pool.axes[n].window.is_some() && pool.axes[n].extent > 1)
}

fn plane_cells(pool: &Pool) -> i64 {
    long_axes(pool).map(|n| pool.axes[n].extent).product()
}
