//! Shuffles: one instruction where one fits, whatever it does to the unspecified lanes.

use super::mask::bits;
use super::{Bytes, Selector};
use crate::Isa;
use crate::mir::{Reg, View};
use crate::opcode::*;
use itertools::Itertools;
use poolc_ir::{DType, Expr, Type, Value};
use smallvec::SmallVec;

/// A byte of a `pshufb` control that gives zero.
const ZERO_BYTE: u8 = 0x80;

/// For each `unit` bytes of a whole register, which unit of the two joined sources goes there.
#[derive(Clone)]
pub struct Picks {
    pub unit: usize,
    picks: SmallVec<[Option<u8>; Type::MAX_BYTES]>,
}

impl Picks {
    /// Finds the widest units, up to 8 bytes, in which the same shuffle can be said.
    pub fn new(unit: usize, view: View, pick: impl Fn(usize) -> Option<usize>) -> Self {
        let mut this = Self::exactly(unit, view, pick);
        while this.unit < 8
            && let Some(wider) = this.widened()
        {
            this = wider;
        }
        this
    }

    /// In just these units, so that no unspecified one becomes part of another.
    pub fn exactly(unit: usize, view: View, pick: impl Fn(usize) -> Option<usize>) -> Self {
        Self { unit, picks: (0..view.bytes() / unit).map(|n| pick(n).map(|from| from as u8)).collect() }
    }

    fn widened(&self) -> Option<Self> {
        let picks = self.picks.chunks(2).map(|pair| match (pair[0], pair[1]) {
            (None, None) => Some(None),
            (Some(low), high) if low % 2 == 0 && high.is_none_or(|high| high == low + 1) => Some(Some(low / 2)),
            (None, Some(high)) if high % 2 == 1 => Some(Some(high / 2)),
            _ => None,
        });
        Some(Self { unit: 2 * self.unit, picks: picks.collect::<Option<_>>()? })
    }

    fn len(&self) -> usize {
        self.picks.len()
    }

    /// How many units make a group.
    fn group(&self) -> usize {
        Type::GROUP_BYTES >> self.unit.ilog2()
    }

    /// Each specified unit: where it goes, from which source, and from where in that.
    fn moves(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let len = self.len();
        let moves = self.picks.iter().enumerate().filter_map(|(to, pick)| Some((to, usize::from((*pick)?))));
        moves.map(move |(to, pick)| (to, usize::from(pick >= len), pick & (len - 1)))
    }

    fn crosses_groups(&self) -> bool {
        self.moves().any(|(to, _, from)| (to ^ from) >= self.group())
    }

    /// What each `size` bytes of the result are, counted in `size` bytes. `size` is at most the unit.
    pub fn split(&self, size: usize) -> impl Iterator<Item = Option<usize>> {
        let parts = self.unit / size;
        self.picks.iter().flat_map(move |pick| (0..parts).map(move |n| pick.map(|from| usize::from(from) * parts + n)))
    }

    /// The source and the place in its group of each unit of a group, if all groups can do the same.
    fn pattern(&self) -> Option<Pattern> {
        let group = self.group();
        let mut pattern = Pattern::from_elem(None, group);
        for (to, source, from) in self.moves() {
            let pick = (source, from & (group - 1));
            if *pattern[to & (group - 1)].get_or_insert(pick) != pick {
                return None;
            }
        }
        Some(pattern)
    }
}

type Pattern = SmallVec<[Option<(usize, usize)>; Type::GROUP_BYTES]>;

/// The sources that an instruction needs as its two operands, if any will do.
///
/// `wants` gives for each unit the source that it must come from and the operand that the instruction takes it from,
/// or nothing if the instruction takes it from the wrong place.
fn operands(sources: [Reg; 2], wants: impl Iterator<Item = Option<(usize, usize)>>) -> Option<[Reg; 2]> {
    let mut chosen = [None; 2];
    for want in wants {
        let (source, operand) = want?;
        if *chosen[operand].get_or_insert(source) != source {
            return None;
        }
    }
    Some([0, 1].map(|operand| sources[chosen[operand].or(chosen[1 - operand]).unwrap_or(0)]))
}

