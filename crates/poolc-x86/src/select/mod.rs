//! Instruction selection: loop-level IR to machine IR.
//!
//! Whatever might be needed is emitted, such as both forms of a mask, and liveness drops what was not.

mod access;
mod arith;
mod convert;
mod gather;
mod index;
mod mask;
mod shuffle;

use crate::allocate::load_code;
use crate::mir::{Address, Carry, Control, Definition, Inst, Node, Program, Reg, Region, View};
use crate::opcode::{Opcode, XORPS};
use crate::{Input, Isa};
use gather::Gathers;
use iced_x86::Code;
use index::{Indices, Stepping};
use poolc_ir::{BufferId, DType, Expr, Func, Loop, Op, Type, Unary, Value, When};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use shuffle::can_shuffle;

/// The bytes of a vector.
type Bytes = SmallVec<[u8; Type::MAX_BYTES]>;

/// What is known of a value of the IR.
#[derive(Clone, Copy, Default)]
struct Known<'a> {
    expr: Option<&'a Expr>,
    reg: Option<Reg>,
    /// On AVX-512, the same value in a mask register.
    mask: Option<Reg>,
    uses: u32,
    /// When it was made.
    position: u32,
}

/// A block that is still being filled.
#[derive(Default)]
struct Block {
    nodes: Vec<Node>,
    stepping: Option<Stepping>,
}

struct Selector<'a> {
    func: &'a Func,
    isa: Isa,
    scratch_offsets: &'a [usize],
    assume_no_nan: bool,
    values: Vec<Known<'a>>,
    /// Outermost first.
    blocks: Vec<Block>,
    /// By view and contents.
    constants: FxHashMap<(View, Bytes), Reg>,
    indices: Indices<'a>,
    gathers: Gathers<'a>,
    /// By buffer: when it was last stored to, or the meaning of an index last changed.
    changed: Vec<u32>,
    has_streamed: bool,
    program: Program,
}

pub fn run(func: &Func, ops: &[Op], isa: Isa, scratch_offsets: &[usize], assume_no_nan: bool) -> (Program, Vec<Input>) {
    let mut selector = Selector {
        func,
        isa,
        scratch_offsets,
        assume_no_nan,
        values: vec![Known::default(); func.types.len()],
        blocks: vec![Block::default()],
        constants: FxHashMap::default(),
        indices: Indices::default(),
        gathers: Gathers::default(),
        changed: vec![0; func.buffers.len()],
        has_streamed: false,
        program: Program::default(),
    };
    selector.fresh(0, Reg::INPUTS.view());
    ops.iter().for_each(|op| op.walk(&mut |op| selector.count_uses(op)));
    selector.ops(ops);
    if selector.has_streamed {
        // Nothing else orders such stores before the one that tells another thread of them.
        selector.effect(Inst::new(Code::Sfence, &[]));
    }
    selector.program.body = selector.blocks.swap_remove(0).nodes;
    (selector.program, selector.indices.inputs)
}

/// Picks one of the four opcodes for elements of 1, 2, 4 and 8 bytes.
fn by_size(bytes: usize, opcodes: [Opcode; 4]) -> Opcode {
    opcodes[bytes.ilog2() as usize]
}

/// Picks one of the two opcodes for `f32` and `f64`.
fn by_float(dtype: DType, opcodes: [Opcode; 2]) -> Opcode {
    opcodes[usize::from(dtype == DType::F64)]
}

impl<'a> Selector<'a> {
    fn count_uses(&mut self, op: &Op) {
        let mut count = |value: Value| self.values[value.0 as usize].uses += 1;
        match op {
            Op::Let(_, expr) => expr.operands().iter().for_each(|&value| count(value)),
            Op::Store(_, value) => count(*value),
            Op::Loop(nest) => nest.carries.iter().flat_map(|carry| [carry.initial, carry.next]).for_each(count),
            _ => {}
        }
    }

