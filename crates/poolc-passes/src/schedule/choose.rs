//! Chooses among window algorithms, by rewriting a copy of the op each way and pricing the chain that results.

use super::memory::{LAST_CACHE_BYTES, Site, overlap};
use super::rates::*;
use super::work::{is_long, stalled, work};
use super::{Block, Factor, blocks, tiles};
use crate::factor::long_axis;
use crate::partial::reduced_axes;
use crate::scan::{longest_block, sliding_axis};
use crate::scope::Scope;
use crate::tile::Chain;
use crate::vectorise::lane_count;
use crate::{factor, separate};
use itertools::Itertools;
use poolc_ir::pool::gcd;
use poolc_ir::{Func, Machine, Op, Role, Term, Window};

/// More axes than this have too many ways of falling into three stages.
const MOST_SEARCHED_AXES: usize = 5;
/// A tile gains little from rows longer than this.
const LONG_ROW_BYTES: i64 = 1024;
/// A loop takes longer over this many bytes than memory takes to answer.
const PREFETCH_BYTES: u16 = 2048;
/// A prefetch costs little, so it starts at the size where a shared cache only begins to lose the arguments.
const UNPREFETCHED_TRAFFIC: f64 = (LAST_CACHE_BYTES / 3) as f64;

fn cheapest<T>(options: impl Iterator<Item = (T, f64)>) -> Option<(T, f64)> {
    options.min_by(|a, b| a.1.total_cmp(&b.1))
}

fn direct(site: Site, window: &Window) -> f64 {
    blocks::best(site, window, &Scope::default()).1
}

fn vectors(site: Site, window: &Window) -> f64 {
    window.region.cells() as f64 / lane_count(window, site.machine) as f64 * window.empty.len() as f64
}

/// The block that an op repeats and its cycles, scanned if that is faster.
fn unfactored(site: Site, window: &Window) -> (Vec<i64>, f64) {
    let (Block { mut size, .. }, mut cycles) = blocks::best(site, window, &Scope::default());
    if let Some(axis) = sliding_axis(window)
        && let Some(scan) = scan_cycles(site, window, axis).filter(|scan| scan.1 < cycles)
    {
        (size[axis], cycles) = (scan.0[axis], scan.1);
    }
    (size, cycles)
}

pub fn tile(site: Site, chain: &Chain) -> Vec<i64> {
    tiles::best(site, chain, &|window| unfactored(site, window)).0
}

/// Between two functions that have just been lowered.
pub fn gathers(machine: &Machine, gathered: &Func, scattered: &Func) -> bool {
    let cycles = |func: &Func| {
        let site = Site { machine, buffers: &func.buffers };
        Chain::of(func).map_or(f64::INFINITY, |chain| tiles::best(site, &chain, &|window| unfactored(site, window)).1)
    };
    // Only a gather can stream.
    let site = Site { machine, buffers: &gathered.buffers };
    let is_streamed = matches!(gathered.body.last(), Some(Op::Window(last)) if site.is_target_streamed(last));
    let saved = if is_streamed { site.written() * site.rate(1.0) * STREAMED } else { 0.0 };
    cycles(gathered) - saved < cycles(scattered)
}

/// While the data is well within the last cache, the hardware keeps up with a loop that runs through it.
pub fn prefetch(site: Site) -> u16 {
    if site.traffic() > UNPREFETCHED_TRAFFIC && site.machine.takes_hints() { PREFETCH_BYTES } else { 0 }
}

/// A loop that skips from row to row needs help as soon as the data is well past L1.
pub fn prefetch_taps(site: Site) -> u16 {
    let is_near = site.traffic() <= 4.0 * site.machine.l1_bytes as f64 || !site.machine.takes_hints();
    if is_near { 0 } else { PREFETCH_BYTES / 4 }
}

/// Streams of a few pages pay beyond the caches. Within them, one is as fast.
pub fn shortest_braid(site: Site) -> u16 {
    if site.is_distant() { 4 * Machine::PAGE_BYTES as u16 } else { 0 }
}

