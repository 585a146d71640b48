//! Clean-up: constant folding, common subexpressions, dead code, loop-invariant code and instruction order, in one walk.
//!
//! A pure op is not copied when it is met, only given a number and a home: the outermost block in which it is valid.
//! It is written there when a store first needs it, depth first, which keeps few values live. Indices are split by the
//! loops they depend on, so that an inner loop adds only its own term. A loop of one turn becomes its body.
//!
//! [`hoist`] then mends that order where it wastes registers, and [`weave`] and [`spread`] where it waits.

pub mod fold;
mod hoist;
mod spread;
pub mod weave;

use crate::Error;
use fold::{Folded, fold};
use poolc_ir::{Access, Affine, Atom, Binary, BufferId, Carry, Expr, Func, Loop, Op, Role, Type, Value, Var};
use rustc_hash::FxHashMap;

pub fn run(func: &mut Func) -> Result<(), Error> {
    let (mut is_loop_level, mut tested) = (true, vec![]);
    func.body.iter().for_each(|op| {
        op.walk(&mut |op| match op {
            Op::Pool(_) | Op::Window(_) => is_loop_level = false,
            Op::Scatter(scatter) => is_loop_level &= scatter.region.rank() == 0,
            Op::When(when) => tested.push(when.var),
            _ => {}
        });
    });
    if !is_loop_level {
        return Ok(());
    }
    let (body, old_types) = (std::mem::take(&mut func.body), std::mem::take(&mut func.types));
    let mut cleaner = Cleaner {
        renamed: vec![Value(0); old_types.len()],
        vars: vec![(0, None); func.var_count as usize],
        nodes: Vec::with_capacity(old_types.len()),
        blocks: vec![Block::default()],
        old_types,
        tested,
        func,
    };
    cleaner.copy(body);
    func.body = cleaner.blocks.swap_remove(0).ops;
    hoist::hoist(&mut func.body, &[]);
    weave::weave(&mut func.body);
    spread::spread(&mut func.body);
    Ok(())
}

struct Cleaner<'a> {
    func: &'a mut Func,
    old_types: Vec<Type>,
    renamed: Vec<Value>,
    /// By variable: the depth of the block that binds it, and the index that replaces it.
    vars: Vec<(usize, Option<Affine>)>,
    /// The variables that a `when` tests, which must keep their names.
    tested: Vec<Var>,
    /// By new value.
    nodes: Vec<Node>,
    /// The blocks being written, outermost first.
    blocks: Vec<Block>,
}

struct Node {
    /// `None` for a carried value.
    expr: Option<Expr>,
    home: usize,
    is_written: bool,
}

#[derive(Default)]
struct Block {
    ops: Vec<Op>,
    /// The outermost block to which its ops may move: nothing leaves a task or a `when`.
    floor: usize,
    values: FxHashMap<(Type, Expr), Value>,
    indices: FxHashMap<Affine, Var>,
    /// Loads that must be written before their buffer changes.
    loads: Vec<(BufferId, Value)>,
}