    fn ops(&mut self, ops: &'a [Op]) {
        let depth = self.depth();
        self.blocks[depth].nodes.reserve(ops.len() + ops.len() / 4);
        for op in ops {
            match op {
                Op::Loop(nest) => self.repeat(nest),
                Op::When(when) => self.when(when),
                Op::Define(var, index) => self.define_var(*var, index),
                Op::Let(value, expr) => self.expr(*value, expr),
                Op::Store(access, value) => self.store(access, *value),
                Op::Prefetch(access) => self.prefetch(access),
                Op::Pool(_) | Op::Window(_) | Op::Scatter(_) => panic!("a leaf holds only the ops that it supports"),
            }
            let now = self.now();
            match op {
                Op::Let(..) => {}
                Op::Store(access, _) => self.changed[access.buffer.0 as usize] = now,
                _ => self.changed.fill(now),
            }
        }
    }

    fn repeat(&mut self, nest: &'a Loop) {
        let (start, end) = (self.linear(&nest.start), self.linear(&nest.end));
        let may_be_empty = start.as_constant().zip(end.as_constant()).is_none_or(|(start, end)| start >= end);
        let control = Control::Loop { end: self.bound(&end), may_be_empty };
        let outer_vars = self.open();
        self.count_from(nest.var, start);
        let first_current = self.program.definitions.len();
        for carry in &nest.carries {
            let view = self.view(self.func.type_of(carry.current));
            self.values[carry.current.0 as usize].reg = Some(self.fresh(self.depth(), view));
        }
        self.ops(&nest.body);

        let mut carries = self.step();
        for carry in &nest.carries {
            let (current, initial, mut next) = (self.reg(carry.current), self.reg(carry.initial), self.reg(carry.next));
            if (first_current..first_current + nest.carries.len()).contains(&next.id()) {
                next = self.define(current.view(), Inst::new(Inst::COPY, &[]).tied(next));
            }
            let result = self.fresh(self.depth() - 1, current.view());
            self.values[carry.result.0 as usize].reg = Some(result);
            carries.push(Carry { current, initial, next, result });
        }
        self.close(outer_vars, control, carries);
    }

    fn when(&mut self, when: &'a When) {
        if when.start < when.end {
            let offset = self.linear(&when.var.into()) - when.start;
            let count = self.bound(&when.end.wrapping_sub(when.start).into());
            let control = Control::When { offset: self.register(&offset), count };
            let outer_vars = self.open();
            self.ops(&when.body);
            self.close(outer_vars, control, vec![]);
        }
    }

    /// Starts a region, and gives what [`Self::close`] needs to forget its variables.
    fn open(&mut self) -> usize {
        self.blocks.push(Block::default());
        self.changed.fill(self.program.last_position);
        self.indices.bound_vars()
    }

    fn close(&mut self, outer_vars: usize, control: Control, carries: Vec<Carry>) {
        self.indices.unbind(outer_vars);
        let body = self.blocks.pop().expect("an open region").nodes;
        self.program.last_position += 1;
        self.push(self.depth(), Node::Region(Box::new(Region { control, carries, body })));
    }

    fn expr(&mut self, value: Value, expr: &'a Expr) {
        let ty = self.func.type_of(value);
        let mask = if self.isa >= Isa::Avx512 { self.mask_form(expr) } else { None };
        let reg = self.gather(value, expr).unwrap_or_else(|| match (expr, mask) {
            (&Expr::Unary(Unary::Bitcast, a), _) => self.reg(a),
            (_, Some(mask)) => self.mask_to_vector(ty, mask),
            (Expr::Const(lanes), _) => self.lanes(ty, lanes),
            (Expr::Index(index), _) => self.splat_index(ty, index),
            (Expr::Load(access), _) => self.load(ty, access),
            (&Expr::Unary(Unary::Convert, a), _) => self.convert(a, ty),
            (&Expr::Unary(op @ Unary::ShiftLeft(by), a), _) => {
                self.load_shifted(ty, a, by).unwrap_or_else(|| self.unary(op, ty, self.reg(a)))
            }
            (&Expr::Unary(op, a), _) => self.unary(op, ty, self.reg(a)),
            (&Expr::Binary(op, a, b), _) => self.binary_of_values(op, ty, a, b),
            (&Expr::Compare(op, a, b), _) => self.compare(op, self.func.type_of(a).dtype, self.reg(a), self.reg(b)),
            (&Expr::Select(mask, a, b), _) => self.select(ty, mask, a, b),
            (Expr::Shuffle(a, b, picks), _) => self.shuffle_values(ty, [*a, *b], picks),
            (&Expr::Part(whole, n), _) => self.part(self.reg(whole), n * ty.bytes(), ty.bytes()),
            (Expr::Param(_) | Expr::Position(_) | Expr::Target(_) | Expr::Count(..), _) => {
                unreachable!("only formulas have these")
            }
        });
        let position = self.now();
        let known = &mut self.values[value.0 as usize];
        *known = Known { expr: Some(expr), reg: Some(reg), mask, position, ..*known };
    }

