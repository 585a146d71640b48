//! Gradients and unpooling: each window hands its value back to the cells it came from.

use super::BadIndex;
use super::forward::{Winner, power, power_total, total, winner};
use super::window::{Tap, Window, cells, for_each_window};
use poolc_ir::pool::{Divisor, Pool, Reduce};

/// The gradient. Sums and averages that skip nothing need no `x`.
pub fn run(pool: &Pool, dy: &[u64], x: Option<&[u64]>) -> Vec<u64> {
    let mut dx = vec![0.0; cells(&pool.input_shape())];
    let value = |cell: usize| x.map_or(0.0, |x| pool.dtype.decode_float(x[cell]));
    let data = x.unwrap_or_default();
    for_each_window(pool, |position, window| {
        let dy = pool.dtype.decode_float(dy[position]);
        let mut share = |gradient: &dyn Fn(f64) -> f64| spread(pool, window, &mut dx, value, gradient);
        let mut share_mean = |divisor, scale: f64| match total(pool, window, x, divisor, |x| x).divisor {
            0.0 => {}
            divisor => share(&|_| dy * scale / divisor),
        };
        match pool.reduce {
            Reduce::Extreme { largest, abs, .. } => {
                if let Winner::Tap(Tap::Cell(cell)) = winner(pool, window, data, largest, abs) {
                    dx[cell] += if abs { times_sign(dy, value(cell)) } else { dy };
                }
            }
            Reduce::Sum => share_mean(Divisor::Constant(1.0), 1.0),
            Reduce::Mean { divisor, scale, .. } => share_mean(divisor, scale),
            Reduce::Lp { p, abs, divisor, scale } => {
                let total = power_total(pool, window, data, p, abs, divisor);
                let y = total.mean(scale).powf(1.0 / p);
                if y != 0.0 && total.divisor != 0.0 {
                    let factor = dy * scale / total.divisor * power(y, 1.0 - p);
                    share(&|x| match x {
                        // A signed sum is the one case with a slope at 0.
                        0.0 if abs || p != 1.0 => 0.0,
                        x if abs => times_sign(factor * power(x.abs(), p - 1.0), x),
                        x => factor * power(x, p - 1.0),
                    });
                }
            }
        }
    });
    round(pool, dx)
}

/// Adds the `gradient` of its value to each cell that the window takes in.
fn spread(pool: &Pool, window: &Window, dx: &mut [f64], value: impl Fn(usize) -> f64, gradient: &dyn Fn(f64) -> f64) {
    window.for_each_tap(|tap| match tap {
        Tap::Cell(cell) if !(pool.skip_nan && value(cell).is_nan()) => dx[cell] += gradient(value(cell)),
        _ => {}
    });
}

/// Takes a gradient back through `abs(x)`.
fn times_sign(gradient: f64, x: f64) -> f64 {
    if x == 0.0 { 0.0 } else { gradient * x.signum() }
}

pub fn from_indices(pool: &Pool, dy: &[u64], indices: &[u64]) -> Result<Vec<u64>, BadIndex> {
    let mut dx = vec![0.0; cells(&pool.input_shape())];
    for_each_index(pool, indices, |position, cell| dx[cell] += pool.dtype.decode_float(dy[position]))?;
    Ok(round(pool, dx))
}

pub fn unpool(pool: &Pool, y: &[u64], indices: &[u64]) -> Result<Vec<u64>, BadIndex> {
    let mut x = vec![0; cells(&pool.input_shape())];
    for_each_index(pool, indices, |position, cell| x[cell] = y[position])?;
    Ok(x)
}

/// Visits each position whose index is not -1, with the cell that it names.
fn for_each_index(pool: &Pool, indices: &[u64], mut visit: impl FnMut(usize, usize)) -> Result<(), BadIndex> {
    let weights = pool.indices.as_ref().map_or_else(|| pool.plane_weights(), |space| space.weights.clone());
    let mut outcome = Ok(());
    for_each_window(pool, |position, window| {
        let index = indices[position] as i64;
        match window.cell_of(index, &weights) {
            Some(cell) => visit(position, cell),
            None if index == -1 => {}
            None => outcome = outcome.and(Err(BadIndex { position, index })),
        }
    });
    outcome
}

fn round(pool: &Pool, values: Vec<f64>) -> Vec<u64> {
    values.into_iter().map(|value| pool.dtype.encode_float(value)).collect()
}
