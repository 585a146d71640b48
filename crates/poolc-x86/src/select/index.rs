//! Indices and addresses in general registers.
//!
//! An index is first made linear: a sum whose variables are the ids of registers, which hold inputs, loop counters,
//! quotients, minima and maxima. Each sum is computed once, in the outermost block that has its terms. A sum that
//! grows with a loop's counter becomes a carry of that loop.

use super::{Selector, by_float, by_size};
use crate::Input;
use crate::mir::{Address, Bound, Carry, Inst, Reg, View};
use crate::opcode::*;
use iced_x86::Code;
use poolc_ir::{Affine, Atom, BufferId, Role, Type, Var};
use rustc_hash::FxHashMap;

/// How many carries a loop steps before its further pointers share an index register.
const INDUCTIONS: usize = 6;
/// A longer sum becomes one term, which bounds the work and the recursion for each.
const TERMS: usize = 16;

/// The carries of a loop that grow by a constant, the counter first.
pub struct Stepping {
    start: Affine,
    /// Each one's name in the body, initial value and step.
    inductions: Vec<(Reg, Reg, i64)>,
}

type Terms<'a> = &'a [(Atom, i64)];

#[derive(Default)]
pub struct Indices<'a> {
    pub inputs: Vec<Input>,
    input_regs: FxHashMap<Input, Reg>,
    /// The linear form of each variable that the leaf binds.
    vars: FxHashMap<Var, Affine>,
    /// The variables in scope, each with the form that it hides.
    scope: Vec<(Var, Option<Affine>)>,
    /// By linear form. An entry whose block is closed has a term that nothing can name any more.
    sums: FxHashMap<Affine, Reg>,
    /// By buffer and index without its constant: an address, and the bytes to add to it.
    pointers: FxHashMap<(BufferId, Terms<'a>), (Address, i64)>,
}

impl Indices<'_> {
    pub fn bound_vars(&self) -> usize {
        self.scope.len()
    }

    fn bind(&mut self, var: Var, form: Affine) {
        self.scope.push((var, self.vars.insert(var, form)));
        self.pointers.clear();
    }

    /// Forgets all variables but the first `count`.
    pub fn unbind(&mut self, count: usize) {
        for (var, hidden) in self.scope.drain(count..).rev() {
            self.vars.remove(&var);
            self.vars.extend(hidden.map(|form| (var, form)));
        }
        self.pointers.clear();
    }
}

fn term(reg: Reg) -> Affine {
    Var(reg.id() as u32).into()
}

fn terms(sum: &Affine) -> impl Iterator<Item = (Reg, i64)> {
    sum.terms().iter().map(|(atom, coefficient)| match atom {
        Atom::Var(id) => (Reg::new(id.0 as usize, View::General), *coefficient),
        _ => unreachable!("the sum is linear"),
    })
}

fn lea(address: Address) -> Inst {
    Inst::new(Code::Lea_r64_m, &[]).memory(address)
}

impl<'a> Selector<'a> {
    pub(super) fn define_var(&mut self, var: Var, index: &Affine) {
        let form = self.linear(index);
        self.indices.bind(var, form);
    }

    /// Makes the innermost block the body of a loop over `var`.
    pub(super) fn count_from(&mut self, var: Var, start: Affine) {
        let depth = self.depth();
        let (counter, initial) = (self.fresh(depth, View::General), self.register(&start));
        self.blocks[depth].stepping = Some(Stepping { start, inductions: vec![(counter, initial, 1)] });
        self.indices.bind(var, term(counter));
    }

    /// Ends the body of a loop by stepping its inductions.
    pub(super) fn step(&mut self) -> Vec<Carry> {
        let depth = self.depth();
        let inductions = self.blocks[depth].stepping.take().into_iter().flat_map(|stepping| stepping.inductions);
        Vec::from_iter(inductions.map(|(current, initial, step)| {
            let next = self.add_constant(depth, current, step);
            Carry { current, initial, next, result: self.fresh(depth - 1, View::General) }
        }))
    }

    pub(super) fn linear(&mut self, index: &Affine) -> Affine {
        index.terms().iter().fold(index.constant.into(), |sum: Affine, (atom, coefficient)| {
            let form = match atom {
                Atom::Var(var) => self.indices.vars.get(var).cloned().unwrap_or_else(|| self.input(Input::Var(*var))),
                Atom::FloorDiv(inner, divisor) => {
                    let inner = self.linear(inner);
                    self.once(Atom::FloorDiv(inner.clone().into(), *divisor), |this| this.floor_div(&inner, *divisor))
                }
                Atom::Min(pair) => self.extreme(pair, Atom::Min, Code::Cmovg_r64_rm64),
                Atom::Max(pair) => self.extreme(pair, Atom::Max, Code::Cmovl_r64_rm64),
            };
            let sum = sum + &(form * *coefficient);
            if sum.terms().len() > TERMS { term(self.register(&sum)) } else { sum }
        })
    }

