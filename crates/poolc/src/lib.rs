//! A just-in-time compiler for pooling.
//!
//! Describe an op, compile it once, and run it as often as you like:
//!
//! ```
//! use poolc::Description;
//! use poolc::ndarray::array;
//!
//! let kernel = Description::from_json(r#"{"op": "max", "shape": [2, 4], "kernel": 2}"#)?.compile()?;
//!
//! let x = array![[1.0f32, 2.0, 3.0, 4.0], [8.0, 7.0, 6.0, 5.0]];
//! assert_eq!(kernel.apply(&x)?, array![[8.0, 6.0]]);
//!
//! let mut y = [0.0f32; 2];
//! kernel.run(&[1.0f32, 2.0, 3.0, 4.0, 0.0, 0.0, 0.0, 9.0], &mut y)?;
//! assert_eq!(y, [2.0, 9.0]);
//! # Ok::<(), poolc::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | say what to compute | [`Description`] |
//! | run it on slices or `ndarray` arrays | [`Kernel`] |
//! | run it on any strided memory, backward, or on your own threads | [`Tensor`], [`TensorMut`], [`Call`] |
//! | see the IR or the assembly, or write an object file | [`Lowered`] |
//! | get the answer slowly and surely | [`interpret`] |

mod description;
mod error;
mod framework;
pub mod fuzz;
mod kernel;
mod pipeline;
mod plan;
mod tensor;
mod typed;

pub use description::{Description, Inferred, Key, Number};
pub use error::{Error, Result};
pub use kernel::{Call, Kernel, Options};
pub use pipeline::{Lowered, interpret};
pub use poolc_ir::DType;
pub use poolc_ir::pool::{Direction, Pool};
pub use poolc_jit::{Executor, Guarded, Object, Program, Side, Target, Workers};
pub use poolc_passes::Schedule;
pub use tensor::{Element, Tensor, TensorMut};
pub use {half, ndarray, poolc_interp as interp, poolc_ir as ir, poolc_passes as passes};

/// The guide's examples run as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Guide;

/// So does the README's.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
