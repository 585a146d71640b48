//! Tiling and fusion: the whole chain runs for one tile of the output at a time. Each tile is a task, and scratch
//! shrinks to what one tile needs.
//!
//! ```text
//! t[0..64] = f(x)      for i in 0..8 task {
//! y[0..62] = g(t)          t[8i..8i+10] = f(x)
//!                          y[8i..8i+8]  = g(t)      (a shorter last tile gets its own copy, under a `when`)
//!                      }
//! ```

use crate::partial::is_whole;
use crate::{Error, Scheduler};
use poolc_ir::{Affine, Buffer, BufferId, Edge, Func, Loop, Machine, Op, Region, Role, Span, Taps, View, When};

/// A vector seldom spans two rows of more cache lines than this, so they need not lie end to end.
const LONG_ROW_LINES: i64 = 4;

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    let Some(chain) = Chain::of(func).filter(Chain::can_shrink_scratch) else { return Ok(()) };
    let tile = scheduler.tile(func, &chain);
    if !chain.allows(&tile) {
        let grains: Vec<_> = (0..chain.size.len()).map(|axis| chain.grain(axis)).collect();
        return Err(Error::Declined(format!("tile {tile:?} must cut {:?} at multiples of {grains:?}", chain.size)));
    }
    let cuts: Vec<_> = (0..tile.len())
        .filter(|&axis| tile[axis] < chain.size[axis])
        .map(|axis| Cut { axis, var: func.add_var(), length: tile[axis], extent: chain.size[axis] })
        .collect();
    let mut lens = vec![0; func.buffers.len()];
    let mut body = chain.versions(&cuts, Region::whole(chain.size.clone()), &mut lens);
    for cut in cuts.iter().rev() {
        let (var, end) = (cut.var, Affine::from(cut.extent).ceil_div(cut.length));
        body = vec![Op::Loop(Box::new(Loop { var, start: 0.into(), end, is_task: true, carries: vec![], body }))];
    }
    func.body = body;
    func.buffers.iter_mut().zip(lens).filter(|(_, len)| *len > 0).for_each(|(buffer, len)| buffer.len = len);
    Ok(())
}

struct Cut {
    axis: usize,
    var: poolc_ir::Var,
    length: i64,
    extent: i64,
}

/// A function's body while it is still a flat list of whole ops.
pub struct Chain {
    pub ops: Vec<Op>,
    /// Of the output.
    pub size: Vec<i64>,
    is_scratch: Vec<bool>,
    /// By buffer: the elements in a cache line, or 0 if it must stay dense.
    padding: Vec<i64>,
}

/// How an op uses tensors: its region, the views it reads with their spans (none: at its own cells), and those it writes.
type Uses<'a> = (&'a Region, Vec<(&'a View, Option<&'a [Taps]>)>, Vec<&'a View>);

fn uses(op: &Op) -> Option<Uses<'_>> {
    match op {
        Op::Window(window) if window.lanes.is_none() => {
            let tapped = window.terms.iter().flat_map(|term| term.sources.iter().map(|v| (v, Some(&term.taps[..]))));
            let reads = tapped.chain(window.extras.iter().map(|view| (view, None))).collect();
            Some((&window.region, reads, window.outputs.iter().map(|output| &output.view).collect()))
        }
        Op::Scatter(s) => Some((&s.region, vec![(&s.indices, None), (&s.values, None)], vec![&s.target])),
        _ => None,
    }
}

/// Whether a buffer is only used as the tensor that its first op fills, so that it can be cut down and laid out anew.
fn is_one_tensor(ops: &[Op], all: &[Uses], buffer: BufferId) -> bool {
    let mut views = all.iter().flat_map(|(region, reads, writes)| {
        let views = reads.iter().copied().chain(writes.iter().map(|&view| (view, None)));
        views.filter(|(view, _)| view.buffer == buffer).map(move |(view, taps)| (*region, view, taps))
    });
    let Some((filled, first, taps)) = views.next() else { return true };
    let stays_inside = |(region, view, taps): (&Region, &View, Option<&[Taps]>)| {
        let fits = |axis: usize| {
            let span = taps.map_or(Span::SAME, |taps| taps[axis].span);
            let reach = span.first(&0.into()).constant..span.limit(&(region.size[axis] - 1).into()).constant;
            let cells = match taps.map_or(&Edge::Inside, |taps| &taps[axis].edge) {
                Edge::Inside => reach,
                Edge::Clip(cells) => cells.start.max(reach.start)..cells.end.min(reach.end),
                Edge::Fold(_, extent) => 0..*extent,
            };
            cells.is_empty() || (cells.start >= 0 && cells.end <= filled.size[axis])
        };
        let agrees = |axis: usize| view.strides[axis] == 0 || (view.strides[axis] == first.strides[axis] && fits(axis));
        view.offset == first.offset && (0..filled.rank()).all(agrees)
    };
    let scatters_inside = |op: &Op| match op {
        Op::Scatter(scatter) if scatter.target.buffer == buffer => {
            let indexed = filled.size.iter().zip(&scatter.target.strides).filter(|axis| *axis.1 == 0);
            scatter.extent <= indexed.fold(1, |cells: i64, axis| cells.saturating_mul(*axis.0))
        }
        _ => true,
    };
    taps.is_none() && views.all(stays_inside) && ops.iter().all(scatters_inside)
}

