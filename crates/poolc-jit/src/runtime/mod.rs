//! Loads code into this process and runs it. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

mod code;
mod float_mode;
mod fork;
mod memory;
mod program;
mod shares;
mod team;

pub use float_mode::FloatMode;
pub use fork::{fork_safe_once, postpone_forks};
pub use memory::{Guarded, Side};
pub use program::{Argument, Launch, Program};
pub use shares::{Executor, Workers};
