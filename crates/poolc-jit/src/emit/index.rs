//! Index expressions and addresses.

use super::{Emitter, Pointer};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData};
use poolc_ir::{Affine, Atom, BufferId, Expr, Loop, Op, Var};
use rustc_hash::FxHashMap;

/// A loop steps no more pointers than fit in general registers beside its counter and temporaries.
const MOST_STREAMS: usize = 8;

/// Addresses that move by a constant with each iteration of a loop, and so can share a pointer that is only stepped.
pub struct Stream {
    pub buffer: BufferId,
    /// The index when the loop's variable is 0. It has no constant.
    pub origin: Affine,
    /// In elements.
    pub step: i64,
    /// The indices as the body spells them, each with its distance in elements from the pointer.
    pub uses: Vec<(Affine, i64)>,
}

impl Emitter<'_> {
    pub(super) fn var(&self, var: Var) -> ir::Value {
        self.vars[var.0 as usize].expect("verified IR binds a variable before its uses")
    }

    pub(super) fn index(&mut self, index: &Affine) -> ir::Value {
        let mut sum = None;
        for (atom, coefficient) in index.terms() {
            let atom = self.atom(atom);
            let term = self.times(atom, *coefficient);
            sum = Some(sum.map_or(term, |sum| self.builder.ins().iadd(sum, term)));
        }
        match sum {
            Some(sum) => self.plus(sum, index.constant),
            None => self.builder.ins().iconst(I64, index.constant),
        }
    }

    fn atom(&mut self, atom: &Atom) -> ir::Value {
        match atom {
            Atom::Var(var) => self.var(*var),
            Atom::FloorDiv(inner, divisor) => {
                let inner = self.index(inner);
                self.floor_div(inner, *divisor)
            }
            Atom::Min(pair) | Atom::Max(pair) => {
                let (a, b) = (self.index(&pair[0]), self.index(&pair[1]));
                if matches!(atom, Atom::Min(_)) { self.builder.ins().smin(a, b) } else { self.builder.ins().smax(a, b) }
            }
        }
    }

    pub(super) fn plus(&mut self, word: ir::Value, constant: i64) -> ir::Value {
        if constant == 0 { word } else { self.builder.ins().iadd_imm_s(word, constant) }
    }

    pub(super) fn times(&mut self, word: ir::Value, factor: i64) -> ir::Value {
        match factor {
            1 => word,
            -1 => self.builder.ins().ineg(word),
            _ if factor.count_ones() == 1 => self.builder.ins().ishl_imm_u(word, i64::from(factor.trailing_zeros())),
            _ => self.builder.ins().imul_imm_s(word, factor),
        }
    }

    /// Divides by a positive constant, rounding down, with no division instruction.
    pub(super) fn floor_div(&mut self, word: ir::Value, divisor: i64) -> ir::Value {
        let bits = (divisor as u64).next_power_of_two().ilog2();
        if divisor.count_ones() == 1 {
            return self.builder.ins().sshr_imm_u(word, i64::from(bits));
        }
        // A negative number is complemented before and after. What is divided then has 63 bits, and for those a
        // reciprocal of 64 bits, rounded up, is exact.
        let reciprocal = (1u128 << (63 + bits)).div_ceil(divisor as u128);
        let reciprocal = self.builder.ins().iconst(I64, reciprocal as i64);
        let sign = self.builder.ins().sshr_imm_u(word, 63);
        let magnitude = self.builder.ins().bxor(word, sign);
        let product = self.builder.ins().umulhi(magnitude, reciprocal);
        let quotient = self.builder.ins().ushr_imm_u(product, i64::from(bits - 1));
        self.builder.ins().bxor(quotient, sign)
    }

    pub(super) fn bytes_of(&self, buffer: BufferId, elements: i64) -> i64 {
        elements.wrapping_mul(self.func.buffer(buffer).dtype.bytes() as i64)
    }

    /// Computes the address of an element.
    pub(super) fn address(&mut self, buffer: BufferId, index: &Affine) -> ir::Value {
        let start = self.buffers[buffer.0 as usize];
        if index.as_constant() == Some(0) {
            return start;
        }
        let offset = self.index(&(index.clone() * self.bytes_of(buffer, 1)));
        let address = self.builder.ins().iadd(start, offset);
        // This costs nothing, and stops Cranelift from redoing the sum at each access in a two-register address.
        self.builder.ins().bitcast(I64, MemFlagsData::new(), address)
    }

    /// The element `extra` past `index`, as a register and a displacement. Accesses in one scope share the register.
    pub(super) fn locate(&mut self, buffer: BufferId, index: &Affine, extra: i64) -> (ir::Value, i32) {
        let is_known = |pointer: &&Pointer| pointer.buffer == buffer && pointer.index.terms() == index.terms();
        let (address, offset) = match self.pointers.iter().rev().find(is_known) {
            Some(pointer) => (pointer.address, pointer.offset),
            None => {
                let address = self.address(buffer, &index.varying());
                self.pointers.push(Pointer { buffer, index: index.varying(), address, offset: 0 });
                (address, 0)
            }
        };
        let offset = offset.wrapping_add(self.bytes_of(buffer, index.constant.wrapping_add(extra)));
        match i32::try_from(offset) {
            Ok(offset) => (address, offset),
            Err(_) => (self.plus(address, offset), 0),
        }
    }
}

/// The streams of the accesses that stand directly in a loop's body.
pub fn streams(nest: &Loop) -> Vec<Stream> {
    // The body's own variables, in terms of the loop's and those outside it, where that is a plain sum.
    let mut known: FxHashMap<Var, Option<Affine>> = [(nest.var, Some(nest.var.into()))].into_iter().collect();
    let mut streams: Vec<Stream> = Vec::new();
    for op in &nest.body {
        let accesses = match op {
            Op::Define(var, index) => {
                known.insert(*var, expand(index, &known));
                continue;
            }
            Op::Let(_, Expr::Load(access)) | Op::Store(access, _) => &[(access.buffer, &access.base)][..],
            Op::Scatter(scatter) => {
                &[&scatter.indices, &scatter.values, &scatter.target].map(|v| (v.buffer, &v.offset))
            }
            _ => continue,
        };
        for &(buffer, base) in accesses {
            let is_listed = |stream: &Stream| stream.uses.iter().any(|(index, _)| index.terms() == base.terms());
            if streams.iter().any(|stream| stream.buffer == buffer && is_listed(stream)) {
                continue;
            }
            let Some(index) = expand(&base.varying(), &known) else { continue };
            let step = index.coefficient(nest.var);
            let (origin, spelling) =
                (index.varying() - &(Affine::from(nest.var) * step), (base.varying(), index.constant));
            match streams
                .iter_mut()
                .find(|stream| (stream.buffer, stream.step, &stream.origin) == (buffer, step, &origin))
            {
                Some(stream) => stream.uses.push(spelling),
                None => streams.push(Stream { buffer, origin, step, uses: vec![spelling] }),
            }
        }
    }
    streams.truncate(MOST_STREAMS);
    streams
}

/// Replaces the `known` variables. Only sums are rearranged, which is exact even where they wrap.
fn expand(index: &Affine, known: &FxHashMap<Var, Option<Affine>>) -> Option<Affine> {
    index.terms().iter().try_fold(Affine::from(index.constant), |sum, (atom, coefficient)| {
        let mut varies = false;
        atom.for_each_var(&mut |var| varies |= known.contains_key(&var));
        let term = match atom {
            _ if !varies => atom.clone().into(),
            Atom::Var(var) => known[var].clone()?,
            _ => return None,
        };
        Some(sum + &(term * *coefficient))
    })
}
