//! Register allocation in one forward walk, evicting the value whose next use is furthest away.
//!
//! A value that leaves its register gets a home. A lazy load is its own home: it is not emitted where it stands but
//! where it is needed, as often as needed, and as a memory operand if that can be. Any other value is stored once,
//! right after its definition, so its slot is good on every path.

mod place;
mod region;

use crate::Isa;
use crate::assemble::{Assembly, Mark, Operand, Point, instruction};
use crate::liveness::Liveness;
use crate::mir::{Address, Class, Definition, Inst, Node, Program, Reg, View};
use crate::opcode::STOREUPS;
use iced_x86::{Code, MemoryOperand, Mnemonic, Register};
pub use place::load_code;
use place::{Place, Places, store_code};
use region::Scope;
use std::collections::VecDeque;

#[derive(Clone, Copy)]
enum Home<'a> {
    /// None yet. The value was defined in `place`, at `position`, just before `point`.
    Unsaved {
        place: Place,
        position: u32,
        point: Point,
    },
    Slot(i32),
    /// The slot of a carry, which belongs to its loop.
    Carried(i32),
    Load(&'a Inst),
}

#[derive(Clone, Copy)]
struct State<'a> {
    place: Option<Place>,
    /// Where a loop wants it at the end of the body.
    hint: Option<Place>,
    home: Home<'a>,
    /// If a loop wants it in a slot instead: that slot, and the position from which the loop has no other use for it.
    carried: Option<(i32, u32)>,
}

struct Allocator<'a> {
    isa: Isa,
    definitions: &'a [Definition],
    liveness: Liveness,
    position: u32,
    scope: Scope,
    /// By [`Reg::id`].
    states: Vec<State<'a>>,
    /// The id in each occupied place.
    holders: [usize; Place::COUNT],
    occupied: Places,
    /// What the instruction being made needs.
    locked: Places,
    ever_occupied: Places,
    /// Slots for words and for vectors, each with the position from which it is free, earliest first.
    free_slots: [VecDeque<(i32, u32)>; 2],
    assembly: Assembly,
}

pub fn run(program: &Program, liveness: Liveness, isa: Isa) -> Assembly {
    let home = Home::Unsaved { place: Place::ARGUMENT, position: 0, point: Point::default() };
    let mut allocator = Allocator {
        isa,
        definitions: &program.definitions,
        liveness,
        position: 0,
        scope: Scope::default(),
        states: vec![State { place: None, hint: None, home, carried: None }; program.definitions.len()],
        holders: [0; Place::COUNT],
        occupied: 0,
        locked: 0,
        ever_occupied: 0,
        free_slots: Default::default(),
        assembly: Assembly::new(program.last_position as usize),
    };
    allocator.occupy(Place::ARGUMENT, Reg::INPUTS.id());
    allocator.nodes(&program.body);
    let saved = Place::each(allocator.ever_occupied & Place::SAVED).map(|place| place.register(View::General));
    allocator.assembly.saved.extend(saved);
    allocator.assembly
}

impl<'a> Allocator<'a> {
    fn nodes(&mut self, nodes: &'a [Node]) {
        for node in nodes {
            self.position += 1;
            match node {
                Node::Region(region) => self.region(region),
                Node::Inst(inst) => match inst.def.map(Reg::id) {
                    Some(id) if self.liveness.last(id) == 0 => {}
                    Some(id) if self.liveness.is_lazy(id) => self.states[id].home = Home::Load(inst),
                    _ => self.inst(inst),
                },
            }
        }
    }

    fn inst(&mut self, inst: &Inst) {
        inst.for_each_use(|reg| self.locked |= self.states[reg.id()].place.map_or(0, Place::bit));
        let mut operands = [Operand::Immediate(0); 5];
        let mut count = 1;
        for (n, source) in inst.sources.iter().map_while(|source| *source).enumerate() {
            let folded = if inst.foldable() == Some(n) { self.fold(source, inst.reads.into()) } else { None };
            operands[count] = folded.unwrap_or_else(|| self.fetch(source).into());
            count += 1;
        }
        if let Some(address) = &inst.memory {
            let at = if inst.def.is_some() { count } else { 0 };
            operands[at] = self.address(address);
            count += usize::from(at > 0);
        }
        if let Some(value) = inst.immediate {
            operands[count] = Operand::Immediate(value);
            count += 1;
        }
        let mask = inst.mask.map(|mask| self.fetch(mask));

        let tied_place = inst.def.zip(inst.tied).map(|(def, tied)| self.tie(def.id(), tied.id()));
        self.locked = 0;
        self.bury();
        inst.for_each_use(|reg| self.drop_if_done(reg.id()));
        let def = inst.def.map(|def| (def, tied_place.unwrap_or_else(|| self.acquire(def.id()))));
        if let Some((def, place)) = def {
            operands[0] = place.register(def.view()).into();
        }
        self.emit(inst, &operands[..count], mask);
        if let Some((def, place)) = def {
            self.define(place, def.id());
        }
    }

