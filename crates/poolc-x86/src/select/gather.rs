//! Gathers of nearby cells on AVX-512.
//!
//! The IR spells a gather as loads of 16-byte runs and shuffles within groups, which suits every machine. A two-source
//! permute crosses groups, so it can often do the work of that whole tree on a few plain loads.

use super::Selector;
use super::access::Runs;
use super::shuffle::Picks;
use crate::Isa;
use crate::mir::{Inst, Reg, View};
use crate::opcode::{LOADDQU8, LOADUPS};
use itertools::Itertools;
use poolc_ir::{Access, Atom, BufferId, Expr, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::Range;

/// Each further load needs its own permute and control vector.
const MOST_LOADS: usize = 4;

type PlainLoad<'a> = (BufferId, &'a [(Atom, i64)], Range<i64>, View);
type Spans = SmallVec<[Range<i64>; MOST_LOADS]>;

/// A vector that only holds copies of memory. Offsets are in bytes from the varying part of an index.
#[derive(Clone)]
struct Gather<'a> {
    /// One of the tree's loads. They all have this buffer and this varying part.
    access: &'a Access,
    /// Where each unit comes from.
    offsets: SmallVec<[Option<i64>; 16]>,
    /// All that the tree reads, in order and in spans of at most a vector. Trees over the same loads thus share spans.
    spans: Spans,
    /// How many shuffles it takes, with those of a shared operand divided among its users.
    cost: f32,
}

#[derive(Default)]
pub struct Gathers<'a> {
    known: FxHashMap<Value, Gather<'a>>,
    /// Each with the position at which it was made.
    loads: FxHashMap<PlainLoad<'a>, (Reg, u32)>,
}

/// Covers some ranges of bytes with as few spans of a vector as can be, if those are few enough.
fn cover(ranges: impl Iterator<Item = Range<i64>>, bytes: i64) -> Option<Spans> {
    let mut ranges = SmallVec::<[_; 2 * MOST_LOADS]>::from_iter(ranges);
    ranges.sort_unstable_by_key(|range| range.start);
    let mut spans = Spans::new();
    for mut range in ranges {
        if let Some(last) = spans.last_mut().filter(|last| range.start < last.start + bytes) {
            last.end = range.end.clamp(last.end, last.start + bytes);
            range.start = last.end;
        }
        spans.extend(Some(range).filter(|range| !range.is_empty()));
    }
    (1..=MOST_LOADS).contains(&spans.len()).then_some(spans)
}

impl<'a> Selector<'a> {
    /// The value of a load or a shuffle by permutes of plain loads, if that takes fewer instructions.
    pub(super) fn gather(&mut self, value: Value, expr: &'a Expr) -> Option<Reg> {
        let ty = self.func.type_of(value);
        if self.isa < Isa::Avx512 || ty.bytes() <= Type::GROUP_BYTES {
            return None;
        }
        let mut gather = match expr {
            Expr::Load(access) if access.starts.len() > 2 => self.trace_load(ty, access)?,
            Expr::Shuffle(a, b, picks) => self.trace_shuffle(ty, [*a, *b], picks)?,
            _ => return None,
        };
        let reg = self.permute_loads(ty, &mut gather);
        self.gathers.known.insert(value, gather);
        reg
    }

    /// The bytes that a permute moves as one.
    fn unit(&self, ty: Type) -> usize {
        ty.dtype.bytes().clamp(self.isa.permuted_bytes(), 4)
    }

