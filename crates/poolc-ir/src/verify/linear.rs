//! The prover's sums. Unlike an [`crate::Affine`], one never wraps: arithmetic that would gives `None`.

use crate::pool::gcd;
use smallvec::SmallVec;

/// An index into the prover's nodes.
pub type NodeId = usize;

/// `constant + sum(coefficient * node)`, with nodes sorted, and no coefficient that is 0 or cannot be negated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Linear {
    pub terms: SmallVec<[(NodeId, i64); 4]>,
    pub constant: i128,
}

impl Linear {
    pub fn constant(constant: impl Into<i128>) -> Self {
        Self { terms: SmallVec::new(), constant: constant.into() }
    }

    pub fn node(id: NodeId) -> Self {
        Self { terms: SmallVec::from_slice(&[(id, 1)]), constant: 0 }
    }

    pub fn plus(mut self, constant: i128) -> Option<Self> {
        self.constant = self.constant.checked_add(constant)?;
        Some(self)
    }

    pub fn add_scaled(&mut self, other: &Self, factor: i64) -> Option<()> {
        self.constant = self.constant.checked_add(other.constant.checked_mul(factor.into())?)?;
        for &(id, coefficient) in &other.terms {
            let at = self.terms.partition_point(|term| term.0 < id);
            let old = self.terms.get(at).filter(|term| term.0 == id).map_or(0, |term| term.1);
            match coefficient.checked_mul(factor)?.checked_add(old).filter(|sum| *sum != i64::MIN)? {
                0 if old == 0 => {}
                0 => _ = self.terms.remove(at),
                sum if old == 0 => self.terms.insert(at, (id, sum)),
                sum => self.terms[at].1 = sum,
            }
        }
        Some(())
    }

    pub fn plus_scaled(mut self, other: &Self, factor: i64) -> Option<Self> {
        self.add_scaled(other, factor).map(|()| self)
    }

    pub fn scaled(&self, factor: i64) -> Option<Self> {
        Self::default().plus_scaled(self, factor)
    }

    /// Divides by the greatest factor of `multiple` and all coefficients, rounding down, and gives that factor.
    pub fn reduce(&mut self, multiple: i64) -> i64 {
        let common = self.terms.iter().fold(multiple, |common, term| if common == 1 { 1 } else { gcd(term.1, common) });
        if common > 1 {
            self.terms.iter_mut().for_each(|term| term.1 /= common);
            self.constant = self.constant.div_euclid(common.into());
        }
        common
    }
}
