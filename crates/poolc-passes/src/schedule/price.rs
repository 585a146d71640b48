//! The cost model's core: the cycles that a window op takes with a given register block.

use super::axis::{Axis, Cut};
use super::lanes::Vector;
use super::memory::{Site, overlap};
use super::rates::*;
use super::row::Lanes;
use super::work::{stalled, work};
use crate::legalise::is_packable;
use crate::scope::Scope;
use crate::vectorise::{MOST_CELLS, lane_count, narrows, widest, with_counts};
use poolc_ir::{Expr, Formula, Machine, Term, View, Window};
use smallvec::SmallVec;
use std::ops::Range;

/// For constants and temporaries.
const SPARE_REGISTERS: f64 = 3.0;

pub struct Model<'a> {
    pub site: Site<'a>,
    pub machine: &'a Machine,
    pub window: &'a Window,
    pub axes: Vec<Axis>,
    pub width: i64,
    /// Of an element of the source, of the reducer's tuple and of the target.
    pub bytes: [i64; 3],
    /// Whether a strided source may be widened without shuffles, and whether results are best narrowed in pairs.
    pub is_packable: bool,
    narrows: bool,
    /// The taps of all terms, over those of the first.
    terms: f64,
    /// Cycles for each tap's map, each combination and each result's finishes.
    map: f64,
    pub combine: f64,
    finish: f64,
    /// Cycles for each block, whatever its size.
    block: f64,
    /// The stores for each vector of results.
    pub stores: f64,
    /// 2 for twins, whose vectors are loaded and stored in halves, and else 1.
    twins: f64,
    /// The bytes of arguments that it reads and writes.
    moved: f64,
    /// Cycles for a cache line of the source and of the target, which are 0 for scratch.
    pub lines: [f64; 2],
}

impl<'a> Model<'a> {
    /// With a `machine` of half the site's width, the op is one of two twins.
    pub fn new(site: Site<'a>, machine: &'a Machine, window: &'a Window, scope: &Scope) -> Self {
        let twins = (site.machine.vector_bytes / machine.vector_bytes) as f64;
        let width = lane_count(window, machine);
        let taps = |term: &Term| term.taps.iter().map(|taps| taps.span.most_taps().max(1) as f64).product::<f64>();
        // A span narrower than its divisor misses some rows. It saves nothing along the lanes.
        let share = |term: &Term| {
            let rows = term.taps.iter().rev().skip(1).map(|taps| taps.span);
            rows.map(|span| ((span.end - span.start) as f64 / span.divisor as f64).min(1.0)).product::<f64>()
        };
        let all_taps: f64 = window.terms.iter().map(|term| taps(term) * share(term)).sum();
        let parts = |finish: &Formula| (width * widest(finish)).div_ceil(machine.vector_bytes) as f64;
        let extras = window.extras.len() as f64 * LOAD;
        // Most blocks are inside, where every tap counts.
        let inside = |finish| with_counts(finish, |dtype, _, taps| Some(dtype.encode_int(taps.span.most_taps())));
        let finishes: SmallVec<[_; 2]> = window.outputs.iter().map(|output| inside(&output.finish)).collect();
        let mut maps = window.terms.iter().flat_map(|term| &term.map.nodes);
        let source = maps.find(|node| matches!(node.1, Expr::Param(_))).map(|node| node.0);
        let target = finishes.first().map(|finish| finish.dtype_of(finish.results[0]));
        let dtypes = [source, window.empty.first().map(|component| component.0), target];
        let line =
            |view: Option<&View>| site.argument_bytes(view).min(1.0) * site.rate(1.0) * Machine::LINE_BYTES as f64;
        let views =
            [window.terms.first().and_then(|term| term.sources.first()), window.outputs.first().map(|to| &to.view)];
        let checks = window.outputs.iter().any(|output| output.finish.results.len() > 1);
        let aims = window.terms.iter().any(|term| term.map.names_target());
        Self {
            block: BLOCK + f64::from(checks) * CHECKED_BLOCK + f64::from(aims) * AIMED_BLOCK,
            axes: (0..window.region.rank()).map(|axis| Axis::new(window, scope, axis)).collect(),
            width: width as i64,
            bytes: dtypes.map(|dtype| dtype.map_or(1, |dtype| dtype.bytes() as i64)),
            is_packable: source.is_some_and(is_packable),
            narrows: narrows(window, machine),
            terms: window.terms.first().map_or(0.0, |first| all_taps / (taps(first) * share(first)).max(1.0)),
            map: window.terms.first().map_or(0.0, |term| work(&term.map)),
            combine: work(&window.reducer.combine(&window.dtypes(), true)),
            finish: finishes.iter().map(|finish| (work(finish) + extras) * parts(finish)).sum(),
            stores: finishes.iter().map(parts).sum(),
            moved: site.moved(window) * twins,
            twins,
            lines: views.map(line),
            site,
            machine,
            window,
        }
    }

