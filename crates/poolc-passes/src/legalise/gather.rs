//! A gather as whole loads and shuffles.
//!
//! Each 16-byte group of lanes is served by a few chunks of adjacent cells. The `n`th chunks of all groups are loaded
//! as one vector, and shuffles within groups pick the lanes out. Gathers of neighbouring taps choose the same chunks
//! and the same first shuffles, so after clean-up a stride costs one de-interleave, or one transposition, for all taps.

use super::readable::{Loads, Neighbours};
use crate::emit::{Emitter, access};
use itertools::Itertools;
use poolc_ir::{Access, Expr, Type, Value};
use smallvec::SmallVec;

/// Whether a load is more than a run of cells for each group.
pub fn is_gather(access: &Access, ty: Type) -> bool {
    ty.lanes > 1 && (access.run_lanes(ty) < ty.group_lanes() || access.starts.contains(&None))
}

/// `None` if the cells that a chunk would cover may not be read.
pub fn expand(code: &mut Emitter, ty: Type, gather: &Access, loads: &Loads) -> Option<Value> {
    let (near, group) = (loads.near(gather), ty.group_lanes());
    let offsets = gather.offsets(ty).map(|offset| Some(offset?.wrapping_add(gather.base.constant))).collect_vec();
    let base = gather.base.varying();
    let mut load = |starts: &mut dyn Iterator<Item = Option<i64>>, run: usize| {
        let cells: SmallVec<[_; 16]> =
            starts.flat_map(|start| (0..run as i64).map(move |n| Some(start? + n))).collect();
        code.emit(ty, Expr::Load(access(gather.buffer, &base, &cells)))
    };

    let (lane, first) = offsets.iter().zip(0..).find_map(|(offset, lane)| Some((lane, (*offset)?)))?;
    let (start, readable) = (first - lane, near.around(first));
    let is_one_run = offsets.iter().zip(start..).all(|(offset, next)| offset.is_none_or(|offset| offset == next));
    if is_one_run && readable.start <= start && start + ty.lanes as i64 <= readable.end {
        return Some(load(&mut std::iter::once(Some(start)), ty.lanes));
    }

    let stride = offsets.iter().tuple_windows().find_map(|(a, b)| Some((*b)? - (*a)?)).unwrap_or(1).abs();
    let sharers = if stride >= group as i64 {
        group as i64
    } else if (stride as u64).is_power_of_two() {
        stride
    } else {
        1
    };
    let phase = near.phase(gather, sharers);
    let groups: Vec<_> = offsets.chunks(group).map(|lanes| Chunks::cover(lanes, phase, near)).collect::<Option<_>>()?;
    let count = groups.iter().map(|chunks| chunks.starts.len()).max()?;
    // A group that needs fewer chunks repeats one, so that every load is whole.
    let spare = groups.iter().find_map(|chunks| chunks.starts.last().copied());
    let start = |chunks: &Chunks, n: usize| chunks.starts.get(n).or(chunks.starts.last()).copied().or(spare);
    let vectors = (0..count).map(|n| load(&mut groups.iter().map(|chunks| start(chunks, n)), group)).collect_vec();
    let sources = groups.iter().flat_map(|chunks| chunks.sources.iter().copied()).collect_vec();
    Some(match regular_phase(&sources, group, count) {
        // One shuffle takes every other lane of two vectors, if lanes are wide enough for the float shuffles.
        Some(phase) if count > 2 || ty.dtype.bytes() < 4 => transpose(code, ty, vectors, phase),
        _ => merge(code, ty, &vectors, &sources),
    })
}

/// The chunks of one group.
struct Chunks {
    starts: SmallVec<[i64; 4]>,
    /// For each lane, its chunk and its place there.
    sources: SmallVec<[Option<(usize, usize)>; 16]>,
}