    fn input(&mut self, input: Input) -> Affine {
        term(self.indices.input_regs.get(&input).copied().unwrap_or_else(|| {
            let word = Address::at(Reg::INPUTS, 8 * self.indices.inputs.len() as i32);
            let reg = self.define_at(0, View::General, Inst::new(Code::Mov_r64_rm64, &[]).memory(word).reading(8));
            self.indices.inputs.push(input);
            self.indices.input_regs.insert(input, reg);
            reg
        }))
    }

    fn once(&mut self, atom: Atom, compute: impl FnOnce(&mut Self) -> Reg) -> Affine {
        term(self.remember(&atom.into(), compute))
    }

    fn remember(&mut self, sum: &Affine, compute: impl FnOnce(&mut Self) -> Reg) -> Reg {
        self.indices.sums.get(sum).copied().unwrap_or_else(|| {
            let reg = compute(self);
            self.indices.sums.insert(sum.clone(), reg);
            reg
        })
    }

    fn extreme(&mut self, pair: &[Affine; 2], atom: fn(std::sync::Arc<[Affine; 2]>) -> Atom, cmov: Code) -> Affine {
        let pair = pair.each_ref().map(|side| self.linear(side));
        self.once(atom(pair.clone().into()), |this| {
            let [a, b] = pair.map(|side| this.register(&side));
            this.general(Inst::new(cmov, &[b]).tied(a).reading(8))
        })
    }

    fn floor_div(&mut self, dividend: &Affine, divisor: i64) -> Reg {
        let dividend = self.register(dividend);
        let shift = |code, reg, by: u32| Inst::new(code, &[]).tied(reg).immediate(by as usize);
        if divisor.count_ones() == 1 {
            return self.general(shift(Code::Sar_rm64_imm8, dividend, divisor.ilog2()));
        }
        // Complementing a negative dividend and its quotient rounds down. What is left has 63 bits, for which a
        // reciprocal of 64 bits is exact.
        let reciprocal = (1u128 << (64 + divisor.ilog2())).div_ceil(divisor as u128);
        let reciprocal = self.register(&(reciprocal as i64).into());
        let sign = self.general(shift(Code::Sar_rm64_imm8, dividend, 63));
        let complement = |reg| Inst::new(Code::Xor_r64_rm64, &[sign]).tied(reg);
        let magnitude = self.general(complement(dividend));
        let product = self.general(Inst::new(Code::Mul_rm64, &[magnitude, reciprocal]).reading(8));
        let quotient = self.general(shift(Code::Shr_rm64_imm8, product, divisor.ilog2()));
        self.general(complement(quotient))
    }

    fn depth_of(&self, reg: Reg) -> usize {
        self.program.definitions[reg.id()].depth.into()
    }

    /// Emits an instruction in the outermost block that has its operands.
    fn general(&mut self, inst: Inst) -> Reg {
        let mut depth = 0;
        inst.for_each_use(|reg| depth = depth.max(self.depth_of(reg)));
        self.define_at(depth, View::General, inst)
    }

    fn add_constant(&mut self, depth: usize, reg: Reg, constant: i64) -> Reg {
        let address = match i32::try_from(constant) {
            Ok(constant) => Address::at(reg, constant),
            Err(_) => Address { index: Some((self.register(&constant.into()), 1)), ..Address::at(reg, 0) },
        };
        self.define_at(depth, View::General, lea(address))
    }

    pub(super) fn bound(&mut self, sum: &Affine) -> Bound {
        let small = sum.as_constant().and_then(|constant| constant.try_into().ok());
        small.map_or_else(|| Bound::Reg(self.register(sum)), Bound::Immediate)
    }

    /// The register that holds a linear sum.
    pub(super) fn register(&mut self, sum: &Affine) -> Reg {
        self.remember(sum, |this| {
            let Some((reg, coefficient)) = this.innermost_term(sum) else {
                return match i32::try_from(sum.constant) {
                    Ok(small) => this.general(Inst::new(Code::Mov_rm64_imm32, &[]).immediate(small as usize)),
                    Err(_) => this.constant(View::General, &sum.constant.to_le_bytes()),
                };
            };
            let rest = sum.clone() - &(term(reg) * coefficient);
            match (rest.as_constant(), coefficient) {
                (Some(0), 1) => reg,
                (Some(constant), 1) => this.add_constant(this.depth_of(reg), reg, constant),
                _ if this.can_step(reg) => this.induction(reg, coefficient, rest),
                (Some(0), _) => match this.bound(&coefficient.into()) {
                    Bound::Immediate(factor) => {
                        this.general(Inst::new(Code::Imul_r64_rm64_imm32, &[reg]).immediate(factor as usize))
                    }
                    Bound::Reg(factor) => this.general(Inst::new(Code::Imul_r64_rm64, &[factor]).tied(reg)),
                },
                (Some(constant), _) => {
                    let product = this.register(&sum.varying());
                    this.add_constant(this.depth_of(product), product, constant)
                }
                (None, _) => {
                    let displacement = rest.constant as i32;
                    let address = this.indexed(&(rest - i64::from(displacement)), reg, coefficient);
                    this.general(lea(Address { displacement, ..address }))
                }
            }
        })
    }

