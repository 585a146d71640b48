//! How long an op waits for the tensors that are not scratch.

use super::rates::*;
use crate::vectorise::distinct_taps;
use poolc_ir::pool::gcd;
use poolc_ir::{Buffer, Func, Machine, Output, Role, View, Window};

/// Arguments of more bytes than this are taken to be beyond a core's share of the last cache.
pub const LAST_CACHE_BYTES: usize = 12 << 20;
/// So many streams are as many as help.
const ENOUGH_STREAMS: f64 = 4.0;

/// L1 caches have at least this many ways, each of a page.
const WAYS: f64 = 8.0;
pub const PAGE_BYTES: i64 = Machine::PAGE_BYTES as i64;

/// What a choice is made for: a machine, and the buffers of a function.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub machine: &'a Machine,
    pub buffers: &'a [Buffer],
}

fn bytes(buffer: &Buffer) -> f64 {
    buffer.len as f64 * buffer.dtype.bytes() as f64
}

impl Site<'_> {
    /// An empty function in which a rewrite can be tried.
    pub fn trial(self) -> Func {
        Func { buffers: self.buffers.to_vec(), ..Func::default() }
    }

    /// The bytes of the arguments.
    pub fn traffic(self) -> f64 {
        self.buffers.iter().filter(|buffer| buffer.role != Role::Scratch).map(bytes).sum()
    }

    /// Whether the arguments are beyond the caches.
    pub fn is_distant(self) -> bool {
        self.traffic() > LAST_CACHE_BYTES as f64
    }

    /// The bytes of the outputs.
    pub fn written(self) -> f64 {
        self.buffers.iter().filter(|buffer| buffer.role == Role::Out).map(bytes).sum()
    }

    /// Whether the outputs would leave the caches before a caller could read them there.
    pub fn is_streamed(self) -> bool {
        self.machine.takes_hints() && self.written().max(self.traffic() / 2.0) > LAST_CACHE_BYTES as f64
    }

    /// Whether the stores of an op can go past the caches. Its rows must be whole lines of an output.
    pub fn is_target_streamed(self, window: &Window) -> bool {
        let Some(Output { view, .. }) = window.outputs.first().filter(|_| self.is_streamed()) else { return false };
        let buffer = self.buffers.get(view.buffer.0 as usize).filter(|buffer| buffer.role == Role::Out);
        let mut pitches = view.strides.iter().zip(&window.region.size).filter(|axis| *axis.0 != 1 && *axis.1 > 1);
        buffer.is_some_and(|buffer| pitches.all(|axis| axis.0 % buffer.cells_in(Machine::LINE_BYTES as i64) == 0))
    }

    /// The cycles for each byte of an argument, if it is read in so many streams at once.
    pub fn rate(self, streams: f64) -> f64 {
        let line = match self.traffic() {
            bytes if bytes <= self.machine.l2_bytes as f64 => NEAR_LINE,
            _ if self.is_distant() => FAR_LINE + DISTANT_LINE / streams.min(ENOUGH_STREAMS),
            _ => FAR_LINE,
        };
        line / Machine::LINE_BYTES as f64
    }

    /// What a separate piece of an argument costs, as bytes fetched in vain, given that cost in the caches.
    pub fn piece_bytes(self, near_bytes: f64) -> f64 {
        near_bytes * if self.is_distant() { DISTANT_PIECE } else { 1.0 }
    }

    /// The bytes of one cell of those of these tensors that are arguments.
    pub fn argument_bytes<'v>(self, views: impl IntoIterator<Item = &'v View>) -> f64 {
        // A trial adds only scratch.
        let buffers = views.into_iter().filter_map(|view| self.buffers.get(view.buffer.0 as usize));
        buffers.filter(|buffer| buffer.role != Role::Scratch).map(|buffer| buffer.dtype.bytes() as f64).sum()
    }

    /// Whether an op reads a view in which no two cells are adjacent.
    pub fn is_sparse(self, window: &Window) -> bool {
        let has_gaps = |view: &View| self.buffers.get(view.buffer.0 as usize).is_some_and(|buffer| buffer.has_gaps);
        let mut sources = window.terms.iter().flat_map(|term| &term.sources);
        sources.any(|view| has_gaps(view) && view.strides.iter().all(|stride| stride.abs() != 1))
    }

    /// The bytes of arguments that an op reads and writes.
    pub fn moved(self, window: &Window) -> f64 {
        let read = window.terms.first().map_or(0.0, |term| {
            let strides = |axis: usize| term.sources.iter().any(|view| view.strides[axis] != 0);
            let axes = (0..term.taps.len()).filter(|&axis| strides(axis));
            let cells = axes.map(|axis| distinct_taps(&term.taps[axis].span, window.region.size[axis]) as f64);
            cells.product::<f64>() * self.argument_bytes(&term.sources)
        });
        let own = window.outputs.iter().map(|output| &output.view).chain(&window.extras);
        (read + window.region.cells() as f64 * self.argument_bytes(own)).min(self.traffic())
    }
}

