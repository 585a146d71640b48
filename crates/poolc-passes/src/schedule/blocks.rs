//! The cost model's core: the cycles that a window op takes with a given register block, and the block that takes fewest.

use super::{Block, Peel};
use crate::scope::Scope;
use crate::vectorise::{distinct_taps, lane_count, widest};
use poolc_ir::pool::gcd;
use poolc_ir::{Edge, Expr, Formula, Machine, Span, Type, Window};
use smallvec::SmallVec;

pub const PEEL: Peel = Peel { rows: 8, lanes: 48 };
pub const UNROLL: u16 = 160;

// Cycles, as reciprocal throughputs that are added up: units overlap, so these are shares and not latencies.
const LOAD: f64 = 0.55;
/// On top of `LOAD`, for a vector that the block meets for the first time and that may be beyond L1.
const FETCH: f64 = 0.35;
const STORE: f64 = 1.0;
const ARITHMETIC: f64 = 0.35;
const SHUFFLE: f64 = 0.45;
const BLOCK: f64 = 2.0;
const TAP_LOOP: f64 = 5.0;
/// Code this long, in ops, counts as twice as slow: it takes time to compile, and falls out of the decoder's cache.
const LONG_CODE: f64 = 5000.0;
/// An axis up to this long may be unrolled whole, which fixes the place of every cell on it.
const SHORT_AXIS: i64 = 24;

/// What matters about one axis of an op.
struct Axis {
    size: i64,
    span: Span,
    /// How many taps of a cell exist, at most.
    taps: i64,
    /// How many cells lose taps, at each end.
    border: [i64; 2],
    source_stride: i64,
    target_stride: i64,
}

/// One way to cut an axis into blocks.
#[derive(Clone, Copy)]
struct Cut {
    length: i64,
    blocks: f64,
    /// For one block: the sets of vectors that go in, those that come out, and the combinations between.
    inputs: f64,
    outputs: f64,
    combines: f64,
    /// How many copies of the block's code the axis needs.
    copies: f64,
    is_moving: bool,
}

/// One choice of lane axes.
struct Lanes {
    range: [usize; 2],
    /// The cells of all its axes but the first, which are never cut.
    inner: i64,
    /// Cycles to load a vector and to store one.
    load: f64,
    store: f64,
}

struct Model<'a> {
    machine: &'a Machine,
    window: &'a Window,
    axes: Vec<Axis>,
    width: i64,
    /// The taps of all terms, over those of the first.
    terms: f64,
    /// Cycles for each tap's map, each combination and each result's finishes.
    map: f64,
    combine: f64,
    finish: f64,
}

/// The best block, and about how many cycles the op takes with it.
pub fn best(machine: &Machine, window: &Window, scope: &Scope) -> (Block, f64) {
    let model = Model::new(machine, window, scope);
    let rank = model.axes.len();
    let mut best = (Block { size: vec![1; rank], lanes: [rank, rank], shifted: false }, f64::INFINITY);
    let mut inner = 1;
    for axis in (0..rank).rev().filter(|&axis| axis + 1 == rank || model.axes[axis].size > 1) {
        if inner <= 8 * model.width {
            model.improve(&model.lanes([axis, rank], inner), &mut best);
        }
        // Lanes across an outer axis need gathers, which pay only if the inner axes cannot be vectorised well.
        if inner > 1 && (inner < 4 * model.width || best.1.is_infinite()) {
            model.improve(&model.lanes([axis, axis + 1], 1), &mut best);
        }
        inner = model.axes[axis].size.saturating_mul(inner);
    }
    if best.1.is_infinite() {
        model.improve(&model.lanes([rank, rank], 1), &mut best);
    }
    best
}