    /// The term that changes most often. A counter is the oldest in its block, so it is chosen only if alone there.
    fn innermost_term(&self, sum: &Affine) -> Option<(Reg, i64)> {
        terms(sum).max_by_key(|(reg, _)| (self.depth_of(*reg), reg.id()))
    }

    /// Whether `reg` counts a loop that has room for another induction.
    fn can_step(&self, reg: Reg) -> bool {
        let stepping = self.blocks[self.depth_of(reg)].stepping.as_ref();
        stepping.is_some_and(|stepping| stepping.inductions[0].0 == reg && stepping.inductions.len() < INDUCTIONS)
    }

    fn induction(&mut self, counter: Reg, step: i64, rest: Affine) -> Reg {
        let depth = self.depth_of(counter);
        let mut stepping = self.blocks[depth].stepping.take().expect("the counter's loop");
        let initial = self.register(&(stepping.start.clone() * step + &rest));
        let current = self.fresh(depth, View::General);
        stepping.inductions.push((current, initial, step));
        self.blocks[depth].stepping = Some(stepping);
        current
    }

    /// `rest + reg * coefficient` as a base and an index.
    fn indexed(&mut self, rest: &Affine, reg: Reg, coefficient: i64) -> Address {
        let index = match coefficient {
            1 | 2 | 4 | 8 => (reg, coefficient as u8),
            _ => (self.register(&(term(reg) * coefficient)), 1),
        };
        Address { index: Some(index), ..Address::at(self.register(rest), 0) }
    }

    /// The address `bytes` past element `index` of a buffer.
    pub(super) fn address(&mut self, buffer: BufferId, index: &'a Affine, bytes: i64) -> Address {
        let element_bytes = self.func.buffer(buffer).dtype.bytes() as i64;
        let key = (buffer, index.terms());
        let (mut address, offset) = self.indices.pointers.get(&key).copied().unwrap_or_else(|| {
            let start = match self.func.buffer(buffer).role {
                Role::Scratch => self.input(Input::Scratch) + self.scratch_offsets[buffer.0 as usize] as i64,
                Role::In | Role::Out => self.input(Input::Buffer(buffer)),
            };
            let sum = self.linear(&index.varying()) * element_bytes + &start;
            let pointer = (self.pointer(&sum.varying()), sum.constant);
            self.indices.pointers.insert(key, pointer);
            pointer
        });
        let offset = offset.wrapping_add(index.constant.wrapping_mul(element_bytes)).wrapping_add(bytes);
        address.displacement = offset as i32;
        let far = offset.wrapping_sub(address.displacement.into());
        if far != 0 {
            address.base = address.base.map(|base| self.register(&(term(base) + far)));
        }
        Address { buffer: Some(buffer), ..address }
    }

    fn pointer(&mut self, sum: &Affine) -> Address {
        match self.innermost_term(sum) {
            Some((reg, coefficient))
                if self.depth_of(reg) == self.depth()
                    && sum.terms().len() > 1
                    && !self.can_step(reg)
                    && !self.indices.sums.contains_key(sum) =>
            {
                self.indexed(&(sum.clone() - &(term(reg) * coefficient)), reg, coefficient)
            }
            _ => Address::at(self.register(sum), 0),
        }
    }

    pub(super) fn splat_index(&mut self, ty: Type, index: &Affine) -> Reg {
        let index = self.linear(index);
        let index = self.register(&index);
        let inst = if ty.dtype.is_float() {
            let zero = self.constant(View::Xmm, &[0]);
            self.inst(by_float(ty.dtype, [CVTSI2SS, CVTSI2SD]), &[zero, index])
        } else {
            Inst::new(LOADQ.code(self.isa, View::Xmm), &[index])
        };
        let scalar = self.define(View::Xmm, inst);
        self.broadcast(self.view(ty), scalar, ty.dtype.bytes())
    }

    /// Repeats the first `bytes` of a register, at most 8.
    pub(super) fn broadcast(&mut self, view: View, reg: Reg, bytes: usize) -> Reg {
        let code = by_size(bytes, BROADCASTS).code(self.isa, view);
        self.define(view, Inst::new(code, &[reg.viewed(View::Xmm)]).reading(bytes))
    }
}
