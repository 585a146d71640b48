//! Instructions over real registers, and their encoding as a System V function.

use iced_x86::{Code, Encoder, Instruction, MemoryOperand, OpKind, Register};
use std::iter::zip;

const PAGE: i32 = 4096;
const CACHE_LINE: usize = 64;
const LOOP_ALIGNMENT: usize = 32;
const JUMP_OPCODE_BYTES: usize = 2;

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

#[inline]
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

/// What cannot be encoded until all else is. Control flow is structured, so jumps and targets pair up like brackets.
pub enum Mark {
    /// A jump to the matching [`Self::Skipped`].
    Skip(Code),
    Skipped,
    Head {
        is_aligned: bool,
    },
    /// Jumps to the matching [`Self::Head`] if less.
    RepeatIfLess,
    /// The instruction that starts here has a displacement into the pool, this many bytes in.
    PoolUse(usize),
    Inserted(Instruction),
}

/// A place between two instructions or marks.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    offset: u32,
    /// Twice the number of marks before it, and one more if it is a mark's own place.
    order: u32,
}

/// A function's body, encoded as it comes.
pub struct Assembly {
    body: Output,
    marks: Vec<(Point, Mark)>,
    pub frame_bytes: i32,
    /// The registers to give back unchanged.
    pub saved: Vec<Register>,
}

impl Assembly {
    pub fn new(instructions: usize) -> Self {
        Self { body: Output::new(8 * instructions), marks: vec![], frame_bytes: FIRST_SLOT, saved: vec![] }
    }

    pub fn here(&self) -> Point {
        Point { offset: self.body.len as u32, order: 2 * self.marks.len() as u32 }
    }

    pub fn mark(&mut self, mark: Mark) {
        self.mark_at(self.here(), mark);
    }

    fn mark_at(&mut self, point: Point, mark: Mark) {
        self.marks.push((Point { order: point.order + 1, ..point }, mark));
    }

    /// Adds an instruction at an earlier point.
    pub fn insert(&mut self, point: Point, code: Code, operands: &[Operand]) {
        self.marks.push((point, Mark::Inserted(instruction(code, operands))));
    }

    pub fn push(&mut self, code: Code, operands: &[Operand]) {
        self.push_instruction(&instruction(code, operands));
    }

    pub fn push_instruction(&mut self, instruction: &Instruction) {
        let start = self.here();
        self.body.instruction(instruction);
        if instruction.memory_base() == Register::RIP {
            self.mark_at(start, Mark::PoolUse(self.body.encoder.get_constant_offsets().displacement_offset()));
        }
    }

    pub fn finish(mut self, pool: &[u8]) -> Vec<u8> {
        let body = self.body.encoder.take_buffer();
        let mut out = Output::new(body.len() + 8 * self.marks.len() + pool.len() + 4 * CACHE_LINE);
        self.prologue(&mut out);
        self.marks.sort_by_key(|mark| mark.0);
        let (mut copied, mut open, mut skips, mut pool_uses) = (0, vec![], vec![], vec![]);
        for (point, mark) in &self.marks {
            out.bytes(&body[copied..point.offset as usize]);
            copied = point.offset as usize;
            match *mark {
                Mark::Skip(code) => {
                    open.push(out.len);
                    out.jump(code, out.len);
                }
                Mark::Skipped => skips.extend(open.pop().map(|from| (from, out.len))),
                Mark::Head { is_aligned } => {
                    out.align(if is_aligned { LOOP_ALIGNMENT } else { 1 });
                    open.push(out.len);
                }
                Mark::RepeatIfLess => {
                    let head = open.pop().expect("a loop has a head");
                    out.jump(if out.len + 2 - head <= 128 { Code::Jl_rel8_64 } else { Code::Jl_rel32_64 }, head);
                }
                Mark::PoolUse(field) => pool_uses.push((out.len + field, out.len - copied)),
                Mark::Inserted(ref instruction) => out.instruction(instruction),
            }
        }
        out.bytes(&body[copied..]);
        self.epilogue(&mut out);

        let mut code = out.encoder.take_buffer();
        let pool_start = code.len().next_multiple_of(CACHE_LINE);
        code.resize(pool_start, 0xcc);
        code.extend(pool);
        // So far each skip leads to itself, and the pool is at offset 0 of the bare body.
        let jumps = skips.into_iter().map(|(from, to)| (from + JUMP_OPCODE_BYTES, to - from));
        for (at, more) in jumps.chain(pool_uses.into_iter().map(|(at, moved)| (at, pool_start - moved))) {
            let field = code[at..].first_chunk_mut().expect("a displacement");
            *field = (i32::from_le_bytes(*field) + more as i32).to_le_bytes();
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
}

impl Output {
    fn new(capacity: usize) -> Self {
        Self { encoder: Encoder::try_with_capacity(64, capacity).expect("a 64-bit encoder"), len: 0 }
    }

    fn bytes(&mut self, bytes: &[u8]) {
        let mut buffer = self.encoder.take_buffer();
        buffer.extend(bytes);
        self.len = buffer.len();
        self.encoder.set_buffer(buffer);
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let encoded = self.encoder.encode(instruction, self.len as u64);
        self.len += encoded.unwrap_or_else(|error| panic!("cannot encode {:?}: {error}", instruction.code()));
    }

    fn push(&mut self, code: Code, operands: &[Operand]) {
        self.instruction(&instruction(code, operands));
    }

    fn jump(&mut self, code: Code, target: usize) {
        self.instruction(&Instruction::with_branch(code, target as u64).expect("a near jump"));
    }

    fn align(&mut self, alignment: usize) {
        while !self.len.is_multiple_of(alignment) {
            self.bytes(NOPS[(alignment - self.len % alignment).min(NOPS.len()) - 1]);
        }
    }
}