/// The ways of reducing an op's axes in stages that are worth a price. The first has one stage.
fn stagings(window: &Window) -> Vec<Vec<Vec<usize>>> {
    let axes = reduced_axes(window);
    let (gaps, most_cuts) = (1..axes.len(), if axes.len() <= MOST_SEARCHED_AXES { 2 } else { 1 });
    let cuts = [vec![], gaps.clone().collect()].into_iter();
    let cuts = cuts.chain((1..=most_cuts).flat_map(|count| gaps.clone().combinations(count))).unique();
    let at_cuts = |cuts: Vec<usize>| {
        let ends = itertools::chain!([0], cuts, [axes.len()]);
        ends.tuple_windows().map(|(start, end)| axes[start..end].to_vec()).collect_vec()
    };
    let mut options = cuts.map(at_cuts).collect_vec();
    // Outer axes first need no halo in a tile, and leave fewer rows for the inner axis, which is the dearer to reduce.
    if !window.reducer.is_commutative() {
        options.iter_mut().for_each(|stages| stages.reverse());
    } else if axes.len() > 1 && axes.iter().any(|&axis| window.terms[0].taps[axis].span.most_taps() > 8) {
        options.push(axes.iter().rev().map(|&axis| vec![axis]).collect());
    }
    if work(&window.terms[0].map) > LOAD + STORE || separate::is_strided(&window.terms[0]) {
        options.extend(options.clone().into_iter().map(|stages| [vec![vec![]], stages].concat()));
    }
    if separate::is_transposed(window) || window.outputs.iter().any(|output| is_long(work(&output.finish))) {
        options.extend(options.clone().into_iter().map(|stages| [stages, vec![vec![]]].concat()));
    }
    options
}

pub fn stages(site: Site, window: &Window) -> Vec<Vec<usize>> {
    let mut options = stagings(window);
    if options.len() == 1 {
        return options.remove(0);
    }
    let stage = |window: &Window| {
        let (block, cycles) = unfactored(site, window);
        let factored = long_axis(window).and_then(|axis| best_factors(site, window, axis));
        (block, factored.map_or(cycles, |factored| factored.1.min(cycles)))
    };
    // An order decides which axes have a halo, and so how well the chain can be tiled.
    let price = |stages: Vec<Vec<usize>>| {
        let mut trial = site.trial();
        trial.body = separate::split(&mut trial, window, &stages).ok()?.into_iter().map(Op::from).collect();
        window.outputs.iter().for_each(|output| trial.buffers[output.view.buffer.0 as usize].role = Role::Out);
        Some((stages, tiles::best(Site { buffers: &trial.buffers, ..site }, &Chain::of(&trial)?, &stage).1))
    };
    cheapest(options.into_iter().filter_map(price)).map_or_else(|| vec![reduced_axes(window)], |best| best.0)
}

pub fn factors(site: Site, window: &Window, axis: usize) -> Vec<Factor> {
    let best = best_factors(site, window, axis).filter(|best| best.1 < unfactored(site, window).1);
    best.map_or_else(Vec::new, |best| best.0)
}

fn best_factors(site: Site, window: &Window, axis: usize) -> Option<(Vec<Factor>, f64)> {
    // A tile must be several windows long, so if each cell is a row of vectors, its scratch is past L1.
    let (size, span) = (&window.region.size, window.terms[0].taps[axis].span);
    let widest_component = (site.machine.vector_bytes / lane_count(window, site.machine)) as i64;
    let row_bytes = (size[axis + 1..].iter().product::<i64>() * widest_component).min(LONG_ROW_BYTES);
    let each = |cells: i64| {
        let held = cells.saturating_mul(row_bytes);
        let past = |cache: usize, cycles: f64| if held > cache as i64 { 2.0 * cycles } else { 0.0 };
        HANDOVER + past(site.machine.l1_bytes, PAST_L1) + past(site.machine.l2_bytes, PAST_L2)
    };
    let price = |factors: Vec<Factor>| {
        let chain = factor::split(&mut site.trial(), window, axis, &factors).ok()?;
        let scratch: f64 = chain[..chain.len() - 1].iter().map(|window| vectors(site, window)).sum();
        // No tile cuts the partial results of a lone window.
        let cells =
            if size[axis] == 1 { chain[0].region.size[axis] } else { (4 * (span.end - span.start)).min(size[axis]) };
        let handover = scratch * site.machine.vector_bytes as f64 / 32.0 * each(cells);
        let cycles = chain.iter().map(|window| direct(site, window) + leftover(site, window));
        Some((factors, cycles.sum::<f64>() + handover))
    };
    cheapest(factorings(site, window, axis).into_iter().filter_map(price))
}

/// An op is priced as if all its terms were like the first. Taps that no run has taken may still need a gather.
fn leftover(site: Site, window: &Window) -> f64 {
    let strides = |term: &Term| term.taps.iter().map(|taps| taps.span.scale).collect_vec();
    let gathers = |term: &&Term| strides(term) != strides(&window.terms[0]) || separate::is_strided(term);
    let alone = |term: &Term| Window { terms: vec![term.clone()], outputs: vec![], ..window.clone() };
    window.terms[1..].iter().filter(gathers).map(|term| direct(site, &alone(term))).sum()
}