impl Chunks {
    fn cover(lanes: &[Option<i64>], phase: i64, near: &Neighbours) -> Option<Self> {
        let (len, mut starts) = (lanes.len() as i64, SmallVec::<[i64; 4]>::new());
        let holder =
            |starts: &[i64], offset: i64| starts.iter().position(|&start| (start..start + len).contains(&offset));
        for &offset in lanes.iter().flatten().sorted_unstable() {
            if holder(&starts, offset).is_none() {
                let readable = Some(near.around(offset)).filter(|cells| cells.end - cells.start >= len)?;
                starts.push((offset - phase).clamp(readable.start, readable.end - len));
            }
        }
        let source = |offset: i64| holder(&starts, offset).map(|chunk| (chunk, (offset - starts[chunk]) as usize));
        let sources = lanes.iter().map(|offset| source((*offset)?)).collect();
        Some(Self { starts, sources })
    }
}

/// The `phase` for which the lanes are every `count`th cell, from `phase` on, of their chunks laid end to end.
fn regular_phase(sources: &[Option<(usize, usize)>], group: usize, count: usize) -> Option<usize> {
    let phase = |(lane, source): (usize, &Option<(usize, usize)>)| {
        source.map(|(chunk, place)| (chunk * group + place).wrapping_sub(lane % group * count))
    };
    let phase = sources.iter().enumerate().filter_map(phase).all_equal_value().ok()?;
    (count > 1 && count.is_power_of_two() && phase < count).then_some(phase)
}

/// A shuffle that does the same in each group: `pick(lane)` is an operand and a place in its group.
fn shuffle_groups(code: &mut Emitter, ty: Type, [a, b]: [Value; 2], pick: impl Fn(usize) -> (usize, usize)) -> Value {
    let group = ty.group_lanes();
    let picks = (0..ty.lanes).map(|lane| (lane - lane % group, pick(lane % group)));
    code.emit(
        ty,
        Expr::Shuffle(
            a,
            b,
            picks.map(|(first, (operand, place))| Some((operand * ty.lanes + first + place) as u8)).collect(),
        ),
    )
}

/// Sorts each chunk into a unit for each phase, then zips ever wider units: one column of a transposition.
fn transpose(code: &mut Emitter, ty: Type, mut vectors: Vec<Value>, mut phase: usize) -> Value {
    let (group, count) = (ty.group_lanes(), vectors.len());
    let mut unit = group / count;
    if unit > 1 {
        for vector in &mut vectors {
            *vector = shuffle_groups(code, ty, [*vector; 2], |lane| (0, lane % unit * count + lane / unit));
        }
    }
    while vectors.len() > 1 {
        let units_in_half = group / unit / 2;
        let half = phase / units_in_half * (group / 2);
        let zip = |lane: usize| (lane / unit % 2, half + lane / unit / 2 * unit + lane % unit);
        vectors = vectors.chunks(2).map(|pair| shuffle_groups(code, ty, [pair[0], pair[1]], zip)).collect();
        (phase, unit) = (phase % units_in_half, unit * 2);
    }
    vectors[0]
}

/// Brings each chunk's lanes into their places, a chunk at a time.
fn merge(code: &mut Emitter, ty: Type, vectors: &[Value], sources: &[Option<(usize, usize)>]) -> Value {
    let last = vectors.len() - 1;
    (last.min(1)..=last).fold(vectors[0], |merged, newest| {
        let pick = |(lane, source): (usize, &Option<(usize, usize)>)| {
            let (chunk, place) = (*source)?;
            let in_chunk = lane - lane % ty.group_lanes() + place;
            match chunk {
                0 if newest <= 1 => Some(in_chunk),
                _ if chunk == newest => Some(ty.lanes + in_chunk),
                _ => (chunk < newest).then_some(lane),
            }
        };
        let picks = sources.iter().enumerate().map(pick).map(|pick| Some(pick? as u8)).collect();
        code.emit(ty, Expr::Shuffle(merged, vectors[newest], picks))
    })
}
