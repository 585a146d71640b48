//! Maxima and minima, with and without their positions.

use super::chain::{Chain, Reduction, Tensor};
use super::count::{Count, meets_padding};
use super::float::through_abs;
use super::keys::Keys;
use super::scalar::{Scalar, arithmetic_type, single, tuple};
use super::{Route, border, gather, scatter};
use crate::Error;
use poolc_ir::DType::{self, *};
use poolc_ir::pool::{Border, Pool};
use poolc_ir::{Formula, Reducer};

/// The fields of `Reduce::Extreme`, and the pool that has them.
#[derive(Clone, Copy)]
pub struct Extreme<'p> {
    pub pool: &'p Pool,
    pub largest: bool,
    pub abs: bool,
    pub empty: u64,
}

/// Where the winners' positions go, and how they are counted.
pub struct Winners<'a> {
    pub target: &'a Tensor,
    pub weights: &'a [i64],
    /// The weights of the index that a window without data gives, if that is not -1.
    pub origin: Option<&'a [i64]>,
}

impl Extreme<'_> {
    pub fn values(self, chain: &mut Chain, x: &Tensor, y: &Tensor) -> Result<(), Error> {
        // A constant need only be met once, which the finish does.
        let fill = if let Border::Constant(fill) = self.pool.border { Some(fill) } else { None };
        let tapped =
            &Pool { border: if fill.is_some() { Border::Ignore } else { self.pool.border }, ..self.pool.clone() };
        let x = border::pad(chain, tapped, x)?;
        let keys = Keys::of(self);
        let lane = if keys.is_some() { x.dtype.mask() } else { x.dtype };
        let reducer = match self.skips_nan() && keys.is_none() {
            true => self.either(Reducer::MaxNumber, Reducer::MinNumber),
            false => self.either(Reducer::Max, Reducer::Min),
        };
        let map = single(|f| {
            let value = self.magnitude(x.param(f, 0).cast(lane));
            keys.map_or(value, |keys| keys.encode(value))
        });
        let finish = single(|f| {
            let mut value = f.param(0, lane);
            if let Some((fill, is_met)) = fill.zip(meets_padding(f, self.pool, lane)) {
                let fill = f.call(&map, &[f.bits(x.dtype, fill)]);
                value = value.unless(is_met, f.call(&reducer.combine(&[lane], false), &[value, fill]));
            }
            let value = keys.map_or(value, |keys| keys.decode(value));
            self.unless_empty(&border::windows(self.pool), value, x.dtype, self.empty).cast(y.dtype)
        });
        chain.reduce(Reduction::of_windows(reducer, &[&x], &border::windows(tapped), map), &[], vec![(y, finish)]);
        Ok(())
    }

    /// Finds the winners, and stores their values too if there is a `y`.
    pub fn winners(self, chain: &mut Chain, x: &Tensor, y: Option<&Tensor>, winners: Winners) -> Result<(), Error> {
        let (lane, index) = self.lanes(winners.weights);
        let (x, windows) = (border::pad(chain, self.pool, x)?, border::windows(self.pool));
        let is_copied = border::is_copied(self.pool);
        let copied = is_copied.then(|| border::pad_indices(chain, self.pool, winners.weights, index)).transpose()?;
        let map = tuple(|f| {
            let value = self.magnitude(x.param(f, 0).to(lane));
            let position = if is_copied { f.param(1, index) } else { f.position(index, winners.weights) };
            vec![value, if self.skips_nan() { position | value.is_nan() } else { position }]
        });
        let reducer = match self.skips_nan() {
            true => self.either(Reducer::ArgMaxNumber, Reducer::ArgMinNumber),
            false => self.either(Reducer::ArgMax, Reducer::ArgMin),
        };
        let position = single(|f| {
            let mut position = f.param(1, index);
            if let Border::Constant(_) = self.pool.border {
                position = position | position.equals(f.bits(index, index.highest()));
            }
            if let Some(origin) = winners.origin {
                position = Count::real(&windows).unless_zero(position, || f.position(index, origin));
            }
            position.to(winners.target.dtype)
        });
        let outputs = y.map(|y| (y, self.narrowed(&windows, lane))).into_iter().chain([(winners.target, position)]);
        let sources: Vec<_> = [&x].into_iter().chain(&copied).collect();
        chain.reduce(Reduction::of_windows(reducer, &sources, &windows, map), &[], outputs.collect());
        Ok(())
    }

    /// Each window's gradient goes to its winner.
    pub fn backward(self, chain: &mut Chain, route: Route, dy: &Tensor, x: &Tensor, dx: &Tensor) -> Result<(), Error> {
        let weights = self.pool.plane_weights();
        let index = if route == Route::Gather { I32 } else { self.lanes(&weights).1 };
        let offsets = chain.temporary(index, dy.shape.clone())?;
        let add = |chain: &mut Chain, values: &Tensor, target: &Tensor| match route {
            Route::Scatter => scatter::add(chain, self.pool, &offsets, values, target),
            Route::Gather => gather::add(chain, self.pool, &weights, &offsets, values, target),
        };
        let y = self.abs.then(|| chain.temporary(x.dtype, dy.shape.clone())).transpose()?;
        self.winners(chain, x, y.as_ref(), Winners { target: &offsets, weights: &weights, origin: None })?;
        let Some(y) = y else { return add(chain, dy, dx) };

        // A NaN that wins gets a gradient of NaN, and one that loses gets 0. Only `y` tells them apart.
        let work = arithmetic_type(dy.dtype);
        let (shares, totals) = (chain.temporary(work, dy.shape.clone())?, chain.temporary(work, dx.shape.clone())?);
        let share = single(|f| dy.param(f, 0).to(work).unless(y.param(f, 1).to(work).is_nan(), f64::NAN));
        chain.reduce(Reduction::of_cells(dy, Formula::param(0, dy.dtype)), &[&y], vec![(&shares, share)]);
        add(chain, &shares, &totals)?;
        let gradient = single(|f| through_abs(f.param(0, work), x.param(f, 1).to(work)).to(dx.dtype));
        chain.reduce(Reduction::of_cells(&totals, Formula::param(0, work)), &[x], vec![(dx, gradient)]);
        Ok(())
    }

    /// The types of a value and its index, which have one width. The highest index is kept for a constant border.
    fn lanes(self, weights: &[i64]) -> (DType, DType) {
        let last: i64 = self.pool.axes.iter().zip(weights).map(|(axis, weight)| (axis.extent - 1) * weight).sum();
        let dtype = arithmetic_type(self.pool.dtype);
        let (float, int) = if dtype.bytes() == 8 || last >= i32::MAX.into() { (F64, I64) } else { (F32, I32) };
        (if dtype.is_float() { float } else { int }, int)
    }

    /// From a value in a lane of [`Self::lanes`] to the result.
    fn narrowed(self, windows: &Pool, lane: DType) -> Formula {
        let dtype = self.pool.dtype.storage();
        let empty = match dtype.is_float() {
            true => lane.encode_float(dtype.decode_float(self.empty)),
            false => lane.encode_int(dtype.decode_int(self.empty)),
        };
        single(|f| self.unless_empty(windows, f.param(0, lane), lane, empty).exactly(dtype))
    }

    /// Gives `empty` to windows without data, unless the reducer's identity already does. Both are bits of `dtype`.
    fn unless_empty<'f>(self, windows: &Pool, value: Scalar<'f>, dtype: DType, empty: u64) -> Scalar<'f> {
        match !self.skips_nan() && empty == self.either(dtype.lowest(), dtype.highest()) {
            true => value,
            false => Count::real(windows).unless_zero(value, || value.builder.bits(value.dtype, empty)),
        }
    }

    fn magnitude(self, value: Scalar<'_>) -> Scalar<'_> {
        if self.abs { value.abs() } else { value }
    }

    pub fn skips_nan(self) -> bool {
        self.pool.skip_nan && self.pool.dtype.is_float()
    }

    fn either<T>(self, of_maximum: T, of_minimum: T) -> T {
        if self.largest { of_maximum } else { of_minimum }
    }
}
