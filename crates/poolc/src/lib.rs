//! A just-in-time compiler for pooling.

mod description;
mod error;
mod framework;

pub use description::{Description, Inferred, Key, Number};
pub use error::{Error, Result};
