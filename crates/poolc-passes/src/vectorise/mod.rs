//! Vectorisation: each register block becomes straight-line vector code, with loops only over long runs of taps.
//!
//! The cells of the block's lane axes are flattened and dealt into vectors, so a vector may span rows or planes.
//! Every lane's address is worked out here, and [`crate::legalise`] later finds a cheap way to load them. Taps that
//! fall outside the data are left out or masked at compile time wherever [`crate::elide`] has fixed a block's place.
//! Elsewhere they become loop bounds, and a block whose lanes would disagree about them is computed cell by cell.
//! Only uneven windows have a way round that: see [`drift`].

mod across;
mod checks;
mod drift;
mod formula;
mod interleave;
mod lanes;
mod narrow;
mod reduce;
mod reorder;
mod results;
mod shifts;
mod taps;
pub mod twins;

use crate::emit::{Emitter, access};
use crate::scope::{Scope, rewrite};
use crate::{Error, Scheduler};
use checks::Checks;
use formula::Cells;
use itertools::Itertools;
use lanes::Lanes;
use poolc_ir::{Expr, Formula, Func, Machine, Op, Type, Value, View, Window};
use smallvec::SmallVec;

pub use drift::can_drift;
pub use formula::with_counts;
pub use interleave::{Interleaving, interleaved_axis};
pub use narrow::narrows;
pub use shifts::{MOST_SOURCE_VECTORS, pieces, pitch, reorders, shifted_axis};
pub use taps::{LOOP_LOADS, axis_of_streams, distinct_taps, overlaps, streams};

/// No register block may hold more cells than this, nor a function more values, whatever the schedule says.
pub const MOST_CELLS: i64 = 1 << 13;
const MOST_VALUES: usize = 1 << 20;

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    let (machine, unroll, shortest_stream) = (scheduler.machine, scheduler.unroll(), scheduler.shortest_stream());
    let mut checks = Checks::new(&machine);
    rewrite(func, |func, scope, op| match op {
        Op::Window(window) if window.region.cells() == 0 => Ok(vec![]),
        Op::Window(window) if window.lanes.is_none() => {
            Err(Error::Declined("vectorise needs the blocks of jam".into()))
        }
        Op::Window(window) if window.region.cells() > MOST_CELLS || func.types.len() > MOST_VALUES => {
            Err(Error::Limit(format!("a schedule may ask for blocks of {MOST_CELLS} cells, and {MOST_VALUES} values")))
        }
        Op::Window(window) => {
            let mut expand = |func: &mut Func, window: &Window, machine: Machine| {
                let (most, interleaving) = (lane_count(window, &machine), Interleaving::of(window, scope, &machine));
                let mut lanes = match &interleaving {
                    Some(interleaving) => Lanes::deal(window, scope, &machine, most..=most, Some(interleaving.axis)),
                    None => Lanes::deal(window, scope, &machine, shifts::fewest_lanes(window).min(most)..=most, None),
                };
                narrow::alternate(&mut lanes, func, window, &machine);
                let lanes = &lanes;
                let (code, scope) = (Emitter { func, ops: vec![] }, scope.clone());
                let combiners = &[false, true].map(|has_data| window.reducer.combine(&window.dtypes(), has_data));
                let mut block = Block { code, window, scope, lanes, combiners, machine, unroll, shortest_stream };
                block.expand(interleaving.as_ref(), &mut checks);
                checks.record(&mut block.code);
                block.code.ops
            };
            Ok(match twins::half_of(&machine).and_then(|half| Some((half, twins::of(&window)?))) {
                Some((half, pair)) => twins::expand(func, &pair, |func, twin| expand(func, twin, half)),
                None => expand(func, &window, machine),
            })
        }
        other => Ok(vec![other]),
    })?;
    checks.test(func);
    Ok(())
}

/// As many lanes as a register holds of the widest type before the finishes.
pub fn lane_count(window: &Window, machine: &Machine) -> usize {
    let maps = window.terms.iter().map(|term| widest(&term.map));
    machine.vector_bytes / maps.chain(window.empty.iter().map(|component| component.0.bytes())).max().unwrap_or(1)
}

/// The vectors of one cache line are computed together, since rows a power of two apart soon evict each other.
pub fn abreast(machine: &Machine) -> usize {
    Machine::LINE_BYTES / machine.vector_bytes
}

