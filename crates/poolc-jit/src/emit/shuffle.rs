//! Shuffles. Cranelift needs a source for every byte, and finds one instruction only for certain patterns, so the
//! bytes that nobody cares about are chosen to complete such a pattern.

use super::{Emitter, VECTOR_BYTES};
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{self, InstBuilder};
use poolc_ir::Type;
use std::array;

/// For each byte of the result, a byte of the two operands joined.
type Picks = [Option<usize>; VECTOR_BYTES];
type Pattern = [usize; VECTOR_BYTES];

impl Emitter<'_> {
    /// `place` gives, for each lane of the result, the byte where it begins in `a` and `b` joined.
    pub(super) fn shuffle(
        &mut self,
        a: ir::Value,
        b: ir::Value,
        ty: Type,
        place: impl Fn(usize) -> Option<usize>,
    ) -> ir::Value {
        let size = ty.dtype.bytes();
        let picks: Picks =
            array::from_fn(|at| (at < ty.bytes()).then(|| Some(place(at / size)? + at % size)).flatten());
        let uses = |side: usize| picks.iter().flatten().any(|pick| pick / VECTOR_BYTES == side);
        let (a, b) = (if uses(0) { a } else { b }, if uses(1) { b } else { a });
        // With one operand, a byte may be taken from either side.
        let period = if a == b { VECTOR_BYTES } else { 2 * VECTOR_BYTES };
        let picks = picks.map(|pick| Some(pick? % period));
        let swapped = picks.map(|pick| Some((pick? + VECTOR_BYTES) % period));
        let fits = |picks: &Picks, pattern: &Pattern| {
            picks.iter().zip(pattern).all(|(pick, byte)| pick.is_none_or(|pick| pick == byte % period))
        };
        let found = patterns(&picks, self.is_x86).find_map(|pattern| {
            (fits(&picks, &pattern).then_some((a, b, pattern))).or(fits(&swapped, &pattern).then_some((b, a, pattern)))
        });
        let (a, b, pattern) = found.unwrap_or((a, b, picks.map(Option::unwrap_or_default)));
        if pattern == array::from_fn(|at| at) {
            return a;
        }
        let first = self.cast(a, I8X16);
        let second = if a == b { first } else { self.cast(b, I8X16) };
        let mask = self.builder.func.dfg.immediates.push(pattern.map(|byte| byte as u8).as_slice().into());
        self.builder.ins().shuffle(first, second, mask)
    }
}

/// What one instruction can do, cheapest first.
fn patterns(picks: &Picks, is_x86: bool) -> impl Iterator<Item = Pattern> {
    // `unit` says which unit of the operands each unit of the result is.
    fn by_units(size: usize, unit: impl Fn(usize) -> usize) -> Pattern {
        array::from_fn(|at| unit(at / size) * size + at % size)
    }
    let unit_of = |size: usize, n: usize| picks[n * size..][..size].iter().flatten().next().map(|pick| pick / size);
    let slide = picks.iter().enumerate().find_map(|(at, pick)| Some(((*pick)? + VECTOR_BYTES - at) % VECTOR_BYTES));
    let slide = by_units(1, |n| n + slide.unwrap_or_default());
    let blend = by_units(2, |n| n + unit_of(2, n).unwrap_or_default() / 8 * 8);
    // Each half of the result may come from either operand, so a free unit copies its neighbour.
    let quads = by_units(4, |n| (0..4).find_map(|distance| unit_of(4, n ^ distance)).unwrap_or_default());
    let halves =
        || [8, 4, 2, 1].into_iter().flat_map(|size| [(size, VECTOR_BYTES / size, 0), (size, VECTOR_BYTES / size, 1)]);
    let zips = halves().map(|(size, units, half)| by_units(size, |n| n / 2 + n % 2 * units + half * units / 2));
    let unzips = halves().map(|(size, _, half)| by_units(size, |n| 2 * n + half));
    let transposes = halves().map(|(size, units, half)| by_units(size, |n| n / 2 * 2 + half + n % 2 * units));
    let only_x86 = [blend, quads].into_iter().filter(move |_| is_x86);
    let only_arm = unzips.chain(transposes).take_while(move |_| !is_x86);
    [slide].into_iter().chain(zips).chain(only_x86).chain(only_arm)
}
