//! Searches the register blocks of a window op: each choice of lane axes, and then a length on each axis.

use super::Block;
use super::axis::{Axis, Cut, Cuts};
use super::memory::Site;
use super::price::Model;
use super::rates::TWINS;
use super::row::Lanes;
use crate::scope::Scope;
use crate::vectorise::{lane_count, overlaps, shifted_axis, twins};
use poolc_ir::{Span, Window};
use smallvec::SmallVec;
use std::ops::Range;

/// Few blocks on an axis this long are on its border.
const LONG_AXIS: i64 = 512;

/// The best block, and about how many cycles the op takes with it.
pub fn best(site: Site, window: &Window, scope: &Scope) -> (Block, f64) {
    let plain = search(&Model::new(site, site.machine, window, scope));
    as_twins(site, window, scope).filter(|twinned| twinned.1 < plain.1).unwrap_or(plain)
}

/// The best block of twins. They only make shifts cheaper, which is no gain while an op waits for memory.
fn as_twins(site: Site, window: &Window, scope: &Scope) -> Option<(Block, f64)> {
    let half = twins::half_of(site.machine).filter(|_| !site.is_distant())?;
    let (size, taps) = (&window.region.size, &window.terms.first()?.taps);
    let tapped = (0..size.len()).rfind(|&axis| taps[axis].span.most_taps() > 1)?;
    let inner = window.region.cells_on(tapped + 1..size.len());
    if inner >= lane_count(window, site.machine) as i64 {
        return None;
    }
    // Twins come out alike everywhere on an axis without taps, and elsewhere off the border.
    let plain = (0..tapped).rfind(|&axis| size[axis] > 1 && taps[axis].span == Span::SAME);
    let axis = plain.or_else(|| (0..=tapped).find(|&axis| size[axis] >= LONG_AXIS && taps[axis].span.divisor == 1))?;
    let mut twin = twins::suits(window, axis).then(|| window.clone())?;
    twin.region.size[axis] -= size[axis] / 2;
    let (model, mut best) = (Model::new(site, &half, &twin, scope), None);
    for (axes, inner) in model.inner_lanes().filter(|(axes, _)| model.interleaved(axes.clone()).is_none()) {
        if let Some(shifted) = model.shifted_axis(axes.clone()) {
            model.improve(&model.lanes(axes, inner, Some(shifted)), &mut best);
        }
    }
    let (mut block, cycles) = best?;
    block.size[axis] *= 2;
    Some((Block { twins: Some(axis), ..block }, cycles * TWINS))
}

fn search(model: &Model) -> (Block, f64) {
    let (rank, mut best) = (model.axes.len(), None);
    for (axes, inner) in model.inner_lanes() {
        model.improve(&model.lanes(axes.clone(), inner, None), &mut best);
        if let Some(shifted) = model.shifted_axis(axes.clone()) {
            model.improve(&model.lanes(axes, inner, Some(shifted)), &mut best);
        }
    }
    // Lanes across an outer axis need gathers, which pay only if the inner axes cannot be vectorised well.
    for axis in (0..rank).rev().filter(|&axis| model.axes[axis].size > 1) {
        let inner = model.cells(axis + 1..rank);
        let is_uneven = model.axes[axis + 1..].iter().any(|axis| axis.span.divisor > 1 && axis.taps > model.width / 2);
        let is_stored_along = model.axes[axis].target_stride == 1;
        if inner > 1 && (inner < 4 * model.width || is_uneven || is_stored_along || best.is_none()) {
            model.improve(&model.lanes(axis..axis + 1, 1, None), &mut best);
        }
    }
    if best.is_none() {
        model.improve(&model.lanes(rank..rank, 1, None), &mut best);
    }
    best.unwrap_or((Block { size: vec![1; rank], lanes: [rank, rank], shifted: false, twins: None }, f64::INFINITY))
}

impl Model<'_> {
    /// The choices of lane axes that end with the last axis, each with the cells inside its first.
    fn inner_lanes(&self) -> impl Iterator<Item = (Range<usize>, i64)> {
        let rank = self.axes.len();
        // A lone window can still deal its taps into the lanes.
        let is_dealt = move |axis: usize| self.interleaved(axis..rank).is_some_and(|dealt| dealt.0 == axis);
        let firsts =
            (0..rank).rev().filter(move |&axis| axis + 1 == rank || self.axes[axis].size > 1 || is_dealt(axis));
        firsts.map(move |axis| (axis..rank, self.cells(axis + 1..rank))).filter(|lanes| lanes.1 <= 8 * self.width)
    }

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
    fn improve(&self, lanes: &Lanes, best: &mut Option<(Block, f64)>) {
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
            false => match lanes.across.iter().find(|across| across.0 == n) {
                Some(&(_, rows)) => Cuts::from_slice(&[axis.row_cut(rows)]),
                None => axis.row_cuts(Some(n) == nearest_row),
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
            if cycles < best.as_ref().map_or(f64::INFINITY, |best| best.1) {
                let (size, shifted) = (cuts.iter().map(|cut| cut.length).collect(), lanes.shifted.is_some());
                *best = Some((Block { size, lanes: [lanes.axes.start, lanes.axes.end], shifted, twins: None }, cycles));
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