impl Cleaner<'_> {
    fn depth(&self) -> usize {
        self.blocks.len() - 1
    }

    fn copy(&mut self, ops: Vec<Op>) {
        for op in ops {
            match op {
                Op::Let(value, expr) => {
                    self.renamed[value.0 as usize] = self.number(self.old_types[value.0 as usize], expr)
                }
                Op::Define(var, index) if !self.tested.contains(&var) => {
                    self.vars[var.0 as usize].1 = Some(self.index(&index));
                }
                Op::Loop(nest) if self.has_one_turn(&nest) => {
                    self.vars[nest.var.0 as usize].1 = Some(self.substitute(&nest.start));
                    self.copy(nest.body);
                }
                effect => {
                    self.before_writes_of(&effect);
                    let (effect, depth) = (self.effect(effect), self.depth());
                    self.blocks[depth].ops.push(effect);
                }
            }
        }
    }

    fn has_one_turn(&self, nest: &Loop) -> bool {
        let turns = self.substitute(&nest.end) - &self.substitute(&nest.start);
        turns.as_constant() == Some(1) && nest.carries.is_empty() && !nest.is_task && !self.tested.contains(&nest.var)
    }

    fn effect(&mut self, op: Op) -> Op {
        match op {
            Op::Store(access, value) => {
                let value = self.demand(value);
                Op::Store(Access { base: self.index(&access.base), ..access }, value)
            }
            Op::Prefetch(access) => Op::Prefetch(Access { base: self.index(&access.base), ..access }),
            Op::Define(var, index) => {
                self.vars[var.0 as usize] = (self.depth(), None);
                Op::Define(var, self.index(&index))
            }
            Op::Scatter(mut scatter) => {
                for view in [&mut scatter.indices, &mut scatter.values, &mut scatter.target] {
                    view.offset = self.index(&view.offset);
                }
                // A scatter is compiled apart from the vector code around it, which therefore shares no values.
                self.blocks.iter_mut().for_each(|block| block.values.clear());
                Op::Scatter(scatter)
            }
            Op::When(mut when) => {
                self.blocks.push(Block { floor: self.blocks.len(), ..Block::default() });
                self.copy(std::mem::take(&mut when.body));
                when.body = self.close();
                Op::When(when)
            }
            Op::Loop(nest) => Op::Loop(Box::new(self.copy_loop(*nest))),
            other => other,
        }
    }

    fn copy_loop(&mut self, nest: Loop) -> Loop {
        let (start, end) = (self.lone_index(&nest.start), self.lone_index(&nest.end));
        let initials: Vec<_> = nest.carries.iter().map(|carry| self.demand(carry.initial)).collect();
        let floor = if nest.is_task { self.blocks.len() } else { self.blocks[self.depth()].floor };
        self.blocks.push(Block { floor, ..Block::default() });
        self.vars[nest.var.0 as usize] = (self.depth(), None);
        let currents: Vec<_> = nest.carries.iter().map(|carry| self.opaque(carry.current)).collect();
        self.copy(nest.body);
        let nexts: Vec<_> = nest.carries.iter().map(|carry| self.demand(carry.next)).collect();
        let body = self.close();
        let carries = itertools::izip!(&nest.carries, currents, initials, nexts);
        let carries = carries.map(|(old, current, initial, next)| Carry {
            current,
            initial,
            next,
            result: self.opaque(old.result),
        });
        Loop { start, end, carries: carries.collect(), body, ..nest }
    }

    fn close(&mut self) -> Vec<Op> {
        self.blocks.pop().map_or_else(Vec::new, |block| block.ops)
    }

    /// Renames a value that a loop defines.
    fn opaque(&mut self, old: Value) -> Value {
        self.nodes.push(Node { expr: None, home: self.depth(), is_written: true });
        self.renamed[old.0 as usize] = self.func.add_value(self.old_types[old.0 as usize]);
        self.renamed[old.0 as usize]
    }

    /// The value that stands for `expr`, which is not written yet unless it was met before.
    fn number(&mut self, ty: Type, expr: Expr) -> Value {
        let expr = match expr {
            Expr::Load(access) => Expr::Load(Access { base: self.index(&access.base), ..access }),
            Expr::Index(index) => Expr::Index(self.lone_index(&index)),
            other => other.map_operands(|operand| self.renamed[operand.0 as usize]),
        };
        let expr = match fold(ty, expr, |value| (self.func.type_of(value), self.nodes[value.0 as usize].expr.as_ref()))
        {
            Folded::Same(value) => return value,
            Folded::New(expr) => expr,
        };
        match self.common_offset(ty, &expr) {
            Some((offset, rest)) => {
                let rest = self.intern(ty, rest);
                self.intern(ty, Expr::Binary(Binary::Add, offset, rest))
            }
            None => self.intern(ty, expr),
        }
    }

    /// The index that both choices of a select or a shuffle add, and the op without it. The winners of an arg-max then
    /// carry constants, and learn where their block is only once.
    fn common_offset(&mut self, ty: Type, expr: &Expr) -> Option<(Value, Expr)> {
        let (&Expr::Select(_, a, b) | &Expr::Shuffle(a, b, _)) = expr else { return None };
        let ((offset, a), (other, b)) = (self.offset_of(ty, a)?, self.offset_of(ty, b)?);
        (offset == other).then(|| match expr {
            Expr::Shuffle(_, _, picks) => (offset, Expr::Shuffle(a, b, picks.clone())),
            _ => (offset, Expr::Select(expr.operands()[0], a, b)),
        })
    }

    /// An integer as an index and what is added to that.
    fn offset_of(&mut self, ty: Type, value: Value) -> Option<(Value, Value)> {
        let node = |value: Value| self.nodes[value.0 as usize].expr.as_ref();
        match *node(value).filter(|_| !ty.dtype.is_float())? {
            Expr::Binary(Binary::Add, index, rest) if matches!(node(index), Some(Expr::Index(_))) => {
                Some((index, rest))
            }
            Expr::Index(_) => Some((value, self.intern(ty, Expr::Const(vec![0; ty.lanes])))),
            _ => None,
        }
    }

    fn intern(&mut self, ty: Type, expr: Expr) -> Value {
        let floor = self.blocks[self.depth()].floor;
        let home = match &expr {
            // Only here is a load known to be in bounds.
            Expr::Load(_) => self.depth(),
            Expr::Index(index) => index.terms().iter().fold(floor, |home, term| home.max(self.home_of(&term.0))),
            other => other.operands().iter().fold(floor, |home, operand| home.max(self.nodes[operand.0 as usize].home)),
        };
        let Block { values, loads, .. } = &mut self.blocks[home];
        *values.entry((ty, expr)).or_insert_with_key(|(_, expr)| {
            let value = self.func.add_value(ty);
            if let Expr::Load(access) = expr
                && self.func.buffer(access.buffer).role != Role::In
            {
                loads.push((access.buffer, value));
            }
            self.nodes.push(Node { expr: Some(expr.clone()), home, is_written: false });
            value
        })
    }

    /// The new name of an old value, once it is written.
    fn demand(&mut self, old: Value) -> Value {
        self.write(self.renamed[old.0 as usize]);
        self.renamed[old.0 as usize]
    }

    fn write(&mut self, value: Value) {
        let mut pending = smallvec::SmallVec::<[Value; 32]>::from_slice(&[value]);
        while let Some(&value) = pending.last() {
            let node = &self.nodes[value.0 as usize];
            let Some(expr) = node.expr.as_ref().filter(|_| !node.is_written) else {
                pending.pop();
                continue;
            };
            match expr.operands().into_iter().find(|operand| !self.nodes[operand.0 as usize].is_written) {
                Some(operand) => pending.push(operand),
                None => {
                    self.blocks[node.home].ops.push(Op::Let(value, expr.clone()));
                    self.nodes[value.0 as usize].is_written = true;
                }
            }
        }
    }

    /// Writes and forgets the loads of this block whose cells `op` may change.
    fn before_writes_of(&mut self, op: &Op) {
        let depth = self.depth();
        if self.blocks[depth].loads.is_empty() {
            return;
        }
        let mut written = smallvec::SmallVec::<[BufferId; 4]>::new();
        op.walk(&mut |op| match op {
            Op::Store(access, _) if !written.contains(&access.buffer) => written.push(access.buffer),
            Op::Scatter(scatter) => written.push(scatter.target.buffer),
            _ => {}
        });
        let stale: Vec<_> = self.blocks[depth].loads.extract_if(.., |load| written.contains(&load.0)).collect();
        for (_, value) in stale {
            self.write(value);
            if let Some(expr) = self.nodes[value.0 as usize].expr.clone() {
                self.blocks[depth].values.remove(&(self.func.type_of(value), expr));
            }
        }
    }

    fn substitute(&self, index: &Affine) -> Affine {
        let mut changes = false;
        index.for_each_var(&mut |var| changes |= self.vars[var.0 as usize].1.is_some());
        if changes { index.substitute(&|var| self.vars[var.0 as usize].1.clone()) } else { index.clone() }
    }

    fn home_of(&self, atom: &Atom) -> usize {
        let mut home = self.blocks[self.depth()].floor;
        atom.for_each_var(&mut |var| home = home.max(self.vars[var.0 as usize].0));
        home
    }

    /// The index as a constant, or a variable plus a constant.
    fn index(&mut self, index: &Affine) -> Affine {
        let index = self.substitute(index);
        self.name(index.varying()) + index.constant
    }

    /// For a count or a loop's bound, of which a block may have one for each cell. If it is not linear it gets no name,
    /// since the verifier must keep all that is named in scope.
    fn lone_index(&mut self, index: &Affine) -> Affine {
        let is_linear = index.terms().iter().all(|term| matches!(term.0, Atom::Var(_)));
        if is_linear { self.index(index) } else { self.substitute(index) }
    }

    fn name(&mut self, index: Affine) -> Affine {
        let home = match index.terms() {
            [] | [(Atom::Var(_), 1)] => return index,
            terms => terms.iter().fold(0, |home, term| home.max(self.home_of(&term.0))),
        };
        if let Some(&var) = self.blocks[home].indices.get(&index) {
            return var.into();
        }
        let outer = index.terms().iter().filter(|term| self.home_of(&term.0) < home);
        let outer = outer.fold(Affine::from(0), |sum, (atom, factor)| sum + &(Affine::from(atom.clone()) * *factor));
        let definition = index.clone() - &outer + &self.name(outer);
        let var = self.func.add_var();
        self.vars.push((home, None));
        self.blocks[home].ops.push(Op::Define(var, definition));
        self.blocks[home].indices.insert(index, var);
        var.into()
    }
}
