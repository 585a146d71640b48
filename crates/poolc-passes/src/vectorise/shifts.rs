//! A lane axis reduced in registers. Each source cell is loaded and mapped once, in whole vectors, and the other axes
//! are reduced there. Neighbouring lanes then combine by shuffles, in runs that double:
//!
//! ```text
//! two[i] = x[i] + x[i+1]      four[i] = two[i] + two[i+2]      y[o] = four[o] + four[o+4] + x[o+8]
//! ```
//!
//! Cells are numbered by *position* along the axis, from the first tap of the block. Lane axes outside it are laid
//! end to end with their padding between them, so that one shift serves them all.

use super::Block;
use super::across::{by_row, by_vector};
use super::lanes::Lanes;
use super::reorder::may_reorder;
use super::results::Results;
use super::taps::resolve;
use crate::edges::Stretch;
use itertools::Itertools;
use poolc_ir::pool::gcd;
use poolc_ir::{Edge, Reducer, Span, Taps, Term, Type, Window};
use smallvec::SmallVec;
use std::ops::Range;

/// A block whose taps reach over more vectors than this is reduced from memory.
pub const MOST_SOURCE_VECTORS: i64 = 96;

/// The lane axis that can be reduced by shifts: the innermost with several taps, if it slides and may go last.
pub fn shifted_axis(reducer: Reducer, term: &Term, lane_axes: impl Iterator<Item = usize>) -> Option<usize> {
    let axis = lane_axes.filter(|&axis| term.taps[axis].span.most_taps() > 1).last()?;
    let may_go_last = !reorders(term, axis) || may_reorder(reducer, term);
    (may_go_last && term.taps[axis].span.divisor == 1).then_some(axis)
}

/// A shifted block loads in vectors as wide as those of its results, so it wants lanes for the cells of its strides.
pub fn fewest_lanes(window: &Window) -> usize {
    let (Some(lanes), Some(term)) = (window.lanes.as_ref().filter(|lanes| lanes.is_shifted), window.terms.first())
    else {
        return 1;
    };
    let long_axes = lanes.axes.clone().filter(|&axis| window.region.size[axis] > 1);
    let stride = shifted_axis(window.reducer, term, long_axes).map_or(1, |axis| term.taps[axis].span.scale);
    let cells = window.region.cells_on(lanes.axes.clone()).saturating_mul(stride);
    1 << cells.clamp(1, Type::MAX_BYTES as i64).ilog2()
}

/// Whether taps meet out of order if this axis goes last.
pub fn reorders(term: &Term, axis: usize) -> bool {
    term.taps[..axis].iter().any(|taps| taps.span.most_taps() > 1)
}

/// The runs that make up a window, as their first tap and the logarithm of their length. The first is the longest.
pub fn pieces(span: &Span, reducer: Reducer) -> SmallVec<[(i64, u32); 8]> {
    let taps = span.most_taps();
    // Two or three runs of one length cost no more than doubling again, and keep fewer vectors live.
    let longest = taps.ilog2() - 1;
    let (mut pieces, mut tap) = (SmallVec::new(), 0);
    while tap < taps {
        let (left, log) = (taps - tap, (taps - tap).ilog2().min(longest));
        let overlap = (2 << log) - left;
        if reducer.is_idempotent()
            && log < longest
            && left > 1 << log
            && (tap - overlap) * span.step % pitch(span, log + 1) == 0
        {
            pieces.push((tap - overlap, log + 1));
            break;
        }
        pieces.push((tap, log));
        tap += 1 << log;
    }
    pieces
}

/// Runs of `2^log` taps are only needed every so many positions.
pub fn pitch(span: &Span, log: u32) -> i64 {
    if log == 0 { 1 } else { gcd(span.scale, span.step << log) }
}

/// Partial results at the positions `first + pitch * n`, each with all the cells of the inner lane axes.
#[derive(Clone)]
struct Grid {
    first: i64,
    pitch: i64,
    /// Each holds all the rows. Those before the first and after the last hold no data.
    vectors: Vec<Results>,
}

struct Shifter<'a, 'b> {
    block: &'a mut Block<'b>,
    /// The cells of the lane axes inside the shifted one.
    inner: i64,
    width: i64,
    reorders: bool,
}

