//! Chooses the tile: small enough that scratch stays in cache and threads have tasks to share, but made of whole
//! register blocks and long rows.

use super::memory::{LAST_CACHE_BYTES, Site};
use super::rates::*;
use crate::jam::scatter::{UNROLL, axis_of_planes};
use crate::tile::Chain;
use crate::vectorise::overlaps;
use itertools::Itertools;
use poolc_ir::pool::gcd;
use poolc_ir::{Affine, Machine, Op, Region, Role, Span, Term, Var, View, Window};

/// A tile may grow this many times over to hold whole periods of a stride.
const MOST_PHASES: i64 = 16;

/// One op of the chain.
struct Stage {
    /// For each cell.
    cycles: f64,
    scratch_bytes: f64,
    /// On each axis, its cells for a tile of one grain, of two and of the whole output.
    sizes: Vec<[f64; 3]>,
    sharing: Vec<Sharing>,
}

/// An outer axis on which the windows of a block overlap.
struct Sharing {
    axis: usize,
    block: f64,
    /// How many strides a block reads past its own.
    halo: f64,
}

impl Sharing {
    fn of(window: &Window, block: &[i64]) -> Vec<Self> {
        let of_row = |axis: usize| {
            let span = window.terms.first()?.taps[axis].span;
            let halo = (span.most_taps() - 1) as f64 / span.scale as f64;
            (span.divisor == 1 && overlaps(&span)).then_some(Self { axis, block: block[axis] as f64, halo })
        };
        (0..block.len().saturating_sub(1)).filter_map(of_row).collect()
    }

    /// How much longer each cell takes if a tile leaves the block only so many.
    fn slowdown(&self, cells: f64) -> f64 {
        let each = |length: f64| OWN_TAPS + self.halo / length;
        each(cells.min(self.block)) / each(self.block)
    }
}

struct Model<'a> {
    machine: &'a Machine,
    size: &'a [i64],
    grains: Vec<i64>,
    stages: Vec<Stage>,
    /// On each axis, the longest block that an op of the chain would like.
    units: Vec<i64>,
    /// On each axis, how many cells of the input there are for one of the output.
    shrink: Vec<f64>,
    /// The axes of the input and of the output, from the innermost in memory.
    source_order: Vec<usize>,
    target_order: Vec<usize>,
    element_bytes: f64,
    /// The cycles to stream the arguments once, and for one byte of them.
    memory: f64,
    rate: f64,
    /// What each piece of an argument costs, as so many bytes.
    piece_bytes: f64,
    /// How the first op taps its source.
    source_spans: Vec<Span>,
}

/// From an op to the block that it would like to repeat, and its cycles in all.
pub type Price<'a> = &'a dyn Fn(&Window) -> (Vec<i64>, f64);

/// The best tile, and about how many cycles the chain takes with it.
pub fn best(site: Site, chain: &Chain, price: Price) -> (Vec<i64>, f64) {
    let model = Model::new(site, chain, price);
    let free = (0..chain.size.len()).filter(|&axis| model.grains[axis] < chain.size[axis]);
    let line = (Machine::LINE_BYTES as f64 / model.element_bytes) as i64;
    let least = |axis: usize| model.grains[axis] * if axis + 1 == chain.size.len() { line } else { 1 };
    let options: Vec<_> = free.map(|axis| (axis, lengths(chain.size[axis], model.units[axis], least(axis)))).collect();
    let mut tile = chain.size.clone();
    let mut least = model.cycles(&tile);
    for (axis, lengths) in options.iter().cycle().take(2 * options.len()) {
        for &length in lengths {
            let previous = std::mem::replace(&mut tile[*axis], length);
            let cycles = model.cycles(&tile);
            (least, tile[*axis]) = if cycles < least { (cycles, length) } else { (least, previous) };
        }
    }
    (tile, least)
}

/// A ladder of multiples of `unit`, each moved to one that leaves no whole unit over, if there is one near.
/// Below them come parts of a unit, down to `least`.
fn lengths(size: i64, unit: i64, least: i64) -> Vec<i64> {
    let count = size / unit;
    let ladder = std::iter::successors(Some(1i64), |units| Some(units + units / 2 + 1)).take_while(|&n| n < count);
    let even = |units: i64| (units..=units + units.min(64) / 2).find(|units| count % units == 0).unwrap_or(units);
    let parts = [4, 2].map(|parts| ((unit - 1) / parts / least + 1) * least).into_iter().filter(|&part| part < unit);
    parts.chain(ladder.map(|units| even(units) * unit).filter(|&length| length + unit <= size)).chain([size]).collect()
}

