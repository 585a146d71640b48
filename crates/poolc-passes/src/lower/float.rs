//! Sums, means and norms of floats, and their gradients. All are `(scale * sum(x^p) / divisor)^(1/p)`.

use super::chain::{Chain, Reduction, Tensor};
use super::count::Count;
use super::scalar::{Builder, Scalar, arithmetic_type, single, tuple};
use super::scatter::MOST_F32_TERMS;
use super::{border, power, transpose, unfold};
use crate::Error;
use crate::partial::same_cells;
use poolc_ir::pool::{Border, Divisor, Pool};
use poolc_ir::{DType, Formula, Reducer};
use std::ops::RangeInclusive;

/// A larger power overflows an `f32` on ordinary data, and the root of a smaller one magnifies rounding errors.
const F32_POWERS: RangeInclusive<f64> = 0.5..=4.0;
/// One of these over another is a normal `f32`.
const F32_FACTORS: RangeInclusive<f64> = 1e-18..=1e18;
/// Roughly, what L2 and the last cache keep. They decide which ops there are, and a stored schedule has an entry for
/// each op, so they must not follow the machine.
const NEAR_BYTES: f64 = (1 << 18) as f64;
const FAR_BYTES: f64 = (1 << 23) as f64;

pub struct Total<'p> {
    pool: &'p Pool,
    /// The same windows once a border is in place.
    windows: Pool,
    /// The type of all arithmetic.
    work: DType,
    divisor: Divisor,
    scale: f64,
    norm: Option<Norm>,
}

#[derive(Clone, Copy)]
pub struct Norm {
    pub p: f64,
    pub abs: bool,
}

impl<'p> Total<'p> {
    pub fn new(pool: &'p Pool, divisor: Divisor, scale: f64, norm: Option<Norm>) -> Self {
        let windows = border::windows(pool);
        let factors = [scale.abs(), Count::divisor(&windows, divisor).most];
        let fits_f32 = norm.is_none_or(|norm| F32_POWERS.contains(&norm.p))
            && (!pool.skip_nan || Count::real(&windows).most <= i32::MAX.into())
            && factors.iter().all(|factor| *factor == 0.0 || F32_FACTORS.contains(factor));
        let work = if fits_f32 { arithmetic_type(pool.dtype) } else { DType::F64 };
        Self { pool, windows, work, divisor, scale, norm }
    }

    pub fn forward(&self, chain: &mut Chain, x: &Tensor, y: &Tensor) -> Result<(), Error> {
        let x = border::pad(chain, self.pool, x)?;
        let finish = single(|f| {
            let sum = f.param(0, self.work);
            let of_sum = |sum| {
                let mean = Scalar::scaled(sum, self.factor(f));
                self.norm.map_or(mean, |norm| self.root(mean, norm, 1.0 / norm.p))
            };
            let has_no_number = match self.pool.skip_nan {
                // A divisor that counts just the numbers has already made a NaN of a window without any.
                _ if self.divisor == Divisor::Summed => None,
                true if self.counts_nans() => Some(f.param(1, self.work.mask()).equals(0)),
                true => Some(sum.cast(self.work.mask()).equals(sum.like(-0.0).cast(self.work.mask()))),
                false => None,
            };
            let Some(has_no_number) = has_no_number else { return of_sum(sum).to(y.dtype) };
            let of_nothing = || of_sum(sum.like(0.0));
            Count::real(&self.windows).unless_zero(of_sum(sum).unless(has_no_number, f64::NAN), of_nothing).to(y.dtype)
        });
        chain.reduce(self.sums(&x), &[], vec![(y, finish)]);
        Ok(())
    }

