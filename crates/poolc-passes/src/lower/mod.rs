//! `pool` becomes a flat chain of `window` and `scatter` ops over whole tensors.
//!
//! No other pass sees a pool op, so this one owns the numerics: accumulator types, rounding, NaNs and empty windows.
//! Its one choice from the schedule is the [`Route`]. It declines only past a limit, when an op that is for floats has
//! another type, or when the op is not alone.

mod axes;
mod border;
mod chain;
mod count;
mod extreme;
mod float;
mod gather;
mod integer;
mod keys;
mod power;
mod scalar;
mod scatter;
#[cfg(test)]
mod tests;
mod transpose;
mod unfold;

use crate::{Error, Scheduler};
use axes::Job;
use chain::{Chain, Tensor};
use extreme::{Extreme, Winners};
use float::{Norm, Total};
use poolc_ir::pool::{Direction, Divisor, Operand, Pool, PoolOp, Reduce};
use poolc_ir::{Buffer, Func, Op, Role, View};

/// How values reach the cells that indices name.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    Scatter,
    Gather,
}

/// A function that holds one pool op, with a buffer for each operand.
///
/// `strides` are in elements and of any sign. A buffer starts at the lowest address of its tensor.
pub fn function(pool: &Pool, direction: Direction, strides: &[Vec<i64>]) -> Func {
    let mut func = Func { name: "pool".into(), ..Func::default() };
    let operands = pool.operands(direction);
    let views = operands.iter().zip(strides).map(|(operand, strides)| argument(&mut func, operand, strides)).collect();
    func.body.push(Op::Pool(Box::new(PoolOp { pool: pool.clone(), direction, views })));
    func
}

fn argument(func: &mut Func, operand: &Operand, strides: &[i64]) -> View {
    let has_cells = !operand.shape.contains(&0);
    let mut axes: Vec<_> = strides.iter().zip(&operand.shape).filter(|(_, extent)| has_cells && **extent > 1).collect();
    axes.sort_by_key(|(stride, _)| stride.abs());
    let (mut len, mut offset, mut has_gaps) = (i64::from(has_cells), 0, false);
    for (stride, extent) in axes {
        has_gaps |= stride.abs() > len;
        len += stride.abs() * (extent - 1);
        offset -= stride.min(&0) * (extent - 1);
    }
    let role = if operand.is_output { Role::Out } else { Role::In };
    let buffer =
        Buffer { name: operand.name.into(), role, dtype: operand.dtype.storage(), len, has_gaps, is_streamed: false };
    View { buffer: func.add_buffer(buffer), offset: offset.into(), strides: strides.to_vec() }
}

/// Replaces the pool op of the function's body, if it has one. After an error the function is as it was.
pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    let op = match func.body.as_slice() {
        [Op::Pool(op)] => op,
        // Lowering picks a rank, which all the windows of a function must share.
        ops if ops.iter().any(|op| matches!(op, Op::Pool(_))) => {
            return Err(Error::Declined("a pool op must be its function's only op".into()));
        }
        _ => return Ok(()),
    };
    *func = lower(func, op, scheduler)?;
    Ok(())
}

fn lower(func: &Func, op: &PoolOp, scheduler: &mut Scheduler) -> Result<Func, Error> {
    let needs_floats = matches!(op.direction, Direction::Backward | Direction::BackwardFromIndices)
        || matches!(op.pool.reduce, Reduce::Lp { .. } | Reduce::Extreme { abs: true, .. });
    if needs_floats && !op.pool.dtype.is_float() {
        return Err(Error::Declined(format!("norms and gradients need a float type, not {}", op.pool.dtype)));
    }
    let is_forward = op.direction == Direction::Forward;
    let (input, output) = (op.pool.input_shape(), op.pool.output_shape());
    if output.contains(&0) || (!is_forward && input.contains(&0)) {
        let gradient = op.views.last().filter(|_| !is_forward && !input.contains(&0));
        return Chain::build(func, scheduler.machine, |chain| {
            if let Some(view) = gradient {
                chain.fill_with_zeros(&Tensor { view: view.clone(), dtype: op.pool.dtype.storage(), shape: input });
            }
            Ok(())
        });
    }

    let job = axes::canonicalise(op);
    let by = |route| {
        Chain::build(func, scheduler.machine, |chain| match op.direction.reads_indices() {
            true => send(chain, &job, op.direction, route),
            false => reduce(chain, &job, is_forward, route),
        })
    };
    let scattered = by(Route::Scatter)?;
    if !gather::suits(&job, op.direction) {
        return Ok(scattered);
    }
    let gathered = by(Route::Gather)?;
    Ok(if scheduler.gathers(&gathered, &scattered, op.direction.reads_indices()) { gathered } else { scattered })
}

/// Sends values to the caller's indices.
fn send(chain: &mut Chain, job: &Job, direction: Direction, route: Route) -> Result<(), Error> {
    let (pool, weights) = (&job.pool, &job.weights);
    let [values, indices, target] = [0, 1, 2].map(|n| &job.tensors[n]);
    match route {
        Route::Scatter => {
            let offsets = scatter::offsets(chain, pool, indices, weights)?;
            let scatter = if direction == Direction::Unpool { scatter::assign } else { scatter::add };
            scatter(chain, pool, &offsets, values, target)
        }
        Route::Gather => {
            let indices = gather::checked(chain, pool, indices, weights)?;
            let gather = if direction == Direction::Unpool { gather::assign } else { gather::add };
            gather(chain, pool, weights, &indices, values, target)
        }
    }
}

/// The forward op, or its gradient.
fn reduce(chain: &mut Chain, job: &Job, is_forward: bool, route: Route) -> Result<(), Error> {
    let (pool, tensors) = (&job.pool, &job.tensors);
    let total = match pool.reduce {
        Reduce::Extreme { largest, abs, empty } => {
            let extreme = Extreme { pool, largest, abs, empty };
            return match &pool.indices {
                _ if !is_forward => extreme.backward(chain, route, &tensors[0], &tensors[1], &tensors[2]),
                None => extreme.values(chain, &tensors[0], &tensors[1]),
                Some(space) => {
                    let origin = space.empty_is_origin.then_some(job.origin.as_slice());
                    let winners = Winners { target: &tensors[2], weights: &job.weights, origin };
                    extreme.winners(chain, &tensors[0], Some(&tensors[1]), winners)
                }
            };
        }
        Reduce::Sum | Reduce::Mean { .. } if !pool.dtype.is_float() => {
            let (x, y, windows) = (border::pad(chain, pool, &tensors[0])?, &tensors[1], border::windows(pool));
            match pool.reduce {
                Reduce::Mean { divisor, truncate, .. } => integer::mean(chain, &windows, divisor, truncate, &x, y)?,
                _ => integer::sum(chain, &windows, &x, y),
            }
            return Ok(());
        }
        Reduce::Sum => Total::new(pool, Divisor::Constant(1.0), 1.0, None),
        Reduce::Mean { divisor, scale, .. } => Total::new(pool, divisor, scale, None),
        Reduce::Lp { p, abs, divisor, scale } => Total::new(pool, divisor, scale, Some(Norm { p, abs })),
    };
    match is_forward {
        true => total.forward(chain, &tensors[0], &tensors[1]),
        false => total.backward(chain, &tensors[0], tensors[1..tensors.len() - 1].first(), &tensors[tensors.len() - 1]),
    }
}
