//! The cost model's core: the cycles that a window op takes with a given register block, and the best block.

use super::axis::{Axis, Cut, Cuts};
use super::lanes::{Vector, offsets};
use super::memory::{PAGE_BYTES, Rows, Site, overlap};
use super::rates::*;
use super::{Block, UNROLL};
use crate::scope::Scope;
use crate::vectorise::{
    MOST_CELLS, MOST_SOURCE_VECTORS, abreast, lane_count, overlaps, shifted_axis, widest, with_counts,
};
use poolc_ir::{Binary, Expr, Formula, Machine, Span, Term, Unary, View, Window};
use smallvec::SmallVec;
use std::ops::Range;

/// One choice of lane axes.
struct Lanes {
    axes: Range<usize>,
    /// The cells of all its axes but the first, which are never cut.
    inner: i64,
    shifted: Option<usize>,
    /// An axis whose rows lie side by side in the source, and how many of them share the loads of a transposition.
    across: Option<(usize, i64)>,
    /// Cycles to load a vector, to shuffle it into place, and to store one.
    load: f64,
    shuffle: f64,
    store: f64,
}

struct Model<'a> {
    site: Site<'a>,
    machine: &'a Machine,
    window: &'a Window,
    axes: Vec<Axis>,
    width: i64,
    /// Of an element of the source, of the reducer's tuple and of the target.
    bytes: [i64; 3],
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
    lines: [f64; 2],
}

/// The best block, and about how many cycles the op takes with it.
pub fn best(site: Site, window: &Window, scope: &Scope) -> (Block, f64) {
    let model = Model::new(site, window, scope);
    let rank = model.axes.len();
    let mut best = (Block { size: vec![1; rank], lanes: [rank, rank], shifted: false }, f64::INFINITY);
    let mut inner = 1;
    for axis in (0..rank).rev().filter(|&axis| axis + 1 == rank || model.axes[axis].size > 1) {
        if inner <= 8 * model.width {
            model.improve(&model.lanes(axis..rank, inner, None), &mut best);
            if let Some(shifted) = model.shifted_axis(axis..rank) {
                model.improve(&model.lanes(axis..rank, inner, Some(shifted)), &mut best);
            }
        }
        // Lanes across an outer axis need gathers, which pay only if the inner axes cannot be vectorised well.
        let is_uneven = model.axes[axis + 1..].iter().any(|axis| axis.span.divisor > 1 && axis.taps > 4 * model.width);
        let is_stored_along = model.axes[axis].target_stride == 1;
        if inner > 1 && (inner < 4 * model.width || is_uneven || is_stored_along || best.1.is_infinite()) {
            model.improve(&model.lanes(axis..axis + 1, 1, None), &mut best);
        }
        inner = model.axes[axis].size.saturating_mul(inner);
    }
    if best.1.is_infinite() {
        model.improve(&model.lanes(rank..rank, 1, None), &mut best);
    }
    best
}

