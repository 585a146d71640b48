//! Twins: the two halves of a block, each in its own half of every vector.
//!
//! ```text
//! plain:   a0 a1 a2 a3 | a4 a5 a6 a7        twins:   a0 a1 a2 a3 | b0 b1 b2 b3
//! ```
//!
//! No lane then moves from one 16-byte group to the other, which takes a second shuffle and a slow one. Each twin is
//! expanded for a machine of half the width, and where the two come out alike, their ops are zipped into one.

use crate::emit::{Emitter, access};
use itertools::Itertools;
use poolc_ir::{Access, Expr, Func, Machine, Op, Type, Value, Window};

/// The machine for one twin, if this one has vectors of two groups.
pub fn half_of(machine: &Machine) -> Option<Machine> {
    (machine.vector_bytes == 2 * Type::GROUP_BYTES).then_some(Machine { vector_bytes: Type::GROUP_BYTES, ..*machine })
}

/// Whether an op can be cut into twins on an axis. A check would need flags for each.
pub fn suits(window: &Window, axis: usize) -> bool {
    window.region.size[axis] > 1 && window.outputs.iter().all(|output| output.finish.results.len() == 1)
}

/// The twins of a block that asks for them. They share a cell if its length is odd.
pub fn of(window: &Window) -> Option<[Window; 2]> {
    let axis = window.lanes.as_ref()?.twins.filter(|&axis| suits(window, axis))?;
    let size = window.region.size[axis];
    Some([0, size / 2].map(|start| {
        let mut twin = window.clone();
        (twin.region.origin[axis].constant, twin.region.size[axis]) =
            (twin.region.origin[axis].constant + start, size - size / 2);
        twin
    }))
}

/// Expands both twins, and zips their ops if it can.
pub fn expand(func: &mut Func, twins: &[Window; 2], mut expand: impl FnMut(&mut Func, &Window) -> Vec<Op>) -> Vec<Op> {
    let (first_value, first_var) = (func.types.len(), func.var_count);
    let low = expand(func, &twins[0]);
    // Sibling loops may bind the same variable.
    let (middle, var_count) = (func.types.len(), std::mem::replace(&mut func.var_count, first_var));
    let high = expand(func, &twins[1]);
    func.var_count = func.var_count.max(var_count);

    let zipper = Zipper { apart: (middle - first_value) as u32 };
    if func.types[first_value..middle] != func.types[middle..] || !zipper.are_alike(&low, &high) {
        return [low, high].concat();
    }
    func.types[first_value..middle].iter_mut().for_each(|ty| ty.lanes *= 2);
    zipper.zip(func, low, &high)
}

struct Zipper {
    /// From a value of the first twin to the same one of the second.
    apart: u32,
}

impl Zipper {
    fn twin(&self, value: Value) -> Value {
        Value(value.0 + self.apart)
    }

    /// Whether they differ in no more than constants, offsets and picks.
    fn are_alike(&self, low: &[Op], high: &[Op]) -> bool {
        let move_together = |a: &Access, b: &Access| a.buffer == b.buffer && a.base.terms() == b.base.terms();
        let is_alike = |pair: (&Op, &Op)| match pair {
            (Op::Let(a, low), Op::Let(b, high)) if self.twin(*a) == *b => match (low, high) {
                (Expr::Const(_), Expr::Const(_)) => true,
                (Expr::Load(a), Expr::Load(b)) => move_together(a, b),
                (Expr::Shuffle(a, b, _), Expr::Shuffle(c, d, _)) => [self.twin(*a), self.twin(*b)] == [*c, *d],
                _ => low.clone().map_operands(|operand| self.twin(operand)) == *high,
            },
            (Op::Store(a, low), Op::Store(b, high)) => move_together(a, b) && self.twin(*low) == *high,
            (Op::Loop(a), Op::Loop(b)) => {
                let values = |carry: &poolc_ir::Carry| [carry.current, carry.initial, carry.next, carry.result];
                let twins = a.carries.iter().flat_map(values).map(|value| self.twin(value));
                (a.var, &a.start, &a.end) == (b.var, &b.start, &b.end)
                    && twins.eq(b.carries.iter().flat_map(values))
                    && self.are_alike(&a.body, &b.body)
            }
            _ => false,
        };
        low.len() == high.len() && low.iter().zip(high).all(is_alike)
    }

    /// The values of `low` must have the lanes of both.
    fn zip(&self, func: &mut Func, low: Vec<Op>, high: &[Op]) -> Vec<Op> {
        let mut code = Emitter { func, ops: Vec::with_capacity(low.len()) };
        for pair in low.into_iter().zip(high) {
            let op = match pair {
                (Op::Let(value, low), Op::Let(twin, high)) => {
                    let half = code.func.type_of(*twin);
                    Op::Let(value, zip_exprs(&mut code, half, low, high))
                }
                (Op::Store(low, value), Op::Store(high, twin)) => {
                    Op::Store(join(code.func.type_of(*twin), &low, high), value)
                }
                (Op::Loop(mut nest), high) => {
                    nest.body = self.zip(code.func, nest.body, high.body());
                    Op::Loop(nest)
                }
                _ => unreachable!("the twins are alike"),
            };
            code.ops.push(op);
        }
        code.ops
    }
}

/// Each has the type `half`.
fn zip_exprs(code: &mut Emitter, half: Type, low: Expr, high: &Expr) -> Expr {
    let lanes = half.lanes;
    match (low, high) {
        (Expr::Const(low), Expr::Const(high)) => Expr::Const([&low[..], high].concat()),
        (Expr::Load(low), Expr::Load(high)) => Expr::Load(join(half, &low, high)),
        (Expr::Shuffle(a, b, low), Expr::Shuffle(.., high)) => {
            let moved = |twin: usize, pick: u8| pick + ((usize::from(pick) / lanes + twin) * lanes) as u8;
            let picks = [&low, high].into_iter().enumerate();
            let picks =
                picks.flat_map(|(twin, picks)| picks.iter().map(move |pick| pick.map(|pick| moved(twin, pick))));
            Expr::Shuffle(a, b, picks.collect())
        }
        // The twins' parts come together in whole units, and then close up.
        (Expr::Part(whole, part), _) => {
            let ty = code.func.type_of(whole);
            let mut shuffle = |value: Value, from: &dyn Fn(usize) -> Option<usize>| {
                code.emit(ty, Expr::Shuffle(value, value, (0..ty.lanes).map(|lane| Some(from(lane)? as u8)).collect()))
            };
            let unit = lanes.max(Type::LEAST_UNIT_BYTES / ty.dtype.bytes()).min(ty.lanes / 2);
            let (start, within) = (part * lanes / unit * unit, part * lanes % unit);
            let mut joined =
                shuffle(whole, &|lane| (lane < 2 * unit).then(|| lane / unit * ty.lanes / 2 + start + lane % unit));
            if unit > lanes {
                joined =
                    shuffle(joined, &|lane| (lane < 2 * lanes).then(|| lane / lanes * unit + within + lane % lanes));
            }
            Expr::Part(joined, 0)
        }
        (same, _) => same,
    }
}

fn join(half: Type, low: &Access, high: &Access) -> Access {
    let apart = high.base.constant.wrapping_sub(low.base.constant);
    let highs = high.offsets(half).map(|offset| offset.map(|offset| offset.wrapping_add(apart)));
    access(low.buffer, &low.base, &low.offsets(half).chain(highs).collect_vec())
}
