//! Narrowing several vectors at once. Alone, each takes a shuffle across groups and a short store. Together they share
//! both, and need no such shuffle if their cells alternate.

use crate::clean::weave::LONG_CHAIN;
use crate::emit::{Emitter, access};
use itertools::Itertools;
use poolc_ir::{Access, Expr, Func, Machine, Op, Type, Unary, Value};
use rustc_hash::FxHashMap;

/// One piece of each lane of a whole vector. Pieces count from the low end.
#[derive(Clone, Copy)]
struct Narrowed {
    wide: Value,
    piece: usize,
}

/// A cell that one of the held stores writes.
#[derive(Clone, Copy)]
struct Cell {
    offset: i64,
    store: usize,
    lane: usize,
}

struct Packer<'a> {
    code: Emitter<'a>,
    narrowed: FxHashMap<Value, Narrowed>,
    /// Stores that wait for others to join them.
    held: Vec<(Access, Value)>,
}

/// Joins stores of narrowed integers that follow each other, where that leaves fewer runs to store.
pub fn join_stores(func: &mut Func, machine: &Machine, ops: &mut Vec<Op>) {
    let narrowed = narrowed_values(func, machine, ops);
    // A machine with masks narrows in one instruction.
    if narrowed.is_empty() || machine.masks_accesses() {
        return;
    }
    let mut packer = Packer { code: Emitter { func, ops: Vec::with_capacity(ops.len()) }, narrowed, held: vec![] };
    let mut work = 0;
    for op in std::mem::take(ops) {
        work += usize::from(op.is_work());
        // Long chains gain more from being woven, for which each needs its own store. Cells that alternate must join.
        let is_long = work >= *LONG_CHAIN.start() && packer.held.last().is_some_and(|store| store.0.starts.len() <= 2);
        if is_long || !packer.may_wait_for(&op) {
            packer.store_all();
        }
        match op {
            Op::Store(access, value) if packer.narrowed.contains_key(&value) => {
                packer.held.push((access, value));
                work = 0;
                if packer.held.len() * packer.code.func.type_of(value).bytes() == machine.vector_bytes {
                    packer.store_first();
                }
            }
            other => packer.code.ops.push(other),
        }
    }
    packer.store_all();
    *ops = packer.code.ops;
}

fn narrowed_values(func: &Func, machine: &Machine, ops: &[Op]) -> FxHashMap<Value, Narrowed> {
    let (mut narrowed, mut shifts) = (FxHashMap::default(), FxHashMap::default());
    for op in ops {
        let &Op::Let(value, Expr::Unary(op, a)) = op else { continue };
        let (from, to) = (func.type_of(a), func.type_of(value).dtype);
        let narrows = !from.dtype.is_float() && !to.is_float() && to.bytes() < from.dtype.bytes();
        match op {
            Unary::ShiftRight(by) => _ = shifts.insert(value, (a, usize::from(by))),
            Unary::Bitcast => narrowed.extend(narrowed.get(&a).map(|&same| (value, same))),
            Unary::Convert if narrows && from.bytes() == machine.vector_bytes => {
                let shift = shifts.get(&a).filter(|shift| shift.1 == 8 * to.bytes());
                let (wide, piece) = shift.map_or((a, 0), |shift| (shift.0, 1));
                narrowed.insert(value, Narrowed { wide, piece });
            }
            _ => {}
        }
    }
    narrowed
}