    pub fn vector(&self, bytes: i64) -> Vector<'_> {
        Vector { machine: self.machine, width: self.width, bytes, is_sparse: false, is_packable: false }
    }

    pub fn cells(&self, axes: Range<usize>) -> i64 {
        self.window.region.cells_on(axes)
    }

    /// The cycles of the whole op, in blocks with these lanes and a cut on each axis.
    pub fn cycles(&self, lanes: &Lanes, cuts: &[Cut]) -> f64 {
        let fits =
            cuts.iter().fold(1i64, |cells, cut| cells.saturating_mul(cut.length)) <= MOST_CELLS / self.twins as i64;
        let Some(row) = fits.then(|| self.row(lanes, cuts)).flatten() else { return f64::INFINITY };
        let block = self.tally(lanes, cuts, &row);
        let registers = self.machine.vector_registers as f64 - SPARE_REGISTERS;
        let spilt = (1.0 - registers / (block.live * self.window.empty.len() as f64)).max(0.0) / block.streams;
        let reducing = (block.combines * self.combine + row.shifting * block.rows) * (1.0 + spilt * SPILL / ARITHMETIC);
        let [map, finish] = [self.map, self.finish].map(|work| stalled(work, row.stored * block.rows));
        let joining = (self.twins - 1.0) * JOINING;
        let taps = (block.loads * ((lanes.shuffle + joining) * block.regathers + map) + reducing) * self.terms;
        let lone = if self.narrows { row.stored % 2.0 * LONE_NARROWING } else { 0.0 };
        let results =
            block.rows * (row.stored * (finish + joining + (self.terms - 1.0).max(0.0) * self.combine) + lone);
        let loading = block.loads * block.regathers * lanes.load * self.terms * self.twins;
        // Carries without a register go to memory and back at every turn.
        let respilt = if block.tap_loops > 0.0 { block.loads * spilt } else { 0.0 };
        let storing = row.stored * block.rows * lanes.store * self.twins;
        let misses = self.misses(lanes, cuts, &row, block.tap_loops > 0.0);
        let accesses = overlap(loading + respilt * LOAD, storing + respilt * STORE) + misses.cycles * self.twins;
        let along_row = if row.count >= 2.0 { ROW_LOOP / row.count } else { 0.0 };
        let looping = self.block + along_row + block.tap_loops * TAP_LOOP;
        let compute = block.count * (overlap(taps + results, accesses) + looping);

        let copies: f64 = cuts.iter().map(|cut| cut.copies).product();
        let written_out = (block.written_loads / block.loads).min(1.0);
        let code = copies * ((taps + loading) * written_out + results + storing) / ARITHMETIC / LONG_CODE;
        let waste = if block.tap_loops > 0.0 || misses.rows > STRIP_ROWS { self.waste(lanes, cuts) } else { 1.0 };
        let waste = if self.site.is_distant() && self.goes_to_and_fro(lanes) { waste.max(TO_AND_FRO) } else { waste };
        let streams = if misses.rows > MOST_ROWS { 1.0 } else { self.streams(lanes, cuts) * block.streams };
        overlap(compute, (self.moved * waste + misses.fetched) * self.site.rate(streams)) * (1.0 + code * code.sqrt())
    }
}
