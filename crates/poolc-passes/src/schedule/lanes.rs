//! What it costs to bring cells into vector lanes: by plain loads, by gathers, or by shifts.

use super::axis::Axis;
use super::rates::*;
use crate::legalise::{is_rotated, most_masked_loads};
use crate::vectorise::{pieces, pitch};
use itertools::Itertools;
use poolc_ir::pool::gcd;
use poolc_ir::{Machine, Reducer, Type};
use smallvec::SmallVec;

/// A vector of `width` lanes, whose elements have `bytes` each.
#[derive(Clone, Copy)]
pub struct Vector<'a> {
    pub machine: &'a Machine,
    pub width: i64,
    pub bytes: i64,
    /// Whether there is a gap beside each cell of its tensor.
    pub is_sparse: bool,
    /// Whether its cells are then widened by moving their bits.
    pub is_packable: bool,
}

pub type Offsets = SmallVec<[i64; 64]>;

/// The offsets of the first `count` cells of these axes.
pub fn offsets(axes: &[Axis], count: i64, offset: impl Fn(&Axis, i64) -> i64) -> Offsets {
    let mut offsets = Offsets::from_slice(&[0]);
    for axis in axes.iter().rev() {
        let inner = offsets.len();
        for at in 1..axis.size.min((count - 1) / inner as i64 + 1) {
            let shift = offset(axis, at);
            (0..inner).for_each(|n| offsets.push(offsets[n].wrapping_add(shift)));
        }
    }
    offsets.truncate(count as usize);
    offsets
}

