//! Simplifications that look at one op and its operands.

use poolc_ir::{Binary, Expr, Type, Unary, Value};

pub enum Folded {
    Same(Value),
    New(Expr),
}

/// `known` gives the type of a value, and its definition if it has one.
pub fn fold<'a>(ty: Type, expr: Expr, known: impl Fn(Value) -> (Type, Option<&'a Expr>)) -> Folded {
    let dtype = |value| known(value).0.dtype;
    let constant = |value| if let Some(Expr::Const(lanes)) = known(value).1 { Some(&lanes[..]) } else { None };
    let is_splat = |value, bits: u64| constant(value).is_some_and(|lanes| lanes.iter().all(|&lane| lane == bits));
    let pairwise = |a, b, apply: &dyn Fn(u64, u64) -> u64| {
        Some(std::iter::zip(constant(a)?, constant(b)?).map(|(&a, &b)| apply(a, b)).collect())
    };
    let lanes: Option<Vec<u64>> = match expr {
        Expr::Unary(Unary::Bitcast, a) if dtype(a) == ty.dtype => return Folded::Same(a),
        Expr::Part(a, _) if known(a).0 == ty => return Folded::Same(a),
        Expr::Binary(Binary::Mul | Binary::Div, a, b) if is_splat(b, ty.dtype.encode_int(1)) => return Folded::Same(a),
        Expr::Binary(Binary::Add, a, b) if !ty.dtype.is_float() && is_splat(b, 0) => return Folded::Same(a),
        Expr::Binary(Binary::And, a, b) if is_splat(b, ty.dtype.ones()) => return Folded::Same(a),
        Expr::Select(mask, a, b) if a == b || is_splat(mask, ty.dtype.ones()) => return Folded::Same(a),
        Expr::Select(mask, _, b) if is_splat(mask, 0) => return Folded::Same(b),
        Expr::Shuffle(a, _, ref picks)
            if picks.iter().zip(0..).all(|(pick, lane)| pick.is_none_or(|pick| pick == lane)) =>
        {
            return Folded::Same(a);
        }
        Expr::Index(ref index) => index.as_constant().map(|index| vec![ty.dtype.encode_int(index); ty.lanes]),
        Expr::Unary(op, a) => {
            constant(a).map(|lanes| lanes.iter().map(|&lane| op.apply(dtype(a), ty.dtype, lane)).collect())
        }
        Expr::Binary(op, a, b) => pairwise(a, b, &|a, b| op.apply(ty.dtype, a, b)),
        Expr::Compare(op, a, b) => pairwise(a, b, &|x, y| op.apply(dtype(a), x, y)),
        Expr::Select(mask, a, b) => (constant(mask).zip(constant(a)).zip(constant(b)))
            .map(|((mask, a), b)| itertools::izip!(mask, a, b).map(|(mask, a, b)| mask & a | !mask & b).collect()),
        Expr::Part(a, part) if dtype(a) == ty.dtype => {
            constant(a).map(|lanes| lanes[part * ty.lanes..][..ty.lanes].to_vec())
        }
        _ => None,
    };
    Folded::New(lanes.map_or(expr, Expr::Const))
}
