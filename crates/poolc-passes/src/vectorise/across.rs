//! What both ways of reducing across lanes need: to load other cells than the block's, and to move lanes about.

use super::lanes::Lanes;
use super::results::{Reduced, Results};
use super::{Block, Tuple};
use crate::emit::Emitter;
use crate::shuffle;
use poolc_ir::Window;
use smallvec::SmallVec;

/// For each of `count` vectors, its results in all the rows.
pub fn by_vector(results: &Results, count: usize) -> Vec<Results> {
    (0..count).map(|n| results.iter().skip(n).step_by(count).cloned().collect()).collect()
}

/// The inverse of [`by_vector`].
pub fn by_row(vectors: &[Results]) -> Results {
    (0..vectors[0].len()).flat_map(|row| vectors.iter().map(move |rows| rows[row].clone())).collect()
}

impl Block<'_> {
    /// The lanes of another op, in vectors like this block's.
    pub(super) fn deal(&self, other: &Window) -> Lanes {
        Lanes::deal(other, &self.scope, &self.machine, self.lanes.width..=self.lanes.width, None)
    }

    /// Reduces the one term of another op with this block's reducer.
    pub(super) fn reduce_other(&mut self, window: &Window, lanes: &Lanes, unroll: i64) -> Results {
        let code = Emitter { func: self.code.func, ops: std::mem::take(&mut self.code.ops) };
        let mut other = Block { code, window, scope: self.scope.clone(), lanes, unroll, ..*self };
        let results = other.reduce(&window.terms[0]);
        self.code.ops = other.code.ops;
        results
    }

    /// The lanes at these indices into `vectors` laid end to end, with the identity beyond both ends.
    pub(super) fn pick(&mut self, vectors: &[Results], indices: impl Iterator<Item = i64>) -> Results {
        self.pick_some(vectors, indices.map(Some))
    }

    /// The same, where a lane without an index may hold anything.
    pub(super) fn pick_some(&mut self, vectors: &[Results], indices: impl Iterator<Item = Option<i64>>) -> Results {
        let (shift, places) = (self.lanes.width.ilog2(), self.lanes.width as i64 - 1);
        let pick = |index: i64| {
            let vector = usize::try_from(index >> shift).ok().filter(|&vector| vector < vectors.len());
            (vector, (index & places) as usize)
        };
        let (used, picks) = shuffle::renumber(indices.map(|index| index.map(pick)));
        let rows = self.lanes.rows.len();
        let row = |row: usize| {
            let sources: SmallVec<[_; 4]> = used.iter().map(|&vector| vectors[vector?][row].clone()).collect();
            sources.iter().flatten().next()?;
            let tuples: SmallVec<[Tuple; 4]> = sources.iter().map(|source| self.or_empty(source)).collect();
            let component = |n: usize| {
                let values: SmallVec<[_; 4]> = tuples.iter().map(|tuple| tuple[n]).collect();
                shuffle::anywhere(&mut self.code, &self.machine, &values, &picks)
            };
            let has_data = sources.iter().all(|source| source.as_ref().is_some_and(|source| source.has_data));
            Some(Reduced { tuple: (0..tuples[0].len()).map(component).collect(), has_data })
        };
        (0..rows).map(row).collect()
    }
}