impl Vector<'_> {
    pub fn group(self) -> i64 {
        self.width.min(Type::GROUP_BYTES as i64 / self.bytes)
    }

    /// Whether one shuffle can take any sets of so many lanes from two vectors.
    fn permutes(self, lanes: i64) -> bool {
        self.machine.permutes(gcd(lanes * self.bytes, 8) as usize)
    }

    /// The longest runs of adjacent cells into which vectors at these offsets fall.
    fn run(self, offsets: &[i64]) -> i64 {
        let breaks = (1..offsets.len()).filter(|&n| offsets[n] != offsets[n - 1].wrapping_add(1));
        1 << breaks.fold(self.width as usize, |bits, n| bits | n).trailing_zeros()
    }

    /// The share of vectors that straddle two lines, if they may start at any multiple of each of these strides.
    fn splits(self, mut strides: impl Iterator<Item = i64>) -> f64 {
        let is_aligned = strides.all(|stride| stride % self.width == 0);
        if is_aligned { 0.0 } else { ((self.width - 1) * self.bytes) as f64 / Machine::LINE_BYTES as f64 }
    }

    /// A vector with fewer cells than lanes is masked, or else made of two halves.
    fn halves(self, offsets: &[i64]) -> f64 {
        let is_ragged = offsets.len() < self.width as usize && !offsets.len().is_power_of_two();
        if is_ragged && !self.machine.masks_accesses() { 2.0 } else { 1.0 }
    }

    pub fn store(self, offsets: &[i64], strides: impl Iterator<Item = i64>) -> f64 {
        let runs = (self.width.min(offsets.len() as i64) as f64 / self.run(offsets) as f64).max(self.halves(offsets));
        runs * STORE + (runs - 1.0) * SHUFFLE + self.splits(strides) * SPLIT_STORE
    }

    /// The cycles of loads and of shuffles. `adjacent` taps lie side by side, and can share the loads of a gather.
    pub fn load(self, offsets: &[i64], strides: impl Iterator<Item = i64>, adjacent: i64) -> [f64; 2] {
        if self.run(offsets) == self.width {
            let halves = self.halves(offsets);
            return [LOAD * halves + self.splits(strides) * SPLIT_LOAD, (halves - 1.0) * SHUFFLE];
        }
        let group = self.group();
        let reach = offsets.iter().take(self.width as usize).minmax().into_option();
        let wholes = reach.map_or(0, |(low, high)| high.saturating_sub(*low) / self.width) as f64 + 1.0;
        // Nothing in a gap may be read, so the cells come from masked loads, or else in their own short runs.
        if self.is_sparse {
            return match wholes <= most_masked_loads(self.machine, self.width as usize, self.bytes as usize) as f64 {
                true => [wholes * (LOAD + SPLIT_LOAD), (wholes - 1.0).max(1.0) * self.mix() * SHUFFLE],
                false => [LOAD, SHUFFLE].map(|each| each * self.width as f64),
            };
        }
        let stride = offsets.get(1).map_or(1, |second| second.wrapping_sub(offsets[0]).saturating_abs());
        let is_even =
            offsets.windows(2).take(self.width as usize - 1).all(|pair| pair[1].wrapping_sub(pair[0]) == stride);
        if self.is_packable && is_even && stride == self.machine.vector_bytes as i64 / (self.width * self.bytes) {
            let sharers = adjacent as f64 / ((adjacent - 1) / stride + 1) as f64;
            return [(LOAD + SPLIT_LOAD / 2.0) / sharers, 0.0];
        }
        let count = |lanes: &[i64]| {
            let chunks = lanes.iter().coalesce(|start, at| match at.abs_diff(*start) < group as u64 {
                true => Ok(start),
                false => Err((start, at)),
            });
            chunks.count()
        };
        let chunks = offsets.chunks(group as usize).map(count).max().unwrap_or(1) as f64;
        let is_regular = offsets.windows(2).take(group as usize).all(|pair| pair[1].wrapping_sub(pair[0]) == stride);
        let rotates = is_regular && is_rotated(stride, group, self.bytes as usize);
        let sharers = match rotates || (is_regular && (stride >= group || (stride as u64).is_power_of_two())) {
            true => adjacent as f64 / ((adjacent - 1) / stride.clamp(1, group) + 1) as f64,
            false => 1.0,
        };
        let (narrow, chunks) = (f64::from(self.bytes < 4), if rotates { stride as f64 } else { chunks });
        let shuffles = match sharers > 1.0 {
            _ if rotates => chunks.min(chunks * chunks.log2().ceil() / sharers) + narrow,
            true => (chunks - 1.0).min(chunks * chunks.log2() / sharers) + narrow,
            false => (chunks - 1.0).max(0.5) * IRREGULAR * (1.0 + narrow),
        };
        let groups = (self.width / group) as f64;
        let by_groups = [chunks / sharers * groups * LOAD, (chunks / sharers * (groups - 1.0) + shuffles) * SHUFFLE];
        // Cells that lie within a few whole vectors can be permuted straight out of those.
        let by_wholes = [wholes / sharers * (LOAD + SPLIT_LOAD), (wholes - 1.0).max(1.0) * SHUFFLE];
        if self.permutes(1) && by_wholes[1] < by_groups[1] { by_wholes } else { by_groups }
    }

    /// The shuffles that take lanes from any places in two vectors.
    pub fn mix(self) -> f64 {
        match self.permutes(1) {
            true => 1.0,
            false => IRREGULAR * if self.group() < self.width { 2.0 } else { 1.0 },
        }
    }

    /// The shuffles that move a vector along by so many lanes.
    fn shift(self, lanes: i64) -> f64 {
        let unit = self.machine.permuted_bytes as i64;
        match lanes % self.width {
            0 => 0.0,
            lanes if lanes * self.bytes % unit == 0 || self.group() == self.width => 1.0,
            _ => 1.75,
        }
    }

    /// The shuffles that keep one in `stride` sets of `inner` lanes.
    fn thin(self, stride: i64, inner: i64) -> f64 {
        let is_regular = ((stride * inner) as u64).is_power_of_two();
        let narrow = f64::from(inner * self.bytes < 4);
        let each = match self.permutes(inner) {
            true => 1.0,
            false if is_regular => 1.0 + narrow + f64::from(self.group() < self.width),
            false => self.mix(),
        };
        (stride - 1) as f64 * each
    }

    /// The shuffles and combinations that bring interleaved windows down from so many `ways` to one.
    pub fn halvings(self, [windows, ways, inner]: [i64; 3]) -> [f64; 2] {
        let vectors = |log: u32| ((((windows * inner) << log) - 1) / self.width + 1) as f64;
        let combines: f64 = (0..ways.ilog2()).map(vectors).sum();
        let each = if (inner as u64).is_power_of_two() { self.thin(2, inner).min(2.0) } else { 2.0 * self.mix() };
        [2.0 * combines * each + windows as f64, combines]
    }

    /// The shuffles and combinations of one row of a shifted block, and the most vectors that it keeps live.
    /// It has `lines` of `length` cells on the axis, and `inner` lanes for each cell.
    pub fn shifts(self, reducer: Reducer, axis: &Axis, [lines, length, inner]: [i64; 3]) -> [f64; 3] {
        let (span, pieces) = (&axis.span, pieces(&axis.span, reducer));
        let outer = (lines - 1) * axis.reach(length);
        let vectors = |positions: i64, pitch: i64| (((outer + positions) * inner - 1) / pitch / self.width + 1) as f64;
        let view = |offset: i64, from: i64, to: i64| self.thin(to / from, inner) + self.shift(offset / to * inner);
        let (mut shuffles, mut combines) = (0.0, 0.0);
        for log in 1..=pieces[0].1 {
            let (from, to, half) = (pitch(span, log - 1), pitch(span, log), span.step << (log - 1));
            let count = vectors((axis.reach(length) - 2 * half + span.step).min(axis.data(length) + 2 * half), to);
            shuffles += count * (view(0, from, to) + view(half, from, to));
            combines += count;
        }
        let count = vectors(length * span.scale, span.scale);
        let phases = pieces.iter().map(|&(tap, log)| (tap * span.step % span.scale, log)).unique();
        shuffles += count * phases.map(|(_, log)| self.thin(span.scale / pitch(span, log), inner)).sum::<f64>();
        shuffles +=
            count * pieces.iter().map(|piece| self.shift(piece.0 * span.step / span.scale * inner)).sum::<f64>();
        combines += count * (pieces.len() - 1) as f64;
        // Lines are spread out to make room for their padding, and closed up again.
        shuffles += match lines {
            1 => [axis.data(length), length].map(|cells| self.shift(cells * inner)).iter().sum(),
            _ => (vectors(axis.data(length), 1) + count) * 1.5 * self.mix(),
        };
        let live = (axis.reach(1) * inner / self.width + i64::from(pieces[0].1) + 2) as f64;
        [shuffles, combines, live]
    }
}
