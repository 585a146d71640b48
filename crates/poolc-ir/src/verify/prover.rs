//! Bounds on index expressions, from what is known of their variables.
//!
//! Every variable and atom in scope is a node, defined by sums of earlier nodes. Intervals settle most questions.
//! For the rest, a sum is split into parts that share no variable, and in each part one node after another gives way
//! to something that bounds it, so that correlated terms cancel. Every step is sound, so running out of fuel only
//! makes a bound looser.

use super::linear::{Linear, NodeId};
use crate::pool::gcd;
use crate::{Affine, Atom, Interval, Var};
use std::cell::Cell;

/// How many terms the search may visit for one bound, and for all bounds together.
const FUEL: usize = 1 << 14;
const TOTAL_FUEL: usize = 1 << 24;
/// Keeps look-ups quick, and the search's recursion shallow.
const MAX_NODES: usize = 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unprovable {
    #[error("a variable is used outside its scope")]
    Unbound,
    #[error("a variable is undeclared, or is bound again within its scope")]
    Rebound,
    #[error("an index is divided by {0}")]
    Divisor(i64),
    #[error("an index may not fit in 64 bits")]
    Overflow,
    #[error("the indices in scope are over the limit of {MAX_NODES} variables and atoms")]
    TooMany,
}

type Proved<T> = Result<T, Unprovable>;

#[derive(PartialEq)]
enum Kind {
    /// Anything from the first to the second, both included.
    Between([Linear; 2]),
    FloorDiv(Linear, i64),
    /// A maximum is the negated minimum of its negated sides.
    Min([Linear; 2]),
}

struct Node {
    kind: Kind,
    /// Both ends fit an `i64`, or its negation. It is reversed only where no code runs.
    range: Interval,
    /// Whether a condition made `range` tighter than `kind` implies.
    is_narrowed: bool,
    /// The [`bit`]s of the nodes that it depends on, at any depth.
    below: u128,
    /// The innermost variable that it depends on, or is.
    level: NodeId,
}

pub struct Prover {
    nodes: Vec<Node>,
    /// By variable.
    bindings: Vec<Option<Linear>>,
    /// What leaving a scope puts back.
    undo: Vec<Undo>,
    fuel: Cell<usize>,
    total_fuel: Cell<usize>,
}

enum Undo {
    Binding(Var, Option<Linear>),
    Range(NodeId, Interval, bool),
}

/// A point to come back to.
#[derive(Clone, Copy)]
pub struct Mark {
    nodes: usize,
    undo: usize,
}

/// Every `i64`.
pub const WORD: Interval = Interval { min: i64::MIN as i128, max: i64::MAX as i128 };

/// Nodes may share a bit, which only makes the search less sharp.
fn bit(id: NodeId) -> u128 {
    1 << (id % 128)
}

fn exact<T>(result: Option<T>) -> Proved<T> {
    result.ok_or(Unprovable::Overflow)
}

pub fn contains(outer: Interval, inner: Interval) -> bool {
    outer.min <= inner.min && inner.max <= outer.max
}

impl Prover {
    pub fn new(var_count: usize) -> Self {
        let (fuel, total_fuel) = (Cell::new(0), Cell::new(TOTAL_FUEL));
        Self { nodes: vec![], bindings: vec![None; var_count], undo: vec![], fuel, total_fuel }
    }

    pub fn mark(&self) -> Mark {
        Mark { nodes: self.nodes.len(), undo: self.undo.len() }
    }

    /// Forgets all that was learnt since `mark`.
    pub fn restore(&mut self, mark: Mark) {
        for undo in self.undo.drain(mark.undo..).rev() {
            match undo {
                Undo::Binding(var, old) => self.bindings[var.0 as usize] = old,
                Undo::Range(id, range, was) => (self.nodes[id].range, self.nodes[id].is_narrowed) = (range, was),
            }
        }
        self.nodes.truncate(mark.nodes);
    }

    pub fn define(&mut self, var: Var, value: &Affine) -> Proved<()> {
        let value = self.lower(value)?;
        self.bind(var, value)
    }

    /// Learns that `start <= var < end`.
    pub fn enter_loop(&mut self, var: Var, start: &Affine, end: &Affine) -> Proved<()> {
        let (start, end) = (self.lower(start)?, self.lower(end)?);
        // Generated code may count iterations instead of comparing with the end.
        let turns = exact(end.clone().plus_scaled(&start, -1))?;
        self.check_fits(&turns)?;
        self.assume(&turns, 1);
        let value = self.push(Kind::Between([start, exact(end.plus(-1))?]))?;
        self.bind(var, value)
    }

