//! Outlining: on a wide target, each longest run of ops that `poolc_x86` supports becomes a leaf. Cranelift keeps the
//! task loops, the scatters and the loops around them, and computes no vector.
//!
//! No value crosses a call. A leaf recomputes what it needs from earlier runs, such as hoisted constants. That cannot
//! work for a value that was loaded or carried, and outlining then fails.

use super::{Emitter, Nans, import};
use crate::{Error, Result};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, StackSlotData, StackSlotKind};
use cranelift_codegen::isa::CallConv;
use poolc_ir::{Expr, Op, Value};
use poolc_x86::{Input, Isa};
use rustc_hash::FxHashSet;
use std::borrow::Cow;

pub fn leaf_signature() -> Signature {
    Signature { params: vec![AbiParam::new(I64)], returns: Vec::new(), call_conv: CallConv::SystemV }
}

impl<'a> Emitter<'a> {
    pub(super) fn outline(&mut self, ops: &'a [Op], isa: Isa) -> Result<()> {
        let (func, scope) = (self.func, self.outlined.len());
        let mut rest = ops;
        while !rest.is_empty() {
            let (run, later) = rest.split_at(rest.iter().take_while(|op| poolc_x86::supports(func, op, isa)).count());
            if run.iter().any(has_effect) {
                self.call_leaf(&self.closed(run)?, isa)?;
            }
            let Some((unsupported, later)) = later.split_first() else { break };
            self.outlined.extend(run);
            run.iter().filter(|op| matches!(op, Op::Define(..))).try_for_each(|op| self.op(op))?;
            match unsupported {
                Op::Loop(nest) if !nest.carries.is_empty() => return Err(shared_value()),
                Op::Let(..) => return Err(shared_value()),
                _ => self.op(unsupported)?,
            }
            rest = later;
        }
        self.outlined.truncate(scope);
        Ok(())
    }

    /// A run, after the definitions that it needs from earlier runs.
    fn closed(&self, run: &'a [Op]) -> Result<Cow<'a, [Op]>> {
        if self.outlined.is_empty() {
            return Ok(run.into());
        }
        let mut needed = FxHashSet::default();
        for op in run {
            op.walk(&mut |op| match op {
                Op::Let(_, expr) => needed.extend(expr.operands()),
                Op::Store(_, value) => needed.extend([*value]),
                Op::Loop(nest) => needed.extend(nest.carries.iter().flat_map(|carry| [carry.initial, carry.next])),
                _ => {}
            });
        }
        let mut definitions = Vec::new();
        for &op in self.outlined.iter().rev() {
            let is_needed = |value: &Value| needed.contains(value);
            match op {
                Op::Loop(nest) if nest.carries.iter().any(|carry| is_needed(&carry.result)) => {
                    return Err(shared_value());
                }
                Op::Let(value, Expr::Load(_)) if is_needed(value) => return Err(shared_value()),
                Op::Let(value, expr) if is_needed(value) => {
                    needed.extend(expr.operands());
                    definitions.push(op);
                }
                _ => {}
            }
        }
        Ok(definitions.into_iter().rev().chain(run).cloned().collect())
    }

    fn call_leaf(&mut self, ops: &[Op], isa: Isa) -> Result<()> {
        if let Some(ty) = self.func.types.iter().find(|ty| ty.bytes() > isa.vector_bytes()) {
            return Err(super::too_wide(*ty, isa.vector_bytes()));
        }
        let leaf = poolc_x86::compile(self.func, ops, isa, &self.scratch_layout.offsets, self.nans == Nans::AssumeNone);
        let words = StackSlotData::new(StackSlotKind::ExplicitSlot, 8 * leaf.inputs.len() as u32, 3);
        let words = self.builder.create_sized_stack_slot(words);
        for (at, input) in leaf.inputs.iter().enumerate() {
            let word = match *input {
                Input::Buffer(buffer) => self.buffers[buffer.0 as usize],
                Input::Scratch => self.scratch,
                Input::Var(var) => self.var(var),
            };
            self.builder.ins().stack_store(I64, word, words, 8 * at as i32);
        }
        let callee = import(&mut self.builder, self.leaves.len(), leaf_signature());
        let words = self.builder.ins().stack_addr(I64, words, 0);
        self.builder.ins().call(callee, &[words]);
        self.leaves.push(leaf);
        Ok(())
    }
}

fn has_effect(op: &Op) -> bool {
    matches!(op, Op::Store(..) | Op::Prefetch(_)) || op.body().iter().any(has_effect)
}

fn shared_value() -> Error {
    Error::Argument(
        "a wide target cannot pass a value across a scatter, convert bf16, or permute such small units".into(),
    )
}
