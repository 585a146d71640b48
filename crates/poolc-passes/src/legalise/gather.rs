//! A gather as whole loads and shuffles.
//!
//! Each 16-byte group of lanes is served by a few chunks of adjacent cells. The `n`th chunks of all groups are loaded
//! as one vector, and shuffles within groups pick the lanes out. Gathers of neighbouring taps choose the same chunks
//! and the same first shuffles, so after clean-up a stride costs one de-interleave, or one transposition, for all taps.

use super::readable::{Loads, Neighbours};
use crate::emit::{Emitter, access};
use crate::shuffle;
use itertools::Itertools;
use poolc_ir::{Access, Affine, BufferId, Expr, Machine, Type, Value};
use smallvec::SmallVec;

/// Whether a load is more than a run of cells for each group.
pub fn is_gather(access: &Access, ty: Type) -> bool {
    ty.lanes > 1 && (access.run_lanes(ty) < ty.group_lanes() || access.starts.contains(&None))
}

/// `None` if a masked load will do, or if the cells must be loaded one by one since those between may not be read.
pub fn expand(code: &mut Emitter, machine: &Machine, ty: Type, gather: &Access, loads: &Loads) -> Option<Value> {
    let (near, group) = (loads.near(gather), ty.group_lanes());
    let offsets = gather.offsets(ty).map(|offset| Some(offset?.wrapping_add(gather.base.constant))).collect_vec();
    let base = gather.base.varying();

    let (lane, first) = offsets.iter().zip(0..).find_map(|(offset, lane)| Some((lane, (*offset)?)))?;
    let (start, readable) = (first - lane, near.around(first));
    let is_one_run = offsets.iter().zip(start..).all(|(offset, next)| offset.is_none_or(|offset| offset == next));
    if is_one_run && readable.start <= start && start + ty.lanes as i64 <= readable.end {
        return Some(load_runs(code, ty, gather.buffer, &base, std::iter::once(Some(start)), ty.lanes));
    }
    if is_one_run && machine.masks_accesses() {
        return None;
    }

    let stride = offsets.iter().tuple_windows().find_map(|(a, b)| Some((*b)? - (*a)?)).unwrap_or(1).abs();
    let is_regular = |lanes: &[Option<i64>]| lanes.windows(2).all(|pair| pair[0].map(|at| at + stride) == pair[1]);
    let rotates = is_rotated(stride, group as i64, ty.dtype.bytes()) && offsets.chunks(group).all(is_regular);
    let sharers = if stride >= group as i64 {
        group as i64
    } else if rotates || (stride as u64).is_power_of_two() {
        stride
    } else {
        1
    };
    let phase = near.phase(gather, sharers);
    let cover = |len: usize, phase: i64| -> Option<Vec<Chunks>> {
        let end_to_end = rotates && len == group;
        offsets.chunks(group).map(|lanes| Chunks::cover(lanes, len as i64, phase, end_to_end, near)).collect()
    };
    if let Some(groups) = cover(group, phase) {
        return from_chunks(code, ty, gather.buffer, &base, &groups, group);
    }
    by_masks(code, machine, ty, gather.buffer, &base, &offsets).or_else(|| {
        // Few cells may be read around each lane's, so several short chunks share a group.
        let mut lens = (1..group.ilog2()).rev().map(|log| 1 << log);
        let (len, groups) = lens.find_map(|len| Some((len, cover(len, 0)?)))?;
        let steps = |chunks: &Chunks| chunks.starts.len() + 2 * chunks.starts.len().div_ceil(group / len);
        let pays = groups.iter().map(steps).sum::<usize>() < gather.starts.iter().flatten().count();
        pays.then(|| from_chunks(code, ty, gather.buffer, &base, &groups, len))?
    })
}

