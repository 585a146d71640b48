//! Legalisation: what a machine lacks is spelt with what it has. Gathers become whole loads and shuffles,
//! half-precision conversions become integer arithmetic, and narrow cells are loaded and stored in whole vectors.

mod gather;
mod half;
mod pack;
mod readable;
mod unpack;

use crate::emit::Emitter;
use crate::scope::Scope;
use crate::{Error, Scheduler};
use poolc_ir::{DType, Expr, Func, Machine, Op, Unary};
use readable::Loads;
use rustc_hash::FxHashMap;
use unpack::Packed;

pub use gather::{is_rotated, most_masked_loads};
pub use unpack::is_packable;

pub fn run(func: &mut Func, scheduler: &mut Scheduler) -> Result<(), Error> {
    let mut body = std::mem::take(&mut func.body);
    block(func, &mut Scope::default(), &scheduler.machine, &mut body);
    func.body = body;
    Ok(())
}

fn block(func: &mut Func, scope: &mut Scope, machine: &Machine, ops: &mut Vec<Op>) {
    for op in ops.iter_mut() {
        scope.within(op, |scope, body| block(func, scope, machine, body));
    }
    let loads = Loads::of(func, scope, ops);
    let mut code = Emitter { func, ops: Vec::with_capacity(ops.len()) };
    let mut packed = FxHashMap::default();
    for op in std::mem::take(ops) {
        let Op::Let(value, expr) = &op else {
            code.ops.push(op);
            continue;
        };
        let ty = code.func.type_of(*value);
        let replacement = match *expr {
            Expr::Load(ref access) if gather::is_gather(access, ty) => {
                packed.extend(Packed::load(&mut code, machine, ty, access, &loads).map(|load| (*value, load)));
                gather::expand(&mut code, machine, ty, access, &loads)
            }
            Expr::Unary(Unary::Convert, a) if packed.get(&a).is_some_and(|load| load.widens_to(ty.dtype)) => {
                Some(packed[&a].widen(&mut code, ty))
            }
            Expr::Unary(Unary::Convert, a) => match (code.func.type_of(a).dtype, ty.dtype) {
                (DType::Bf16, _) => Some(half::from_bf16(&mut code, a)),
                (_, DType::Bf16) => Some(half::to_bf16(&mut code, a)),
                (DType::F16, _) if !machine.converts_f16 => Some(half::from_f16(&mut code, a)),
                (_, DType::F16) if !machine.converts_f16 => Some(half::to_f16(&mut code, a)),
                _ => None,
            },
            _ => None,
        };
        // The cast changes nothing but keeps the value's name; clean-up removes it.
        code.ops.push(match replacement {
            Some(replacement) => Op::Let(*value, Expr::Unary(Unary::Bitcast, replacement)),
            None => op,
        });
    }
    *ops = code.ops;
    pack::join_stores(func, machine, ops);
}