impl Chain {
    pub fn of(func: &Func) -> Option<Self> {
        let all: Vec<_> = func.body.iter().map(uses).collect::<Option<_>>()?;
        let size = all.last()?.0.size.clone();
        let is_scratch: Vec<_> = func.buffers.iter().map(|buffer| buffer.role == Role::Scratch).collect();
        let is_plain = |uses: &Uses| is_whole(uses.0) && uses.0.cells() > 0 && uses.0.rank() == size.len();
        let scatters = func.body.iter().any(|op| matches!(op, Op::Scatter(_)));
        let line = |buffer: &Buffer| if scatters { 0 } else { (Machine::LINE_BYTES / buffer.dtype.bytes()) as i64 };
        let padding = func.buffers.iter().map(line).collect();
        all.iter().all(is_plain).then(|| Self { ops: func.body.clone(), size, is_scratch, padding })
    }

    fn can_shrink_scratch(&self) -> bool {
        let all: Vec<_> = self.ops.iter().filter_map(uses).collect();
        (0..).zip(&self.is_scratch).all(|(n, is_scratch)| !is_scratch || is_one_tensor(&self.ops, &all, BufferId(n)))
    }

    fn is_scratch(&self, view: &View) -> bool {
        self.is_scratch[view.buffer.0 as usize]
    }

    /// If a tile's length is a multiple of this, the cells that it needs are a box that moves with it. The grain of an
    /// axis that cannot be cut is its size.
    pub fn grain(&self, axis: usize) -> i64 {
        if !self.can_cut(axis) {
            return self.size[axis];
        }
        let period = |op| self.scratch_taps(op, axis).map(|taps| taps.span.divisor).max().unwrap_or(1);
        self.ops.iter().map(period).fold(1, i64::saturating_mul).min(self.size[axis])
    }

    pub fn allows(&self, tile: &[i64]) -> bool {
        let fits =
            |axis: usize| tile[axis] >= self.size[axis] || (tile[axis] > 0 && tile[axis] % self.grain(axis) == 0);
        tile.len() == self.size.len() && (0..tile.len()).all(fits)
    }

    fn scratch_taps<'a>(&'a self, op: &'a Op, axis: usize) -> impl Iterator<Item = &'a Taps> {
        let reads = uses(op).into_iter().flat_map(|uses| uses.1);
        reads.filter(|read| self.is_scratch(read.0)).filter_map(move |read| Some(&read.1?[axis]))
    }

    fn can_cut(&self, axis: usize) -> bool {
        let all = || self.ops.iter().filter_map(uses);
        let scratch_taps = || self.ops.iter().flat_map(|op| self.scratch_taps(op, axis));
        let is_pointwise = scratch_taps().all(|taps| taps.span == Span::SAME);
        let allows = |op: &Op| match op {
            Op::Scatter(scatter) => is_pointwise && scatter.target.strides[axis] != 0,
            // Extras are read without a test, so their op cannot compute a halo that sticks out of the tensor.
            Op::Window(window) if window.outputs.iter().any(|output| self.is_scratch(&output.view)) => {
                is_pointwise || window.extras.is_empty()
            }
            _ => true,
        };
        self.ops.iter().all(allows)
            && scratch_taps().all(|taps| !matches!(taps.edge, Edge::Fold(..)))
            && all().all(|uses| uses.2.iter().all(|view| self.is_scratch(view)) || uses.0.size[axis] == self.size[axis])
    }

    /// The region that each op must compute for `tile`, working back from the output.
    pub fn regions(&self, tile: &Region) -> Vec<Region> {
        let cut: Vec<_> = (0..tile.rank()).filter(|&axis| tile.size[axis] < self.size[axis]).collect();
        let mut needs: Vec<(BufferId, usize, Affine, i64)> = vec![];
        let mut regions = vec![];
        for (whole, reads, writes) in self.ops.iter().rev().filter_map(uses) {
            let mut region = whole.clone();
            for &axis in &cut {
                let own =
                    writes.iter().any(|view| !self.is_scratch(view)).then(|| (&tile.origin[axis], tile.size[axis]));
                let asked =
                    needs.iter().filter(|need| need.1 == axis && writes.iter().any(|view| view.buffer == need.0));
                if let Some((origin, size)) = hull(asked.map(|need| (&need.2, need.3)).chain(own))
                    && size < whole.size[axis]
                {
                    (region.origin[axis], region.size[axis]) = (origin, size);
                }
                for (view, taps) in reads.iter().filter(|read| self.is_scratch(read.0)) {
                    let span = taps.map_or(Span::SAME, |taps| taps[axis].span);
                    // Every tile has the phase of the first.
                    let start = region.origin[axis].constant;
                    let end = span.limit(&(start + region.size[axis] - 1).into()).constant;
                    let size = end.saturating_sub(span.first(&start.into()).constant);
                    needs.push((view.buffer, axis, span.first(&region.origin[axis]), size.max(1)));
                }
            }
            regions.push(region);
        }
        regions.reverse();
        regions
    }

