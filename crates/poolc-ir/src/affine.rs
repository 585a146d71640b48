//! Index expressions: sums of loop variables and of `floordiv`, `min` and `max` of such sums.
//!
//! Arithmetic wraps instead of failing. That is safe because the verifier judges the expression that results.

use smallvec::SmallVec;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

/// An index variable. It is scoped lexically, so sibling loops may bind the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    Var(Var),
    /// Division by a constant above 1, rounded down.
    FloorDiv(Arc<Affine>, i64),
    Min(Arc<[Affine; 2]>),
    Max(Arc<[Affine; 2]>),
}

/// `constant + sum(coefficient * atom)`, with atoms sorted and no zero coefficient.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Affine {
    terms: SmallVec<[(Atom, i64); 1]>,
    pub constant: i64,
}

/// The integers from `min` to `max`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub min: i128,
    pub max: i128,
}

impl Affine {
    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// The expression without its constant.
    pub fn varying(&self) -> Self {
        Self { terms: self.terms.clone(), constant: 0 }
    }

    /// The coefficient of `var`, not counting its uses inside other atoms.
    pub fn coefficient(&self, var: Var) -> i64 {
        self.terms.iter().find(|(atom, _)| *atom == Atom::Var(var)).map_or(0, |term| term.1)
    }

    /// Division by a positive constant, rounded down. Whole multiples move out of the atom.
    pub fn floor_div(&self, divisor: i64) -> Self {
        let (whole, rest): (SmallVec<_>, SmallVec<_>) = self.terms.iter().cloned().partition(|t| t.1 % divisor == 0);
        let terms = whole.into_iter().map(|(atom, coefficient)| (atom, coefficient / divisor)).collect();
        let quotient = Self { terms, constant: self.constant.div_euclid(divisor) };
        if rest.is_empty() {
            return quotient;
        }
        let rest = Self { terms: rest, constant: self.constant.rem_euclid(divisor) };
        quotient + &Atom::FloorDiv(Arc::new(rest), divisor).into()
    }

    pub fn ceil_div(&self, divisor: i64) -> Self {
        (self.clone() + (divisor - 1)).floor_div(divisor)
    }

    /// The remainder of [`Self::floor_div`].
    pub fn modulo(&self, divisor: i64) -> Self {
        self.clone() - &(self.floor_div(divisor) * divisor)
    }

    pub fn least(self, other: Self) -> Self {
        match self.terms == other.terms {
            true => Self { constant: self.constant.min(other.constant), ..self },
            false => Atom::Min(Arc::new([self, other])).into(),
        }
    }

    pub fn greatest(self, other: Self) -> Self {
        match self.terms == other.terms {
            true => Self { constant: self.constant.max(other.constant), ..self },
            false => Atom::Max(Arc::new([self, other])).into(),
        }
    }

    /// Replaces each variable for which `value` has an answer.
    pub fn substitute(&self, value: &impl Fn(Var) -> Option<Affine>) -> Self {
        self.terms.iter().fold(self.constant.into(), |sum: Self, (atom, coefficient)| {
            let replaced = match atom {
                Atom::Var(var) => value(*var).unwrap_or_else(|| (*var).into()),
                Atom::FloorDiv(inner, divisor) => inner.substitute(value).floor_div(*divisor),
                Atom::Min(pair) => pair[0].substitute(value).least(pair[1].substitute(value)),
                Atom::Max(pair) => pair[0].substitute(value).greatest(pair[1].substitute(value)),
            };
            sum + &(replaced * *coefficient)
        })
    }

    pub fn evaluate(&self, value: &impl Fn(Var) -> i64) -> i64 {
        self.terms.iter().fold(self.constant, |sum, (atom, coefficient)| {
            let atom = match atom {
                Atom::Var(var) => value(*var),
                Atom::FloorDiv(inner, divisor) => inner.evaluate(value).div_euclid(*divisor),
                Atom::Min(pair) => pair[0].evaluate(value).min(pair[1].evaluate(value)),
                Atom::Max(pair) => pair[0].evaluate(value).max(pair[1].evaluate(value)),
            };
            sum.wrapping_add(atom.wrapping_mul(*coefficient))
        })
    }

