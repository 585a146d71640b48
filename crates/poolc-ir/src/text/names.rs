//! The spellings that the printer and the parser share.

use crate::pool::Direction;
use crate::window::Fold;
use crate::{Binary, Compare, DType, Formula, Func, Reducer, Role, Unary, View};

pub type Names<T> = &'static [(&'static str, T)];

pub const ROLES: Names<Role> = &[("in", Role::In), ("out", Role::Out), ("scratch", Role::Scratch)];

pub const UNARIES: Names<Unary> = &[
    ("arith.sqrt", Unary::Sqrt),
    ("arith.round", Unary::Round),
    ("arith.trunc", Unary::Trunc),
    ("arith.bitcast", Unary::Bitcast),
    ("arith.convert", Unary::Convert),
];

pub const BINARIES: Names<Binary> = &[
    ("arith.add", Binary::Add),
    ("arith.sub", Binary::Sub),
    ("arith.mul", Binary::Mul),
    ("arith.div", Binary::Div),
    ("arith.max", Binary::Max),
    ("arith.min", Binary::Min),
    ("arith.and", Binary::And),
    ("arith.or", Binary::Or),
    ("arith.mul_fraction", Binary::MulFraction),
    ("arith.mul_high", Binary::MulHigh),
    ("arith.xor", Binary::Xor),
];

pub const COMPARES: Names<Compare> = &[
    ("arith.eq", Compare::Equal),
    ("arith.gt", Compare::Greater),
    ("arith.unordered", Compare::Unordered),
    ("arith.above", Compare::Above),
    ("arith.below", Compare::Below),
];

pub const REDUCERS: Names<Reducer> = &[
    ("sum", Reducer::Sum),
    ("max", Reducer::Max),
    ("min", Reducer::Min),
    ("max_number", Reducer::MaxNumber),
    ("min_number", Reducer::MinNumber),
    ("argmax", Reducer::ArgMax),
    ("argmin", Reducer::ArgMin),
    ("argmax_number", Reducer::ArgMaxNumber),
    ("argmin_number", Reducer::ArgMinNumber),
    ("copy", Reducer::Copy),
];

pub const FOLDS: Names<Fold> =
    &[("edge", Fold::Edge), ("reflect", Fold::Reflect), ("symmetric", Fold::Symmetric), ("wrap", Fold::Wrap)];

pub const DIRECTIONS: Names<Direction> = &[
    ("pool.forward", Direction::Forward),
    ("pool.backward", Direction::Backward),
    ("pool.backward_from_indices", Direction::BackwardFromIndices),
    ("pool.unpool", Direction::Unpool),
];

pub fn name_of<T: PartialEq>(names: Names<T>, item: T) -> &'static str {
    names.iter().find(|entry| entry.1 == item).map_or("?", |entry| entry.0)
}

pub fn named<T: Copy>(names: Names<T>, name: &str) -> Option<T> {
    names.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The map of a term that shows none.
pub fn default_map(func: &Func, sources: &[View]) -> Formula {
    Formula::identity(sources.iter().filter_map(|view| Some(func.buffers.get(view.buffer.0 as usize)?.dtype)))
}

/// The finish of the `n`th output, if it shows none.
pub fn default_finish(tuple: &[(DType, u64)], n: usize) -> Option<Formula> {
    tuple.get(n).map(|component| Formula::param(n, component.0))
}
