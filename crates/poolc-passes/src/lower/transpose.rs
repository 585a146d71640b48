//! Windows turned round: each input cell gathers from the outputs whose windows hold it.

use super::chain::{Chain, Reduction, Tensor, clip};
use crate::Error;
use poolc_ir::pool::{Axis, Pool};
use poolc_ir::{Formula, Reducer, Span, Taps};

/// Sums `map` of `source`, which has the shape of the output, over the windows that hold each input cell.
pub fn gather(chain: &mut Chain, pool: &Pool, source: &Tensor, map: Formula) -> Result<Reduction, Error> {
    let is_lattice = |span: Span| span.scale > 1 && span.step > 1;
    if !pool.axes.iter().any(|axis| is_lattice(axis.span())) {
        let mut source = source.clone();
        let taps = pool.axes.iter().zip(&mut source.view.strides).map(|(axis, stride)| match axis.span() {
            // A lone window is a broadcast, which gives every lane the same tap.
            span if axis.outputs() == 1 && span.step == 1 && span.divisor == 1 => {
                *stride = 0;
                Taps::clipped(Span::SAME, span.start.max(0)..span.end.clamp(0, axis.extent))
            }
            span => clip(transposed(span), axis.outputs(), axis.extent),
        });
        let taps = taps.collect();
        return Ok(Reduction::new(Reducer::Sum, &[&source], taps, map));
    }

    // No span is the transpose of a stride with a dilation. Zeros between the outputs leave the dilation alone.
    let (mut shape, mut spreading, mut gathering) = (vec![], vec![], vec![]);
    for axis in &pool.axes {
        let span = axis.span();
        let gap = if is_lattice(span) { span.scale } else { 1 };
        let extent = (axis.outputs() - 1) * gap + 1;
        shape.push(extent);
        spreading.push(clip(transposed(Span::slide(1, gap, 1, 0)), axis.outputs(), extent));
        gathering.push(clip(transposed(Span { scale: span.scale / gap, ..span }), extent, axis.extent));
    }
    let spread = chain.stored(Reduction::new(Reducer::Copy, &[source], spreading, map), &shape)?;
    Ok(gathering.into_iter().enumerate().fold(spread, |sums, (axis, taps)| sums.with_taps(axis, taps)))
}

/// Whether some input cell may lie in no window.
pub fn misses_cells(pool: &Pool) -> bool {
    let has_gaps = |axis: &Axis| {
        let span = axis.span();
        let reach = span.limit(&(axis.outputs() - 1).into()).constant;
        span.step > 1 || span.scale > span.end - span.start || reach < axis.extent
    };
    pool.axes.iter().any(has_gaps)
}

/// The targets that tap each source. Either the scale or the step must be 1.
pub fn transposed(span: Span) -> Span {
    // Target `o` taps `i` if `scale*o + start < divisor*(i + 1) <= scale*o + end`.
    let (scale, divisor) = (span.divisor, span.scale);
    Span {
        scale,
        start: scale + divisor - 1 - span.end,
        end: scale + divisor - 1 - span.start,
        divisor,
        step: span.step,
    }
}
