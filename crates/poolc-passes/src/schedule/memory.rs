//! How long an op waits for the tensors that are not scratch.

use super::rates::*;
use crate::vectorise::distinct_taps;
use poolc_ir::{Buffer, Func, Machine, Role, View, Window};

/// Arguments of more bytes than this are taken to be beyond a core's share of the last cache.
const LAST_CACHE_BYTES: f64 = (12 << 20) as f64;
/// So many streams are as many as help.
const ENOUGH_STREAMS: f64 = 4.0;

/// What a choice is made for: a machine, and the buffers of a function.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub machine: &'a Machine,
    pub buffers: &'a [Buffer],
}

impl Site<'_> {
    /// An empty function in which a rewrite can be tried.
    pub fn trial(self) -> Func {
        Func { buffers: self.buffers.to_vec(), ..Func::default() }
    }

    /// The bytes of the arguments.
    pub fn traffic(self) -> f64 {
        let arguments = self.buffers.iter().filter(|buffer| buffer.role != Role::Scratch);
        arguments.map(|buffer| buffer.len as f64 * buffer.dtype.bytes() as f64).sum()
    }

    /// The cycles for each byte of an argument, if it is read in so many streams at once.
    pub fn rate(self, streams: f64) -> f64 {
        let line = match self.traffic() {
            bytes if bytes <= self.machine.l2_bytes as f64 => NEAR_LINE,
            bytes if bytes <= LAST_CACHE_BYTES => FAR_LINE,
            _ => FAR_LINE + DISTANT_LINE / streams.min(ENOUGH_STREAMS),
        };
        line / Machine::LINE_BYTES as f64
    }

    /// The bytes of one cell of those of these tensors that are arguments.
    pub fn argument_bytes<'v>(self, views: impl IntoIterator<Item = &'v View>) -> f64 {
        // A trial adds only scratch.
        let buffers = views.into_iter().filter_map(|view| self.buffers.get(view.buffer.0 as usize));
        buffers.filter(|buffer| buffer.role != Role::Scratch).map(|buffer| buffer.dtype.bytes() as f64).sum()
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

/// The time of work that computes while it waits for memory: little more than the longer of the two.
pub fn overlap(compute: f64, memory: f64) -> f64 {
    (compute.powi(3) + memory.powi(3)).cbrt()
}
