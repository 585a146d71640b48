//! Which cell of a register block each lane computes.

use super::drift::{Drift, can_drift};
use crate::edges::{MOST_FOLDED_TAPS, Stretch};
use crate::scope::Scope;
use itertools::Itertools;
use poolc_ir::{Machine, Window};
use smallvec::SmallVec;
use std::ops::RangeInclusive;

pub struct Lanes {
    /// The axes that vary within a vector.
    pub axes: Vec<usize>,
    /// Lanes in each vector.
    pub width: usize,
    /// For each vector and lane, a cell of the lane axes, numbered in row-major order. The last lanes may have none.
    pub vectors: Vec<Vec<usize>>,
    /// The cells of the other axes in row-major order, as offsets from the block's origin. Each has all the vectors.
    pub rows: Vec<Vec<i64>>,
    /// By axis, then by cell of the lane axes.
    coordinates: Vec<Vec<i64>>,
}

impl Lanes {
    /// A lane axis whose taps are only known at run time becomes rows, unless it drifts or is `interleaved`.
    pub fn deal(
        window: &Window,
        scope: &Scope,
        machine: &Machine,
        widths: RangeInclusive<usize>,
        interleaved: Option<usize>,
    ) -> Self {
        let size = &window.region.size;
        let is_fixed = |&axis: &usize| {
            let stretch = |taps| Stretch { taps, origin: window.region.origin[axis].clone(), len: size[axis] };
            window.terms.iter().map(|term| stretch(&term.taps[axis])).all(|stretch| {
                let drifts = || can_drift(window, &stretch.taps.span) && Drift::of(&stretch, scope).is_some();
                (stretch.is_fixed(scope) || drifts())
                    && stretch.folded_taps(scope).iter().all(|&taps| taps <= MOST_FOLDED_TAPS)
            })
        };
        let axes = window.lanes.iter().flat_map(|lanes| lanes.axes.clone());
        let axes: Vec<_> =
            axes.filter(|&axis| size[axis] > 1).filter(|axis| Some(*axis) == interleaved || is_fixed(axis)).collect();
        let cells = axes.iter().map(|&axis| size[axis] as usize).product::<usize>();
        let width = cells.next_power_of_two().clamp(*widths.start(), *widths.end());
        // The last vector overlaps what comes before. So does the upper half of the only one, unless it can be masked.
        let run = width.min(if machine.masks_accesses() { cells } else { 1 << cells.ilog2() });
        let lanes = if machine.masks_accesses() { cells } else { cells.max(width) };
        let dealt = (0..lanes).step_by(run).flat_map(|start| (0..run).map(move |lane| start.min(cells - run) + lane));
        let vectors = dealt.collect_vec().chunks(width).map(<[_]>::to_vec).collect();

        let mut coordinates = vec![vec![]; size.len()];
        let mut inner = 1;
        for &axis in axes.iter().rev() {
            coordinates[axis] = (0..cells as i64).map(|cell| cell / inner % size[axis]).collect();
            inner *= size[axis];
        }
        let extents = (0..size.len()).map(|axis| 0..if axes.contains(&axis) { 1 } else { size[axis] });
        Self { rows: extents.multi_cartesian_product().collect(), axes, width, vectors, coordinates }
    }

    /// For each cell of the lane axes, its first place in the vectors laid end to end.
    pub fn homes(&self) -> Vec<i64> {
        let cells = self.vectors.concat();
        let mut homes = vec![0; cells.iter().max().map_or(0, |last| last + 1)];
        cells.iter().enumerate().rev().for_each(|(place, &cell)| homes[cell] = place as i64);
        homes
    }

    /// Whether each lane of one of the vectors has a cell.
    pub fn filled(&self, vector: &[usize]) -> SmallVec<[bool; 64]> {
        (0..self.width).map(|lane| lane < vector.len()).collect()
    }

    /// A cell's offset from the block's origin, on a lane axis.
    pub fn coordinate(&self, cell: usize, axis: usize) -> i64 {
        self.coordinates[axis][cell]
    }
}