impl Packer<'_> {
    /// Whether the held stores may come after `op`, or be joined by it.
    fn may_wait_for(&self, op: &Op) -> bool {
        let Some((first, value)) = self.held.first() else { return true };
        match op {
            Op::Store(access, other) => {
                (access.buffer, access.base.terms()) == (first.buffer, first.base.terms())
                    && self.narrowed.contains_key(other)
                    && self.code.func.type_of(*other) == self.code.func.type_of(*value)
            }
            Op::Let(_, Expr::Load(access)) => access.buffer != first.buffer,
            other => matches!(other, Op::Let(..)),
        }
    }

    fn store_all(&mut self) {
        while !self.held.is_empty() {
            self.store_first();
        }
    }

    /// Makes the first store, and as many more as can join it.
    fn store_first(&mut self) {
        let mut counts = (1..=self.held.len().ilog2()).rev().map(|log| 1 << log);
        let joined = counts.find_map(|count| Some((count, self.joined(count)?)));
        let (count, (access, value)) = joined.unwrap_or_else(|| (1, self.held[0].clone()));
        self.held.drain(..count);
        self.code.ops.push(Op::Store(access, value));
    }

    /// One store for the first `count`. Each group sorts its own cells, and then their runs change places.
    fn joined(&mut self, count: usize) -> Option<(Access, Value)> {
        let (stores, code) = (&self.held[..count], &mut self.code);
        let (first, narrow) = (&stores[0].0, code.func.type_of(stores[0].1));
        let (wide, ty) =
            (code.func.type_of(self.narrowed[&stores[0].1].wide), Type { lanes: count * narrow.lanes, ..narrow });
        let to = |cells: &[Cell]| {
            access(first.buffer, &first.base.varying(), &cells.iter().map(|cell| Some(cell.offset)).collect_vec())
        };
        let mut cells = cells(stores, narrow)?;
        cells.sort_by_key(|cell| (cell.lane / wide.group_lanes(), cell.offset));
        let (order, sorted): (Vec<_>, Vec<_>) =
            cells.iter().copied().enumerate().sorted_by_key(|cell| cell.1.offset).unzip();
        let target = to(&sorted);
        let can_move =
            wide.lanes == wide.group_lanes() || to(&cells).run_lanes(ty) * ty.dtype.bytes() >= Type::LEAST_UNIT_BYTES;
        let saves = target.starts.len() < stores.iter().map(|store| store.0.starts.len()).sum();
        if !can_move || !saves || sorted.iter().tuple_windows().any(|(a, b)| a.offset == b.offset) {
            return None;
        }

        let (pieces, used) = (wide.bytes() / narrow.bytes(), wide.group_lanes() * count);
        let whole = Type { lanes: narrow.lanes * pieces, ..narrow };
        let place = |n: usize| n / used * whole.group_lanes() + n % used;
        let shuffle = |code: &mut Emitter, [a, b]: [Value; 2], pick: &dyn Fn(usize, Cell) -> Option<usize>| {
            let mut picks = vec![None; whole.lanes];
            cells.iter().zip(0..).for_each(|(&cell, n)| picks[place(n)] = pick(place(n), cell).map(|from| from as u8));
            code.emit(whole, Expr::Shuffle(a, b, picks))
        };
        let mut merged = None;
        for (n, (_, value)) in stores.iter().enumerate() {
            let Narrowed { wide, piece } = self.narrowed[value];
            let vector = code.emit(whole, Expr::Part(wide, 0));
            let placed = shuffle(code, [vector; 2], &|_, cell| (cell.store == n).then_some(cell.lane * pieces + piece));
            let blend =
                |at, cell: Cell| (cell.store <= n).then_some(if cell.store == n { whole.lanes + at } else { at });
            merged = Some(merged.map_or(placed, |earlier| shuffle(code, [earlier, placed], &blend)));
        }
        let picks = order.into_iter().map(|n| Some(place(n) as u8)).pad_using(whole.lanes, |_| None).collect();
        let moved = code.emit(whole, Expr::Shuffle(merged?, merged?, picks));
        Some((target, code.emit(ty, Expr::Part(moved, 0))))
    }
}

/// `None` if some lane is not stored.
fn cells(stores: &[(Access, Value)], ty: Type) -> Option<Vec<Cell>> {
    let cells = stores.iter().enumerate().flat_map(|(store, (access, _))| {
        let cell = move |(lane, at): (usize, Option<i64>)| {
            Some(Cell { offset: at?.wrapping_add(access.base.constant), store, lane })
        };
        access.offsets(ty).enumerate().map(cell)
    });
    cells.collect()
}