/// The ops of a formula that stay in the inner loop.
fn work(formula: &Formula) -> f64 {
    let mut varies: SmallVec<[bool; 32]> = SmallVec::new();
    for (_, expr) in &formula.nodes {
        let is_source = matches!(expr, Expr::Param(_) | Expr::Position(_));
        varies.push(is_source || expr.operands().iter().any(|operand| varies[operand.0 as usize]));
    }
    let is_work = |(node, varies): (&(_, Expr), bool)| varies && !matches!(node.1, Expr::Param(_));
    formula.nodes.iter().zip(varies).filter(|&pair| is_work(pair)).count() as f64 * ARITHMETIC
}

impl Axis {
    fn new(window: &Window, scope: &Scope, axis: usize) -> Self {
        let (size, origin) = (window.region.size[axis], scope.interval(&window.region.origin[axis]));
        let term = window.terms.first();
        let span = term.map_or(Span::SAME, |term| term.taps[axis].span);
        let cells = match term.map(|term| &term.taps[axis].edge) {
            Some(Edge::Clip(cells)) => i128::from(cells.start)..i128::from(cells.end),
            Some(Edge::Fold(_, extent)) => 0..i128::from(*extent),
            _ => i64::MIN.into()..i64::MAX.into(),
        };
        let [scale, start, end, divisor] = [span.scale, span.start, span.end, span.divisor].map(i128::from);
        let low = (cells.start * divisor - start + scale - 1).div_euclid(scale) - origin.min;
        let high = origin.max + i128::from(size) - 1 - ((cells.end + 1) * divisor - end - 1).div_euclid(scale);
        // Cells that lose all their taps are alike, unless the border folds.
        let is_fold = term.is_some_and(|term| matches!(term.taps[axis].edge, Edge::Fold(..)));
        let most = if is_fold { i64::MAX.into() } else { (end - start) / scale + 1 };
        Self {
            size,
            span,
            taps: i128::from(span.most_taps()).min(cells.end - cells.start).max(1) as i64,
            border: [low, high].map(|cells| cells.clamp(0, most) as i64),
            source_stride: term.and_then(|term| term.sources.first()).map_or(0, |view| view.strides[axis]),
            target_stride: window.outputs.first().map_or(0, |output| output.view.strides[axis]),
        }
    }

    /// `most_pieces` is how far the axis may be peeled.
    fn cut(&self, length: i64, most_pieces: usize) -> Cut {
        let blocks = (self.size - 1) / length + 1;
        let border: i64 = self.border.iter().map(|cells| (cells.min(&self.size) + length - 1) / length).sum();
        let ragged = i64::from(self.size % length > 0 && self.border[1] == 0);
        let is_aligned = length.saturating_mul(self.span.scale) % self.span.divisor == 0;
        let pieces = if is_aligned { blocks.min(border + 1 + ragged) } else { blocks };
        let is_moving = pieces > most_pieces as i64;
        let (taps, rows) = (self.taps as f64, length as f64);
        let shared = distinct_taps(&self.span, length).min(self.taps.saturating_mul(length)) as f64;
        let lost =
            if blocks == 1 { ((self.border[0] + self.border[1]) as f64).min(shared - taps).max(0.0) } else { 0.0 };
        let moving = if !is_moving {
            0.0
        } else if is_aligned {
            (border as f64 / blocks as f64).min(1.0)
        } else {
            1.0
        };
        let inputs = (shared - lost) * (1.0 - moving) + (taps + TAP_LOOP) * rows * moving;
        let combines = (rows * (taps - 1.0)).min(inputs + 1.5 * rows - 2.0).max(0.0);
        let copies = if is_moving { 3.0 } else { pieces as f64 };
        Cut { length, blocks: self.size as f64 / rows, inputs, outputs: rows, combines, copies, is_moving }
    }

    /// As a lane axis, each vector takes all the taps.
    fn lane_cut(&self, length: i64) -> Cut {
        let taps = self.taps as f64;
        Cut { inputs: taps, outputs: 1.0, combines: taps - 1.0, ..self.cut(length, PEEL.lanes) }
    }

