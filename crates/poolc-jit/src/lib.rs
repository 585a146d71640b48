//! Code generation and the run time of poolc.
//!
//! Verified loops become Cranelift IR (`emit`), which calls wide leaves on AVX2 and AVX-512. That code is either
//! loaded into this process as a [`Program`] (`runtime`, the only module with `unsafe`) or written as an [`Object`].
//! This crate knows no pooling and no pass.

mod compile;
mod emit;
mod object;
mod runtime;
mod target;
mod tasks;

pub use compile::{assembly, clif};
pub use object::Object;
pub use runtime::{Argument, Executor, FloatMode, Guarded, Launch, Program, Side, Workers};
pub use target::Target;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A target, a name, a buffer or some IR does not suit the request.
    #[error("{0}")]
    Argument(String),
    #[error("{0}")]
    Limit(String),
    #[error("cannot allocate {bytes} bytes for {what}")]
    Memory { what: &'static str, bytes: usize },
    /// A scatter met this index. The outputs hold unspecified values.
    #[error("an index is out of range: {0} is neither -1 nor the position of a cell")]
    BadIndex(i64),
    /// Cranelift refused what this crate gave it.
    #[error("{0}")]
    Codegen(String),
}

type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn codegen(cause: impl std::fmt::Debug) -> Self {
        Self::Codegen(format!("{cause:?}"))
    }
}