    /// Learns that `start <= var < end`, for a variable that is already bound.
    pub fn narrow(&mut self, var: Var, start: i64, end: i64) -> Proved<()> {
        let mut value = self.binding(var)?.clone();
        if !matches!(value.terms[..], [(_, 1)]) {
            value = self.push(Kind::Between([value.clone(), value]))?;
            self.rebind(var, value.clone());
        }
        let (narrowed, [start, end]) = (value.terms[0].0, [start, end].map(i128::from));
        let allowed =
            Interval { min: start.saturating_sub(value.constant), max: (end - 1).saturating_sub(value.constant) };
        self.confine(narrowed, allowed);
        self.refresh(narrowed + 1);
        Ok(())
    }

    /// Bounds on `index` without its constant, sharpened only as far as needed to lie within `goal`.
    pub fn bounds(&mut self, index: &Affine, goal: Interval) -> Proved<Interval> {
        let mark = self.mark();
        let bounds = self.lower_terms(index, 0).and_then(|sum| exact(self.sharpen(&sum, goal)));
        self.restore(mark);
        bounds
    }

    /// Whether some enclosing loop or condition provably lets no code run.
    pub fn is_unreachable(&self) -> bool {
        self.nodes.iter().any(|node| match &node.kind {
            _ if node.range.min > node.range.max => true,
            Kind::Between([low, high]) => {
                high.clone().plus_scaled(low, -1).and_then(|slack| self.prove_max(slack)).is_some_and(|max| max < 0)
            }
            _ => false,
        })
    }

    /// Learns that `sum >= least`. A loop that is cut out of a tile runs in only some tiles, and this finds which.
    fn assume(&mut self, sum: &Linear, least: i128) {
        if !self.confine_terms(sum, least) {
            return;
        }
        for id in (0..self.nodes.len()).rev() {
            if let Node { kind: Kind::Min(sides), range, is_narrowed: true, .. } = &self.nodes[id] {
                let (sides, least) = (sides.clone(), range.min);
                sides.iter().for_each(|side| _ = self.confine_terms(side, least));
            }
        }
        self.refresh(0);
    }

    /// No term may fall further from its greatest value than `sum` has to spare. False if that was known already.
    fn confine_terms(&mut self, sum: &Linear, least: i128) -> bool {
        let Some(whole) = self.interval(sum).filter(|whole| whole.min < least) else { return false };
        for &(id, coefficient) in &sum.terms {
            let Interval { min, max } = self.nodes[id].range;
            let spare = whole.max.saturating_sub(least).div_euclid(coefficient.abs().into());
            let allowed = match coefficient > 0 {
                true => Interval { min: max.saturating_sub(spare), max },
                false => Interval { min, max: min.saturating_add(spare) },
            };
            self.confine(id, allowed);
        }
        true
    }

    fn confine(&mut self, id: NodeId, allowed: Interval) {
        self.nodes[id].is_narrowed |= self.intersect(id, allowed);
    }

    /// Passes narrowed ranges on to the nodes that depend on them.
    fn refresh(&mut self, first: NodeId) {
        for id in first..self.nodes.len() {
            self.intersect(id, self.range_of(&self.nodes[id].kind));
        }
    }

    /// Whether that made the node's range tighter.
    fn intersect(&mut self, id: NodeId, with: Interval) -> bool {
        let Node { range, is_narrowed, .. } = &mut self.nodes[id];
        let tightens = !contains(with, *range);
        if tightens {
            self.undo.push(Undo::Range(id, *range, *is_narrowed));
            *range = clamp(Interval { min: range.min.max(with.min), max: range.max.min(with.max) });
        }
        tightens
    }

    fn binding(&self, var: Var) -> Proved<&Linear> {
        self.bindings.get(var.0 as usize).and_then(Option::as_ref).ok_or(Unprovable::Unbound)
    }

    fn bind(&mut self, var: Var, value: Linear) -> Proved<()> {
        if self.bindings.get(var.0 as usize) != Some(&None) {
            return Err(Unprovable::Rebound);
        }
        self.rebind(var, value);
        Ok(())
    }

    fn rebind(&mut self, var: Var, value: Linear) {
        self.undo.push(Undo::Binding(var, self.bindings[var.0 as usize].replace(value)));
    }

    /// The exact value of `index`. It is proved to fit, so wrapping arithmetic gives that value too.
    fn lower(&mut self, index: &Affine) -> Proved<Linear> {
        let sum = self.lower_terms(index, index.constant)?;
        self.check_fits(&sum).map(|()| sum)
    }

