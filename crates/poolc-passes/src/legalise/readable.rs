//! What the loads of a block say about each other: which cells a wider load may cover, and which gathers could share it.

use super::gather::is_gather;
use crate::scope::Scope;
use poolc_ir::{Access, Affine, BufferId, Expr, Func, Op, Role};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The loads of one block that are a constant distance apart. Offsets count from the varying part of their base.
#[derive(Default)]
pub struct Neighbours {
    /// Sorted, and neither overlapping nor touching.
    readable: Vec<Range<i64>>,
    /// For each pattern of gather, the sorted offsets at which it occurs.
    shifts: FxHashMap<Vec<Option<i64>>, Vec<i64>>,
}

pub struct Loads(FxHashMap<(BufferId, Affine), Neighbours>);

impl Loads {
    pub fn of(func: &Func, scope: &Scope, ops: &[Op]) -> Self {
        let loads = || {
            ops.iter().filter_map(|op| {
                if let Op::Let(value, Expr::Load(access)) = op { Some((access, func.type_of(*value))) } else { None }
            })
        };
        let mut all = FxHashMap::<_, Neighbours>::default();
        for (access, _) in loads().filter(|&(access, ty)| is_gather(access, ty)) {
            let near = all.entry((access.buffer, access.base.varying())).or_default();
            near.shifts.entry(access.starts.to_vec()).or_default().push(access.base.constant);
        }
        if all.is_empty() {
            return Self(all);
        }
        // An output's other cells and a view's gaps are not ours, so there only cells that are loaded anyway will do.
        for (access, ty) in loads() {
            if let Some(near) = all.get_mut(&(access.buffer, access.base.varying())) {
                let starts = access.starts.iter().flatten().map(|start| start.wrapping_add(access.base.constant));
                near.readable.extend(starts.map(|start| start..start.wrapping_add(access.run_lanes(ty) as i64)));
            }
        }
        for ((buffer, base), near) in &mut all {
            let buffer = func.buffer(*buffer);
            if buffer.role != Role::Out && !buffer.has_gaps {
                let (base, ends) = (scope.interval(base), near.readable.iter().flat_map(|run| [run.start, run.end]));
                let (low, high) = ends.fold((i64::MAX, i64::MIN), |(low, high), end| (low.min(end), high.max(end)));
                let inside = -base.min..i128::from(buffer.len) - base.max;
                near.readable.clear();
                near.readable.push(inside.start.min(low.into()) as i64..inside.end.max(high.into()) as i64);
            }
            near.readable.sort_unstable_by_key(|run| run.start);
            near.readable.dedup_by(|next, run| {
                let joins = next.start <= run.end;
                run.end = if joins { run.end.max(next.end) } else { run.end };
                joins
            });
            for shifts in near.shifts.values_mut() {
                shifts.sort_unstable();
                shifts.dedup();
            }
        }
        Self(all)
    }

    /// `access` must be one of the block's gathers.
    pub fn near(&self, access: &Access) -> &Neighbours {
        &self.0[&(access.buffer, access.base.varying())]
    }
}

impl Neighbours {
    /// The readable cells around `offset`.
    pub fn around(&self, offset: i64) -> Range<i64> {
        let run = self.readable.partition_point(|run| run.end <= offset);
        self.readable.get(run).cloned().unwrap_or(0..0)
    }

    /// The place of a gather among up to `most` like it at consecutive offsets, which can then share their loads.
    pub fn phase(&self, access: &Access, most: i64) -> i64 {
        let (shifts, own) = (&self.shifts[&access.starts[..]], access.base.constant);
        let at = shifts.partition_point(|&shift| shift < own);
        let before = (1..).zip(shifts[..at].iter().rev()).take_while(|&(n, &shift)| shift == own - n).count() as i64;
        let after = (0..).zip(&shifts[at..]).take_while(|&(n, &shift)| shift == own + n).count() as i64;
        // A last set that would be short moves back, so as not to reach past the cells in use.
        (before % most).max((most - after).min(before))
    }
}