    fn emit(&mut self, inst: &Inst, operands: &[Operand], mask: Option<Register>) {
        let assembly = &mut self.assembly;
        let (rax, rdx) = (Register::RAX.into(), Register::RDX.into());
        match (inst.code, operands) {
            (Inst::COPY, _) => {}
            (Code::Mul_rm64 | Code::Idiv_rm64, &[def, a, b]) => {
                let divides = inst.code == Code::Idiv_rm64;
                assembly.push(Code::Mov_r64_rm64, &[rax, a]);
                if divides {
                    assembly.push(Code::Cqo, &[]);
                }
                assembly.push(inst.code, &[b]);
                assembly.push(Code::Mov_r64_rm64, &[def, if divides { rax } else { rdx }]);
            }
            (Code::Sfence, _) => assembly.push(inst.code, &[]),
            (code, &[address, Operand::Register(value)]) if code.mnemonic() == Mnemonic::Vmovntps => {
                let bytes = if value >= Register::ZMM0 { 64 } else { 32 };
                assembly.push(Code::Lea_r64_m, &[rax, address]);
                assembly.push(Code::Test_AL_imm8, &[Register::AL.into(), Operand::Immediate(bytes - 1)]);
                let unaligned = STOREUPS.code(self.isa, View::holding(bytes as usize));
                for (skip, store) in [(Code::Jne_rel32_64, code), (Code::Je_rel32_64, unaligned)] {
                    assembly.mark(Mark::Skip(skip));
                    assembly.push(store, operands);
                    assembly.mark(Mark::Skipped);
                }
            }
            (Code::Cmovl_r64_rm64 | Code::Cmovg_r64_rm64, _) => {
                assembly.push(Code::Cmp_r64_rm64, operands);
                assembly.push(inst.code, operands);
            }
            _ => {
                let mut instruction = instruction(inst.code, operands);
                if let Some(mask) = mask {
                    instruction.set_op_mask(mask);
                    instruction.set_zeroing_masking(inst.sources[0].is_none());
                }
                assembly.push_instruction(&instruction);
            }
        }
    }

    /// The memory operand that stands for `reg`, if there is one and a register would not serve it better.
    fn fold(&mut self, reg: Reg, bytes: usize) -> Option<Operand> {
        let id = reg.id();
        if self.states[id].place.is_some() || self.is_worth_a_register(id) {
            return None;
        }
        self.in_memory(id, bytes)
    }

    /// Whether there is room for a value, and this region uses it again.
    fn is_worth_a_register(&mut self, id: usize) -> bool {
        self.free(self.view(id).class()).count_ones() > 1 && self.liveness.next_use(id, self.position) <= self.scope.end
    }

    /// Where the first `bytes` of a value can be read, if anywhere.
    fn in_memory(&mut self, id: usize, bytes: usize) -> Option<Operand> {
        match self.states[id].home {
            Home::Slot(slot) | Home::Carried(slot) if bytes <= self.view(id).bytes() => Some(Operand::stack(slot)),
            Home::Load(Inst { memory: Some(address), reads, .. }) if bytes <= (*reads).into() => {
                Some(self.address(address))
            }
            _ => None,
        }
    }

    fn address(&mut self, address: &Address) -> Operand {
        let base = address.base.map_or(Register::RIP, |base| self.fetch(base));
        let (index, scale) = address.index.map_or((Register::None, 1), |(index, scale)| (self.fetch(index), scale));
        let displacement = address.displacement.into();
        Operand::Memory(MemoryOperand { base, index, scale: scale.into(), displacement, ..MemoryOperand::default() })
    }

    /// Brings a value into a register, and locks it there.
    fn fetch(&mut self, reg: Reg) -> Register {
        let place = self.states[reg.id()].place.unwrap_or_else(|| {
            let place = self.acquire_copy(reg.id(), reg.id());
            self.occupy(place, reg.id());
            place
        });
        self.locked |= place.bit();
        place.register(reg.view())
    }

    /// A place for `def` that holds the value `tied`, and may be overwritten.
    fn tie(&mut self, def: usize, tied: usize) -> Place {
        // A move costs less than loading the value again.
        if self.is_worth_a_register(tied) {
            self.fetch(Reg::new(tied, self.view(tied)));
        }
        let dying = self.states[tied].place.filter(|_| self.liveness.last(tied) == self.position);
        dying.unwrap_or_else(|| self.acquire_copy(def, tied))
    }