    /// What a value holds, if loading it again here would give the same.
    fn trace(&self, value: Value) -> Option<Gather<'a>> {
        let known = self.known(value);
        let gather = match (self.gathers.known.get(&value), known.expr?) {
            (Some(gather), _) => gather.clone(),
            (_, Expr::Load(access)) => self.trace_load(self.func.type_of(value), access)?,
            _ => return None,
        };
        self.is_current(gather.access.buffer, known.position).then_some(gather)
    }

    fn trace_load(&self, ty: Type, access: &'a Access) -> Option<Gather<'a>> {
        if self.func.buffer(access.buffer).has_gaps {
            return None;
        }
        let (pieces, unit) = (Runs::new(access, ty).all_pieces(), self.unit(ty));
        let (mut offsets, mut ranges) = (SmallVec::from_elem(None, ty.bytes() / unit), Spans::new());
        for piece in &pieces {
            // Offsets of 32 bits cannot overflow later.
            let start = access.base.constant.checked_mul(ty.dtype.bytes() as i64)?.checked_add(piece.origin)?;
            let start = i64::from(i32::try_from(start).ok().filter(|_| piece.bytes >= unit)?);
            let range = start..start + piece.bytes as i64;
            let units = offsets.iter_mut().skip(piece.lane / unit);
            units.zip(range.clone().step_by(unit)).for_each(|(slot, offset)| *slot = Some(offset));
            ranges.push(range);
        }
        // Repeats of one piece are a broadcast.
        let cost = (ranges.iter().dedup().count() as f32) - 1.0;
        let spans = cover(ranges.into_iter(), ty.bytes() as i64)?;
        Some(Gather { access, offsets, spans, cost })
    }

    fn trace_shuffle(&self, ty: Type, values: [Value; 2], picks: &[Option<u8>]) -> Option<Gather<'a>> {
        let [a, b] = [self.trace(values[0])?, self.trace(values[1])?];
        let picks = Picks::new(ty.dtype.bytes(), self.view(ty), |lane| picks[lane].map(usize::from));
        let unit = self.unit(ty);
        if picks.unit < unit || a.access.buffer != b.access.buffer || a.access.base.terms() != b.access.base.terms() {
            return None;
        }
        let units = a.offsets.len();
        let offsets = picks.split(unit).map(|from| [&a, &b][from? / units].offsets[from? % units]).collect();
        let spans = cover(a.spans.iter().chain(&b.spans).cloned(), ty.bytes() as i64)?;
        let [share_a, share_b] =
            [(&a, values[0]), (&b, values[1])].map(|(of, value)| of.cost / self.known(value).uses as f32);
        Some(Gather { access: a.access, offsets, spans, cost: 1.0 + share_a + share_b })
    }

    /// Makes the gather if that lowers its cost. It reads only between cells that the tree reads.
    fn permute_loads(&mut self, ty: Type, gather: &mut Gather<'a>) -> Option<Reg> {
        let (view, bytes, unit) = (self.view(ty), ty.bytes() as i64, self.unit(ty));
        let readable = gather.spans.first()?.start..gather.spans.last()?.end;
        let is_masked = readable.end - readable.start < bytes;
        let whole = |span: &Range<i64>| {
            let start = span.start.min(readable.end - bytes).max(readable.start);
            start..readable.end.min(start + bytes)
        };
        // An unspecified unit copies another, so that it brings in no stray NaN.
        let spare = *gather.offsets.iter().flatten().next()?;
        let mut loads = Spans::new();
        let sources = gather.offsets.iter().map(|offset| {
            let offset = offset.unwrap_or(spare);
            let load = whole(gather.spans.iter().find(|span| span.contains(&offset))?);
            let from = Some((offset - load.start) as usize).filter(|from| from % unit == 0)? / unit;
            let number = loads.iter().position(|other| *other == load).unwrap_or_else(|| {
                loads.push(load);
                loads.len() - 1
            });
            Some((number, from))
        });
        let sources: SmallVec<[_; 16]> = sources.collect::<Option<_>>()?;
        let cost = (loads.len().max(2) - 1) as f32 + if is_masked { 0.5 } else { 0.0 };
        if cost >= gather.cost {
            return None;
        }
        gather.cost = cost;

        let loads = loads.into_iter().map(|range| self.plain_load(gather.access, range, view)).collect_vec();
        let last = loads.len() - 1;
        Some((last.min(1)..=last).fold(loads[0], |merged, newest| {
            let pick = |to: usize| match sources[to] {
                (0, from) if newest <= 1 => Some(from),
                (number, from) if number == newest => Some(sources.len() + from),
                (number, _) => (number < newest).then_some(to),
            };
            self.shuffle(ty.dtype, [merged, loads[newest]], Picks::new(unit, view, pick))
        }))
    }

    fn plain_load(&mut self, access: &'a Access, range: Range<i64>, view: View) -> Reg {
        let key = (access.buffer, access.base.terms(), range.clone(), view);
        if let Some(&(reg, _)) = self.gathers.loads.get(&key).filter(|load| self.is_current(access.buffer, load.1)) {
            return reg;
        }
        let constant = access.base.constant * self.func.buffer(access.buffer).dtype.bytes() as i64;
        let address = self.address(access.buffer, &access.base, range.start.wrapping_sub(constant));
        let bytes = (range.end - range.start) as usize;
        let (opcode, mask_unit) = if bytes.is_multiple_of(4) { (LOADUPS, 4) } else { (LOADDQU8, 1) };
        let load = Inst::new(opcode.code(self.isa, view), &[]).memory(address);
        let load = match bytes == view.bytes() {
            true => load.reading(bytes),
            false => load.masked(self.mask_constant(std::iter::repeat_n(true, bytes / mask_unit))),
        };
        let reg = self.define(view, load);
        self.gathers.loads.insert(key, (reg, self.now()));
        reg
    }
}