    /// Each window has a weight, and a cell's gradient is its own slope times the weights of the windows that hold it.
    /// There is an `x` unless the op is linear.
    pub fn backward(mut self, chain: &mut Chain, dy: &Tensor, x: Option<&Tensor>, dx: &Tensor) -> Result<(), Error> {
        let count = Count::divisor(&self.windows, self.divisor);
        if count.constant() == Some(0.0) {
            chain.fill_with_zeros(dx);
            return Ok(());
        }
        // A border that repeats can give one cell very many shares, each too small for an `f32` on its own.
        if border::most_copies(self.pool) > MOST_F32_TERMS {
            self.work = DType::F64;
        }
        let x = x.map(|x| chain.untransposed(x)).transpose()?;
        let x = x.as_ref();
        let weighs_x = self.norm.is_some() || self.counts_nans();
        let padded = x.filter(|_| weighs_x).map(|x| border::pad(chain, self.pool, x)).transpose()?;
        let varies = count.constant().is_none();
        // Along the lanes, the counts of adaptive windows all differ, so they are applied once and not at every tap.
        let weighs_first = varies && self.pool.axes.last().is_some_and(|axis| axis.span().divisor > 1);
        let weights = match &padded {
            Some(x) => self.weights(chain, dy, x)?,
            None if weighs_first => {
                let weights = chain.temporary(self.work, dy.shape.clone())?;
                let finish = single(|f| dy.param(f, 0).to(self.work) * count.reciprocal(f, self.work, self.scale));
                chain.reduce(Reduction::of_cells(dy, Formula::param(0, dy.dtype)), &[], vec![(&weights, finish)]);
                weights
            }
            None => dy.clone(),
        };

        // A fold's padding has a gradient, which goes to the cells that it copies. A constant's is never computed.
        let windows = if let Border::Fold(_) = self.pool.border { &border::padded(self.pool) } else { self.pool };
        let counts_windows = self.norm.is_some() && transpose::misses_cells(windows);
        let scales_taps = !weighs_x && !weighs_first && varies;
        let map = tuple(|f| {
            let weight = weights.param(f, 0).to(self.work);
            let weight = if scales_taps { weight * count.reciprocal(f, self.work, self.scale) } else { weight };
            [weight].into_iter().chain(counts_windows.then(|| weight.like(1.0))).collect()
        });
        let gather = transpose::gather(chain, windows, &weights, map)?;
        let gather = unfold::unfold(chain, self.pool, gather)?;

        let finish = single(|f| {
            let mut gradient = f.param(0, self.work);
            if !weighs_x && !varies {
                gradient = gradient.scaled(count.reciprocal(f, self.work, self.scale));
            }
            if let Some(x) = x {
                gradient = self.through_term(gradient, x.param(f, gather.empty.len()).to(self.work));
            }
            if counts_windows {
                gradient = gradient.unless(f.param(1, self.work).equals(0.0), 0.0);
            }
            gradient.to(dx.dtype)
        });
        chain.reduce(gather, x.as_slice(), vec![(dx, finish)]);
        Ok(())
    }

    /// The sum of each window's terms, and minus their number if the divisor needs it. Otherwise a window of skipped NaNs
    /// is known by its sum: they count as -0, which no other term is, and which no other terms add up to.
    fn sums(&self, x: &Tensor) -> Reduction {
        let map = tuple(|f| {
            let value = x.param(f, 0).to(self.work);
            let term = match self.norm {
                Some(Norm { p, abs: true }) => power::absolute(value, p),
                Some(Norm { p, abs: false }) => power::signed(value, p),
                None => value,
            };
            let is_number = value.equals(value);
            match self.pool.skip_nan {
                // Integers add on more ports than floats, and a mask is already one.
                true if self.counts_nans() => vec![term.like(0.0).unless(is_number, term), is_number],
                true if self.norm.is_some_and(|norm| norm.abs) => vec![term.like(-0.0).unless(is_number, term)],
                true => vec![term.like(-0.0).unless(is_number, term + 0.0)],
                false => vec![term],
            }
        });
        let mut sums = Reduction::of_windows(Reducer::Sum, &[x], &self.windows, map);
        if self.pool.skip_nan && !self.counts_nans() {
            sums.empty[0].1 = self.work.encode_float(-0.0);
        }
        sums
    }

    fn counts_nans(&self) -> bool {
        self.pool.skip_nan && !matches!(self.divisor, Divisor::Constant(_))
    }