    /// A locked place for the value `id`, filled with the value `source`.
    fn acquire_copy(&mut self, id: usize, source: usize) -> Place {
        let place = self.acquire(id);
        // The copy may need registers for an address.
        self.occupied |= place.bit();
        self.locked |= place.bit();
        self.copy(place, source);
        place
    }

    /// Emits a move or a load of a value into `place`.
    fn copy(&mut self, place: Place, id: usize) {
        let view = self.view(id);
        let source = match (self.states[id].place, self.states[id].home) {
            (Some(from), _) => from.register(view).into(),
            (_, Home::Slot(slot) | Home::Carried(slot)) => Operand::stack(slot),
            (_, Home::Load(load)) => return self.load(place.register(view).into(), load),
            (_, Home::Unsaved { .. }) => unreachable!("a value is saved when it leaves its register"),
        };
        self.assembly.push(load_code(self.isa, view), &[place.register(view).into(), source]);
    }

    fn load(&mut self, def: Operand, load: &Inst) {
        let source = load.memory.as_ref().map(|address| self.address(address));
        match source.or(load.immediate.map(Operand::Immediate)) {
            Some(source) => self.assembly.push(load.code, &[def, source]),
            // Zero is made by `xor`.
            None => self.assembly.push(load.code, &[def; 3]),
        }
    }

    /// An empty place for a value.
    fn acquire(&mut self, id: usize) -> Place {
        let class = self.view(id).class();
        let free = self.free(class);
        let hinted = self.states[id].hint.filter(|hint| free & hint.bit() != 0);
        hinted.or(Place::first(free & !self.scope.wanted)).or(Place::first(free)).unwrap_or_else(|| {
            let victim = Place::each(Place::all(self.isa, class) & !self.locked).max_by_key(|place| {
                let id = self.holders[place.index()];
                let distance = self.liveness.next_use(id, self.position).min(self.scope.end) - self.position;
                // Losing a value that has a home costs a load, but no store.
                u64::from(distance) * if matches!(self.states[id].home, Home::Unsaved { .. }) { 1 } else { 2 }
            });
            let victim = victim.expect("an instruction needs fewer registers than there are");
            self.evict(self.holders[victim.index()]);
            victim
        })
    }

    fn free(&self, class: Class) -> Places {
        Place::all(self.isa, class) & !self.occupied
    }

    fn view(&self, id: usize) -> View {
        self.definitions[id].view
    }

    fn occupy(&mut self, place: Place, id: usize) {
        self.states[id].place = Some(place);
        self.holders[place.index()] = id;
        self.occupied |= place.bit();
        self.ever_occupied |= place.bit();
    }

    fn define(&mut self, place: Place, id: usize) {
        self.occupy(place, id);
        self.states[id].home = Home::Unsaved { place, position: self.position, point: self.assembly.here() };
    }

    fn vacate(&mut self, id: usize) {
        self.occupied &= !self.states[id].place.take().map_or(0, Place::bit);
    }

    fn evict(&mut self, id: usize) {
        self.save(id);
        self.vacate(id);
    }

    /// Gives a value a home if it has none.
    fn save(&mut self, id: usize) {
        if let Home::Unsaved { place, position, point } = self.states[id].home {
            let view = self.view(id);
            let carried = self.states[id].carried.filter(|carried| carried.1 <= position).map(|carried| carried.0);
            let slot = carried.unwrap_or_else(|| self.slot(view, position));
            let operands = [Operand::stack(slot), place.register(view).into()];
            self.assembly.insert(point, store_code(self.isa, view), &operands);
            self.states[id].home = carried.map_or(Home::Slot(slot), Home::Carried);
        }
    }

    /// A slot that nothing has used since `position`.
    fn slot(&mut self, view: View, position: u32) -> i32 {
        let is_vector = view.class() == Class::Vector;
        let reused = self.free_slots[usize::from(is_vector)].pop_front_if(|slot| slot.1 <= position);
        reused.map(|slot| slot.0).unwrap_or_else(|| {
            let bytes = if is_vector { self.isa.vector_bytes() } else { view.bytes() };
            let slot = (self.assembly.frame_bytes as usize).next_multiple_of(bytes);
            self.assembly.frame_bytes = (slot + bytes) as i32;
            slot as i32
        })
    }

    /// Frees the registers and slots of the values that die here.
    fn bury(&mut self) {
        while let Some(id) = self.liveness.pop_death(self.position) {
            self.vacate(id);
            if let Home::Slot(slot) = self.states[id].home {
                let is_vector = self.view(id).class() == Class::Vector;
                self.free_slots[usize::from(is_vector)].push_back((slot, self.position));
            }
        }
    }
}
