//! The IR of poolc: one region tree with SSA values and affine indices, at three levels that may mix.
//!
//! | Level | Says | Module |
//! |---|---|---|
//! | pool | what the user asked for | [`pool`] |
//! | window | which cells each result reduces, and how | [`window`] |
//! | loop | loops, vectors and flat memory accesses | [`op`] |
//!
//! This crate knows no framework, no pass and no code generator.

pub mod affine;
pub mod arith;
pub mod op;
pub mod pool;
pub mod text;
pub mod types;
pub mod verify;
pub mod window;

pub use affine::{Affine, Atom, Interval, Var};
pub use arith::{Binary, Compare, Unary};
pub use op::{Access, Buffer, BufferId, Carry, Expr, Func, Loop, Op, Role, Value, When};
pub use text::{ParseError, parse, parse_and_verify};
pub use types::{DType, Machine, Type};
pub use verify::{Verified, VerifyError, verify};
pub use window::{Edge, Formula, LaneAxes, Output, Reducer, Region, Scatter, Span, Taps, Term, View, Window};