    /// The chain for each shape that a tile can have.
    fn versions(&self, cuts: &[Cut], mut tile: Region, lens: &mut [i64]) -> Vec<Op> {
        let Some((cut, inner)) = cuts.split_first() else { return self.narrowed(&tile, lens) };
        let (full, rest) = (cut.extent / cut.length, cut.extent % cut.length);
        (tile.origin[cut.axis], tile.size[cut.axis]) = (Affine::from(cut.var) * cut.length, cut.length);
        let body = self.versions(inner, tile.clone(), lens);
        if rest == 0 {
            return body;
        }
        (tile.origin[cut.axis], tile.size[cut.axis]) = ((full * cut.length).into(), rest);
        let when = |start, end, body| Op::When(Box::new(When { var: cut.var, start, end, body }));
        vec![when(0, full, body), when(full, full + 1, self.versions(inner, tile, lens))]
    }

    /// The chain for one tile, with its scratch tensors cut down to it.
    fn narrowed(&self, tile: &Region, lens: &mut [i64]) -> Vec<Op> {
        let mut held: Vec<Option<Region>> = vec![None; lens.len()];
        let mut ops = self.ops.clone();
        for (op, region) in ops.iter_mut().zip(self.regions(tile)) {
            let mut narrow = |view: &mut View| {
                let at = view.buffer.0 as usize;
                if self.is_scratch[at] {
                    // The first op to name a scratch tensor is the one that fills it.
                    let held = held[at].get_or_insert_with(|| region.clone());
                    *view = padded(view.buffer, held, self.padding[at]);
                    lens[at] = lens[at].max(view.strides.first().map_or(1, |row| row.saturating_mul(held.size[0])));
                }
            };
            match op {
                Op::Window(window) => {
                    for source in window.terms.iter_mut().flat_map(|term| &mut term.sources) {
                        // A broadcast stays one.
                        let old = source.strides.clone();
                        narrow(source);
                        source.strides.iter_mut().zip(old).filter(|(_, old)| *old == 0).for_each(|(new, _)| *new = 0);
                    }
                    let outputs = window.outputs.iter_mut().map(|output| &mut output.view);
                    window.extras.iter_mut().chain(outputs).for_each(narrow);
                    window.region = region;
                }
                Op::Scatter(scatter) => {
                    let indexed: Vec<_> = scatter.target.strides.iter().map(|&stride| stride == 0).collect();
                    [&mut scatter.indices, &mut scatter.values, &mut scatter.target].into_iter().for_each(&mut narrow);
                    if self.is_scratch(&scatter.target) {
                        retarget(scatter, &indexed);
                    }
                    scatter.region = region;
                }
                _ => {}
            }
        }
        ops
    }
}

/// A row-major tensor whose long rows each start a line, so that fewer vectors straddle two. They are not a multiple of
/// 8 lines apart, for those would crowd into a few sets of L1.
fn padded(buffer: BufferId, region: &Region, line: i64) -> View {
    let mut strides = vec![1i64; region.rank()];
    for axis in (1..region.rank()).rev() {
        let stride = strides[axis].saturating_mul(region.size[axis]);
        let is_long = line > 0 && region.size[axis - 1] > 1 && stride > LONG_ROW_LINES * line;
        let lines = |lines: i64| lines + i64::from(lines % 8 == 0);
        strides[axis - 1] = if is_long { lines((stride - 1) / line + 1).saturating_mul(line) } else { stride };
    }
    View::starting_at(buffer, &region.origin, strides)
}

/// Takes the indexed axes back out of a scatter's new target, whose innermost one gives the step.
fn retarget(scatter: &mut poolc_ir::Scatter, indexed: &[bool]) {
    for (stride, _) in scatter.target.strides.iter_mut().zip(indexed).filter(|(_, indexed)| **indexed) {
        scatter.step = std::mem::take(stride);
    }
}

/// The least range that holds all of these, if they move together.
fn hull<'a>(mut ranges: impl Iterator<Item = (&'a Affine, i64)>) -> Option<(Affine, i64)> {
    let (origin, size) = ranges.next()?;
    let (start, end) = ranges.try_fold((0, size), |(start, end): (i64, i64), (other, size)| {
        let shift = (other.clone() - origin).as_constant()?;
        Some((start.min(shift), end.max(shift.saturating_add(size))))
    })?;
    Some((origin.clone() + start, end.saturating_sub(start)))
}
