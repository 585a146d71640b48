//! The partial results of a register block, and how they combine: side by side, or in a loop that carries them.

use super::formula::Cells;
use super::{Block, Tuple};
use itertools::Itertools;
use poolc_ir::{Affine, Carry, Interval, Loop, Op, Reducer, Type, Value};
use smallvec::SmallVec;
use std::ops::Range;

/// A float sum starts a new accumulator after this many additions, which bounds its error for any window.
const LONGEST_CHAIN: i64 = 32;

/// A partial result, and whether every lane of it is known to hold data.
#[derive(Clone)]
pub struct Reduced {
    pub tuple: Tuple,
    pub has_data: bool,
}

/// For each row of the axes reduced so far and each vector, its partial result if it has met a tap.
pub type Results = Vec<Option<Reduced>>;

impl Block<'_> {
    /// A loop of at most `most` turns that reduces what `body` gives in each.
    pub(super) fn roll(
        &mut self,
        turns: Range<Affine>,
        most: i64,
        body: &mut dyn FnMut(&mut Self, Affine) -> Results,
    ) -> Results {
        if most > LONGEST_CHAIN && !self.window.is_exact() {
            let chunk = LONGEST_CHAIN.pow((most - 1).ilog(LONGEST_CHAIN));
            let chunks = (turns.end.clone() - &turns.start).ceil_div(chunk);
            return self.roll(0.into()..chunks, (most - 1) / chunk + 1, &mut |block, number| {
                let start = turns.start.clone() + &(number * chunk);
                block.roll(start.clone()..(start + chunk).least(turns.end.clone()), chunk, body)
            });
        }
        let var = self.code.func.add_var();
        let (min, end) = (self.scope.interval(&turns.start).min, self.scope.interval(&turns.end).max);
        self.scope.bind(var, Interval { min, max: min.max(end - 1) });
        let initial = self.or_empty(&None);
        let outer = std::mem::take(&mut self.code.ops);
        let later = body(self, var.into());
        let [current, results]: [Results; 2] = [(); 2].map(|()| {
            let mut fresh = |value| self.code.func.add_value(self.code.func.type_of(value));
            later
                .iter()
                .map(|met| {
                    met.as_ref()
                        .map(|_| Reduced { tuple: initial.iter().copied().map(&mut fresh).collect(), has_data: false })
                })
                .collect()
        });
        let next = if self.window.reducer == Reducer::Copy { later } else { self.combine(&current, &later) };
        let values =
            |results: &Results| results.iter().flatten().flat_map(|reduced| reduced.tuple.clone()).collect_vec();
        let carries =
            itertools::izip!(values(&current), initial.iter().copied().cycle(), values(&next), values(&results));
        let carries =
            carries.map(|(current, initial, next, result)| Carry { current, initial, next, result }).collect();
        let body = std::mem::replace(&mut self.code.ops, outer);
        self.code.ops.push(Op::Loop(Box::new(Loop {
            var,
            start: turns.start,
            end: turns.end,
            is_task: false,
            carries,
            body,
        })));
        results
    }

    pub(super) fn combine(&mut self, earlier: &Results, later: &Results) -> Results {
        let cells = Cells {
            base: &[],
            axes: &[],
            present: &[true; Type::MAX_BYTES][..self.lanes.width],
            shift: &|_, _| 0,
            targets: None,
        };
        let combine = |pair: (&Option<Reduced>, &Option<Reduced>)| match pair {
            (Some(a), Some(b)) => {
                let params: SmallVec<[_; 4]> = a.tuple.iter().chain(&b.tuple).copied().collect();
                let tuple = self.apply(&self.combiners[usize::from(a.has_data)], &params, &cells);
                Some(Reduced { tuple, has_data: a.has_data || b.has_data })
            }
            (a, b) => a.clone().or_else(|| b.clone()),
        };
        earlier.iter().zip(later).map(combine).collect()
    }

    /// Empties some lanes of a result. `choose` takes each from a component or from its empty value.
    pub(super) fn mask(&mut self, result: &mut Option<Reduced>, choose: impl Fn(&mut Self, [Value; 2]) -> Value) {
        let Some(Reduced { tuple, has_data }) = result else { return };
        for (value, empty) in tuple.iter_mut().zip(self.or_empty(&None)) {
            *value = choose(self, [*value, empty]);
        }
        *has_data = false;
    }

    pub(super) fn or_empty(&mut self, reduced: &Option<Reduced>) -> Tuple {
        let (window, width) = (self.window, self.lanes.width);
        match reduced {
            Some(reduced) => reduced.tuple.clone(),
            None => window.empty.iter().map(|&(dtype, bits)| self.code.splat(Type::new(dtype, width), bits)).collect(),
        }
    }
}