    fn row_cuts(&self, may_jam: bool) -> SmallVec<[Cut; 8]> {
        let overlaps = distinct_taps(&self.span, 4) < self.taps.saturating_mul(4);
        let period = self.span.divisor;
        let lengths: &[i64] = if overlaps {
            &[1, 2, 3, 4, 6, 8, 12]
        } else if may_jam {
            &[1, 2, 4]
        } else {
            &[1]
        };
        let mut lengths: SmallVec<[i64; 8]> =
            lengths.iter().map(|length| length * period).filter(|&length| length < self.size.min(SHORT_AXIS)).collect();
        lengths.extend((self.size <= SHORT_AXIS && (overlaps || self.size <= 4 || period > 1)).then_some(self.size));
        lengths.extend((period > 1 || lengths.is_empty()).then_some(1));
        lengths.into_iter().map(|length| self.cut(length, PEEL.rows)).collect()
    }
}

impl<'a> Model<'a> {
    fn new(machine: &'a Machine, window: &'a Window, scope: &Scope) -> Self {
        let width = lane_count(window, machine);
        let taps =
            |term: &poolc_ir::Term| term.taps.iter().map(|taps| taps.span.most_taps().max(1) as f64).product::<f64>();
        let parts = |finish: &Formula| (width * widest(finish)).div_ceil(machine.vector_bytes) as f64;
        let extras = window.extras.len() as f64 * LOAD;
        Self {
            axes: (0..window.region.rank()).map(|axis| Axis::new(window, scope, axis)).collect(),
            width: width as i64,
            terms: window.terms.first().map_or(0.0, |first| window.terms.iter().map(taps).sum::<f64>() / taps(first)),
            map: window.terms.first().map_or(0.0, |term| work(&term.map)),
            combine: work(&window.reducer.combine(&window.dtypes(), true)),
            finish: window.outputs.iter().map(|output| (work(&output.finish) + extras) * parts(&output.finish)).sum(),
            machine,
            window,
        }
    }

    fn lanes(&self, range: [usize; 2], inner: i64) -> Lanes {
        let axes = &self.axes[range[0]..range[1]];
        let width = self.width.min(axes.iter().fold(1i64, |cells, axis| cells.saturating_mul(axis.size)));
        // The offsets of the lanes of a few vectors, laid end to end.
        let sample = |offset: &dyn Fn(&Axis, i64) -> i64| -> SmallVec<[i64; 64]> {
            let cell = |mut cell: i64| {
                axes.iter().rev().fold(0i64, |sum, axis| {
                    let at = cell % axis.size;
                    cell /= axis.size;
                    sum.wrapping_add(offset(axis, at))
                })
            };
            let cells = axes.first().map_or(1, |axis| axis.size.saturating_mul(inner));
            (0..cells.min(if inner > 1 { 64 } else { width })).map(cell).collect()
        };
        let source =
            sample(&|axis, at| (at.wrapping_mul(axis.span.scale) / axis.span.divisor).wrapping_mul(axis.source_stride));
        let target = sample(&|axis, at| at.wrapping_mul(axis.target_stride));
        let breaks = |offsets: &[i64]| {
            offsets.windows(2).filter(|pair| pair[1] != pair[0].wrapping_add(1)).count() as f64 / offsets.len() as f64
        };
        let is_whole_runs = |offsets: &[i64], run: i64| offsets.chunks(run as usize).all(|run| breaks(run) == 0.0);
        let streams = self.window.terms.first().map_or(0, |term| term.sources.len()) as f64;
        let stores: f64 = self
            .window
            .outputs
            .iter()
            .map(|output| (self.width as usize * widest(&output.finish)).div_ceil(self.machine.vector_bytes) as f64)
            .sum();
        let run =
            (0..=self.width.ilog2()).rev().map(|log| 1 << log).find(|&run| is_whole_runs(&target, run)).unwrap_or(1);
        let halves = if width < self.width { 2.0 } else { 1.0 };
        Lanes {
            range,
            inner,
            load: streams * if is_whole_runs(&source, self.width) { LOAD * halves } else { self.gather(&source) },
            store: stores * STORE * (self.width as f64 / run as f64 * 1.2 - 0.2).max(halves),
        }
    }

