//! Allocation around loops and conditions. Each fixes which value is in which register at its head; its body may
//! move anything, and puts it back at the end.

use super::place::{Place, Places, store_code};
use super::{Allocator, Home};
use crate::assemble::{Mark, Operand};
use crate::liveness::Summary;
use crate::mir::{Bound, Carry, Class, Control, Reg, Region};
use iced_x86::{Code, Register};
use std::iter::zip;

/// How many registers of a class the carries must leave to the body.
const WORKING_REGISTERS: u32 = 2;

/// A value, by id, and its place.
type Binding = (usize, Place);

/// The region being allocated.
pub struct Scope {
    depth: u16,
    pub end: u32,
    /// The values from outside that are in registers at its head.
    kept: Vec<Binding>,
    /// The places that must be filled at its end.
    pub wanted: Places,
}

impl Default for Scope {
    fn default() -> Self {
        Self { depth: 0, end: u32::MAX - 1, kept: vec![], wanted: 0 }
    }
}

/// Where a carry is at the head of its loop.
#[derive(Clone, Copy)]
enum Seat {
    Place(Place),
    Slot(i32),
}

impl<'a> Allocator<'a> {
    pub(super) fn region(&mut self, region: &'a Region) {
        let summary = self.liveness.summaries.pop().expect("a summary for each region");
        match region.control {
            Control::Loop { end, may_be_empty } => self.repeat(region, &summary, end, may_be_empty),
            Control::When { offset, count } => {
                let offset = self.fetch(offset);
                self.compare(offset, count);
                self.locked = 0;
                self.bury();
                self.assembly.mark(Mark::Skip(Code::Jae_rel32_64));
                let kept = self.bindings(self.occupied).collect();
                self.body(region, &summary, kept, &[]);
                self.assembly.mark(Mark::Skipped);
            }
        }
        self.bury();
    }

    fn repeat(&mut self, region: &'a Region, summary: &Summary, end: Bound, may_be_empty: bool) {
        let carries = &region.carries;
        let (kept, seats) = self.enter(carries, summary);
        let Seat::Place(counter) = seats[0] else { unreachable!("the first carry has a register") };
        let counter = counter.register(carries[0].current.view());
        if may_be_empty {
            self.compare(counter, end);
            self.assembly.mark(Mark::Skip(Code::Jge_rel32_64));
        }
        self.assembly.mark(Mark::Head { is_aligned: summary.is_innermost });
        for (carry, seat) in zip(carries, &seats) {
            match *seat {
                Seat::Place(place) => {
                    self.define(place, carry.current.id());
                    self.states[carry.next.id()].hint = Some(place);
                }
                Seat::Slot(slot) => {
                    self.states[carry.current.id()].home = Home::Carried(slot);
                    let vacant = self.liveness.last(carry.current.id()).max(self.position + 1);
                    self.states[carry.next.id()].carried = Some((slot, vacant));
                }
            }
        }
        self.bury();
        self.body(region, summary, kept, &seats);
        self.compare(counter, end);
        self.assembly.mark(Mark::RepeatIfLess);
        if may_be_empty {
            self.assembly.mark(Mark::Skipped);
        }
        for (carry, seat) in zip(carries, seats) {
            match seat {
                Seat::Place(place) => self.define(place, carry.result.id()),
                Seat::Slot(slot) => self.states[carry.result.id()].home = Home::Slot(slot),
            }
        }
    }

    fn body(&mut self, region: &'a Region, summary: &Summary, kept: Vec<Binding>, seats: &[Seat]) {
        kept.iter().for_each(|&(id, place)| self.states[id].hint = Some(place));
        let nexts = Vec::from_iter(zip(&region.carries, seats).map(|(carry, seat)| (carry.next, *seat)));
        let wanted = in_registers(&nexts).chain(kept.clone()).fold(0, |wanted, (_, place)| wanted | place.bit());
        let inner = Scope { depth: self.scope.depth + 1, end: summary.end, kept, wanted };
        let outer = std::mem::replace(&mut self.scope, inner);
        self.nodes(&region.body);
        self.position += 1;
        for &(next, seat) in &nexts {
            if let Seat::Slot(slot) = seat
                && !matches!(self.states[next.id()].home, Home::Carried(home) if home == slot)
            {
                self.store(slot, next);
            }
        }
        let inner = std::mem::replace(&mut self.scope, outer);
        self.arrange(&inner.kept, &nexts);
    }