    /// Bounds that treat every use of a variable as independent of the others. They saturate.
    pub fn interval(&self, range: &impl Fn(Var) -> Interval) -> Interval {
        let start = Interval { min: self.constant.into(), max: self.constant.into() };
        self.terms.iter().fold(start, |sum, (atom, coefficient)| {
            let atom = atom.interval(range);
            let [a, b] = [atom.min, atom.max].map(|end| end.saturating_mul((*coefficient).into()));
            Interval { min: sum.min.saturating_add(a.min(b)), max: sum.max.saturating_add(a.max(b)) }
        })
    }

    pub fn for_each_var(&self, visit: &mut impl FnMut(Var)) {
        self.terms.iter().for_each(|(atom, _)| atom.for_each_var(visit));
    }
}

impl Atom {
    pub fn interval(&self, range: &impl Fn(Var) -> Interval) -> Interval {
        let pairwise = |pair: &[Affine; 2], pick: fn(i128, i128) -> i128| {
            let (a, b) = (pair[0].interval(range), pair[1].interval(range));
            Interval { min: pick(a.min, b.min), max: pick(a.max, b.max) }
        };
        match self {
            Self::Var(var) => range(*var),
            Self::FloorDiv(inner, divisor) => {
                let (inner, divisor) = (inner.interval(range), i128::from(*divisor));
                Interval { min: inner.min.div_euclid(divisor), max: inner.max.div_euclid(divisor) }
            }
            Self::Min(pair) => pairwise(pair, i128::min),
            Self::Max(pair) => pairwise(pair, i128::max),
        }
    }

    pub fn for_each_var(&self, visit: &mut impl FnMut(Var)) {
        match self {
            Self::Var(var) => visit(*var),
            Self::FloorDiv(inner, _) => inner.for_each_var(visit),
            Self::Min(pair) | Self::Max(pair) => pair.iter().for_each(|side| side.for_each_var(visit)),
        }
    }
}

impl From<i64> for Affine {
    fn from(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl From<Atom> for Affine {
    fn from(atom: Atom) -> Self {
        Self { terms: SmallVec::from_buf([(atom, 1)]), constant: 0 }
    }
}

impl From<Var> for Affine {
    fn from(var: Var) -> Self {
        Atom::Var(var).into()
    }
}

impl Add<&Affine> for Affine {
    type Output = Self;
    fn add(mut self, other: &Self) -> Self {
        for (atom, coefficient) in &other.terms {
            match self.terms.binary_search_by(|term| term.0.cmp(atom)) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(*coefficient),
                Err(at) => self.terms.insert(at, (atom.clone(), *coefficient)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self + other.constant
    }
}

impl Add<i64> for Affine {
    type Output = Self;
    fn add(self, constant: i64) -> Self {
        Self { constant: self.constant.wrapping_add(constant), ..self }
    }
}

impl Sub<&Affine> for Affine {
    type Output = Self;
    fn sub(self, other: &Self) -> Self {
        self + &-other.clone()
    }
}

impl Sub<i64> for Affine {
    type Output = Self;
    fn sub(self, constant: i64) -> Self {
        Self { constant: self.constant.wrapping_sub(constant), ..self }
    }
}

impl Mul<i64> for Affine {
    type Output = Self;
    fn mul(mut self, factor: i64) -> Self {
        self.terms.iter_mut().for_each(|term| term.1 = term.1.wrapping_mul(factor));
        self.terms.retain(|term| term.1 != 0);
        Self { constant: self.constant.wrapping_mul(factor), ..self }
    }
}

impl Neg for Affine {
    type Output = Self;
    fn neg(self) -> Self {
        self * -1
    }
}
