//! One backward walk that learns all the allocator needs to know of the future.

use crate::mir::{Bound, Control, Inst, Node, Program, Reg, Region};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// How many times a loop is guessed to run.
const TRIPS: u32 = 8;
const NO_POSITION: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Life {
    /// The last position that needs it, or 0 if none does. A use inside a region keeps it alive to the region's end.
    last: u32,
    /// An index into [`Liveness::uses`].
    next_use: u32,
    /// One more than the id of another register with the same `last`.
    dies_with: u32,
    is_lazy: bool,
}

/// What happens inside a region.
pub struct Summary {
    pub end: u32,
    /// By class: the most registers defined inside that are alive at once.
    pub pressure: [u32; 3],
    /// The ids of the registers from outside that it uses, the most used first.
    pub invariants: Vec<usize>,
    pub is_innermost: bool,
}

pub struct Liveness {
    lives: Vec<Life>,
    /// Linked lists of a position and the index of the following use. The first entry ends them all.
    uses: Vec<(u32, u32)>,
    /// By position: one more than the id of a register that dies there.
    deaths: Vec<u32>,
    /// The region that starts first is at the end.
    pub summaries: Vec<Summary>,
}

impl Liveness {
    pub fn last(&self, id: usize) -> u32 {
        self.lives[id].last
    }

    /// Whether it is a load that gives the same value anywhere up to its last use.
    pub fn is_lazy(&self, id: usize) -> bool {
        self.lives[id].is_lazy
    }

    /// The first use after `position`, which must not go back from call to call.
    pub fn next_use(&mut self, id: usize, position: u32) -> u32 {
        let next = &mut self.lives[id].next_use;
        while self.uses[*next as usize].0 <= position {
            *next = self.uses[*next as usize].1;
        }
        self.uses[*next as usize].0
    }

    /// Takes one of the registers that die at `position`.
    pub fn pop_death(&mut self, position: u32) -> Option<usize> {
        let id = self.deaths[position as usize].checked_sub(1)? as usize;
        self.deaths[position as usize] = self.lives[id].dies_with;
        Some(id)
    }
}

/// The block being walked.
#[derive(Default)]
struct Block {
    depth: u16,
    /// By class: how many of its own registers are alive.
    alive: [u32; 3],
    pressure: [u32; 3],
    /// How often it uses each register from outside.
    invariants: FxHashMap<usize, u32>,
    holds_loop: bool,
}

impl Block {
    fn measure(&mut self, nested: [u32; 3]) {
        self.pressure = std::array::from_fn(|class| self.pressure[class].max(self.alive[class] + nested[class]));
    }
}

struct Walk<'a> {
    program: &'a Program,
    liveness: Liveness,
    block: Block,
    position: u32,
    /// Where the next region starts or ends.
    next_boundary: u32,
    /// By buffer.
    next_store: Vec<u32>,
}

pub fn analyse(program: &Program, buffers: usize) -> Liveness {
    let positions = program.last_position as usize + 1;
    let mut uses = Vec::with_capacity(2 * positions);
    uses.push((NO_POSITION, 0));
    let lives = vec![Life::default(); program.definitions.len()];
    let mut walk = Walk {
        program,
        liveness: Liveness { lives, uses, deaths: vec![0; positions], summaries: vec![] },
        block: Block::default(),
        position: program.last_position,
        next_boundary: NO_POSITION,
        next_store: vec![NO_POSITION; buffers],
    };
    walk.nodes(&program.body);
    for (id, life) in walk.liveness.lives.iter_mut().enumerate() {
        life.dies_with = std::mem::replace(&mut walk.liveness.deaths[life.last as usize], id as u32 + 1);
    }
    walk.liveness
}

impl Walk<'_> {
    fn nodes(&mut self, nodes: &[Node]) {
        for node in nodes.iter().rev() {
            match node {
                Node::Inst(inst) => self.inst(inst),
                Node::Region(region) => self.region(region),
            }
            self.block.measure([0; 3]);
            self.position -= 1;
        }
    }

    fn inst(&mut self, inst: &Inst) {
        let buffer = inst.memory.and_then(|address| address.buffer).map(|buffer| buffer.0 as usize);
        if let Some(def) = inst.def {
            let last = self.liveness.last(def.id());
            if last == 0 {
                return;
            }
            self.define(def);
            let address = inst.memory.unwrap_or_default();
            let is_stable = last < self.next_boundary && buffer.is_none_or(|buffer| last <= self.next_store[buffer]);
            if inst.is_load() && (address.base.is_none() || is_stable) {
                self.liveness.lives[def.id()].is_lazy = true;
                address.regs().for_each(|reg| self.keep(reg.id(), last, 0));
            }
        } else if let Some(buffer) = buffer {
            self.next_store[buffer] = self.position;
        }
        inst.for_each_use(|reg| self.read(reg));
    }

    fn region(&mut self, region: &Region) {
        let end = self.position;
        self.next_boundary = end;
        region.carries.iter().for_each(|carry| self.define(carry.result));
        let inner = Block { depth: self.block.depth + 1, ..Block::default() };
        let outer = std::mem::replace(&mut self.block, inner);
        region.carries.iter().for_each(|carry| self.read(carry.next));
        if let Control::Loop { end: Bound::Reg(bound), .. } = region.control {
            self.read(bound);
        }
        self.position -= 1;
        self.nodes(&region.body);
        region.carries.iter().for_each(|carry| self.keep(carry.current.id(), self.position, 0));
        self.block.measure([0; 3]);
        let inner = std::mem::replace(&mut self.block, outer);

        let is_loop = matches!(region.control, Control::Loop { .. });
        let mut invariants = Vec::from_iter(inner.invariants);
        invariants.sort_unstable_by_key(|&(id, weight)| (Reverse(weight), id));
        for &(id, weight) in &invariants {
            self.keep(id, end, if is_loop { weight.saturating_mul(TRIPS) } else { weight });
        }
        self.block.measure(inner.pressure);
        self.block.holds_loop |= is_loop || inner.holds_loop;
        self.next_boundary = self.position;
        region.carries.iter().for_each(|carry| self.read(carry.initial));
        if let Control::When { offset, count } = region.control {
            self.read(offset);
            if let Bound::Reg(count) = count {
                self.read(count);
            }
        }
        let invariants = invariants.into_iter().map(|invariant| invariant.0).collect();
        let summary = Summary { end, pressure: inner.pressure, invariants, is_innermost: !inner.holds_loop };
        self.liveness.summaries.push(summary);
    }

    fn define(&mut self, reg: Reg) {
        self.keep(reg.id(), self.position, 0);
        self.block.alive[reg.view().class() as usize] -= 1;
    }

    fn read(&mut self, reg: Reg) {
        let Liveness { lives, uses, .. } = &mut self.liveness;
        let following = std::mem::replace(&mut lives[reg.id()].next_use, uses.len() as u32);
        uses.push((self.position, following));
        self.keep(reg.id(), self.position, 1);
    }

    /// Keeps a register alive up to `position`. One from outside the block is dealt with when its region is done.
    fn keep(&mut self, id: usize, position: u32, weight: u32) {
        let definition = self.program.definitions[id];
        if definition.depth < self.block.depth {
            let total = self.block.invariants.entry(id).or_default();
            *total = total.saturating_add(weight);
        } else {
            let last = &mut self.liveness.lives[id].last;
            self.block.alive[definition.view.class() as usize] += u32::from(*last == 0);
            *last = position.max(*last);
        }
    }
}