    fn lower_terms(&mut self, index: &Affine, constant: i64) -> Proved<Linear> {
        let mut sum = Linear::constant(constant);
        for (atom, coefficient) in index.terms() {
            exact(match atom {
                Atom::Var(var) => sum.add_scaled(self.binding(*var)?, *coefficient),
                Atom::FloorDiv(inner, divisor) => sum.add_scaled(&self.floor_div(inner, *divisor)?, *coefficient),
                Atom::Min(pair) => sum.add_scaled(&self.extreme(pair, 1)?, *coefficient),
                Atom::Max(pair) => sum.add_scaled(&self.extreme(pair, -1)?, *coefficient),
            })?;
        }
        Ok(sum)
    }

    /// Takes whole multiples and common factors out, so that equal quotients share a node.
    fn floor_div(&mut self, inner: &Affine, divisor: i64) -> Proved<Linear> {
        if divisor < 2 {
            return Err(Unprovable::Divisor(divisor));
        }
        let mut rest = self.lower(inner)?;
        let mut whole = Linear::constant(rest.constant.div_euclid(divisor.into()));
        rest.constant = rest.constant.rem_euclid(divisor.into());
        whole
            .terms
            .extend(rest.terms.iter().filter(|term| term.1 % divisor == 0).map(|term| (term.0, term.1 / divisor)));
        rest.terms.retain(|term| term.1 % divisor != 0);
        if rest.terms.is_empty() {
            return Ok(whole);
        }
        let divisor = divisor / rest.reduce(divisor);
        // The quotient fits, but this part of it need not.
        self.check_fits(&rest)?;
        exact(whole.plus_scaled(&self.intern(Kind::FloorDiv(rest, divisor))?, 1))
    }

    /// `sign * min(sign * a, sign * b)`.
    fn extreme(&mut self, pair: &[Affine; 2], sign: i64) -> Proved<Linear> {
        let [a, b] = [exact(self.lower(&pair[0])?.scaled(sign))?, exact(self.lower(&pair[1])?.scaled(sign))?];
        let least = match a.terms == b.terms {
            true => Linear { constant: a.constant.min(b.constant), ..a },
            false => self.intern(Kind::Min([a, b]))?,
        };
        exact(least.scaled(sign))
    }

    fn intern(&mut self, kind: Kind) -> Proved<Linear> {
        match self.nodes.iter().rposition(|node| node.kind == kind) {
            Some(id) => Ok(Linear::node(id)),
            None => self.push(kind),
        }
    }

    fn push(&mut self, kind: Kind) -> Proved<Linear> {
        if self.nodes.len() == MAX_NODES {
            return Err(Unprovable::TooMany);
        }
        let sums = match &kind {
            Kind::Between(pair) | Kind::Min(pair) => pair,
            Kind::FloorDiv(inner, _) => std::slice::from_ref(inner),
        };
        let (id, parts) = (self.nodes.len(), sums.iter().flat_map(|sum| &sum.terms).map(|term| term.0));
        let below = parts.clone().fold(0, |below, part| below | self.family(part));
        let level = match kind {
            Kind::Between(_) => id,
            _ => parts.map(|part| self.nodes[part].level).max().unwrap_or(id),
        };
        self.nodes.push(Node { range: clamp(self.range_of(&kind)), kind, is_narrowed: false, below, level });
        Ok(Linear::node(id))
    }

    fn family(&self, id: NodeId) -> u128 {
        bit(id) | self.nodes[id].below
    }

    fn range_of(&self, kind: &Kind) -> Interval {
        let range = |sum| self.interval(sum).unwrap_or(Interval { min: i128::MIN, max: i128::MAX });
        match kind {
            Kind::Between([low, high]) => Interval { min: range(low).min, max: range(high).max },
            Kind::Min([a, b]) => {
                let (a, b) = (range(a), range(b));
                Interval { min: a.min.min(b.min), max: a.max.min(b.max) }
            }
            Kind::FloorDiv(inner, divisor) => {
                let (inner, divisor) = (range(inner), i128::from(*divisor));
                Interval { min: inner.min.div_euclid(divisor), max: inner.max.div_euclid(divisor) }
            }
        }
    }

    fn interval(&self, sum: &Linear) -> Option<Interval> {
        sum.terms.iter().try_fold(Interval { min: sum.constant, max: sum.constant }, |sum, &(id, coefficient)| {
            let Interval { min, max } = self.nodes[id].range;
            let [min, max] =
                if coefficient > 0 { [min, max] } else { [max, min] }.map(|end| end * i128::from(coefficient));
            Some(Interval { min: sum.min.checked_add(min)?, max: sum.max.checked_add(max)? })
        })
    }

    fn check_fits(&self, sum: &Linear) -> Proved<()> {
        exact(self.sharpen(sum, WORD).filter(|range| contains(WORD, *range))).map(drop)
    }

