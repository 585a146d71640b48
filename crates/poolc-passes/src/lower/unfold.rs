//! The gradient of a border that copies cells: what reaches the padding is added to the cells that it copies.
//!
//! ```text
//! g = a b | c d e f      reflect:   dx = c, d + b, e + a, f
//!                        wrap:      dx = c, d, e + a, f + b
//!                        edge:      dx = c + a + b, d, e, f
//! ```
//!
//! Axes take turns. Padding that is longer than the data repeats itself, so it is first added to its own inner half.

use super::border;
use super::chain::{Chain, Reduction, Tensor};
use crate::Error;
use crate::partial::same_cells;
use poolc_ir::pool::{Border, Pool};
use poolc_ir::window::{Edge, Fold};
use poolc_ir::{Formula, Reducer, Span, Taps};

/// From the sums at each cell of the padded tensor to those at each cell of the input.
pub fn unfold(chain: &mut Chain, pool: &Pool, mut sums: Reduction) -> Result<Reduction, Error> {
    let Border::Fold(fold) = pool.border else { return Ok(sums) };
    let mut shape = border::padded(pool).input_shape();
    for (n, axis) in pool.axes.iter().enumerate() {
        let fold = if axis.extent == 1 { Fold::Edge } else { fold };
        let mut pads = <[i64; 2]>::from(axis.pads());
        while pads != [0, 0] {
            let kept = pads.map(|pad| kept(fold, axis.extent, pad));
            let step = Step { axis: n, fold, extent: axis.extent, pads, kept };
            let padded = chain.store(sums, &shape)?;
            sums = step.sums(chain, &padded)?;
            (shape[n], pads) = (step.len(), kept);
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

    fn sums(&self, chain: &mut Chain, padded: &[Tensor]) -> Result<Reduction, Error> {
        let [low, high] = [0, 1].map(|end| self.pads[end] - self.kept[end]);
        let (len, whole) = (self.len(), padded[0].shape[self.axis]);
        // The cells from `first` on of some tensors, which go to the targets from `to` on.
        let moved = |tensors: &[Tensor], first: i64, cells: i64, to: i64| {
            self.along(tensors, Taps::clipped(Span::slide(1, 1, 1, to - first), first..first + cells))
        };
        let mut sums = moved(padded, low, len, 0);
        for (is_low, first, cells) in [(true, 0, low), (false, low + len, high)].into_iter().filter(|end| end.2 > 0) {
            let mut strip = |taps: Taps, cells: i64| {
                let mut shape = padded[0].shape.clone();
                shape[self.axis] = cells;
                chain.store(self.along(padded, taps), &shape)
            };
            sums.extend(match self.fold {
                Fold::Wrap => moved(padded, first, cells, self.kept[0] + if is_low { self.extent - cells } else { 0 }),
                Fold::Edge => {
                    let total = strip(Taps::clipped(Span::slide(cells, cells, 1, -first), 0..whole), 1)?;
                    moved(&total, 0, 1, if is_low { 0 } else { len - 1 })
                }
                Fold::Reflect | Fold::Symmetric => {
                    // Just past an end, a symmetric fold reads the cells in reverse.
                    let span = Span::slide(1, 1, 1, if is_low { cells } else { -whole });
                    let reversed = strip(Taps { span, edge: Edge::Fold(Fold::Symmetric, whole) }, cells)?;
                    let pivot = i64::from(self.fold == Fold::Reflect);
                    moved(&reversed, 0, cells, if is_low { pivot } else { len - pivot - cells })
                }
            });
        }
        Ok(sums)
    }

    /// Sums these taps on the axis, cell for cell on the others.
    fn along(&self, tensors: &[Tensor], taps: Taps) -> Reduction {
        let mut all = same_cells(&tensors[0].shape);
        all[self.axis] = taps;
        let map = Formula::identity(tensors.iter().map(|tensor| tensor.dtype));
        Reduction::new(Reducer::Sum, &Vec::from_iter(tensors), all, map)
    }
}
