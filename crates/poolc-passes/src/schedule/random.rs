//! Legal choices, drawn by chance. They keep code small enough that a fuzzer can try thousands.

use super::{Block, Factor, Peel};
use crate::factor::can_interleave;
use crate::partial::reduced_axes;
use crate::scan::longest_block;
use crate::tile::Chain;
use fastrand::Rng;
use poolc_ir::Window;

/// From 1 to `most`, each doubling about as likely as the others.
fn up_to(rng: &mut Rng, most: i64) -> i64 {
    let most = most.max(1);
    let scale = rng.u32(..=most.ilog2() + 1);
    rng.i64(1..=most.min(1 << scale.min(62)))
}

pub fn stages(rng: &mut Rng, window: &Window) -> Vec<Vec<usize>> {
    let mut axes = reduced_axes(window);
    if window.reducer.is_commutative() {
        rng.shuffle(&mut axes);
    }
    let mut stages = vec![vec![]; usize::from(rng.u8(..4) == 0)];
    while !axes.is_empty() {
        stages.push(axes.split_off(rng.usize(..axes.len())));
    }
    stages.extend((rng.u8(..6) == 0).then(Vec::new));
    stages
}

pub fn factors(rng: &mut Rng, window: &Window, axis: usize) -> Vec<Factor> {
    let mut taps = window.terms[0].taps[axis].span.most_taps();
    let mut factors = vec![];
    while taps > 2 && factors.len() < 3 && rng.bool() {
        let length = up_to(rng, (taps - 1).min(64)).max(2);
        let interleave = can_interleave(window, axis) && rng.bool();
        factors.push(if interleave { Factor::Interleave(length) } else { Factor::Runs(length) });
        taps = if interleave { length } else { taps / length };
    }
    factors
}

pub fn tile(rng: &mut Rng, chain: &Chain) -> Vec<i64> {
    // Each ragged axis doubles the code.
    let mut cuts = 0..3;
    let length = |(axis, &size): (usize, &i64)| match chain.grain(axis) {
        grain if grain < size && rng.bool() && cuts.next().is_some() => grain * up_to(rng, size / grain),
        _ => size,
    };
    chain.size.iter().enumerate().map(length).collect()
}

pub fn scan(rng: &mut Rng, window: &Window, axis: usize) -> Option<Vec<i64>> {
    let mut block: Vec<_> =
        window.region.size.iter().map(|&size| if rng.bool() { size } else { up_to(rng, size) }).collect();
    block[axis] = up_to(rng, window.terms[0].taps[axis].span.most_taps().min(longest_block(window)));
    rng.bool().then_some(block)
}

pub fn block(rng: &mut Rng, window: &Window) -> Block {
    let rank = window.region.rank();
    let end = if rng.u8(..4) > 0 { rank } else { rng.usize(..=rank) };
    let start = end.saturating_sub(rng.usize(1..=3));
    let (mut size, mut lanes_left, mut rows_left) = (vec![1; rank], 80, 6);
    for axis in (0..rank).rev() {
        let left = if (start..end).contains(&axis) { &mut lanes_left } else { &mut rows_left };
        let most = window.region.size[axis].min(*left);
        size[axis] = if rng.bool() { most } else { up_to(rng, most) };
        *left /= size[axis];
    }
    let twins = rng.choice(0..2 * rank).filter(|&axis| size.get(axis).is_some_and(|&length| length > 1));
    Block { size, lanes: [start, end], shifted: rng.bool(), twins }
}

/// Up to a page, and now and then 0.
pub fn bytes(rng: &mut Rng) -> u16 {
    up_to(rng, 4096) as u16 - 1
}

pub fn peel(rng: &mut Rng) -> Peel {
    Peel { rows: rng.usize(..8), lanes: rng.usize(..12) }
}

pub fn unroll(rng: &mut Rng) -> u16 {
    up_to(rng, 128) as u16
}
