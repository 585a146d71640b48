//! The text form. Printing renumbers values and variables, and what is printed parses back to the same text.
//!
//! ```
//! let text = "\
//! func @max3(%x: in f32[8], %y: out f32[4]) {
//!   loop.task i0 in 0..4 {
//!     %0 = arith.const -inf : f32
//!     %1 = loop.for i1 in max(-2*i0 + 1, 0)..3 carry(%2 = %0) {
//!       %3 = mem.load %x[2*i0 + i1 - 1] : f32
//!       %4 = arith.max %2, %3 : f32
//!       loop.yield %4
//!     }
//!     mem.store %y[i0], %1
//!   }
//! }
//! ";
//! assert_eq!(poolc_ir::parse_and_verify(text)?.to_string(), text);
//! # Ok::<(), poolc_ir::ParseError>(())
//! ```
//!
//! Below, `[x]?` is optional, `x,*` is a list, and `//` starts a comment. Any name will do for a value or a variable.
//!
//! ```text
//! buffer   %name: in|out|scratch dtype[len] [gaps]?
//! index    sums of integers, variables, constant multiples, floordiv(index, n), min(index, index), max(index, index)
//! access   %buffer[index]  or  %buffer[index; (start | _),*]
//! type     f32  or  f32x8
//! op       %value = expr : type
//!          mem.store access, %value
//!          [%result,* =]? loop.for var in index..index [carry((%current = %initial),*)]? { op* [loop.yield %next,*]? }
//!          loop.task var in 0..n { op* }       loop.when var in n..n { op* }       loop.define var = index
//!          window.reduce reducer region [lanes n..n [shifted]? [twins n]?]? : (dtype [= empty]?),* { term* [extra view]* output* }
//!          window.scatter region view to view at view step n extent n [accumulate]?
//!          pool.forward|backward|backward_from_indices|unpool json view,*
//! expr     arith.const element      arith.const [element,*]      arith.index index      mem.load access
//!          arith.sqrt|round|trunc|bitcast|convert %a             arith.shl|shr|sar %a, n
//!          arith.add|sub|mul|mul_fraction|mul_high|div|max|min|and|or|xor %a, %b
//!          arith.eq|gt|unordered|above|below %a, %b
//!          arith.select %mask, %a, %b      vec.shuffle %a, %b, [(lane | _),*]      vec.part %a, n
//!          window.param n                  window.position [weight,*]              window.count axis, taps
//! element  a number, inf, -inf, nan, or its bits as 0x...
//! region   [(size [at origin]?),*]
//! view     %buffer(stride,*)  or  %buffer(stride,*)[offset]
//! term     term view,* taps [taps,*] [full]? [formula]?       without a formula: the sources' elements
//! output   output view [formula]?                     without one: the nth output stores the nth component
//! taps     _  or  start..end [scale n]? [divisor n]? [step n]? [clip n..n | edge|reflect|symmetric|wrap extent]?
//! formula  { (%value = expr : dtype)* window.yield %value,* }
//! ```

mod cursor;
mod names;
mod parse;
mod print;
mod tensors;

use crate::{Func, verify};

/// The longest text that is parsed.
pub const MAX_BYTES: usize = 16 << 20;
/// How deep blocks and index expressions may nest.
pub const MAX_DEPTH: usize = 256;

/// What is wrong with a text, and where. It displays as the message, then the line with a mark under the place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}\n{excerpt}")]
pub struct ParseError {
    pub line: usize,
    pub column: usize,
    pub message: String,
    excerpt: String,
}

/// Reads a function without verifying it.
pub fn parse(text: &str) -> Result<Func, ParseError> {
    parse::function(text).map(|(func, _)| func)
}

/// Reads and verifies a function, so that the verifier's errors also point at their line.
pub fn parse_and_verify(text: &str) -> Result<Func, ParseError> {
    let (func, op_offsets) = parse::function(text)?;
    match verify(&func) {
        Ok(()) => Ok(func),
        Err(error) => Err(ParseError::new(text, op_offsets[error.op.map_or(0, |op| op + 1)], error.message)),
    }
}

impl ParseError {
    fn new(text: &str, offset: usize, message: String) -> Self {
        /// Characters shown on either side of the place.
        const CONTEXT: usize = 100;
        let (before, after) = text.split_at(offset);
        let line = before.matches('\n').count() + 1;
        let start = before.rsplit('\n').next().unwrap_or_default().trim_start_matches(cursor::BYTE_ORDER_MARK);
        let column = start.chars().count() + 1;
        let shown = start.chars().skip(column.saturating_sub(CONTEXT + 1));
        let shown = shown.chain(after.lines().next().unwrap_or_default().chars().take(CONTEXT));
        // Control characters would move the mark, or reach a terminal.
        let shown: String = shown.map(|c| if c.is_control() { ' ' } else { c }).collect();
        let excerpt = format!("  | {shown}\n  | {:>1$}", '^', column.min(CONTEXT + 1));
        Self { line, column, message, excerpt }
    }
}
