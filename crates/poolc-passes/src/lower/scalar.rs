//! Writes formulas with Rust's operators.

use poolc_ir::DType::{self, *};
use poolc_ir::{Binary, Compare, Expr, Formula, Unary, Value};
use std::cell::RefCell;
use std::ops;

/// Adding this `f64` rounds a number of less than 2^51 to a whole one, which is then added to its bits.
pub const ROUNDER: f64 = (3u64 << 51) as f64;

/// A formula being written.
#[derive(Default)]
pub struct Builder(RefCell<Formula>);

/// A node of a formula.
#[derive(Clone, Copy)]
pub struct Scalar<'f> {
    pub builder: &'f Builder,
    pub dtype: DType,
    value: Value,
}

/// A right-hand side: a node, or a number that takes the type of the left-hand side.
pub trait Operand<'f> {
    fn beside(self, left: Scalar<'f>) -> Scalar<'f>;
}

/// The formula with these results, and only the nodes that they need.
pub fn tuple(build: impl FnOnce(&Builder) -> Vec<Scalar<'_>>) -> Formula {
    let builder = Builder::default();
    let results: Vec<_> = build(&builder).iter().map(|result| result.value).collect();
    Formula { results, ..builder.0.into_inner() }.pruned()
}

/// The formula with this one result.
pub fn single(build: impl FnOnce(&Builder) -> Scalar<'_>) -> Formula {
    tuple(|f| vec![build(f)])
}

impl Builder {
    /// A node that is written twice exists once.
    pub fn node(&self, dtype: DType, expr: Expr) -> Scalar<'_> {
        let mut formula = self.0.borrow_mut();
        let known = formula.nodes.iter().position(|node| node.0 == dtype && node.1 == expr);
        let value = known.map_or_else(|| formula.push(dtype, expr), |at| Value(at as u32));
        Scalar { builder: self, dtype, value }
    }

    pub fn param(&self, n: usize, dtype: DType) -> Scalar<'_> {
        self.node(dtype, Expr::Param(n))
    }

    pub fn bits(&self, dtype: DType, bits: u64) -> Scalar<'_> {
        self.node(dtype, Expr::Const(vec![bits]))
    }

    pub fn number(&self, dtype: DType, number: f64) -> Scalar<'_> {
        self.bits(dtype, dtype.encode_float(number))
    }

    pub fn position(&self, dtype: DType, weights: &[i64]) -> Scalar<'_> {
        self.node(dtype, Expr::Position(weights.to_vec()))
    }

    /// The first result of another formula.
    pub fn call<'f>(&'f self, formula: &Formula, params: &[Scalar<'f>]) -> Scalar<'f> {
        let mut nodes: Vec<Scalar> = vec![];
        for (dtype, expr) in &formula.nodes {
            nodes.push(match expr {
                Expr::Param(n) => params[*n],
                _ => self.node(*dtype, expr.clone().map_operands(|operand| nodes[operand.0 as usize].value)),
            });
        }
        nodes[formula.results[0].0 as usize]
    }
}

impl<'f> Scalar<'f> {
    /// A constant of this node's type.
    pub fn like(self, number: impl Operand<'f>) -> Self {
        number.beside(self)
    }

    pub fn unary(self, op: Unary) -> Self {
        self.builder.node(self.dtype, Expr::Unary(op, self.value))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'f>) -> Self {
        self.builder.node(self.dtype, Expr::Binary(op, self.value, self.like(other).value))
    }

    fn compare(self, op: Compare, other: impl Operand<'f>) -> Self {
        self.builder.node(self.dtype.mask(), Expr::Compare(op, self.value, self.like(other).value))
    }

    pub fn equals(self, other: impl Operand<'f>) -> Self {
        self.compare(Compare::Equal, other)
    }

    pub fn exceeds(self, other: impl Operand<'f>) -> Self {
        self.compare(Compare::Greater, other)
    }

