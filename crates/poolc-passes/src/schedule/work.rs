//! The cycles of a formula.

use super::rates::*;
use crate::clean::weave::{LONG_CHAIN, WOVEN_CHAINS};
use poolc_ir::{Binary, Expr, Formula, Unary};
use smallvec::SmallVec;

/// The cycles of the ops of a formula that stay in the inner loop.
pub fn work(formula: &Formula) -> f64 {
    let mut varies: SmallVec<[bool; 32]> = SmallVec::new();
    for (_, expr) in &formula.nodes {
        let is_source = matches!(expr, Expr::Param(_) | Expr::Position(_) | Expr::Target(_));
        varies.push(is_source || expr.operands().iter().any(|operand| varies[operand.0 as usize]));
    }
    let cycles = |expr: &Expr| match expr {
        Expr::Param(_) | Expr::Unary(Unary::Bitcast, _) => 0.0,
        Expr::Unary(Unary::Convert, _) => CONVERSION,
        Expr::Unary(Unary::Sqrt, _) | Expr::Binary(Binary::Div, ..) => DIVISION,
        _ => ARITHMETIC,
    };
    formula.nodes.iter().zip(varies).filter(|node| node.1).map(|(node, _)| cycles(&node.1)).sum()
}

/// Whether a formula of so many cycles waits for itself, unless it is woven with others.
pub fn is_long(work: f64) -> bool {
    work > DIVISION + *LONG_CHAIN.start() as f64 * ARITHMETIC
}

/// The cycles of a formula in a block with so many vectors of results.
pub fn stalled(work: f64, vectors: f64) -> f64 {
    if is_long(work) && vectors < WOVEN_CHAINS as f64 { work * UNWOVEN } else { work }
}