    fn sharpen(&self, sum: &Linear, goal: Interval) -> Option<Interval> {
        let Interval { min, max } = self.interval(sum)?;
        let min = if min >= goal.min { min } else { self.prove_max(sum.scaled(-1)?)?.checked_neg()? };
        Some(Interval { min, max: if max <= goal.max { max } else { self.prove_max(sum.clone())? } })
    }

    fn prove_max(&self, sum: Linear) -> Option<i128> {
        let fuel = FUEL.min(self.total_fuel.get());
        self.fuel.set(fuel);
        let max = self.max(sum);
        self.total_fuel.update(|total| total - (fuel - self.fuel.get()));
        max
    }

    /// An upper bound: the sum of one for each independent part.
    fn max(&self, mut sum: Linear) -> Option<i128> {
        while let Some(&(last, _)) = sum.terms.last() {
            let (mut family, mut previous) = (self.family(last), 0);
            while family != previous {
                previous = family;
                let relatives = sum.terms.iter().map(|term| self.family(term.0)).filter(|other| other & previous != 0);
                family = relatives.fold(family, |family, other| family | other);
            }
            let mut part = Linear::default();
            part.terms.extend(sum.terms.iter().copied().filter(|term| bit(term.0) & family != 0));
            sum.terms.retain(|term| bit(term.0) & family == 0);
            // Dividing the part by its common factor lets its bound be rounded down to a multiple.
            let factor = part.reduce(0);
            sum.constant = sum.constant.checked_add(self.max_of_part(part)?.checked_mul(factor.into())?)?;
        }
        Some(sum.constant)
    }

    fn max_of_part(&self, mut part: Linear) -> Option<i128> {
        let plain = self.interval(&part)?.max;
        let is_root = matches!(part.terms[..], [(id, _)] if self.nodes[id].below == 0);
        let Some(fuel) = self.fuel.get().checked_sub(part.terms.len()).filter(|_| !is_root) else { return Some(plain) };
        self.fuel.set(fuel);
        let (id, coefficient) = part.terms.remove(self.pivot(&part));
        let Node { kind, range, is_narrowed, .. } = &self.nodes[id];
        let with = |bound: &Linear| self.max(part.clone().plus_scaled(bound, coefficient)?);
        // With a fraction in the node's place.
        let with_ratio = |numerator: Linear, denominator: i64| {
            let common = gcd(coefficient, denominator);
            let scaled = part.scaled(denominator / common)?.plus_scaled(&numerator, coefficient / common)?;
            Some(self.max(scaled)?.div_euclid((denominator / common).into()))
        };
        let rises = coefficient > 0;
        let by_definition = match kind {
            Kind::Between([low, high]) => with(if rises { high } else { low }),
            Kind::FloorDiv(inner, divisor) => {
                let remainder = if rises { 0 } else { divisor - 1 };
                inner.clone().plus((-remainder).into()).and_then(|inner| with_ratio(inner, *divisor))
            }
            Kind::Min([a, b]) if rises => {
                // Sides that mirror each other, as in a reflection, have their greatest minimum where they cross.
                let mirror = a.clone().plus_scaled(b, 1).filter(|both| both.terms.is_empty());
                [with(a), with(b), mirror.and_then(|both| with_ratio(both, 2))].into_iter().flatten().min()
            }
            Kind::Min([a, b]) => with(a).zip(with(b)).map(|(a, b)| a.max(b)),
        };
        let range_may_help = *is_narrowed || matches!(kind, Kind::FloorDiv(..));
        let by_range = range_may_help.then(|| with(&Linear::constant(if rises { range.max } else { range.min })));
        [Some(plain), by_definition, by_range.flatten()].into_iter().flatten().min()
    }

    /// The term to replace next: one that no other depends on, so that it has nothing left to cancel with.
    /// Cases come before choices, and outer nodes before inner ones, so that each case gets a choice of its own.
    fn pivot(&self, part: &Linear) -> usize {
        let below = part.terms.iter().fold(0, |below, term| below | self.nodes[term.0].below);
        let free = part.terms.iter().enumerate().filter(|(_, term)| bit(term.0) & below == 0);
        let has_cases =
            |&(id, coefficient): &(NodeId, i64)| coefficient < 0 && matches!(self.nodes[id].kind, Kind::Min(_));
        let first = free.min_by_key(|(_, term)| (!has_cases(term), self.nodes[term.0].level));
        first.map_or(part.terms.len() - 1, |(at, _)| at)
    }
}

/// Every node is proved to be an `i64` or its negation. Saying so keeps products of ranges from overflowing.
fn clamp(range: Interval) -> Interval {
    let [min, max] = [range.min, range.max].map(|end| end.clamp(WORD.min, -WORD.min));
    Interval { min, max }
}