    /// A clock that every emitted instruction advances.
    fn now(&self) -> u32 {
        self.program.last_position
    }

    /// Whether a load that was made at `position` could be repeated here.
    fn is_current(&self, buffer: BufferId, position: u32) -> bool {
        position > self.changed[buffer.0 as usize]
    }

    fn known(&self, value: Value) -> Known<'a> {
        self.values[value.0 as usize]
    }

    fn reg(&self, value: Value) -> Reg {
        self.known(value).reg.expect("a leaf defines the values that it uses")
    }

    /// What defines a value, if only one op uses it and so may absorb it.
    fn sole_use(&self, value: Value) -> Option<&'a Expr> {
        self.known(value).expr.filter(|_| self.known(value).uses == 1)
    }

    fn view(&self, ty: Type) -> View {
        assert!(ty.bytes() <= self.isa.vector_bytes(), "{:?} has no vectors of {} bytes", self.isa, ty.bytes());
        View::holding(ty.bytes())
    }

    fn depth(&self) -> usize {
        self.blocks.len() - 1
    }

    fn fresh(&mut self, depth: usize, view: View) -> Reg {
        self.program.definitions.push(Definition { view, depth: depth as u16 });
        Reg::new(self.program.definitions.len() - 1, view)
    }

    fn push(&mut self, depth: usize, node: Node) {
        self.program.last_position += 1;
        self.blocks[depth].nodes.push(node);
    }

    /// Emits an instruction in an open block, so before any region that is open inside it.
    fn define_at(&mut self, depth: usize, view: View, inst: Inst) -> Reg {
        let def = self.fresh(depth, view);
        self.push(depth, Node::Inst(Inst { def: Some(def), ..inst }));
        def
    }

    fn define(&mut self, view: View, inst: Inst) -> Reg {
        self.define_at(self.depth(), view, inst)
    }

    fn effect(&mut self, inst: Inst) {
        self.push(self.depth(), Node::Inst(inst));
    }

    /// A vector instruction as wide as its first source.
    fn inst(&self, opcode: Opcode, sources: &[Reg]) -> Inst {
        Inst::new(opcode.code(self.isa, sources[0].view()), sources)
    }

    /// The same, when it may read a whole vector from memory.
    fn folding(&self, opcode: Opcode, sources: &[Reg]) -> Inst {
        self.inst(opcode, sources).reading(sources[0].view().bytes())
    }

    fn apply(&mut self, opcode: Opcode, sources: &[Reg]) -> Reg {
        self.define(sources[0].view(), self.folding(opcode, sources))
    }

    fn apply_with(&mut self, opcode: Opcode, sources: &[Reg], immediate: usize) -> Reg {
        self.define(sources[0].view(), self.folding(opcode, sources).immediate(immediate))
    }

    /// A register filled with repeats of `pattern`. Unused lanes thus hold nothing that the used ones do not.
    fn constant(&mut self, view: View, pattern: &[u8]) -> Reg {
        let key = (view, Bytes::from_iter(pattern.iter().copied().cycle().take(view.bytes())));
        if let Some(&reg) = self.constants.get(&key) {
            return reg;
        }
        let reg = if view <= View::Zmm && pattern.iter().all(|&byte| byte == 0) {
            self.define_at(0, view, Inst::new(XORPS.code(self.isa, view), &[]))
        } else {
            let pool = &mut self.program.pool;
            pool.resize(pool.len().next_multiple_of(view.bytes()), 0);
            let address = Address { displacement: pool.len() as i32, ..Address::default() };
            pool.extend(&key.1);
            self.define_at(0, view, Inst::new(load_code(self.isa, view), &[]).memory(address).reading(view.bytes()))
        };
        self.constants.insert(key, reg);
        reg
    }

    fn lanes(&mut self, ty: Type, lanes: &[u64]) -> Reg {
        let bytes = lanes.iter().flat_map(|lane| lane.to_le_bytes().into_iter().take(ty.dtype.bytes()));
        self.constant(self.view(ty), &Bytes::from_iter(bytes))
    }
}
