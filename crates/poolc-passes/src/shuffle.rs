//! Any choice of lanes from several vectors, spelt with the shuffles that a machine does in one instruction.

use crate::emit::Emitter;
use itertools::Itertools;
use poolc_ir::{Expr, Machine, Type, Value};
use smallvec::SmallVec;

/// For a lane of a result: the number of a vector and a place in it, or nothing if the lane is unspecified.
type Pick = Option<(usize, usize)>;
type Picks = [Pick];

/// Picks that may name any lane. Where the machine has no such shuffle, whole groups move first and lanes then move
/// within them, so results that need the same groups share the first step.
pub fn anywhere(code: &mut Emitter, machine: &Machine, vectors: &[Value], picks: &Picks) -> Value {
    let ty = code.func.type_of(vectors[0]);
    let (group, bytes) = (ty.group_lanes(), ty.dtype.bytes());
    let stays_in_place = || picks.iter().zip(0..).all(|(pick, lane)| pick.is_none_or(|pick| pick.1 == lane));
    if machine.permutes(bytes) || (bytes >= 4 && vectors.len() == 1) || stays_in_place() {
        return merge(code, vectors, picks, ty.lanes);
    }
    let group_of = |pick: &(usize, usize)| (pick.0, pick.1 - pick.1 % group);
    let mut needs: SmallVec<[SmallVec<[_; 4]>; 4]> = SmallVec::new();
    let mut within: SmallVec<[_; 32]> = SmallVec::new();
    for picks in picks.chunks(group) {
        let mut need = SmallVec::new();
        within.extend(picks.iter().map(|pick| pick.map(|pick| (number(&mut need, group_of(&pick)), pick.1 % group))));
        needs.push(need);
    }
    let nth_groups = |n: usize| {
        let lanes = |need: &SmallVec<[(usize, usize); 4]>| {
            let start = need.get(n).copied();
            (0..group).map(move |lane| start.map(|(vector, place)| (vector, place + lane)))
        };
        let (used, picks) = renumber(needs.iter().flat_map(lanes));
        merge(code, &used.iter().map(|&vector| vectors[vector]).collect_vec(), &picks, ty.lanes)
    };
    let gathered = (0..needs.iter().map(SmallVec::len).max().unwrap_or(0)).map(nth_groups).collect_vec();
    within_groups(code, gathered, &within)
}

/// Picks whose places count from the start of each lane's own group.
pub fn within_groups(code: &mut Emitter, vectors: Vec<Value>, picks: &Picks) -> Value {
    let ty = code.func.type_of(vectors[0]);
    if let Some((rows, place)) = column(&vectors, picks, ty.group_lanes()) {
        return transpose(code, ty, rows, place);
    }
    match regular_phase(picks, ty.group_lanes(), vectors.len()) {
        Some(phase) if vectors.len() % 2 == 1 && ty.dtype.bytes() < 4 => rotate(code, ty, &vectors, phase),
        _ if !vectors.len().is_power_of_two() => merge(code, &vectors, picks, ty.group_lanes()),
        // One shuffle takes every other lane of two vectors, if lanes are wide enough for the float shuffles.
        Some(phase) if vectors.len() > 2 || ty.dtype.bytes() < 4 => transpose(code, ty, vectors, phase),
        _ => merge(code, &vectors, picks, ty.group_lanes()),
    }
}

/// The vectors that these picks name, in order of first use, and the picks with their numbers in that list.
pub fn renumber<T: PartialEq>(picks: impl Iterator<Item = Option<(T, usize)>>) -> (SmallVec<[T; 4]>, Vec<Pick>) {
    let mut used = SmallVec::new();
    let picks = picks.map(|pick| pick.map(|(vector, place)| (number(&mut used, vector), place))).collect();
    (used, picks)
}

