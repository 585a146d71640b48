//! Runs the leaves of `poolc-x86` against the interpreter, for each instruction set that this CPU has. For the
//! others, leaves are only compiled. `POOLC_X86_ROUNDS` multiplies the number of random cases.
#![cfg(all(target_arch = "x86_64", unix))]

mod machine;
mod nests;
mod ops;

use poolc_ir::{Access, Affine, Buffer, BufferId, DType, Expr, Func, Op, Role, Type, Value, Verified};
use poolc_x86::Isa;

const ISAS: [Isa; 3] = [Isa::Avx2, Isa::Avx512, Isa::Avx512Vbmi];

fn rounds() -> u64 {
    std::env::var("POOLC_X86_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap())
}

/// A function with one input and one output, under construction.
#[derive(Default)]
struct Builder {
    func: Func,
    ops: Vec<Op>,
}

impl Builder {
    fn buffer(&mut self, role: Role, dtype: DType, len: i64) -> BufferId {
        let name = format!("b{}", self.func.buffers.len());
        // Against a guard page, a buffer of each length has its own alignment.
        let (has_gaps, is_streamed) = (role == Role::Out, len % 3 == 0);
        self.func.add_buffer(Buffer { name, role, dtype, len, has_gaps, is_streamed })
    }

    fn value(&mut self, ty: Type, expr: Expr) -> Value {
        let value = self.func.add_value(ty);
        self.ops.push(Op::Let(value, expr));
        value
    }

    fn load(&mut self, ty: Type, buffer: BufferId, base: impl Into<Affine>) -> Value {
        self.value(ty, Expr::Load(plain(buffer, base)))
    }

    fn store(&mut self, buffer: BufferId, base: impl Into<Affine>, value: Value) {
        self.ops.push(Op::Store(plain(buffer, base), value));
    }

    fn finish(self) -> Verified {
        let func = Func { name: "test".into(), body: self.ops, ..self.func };
        Verified::new(func.clone()).unwrap_or_else(|error| panic!("{error}\n{func}"))
    }
}

fn plain(buffer: BufferId, base: impl Into<Affine>) -> Access {
    Access { buffer, base: base.into(), starts: [Some(0)].into_iter().collect() }
}

/// Compares the exact variant with the interpreter. `agree` judges two elements of the output.
fn check(func: &Verified, isa: Isa, input: &[u64], agree: impl Fn(u64, u64) -> bool) {
    let leaf = machine::compile(func, isa, false);
    if let Some(outcome) = machine::run(func, isa, &leaf, input) {
        let expected = machine::interpret(func, input);
        if let Some(at) = (0..expected.len()).find(|&at| !agree(expected[at], outcome.output[at])) {
            let (text, assembly): (&Func, _) = (func, poolc_x86::disassemble(&leaf));
            panic!("{text}\n{assembly}\n{isa:?}: cell {at} is {:#x}, not {:#x}", outcome.output[at], expected[at]);
        }
    }
}