/// About what share of so many bytes a cache fails to keep.
fn past(bytes: f64, cache: usize) -> f64 {
    1.0 / (1.0 + (cache as f64 / bytes).powi(2))
}

impl<'a> Model<'a> {
    fn new(site: Site<'a>, chain: &'a Chain, price: Price) -> Self {
        let size = &chain.size;
        let grains: Vec<_> = (0..size.len()).map(|axis| chain.grain(axis)).collect();
        let regions = [1, 2, i64::MAX].map(|count| {
            let length = |axis: usize| size[axis].min(grains[axis].saturating_mul(count));
            // A tile that moves needs all of a tensor that is also read at a fixed place.
            let origin = (0..size.len()).map(|axis| match length(axis) < size[axis] {
                true => Affine::from(Var(axis as u32)) * length(axis),
                false => 0.into(),
            });
            chain.regions(&Region { origin: origin.collect(), size: (0..size.len()).map(length).collect() })
        });
        let (mut units, mut periods) = (grains.clone(), vec![1; size.len()]);
        let stage = |(n, op): (usize, &Op)| {
            let sizes = |axis: usize| regions.each_ref().map(|all| all[n].size[axis] as f64);
            let sizes: Vec<_> = (0..size.len()).map(sizes).collect();
            let window = match op {
                Op::Window(window) => window,
                Op::Scatter(scatter) => {
                    let planes = axis_of_planes(scatter);
                    if let Some(axis) = planes {
                        units[axis] = (UNROLL * grains[axis]).min(size[axis]).max(units[axis]);
                    }
                    let cycles = if scatter.step == 1 && planes.is_none() { SCATTER } else { SPREAD_SCATTER };
                    return Stage { cycles, scratch_bytes: 0.0, sizes, sharing: vec![] };
                }
                _ => unreachable!("a chain has only windows and scatters"),
            };
            let (block, cycles) = price(window);
            for (axis, unit) in units.iter_mut().enumerate() {
                // An op before a stride has more cells than the tile.
                let [one, two, _] = sizes[axis];
                let wanted = (block[axis] as f64 / (two - one).max(1.0)).ceil() as i64 * grains[axis];
                *unit = wanted.min(size[axis]).max(*unit);
                let period = window.terms.first().map_or(1, |term| term.taps[axis].span.divisor);
                periods[axis] = if block[axis] % period == 0 { periods[axis].max(period) } else { periods[axis] };
            }
            let written = window.outputs.iter().map(|output| &site.buffers[output.view.buffer.0 as usize]);
            let scratch = written.filter(|buffer| buffer.role == Role::Scratch).map(|buffer| buffer.dtype.bytes());
            let (cycles, scratch_bytes) = (cycles / window.region.cells() as f64, scratch.sum::<usize>() as f64);
            Stage { cycles, scratch_bytes, sizes, sharing: Sharing::of(window, &block) }
        };
        let stages = chain.ops.iter().enumerate().map(stage).collect();
        // A block of whole periods learns its taps at run time after all, unless every tile starts at the same phase.
        for ((unit, &period), &size) in units.iter_mut().zip(&periods).zip(size) {
            let times = period / gcd(period, *unit);
            *unit = if times <= MOST_PHASES { size.min(*unit * times) } else { *unit };
        }
        let windows =
            || chain.ops.iter().filter_map(|op| if let Op::Window(window) = op { Some(window) } else { None });
        let shrink = |axis: usize| {
            let of_term = |term: &Term| match (term.taps[axis].span, term.sources.first()) {
                (span, _) if size[axis] == 1 => span.most_taps().max(1) as f64,
                (_, Some(source)) if source.strides[axis] == 0 => 1.0 / size[axis] as f64,
                (span, _) => span.scale as f64 / span.divisor as f64,
            };
            windows().filter_map(|window| window.terms.first()).map(of_term).product()
        };
        let target = windows().next_back().and_then(|window| window.outputs.first());
        let first = windows().next().and_then(|window| window.terms.first());
        let order = |view: Option<&View>| {
            // A broadcast is outermost.
            let stride = |&axis: &usize| view.map(|view| view.strides[axis].unsigned_abs().wrapping_sub(1));
            (0..size.len()).rev().sorted_by_key(stride).collect()
        };
        Self {
            source_order: order(first.and_then(|term| term.sources.first())),
            target_order: order(target.map(|output| &output.view)),
            shrink: (0..size.len()).map(shrink).collect(),
            element_bytes: site.buffers.first().map_or(1, |buffer| buffer.dtype.bytes()) as f64,
            memory: site.traffic() * site.rate(1.0),
            rate: site.rate(1.0),
            piece_bytes: site.piece_bytes(PIECE_BYTES),
            source_spans: first.into_iter().flat_map(|term| &term.taps).map(|taps| taps.span).collect(),
            machine: site.machine,
            size,
            grains,
            stages,
            units,
        }
    }

