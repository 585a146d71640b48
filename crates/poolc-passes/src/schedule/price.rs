//! The cost model's core: the cycles that a window op takes with a given register block.

use super::axis::{Axis, Cut};
use super::lanes::{Vector, offsets};
use super::memory::{Site, overlap};
use super::rates::*;
use super::{SHORTEST_STREAM, UNROLL};
use crate::clean::weave::{LONG_CHAIN, WOVEN_CHAINS};
use crate::scope::Scope;
use crate::vectorise::{
    LOOP_LOADS, MOST_CELLS, MOST_SOURCE_VECTORS, abreast, interleaved_axis, lane_count, overlaps, reorders,
    streamed_axis, streams, widest, with_counts,
};
use poolc_ir::pool::gcd;
use poolc_ir::{Binary, Expr, Formula, Machine, Span, Term, Unary, View, Window};
use smallvec::SmallVec;
use std::ops::Range;

/// For constants and temporaries.
const SPARE_REGISTERS: f64 = 3.0;
/// A loop over taps, with the taps that it leaves over, has about this many loads at least.
const LEAST_LOOP_LOADS: f64 = 24.0;

/// One choice of lane axes.
pub struct Lanes {
    pub axes: Range<usize>,
    /// The cells of all its axes but the first, which are never cut.
    pub inner: i64,
    pub shifted: Option<usize>,
    /// Into how many lanes each window of the shifted axis is dealt, if it is interleaved.
    pub ways: Option<i64>,
    /// See [`Model::across`].
    pub across: Option<(usize, i64)>,
    /// Cycles to load a vector, to shuffle it into place, and to store one.
    load: f64,
    shuffle: f64,
    store: f64,
}

/// One row of a block, in vectors.
pub struct Row {
    /// How many of them cover the lane axes.
    count: f64,
    pub loaded: f64,
    pub stored: f64,
    live: f64,
    /// The cycles to reduce it along the lanes, if it is shifted.
    shifting: f64,
    /// Into how many parts it falls that each have their own loops over taps.
    parts: f64,
}

/// What one block does.
#[derive(Default)]
struct Tally {
    /// How many of them cover the op.
    count: f64,
    rows: f64,
    loads: f64,
    combines: f64,
    /// The most partial results that it holds at once.
    live: f64,
    /// How often it enters a loop over taps, and how many loads its code then holds.
    tap_loops: f64,
    written_loads: f64,
    /// How many times over it gathers, if such a loop parts the taps that would have shared a gather.
    regathers: f64,
    /// In how many streams that loop reads.
    streams: f64,
}

pub struct Model<'a> {
    pub site: Site<'a>,
    pub machine: &'a Machine,
    pub window: &'a Window,
    pub axes: Vec<Axis>,
    pub width: i64,
    /// Of an element of the source, of the reducer's tuple and of the target.
    pub bytes: [i64; 3],
    /// The taps of all terms, over those of the first.
    terms: f64,
    /// Cycles for each tap's map, each combination and each result's finishes.
    map: f64,
    combine: f64,
    finish: f64,
    /// The stores for each vector of results.
    stores: f64,
    /// The bytes of arguments that it reads and writes.
    moved: f64,
    /// Cycles for a cache line of the source and of the target, which are 0 for scratch.
    pub lines: [f64; 2],
}

/// The cycles of the ops of a formula that stay in the inner loop.
pub fn work(formula: &Formula) -> f64 {
    let mut varies: SmallVec<[bool; 32]> = SmallVec::new();
    for (_, expr) in &formula.nodes {
        let is_source = matches!(expr, Expr::Param(_) | Expr::Position(_) | Expr::Target(_));
        varies.push(is_source || expr.operands().iter().any(|operand| varies[operand.0 as usize]));
    }
    let cycles = |expr: &Expr| match expr {
        Expr::Param(_) | Expr::Unary(Unary::Bitcast, _) => 0.0,
        Expr::Unary(Unary::Convert, _) => CONVERSION,
        Expr::Unary(Unary::Sqrt, _) | Expr::Binary(Binary::Div, ..) => DIVISION,
        _ => ARITHMETIC,
    };
    formula.nodes.iter().zip(varies).filter(|node| node.1).map(|(node, _)| cycles(&node.1)).sum()
}

/// Whether a formula of so many cycles waits for itself, unless it is woven with others.
pub fn is_long(work: f64) -> bool {
    work > DIVISION + *LONG_CHAIN.start() as f64 * ARITHMETIC
}

/// The cycles of a formula in a block with so many vectors of results.
pub fn stalled(work: f64, vectors: f64) -> f64 {
    if is_long(work) && vectors < WOVEN_CHAINS as f64 { work * UNWOVEN } else { work }
}

