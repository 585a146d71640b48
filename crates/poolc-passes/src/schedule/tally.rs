//! Counts the loads, combinations and live values of a register block.

use super::axis::Cut;
use super::price::Model;
use super::row::{Lanes, Row};
use super::{SHORTEST_STREAM, UNROLL};
use crate::vectorise::{LOOP_LOADS, axis_of_streams, overlaps, streams};

/// A loop over taps, with the taps that it leaves over, has about this many loads at least.
const LEAST_LOOP_LOADS: f64 = 24.0;

/// What one block does.
#[derive(Default)]
pub struct Tally {
    /// How many of them cover the op.
    pub count: f64,
    pub rows: f64,
    pub loads: f64,
    pub combines: f64,
    /// The most partial results that it holds at once.
    pub live: f64,
    /// How often it enters a loop over taps, and how many loads its code then holds.
    pub tap_loops: f64,
    pub written_loads: f64,
    /// How many times over it gathers, if such a loop parts the taps that would have shared a gather.
    pub regathers: f64,
    /// In how many streams that loop reads.
    pub streams: f64,
}

impl Model<'_> {
    /// In how many streams a block that is one row of so many cells reads its taps.
    pub fn tap_streams(&self, cells: i64) -> i64 {
        let term = self.window.terms.first();
        let parted = term.and_then(|term| axis_of_streams(self.window.reducer, term, cells, self.bytes[0]));
        parted.map_or(1, |(axis, bytes)| streams(self.axes[axis].taps, bytes, SHORTEST_STREAM.into()))
    }

    /// Builds a block up from one row, from the innermost axis out, as the vectoriser will.
    pub fn tally(&self, lanes: &Lanes, cuts: &[Cut], row: &Row) -> Tally {
        let is_shifted = lanes.shifted.is_some();
        let budget = f64::from(UNROLL) * if is_shifted && lanes.ways.is_none() { row.loaded } else { row.parts };
        let (count, loads) = (row.count, row.loaded);
        let mut block = Tally {
            count,
            loads,
            rows: 1.0,
            regathers: 1.0,
            streams: 1.0,
            written_loads: f64::INFINITY,
            ..Tally::default()
        };
        let mut side_by_side = 1.0;
        if lanes.ways.is_some() && loads * cuts.iter().map(|cut| cut.outputs).product::<f64>() > budget {
            (block.tap_loops, block.written_loads) = (row.parts, row.parts * LEAST_LOOP_LOADS);
        }
        for (n, (cut, axis)) in cuts.iter().zip(&self.axes).enumerate().rev().filter(|at| Some(at.0) != lanes.shifted) {
            let rows_outside: f64 = cuts[..n].iter().map(|cut| cut.outputs).product();
            if block.tap_loops > 0.0 {
                block.tap_loops *= if axis.taps > 1 { cut.inputs } else { 1.0 };
            } else if axis.taps > 1 && block.loads * cut.inputs * rows_outside > budget {
                // Its loop carries every result, and its code is that of a few taps.
                block.tap_loops = row.parts;
                if axis.source_stride == 1 && lanes.shuffle > 0.0 {
                    let group = self.vector(self.bytes[0]).group() as f64;
                    block.regathers = (block.loads * rows_outside * group / LOOP_LOADS as f64).clamp(1.0, group);
                }
                if block.rows * rows_outside * cut.outputs == 1.0 {
                    block.streams = self.tap_streams(cuts.iter().map(|cut| cut.length).product()) as f64;
                }
                // The loads of streams fold into their combinations, which halves their code.
                let rows = rows_outside * cut.outputs * (block.streams / 2.0).max(2.0);
                block.written_loads = (block.loads * rows).max(LEAST_LOOP_LOADS);
                block.live = block.live.max(row.loaded * block.rows * rows_outside * cut.outputs.min(2.0));
            }
            if cut.is_moving && !lanes.axes.contains(&n) {
                // Its loops go outside those of the axes with one tap, and carry all their rows.
                let single = cuts.iter().zip(&self.axes).filter(|(cut, axis)| axis.taps == 1 && !cut.is_moving);
                block.live = block.live.max(row.loaded * single.map(|(cut, _)| cut.outputs).product::<f64>());
            }
            if cut.inputs < axis.taps as f64 * cut.outputs {
                let shared = (axis.taps as f64).min(cut.outputs + 1.0) * if is_shifted { 1.0 } else { row.live };
                block.live = block.live.max(shared * side_by_side);
            }
            side_by_side *= if overlaps(&axis.span) { cut.outputs } else { 1.0 };
            block.combines = block.combines * cut.inputs + cut.combines * block.rows * row.loaded;
            (block.loads, block.rows) = (block.loads * cut.inputs, block.rows * cut.outputs);
            block.count *= if lanes.axes.contains(&n) { 1.0 } else { axis.size as f64 / cut.outputs };
        }
        block.live += if is_shifted { row.live * side_by_side } else { 0.0 };
        block
    }
}
