//! What the shape of a register block does to its wait for memory.

use super::axis::{Axis, Cut};
use super::memory::{PAGE_BYTES, Rows};
use super::price::Model;
use super::rates::*;
use super::row::{Lanes, Row};
use itertools::Itertools;
use poolc_ir::Machine;

pub struct Misses {
    /// How long a block waits for its arguments.
    pub cycles: f64,
    /// How many separate rows it reads.
    pub rows: f64,
    /// The bytes of the target that are fetched only because this block's stores cannot be streamed.
    pub fetched: f64,
}

impl Model<'_> {
    /// A loop over taps that takes only a piece of each row fetches some of what lies beside it, long before its turn.
    /// It fetches more if it cuts lines, or if the rows crowd into so few sets that prefetches evict each other.
    pub fn waste(&self, lanes: &Lanes, cuts: &[Cut]) -> f64 {
        let Some(first) = lanes.axes.clone().next() else { return 1.0 };
        let (cells, is_cut) = match lanes.shifted {
            None => (cuts[first].length * lanes.inner, cuts[first].length < self.axes[first].size),
            // Each interleaved window has its own loop.
            Some(n) if lanes.ways.is_some() => {
                let has_rows = self.axes[..n].iter().any(|axis| axis.taps > 1);
                (self.axes[n].taps.saturating_mul(self.cells(n + 1..lanes.axes.end)), has_rows && self.axes[n].size > 1)
            }
            Some(_) => return 1.0,
        };
        let piece = cells.saturating_mul(self.bytes[0]);
        let line = Machine::LINE_BYTES as i64;
        let mut pitches =
            self.axes.iter().filter(|axis| axis.taps > 1).map(|axis| axis.source_stride.wrapping_mul(self.bytes[0]));
        let is_tidy = piece % line == 0 && pitches.all(|pitch| pitch % line == 0 && pitch % (PAGE_BYTES / 2) != 0);
        let beside = self.site.piece_bytes(if is_tidy { TIDY_PIECE_BYTES } else { PIECE_BYTES });
        if is_cut { 1.0 + beside / piece as f64 } else { 1.0 }
    }

    /// Whether a block takes short pieces from many rows of one page in turn, in a way that no prefetch puts in order.
    /// Its windows are then interleaved one after the other, or its lanes run across small planes.
    pub fn goes_to_and_fro(&self, lanes: &Lanes) -> bool {
        let pitch = |axis: &Axis| axis.source_stride.saturating_abs().saturating_mul(self.bytes[0]);
        let is_near = |axis: &Axis| (Machine::LINE_BYTES as i64 + 1..PAGE_BYTES).contains(&pitch(axis));
        match (lanes.shifted.filter(|_| lanes.ways.is_some()), &self.axes[lanes.axes.clone()]) {
            (Some(n), _) => {
                self.axes[n].size > 1 && self.axes[..n].iter().any(|axis| axis.taps > FEW_ROWS && is_near(axis))
            }
            (None, [planes]) => is_near(planes) && self.axes[lanes.axes.end..].iter().any(|axis| axis.taps > 1),
            _ => false,
        }
    }

    /// Whether a block that reduces two axes outside its lanes dwells on each row, before it turns to the next.
    fn takes_turns(&self, lanes: &Lanes, cuts: &[Cut]) -> bool {
        let mut tapped = self.axes.iter().positions(|axis| axis.taps > 1);
        let Some(inner) = tapped.next_back().filter(|&n| n < lanes.axes.start) else { return false };
        let reach = |n: usize| self.axes[n].reach(cuts[n].length) as f64;
        let [read, pitch] = [(inner..cuts.len()).map(reach).product(), (self.axes[inner].source_stride as f64).abs()]
            .map(|cells| cells * self.bytes[0] as f64);
        let is_wide = pitch < PAGE_BYTES as f64 && reach(inner) * pitch > WIDEST_TURN;
        tapped.next().is_some() && (read > LONGEST_TURN || is_wide)
    }

    /// How many pages of the source a block advances through at once.
    pub fn streams(&self, lanes: &Lanes, cuts: &[Cut]) -> f64 {
        if self.takes_turns(lanes, cuts) {
            return 1.0;
        }
        let is_apart = |cells: i64| cells.saturating_abs().saturating_mul(self.bytes[0]) >= PAGE_BYTES;
        // A block that takes pieces of several rows of one page goes to and fro, and further planes make that worse.
        let is_cut = |n: usize| cuts[n].length < self.axes[n].size;
        let mut rows = self.axes.iter().positions(|axis| axis.taps > 1 && !is_apart(axis.source_stride));
        let zigzags = rows.any(|n| (n + 1..cuts.len()).any(is_cut));
        let on_axis = |(cut, axis): (&Cut, &Axis)| match axis.span.step {
            _ if zigzags && axis.taps == 1 => 1.0,
            step if step >= axis.size && is_apart(axis.source_stride.saturating_mul(step)) => axis.taps as f64,
            _ if is_apart(axis.source_stride) => cut.length as f64 * axis.span.scale.min(axis.taps) as f64,
            _ => 1.0,
        };
        cuts.iter().zip(&self.axes).map(on_axis).product()
    }

    /// The lines that a block writes in vain. It leaves those of a transposed target unfinished, and the blocks that
    /// finish them come only after a sweep of the inner axes.
    fn rewritten(&self, cuts: &[Cut]) -> f64 {
        let Some(n) = self.axes.iter().position(|axis| axis.target_stride == 1 && axis.size > 1) else { return 0.0 };
        let (mut swept, mut rows) = (Rows::new(cuts[n].length as f64), 1.0);
        for (cut, axis) in cuts.iter().zip(&self.axes).skip(n + 1) {
            swept.repeat(axis.size as f64, axis.target_stride, self.bytes[2]);
            rows *= cut.length as f64;
        }
        let filled = (cuts[n].length * self.bytes[2]) as f64 / Machine::LINE_BYTES as f64;
        if cuts[n].length < self.axes[n].size { rows * (1.0 - filled).max(0.0) * swept.evicted(0.0) } else { 0.0 }
    }

    pub fn misses(&self, lanes: &Lanes, cuts: &[Cut], row: &Row, has_tap_loop: bool) -> Misses {
        let [mut reads, mut writes] = [row.loaded, row.stored].map(|vectors| Rows::new(vectors * self.width as f64));
        let (mut fetched, mut needed) = (row.loaded, row.loaded);
        for (n, (cut, axis)) in cuts.iter().zip(&self.axes).enumerate() {
            let stride = axis.source_stride.saturating_abs().saturating_mul(self.bytes[0]);
            if !lanes.axes.contains(&n) {
                // The block before on this axis has read what the two share, and it may still be there.
                let is_resident = reads.count * cut.inputs * stride as f64 <= self.machine.l1_bytes as f64 * KEPT_SHARE;
                let fresh = cut.inputs.min(cut.outputs * axis.span.scale as f64 / axis.span.divisor as f64);
                (fetched, needed) = (fetched * if is_resident { fresh } else { cut.inputs }, needed * fresh);
                let apart = if cut.length == 1 { axis.span.step } else { 1 };
                reads.repeat(cut.inputs, axis.source_stride.saturating_mul(apart), self.bytes[0]);
                writes.repeat(cut.outputs, axis.target_stride, self.bytes[2]);
            } else if n + 1 == lanes.axes.end || self.cells(n + 1..lanes.axes.end) == 1 {
                reads.split(cut.length as f64, axis.source_stride, self.bytes[0]);
                writes.split(cut.length as f64, axis.target_stride, self.bytes[2]);
            } else if stride >= self.machine.vector_bytes as i64 {
                (fetched, needed) = (fetched * cut.inputs, needed * cut.inputs);
                reads.repeat(cut.inputs, axis.source_stride, self.bytes[0]);
            }
        }
        let again = if self.lines[0] > 0.0 { (fetched - needed) * REFETCH } else { 0.0 };
        // Rows that are read and rows that are written sweep through the sets, and so meet.
        let lost = [reads.lost(self.site, writes.crowd() - 1.0), writes.lost(self.site, reads.crowd() - 1.0)];
        // A loop over taps finishes with a few rows before it starts on the next.
        let read = reads.count * row.loaded * (self.width * self.bytes[0]) as f64 / Machine::LINE_BYTES as f64;
        let thrashing = if has_tap_loop { 0.0 } else { read * reads.thrashing(self.site) };
        let lines = row.stored * (self.width * self.bytes[2]) as f64 / Machine::LINE_BYTES as f64;
        // A small target's share of the traffic is below what this model can tell.
        let may_stream = self.site.is_target_streamed(self.window) && 8.0 * self.site.written() > self.site.traffic();
        let is_streamed = may_stream && lines >= 1.0 && lines.fract() == 0.0 && !writes.share_places();
        let is_scattered = is_streamed && writes.count > STREAMED_ROWS && lines < STREAMED_LINES;
        let scattering = if is_scattered { writes.count * lines * SCATTERED_STREAM } else { 0.0 };
        Misses {
            cycles: again
                + (fetched * FETCH + lost[0] + thrashing) * self.lines[0]
                + (lost[1] + scattering + self.rewritten(cuts) * CONFLICT) * self.lines[1],
            rows: reads.count,
            fetched: if may_stream && !is_streamed { self.site.written() * STREAMED } else { 0.0 },
        }
    }
}
