//! Interleaves neighbouring chains of slow, dependent ops. A processor would overlap them itself, but only as far ahead
//! as it can see, and a general power or a long division is longer than that.
//!
//! A *strand* is the ops that end in one store.

use poolc_ir::{Binary, Expr, Op, Value};
use std::ops::RangeInclusive;

/// The length of a strand that is worth weaving, if it divides or multiplies often. A longer one is many chains already.
pub const LONG_CHAIN: RangeInclusive<usize> = 30..=250;
const MANY_PRODUCTS: usize = 12;
/// So many chains keep the arithmetic busy.
pub const WOVEN_CHAINS: usize = 4;

pub fn weave(ops: &mut Vec<Op>) {
    ops.iter_mut().filter_map(Op::body_mut).for_each(weave);
    let all = || ops.split_inclusive(|op| !matches!(op, Op::Let(..)));
    if !all().any(is_long) {
        return;
    }
    let (mut strands, mut woven) = (vec![], Vec::with_capacity(ops.len()));
    for strand in all() {
        let must_follow = |earlier: &&[Op]| reads_store(strand, earlier);
        if !is_long(strand) || strands.len() == WOVEN_CHAINS || strands.iter().any(must_follow) {
            interleave(&mut strands, &mut woven);
        }
        match is_long(strand) {
            true => strands.push(strand),
            false => woven.extend_from_slice(strand),
        }
    }
    interleave(&mut strands, &mut woven);
    *ops = woven;
}

fn is_long(strand: &[Op]) -> bool {
    let count =
        |wanted| strand.iter().filter(|op| matches!(op, Op::Let(_, Expr::Binary(op, ..)) if *op == wanted)).count();
    matches!(strand.last(), Some(Op::Store(..)))
        && LONG_CHAIN.contains(&strand.len())
        && (count(Binary::Div) > 0 || count(Binary::Mul) >= MANY_PRODUCTS)
}

fn reads_store(strand: &[Op], earlier: &[Op]) -> bool {
    let Some(Op::Store(stored, _)) = earlier.last() else { return false };
    strand.iter().any(|op| matches!(op, Op::Let(_, Expr::Load(loaded)) if loaded.buffer == stored.buffer))
}

/// Takes an op from each strand in turn, unless it needs a value that is yet to come. The stores follow, in order.
fn interleave(strands: &mut Vec<&[Op]>, into: &mut Vec<Op>) {
    let is_pending = |earlier: &[&[Op]], operand: &Value| {
        earlier.iter().copied().flatten().any(|op| matches!(op, Op::Let(value, _) if value == operand))
    };
    while strands.iter().any(|strand| strand.len() > 1) {
        for n in 0..strands.len() {
            if let [op @ Op::Let(_, expr), rest @ ..] = strands[n]
                && !expr.operands().iter().any(|operand| is_pending(&strands[..n], operand))
            {
                into.push(op.clone());
                strands[n] = rest;
            }
        }
    }
    into.extend(strands.drain(..).flatten().cloned());
}

#[cfg(test)]
mod tests {
    use super::*;
    use itertools::Itertools;

    /// The place of the first store, once two strands are woven. The second one loads `source`.
    fn first_store(source: &str) -> Option<usize> {
        let strand = |name: &str, source: &str, at: u8| {
            let steps = (0..40).map(|n| format!("%{name}{} = arith.div %{name}{n}, %a0 : f32", n + 1)).join("\n");
            format!("%{name}0 = mem.load {source} : f32\n{steps}\nmem.store %y[{at}], %{name}40\n")
        };
        let body = strand("a", "%x[0]", 0) + &strand("b", source, 1);
        let mut func = poolc_ir::parse(&format!("func @f(%x: in f32[2], %y: out f32[2]) {{\n{body}}}")).unwrap();
        weave(&mut func.body);
        poolc_ir::verify(&func).unwrap();
        func.body.iter().position(|op| matches!(op, Op::Store(..)))
    }

    #[test]
    fn a_strand_waits_only_for_a_store_that_it_may_read() {
        assert_eq!(first_store("%x[1]"), Some(82));
        assert_eq!(first_store("%y[0]"), Some(41));
    }
}