/// Whether lanes stay in their groups, or move in units that `isa` can permute.
pub fn can_shuffle(isa: Isa, ty: Type, picks: &[Option<u8>]) -> bool {
    ty.dtype.bytes() >= isa.permuted_bytes() || ty.bytes() <= Type::GROUP_BYTES || {
        let picks = Picks::new(ty.dtype.bytes(), View::holding(ty.bytes()), |lane| picks[lane].map(usize::from));
        picks.unit >= isa.permuted_bytes() || !picks.crosses_groups()
    }
}

impl Selector<'_> {
    pub(super) fn shuffle_values(&mut self, ty: Type, values: [Value; 2], picks: &[Option<u8>]) -> Reg {
        let (unit, view) = (ty.dtype.bytes(), self.view(ty));
        let pick = |picks: &[Option<u8>], n: usize| picks.get(n).copied().flatten().map(usize::from);
        let joined = |from: usize| if from < ty.lanes { from } else { from - ty.lanes + view.bytes() / unit };
        // With two-source permutes, a shuffle of a shuffle is one instruction.
        if self.isa >= Isa::Avx512
            && let Some(Expr::Shuffle(a, b, inner)) = self.known(values[0]).expr
            && self.known(values[0]).uses == 1 + u32::from(values[0] == values[1])
            && picks.iter().flatten().all(|&from| usize::from(from) < ty.lanes)
            && let both = Picks::new(unit, view, |n| pick(inner, pick(picks, n)?).map(joined))
            && both.unit >= self.isa.permuted_bytes()
        {
            return self.shuffle(ty.dtype, [self.reg(*a), self.reg(*b)], both);
        }
        let picks = Picks::new(unit, view, |n| pick(picks, n).map(joined));
        self.shuffle(ty.dtype, values.map(|value| self.reg(value)), picks)
    }

    pub(super) fn shuffle(&mut self, dtype: DType, mut sources: [Reg; 2], mut picks: Picks) -> Reg {
        let uses = |source| picks.moves().any(|step| step.1 == source);
        if sources[0] == sources[1] || !uses(0) || !uses(1) {
            sources = [sources[usize::from(uses(1))]; 2];
            let last = picks.len() as u8 - 1;
            picks.picks.iter_mut().flatten().for_each(|from| *from &= last);
        }
        let is_single = sources[0] == sources[1];
        let stays = picks.moves().all(|(to, _, from)| to == from);
        if stays && is_single {
            return sources[0];
        }
        if picks.crosses_groups() {
            return self.permute(sources, &picks);
        }
        if stays {
            let is_second = |n: usize| picks.picks[n].is_some_and(|from| usize::from(from) >= picks.len());
            return self.blend(dtype, picks.unit, sources, is_second);
        }
        if let Some(reg) = self.fixed_shuffle(dtype, sources, &picks) {
            return reg;
        }
        if is_single {
            return self.shuffle_bytes(sources, 0, &picks);
        }
        if self.isa >= Isa::Avx512 && picks.unit >= self.isa.permuted_bytes() {
            return self.permute(sources, &picks);
        }
        let [first, second] = [0, 1].map(|source| picks.moves().filter(move |step| step.1 == source));
        let [first, second] = [first, second].map(|moves| moves.fold(0u64, |taken, step| taken | 1 << step.2));
        if picks.unit >= 4 && first & second == 0 {
            let blended = self.blend(dtype, picks.unit, sources, |n| second >> n & 1 == 1);
            return self.shuffle(dtype, [blended; 2], picks);
        }
        if let Some(pattern) = picks.pattern().filter(|_| picks.unit == 4) {
            return self.shuffle_twice(sources, &pattern);
        }
        let halves = [0, 1].map(|source| self.shuffle_bytes(sources, source, &picks));
        self.apply(POR, &halves)
    }

    /// `shufps` fills each half of a group from one operand, so a first one collects the halves that mix sources.
    fn shuffle_twice(&mut self, sources: [Reg; 2], pattern: &Pattern) -> Reg {
        let (mut collect, mut order) = (0, 0);
        let unmixed = [0, 1].map(|half| {
            let moves = (2 * half..2 * half + 2).filter_map(|to| Some((to, pattern[to]?)));
            let source = moves.clone().map(|(_, (source, _))| source).all_equal_value().ok();
            for (to, (from_source, mut from)) in moves {
                if source.is_none() {
                    let stopover = 2 * from_source + half;
                    collect |= std::mem::replace(&mut from, stopover) << (2 * stopover);
                }
                order |= from << (2 * to);
            }
            source
        });
        let collected = self.apply_with(SHUFPS, &sources, collect);
        self.apply_with(SHUFPS, &unmixed.map(|source| source.map_or(collected, |source| sources[source])), order)
    }

    /// A shuffle within groups by an instruction that needs no control vector.
    fn fixed_shuffle(&mut self, dtype: DType, sources: [Reg; 2], picks: &Picks) -> Option<Reg> {
        if picks.unit == 8 {
            let operands = operands(sources, picks.moves().map(|(to, source, _)| Some((source, to % 2))))?;
            let highs = bits(picks.picks.iter().map(|pick| pick.is_some_and(|from| from % 2 == 1)));
            return Some(self.apply_with(SHUFPD, &operands, highs as usize));
        }
        let (pattern, group) = (picks.pattern()?, picks.group());
        let moves =
            || pattern.iter().enumerate().filter_map(|(to, pick)| pick.map(|(source, from)| (to, source, from)));
        if picks.unit == 4
            && let Some(operands) = operands(sources, moves().map(|(to, source, _)| Some((source, to / 2))))
        {
            let order = moves().map(|(to, _, from)| from << (2 * to)).sum();
            return Some(match operands[0] == operands[1] && !dtype.is_float() {
                true => self.apply_with(PSHUFD, &operands[..1], order),
                false => self.apply_with(SHUFPS, &operands, order),
            });
        }
        let unpacks = match picks.unit {
            1 => [PUNPCKLBW, PUNPCKHBW],
            2 => [PUNPCKLWD, PUNPCKHWD],
            _ if dtype.is_float() => [UNPCKLPS, UNPCKHPS],
            _ => [PUNPCKLDQ, PUNPCKHDQ],
        };
        for (half, opcode) in unpacks.into_iter().enumerate() {
            let wants = moves().map(|(to, source, from)| (from == (half * group + to) / 2).then_some((source, to % 2)));
            if let Some(operands) = operands(sources, wants) {
                return Some(self.apply(opcode, &operands));
            }
        }
        let shift = moves().next().map(|(to, _, from)| (group + from - to) % group)?;
        let wants = moves().map(|(to, source, from)| {
            (from == (to + shift) % group).then_some((source, usize::from(to + shift < group)))
        });
        Some(self.apply_with(PALIGNR, &operands(sources, wants)?, shift * picks.unit))
    }

    /// What comes from one source, and zeros elsewhere.
    pub(super) fn shuffle_bytes(&mut self, sources: [Reg; 2], source: usize, picks: &Picks) -> Reg {
        let view = sources[0].view();
        let control = picks.split(1).map(|pick| match pick {
            Some(from) if from >> view.bytes().ilog2() == source => (from % Type::GROUP_BYTES) as u8,
            _ => ZERO_BYTE,
        });
        let control = self.constant(view, &Bytes::from_iter(control));
        self.apply(PSHUFB, &[sources[source], control])
    }

    /// Any shuffle of units that are at least [`Isa::permuted_bytes`].
    fn permute(&mut self, [a, b]: [Reg; 2], picks: &Picks) -> Reg {
        let view = a.view();
        if let Some(groups) = picks.widened().filter(|groups| self.isa == Isa::Avx2 && groups.len() == 2) {
            let order = groups.moves().map(|(to, source, from)| (2 * source + from) << (4 * to)).sum();
            return self.apply_with(PERM2F128, &[a, b], order);
        }
        if a != b && self.isa == Isa::Avx2 {
            let placed = [a, b].map(|source| self.permute([source; 2], picks));
            let is_second = |n: usize| picks.picks[n].is_some_and(|from| usize::from(from) >= picks.len());
            return self.blend(DType::F32, picks.unit, placed, is_second);
        }
        if a == b && view == View::Ymm && picks.unit == 8 {
            return self.apply_with(PERMPD, &[a], picks.moves().map(|(to, _, from)| from << (2 * to)).sum());
        }
        let unit = picks.unit.min(4);
        let [single, pair] = [[PERMB, PERMT2B], [PERMW, PERMT2W], [PERMPS, PERMT2PS]][unit.ilog2() as usize];
        let control = picks.split(unit).flat_map(|pick| pick.unwrap_or(0).to_le_bytes().into_iter().take(unit));
        let control = self.constant(view, &Bytes::from_iter(control));
        match a == b {
            true => self.apply(single, &[control, a]),
            false => self.define(view, self.folding(pair, &[control, b]).tied(a)),
        }
    }
}