impl Block<'_> {
    /// As [`Self::reduce`], or `None` if no axis of this block can be shifted.
    pub(super) fn reduce_by_shifts(&mut self, term: &Term) -> Option<Results> {
        let (region, lanes) = (&self.window.region, self.lanes);
        let axis = shifted_axis(self.window.reducer, term, lanes.axes.iter().copied())?;
        let (taps, size, span) = (&term.taps[axis], region.size[axis], term.taps[axis].span);
        let (base, runs) = resolve(&Stretch { taps, origin: region.origin[axis].clone(), len: size }, &self.scope)?;
        let cells = |is_inner| lanes.axes.iter().filter(move |&&other| other != axis && (other > axis) == is_inner);
        let [outer, inner] = [false, true].map(|is_inner| cells(is_inner).map(|&n| region.size[n]).product::<i64>());
        let reach = span.scale.checked_mul(size - 1)?.checked_add(span.end - span.start)?;
        let width = lanes.width as i64;
        let period = ((reach - 1) / span.scale + 1).checked_mul(span.scale)?;
        let tapped = runs.iter().filter(|run| !run.numbers.is_empty());
        let ends = tapped.flat_map(|run| [run.numbers.start, run.numbers.end - 1].map(|n| run.first + n * span.step));
        let (low, high) = ends.minmax().into_option().filter(|(low, high)| low < high)?;
        if period.saturating_mul(outer * inner) > MOST_SOURCE_VECTORS * width {
            return None;
        }

        let mut source = Window { terms: vec![term.clone()], ..self.window.clone() };
        (source.region.origin[axis], source.region.size[axis]) = (base + low, high + 1 - low);
        let edge = if let Edge::Fold(..) = taps.edge { taps.edge.clone() } else { Edge::Inside };
        source.terms[0].taps[axis] = Taps { span: Span::SAME, edge };
        let source_lanes = self.deal(&source);
        // One term alone may be fixed on an axis where the block's other terms are not.
        if source_lanes.axes != lanes.axes {
            return None;
        }
        // A loop over taps would carry every vector at once, so each vector gets the whole budget.
        let loaded = self.reduce_other(&source, &source_lanes, self.unroll * source_lanes.vectors.len() as i64);

        let mut shifter = Shifter { block: self, inner, width, reorders: reorders(term, axis) };
        let mut levels = vec![shifter.spread(&loaded, &source_lanes, low..high + 1, period, outer)];
        let (pieces, last) = (pieces(&span, source.reducer), period * (outer - 1) + span.scale * (size - 1));
        for log in 1..=pieces[0].1 {
            let (pitch, half) = (pitch(&span, log), span.step << (log - 1));
            let first = (low + span.step - 2 * half).max(0) / pitch * pitch;
            let count = (last + span.step * span.most_taps() - 2 * half - first) / pitch + 1;
            let halves = [0, half].map(|offset| (&levels[log as usize - 1], first + offset));
            let vectors = shifter.reduce(halves.into_iter(), pitch, count);
            levels.push(Grid { first, pitch, vectors });
        }
        let pieces = pieces.iter().map(|&(tap, log)| (&levels[log as usize], tap * span.step));
        let windows = shifter.reduce(pieces, span.scale, last / span.scale + 1);

        let index = |cell: &usize| {
            let (line, within) = (*cell as i64 / (size * inner), *cell as i64 % (size * inner));
            line * (period / span.scale) * inner + within
        };
        let indices =
            |cells: &[usize]| cells.iter().map(index).pad_using(lanes.width, |lane| lane as i64).collect_vec();
        let vectors =
            lanes.vectors.iter().map(|cells| shifter.block.pick(&windows, indices(cells).into_iter())).collect_vec();
        Some(by_row(&vectors))
    }
}

impl Shifter<'_, '_> {
    /// The grid of single taps, from vectors that hold the positions `data` of each of `outer` lines.
    fn spread(&mut self, loaded: &Results, lanes: &Lanes, data: Range<i64>, period: i64, outer: i64) -> Grid {
        let (count, homes) = (lanes.vectors.len(), lanes.homes());
        let loaded = by_vector(loaded, count);
        let (width, line, period) = (self.width, (data.end - data.start) * self.inner, period * self.inner);
        let vector = |start: i64| {
            let home = |at: i64| homes.get((at / period * line + at % period) as usize).filter(|_| at % period < line);
            // Lanes without data come from past the end, as if shifted in, or else from their own place.
            let indices = (0..width).scan(0, |previous, lane| {
                let vacant = if *previous + 1 >= count as i64 * width { *previous + 1 } else { lane - width };
                *previous = home(start + lane).copied().unwrap_or(vacant);
                Some(*previous)
            });
            self.block.pick(&loaded, indices)
        };
        let vectors = (0..period * (outer - 1) + line).step_by(width as usize).map(vector).collect();
        Grid { first: data.start, pitch: 1, vectors }
    }

    /// Combines, in order, `count` positions that are `pitch` apart from each of these grids and starts.
    fn reduce<'g>(&mut self, parts: impl Iterator<Item = (&'g Grid, i64)>, pitch: i64, count: i64) -> Vec<Results> {
        let mut total: Vec<Results> = vec![];
        for (grid, first) in parts {
            // Taps that are whole strides apart share the costly step, which is dropping the lanes between strides.
            let phase = grid.first + (first - grid.first).rem_euclid(pitch);
            let part = if pitch == grid.pitch {
                self.resample(grid, first, pitch, count)
            } else {
                let vectors = self.resample(grid, phase, pitch, count + (first - phase) / pitch);
                self.resample(&Grid { first: phase, pitch, vectors }, first, pitch, count)
            };
            let combine = if self.reorders { Block::combine_in_any_order } else { Block::combine };
            let sums =
                total.iter().zip(&part).map(|(earlier, later)| combine(self.block, earlier, later)).collect_vec();
            total = if sums.is_empty() { part } else { sums };
        }
        total
    }

    fn resample(&mut self, grid: &Grid, first: i64, pitch: i64, count: i64) -> Vec<Results> {
        let (inner, width) = (self.inner, self.width);
        let (origin, stride) = ((first - grid.first) / grid.pitch * inner, pitch / grid.pitch);
        let index = |at: i64| origin + if stride == 1 { at } else { at + at / inner * inner * (stride - 1) };
        let starts = (0..count * inner).step_by(width as usize);
        starts.map(|start| self.block.pick(&grid.vectors, (start..start + width).map(index))).collect()
    }
}
