//! The registers that the allocator hands out, numbered so that a set of them is one word.

use crate::Isa;
use crate::mir::{Class, View};
use crate::opcode::{LOADUPS, STOREUPS};
use iced_x86::Code;
use iced_x86::Register::{self, *};

/// Those that need no saving come first. `rax` and `rdx` are left to `mul` and `idiv`.
const GENERAL: [Register; 13] = [RCX, RSI, R8, R9, R10, R11, RDI, RBX, RBP, R12, R13, R14, R15];
const FIRST_GENERAL: u8 = 32;
const FIRST_SAVED: u8 = FIRST_GENERAL + 7;
const FIRST_MASK: u8 = FIRST_GENERAL + GENERAL.len() as u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(u8);

/// A set of places, by their [`Place::bit`].
pub type Places = u64;

impl Place {
    pub const COUNT: usize = Places::BITS as usize;
    pub const ARGUMENT: Self = Self(FIRST_SAVED - 1);
    /// Those that the caller expects back.
    pub const SAVED: Places = (1 << FIRST_MASK) - (1 << FIRST_SAVED);

    pub fn all(isa: Isa, class: Class) -> Places {
        match class {
            Class::Vector if isa >= Isa::Avx512 => (1 << 32) - 1,
            Class::Vector => (1 << 16) - 1,
            Class::General => (1 << FIRST_MASK) - (1 << FIRST_GENERAL),
            Class::Mask => 0x7f << FIRST_MASK,
        }
    }

    pub fn first(places: Places) -> Option<Self> {
        (places != 0).then(|| Self(places.trailing_zeros() as u8))
    }

    pub fn each(mut places: Places) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::first(places).inspect(|place| places ^= place.bit()))
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn bit(self) -> Places {
        1 << self.0
    }

    pub fn register(self, view: View) -> Register {
        match view {
            View::General => GENERAL[usize::from(self.0 - FIRST_GENERAL)],
            View::Mask => K1 + u32::from(self.0 - FIRST_MASK),
            _ => [XMM0, YMM0, ZMM0][view as usize] + u32::from(self.0),
        }
    }
}

/// Moves into a register, from another or from memory.
pub fn load_code(isa: Isa, view: View) -> Code {
    match view {
        View::General => Code::Mov_r64_rm64,
        View::Mask => Code::VEX_Kmovq_kr_km64,
        _ => LOADUPS.code(isa, view),
    }
}

pub fn store_code(isa: Isa, view: View) -> Code {
    match view {
        View::General => Code::Mov_rm64_r64,
        View::Mask => Code::VEX_Kmovq_m64_kr,
        _ => STOREUPS.code(isa, view),
    }
}
