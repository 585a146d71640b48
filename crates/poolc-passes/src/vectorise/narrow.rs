//! Ops that work in wider lanes than they store, as sums of bytes and of `bf16` do.

use super::lanes::Lanes;
use super::{lane_count, widest};
use crate::legalise::is_packable;
use itertools::Itertools;
use poolc_ir::{DType, Func, Machine, View, Window};

/// Whether the results are narrowed in a way that costs less for two vectors together.
pub fn narrows(window: &Window, machine: &Machine) -> bool {
    let [output] = &window.outputs[..] else { return false };
    let dtype = output.finish.dtype_of(output.finish.results[0]);
    !machine.masks_accesses()
        && is_packable(dtype)
        && dtype.bytes() * lane_count(window, machine) < machine.vector_bytes
}

/// If an op also widens all that it loads, two neighbouring vectors take the even and the odd cells. Both then come
/// from one load and go to one store, and no cell leaves its lane.
pub fn alternate(lanes: &mut Lanes, func: &Func, window: &Window, machine: &Machine) {
    let is_plain = window.lanes.as_ref().is_some_and(|lanes| !lanes.is_shifted);
    if !is_plain || !narrows(window, machine) || widest(&window.outputs[0].finish) * lanes.width > machine.vector_bytes
    {
        return;
    }
    let is_half = |dtype: DType| is_packable(dtype) && 2 * dtype.bytes() * lanes.width == machine.vector_bytes;
    let lie_in_order = |view: &View, cells: &[usize], place: &dyn Fn(usize, i64) -> i64| {
        let along = |cell, axis| place(axis, lanes.coordinate(cell, axis)).wrapping_mul(view.strides[axis]);
        let offset = |&cell: &usize| lanes.axes.iter().map(|&axis| along(cell, axis)).fold(0, i64::wrapping_add);
        is_half(func.buffer(view.buffer).dtype)
            && cells.iter().map(offset).tuple_windows().all(|(a, b)| b.wrapping_sub(a) == 1)
    };
    let suits = |cells: &[usize]| {
        let taps_suit = window.terms.iter().all(|term| {
            let first_tap = |axis: usize, at: i64| at.wrapping_mul(term.taps[axis].span.scale);
            lanes.axes.iter().all(|&axis| term.taps[axis].span.divisor == 1)
                && term.sources.iter().all(|view| lie_in_order(view, cells, &first_tap))
        });
        let mut others = window.extras.iter().chain([&window.outputs[0].view]);
        cells.len() == 2 * lanes.width && taps_suit && others.all(|view| lie_in_order(view, cells, &|_, at| at))
    };
    let dealt = |pair: &[Vec<usize>]| match pair.concat() {
        cells if suits(&cells) => [0, 1].map(|first| cells[first..].iter().copied().step_by(2).collect()).to_vec(),
        _ => pair.to_vec(),
    };
    lanes.vectors = lanes.vectors.chunks(2).flat_map(dealt).collect();
}