    /// Chooses and sets up the state at a loop's head: the values that stay in registers, and the carries' seats.
    fn enter(&mut self, carries: &[Carry], summary: &Summary) -> (Vec<Binding>, Vec<Seat>) {
        let mut room = Class::ALL.map(|class| Place::all(self.isa, class).count_ones());
        let mut seated = [0; 3];
        let slots = Vec::from_iter(carries.iter().map(|carry| {
            let view = carry.current.view();
            let class = view.class() as usize;
            seated[class] += 1;
            (seated[class] + WORKING_REGISTERS > room[class]).then(|| {
                let slot = self.slot(view, self.position - 1);
                self.store(slot, carry.initial.viewed(view));
                slot
            })
        }));

        // What the body leaves goes to the invariants that it uses most, and then to values that just pass through.
        room = std::array::from_fn(|class| room[class].saturating_sub(summary.pressure[class]));
        let mut needed = [0; 3];
        summary.invariants.iter().for_each(|&id| needed[self.view(id).class() as usize] += 1);
        // One register must be left for loading the invariants that got none.
        room = std::array::from_fn(|class| room[class].saturating_sub((needed[class] > room[class]).into()));
        let passing = self.bindings(self.occupied).map(|binding| binding.0);
        let passing = passing.filter(|&id| self.liveness.last(id) > self.position && !summary.invariants.contains(&id));
        let mut chosen = Vec::from_iter(summary.invariants.iter().copied().chain(passing));
        chosen.retain(|&id| {
            let room = &mut room[self.view(id).class() as usize];
            room.checked_sub(1).map(|left| *room = left).is_some()
        });

        // As much as can stays where it is.
        let values = chosen.iter().copied().map(Some);
        let values = values.chain(zip(carries, &slots).map(|(carry, slot)| slot.is_none().then(|| carry.initial.id())));
        let mut taken: Places = 0;
        let mut take = |places: Places| Place::first(places & !taken).inspect(|place| taken |= place.bit());
        let staying = Vec::from_iter(values.clone().map(|id| take(self.states[id?].place?.bit())));
        let mut places = zip(values, staying).filter_map(|(id, staying)| {
            let class = self.view(id?).class();
            staying.or_else(|| take(self.free(class))).or_else(|| take(Place::all(self.isa, class)))
        });
        let kept = Vec::from_iter(zip(chosen.iter().copied(), &mut places));
        let seat = |slot: &Option<i32>| slot.map(Seat::Slot).or_else(|| places.next().map(Seat::Place));
        let seats = Vec::from_iter(slots.iter().filter_map(seat));

        for (id, _) in Vec::from_iter(self.bindings(self.occupied)) {
            if self.liveness.last(id) > self.position && !chosen.contains(&id) {
                self.save(id);
            }
        }
        self.arrange(&kept, &Vec::from_iter(zip(carries, &seats).map(|(carry, seat)| (carry.initial, *seat))));
        (kept, seats)
    }

    /// Moves values to their places all at once. Afterwards only the `kept` ones are known to be in registers.
    fn arrange(&mut self, kept: &[Binding], carried: &[(Reg, Seat)]) {
        let place_of = |this: &Self, id: usize| this.states[id].place;
        let mut pending = Vec::from_iter(kept.iter().copied().chain(in_registers(carried)));
        pending.retain(|&(id, place)| place_of(self, id) != Some(place));
        while !pending.is_empty() {
            let read = pending.iter().filter_map(|&(id, _)| place_of(self, id)).fold(0, |read, from| read | from.bit());
            match pending.iter().position(|(_, to)| read & to.bit() == 0) {
                Some(ready) => {
                    let (id, to) = pending.remove(ready);
                    self.copy(to, id);
                    self.ever_occupied |= to.bit();
                }
                // Only cycles are left, and a trip through memory opens one.
                None => self.evict(pending[0].0),
            }
        }
        for place in Place::each(self.occupied) {
            self.vacate(self.holders[place.index()]);
        }
        kept.iter().for_each(|&(id, place)| self.occupy(place, id));
    }

    fn bindings(&self, places: Places) -> impl Iterator<Item = Binding> {
        Place::each(places).map(|place| (self.holders[place.index()], place))
    }

    fn store(&mut self, slot: i32, reg: Reg) {
        let register = self.fetch(reg);
        self.locked = 0;
        self.assembly.push(store_code(self.isa, reg.view()), &[Operand::stack(slot), register.into()]);
    }

    /// Compares without disturbing any register.
    fn compare(&mut self, left: Register, right: Bound) {
        let (code, right) = match right {
            Bound::Immediate(value) => (Code::Cmp_rm64_imm32, Operand::Immediate(value)),
            Bound::Reg(reg) => {
                let register = self.states[reg.id()].place.map(|place| place.register(reg.view()).into());
                (Code::Cmp_r64_rm64, register.or_else(|| self.in_memory(reg.id(), 8)).expect("a bound has a home"))
            }
        };
        self.assembly.push(code, &[left.into(), right]);
    }

    /// Frees the register of a value from outside that this iteration is done with, unless the head has it in one.
    pub(super) fn drop_if_done(&mut self, id: usize) {
        if self.definitions[id].depth < self.scope.depth
            && self.liveness.next_use(id, self.position) > self.scope.end
            && self.scope.kept.iter().all(|binding| binding.0 != id)
        {
            self.vacate(id);
        }
    }
}

fn in_registers(carried: &[(Reg, Seat)]) -> impl Iterator<Item = Binding> {
    carried.iter().filter_map(|&(reg, seat)| if let Seat::Place(place) = seat { Some((reg.id(), place)) } else { None })
}
