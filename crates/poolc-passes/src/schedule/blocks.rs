//! Searches the register blocks of a window op: each choice of lane axes, and then a length on each axis.

use super::Block;
use super::axis::{Axis, Cut, Cuts};
use super::memory::Site;
use super::price::Model;
use super::row::Lanes;
use crate::scope::Scope;
use crate::vectorise::{overlaps, shifted_axis};
use poolc_ir::Window;
use smallvec::SmallVec;
use std::ops::Range;

/// The best block, and about how many cycles the op takes with it.
pub fn best(site: Site, window: &Window, scope: &Scope) -> (Block, f64) {
    let model = Model::new(site, window, scope);
    let rank = model.axes.len();
    let mut best = (Block { size: vec![1; rank], lanes: [rank, rank], shifted: false }, f64::INFINITY);
    let mut inner = 1;
    // A lone window can still deal its taps into the lanes.
    let gives_lanes =
        |axis: usize| model.axes[axis].size > 1 || model.interleaved(axis..rank).is_some_and(|at| at.0 == axis);
    for axis in (0..rank).rev().filter(|&axis| axis + 1 == rank || gives_lanes(axis)) {
        if inner <= 8 * model.width {
            model.improve(&model.lanes(axis..rank, inner, None), &mut best);
            if let Some(shifted) = model.shifted_axis(axis..rank) {
                model.improve(&model.lanes(axis..rank, inner, Some(shifted)), &mut best);
            }
        }
        // Lanes across an outer axis need gathers, which pay only if the inner axes cannot be vectorised well.
        let is_uneven = model.axes[axis + 1..].iter().any(|axis| axis.span.divisor > 1 && axis.taps > model.width / 2);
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

impl Model<'_> {
    /// Shifts are worth trying where neighbouring cells share a vector, and one window spans only a few. Longer ones
    /// may be interleaved.
    fn shifted_axis(&self, axes: Range<usize>) -> Option<usize> {
        if let Some((axis, _)) = self.interleaved(axes.clone()) {
            return (self.cells(axis + 1..axes.end) < 2 * self.width).then_some(axis);
        }
        let lane_axes = axes.clone().filter(|&axis| self.axes[axis].size > 1);
        let shifted = shifted_axis(self.window.reducer, self.window.terms.first()?, lane_axes)?;
        let (axis, inner) = (&self.axes[shifted], self.cells(shifted + 1..axes.end));
        let reach = axis.reach(1).max(axis.span.scale).saturating_mul(inner);
        (inner < 2 * self.width && inner != self.width && reach <= 16 * self.width).then_some(shifted)
    }

    /// Tries the blocks that have these lanes.
    fn improve(&self, lanes: &Lanes, best: &mut (Block, f64)) {
        let is_plain_row = |&axis: &usize| self.axes[axis].size > 1 && self.axes[axis].taps == 1;
        let nearest_row = (0..self.axes.len()).filter(|axis| !lanes.axes.contains(axis)).rfind(is_plain_row);
        let vectors: &[i64] =
            if lanes.shifted.is_some() { &[2, 4, 8, 12, 16, 24] } else { &[1, 2, 3, 4, 6, 8, 12, 16, 24] };
        let has_streams = self.tap_streams(self.cells(lanes.axes.clone())) > 1;
        let is_interleaved = |axis: usize| lanes.ways.is_some() && lanes.shifted == Some(axis);
        let options = |(n, axis): (usize, &Axis)| match lanes.axes.contains(&n) {
            true if n == lanes.axes.start && lanes.ways.is_some() => axis.interleaved_cuts(self.width, lanes.inner),
            true if n == lanes.axes.start => axis.lane_cuts(self.width, lanes.inner, vectors, has_streams),
            true => Cuts::from_iter(Some(axis.lane_cut(axis.size)).filter(|cut| !cut.is_moving || is_interleaved(n))),
            false => match lanes.across {
                Some((across, rows)) if across == n => Cuts::from_slice(&[axis.row_cut(rows)]),
                Some((across, _)) if across < n => Cuts::from_slice(&[axis.row_cut(axis.size)]),
                _ => axis.row_cuts(Some(n) == nearest_row),
            },
        };
        let options: SmallVec<[_; 6]> = self.axes.iter().enumerate().map(options).collect();
        if options.iter().any(|cuts| cuts.is_empty()) {
            return;
        }
        // Rows that share taps may pay only together, so the search also starts from a block that has several.
        let middle = |(n, cuts): (usize, &Cuts)| cuts[if lanes.axes.contains(&n) { 0 } else { cuts.len() / 2 }];
        let shares = |n: &usize| !lanes.axes.contains(n) && overlaps(&self.axes[*n].span);
        let larger = (0..options.len()).find(shares).map(|_| options.iter().enumerate().map(middle).collect());
        for mut cuts in [options.iter().map(|cuts| cuts[0]).collect::<Cuts>()].into_iter().chain(larger) {
            let cycles = self.descend(lanes, &options, &mut cuts);
            if cycles < best.1 {
                let (size, shifted) = (cuts.iter().map(|cut| cut.length).collect(), lanes.shifted.is_some());
                *best = (Block { size, lanes: [lanes.axes.start, lanes.axes.end], shifted }, cycles);
            }
        }
    }

    /// Axes interact only through registers and code size, so improving one at a time soon settles.
    fn descend(&self, lanes: &Lanes, options: &[Cuts], cuts: &mut [Cut]) -> f64 {
        let mut least = self.cycles(lanes, cuts);
        let free = (0..options.len()).filter(|&axis| options[axis].len() > 1);
        for axis in free.clone().rev().chain(free.rev()) {
            for &option in &options[axis] {
                let previous = std::mem::replace(&mut cuts[axis], option);
                let cycles = if option.length == previous.length { least } else { self.cycles(lanes, cuts) };
                (least, cuts[axis]) = if cycles < least { (cycles, option) } else { (least, previous) };
            }
        }
        least
    }
}
