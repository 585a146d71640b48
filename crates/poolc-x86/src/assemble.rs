//! Instructions over real registers, and their encoding as a System V function.

use iced_x86::{Code, Encoder, Instruction, MemoryOperand, OpKind, Register};
use std::iter::zip;

const PAGE: i32 = 4096;
const CACHE_LINE: usize = 64;
const LOOP_ALIGNMENT: usize = 32;

/// The bottom of the frame holds the stack pointer to go back to, and slots start here.
pub const FIRST_SLOT: i32 = 8;

/// The multi-byte `nop`s, by length less one.
const NOPS: [&[u8]; 9] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0],
    &[0x0f, 0x1f, 0x40, 0],
    &[0x0f, 0x1f, 0x44, 0, 0],
    &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
    &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
    &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
    &[0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
];

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    /// Relative to `RIP`, the displacement is an offset in the constant pool.
    Memory(MemoryOperand),
    Immediate(i32),
}

impl Operand {
    pub fn stack(offset: i32) -> Self {
        Self::Memory(MemoryOperand::with_base_displ(Register::RSP, offset.into()))
    }
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

pub fn instruction(code: Code, operands: &[Operand]) -> Instruction {
    let mut instruction = Instruction::new();
    instruction.set_code(code);
    for (n, operand) in zip(0.., operands) {
        match *operand {
            Operand::Register(register) => instruction.set_op_register(n, register),
            Operand::Memory(memory) => {
                instruction.set_op_kind(n, OpKind::Memory);
                instruction.set_memory_base(memory.base);
                instruction.set_memory_index(memory.index);
                instruction.set_memory_index_scale(memory.scale);
                instruction.set_memory_displacement64(memory.displacement as u64);
                instruction.set_memory_displ_size(u32::from(memory.displacement != 0));
            }
            Operand::Immediate(value) => {
                use Code::*;
                let is_wide = matches!(code, Mov_rm64_imm32 | Imul_r64_rm64_imm32 | Cmp_rm64_imm32 | Sub_rm64_imm32);
                instruction.set_op_kind(n, if is_wide { OpKind::Immediate32to64 } else { OpKind::Immediate8 });
                instruction.set_immediate32(value as u32);
            }
        }
    }
    instruction
}

/// Control flow is structured, so jumps pair up with their targets like brackets.
pub enum Item {
    Instruction(Instruction),
    /// A jump to the matching [`Self::Skipped`].
    Skip(Code),
    Skipped,
    Head {
        is_aligned: bool,
    },
    /// Jumps to the matching [`Self::Head`] if less.
    RepeatIfLess,
}

pub struct Assembly {
    pub items: Vec<Item>,
    /// Stores to the frame, each to go before the item with its index.
    pub spills: Vec<(u32, Instruction)>,
    pub frame_bytes: i32,
    /// The registers to give back unchanged.
    pub saved: Vec<Register>,
}

impl Assembly {
    pub fn push(&mut self, code: Code, operands: &[Operand]) {
        self.items.push(Item::Instruction(instruction(code, operands)));
    }

    pub fn encode(mut self, pool: &[u8]) -> Vec<u8> {
        let mut out = Output { encoder: Encoder::new(64), len: 0, pool_uses: vec![] };
        out.encoder.set_buffer(Vec::with_capacity(8 * self.items.len() + pool.len() + 4 * CACHE_LINE));
        self.prologue(&mut out);
        self.spills.sort_by_key(|spill| spill.0);
        let mut spills = self.spills.iter().peekable();
        let (mut open, mut skips) = (vec![], vec![]);
        for (index, item) in zip(0.., &self.items) {
            while let Some((_, store)) = spills.next_if(|spill| spill.0 == index) {
                out.instruction(store);
            }
            match *item {
                Item::Instruction(ref instruction) => out.instruction(instruction),
                Item::Skip(code) => {
                    out.jump(code, out.len);
                    open.push(out.len);
                }
                Item::Skipped => skips.extend(open.pop().map(|from| (from, out.len))),
                Item::Head { is_aligned } => {
                    out.align(if is_aligned { LOOP_ALIGNMENT } else { 1 });
                    open.push(out.len);
                }
                Item::RepeatIfLess => {
                    let head = open.pop().expect("a loop has a head");
                    out.jump(if out.len + 2 - head <= 128 { Code::Jl_rel8_64 } else { Code::Jl_rel32_64 }, head);
                }
            }
        }
        self.epilogue(&mut out);

        let mut code = out.encoder.take_buffer();
        let pool_start = code.len().next_multiple_of(CACHE_LINE);
        code.resize(pool_start, 0xcc);
        code.extend(pool);
        for (from, to) in skips {
            code[from - 4..from].copy_from_slice(&((to - from) as i32).to_le_bytes());
        }
        for at in out.pool_uses {
            let field = code[at..].first_chunk_mut().expect("a displacement");
            *field = (i32::from_le_bytes(*field) + pool_start as i32).to_le_bytes();
        }
        code
    }

    fn prologue(&self, out: &mut Output) {
        use Register::{RAX, RSP};
        self.saved.iter().for_each(|&register| out.push(Code::Push_r64, &[register.into()]));
        if self.frame_bytes > FIRST_SLOT {
            let line = CACHE_LINE as i32;
            out.push(Code::Mov_r64_rm64, &[RAX.into(), RSP.into()]);
            out.instruction(&Instruction::with2(Code::And_rm64_imm8, RSP, -line).expect("a small mask"));
            // Steps of under a page, each with a store, cannot pass over the stack's guard page.
            for left in (1..=self.frame_bytes).rev().step_by((PAGE - line) as usize) {
                let step = (left + line - 1).min(PAGE - line) / line * line;
                out.push(Code::Sub_rm64_imm32, &[RSP.into(), Operand::Immediate(step)]);
                out.push(Code::Mov_rm64_r64, &[Operand::stack(0), RAX.into()]);
            }
        }
    }

    fn epilogue(&self, out: &mut Output) {
        if self.frame_bytes > FIRST_SLOT {
            out.push(Code::Mov_r64_rm64, &[Register::RSP.into(), Operand::stack(0)]);
        }
        self.saved.iter().rev().for_each(|&register| out.push(Code::Pop_r64, &[register.into()]));
        out.push(Code::VEX_Vzeroupper, &[]);
        out.push(Code::Retnq, &[]);
    }
}

struct Output {
    encoder: Encoder,
    len: usize,
    /// Where the displacements lie that still lack the pool's offset.
    pool_uses: Vec<usize>,
}

impl Output {
    fn instruction(&mut self, instruction: &Instruction) {
        let encoded = self.encoder.encode(instruction, self.len as u64);
        let len = encoded.unwrap_or_else(|error| panic!("cannot encode {:?}: {error}", instruction.code()));
        if instruction.memory_base() == Register::RIP {
            self.pool_uses.push(self.len + self.encoder.get_constant_offsets().displacement_offset());
        }
        self.len += len;
    }

    fn push(&mut self, code: Code, operands: &[Operand]) {
        self.instruction(&instruction(code, operands));
    }

    fn jump(&mut self, code: Code, target: usize) {
        self.instruction(&Instruction::with_branch(code, target as u64).expect("a near jump"));
    }

    fn align(&mut self, alignment: usize) {
        while !self.len.is_multiple_of(alignment) {
            let nop = NOPS[(alignment - self.len % alignment).min(NOPS.len()) - 1];
            nop.iter().for_each(|&byte| self.encoder.write_u8(byte));
            self.len += nop.len();
        }
    }
}