impl<'a> Model<'a> {
    pub fn new(site: Site<'a>, window: &'a Window, scope: &Scope) -> Self {
        let machine = site.machine;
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
        Self {
            axes: (0..window.region.rank()).map(|axis| Axis::new(window, scope, axis)).collect(),
            width: width as i64,
            bytes: dtypes.map(|dtype| dtype.map_or(1, |dtype| dtype.bytes() as i64)),
            terms: window.terms.first().map_or(0.0, |first| all_taps / (taps(first) * share(first)).max(1.0)),
            map: window.terms.first().map_or(0.0, |term| work(&term.map)),
            combine: work(&window.reducer.combine(&window.dtypes(), true)),
            finish: finishes.iter().map(|finish| (work(finish) + extras) * parts(finish)).sum(),
            stores: finishes.iter().map(parts).sum(),
            moved: site.moved(window),
            lines: views.map(line),
            site,
            machine,
            window,
        }
    }

    fn vector(&self, bytes: i64) -> Vector<'_> {
        Vector { machine: self.machine, width: self.width, bytes, is_sparse: false }
    }

    pub fn cells(&self, axes: Range<usize>) -> i64 {
        self.window.region.cells_on(axes)
    }

    /// The axis that a shifted block with these lane axes interleaves, and in how many ways.
    pub fn interleaved(&self, axes: Range<usize>) -> Option<(usize, i64)> {
        interleaved_axis(self.window, axes, self.width)
    }

    /// The axis, from `first` on, whose rows lie side by side in the source once those inside it are whole. Also how many
    /// of its cells make up whole `group`s of such rows, which share the loads of a transposition.
    fn across(&self, first: usize, group: i64) -> Option<(usize, i64)> {
        let mut inner = 1;
        for (n, axis) in self.axes.iter().enumerate().skip(first).rev().filter(|(_, axis)| axis.size > 1) {
            if axis.source_stride != inner || axis.span != Span::SAME {
                break;
            }
            if axis.size.saturating_mul(inner) >= group {
                let whole = group / gcd(group, inner);
                return Some((n, axis.size.min(if whole * inner <= 4 * group { whole } else { group / inner + 1 })));
            }
            inner *= axis.size;
        }
        None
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
        let across = self.across(range.end, group);
        let adjacent = if across.is_some() { adjacent.max(group) } else { adjacent };
        let vector = Vector { is_sparse: self.site.is_sparse(self.window), ..self.vector(self.bytes[0]) };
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

    /// The cycles of the whole op, in blocks with these lanes and a cut on each axis.
    pub fn cycles(&self, lanes: &Lanes, cuts: &[Cut]) -> f64 {
        let fits = cuts.iter().fold(1i64, |cells, cut| cells.saturating_mul(cut.length)) <= MOST_CELLS;
        let Some(row) = fits.then(|| self.row(lanes, cuts)).flatten() else { return f64::INFINITY };
        let block = self.tally(lanes, cuts, &row);
        let registers = self.machine.vector_registers as f64 - SPARE_REGISTERS;
        let spilt = (1.0 - registers / (block.live * self.window.empty.len() as f64)).max(0.0) / block.streams;
        let reducing = (block.combines * self.combine + row.shifting * block.rows) * (1.0 + spilt * SPILL / ARITHMETIC);
        let [map, finish] = [self.map, self.finish].map(|work| stalled(work, row.stored * block.rows));
        let taps = (block.loads * (lanes.shuffle * block.regathers + map) + reducing) * self.terms;
        let results = row.stored * block.rows * (finish + (self.terms - 1.0).max(0.0) * self.combine);
        let loading = block.loads * block.regathers * lanes.load * self.terms;
        // Carries without a register go to memory and back at every turn.
        let respilt = if block.tap_loops > 0.0 { block.loads * spilt } else { 0.0 };
        let storing = row.stored * block.rows * lanes.store;
        let [misses, rows] = self.misses(lanes, cuts, &row);
        let accesses = overlap(loading + respilt * LOAD, storing + respilt * STORE) + misses;
        let along_row = if row.count >= 2.0 { ROW_LOOP / row.count } else { 0.0 };
        let looping = BLOCK + along_row + block.tap_loops * TAP_LOOP;
        let compute = block.count * (overlap(taps + results, accesses) + looping);

        let copies: f64 = cuts.iter().map(|cut| cut.copies).product();
        let written_out = (block.written_loads / block.loads).min(1.0);
        let code = copies * ((taps + loading) * written_out + results + storing) / ARITHMETIC / LONG_CODE;
        let waste = if block.tap_loops > 0.0 { self.waste(lanes, cuts) } else { 1.0 };
        let streams = if rows > MOST_ROWS { 1.0 } else { self.streams(cuts) * block.streams };
        overlap(compute, self.moved * self.site.rate(streams) * waste) * (1.0 + code * code.sqrt())
    }

    /// `None` if the row is too long to be shifted.
    fn row(&self, lanes: &Lanes, cuts: &[Cut]) -> Option<Row> {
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

    /// In how many streams a block that is one row of so many cells reads its taps.
    pub fn tap_streams(&self, cells: i64) -> i64 {
        let term = self.window.terms.first();
        let streamed = term.and_then(|term| streamed_axis(self.window.reducer, term, cells, self.bytes[0]));
        streamed.map_or(1, |(axis, bytes)| streams(self.axes[axis].taps, bytes, SHORTEST_STREAM.into()))
    }

    /// Builds a block up from one row, from the innermost axis out, as the vectoriser will.
    fn tally(&self, lanes: &Lanes, cuts: &[Cut], row: &Row) -> Tally {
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
