//! One row of a register block: which axes give its lanes, and what it takes to load, shift and store them.

use super::axis::{Axis, Cut};
use super::lanes::{Vector, offsets};
use super::price::Model;
use super::rates::*;
use crate::vectorise::{MOST_SOURCE_VECTORS, abreast, interleaved_axis, reorders};
use poolc_ir::pool::gcd;
use poolc_ir::{Machine, Span};
use smallvec::SmallVec;
use std::ops::Range;

type Across = SmallVec<[(usize, i64); 2]>;

/// One choice of lane axes.
pub struct Lanes {
    pub axes: Range<usize>,
    /// The cells of all its axes but the first, which are never cut.
    pub inner: i64,
    pub shifted: Option<usize>,
    /// Into how many lanes each window of the shifted axis is dealt, if it is interleaved.
    pub ways: Option<i64>,
    /// See [`Model::across`].
    pub across: Across,
    /// Cycles to load a vector, to shuffle it into place, and to store one.
    pub load: f64,
    pub shuffle: f64,
    pub store: f64,
}

/// One row of a block, in vectors.
pub struct Row {
    /// How many of them cover the lane axes.
    pub count: f64,
    pub loaded: f64,
    pub stored: f64,
    pub live: f64,
    /// The cycles to reduce it along the lanes, if it is shifted.
    pub shifting: f64,
    /// Into how many parts it falls that each have their own loops over taps.
    pub parts: f64,
}