/// The separate rows of a tensor that one register block touches.
pub struct Rows {
    pub count: f64,
    /// In each.
    cells: f64,
    /// The bytes from any row to any other are a multiple of this, modulo a page.
    grain: i64,
    /// How many places in a page they start at, if none of those coincide.
    places: f64,
}

impl Rows {
    pub fn new(cells: f64) -> Self {
        Self { count: 1.0, cells, grain: PAGE_BYTES, places: 1.0 }
    }

    /// Each row becomes `times` of them, `stride` elements apart. Rows that nearly touch count as one.
    pub fn repeat(&mut self, times: f64, stride: i64, bytes: i64) {
        if times > 1.0 && (stride as f64).abs() > (2.0 * self.cells).max(Machine::LINE_BYTES as f64 / bytes as f64) {
            self.count *= times;
            let grain = gcd(PAGE_BYTES, stride.saturating_abs().saturating_mul(bytes));
            (self.grain, self.places) = (self.grain.min(grain), self.places * times.min((PAGE_BYTES / grain) as f64));
        }
    }

    /// The lanes of a row are `stride` elements apart, which makes `times` rows of it if that is beyond a line.
    pub fn split(&mut self, times: f64, stride: i64, bytes: i64) {
        if stride.saturating_abs().saturating_mul(bytes) > Machine::LINE_BYTES as i64 {
            self.cells = 1.0;
            self.repeat(times, stride, bytes);
        }
    }

    /// Whether some of them are whole pages apart.
    pub fn share_places(&self) -> bool {
        self.count > self.places.min((PAGE_BYTES / self.grain) as f64)
    }

    /// How many of them share a set of L1.
    pub fn crowd(&self) -> f64 {
        self.count / self.places.min((PAGE_BYTES / self.grain.max(Machine::LINE_BYTES as i64)) as f64)
    }

    /// The share of them that their sets of L1 cannot keep, if `others` rows share a set.
    pub fn evicted(&self, others: f64) -> f64 {
        (1.0 - WAYS / (self.crowd() + others)).max(0.0)
    }

    /// What each line loses if a block takes one from each row in turn. Many rows in one set thrash it, and many rows
    /// beyond the caches keep memory from serving any of them in a run.
    pub fn thrashing(&self, site: Site) -> f64 {
        let beyond = |rows: f64, most: f64| (rows / most - 1.0).max(0.0);
        let scattered = if site.is_distant() { beyond(self.count, SERVED_ROWS).min(2.0) } else { 0.0 };
        beyond(self.crowd(), THRASHING_ROWS) * THRASHING + scattered * UNSERVED
    }

    /// The time that it loses to the prefetcher and to crowded sets, in cache lines.
    pub fn lost(&self, site: Site, others: f64) -> f64 {
        let each = if site.is_distant() { DISTANT_ROW } else { NEAR_ROW };
        (self.count - FOLLOWED_ROWS).max(0.0) * each + self.count * self.evicted(others) * CONFLICT
    }
}

/// The time of work that computes while it waits for memory: little more than the longer of the two.
pub fn overlap(compute: f64, memory: f64) -> f64 {
    (compute.powi(3) + memory.powi(3)).cbrt()
}
