//! The reduction of one term for a whole register block, an axis at a time and in row-major order of taps.
//!
//! Windows that overlap reduce what they have in common once, and grow it by prefixes and suffixes: the block scan of
//! [`crate::scan`], in registers.

use super::drift::{Drift, Part};
use super::formula::Cells;
use super::results::{Reduced, Results};
use super::taps::{Run, axis_of_streams, resolve, streams, unroll_factors};
use super::{Block, Tuple};
use crate::edges::Stretch;
use itertools::Itertools;
use poolc_ir::window::Fold;
use poolc_ir::{Affine, Edge, Term};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ops::Range;

/// A term, and the tap that the recursion has reached on the outer axes.
struct Walk<'a> {
    term: &'a Term,
    /// Axes with several taps come first, so that their loops hold all the rows of the others.
    order: Vec<usize>,
    runs: Vec<Option<Vec<Run>>>,
    unroll: Vec<i64>,
    /// See [`axis_of_streams`].
    streams: Option<(usize, i64)>,
    /// The tap's coordinates, before any fold. On a lane axis, each lane is further on by its run's `first`.
    at: Vec<Affine>,
    /// The coordinates of the row that the tap is for, if the map names them. No two rows then share a tap.
    target: Option<Vec<Affine>>,
    /// On a lane axis, the tap's number, or that of one which the same lanes have.
    numbers: Vec<i64>,
}

