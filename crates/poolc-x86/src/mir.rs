//! The machine IR: x86 instructions over virtual registers in SSA form, nested in loops and conditions.

use iced_x86::Code;
use poolc_ir::BufferId;
use std::num::NonZeroU32;

/// A set of interchangeable registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Vector,
    General,
    Mask,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Vector, Self::General, Self::Mask];
}

/// How much of which kind of register an operand names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum View {
    Xmm,
    Ymm,
    Zmm,
    General,
    Mask,
}

impl View {
    /// The narrowest vector register that holds `bytes`.
    pub fn holding(bytes: usize) -> Self {
        match bytes {
            ..=16 => Self::Xmm,
            17..=32 => Self::Ymm,
            _ => Self::Zmm,
        }
    }

    pub fn bytes(self) -> usize {
        [16, 32, 64, 8, 8][self as usize]
    }

    pub fn class(self) -> Class {
        match self {
            Self::General => Class::General,
            Self::Mask => Class::Mask,
            _ => Class::Vector,
        }
    }
}

/// A view of a virtual register. What lies beyond the view that defined it is zero or other lanes of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg(NonZeroU32);

impl Reg {
    /// Points to the leaf's inputs from the start.
    pub const INPUTS: Self = Self::new(0, View::General);

    pub const fn new(id: usize, view: View) -> Self {
        Self(NonZeroU32::MIN.saturating_add((id as u32) << 3 | view as u32))
    }

    pub fn id(self) -> usize {
        (self.0.get() >> 3) as usize
    }

    pub fn view(self) -> View {
        [View::Xmm, View::Ymm, View::Zmm, View::General, View::Mask][(self.0.get() - 1) as usize & 7]
    }

    pub fn viewed(self, view: View) -> Self {
        Self::new(self.id(), view)
    }
}

/// `base + index * scale + displacement`. Without a base, it lies in the constant pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Address {
    pub base: Option<Reg>,
    pub index: Option<(Reg, u8)>,
    pub displacement: i32,
    /// Whose stores may change what is there.
    pub buffer: Option<BufferId>,
}

impl Address {
    pub fn at(base: Reg, displacement: i32) -> Self {
        Self { base: Some(base), displacement, ..Self::default() }
    }

    pub fn regs(&self) -> impl Iterator<Item = Reg> + use<> {
        self.base.into_iter().chain(self.index.map(|index| index.0))
    }
}

/// An instruction. Its operands are `def` (or else the memory it stores to), `sources`, memory and `immediate`.
///
/// Instructions with implicit operands are whole and pure here: `mul` gives the high half of the product of two
/// sources, `idiv` their quotient, and `cmov` first compares its operands. `movntps` is `movups` unless it is aligned.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inst {
    pub code: Code,
    pub def: Option<Reg>,
    /// What `def` holds before the instruction.
    pub tied: Option<Reg>,
    pub sources: [Option<Reg>; 3],
    pub memory: Option<Address>,
    pub immediate: Option<i32>,
    pub mask: Option<Reg>,
    /// How many bytes a load reads, or else how many [`Self::foldable`] would read from memory. Zero if it cannot.
    pub reads: u8,
}

impl Inst {
    /// The code of an instruction that does nothing but copy its tied operand.
    pub const COPY: Code = Code::Nopd;

    pub fn new(code: Code, sources: &[Reg]) -> Self {
        Self { code, sources: std::array::from_fn(|n| sources.get(n).copied()), ..Self::default() }
    }

    pub fn tied(self, reg: Reg) -> Self {
        Self { tied: Some(reg), ..self }
    }

    pub fn memory(self, address: Address) -> Self {
        Self { memory: Some(address), ..self }
    }

    pub fn immediate(self, value: usize) -> Self {
        Self { immediate: Some(value as i32), ..self }
    }

    pub fn masked(self, mask: Reg) -> Self {
        Self { mask: Some(mask), ..self }
    }

    pub fn reading(self, bytes: usize) -> Self {
        Self { reads: bytes as u8, ..self }
    }

    /// Which source may be a memory operand.
    pub fn foldable(&self) -> Option<usize> {
        (self.reads > 0 && self.sources[0].is_some()).then_some(usize::from(self.sources[1].is_some()))
    }

    /// Whether it only loads or makes a constant, so that repeating it costs no more than reloading its result.
    pub fn is_load(&self) -> bool {
        self.sources[0].is_none() && self.tied.is_none() && self.mask.is_none() && self.code != Code::Lea_r64_m
    }

    pub fn for_each_use(&self, mut visit: impl FnMut(Reg)) {
        let [a, b, c] = self.sources;
        let address = self.memory.unwrap_or_default();
        let uses = [a, b, c, self.tied, self.mask, address.base, address.index.map(|index| index.0)];
        uses.iter().flatten().for_each(|reg| visit(*reg));
    }
}

/// A register handed from one iteration to the next. No `next` is a `current` of the same loop.
#[derive(Clone, Copy, Debug)]
pub struct Carry {
    pub current: Reg,
    pub initial: Reg,
    pub next: Reg,
    pub result: Reg,
}

#[derive(Clone, Copy, Debug)]
pub enum Bound {
    Immediate(i32),
    Reg(Reg),
}

#[derive(Clone, Copy, Debug)]
pub enum Control {
    /// Runs the body while the first carry is below `end`.
    Loop { end: Bound, may_be_empty: bool },
    /// Runs the body once, if `offset` is below `count` as an unsigned number.
    When { offset: Reg, count: Bound },
}

#[derive(Debug)]
pub struct Region {
    pub control: Control,
    pub carries: Vec<Carry>,
    pub body: Vec<Node>,
}

/// Positions count from 1 in program order: an instruction takes one, and a region one at each end.
#[derive(Debug)]
pub enum Node {
    Inst(Inst),
    Region(Box<Region>),
}

/// How a virtual register was defined.
#[derive(Clone, Copy, Debug)]
pub struct Definition {
    pub view: View,
    /// How many regions surround it.
    pub depth: u16,
}

#[derive(Debug, Default)]
pub struct Program {
    pub body: Vec<Node>,
    /// By [`Reg::id`].
    pub definitions: Vec<Definition>,
    pub last_position: u32,
    pub pool: Vec<u8>,
}