    /// How many cells of an op a tile needs on one axis.
    fn cells(&self, stage: &Stage, tile: &[i64], axis: usize) -> f64 {
        let [one, two, all] = stage.sizes[axis];
        if tile[axis] == self.size[axis] {
            all
        } else {
            (one + (two - one) * (tile[axis] / self.grains[axis] - 1) as f64).min(all)
        }
    }

    /// The cycles to read again what the tile before has read, if that is no longer in the cache.
    fn rereading(&self, tile: &[i64]) -> f64 {
        let (mut own, mut read) = (self.element_bytes, self.element_bytes);
        for (axis, span) in self.source_spans.iter().enumerate() {
            let cells = self.cells(&self.stages[0], tile, axis) * span.scale as f64 / span.divisor as f64;
            let halo = if tile[axis] < self.size[axis] { (span.end - span.start - span.scale).max(0) } else { 0 };
            (own, read) = (own * cells, read * (cells + (halo / span.divisor) as f64));
        }
        (read - own) * self.rate * past(read, self.machine.l2_bytes)
    }

    fn cycles(&self, tile: &[i64]) -> f64 {
        let (mut compute, mut scratch) = (0.0, 0.0);
        for stage in &self.stages {
            let cells: f64 = (0..tile.len()).map(|axis| self.cells(stage, tile, axis)).product();
            let slowdowns = stage.sharing.iter().map(|sharing| sharing.slowdown(self.cells(stage, tile, sharing.axis)));
            compute += cells * stage.cycles * slowdowns.product::<f64>();
            scratch += cells * stage.scratch_bytes;
        }
        let cramped = self.units.iter().zip(tile).map(|(&unit, &length)| (unit as f64 / length as f64 - 1.0).max(0.0));
        compute *= 1.0 + CRAMPED * cramped.sum::<f64>();
        let Machine { l1_bytes, l2_bytes, .. } = *self.machine;
        let caches = [(PAST_L1, l1_bytes), (PAST_L2, l2_bytes), (PAST_LAST, LAST_CACHE_BYTES)];
        let misses = HANDOVER + caches.iter().map(|&(cycles, bytes)| cycles * past(scratch, bytes)).sum::<f64>();
        let tasks: f64 = self.size.iter().zip(tile).map(|(&size, &length)| size as f64 / length as f64).product();
        // A tile's part of an argument is in one piece as far out as its innermost cut.
        let cuts = (0..tile.len()).filter(|&axis| tile[axis] < self.size[axis]);
        let piece = |inner_first: &[usize], shrink: &dyn Fn(usize) -> f64| {
            let whole = inner_first.iter().take_while_inclusive(|&&axis| tile[axis] == self.size[axis]);
            whole.map(|&axis| tile[axis] as f64 * shrink(axis)).product::<f64>() * self.element_bytes
        };
        // The pieces of the smaller argument matter less.
        let shrink: f64 = self.shrink.iter().product();
        let source = piece(&self.source_order, &|axis| self.shrink[axis]) / shrink.min(1.0);
        let target = piece(&self.target_order, &|_| 1.0) * shrink.max(1.0);
        let piece = source.min(target);
        let task = compute
            + self.rereading(tile)
            + scratch / 32.0 * misses
            + self.memory / tasks * self.piece_bytes / piece
            + TASK;
        // A halo sticks out of the first tile and the last, and a ragged last tile has a shape of its own.
        let has_halo = |axis: usize| self.stages.iter().any(|stage| 2.0 * stage.sizes[axis][0] > stage.sizes[axis][1]);
        let copies = |axis| if has_halo(axis) { 3.0 } else { 1.0 + f64::from(self.size[axis] % tile[axis] > 0) };
        task * (tasks + IMBALANCE / (1.0 + THREADED / (task * tasks)))
            * (1.0 + TILE_COPY * (cuts.map(copies).product::<f64>() - 1.0))
    }
}