    pub fn is_below(self, other: impl Operand<'f>) -> Self {
        self.like(other).exceeds(self)
    }

    pub fn is_nan(self) -> Self {
        self.compare(Compare::Unordered, self)
    }

    /// `other` where `mask` is set, and this node elsewhere.
    pub fn unless(self, mask: Self, other: impl Operand<'f>) -> Self {
        let mask = mask.to(self.dtype.mask());
        self.builder.node(self.dtype, Expr::Select(mask.value, self.like(other).value, self.value))
    }

    pub fn clamp(self, least: impl Operand<'f>, greatest: impl Operand<'f>) -> Self {
        self.binary(Binary::Max, least).binary(Binary::Min, greatest)
    }

    /// A product that costs nothing when the factor is the constant 1.
    pub fn scaled(self, factor: Self) -> Self {
        if factor.value == self.like(1.0).value { self } else { self * factor }
    }

    /// Clears the sign bit.
    pub fn abs(self) -> Self {
        self & self.builder.bits(self.dtype, self.dtype.ones() >> 1)
    }

    /// All bits set if this integer is negative, and none otherwise.
    pub fn sign(self) -> Self {
        self.unary(Unary::ShiftRightSigned(8 * self.dtype.bytes() as u8 - 1))
    }

    /// The same bits as another type.
    pub fn cast(self, dtype: DType) -> Self {
        if dtype == self.dtype { self } else { self.builder.node(dtype, Expr::Unary(Unary::Bitcast, self.value)) }
    }

    /// The same number as a type that holds it. It needs no rounding, which for `bf16` takes several instructions.
    pub fn exactly(self, dtype: DType) -> Self {
        if (self.dtype, dtype) == (F32, Bf16) { (self.cast(I32) >> 16).to(U16).cast(Bf16) } else { self.to(dtype) }
    }

    /// An `i64` of less than 2^51 in magnitude, as an `f64`.
    pub fn to_f64(self) -> Self {
        (self + ROUNDER.to_bits() as i64).cast(F64) - ROUNDER
    }

    /// The same number as another type. Between integers and floats it must fit an `i32`.
    pub fn to(self, dtype: DType) -> Self {
        let from = self.dtype;
        if Unary::Convert.accepts(from, dtype) {
            self.builder.node(dtype, Expr::Unary(Unary::Convert, self.value))
        } else if from == dtype || !(from.is_float() || dtype.is_float()) {
            self.cast(dtype)
        } else {
            self.to(if from.is_float() && dtype.is_float() { F32 } else { I32 }).to(dtype)
        }
    }
}

impl<'f> Operand<'f> for Scalar<'f> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'f> Operand<'f> for f64 {
    fn beside(self, left: Scalar<'f>) -> Scalar<'f> {
        left.builder.number(left.dtype, self)
    }
}

impl<'f> Operand<'f> for i64 {
    fn beside(self, left: Scalar<'f>) -> Scalar<'f> {
        left.builder.bits(left.dtype, left.dtype.encode_int(self))
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $op:ident),*) => {$(
        impl<'f, R: Operand<'f>> ops::$Trait<R> for Scalar<'f> {
            type Output = Self;
            fn $method(self, other: R) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor);

impl ops::Shl<u32> for Scalar<'_> {
    type Output = Self;
    fn shl(self, by: u32) -> Self {
        self.unary(Unary::ShiftLeft(by as u8))
    }
}

/// Shifts zeros in.
impl ops::Shr<u32> for Scalar<'_> {
    type Output = Self;
    fn shr(self, by: u32) -> Self {
        self.unary(Unary::ShiftRight(by as u8))
    }
}

/// The type that arithmetic on this one uses: halves have none of their own.
pub fn arithmetic_type(dtype: DType) -> DType {
    if matches!(dtype, F16 | Bf16) { F32 } else { dtype.storage() }
}

/// The stored bits of a float's significand.
pub fn fraction_bits(dtype: DType) -> u32 {
    dtype.highest().trailing_zeros()
}
