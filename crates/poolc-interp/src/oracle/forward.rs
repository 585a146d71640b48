//! What each window reduces to.

use super::window::{Tap, Window, cells, for_each_window};
use poolc_ir::pool::{Border, Divisor, Pool, Reduce};
use std::cmp::Ordering;

/// The outcome of a maximum or minimum.
pub enum Winner {
    /// The window has no taps.
    Nobody,
    /// All its taps are NaNs, and skipped.
    OnlyNans,
    Tap(Tap),
}

/// A sum over a window's values.
pub struct Total {
    /// NaN if there were values and all were skipped.
    pub sum: f64,
    pub divisor: f64,
}

pub fn run(pool: &Pool, x: &[u64]) -> Vec<Vec<u64>> {
    let (dtype, outputs) = (pool.dtype, cells(&pool.output_shape()));
    let mut y = Vec::with_capacity(outputs);
    let mut indices = Vec::with_capacity(if pool.indices.is_some() { outputs } else { 0 });
    for_each_window(pool, |_, window| {
        y.push(match pool.reduce {
            Reduce::Extreme { largest, abs, empty } => {
                let winner = winner(pool, window, x, largest, abs);
                indices.extend(pool.indices.as_ref().map(|space| match winner {
                    Winner::Tap(Tap::Cell(cell)) => window.index_of(cell, &space.weights) as u64,
                    Winner::Nobody if space.empty_is_origin => window.index_of(window.origin(), &space.weights) as u64,
                    _ => -1i64 as u64,
                }));
                match winner {
                    Winner::Nobody => empty,
                    Winner::OnlyNans => dtype.encode_float(f64::NAN),
                    Winner::Tap(tap) if abs => dtype.encode_float(dtype.decode_float(element(pool, x, tap)).abs()),
                    Winner::Tap(tap) => element(pool, x, tap),
                }
            }
            Reduce::Sum if dtype.is_float() => {
                dtype.encode_float(total(pool, window, Some(x), Divisor::Summed, |x| x).sum)
            }
            Reduce::Sum => whole_total(pool, window, x).0 as u64,
            Reduce::Mean { divisor, scale, .. } if dtype.is_float() => {
                dtype.encode_float(total(pool, window, Some(x), divisor, |x| x).mean(scale))
            }
            Reduce::Mean { divisor, truncate, .. } => whole_mean(pool, window, x, divisor, truncate),
            Reduce::Lp { p, abs, divisor, scale } => {
                dtype.encode_float(power_total(pool, window, x, p, abs, divisor).mean(scale).powf(1.0 / p))
            }
        });
    });
    if pool.indices.is_some() { vec![y, indices] } else { vec![y] }
}

#[inline]
fn element(pool: &Pool, x: &[u64], tap: Tap) -> u64 {
    match (tap, pool.border) {
        (Tap::Cell(cell), _) => x[cell],
        (Tap::Fill(_), Border::Constant(fill)) => fill,
        (Tap::Fill(_), _) => unreachable!("only a constant border has fill"),
    }
}

/// How many cells a tap stands for.
#[inline]
fn weight(tap: Tap) -> i128 {
    if let Tap::Fill(count) = tap { count } else { 1 }
}

/// The first extreme in row-major order, or the last NaN.
pub fn winner(pool: &Pool, window: &Window, x: &[u64], largest: bool, abs: bool) -> Winner {
    let dtype = pool.dtype;
    match dtype.is_float() {
        true if abs => winner_by(pool, window, largest, |tap| dtype.decode_float(element(pool, x, tap)).abs()),
        true => winner_by(pool, window, largest, |tap| dtype.decode_float(element(pool, x, tap))),
        false => winner_by(pool, window, largest, |tap| dtype.decode_int(element(pool, x, tap))),
    }
}

