//! The AVX2 and AVX-512 back end of poolc: it turns loop-level IR into a leaf function, and knows nothing of pooling.
//!
//! | Stage | Does |
//! |---|---|
//! | `select` | chooses instructions, and turns indices into pointers that step with their loops |
//! | `liveness` | finds dead code, next uses, register pressure, and the loads that may be put off or repeated |
//! | `allocate` | assigns registers by furthest next use, and folds loads into their users |
//! | `assemble` | adds the frame and the constant pool, and encodes with `iced-x86` |
//!
//! Each stage is one walk over the code.

mod allocate;
mod assemble;
mod liveness;
mod mir;
mod opcode;
mod select;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter, Mnemonic};
use poolc_ir::{BufferId, DType, Expr, Func, Op, Unary, Var, Verified};

/// Each has all that those before it have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isa {
    /// With F16C.
    Avx2,
    /// F, BW, DQ and VL.
    Avx512,
    Avx512Vbmi,
}

impl Isa {
    pub fn vector_bytes(self) -> usize {
        if self >= Self::Avx512 { 64 } else { 32 }
    }

    /// The smallest aligned unit that can move from one 16-byte group to another.
    pub fn permuted_bytes(self) -> usize {
        match self {
            Self::Avx2 => 4,
            Self::Avx512 => 2,
            Self::Avx512Vbmi => 1,
        }
    }
}

/// What a leaf expects in one word of its argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// The address of an `In` or `Out` buffer.
    Buffer(BufferId),
    /// The address that scratch offsets count from.
    Scratch,
    Var(Var),
}

/// An `extern "sysv64" fn(*const i64)` over an array with one word for each input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// Position independent, with its constants at the end. It must be aligned to 64 bytes.
    pub code: Vec<u8>,
    pub inputs: Vec<Input>,
}

/// Whether [`compile`] takes this op and all that it holds, given registers as wide as its vectors.
pub fn supports(func: &Func, op: &Op, isa: Isa) -> bool {
    match op {
        Op::Pool(_) | Op::Window(_) | Op::Scatter(_) => false,
        Op::Let(to, Expr::Unary(Unary::Convert, from)) => {
            [to, from].iter().all(|value| func.type_of(**value).dtype != DType::Bf16)
        }
        Op::Let(value, Expr::Shuffle(_, _, picks)) => select::can_shuffle(isa, func.type_of(*value), picks),
        _ => op.body().iter().all(|op| supports(func, op, isa)),
    }
}

/// Compiles `ops`, a run of ops of `func` that neither uses a value from outside nor defines one for later.
///
/// `scratch_offsets` says by [`BufferId`] at which byte each scratch buffer starts; they must not overlap. With
/// `assume_no_nan`, a NaN that reaches a float `Max`, `Min`, `Above` or `Below` either gives the right lane, or gives
/// an unspecified one and sets the invalid flag of MXCSR. On other data the two variants give the same bits.
///
/// # Panics
///
/// If an op fails [`supports`], or a vector is wider than [`Isa::vector_bytes`].
pub fn compile(func: &Verified, ops: &[Op], isa: Isa, scratch_offsets: &[usize], assume_no_nan: bool) -> Leaf {
    let (program, inputs) = select::run(func, ops, isa, scratch_offsets, assume_no_nan);
    let liveness = liveness::analyse(&program, func.buffers.len());
    Leaf { code: allocate::run(&program, liveness, isa).finish(&program.pool), inputs }
}

/// The leaf's instructions in Intel syntax, one a line after its offset.
pub fn disassemble(leaf: &Leaf) -> String {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_space_after_operand_separator(true);
    let mut text = String::new();
    for instruction in Decoder::new(64, &leaf.code, DecoderOptions::NONE) {
        text += &format!("{:4x}  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        text.push('\n');
        if instruction.mnemonic() == Mnemonic::Ret {
            break;
        }
    }
    text
}