/// The place of `item` in `list`, which gains it if need be.
fn number<T: PartialEq>(list: &mut SmallVec<[T; 4]>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// The `phase` for which the lanes are every `count`th cell, from `phase` on, of their groups laid end to end.
fn regular_phase(picks: &Picks, group: usize, count: usize) -> Option<usize> {
    let phase = |(lane, pick): (usize, &Pick)| {
        pick.map(|(vector, place)| (vector * group + place).wrapping_sub(lane % group * count))
    };
    let phase = picks.iter().enumerate().filter_map(phase).all_equal_value().ok()?;
    (count > 1 && phase < count).then_some(phase)
}

/// If all lanes take one place, mostly from different vectors: the vector for each lane of a group, and that place.
fn column(vectors: &[Value], picks: &Picks, group: usize) -> Option<(Vec<Value>, usize)> {
    let place = picks.iter().flatten().map(|pick| pick.1).all_equal_value().ok();
    let place = place.filter(|_| vectors.len() > (group / 2).max(2))?;
    let row = |lane: usize| match picks[lane..].iter().step_by(group).flatten().map(|pick| pick.0).all_equal_value() {
        Ok(vector) => Some(vectors[vector]),
        Err(disagreement) => disagreement.is_none().then_some(vectors[0]),
    };
    Some(((0..group).map(row).collect::<Option<_>>()?, place))
}

/// A shuffle that does the same in each group: `pick(lane)` is an operand and a place in its group.
fn shuffle_groups(code: &mut Emitter, ty: Type, [a, b]: [Value; 2], pick: impl Fn(usize) -> (usize, usize)) -> Value {
    let group = ty.group_lanes();
    let picks = (0..ty.lanes).map(|lane| (lane - lane % group, pick(lane % group)));
    let picks = picks.map(|(first, (operand, place))| Some((operand * ty.lanes + first + place) as u8));
    code.emit(ty, Expr::Shuffle(a, b, picks.collect()))
}

/// Sorts each group into a unit for each phase, then zips ever wider units: one column of a transposition.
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

/// Every `n`th cell of an odd number `n` of vectors. Each has a place of its own, so blends can collect them, and one
/// shuffle sorts them. A place takes its cell from the vector that is a fixed number further on than the one that place 0
/// takes, whatever the phase. So there is a round of blends for each bit of that number, and all phases share them.
fn rotate(code: &mut Emitter, ty: Type, vectors: &[Value], phase: usize) -> Value {
    let (group, count) = (ty.group_lanes(), vectors.len());
    let holder = |place: usize, phase: usize| {
        (0..count).find(|vector| (vector * group + place) % count == phase).expect("a group is coprime to an odd count")
    };
    let mut rotated = vectors.to_vec();
    for step in (0..=count.ilog2()).map(|bit| 1 << bit) {
        let stays = || (0..ty.lanes).map(|lane| holder(lane % group, 0) & step == 0);
        rotated = (0..count).map(|n| code.blend(stays(), rotated[n], rotated[(n + step) % count])).collect();
    }
    shuffle_groups(code, ty, [rotated[holder(0, phase)]; 2], |lane| (0, (lane * count + phase) % group))
}

/// Brings each vector's lanes into their places, a vector at a time. Places count within each `reach` lanes.
pub fn merge(code: &mut Emitter, vectors: &[Value], picks: &Picks, reach: usize) -> Value {
    let (ty, last) = (code.func.type_of(vectors[0]), vectors.len() - 1);
    (last.min(1)..=last).fold(vectors[0], |merged, newest| {
        let pick = |(lane, pick): (usize, &Pick)| {
            let (vector, place) = (*pick)?;
            let from = (lane & !(reach - 1)) + place;
            match vector {
                0 if newest <= 1 => Some(from as u8),
                _ if vector == newest => Some((ty.lanes + from) as u8),
                _ => (vector < newest).then_some(lane as u8),
            }
        };
        let picks = picks.iter().enumerate().map(pick).collect_vec();
        match picks.iter().zip(0..).all(|(pick, lane)| pick.is_none_or(|pick| pick == lane)) {
            true => merged,
            false => code.emit(ty, Expr::Shuffle(merged, vectors[newest], picks)),
        }
    })
}