impl Block<'_> {
    /// The results are in the order of [`super::Lanes::rows`], then of the vectors.
    pub(super) fn reduce(&mut self, term: &Term) -> Results {
        let (region, lanes) = (&self.window.region, self.lanes);
        let rows = |axis: usize| if lanes.axes.contains(&axis) { 1 } else { region.size[axis] };
        let (mut at, mut runs) = (vec![], vec![]);
        for (axis, taps) in term.taps.iter().enumerate() {
            let fixed =
                resolve(&Stretch { taps, origin: region.origin[axis].clone(), len: region.size[axis] }, &self.scope);
            let (base, cells) = fixed.unzip();
            at.push(base.unwrap_or_default());
            runs.push(cells);
        }
        let order = (0..region.rank())
            .sorted_by_key(|&axis| runs[axis].is_some() && term.taps[axis].span.most_taps() <= 1)
            .collect_vec();
        let spans = (0..region.rank()).map(|axis| (term.taps[axis].span, rows(axis))).collect_vec();
        let unroll = unroll_factors(&spans, lanes.vectors.len() as i64, self.unroll);
        let target = term.map.names_target().then(|| region.origin.clone());
        let streams = term.sources.first().filter(|_| lanes.rows.len() == 1).and_then(|source| {
            let bytes = self.code.func.buffer(source.buffer).dtype.bytes() as i64;
            axis_of_streams(self.window.reducer, term, region.cells(), bytes)
        });
        let mut walk = Walk { term, order, runs, unroll, streams, at, target, numbers: vec![0; region.rank()] };
        let results = self.reduce_from(&mut walk, 0);
        let place = |row: &Vec<i64>| walk.order.iter().fold(0, |place, &axis| place * rows(axis) + row[axis]) as usize;
        lanes
            .rows
            .iter()
            .flat_map(|row| &results[place(row) * lanes.vectors.len()..][..lanes.vectors.len()])
            .cloned()
            .collect()
    }

    fn reduce_from(&mut self, walk: &mut Walk, depth: usize) -> Results {
        let Some(&axis) = walk.order.get(depth) else { return self.tap(walk) };
        match &walk.runs[axis] {
            None if self.lanes.axes.contains(&axis) => self.drifting_axis(walk, depth),
            None => self.moving_axis(walk, depth),
            Some(runs) if self.lanes.axes.contains(&axis) => {
                let breaks = runs.iter().flat_map(|run| [run.numbers.start, run.numbers.end]).dedup();
                let (taps, region) = (&walk.term.taps[axis], &self.window.region);
                let stretch = Stretch { taps, origin: region.origin[axis].clone(), len: region.size[axis] };
                let ([low, high], all) = (stretch.folded_taps(&self.scope), taps.span.most_taps());
                let breaks = breaks.chain(0..=low).chain(all - high..all).sorted_unstable().dedup().collect();
                self.lane_axis(walk, depth, breaks)
            }
            Some(runs) => {
                let runs = runs.clone();
                self.row_axis(walk, depth, &runs)
            }
        }
    }

    fn nothing(&self, walk: &Walk, depth: usize) -> Results {
        let rows = walk.order[depth..].iter().filter(|axis| !self.lanes.axes.contains(axis));
        vec![
            None;
            rows.map(|&axis| self.window.region.size[axis] as usize).product::<usize>() * self.lanes.vectors.len()
        ]
    }

    /// Loads and maps one tap for each vector.
    fn tap(&mut self, walk: &Walk) -> Results {
        let lanes = self.lanes;
        let run = |cell: usize, axis: usize| {
            walk.runs[axis].as_ref().map(|runs| &runs[lanes.coordinate(cell, axis) as usize])
        };
        let has_tap = |cell, axis: usize| run(cell, axis).is_some_and(|run| run.numbers.contains(&walk.numbers[axis]));
        let lane_folds: SmallVec<[_; 6]> = (0..walk.at.len()).map(|axis| self.lane_fold(walk, axis)).collect();
        let at = self.folded(walk, &lane_folds);
        let tap = |cells: &Vec<usize>| {
            let present = cells.iter().map(|&cell| lanes.axes.iter().all(|&axis| has_tap(cell, axis)));
            let present: SmallVec<[bool; 64]> = present.pad_using(lanes.width, |_| false).collect();
            let shift = |lane: usize, axis| {
                let first = run(cells[lane], axis).map_or(0, |run| run.first);
                lane_folds[axis]
                    .map_or(first, |(fold, extent)| fold.apply(&(walk.at[axis].clone() + first), extent).constant)
            };
            let (own, filled) = (|lane: usize, axis| lanes.coordinate(cells[lane], axis), lanes.filled(cells));
            let row = |base| Cells { base, axes: &lanes.axes, present: &filled, shift: &own, targets: None };
            let targets = walk.target.as_deref().map(row);
            let cells = Cells { present: &present, shift: &shift, targets: targets.as_ref(), ..row(&at) };
            present.contains(&true).then(|| {
                let loaded: Tuple = walk.term.sources.iter().map(|view| self.load(view, &cells)).collect();
                Reduced { tuple: self.apply(&walk.term.map, &loaded, &cells), has_data: walk.term.is_full }
            })
        };
        lanes.vectors.iter().map(tap).collect()
    }

    /// How each lane folds its own tap on an axis. It can if the tap's place is known, as it is on the border.
    fn lane_fold(&self, walk: &Walk, axis: usize) -> Option<(Fold, i64)> {
        let Edge::Fold(fold, extent) = walk.term.taps[axis].edge else { return None };
        (self.lanes.axes.contains(&axis) && walk.at[axis].as_constant().is_some()).then_some((fold, extent))
    }

    /// The tap's coordinates once they are folded. Lanes that fold on their own count from 0.
    fn folded<'w>(&self, walk: &'w Walk, lane_folds: &[Option<(Fold, i64)>]) -> Cow<'w, [Affine]> {
        let mut at = Cow::from(&walk.at);
        for (axis, taps) in walk.term.taps.iter().enumerate() {
            let Edge::Fold(fold, extent) = taps.edge else { continue };
            let range = self.scope.interval(&at[axis]);
            if lane_folds[axis].is_some() {
                at.to_mut()[axis] = 0.into();
            } else if !self.lanes.axes.contains(&axis) && (range.min < 0 || range.max >= extent.into()) {
                at.to_mut()[axis] = fold.apply(&at[axis], extent);
            }
        }
        at
    }

    /// An axis whose cells are lanes. Between two `breaks` the same lanes have taps, and the others are masked.
    /// A tap that folds lies alone between two.
    fn lane_axis(&mut self, walk: &mut Walk, depth: usize, breaks: Vec<i64>) -> Results {
        let (axis, lanes) = (walk.order[depth], self.lanes);
        let mut total = self.nothing(walk, depth + 1);
        for (start, end) in breaks.into_iter().tuple_windows() {
            walk.numbers[axis] = start;
            let has_tap: Vec<_> = walk.runs[axis].iter().flatten().map(|run| run.numbers.contains(&start)).collect();
            if !has_tap.contains(&true) {
                continue;
            }
            let mut results = self.range(walk, depth, 0, start..end, &mut FxHashMap::default());
            for (result, cells) in results.iter_mut().zip(lanes.vectors.iter().cycle()) {
                let keep = cells.iter().map(|&cell| has_tap[lanes.coordinate(cell, axis) as usize]);
                let keep = keep.pad_using(lanes.width, |_| true);
                if keep.clone().any(|kept| !kept) {
                    self.mask(result, |block, [value, empty]| block.code.blend(keep.clone(), value, empty));
                }
            }
            total = self.combine(&total, &results);
        }
        total
    }

    /// An axis whose cells are lanes, and whose windows are uneven. Each part of their taps is a plain lane axis.
    fn drifting_axis(&mut self, walk: &mut Walk, depth: usize) -> Results {
        let (axis, region, lanes) = (walk.order[depth], &self.window.region, self.lanes);
        let stretch =
            Stretch { taps: &walk.term.taps[axis], origin: region.origin[axis].clone(), len: region.size[axis] };
        let drift = Drift::of(&stretch, &self.scope).expect("a lane axis is fixed, or else drifts");
        let mut total = self.nothing(walk, depth + 1);
        for Part { base, runs, doubt } in drift.parts(stretch.len) {
            (walk.at[axis], walk.runs[axis]) = (base, Some(runs));
            let mut results = self.reduce_from(walk, depth);
            for (result, cells) in results.iter_mut().zip(lanes.vectors.iter().cycle()) {
                let Some(end) = doubt else { break };
                let cells = cells.iter().map(|&cell| lanes.coordinate(cell, axis)).pad_using(lanes.width, |_| 0);
                let cells = cells.collect_vec();
                self.mask(result, |block, choices| block.if_held(&drift, end, &cells, choices));
            }
            total = self.combine(&total, &results);
        }
        walk.runs[axis] = None;
        total
    }

    /// An axis whose cells are rows of the block.
    fn row_axis(&mut self, walk: &mut Walk, depth: usize, runs: &[Run]) -> Results {
        let axis = walk.order[depth];
        let step = walk.term.taps[axis].span.step;
        // Windows can only overlap if they start on the same grid of steps: (grid, taps on it, row).
        let on_grid = |(row, run): (usize, &Run)| {
            let first = run.first.div_euclid(step);
            (run.first.rem_euclid(step), first + run.numbers.start..first + run.numbers.end, row)
        };
        let mut windows = runs.iter().enumerate().filter(|(_, run)| !run.numbers.is_empty()).map(on_grid).collect_vec();
        windows.sort_by_key(|(grid, taps, _)| (*grid, taps.start, taps.end));
        let nothing = self.nothing(walk, depth + 1);
        let (mut rows, mut seen) = (vec![nothing.clone(); runs.len()], FxHashMap::default());
        let mut rest = &windows[..];
        while let Some((grid, leader, _)) = rest.first() {
            // Sharing a single tap saves nothing.
            let joins = |pair: &[(i64, Range<i64>, usize)]| {
                pair[1].0 == *grid && pair[1].1.start + 2 <= leader.end && pair[1].1.end >= pair[0].1.end
            };
            let (group, others) = rest.split_at(1 + rest.windows(2).take_while(|pair| joins(pair)).count());
            let (mut start, mut end) = (leader.end, leader.end);
            let (mut before, mut after) = (nothing.clone(), nothing.clone());
            for (_, taps, row) in group.iter().rev() {
                if let Some(target) = &mut walk.target {
                    target[axis] = self.window.region.origin[axis].clone() + *row as i64;
                    seen.clear();
                }
                let more = self.range(walk, depth, *grid, taps.start..start, &mut seen);
                (before, start) = (self.combine(&more, &before), taps.start);
                rows[*row].clone_from(&before);
            }
            for (_, taps, row) in &group[1..] {
                let more = self.range(walk, depth, *grid, end..taps.end, &mut seen);
                (after, end) = (self.combine(&after, &more), taps.end);
                rows[*row] = self.combine(&rows[*row], &after);
            }
            rest = others;
        }
        rows.concat()
    }

    /// An axis whose taps are only known at run time: each row gets a loop. The taps that every window has come
    /// before the loop, like those of any other axis.
    fn moving_axis(&mut self, walk: &mut Walk, depth: usize) -> Results {
        let (axis, region) = (walk.order[depth], &self.window.region);
        let taps = &walk.term.taps[axis];
        let mut rows = vec![];
        for cell in (0..region.size[axis]).map(|row| region.origin[axis].clone() + row) {
            let first = taps.span.first(&cell);
            walk.target.iter_mut().for_each(|target| target[axis] = cell.clone());
            let (certain, most) = match &taps.edge {
                Edge::Clip(cells) => (0, taps.span.most_taps().min(cells.end.saturating_sub(cells.start))),
                Edge::Inside | Edge::Fold(..) => (taps.span.fewest_taps(), taps.span.most_taps()),
            };
            walk.at[axis] = first.clone();
            let earlier = self.range(walk, depth, 0, 0..certain, &mut FxHashMap::default());
            let numbers = taps.numbers(&cell);
            let later = self.roll(numbers.start + certain..numbers.end, most - certain, &mut |block, number| {
                walk.at[axis] = first.clone() + &(number * taps.span.step);
                block.reduce_from(walk, depth + 1)
            });
            rows.extend(self.combine(&earlier, &later));
        }
        rows
    }

    /// Reduces the taps `grid + step * n` past the axis's base. `seen` holds those already loaded in this block.
    fn range(
        &mut self,
        walk: &mut Walk,
        depth: usize,
        grid: i64,
        numbers: Range<i64>,
        seen: &mut FxHashMap<i64, Results>,
    ) -> Results {
        let axis = walk.order[depth];
        let (step, unroll, len) = (walk.term.taps[axis].span.step, walk.unroll[axis], numbers.end - numbers.start);
        let base = walk.at[axis].clone();
        if len <= 0 {
            return self.nothing(walk, depth + 1);
        }
        if len == 1 {
            let shift = grid.wrapping_add(step.wrapping_mul(numbers.start));
            let tap = seen.entry(shift).or_insert_with(|| {
                walk.at[axis] = base.clone() + shift;
                self.reduce_from(walk, depth + 1)
            });
            walk.at[axis] = base;
            return tap.clone();
        }
        let parted = walk.streams.filter(|streams| streams.0 == axis);
        let streams = parted.map_or(1, |(_, bytes)| streams(len, bytes, self.shortest_stream));
        let run = (unroll / streams).max(1);
        let (middle, turns) = (numbers.start + (len as u64).next_power_of_two() as i64 / 2, len / streams / run);
        let (earlier, middle) = if turns < 2 {
            (self.range(walk, depth, grid, numbers.start..middle, seen), middle)
        } else {
            let rolled = self.roll(0.into()..turns.into(), turns, &mut |block, turn| {
                walk.at[axis] = base.clone() + &(turn * step.wrapping_mul(run));
                let firsts = (0..streams).map(|stream| numbers.start + stream * turns * run);
                let runs =
                    firsts.map(|first| block.range(walk, depth, grid, first..first + run, &mut FxHashMap::default()));
                runs.collect_vec().into_iter().tree_reduce(|a, b| block.combine(&a, &b)).expect("a loop has a stream")
            });
            walk.at[axis] = base;
            (rolled, numbers.start + streams * turns * run)
        };
        let later = self.range(walk, depth, grid, middle..numbers.end, seen);
        self.combine(&earlier, &later)
    }
}
