//! The gradient of a border that copies cells: what reaches the padding is added to the cells that it copies.
//!
//! ```text
//! g = a b | c d e f      reflect:   dx = c, d + b, e + a, f
//!                        wrap:      dx = c, d, e + a, f + b
//!                        edge:      dx = c + a + b, d, e, f
//! ```
//!
//! Axes take turns, and each stores only its strips of padding, which become further terms of the one sum. Padding that
//! is longer than the data repeats itself, so it is first added to its own inner half.

use super::border;
use super::chain::{Chain, Reduction};
use crate::Error;
use poolc_ir::pool::{Border, Pool};
use poolc_ir::window::{Edge, Fold};
use poolc_ir::{Span, Taps};
use std::ops::Range;

/// From the sums at each cell of the padded tensor to those at each cell of the input.
pub fn unfold(chain: &mut Chain, pool: &Pool, mut sums: Reduction) -> Result<Reduction, Error> {
    let Border::Fold(fold) = pool.border else { return Ok(sums) };
    let mut shape = border::padded(pool).input_shape();
    sums = chain.stored(sums, &shape)?;
    for (n, axis) in pool.axes.iter().enumerate() {
        let fold = if axis.extent == 1 { Fold::Edge } else { fold };
        let mut pads = <[i64; 2]>::from(axis.pads());
        while pads != [0, 0] {
            let kept = pads.map(|pad| kept(fold, axis.extent, pad));
            let step = Step { axis: n, fold, extent: axis.extent, pads, kept };
            sums = step.sums(chain, &sums, &shape)?;
            (shape[n], pads) = (step.len(), kept);
            if pads != [0, 0] {
                sums = chain.stored(sums, &shape)?;
            }
        }
    }
    Ok(sums)
}

/// The least padding that has a cell like each one beyond it, and that ends where the border mirrors or repeats.
fn kept(fold: Fold, extent: i64, pad: i64) -> i64 {
    let period = extent - i64::from(fold == Fold::Reflect);
    if fold == Fold::Edge { 0 } else { (pad + period - 1).div_euclid(2 * period) * period }
}

/// Shortens the padding of one axis from `pads` to `kept`.
struct Step {
    axis: usize,
    fold: Fold,
    extent: i64,
    pads: [i64; 2],
    kept: [i64; 2],
}

impl Step {
    /// Of the axis afterwards.
    fn len(&self) -> i64 {
        self.kept[0] + self.extent + self.kept[1]
    }

    /// The terms of `padded`, which has this shape, must read the axis cell for cell.
    fn sums(&self, chain: &mut Chain, padded: &Reduction, shape: &[i64]) -> Result<Reduction, Error> {
        let [low, high] = [0, 1].map(|end| self.pads[end] - self.kept[end]);
        let (len, whole, pivot) = (self.len(), shape[self.axis], i64::from(self.fold == Fold::Reflect));
        // These cells go to the targets from `to` on.
        let moved = |cells: Range<i64>, to: i64| Taps::clipped(Span::slide(1, 1, 1, to - cells.start), cells);
        let mut sums = padded.with_taps(self.axis, moved(low..low + len, 0));
        for (is_low, first, cells) in [(true, 0, low), (false, low + len, high)].into_iter().filter(|end| end.2 > 0) {
            let (taps, cells, to) = match self.fold {
                Fold::Wrap => {
                    let to = self.kept[0] + if is_low { self.extent - cells } else { 0 };
                    (moved(first..first + cells, 0), cells, to)
                }
                Fold::Edge => {
                    let all = Taps::clipped(Span::slide(cells, cells, 1, -first), 0..whole);
                    (all, 1, if is_low { 0 } else { len - 1 })
                }
                Fold::Reflect | Fold::Symmetric => {
                    // Just past an end, a symmetric fold reads the cells in reverse.
                    let span = Span::slide(1, 1, 1, if is_low { cells } else { -whole });
                    let to = if is_low { pivot } else { len - pivot - cells };
                    (Taps { span, edge: Edge::Fold(Fold::Symmetric, whole) }, cells, to)
                }
            };
            let mut strip = shape.to_vec();
            strip[self.axis] = cells;
            let strip = chain.stored(padded.with_taps(self.axis, taps), &strip)?;
            sums.extend(strip.with_taps(self.axis, moved(0..cells, to)));
        }
        Ok(sums)
    }
}
