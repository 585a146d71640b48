//! Chooses the tile: small enough that scratch stays in cache and threads have tasks to share, but made of whole
//! register blocks and long rows.

use super::{blocks, choose};
use crate::scan::sliding_axis;
use crate::scope::Scope;
use crate::tile::Chain;
use poolc_ir::{Affine, Func, Machine, Op, Region, Role};

/// The least that a task should read and write: enough to hide the cost of starting it.
const TASK_BYTES: f64 = 32768.0;
/// Rows shorter than this waste the prefetcher.
const ROW_BYTES: i64 = 256;

pub fn choose(machine: &Machine, func: &Func, chain: &Chain) -> Vec<i64> {
    let (size, units) = (&chain.size, units(machine, chain));
    let arguments = func.buffers.iter().filter(|buffer| buffer.role != Role::Scratch);
    let traffic: f64 = arguments.map(|buffer| buffer.len as f64 * buffer.dtype.bytes() as f64).sum();
    let share = |tile: &[i64]| tile.iter().zip(size).map(|(&part, &whole)| part as f64 / whole as f64).product::<f64>();
    let scratch = |tile: &[i64]| scratch_bytes(func, chain, tile);
    let whole_scratch = scratch(size);
    // How many times too large a tile is.
    let excess =
        |tile: &[i64]| (scratch(tile) / (machine.l1_bytes / 2) as f64).max(traffic * share(tile) / (2.0 * TASK_BYTES));
    // What a tile computes of its neighbours' scratch, as a share of all.
    let halo = |tile: &[i64]| scratch(tile) / (whole_scratch * share(tile)).max(1.0) - 1.0;

    let mut tile = size.clone();
    for axis in (0..size.len()).filter(|&axis| chain.can_tile(axis)) {
        let too_large = excess(&tile);
        if too_large <= 1.0 {
            break;
        }
        let inner_bytes = size[axis + 1..].iter().fold(element_bytes(func), |bytes, &size| bytes.saturating_mul(size));
        let row = if scratch(&tile) > machine.l1_bytes as f64 { ROW_BYTES } else { 16 * ROW_BYTES };
        let least = ((row - 1) / inner_bytes / units[axis] + 1) * units[axis];
        let mut length = fit(size[axis], units[axis], ((size[axis] as f64 / too_large) as i64).max(least), least);
        let before = halo(&tile);
        loop {
            tile[axis] = length.min(size[axis]);
            let tolerated = if scratch(&tile) > machine.l2_bytes as f64 { 1.0 } else { 0.12 };
            if length >= size[axis] || halo(&tile) - before <= tolerated {
                break;
            }
            length *= 2;
        }
    }
    tile
}

/// A multiple of `unit` near `wanted` and from `least` on, if possible one that leaves no whole unit over: a ragged
/// last tile is a second copy of the code.
fn fit(size: i64, unit: i64, wanted: i64, least: i64) -> i64 {
    let (count, wanted) = (size / unit, (wanted / unit).max(1));
    let near =
        (wanted / 4..=wanted + wanted / 2).rev().take(256).filter(|&units| units * unit >= least && count % units == 0);
    near.min_by_key(|units| units.abs_diff(wanted))
        .map_or(wanted * unit, |units| if units == count { size } else { units * unit })
}

/// On each axis, the longest block that an op of the chain would like.
fn units(machine: &Machine, chain: &Chain) -> Vec<i64> {
    let mut units = vec![1; chain.size.len()];
    for op in &chain.ops {
        let Op::Window(window) = op else { continue };
        let scan = sliding_axis(window).and_then(|axis| Some((axis, choose::scan(machine, window, axis)?.0[axis])));
        let mut block = blocks::best(machine, window, &Scope::default()).0.size;
        scan.into_iter().for_each(|(axis, length)| block[axis] = length);
        for (axis, unit) in units.iter_mut().enumerate() {
            let period = window.terms.first().map_or(1, |term| term.taps[axis].span.divisor);
            *unit = block[axis].max(period).min(chain.size[axis]).max(*unit);
        }
    }
    units
}

fn scratch_bytes(func: &Func, chain: &Chain, tile: &[i64]) -> f64 {
    let bytes = |(op, region): (&Op, Region)| {
        let Op::Window(window) = op else { return 0.0 };
        let written = window.outputs.iter().map(|output| func.buffer(output.view.buffer));
        written
            .filter(|buffer| buffer.role == Role::Scratch)
            .map(|buffer| buffer.dtype.bytes() as f64 * region.cells() as f64)
            .sum()
    };
    let tile = Region { origin: vec![Affine::from(0); tile.len()], size: tile.to_vec() };
    chain.ops.iter().zip(chain.regions(&tile)).map(bytes).sum()
}

fn element_bytes(func: &Func) -> i64 {
    func.buffers.first().map_or(1, |buffer| buffer.dtype.bytes() as i64)
}