fn winner_by<T: PartialOrd + Copy>(pool: &Pool, window: &Window, largest: bool, value: impl Fn(Tap) -> T) -> Winner {
    let better = Some(if largest { Ordering::Greater } else { Ordering::Less });
    let (mut best, mut has_taps) = (None::<(T, Tap)>, false);
    window.for_each_tap(|tap| {
        let value = value(tap);
        let is_nan = value.partial_cmp(&value).is_none();
        let wins = if is_nan { !pool.skip_nan } else { best.is_none_or(|best| value.partial_cmp(&best.0) == better) };
        if wins {
            best = Some((value, tap));
        }
        has_taps = true;
    });
    match best {
        Some((_, tap)) => Winner::Tap(tap),
        None if has_taps => Winner::OnlyNans,
        None => Winner::Nobody,
    }
}

/// Sums `term` of each value. Without `x` only the divisor means anything, and no NaN is skipped.
pub fn total(pool: &Pool, window: &Window, x: Option<&[u64]>, divisor: Divisor, term: impl Fn(f64) -> f64) -> Total {
    let (mut sum, mut summed, mut skipped) = (0.0, 0.0, 0.0);
    window.for_each_tap(|tap| {
        let value = x.map_or(0.0, |x| pool.dtype.decode_float(element(pool, x, tap)));
        let cells = if let Tap::Fill(count) = tap { fill_cells(count) } else { 1.0 };
        if pool.skip_nan && value.is_nan() {
            skipped += cells;
        } else {
            sum += cells * term(value);
            summed += cells;
        }
    });
    let divisor = match divisor {
        Divisor::Padded if pool.border == Border::Ignore => {
            window.padded_cells().map(|cells| cells as f64).product::<f64>() - skipped
        }
        Divisor::Summed | Divisor::Padded => summed,
        Divisor::Constant(constant) => constant,
    };
    Total { sum: if skipped > 0.0 && summed == 0.0 { f64::NAN } else { sum }, divisor }
}

/// Out of line, or this slow conversion would be done for every tap.
#[cold]
#[inline(never)]
fn fill_cells(count: i128) -> f64 {
    count as f64
}

pub fn power_total(pool: &Pool, window: &Window, x: &[u64], p: f64, abs: bool, divisor: Divisor) -> Total {
    total(pool, window, Some(x), divisor, |x| power(if abs { x.abs() } else { x }, p))
}

/// Whole powers are products, so that odd powers of opposite values cancel exactly.
pub fn power(x: f64, p: f64) -> f64 {
    if f64::from(p as i8) == p { x.powi(p as i32) } else { x.powf(p) }
}

impl Total {
    pub fn mean(&self, scale: f64) -> f64 {
        if self.divisor == 0.0 { f64::NAN } else { scale * self.sum / self.divisor }
    }
}

/// The sum and the count of a window of integers.
fn whole_total(pool: &Pool, window: &Window, x: &[u64]) -> (i128, i128) {
    let (mut sum, mut count) = (0i128, 0i128);
    window.for_each_tap(|tap| {
        sum = sum.wrapping_add(weight(tap).wrapping_mul(pool.dtype.decode_int(element(pool, x, tap)).into()));
        count = count.saturating_add(weight(tap));
    });
    (sum, count)
}

fn whole_mean(pool: &Pool, window: &Window, x: &[u64], divisor: Divisor, truncate: bool) -> u64 {
    let (sum, summed) = whole_total(pool, window, x);
    let divisor = match divisor {
        Divisor::Summed => summed,
        // Past `i128`, any mean is 0.
        Divisor::Padded => window.padded_cells().fold(1, i128::saturating_mul),
        Divisor::Constant(constant) => constant as i128,
    };
    let Some(toward_zero) = sum.checked_div(divisor) else { return 0 };
    let rounds_away = match (2 * (sum % divisor).unsigned_abs()).cmp(&divisor.unsigned_abs()) {
        _ if truncate => false,
        Ordering::Equal => toward_zero % 2 != 0,
        order => order == Ordering::Greater,
    };
    let mean = toward_zero + i128::from(rounds_away) * sum.signum() * divisor.signum();
    let dtype = pool.dtype;
    dtype.encode_int(mean.clamp(dtype.decode_int(dtype.lowest()).into(), dtype.decode_int(dtype.highest()).into()) as i64)
}
