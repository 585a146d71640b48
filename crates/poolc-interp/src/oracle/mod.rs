//! The definition of pooling: every window visited cell by cell, in `f64` or `i128`, and rounded once.
//!
//! It shares no geometry or arithmetic with the lowering, so that a mistake there cannot hide here.

mod backward;
mod forward;
mod window;

pub(crate) use window::border_words;

use poolc_ir::pool::{Direction, Pool};

/// An index that names no cell of its own output's plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("index {index}, at position {position} of the indices, is out of range")]
pub struct BadIndex {
    /// Flat and row-major.
    pub position: usize,
    pub index: i64,
}

/// Runs an op. Tensors are the bits of their elements, dense and row-major, in the order of [`Pool::operands`].
pub fn run(pool: &Pool, direction: Direction, inputs: &[Vec<u64>]) -> Result<Vec<Vec<u64>>, BadIndex> {
    Ok(match direction {
        Direction::Forward => forward::run(pool, &inputs[0]),
        Direction::Backward => vec![backward::run(pool, &inputs[0], inputs.get(1).map(Vec::as_slice))],
        Direction::BackwardFromIndices => vec![backward::from_indices(pool, &inputs[0], &inputs[1])?],
        Direction::Unpool => vec![backward::unpool(pool, &inputs[0], &inputs[1])?],
    })
}
