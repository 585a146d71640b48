//! The typing rules of expressions, which functions and formulas share.

use super::{Checked, ensure};
use crate::{DType, Expr, Type, Value};

pub fn check_type(ty: Type) -> Checked {
    ensure!(ty.dtype != DType::Bool, "bool is not a type of values; use u8");
    let fits = ty.lanes.is_power_of_two() && ty.lanes <= Type::MAX_BYTES / ty.dtype.bytes();
    ensure!(fits, "{ty} is not a vector of a power of two lanes and at most {} bytes", Type::MAX_BYTES);
    Ok(())
}

/// Checks `expr` as the definition of a `ty`, apart from what it takes from its surroundings: indices, buffers and
/// parameters. `type_of` fails for a value that is not in scope.
pub fn check_expr(expr: &Expr, ty: Type, type_of: impl Fn(Value) -> Checked<Type>) -> Checked {
    let operand = |value, expected: Type| {
        let found = type_of(value)?;
        ensure!(found == expected, "an operand is {found}, but must be {expected}");
        Ok(())
    };
    match *expr {
        Expr::Const(ref lanes) => {
            ensure!(lanes.len() == ty.lanes, "a constant of {} lanes is not {ty}", lanes.len());
            ensure!(lanes.iter().all(|bits| *bits <= ty.dtype.ones()), "a constant has more bits than {}", ty.dtype);
        }
        Expr::Index(_) | Expr::Position(_) | Expr::Target(_) | Expr::Count(..) => {
            let is_wide = matches!(ty.dtype, DType::I32 | DType::I64 | DType::F32 | DType::F64);
            ensure!(is_wide, "an index is i32, i64, f32 or f64, not {}", ty.dtype);
        }
        Expr::Unary(op, a) => {
            let from = type_of(a)?;
            ensure!(from.lanes == ty.lanes && op.accepts(from.dtype, ty.dtype), "{op:?} cannot take {from} to {ty}");
        }
        Expr::Binary(op, a, b) => {
            ensure!(op.accepts(ty.dtype), "{op:?} does not take {}", ty.dtype);
            operand(a, ty).and(operand(b, ty))?;
        }
        Expr::Compare(op, a, b) => {
            let from = type_of(a)?;
            ensure!(op.accepts(from.dtype), "{op:?} does not take {}", from.dtype);
            ensure!(ty == from.with(from.dtype.mask()), "{ty} is not the mask of {from}");
            operand(b, from)?;
        }
        Expr::Select(mask, a, b) => operand(mask, ty.with(ty.dtype.mask())).and(operand(a, ty)).and(operand(b, ty))?,
        Expr::Shuffle(a, b, ref picks) => operand(a, ty).and(operand(b, ty)).and(check_picks(picks, ty))?,
        Expr::Part(whole, n) => {
            let whole = type_of(whole)?;
            ensure!(n < whole.bytes() / ty.bytes(), "{whole} has no part {n} of type {ty}");
        }
        Expr::Load(_) | Expr::Param(_) => {}
    }
    Ok(())
}

fn check_picks(picks: &[Option<u8>], ty: Type) -> Checked {
    ensure!(picks.len() == ty.lanes, "a shuffle of {ty} has {} picks", picks.len());
    let is_inside = |&from: &u8| usize::from(from) < 2 * ty.lanes;
    ensure!(picks.iter().flatten().all(is_inside), "a shuffle of {ty} picks a lane past both operands");
    Ok(())
}