/// In bytes.
pub fn widest(formula: &Formula) -> usize {
    formula.nodes.iter().map(|node| node.0.bytes()).max().unwrap_or(1)
}

/// A reducer's tuple, as vectors.
type Tuple = SmallVec<[Value; 2]>;

/// A register block being expanded.
struct Block<'a> {
    code: Emitter<'a>,
    window: &'a Window,
    scope: Scope,
    lanes: &'a Lanes,
    /// The reducer, for an earlier tuple that may lack data and for one that does not.
    combiners: &'a [Formula; 2],
    machine: Machine,
    unroll: i64,
    shortest_stream: i64,
}

impl Block<'_> {
    fn expand(&mut self, interleaving: Option<&Interleaving>, checks: &mut Checks) {
        let (window, lanes) = (self.window, self.lanes);
        let mut reduced = vec![None; lanes.rows.len() * lanes.vectors.len()];
        let is_shifted = window.lanes.as_ref().is_some_and(|lanes| lanes.is_shifted);
        for term in &window.terms {
            let later = match interleaving {
                Some(interleaving) => self.reduce_by_interleaving(interleaving),
                None => is_shifted.then(|| self.reduce_by_shifts(term)).flatten().unwrap_or_else(|| self.reduce(term)),
            };
            reduced = self.combine(&reduced, &later);
        }
        // Rows whose windows overlap share partial results, so they are finished side by side. All else is finished in
        // turn, which keeps few values live.
        let shares = |axis: &usize| window.terms.iter().any(|term| overlaps(&term.taps[*axis].span));
        let apart = (0..window.region.rank()).filter(|axis| !shares(axis)).collect_vec();
        let strand = |row: &[i64]| apart.iter().fold(0, |strand, &axis| strand * window.region.size[axis] + row[axis]);
        // A vector that is wide for the sake of its taps only repeats its cells past these lanes.
        let used = lanes.width.min(lanes.homes().len().next_power_of_two());
        let together = if is_shifted && !narrows(window, &self.machine) { 1 } else { abreast(&self.machine) };
        let cells = (0..lanes.vectors.len()).cartesian_product(lanes.rows.iter().enumerate());
        for (vector, (row, shift)) in cells.sorted_by_key(|(vector, row)| (strand(row.1), vector / together, row.0)) {
            let tuple = self.or_empty(&reduced[row * lanes.vectors.len() + vector]);
            let base: Vec<_> =
                window.region.origin.iter().zip(shift).map(|(origin, &by)| origin.clone() + by).collect();
            let present = lanes.filled(&lanes.vectors[vector]);
            for output in &window.outputs {
                let shifts = |lane: usize, axis: usize| lanes.coordinate(lanes.vectors[vector][lane], axis);
                let all = Cells { base: &base, axes: &lanes.axes, present: &present, shift: &shifts, targets: None };
                let finish = self.specialise(&output.finish, &all);
                // A finish that widens works on a part of the vector at a time.
                let width = used.min(self.machine.vector_bytes / widest(&finish));
                for (part, cells) in lanes.vectors[vector].chunks(width).take(used / width).enumerate() {
                    let shifts = |lane: usize, axis: usize| lanes.coordinate(cells[lane], axis);
                    let cells = Cells { present: &present[part * width..][..width], shift: &shifts, ..all };
                    let mut params: SmallVec<[Value; 4]> =
                        tuple.iter().map(|&value| self.part(value, part, width)).collect();
                    params.extend(window.extras.iter().map(|view| self.load(view, &cells)));
                    let results = self.apply(&finish, &params, &cells);
                    results[1..].iter().for_each(|&check| checks.add(&mut self.code, check, cells.present));
                    let target =
                        access(output.view.buffer, &output.view.address(&base), &cells.offsets(&output.view.strides));
                    self.code.ops.push(Op::Store(target, results[0]));
                }
            }
        }
    }

    fn part(&mut self, value: Value, part: usize, lanes: usize) -> Value {
        let ty = self.code.func.type_of(value);
        if ty.lanes == lanes { value } else { self.code.emit(Type { lanes, ..ty }, Expr::Part(value, part)) }
    }

    fn load(&mut self, view: &View, cells: &Cells) -> Value {
        let ty = Type::new(self.code.func.buffer(view.buffer).dtype, cells.present.len());
        self.code.emit(ty, Expr::Load(access(view.buffer, &view.address(cells.base), &cells.offsets(&view.strides))))
    }
}
