//! Moves an op up to where it frees a register: just after the other uses of one of its operands.
//!
//! Depth-first order would finish the values of an arg-max before it starts on their indices, and so keep every partial
//! result live in between.

use poolc_ir::{BufferId, Expr, Op, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub fn hoist(ops: &mut Vec<Op>, results: &[Value]) {
    for op in ops.iter_mut() {
        let results =
            if let Op::Loop(nest) = op { nest.carries.iter().map(|carry| carry.next).collect() } else { vec![] };
        op.body_mut().into_iter().for_each(|body| hoist(body, &results));
    }
    let mut order = Order::new(ops, results);
    (0..ops.len()).for_each(|at| order.reach(at));
    let (order, mut old): (_, Vec<_>) = (order.placed, std::mem::take(ops).into_iter().map(Some).collect());
    ops.extend(order.into_iter().filter_map(|at| old[at].take()));
}

/// An op of the block. Ops are named by their old place.
#[derive(Default)]
struct Node {
    operands: SmallVec<[usize; 3]>,
    /// Those that have not been placed.
    users: SmallVec<[usize; 4]>,
    /// It may go anywhere after so many of the old ops, once its operands are there.
    earliest: usize,
    /// A load or a constant, which goes with its first user.
    is_leaf: bool,
    is_constant: bool,
    is_placed: bool,
}

struct Order {
    nodes: Vec<Node>,
    placed: Vec<usize>,
}

impl Order {
    /// `results` are used after the block.
    fn new(ops: &[Op], results: &[Value]) -> Self {
        let (mut nodes, mut places) = (Vec::<Node>::with_capacity(ops.len()), FxHashMap::<Value, usize>::default());
        // Nothing moves above a loop or the definition of an index, nor a load above a store to its buffer.
        let (mut barrier, mut stores) = (0, FxHashMap::<BufferId, usize>::default());
        for (at, op) in ops.iter().enumerate() {
            let mut node = Node { earliest: at, ..Node::default() };
            op.walk(&mut |op| {
                let used: SmallVec<[Value; 3]> = match op {
                    Op::Let(_, expr) => expr.operands(),
                    Op::Store(_, value) => SmallVec::from_slice(&[*value]),
                    Op::Loop(nest) => nest.carries.iter().flat_map(|carry| [carry.initial, carry.next]).collect(),
                    _ => SmallVec::new(),
                };
                node.operands.extend(used.iter().filter_map(|value| places.get(value).copied()));
            });
            node.operands.sort_unstable();
            node.operands.dedup();
            node.operands.iter().for_each(|&operand| nodes[operand].users.push(at));
            match op {
                Op::Let(value, expr) => {
                    let stored = if let Expr::Load(access) = expr { stores.get(&access.buffer) } else { None };
                    node.earliest = barrier.max(stored.copied().unwrap_or(0));
                    (node.is_leaf, node.is_constant) = (expr.operands().is_empty(), matches!(expr, Expr::Const(_)));
                    places.insert(*value, at);
                }
                Op::Store(access, _) => _ = stores.insert(access.buffer, at + 1),
                Op::Prefetch(_) => {}
                _ => barrier = at + 1,
            }
            nodes.push(node);
        }
        results.iter().filter_map(|value| places.get(value)).for_each(|&at| nodes[at].users.push(usize::MAX));
        Self { placed: Vec::with_capacity(nodes.len()), nodes }
    }

    /// Places the op that was at `now`, all before it being placed, and then those that this lets free a register.
    fn reach(&mut self, now: usize) {
        let mut candidates = SmallVec::<[usize; 16]>::new();
        self.place(now, &mut candidates);
        while let Some(at) = candidates.pop() {
            if self.frees(at, now) {
                self.nodes[at].operands.clone().into_iter().chain([at]).for_each(|at| self.place(at, &mut candidates));
            }
        }
    }

    fn place(&mut self, at: usize, candidates: &mut SmallVec<[usize; 16]>) {
        if std::mem::replace(&mut self.nodes[at].is_placed, true) {
            return;
        }
        self.placed.push(at);
        for operand in self.nodes[at].operands.clone() {
            let operand = &mut self.nodes[operand];
            // A constant is never freed, and may have very many users.
            if !operand.is_constant {
                operand.users.retain(|user| *user != at);
                candidates.extend(operand.users.first().copied().filter(|_| operand.users.len() == 1));
            }
        }
        if !self.nodes[at].is_leaf {
            candidates.extend_from_slice(&self.nodes[at].users);
        }
    }

    fn frees(&self, at: usize, now: usize) -> bool {
        let Some(node) = self.nodes.get(at).filter(|node| !node.is_placed && node.earliest <= now) else {
            return false;
        };
        let operands = || node.operands.iter().map(|&operand| &self.nodes[operand]);
        // A load with other users would stay live.
        let comes_along =
            |leaf: &Node| leaf.is_leaf && leaf.earliest <= now && (leaf.is_constant || leaf.users.len() == 1);
        operands().all(|operand| operand.is_placed || comes_along(operand))
            && operands().any(|operand| operand.is_placed && !operand.is_constant && operand.users.len() == 1)
    }
}