/// The cycles of the ops of a formula that stay in the inner loop.
pub fn work(formula: &Formula) -> f64 {
    let mut varies: SmallVec<[bool; 32]> = SmallVec::new();
    for (_, expr) in &formula.nodes {
        let is_source = matches!(expr, Expr::Param(_) | Expr::Position(_));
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

impl<'a> Model<'a> {
    fn new(site: Site<'a>, window: &'a Window, scope: &Scope) -> Self {
        let machine = site.machine;
        let width = lane_count(window, machine);
        let taps = |term: &Term| term.taps.iter().map(|taps| taps.span.most_taps().max(1) as f64).product::<f64>();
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
            terms: window.terms.first().map_or(0.0, |first| window.terms.iter().map(taps).sum::<f64>() / taps(first)),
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
        Vector { machine: self.machine, width: self.width, bytes }
    }

    fn cells(&self, axes: Range<usize>) -> i64 {
        self.axes[axes].iter().fold(1, |cells, axis| cells.saturating_mul(axis.size))
    }

    /// Shifts are worth trying where neighbouring cells share a vector, and one window spans only a few.
    fn shifted_axis(&self, axes: Range<usize>) -> Option<usize> {
        let lane_axes = axes.clone().filter(|&axis| self.axes[axis].size > 1);
        let shifted = shifted_axis(self.window.reducer, self.window.terms.first()?, lane_axes)?;
        let (axis, inner) = (&self.axes[shifted], self.cells(shifted + 1..axes.end));
        let reach = axis.reach(1).max(axis.span.scale).saturating_mul(inner);
        (inner < 2 * self.width && inner != self.width && reach <= 16 * self.width).then_some(shifted)
    }

    fn lanes(&self, range: Range<usize>, inner: i64, shifted: Option<usize>) -> Lanes {
        let count = if inner > 1 { inner + self.width } else { self.width };
        let mut sources: SmallVec<[Axis; 6]> = SmallVec::from_slice(&self.axes);
        if let Some(axis) = shifted.map(|axis| &mut sources[axis]) {
            (axis.size, axis.span, axis.taps) = (axis.data(axis.size), Span::SAME, 1);
        }
        let source = offsets(&sources[range.clone()], count, |axis, at| {
            (at.wrapping_mul(axis.span.scale) / axis.span.divisor).wrapping_mul(axis.source_stride)
        });
        let target = offsets(&self.axes[range.clone()], count, |axis, at| at.wrapping_mul(axis.target_stride));
        let moves = |n: usize| !range.contains(&n) && self.axes[n].size > 1;
        let source_strides = sources.iter().enumerate().filter(|(n, axis)| moves(*n) || axis.taps > 1);
        let target_strides = (0..sources.len()).filter(|&n| moves(n)).map(|n| self.axes[n].target_stride);
        let adjacent = sources.iter().filter(|axis| axis.source_stride == 1 && axis.span.step == 1);
        let adjacent = adjacent.map(|axis| axis.taps).max().unwrap_or(1);
        let group = self.vector(self.bytes[0]).group();
        let is_across = |axis: &Axis| axis.source_stride == 1 && axis.span == Span::SAME && axis.size >= group;
        let across = (range.end..sources.len()).find(|&n| is_across(&sources[n])).map(|n| (n, group));
        let adjacent = adjacent.max(across.map_or(1, |across| across.1));
        let load = self.vector(self.bytes[0]).load(&source, source_strides.map(|axis| axis.1.source_stride), adjacent);
        let tensors = self.window.terms.first().map_or(0, |term| term.sources.len()) as f64;
        Lanes {
            load: load[0] * tensors,
            shuffle: load[1] * tensors,
            store: self.vector(self.bytes[2]).store(&target, target_strides) + (self.stores - 1.0) * STORE,
            axes: range,
            inner,
            shifted,
            across,
        }
    }

    /// Tries the blocks that have these lanes.
    fn improve(&self, lanes: &Lanes, best: &mut (Block, f64)) {
        let is_plain_row = |&axis: &usize| self.axes[axis].size > 1 && self.axes[axis].taps == 1;
        let nearest_row = (0..self.axes.len()).filter(|axis| !lanes.axes.contains(axis)).rfind(is_plain_row);
        let vectors: &[i64] = if lanes.shifted.is_some() { &[2, 4, 8, 12, 16, 24] } else { &[1, 2, 3, 4, 6, 8] };
        let options = |(n, axis): (usize, &Axis)| match lanes.axes.contains(&n) {
            true if n == lanes.axes.start => axis.lane_cuts(self.width, lanes.inner, vectors),
            true => Cuts::from_slice(&[axis.lane_cut(axis.size)]),
            false => match lanes.across {
                Some((across, rows)) if across == n => Cuts::from_slice(&[axis.row_cut(rows)]),
                _ => axis.row_cuts(Some(n) == nearest_row),
            },
        };
        let options: SmallVec<[_; 6]> = self.axes.iter().enumerate().map(options).collect();
        if options.iter().any(|cuts| cuts.is_empty()) {
            return;
        }
        // Axes interact only through registers and code size, so improving one at a time soon settles.
        let mut cuts: SmallVec<[Cut; 6]> = options.iter().map(|cuts| cuts[0]).collect();
        let mut least = self.cycles(lanes, &cuts);
        let free = (0..options.len()).filter(|&axis| options[axis].len() > 1);
        for axis in free.clone().rev().chain(free.rev()) {
            for &option in &options[axis] {
                let previous = std::mem::replace(&mut cuts[axis], option);
                let cycles = if option.length == previous.length { least } else { self.cycles(lanes, &cuts) };
                (least, cuts[axis]) = if cycles < least { (cycles, option) } else { (least, previous) };
            }
        }
        if least < best.1 {
            let (size, shifted) = (cuts.iter().map(|cut| cut.length).collect(), lanes.shifted.is_some());
            *best = (Block { size, lanes: [lanes.axes.start, lanes.axes.end], shifted }, least);
        }
    }

    fn cycles(&self, lanes: &Lanes, cuts: &[Cut]) -> f64 {
        if cuts.iter().fold(1i64, |cells, cut| cells.saturating_mul(cut.length)) > MOST_CELLS {
            return f64::INFINITY;
        }
        let fill = |cells: i64| ((cells - 1).div_euclid(self.width) + 1) as f64;
        let first = Some(lanes.axes.start).filter(|_| !lanes.axes.is_empty());
        let (length, size) = first.map_or((1, 1), |first| (cuts[first].length, self.axes[first].size));
        let vectors = fill(length * lanes.inner);
        let mut blocks = (size / length) as f64 + fill(size % length * lanes.inner) / vectors;
        let components = self.window.empty.len() as f64;

        // What one row of the block loads, and what it spends and keeps live along the lanes.
        let (mut loaded, mut along, mut held) = (vectors, 0.0, vectors.min(abreast(self.machine) as f64));
        if let Some(n) = lanes.shifted {
            let (axis, inner) = (&self.axes[n], self.cells(n + 1..lanes.axes.end));
            let shape @ [lines, length, _] = [length * lanes.inner / inner / cuts[n].length, cuts[n].length, inner];
            if (axis.reach(length) + axis.span.scale) * lines * inner > MOST_SOURCE_VECTORS * self.width {
                return f64::INFINITY;
            }
            let [shuffles, combines, live] = self.vector(self.bytes[1]).shifts(self.window.reducer, axis, shape);
            loaded = fill(lines * axis.data(length) * inner);
            (along, held) = (shuffles * components * SHUFFLE + combines * self.combine, live.min(loaded));
        }

        let budget = f64::from(UNROLL) * if lanes.shifted.is_some() { loaded } else { 1.0 };
        let (mut loads, mut rows, mut combines, mut copies) = (loaded, 1.0, 0.0, 1.0);
        let (mut live, mut abreast, mut unrolled, mut entries) = (0.0f64, 1.0, None, 1.0);
        for (n, (cut, axis)) in cuts.iter().zip(&self.axes).enumerate().rev() {
            copies *= cut.copies;
            if Some(n) == lanes.shifted {
                continue;
            }
            let rows_outside: f64 = cuts[..n].iter().map(|cut| cut.outputs).product();
            if unrolled.is_some() {
                entries *= if axis.taps > 1 { cut.inputs } else { 1.0 };
            } else if axis.taps > 1 && loads * cut.inputs * rows_outside > budget {
                // Its loop carries every result, and its code is that of a few taps.
                unrolled = Some((loads * rows_outside * (2.0 * cut.outputs)).max(24.0));
                live = live.max(loaded * rows * rows_outside * cut.outputs.min(2.0));
            }
            if cut.inputs < axis.taps as f64 * cut.outputs {
                let sharing = if lanes.shifted.is_some() { 1.0 } else { held };
                live = live.max((axis.taps as f64).min(cut.outputs + 1.0) * abreast * sharing);
            }
            abreast *= if overlaps(&axis.span) { cut.outputs } else { 1.0 };
            combines = combines * cut.inputs + cut.combines * rows * loaded;
            (loads, rows) = (loads * cut.inputs, rows * cut.outputs);
            blocks *= if lanes.axes.contains(&n) { 1.0 } else { axis.size as f64 / cut.outputs };
        }
        live += if lanes.shifted.is_some() { held * abreast } else { 0.0 };
        let spilt = (1.0 - (self.machine.vector_registers as f64 - 3.0) / (live * components)).max(0.0);
        let arithmetic = (combines * self.combine + along * rows) * (1.0 + spilt * SPILL / ARITHMETIC);
        let taps = (loads * (lanes.shuffle + self.map) + arithmetic) * self.terms;
        let results = vectors * rows * (self.finish + (self.terms - 1.0).max(0.0) * self.combine);
        let (loading, storing) = (loads * lanes.load * self.terms, vectors * rows * lanes.store);
        let overhead = BLOCK + unrolled.map_or(0.0, |_| TAP_LOOP * entries);
        let written_out = unrolled.map_or(1.0, |some: f64| (some / loads).min(1.0));
        let code = copies * ((taps + loading) * written_out + results + storing) / ARITHMETIC;
        let accesses = overlap(loading, storing) + self.misses(lanes, cuts, [loaded, vectors]);
        let compute = blocks * (overlap(taps + results, accesses) + overhead);
        overlap(compute, self.moved * self.site.rate(self.streams(cuts)))
            * (1.0 + code / LONG_CODE * (code / LONG_CODE).sqrt())
    }

    /// How many pages of the source a block advances through at once.
    fn streams(&self, cuts: &[Cut]) -> f64 {
        let is_apart = |axis: &Axis| axis.source_stride.saturating_abs().saturating_mul(self.bytes[0]) >= PAGE_BYTES;
        let apart = cuts.iter().zip(&self.axes).filter(|(_, axis)| is_apart(axis));
        apart.map(|(cut, axis)| cut.length as f64 * axis.span.scale.min(axis.taps) as f64).product()
    }

    /// The cycles that a block waits for its arguments, if each of its rows reads and writes so many vectors.
    fn misses(&self, lanes: &Lanes, cuts: &[Cut], [loaded, stored]: [f64; 2]) -> f64 {
        let [mut reads, mut writes] = [loaded, stored].map(|vectors| Rows::new(vectors * self.width as f64));
        let mut fetched = loaded;
        for (n, (cut, axis)) in cuts.iter().zip(&self.axes).enumerate() {
            let stride = axis.source_stride.saturating_abs().saturating_mul(self.bytes[0]);
            if !lanes.axes.contains(&n) {
                // The block before on this axis has read what the two share, and it may still be there.
                let is_resident = reads.count * cut.inputs * stride as f64 <= self.machine.l1_bytes as f64 / 2.0;
                let fresh = cut.outputs * axis.span.scale as f64 / axis.span.divisor as f64;
                fetched *= if is_resident { fresh.min(cut.inputs) } else { cut.inputs };
                reads.repeat(cut.inputs, axis.source_stride, self.bytes[0]);
                writes.repeat(cut.outputs, axis.target_stride, self.bytes[2]);
            } else if n + 1 == lanes.axes.end || self.cells(n + 1..lanes.axes.end) == 1 {
                reads.split(cut.length as f64, axis.source_stride, self.bytes[0]);
                writes.split(cut.length as f64, axis.target_stride, self.bytes[2]);
            } else if stride >= self.machine.vector_bytes as i64 {
                fetched *= cut.inputs;
                reads.repeat(cut.inputs, axis.source_stride, self.bytes[0]);
            }
        }
        (fetched * FETCH + reads.lost(self.bytes[0])) * self.lines[0] + writes.lost(self.bytes[2]) * self.lines[1]
    }
}