/// Loads each group's chunks of `len` cells, side by side, and shuffles their lanes into place.
fn from_chunks(
    code: &mut Emitter,
    ty: Type,
    buffer: BufferId,
    base: &Affine,
    groups: &[Chunks],
    len: usize,
) -> Option<Value> {
    let abreast = ty.group_lanes() / len;
    // A group that needs fewer chunks repeats one, if that makes its load whole.
    let spare = groups.iter().find_map(|chunks| chunks.starts.last());
    let start = |chunks: &Chunks, n: usize| {
        chunks.starts.get(n).or(chunks.starts.last().or(spare).filter(|_| abreast == 1)).copied()
    };
    let count = groups.iter().map(|chunks| chunks.starts.len()).max()?;
    let load = |first: usize| {
        let starts = groups.iter().flat_map(|chunks| (first..first + abreast).map(move |n| start(chunks, n)));
        load_runs(code, ty, buffer, base, starts, len)
    };
    let vectors = (0..count).step_by(abreast).map(load).collect_vec();
    let sources = groups.iter().flat_map(|chunks| &chunks.sources);
    let picks = sources.map(|source| source.map(|(chunk, place)| (chunk / abreast, chunk % abreast * len + place)));
    Some(shuffle::within_groups(code, vectors, &picks.collect_vec()))
}

fn load_runs(
    code: &mut Emitter,
    ty: Type,
    buffer: BufferId,
    base: &Affine,
    starts: impl Iterator<Item = Option<i64>>,
    len: usize,
) -> Value {
    let cells: SmallVec<[_; 16]> = starts.flat_map(|start| (0..len as i64).map(move |n| Some(start? + n))).collect();
    code.emit(ty, Expr::Load(access(buffer, base, &cells)))
}

/// Whether lanes this far apart come from chunks that lie end to end, in which no two of them have the same place.
/// Wider lanes have shuffles that take from two vectors at once.
pub fn is_rotated(stride: i64, group: i64, lane_bytes: usize) -> bool {
    lane_bytes < 4 && stride % 2 == 1 && (3..group).contains(&stride)
}

/// A masked load and its shuffle cost about as much as loading two cells one by one, or four if that shuffle is several.
pub fn most_masked_loads(machine: &Machine, lanes: usize, lane_bytes: usize) -> usize {
    let cells = if machine.masks_accesses() { 2 } else { 4 };
    if machine.masks_loads(lane_bytes) { lanes / cells } else { 0 }
}

/// Masked loads of whole vectors touch only the wanted cells. `None` if a load would bring in too few of them.
fn by_masks(
    code: &mut Emitter,
    machine: &Machine,
    ty: Type,
    buffer: BufferId,
    base: &Affine,
    offsets: &[Option<i64>],
) -> Option<Value> {
    let mut loads: Vec<(i64, Vec<Option<i64>>)> = vec![];
    let mut picks = vec![None; ty.lanes];
    let wanted = offsets.iter().zip(&mut picks).filter_map(|(offset, pick)| Some(((*offset)?, pick)));
    for (offset, pick) in wanted.sorted_by_key(|wanted| wanted.0) {
        if loads.last().is_none_or(|load| offset.abs_diff(load.0) >= ty.lanes as u64) {
            loads.push((offset, vec![None; ty.lanes]));
        }
        let (number, (start, cells)) = loads.iter_mut().enumerate().next_back()?;
        cells[(offset - *start) as usize] = Some(offset);
        *pick = Some((number, (offset - *start) as usize));
    }
    (loads.len() <= most_masked_loads(machine, ty.lanes, ty.dtype.bytes())).then(|| {
        let vectors = loads.iter().map(|load| code.emit(ty, Expr::Load(access(buffer, base, &load.1)))).collect_vec();
        shuffle::anywhere(code, machine, &vectors, &picks)
    })
}

/// The chunks of one group.
struct Chunks {
    starts: SmallVec<[i64; 4]>,
    /// For each lane, its chunk and its place there.
    sources: SmallVec<[Option<(usize, usize)>; 16]>,
}

impl Chunks {
    fn cover(lanes: &[Option<i64>], len: i64, phase: i64, end_to_end: bool, near: &Neighbours) -> Option<Self> {
        let mut starts = SmallVec::<[i64; 4]>::new();
        let holder =
            |starts: &[i64], offset: i64| starts.iter().position(|&start| (start..start + len).contains(&offset));
        for &offset in lanes.iter().flatten().sorted_unstable() {
            if holder(&starts, offset).is_none() {
                let readable = Some(near.around(offset)).filter(|cells| cells.end - cells.start >= len)?;
                let start = starts.last().filter(|_| end_to_end).map_or(offset - phase, |last| last + len);
                starts.push(start.clamp(readable.start, readable.end - len));
            }
        }
        let source = |offset: i64| holder(&starts, offset).map(|chunk| (chunk, (offset - starts[chunk]) as usize));
        let sources = lanes.iter().map(|offset| source((*offset)?)).collect();
        Some(Self { starts, sources })
    }
}