    /// Cycles for a vector whose lanes are at these offsets, as legalisation will load it.
    fn gather(&self, offsets: &[i64]) -> f64 {
        let mut nodes = self.window.terms.iter().flat_map(|term| &term.map.nodes);
        let source = nodes.find(|node| matches!(node.1, Expr::Param(_)));
        let bytes = source.map_or(4, |node| node.0.bytes()) as i64;
        let group = self.width.min(Type::GROUP_BYTES as i64 / bytes);
        let count = |lanes: &[i64]| {
            let mut start = lanes[0];
            1 + lanes
                .iter()
                .filter(|&&at| {
                    !(0..group).contains(&at.wrapping_sub(start)) && {
                        start = at;
                        true
                    }
                })
                .count()
        };
        let chunks = offsets.chunks(group as usize).map(count).max().unwrap_or(1) as f64;
        let stride = offsets.get(1).map_or(1, |second| second.wrapping_sub(offsets[0]).saturating_abs());
        let is_regular = offsets.windows(2).take(group as usize).all(|pair| pair[1].wrapping_sub(pair[0]) == stride);
        let adjacent =
            self.axes.iter().filter(|axis| axis.source_stride == 1 && axis.span.step == 1).map(|axis| axis.taps).max();
        let sharers = match is_regular && (stride >= group || (stride as u64).is_power_of_two()) {
            true => {
                let (taps, most) = (adjacent.unwrap_or(1), stride.clamp(1, group));
                taps as f64 / ((taps - 1) / most + 1) as f64
            }
            false => 1.0,
        };
        let shuffles = match sharers > 1.0 {
            true => (chunks - 1.0).min(chunks * chunks.log2() / sharers) + if bytes < 4 { 1.0 } else { 0.0 },
            false => (chunks - 1.0).max(0.5) * if bytes < 4 { 3.0 } else { 1.5 },
        };
        let groups = (self.width / group) as f64;
        chunks / sharers * (groups * LOAD + (groups - 1.0) * ARITHMETIC) + shuffles * SHUFFLE
    }

    /// Tries the blocks that have these lanes.
    fn improve(&self, lanes: &Lanes, best: &mut (Block, f64)) {
        let [first, end] = lanes.range;
        let nearest_row = (0..self.axes.len())
            .rev()
            .find(|&axis| !(first..end).contains(&axis) && self.axes[axis].size > 1 && self.axes[axis].taps == 1);
        let options = |(n, axis): (usize, &Axis)| match n {
            _ if n == first && n < end => self.lane_cuts(axis, lanes.inner),
            _ if (first..end).contains(&n) => SmallVec::from_slice(&[axis.lane_cut(axis.size)]),
            _ => axis.row_cuts(Some(n) == nearest_row),
        };
        let options: SmallVec<[_; 6]> = self.axes.iter().enumerate().map(options).collect();
        if options.iter().any(|cuts| cuts.is_empty()) {
            return;
        }
        // Axes interact only through registers and code size, so improving one at a time soon settles.
        let mut cuts: SmallVec<[Cut; 6]> = options.iter().map(|cuts| cuts[0]).collect();
        let mut least = self.cycles(lanes, &cuts);
        for axis in (0..2).flat_map(|_| 0..options.len()).filter(|&axis| options[axis].len() > 1) {
            for &option in &options[axis] {
                let previous = std::mem::replace(&mut cuts[axis], option);
                let cycles = self.cycles(lanes, &cuts);
                (least, cuts[axis]) = if cycles < least { (cycles, option) } else { (least, previous) };
            }
        }
        if least < best.1 {
            *best = (Block { size: cuts.iter().map(|cut| cut.length).collect(), lanes: lanes.range, shifted: false }, least);
        }
    }

