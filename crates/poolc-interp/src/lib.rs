//! The checked interpreter of poolc's IR, at every level, and the [`oracle`] that says what a pool op means.
//!
//! It checks what the verifier cannot: that outputs are written in full, from initialised cells, by one task each.

mod loops;
mod memory;
pub mod oracle;
mod tensors;

pub use memory::{read_element, write_element};

use poolc_ir::Func;

/// Why a run stopped. Cells are named as in the text form: `%y[3]`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Arguments(String),
    #[error("cannot allocate {len} cells for %{buffer}")]
    OutOfMemory { buffer: String, len: i64 },
    /// The caller's data is at fault, not the function.
    #[error("an index is out of range")]
    BadIndex,
    #[error("{cell} is out of bounds, length is {len}")]
    OutOfBounds { cell: String, len: i64 },
    #[error("{0} is an input, and is written")]
    ReadOnly(String),
    #[error("{0} is used before its task writes it")]
    Uninitialised(String),
    #[error("{0} holds an unspecified lane")]
    Unspecified(String),
    #[error("{0} is never written")]
    Unwritten(String),
    #[error("{0} is written by one task and used by another")]
    Race(String),
}

/// Runs `func` on its `In` and `Out` buffers, each in order of declaration and in native byte order.
///
/// # Panics
///
/// Only if `func` is malformed in a way that [`poolc_ir::verify()`] reports.
pub fn run(func: &Func, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<(), Error> {
    let mut interpreter = loops::Interpreter::new(func, memory::Memory::new(func, inputs, outputs)?);
    interpreter.block(&func.body)?;
    interpreter.memory.check_outputs()
}