fn factorings(site: Site, window: &Window, axis: usize) -> Vec<Vec<Factor>> {
    let (span, lanes) = (window.terms[0].taps[axis].span, lane_count(window, site.machine) as i64);
    let (taps, inner) = (span.most_taps(), window.region.size[axis + 1..].iter().product::<i64>());
    if window.region.size[axis] == 1 {
        let ways = lanes / gcd(lanes, inner);
        return [ways, 4 * ways].into_iter().filter(|_| ways > 1).map(|ways| vec![Factor::Interleave(ways)]).collect();
    }
    // A stride takes the first factor, since runs that follow it need not overlap.
    let stride = span.scale / gcd(span.scale, span.step);
    let first = (stride > 1 && taps > stride).then_some(Factor::Runs(stride));
    let taps = if first.is_some() { taps / stride } else { taps };
    let mut options = Vec::from_iter(first.map(|first| vec![first]));
    // Runs that end on a whole vector leave a second op whose taps need no shuffles, or few.
    let whole = lanes / gcd(lanes, inner.wrapping_mul(span.step));
    let lengths = [whole, 4 * whole].into_iter().filter(|&length| whole > 1 && taps >= 3 * length && length <= 64);
    options.extend(lengths.map(|length| first.into_iter().chain([Factor::Runs(length)]).collect()));
    // Stages of about five taps balance loads against stores.
    let best_count = ((taps as f64).log(5.0).round() as u32).max(2);
    for count in (best_count - 1..=best_count).filter(|&count| count > 1 && taps >= 7 && span.most_taps() > 2 * stride)
    {
        let mut left = taps;
        let factor = |remaining: u32| {
            let even = (left as f64).powf(1.0 / f64::from(remaining)).round() as i64;
            let loads = |length: i64| {
                let rest = if window.reducer.is_idempotent() { (left % length).min(1) } else { left % length };
                (length + rest) as f64
                    + f64::from(remaining - 1) * ((left / length) as f64).powf(1.0 / f64::from(remaining - 1))
            };
            let length =
                cheapest(((even - 1).max(2)..=even + 1).map(|length| (length, loads(length)))).map_or(2, |best| best.0);
            left /= length;
            Factor::Runs(length)
        };
        options.push(first.into_iter().chain((2..=count).rev().map(factor)).collect());
    }
    options
}

/// The block to scan, if that beats reducing each window.
pub fn scan(site: Site, window: &Window, axis: usize) -> Option<Vec<i64>> {
    scan_cycles(site, window, axis).filter(|scan| scan.1 < direct(site, window)).map(|scan| scan.0)
}

fn scan_cycles(site: Site, window: &Window, axis: usize) -> Option<(Vec<i64>, f64)> {
    let (size, taps) = (&window.region.size, window.terms[0].taps[axis].span.most_taps());
    let lanes = lane_count(window, site.machine) as i64;
    if taps < 12 || size[axis + 1..].iter().product::<i64>() < lanes {
        return None;
    }
    let even = |size: i64, most: i64| (size - 1) / ((size - 1) / most.max(1) + 1) + 1;
    let mut block = vec![1; size.len()];
    block[axis] = even(size[axis], taps.min(longest_block(window)));
    // A strip's scan should stay in L1, but each row must be long enough to hide the wait for the one before.
    let tuple_bytes: usize = window.empty.iter().map(|component| component.0.bytes()).sum();
    let mut left = ((site.machine.l1_bytes / 2 / tuple_bytes) as i64 / block[axis]).max(8 * lanes);
    for inner in (axis + 1..size.len()).rev() {
        block[inner] = even(size[inner], left);
        if inner + 1 == size.len() && block[inner] < size[inner] {
            block[inner] = (block[inner] + lanes - 1) / lanes * lanes;
        }
        left /= block[inner];
    }
    let shared = (taps - block[axis]) as f64 / block[axis] as f64;
    let strip: i64 = block[axis + 1..].iter().product();
    let wait = if strip % lanes == 0 { SCAN_ROW } else { RAGGED_SCAN_ROW } * lanes as f64 / strip as f64;
    let row = ((strip - 1) / lanes + 1) as f64;
    let cycles = |formula| stalled(work(formula), row) * row * lanes as f64 / strip as f64;
    let (map, finishes) = (cycles(&window.terms[0].map), window.outputs.iter().map(|to| cycles(&to.finish)));
    // Each tap is mapped for the scan before the cut and for the one after it.
    let formulas = ((2.0 + shared) * map + finishes.sum::<f64>()) / window.empty.len() as f64;
    // Where its rows run across a tensor, each lane is loaded or stored on its own.
    let singly = |is_across: bool, access: f64| if is_across { lanes as f64 * (access + SHUFFLE) } else { 0.0 };
    let loads = (2.0 + shared) * singly(separate::is_strided(&window.terms[0]), LOAD);
    let each = (SCAN + formulas).max(wait) + shared + loads + singly(separate::is_transposed(window), STORE);
    Some((block, overlap(vectors(site, window) * each, site.moved(window) * site.rate(1.0))))
}