impl Model<'_> {
    /// The axis that a shifted block with these lane axes interleaves, and in how many ways.
    pub fn interleaved(&self, axes: Range<usize>) -> Option<(usize, i64)> {
        interleaved_axis(self.window, axes, self.width)
    }

    /// The axes outside the lanes whose rows lie side by side in the source, each with its cells in a block. Together
    /// they make up whole `group`s of rows, which share the loads of a transposition.
    fn across(&self, lanes: &Range<usize>, group: i64) -> Across {
        let (mut across, mut inner) = (Across::new(), 1);
        let is_next = |n: usize, inner: i64| {
            let axis = &self.axes[n];
            let is_copied = (axis.taps, axis.span.scale, axis.span.divisor) == (1, 1, 1);
            !lanes.contains(&n) && axis.size > 1 && axis.source_stride == inner && is_copied
        };
        while let Some(n) = (0..self.axes.len()).rfind(|&n| is_next(n, inner)) {
            // The loops do not soon come back to a line that an outer axis leaves unfinished.
            let group = if n < lanes.start { group.max(Machine::LINE_BYTES as i64 / self.bytes[0]) } else { group };
            let size = self.axes[n].size;
            if size.saturating_mul(inner) >= group {
                let whole = group / gcd(group, inner);
                across.push((n, size.min(if whole * inner <= 4 * group { whole } else { group / inner + 1 })));
                return across;
            }
            across.push((n, size));
            inner *= size;
        }
        Across::new()
    }

    pub fn lanes(&self, range: Range<usize>, inner: i64, shifted: Option<usize>) -> Lanes {
        let count = if inner > 1 { inner + self.width } else { self.width };
        let mut sources: SmallVec<[Axis; 6]> = SmallVec::from_slice(&self.axes);
        let ways = shifted.and_then(|_| self.interleaved(range.clone())).map(|interleaved| interleaved.1);
        if let Some(axis) = shifted.map(|axis| &mut sources[axis]) {
            (axis.size, axis.span, axis.taps) = (ways.unwrap_or_else(|| axis.data(axis.size)), Span::SAME, 1);
        }
        let loaded = shifted.filter(|_| ways.is_some()).map_or(range.clone(), |axis| axis..range.end);
        let source = offsets(&sources[loaded], count, |axis, at| {
            (at.wrapping_mul(axis.span.scale) / axis.span.divisor).wrapping_mul(axis.source_stride)
        });
        let target = offsets(&self.axes[range.clone()], count, |axis, at| at.wrapping_mul(axis.target_stride));
        let moves = |n: usize| !range.contains(&n) && self.axes[n].size > 1;
        let source_strides = sources.iter().enumerate().filter(|(n, axis)| moves(*n) || axis.taps > 1);
        let target_strides = (0..sources.len()).filter(|&n| moves(n)).map(|n| self.axes[n].target_stride);
        let adjacent = sources.iter().filter(|axis| axis.source_stride == 1 && axis.span.step == 1);
        let adjacent = adjacent.map(|axis| axis.taps).max().unwrap_or(1);
        let group = self.vector(self.bytes[0]).group();
        // Only lanes that lie apart are transposed.
        let are_apart = source.windows(2).any(|pair| pair[1].abs_diff(pair[0]) > 1);
        let across = if are_apart { self.across(&range, group) } else { Across::new() };
        let adjacent = if across.is_empty() { adjacent } else { adjacent.max(group) };
        let vector = Vector {
            is_sparse: self.site.is_sparse(self.window),
            is_packable: self.is_packable,
            ..self.vector(self.bytes[0])
        };
        let load = vector.load(&source, source_strides.map(|axis| axis.1.source_stride), adjacent);
        let tensors = self.window.terms.first().map_or(0, |term| term.sources.len()) as f64;
        let outputs = self.window.outputs.len() as f64;
        Lanes {
            load: load[0] * tensors,
            shuffle: load[1] * tensors,
            store: self.vector(self.bytes[2]).store(&target, target_strides) * outputs
                + (self.stores - outputs) * STORE,
            axes: range,
            inner,
            shifted,
            ways,
            across,
        }
    }

    /// `None` if the row is too long to be shifted.
    pub fn row(&self, lanes: &Lanes, cuts: &[Cut]) -> Option<Row> {
        let fill = |cells: i64| ((cells - 1).div_euclid(self.width) + 1) as f64;
        let (length, size) = lanes.axes.clone().next().map_or((1, 1), |n| (cuts[n].length, self.axes[n].size));
        let stored = fill(length * lanes.inner);
        let count = (size / length) as f64 + fill(size % length * lanes.inner) / stored;
        let plain = Row {
            count,
            loaded: stored,
            stored,
            shifting: 0.0,
            parts: 1.0,
            live: stored.min(abreast(self.machine) as f64),
        };
        let Some(n) = lanes.shifted else { return Some(plain) };
        let (axis, inner) = (&self.axes[n], self.cells(n + 1..lanes.axes.end));
        let shape @ [lines, length, _] = [length * lanes.inner / inner / cuts[n].length, cuts[n].length, inner];
        if let Some(ways) = lanes.ways {
            return self.interleaved_row(axis, [lines * length, ways, inner], plain);
        }
        if (axis.reach(length) + axis.span.scale) * lines * inner > MOST_SOURCE_VECTORS * self.width {
            return None;
        }
        let ordering = if reorders(&self.window.terms[0], n) { self.ordering() } else { 1.0 };
        let [shuffles, combines, live] = self.vector(self.bytes[1]).shifts(self.window.reducer, axis, shape);
        let shifting = shuffles * self.window.empty.len() as f64 * SHUFFLE + combines * ordering * self.combine;
        let loaded = fill(lines * axis.data(length) * inner);
        Some(Row { loaded, shifting, live: live.min(loaded), ..plain })
    }

    /// A combination of taps that are out of order, as a multiple of a plain one.
    fn ordering(&self) -> f64 {
        if self.window.reducer.is_commutative() { 1.0 } else { ORDERING }
    }

    /// `None` if the row has more windows than would ever help.
    fn interleaved_row(&self, axis: &Axis, shape @ [count, ways, inner]: [i64; 3], plain: Row) -> Option<Row> {
        let (windows, each) = (count as f64, ((ways * inner - 1) / self.width + 1) as f64);
        let loaded = windows * each * ((axis.taps - 1) / ways + 1) as f64;
        let [shuffles, halvings] = self.vector(self.bytes[1]).halvings(shape);
        let combines = loaded - windows * each + halvings * self.ordering();
        let last_taps = if axis.span.divisor > 1 { windows * LAST_TAP } else { 0.0 };
        let shifting = shuffles * self.window.empty.len() as f64 * SHUFFLE + combines * self.combine + last_taps;
        (count <= 2 * self.width).then_some(Row { loaded, shifting, parts: windows, live: each, ..plain })
    }
}