    /// `scale / divisor`, in a finish of [`Self::sums`].
    fn factor<'f>(&self, f: &'f Builder) -> Scalar<'f> {
        let count = Count::divisor(&self.windows, self.divisor);
        if !self.counts_nans() {
            return count.reciprocal(f, self.work, self.scale);
        }
        let negated = f.param(1, self.work.mask());
        let mut divisor = if self.work == DType::F64 { negated.to_f64() } else { negated.to(self.work) };
        if self.divisor == Divisor::Padded {
            divisor = divisor - (count.value(f, self.work) - Count::real(&self.windows).value(f, self.work));
        }
        divisor.like(-self.scale) / divisor
    }

    fn root<'f>(&self, mean: Scalar<'f>, norm: Norm, exponent: f64) -> Scalar<'f> {
        let has_negative_factor = self.scale < 0.0 || matches!(self.divisor, Divisor::Constant(d) if d < 0.0);
        match (norm.abs || norm.p % 2.0 == 0.0) && !has_negative_factor {
            true => power::unsigned(mean, exponent),
            false => power::signed(mean, exponent),
        }
    }

    /// `dy * scale / divisor * y^(1-p)`, and 0 where a norm is 0.
    fn weights(&self, chain: &mut Chain, dy: &Tensor, x: &Tensor) -> Result<Tensor, Error> {
        let (sums, weights) = (self.sums(x), chain.temporary(self.work, dy.shape.clone())?);
        let weight = single(|f| {
            let weight = dy.param(f, sums.empty.len()).to(self.work).scaled(self.factor(f));
            let Some(norm) = self.norm else { return weight };
            let mean = f.param(0, self.work).scaled(self.factor(f));
            let is_zero = if norm.p > 0.0 { mean.equals(0.0) } else { mean.abs().equals(f64::INFINITY) };
            weight.scaled(self.root(mean, norm, 1.0 / norm.p - 1.0)).unless(is_zero, 0.0)
        });
        if self.wants_halos() {
            let sums = chain.components(sums, &dy.shape)?;
            let sources = Vec::from_iter(sums.iter().chain([dy]));
            chain.reduce_into(Reduction::new(Reducer::Copy, &sources, same_cells(&dy.shape), weight), &weights);
        } else {
            chain.reduce(sums, &[dy], vec![(&weights, weight)]);
        }
        Ok(weights)
    }

    /// An op with an extra cannot compute a halo, so no tile cuts its pooled axes. A further op spares it the extra.
    /// That pays once those axes are past the last cache, or past L2 if there are far fewer windows than cells.
    fn wants_halos(&self) -> bool {
        let uncut = || self.pool.axes.iter().skip_while(|axis| axis.window.is_none());
        let cells: f64 = uncut().map(|axis| axis.extent as f64).product();
        let windows: f64 = uncut().map(|axis| axis.outputs() as f64).product();
        let most_bytes = if 3.0 * windows <= cells { NEAR_BYTES } else { FAR_BYTES };
        windows > 1.0 && cells * self.work.bytes() as f64 > most_bytes
    }

    /// From the gradient of a cell's term, over `p`, to that of the cell.
    fn through_term<'f>(&self, gradient: Scalar<'f>, x: Scalar<'f>) -> Scalar<'f> {
        let gradient = match self.norm {
            None | Some(Norm { p: 1.0, abs: false }) => gradient,
            Some(Norm { p: 1.0, abs: true }) => through_abs(gradient, x).unless(x.is_nan(), x),
            Some(Norm { p, abs }) if abs && p % 2.0 != 0.0 => through_abs(gradient * power::absolute(x, p - 1.0), x),
            Some(Norm { p, .. }) => (gradient * power::signed(x, p - 1.0)).unless(x.equals(0.0), 0.0),
        };
        if self.pool.skip_nan { gradient.unless(x.is_nan(), 0.0) } else { gradient }
    }
}

/// From the gradient of `abs(x)` to that of `x`.
pub fn through_abs<'f>(gradient: Scalar<'f>, x: Scalar<'f>) -> Scalar<'f> {
    (gradient ^ (x & -0.0)).unless(x.equals(0.0), 0.0)
}
