//! Input data that makes mistakes show.

use fastrand::Rng;
use poolc_ir::pool::{Direction, Operand, Pool, Reduce};
use poolc_ir::{DType, Taps};
use serde::{Deserialize, Serialize};

/// A kind of input data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Values {
    /// Small numbers of either sign.
    Plain,
    /// A handful of whole numbers, with zeros of both signs.
    Ties,
    /// Below zero, so that padding read as 0 wins a maximum.
    Negative,
    /// Rising or falling through the tensor, so that a window's first or last cell decides it.
    Sorted,
    /// Plain, with a few NaNs and infinities or the ends of an integer's range.
    RareSpecials,
    /// Mostly those, often all of one kind.
    Specials,
    /// From all over the type's range.
    Wide,
}

impl Values {
    pub(super) const ALL: [Self; 7] =
        [Self::Plain, Self::Ties, Self::Negative, Self::Sorted, Self::RareSpecials, Self::Specials, Self::Wide];

    /// The elements of an input, dense and row-major.
    pub(super) fn draw(self, rng: &mut Rng, pool: &Pool, direction: Direction, operand: &Operand) -> Vec<u64> {
        let (dtype, cells) = (operand.dtype, operand.shape.iter().product::<i64>() as usize);
        if operand.name == "indices" {
            return self.indices(rng, pool, cells);
        }
        // Values that are only compared or moved may be anything; those that are summed must not overflow on the way.
        let is_moved =
            direction == Direction::Unpool || (operand.name == "x" && matches!(pool.reduce, Reduce::Extreme { .. }));
        let (decades, keeps_sign) = match pool.reduce {
            // Signed powers that nearly cancel leave a root with no digits to compare. Small whole ones cancel exactly.
            Reduce::Lp { abs, .. } => (1.5, abs || operand.name != "x" || self == Self::Ties),
            _ => (if dtype == DType::F16 { 4.0 } else { 25.0 }, true),
        };
        let specials = specials(dtype);
        let specials = if rng.bool() { &specials[..] } else { &specials[rng.usize(..specials.len())..][..1] };
        let (slope, rarity) = (if rng.bool() { 8.0 } else { -8.0 } / cells as f64, rng.usize(2..cells.max(2) + 1));
        let element = |cell: usize| {
            let number = match self {
                Self::RareSpecials if rng.usize(..rarity) == 0 => return specials[rng.usize(..specials.len())],
                Self::Specials if rng.u8(..8) > 0 => return specials[rng.usize(..specials.len())],
                Self::Wide if is_moved || !dtype.is_float() => return any_element(rng, dtype),
                Self::Wide => sign(rng) * 10f64.powf(decades * (2.0 * rng.f64() - 1.0)),
                Self::Ties => return encode(dtype, sign(rng) * f64::from(rng.u8(..3))),
                Self::Negative => -0.25 - 3.75 * rng.f64(),
                Self::Sorted => slope * (cell as f64 - cells as f64 / 2.0),
                _ => 8.0 * rng.f64() - 4.0,
            };
            encode(dtype, if dtype.is_float() { number } else { 31.0 * number })
        };
        let sign_bit = dtype.ones() / 2 + 1;
        (0..cells).map(element).map(|bits| if keeps_sign { bits } else { bits & !sign_bit }).collect()
    }

    /// Indices are the caller's data. All may lie in their windows, or all but one, or they name any cell of their plane.
    fn indices(self, rng: &mut Rng, pool: &Pool, cells: usize) -> Vec<u64> {
        let weights = pool.indices.as_ref().map_or_else(|| pool.plane_weights(), |space| space.weights.clone());
        let reach = if self == Self::Ties { 2 } else { i64::MAX };
        let (has_few_strays, lone_stray) = (rng.u8(..4) > 0, rng.usize(..=3 * cells));
        let mut index = |position: usize| {
            let (mut rest, mut index) = (position as i64, 0);
            for (axis, weight) in pool.axes.iter().zip(&weights).rev() {
                let own = rest % axis.outputs();
                rest /= axis.outputs();
                let (taps, target) = (Taps::clipped(axis.span(), 0..axis.extent), own.into());
                let (first, numbers) = (taps.span.first(&target).constant, taps.numbers(&target));
                let numbers = numbers.start.constant..numbers.end.constant;
                let at = match axis.window {
                    None => own,
                    Some(_) if !has_few_strays || numbers.is_empty() => rng.i64(0..axis.extent.min(reach)),
                    Some(_) => {
                        let slip = if position == lone_stray { rng.i64(-2..=2) } else { 0 };
                        (first + taps.span.step * rng.i64(numbers) + slip).clamp(0, axis.extent - 1)
                    }
                };
                index += weight * at;
            }
            if rng.u8(..8) == 0 { -1 } else { index }
        };
        let mut indices: Vec<i64> = (0..cells).map(&mut index).collect();
        if self == Self::Specials && cells > 0 {
            let end = pool.axes.iter().zip(&weights).map(|(axis, weight)| axis.extent * weight).max().unwrap_or(1);
            let spoiled = &mut indices[rng.usize(..cells)];
            *spoiled = [-2, end, *spoiled + 1, *spoiled + (1 << 32), i64::MIN, i64::MAX][rng.usize(..6)];
        }
        indices.into_iter().map(|index| index as u64).collect()
    }
}

fn sign(rng: &mut Rng) -> f64 {
    if rng.bool() { 1.0 } else { -1.0 }
}

fn encode(dtype: DType, number: f64) -> u64 {
    if dtype == DType::Bool { (number >= 1.0).into() } else { dtype.encode_float(number) }
}

fn any_element(rng: &mut Rng, dtype: DType) -> u64 {
    rng.u64(..) & if dtype == DType::Bool { 1 } else { dtype.ones() }
}

fn specials(dtype: DType) -> [u64; 4] {
    let [third, fourth] = match dtype.is_float() {
        true => [f64::NAN, -f64::NAN].map(|nan| dtype.encode_float(nan)),
        false => [dtype.lowest() + 1, dtype.highest() - 1],
    };
    [dtype.lowest(), dtype.highest(), third, fourth]
}