    /// Lengths for the first lane axis that fill whole vectors.
    fn lane_cuts(&self, axis: &Axis, inner: i64) -> SmallVec<[Cut; 8]> {
        let whole = self.width / gcd(self.width, inner);
        let unit = whole / gcd(whole, axis.span.divisor) * axis.span.divisor;
        let most = (32 * self.width / inner).max(1);
        let lengths =
            [1, 2, 3, 4, 6, 8].map(|units| unit.saturating_mul(units)).into_iter().filter(|&length| length < axis.size);
        let lengths = lengths.chain([axis.size]).filter(|&length| {
            length <= most || (length == axis.size && inner == 1 && axis.span.divisor > 1 && length <= 128 * self.width)
        });
        lengths.map(|length| axis.lane_cut(length)).filter(|cut| !cut.is_moving).collect()
    }

    fn cycles(&self, lanes: &Lanes, cuts: &[Cut]) -> f64 {
        let first = lanes.range[0];
        let (vectors, all_vectors) = match self.axes.get(first).filter(|_| first < lanes.range[1]) {
            Some(axis) => {
                let vectors = |length: i64| ((length * lanes.inner + self.width - 1) / self.width) as f64;
                let (length, full) = (cuts[first].length, (axis.size / cuts[first].length) as f64);
                (vectors(length), full * vectors(length) + vectors(axis.size % length))
            }
            None => (1.0, 1.0),
        };
        let (mut loads, mut fetched, mut outputs, mut combines) = (vectors, vectors, vectors, 0.0);
        let (mut blocks, mut copies, mut live, mut unrolled) = (all_vectors / vectors, 1.0, 1.0f64, None);
        let mut entries = 1.0;
        for (n, (cut, axis)) in cuts.iter().zip(&self.axes).enumerate().rev() {
            let is_lane = (first..lanes.range[1]).contains(&n);
            let rows_outside: f64 = cuts[..n].iter().map(|cut| cut.outputs).product();
            if unrolled.is_some() {
                entries *= if axis.taps > 1 { cut.inputs } else { 1.0 };
            } else if axis.taps > 1
                && (loads * cut.inputs * rows_outside > f64::from(UNROLL) || cut.is_moving && axis.span.divisor > 1)
            {
                // Its loop carries every result, and its code is that of a few taps.
                unrolled = Some((loads * rows_outside * (2.0 * cut.outputs)).max(24.0));
                live = live.max(outputs * rows_outside);
            }
            if cut.inputs < axis.taps as f64 * cut.outputs {
                live = live.max((axis.taps as f64).min(cut.outputs + 1.0) * outputs / vectors);
            }
            combines = combines * cut.inputs + cut.combines * outputs;
            (loads, outputs) = (loads * cut.inputs, outputs * cut.outputs);
            fetched *= if is_lane && axis.source_stride.abs() < self.width { 1.0 } else { cut.inputs };
            blocks *= if is_lane { 1.0 } else { cut.blocks };
            copies *= cut.copies;
        }
        let spilt =
            (live * self.window.empty.len() as f64 + 3.0 - self.machine.vector_registers as f64).max(0.0) / live;
        let taps = loads * (lanes.load + self.map) + fetched * FETCH + combines * self.combine * (1.0 + 3.0 * spilt);
        let taps = taps * self.terms + (self.terms - 1.0).max(0.0) * outputs * self.combine;
        let results = outputs * (self.finish + lanes.store);
        // Many short streams at once use neither whole cache lines nor the prefetcher well.
        let bytes = vectors * self.machine.vector_bytes as f64;
        let scattered = (fetched - 8.0 * vectors).max(0.0) * (16.0 / bytes);
        let block = taps + results + scattered + BLOCK + unrolled.map_or(0.0, |_| TAP_LOOP * entries);
        let code = copies * (taps * unrolled.map_or(1.0, |some: f64| (some / loads).min(1.0)) + results) / ARITHMETIC;
        blocks * block * (1.0 + code / LONG_CODE)
    }
}
