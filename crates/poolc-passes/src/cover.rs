//! Loops that cover a region with blocks.

use poolc_ir::{Affine, Func, Op, Region};

/// How one axis is cut.
#[derive(Clone, Copy)]
pub struct Step {
    pub length: i64,
    /// A last block shorter than this grows backwards over its neighbour, whose cells it computes again. At `length`
    /// it needs no code of its own.
    pub shortest: i64,
}

/// Runs the ops that `body` makes on each block of `region`, in row-major order.
pub fn cover(
    func: &mut Func,
    region: &Region,
    steps: &[Step],
    body: &mut dyn FnMut(&mut Func, Region) -> Vec<Op>,
) -> Vec<Op> {
    let Some((&Step { length, shortest }, inner)) = steps.split_first() else { return body(func, region.clone()) };
    let axis = region.rank() - steps.len();
    let (origin, size) = (region.origin[axis].clone(), region.size[axis]);
    let mut block = |func: &mut Func, origin: Affine, size: i64| {
        let mut block = region.clone();
        (block.origin[axis], block.size[axis]) = (origin, size);
        cover(func, &block, inner, body)
    };
    if length >= size {
        return block(func, origin, size);
    }
    let (full, rest, var) = (size / length, size % length, func.add_var());
    if rest > 0 && shortest >= length {
        let shift = (Affine::from(var) * length).least((size - length).into());
        return vec![Op::repeat(var, 0, full + 1, block(func, origin + &shift, length))];
    }
    // Blocks are numbered across tiles where they line up, so that one variable says whether a block is on the border.
    let is_aligned = origin.terms().iter().all(|term| term.1 % length == 0);
    let first = if is_aligned { origin.varying().floor_div(length) } else { 0.into() };
    let start = origin.clone() + &((Affine::from(var) - &first) * length);
    let mut ops = vec![Op::repeat(var, first.clone(), first + full, block(func, start, length))];
    if rest > 0 {
        let rest = rest.max(shortest);
        ops.extend(block(func, origin + (size - rest), rest));
    }
    ops
}
